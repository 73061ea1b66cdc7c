"""Lowers a multicut's energy by moving nodes between clusters.

Each node in turn makes its best move, even at a loss. Neighbors that then gain by moving follow,
and theirs in turn. The chain is kept if it gains as a whole, and otherwise undone. As in Kernighan
and Lin's method, that escapes optima that single moves cannot; but a chain's work is bounded by
its first node's degree, so a sweep is linear in the edges, however large the clusters or the hubs.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from ..runtime.jit import helper, kernel, unsigned
from ..runtime.pool import map_ranges

_WORK_PER_EDGE = 32  # the edges that a chain may read, for each edge of its first node
_MAX_MOVES = 16  # in a chain
_MAX_IDLE_MOVES = 3  # a chain that is shorter takes followers that gain nothing, too
_MAX_SWEEPS = 16
_ROUNDING = 1e-12  # a gain under this share of the costs involved may be a rounding error


class Adjacency(NamedTuple):
    offsets: np.ndarray
    neighbors: np.ndarray
    costs: np.ndarray


class _Partition(NamedTuple):
    labels: np.ndarray
    sizes: np.ndarray  # for more clusters than there are nodes, so one is always empty
    empty: np.ndarray  # a stack of the empty clusters, whose last entry is its height
    pulls: np.ndarray  # from each cluster on the node that is being weighed, and otherwise 0
    margins: np.ndarray  # each node's least loss by moving, when it was last weighed
    is_pending: np.ndarray  # whether a node or a neighbor has moved since then


class _Chain(NamedTuple):
    nodes: np.ndarray  # those that have moved
    sources: np.ndarray  # the clusters that they left
    slack: np.ndarray  # for each node that the chain has touched, what is left of its margin
    stamps: np.ndarray  # the last chain that touched each node


@kernel
def _count(ends: np.ndarray, offsets: np.ndarray, start: int, stop: int) -> None:
    for edge in range(start, stop):
        one, other = unsigned(ends[edge, 0]), unsigned(ends[edge, 1])
        if one != other:
            offsets[one] += 1
            offsets[other] += 1


@kernel
def _fill(ends: np.ndarray, costs: np.ndarray, graph: Adjacency, start: int, stop: int) -> None:
    """Each offset starts at the end of its node's list, and comes down to the beginning."""
    for edge in range(start, stop):
        if ends[edge, 0] != ends[edge, 1]:
            for side in range(2):
                node = unsigned(ends[edge, side])
                graph.offsets[node] -= 1
                at = unsigned(graph.offsets[node])
                graph.neighbors[at], graph.costs[at] = ends[edge, 1 - side], costs[edge]


def adjacency(nodes: int, ends: np.ndarray, costs: np.ndarray) -> Adjacency:
    """Each node's edges, without loops."""
    degrees = np.zeros(nodes + 1, np.int64)
    map_ranges(partial(_count, ends, degrees), len(ends), 5 * len(ends))
    offsets = degrees.cumsum()
    graph = Adjacency(offsets, np.empty(offsets[-1], np.int32), np.empty(offsets[-1]))
    map_ranges(partial(_fill, ends, costs, graph), len(ends), 20 * len(ends))
    return graph


@helper
def _span(graph: Adjacency, node: int) -> range:
    return range(
        unsigned(graph.offsets[unsigned(node)]), unsigned(graph.offsets[unsigned(node + 1)])
    )


@helper
def _degree(graph: Adjacency, node: int) -> int:
    return graph.offsets[unsigned(node + 1)] - graph.offsets[unsigned(node)]


@helper
def _best_move(graph: Adjacency, partition: _Partition, node: int) -> tuple[int, float]:
    """The other cluster that pulls a node most, or an empty one; and the gain of going there."""
    labels, pulls = partition.labels, partition.pulls
    for at in _span(graph, node):
        pulls[unsigned(labels[unsigned(graph.neighbors[at])])] += graph.costs[at]
    own = unsigned(labels[unsigned(node)])
    held, pulls[own] = pulls[own], 0
    target, best = partition.empty[partition.empty[-1] - 1], 0.0
    if partition.sizes[own] == 1:  # it is alone already
        best = -np.inf
    for at in _span(graph, node):
        cluster = labels[unsigned(graph.neighbors[at])]
        pull, pulls[unsigned(cluster)] = pulls[unsigned(cluster)], 0
        is_better = (pull > best) & (pull != 0)
        target = cluster if is_better else target
        best = pull if is_better else best
    return target, best - held


