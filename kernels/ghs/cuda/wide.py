"""One round of GHS on a large graph, with the whole GPU: a launch for each step, and CuPy's sorts.

Those are stable, so ties and the order of each sum are those of a block's round.
"""

import numpy as np
from numba import cuda

from ....core.arrays import namespace
from ....core.devices import asnumpy
from ....core.typing import DeviceArray
from ...labels.cuda.adjacency import LAST_KEY, count_below
from ...labels.cuda.union_find import root_of
from ...runtime.launch import divide, kernel, launch, thread_items
from .choices import STEPS, Rule, is_candidate, merge_lightest, take_step, weight_bits
from .contraction import ContractedGraphs, Scratch, join_parallel, move_sum, rekey_edges
from .cues import Weigher


@kernel
def _step(
    bits: DeviceArray,
    step: int,
    graphs: ContractedGraphs,
    scratch: Scratch,
    weigher: Weigher,
    image: int,
) -> None:
    """One more than `take_step` knows writes each edge's `bits`, if it is a candidate."""
    regions, edges = thread_items(graphs.parents.shape[1]), thread_items(len(bits))
    if step < STEPS:
        take_step(step, graphs, scratch, weigher, image, regions, edges)
        return
    for edge in edges:
        is_listed = is_candidate(graphs, scratch, image, edge)
        bits[edge] = weight_bits(graphs.weights[image, edge]) if is_listed else LAST_KEY


@kernel
def _merge(
    bits: DeviceArray,
    order: DeviceArray,
    graphs: ContractedGraphs,
    rule: Rule,
    image: int,
    out: DeviceArray,
) -> None:
    """`out` gets the merges so far and the threshold, which other threads may still be reading."""
    thread, threads = np.int64(cuda.grid(1)), np.int64(cuda.gridsize(1))
    listed, done = bits[: count_below(bits, len(bits), LAST_KEY)], graphs.done[image]
    taken, threshold = merge_lightest(
        graphs, rule, image, listed, order, done, graphs.thresholds[image], thread, threads
    )
    if thread == 0:
        out[0], out[1], out[2] = done, done + taken, threshold


@kernel
def _find_ends(
    regions: DeviceArray,
    roots: DeviceArray,
    graphs: ContractedGraphs,
    scratch: Scratch,
    image: int,
    left: int,
) -> None:
    """The roots of the `regions` that have just merged, and of the edges."""
    for at in thread_items(len(regions)):
        roots[at] = root_of(graphs.parents[image], regions[at])
    rekey_edges(graphs, scratch, image, thread_items(left))


@kernel
def _join_regions(
    regions: DeviceArray, roots: DeviceArray, order: DeviceArray, sums: DeviceArray
) -> None:
    for item in thread_items(len(order) * sums.shape[1]):
        at, column = divide(item, sums.shape[1])
        root = roots[order[at]]
        if at == 0 or roots[order[at - 1]] != root:
            while at < len(order) and roots[order[at]] == root:
                move_sum(sums, regions[order[at]], root, column)
                at += 1


@kernel
def _join_edges(
    keys: DeviceArray,
    order: DeviceArray,
    changes: DeviceArray,
    graphs: ContractedGraphs,
    scratch: Scratch,
    image: int,
) -> None:
    """`changes` counts the sorted `keys` that differ from the one before, from the second on."""
    for at in thread_items(len(keys)):
        out = changes[at - 1] if at else 0
        if keys[at] != LAST_KEY and (at == 0 or keys[at] != keys[at - 1]):
            join_parallel(graphs, scratch, image, keys, order, at, out)
        if at == len(keys) - 1:
            graphs.left[image] = out + (keys[at] != LAST_KEY)


def wide_round(
    graphs: ContractedGraphs, scratch: Scratch, weigher: Weigher, rule: Rule, image: int, left: int
) -> None:
    """Take one image, which has `left` edges and at least two, through a round."""
    xp, keys = namespace(graphs.keys), scratch.keys[image, :left]
    for step in range(STEPS + 1):
        if step == STEPS or rule.steps >> step & 1:
            launch(_step, left, keys, step, graphs, scratch, weigher, image)
    order, out = xp.argsort(keys), xp.empty(3)
    launch(_merge, left, keys.take(order), order, graphs, rule, image, out)
    first, stop, graphs.thresholds[image] = asnumpy(out).tolist()
    graphs.done[image] = int(stop)

    regions = graphs.merges[image, int(first) : int(stop)].reshape(-1)
    roots, sums = xp.empty(len(regions), np.int32), graphs.region_sums[image]
    launch(_find_ends, left, regions, roots, graphs, scratch, image, left)
    launch(_join_regions, len(regions) * sums.shape[1], regions, roots, xp.argsort(roots), sums)
    keys = keys.take(order := xp.argsort(keys))
    changes = (keys[1:] != keys[:-1]).cumsum(dtype=np.int64)
    launch(_join_edges, left, keys, order, changes, graphs, scratch, image)
