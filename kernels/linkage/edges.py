"""The graph that average and complete linkage contract, and how its parallel edges combine."""

from typing import NamedTuple

import numpy as np

from ..runtime.jit import helper

WEIGHT, SIZE = range(2)  # the columns of an edge's values
# When the rounds give way to a heap: on both devices alike, so that ties go the same way.
MIN_EDGES = 1000  # for a round to be worth its calls
MIN_MERGED_SHARE = 1 / 16  # of the clusters in a round; below that, a heap is quicker


class Edges(NamedTuple):
    ends: np.ndarray  # (edges, 2) int32
    values: np.ndarray  # (edges, 2) float64


class Dendrogram(NamedTuple):
    merges: np.ndarray  # (merges, 2): a leaf of each of the two clusters
    heights: np.ndarray


def empty_dendrogram(nodes: int) -> Dendrogram:
    return Dendrogram(np.empty((nodes, 2), np.int32), np.empty(nodes))


@helper
def combine(values: np.ndarray, edge: int, weight: float, size: float, is_complete: bool) -> None:
    """Join a parallel edge to `edge`. Rounding never takes a mean below the lesser weight."""
    held, total = values[edge, WEIGHT], values[edge, SIZE] + size
    mean = held * (values[edge, SIZE] / total) + weight * (size / total)
    greater = max(held, weight)
    values[edge, WEIGHT] = greater if is_complete else min(max(mean, min(held, weight)), greater)
    values[edge, SIZE] = total


def stable_order(weights: np.ndarray) -> np.ndarray:
    """A stable `argsort`, by way of NumPy's vectorized sorts, which are not stable."""
    order = weights.argsort()
    ordered = weights[order]
    if (is_new := ordered[1:] != ordered[:-1]).all():
        return order
    ranks = np.concatenate([[0], is_new.cumsum()]) << 32 | order
    ranks.sort()
    return ranks & 0xFFFFFFFF
