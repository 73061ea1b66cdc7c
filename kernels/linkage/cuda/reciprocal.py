"""Average and complete linkage on a GPU, by the CPU's rounds of reciprocal nearest neighbors.

Edges keep the CPU's order, so ties go the same way. Where the CPU turns to a heap, which takes one
merge at a time, the edges that are left go to the host.
"""

from typing import NamedTuple

import numpy as np
from numba import cuda

from ....core.arrays import namespace
from ....core.devices import asnumpy
from ....core.typing import DeviceArray
from ...labels.cuda.adjacency import LAST_KEY, edge_key
from ...runtime.launch import helper, i32, kernel, launch_indices, thread_indices
from ..edges import (
    MIN_EDGES,
    MIN_MERGED_SHARE,
    SIZE,
    WEIGHT,
    Dendrogram,
    Edges,
    combine,
    stable_order,
)
from ..greedy import merge_greedily

_NO_EDGE = 2**31 - 1
_KEPT, _ABSORBED = range(2)

_combine = helper(combine.py_func)


class _Clusters(NamedTuple):
    leaves: DeviceArray  # one of each cluster
    least: DeviceArray  # the weight of its lightest edge
    nearest: DeviceArray  # that edge, the earlier on a tie


@kernel
def _renumber_ends(ends: DeviceArray, numbers: DeviceArray, keys: DeviceArray) -> None:
    for edge in thread_indices(len(ends)):
        one, other = numbers[ends[edge, 0]], numbers[ends[edge, 1]]
        ends[edge, 0], ends[edge, 1] = min(one, other), max(one, other)
        keys[edge] = LAST_KEY if one == other else edge_key(one, other)


@kernel
def _combine_parallel(
    keys: DeviceArray,
    order: DeviceArray,
    values: DeviceArray,
    is_complete: bool,
    ranks: DeviceArray,
) -> None:
    """The first of parallel edges takes in the others. `ranks` sorts it by its lesser end."""
    for at in thread_indices(len(order)):
        edge, following = order[at], at + 1
        key, ranks[edge] = keys[edge], LAST_KEY
        if key == LAST_KEY or (at > 0 and keys[order[at - 1]] == key):
            continue
        ranks[edge] = key >> 32
        while following < len(order) and keys[order[following]] == key:
            other, following = order[following], following + 1
            _combine(values, edge, values[other, WEIGHT], values[other, SIZE], is_complete)


def _contract(edges: Edges, numbers: DeviceArray, is_complete: bool) -> Edges:
    """Move the ends to their new numbers, and combine parallel edges. `edges` is used up."""
    xp, count = namespace(numbers), len(edges.ends)
    keys, ranks = xp.empty(count, np.int64), xp.empty(count, np.int64)
    launch_indices(_renumber_ends, count, edges.ends, numbers, keys)
    order = xp.argsort(keys)
    launch_indices(_combine_parallel, count, keys, order, edges.values, is_complete, ranks)
    kept = xp.argsort(ranks)[: int((ranks != LAST_KEY).sum())]
    return Edges(*(rows.take(kept, axis=0) for rows in edges))


@kernel
def _find_nearest(
    ends: DeviceArray, values: DeviceArray, clusters: _Clusters, knows_least: bool
) -> None:
    for edge in thread_indices(len(ends)):
        for node in (ends[edge, 0], ends[edge, 1]):
            if not knows_least:
                cuda.atomic.min(clusters.least, node, values[edge, WEIGHT])
            elif clusters.least[node] == values[edge, WEIGHT]:
                cuda.atomic.min(clusters.nearest, node, i32(edge))


@kernel
def _classify(ends: DeviceArray, nearest: DeviceArray, fates: DeviceArray) -> None:
    """The greater of a reciprocal pair is absorbed. A cluster with no edge is not kept either."""
    for node in thread_indices(len(nearest)):
        edge = nearest[node]
        if edge != _NO_EDGE:
            is_absorbed = ends[edge, 1] == node and nearest[ends[edge, 0]] == edge
            fates[_ABSORBED if is_absorbed else _KEPT, node] = True


@kernel
def _pair_up(
    ends: DeviceArray,
    clusters: _Clusters,
    fates: DeviceArray,
    so_far: DeviceArray,
    numbers: DeviceArray,
    leaves: DeviceArray,
    out: Dendrogram,
) -> None:
    for node in thread_indices(len(numbers)):
        if fates[_KEPT, node]:
            numbers[node] = so_far[_KEPT, node] - 1
            leaves[numbers[node]] = clusters.leaves[node]
        elif fates[_ABSORBED, node]:
            other, merge = ends[clusters.nearest[node], 0], so_far[_ABSORBED, node] - 1
            numbers[node], out.heights[merge] = so_far[_KEPT, other] - 1, clusters.least[node]
            out.merges[merge, 0] = clusters.leaves[other]
            out.merges[merge, 1] = clusters.leaves[node]


def _round(
    edges: Edges, leaves: DeviceArray, out: Dendrogram
) -> tuple[DeviceArray, DeviceArray, int]:
    """Add the reciprocal pairs to `out`. Returns the new numbers, leaves, and merges' count."""
    xp, nodes = namespace(leaves), len(leaves)
    clusters = _Clusters(leaves, xp.full(nodes, np.inf), xp.full(nodes, _NO_EDGE, np.int32))
    for knows_least in (False, True):
        launch_indices(_find_nearest, len(edges.ends), *edges, clusters, knows_least)
    launch_indices(
        _classify, nodes, edges.ends, clusters.nearest, fates := xp.zeros((2, nodes), bool)
    )
    so_far = fates.cumsum(axis=1, dtype=np.int32)
    kept, merged = asnumpy(so_far[:, -1]).tolist()
    renamed = xp.empty(nodes, np.int32), xp.empty(kept, np.int32)
    launch_indices(_pair_up, nodes, edges.ends, clusters, fates, so_far, *renamed, out)
    return *renamed, merged


def reducible_linkage(
    nodes: int,
    ends: DeviceArray,
    weights: DeviceArray,
    sizes: DeviceArray | float,
    is_complete: bool,
) -> Dendrogram:
    """The greedy dendrogram of finite weights, by height and on the host."""
    xp, done = namespace(ends), 0
    edges = Edges(ends.astype(np.int32, order="C"), xp.empty((len(ends), 2)))
    edges.values[:, WEIGHT], edges.values[:, SIZE] = weights, sizes
    out = Dendrogram(xp.zeros((nodes, 2), np.int32), xp.zeros(nodes))
    leaves = xp.arange(nodes, dtype=np.int32)
    edges = _contract(edges, leaves, is_complete) if len(ends) else edges
    while len(edges.ends) > MIN_EDGES:
        numbers, leaves, merged = _round(edges, leaves, Dendrogram(*(rows[done:] for rows in out)))
        edges, done = _contract(edges, numbers, is_complete), done + merged
        if merged < MIN_MERGED_SHARE * len(leaves):
            break
    out = Dendrogram(*map(asnumpy, out))
    if len(edges.ends):
        done = merge_greedily(Edges(*map(asnumpy, edges)), asnumpy(leaves), is_complete, out, done)
    order = stable_order(out.heights[:done])  # a cluster comes before its parent
    return Dendrogram(out.merges[order], out.heights[order])
