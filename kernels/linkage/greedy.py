"""Average and complete linkage, one lightest edge at a time."""

import numpy as np

from ...core.threads import check_stop
from ..runtime.jit import helper, kernel, unsigned
from .edge_table import NONE, EdgeTable, empty_table, hand_over, insert
from .edges import SIZE, WEIGHT, Dendrogram, Edges, combine, stable_order
from .heap import Heap, empty_heap, pop, push

_EDGES_PER_CALL = 200_000  # so that Ctrl-C is seen


@kernel
def _index(graph: EdgeTable, start: int, stop: int) -> None:
    for edge in range(start, stop):
        insert(graph, edge)


@helper
def _absorb(
    graph: EdgeTable, values: np.ndarray, small: int, large: int, heap: Heap, is_complete: bool
) -> None:
    following = graph.heads[unsigned(small)]
    while following != NONE:
        half, following = following, graph.links[unsigned(following)]
        parallel = hand_over(graph, half, small, large)
        if parallel == NONE:
            continue
        edge, before = unsigned(half >> 1), values[parallel, WEIGHT]
        combine(values, unsigned(parallel), values[edge, WEIGHT], values[edge, SIZE], is_complete)
        if values[parallel, WEIGHT] != before:
            push(heap, values[parallel, WEIGHT], parallel)


@kernel
def _merge(
    graph: EdgeTable,
    values: np.ndarray,
    order: np.ndarray,
    weights: np.ndarray,
    heap: Heap,
    leaves: np.ndarray,
    is_complete: bool,
    out: Dendrogram,
    at: int,
    done: int,
) -> tuple[int, int]:
    """`order` lists the edges by their first `weights`, and the heap those that have changed."""
    work = 0
    while (at < len(order) or heap.size[0]) and work < _EDGES_PER_CALL:
        if heap.size[0] and (at == len(order) or heap.keys[0] < weights[at]):
            weight, edge = heap.keys[0], unsigned(heap.items[0])
            pop(heap)
        else:
            weight, edge, at = weights[at], unsigned(order[at]), at + 1
        small, large, work = graph.ends[edge, 0], graph.ends[edge, 1], work + 1
        if small == NONE or values[edge, WEIGHT] != weight:
            continue
        if graph.degrees[small] > graph.degrees[large]:
            small, large = large, small
        out.merges[done, 0], out.merges[done, 1] = leaves[large], leaves[small]
        out.heights[done], done, work = weight, done + 1, work + graph.degrees[small]
        _absorb(graph, values, small, large, heap, is_complete)
    return at, done


def merge_greedily(
    edges: Edges, leaves: np.ndarray, is_complete: bool, out: Dendrogram, done: int
) -> int:
    """Use up distinct `edges`, adding to the `done` merges of `out`. Returns their new number."""
    count = len(edges.ends)
    order = stable_order(edges.values[:, WEIGHT]).astype(np.int32)
    weights = edges.values[order, WEIGHT]
    graph, heap, at = empty_table(len(leaves), edges.ends), empty_heap(count), 0
    for start in range(0, count, _EDGES_PER_CALL):
        check_stop()
        _index(graph, start, min(start + _EDGES_PER_CALL, count))
    while at < count or heap.size[0]:
        check_stop()
        at, done = _merge(
            graph, edges.values, order, weights, heap, leaves, is_complete, out, at, done
        )
    return done
