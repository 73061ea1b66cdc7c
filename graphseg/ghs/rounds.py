"""The rounds of GHS, and the schedule that relaxes their threshold."""

import math
import numbers
from collections.abc import Callable, Sequence

import numpy as np

from smalti.graphseg.arguments import as_numpy, real_number
from smalti.graphseg.ghs.weights import Weighing
from smalti.kernels.cpu.merging import Level, contract, nominate

Schedule = float | Sequence[float]
# From the sorted weights of a round's nominees, the least threshold that the schedule allows.
Relax = Callable[[np.ndarray], float]


def check_schedule(schedule: Schedule) -> Relax:
    if isinstance(schedule, numbers.Real):
        share = real_number(schedule, "schedule", 0, 1)
        return lambda weights: weights[max(math.ceil(share * len(weights)) - 1, 0)]
    steps = as_numpy(schedule, "schedule").astype(float)
    if steps.ndim != 1 or np.isnan(steps).any() or np.any(steps[1:] < steps[:-1]):
        raise ValueError("schedule must be a share from 0 to 1, or a list of rising thresholds")
    steps = np.append(steps, np.inf)
    return lambda weights: steps[steps.searchsorted(weights[0])]


def merge_in_rounds(
    edges: np.ndarray, weighing: Weighing, relax: Relax
) -> tuple[np.ndarray, np.ndarray]:
    """Merge until no edge is left. Returns the merges, as pairs of superpixels, and heights."""
    count = len(weighing.region_sums)
    level = Level(
        np.arange(count, dtype=np.int32), weighing.region_sums, edges.copy(), weighing.edge_sums
    )
    merges, merge_weights = np.empty((count, 2), np.int32), np.empty(count)
    done, threshold = 0, 0.0
    while len(level.edges):
        weights = weighing.weigh(level)
        nominees = nominate(level, weights)
        nominees = nominees[weights[nominees].argsort(stable=True)]
        weights = weights[nominees]
        threshold = max(threshold, relax(weights))
        passed = int(weights.searchsorted(threshold, "right"))
        merge_weights[done : done + passed] = weights[:passed]
        level = contract(level, nominees[:passed], merges[done:])
        done += passed
    heights = merge_weights[:done] / (1 + merge_weights[:done])
    return merges[:done], np.maximum.accumulate(heights)
