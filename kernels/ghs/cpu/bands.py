"""A region graph that a team of threads contracts together, each a band of its regions.

A region keeps the number of its least superpixel, and so stays in its band. A band holds the
edges whose lower end is in it, sorted, and lists those that cross into a later band. Every sum
is added by one band, in the order that `contraction` adds it.
"""

from bisect import bisect_left
from typing import NamedTuple

import numpy as np

from ...runtime.jit import helper, signed, unsigned
from .contraction import AFTER_ALL, ContractedGraph, add_row, merge_edge_lists

# The columns of a band's row. Its edges lie from BEGIN to END; its lists start at _WAS.
BEGIN, END, REGIONS, CROSSING, _WAS, _ABSORBED, _STAYED, _MOVED, _COLUMNS = range(9)
_DIGIT = 11
_PADDING = 16  # keeps two bands' spare entries off one cache line


class Bands(NamedTuple):
    span: int  # band b has the regions from b * span on
    table: np.ndarray
    arrivals: np.ndarray  # (bands, bands): the edges that move from one to another
    # For each region, then a spare entry for each band.
    parents: np.ndarray
    grew: np.ndarray
    # For each region.
    regions: np.ndarray  # those that are left
    absorbed: np.ndarray
    # For each edge, and one more for each band.
    seen: np.ndarray  # twice as long: every edge, then those that cross
    keys: np.ndarray  # four lists, as i << 32 | j: edges that stayed, moved, and two for sorting
    rows: np.ndarray  # and their rows


