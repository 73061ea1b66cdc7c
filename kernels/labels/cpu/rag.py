"""Areas, centroids and adjacency of a label image, in one pass over its pixels.

Each region keeps its neighbors of lower number in a row that one vector comparison searches. The
few that do not fit are listed, and added up afterwards.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from ....core.threads import check_stop
from ...runtime.jit import aligned_zeros, helper, kernel, signed, unsigned
from ...runtime.pool import map_ranges, split
from ...simd.vectors import bits, count_bits, load, lowest_bit, maximum, minimum, splat, store
from .column_sums import MAX_CHANNELS, sum_columns
from .pair_counts import add_duplicates, edges_of_keys
from .runs import WORD, differences, row_behind

_SLOTS = 16
_LANES = 32
MIN_PIXELS_PER_REGION = 40  # with fewer, the rows would take more memory than the labels
_MIN_OVERFLOW = 4096
_MAX_OFFSETS = 13  # half of a voxel's neighbors

Offsets = list[tuple[int, ...]]


class _Tables(NamedTuple):
    """Row 0 is the masked pixels', and row r + 1 is region r's."""

    sums: np.ndarray  # (rows, 4): the area, and the sums of z, y and twice x
    neighbors: np.ndarray  # flat rows of _SLOTS labels plus 2, with 0 for none, and of their counts
    overflow: np.ndarray  # (entries, 2): an edge's key, and a count


@kernel
def _extremes(labels: np.ndarray, lanes: np.ndarray, start: int, stop: int) -> tuple[int, int]:
    low = high = splat(labels[start], _LANES)
    rest = stop - (stop - start) % _LANES
    for at in range(start, rest, _LANES):
        values = load(labels, at, _LANES)
        low, high = minimum(values, low), maximum(values, high)
    store(lanes, 0, low)
    store(lanes, _LANES, high)
    least = most = labels[start]
    for lane in range(2 * _LANES):
        least, most = min(least, lanes[lane]), max(most, lanes[lane])
    for at in range(rest, stop):
        least, most = min(least, labels[at]), max(most, labels[at])
    return least, most


def label_extremes(labels: np.ndarray, workers: int) -> tuple[int, int]:
    """The least and the greatest of read-only, contiguous int32 labels, in one pass."""
    flat = labels.reshape(-1)

    def task(start: int, stop: int) -> tuple[int, int]:
        return _extremes(flat, np.empty(2 * _LANES, np.int32), start, stop)

    lows, highs = zip(*map_ranges(task, len(flat), 0.15 * len(flat), workers), strict=True)
    return min(lows), max(highs)


@helper
def _count(tables: _Tables, one: int, other: int, pairs: int, used: int) -> int:
    """Add to an edge's count. Returns how many entries of the overflow are now in use."""
    low, high = signed(min(one, other)), signed(max(one, other))
    row = (high + 1) * (2 * _SLOTS)
    held = load(tables.neighbors, row, _SLOTS)
    found = bits(held == low + 2)
    if not found:
        found = bits(held == 0)
        if not found:
            tables.overflow[used, 0], tables.overflow[used, 1] = low << 32 | high, pairs
            return used + (low >= 0)
        tables.neighbors[unsigned(row + lowest_bit(found))] = low + 2
    tables.neighbors[unsigned(row + _SLOTS + lowest_bit(found))] += pairs
    return used


@helper
def _count_behind(
    labels: np.ndarray, pixel: int, behind: int, count: int, ends: int, tables: _Tables, used: int
) -> int:
    """Count a word's pairs with the row behind, each stretch of like pairs at once."""
    found = differences(labels, pixel, behind, count)
    if found:
        ends |= differences(labels, behind, behind + 1, count) | 1 << (count - 1)
        found &= ends << 1 | 1
        while found:
            x, found = lowest_bit(found), found & (found - 1)
            one, other = labels[unsigned(pixel + x)], labels[unsigned(behind + x)]
            used = _count(tables, one, other, lowest_bit(ends >> x) + 1, used)
    return used


