"""Greedy additive edge contraction: join the two clusters that attract most, while any do.

Keuper, Levinkov, Bonneel, Lavoué, Brox and Andres, "Efficient decomposition of image and mesh
graphs by lifted multicuts", ICCV 2015.
"""

from functools import partial

import numpy as np

from ...core.threads import check_stop
from ..labels.cpu.union_find import union
from ..runtime.jit import kernel, unsigned
from ..runtime.pool import map_ranges
from ..simd.vectors import prefetch
from .edge_table import NONE, EdgeTable, empty_table, hand_over, insert
from .edges import stable_order
from .heap import Heap, empty_heap, pop, push

_EDGES_PER_CALL = 200_000  # so that Ctrl-C is seen
_LOOKAHEAD = 8


@kernel
def _index(graph: EdgeTable, weights: np.ndarray, start: int, stop: int) -> None:
    for edge in range(start, stop):
        parallel = insert(graph, edge)
        if parallel != NONE:
            weights[unsigned(parallel)] += weights[edge]


@kernel
def _contract(
    graph: EdgeTable,
    weights: np.ndarray,
    order: np.ndarray,
    first_weights: np.ndarray,
    heap: Heap,
    forest: np.ndarray,
    at: int,
    max_work: int,
) -> int:
    """`order` lists the edges that attracted at first, and the heap those that changed and do."""
    work = 0
    while (at < len(order) or heap.size[0]) and work < max_work:
        work += 1
        if heap.size[0] and (at == len(order) or heap.keys[0] < first_weights[at]):
            weight, edge = heap.keys[0], unsigned(heap.items[0])
            pop(heap)
        else:
            weight, edge = first_weights[at], unsigned(order[at])
            at += 1
            if at + _LOOKAHEAD < len(order):
                prefetch(graph.ends[order[at + _LOOKAHEAD]], 0)
                prefetch(weights, order[at + _LOOKAHEAD])
        small, large = graph.ends[edge, 0], graph.ends[edge, 1]
        if small == NONE or weights[edge] != weight:
            continue
        if graph.degrees[unsigned(small)] > graph.degrees[unsigned(large)]:
            small, large = large, small
        union(forest, large, small)
        work += graph.degrees[unsigned(small)]
        following = graph.heads[unsigned(small)]
        while following != NONE:
            half, following = following, graph.links[unsigned(following)]
            parallel = hand_over(graph, half, small, large)
            if parallel != NONE:
                weights[unsigned(parallel)] += weights[unsigned(half >> 1)]
                if weights[unsigned(parallel)] < 0:
                    push(heap, weights[unsigned(parallel)], parallel)
    return at


def _distinct(nodes: int, ends: np.ndarray, values: np.ndarray) -> EdgeTable:
    """A table of the edges. Each repeated one is gone, and its value added to the first's."""
    graph = empty_table(nodes, ends.astype(np.int32, order="C"))
    map_ranges(partial(_index, graph, values), len(ends), 40 * len(ends))
    return graph


def sum_parallel(nodes: int, ends: np.ndarray, costs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct edges that are not loops, and the sums of their costs."""
    sums = costs.copy()
    kept = np.flatnonzero(_distinct(nodes, ends, sums).ends[:, 0] != NONE)
    return ends.take(kept, axis=0), sums[kept]


def contract_additively(nodes: int, ends: np.ndarray, costs: np.ndarray) -> np.ndarray:
    """The clusters, as a disjoint-set forest. Edges may repeat, or be loops."""
    weights = -costs  # the heap gives the least first
    graph = _distinct(nodes, ends, weights)
    attracting = np.flatnonzero((weights < 0) & (graph.ends[:, 0] != NONE))
    order = attracting[stable_order(weights[attracting])]
    first_weights = weights[order]
    heap, forest, at = empty_heap(len(ends)), np.full(nodes, -1, np.int32), 0
    while at < len(order) or heap.size[0]:
        check_stop()
        at = _contract(graph, weights, order, first_weights, heap, forest, at, _EDGES_PER_CALL)
    return forest
