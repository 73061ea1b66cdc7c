"""A boundary map as the heights of a watershed: smoothed by weights of 1, 2 and 1, and floored."""

import numpy as np

from ...runtime.jit import helper, kernel, unsigned
from ...runtime.pool import map_ranges


@helper
def _blend(
    own: np.ndarray,
    before: np.ndarray,
    after: np.ndarray,
    has_before: np.ndarray,
    has_after: np.ndarray,
    out: np.ndarray,
) -> None:
    """A neighbor that is masked counts as the pixel itself."""
    for x in range(unsigned(len(out))):
        center = np.float32(own[x])
        rise = (np.float32(after[x]) - center) * np.float32(0.25)
        fall = (center - np.float32(before[x])) * np.float32(0.25)
        out[x] = center + (rise if has_after[x] else np.float32(0))
        out[x] -= fall if has_before[x] else np.float32(0)


@helper
def _mask_row(inside: np.ndarray, z: int, y: int) -> tuple[int, int]:
    """The index of a row. With no mask, `inside` is one row of ones."""
    return min(z, len(inside) - 1), min(y, inside.shape[1] - 1)


@kernel
def _smooth_rows(
    values: np.ndarray,
    inside: np.ndarray,
    reach: tuple[int, int, int],
    floor: tuple[float, float],
    rows: np.ndarray,
    flags: np.ndarray,
    out: np.ndarray,
    start: int,
    stop: int,
) -> None:
    depth, height, width = values.shape
    low, level = floor
    for row in range(start, stop):
        z, y = divmod(row, height)
        back, front = max(z - reach[0], 0), min(z + reach[0], depth - 1)
        above, below = max(y - reach[1], 0), min(y + reach[1], height - 1)
        is_new = row == start or y == 0
        for line in range(above if is_new else below, below + 1):
            masks = inside[_mask_row(inside, back, line)], inside[_mask_row(inside, front, line)]
            own = values[z, line]
            _blend(own, values[back, line], values[front, line], *masks, rows[line % 3, :width])
        masks = inside[_mask_row(inside, z, above)], inside[_mask_row(inside, z, below)]
        padded = rows[3]
        _blend(rows[y % 3], rows[above % 3], rows[below % 3], *masks, padded[1 : width + 1])
        own_mask = inside[_mask_row(inside, z, y)]
        for x in range(unsigned(width * reach[2])):
            flags[x + unsigned(1)] = own_mask[x]
        result = out[z, y]
        _blend(padded[1:], padded, padded[2:], flags, flags[2:], result)
        for x in range(unsigned(width)):
            result[x] = level if (result[x] >= low) & (result[x] < level) else result[x]


def smooth_and_floor(
    values: np.ndarray,
    inside: np.ndarray | None,
    reach: tuple[int, ...],
    floor: tuple[float, float],
    workers: int,
) -> np.ndarray:
    """Float32 heights of read-only (depth, height, width) values, under a read-only uint8 mask.

    An axis is smoothed if its `reach` is 1. Heights within `floor` become its upper end.
    """
    depth, height, width = values.shape
    out = np.empty(values.shape, np.float32)
    if inside is None:
        inside = np.ones((1, 1, width), np.uint8)
        inside.setflags(write=False)
    ends = np.float32(floor[0]), np.float32(floor[1])

    def task(start: int, stop: int) -> None:
        scratch = np.zeros((4, width + 2), np.float32), np.zeros(width + 2, np.uint8)
        _smooth_rows(values, inside, reach, ends, *scratch, out, start, stop)

    map_ranges(task, depth * height, values.size, workers)
    return out
