"""The rounds of GHS.

In a round each region nominates its lightest edge, the earlier one on a tie, so the nominees hold
no cycle. The threshold rises as the schedule asks, and the nominees that pass it merge, lightest
first and the earlier on a tie.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from smalti.kernels.cpu.cues import CueWeigher, weigh_cues
from smalti.kernels.cpu.forest import union
from smalti.kernels.cpu.level import Level, contract_edges, contract_regions
from smalti.kernels.jit import helper, kernel, signed, unsigned
from smalti.kernels.pool import check_stop

_EDGES_PER_CALL = 500_000  # about 30 ms, so that Ctrl-C is seen


@helper
def _nominate(level: Level, weights: np.ndarray, lightest: np.ndarray, nominees: np.ndarray) -> int:
    edges, count = level.edges, 0
    for edge in range(level.sizes[1] - 1, -1, -1):
        lightest[unsigned(edges[edge, 0])] = lightest[unsigned(edges[edge, 1])] = edge
    for edge in range(level.sizes[1]):
        for side in range(2):
            region = unsigned(edges[edge, side])
            held = lightest[region]
            lightest[region] = held + (edge - held) * (weights[edge] < weights[unsigned(held)])
    for edge in range(level.sizes[1]):
        nominees[unsigned(count)] = edge
        one, other = unsigned(edges[edge, 0]), unsigned(edges[edge, 1])
        count += (lightest[one] == edge) | (lightest[other] == edge)
    return count


@helper
def _precedes(weights: np.ndarray, edge: int, other: int) -> bool:
    weight, other_weight = weights[unsigned(edge)], weights[unsigned(other)]
    return (weight < other_weight) | ((weight == other_weight) & (edge < other))


@helper
def _sink(heap: np.ndarray, size: int, at: int, weights: np.ndarray) -> None:
    edge = heap[at]
    while 2 * at + 1 < size:
        child = 2 * at + 1
        child += _precedes(weights, heap[min(child + 1, size - 1)], heap[child])
        if not _precedes(weights, heap[child], edge):
            break
        heap[at], at = heap[child], child
    heap[at] = edge


@helper
def _merge_round(
    level: Level,
    weights: np.ndarray,
    threshold: float,
    share: float,
    steps: np.ndarray,
    merges: np.ndarray,
    merge_weights: np.ndarray,
    per_region: np.ndarray,
) -> float:
    """Leaves the round's merges in `per_region[0]`, as a forest. Returns its threshold."""
    forest, heap = per_region[0], per_region[1]
    size = _nominate(level, weights, per_region[2], heap)
    for at in range(size // 2 - 1, -1, -1):
        _sink(heap, size, at, weights)
    for step in steps:
        if step >= weights[heap[0]]:
            threshold = max(threshold, step)
            break
    for region in range(level.sizes[0]):
        forest[region] = -1
    done = len(level.firsts) - level.sizes[0]
    owed = done + max(math.ceil(share * size), 1)
    # Many small objects can fill the share with heavy edges, ahead of their ground's light ones.
    limit = 1.0 if weights[heap[0]] < 1 else np.inf
    while size and ((done < owed and weights[heap[0]] < limit) or weights[heap[0]] <= threshold):
        edge, size = heap[0], size - 1
        heap[0] = heap[size]
        _sink(heap, size, signed(0), weights)
        one, other = level.edges[edge, 0], level.edges[edge, 1]
        union(forest, one, other)
        merges[done, 0], merges[done, 1] = level.firsts[one], level.firsts[other]
        merge_weights[done], threshold = weights[edge], max(threshold, weights[edge])
        done += 1
    return threshold


@helper
def _contract(
    level: Level, per_region: np.ndarray, per_edge: np.ndarray, spare: np.ndarray
) -> None:
    """Leaves a mark in `per_region[3]` on each new region that grew."""
    forest, numbers, before = per_region[0], per_region[2], level.sizes[0]
    contract_regions(level, forest, numbers)
    for region in range(before):
        per_region[3, unsigned(numbers[region])] = forest[region] != -1
    contract_edges(level, numbers, per_region[:2], per_edge[:2], per_edge[2:], spare)


@kernel
def _round(level: Level, weights: np.ndarray, threshold: float, state: Any, room: Any) -> float:
    threshold = _merge_round(level, weights, threshold, *state)
    _contract(level, *room)
    return threshold


@kernel
def _rounds_by_cues(
    level: Level, cues: Any, threshold: float, state: Any, room: Any, lists: np.ndarray
) -> float:
    """Many rounds in one call: taking the GIL back after each would stall other threads.

    An edge between two regions that did not grow keeps its weight, and its order among such edges.
    """
    forest, grew, chosen, edges = room[0][0], room[0][3], room[1][0], level.edges
    weights, held, fresh, weighed = lists[0], lists[1], cues[-1], 0
    for region in range(level.sizes[0]):
        grew[region] = 1
    while level.sizes[1] and weighed < _EDGES_PER_CALL:
        weighed, count = weighed + level.sizes[1], 0
        for edge in range(level.sizes[1]):
            chosen[unsigned(count)], weights[edge] = edge, held[unsigned(edge - count)]
            count += grew[unsigned(edges[edge, 0])] | grew[unsigned(edges[edge, 1])]
        weigh_cues(level, chosen[:count], *cues)
        for at in range(count):
            weights[unsigned(chosen[at])] = fresh[at]
        threshold, count = _merge_round(level, weights, threshold, *state), 0
        for edge in range(level.sizes[1]):
            held[unsigned(count)] = weights[edge]
            count += (forest[unsigned(edges[edge, 0])] == -1) & (
                forest[unsigned(edges[edge, 1])] == -1
            )
        _contract(level, *room)
    return threshold


def merge_all(
    level: Level, weigh: Callable[[Level], np.ndarray], share: float, steps: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Merge until no edge is left. Returns each merge's two superpixels, and its weight.

    `weigh` gives float64 weights, none NaN, for at least the edges that are left. The threshold
    rises to the first of `steps` that a nominee passes, and on until `share` of the nominees do;
    but the share does not take it to 1, the default cut, while any edge is lighter than that.
    """
    regions, threshold = len(level.firsts), 0.0
    merges, weights = np.empty((regions, 2), np.int32), np.empty(regions)
    per_region, per_edge = (
        np.empty((4, regions + 1), np.int32),
        np.empty((4, len(level.edges)), np.int32),
    )
    state = share, steps, merges, weights, per_region
    room, lists = (
        (per_region, per_edge, np.empty(level.edge_sums.shape)),
        np.empty(per_edge[:2].shape),
    )
    while level.sizes[1]:
        check_stop()
        if isinstance(weigh, CueWeigher):
            threshold = _rounds_by_cues(level, weigh.arguments, threshold, state, room, lists)
        else:
            threshold = _round(level, weigh(level), threshold, state, room)
    done = regions - level.sizes[0]
    return merges[:done], weights[:done]