@helper
def _move(partition: _Partition, node: int, target: int) -> None:
    """An empty `target` is the stack's top. So moves can be undone, in reverse order."""
    labels, sizes, empty = partition.labels, partition.sizes, partition.empty
    source, labels[unsigned(node)] = labels[unsigned(node)], target
    if sizes[unsigned(target)] == 0:
        empty[-1] -= 1
    sizes[unsigned(target)] += 1
    sizes[unsigned(source)] -= 1
    if sizes[unsigned(source)] == 0:
        empty[empty[-1]] = source
        empty[-1] += 1


@helper
def _follow(
    graph: Adjacency, partition: _Partition, chain: _Chain, first: int, stamp: int
) -> tuple[int, bool]:
    """Make the moves of the chain from `first`. Returns their number, and whether they gain."""
    labels, slack, stamps = partition.labels, chain.slack, chain.stamps
    target, total = _best_move(graph, partition, first)
    partition.margins[first] = -total
    strongest = 0.0
    for at in _span(graph, first):
        strongest = max(strongest, abs(graph.costs[at]))
    if -total > strongest:  # followers seldom repay such a loss
        return 0, False
    chain.nodes[0], chain.sources[0] = first, labels[first]
    stamps[first], slack[first] = stamp, np.inf
    _move(partition, first, target)
    allowance = _WORK_PER_EDGE * _degree(graph, first)
    moves, followed, magnitude = 1, 0, 0.0
    while followed < moves:
        leader, source = chain.nodes[followed], chain.sources[followed]
        goal = labels[unsigned(leader)]
        followed += 1
        for at in _span(graph, leader):
            node, cost = graph.neighbors[at], graph.costs[at]
            row = unsigned(node)
            magnitude += abs(cost)
            left = slack[row] if stamps[row] == stamp else partition.margins[row]
            # The most that the leader's move can have added to the node's gain.
            urge = 2 * cost if labels[row] == source else abs(cost)
            urge = -2 * cost if labels[row] == goal else urge
            stamps[row], slack[row] = stamp, left - max(urge, 0.0)
            if (slack[row] > 0) | (urge <= 0):
                continue
            if _degree(graph, node) > allowance or moves == _MAX_MOVES:
                continue
            allowance -= _degree(graph, node)
            target, gain = _best_move(graph, partition, node)
            slack[row] = -gain
            if gain > 0 or (gain == 0 and moves < _MAX_IDLE_MOVES):
                chain.nodes[moves], chain.sources[moves] = node, labels[row]
                _move(partition, node, target)
                slack[row] = np.inf  # a node moves once in a chain
                total += gain
                moves += 1
    return moves, total > _ROUNDING * magnitude


@kernel
def _weigh(graph: Adjacency, partition: _Partition, start: int, stop: int) -> None:
    for node in range(start, stop):
        partition.margins[node] = -_best_move(graph, partition, node)[1]


@kernel
def _sweep(
    graph: Adjacency, partition: _Partition, chain: _Chain, stamp: int, start: int, stop: int
) -> int:
    """Try a chain from each pending node. Returns how many were kept."""
    kept = 0
    for first in range(start, stop):
        if not partition.is_pending[first]:
            continue
        partition.is_pending[first] = False
        moves, gains = _follow(graph, partition, chain, first, stamp + first)
        kept += gains
        for step in range(moves - 1, -1, -1):
            node = chain.nodes[step]
            if not gains:
                _move(partition, node, chain.sources[step])
                continue
            partition.is_pending[node], partition.margins[node] = True, 0
            for at in _span(graph, node):
                neighbor = unsigned(graph.neighbors[at])
                partition.is_pending[neighbor], partition.margins[neighbor] = True, 0
    return kept


def move_nodes(graph: Adjacency, labels: np.ndarray, is_thorough: bool) -> None:
    """Improve `labels` in place. Clusters may come apart.

    The first chains start from every node if `is_thorough`, and else from those that gain at once.
    """
    nodes = len(labels)
    sizes = np.bincount(labels, minlength=nodes + 1).astype(np.int32)
    unused = np.flatnonzero(sizes == 0)
    empty = np.empty(len(sizes) + 1, np.int32)
    empty[: len(unused)], empty[-1] = unused, len(unused)
    margins, is_pending = np.empty(nodes), np.empty(nodes, bool)
    partition = _Partition(labels, sizes, empty, np.zeros(len(sizes)), margins, is_pending)
    work = 50 * (nodes + len(graph.costs))
    map_ranges(partial(_weigh, graph, partition), nodes, work)
    is_pending[:] = is_thorough or margins < 0
    moved, sources = np.empty((2, _MAX_MOVES), np.int32)
    chain = _Chain(moved, sources, np.empty(nodes), np.full(nodes, -1, np.int64))
    for sweep in range(_MAX_SWEEPS):
        kept = map_ranges(partial(_sweep, graph, partition, chain, sweep * nodes), nodes, work)
        if not any(kept):
            break
