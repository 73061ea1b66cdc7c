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
from ...simd.vectors import count_bits, lowest_bit, prefetch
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
from .runs import WORD, differences

_SPAN = 4096  # pixels of a plane whose pairs are listed at once
_SPANS_PER_CHUNK = 256  # fixed, so that no sum depends on the threads
_BAND_ROWS = 16  # of each plane in turn, so that an edge is still cached in the next plane
_SLOT_BITS = 16
_TABLE_ROWS = 2**18
_MIXER = np.uint64(0x9E3779B97F4A7C15)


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
    listed = 0
    for pixel in range(first, end, WORD):
        for line in range(0, WORD, 16):  # the map is read next, in too scattered a way to stream
            prefetch(source.values, min(pixel + step + line, len(source.labels) - 1))
        found = differences(source.labels, pixel, pixel + step, end - pixel)
        while wrap < min(pixel + WORD, end):
            found &= ~(1 << (wrap - pixel))
            wrap += width
        at = listed
        listed += count_bits(found)
        while at < listed:  # sixteen at a time, so that few branches are missed
            for lane in range(16):
                pixels[unsigned(at + lane)] = pixel + lowest_bit(found)
                found &= found - 1
            at += 16
    return listed


@helper
def _add_pairs(
    source: _Source, offset: int, pixels: np.ndarray, slots: np.ndarray, sums: EdgeSums, used: int
) -> int:
    """Add the pairs that start at `pixels` to the `used` rows. Returns their new number."""
    labels, (keys, rows) = source.labels, sums
    _, height, width = source.shape
    dz, dy, dx = source.offsets[offset, 0], source.offsets[offset, 1], source.offsets[offset, 2]
    step = (dz * height + dy) * width + dx
    is_map = len(source.values) == 1
    values = source.values[0 if is_map else len(source.values) - 1 - dy - 2 * dz]
    near = 0 if is_map else step
    shift = np.uint64(64 - lowest_bit(len(slots)))
    for pair in range(len(pixels)):
        at = signed(pixels[pair])
        one, other = labels[unsigned(at)], labels[unsigned(at + step)]
        if (one | other) < 0:
            continue
        key = np.int64(min(one, other)) << 32 | max(one, other)
        first = np.float64(values[unsigned(at + near)])
        second = np.float64(values[unsigned(at + step)])
        value = max(first, second) if source.takes_greater else (first + second) / 2
        slot = (np.uint64(key) * _MIXER) >> shift
        row = unsigned(slots[slot])
        if keys[row] == key:
            total, least, greatest = rows[row, TOTAL], rows[row, LEAST], rows[row, GREATEST]
            rows[row, PAIRS] += 1
            rows[row, TOTAL] = total + value
            rows[row, ERROR] += rounding_error(total, value)
            rows[row, LEAST] = min(least, value)
            rows[row, GREATEST] = max(greatest, value)
        else:
            row = unsigned(used)
            slots[slot] = row
            keys[row] = key
            rows[row, PAIRS] = 1
            rows[row, ERROR] = 0
            rows[row, TOTAL] = rows[row, LEAST] = rows[row, GREATEST] = value
            used += 1
    return used


@kernel
def _scan(
    source: _Source, starts: np.ndarray, pixels: np.ndarray, slots: np.ndarray, sums: EdgeSums
) -> tuple[int, int]:
    """Take spans while `sums` has room for one. Returns how many, and the rows that they used."""
    used = 0
    sums.keys[0] = 0  # no edge has this key, so an empty slot is a miss
    for span in range(len(starts)):
        if used + _SPAN * len(source.offsets) > len(sums.keys):
            return span, used
        for offset in range(len(source.offsets)):
            listed = _list_pairs(source, starts[span], offset, pixels)
            used = _add_pairs(source, offset, pixels[:listed], slots, sums, used)
    return len(starts), used


def _span_starts(depth: int, height: int, width: int) -> np.ndarray:
    """Each span's first pixel, band after band."""
    in_plane = np.arange(0, height * width, _SPAN)
    starts = (np.arange(depth)[:, None] * (height * width) + in_plane).ravel()
    bands = np.tile(in_plane // max(_BAND_ROWS * width, _SPAN), depth)
    return starts[bands.argsort(stable=True)]


def _scan_chunks(source: _Source, starts: np.ndarray, first: int, last: int) -> list[EdgeSums]:
    found = []
    pixels = np.empty(_SPAN + WORD, np.int32)
    slots = np.empty(2 ** min(len(source.labels).bit_length(), _SLOT_BITS), np.int32)
    room = max(min(3 * len(source.labels), _TABLE_ROWS), _SPAN * len(source.offsets))
    for chunk in range(first, last):
        left = starts[chunk * _SPANS_PER_CHUNK : (chunk + 1) * _SPANS_PER_CHUNK]
        while len(left):
            sums = EdgeSums(np.empty(room, np.int64), np.empty((room, COLUMNS)))
            slots.fill(0)
            taken, used = _scan(source, left, pixels, slots, sums)
            sums.keys.resize(used, refcheck=False)  # in place, and gives the rest back
            sums.rows.resize((used, COLUMNS), refcheck=False)
            found.append(sums)
            left = left[taken:]
    return found


def sum_pairs(
    labels: np.ndarray,
    values: np.ndarray,
    offsets: Sequence[tuple[int, ...]],
    workers: int,
    takes_greater: bool,
) -> list[EdgeSums]:
    """The sums over the pairs at these offsets. See `boundary_statistics` for the arguments."""
    steps = np.array(offsets, np.int64).reshape(-1, 3)
    flat = labels.reshape(-1), values.reshape(len(values), -1)
    source = _Source(*flat, labels.shape, steps, takes_greater)
    starts = _span_starts(*labels.shape)
    chunks = -(-len(starts) // _SPANS_PER_CHUNK)
    work = len(steps) * labels.size
    shares = map_ranges(partial(_scan_chunks, source, starts), chunks, work, workers)
    return [sums for share in shares for sums in share]


def statistics_of(by_weight: dict[float, list[EdgeSums]], count: int) -> BoundaryStatistics:
    """From the sums for each weight of `weighted_offsets`, whose lists are used up."""
    keys, places = distinct_keys([sums for parts in by_weight.values() for sums in parts], count)
    edges = edges_of_keys(keys)
    del keys
    least, greatest = np.full(len(edges), np.inf), np.full(len(edges), -np.inf)
    lengths, totals = [], []
    for weight, parts in by_weight.items():
        own, places = np.split(places, [sum(len(sums.keys) for sums in parts)])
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
        weight: sum_pairs(labels, values, offsets, workers, takes_greater)
        for weight, offsets in weighted_offsets(len(labels), connectivity, spacing).items()
    }
    return statistics_of(by_weight, count)
