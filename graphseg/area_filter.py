"""The area filter behind `min_size`. Its merges are sequential, so it runs on the host."""

import numpy as np

from ..kernels.ghs.cpu.ancestors import lowest_common_ancestors, merge_forest
from ..kernels.labels.cpu.absorption import absorbing_edges
from .cuts import Dendrogram
from .disjoint_set import component_labels


def absorb_small_regions(
    edges: np.ndarray, sizes: np.ndarray, distances: np.ndarray, min_size: int
) -> np.ndarray:
    """Each region's new number, once small ones have joined their neighbors, nearest first."""
    edges = edges[np.argsort(distances, kind="stable")]
    return component_labels(len(sizes), edges[absorbing_edges(edges, sizes, min_size)])


def filter_dendrogram(
    dendrogram: Dendrogram,
    edges: np.ndarray,
    sizes: np.ndarray,
    distances: np.ndarray,
    min_size: int,
) -> tuple[np.ndarray, Dendrogram]:
    """Each superpixel's new number, and the merges that are left, once small ones are absorbed.

    Each merge that takes in a region under `min_size` is made at the start, across its edge with
    the least of `distances`, so regions stay connected.
    """
    n_leaves, merges, heights = dendrogram
    times = lowest_common_ancestors(merge_forest(merges, n_leaves), edges)
    order = np.lexsort((distances, times))
    taken = order[absorbing_edges(edges[order], sizes, min_size)]
    is_left = np.ones(len(merges), bool)
    is_left[times[taken]] = False
    numbers = component_labels(n_leaves, edges[taken])
    return numbers, Dendrogram(int(numbers.max()) + 1, numbers[merges[is_left]], heights[is_left])
