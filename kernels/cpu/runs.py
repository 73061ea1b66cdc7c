"""Runs: the stretches of a row that hold one label. Most work on labels is done run by run."""

import functools
from typing import NamedTuple

import numpy as np

from smalti.kernels.cpu.simd import (
    bits,
    count_bits,
    load_clipped,
    lowest_bit,
    splat,
    store_first,
)
from smalti.kernels.jit import helper, kernel, signed, unsigned
from smalti.kernels.pool import map_ranges

WORD = 64  # pixels compared at once
_LANES = 32


class Runs(NamedTuple):
    starts: np.ndarray  # each run's first pixel, as a flat index; then the pixel count
    row_starts: np.ndarray  # each row's first run; then the run count


@helper
def differences(labels: np.ndarray, pixel: int, other: int, count: int) -> int:
    """A bit for each of up to `WORD` pixels whose label differs from that `other - pixel` on."""
    found = bits(load_clipped(labels, pixel, WORD) != load_clipped(labels, other, WORD))
    return found if count >= WORD else found & ((1 << count) - 1)


@kernel
def count_runs(labels: np.ndarray, row_starts: np.ndarray, start: int, stop: int) -> int:
    """Write each row's count after its place in `row_starts`. Returns their sum."""
    width, total = labels.shape[2], 0
    for row in range(start, stop):
        count, last = 1, (row + 1) * width - 1
        for pixel in range(row * width, last, WORD):
            count += count_bits(differences(labels, pixel, pixel + 1, last - pixel))
        row_starts[row + 1] = count
        total += count
    return total


@kernel
def _list_runs(labels: np.ndarray, runs: Runs, start: int, stop: int) -> None:
    width = labels.shape[2]
    for row in range(start, stop):
        run, last = signed(runs.row_starts[row]), (row + 1) * width - 1
        runs.starts[run] = row * width
        for pixel in range(row * width, last, WORD):
            found = differences(labels, pixel, pixel + 1, last - pixel)
            while found:
                run += 1
                runs.starts[unsigned(run)] = pixel + 1 + lowest_bit(found)
                found &= found - 1


@kernel
def list_counted_runs(labels: np.ndarray, runs: Runs) -> int:
    """The rest of `find_runs` after `count_runs`, in one call. Returns the number of runs."""
    rows = len(runs.row_starts) - 1
    runs.row_starts[0] = 0
    for row in range(rows):
        runs.row_starts[row + 1] += runs.row_starts[row]
    runs.starts[runs.row_starts[rows]] = labels.size
    _list_runs(labels, runs, signed(0), rows)
    return signed(runs.row_starts[rows])


@helper
def list_overlaps(
    labels: np.ndarray,
    runs: Runs,
    width: int,
    upper: int,
    lower: int,
    alike: bool,
    pairs: np.ndarray,
) -> int:
    """Write the pairs of runs, one from each row, that share a column. Returns their number.

    With `alike` only those of one label are written, and without it only the others. A pair begins
    where either run does, and counting bits names its runs, so that no pair waits for the last.
    """
    above, below = signed(runs.row_starts[upper]), signed(runs.row_starts[lower])
    top, bottom, count = upper * width, lower * width, 0
    pairs[0, 0], pairs[0, 1] = above, below
    count += (labels[unsigned(top)] == labels[unsigned(bottom)]) == alike
    for x in range(1, width, WORD):
        new_above = differences(labels, top + x, top + x - 1, width - x)
        new_below = differences(labels, bottom + x, bottom + x - 1, width - x)
        found = (new_above | new_below) & (
            differences(labels, top + x, bottom + x, WORD) ^ -signed(alike)
        )
        while found:
            so_far = found ^ (found - 1)
            pairs[unsigned(count), 0] = above + count_bits(new_above & so_far)
            pairs[unsigned(count), 1] = below + count_bits(new_below & so_far)
            count, found = count + 1, found & (found - 1)
        above, below = above + count_bits(new_above), below + count_bits(new_below)
    return count


@helper
def row_behind(row: int, height: int, axis: int) -> int:
    """The row above (axis 0) or in the plane before (axis 1); negative if there is none."""
    if axis:
        return row - height
    return row - 1 if row % height else -1


def overlap_buffer(runs: Runs, width: int) -> np.ndarray:
    """Room for any result of `list_overlaps`."""
    return np.empty((min(width, len(runs.starts)), 2), np.uint32)


@kernel
def fill_runs(
    starts: np.ndarray, keys: np.ndarray, values: np.ndarray, out: np.ndarray, start: int, stop: int
) -> None:
    for run in range(start, stop):
        value = splat(values[unsigned(keys[unsigned(run)])], _LANES)
        pixel, end = signed(starts[unsigned(run)]), starts[unsigned(run + 1)]
        while pixel < end:
            store_first(out, pixel, value, end - pixel)
            pixel += _LANES


def find_runs(labels: np.ndarray, workers: int) -> Runs:
    """The runs of a read-only (depth, height, width) int32 array of fewer than 2³¹ pixels."""
    rows = labels.shape[0] * labels.shape[1]
    row_starts = np.zeros(rows + 1, np.int32)
    map_ranges(functools.partial(count_runs, labels, row_starts), rows, 0.2 * labels.size, workers)
    row_starts.cumsum(out=row_starts)
    runs = Runs(np.empty(int(row_starts[-1]) + 1, np.int32), row_starts)
    runs.starts[-1] = labels.size
    map_ranges(functools.partial(_list_runs, labels, runs), rows, 0.5 * labels.size, workers)
    return runs


def paint_runs(
    runs: Runs, keys: np.ndarray, values: np.ndarray, out: np.ndarray, workers: int
) -> None:
    """Fill each run of `out` with the int32 `values[keys[run]]`."""
    paint = functools.partial(fill_runs, runs.starts, keys, values, out)
    map_ranges(paint, len(keys), 0.2 * out.size + 3 * len(keys), workers)
