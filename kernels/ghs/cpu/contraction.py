"""The region graph between two rounds of GHS, and its contraction.

A region's and an edge's statistics are rows of sums, so merging adds rows. Rows never move, and
the lists that name them shrink in place: a round allocates nothing.
"""

from typing import NamedTuple

import numpy as np

from ...labels.cpu.union_find import find
from ...runtime.jit import helper, signed, unsigned

_LOW_HALF = 0xFFFFFFFF
AFTER_ALL = 2**63 - 1
_EdgeList = tuple[np.ndarray, np.ndarray]  # keys, and rows


class ContractedGraph(NamedTuple):
    """Regions are in the order of their least superpixels. Edges have i < j, and are sorted."""

    sizes: np.ndarray  # how many regions and edges are left
    firsts: np.ndarray  # each region's least superpixel, which is its row of `region_sums`
    region_sums: np.ndarray
    edges: np.ndarray
    rows: np.ndarray  # each edge's row of `edge_sums`
    edge_sums: np.ndarray
    added: int  # the columns of `edge_sums` that add up; the rest keep their greatest

    def current(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The regions' sums, the edges, and their sums."""
        regions, edges = self.sizes.tolist()
        region_sums = self.region_sums.take(self.firsts[:regions], axis=0)
        return region_sums, self.edges[:edges], self.edge_sums.take(self.rows[:edges], axis=0)


class Workspace(NamedTuple):
    """Scratch for `contract`."""

    numbers: np.ndarray  # each old region's new number
    absorbed: np.ndarray  # whether it joined a region that comes before it
    grew: np.ndarray  # whether each new region is more than one old one
    cursors: np.ndarray
    keys: np.ndarray  # three lists of edges, as i << 32 | j
    rows: np.ndarray  # and of their rows


def initial_graph(
    edges: np.ndarray, region_sums: np.ndarray, edge_sums: np.ndarray, maxima: int = 0
) -> ContractedGraph:
    """Merging changes the sums in place. The last `maxima` columns of `edge_sums` are not sums."""
    sizes = np.array([len(region_sums), len(edges)])
    firsts, rows = (np.arange(size, dtype=np.int32) for size in sizes.tolist())
    return ContractedGraph(
        sizes, firsts, region_sums, edges.copy(), rows, edge_sums, edge_sums.shape[1] - maxima
    )


def make_workspace(graph: ContractedGraph) -> Workspace:
    lists = 3, len(graph.edges) + 1
    numbers, absorbed, grew, cursors = np.empty((4, len(graph.firsts) + 1), np.int32)
    grew.fill(1)  # nothing is known of any region yet
    return Workspace(
        numbers, absorbed, grew, cursors, np.empty(lists, np.int64), np.empty(lists, np.int32)
    )


@helper
def add_row(sums: np.ndarray, source: int, target: int) -> None:
    for column in range(sums.shape[1]):
        sums[unsigned(target), column] += sums[unsigned(source), column]


@helper
def _join_edges(graph: ContractedGraph, source: int, target: int) -> None:
    sums = graph.edge_sums
    for column in range(graph.added):
        sums[target, column] += sums[source, column]
    for column in range(graph.added, sums.shape[1]):
        sums[target, column] = max(sums[target, column], sums[source, column])


@helper
def _contract_regions(graph: ContractedGraph, forest: np.ndarray, workspace: Workspace) -> None:
    numbers, firsts, count = workspace.numbers, graph.firsts, 0
    for region in range(graph.sizes[0]):
        numbers[region] = -1
    for region in range(graph.sizes[0]):
        root = unsigned(find(forest, region))
        workspace.absorbed[region] = numbers[root] >= 0
        if numbers[root] >= 0:
            add_row(graph.region_sums, firsts[region], firsts[unsigned(numbers[root])])
        else:
            numbers[root], firsts[count] = count, firsts[region]
            workspace.grew[count] = forest[root] != -1
            count += 1
        numbers[region] = numbers[root]
    graph.sizes[0] = count


@helper
def _sort_by_end(workspace: Workspace, shift: int, source: int, count: int, regions: int) -> None:
    """A stable counting pass from list 1 to list 2, or back."""
    cursors, keys, target = workspace.cursors, workspace.keys[source], 3 - source
    for region in range(regions + 1):
        cursors[region] = 0
    for at in range(count):
        cursors[unsigned((keys[at] >> shift & _LOW_HALF) + 1)] += 1
    so_far = 0
    for region in range(regions):
        so_far += cursors[region]
        cursors[region] = so_far
    for at in range(count):
        owner = unsigned(keys[at] >> shift & _LOW_HALF)
        to = unsigned(cursors[owner])
        workspace.keys[target, to], workspace.rows[target, to] = (
            keys[at],
            workspace.rows[source, at],
        )
        cursors[owner] += 1


@helper
def _put_edge(graph: ContractedGraph, at: int, key: int, row: int) -> None:
    edge = unsigned(at)
    graph.edges[edge, 0], graph.edges[edge, 1], graph.rows[edge] = key >> 32, key & _LOW_HALF, row


@helper
def merge_edge_lists(
    graph: ContractedGraph, stayed: _EdgeList, moved: _EdgeList, count: int
) -> int:
    """Write two sorted lists as one from edge `count` on, joining parallel edges. Returns its end.

    They end with the keys `AFTER_ALL`, and one less.
    """
    (keys, rows), (moved_keys, moved_rows), taken, last = stayed, moved, 0, -1
    for at in range(len(moved_keys)):
        key = moved_keys[at]
        while keys[unsigned(taken)] <= key:
            last = keys[unsigned(taken)]
            _put_edge(graph, count, last, rows[unsigned(taken)])
            count, taken = count + 1, taken + 1
        if key == last:
            _join_edges(graph, unsigned(moved_rows[at]), unsigned(graph.rows[unsigned(count - 1)]))
        elif at < len(moved_keys) - 1:
            _put_edge(graph, count, key, moved_rows[at])
            count, last = count + 1, key
    return count


@helper
def _contract_edges(graph: ContractedGraph, workspace: Workspace) -> None:
    """Only the edges of absorbed regions lose their order. They are sorted, and merged back in."""
    keys, rows, stayed, moved = workspace.keys, workspace.rows, 0, 0
    for edge in range(graph.sizes[1]):
        one, other = unsigned(graph.edges[edge, 0]), unsigned(graph.edges[edge, 1])
        moves = workspace.absorbed[one] | workspace.absorbed[other]
        low = min(workspace.numbers[one], workspace.numbers[other])
        high = max(workspace.numbers[one], workspace.numbers[other])
        keys[0, unsigned(stayed)] = keys[1, unsigned(moved)] = np.int64(low) << 32 | high
        rows[0, unsigned(stayed)] = rows[1, unsigned(moved)] = graph.rows[edge]
        stayed, moved = stayed + 1 - moves, moved + (moves & (low != high))
    for source in range(1, 3):
        _sort_by_end(workspace, 32 * (source - 1), source, moved, graph.sizes[0])
    keys[0, stayed], keys[1, moved] = AFTER_ALL, AFTER_ALL - 1
    graph.sizes[1] = merge_edge_lists(
        graph, (keys[0], rows[0]), (keys[1][: moved + 1], rows[1]), signed(0)
    )


@helper
def contract(graph: ContractedGraph, forest: np.ndarray, workspace: Workspace) -> None:
    """Make one region of each set in `forest`, and one edge of parallel ones."""
    _contract_regions(graph, forest, workspace)
    _contract_edges(graph, workspace)
