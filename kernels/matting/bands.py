"""Distances from an outline, up to a small limit."""

from functools import partial

import numpy as np

from ...core.arrays import as_readonly_contiguous
from ..runtime.jit import kernel
from ..runtime.pool import map_ranges

MAX_LIMIT = 254  # so that one more fits in a byte


@kernel
def _mark_outline(sides: np.ndarray, far: int, out: np.ndarray, start: int, stop: int) -> None:
    """1 where a pixel and one of its four neighbors are a 0 and a 1, and `far` elsewhere."""
    height, width = sides.shape
    for y in range(start, stop):
        above, line, below = sides[max(y - 1, 0)], sides[y], sides[min(y + 1, height - 1)]
        marks = out[y]
        for x in range(width):
            marks[x] = 1 if ((line[x] ^ above[x]) == 1) | ((line[x] ^ below[x]) == 1) else far
        left, right, later = line[:-1], line[1:], marks[1:]
        for x in range(width - 1):
            marks[x] = 1 if (left[x] ^ right[x]) == 1 else marks[x]
        for x in range(width - 1):
            later[x] = 1 if (left[x] ^ right[x]) == 1 else later[x]


@kernel
def _spread(
    depths: np.ndarray, depth: int, least: np.ndarray, out: np.ndarray, start: int, stop: int
) -> None:
    """Give `depth` to the pixels beside a lower one. `least` is a row, with a spare at each end."""
    (height, width), diagonal, level = depths.shape, depth % 2 == 0, np.uint8(depth)
    left, middle, right = least[:-2], least[1:-1], least[2:]
    for y in range(start, stop):
        above, line, below = depths[max(y - 1, 0)], depths[y], depths[min(y + 1, height - 1)]
        first, second, lowered = above if diagonal else line, below if diagonal else line, out[y]
        for x in range(width):
            middle[x] = min(line[x], first[x], second[x])
        for x in range(width):
            nearest = min(left[x], right[x], above[x], below[x])
            lowered[x] = min(line[x], level) if nearest < level else line[x]


def outline_depths(sides: np.ndarray, limit: int, workers: int) -> np.ndarray:
    """Each pixel's uint8 distance from the outline: 1 beside it, and `limit + 1` beyond `limit`.

    The outline runs between the 0s and the 1s of `sides`, and a 2 is on neither side. Every other
    step may be diagonal, so that a circle is an octagon.
    """
    limit = min(limit, MAX_LIMIT)
    sides = as_readonly_contiguous(sides.view(np.uint8))
    depths, spare = np.empty(sides.shape, np.uint8), np.empty(sides.shape, np.uint8)
    map_ranges(
        partial(_mark_outline, sides, limit + 1, depths), len(sides), sides.size / 8, workers
    )

    def spread(depth: int, start: int, stop: int) -> None:
        least = np.full(sides.shape[1] + 2, limit + 1, np.uint8)
        _spread(depths, depth, least, spare, start, stop)

    for depth in range(2, limit + 1):
        map_ranges(partial(spread, depth), len(sides), sides.size / 8, workers)
        depths, spare = spare, depths
    return depths