@helper
def add_run(sums: np.ndarray, label: int, z: int, y: int, begin: int, end: int) -> None:
    """Add part of a row to a region's area, and to its sums of z, y and twice x."""
    row, length = unsigned(label + 1), end - begin
    sums[row, 0] += length
    sums[row, 1] += length * z
    sums[row, 2] += length * y
    sums[row, 3] += length * (begin + end - 1)


@kernel
def _scan(raster: np.ndarray, tables: _Tables, start: int, stop: int) -> tuple[int, int]:
    """Take rows while the overflow surely has room. Returns the next, and the entries used."""
    (_, height, width), labels, used = raster.shape, raster.reshape(raster.size), signed(0)
    for row in range(start, stop):
        if used + 3 * width >= len(tables.overflow):
            return row, used
        z, y, first, begin = row // height, row % height, row * width, 0
        above, front = row_behind(row, height, signed(0)), row_behind(row, height, signed(1))
        for left in range(0, width, WORD):
            pixel, count = first + left, min(WORD, width - left)
            found = ends = differences(labels, pixel, pixel + 1, width - 1 - left)
            while found:
                end, found = left + lowest_bit(found) + 1, found & (found - 1)
                own = labels[unsigned(first + end - 1)]
                add_run(tables.sums, own, z, y, begin, end)
                used = _count(tables, own, labels[unsigned(first + end)], signed(1), used)
                begin = end
            if above >= 0:
                used = _count_behind(labels, pixel, above * width + left, count, ends, tables, used)
            if front >= 0:
                used = _count_behind(labels, pixel, front * width + left, count, ends, tables, used)
        add_run(tables.sums, labels[unsigned(first + width - 1)], z, y, begin, width)
    return stop, used


@helper
def _count_blocks(
    labels: np.ndarray,
    pixel: int,
    behind: int,
    left: int,
    is_above: bool,
    tables: _Tables,
    used: int,
) -> int:
    """Count a word's straight and diagonal pairs with the row behind. The row has `left` pixels.

    They lie in blocks of 2×2 pixels. Nearly every block has at most two labels, and a stretch of
    such blocks adds to one edge at once. If that row `is_above`, pairs within this one count too.
    """
    straight = differences(labels, pixel, behind, left)
    along = differences(labels, pixel, pixel + 1, left - 1)
    following = differences(labels, pixel + 1, behind + 1, left - 1)
    if not straight | along | following:
        return used
    along_behind = differences(labels, behind, behind + 1, left - 1)
    rising = differences(labels, pixel, behind + 1, left - 1)
    falling = differences(labels, pixel + 1, behind, left - 1)
    # A block has three labels if some three of its pixels all differ.
    junctions = along_behind & (straight & rising | following & falling)
    junctions |= along & (straight & falling | following & rising)
    plain = (straight | along | following) & ~junctions
    ends = plain & ~(following & signed(unsigned(plain) >> unsigned(1)))
    counted_along = along if is_above else 0
    while ends:
        stretch = plain & (ends ^ (ends - 1))
        x, ends, plain = lowest_bit(ends), ends & (ends - 1), plain ^ stretch
        right = min(x + 1, left - 1)
        a, b = labels[unsigned(behind + x)], labels[unsigned(behind + right)]
        c, d = labels[unsigned(pixel + x)], labels[unsigned(pixel + right)]
        pairs = count_bits(straight & stretch) + count_bits(counted_along & stretch)
        pairs += count_bits(rising & stretch) + count_bits(falling & stretch)
        used = _count(tables, min(a, b, c, d), max(a, b, c, d), pairs, used)
    while junctions:
        x, junctions = lowest_bit(junctions), junctions & (junctions - 1)
        a, b = labels[unsigned(behind + x)], labels[unsigned(behind + x + 1)]
        c, d = labels[unsigned(pixel + x)], labels[unsigned(pixel + x + 1)]
        for one, other in ((a, c), (a, d), (b, c), (c, d if is_above else c)):
            if one != other:
                used = _count(tables, one, other, signed(1), used)
    return used


