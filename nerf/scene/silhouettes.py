"""Finds the masks of an object that the other views contradict.

A ray through a true silhouette meets the object, at a point that lies in every other silhouette
too. Where a ray has no such point, a few masks have lost a part of the object, or its own mask
holds something else.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.ndimage import maximum_filter

from ...kernels.runtime.blas import map_items
from .layout import focus_point, normalize
from .views import View

_MIN_VIEWS = 5
_SIDE = 200  # of the masks that are compared
_RAYS, _MIN_RAYS_PER_VIEW, _MAX_RAYS_PER_VIEW = 1500, 16, 128
_OFFSETS = np.linspace(-1.5, 1.5, 64)  # in radii, of the points on a ray or a lattice
_TOLERANCE = 0.04  # of the object's radius, by which an outline may be off
_MIN_FRAMING = 0.25  # of the views; a point that fewer show settles nothing
_FEW, _MINORITY = 0.1, 0.25  # of the views
_MAX_LOST = 0.01  # of all rays, that one mask may cut off
_MAX_STRAY = 0.2  # of a mask's own rays, that more than a few may cut off
_MAX_OUTSIDE = 0.02  # of a mask that is only too small, beyond the others' visual hull
_OVER_TYPICAL = 4  # times the median, so that masks that are all rough are kept
_OBJECT, _BACKGROUND = 1, 2  # what a view shows at a point; 0 if that is out of its frame


class _Ball(NamedTuple):
    center: np.ndarray
    radius: float


def _resampled(flags: np.ndarray, height: int, width: int) -> np.ndarray:
    rows = ((np.arange(height) + 0.5) * flags.shape[0] / height).astype(int)
    columns = ((np.arange(width) + 0.5) * flags.shape[1] / width).astype(int)
    return flags[np.ix_(rows, columns)]


class _Silhouette:
    """A view's camera and opaque pixels, at a low resolution."""

    def __init__(self, view: View) -> None:
        step = -(-max(view.pixels.shape[:2]) // _SIDE)
        height, width = (-(-side // step) for side in view.pixels.shape[:2])
        self.camera = view.camera.resized(width, height)
        self.is_object = _resampled(view.pixels[..., 3], height, width) > 127

    def directions(self) -> np.ndarray:
        """The unit direction of each of the object's pixels, apart from the lens's distortion."""
        camera, places = self.camera, np.argwhere(self.is_object)[:, ::-1] + 0.5
        slopes = (places - camera.intrinsics[2:]) / camera.intrinsics[:2] * (1, -1)
        return normalize(np.column_stack([slopes, -np.ones(len(slopes))]) @ camera.pose[:3, :3].T)

    def _widened(self, flags: np.ndarray, ball: _Ball, radii: float) -> np.ndarray:
        distance = np.linalg.norm(self.camera.position - ball.center)
        margin = np.ceil(radii * ball.radius * self.camera.intrinsics[0] / distance)
        return maximum_filter(flags, 2 * int(margin) + 1)

    def _pixels(self, points: np.ndarray) -> tuple[np.ndarray, tuple[np.ndarray, ...]]:
        """Which points are in the frame, and the rows and columns of those."""
        places = self.camera.project(points)[0]
        is_framed = np.isfinite(places[..., 0])
        return is_framed, tuple(places[is_framed].astype(int).T[::-1])

    def votes(self, points: np.ndarray, ball: _Ball) -> np.ndarray:
        """What it shows at each point."""
        is_framed, pixels = self._pixels(points)
        votes = np.zeros(is_framed.shape, np.uint8)
        votes[is_framed] = np.where(
            self._widened(self.is_object, ball, _TOLERANCE)[pixels], _OBJECT, _BACKGROUND
        )
        return votes

    def covered(self, points: np.ndarray, ball: _Ball) -> np.ndarray:
        """Flag the pixels that show the cell of any of these points of the lattice."""
        flags = np.zeros_like(self.is_object)
        flags[self._pixels(points)[1]] = True
        return self._widened(flags, ball, (_OFFSETS[1] - _OFFSETS[0]) / 2)


def _bounding_ball(silhouettes: Sequence[_Silhouette]) -> _Ball | None:
    """About where the object is; None if the masks point at no one place."""
    directions = [silhouette.directions() for silhouette in silhouettes]
    positions = np.array([silhouette.camera.position for silhouette in silhouettes])
    axes = normalize(np.array([own.sum(axis=0) for own in directions]))
    if (center := focus_point(positions, axes)) is None:
        return None
    cosines = [(own @ axis).min(initial=1) for own, axis in zip(directions, axes, strict=True)]
    radii = np.linalg.norm(positions - center, axis=1) * np.arccos(np.clip(cosines, -1, 1))
    return _Ball(center, float(np.percentile(radii, 75)))


def _ray_points(silhouettes: Sequence[_Silhouette], ball: _Ball) -> tuple[np.ndarray, np.ndarray]:
    """The (rays, depths, 3) points on some rays through each mask, and each ray's view."""
    count = np.clip(_RAYS // len(silhouettes), _MIN_RAYS_PER_VIEW, _MAX_RAYS_PER_VIEW)
    random = np.random.default_rng(0)
    chosen = [random.permutation(silhouette.directions())[:count] for silhouette in silhouettes]
    owners = np.repeat(np.arange(len(chosen)), [len(own) for own in chosen])
    origins = np.array([silhouette.camera.position for silhouette in silhouettes])[owners]
    depths = np.linalg.norm(origins - ball.center, axis=1)[:, None] + ball.radius * _OFFSETS
    return origins[:, None] + depths[..., None] * np.concatenate(chosen)[:, None], owners


def _contradicted(votes: np.ndarray, owners: np.ndarray, voters: int) -> np.ndarray:
    """Flag the wrong masks, from their votes on the rays' points. Only the first `voters` judge."""
    count = len(votes)
    is_trusted, is_wrong = np.arange(count) < voters, np.zeros(count, bool)
    framing = (votes[is_trusted] > 0).sum(axis=0)
    is_settled = framing >= max(_MIN_FRAMING * voters, 3)
    against = (votes[is_trusted] == _BACKGROUND).sum(axis=0)
    is_cut, counts = votes == _BACKGROUND, np.bincount(owners, minlength=count).clip(1)
    # The worst mask goes first, since it may make a right one look wrong.
    while 2 * (is_trusted.sum() - 1) > voters:
        dissent = np.where(is_settled, against, np.inf)
        least = dissent.min(axis=1)
        is_stray = np.isfinite(least) & (least > max(_FEW * voters, 1))
        strays = np.bincount(owners, is_stray, count) / counts
        # A mask cuts a ray off if it denies each of the points that the fewest masks deny.
        is_witness = is_trusted[owners] & (least <= _MINORITY * voters)
        is_other = dissent[is_witness] > least[is_witness, None]
        lost = (is_cut[:, is_witness] | is_other).all(axis=2).sum(axis=1) / len(owners)
        faults = np.maximum(
            lost / max(_MAX_LOST, _OVER_TYPICAL * np.median(lost)),
            strays / max(_MAX_STRAY, _OVER_TYPICAL * np.median(strays)),
        )
        faults[is_wrong] = 0
        worst = np.where(is_trusted, faults, 0).argmax()
        if faults[worst] <= 1 or not is_trusted[worst]:
            is_wrong |= faults > 1  # the held-out views, which have no vote
            break
        is_trusted[worst], is_wrong[worst] = False, True
        against -= is_cut[worst]
    return is_wrong


def _visual_hull(silhouettes: Sequence[_Silhouette], ball: _Ball) -> np.ndarray:
    """The points of a lattice that no mask denies."""
    lattice = np.stack(np.meshgrid(*[ball.radius * _OFFSETS] * 3), axis=-1)
    points = ball.center + lattice.reshape(-1, 3)
    for silhouette in silhouettes:
        points = points[silhouette.votes(points, ball) != _BACKGROUND]
    return points


def check_masks(
    train: Sequence[View], test: Sequence[View], workers: int
) -> dict[View, View | None]:
    """The RGBA views whose alpha the training views contradict, each with what can stand for it.

    A training view whose mask is only too small ignores the pixels that may show the rest of the
    object. Nothing stands for the others.
    """
    views = [*train, *test]
    silhouettes = list(map(_Silhouette, views))
    if len(train) < _MIN_VIEWS or not (ball := _bounding_ball(silhouettes[: len(train)])):
        return {}
    points, owners = _ray_points(silhouettes, ball)
    votes = map_items(lambda silhouette: silhouette.votes(points, ball), silhouettes, workers)
    is_wrong = _contradicted(np.array(votes), owners, len(train))
    found: dict[View, View | None] = {views[at]: None for at in np.flatnonzero(is_wrong)}
    if not is_wrong[: len(train)].any():
        return found
    hull = _visual_hull([silhouettes[at] for at in np.flatnonzero(~is_wrong[: len(train)])], ball)
    for at in np.flatnonzero(is_wrong[: len(train)]):
        view, silhouette = views[at], silhouettes[at]
        covered = silhouette.covered(hull, ball)
        if (silhouette.is_object & ~covered).sum() <= _MAX_OUTSIDE * silhouette.is_object.sum():
            is_known = (view.pixels[..., 3] > 0) | ~_resampled(covered, *view.pixels.shape[:2])
            mask = is_known if view.mask is None else is_known & view.mask
            found[view] = replace(view, mask=mask)
    return found
