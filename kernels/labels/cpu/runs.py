"""Runs: the stretches of a row that hold one label. Most work on labels is done run by run."""

import functools
from typing import NamedTuple

import numpy as np

from ...runtime.jit import helper, kernel, signed, unsigned
from ...runtime.pool import map_ranges
from ...simd.vectors import bits, count_bits, load_clipped, lowest_bit, splat, store, store_first

WORD = 64  # pixels compared at once
_LANES = 16


class Runs(NamedTuple):
    starts: np.ndarray  # each run's first pixel, as a flat index; then the pixel count
    row_starts: np.ndarray  # each row's first run; then the run count
    # (rows, sides, words), with a bit for each pixel. It is set where a run begins; then, for each
    # axis of `row_behind` that was asked for, where the pixel behind has another label.
    borders: np.ndarray


@helper
def differences(labels: np.ndarray, pixel: int, other: int, count: int) -> int:
    """A bit for each of up to `WORD` pixels whose label differs from that `other - pixel` on."""
    found = bits(load_clipped(labels, pixel, WORD) != load_clipped(labels, other, WORD))
    return found if count >= WORD else found & ((1 << count) - 1)


@helper
def row_behind(row: int, height: int, axis: int) -> int:
    """The row above (axis 0) or in the plane before (axis 1); negative if there is none."""
    if axis:
        return row - height
    return row - 1 if row % height else -1


def border_buffers(shape: tuple[int, ...], behind: bool) -> tuple[np.ndarray, np.ndarray]:
    """Room for `row_starts` and `borders`; with `behind`, enough for `list_overlaps`."""
    depth, height, width = shape
    sides, words = 1 + behind * (1 + (depth > 1)), (width + WORD - 1) // WORD
    rows = depth * height
    return np.empty(rows + 1, np.int32), np.empty((rows, sides, words), np.int64)


@kernel
def count_runs(
    labels: np.ndarray, row_starts: np.ndarray, borders: np.ndarray, start: int, stop: int
) -> int:
    """Write each row's borders, and its count after its place in `row_starts`. Returns the sum."""
    (_, height, width), total = labels.shape, 0
    for row in range(start, stop):
        count, carry, own = 0, 1, borders[unsigned(row)]
        for word in range(own.shape[1]):
            pixel = row * width + word * WORD
            ends = differences(labels, pixel, pixel + 1, width - 1 - word * WORD)
            own[0, word], carry = ends << 1 | carry, signed(ends < 0)
            count += count_bits(own[0, word])
        for side in range(1, len(own)):
            upper = row_behind(row, height, side - 1)
            for word in range(own.shape[1] if upper >= 0 else 0):
                x = word * WORD
                own[unsigned(side), word] = differences(
                    labels, row * width + x, upper * width + x, signed(WORD)
                )
        row_starts[row + 1] = count
        total += count
    return total


@helper
def list_runs(runs: Runs, width: int, start: int, stop: int) -> None:
    """Write the starts of some rows' runs, and the end of the last."""
    runs.starts[runs.row_starts[stop]] = stop * width
    for row in range(start, stop):
        run = signed(runs.row_starts[row])
        for word in range(runs.borders.shape[2]):
            found = runs.borders[unsigned(row), 0, word]
            while found:
                runs.starts[unsigned(run)] = row * width + word * WORD + lowest_bit(found)
                run, found = run + 1, found & (found - 1)


@helper
def list_overlaps(
    runs: Runs, upper: int, lower: int, axis: int, alike: bool, pairs: np.ndarray
) -> int:
    """Write the pairs of runs, from a row and the one behind it, that share a column.

    Returns their number. With `alike` only those of one label are written, and without it only the
    others. A pair begins where either run does, and counting bits names its runs, so that no pair
    waits for the last.
    """
    above, below = runs.row_starts[upper] - 1, runs.row_starts[lower] - 1
    top, bottom, count = runs.borders[unsigned(upper)], runs.borders[unsigned(lower)], 0
    for word in range(top.shape[1]):
        new_above, new_below = top[0, word], bottom[0, word]
        found = (new_above | new_below) & (bottom[unsigned(axis + 1), word] ^ -signed(alike))
        while found:
            so_far = found ^ (found - 1)
            pairs[0, unsigned(count)] = above + count_bits(new_above & so_far)
            pairs[1, unsigned(count)] = below + count_bits(new_below & so_far)
            count, found = count + 1, found & (found - 1)
        above, below = above + count_bits(new_above), below + count_bits(new_below)
    return count


def overlap_buffer(runs: Runs, width: int) -> np.ndarray:
    """Room for any result of `list_overlaps`."""
    return np.empty((2, min(width, len(runs.starts))), np.uint32)


@helper
def fill_runs(
    starts: np.ndarray, keys: np.ndarray, values: np.ndarray, out: np.ndarray, start: int, stop: int
) -> None:
    last = starts[stop]
    for run in range(start, stop):
        value = splat(values[unsigned(keys[unsigned(run)])], _LANES)
        pixel, end = signed(starts[unsigned(run)]), starts[unsigned(run + 1)]
        if end + 2 * _LANES <= last:  # the next runs overwrite what spills
            store(out, pixel, value)
            store(out, pixel + _LANES, value)
            pixel += 2 * _LANES
        while pixel < end:
            store_first(out, pixel, value, end - pixel)
            pixel += _LANES


_list_runs, _fill_runs = kernel(list_runs.py_func), kernel(fill_runs.py_func)


def count_borders(labels: np.ndarray, behind: bool, workers: int) -> Runs:
    """`find_runs`, but for the `starts`, which are left to `list_runs`."""
    row_starts, borders = border_buffers(labels.shape, behind)
    count = functools.partial(count_runs, labels, row_starts, borders)
    map_ranges(count, len(borders), 0.3 * labels.size, workers)
    row_starts[0] = 0
    row_starts.cumsum(out=row_starts)
    return Runs(np.empty(int(row_starts[-1]) + 1, np.int32), row_starts, borders)


def find_runs(labels: np.ndarray, behind: bool, workers: int) -> Runs:
    """The runs of a read-only (depth, height, width) int32 array of fewer than 2³¹ pixels."""
    runs = count_borders(labels, behind, workers)
    listing = functools.partial(_list_runs, runs, labels.shape[2])
    map_ranges(listing, len(runs.borders), 3 * len(runs.starts), workers)
    return runs


def paint_runs(
    runs: Runs, keys: np.ndarray, values: np.ndarray, out: np.ndarray, workers: int
) -> None:
    """Fill each run of `out` with the int32 `values[keys[run]]`."""
    paint = functools.partial(_fill_runs, runs.starts, keys, values, out)
    map_ranges(paint, len(keys), 0.2 * out.size + 3 * len(keys), workers)
