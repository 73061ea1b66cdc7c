"""Sums small integers over regions, from running sums down the columns.

Adding a row to the running sums takes whole vectors. A region gets a column's sum where it ends,
and gives it back where it begins, so only the pixels under a boundary cost more.
"""

import numpy as np

from ...runtime.jit import helper, kernel, unsigned
from ...simd.vectors import convert, load, load_clipped, lowest_bit, store
from .runs import WORD, differences

MAX_CHANNELS = 4
MAX_ROWS = 2**15  # of 16-bit values, whose sums fit 32 bits
_LANES = 64


def suits_column_sums(pixels: np.ndarray) -> bool:
    return pixels.dtype.kind in "iu" and pixels.itemsize <= 2 and pixels.shape[-1] <= MAX_CHANNELS


@helper
def _add(sums: np.ndarray, label: int, values: np.ndarray) -> None:
    row = (label + 1) * MAX_CHANNELS
    store(sums, row, load(sums, row, MAX_CHANNELS) + values)


@kernel
def _sum_columns(
    labels: np.ndarray,
    values: np.ndarray,
    width: int,
    running: np.ndarray,
    sums: np.ndarray,
    start: int,
    stop: int,
) -> None:
    channels = values.shape[1]
    for row in range(start, stop + 1):
        for left in range(0, width if row > start else 0, WORD):
            pixel, found = row * width + left, -1
            if row < stop:
                found = differences(labels, pixel, pixel - width, width - left)
            elif width - left < WORD:
                found = (1 << (width - left)) - 1
            while found:
                x, found = lowest_bit(found), found & (found - 1)
                so_far = convert(load(running, (left + x) * channels, MAX_CHANNELS), np.int64)
                _add(sums, labels[unsigned(pixel + x - width)], so_far)
                if row < stop:
                    _add(sums, labels[unsigned(pixel + x)], 0 - so_far)
        for at in range(0, width * channels if row < stop else 0, _LANES):
            added = convert(load_clipped(values, row * width * channels + at, _LANES), np.int32)
            store(running, at, load(running, at, _LANES) + added)


def sum_columns(
    labels: np.ndarray, values: np.ndarray, sums: np.ndarray, start: int, stop: int
) -> None:
    """Add some rows' (pixels, channels) `values` to the int64 `sums[labels + 1]`.

    `sums` has `MAX_CHANNELS` columns, of which those past the channels get no meaning.
    """
    width = labels.shape[2]
    for first in range(start, stop, MAX_ROWS):
        running = np.zeros(width * values.shape[1] + _LANES, np.int32)
        last = min(first + MAX_ROWS, stop)
        _sum_columns(labels.reshape(-1), values, width, running, sums, first, last)