def make_bands(graph: ContractedGraph, count: int) -> Bands:
    """`count` bands of a graph with no merges yet. `relabel_edges` takes them first."""
    regions, edges = graph.sizes.tolist()
    span, table = -(-regions // count), np.zeros((count, _COLUMNS), np.intp)
    cuts = np.minimum(np.arange(count + 1) * span, regions)
    places = np.array([bisect_left(graph.edges[:, 0], cut) for cut in cuts])
    table[:, BEGIN], table[:, END], table[:, REGIONS] = places[:-1], places[1:], np.diff(cuts)
    room, lists = regions + _PADDING * count, (4, edges + count)
    seen = np.empty(2 * (edges + count), np.int32)
    seen[:edges] = graph.rows
    parents, grew = np.arange(room, dtype=np.int32), np.ones(room, np.int32)
    per_region = parents, grew, graph.firsts.copy(), np.empty(regions, np.int32)
    per_edge = seen, np.empty(lists, np.int64), np.empty(lists, np.int32)
    return Bands(span, table, np.empty((count, count), np.intp), *per_region, *per_edge)


@helper
def regions_of(bands: Bands, band: int) -> slice:
    """The band's part of `regions`."""
    return slice(band * bands.span, band * bands.span + bands.table[band, REGIONS])


@helper
def edges_seen(bands: Bands, source: int, band: int) -> slice:
    """The part of `seen` with the edges of `source`, this band or an earlier, that may touch it."""
    row = bands.table[source]
    first = row[BEGIN] if source == band else len(bands.seen) // 2 + row[BEGIN] + source
    return slice(first, row[END] if source == band else first + row[CROSSING])


@helper
def own_or_spare(bands: Bands, band: int, region: int) -> int:
    """Where the band keeps a region's value: one that is not its own has the spare entry."""
    is_own = unsigned(region - band * bands.span) < unsigned(bands.span)
    return unsigned(region if is_own else len(bands.regions) + _PADDING * band)


@helper
def relabel_edges(graph: ContractedGraph, bands: Bands, band: int, is_first: bool) -> None:
    """Set apart the band's absorbed regions, and its edges that touch any. `parents` is flat."""
    parents, row, left, absorbed = bands.parents, bands.table[band], 0, 0
    own, gone = bands.regions[regions_of(bands, band)], bands.absorbed[band * bands.span :]
    for region in own:
        own[unsigned(left)] = gone[unsigned(absorbed)] = region
        bands.grew[unsigned(region)], stays = is_first, parents[unsigned(region)] == region
        left, absorbed = left + stays, absorbed + 1 - stays
    keys, rows, stayed = bands.keys, bands.rows, row[BEGIN] + band
    first = moved = stayed
    for edge in range(unsigned(row[BEGIN]), unsigned(row[END])):
        was, other_was = graph.edges[edge, 0], graph.edges[edge, 1]
        one, other = parents[unsigned(was)], parents[unsigned(other_was)]
        moves, key = (one != was) | (other != other_was), np.int64(min(one, other)) << 32
        keys[0, unsigned(stayed)] = keys[1, unsigned(moved)] = key | max(one, other)
        rows[0, unsigned(stayed)] = rows[1, unsigned(moved)] = graph.rows[edge]
        stayed, moved = stayed + 1 - moves, moved + (moves & (one != other))
    for other in range(len(bands.table)):
        bands.arrivals[band, other] = 0
    for key in keys[1][first:moved]:
        bands.arrivals[band, np.uint32(key >> 32) // np.uint32(bands.span)] += 1
    keys[0, stayed] = AFTER_ALL
    row[REGIONS], row[_ABSORBED], row[_WAS] = left, absorbed, first
    row[_STAYED], row[_MOVED] = stayed - first, moved - first


@helper
def place_bands(bands: Bands) -> None:
    """Give each band room for its edges that stayed and those that arrive."""
    place = 0
    for band in range(len(bands.table)):
        bands.table[band, BEGIN] = place
        place += bands.table[band, _STAYED]
        for source in range(band, len(bands.table)):
            place += bands.arrivals[source, band]


@helper
def _sort_by_digit(bands: Bands, source: int, shift: int, own: slice, cursors: np.ndarray) -> None:
    """A stable counting pass from list 2 to list 3, or back."""
    keys, rows, mask = bands.keys[source][own], bands.rows[source][own], len(cursors) - 1
    for digit in range(len(cursors)):
        cursors[digit] = 0
    for key in keys:
        cursors[unsigned(key >> shift & mask)] += 1
    so_far = own.start
    for digit in range(len(cursors)):
        cursors[digit], so_far = so_far, so_far + cursors[digit]
    for at in range(len(keys)):
        digit = unsigned(keys[at] >> shift & mask)
        to = unsigned(cursors[digit])
        bands.keys[5 - source, to], bands.rows[5 - source, to] = keys[at], rows[at]
        cursors[digit] += 1


def digit_cursors() -> np.ndarray:
    """Scratch for `gather_band`."""
    return np.empty(1 << _DIGIT, np.intp)


@helper
def gather_band(graph: ContractedGraph, bands: Bands, band: int, cursors: np.ndarray) -> None:
    """Add absorbed regions to the band's own, and merge the edges that arrive into its list."""
    row, keys, rows = bands.table[band], bands.keys, bands.rows
    first = last = row[BEGIN] + band
    low, span = band * bands.span, unsigned(bands.span)
    for source in range(band, len(bands.table)):
        other = bands.table[source]
        for region in bands.absorbed[source * bands.span :][: other[_ABSORBED]]:
            parent = bands.parents[unsigned(region)]
            if unsigned(parent - low) < span:
                add_row(graph.region_sums, region, parent)
                bands.grew[unsigned(parent)] = 1
        moved = other[_MOVED] if bands.arrivals[source, band] else 0
        for at in range(unsigned(other[_WAS]), unsigned(other[_WAS] + moved)):
            keys[2, unsigned(last)], rows[2, unsigned(last)] = keys[1, at], rows[1, at]
            last += unsigned((keys[1, at] >> 32) - low) < span
    digits = 1
    while len(bands.regions) >> _DIGIT * digits:
        digits += 1
    for turn in range(2 * digits if last > first + 1 else 0):
        shift = 32 * (turn // digits) + _DIGIT * (turn % digits)
        _sort_by_digit(bands, 2 + turn % 2, shift, slice(first, last), cursors)
    keys[2, last] = AFTER_ALL - 1
    stayed = keys[0][row[_WAS] :], rows[0][row[_WAS] :]
    arrived = keys[2][first : last + 1], rows[2][first : last + 1]
    row[END] = merge_edge_lists(graph, stayed, arrived, row[BEGIN])
    crossing, count = bands.seen[len(bands.seen) // 2 + first :], signed(0)
    for edge in range(row[BEGIN], row[END]):
        crossing[unsigned(count)] = edge
        count += graph.edges[unsigned(edge), 1] >= low + bands.span
    row[CROSSING] = count
