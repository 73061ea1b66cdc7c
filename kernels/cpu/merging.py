"""One round of GHS: choose the edges to merge along, then contract the graph.

A region's and an edge's statistics are rows of sums, so merging adds rows.
"""

from typing import NamedTuple

import numpy as np

from smalti.kernels.cpu.forest import find, union
from smalti.kernels.jit import kernel, unsigned


class Level(NamedTuple):
    """The graph between two rounds. Regions are in the order of their first superpixels."""

    firsts: np.ndarray  # (regions,) each region's least superpixel
    region_sums: np.ndarray  # (regions, any)
    edges: np.ndarray  # (edges, 2) with i < j, sorted
    edge_sums: np.ndarray  # (edges, any)


@kernel
def _nominate(
    edges: np.ndarray, weights: np.ndarray, lightest: np.ndarray, nominees: np.ndarray
) -> int:
    for region in range(len(lightest)):
        lightest[region] = -1
    for edge in range(len(edges)):
        for side in range(2):
            region = unsigned(edges[edge, side])
            held = lightest[region]
            lighter = (held < 0) | (weights[edge] < weights[unsigned(max(held, 0))])
            lightest[region] = edge if lighter else held
    count = 0
    for edge in range(len(edges)):
        nominees[count] = edge
        one, other = unsigned(edges[edge, 0]), unsigned(edges[edge, 1])
        count += (lightest[one] == edge) | (lightest[other] == edge)
    return count


def nominate(level: Level, weights: np.ndarray) -> np.ndarray:
    """The edges that are some region's lightest, the earlier on a tie. They hold no cycle."""
    nominees = np.empty(len(level.firsts) + 1, np.intp)
    return nominees[
        : _nominate(level.edges, weights, np.empty(len(level.firsts), np.int32), nominees)
    ]


@kernel
def _merge_regions(
    level: Level, chosen: np.ndarray, merges: np.ndarray, forest: np.ndarray, numbers: np.ndarray
) -> None:
    """Unite the chosen edges' ends, and move the merged regions' rows to the front."""
    firsts, sums = level.firsts, level.region_sums
    for region in range(len(firsts)):
        forest[region] = numbers[region] = -1
    for at in range(len(chosen)):
        one, other = level.edges[chosen[at], 0], level.edges[chosen[at], 1]
        merges[at, 0], merges[at, 1] = firsts[one], firsts[other]
        union(forest, one, other)
    count = 0
    for region in range(len(firsts)):
        root = find(forest, region)
        source = sums[region]
        if numbers[root] < 0:
            numbers[root], firsts[count], target = count, firsts[region], sums[count]
            count += 1
            for column in range(len(source)):
                target[column] = source[column]
        else:
            target = sums[numbers[root]]
            for column in range(len(source)):
                target[column] += source[column]
        numbers[region] = numbers[root]


@kernel
def _merge_edges(
    level: Level,
    numbers: np.ndarray,
    cursors: np.ndarray,
    orders: np.ndarray,
    edges: np.ndarray,
    sums: np.ndarray,
) -> int:
    """Renumber the edges' ends, sort them by two counting passes, and add up parallel edges."""
    old, regions = level.edges, cursors.shape[1] - 1
    kept = 0
    for edge in range(len(old)):
        one, other = numbers[unsigned(old[edge, 0])], numbers[unsigned(old[edge, 1])]
        old[edge, 0], old[edge, 1] = min(one, other), max(one, other)
        orders[0, unsigned(kept)] = edge
        kept += one != other
        cursors[0, unsigned(old[edge, 0] + 1)] += one != other
        cursors[1, unsigned(old[edge, 1] + 1)] += one != other
    for side in (1, 0):
        for region in range(regions):
            cursors[side, region + 1] += cursors[side, region]
        for at in range(kept):
            edge = orders[1 - side, at]
            region = unsigned(old[unsigned(edge), side])
            orders[side, unsigned(cursors[side, region])] = edge
            cursors[side, region] += 1
    count, last_one, last_other = 0, -1, -1
    for at in range(kept):
        source = unsigned(orders[0, at])
        one, other = old[source, 0], old[source, 1]
        count += (one != last_one) | (other != last_other)
        last_one, last_other, target = one, other, unsigned(count - 1)
        edges[target, 0], edges[target, 1] = one, other
        for column in range(sums.shape[1]):
            sums[target, column] += level.edge_sums[source, column]
    return count


def contract(level: Level, chosen: np.ndarray, merges: np.ndarray) -> Level:
    """Merge along the `chosen` nominees, and record them in `merges`. `level` is used up."""
    regions = len(level.firsts) - len(chosen)
    forest, numbers = np.empty((2, len(level.firsts)), np.int32)
    _merge_regions(level, chosen, merges, forest, numbers)
    edges, sums = np.empty_like(level.edges), np.zeros(level.edge_sums.shape)
    cursors, orders = np.zeros((2, regions + 1), np.intp), np.empty((2, len(edges)), np.intp)
    count = _merge_edges(level, numbers, cursors, orders, edges, sums)
    return Level(level.firsts[:regions], level.region_sums[:regions], edges[:count], sums[:count])
