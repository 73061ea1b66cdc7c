"""A multicut of low energy: greedy contraction, then moves of nodes and of ever larger groups.

The energy is the sum of the costs of the edges between clusters. No step raises it.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from ..labels.cpu.union_find import number_sets, union
from ..runtime.jit import kernel, unsigned
from ..runtime.pool import map_ranges
from .additive import contract_additively, sum_parallel
from .moves import Adjacency, adjacency, move_nodes

_MAX_LEVELS = 12
_MAX_CYCLES = 4
_LARGE_GAIN = 0.03  # as a share of the energy
_MUCH_REPULSION = 0.05  # as a share of all the costs' magnitudes


class _Problem(NamedTuple):
    nodes: int
    ends: np.ndarray  # (edges, 2) int32
    costs: np.ndarray


@kernel
def _join_strongest(
    graph: Adjacency, labels: np.ndarray, forest: np.ndarray, start: int, stop: int
) -> None:
    """Join each node to the one in its cluster that attracts it most."""
    for node in range(start, stop):
        partner, strongest = node, 0.0
        for at in range(unsigned(graph.offsets[node]), unsigned(graph.offsets[node + 1])):
            other, cost = graph.neighbors[at], graph.costs[at]
            is_stronger = (labels[unsigned(other)] == labels[node]) & (cost > strongest)
            partner = other if is_stronger else partner
            strongest = cost if is_stronger else strongest
        union(forest, node, partner)


@kernel
def _list_cut(
    ends: np.ndarray,
    costs: np.ndarray,
    labels: np.ndarray,
    cut_ends: np.ndarray,
    cut_costs: np.ndarray,
    count: np.ndarray,
    start: int,
    stop: int,
) -> None:
    at = count[0]
    for edge in range(start, stop):
        one, other = labels[unsigned(ends[edge, 0])], labels[unsigned(ends[edge, 1])]
        cut_ends[unsigned(at), 0], cut_ends[unsigned(at), 1] = one, other
        cut_costs[unsigned(at)] = costs[edge]
        at += one != other
    count[0] = at


def _labels_of(forest: np.ndarray) -> np.ndarray:
    labels = np.full(len(forest), -1, np.int32)
    number_sets(forest, labels, 0, 0, len(forest))
    return labels


def _cut_edges(problem: _Problem, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The labels at the ends of each edge between clusters, and its cost."""
    _, ends, costs = problem
    cut_ends, cut_costs, count = np.empty_like(ends), np.empty_like(costs), np.zeros(1, np.int64)
    list_cut = partial(_list_cut, ends, costs, labels, cut_ends, cut_costs, count)
    map_ranges(list_cut, len(ends), 5 * len(ends))
    return cut_ends[: count[0]], cut_costs[: count[0]]


def _energy(problem: _Problem, labels: np.ndarray) -> float:
    return _cut_edges(problem, labels)[1].sum()


def _regroup(problem: _Problem, graph: Adjacency, labels: np.ndarray, level: int = 0) -> np.ndarray:
    """Move ever larger groups of nodes between clusters; then contract the groups that are left.

    Groups grow along attracting edges inside a cluster, so each is connected.
    """
    forest = np.full(problem.nodes, -1, np.int32)
    map_ranges(partial(_join_strongest, graph, labels, forest), problem.nodes, 5 * len(graph.costs))
    groups = _labels_of(forest)
    count = int(groups.max()) + 1
    if count == problem.nodes:
        return _labels_of(contract_additively(*problem))
    coarse = _Problem(count, *sum_parallel(count, *_cut_edges(problem, groups)))
    coarse_graph, coarse_labels = adjacency(*coarse), np.empty(count, np.int32)
    coarse_labels[groups] = labels
    if level < _MAX_LEVELS:  # without moves, the groups that can still grow halve at each level
        is_small = level > 0 and 2 * count < problem.nodes
        move_nodes(coarse_graph, coarse_labels, is_thorough=is_small)
    return _regroup(coarse, coarse_graph, coarse_labels, level + 1)[groups]


def _improve(problem: _Problem, graph: Adjacency, labels: np.ndarray) -> tuple[np.ndarray, bool]:
    """Better labels for `labels`, which it uses up; and whether the gain was large."""
    energy = _energy(problem, labels)
    for cycle in range(_MAX_CYCLES):
        move_nodes(graph, labels, is_thorough=True)
        labels = _regroup(problem, graph, labels)
        before, energy = energy, _energy(problem, labels)
        if before - energy <= _LARGE_GAIN * abs(energy):
            return labels, cycle > 0
    return labels, True


def _has_strained_cluster(problem: _Problem, labels: np.ndarray) -> bool:
    """Whether the largest cluster holds much repulsion."""
    sizes = np.bincount(labels)
    if sizes.max() < _MUCH_REPULSION * problem.nodes:
        return False
    is_member = labels == sizes.argmax()
    inside = problem.costs[is_member[problem.ends[:, 0]] & is_member[problem.ends[:, 1]]]
    return -np.minimum(inside, 0).sum() > _MUCH_REPULSION * abs(problem.costs).sum()


def _solve_from_single_nodes(problem: _Problem) -> np.ndarray:
    """Start with each node alone, so that its neighbors vote on where it goes."""
    order = np.random.RandomState(0).permutation(len(problem.costs))  # so ties favor no direction
    shuffled = _Problem(problem.nodes, problem.ends.take(order, axis=0), problem.costs[order])
    graph, labels = adjacency(*shuffled), np.arange(problem.nodes, dtype=np.int32)
    move_nodes(graph, labels, is_thorough=False)
    return _improve(shuffled, graph, _regroup(shuffled, graph, labels))[0]


def _fuse(problem: _Problem, one: np.ndarray, other: np.ndarray) -> np.ndarray:
    """Contract anew, from the groups of nodes that two solutions both keep together."""
    pairs, groups = np.unique(one.astype(np.int64) << 32 | other, return_inverse=True)
    cut_ends, cut_costs = _cut_edges(problem, groups.astype(np.int32))
    return _labels_of(contract_additively(len(pairs), cut_ends, cut_costs))[groups]


def solve_multicut(nodes: int, ends: np.ndarray, costs: np.ndarray) -> np.ndarray:
    """Connected clusters, in the order of their first nodes. Edges may repeat, or be loops."""
    problem = _Problem(nodes, ends.astype(np.int32, order="C"), costs.astype(np.float64))
    graph = adjacency(*problem)
    first, gained_much = _improve(problem, graph, _labels_of(contract_additively(*problem)))
    if not gained_much and not _has_strained_cluster(problem, first):
        return first
    # Among equal or very noisy costs, one cluster grows through others, and moves cannot part them.
    second = _solve_from_single_nodes(problem)
    fused, _ = _improve(problem, graph, _fuse(problem, first, second))
    return min(first, second, fused, key=partial(_energy, problem))
