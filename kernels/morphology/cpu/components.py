"""Connected components at any connectivity, by a union-find over the objects' runs.

Bands of rows are joined apart, and then along their seams. A run's parent never comes after it, so
one pass numbers the components in raster order.
"""

import functools
from typing import NamedTuple

import numpy as np

from ....core.threads import check_stop
from ...labels.cpu.components import join_rows
from ...labels.cpu.runs import WORD, Runs, differences, list_overlaps
from ...runtime.jit import helper, kernel, signed, unsigned
from ...runtime.pool import map_ranges, split
from ...simd.vectors import bits, count_bits, first_lanes, load_clipped, lowest_bit
from .object_runs import LANES, Objects, empty_runs, mark_runs, paint_objects

_LAST_BIT = -(2**63)


class _Word(NamedTuple):
    """Up to `WORD` pixels of a row."""

    pixel: int  # the first
    run: int  # the last that begins before them
    begins: int  # a bit for each pixel at which a run begins


@helper
def _list_equal(
    values: np.ndarray,
    found: int,
    upper: _Word,
    lower: _Word,
    x_step: int,
    pairs: np.ndarray,
    count: int,
) -> int:
    """Add to the `count` pairs the runs of those `found` whose values are equal.

    A pair's upper pixel is `x_step` from its lower one, and its bit is that of the later column.
    """
    while found:
        x = lowest_bit(found)
        through, before = found ^ (found - 1), ~found & (found - 1)
        begun_above = upper.begins & (before if x_step < 0 else through)
        begun_below = lower.begins & (before if x_step > 0 else through)
        pairs[0, unsigned(count)] = upper.run + count_bits(begun_above)
        pairs[1, unsigned(count)] = lower.run + count_bits(begun_below)
        above = values[unsigned(upper.pixel + x + min(x_step, 0))]
        count += above == values[unsigned(lower.pixel + x - max(x_step, 0))]
        found &= found - 1
    return count


@helper
def _list_diagonals(
    values: np.ndarray,
    runs: Runs,
    width: int,
    upper: int,
    lower: int,
    side: int,
    y_step: int,
    has_sideways: bool,
    pairs: np.ndarray,
    count: int,
) -> int:
    """Add to the `count` pairs those runs of two rows that touch at an edge or a corner only.

    `upper` is the `row_behind` on this `side`, moved by `y_step`. With `has_sideways`, the pixels
    may differ in x. Two that a third joins through faces need no pair, so the bits rule out most.
    """
    borders, last_side = runs.borders, unsigned(runs.borders.shape[1] - 1)
    top, bottom = unsigned(upper), unsigned(lower)
    above, below = runs.row_starts[top] - 1, runs.row_starts[bottom] - 1
    inside_above = inside_below = 0
    for word in range(borders.shape[2]):
        new_above, new_below = borders[top, 0, word], borders[bottom, 0, word]
        after_above, after_below = signed(inside_above < 0), signed(inside_below < 0)
        inside_above, inside_below = borders[top, last_side, word], borders[bottom, last_side, word]
        ended_above = (inside_above << 1 | after_above) & (new_above | ~inside_above)
        ended_below = (inside_below << 1 | after_below) & (new_below | ~inside_below)
        # The pixels that differ from those between the two rows; or else from each other.
        if y_step == 0:
            lone_above = lone_below = borders[bottom, unsigned(side + 1), word]
            straight = 0
        else:
            lone_above = borders[unsigned(lower + y_step), 2, word]
            lone_above &= borders[unsigned(upper - min(y_step, 0)), 1, word]
            lone_below = borders[bottom, 2, word]
            lone_below &= borders[unsigned(lower + max(y_step, 0)), 1, word]
            straight = lone_above & lone_below & inside_above & inside_below
            straight &= new_above | new_below | ~(straight << 1)
        left = right = 0
        if has_sideways:
            left = new_below & lone_below & ended_above & (lone_above << 1 | 1)
            right = new_above & lone_above & ended_below & (lone_below << 1 | 1)
        one = _Word(upper * width + word * WORD, above, new_above)
        other = _Word(lower * width + word * WORD, below, new_below)
        if left | straight | right:  # along a thin gap between objects, most values differ
            whole = signed(WORD)
            left &= ~differences(values, other.pixel + 1, one.pixel, whole) << 1 | 1
            straight &= ~differences(values, other.pixel, one.pixel, whole)
            right &= ~differences(values, other.pixel, one.pixel + 1, whole) << 1 | 1
        if left | straight | right:
            count = _list_equal(values, left, one, other, -1, pairs, count)
            count = _list_equal(values, straight, one, other, 0, pairs, count)
            count = _list_equal(values, right, one, other, 1, pairs, count)
        above += count_bits(new_above)
        below += count_bits(new_below)
    return count


