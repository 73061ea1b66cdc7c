"""The runs of a mask's or a label image's objects, held as bits. The background has no runs.

They are `Runs` with no `starts`, numbered from 1. A pixel outside differs from the one behind it,
and the last side of `borders` has a bit for each pixel inside.
"""

from typing import NamedTuple

import numpy as np

from ....core.arrays import as_kernel_array
from ...labels.cpu.runs import WORD, Runs, differences, row_behind
from ...runtime.jit import helper, kernel, signed, unsigned
from ...simd.permutation import permute
from ...simd.vectors import bits, convert, count_bits, load, load_clipped, store, store_first, where

LANES = 8  # pixels painted at once, and so the slack that a table of the runs' numbers needs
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
def first_bits(count: int) -> int:
    return -1 if count >= WORD else (1 << count) - 1


@helper
def _unmasked(objects: Objects, pixel: int) -> int:
    return bits(load_clipped(objects.mask, pixel, WORD) != 0) if len(objects.mask) else -1


@helper
def _inside(objects: Objects, pixel: int) -> int:
    values = load_clipped(objects.values, pixel, WORD)
    found = bits(values <= objects.greatest) & _unmasked(objects, pixel)
    return found & bits(values != objects.background) if objects.has_background else found


@helper
def alike(objects: Objects, pixel: int, other: int) -> int:
    """A bit for each of `WORD` pixels that, if inside, joins the one `other - pixel` on."""
    return ~differences(objects.values, pixel, other, signed(WORD)) & _unmasked(objects, other)


@kernel
def mark_runs(objects: Objects, runs: Runs, height: int, width: int, start: int, stop: int) -> None:
    """Write each row's borders, and its count of runs after its place in `row_starts`."""
    last_side = runs.borders.shape[1] - 1
    for row in range(start, stop):
        own = runs.borders[unsigned(row)]
        count = carry = 0
        for word in range(own.shape[1]):
            pixel = row * width + word * WORD
            inside = _inside(objects, pixel) & first_bits(width - word * WORD)
            continued = alike(objects, pixel + 1, pixel)
            own[0, word] = inside & ~(continued << 1 | carry)
            own[unsigned(last_side), word] = inside
            carry = signed(continued < 0)
            count += count_bits(own[0, word])
        for side in range(1, last_side):
            upper = row_behind(row, height, side - 1)
            for word in range(own.shape[1] if upper >= 0 else 0):
                joined = alike(objects, row * width + word * WORD, upper * width + word * WORD)
                own[unsigned(side), word] = ~(joined & own[unsigned(last_side), word])
        runs.row_starts[row + 1] = count


@helper
def _run_numbers(numbers: np.ndarray, run: int, begun: int, inside: int) -> np.ndarray:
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
            if room >= WORD:
                for x in range(0, WORD, LANES):
                    store(out, pixel + x, _run_numbers(numbers, run, begun >> x, inside >> x))
                    run += count_bits(begun >> x & 0xFF)
            else:
                for x in range(0, room, LANES):
                    found = _run_numbers(numbers, run, begun >> x, inside >> x)
                    store_first(out, pixel + x, found, room - x)
                    run += count_bits(begun >> x & 0xFF)
