"""Average and complete linkage, by rounds in which all reciprocal nearest neighbors merge.

These linkages are reducible: a merged cluster is no nearer to another than the nearer of its parts
was. So a reciprocal pair merges in the greedy dendrogram too, and at the same height. Once few
pairs are reciprocal, as when one cluster takes in the others, `greedy` does the rest.
"""

from typing import NamedTuple

import numpy as np

from ...core.threads import check_stop
from ..runtime.jit import kernel, unsigned
from .edges import (
    MIN_EDGES,
    MIN_MERGED_SHARE,
    SIZE,
    WEIGHT,
    Dendrogram,
    Edges,
    combine,
    empty_dendrogram,
    stable_order,
)
from .greedy import merge_greedily


class _Clusters(NamedTuple):
    leaves: np.ndarray  # one of each cluster
    least: np.ndarray  # the weight of its lightest edge
    nearest: np.ndarray  # that edge, the earlier on a tie; or -1
    numbers: np.ndarray  # its number after the round
    cursors: np.ndarray


@kernel
def _pair_up(
    edges: Edges, count: int, clusters: _Clusters, nodes: int, out: Dendrogram, done: int
) -> tuple[int, int]:
    """Record reciprocal pairs, and renumber. Returns the clusters with edges, and the merges."""
    (ends, values), (leaves, least, nearest, numbers, _) = edges, clusters
    for node in range(nodes):
        least[node], nearest[node] = np.inf, -1
    for edge in range(count):
        weight = values[edge, WEIGHT]
        for side in range(2):
            node = unsigned(ends[edge, side])
            least[node] = weight if weight < least[node] else least[node]
    for back in range(count):  # with no branch: any other edge goes to the spare last entry
        edge = unsigned(count - 1 - back)
        for side in range(2):
            end = ends[edge, side]
            is_least = values[edge, WEIGHT] == least[unsigned(end)]
            nearest[unsigned(nodes + (end - nodes) * is_least)] = edge
    left = 0
    for node in range(nodes):
        edge = nearest[node]
        if edge < 0:
            continue
        other = ends[unsigned(edge), 0] ^ ends[unsigned(edge), 1] ^ node
        if other < node and nearest[unsigned(other)] == edge:
            numbers[node] = numbers[unsigned(other)]
            out.merges[done, 0], out.merges[done, 1] = leaves[numbers[node]], leaves[node]
            out.heights[done], done = least[node], done + 1
        else:
            numbers[node], leaves[left], left = left, leaves[node], left + 1
    return left, done


@kernel
def _contract(
    edges: Edges, count: int, clusters: _Clusters, nodes: int, spare: Edges, is_complete: bool
) -> int:
    """Move the ends to their new numbers, and combine parallel edges. Returns how many are left."""
    (ends, values), numbers, cursors, places = (
        edges,
        clusters.numbers,
        clusters.cursors,
        clusters.nearest,
    )
    for node in range(nodes + 1):
        cursors[node] = 0
    for edge in range(count):
        one, other = numbers[unsigned(ends[edge, 0])], numbers[unsigned(ends[edge, 1])]
        ends[edge, 0], ends[edge, 1] = min(one, other), max(one, other)
        cursors[unsigned(min(one, other) + 1)] += 1
    for node in range(nodes):
        cursors[node + 1] += cursors[node]
        places[node] = -1
    for edge in range(count):
        low = unsigned(ends[edge, 0])
        to = unsigned(cursors[low])
        spare.ends[to, 0], spare.ends[to, 1] = ends[edge, 0], ends[edge, 1]
        spare.values[to, WEIGHT], spare.values[to, SIZE] = values[edge, WEIGHT], values[edge, SIZE]
        cursors[low] += 1
    kept, first, previous = 0, 0, -1
    for edge in range(count):
        low, high = spare.ends[edge, 0], spare.ends[edge, 1]
        weight, size = spare.values[edge, WEIGHT], spare.values[edge, SIZE]
        first, previous = kept if low != previous else first, low
        place = places[unsigned(high)]
        if place >= first:
            combine(values, unsigned(place), weight, size, is_complete)
        else:
            to = unsigned(kept)
            ends[to, 0], ends[to, 1], values[to, WEIGHT], values[to, SIZE] = low, high, weight, size
            places[unsigned(high)] = kept if low != high else -1
            kept += low != high
    return kept


def reducible_linkage(
    nodes: int, ends: np.ndarray, weights: np.ndarray, sizes: np.ndarray | float, is_complete: bool
) -> Dendrogram:
    """The greedy dendrogram of finite weights, by height. Edges may repeat, or be loops."""
    edges = Edges(ends.astype(np.int32, order="C"), np.empty((len(ends), 2)))
    edges.values[:, WEIGHT], edges.values[:, SIZE] = weights, sizes
    spare, out, done = Edges(*map(np.empty_like, edges)), empty_dendrogram(nodes), 0
    leaves, numbers = np.arange(nodes, dtype=np.int32), np.arange(nodes, dtype=np.int32)
    clusters = _Clusters(
        leaves,
        np.empty(nodes),
        np.empty(nodes + 1, np.int32),
        numbers,
        np.empty(nodes + 1, np.int32),
    )
    count = _contract(edges, len(ends), clusters, nodes, spare, is_complete)
    while count > MIN_EDGES:
        check_stop()
        before, (nodes, done) = done, _pair_up(edges, count, clusters, nodes, out, done)
        count = _contract(edges, count, clusters, nodes, spare, is_complete)
        if done - before < MIN_MERGED_SHARE * nodes:
            break
    del spare, clusters, numbers
    if count:
        rest = Edges(edges.ends[:count], edges.values[:count])
        done = merge_greedily(rest, leaves[:nodes], is_complete, out, done)
    order = stable_order(out.heights[:done])  # a cluster comes before its parent
    return Dendrogram(out.merges.take(order, axis=0), out.heights[order])
