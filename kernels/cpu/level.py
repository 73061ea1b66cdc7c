"""The region graph between two rounds of GHS, and its contraction.

A region's and an edge's statistics are rows of sums, so merging adds rows. The arrays keep their
first size, and the graph shrinks within them: a round allocates nothing.
"""

from typing import NamedTuple

import numpy as np

from smalti.kernels.cpu.forest import find
from smalti.kernels.jit import helper, unsigned


class Level(NamedTuple):
    """Regions are in the order of their least superpixels. Edges have i < j, and are sorted."""

    sizes: np.ndarray  # how many regions and edges are left
    firsts: np.ndarray  # each region's least superpixel
    region_sums: np.ndarray
    edges: np.ndarray
    edge_sums: np.ndarray

    def current(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The rows in use of `region_sums`, `edges` and `edge_sums`."""
        regions, edges = self.sizes.tolist()
        return self.region_sums[:regions], self.edges[:edges], self.edge_sums[:edges]


def first_level(edges: np.ndarray, region_sums: np.ndarray, edge_sums: np.ndarray) -> Level:
    """A level with copies of the arrays."""
    sizes, firsts = (
        np.array([len(region_sums), len(edges)]),
        np.arange(len(region_sums), dtype=np.int32),
    )
    return Level(sizes, firsts, region_sums.copy(), edges.copy(), edge_sums.copy())


@helper
def contract_regions(level: Level, forest: np.ndarray, numbers: np.ndarray) -> None:
    """Make one region of each set in `forest`, and write each old region's new number."""
    sums, count = level.region_sums, 0
    for region in range(level.sizes[0]):
        numbers[region] = -1
    for region in range(level.sizes[0]):
        root = unsigned(find(forest, region))
        is_first = numbers[root] < 0
        if is_first:
            numbers[root], level.firsts[count] = count, level.firsts[region]
            count += 1
        numbers[region] = numbers[root]
        source, target = sums[region], sums[unsigned(numbers[root])]
        if is_first:
            for column in range(len(source)):
                target[column] = source[column]
        else:
            for column in range(len(source)):
                target[column] += source[column]
    level.sizes[0] = count


@helper
def contract_edges(
    level: Level,
    numbers: np.ndarray,
    cursors: np.ndarray,
    ends: np.ndarray,
    orders: np.ndarray,
    spare: np.ndarray,
) -> None:
    """Renumber the edges' ends, sort them by two counting passes, and add up parallel edges."""
    regions, columns, kept = level.sizes[0], level.edge_sums.shape[1], 0
    for region in range(regions + 1):
        cursors[0, region] = cursors[1, region] = 0
    for edge in range(level.sizes[1]):
        one, other = (
            numbers[unsigned(level.edges[edge, 0])],
            numbers[unsigned(level.edges[edge, 1])],
        )
        low, high, at = min(one, other), max(one, other), unsigned(kept)
        ends[0, at], ends[1, at], orders[0, at] = low, high, kept
        for column in range(columns):
            spare[at, column] = level.edge_sums[edge, column]
        kept += low != high
        cursors[0, unsigned(low + 1)] += low != high
        cursors[1, unsigned(high + 1)] += low != high
    for side in range(1, -1, -1):
        cursor, end, source, target = cursors[side], ends[side], orders[1 - side], orders[side]
        for region in range(regions):
            cursor[region + 1] += cursor[region]
        for position in range(kept):
            owner = unsigned(end[unsigned(source[position])])
            target[unsigned(cursor[owner])] = source[position]
            cursor[owner] += 1
    count, last_low, last_high = 0, -1, -1
    for position in range(kept):
        at = unsigned(orders[0, position])
        is_new = (ends[0, at] != last_low) | (ends[1, at] != last_high)
        count, last_low, last_high = count + is_new, ends[0, at], ends[1, at]
        out = unsigned(count - 1)
        level.edges[out, 0], level.edges[out, 1] = last_low, last_high
        for column in range(columns):
            so_far = level.edge_sums[out, column]
            level.edge_sums[out, column] = spare[at, column] + (0.0 if is_new else so_far)
    level.sizes[1] = count
