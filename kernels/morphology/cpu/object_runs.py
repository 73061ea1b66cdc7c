"""The runs of a mask's or a label image's objects, held as bits. The background has no runs.

They are `Runs` with no `starts`, numbered from 1. A pixel outside differs from the one behind it,
and the last side of `borders` has a bit for each pixel inside.
"""

from typing import Any, NamedTuple

import numpy as np

from ....core.arrays import as_kernel_array
from ...labels.cpu.runs import WORD, Runs
from ...runtime.jit import helper, kernel, signed, unsigned
from ...simd.permutation import permute
from ...simd.registers import LINE_BYTES
from ...simd.vectors import (
    bits,
    convert,
    count_bits,
    load,
    load_clipped,
    prefetch,
    splat,
    store,
    store_first,
    where,
)

LANES = 8  # pixels painted at once, and so the slack that a table of the runs' numbers needs
_LOOKAHEAD = 8 * WORD  # pixels; mispredicted branches keep the processor from reading ahead
_FLAGS = np.arange(2**LANES, dtype=np.int32)[:, None] >> np.arange(LANES, dtype=np.int32) & 1
_RUNS_AFTER_FIRST_LANE = (_FLAGS.cumsum(axis=1) - _FLAGS[:, :1]).astype(np.uint8)


class Objects(NamedTuple):
    """Flat pixels. Those that are negative, `background` or masked are outside."""

    values: np.ndarray  # viewed as unsigned, so that one kernel serves all types of a width
    mask: np.ndarray  # uint8, or empty
    greatest: np.uint64  # any value above it has a sign bit
    background: np.uint64
    has_background: bool


def as_objects(values: np.ndarray, mask: np.ndarray, background: int | None) -> Objects:
    """From integers, or floats with no NaN or -0.0, whose bits are ordered as their values are."""
    flat = as_kernel_array(values).reshape(-1)
    if values.dtype == bool and flat.max(initial=0) > 1:  # Pillow's hold 255 for True
        flat = as_kernel_array(flat != 0)
    word = np.dtype(f"u{flat.itemsize}")
    greatest = np.iinfo(word).max if flat.dtype.kind == "u" else np.iinfo(word).max // 2
    held = np.array(background or 0).astype(flat.dtype)
    return Objects(
        flat.view(word),
        as_kernel_array(mask).reshape(-1),
        np.uint64(greatest),
        np.uint64(held.view(word)),
        held.item() == background,
    )


def empty_runs(shape: tuple[int, ...]) -> Runs:
    """Room for `mark_runs` of a (depth, height, width) raster."""
    depth, height, width = shape
    rows = depth * height
    sides = 2 + (rows > 1) + (depth > 1)
    borders = np.empty((rows, sides, (width + WORD - 1) // WORD), np.int64)
    return Runs(np.empty(0, np.int32), np.ones(rows + 1, np.int32), borders)


@helper
def _prefetch_word(array: np.ndarray, pixel: int) -> None:
    if pixel + WORD <= array.size:
        for x in range(0, WORD, LINE_BYTES // array.itemsize):
            prefetch(array, pixel + x)


@helper
def _unmasked(objects: Objects, pixel: int) -> int:
    return bits(load_clipped(objects.mask, pixel, WORD) != 0) if len(objects.mask) else -1


@helper
def _joined(objects: Objects, values: Any, other: int) -> int:
    """A bit for each of the `values` that, if inside, joins its pixel from `other` on."""
    return bits(values == load_clipped(objects.values, other, WORD)) & _unmasked(objects, other)


@helper
def word_runs(
    objects: Objects, values: Any, pixel: int, count: int, carry: int
) -> tuple[int, int, int]:
    """The bits of up to `count` `values` from `pixel` on that are inside, and that begin a run.

    Then the next `carry`, which is 1 if a run goes on from one word into the next.
    """
    _prefetch_word(objects.values, pixel + _LOOKAHEAD)
    inside = bits(values <= objects.greatest) & _unmasked(objects, pixel)
    if objects.has_background:
        inside &= bits(values != objects.background)
    if count < WORD:
        inside &= (1 << count) - 1
    continued = inside & bits(values == load_clipped(objects.values, pixel + 1, WORD))
    return inside, inside & ~(continued << 1 | carry), signed(continued < 0)


@kernel
def mark_runs(objects: Objects, runs: Runs, height: int, width: int, start: int, stop: int) -> None:
    """Write each row's borders, and its count of runs after its place in `row_starts`."""
    borders = runs.borders
    last_side = unsigned(borders.shape[1] - 1)
    for row in range(unsigned(start), unsigned(stop)):
        count = carry = signed(0)
        for word in range(borders.shape[2]):
            pixel = signed(row) * width + word * WORD
            values = load_clipped(objects.values, pixel, WORD)
            inside, begins, carry = word_runs(objects, values, pixel, width - word * WORD, carry)
            count += count_bits(begins)
            borders[row, 0, word] = begins
            borders[row, last_side, word] = inside
            # A row with none behind it gets bits that are never read.
            if last_side > 1 and row > 0:
                borders[row, 1, word] = ~(inside & _joined(objects, values, pixel - width))
            if last_side > 2 and signed(row) >= height:
                borders[row, 2, word] = ~(inside & _joined(objects, values, pixel - height * width))
        runs.row_starts[row + unsigned(1)] = count


@helper
def _run_numbers(numbers: np.ndarray, run: int, begun: int, inside: int) -> Any:
    """The numbers of `LANES` pixels that follow a pixel of `run`, from the lowest of their bits."""
    steps = load(_RUNS_AFTER_FIRST_LANE, (begun & 0xFF) * LANES, LANES)
    found = permute(load(numbers, run + (begun & 1), LANES), convert(steps, np.int32))
    return where(load(_FLAGS, (inside & 0xFF) * LANES, LANES) != 0, found, numbers[0])


@kernel
def paint_objects(
    runs: Runs, numbers: np.ndarray, out: np.ndarray, width: int, start: int, stop: int
) -> None:
    """Fill some rows of `out` with the int32 `numbers[run]`, and `numbers[0]` outside."""
    last_side = unsigned(runs.borders.shape[1] - 1)
    for row in range(start, stop):
        run = runs.row_starts[row] - 1
        for word in range(runs.borders.shape[2]):
            begun = runs.borders[unsigned(row), 0, word]
            inside = runs.borders[unsigned(row), last_side, word]
            pixel = row * width + word * WORD
            room = stop * width - pixel  # the next row overwrites what spills
            _prefetch_word(out, pixel + _LOOKAHEAD)
            if room >= WORD and not inside:
                store(out, pixel, splat(numbers[0], WORD))
            elif room >= WORD:
                for x in range(0, WORD, LANES):
                    store(out, pixel + x, _run_numbers(numbers, run, begun >> x, inside >> x))
                    run += count_bits(begun >> x & 0xFF)
            else:
                for x in range(0, room, LANES):
                    found = _run_numbers(numbers, run, begun >> x, inside >> x)
                    store_first(out, pixel + x, found, room - x)
                    run += count_bits(begun >> x & 0xFF)
