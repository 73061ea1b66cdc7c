"""Finds the distinct labels of an image with one look-up in a hash table for each run."""

import functools
from typing import NamedTuple

import numpy as np

from ...labels.cpu.regions import paint_regions
from ...labels.cpu.runs import WORD, Runs
from ...runtime.jit import helper, kernel, signed, unsigned
from ...runtime.pool import map_ranges
from ...simd.vectors import lowest_bit
from .object_runs import LANES, Objects, empty_runs, mark_runs, paint_objects

_GOLDEN_RATIO = np.uint64(0x9E3779B97F4A7C15)  # Fibonacci hashing spreads consecutive labels evenly
_FIRST_SLOTS = 2**14
_SLOTS_PER_LABEL = 4  # at least: a collision costs a mispredicted branch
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
    values: np.ndarray,
    begins: np.ndarray,
    slots: np.ndarray,
    labels: np.ndarray,
    keys: np.ndarray,
    first_word: int,
    run: int,
    count: int,
) -> tuple[int, int, int]:
    """Fill empty `slots` with `count` known labels, then key the runs until `labels` may overflow.

    Returns the last three arguments with which to go on.
    """
    for key in range(count):
        slots[unsigned(_slot_of(labels[key], slots, labels))] = key
    for word in range(first_word, len(begins)):
        if count + WORD > len(labels):
            return word, run, count
        found = begins[unsigned(word)]
        while found:
            label = np.uint64(values[unsigned(word * WORD + lowest_bit(found))])
            slot = unsigned(_slot_of(label, slots, labels))
            if slots[slot] == _EMPTY:
                slots[slot] = count
                labels[unsigned(count)] = label
                count += 1
            keys[unsigned(run)] = slots[slot]
            run += 1
            found &= found - 1
    return len(begins), run, count


def _find_part(objects: Objects, start: int, stop: int) -> Part:
    objects = objects._replace(values=objects.values[start:stop], mask=objects.mask[start:stop])
    runs = empty_runs((1, 1, stop - start))
    mark_runs(objects, runs, 1, stop - start, 0, 1)
    begins = runs.borders[0, 0]
    keys = np.empty(1 + int(runs.row_starts[1]) + LANES, np.int32)
    keys[0] = keys[-LANES:] = -1
    labels = np.empty(0, np.uint64)
    size = _FIRST_SLOTS
    word, run, count = 0, 1, 0
    while word < len(begins):
        slots = np.full(size, _EMPTY, np.int32)
        labels = np.concatenate([labels[:count], np.empty(size // _SLOTS_PER_LABEL, np.uint64)])
        word, run, count = _find_keys(objects.values, begins, slots, labels, keys, word, run, count)
        size *= 8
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
