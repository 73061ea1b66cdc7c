"""Each label's area, bounding box and centroid, in one pass over labels of any integer type.

A label indexes a table that grows when a greater one is met, so the labels are read only once.
"""

from collections import deque
from functools import partial
from typing import NamedTuple

import numpy as np

from ...core.arrays import as_kernel_array
from ..labels.cpu.runs import WORD, differences
from ..runtime.jit import aligned_zeros, kernel, signed, unsigned
from ..runtime.pool import map_ranges
from ..simd.vectors import lane_numbers, load, lowest_bit, maximum, prefetch, splat, store, where

_PIXELS_PER_FIRST_ROW = 256
_MAX_FIRST_ROWS = 2**13
_GROWTH = 2
_LINE = 64  # bytes in a cache line
_LOOKAHEAD = 512  # pixels
_FAR = 2**31 - 1  # a box's starts are kept as distances from here, so that zeros are an empty box


class Extents(NamedTuple):
    """A row for each label that occurs. In pixels, along (z, y, x)."""

    label: np.ndarray
    area: np.ndarray
    boxes: np.ndarray  # (regions, 2, 3): the starts, then the stops
    centroid: np.ndarray


class _Table(NamedTuple):
    """Row 0 is for negative labels, and row k + 1 for label k."""

    sums: np.ndarray  # (rows, 4): the area, and the sums of z, y and twice x
    boxes: np.ndarray  # (rows, 8): `_FAR` less the starts, then the stops, and two unused lanes


def _new_table(rows: int) -> _Table:
    sums = aligned_zeros(4 * rows, np.int64).reshape(rows, 4)
    return _Table(sums, aligned_zeros(8 * rows, np.int32).reshape(rows, 8))


def _add_table(table: _Table, other: _Table) -> _Table:
    rows = len(other.sums)
    table.sums[:rows] += other.sums
    np.maximum(table.boxes[:rows], other.boxes, out=table.boxes[:rows])
    return table


@kernel
def _scan(
    labels: np.ndarray, height: int, width: int, greatest: int, table: _Table, start: int, stop: int
) -> int:
    """Returns `stop`, or the first pixel whose label has no row.

    The labels are viewed as unsigned, so those above `greatest` are the negative ones.
    """
    room = unsigned(len(table.sums) - 1)
    of_sum, of_box = lane_numbers(4), lane_numbers(8)
    for row in range(start // width, (stop - 1) // width + 1):
        z = signed(np.uint32(row) // np.uint32(height))
        y = row - z * height
        place = where(of_sum == 1, z, where(of_sum == 2, y, splat(np.int64(1), 4)))
        box = where(of_box == 0, _FAR - z, splat(np.int32(_FAR - y), 8))
        box = where(of_box == 3, z + 1, where(of_box == 4, y + 1, box))
        first = row * width
        left = max(start - first, 0)
        end = min(stop - first, width)
        for x in range(left, end, WORD):
            for ahead in range(_LOOKAHEAD, _LOOKAHEAD + WORD, _LINE // labels.itemsize):
                prefetch(labels, min(first + x + ahead, stop - 1))
            lasts = differences(labels, first + x, first + x + 1, end - 1 - x)
            if end - x <= WORD:
                lasts |= 1 << (end - 1 - x)
            while lasts:
                right = x + lowest_bit(lasts) + 1
                lasts &= lasts - 1
                label = unsigned(labels[unsigned(first + left)])
                is_inside = label <= greatest
                if is_inside & (label >= room):
                    return first + left
                slot = signed(label) + 1 if is_inside else 0
                sums = where(of_sum == 3, left + right - 1, place) * (right - left)
                store(table.sums, 4 * slot, load(table.sums, 4 * slot, 4) + sums)
                own = where(of_box == 2, _FAR - left, where(of_box == 5, right, box))
                store(table.boxes, 8 * slot, maximum(load(table.boxes, 8 * slot, 8), own))
                left = right
    return stop


@kernel
def _collect(table: _Table, out: Extents, start: int, stop: int) -> None:
    for region in range(start, stop):
        sums, box = table.sums[out.label[region] + 1], table.boxes[out.label[region] + 1]
        out.area[region] = sums[0]
        for axis in range(3):
            out.boxes[region, 0, axis] = _FAR - box[axis]
            out.boxes[region, 1, axis] = box[3 + axis]
            out.centroid[region, axis] = sums[1 + axis] / sums[0]
        out.centroid[region, 2] /= 2


def label_extents(labels: np.ndarray, background: int | None, workers: int) -> Extents | None:
    """For a (depth, height, width) integer array; None if a table of its labels is too large."""
    given = as_kernel_array(labels).reshape(-1)
    flat = given.view(f"u{given.itemsize}")
    greatest = np.uint64(np.iinfo(given.dtype).max)
    max_rows = labels.size // 8 + 2**16  # then a table is about as large as the labels
    idle: deque[_Table] = deque()  # a thread takes one, and puts it back

    def task(start: int, stop: int) -> bool:
        try:
            table = idle.pop()
        except IndexError:
            table = _new_table(min(flat.size // _PIXELS_PER_FIRST_ROW, _MAX_FIRST_ROWS) + 1)
        while (start := _scan(flat, *labels.shape[1:], greatest, table, start, stop)) < stop:
            needed = int(flat[start]) + 2
            if needed > max_rows:
                return False
            table = _add_table(_new_table(min(_GROWTH * needed, max_rows)), table)
        idle.append(table)
        return True

    if not all(map_ranges(task, flat.size, 0.4 * flat.size, workers)):
        return None
    *others, table = sorted(idle, key=lambda each: len(each.sums))
    for other in others:
        _add_table(table, other)
    used = np.flatnonzero(table.sums[1:, 0] != 0)
    used = used if background is None else used[used != background]
    count = len(used)
    out = Extents(used, np.empty(count), np.empty((count, 2, 3), np.int64), np.empty((count, 3)))
    map_ranges(partial(_collect, table, out), count, 10 * count, workers)
    return out