@kernel
def _scan_steps(
    raster: np.ndarray, steps: np.ndarray, rows_along: int, tables: _Tables, start: int, stop: int
) -> tuple[int, int]:
    """`_scan` for other offsets. See `_scan_for` for the arguments."""
    (_, height, width), labels, used = raster.shape, raster.reshape(raster.size), signed(0)
    for row in range(start, stop):
        if used + _MAX_OFFSETS * width >= len(tables.overflow):
            return row, used
        z, y, first, begin = row // height, row % height, row * width, 0
        for left in range(0, width, WORD):
            pixel, count = first + left, min(WORD, width - left)
            found = ends = differences(labels, pixel, pixel + 1, width - 1 - left)
            while found:
                end, found = left + lowest_bit(found) + 1, found & (found - 1)
                own = labels[unsigned(first + end - 1)]
                add_run(tables.sums, own, z, y, begin, end)
                if y < rows_along:
                    used = _count(tables, own, labels[unsigned(first + end)], signed(1), used)
                begin = end
            for step in range(len(steps)):
                dz, dy, has_diagonals = steps[step, 0], steps[step, 1], steps[step, 2]
                if z < dz or not 0 <= y - dy < height:
                    continue
                behind = pixel - (dz * height + dy) * width
                if has_diagonals:
                    used = _count_blocks(labels, pixel, behind, width - left, dz == 0, tables, used)
                else:
                    used = _count_behind(labels, pixel, behind, count, ends, tables, used)
        add_run(tables.sums, labels[unsigned(first + width - 1)], z, y, begin, width)
    return stop, used


def _scan_for(labels: np.ndarray, offsets: Offsets | None) -> Callable[..., tuple[int, int]]:
    """The kernel that counts pairs at these offsets, or else across all faces."""
    if offsets is None:
        return partial(_scan, labels)
    # For each earlier row that has neighbors of a pixel: how far it is, and whether it has three.
    steps = [(dz, dy, (dz, dy, 1) in offsets) for dz, dy, dx in offsets if dx == 0]
    # The rows of each plane whose own pairs count singly, since no block holds them.
    rows_along = labels.shape[1] if (0, 0, 1) in offsets else 0
    if (0, 1, 1) in offsets:
        rows_along = 1
    return partial(_scan_steps, labels, np.array(steps, np.intp).reshape(-1, 3), rows_along)


@kernel
def _absorb(other: _Tables, tables: _Tables, start: int, stop: int) -> tuple[int, int]:
    """Add rows of the `other` tables, as `_scan` adds rows of pixels."""
    used = signed(0)
    for row in range(start, stop):
        if used + _SLOTS >= len(tables.overflow):
            return row, used
        store(tables.sums, 4 * row, load(tables.sums, 4 * row, 4) + load(other.sums, 4 * row, 4))
        for at in range(row * 2 * _SLOTS, row * 2 * _SLOTS + _SLOTS):
            low, pairs = other.neighbors[unsigned(at)], other.neighbors[unsigned(at + _SLOTS)]
            if not low:
                break
            used = _count(tables, low - 2, row - 1, signed(np.uint32(pairs)), used)
    return stop, used


@kernel
def _count_listed(neighbors: np.ndarray, cursors: np.ndarray) -> int:
    """Write where each region's edges begin in the sorted list. Returns their number."""
    for row in range(2 * _SLOTS, len(neighbors), 2 * _SLOTS):
        for at in range(
            row, row + lowest_bit(bits(load(neighbors, row, _SLOTS) == 0) | 1 << _SLOTS)
        ):
            cursors[unsigned(neighbors[unsigned(at)])] += 1
    total = 0
    for low in range(2, len(cursors)):
        cursors[low], total = total, total + cursors[low]
    return total


@kernel
def _list_edges(
    neighbors: np.ndarray, cursors: np.ndarray, edges: np.ndarray, lengths: np.ndarray
) -> None:
    for high in range(len(cursors) - 2):
        row = (high + 1) * (2 * _SLOTS)
        for at in range(
            row, row + lowest_bit(bits(load(neighbors, row, _SLOTS) == 0) | 1 << _SLOTS)
        ):
            low = neighbors[unsigned(at)]
            if low > 1:
                to = unsigned(cursors[unsigned(low)])
                edges[to, 0], edges[to, 1] = low - 2, high
                lengths[to] = np.uint32(neighbors[unsigned(at + _SLOTS)])
                cursors[unsigned(low)] += 1


