"""The mean, least and greatest of a boundary map along each edge of a region graph.

A scan adds each pair of pixels to its edge's row, which it finds through a cache of recent ones.
An edge that has dropped out of the cache gets another row, and the rows are joined at the end.
"""

import operator
from collections.abc import Sequence
from functools import partial, reduce
from typing import NamedTuple

import numpy as np

from ...runtime.jit import helper, kernel, signed, unsigned
from ...runtime.pool import map_ranges
from ...simd.vectors import count_bits, load, lowest_bit, prefetch, store
from .adjacency import weighted_offsets
from .edge_sums import (
    COLUMNS,
    ERROR,
    GREATEST,
    LEAST,
    PAIRS,
    TOTAL,
    EdgeSums,
    add_up,
    distinct_keys,
    rounding_error,
)
from .pair_counts import edges_of_keys
from .rag import add_run
from .runs import WORD, differences

_SPAN = 4096  # pixels of a plane whose pairs are listed at once
_SPANS_PER_CHUNK = 256  # fixed, so that no sum depends on the threads
_BAND_ROWS = 16  # of each plane in turn, so that an edge is still cached in the next plane
_SLOT_BITS = 16
_TABLE_ROWS = 2**18
_ROWS_PER_REGION = 32  # with room to spare
_MIXER = np.uint64(0x9E3779B97F4A7C15)
# For each byte, the places of its set bits, and then those of the others.
_IS_SET = np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1, bitorder="little")
_SET_BITS = (1 - _IS_SET).argsort(stable=True).astype(np.uint32).ravel()


class BoundaryStatistics(NamedTuple):
    edges: np.ndarray  # sorted, with i < j
    length: np.ndarray
    mean: np.ndarray
    least: np.ndarray
    greatest: np.ndarray


class _Source(NamedTuple):
    labels: np.ndarray  # flat
    values: np.ndarray  # (1 or axes, pixels)
    shape: tuple[int, ...]
    offsets: np.ndarray  # from a pair's first pixel to its second
    takes_greater: bool  # whether a pair has the greater of its two values, or their mean


class _Table(NamedTuple):
    slots: np.ndarray  # the cache: for each hash, the row that was last made for it
    keys: np.ndarray
    rows: np.ndarray  # flat, so that the compiler knows a row's length
    moments: np.ndarray  # (regions + 1, 4), for `add_run`; with no rows, regions are not measured


