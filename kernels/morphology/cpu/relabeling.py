"""Finds the distinct labels of an image with one look-up in a hash table for each run."""

import functools
from typing import NamedTuple

import numpy as np

from ...labels.cpu.regions import paint_regions
from ...labels.cpu.runs import WORD, Runs
from ...runtime.jit import helper, kernel, signed, unsigned
from ...runtime.pool import map_ranges
from ...simd.vectors import load_clipped, lowest_bit
from .object_runs import LANES, Objects, empty_runs, paint_objects, word_runs

_GOLDEN_RATIO = np.uint64(0x9E3779B97F4A7C15)  # Fibonacci hashing spreads consecutive labels evenly
_FIRST_SLOTS = 2**15
_SLOTS_PER_LABEL = 4  # at least: a collision costs a mispredicted branch
_PIXELS_PER_RUN = 6  # a first guess, which only noise is below
_GROWTH = 8
_EMPTY = -1


class Part(NamedTuple):
    """The labels of consecutive pixels."""

    start: int
    stop: int
    runs: Runs
    keys: np.ndarray  # each run's index in `labels`
    labels: np.ndarray  # uint64, in the order in which they are met


class FoundLabels(NamedTuple):
    parts: list[Part]
    labels: np.ndarray  # those of each part in turn


@helper
def _slot_of(label: np.uint64, slots: np.ndarray, labels: np.ndarray) -> int:
    """The slot that holds the label's key, or the empty one where it belongs."""
    last = len(slots) - 1
    mixed = (label ^ label >> np.uint64(32)) * _GOLDEN_RATIO
    slot = signed(mixed >> np.uint64(WORD - lowest_bit(len(slots))))
    while slots[unsigned(slot)] != _EMPTY and labels[unsigned(slots[unsigned(slot)])] != label:
        slot = (slot + 1) & last
    return slot


@kernel
def _find_keys(
    objects: Objects,
    borders: np.ndarray,
    slots: np.ndarray,
    labels: np.ndarray,
    keys: np.ndarray,
    first_word: int,
    run: int,
    count: int,
) -> tuple[int, int, int]:
    """Fill empty `slots` with `count` known labels, then mark and key one row's runs.

    Stops before `labels` or `keys` may overflow. Returns the next call's last three arguments.
    """
    for key in range(count):
        slots[unsigned(_slot_of(labels[key], slots, labels))] = key
    carry = signed(0)  # so a run that spans two calls counts as two
    for word in range(first_word, borders.shape[1]):
        if count + WORD > len(labels) or run + WORD + LANES > len(keys):
            return word, run, count
        pixel = word * WORD
        values = load_clipped(objects.values, pixel, WORD)
        inside, found, carry = word_runs(objects, values, pixel, len(objects.values) - pixel, carry)
        borders[0, unsigned(word)] = found
        borders[1, unsigned(word)] = inside
        while found:
            label = np.uint64(objects.values[unsigned(pixel + lowest_bit(found))])
            slot = unsigned(_slot_of(label, slots, labels))
            if slots[slot] == _EMPTY:
                slots[slot] = count
                labels[unsigned(count)] = label
                count += 1
            keys[unsigned(run)] = slots[slot]
            run += 1
            found &= found - 1
    return borders.shape[1], run, count


def _enlarged(array: np.ndarray, size: int) -> np.ndarray:
    larger = np.empty(size, array.dtype)
    larger[: len(array)] = array
    return larger


def _find_part(objects: Objects, start: int, stop: int) -> Part:
    objects = objects._replace(values=objects.values[start:stop], mask=objects.mask[start:stop])
    runs = empty_runs((1, 1, stop - start))
    borders = runs.borders[0]
    slack = 1 + WORD + LANES
    keys = np.empty((stop - start) // _PIXELS_PER_RUN + slack, np.int32)
    labels = np.empty(_FIRST_SLOTS // _SLOTS_PER_LABEL, np.uint64)
    word, run, count = 0, 1, 0
    while word < borders.shape[1]:
        if count + WORD > len(labels):
            labels = _enlarged(labels, _GROWTH * len(labels))
        if run + WORD + LANES > len(keys):
            keys = _enlarged(keys, stop - start + slack)
        slots = np.full(_SLOTS_PER_LABEL * len(labels), _EMPTY, np.int32)
        word, run, count = _find_keys(objects, borders, slots, labels, keys, word, run, count)
    keys = keys[: run + LANES]
    keys[0] = keys[run:] = -1
    return Part(start, stop, runs, keys, labels[:count])


def find_labels(objects: Objects, workers: int) -> FoundLabels:
    """The runs and the distinct labels of each part of an image."""
    size = len(objects.values)
    found = map_ranges(functools.partial(_find_part, objects), size, size, workers)
    labels = np.concatenate([np.empty(0, np.uint64), *(part.labels for part in found)])
    return FoundLabels(found, labels)


def paint_parts(
    found: FoundLabels, numbers: np.ndarray, outside: int, out: np.ndarray, workers: int
) -> None:
    """Fill flat `out` with the number for each of the `found` labels, which are used up."""
    tables = np.split(numbers, np.cumsum([len(part.labels) for part in found.parts], dtype=int))

    def paint(first: int, last: int) -> None:
        for part, table in zip(found.parts[first:last], tables[first:last], strict=True):
            table = np.concatenate([[outside], table], dtype=np.int32)
            paint_regions(part.keys, table, part.keys, 1)
            own = out[part.start : part.stop]
            paint_objects(part.runs, part.keys, own, len(own), 0, 1)

    map_ranges(paint, len(found.parts), out.size, workers)
