"""The region graphs between two rounds of GHS, and their contraction.

A region keeps the row of its least superpixel, and the rows that it absorbs become zeros. Edges
are kept sorted, with no gaps. Each sum has one thread that owns it, so its order is fixed.
"""

from typing import NamedTuple

import numpy as np
from numba import cuda

from ....core.arrays import namespace
from ....core.typing import DeviceArray
from ...labels.cuda.adjacency import LAST_KEY, LOW_HALF, Edges, count_below, edge_key
from ...labels.cuda.union_find import root_of
from ...runtime.launch import THREADS, helper, lane_items
from .sorting import sort_in_block


class ContractedGraphs(NamedTuple):
    """A row for each image."""

    left: DeviceArray  # edges
    done: DeviceArray  # merges
    thresholds: DeviceArray
    parents: DeviceArray
    region_sums: DeviceArray
    keys: DeviceArray
    edge_sums: DeviceArray
    weights: DeviceArray
    merges: DeviceArray
    heights: DeviceArray
    additive: int  # the first columns of `edge_sums`; the others keep their greatest


class Scratch(NamedTuple):
    keys: DeviceArray  # and `edges`: a list being sorted
    edges: DeviceArray
    edge_sums: DeviceArray
    least_weights: DeviceArray  # as bits
    lightest: DeviceArray
    partial_sums: DeviceArray  # one for each thread


def initial_graphs(
    edges: Edges, region_sums: DeviceArray, edge_sums: DeviceArray, maxima: int = 0
) -> ContractedGraphs:
    """The sums are used up. The last `maxima` columns of `edge_sums` are not sums."""
    xp, (images, regions, _) = namespace(region_sums), region_sums.shape
    return ContractedGraphs(
        xp.asarray(edges.counts.astype(np.int64)),
        xp.zeros(images, np.int64),
        xp.zeros(images),
        xp.tile(xp.arange(regions, dtype=np.int32), (images, 1)),
        xp.ascontiguousarray(region_sums),
        edges.keys.copy(),
        xp.ascontiguousarray(edge_sums),
        xp.zeros(edges.keys.shape),
        xp.zeros((images, regions, 2), np.int32),
        xp.zeros((images, regions)),
        edge_sums.shape[2] - maxima,
    )


def scratch_for(graphs: ContractedGraphs) -> Scratch:
    xp, images = namespace(graphs.keys), len(graphs.keys)
    return Scratch(
        xp.empty(graphs.keys.shape, np.int64),
        xp.empty(graphs.keys.shape, np.int32),
        xp.empty(graphs.edge_sums.shape),
        xp.empty(graphs.parents.shape, np.int64),
        xp.empty(graphs.parents.shape, np.int32),
        xp.empty((images, THREADS), np.int32),
    )


@helper
def move_sum(sums: DeviceArray, region: int, root: int, column: int) -> None:
    if root != region:
        sums[root, column] += sums[region, column]
        sums[region, column] = 0


@helper
def contract_regions(graphs: ContractedGraphs, image: int, first: int, stop: int) -> None:
    """Let a block move the sums of the regions in these merges to their roots."""
    sums = graphs.region_sums[image]
    for column in lane_items(sums.shape[1]):
        for merge in range(first, stop):
            for side in range(2):
                region = graphs.merges[image, merge, side]
                move_sum(sums, region, root_of(graphs.parents[image], region), column)


@helper
def rekey_edges(graphs: ContractedGraphs, scratch: Scratch, image: int, edges: range) -> None:
    """Copy the edges to `scratch`, with their ends moved to their roots."""
    sums, parents = graphs.edge_sums[image], graphs.parents[image]
    for edge in edges:
        key, scratch.edges[image, edge] = graphs.keys[image, edge], edge
        one, other = root_of(parents, key >> 32), root_of(parents, key & LOW_HALF)
        scratch.keys[image, edge] = LAST_KEY if one == other else edge_key(one, other)
        for column in range(sums.shape[1]):
            scratch.edge_sums[image, edge, column] = sums[edge, column]


@helper
def join_parallel(
    graphs: ContractedGraphs,
    scratch: Scratch,
    image: int,
    keys: DeviceArray,
    order: DeviceArray,
    at: int,
    out: int,
) -> None:
    """Write edge `out` from the copies that have the key at `at`. `order` sorted the `keys`."""
    spare, graphs.keys[image, out] = scratch.edge_sums[image], keys[at]
    for column in range(spare.shape[1]):
        joined, parallel = spare[order[at], column], at + 1
        while parallel < len(keys) and keys[parallel] == keys[at]:
            value, parallel = spare[order[parallel], column], parallel + 1
            joined = joined + value if column < graphs.additive else max(joined, value)
        graphs.edge_sums[image, out, column] = joined


@helper
def contract_edges(graphs: ContractedGraphs, scratch: Scratch, image: int, left: int) -> int:
    """Let a block move the edges to their roots, and join parallel ones. Returns their count."""
    keys, order = scratch.keys[image], scratch.edges[image]
    partial_sums = scratch.partial_sums[image]
    rekey_edges(graphs, scratch, image, lane_items(left))
    cuda.syncthreads()
    sort_in_block(keys, order, left)

    kept = count_below(keys, left, LAST_KEY)
    lane, lanes = np.int64(cuda.threadIdx.x), np.int64(cuda.blockDim.x)
    start, stop, found = kept * lane // lanes, kept * (lane + 1) // lanes, 0
    for at in range(start, stop):
        if at == 0 or keys[at] != keys[at - 1]:
            found += 1
    partial_sums[lane] = found
    cuda.syncthreads()
    out, total = 0, 0
    for other_lane in range(lanes):
        out = total if other_lane == lane else out
        total += partial_sums[other_lane]
    for at in range(start, stop):
        if at == 0 or keys[at] != keys[at - 1]:
            join_parallel(graphs, scratch, image, keys[:kept], order, at, out)
            out += 1
    cuda.syncthreads()
    return total
