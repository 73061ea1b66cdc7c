"""The rounds of GHS: Borůvka steps under a rising threshold.

In a round each region picks its minimum incident edge, the earlier one on a tie, so these
candidates hold no cycle. The threshold rises as the schedule asks, and the candidates that pass it
merge, lightest first and the earlier on a tie.
"""

import math
from collections.abc import Callable
from typing import Literal, NamedTuple

import numpy as np

from ....core.threads import check_stop
from ...labels.cpu.union_find import union
from ...runtime.jit import helper, kernel, unsigned
from ...runtime.pool import threads_for
from .contraction import ContractedGraph, Workspace, contract, make_workspace
from .cues import Cues, CueWeigher, measure_grown, weigh_edges
from .parallel_boruvka import merge_in_bands
from .schedule import Merges, build_heap, first_threshold, pop, takes_next
from .ward import cost_of_edge

_EDGES_PER_CALL = 500_000  # about 30 ms, so that Ctrl-C is seen
_SHARED_WORK_PER_EDGE = 50  # a thread then has 5,000 edges or more


class _Schedule(NamedTuple):
    merges: Merges
    # Scratch, with an entry for each region.
    least: np.ndarray
    undecided: np.ndarray
    heap: np.ndarray
    forest: np.ndarray


@helper
def _minimum_incident_edges(graph: ContractedGraph, weights: np.ndarray, rounds: _Schedule) -> int:
    """List the candidates in the heap, and return their number. No branch depends on a weight."""
    edges, least, undecided, count = graph.edges, rounds.least, rounds.undecided, 0
    for region in range(graph.sizes[0]):
        least[region], undecided[region] = np.inf, 1
    for edge in range(graph.sizes[1]):
        one, other, weight = unsigned(edges[edge, 0]), unsigned(edges[edge, 1]), weights[edge]
        least[one], least[other] = min(least[one], weight), min(least[other], weight)
    for edge in range(graph.sizes[1]):
        one, other, weight = unsigned(edges[edge, 0]), unsigned(edges[edge, 1]), weights[edge]
        by_one = undecided[one] & (weight <= least[one])
        by_other = undecided[other] & (weight <= least[other])
        undecided[one] -= by_one
        undecided[other] -= by_other
        rounds.heap[unsigned(count)] = edge
        count += by_one | by_other
    return count


@helper
def _boruvka_step(
    graph: ContractedGraph,
    weights: np.ndarray,
    threshold: float,
    rounds: _Schedule,
    workspace: Workspace,
) -> float:
    """Merge, and contract the graph. Returns the round's threshold."""
    merges, _, _, heap, forest = rounds
    size = _minimum_incident_edges(graph, weights, rounds)
    build_heap(heap, size, weights)
    lightest = weights[heap[0]]
    threshold = first_threshold(merges, threshold, lightest)
    for region in range(graph.sizes[0]):
        forest[region] = -1
    done = len(graph.firsts) - graph.sizes[0]
    owed = done + max(math.ceil(merges.share * size), 1)
    while size and takes_next(weights[heap[0]], lightest, threshold, done < owed):
        size = pop(heap, size, weights)
        edge = unsigned(heap[size])
        one, other = graph.edges[edge, 0], graph.edges[edge, 1]
        union(forest, one, other)
        merges.pairs[done, 0], merges.pairs[done, 1] = graph.firsts[one], graph.firsts[other]
        merges.weights[done], threshold = weights[edge], max(threshold, weights[edge])
        done += 1
    contract(graph, forest, workspace)
    return threshold


_one_round = kernel(_boruvka_step.py_func)


@kernel
def _rounds_by_cues(
    graph: ContractedGraph,
    cues: Cues,
    threshold: float,
    rounds: _Schedule,
    workspace: Workspace,
    lists: np.ndarray,
) -> float:
    """Many rounds in one call: taking the GIL back after each would stall other threads.

    An edge between two regions that did not grow keeps its weight.
    """
    grew, chosen, edges = workspace.grew, workspace.rows[0], graph.edges
    weights, by_row, weighed = lists[0], lists[1], 0
    while graph.sizes[1] and weighed < _EDGES_PER_CALL:
        weighed, count = weighed + graph.sizes[1], 0
        for edge in range(graph.sizes[1]):
            chosen[unsigned(count)], weights[edge] = edge, by_row[unsigned(graph.rows[edge])]
            count += grew[unsigned(edges[edge, 0])] | grew[unsigned(edges[edge, 1])]
        measure_grown(graph, grew, chosen[:count], cues)
        weigh_edges(graph, chosen[:count], cues, weights)
        for edge in chosen[:count]:
            by_row[unsigned(graph.rows[unsigned(edge)])] = weights[unsigned(edge)]
        threshold = _boruvka_step(graph, weights, threshold, rounds, workspace)
    return threshold


@kernel
def _rounds_by_ward(
    graph: ContractedGraph,
    threshold: float,
    rounds: _Schedule,
    workspace: Workspace,
    lists: np.ndarray,
) -> float:
    """`_rounds_by_cues` for Ward's criterion."""
    grew, edges, weights, by_row, weighed = workspace.grew, graph.edges, lists[0], lists[1], 0
    while graph.sizes[1] and weighed < _EDGES_PER_CALL:
        weighed += graph.sizes[1]
        for edge in range(graph.sizes[1]):
            row = unsigned(graph.rows[edge])
            if grew[unsigned(edges[edge, 0])] | grew[unsigned(edges[edge, 1])]:
                by_row[row] = cost_of_edge(graph, edge)
            weights[edge] = by_row[row]
        threshold = _boruvka_step(graph, weights, threshold, rounds, workspace)
    return threshold


Weigh = Callable[[ContractedGraph], np.ndarray] | Literal["ward"]


def merge_all(
    graph: ContractedGraph,
    weigh: Weigh,
    share: float,
    steps: np.ndarray,
    workers: int = 1,
) -> tuple[np.ndarray, np.ndarray]:
    """Merge until no edge is left. Returns each merge's two superpixels, and its weight.

    `weigh` gives float64 weights, none NaN, for at least the edges that are left. The threshold
    rises to the first of `steps` that a candidate passes, and on until `share` of them do; but the
    share does not take it to 1, the default cut, while any edge is lighter than that.
    """
    regions, threshold = len(graph.firsts), 0.0
    merges, weights = np.empty((regions, 2), np.int32), np.empty(regions)
    found = Merges(share, steps, merges, weights)
    weigher = weigh if isinstance(weigh, CueWeigher) else None
    threads = threads_for(_SHARED_WORK_PER_EDGE * len(graph.edges), min(workers, len(graph.edges)))
    if threads > 1 and (weigher or weigh == "ward"):
        done = merge_in_bands(graph, weigher, found, threads)
        return merges[:done], weights[:done]
    rounds = _Schedule(found, np.empty(regions), *np.empty((3, regions), np.int32))
    workspace = make_workspace(graph)
    lists = np.empty((2, len(graph.edges)))
    while graph.sizes[1]:
        check_stop()
        if isinstance(weigh, CueWeigher):
            threshold = _rounds_by_cues(graph, weigh.cues, threshold, rounds, workspace, lists)
        elif weigh == "ward":
            threshold = _rounds_by_ward(graph, threshold, rounds, workspace, lists)
        else:
            threshold = _one_round(graph, weigh(graph), threshold, rounds, workspace)
    done = regions - graph.sizes[0]
    return merges[:done], weights[:done]