class Scan(NamedTuple):
    area: np.ndarray
    positions: np.ndarray  # the sums of each region's (z, y, x)
    edges: np.ndarray  # sorted, with i < j
    lengths: np.ndarray
    totals: np.ndarray  # of the values, if there were any


def suits_one_pass(pixels: int, count: int, connectivity: int = 1) -> bool:
    """Whether `scan_regions` can take so many regions: its tables are small, and counts 32-bit."""
    pairs = pixels * (3 if connectivity == 1 else _MAX_OFFSETS)
    return count * MIN_PIXELS_PER_REGION <= max(pixels, 2**16) and pairs < 2**32


def most_tables(pixels: int, count: int) -> int:
    """How many threads may each have a table of the regions, within twice the labels' room."""
    return 2 * pixels // (count * MIN_PIXELS_PER_REGION + 1) or 1


def scan_regions(
    labels: np.ndarray,
    count: int,
    workers: int,
    values: np.ndarray | None = None,
    offsets: Offsets | None = None,
) -> Scan:
    """For a read-only int32 raster that holds -1 to `count - 1`. Each thread has its own tables.

    `values`, which are (pixels, channels) and suit `sum_columns`, are summed too. `offsets`, from
    `weighted_offsets`, are all those of a connectivity, or some of those across faces.
    """
    rows, width = len(labels) * labels.shape[1], labels.shape[2]
    work, spilled = (0.5 if values is None else 1) * labels.size + 100 * count, []
    scan, most_pairs = _scan_for(labels, offsets), 3
    if offsets is not None:
        most_pairs, work = _MAX_OFFSETS, work * len(offsets) / 2
    bands = min(workers, rows, int(work / 5e5), most_tables(labels.size, count)) or 1

    def drain(step: Callable[..., tuple[int, int]], tables: _Tables, start: int, stop: int) -> None:
        while start < stop:
            check_stop()
            start, used = step(tables, start, stop)
            if used:
                keys, pairs = tables.overflow[:used].T
                spilled.append(np.column_stack(add_duplicates(keys, pairs, stable=False)))

    def scan_band(band: int) -> tuple[_Tables, np.ndarray]:
        start, stop = rows * band // bands, rows * (band + 1) // bands
        neighbors = aligned_zeros((count + 1) * 2 * _SLOTS, np.int32)
        overflow = np.empty((_MIN_OVERFLOW + 2 * most_pairs * width, 2), np.int64)
        tables = _Tables(np.zeros((count + 1, 4), np.int64), neighbors, overflow)
        totals = aligned_zeros((count + 1) * MAX_CHANNELS * (values is not None), np.int64)
        for first, last in split(stop - start, work / bands):
            drain(scan, tables, start + first, start + last)
            if values is not None:
                sum_columns(labels, values, totals, start + first, start + last)
        return tables, totals

    shares = map_ranges(lambda *some: list(map(scan_band, range(*some))), bands, work, bands)
    (tables, totals), *others = (part for share in shares for part in share)
    for other, its_totals in others:
        drain(partial(_absorb, other), tables, 1, count + 1)
        totals += its_totals
    cursors = np.zeros(count + 2, np.int64)
    total = _count_listed(tables.neighbors, cursors)
    edges, lengths = np.empty((total, 2), np.int32), np.empty(total, np.int64)
    _list_edges(tables.neighbors, cursors, edges, lengths)
    if spilled:
        listed = np.column_stack([edges[:, 0].astype(np.int64) << 32 | edges[:, 1], lengths])
        entries = np.concatenate([listed, *spilled])
        keys, lengths = add_duplicates(entries[:, 0], entries[:, 1], stable=True)
        edges = edges_of_keys(keys)
    sums, totals = tables.sums[1:], totals.reshape(-1, MAX_CHANNELS)[1:]
    sums[:, 3] >>= 1
    channels = 0 if values is None else values.shape[1]
    return Scan(sums[:, 0].copy(), sums[:, 1:], edges, lengths, totals[:, :channels])