@helper
def _list_pairs(source: _Source, start: int, offset: int, pixels: np.ndarray) -> int:
    """Write the pixels of a span whose label differs from that at the offset. Returns how many."""
    depth, height, width = source.shape
    dz, dy, dx = source.offsets[offset, 0], source.offsets[offset, 1], source.offsets[offset, 2]
    z, step = start // (height * width), (dz * height + dy) * width + dx
    if z + dz >= depth:
        return 0
    first = max(start, (z * height + max(-dy, 0)) * width + max(-dx, 0))
    end = min(start + _SPAN, (z * height + height - max(dy, 0)) * width)
    wrap = end  # the next pixel whose offset leads out of its row
    if dx:
        wrap = (first // width + 1) * width - max(dx, 0)
        wrap -= width if dx < 0 and first % width == 0 else 0
    fetches = offset == len(source.offsets) - 1  # the farthest
    listed = 0
    for pixel in range(first, end, WORD):
        if fetches:  # the map is read next, in too scattered a way to stream
            for line in range(0, WORD, 16):
                prefetch(source.values, min(pixel + step + line, len(source.labels) - 1))
        found = differences(source.labels, pixel, pixel + step, end - pixel)
        while wrap < min(pixel + WORD, end):
            found &= ~(1 << (wrap - pixel))
            wrap += width
        for byte in range(0, WORD, 8):
            own = (found >> byte) & 255
            store(pixels, listed, load(_SET_BITS, 8 * own, 8) + np.uint32(pixel + byte))
            listed += count_bits(own)
    return listed


@helper
def _add_pairs(
    source: _Source, offset: int, pixels: np.ndarray, table: _Table, used: int, takes_greater: bool
) -> int:
    """Add the pairs that start at `pixels` to the `used` rows. Returns their new number."""
    slots, keys, rows, _ = table
    _, height, width = source.shape
    dz, dy, dx = source.offsets[offset, 0], source.offsets[offset, 1], source.offsets[offset, 2]
    step = (dz * height + dy) * width + dx
    is_map = len(source.values) == 1
    values = source.values[0 if is_map else len(source.values) - 1 - dy - 2 * dz]
    near_labels, far_labels = source.labels, source.labels[step:]
    near_values, far_values = values[0 if is_map else step :], values[step:]
    shift = np.uint64(64 - lowest_bit(len(slots)))
    for pair in range(unsigned(len(pixels))):
        at = pixels[pair]
        one, other = near_labels[at], far_labels[at]
        key = np.int64(min(one, other)) << 32 | max(one, other)
        if key < 0:
            continue
        near, far = near_values[at], far_values[at]
        if takes_greater:
            value = np.float64(max(near, far))
        else:
            value = (np.float64(near) + np.float64(far)) / 2
        slot = (np.uint64(key) * _MIXER) >> shift
        if keys[slots[slot]] == key:
            row = COLUMNS * signed(slots[slot])
            total = rows[unsigned(row + TOTAL)]
            rows[unsigned(row + PAIRS)] += 1
            rows[unsigned(row + TOTAL)] = total + value
            rows[unsigned(row + ERROR)] += rounding_error(total, value)
            rows[unsigned(row + LEAST)] = min(rows[unsigned(row + LEAST)], value)
            rows[unsigned(row + GREATEST)] = max(rows[unsigned(row + GREATEST)], value)
        else:
            slots[slot] = used
            keys[unsigned(used)] = key
            row = COLUMNS * used
            rows[unsigned(row + PAIRS)] = 1
            rows[unsigned(row + ERROR)] = 0
            for column in (TOTAL, LEAST, GREATEST):
                rows[unsigned(row + column)] = value
            used += 1
    return used


@helper
def _add_runs(source: _Source, start: int, ends: np.ndarray, moments: np.ndarray) -> None:
    """Measure a span's runs. `ends` has their last pixels, but for those that end a row."""
    _, height, width = source.shape
    z, taken = start // (height * width), unsigned(0)
    stop = min(start + _SPAN, (z + 1) * height * width)
    for row in range(start // width, (stop + width - 1) // width):
        y, first = row - z * height, row * width
        begin, limit = max(start, first), min(stop, first + width)
        while taken < unsigned(len(ends)) and ends[taken] < limit:
            end = signed(ends[taken]) + 1
            add_run(moments, source.labels[ends[taken]], z, y, begin - first, end - first)
            begin, taken = end, taken + unsigned(1)
        add_run(moments, source.labels[unsigned(limit - 1)], z, y, begin - first, limit - first)


@kernel
def _scan(
    source: _Source, starts: np.ndarray, pixels: np.ndarray, table: _Table
) -> tuple[int, int]:
    """Take spans while the table has room for one. Returns how many, and the rows they used."""
    used = signed(0)
    table.keys[0] = 0  # no edge has this key, so an empty slot is a miss
    for span in range(len(starts)):
        if used + _SPAN * len(source.offsets) > len(table.keys):
            return span, used
        for offset in range(len(source.offsets)):
            listed = pixels[: _list_pairs(source, starts[span], offset, pixels)]
            if offset == 0 and len(table.moments):  # the first offset is along the row
                _add_runs(source, starts[span], listed, table.moments)
            if source.takes_greater:  # two copies of the loop, with no test in either
                used = _add_pairs(source, offset, listed, table, used, np.bool_(True))
            else:
                used = _add_pairs(source, offset, listed, table, used, np.bool_(False))
    return len(starts), used


def _span_starts(depth: int, height: int, width: int) -> np.ndarray:
    """Each span's first pixel, band after band."""
    in_plane = np.arange(0, height * width, _SPAN)
    if depth == 1:
        return in_plane
    starts = (np.arange(depth)[:, None] * (height * width) + in_plane).ravel()
    bands = np.tile(in_plane // max(_BAND_ROWS * width, _SPAN), depth)
    return starts[bands.argsort(stable=True)]


def _scan_chunks(
    source: _Source, starts: np.ndarray, count: int, idle: list[np.ndarray], first: int, last: int
) -> list[EdgeSums]:
    """Each thread borrows one of the `idle` tables of moments."""
    found, moments = [], idle.pop()
    expected = max(min(_ROWS_PER_REGION * count, len(source.labels)), 1)
    pixels = np.empty(_SPAN + WORD, np.uint32)
    slots = np.empty(2 ** min(expected.bit_length(), _SLOT_BITS), np.uint32)
    room = min(expected, _TABLE_ROWS) + _SPAN * len(source.offsets) + 1
    for chunk in range(first, last):
        left = starts[chunk * _SPANS_PER_CHUNK : (chunk + 1) * _SPANS_PER_CHUNK]
        while len(left):
            sums = EdgeSums(np.empty(room, np.int64), np.empty((room, COLUMNS)))
            slots.fill(0)
            table = _Table(slots, sums.keys, sums.rows.ravel(), moments)
            taken, used = _scan(source, left, pixels, table)
            sums.keys.resize(used, refcheck=False)  # in place, and gives the rest back
            sums.rows.resize((used, COLUMNS), refcheck=False)
            found.append(sums)
            left = left[taken:]
    idle.append(moments)
    return found


def sum_pairs(
    labels: np.ndarray,
    values: np.ndarray,
    count: int,
    offsets: Sequence[tuple[int, ...]],
    workers: int,
    takes_greater: bool,
    moments: np.ndarray | None = None,
) -> list[EdgeSums]:
    """The sums over the pairs at these offsets. See `boundary_statistics` for the arguments.

    `moments` has a table for each worker, in which the regions are measured on the way.
    """
    steps = np.array(offsets, np.int64).reshape(-1, 3)
    flat = labels.reshape(-1), values.reshape(len(values), -1)
    source = _Source(*flat, labels.shape, steps, takes_greater)
    starts = _span_starts(*labels.shape)
    chunks = -(-len(starts) // _SPANS_PER_CHUNK)
    work = len(steps) * labels.size
    idle = list(np.empty((workers, 0, 4), np.int64) if moments is None else moments)
    shares = map_ranges(partial(_scan_chunks, source, starts, count, idle), chunks, work, workers)
    return [sums for share in shares for sums in share]


def statistics_of(by_weight: dict[float, list[EdgeSums]], count: int) -> BoundaryStatistics:
    """From the sums for each weight of `weighted_offsets`, whose lists are used up."""
    keys, places = distinct_keys([sums for parts in by_weight.values() for sums in parts], count)
    edges = edges_of_keys(keys)
    del keys
    least, greatest = np.full(len(edges), np.inf), np.full(len(edges), -np.inf)
    lengths, totals = [], []
    for weight, parts in by_weight.items():
        rows = sum(len(sums.keys) for sums in parts)
        own, places = places[:rows], places[rows:]
        pairs, total, error, _, _ = add_up(parts, own, least, greatest)
        total += error
        if weight != 1:
            pairs *= weight
            total *= weight
        lengths.append(pairs)
        totals.append(total)
    length, mean = reduce(operator.iadd, lengths), reduce(operator.iadd, totals)
    mean /= length
    np.maximum(mean, least, out=mean)
    np.minimum(mean, greatest, out=mean)
    return BoundaryStatistics(edges, length, mean, least, greatest)


def scan_boundaries(
    labels: np.ndarray, values: np.ndarray, count: int, connectivity: int, workers: int
) -> tuple[BoundaryStatistics, np.ndarray, np.ndarray]:
    """`boundary_statistics`, and from the same pass each region's area and sums of (z, y, x)."""
    moments = np.zeros((workers, count + 1, 4), np.int64)
    offsets = weighted_offsets(len(labels), connectivity, None)[1]
    sums = sum_pairs(labels, values, count, offsets, workers, False, moments)
    totals = reduce(operator.iadd, moments)[1:]
    totals[:, 3] >>= 1
    return statistics_of({1: sums}, count), totals[:, 0].copy(), totals[:, 1:]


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

    With (1, ...) `values`, a pair has the mean of its two pixels, or with `takes_greater` the
    greater. With a row for each axis, which needs `connectivity` 1, it has the value of its second
    pixel in that axis's row.
    """
    by_weight = {
        weight: sum_pairs(labels, values, count, offsets, workers, takes_greater)
        for weight, offsets in weighted_offsets(len(labels), connectivity, spacing).items()
    }
    return statistics_of(by_weight, count)
