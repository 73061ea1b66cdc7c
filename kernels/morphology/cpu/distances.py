"""The exact Euclidean distance transform, one axis at a time (Saito and Toriwaki 1994).

The pass along x measures each run. A later pass takes, for each row, the least over all rows of
their squared distance plus the square of the step between the two. The best row never moves up as
the row moves down, so bisection finds it (Aggarwal and others 1987). Neighboring columns have like
best rows, so a vector of them is searched at once.

A search leaves out only rows that lose by more than rounding. So the result is the least of the
same float32 sums as if every pair of pixels were tried, however the image is cut up.
"""

import functools
import math

import numpy as np

from ...labels.cpu.runs import WORD
from ...runtime.jit import aligned_zeros, helper, kernel, signed, unsigned
from ...runtime.pool import map_ranges
from ...simd.lanes import repeated, tiled
from ...simd.registers import store_up_to
from ...simd.vectors import (
    bits,
    convert,
    first_lanes,
    lane_numbers,
    least,
    load,
    load_clipped,
    lowest_bit,
    minimum,
    rounded_product,
    splat,
    sqrt,
    store,
    where,
)

_LANES = 16  # the columns of a strip
_ROWS = 8  # of a block, whose rows are searched together
_BLOCK = _ROWS * _LANES
_STRIPS = 4  # copied together, so that a wide image is read in whole cache lines
_MARGIN = np.float32(1 + 2**-20)  # several times the rounding of a sum
_INFINITY = np.float32(np.inf)


@helper
def _measure_run(
    out: np.ndarray, at: int, left: float, right: float, start: int, stop: int, weight: np.float32
) -> None:
    """From `at + start` on, write the squared distances to the nearer of two columns."""
    lanes = convert(lane_numbers(_LANES), np.float32)
    for x in range(start, stop, _LANES):
        steps = minimum(lanes + (x - left), (right - x) - lanes)
        squares = rounded_product(rounded_product(steps, steps), weight)
        store_up_to(out, at + x, squares, stop - x, _LANES)


@kernel
def _measure_rows(
    mask: np.ndarray, offset: int, weight: np.float32, out: np.ndarray, start: int, stop: int
) -> None:
    """The squared distances along rows, of which those of `out` begin at column `offset`."""
    width = mask.shape[1]
    end = offset + out.shape[1]
    for row in range(start, stop):
        out[row] = 0
        at = row * out.shape[1] - offset
        left, first = -np.inf, offset  # what lies beyond the mask is true
        is_inside = True
        carry = 0
        for x in range(0, width, WORD):
            outside = bits(load_clipped(mask, row * width + x, WORD) == 0)
            if width - x < WORD:
                outside &= (1 << (width - x)) - 1
            changes = outside ^ (outside << 1 | carry)
            carry = signed(outside < 0)
            while changes:
                column = x + lowest_bit(changes)
                if is_inside:
                    _measure_run(out, at, left, float(column), first, min(column, end), weight)
                else:
                    left, first = column - 1.0, max(column, offset)
                is_inside = not is_inside
                changes &= changes - 1
        if not is_inside:
            left, first = width - 1.0, max(width, offset)
        _measure_run(out, at, left, np.inf, first, end, weight)


@helper
def _best_rows(
    strip: np.ndarray, squares: np.ndarray, zero: int, first: int, last: int
) -> tuple[int, int]:
    """Of the rows `first` to `last`, the first and last that are about the best for any lane.

    The square of the step to row r is `squares[zero - r]`. If no row is finite, the span is empty.
    """
    best = splat(_INFINITY, _LANES)
    firsts = lasts = splat(np.int32(first), _LANES)
    for row in range(first, last + 1):
        sums = load(strip, row * _LANES, _LANES) + squares[unsigned(zero - row)]
        firsts = where(sums * _MARGIN < best, row, firsts)
        lasts = where(sums <= best * _MARGIN, -row, lasts)
        best = minimum(sums, best)
    if least(best) == _INFINITY:
        return last + 1, last
    return signed(least(firsts)), -signed(least(lasts))


