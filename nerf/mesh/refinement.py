"""Moves a mesh along its normals to where the photographs agree best.

A field's depth is a mean over a soft surface, and is often a few pixels off. Photographs that are
blended on such a surface do not line up. So each vertex is swept along its normal, and the views'
fine detail is compared there by normalized cross-correlation (NCC), over the vertices around it.
"""

from collections.abc import Sequence

import numpy as np
from scipy.ndimage import gaussian_filter, uniform_filter

from ...kernels.mesh.sampling import SWEEP_SUMS, add_sweep
from ...kernels.runtime.blas import map_items
from .photographs import Photograph, take_sights
from .surface import Surface

_REACHES = 3, 2, 1  # how far each sweep goes each way, in voxels
_SHARES = np.linspace(-1, 1, 9, dtype=np.float32)  # of that, at each of its steps
_BLUR, _DETAIL = 0.25, 2.5  # in voxels: the photographs keep what lies between these scales
_NOISE = 3.0  # gray levels; fainter detail counts for less
# The NCC that a vertex must gain to move to a sweep's end. Two views alone may match by chance.
_INERTIA, _INERTIA_OF_A_PAIR = 0.05, 0.4
_MATCH, _MATCH_ROUNDS = 0.3, 60
_FLATNESS = 0.45, 0.85  # at which a vertex starts to move, and moves freely
_FAINT = 0.01  # a variance or a trust this small is no evidence
# Rounds of smoothing over the mesh.
_NORMAL_ROUNDS, _WINDOW_ROUNDS, _MOVE_ROUNDS, _FAIRING_ROUNDS = 20, 5, 3, 5


def _detail(photograph: Photograph, voxel: float) -> np.ndarray:
    """Band-passed brightness of unit contrast, which no exposure changes."""
    pixels = max(voxel / photograph.pixel_width, 1)
    gray = photograph.pixels.sum(axis=2, dtype=np.float32) / 3
    gray = gaussian_filter(gray, _BLUR * pixels, truncate=2.5)
    width = 2 * round(_DETAIL * pixels / 2) + 1
    gray -= uniform_filter(gray, width)
    return gray / np.sqrt(uniform_filter(gray * gray, 2 * width + 1) + _NOISE**2)


def _scores(surface: Surface, sums: np.ndarray) -> np.ndarray:
    """Around each vertex at each offset, the mean NCC of all pairs of views, less the inertia."""
    total = np.maximum(sums[..., 0], 1e-12)
    mean, mean_square, own = sums[..., 1] / total, sums[..., 2] / total, sums[..., 3] / total**2
    # Of n equal views, `own` is 1 / (n - 1) of the power in pairs.
    pairs = np.hstack([mean**2 - own * (1 + _INERTIA_OF_A_PAIR * _SHARES**2), mean_square - own])
    products, powers = np.hsplit(surface.smooth(pairs, _WINDOW_ROUNDS), 2)
    return products / (powers + _FAINT) - _INERTIA * _SHARES**2


def _peaks(scores: np.ndarray) -> np.ndarray:
    """The top of the parabola through each row's highest score and its neighbors."""
    best = scores.argmax(axis=1).clip(1, len(_SHARES) - 2)
    before, at, after = np.take_along_axis(scores, best[:, None] + (-1, 0, 1), axis=1).T
    shift = (after - before) / (2 * np.maximum(2 * at - before - after, 1e-6))
    return _SHARES[best] + shift.clip(-1, 1) * (_SHARES[1] - _SHARES[0])


class Matcher:
    """Compares the photographs on any surface near the one that it is made for."""

    def __init__(
        self, surface: Surface, photographs: Sequence[Photograph], voxel: float, workers: int
    ) -> None:
        self._voxel, self._workers = voxel, workers
        self._sights = take_sights(surface, photographs, voxel, workers)
        self._details = map_items(lambda own: _detail(own, voxel), photographs, workers)

    def _sweep(self, surface: Surface, normals: np.ndarray, reach: float) -> np.ndarray:
        offsets = reach * self._voxel * _SHARES
        sums = np.zeros((len(normals), len(offsets), SWEEP_SUMS), np.float32)
        for sight, detail in zip(self._sights, self._details, strict=True):
            add_sweep(sight, detail, surface.vertices, normals, offsets, sums, self._workers)
        return _scores(surface, sums)

    def matches(self, surface: Surface) -> np.ndarray:
        """Flag the vertices near which the photographs show the same detail."""
        scores = self._sweep(surface, surface.normals(_NORMAL_ROUNDS), _REACHES[0])
        return surface.smooth(scores.max(axis=1), _MATCH_ROUNDS) > _MATCH

    def _better_places(self, surface: Surface, reach: float) -> np.ndarray:
        """Where each vertex should go. One with little to go by follows its neighbors."""
        normals = surface.normals(_NORMAL_ROUNDS)
        scores = self._sweep(surface, normals, reach)
        trust = scores.max(axis=1).clip(0) ** 2
        weighted = np.column_stack([_peaks(scores) * trust, trust])
        shares, trust = surface.smooth(weighted, _MOVE_ROUNDS).T
        moves = reach * self._voxel * shares / (trust + _FAINT)
        # Smoothing shrinks a surface by about as much a second time, which tells what to add back.
        smoothed = surface.smooth(surface.vertices + normals * moves[:, None], _FAIRING_ROUNDS)
        return 2 * smoothed - surface.smooth(smoothed, _FAIRING_ROUNDS)

    def refine(self, surface: Surface, freedom: np.ndarray | float = 1) -> Surface:
        """The same triangles, nearer to the true surface. `freedom` scales each vertex's moves."""
        # A thin part would waste away. Its normals point all ways, so their local mean is short.
        flatness = np.linalg.norm(surface.smooth(surface.normals(0), _NORMAL_ROUNDS), axis=1)
        freedom = freedom * np.interp(flatness, _FLATNESS, (0, 1)).astype(np.float32)
        for reach in _REACHES:
            moves = self._better_places(surface, reach) - surface.vertices
            surface = surface.moved(surface.vertices + freedom[:, None] * moves)
        return surface
