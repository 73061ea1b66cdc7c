"""Connected components at any connectivity, by a union-find over the objects' runs.

Bands of rows are joined apart, and then along their seams. A run's parent never comes after it, so
one pass numbers the components in raster order.
"""

import functools

import numpy as np

from ...labels.cpu.components import _join_rows
from ...labels.cpu.runs import WORD, Runs, list_overlaps
from ...runtime.jit import helper, kernel, signed, unsigned
from ...runtime.pool import map_ranges
from ...simd.vectors import count_bits
from .object_runs import LANES, Objects, alike, empty_runs, first_bits, mark_runs, paint_objects

_ROWS_BEHIND = ((0, -1), (-1, 0), (-1, -1), (-1, 1))  # as (z, y) steps; the first two share faces


@helper
def _list_diagonals(
    objects: Objects,
    runs: Runs,
    width: int,
    upper: int,
    lower: int,
    y_step: int,
    has_sideways: bool,
    pairs: np.ndarray,
    count: int,
) -> int:
    """Add to the `count` pairs those runs of two rows that touch at an edge or a corner only.

    `y_step` is not 0 if the rows differ in both z and y. With `has_sideways`, pixels may differ in
    x too. Two pixels that a third joins through faces need no pair, so pairs are rare.
    """
    top, bottom = runs.borders[unsigned(upper)], runs.borders[unsigned(lower)]
    above, below = runs.row_starts[upper] - 1, runs.row_starts[lower] - 1
    carry = 0
    for word in range(top.shape[1]):
        x = word * WORD
        pixel, other = lower * width + x, upper * width + x
        new_above, new_below = top[0, word], bottom[0, word]
        inside = candidates = bottom[unsigned(len(bottom) - 1), word]
        facing = alike(objects, pixel, other)
        straight = left = right = 0
        if y_step:
            candidates &= bottom[2, word] & runs.borders[unsigned(lower + max(y_step, 0)), 1, word]
            straight = candidates & facing
            straight &= new_below | ~(straight << 1)
        if has_sideways:
            before = alike(objects, pixel + 1, other)
            left = candidates & ~facing & new_below & (before << 1 | carry)
            carry = signed(before < 0)
            ends = ~((inside & ~new_below) >> 1 & first_bits(WORD - 1)) & first_bits(width - 1 - x)
            right = candidates & ~facing & ends & alike(objects, pixel, other + 1)
        found = straight | left | right
        while found:
            so_far = found ^ (found - 1)
            bit = found & so_far
            behind = above + count_bits(new_above & so_far)
            run = below + count_bits(new_below & so_far)
            # Both pairs are written, and each is kept only if it counts.
            pairs[0, unsigned(count)] = behind - count_bits(new_above & left & bit)
            pairs[1, unsigned(count)] = run
            count += count_bits((straight | left) & bit)
            pairs[0, unsigned(count)] = behind + 1
            pairs[1, unsigned(count)] = run
            count += count_bits(right & bit)
            found ^= bit
        above += count_bits(new_above)
        below += count_bits(new_below)
    return count


@kernel
def _join_runs(
    objects: Objects,
    runs: Runs,
    height: int,
    width: int,
    connectivity: int,
    parents: np.ndarray,
    pairs: np.ndarray,
    first_upper: int,
    stop_upper: int,
    start: int,
    stop: int,
) -> None:
    """Join some rows' runs to those of the rows behind, from `first_upper` to `stop_upper`."""
    y = (start - 1) % height
    for row in range(start, stop):
        y = y + 1 if y + 1 < height else 0
        if runs.row_starts[row] == runs.row_starts[row + 1]:
            continue
        for side in range(2 if connectivity == 1 else 4):
            z_step, y_step = _ROWS_BEHIND[side]
            upper = row + z_step * height + y_step
            if not (first_upper <= upper < stop_upper and 0 <= y + y_step < height):
                continue
            count = 0
            if side < 2:
                count = list_overlaps(runs, upper, row, side, np.bool_(True), pairs)
            if connectivity > 1:
                has_sideways = side < 2 or connectivity == 3
                step = 0 if side < 2 else y_step
                count = _list_diagonals(
                    objects, runs, width, upper, row, step, has_sideways, pairs, count
                )
            _join_rows(parents, pairs, count)


@kernel
def _number_runs(parents: np.ndarray, number: int, start: int, stop: int) -> int:
    """Replace parents by components, from `number` on. Returns the number after the last."""
    for run in range(unsigned(start), unsigned(stop)):
        parent = unsigned(parents[run])
        parents[run] = number  # which a root then reads back
        parents[run] = parents[parent]
        number += signed(parent == run)
    return number


def label_objects(
    objects: Objects, shape: tuple[int, ...], connectivity: int, start_label: int, workers: int
) -> tuple[np.ndarray, int]:
    """The components of a (depth, height, width) raster in raster order, and their count.

    They count from `start_label`, and the outside is one less.
    """
    depth, height, width = shape
    rows = depth * height
    runs = empty_runs(shape)
    mark = functools.partial(mark_runs, objects, runs, height, width)
    map_ranges(mark, rows, 0.1 * objects.values.nbytes + 10 * rows, workers)
    runs.row_starts.cumsum(out=runs.row_starts)
    end = int(runs.row_starts[-1])
    parents = np.arange(end + LANES, dtype=np.int32)

    def join(first_upper: int, stop_upper: int, start: int, stop: int) -> tuple[int, int]:
        pairs = np.empty((2, 3 * min(width, end) + 1), np.uint32)
        arguments = objects, runs, height, width, connectivity, parents, pairs
        _join_runs(*arguments, first_upper, stop_upper, start, stop)
        return start, stop

    work = connectivity * (5 * end + 5 * runs.borders.size)
    bands = map_ranges(lambda start, stop: join(start, stop, start, stop), rows, work, workers)
    reach = height + 1 if depth > 1 else 1
    number = start_label

    def finish(band: int, stop_band: int) -> None:
        for start, stop in bands[band:stop_band]:
            join(0, start, start, min(stop, start + reach))

    map_ranges(lambda first, last: finish(first + 1, last + 1), len(bands) - 1, work)

    def number_runs(start: int, stop: int) -> None:
        nonlocal number
        number = _number_runs(parents, number, start + 1, stop + 1)

    map_ranges(number_runs, end - 1, end)
    parents[0] = start_label - 1
    out = np.empty(shape, np.int32)
    paint = functools.partial(paint_objects, runs, parents, out, width)
    map_ranges(paint, rows, 0.3 * out.size + 5 * rows, workers)
    return out, number - start_label
