"""Which edges merge in a round of GHS, with the CPU's ties and order.

A round is a series of steps, in each of which every thread takes its share of the regions or the
edges. A barrier or a new launch lies between two steps.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numba import cuda

from ....core.typing import DeviceArray
from ...labels.cuda.adjacency import LAST_KEY, LOW_HALF, count_below
from ...labels.cuda.union_find import unite
from ...runtime.jit import signed
from ...runtime.launch import helper
from ..spec import FAR_LARGER
from .contraction import ContractedGraphs, Scratch
from .cues import BY_CUES, Weigher, add_perimeters, take_roots, weigh

_CLEAR, _PERIMETERS, _WEIGH, _KEEP_MUTUAL, _CLEAR_AGAIN, _FIND_LEAST, _FIND_LIGHTEST = range(7)
STEPS = 7


class Rule(NamedTuple):
    thresholds: DeviceArray  # rising, after a first of -1
    share: float
    mutual: bool
    steps: int  # a bit for each that a round needs


def steps_for(weigher: Weigher, mutual: bool) -> int:
    needed = [_CLEAR, _WEIGH, _FIND_LIGHTEST, *[_PERIMETERS] * (weigher.kind == BY_CUES)]
    return sum(1 << step for step in needed + [_KEEP_MUTUAL, _CLEAR_AGAIN, _FIND_LEAST] * mutual)


@helper
def weight_bits(weight: float) -> Any:
    """The bits of floats that are not negative sort as the floats do."""
    return np.float64(weight).view(np.int64)


@helper
def _keep_mutual(graphs: ContractedGraphs, least: DeviceArray, image: int, edge: int) -> None:
    """As the CPU's `keep_mutual`."""
    one, other = graphs.keys[image, edge] >> 32, graphs.keys[image, edge] & LOW_HALF
    bits, sums = weight_bits(graphs.weights[image, edge]), graphs.region_sums[image]
    for_one = bits == least[one] or sums[one, 0] >= FAR_LARGER * sums[other, 0]
    for_other = bits == least[other] or sums[other, 0] >= FAR_LARGER * sums[one, 0]
    if not (for_one and for_other):
        graphs.weights[image, edge] = math.inf


@helper
def take_step(
    step: int,
    graphs: ContractedGraphs,
    scratch: Scratch,
    weigher: Weigher,
    image: int,
    regions: range,
    edges: range,
) -> None:
    """After the last, `scratch.lightest` holds each region's lightest edge."""
    keys, weights = graphs.keys[image], graphs.weights[image]
    least, lightest = scratch.least_weights[image], scratch.lightest[image]
    if step in (_CLEAR, _CLEAR_AGAIN):
        for region in regions:
            least[region], lightest[region] = LAST_KEY, len(keys)
        if step == _CLEAR and weigher.kind == BY_CUES:
            take_roots(graphs, weigher, image, regions)
    elif step == _PERIMETERS:
        add_perimeters(graphs, weigher, image, edges)
    elif step == _KEEP_MUTUAL:
        for edge in edges:
            _keep_mutual(graphs, least, image, edge)
    else:
        if step == _WEIGH:
            weigh(graphs, weigher, image, edges)
        for edge in edges:
            for region in (keys[edge] >> 32, keys[edge] & LOW_HALF):
                if step != _FIND_LIGHTEST:
                    cuda.atomic.min(least, region, weight_bits(weights[edge]))
                elif least[region] == weight_bits(weights[edge]):
                    cuda.atomic.min(lightest, region, np.int32(edge))


@helper
def is_candidate(graphs: ContractedGraphs, scratch: Scratch, image: int, edge: int) -> bool:
    key, lightest = graphs.keys[image, edge], scratch.lightest[image]
    return lightest[key >> 32] == edge or lightest[key & LOW_HALF] == edge


@helper
def _scheduled(
    weights: DeviceArray,
    bits: DeviceArray,
    order: DeviceArray,
    count: int,
    share: float,
    steps: Any,
    passed: float,
) -> float:
    """The least threshold that the schedule asks of this round's candidates, past `passed`."""
    lightest, owed = weights[order[0]], max(signed(math.ceil(share * count)), 1)
    if lightest < 1:
        owed = min(owed, count_below(bits, count, weight_bits(1.0)))
    threshold = weights[order[owed - 1]]
    for step in range(len(steps)):
        if steps[step] >= lightest and steps[step] > passed:
            return max(threshold, abs(steps[step]))  # the bits of -0.0 would sort first
    return threshold


@helper
def merge_lightest(
    graphs: ContractedGraphs,
    rule: Rule,
    image: int,
    bits: DeviceArray,
    order: DeviceArray,
    done: int,
    threshold: float,
    thread: int,
    threads: int,
) -> tuple[Any, Any]:
    """Unite the sorted candidates that pass. Returns how many do, and the new `threshold`."""
    weights, count = graphs.weights[image], len(bits)
    floor, passed = (threshold, threshold) if rule.mutual else (0.0, -1.0)
    scheduled = _scheduled(weights, bits, order, count, rule.share, rule.thresholds, passed)
    risen = max(threshold, scheduled)
    taken = count_below(bits, count, weight_bits(risen) + 1)
    for rank in range(thread, taken, threads):
        key, merge = graphs.keys[image, order[rank]], graphs.merges[image, done + rank]
        merge[0], merge[1] = key >> 32, key & LOW_HALF
        unite(graphs.parents[image], merge[0], merge[1])
    if thread == 0:
        height = graphs.heights[image, done - 1] if done else 0.0
        for rank in range(taken):  # `bits` lie in order, where each weight would miss the cache
            weight = max(np.int64(bits[rank]).view(np.float64), floor)
            height = max(height, weight / (1 + weight))
            graphs.heights[image, done + rank] = height
    return taken, risen
