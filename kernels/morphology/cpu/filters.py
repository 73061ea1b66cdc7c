"""Separable filters of (depth, height, width) float32 rasters, which are mirrored at their ends.

A pixel's result depends only on the values within reach, to the last bit, so tiles may be filtered
apart. The minimum and the maximum pass over NaN.
"""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ....core.arrays import as_readonly_contiguous
from ...runtime.jit import helper, kernel, unsigned
from ...runtime.pool import map_ranges

_SUM, _MINIMUM, _MAXIMUM = range(3)
_REACH = 2.5  # of a Gaussian, in standard deviations
_NARROW = 3  # the radius of the boxes that a wide one is made of


class _Taps(NamedTuple):
    """One pass along an axis. Each weight is for the two pixels that lie so many steps away."""

    steps: np.ndarray  # rising, and an even number
    weights: np.ndarray


@helper
def _add_taps(
    operation: int, weights: tuple[float, float], lines: tuple[np.ndarray, ...], out: np.ndarray
) -> None:
    """Two taps, of two lines each, so that `out` is read and written half as often."""
    a, b, c, d = lines
    if operation == _SUM:
        for x in range(unsigned(len(out))):
            out[x] += weights[0] * (a[x] + b[x]) + weights[1] * (c[x] + d[x])
    elif operation == _MINIMUM:
        for x in range(unsigned(len(out))):
            out[x] = _lesser(_lesser(_lesser(_lesser(out[x], a[x]), b[x]), c[x]), d[x])
    else:
        for x in range(unsigned(len(out))):
            out[x] = _greater(_greater(_greater(_greater(out[x], a[x]), b[x]), c[x]), d[x])


@helper
def _lesser(least: float, value: float) -> float:
    return value if value < least else least


@helper
def _greater(most: float, value: float) -> float:
    return value if value > most else most


@kernel
def _filter_rows(
    values: np.ndarray,
    axis: int,
    operation: int,
    taps: _Taps,
    mirrored: np.ndarray,
    padded: np.ndarray,
    out: np.ndarray,
    start: int,
    stop: int,
) -> None:
    """`mirrored` has the indices of the padded axis. Along the last axis, `out` may be `values`."""
    _, height, width = values.shape
    radius = taps.steps[-1]
    identity = 0.0 if operation == _SUM else np.inf if operation == _MINIMUM else -np.inf
    for row in range(start, stop):
        z, y = divmod(row, height)
        if axis == 2:
            line, middle = values[z, y], padded[radius:]
            for x in range(unsigned(width)):
                middle[x] = line[x]
            for x in range(radius):
                padded[x] = line[mirrored[x]]
                middle[width + x] = line[mirrored[radius + width + x]]
        result = out[z, y]
        for x in range(unsigned(width)):
            result[x] = identity
        for tap in range(0, len(taps.steps), 2):
            near, far = taps.steps[tap], taps.steps[tap + 1]
            weights = taps.weights[tap], taps.weights[tap + 1]
            a, b, c, d = radius - near, radius + near, radius - far, radius + far
            if axis == 2:
                shifted = padded[a:], padded[b:], padded[c:], padded[d:]
                _add_taps(operation, weights, shifted, result)
                continue
            if axis == 1:
                at = mirrored[y:]
                lines = values[z, at[a]], values[z, at[b]], values[z, at[c]], values[z, at[d]]
            else:
                at = mirrored[z:]
                lines = values[at[a], y], values[at[b], y], values[at[c], y], values[at[d], y]
            _add_taps(operation, weights, lines, result)


def _taps_of(steps: np.ndarray, weights: np.ndarray) -> _Taps:
    """An odd number is made even by repeating the last step with no weight."""
    spare = (0, len(steps) % 2)
    return _Taps(np.pad(steps, spare, "edge"), np.pad(weights, spare).astype(np.float32))


@functools.lru_cache(64)
def _mirrored(size: int, radius: int) -> np.ndarray:
    return as_readonly_contiguous(np.pad(np.arange(size), radius, "symmetric"))


def _filter_axis(
    values: np.ndarray, axis: int, operation: int, taps: _Taps, out: np.ndarray, workers: int
) -> None:
    values = as_readonly_contiguous(values, np.float32)
    mirrored = _mirrored(values.shape[axis], int(taps.steps[-1]))

    def task(start: int, stop: int) -> None:
        padded = np.empty(len(mirrored), np.float32)
        _filter_rows(values, axis, operation, taps, mirrored, padded, out, start, stop)

    map_ranges(task, math.prod(values.shape[:2]), 0.15 * len(taps.steps) * values.size, workers)


def _filter(
    values: np.ndarray, operation: int, passes: Sequence[Sequence[_Taps]], workers: int
) -> np.ndarray:
    """Run the passes of each axis."""
    result = values
    for axis, own in enumerate(passes):
        for taps in own:
            source = result
            if axis < 2 or source is values:
                result = np.empty(values.shape, np.float32)
            _filter_axis(source, axis, operation, taps, result, workers)
    return result


def gaussian_radius(sigma: float) -> int:
    return int(_REACH * sigma + 0.5)


def gaussian_weights(sigma: float) -> np.ndarray:
    """The normalized weights from one end to the other."""
    radius = gaussian_radius(sigma)
    if radius == 0:
        return np.ones(1)
    weights = np.exp(-0.5 * (np.arange(-radius, radius + 1) / sigma) ** 2)
    return np.asarray(weights / weights.sum())


@functools.lru_cache(64)
def _gaussian_passes(sigma: float) -> list[_Taps]:
    half = gaussian_weights(sigma)[gaussian_radius(sigma) :]
    half[0] /= 2  # the center is paired with itself
    return [_taps_of(np.arange(len(half)), half)] if len(half) > 1 else []


@functools.lru_cache(64)
def _box_passes(radius: int) -> list[_Taps]:
    """A wide box is a few narrow ones side by side, which takes a second pass but fewer taps."""
    passes = [np.arange(radius + 1)] if radius else []
    if radius > 3 * _NARROW:
        outer = np.arange(radius - _NARROW, -_NARROW, -(2 * _NARROW + 1)).clip(0)
        passes = [np.arange(_NARROW + 1), np.union1d(outer, [0])]
    return [_taps_of(steps, np.ones(len(steps))) for steps in passes]


def gaussian_filter(values: np.ndarray, sigmas: Sequence[float], workers: int) -> np.ndarray:
    """A Gaussian blur. Like the other filters, it returns `values` if it reaches no other pixel."""
    return _filter(values, _SUM, list(map(_gaussian_passes, sigmas)), workers)


def minimum_filter(values: np.ndarray, radii: Sequence[int], workers: int) -> np.ndarray:
    """The least value in the box around each pixel."""
    return _filter(values, _MINIMUM, list(map(_box_passes, radii)), workers)


def maximum_filter(values: np.ndarray, radii: Sequence[int], workers: int) -> np.ndarray:
    """The greatest value in the box around each pixel."""
    return _filter(values, _MAXIMUM, list(map(_box_passes, radii)), workers)
