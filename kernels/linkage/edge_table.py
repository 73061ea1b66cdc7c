"""A graph whose edges can be found by their ends, and contracted one at a time.

The cluster with the shorter list of edges hands them to the other, so an edge moves at most a
logarithmic number of times, however large a cluster's degree.
"""

from typing import NamedTuple

import numpy as np

from ..runtime.jit import helper, signed, unsigned
from ..simd.vectors import prefetch

NONE = -1
_LOOKAHEAD = 16
_MIXER = np.uint64(0x9E3779B97F4A7C15)


class EdgeTable(NamedTuple):
    ends: np.ndarray  # (edges, 2) int32. The first is NONE once the edge is gone
    heads: np.ndarray  # each cluster's first half-edge, 2 × edge + side
    links: np.ndarray  # each half-edge's next
    degrees: np.ndarray  # the length of each list, with the edges that are gone
    table: np.ndarray  # the edges by their ends, with linear probing


def empty_table(nodes: int, ends: np.ndarray) -> EdgeTable:
    """Room for `ends`, which it uses up. `insert` lists each of them."""
    return EdgeTable(
        ends,
        heads=np.full(nodes, NONE, np.int32),
        links=np.empty(ends.size, np.int32),
        degrees=np.zeros(nodes, np.int32),
        table=np.full(1 << ends.size.bit_length(), NONE, np.int32),
    )


@helper
def _home(graph: EdgeTable, one: int, other: int) -> int:
    key = np.uint64(signed(min(one, other)) << 32 | max(one, other))
    return signed((key * _MIXER) >> np.uint64(32)) & (len(graph.table) - 1)


@helper
def _find(graph: EdgeTable, one: int, other: int) -> int:
    """The slot of the edge between two clusters, or the empty one where it would go."""
    slot = _home(graph, one, other)
    while graph.table[unsigned(slot)] != NONE:
        edge = unsigned(graph.table[unsigned(slot)])
        first, second = graph.ends[edge, 0], graph.ends[edge, 1]
        if (min(first, second) == min(one, other)) & (max(first, second) == max(one, other)):
            break
        slot = (slot + 1) & (len(graph.table) - 1)
    return slot


@helper
def _remove(graph: EdgeTable, gap: int) -> None:
    """Empty a slot, and move back the entries that probed past it."""
    table, last = graph.table, len(graph.table) - 1
    slot = (gap + 1) & last
    while table[unsigned(slot)] != NONE:
        edge = table[unsigned(slot)]
        home = _home(graph, graph.ends[unsigned(edge), 0], graph.ends[unsigned(edge), 1])
        if (slot - home) & last >= (slot - gap) & last:
            table[unsigned(gap)], gap = edge, slot
        slot = (slot + 1) & last
    table[unsigned(gap)] = NONE


@helper
def _attach(graph: EdgeTable, half: int, cluster: int) -> None:
    graph.links[unsigned(half)], graph.heads[unsigned(cluster)] = (
        graph.heads[unsigned(cluster)],
        half,
    )
    graph.degrees[unsigned(cluster)] += 1


@helper
def insert(graph: EdgeTable, edge: int) -> int:
    """List an edge, unless it is a loop or has a parallel. Returns that parallel, or NONE."""
    later = unsigned(min(edge + _LOOKAHEAD, len(graph.ends) - 1))
    prefetch(graph.table, _home(graph, graph.ends[later, 0], graph.ends[later, 1]))
    one, other = graph.ends[edge, 0], graph.ends[edge, 1]
    slot = unsigned(_find(graph, one, other))
    parallel = graph.table[slot]
    if parallel != NONE or one == other:
        graph.ends[edge, 0] = NONE
        return parallel
    graph.table[slot] = edge
    _attach(graph, 2 * edge, one)
    _attach(graph, 2 * edge + 1, other)
    return NONE


@helper
def hand_over(graph: EdgeTable, half: int, small: int, large: int) -> int:
    """Move a half-edge from `small` to `large`, which relinks it.

    If `large` has a parallel edge, this one goes, and that one is returned. Otherwise NONE is.
    """
    ends, edge = graph.ends, unsigned(half >> 1)
    if ends[edge, 0] == NONE:
        return NONE
    other = ends[edge, 1 - (half & 1)]
    _remove(graph, _find(graph, small, other))
    if other == large:
        ends[edge, 0] = NONE
        return NONE
    slot = unsigned(_find(graph, large, other))
    parallel = graph.table[slot]
    if parallel == NONE:
        ends[edge, half & 1], graph.table[slot] = large, half >> 1
        _attach(graph, half, large)
    else:
        ends[edge, 0] = NONE
    return parallel
