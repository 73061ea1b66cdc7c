"""Each region's area, and its sums of working colors and of their squares.

They are integers, so they do not depend on how the pixels are shared among threads or tiles.
"""

from collections import deque

import numpy as np

from ...image.cpu.planes import Planes, line_start
from ...runtime.jit import helper, kernel, signed, unsigned
from ...runtime.pool import map_ranges
from ...simd.vectors import bits, convert, first_lanes, load, load_clipped, lowest_bit, total, where

_LANES = 16  # so many squares of levels fit in an int32


@helper
def _add_row(
    planes: Planes, channels: int, labels: np.ndarray, row: int, moments: np.ndarray
) -> None:
    first, line, x = row * planes.width, line_start(planes, row, 0), 0
    while x < planes.width:
        label = labels[unsigned(first + x)]
        others = bits(load_clipped(labels, first + x, _LANES) != label)
        length = min(lowest_bit(others | 1 << _LANES), planes.width - x)
        own, in_run = moments[unsigned(label + 1)], first_lanes(length, _LANES)
        own[0] += length
        for channel in range(channels):
            levels = load(planes.values, line + channel * (planes.width + 1) + x, _LANES)
            values = convert(where(in_run, levels, 0), np.int32)
            own[unsigned(1 + channel)] += total(values)
            own[unsigned(1 + channels + channel)] += total(values * values)
        x += length


@kernel
def _add_rows(
    planes: Planes, labels: np.ndarray, moments: np.ndarray, start: int, stop: int
) -> None:
    """Row 0 of `moments` takes the masked pixels."""
    for row in range(start, stop):
        if planes.channels == 3:
            _add_row(planes, signed(3), labels, row, moments)
        else:
            _add_row(planes, planes.channels, labels, row, moments)


def sum_moments(planes: Planes, labels: np.ndarray, count: int, workers: int) -> np.ndarray:
    """The (count, 1 + 2 × channels) int64 moments of contiguous labels, which may hold -1."""
    tables: deque[np.ndarray] = deque()  # one for each thread at work

    def task(start: int, stop: int) -> None:
        try:
            table = tables.pop()
        except IndexError:
            table = np.zeros((count + 1, 1 + 2 * planes.channels), np.int64)
        _add_rows(planes, labels.reshape(-1), table, start, stop)
        tables.append(table)

    map_ranges(task, planes.depth * planes.height, 0.4 * planes.values.size, workers)
    moments = tables.pop()
    for table in tables:
        moments += table
    return moments[1:]
