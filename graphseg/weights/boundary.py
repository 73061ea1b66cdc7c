"""The weight "boundary": the mean of a boundary map along an edge, by exact average linkage."""

from collections.abc import Sequence

import numpy as np

from ...core.devices import asnumpy
from ...kernels.morphology.cpu.relief import merge_reliefs, weakest_edges
from ..cuts import Dendrogram
from .base import BoundaryRange, MergeStages, Regions, Schedule, Weight

RESCALE = "divide it by the value that stands for 1"


def _probabilities(means: np.ndarray, value_range: BoundaryRange) -> np.ndarray:
    """Means of the map as scales from 0 to 1. Refuses a map that is plainly in other units."""
    low, high, is_given = value_range
    scales = (means / 2 - low / 2) / (high / 2 - low / 2)
    if not is_given and ((scales < -1) | (scales > 2)).any():
        raise ValueError(
            f"the boundary map runs from {means.min():g} to {means.max():g}, but a scale is a "
            f"probability from {low:g} to {high:g}; {RESCALE}"
        )
    return scales.clip(0, 1)


class Boundary(Weight):
    n_segments = 64
    region_size = 8
    schedule = None
    reads_pixels = False
    reads_boundary = True

    def merge(
        self, stages: MergeStages, regions: Regions, schedule: Schedule | None
    ) -> Sequence[Dendrogram]:
        assert regions.boundary_range is not None
        edges, lengths, means = regions.boundary[:3]
        count = int(regions.labeling.counts[0])
        merges, heights = stages.reducible_linkage(count, edges, means, lengths, False)
        scales = _probabilities(heights, regions.boundary_range)
        if regions.boundary_sums is None:
            return [Dendrogram(count, merges, scales)]
        # A basin in a thick membrane or an organelle has high edges, but it is high inside too.
        low, high, _ = regions.boundary_range
        top = float(heights.max(initial=high))
        areas, sums = regions.boundary_sums
        reliefs = merge_reliefs(merges, heights, areas, sums, float(low), top)
        order = reliefs.argsort(stable=True)
        links = weakest_edges(merges, count, asnumpy(edges), asnumpy(means))
        return [Dendrogram(count, links[order], reliefs[order])]
