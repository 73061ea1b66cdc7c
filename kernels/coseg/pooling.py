"""Averages a coarse grid of values, such as a network's patch tokens, over regions."""

from functools import partial

import numpy as np

from ..runtime.jit import helper, kernel, unsigned
from ..runtime.pool import map_ranges


@helper
def _linear_taps(pixel: int, scale: float, cells: int) -> tuple[int, int, float]:
    """The two cells whose middles lie around a pixel's, and the share of the second."""
    place = min(max((pixel + 0.5) * scale - 0.5, 0.0), cells - 1.0)
    return unsigned(place), unsigned(min(place + 1, cells - 1.0)), place - int(place)


@kernel
def _add_weights(labels: np.ndarray, weights: np.ndarray, start: int, stop: int) -> None:
    """Add the bilinear weights of a range of rows to their regions' grids."""
    (height, width), (_, rows, columns) = labels.shape, weights.shape
    for y in range(start, stop):
        top, bottom, down = _linear_taps(y, rows / height, rows)
        for x in range(width):
            if labels[y, x] < 0:
                continue
            left, right, across = _linear_taps(x, columns / width, columns)
            own = weights[unsigned(labels[y, x])]
            own[top, left] += (1 - down) * (1 - across)
            own[top, right] += (1 - down) * across
            own[bottom, left] += down * (1 - across)
            own[bottom, right] += down * across


def pooling_weights(labels: np.ndarray, regions: int, grid: tuple[int, ...]) -> np.ndarray:
    """The (regions, cells) matrix that takes a grid to its bilinear enlargement's regional means.

    `labels` holds every number from 0 to `regions - 1`. Negative ones are left out.
    """
    weights = np.zeros((regions, *grid), np.float32)
    map_ranges(partial(_add_weights, labels, weights), len(labels), 8 * labels.size)
    flat = weights.reshape(regions, -1)
    return flat / flat.sum(axis=1, keepdims=True)
