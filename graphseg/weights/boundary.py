"""The weight "boundary": the mean of a boundary map along an edge, by exact average linkage."""

from collections.abc import Sequence

import numpy as np

from ..cuts import Dendrogram
from .base import BoundaryRange, MergeStages, Regions, Schedule, Weight

RESCALE = "divide it by the value that stands for 1"


def _probabilities(means: np.ndarray, value_range: BoundaryRange | None) -> np.ndarray:
    """Means of the map as scales from 0 to 1. Refuses a map that is plainly in other units."""
    if value_range is None:
        return np.zeros_like(means)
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
        edges, lengths, means = regions.boundary[:3]
        count = int(regions.labeling.counts[0])
        merges, heights = stages.reducible_linkage(count, edges, means, lengths, False)
        return [Dendrogram(count, merges, _probabilities(heights, regions.boundary_range))]