@helper
def _list_new_overlaps(runs: Runs, upper: int, lower: int, pairs: np.ndarray) -> int:
    """`list_overlaps` of alike runs in two planes, less those that the rows above already join.

    That is most of them. From the start of each overlap, a carry runs along its bits until it ends
    or meets a pixel that is so joined. A pair is listed by its last pixel.
    """
    borders, top, bottom = runs.borders, unsigned(upper), unsigned(lower)
    above, below, count = runs.row_starts[top] - 1, runs.row_starts[bottom] - 1, 0
    for word in range(borders.shape[2]):
        new_above, new_below = borders[top, 0, word], borders[bottom, 0, word]
        alike = ~borders[bottom, 2, word]
        joined = alike & ~(borders[bottom, 1, word] | borders[unsigned(lower - 1), 2, word])
        begins = new_above | new_below
        firsts, others = alike & begins & ~joined, alike & ~begins & ~joined
        carried = (firsts << 1) + others
        stops = carried & ~others & ~(joined & ~begins)
        found = (stops >> 1 & ~_LAST_BIT) | ((firsts | (others & ~carried)) & _LAST_BIT)
        while found:
            so_far = found ^ (found - 1)
            pairs[0, unsigned(count)] = above + count_bits(new_above & so_far)
            pairs[1, unsigned(count)] = below + count_bits(new_below & so_far)
            count += 1
            found &= found - 1
        above += count_bits(new_above)
        below += count_bits(new_below)
    return count


@helper
def _has_runs(runs: Runs, row: int) -> bool:
    return runs.row_starts[unsigned(row)] < runs.row_starts[unsigned(row + 1)]


@kernel
def _join_runs(
    values: np.ndarray,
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
        if not _has_runs(runs, row):
            continue
        for side in range(2):
            upper = row - height if side else row - 1
            if first_upper <= upper < stop_upper and (side or y) and _has_runs(runs, upper):
                if side and y:
                    count = _list_new_overlaps(runs, upper, row, pairs)
                else:
                    count = list_overlaps(runs, upper, row, side, np.bool_(True), pairs)
                if connectivity > 1:
                    count = _list_diagonals(
                        values, runs, width, upper, row, side, 0, np.bool_(True), pairs, count
                    )
                join_rows(parents, pairs, count)
        for y_step in (-1, 1):
            upper = row - height + y_step
            is_neighbor = connectivity > 1 and 0 <= y + y_step < height
            if is_neighbor and first_upper <= upper < stop_upper and _has_runs(runs, upper):
                count = _list_diagonals(
                    values, runs, width, upper, row, 1, y_step, connectivity == 3, pairs, signed(0)
                )
                join_rows(parents, pairs, count)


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
    most_pairs = min(3 * width, 4 * end + runs.borders.shape[2])  # between two rows

    def join(first_upper: int, stop_upper: int, start: int, stop: int) -> tuple[int, int]:
        pairs = np.empty((2, most_pairs + 1), np.uint32)
        arguments = objects.values, runs, height, width, connectivity, parents, pairs
        _join_runs(*arguments, first_upper, stop_upper, start, stop)
        return start, stop

    work = connectivity * (5 * end + 5 * runs.borders.size)
    bands = map_ranges(lambda start, stop: join(start, stop, start, stop), rows, work, workers)
    reach = height + 1 if depth > 1 else 1  # in rows
    for start, stop in bands[1:]:
        check_stop()
        join(0, start, start, min(stop, start + reach))
    number = start_label
    for start, stop in split(end - 1, end):
        check_stop()
        number = _number_runs(parents, number, start + 1, stop + 1)
    parents[0] = start_label - 1
    out = np.empty(shape, np.int32)
    paint = functools.partial(paint_objects, runs, parents, out, width)
    map_ranges(paint, rows, 0.3 * out.size + 5 * rows, workers)
    return out, number - start_label


@kernel
def _find_firsts(labels: np.ndarray, firsts: np.ndarray) -> None:
    pixel = signed(0)
    for label in range(len(firsts)):
        while pixel < len(labels):
            is_own = load_clipped(labels, pixel, LANES) == np.int32(label)
            found = bits(is_own & first_lanes(len(labels) - pixel, LANES))
            if found:
                pixel += lowest_bit(found)
                break
            pixel += LANES
        firsts[label] = pixel


def component_starts(labels: np.ndarray, count: int) -> np.ndarray:
    """The flat index of each component's first pixel, for int32 labels in raster order."""
    firsts = np.empty(count, np.intp)
    _find_firsts(labels.reshape(-1), firsts)
    return firsts
