"""Decides on the region graph which basins are one object."""

import numpy as np

from ...disjoint_set import component_labels


def merge_basins(
    depths: np.ndarray, edges: np.ndarray, passes: np.ndarray, neck: float
) -> np.ndarray:
    """Each basin's object, numbered in the order of their first basins.

    `depths` has the deepest point of each basin, and `passes` that of each edge. In each round a
    region joins the neighbor across its deepest pass, unless that pass is a neck: one with no more
    than the share `neck` of the region's own depth.
    """
    objects: np.ndarray = np.arange(len(depths))
    order = np.argsort(-passes, stable=True)
    edges, passes = edges[order], passes[order]
    while len(edges):
        regions, places = np.unique(edges, return_index=True)
        deepest = places // 2
        joins = deepest[passes[deepest] > neck * depths[regions]]
        if not len(joins):
            break
        merged = component_labels(len(depths), edges[joins])
        merged_depths = np.zeros(merged.max() + 1, depths.dtype)
        np.maximum.at(merged_depths, merged, depths)
        objects, depths, edges = merged[objects], merged_depths, merged[edges]
        is_between = edges[:, 0] != edges[:, 1]
        edges, passes = edges[is_between], passes[is_between]
    return objects
