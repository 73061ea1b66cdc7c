"""Finds which regions touch, and counts the pairs of pixels by which they do."""

import itertools
import math

import numpy as np

from smalti.kernels.cpu.runs import WORD, differences
from smalti.kernels.cpu.simd import lowest_bit
from smalti.kernels.jit import helper, kernel, signed, unsigned
from smalti.kernels.pool import map_ranges

_MOST_SLOT_BITS = 15  # the table stays in the second-level cache, and is emptied when it fills
_MIXER = np.uint64(0x9E3779B97F4A7C15)


@helper
def _count_pair(table: np.ndarray, shift: int, one: int, other: int) -> bool:
    """Add one to the pair's slot. True if the pair is new. No pair has the key 0."""
    key = (min(one, other) << 32) | max(one, other)
    slot = (np.uint64(key) * _MIXER) >> np.uint64(shift)
    while table[slot, 0] != key and table[slot, 0] != 0:
        slot = np.uint64((signed(slot) + 1) & (len(table) - 1))
    is_new = table[slot, 0] == 0
    table[slot, 0] = key
    table[slot, 1] += 1
    return is_new


@kernel
def _count_pairs(
    labels: np.ndarray,
    shape: tuple[int, ...],
    offsets: np.ndarray,
    table: np.ndarray,
    start: int,
    stop: int,
) -> int:
    """Count pairs from word `start` on, until `stop` or a half-full table. Returns the next."""
    depth, height, width = shape
    words = (width + WORD - 1) // WORD
    shift, room = 64 - lowest_bit(len(table)), len(table) // 2
    for row in range(start // words, (stop + words - 1) // words):
        z, y = row // height, row % height
        for word in range(max(start, row * words), min(stop, (row + 1) * words)):
            if room <= 0:
                return word
            left = (word - row * words) * WORD
            for dz, dy, dx in offsets:
                first, end = max(left, -dx), min(left + WORD, width, width - dx)
                if first < end and z + dz < depth and 0 <= y + dy < height:
                    pixel, step = row * width + first, (dz * height + dy) * width + dx
                    found = differences(labels, pixel, pixel + step, end - first)
                    while found:
                        at = pixel + lowest_bit(found)
                        found &= found - 1
                        one, other = labels[unsigned(at)], labels[unsigned(at + step)]
                        if (one | other) >= 0:
                            room -= _count_pair(table, shift, np.int64(one), np.int64(other))
    return stop


def _pairs_at(
    labels: np.ndarray, count: int, offsets: list[tuple[int, ...]], workers: int
) -> np.ndarray:
    """(key, pairs) rows in no order; a key may come more than once."""
    depth, height, width = labels.shape
    steps = np.array(offsets, np.int64)
    # Half of the table must hold what one word can add.
    slots = 1 << max(2 * WORD * len(offsets), min(8 * count, 1 << _MOST_SLOT_BITS) - 1).bit_length()

    def task(start: int, stop: int) -> list[np.ndarray]:
        found = []
        while start < stop:
            table = np.zeros((slots, 2), np.int64)
            start = _count_pairs(labels.reshape(-1), labels.shape, steps, table, start, stop)
            found.append(table.take(np.flatnonzero(table[:, 0] != 0), axis=0))
        return found

    words = depth * height * -(-width // WORD)
    parts = map_ranges(task, words, len(offsets) * (0.6 * labels.size + 30 * count), workers)
    return np.concatenate([rows for part in parts for rows in part])


def _add_duplicates(
    keys: np.ndarray, amounts: np.ndarray, *, stable: bool
) -> tuple[np.ndarray, np.ndarray]:
    order = keys.argsort(stable=stable)
    keys = keys[order]
    is_first = np.ones(len(keys), bool)
    is_first[1:] = keys[1:] != keys[:-1]
    return keys[is_first], np.add.reduceat(amounts[order], np.flatnonzero(is_first))


def find_edges(
    labels: np.ndarray,
    count: int,
    connectivity: int,
    spacing: tuple[float, ...] | None,
    workers: int,
) -> tuple[np.ndarray, np.ndarray]:
    """Sorted int32 edges with i < j, and their lengths.

    A length is a count of pixel pairs. With `spacing`, a pair weighs as much as the face between
    its pixels, and a diagonal pair as the geometric mean of the faces that it crosses.
    """
    by_weight: dict[float, list[tuple[int, ...]]] = {}
    for offset in itertools.product((0, 1) if len(labels) > 1 else (0,), (-1, 0, 1), (-1, 0, 1)):
        axes = [axis for axis in range(3) if offset[axis]]
        if offset > (0, 0, 0) and len(axes) <= connectivity:
            weight: float = 1
            if spacing:
                weight = math.prod(spacing) / math.prod(spacing[a] for a in axes) ** (1 / len(axes))
            by_weight.setdefault(weight, []).append(offset)

    parts = []
    for weight, offsets in by_weight.items():
        # Counts are added as integers first: then no rounding depends on the threads.
        keys, pairs = _add_duplicates(*_pairs_at(labels, count, offsets, workers).T, stable=False)
        parts.append((keys, pairs * weight))
    keys, lengths = parts[0]
    if len(parts) > 1:
        keys, lengths = _add_duplicates(*map(np.concatenate, zip(*parts, strict=True)), stable=True)
    edges = np.empty((len(keys), 2), np.int32)
    edges[:, 0], edges[:, 1] = keys >> 32, keys & 0xFFFFFFFF
    return edges, lengths
