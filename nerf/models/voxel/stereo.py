"""Finds sparse points on a capture's surfaces, by multi-view stereo at its images' corners."""

import functools
from collections.abc import Sequence

import numpy as np
from PIL import Image
from scipy.ndimage import maximum_filter1d, uniform_filter

from ....kernels.runtime.pool import map_ranges
from ....kernels.voxel.cpu.matching import match_patches
from ....kernels.voxel.cpu.rays import cast_rays
from ....kernels.voxel.spec import JITTER, RAY_COLUMNS, VIEW
from ...scene.cameras import Camera
from ...scene.geometry import SceneGeometry
from ...scene.views import View

_MAX_SIDE, _MIN_SIDE = 256, 24  # of the images that are compared
_MAX_VIEWS, _MAX_CORNERS = 24, 300  # whose corners are matched; in each
_MIN_CORNERNESS = 4.0  # the structure tensor's lesser eigenvalue, in gray levels squared
_PARTNERS, _AGREEING = 4, 3
_MIN_PARALLAX = 0.05  # radians, at the subject
_PLANES = 128
_MIN_SCORE, _MIN_LEAD = 0.7, 0.15  # a match's NCC, and its lead over any other peak
_NANOSECONDS_A_SCORE = 100


def _shrunk(view: View) -> tuple[Camera, np.ndarray]:
    """A view's camera and gray levels at a low resolution. What is not to be fitted is black."""
    height, width = view.pixels.shape[:2]
    factor = min(1, _MAX_SIDE / max(height, width))
    size = max(2, round(width * factor)), max(2, round(height * factor))
    picture = Image.fromarray(view.to_fit().reshape(height, width, 4)).convert("LA")
    gray, alpha = np.asarray(picture.resize(size, Image.Resampling.BILINEAR)).transpose(2, 0, 1)
    return view.camera.resized(*size), np.ascontiguousarray(gray * (alpha / np.float32(255)))


def _corners(gray: np.ndarray) -> np.ndarray:
    """The flat index of the best Shi-Tomasi corner in each square of a grid that has one."""
    down, across = np.gradient(gray)
    xx, xy, yy = (uniform_filter(a, 5) for a in (across * across, across * down, down * down))
    strength = np.pad(((xx + yy) / 2 - np.hypot((xx - yy) / 2, xy))[3:-3, 3:-3], 3)
    side = max(4, int(np.sqrt(gray.size / _MAX_CORNERS)))
    rows, columns = (size // side for size in gray.shape)
    indices = np.arange(gray.size, dtype=np.int32).reshape(gray.shape)
    blocks = indices[: rows * side, : columns * side].reshape(rows, side, columns, side)
    squares = blocks.swapaxes(1, 2).reshape(rows * columns, side * side)
    best = squares[np.arange(len(squares)), strength.take(squares).argmax(axis=1)]
    return best[strength.take(best) > _MIN_CORNERNESS]


def _partners(geometry: SceneGeometry, views: Sequence[View], own: Camera) -> np.ndarray:
    """The nearest views that look the same way, from far enough off to tell depth."""
    layout = geometry.layout
    baselines = np.linalg.norm([view.camera.position - own.position for view in views], axis=1)
    cosines = np.array([view.camera.forward for view in views]) @ own.forward
    distance = max(float(np.linalg.norm(layout.center - own.position)), 2 * layout.nearest)
    least = min(_MIN_PARALLAX * distance, np.median(baselines) / 2)
    usable = np.flatnonzero((baselines > least) & (cosines > 0.5))
    costs = baselines[usable] / distance + np.arccos(cosines[usable].clip(max=1))
    return usable[costs.argsort(kind="stable")[:_PARTNERS]]


def _clear_peaks(scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rows that have one clear peak, and where a parabola puts it between the planes."""
    peaks = np.where(scores == maximum_filter1d(scores, 5), scores, -1)
    second, first = np.partition(peaks, -2)[:, -2:].T
    best = scores.argmax(axis=1)
    is_clear = (first > _MIN_SCORE) & (first - second > _MIN_LEAD)
    rows = np.flatnonzero(is_clear & (best > 0) & (best < scores.shape[1] - 1))
    before, top, after = (scores[rows, best[rows] + shift] for shift in (-1, 0, 1))
    return rows, best[rows] + (after - before) / (2 * (2 * top - before - after))


def stereo_points(geometry: SceneGeometry, views: Sequence[View], workers: int) -> list[np.ndarray]:
    """For each view, (n, 3) world points that it sees. Of many views, only some get any."""
    space, shrunk = geometry.space, functools.cache(_shrunk)
    disparities = np.linspace(0, 1 / geometry.layout.nearest, _PLANES, dtype=np.float32)
    found = [np.empty((0, 3)) for _ in views]

    def match(view: View) -> np.ndarray:
        (camera, gray), partners = shrunk(view), _partners(geometry, views, view.camera)
        if len(partners) < 2 or min(gray.shape) < _MIN_SIDE or not len(corners := _corners(gray)):
            return np.empty((0, 3))
        pixels = (corners[:, None] + np.array([0, 1, camera.width], np.int32)).ravel()
        rays = np.empty((len(pixels), RAY_COLUMNS), np.float32)
        cast_rays(space.table([camera])[0], pixels, space.for_rays(space.box), rays)
        directions = rays[:, VIEW:JITTER].reshape(-1, 3, 3).copy()
        places = np.column_stack(np.divmod(corners, camera.width)[::-1]) + 0.5
        scores = np.zeros((len(partners), len(corners), _PLANES), np.float32)
        turn = space.transform[:, :3] / space.scale
        for partner, out in zip(partners, scores, strict=True):
            other, seen = shrunk(views[partner])
            row, baseline = space.table([other])[0], turn @ (camera.position - other.position)
            match_patches(gray, places, directions, seen, row, baseline, disparities, out)
        if len(scores) > _AGREEING:  # the worst partner may not see the point
            clear, planes = _clear_peaks((scores.sum(axis=0) - scores.min(axis=0)) / _AGREEING)
        else:
            clear, planes = _clear_peaks(scores.mean(axis=0))
        offsets = directions[clear, 0] @ turn / (disparities[1] * planes[:, None])
        return camera.position + offsets

    chosen = range(0, len(views), -(-len(views) // _MAX_VIEWS))

    def task(start: int, stop: int) -> None:
        for at in chosen[start:stop]:
            found[at] = match(views[at])

    work = len(chosen) * _MAX_CORNERS * _PARTNERS * _PLANES * _NANOSECONDS_A_SCORE
    map_ranges(task, len(chosen), work, workers)
    return found
