"""Separable filters of (depth, height, width) float32 rasters, which are mirrored at their ends.

A pixel's result depends only on the values within reach, to the last bit, so tiles may be filtered
apart. The minimum and the maximum pass over NaN.
"""

import functools
import math
from collections.abc import Sequence

import numpy as np

from ....core.arrays import as_readonly_contiguous
from ...runtime.jit import helper, kernel, unsigned
from ...runtime.pool import map_ranges

_SUM, _MINIMUM, _MAXIMUM = range(3)
_REACH = 2.5  # of a Gaussian, in standard deviations


@helper
def _add_pair(
    operation: int, weight: float, one: np.ndarray, other: np.ndarray, out: np.ndarray
) -> None:
    if operation == _SUM:
        for x in range(unsigned(len(out))):
            out[x] += weight * (one[x] + other[x])
    elif operation == _MINIMUM:
        for x in range(unsigned(len(out))):
            least = one[x] if one[x] < out[x] else out[x]
            out[x] = other[x] if other[x] < least else least
    else:
        for x in range(unsigned(len(out))):
            most = one[x] if one[x] > out[x] else out[x]
            out[x] = other[x] if other[x] > most else most


@kernel
def _filter_rows(
    values: np.ndarray,
    axis: int,
    operation: int,
    weights: np.ndarray,
    mirrored: np.ndarray,
    padded: np.ndarray,
    out: np.ndarray,
    start: int,
    stop: int,
) -> None:
    """`weights[k]` is for the two pixels k steps away. `mirrored` has the padded axis's indices."""
    _, height, width = values.shape
    radius = len(weights) - 1
    identity = 0.0 if operation == _SUM else np.inf if operation == _MINIMUM else -np.inf
    for row in range(start, stop):
        z, y = divmod(row, height)
        result = out[z, y]
        for x in range(unsigned(width)):
            result[x] = identity
        if axis == 2:
            for x in range(unsigned(len(padded))):
                padded[x] = values[z, y, unsigned(mirrored[x])]
        for step in range(radius + 1):
            before, after = radius - step, radius + step
            if axis == 2:
                _add_pair(operation, weights[step], padded[before:], padded[after:], result)
                continue
            if axis == 1:
                one, other = values[z, mirrored[y + before]], values[z, mirrored[y + after]]
            else:
                one, other = values[mirrored[z + before], y], values[mirrored[z + after], y]
            _add_pair(operation, weights[step], one, other, result)


@functools.lru_cache(64)
def _mirrored(size: int, radius: int) -> np.ndarray:
    return as_readonly_contiguous(np.pad(np.arange(size), radius, "symmetric"))


def _filter_axis(
    values: np.ndarray, axis: int, operation: int, weights: np.ndarray, workers: int
) -> np.ndarray:
    values = as_readonly_contiguous(values, np.float32)
    mirrored = _mirrored(values.shape[axis], len(weights) - 1)
    out = np.empty(values.shape, np.float32)

    def task(start: int, stop: int) -> None:
        padded = np.empty(len(mirrored), np.float32)
        _filter_rows(values, axis, operation, weights, mirrored, padded, out, start, stop)

    map_ranges(task, math.prod(values.shape[:2]), 0.15 * len(weights) * values.size, workers)
    return out


def _filter(
    values: np.ndarray, operation: int, weights: Sequence[np.ndarray], workers: int
) -> np.ndarray:
    for axis, own in enumerate(weights):
        if len(own) > 1:
            values = _filter_axis(values, axis, operation, own.astype(np.float32), workers)
    return values


def gaussian_radius(sigma: float) -> int:
    return int(_REACH * sigma + 0.5)


def gaussian_weights(sigma: float) -> np.ndarray:
    """The normalized weights from one end to the other."""
    radius = gaussian_radius(sigma)
    if radius == 0:
        return np.ones(1)
    weights = np.exp(-0.5 * (np.arange(-radius, radius + 1) / sigma) ** 2)
    return np.asarray(weights / weights.sum())


def gaussian_filter(values: np.ndarray, sigmas: Sequence[float], workers: int) -> np.ndarray:
    """A Gaussian blur. Like the other filters, it returns `values` if it reaches no other pixel."""
    halves = [gaussian_weights(sigma)[gaussian_radius(sigma) :] for sigma in sigmas]
    for half in halves:
        half[0] /= 2  # the center is paired with itself
    return _filter(values, _SUM, halves, workers)


def minimum_filter(values: np.ndarray, radii: Sequence[int], workers: int) -> np.ndarray:
    """The least value in the box around each pixel."""
    return _filter(values, _MINIMUM, [np.ones(radius + 1) for radius in radii], workers)


def maximum_filter(values: np.ndarray, radii: Sequence[int], workers: int) -> np.ndarray:
    """The greatest value in the box around each pixel."""
    return _filter(values, _MAXIMUM, [np.ones(radius + 1) for radius in radii], workers)
