"""The mean, least and greatest of a boundary map along each edge of a region graph."""

from functools import partial
from typing import NamedTuple

import numpy as np

from ...runtime.jit import helper, kernel, signed, unsigned
from ...runtime.pool import map_ranges
from ...simd.vectors import count_bits, lowest_bit, prefetch
from .adjacency import weighted_offsets
from .pair_counts import edges_of_keys, slot_of
from .runs import WORD, differences

_WORDS_PER_CHUNK = 2**15  # fixed, so that no sum depends on the threads
_PAIRS_AT_ONCE = 256
_AHEAD = 1024  # pixels; the scattered reads of the map would each miss the cache
_MAX_SLOTS = 2**15
_PAIRS, _TOTAL, _LEAST, _GREATEST = range(4)


class BoundaryStatistics(NamedTuple):
    edges: np.ndarray  # sorted, with i < j
    length: np.ndarray
    mean: np.ndarray
    least: np.ndarray
    greatest: np.ndarray


class _Source(NamedTuple):
    labels: np.ndarray  # flat
    values: np.ndarray
    shape: tuple[int, ...]
    offset: tuple[int, ...]  # from a pair's first pixel to its second
    is_map: bool  # whether a pair has the mean of its two values, or the second
    takes_greater: bool  # whether it has the greater of the two, in place of their mean


class _Table(NamedTuple):
    keys: np.ndarray
    rows: np.ndarray
    pixels: np.ndarray  # the first pixels of the pairs that are still to be added


@helper
def _list_pairs(found: int, pixel: int, pixels: np.ndarray, listed: int) -> int:
    """Append the set bits' pixels. Eight are written at a time, so that few branches are missed."""
    end = listed + count_bits(found)
    while True:
        for lane in range(8):
            pixels[unsigned(listed + lane)], found = pixel + lowest_bit(found), found & (found - 1)
        listed += 8
        if not found:
            return end


@helper
def _add_pairs(source: _Source, step: int, table: _Table, listed: int) -> int:
    """Returns how many edges are new to the table."""
    (labels, values, _, _, is_map, takes_greater), (keys, rows, pixels), added = source, table, 0
    near = 0 if is_map else step
    for pair in range(listed):
        at = signed(pixels[pair])
        one, other = labels[unsigned(at)], labels[unsigned(at + step)]
        if (one | other) < 0:
            continue
        key = np.int64(min(one, other)) << 32 | max(one, other)
        first = np.float64(values[unsigned(at + near)])
        second = np.float64(values[unsigned(at + step)])
        value = max(first, second) if takes_greater else (first + second) / 2
        slot = slot_of(keys, key)
        if keys[slot, 0] == 0:
            keys[slot, 0], added = key, added + 1
            rows[slot, _PAIRS] = rows[slot, _TOTAL] = 0
            rows[slot, _LEAST] = rows[slot, _GREATEST] = value
        least, greatest = rows[slot, _LEAST], rows[slot, _GREATEST]
        rows[slot, _PAIRS] += 1
        rows[slot, _TOTAL] += value
        rows[slot, _LEAST], rows[slot, _GREATEST] = min(least, value), max(greatest, value)
    return added


@kernel
def _accumulate(source: _Source, table: _Table, start: int, stop: int) -> int:
    """Take the words of rows from `start` on, until `stop` or a full table. Returns the next."""
    labels, values, (depth, height, width), (dz, dy, dx), _, _ = source
    words, step = (width + WORD - 1) // WORD, (dz * height + dy) * width + dx
    row, word, used, listed = start // words, start % words, 0, 0
    z, y = row // height, row % height
    for at in range(start, stop):
        first, end = max(word * WORD, -dx), min((word + 1) * WORD, width, width - dx)
        if (first < end) & (z + dz < depth) & (y + dy >= 0) & (y + dy < height):
            pixel = row * width + first
            ahead = pixel + step + _AHEAD
            for line in range(0, WORD, 16):
                prefetch(values, min(ahead + line, len(labels) - 1))
                prefetch(labels, min(ahead + line, len(labels) - 1))
            found = differences(labels, pixel, pixel + step, end - first)
            listed = _list_pairs(found, pixel, table.pixels, listed)
            if listed >= _PAIRS_AT_ONCE:
                used, listed = used + _add_pairs(source, step, table, listed), 0
                if 4 * used >= len(table.keys):
                    return at + 1
        word += 1
        if word == words:
            row, word, y = row + 1, 0, y + 1
            z, y = (z + 1, 0) if y == height else (z, y)
    _add_pairs(source, step, table, listed)
    return stop


def _tabulate(
    source: _Source, slots: int, words: int, first: int, last: int
) -> list[tuple[np.ndarray, np.ndarray]]:
    """The keys and the rows of each table that some chunks fill."""
    found, scratch = [], (np.empty((slots, 4)), np.empty(_PAIRS_AT_ONCE + 2 * WORD, np.int32))
    for chunk in range(first, last):
        start, stop = chunk * _WORDS_PER_CHUNK, min((chunk + 1) * _WORDS_PER_CHUNK, words)
        while start < stop:
            table = _Table(np.zeros((slots, 1), np.int64), *scratch)
            start = _accumulate(source, table, start, stop)
            filled = np.flatnonzero(table.keys != 0)
            found.append((table.keys.take(filled), table.rows.take(filled, axis=0)))
    return found


def boundary_statistics(
    labels: np.ndarray,
    values: np.ndarray,
    count: int,
    connectivity: int,
    spacing: tuple[float, ...] | None,
    workers: int,
    takes_greater: bool = False,
) -> BoundaryStatistics:
    """The edges of `find_edges`, with the statistics of the pairs of pixels across each.

    With one row of `values`, a pair has the mean of its two pixels, or with `takes_greater` the
    greater. With a row for each axis, which needs `connectivity` 1, it has the value of its second
    pixel in that axis's row.
    """
    words = labels.shape[0] * labels.shape[1] * -(-labels.shape[2] // WORD)
    slots, chunks = (
        1 << max(4 * _PAIRS_AT_ONCE - 1, min(32 * count, _MAX_SLOTS - 1)).bit_length(),
        -(-words // _WORDS_PER_CHUNK),
    )
    keys, parts = [], []
    for weight, offsets in weighted_offsets(len(labels), connectivity, spacing).items():
        for offset in offsets:
            own = values[0 if len(values) == 1 else offset.index(1) - 3]
            source = _Source(
                labels.reshape(-1), own, labels.shape, offset, len(values) == 1, takes_greater
            )
            for share in map_ranges(
                partial(_tabulate, source, slots, words),
                chunks,
                0.6 * labels.size + 50 * count,
                workers,
            ):
                for found, rows in share:
                    rows[:, :_LEAST] *= weight
                    keys.append(found)
                    parts.append(rows)
    joined = np.concatenate(keys)
    order = joined.argsort(stable=True)
    joined, rows = joined[order], np.concatenate(parts).take(order, axis=0)
    firsts = np.flatnonzero(np.diff(joined, prepend=0))
    length, total = np.add.reduceat(rows[:, :_LEAST], firsts).T
    least, greatest = (
        np.minimum.reduceat(rows[:, _LEAST], firsts),
        np.maximum.reduceat(rows[:, _GREATEST], firsts),
    )
    mean = (total / length).clip(least, greatest)
    return BoundaryStatistics(
        edges_of_keys(joined[firsts]),
        length.copy(),
        np.where(np.isnan(total), np.nan, mean),
        least,
        greatest,
    )
