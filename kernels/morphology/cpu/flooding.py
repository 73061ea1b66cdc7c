"""Floods the graph of the basins from the marked ones, over the lowest passes first.

This is Prim's minimum spanning forest. Of equal passes, the one fewer basins from a marker is
taken first, so that markers share a plateau with pits as they share a smooth one.
"""

from typing import NamedTuple

import numpy as np

from ....core.threads import check_stop
from ...linkage.heap import Heap, empty_heap, pop, push
from ...runtime.jit import helper, kernel, unsigned

_MAX_HOPS = 2**20
_BASINS_PER_CALL = 100_000


class _Graph(NamedTuple):
    ends: np.ndarray  # two for each edge
    ranks: np.ndarray  # of each edge's pass
    heads: np.ndarray  # for each basin, the last place in `ends` that holds it, or -1
    links: np.ndarray  # for each place, the one before that holds the same basin


class _Front(NamedTuple):
    heap: Heap
    keys: np.ndarray  # of each basin's best offer, or -1 once it is flooded
    hops: np.ndarray
    marks: np.ndarray


@helper
def _offer(graph: _Graph, front: _Front, basin: int) -> None:
    hops = min(front.hops[basin] + 1, _MAX_HOPS - 1)
    place = graph.heads[basin]
    while place >= 0:
        other = graph.ends[unsigned(place ^ 1)]
        key = np.float64(graph.ranks[unsigned(place >> 1)]) * _MAX_HOPS + hops
        if key < front.keys[unsigned(other)]:
            front.keys[unsigned(other)] = key
            front.hops[unsigned(other)] = hops
            front.marks[unsigned(other)] = front.marks[basin]
            push(front.heap, key, other)
        place = graph.links[unsigned(place)]


@kernel
def _start(graph: _Graph, front: _Front) -> None:
    for place in range(len(graph.ends)):
        basin = unsigned(graph.ends[place])
        graph.links[place] = graph.heads[basin]
        graph.heads[basin] = place
    for basin in range(len(front.keys)):
        if front.keys[basin] < 0:
            _offer(graph, front, basin)


@kernel
def _advance(graph: _Graph, front: _Front) -> None:
    for _ in range(_BASINS_PER_CALL):
        if front.heap.size[0] == 0:
            return
        basin = np.intp(front.heap.items[0])
        pop(front.heap)
        if front.keys[basin] >= 0:
            front.keys[basin] = -1
            _offer(graph, front, basin)


def flood(marks: np.ndarray, edges: np.ndarray, passes: np.ndarray) -> np.ndarray:
    """Each basin's marker, or 0 if none reaches it. `marks` has those of the marked basins."""
    is_open = (marks.take(edges[:, 0]) == 0) | (marks.take(edges[:, 1]) == 0)
    ends = edges.compress(is_open, axis=0).astype(np.int32, copy=False).reshape(-1)
    ranks = np.unique(passes[is_open], return_inverse=True)[1]
    graph = _Graph(ends, ranks, np.full(len(marks), -1), np.empty(len(ends), np.intp))
    keys = np.where(marks > 0, -1.0, np.inf)
    front = _Front(empty_heap(len(ranks)), keys, np.zeros(len(marks), np.int32), marks.copy())
    _start(graph, front)
    while front.heap.size[0]:
        check_stop()
        _advance(graph, front)
    return front.marks
