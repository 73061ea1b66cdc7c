"""Runs: the stretches of a row that hold one label. Most work on labels is done run by run."""

import functools
from typing import Any, NamedTuple

import numpy as np

from ...runtime.jit import helper, kernel, signed, unsigned
from ...runtime.pool import map_ranges
from ...simd.permutation import permute
from ...simd.registers import store_up_to
from ...simd.vectors import bits, convert, count_bits, load, load_clipped, lowest_bit, store

WORD = 64  # pixels compared at once
_BYTE = 8
_MIN_PAIRS = 1024

# For each byte of borders: the places of its set bits, and how many follow bit 0 up to each place.
_BITS = np.arange(256)[:, None] >> np.arange(_BYTE) & 1
_PLACES = (1 - _BITS).argsort(axis=1, stable=True).astype(np.int32)
_RANKS = (_BITS.cumsum(axis=1) - _BITS[:, :1]).astype(np.uint8)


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
    """Write each row's borders, and after its place in `row_starts` the runs from `start` on."""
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
        total += count
        row_starts[row + 1] = total
    return total


@helper
def list_runs(runs: Runs, width: int, start: int, stop: int) -> None:
    """Write the starts of some rows' runs, and the end of the last."""
    run, last = signed(runs.row_starts[start]), runs.row_starts[stop]
    for row in range(start, stop):
        for word in range(runs.borders.shape[2]):
            found, pixel = runs.borders[unsigned(row), 0, word], row * width + word * WORD
            if found and run + WORD <= last:  # later runs overwrite what spills
                for shift in range(0, WORD, _BYTE):
                    byte = found >> shift & 0xFF
                    store(runs.starts, run, load(_PLACES, byte * _BYTE, _BYTE) + (pixel + shift))
                    run += count_bits(byte)
                continue
            while found:
                runs.starts[unsigned(run)] = pixel + lowest_bit(found)
                run, found = run + 1, found & (found - 1)
    runs.starts[last] = stop * width


@helper
def overlaps_in_word(
    runs: Runs, upper: int, lower: int, axis: int, alike: bool, word: int
) -> tuple[int, int, int]:
    """Bits where pairs for `list_overlaps` begin, and where the runs above and below do."""
    above, below = runs.borders[unsigned(upper), 0, word], runs.borders[unsigned(lower), 0, word]
    differs = runs.borders[unsigned(lower), unsigned(axis + 1), word]
    return (above | below) & (differs ^ -signed(alike)), above, below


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
    count = 0
    for word in range(runs.borders.shape[2]):
        found, new_above, new_below = overlaps_in_word(runs, upper, lower, axis, alike, word)
        while found:
            so_far = found ^ (found - 1)
            pairs[0, unsigned(count)] = above + count_bits(new_above & so_far)
            pairs[1, unsigned(count)] = below + count_bits(new_below & so_far)
            count, found = count + 1, found & (found - 1)
        above, below = above + count_bits(new_above), below + count_bits(new_below)
    return count


def overlap_buffer(runs: Runs, width: int) -> np.ndarray:
    """Room for any result of `list_overlaps`, and for `fill_runs`."""
    return np.empty((2, max(min(width, len(runs.starts)) + _BYTE, _MIN_PAIRS)), np.uint32)


@helper
def _values_of_byte(values: np.ndarray, run: int, byte: int) -> Any:
    """For the eight pixels with these borders, which come after a pixel of `run`."""
    ranks = convert(load(_RANKS, byte * _BYTE, _BYTE), np.int32)
    return permute(load(values, run + (byte & 1), _BYTE), ranks)


@helper
def fill_runs(
    runs: Runs,
    keys: np.ndarray,
    values: np.ndarray,
    out: np.ndarray,
    pairs: np.ndarray,
    start: int,
    stop: int,
) -> None:
    """`paint_runs` for some rows. Eight pixels at a time pick from their runs' values."""
    width, own = out.shape[2], pairs[0].view(np.int32)
    for row in range(start, stop):
        of_row, run = keys[runs.row_starts[row] : runs.row_starts[row + 1]], signed(-1)
        for at in range(len(of_row)):
            own[at] = values[unsigned(of_row[at])]
        for word in range(runs.borders.shape[2]):
            found, pixel = runs.borders[unsigned(row), 0, word], row * width + word * WORD
            left = width - word * WORD
            if left >= WORD:
                for shift in range(0, WORD, _BYTE):
                    store(out, pixel + shift, _values_of_byte(own, run, found >> shift & 0xFF))
                    run += count_bits(found >> shift & 0xFF)
                continue
            for shift in range(0, left, _BYTE):
                picked = _values_of_byte(own, run, found >> shift & 0xFF)
                store_up_to(out, pixel + shift, picked, left - shift, _BYTE)
                run += count_bits(found >> shift & 0xFF)


_list_runs, _fill_runs = kernel(list_runs.py_func), kernel(fill_runs.py_func)


def count_borders(labels: np.ndarray, behind: bool, workers: int) -> Runs:
    """`find_runs`, but for the `starts`, which are left to `list_runs`."""
    row_starts, borders = border_buffers(labels.shape, behind)

    def task(start: int, stop: int) -> tuple[int, int, int]:
        return start, stop, count_runs(labels, row_starts, borders, start, stop)

    row_starts[0] = total = 0
    for start, stop, count in map_ranges(task, len(borders), 0.3 * labels.size, workers):
        if total:
            row_starts[start + 1 : stop + 1] += total
        total += count
    return Runs(np.empty(total + 1, np.int32), row_starts, borders)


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

    def task(start: int, stop: int) -> None:
        _fill_runs(runs, keys, values, out, overlap_buffer(runs, out.shape[2]), start, stop)

    map_ranges(task, len(runs.borders), 0.2 * out.size + len(keys), workers)
