"""Average and complete linkage, one lightest edge at a time.

Each edge holds a ticket in a queue, whose key is a lower bound of its weight. When two edges
combine, the weight is no less than the lesser of theirs, so one of the tickets is still good. A key
is thus corrected only when it comes up, and most edges are gone by then.
"""

from typing import NamedTuple

import numpy as np

from ...core.threads import check_stop
from ..runtime.jit import helper, kernel, unsigned
from .edge_table import NONE, EdgeTable, empty_table, hand_over, insert
from .edges import SIZE, WEIGHT, Dendrogram, Edges, combine
from .heap import Heap, empty_heap, pop, push

_EDGES_PER_CALL = 200_000  # so that Ctrl-C is seen
_MAGNITUDE = 2**63 - 1


class _Queue(NamedTuple):
    bounds: np.ndarray  # the tickets' first keys, in order, and then infinity
    holders: np.ndarray  # each ticket's edge, or NONE
    tickets: np.ndarray  # each edge's
    heap: Heap  # the tickets that came up too early


def _flip_negative(bits: np.ndarray) -> None:
    """From the bits of floats to integers in the same order, or back."""
    bits[bits < 0] ^= _MAGNITUDE


def _queue_of(weights: np.ndarray) -> _Queue:
    """An edge's number takes the place of its weight's last bits: `sort` outruns `argsort`."""
    count = len(weights)
    last_bits = (1 << count.bit_length()) - 1
    bounds = np.append(weights, np.inf)
    packed = bounds[:-1].view(np.int64)
    _flip_negative(packed)
    packed &= ~last_bits
    packed |= np.arange(count)
    packed.sort()
    holders = (packed & last_bits).astype(np.int32)
    packed &= ~last_bits
    _flip_negative(packed)
    return _Queue(bounds, holders, np.empty(count, np.int32), empty_heap(count))


@kernel
def _index(graph: EdgeTable, queue: _Queue, start: int, stop: int) -> None:
    for at in range(start, stop):
        insert(graph, at)
        queue.tickets[unsigned(queue.holders[at])] = at


@helper
def _absorb(
    graph: EdgeTable, values: np.ndarray, small: int, large: int, queue: _Queue, is_complete: bool
) -> None:
    following = graph.heads[unsigned(small)]
    while following != NONE:
        half, following = following, graph.links[unsigned(following)]
        parallel = hand_over(graph, half, small, large)
        if parallel == NONE:
            continue
        kept, gone = unsigned(parallel), unsigned(half >> 1)
        before = values[kept, WEIGHT]
        combine(values, kept, values[gone, WEIGHT], values[gone, SIZE], is_complete)
        own, other = queue.tickets[kept], queue.tickets[gone]
        ticket = other if values[kept, WEIGHT] < before else own
        queue.holders[unsigned(own)] = queue.holders[unsigned(other)] = NONE
        queue.holders[unsigned(ticket)] = parallel
        queue.tickets[kept] = ticket


@kernel
def _merge(
    graph: EdgeTable,
    values: np.ndarray,
    queue: _Queue,
    leaves: np.ndarray,
    is_complete: bool,
    out: Dendrogram,
    at: int,
    done: int,
    max_work: int,
) -> tuple[int, int]:
    """Go on from ticket `at`. Returns the next, and the number of merges."""
    bounds, holders, _, heap = queue
    work = 0
    while (at < len(holders) or heap.size[0]) and work < max_work:
        work += 1
        if heap.size[0] and (heap.keys[0] < bounds[at] or at == len(holders)):
            ticket = heap.items[0]
            pop(heap)
        else:
            ticket = at
            at += 1
        if holders[unsigned(ticket)] == NONE:
            continue
        edge = unsigned(holders[unsigned(ticket)])
        small, large, weight = graph.ends[edge, 0], graph.ends[edge, 1], values[edge, WEIGHT]
        if small == NONE:
            continue
        if weight > bounds[at] or (heap.size[0] and weight > heap.keys[0]):
            push(heap, weight, ticket)
            continue
        if graph.degrees[small] > graph.degrees[large]:
            small, large = large, small
        out.merges[done, 0], out.merges[done, 1] = leaves[large], leaves[small]
        out.heights[done] = weight
        done += 1
        work += graph.degrees[small]
        _absorb(graph, values, small, large, queue, is_complete)
    return at, done


def merge_greedily(
    edges: Edges, leaves: np.ndarray, is_complete: bool, out: Dendrogram, done: int
) -> int:
    """Use up distinct `edges`, adding to the `done` merges of `out`. Returns their new number."""
    count = len(edges.ends)
    queue = _queue_of(edges.values[:, WEIGHT])
    graph, at = empty_table(len(leaves), edges.ends), 0
    for start in range(0, count, _EDGES_PER_CALL):
        check_stop()
        _index(graph, queue, start, min(start + _EDGES_PER_CALL, count))
    while at < count or queue.heap.size[0]:
        check_stop()
        at, done = _merge(
            graph, edges.values, queue, leaves, is_complete, out, at, done, _EDGES_PER_CALL
        )
    return done
