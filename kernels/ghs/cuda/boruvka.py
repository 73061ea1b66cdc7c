"""The Borůvka rounds of GHS.

One block of threads takes an image through many rounds, so the host does not wait between them.
Every branch around a barrier is on a value that the whole block agrees on. While a graph is too
large for one block, `wide_round` takes its rounds, with the same result.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
from numba import cuda

from ....core.arrays import namespace
from ....core.devices import asnumpy
from ....core.typing import DeviceArray
from ...runtime.launch import block_items, kernel, lane_items, launch_blocks
from .choices import STEPS, Rule, is_candidate, merge_lightest, steps_for, take_step, weight_bits
from .contraction import ContractedGraphs, Scratch, contract_edges, contract_regions, scratch_for
from .cues import Weigher
from .sorting import sort_in_block
from .wide import wide_round

# A launch takes at most this many edges through a round, added over its rounds. That keeps it
# short enough for Ctrl-C and for a display's watchdog, and lets a photograph finish in one.
_EDGE_ROUNDS_PER_LAUNCH = 2**19
_EDGES_PER_BLOCK = 2**14  # times the images, since their blocks run side by side


@partial(kernel, resident=3)  # it mostly waits at barriers, and would take a multiprocessor alone
def _rounds(
    candidates: DeviceArray,
    rule: Rule,
    rounds: int,
    most_edges: int,
    graphs: ContractedGraphs,
    scratch: Scratch,
    weigher: Weigher,
) -> None:
    lane, lanes = np.int64(cuda.threadIdx.x), np.int64(cuda.blockDim.x)
    for image in block_items(len(graphs.left)):
        left, done, threshold = graphs.left[image], graphs.done[image], graphs.thresholds[image]
        bits, order = scratch.keys[image], scratch.edges[image]
        regions = lane_items(graphs.parents.shape[1])
        for _ in range(rounds):
            if left == 0 or left > most_edges:
                break
            if lane == 0:
                candidates[image] = 0
            for step in range(STEPS):
                if rule.steps >> step & 1:
                    take_step(step, graphs, scratch, weigher, image, regions, lane_items(left))
                    cuda.syncthreads()
            for edge in lane_items(left):
                if is_candidate(graphs, scratch, image, edge):
                    place = cuda.atomic.add(candidates, image, np.int32(1))
                    bits[place], order[place] = weight_bits(graphs.weights[image, edge]), edge
            cuda.syncthreads()
            count = np.int64(candidates[image])
            sort_in_block(bits, order, count)
            taken, threshold = merge_lightest(
                graphs, rule, image, bits[:count], order, done, threshold, lane, lanes
            )
            cuda.syncthreads()
            contract_regions(graphs, image, done, done + taken)
            left, done = contract_edges(graphs, scratch, image, left), done + taken
        cuda.syncthreads()  # with no round, a thread might not have read these yet
        if lane == 0:
            graphs.left[image], graphs.done[image], graphs.thresholds[image] = left, done, threshold


def merge_all(
    graphs: ContractedGraphs,
    weigher: Weigher,
    share: float,
    steps: np.ndarray,
    mutual: bool = False,
    before_round: Callable[[ContractedGraphs], None] | None = None,
) -> None:
    """Merge until no edge is left, filling in `graphs.merges`, `heights` and `done`.

    With a weigher of the kind GIVEN, `before_round` writes the weights: finite, and with no sign.
    """
    xp, scratch, images = namespace(graphs.keys), scratch_for(graphs), len(graphs.left)
    rule = Rule(
        xp.asarray(np.append(-1.0, steps)), float(share), mutual, steps_for(weigher, mutual)
    )
    candidates, most = xp.empty(images, np.int32), _EDGES_PER_BLOCK * images
    while (left := asnumpy(graphs.left)).any():
        if before_round:
            before_round(graphs)
        if largest := int(left[left <= most].max(initial=0)):
            rounds = 1 if before_round else max(_EDGE_ROUNDS_PER_LAUNCH // largest, 1)
            launch_blocks(_rounds, images, candidates, rule, rounds, most, graphs, scratch, weigher)
        for image in np.flatnonzero(left > most).tolist():
            wide_round(graphs, scratch, weigher, rule, image, int(left[image]))