@helper
def _transform_strip(
    strip: np.ndarray,
    offset: int,
    weight: float,
    squares: np.ndarray,
    spans: np.ndarray,
    out: np.ndarray,
) -> None:
    """One pass over (rows, lanes). Row 0 of `out`, which has whole blocks, is row `offset`."""
    rows, blocks = len(strip), len(out) // _ROWS
    # Bisect the blocks' first rows. Each is searched between the best rows of two done before.
    step = 1
    while 2 * step <= blocks + 1:
        step *= 2
    while step:
        for block in range(step - 1, blocks + 1, 2 * step):
            first = spans[block - step, 0] if block >= step else 0
            last = spans[block + step, 1] if block + step <= blocks else rows - 1
            row, zero = offset + block * _ROWS, block * _ROWS + rows - 1
            if last - first > _ROWS:  # no row is better that is farther than the nearest's sum
                nearest = min(max(row, first), last)
                bound = squares[zero - nearest] - least(0 - load(strip, nearest * _LANES, _LANES))
                reach = signed(min(math.sqrt(bound / weight) * _MARGIN, 2.0**40))
                first, last = max(first, row - reach), min(last, row + reach)
            spans[block, 0], spans[block, 1] = _best_rows(strip, squares, zero, first, last)
        step //= 2
    for block in range(blocks):
        best = splat(_INFINITY, _BLOCK)
        for row in range(spans[block, 0], spans[block + 1, 1] + 1):
            steps = repeated(load(squares, block * _ROWS + rows - 1 - row, _ROWS), _LANES)
            best = minimum(tiled(load(strip, row * _LANES, _LANES), _ROWS) + steps, best)
        store(out, block * _BLOCK, best)


@kernel
def _transform_columns(
    given: np.ndarray,
    offset: int,
    weight: float,
    squares: np.ndarray,
    scale: np.float32,
    out: np.ndarray,
    strips: np.ndarray,
    results: np.ndarray,
    spans: np.ndarray,
    start: int,
    stop: int,
) -> None:
    """One pass along axis 1, for some groups of strips. `out` may be `given`.

    Unless `scale` is 0, the results are distances times that, and no longer squares.
    """
    _, rows, width = given.shape
    groups = (width + _STRIPS * _LANES - 1) // (_STRIPS * _LANES)
    for group in range(start, stop):
        plane, left = group // groups, group % groups * _STRIPS * _LANES
        count = min(_STRIPS, (width - left + _LANES - 1) // _LANES)
        for row in range(rows):
            at = (plane * rows + row) * width + left
            for strip in range(count):
                values = load_clipped(given, at + strip * _LANES, _LANES)
                is_column = first_lanes(width - left - strip * _LANES, _LANES)
                spare = given[plane, row, width - 1]  # a copy of a column widens no search
                store(strips, (strip * rows + row) * _LANES, where(is_column, values, spare))
        for strip in range(count):
            _transform_strip(strips[strip], offset, weight, squares, spans, results[strip])
        for row in range(out.shape[1]):
            at = (plane * out.shape[1] + row) * width + left
            for strip in range(count):
                values = load(results, (strip * results.shape[1] + row) * _LANES, _LANES)
                if scale:
                    values = sqrt(values) * scale
                store_up_to(out, at + strip * _LANES, values, width - left - strip * _LANES, _LANES)


def _transform(
    given: np.ndarray, part: slice, weight: float, scale: float, workers: int
) -> np.ndarray:
    """One pass along axis 1 of (planes, rows, columns), which is used up, for the rows `part`."""
    planes, rows, width = given.shape
    length = part.stop - part.start
    blocks = -(-length // _ROWS)
    out = given if length == rows else np.empty((planes, length, width), np.float32)
    steps = np.arange(part.start - rows + 1, part.start + blocks * _ROWS + 1, dtype=float)
    squares = (steps * steps * weight).astype(np.float32)

    def task(start: int, stop: int) -> None:
        count = min(_STRIPS, -(-width // _LANES))
        strips = aligned_zeros(count * rows * _LANES, np.float32).reshape(count, -1, _LANES)
        results = aligned_zeros(count * blocks * _BLOCK, np.float32).reshape(count, -1, _LANES)
        buffers = strips, results, np.empty((blocks + 1, 2), np.int64)
        _transform_columns(
            given, part.start, weight, squares, np.float32(scale), out, *buffers, start, stop
        )

    groups = planes * -(-width // (_STRIPS * _LANES))
    map_ranges(task, groups, planes * (rows + length) * max(width, _LANES), workers)
    return out


def distances_in_box(
    mask: np.ndarray, box: tuple[slice, ...], spacing: tuple[float, ...], workers: int
) -> np.ndarray:
    """For each pixel of `box`, the float32 distance to the nearest zero of `mask`, or infinity.

    `mask` is read-only (depth, height, width) uint8. `box` may reach beyond it, on either side.
    """
    depth, height, width = mask.shape
    z, y, x = box
    unit = min(spacing)
    weights = [(side / unit) ** 2 for side in spacing]
    found = np.empty((depth * height, x.stop - x.start), np.float32)
    rows = mask.reshape(-1, width)
    measure = functools.partial(_measure_rows, rows, x.start, np.float32(weights[2]), found)
    map_ranges(measure, len(rows), 0.5 * (mask.size + found.size), workers)
    is_flat = depth == 1 and z == slice(0, 1)
    found = found.reshape(depth, height, -1)
    found = _transform(found, y, weights[1], unit if is_flat else 0, workers)
    if is_flat:
        return found
    columns = found.reshape(1, depth, -1)
    return _transform(columns, z, weights[0], unit, workers).reshape(-1, *found.shape[1:])
