"""Finds the masks of an object that the other views contradict.

A ray through a true silhouette meets the object, at a point that lies in every other silhouette
too. Where a ray has no such point, a few masks have lost a part of the object, or its own mask
holds something else.
"""

from collections.abc import Sequence

import numpy as np
from scipy.ndimage import maximum_filter

from ...kernels.runtime.blas import map_items
from .cameras import Camera
from .layout import focus_point, normalize
from .views import View

_MIN_VIEWS = 5
_SIDE = 200  # of the masks that are compared
_RAYS, _MIN_RAYS_PER_VIEW, _MAX_RAYS_PER_VIEW = 1500, 16, 128
_DEPTHS, _DEPTH_RANGE = 64, 1.5  # the points on a ray, within this many radii of the center
_TOLERANCE = 0.04  # of the object's radius, by which an outline may be off
_MIN_FRAMING = 0.25  # of the views; a point that fewer show settles nothing
_FEW, _MINORITY = 0.1, 0.25  # of the views
_MAX_LOST = 0.01  # of all rays, that one mask may cut off
_MAX_STRAY = 0.2  # of a mask's own rays, that more than a few may cut off
_OVER_TYPICAL = 4  # times the median, so that masks that are all rough are kept
_OBJECT, _BACKGROUND = 1, 2  # what a view shows at a point; 0 if that is out of its frame


def _silhouette(view: View) -> tuple[Camera, np.ndarray]:
    """A view's camera and opaque pixels, at a low resolution."""
    step = -(-max(view.pixels.shape[:2]) // _SIDE)
    height, width = (-(-side // step) for side in view.pixels.shape[:2])
    rows = ((np.arange(height) + 0.5) * view.camera.height / height).astype(int)
    columns = ((np.arange(width) + 0.5) * view.camera.width / width).astype(int)
    return view.camera.resized(width, height), view.pixels[..., 3][np.ix_(rows, columns)] > 127


def _directions(camera: Camera, is_object: np.ndarray) -> np.ndarray:
    """The unit direction of each of the object's pixels, apart from the lens's distortion."""
    places = np.argwhere(is_object)[:, ::-1] + 0.5
    slopes = (places - camera.intrinsics[2:]) / camera.intrinsics[:2] * (1, -1)
    return normalize(np.column_stack([slopes, -np.ones(len(slopes))]) @ camera.pose[:3, :3].T)


def _votes(views: Sequence[View], workers: int) -> tuple[np.ndarray, np.ndarray] | None:
    """What each view shows at the points of rays, as (views, rays, depths), and each ray's view.

    None if the masks point at no one place.
    """
    silhouettes = [_silhouette(view) for view in views]
    directions = [_directions(*silhouette) for silhouette in silhouettes]
    positions = np.array([view.camera.position for view in views])
    axes = normalize(np.array([own.sum(axis=0) for own in directions]))
    if (center := focus_point(positions, axes)) is None:
        return None
    distances = np.linalg.norm(positions - center, axis=1)
    cosines = [(own @ axis).min(initial=1) for own, axis in zip(directions, axes, strict=True)]
    radius = np.percentile(distances * np.arccos(np.clip(cosines, -1, 1)), 75)

    count = np.clip(_RAYS // len(views), _MIN_RAYS_PER_VIEW, _MAX_RAYS_PER_VIEW)
    random = np.random.default_rng(0)
    chosen = [random.permutation(own)[:count] for own in directions]
    owners = np.repeat(np.arange(len(views)), [len(own) for own in chosen])
    depths = distances[owners, None] + radius * np.linspace(-_DEPTH_RANGE, _DEPTH_RANGE, _DEPTHS)
    points = positions[owners, None] + depths[..., None] * np.concatenate(chosen)[:, None]

    def vote(at: int) -> np.ndarray:
        camera, is_object = silhouettes[at]
        margin = int(np.ceil(_TOLERANCE * radius * camera.intrinsics[0] / distances[at]))
        shown = np.where(maximum_filter(is_object, 2 * margin + 1), _OBJECT, _BACKGROUND)
        places = camera.project(points)[0]
        is_framed = np.isfinite(places[..., 0])
        columns, rows = places[is_framed].astype(int).T
        votes = np.zeros(is_framed.shape, np.uint8)
        votes[is_framed] = shown[rows, columns]
        return votes

    return np.array(map_items(vote, range(len(views)), workers)), owners


def contradicted(train: Sequence[View], test: Sequence[View], workers: int) -> list[View]:
    """The RGBA views whose alpha the training views contradict; under half of those."""
    views = [*train, *test]
    if len(train) < _MIN_VIEWS or not (found := _votes(views, workers)):
        return []
    votes, owners = found
    is_trusted, is_wrong = np.arange(len(views)) < len(train), np.zeros(len(views), bool)
    framing = (votes[is_trusted] > 0).sum(axis=0)
    is_settled = framing >= max(_MIN_FRAMING * len(train), 3)
    against = (votes[is_trusted] == _BACKGROUND).sum(axis=0)
    is_cut, counts = votes == _BACKGROUND, np.bincount(owners, minlength=len(views)).clip(1)
    # The worst mask goes first, since it may make a right one look wrong.
    while 2 * (is_trusted.sum() - 1) > len(train):
        dissent = np.where(is_settled, against, np.inf)
        least = dissent.min(axis=1)
        is_stray = np.isfinite(least) & (least > max(_FEW * len(train), 1))
        strays = np.bincount(owners, is_stray, len(views)) / counts
        # A mask cuts a ray off if it denies each of the points that the fewest masks deny.
        is_witness = is_trusted[owners] & (least <= _MINORITY * len(train))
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
    return [view for view, wrong in zip(views, is_wrong, strict=True) if wrong]
