"""A multicut of low energy: greedy contraction and local moves, in turns."""

from functools import partial

import numpy as np

from ...core.arrays import as_readonly_contiguous
from ..labels.cpu.union_find import number_sets, union
from ..runtime.jit import kernel, unsigned
from ..runtime.pool import map_ranges
from .additive import contract_additively
from .moves import adjacency, move_nodes

_MAX_TURNS = 8  # two or three are usual; the limit keeps the time near linear on any graph


@kernel
def _join_attracted(
    ends: np.ndarray,
    costs: np.ndarray,
    labels: np.ndarray,
    forest: np.ndarray,
    start: int,
    stop: int,
) -> None:
    for edge in range(start, stop):
        one, other = ends[edge, 0], ends[edge, 1]
        if (labels[unsigned(one)] == labels[unsigned(other)]) & (costs[edge] > 0):
            union(forest, one, other)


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


def _regroup(ends: np.ndarray, costs: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Split each cluster into the parts that attraction holds together, and contract those."""
    forest, work = np.full(len(labels), -1, np.int32), 20 * len(ends)
    map_ranges(partial(_join_attracted, ends, costs, labels, forest), len(ends), work)
    parts = _labels_of(forest)
    cut_ends, cut_costs, count = np.empty_like(ends), np.empty_like(costs), np.zeros(1, np.int64)
    map_ranges(partial(_list_cut, ends, costs, parts, cut_ends, cut_costs, count), len(ends), work)
    joined = contract_additively(parts.max() + 1, cut_ends[: count[0]], cut_costs[: count[0]])
    return _labels_of(joined)[parts]


def solve_multicut(nodes: int, ends: np.ndarray, costs: np.ndarray) -> np.ndarray:
    """Connected clusters, in the order of their first nodes. Edges may repeat, or be loops."""
    ends = as_readonly_contiguous(ends, np.int32)
    costs = as_readonly_contiguous(costs, np.float64)
    labels = _labels_of(contract_additively(nodes, ends, costs))
    graph = adjacency(nodes, ends, costs)
    for turn in range(_MAX_TURNS):
        if not move_nodes(graph, labels, from_every_node=turn == 0):
            break
        labels = _regroup(ends, costs, labels)
    return labels
