"""The weight "color": the distance between two regions' mean colors."""

from ...core.arrays import namespace
from ...core.typing import Array
from ..graph import squared_distances
from .base import Linkage, MergeStages, Regions, Weight, weighted_sums

_DISTANCE_AT_DEFAULT_SCALE = 20.0


def _distances(region_sums: Array, edges: Array, edge_sums: Array) -> Array:
    means = region_sums[:, 1:] / region_sums[:, :1]
    return namespace(means).sqrt(squared_distances(means, edges))


class Color(Weight):
    def linkage(self, stages: MergeStages, regions: Regions) -> Linkage:
        assert regions.image is not None
        unit = regions.image.channel_norm * _DISTANCE_AT_DEFAULT_SCALE
        sums = weighted_sums(regions.graph.area, regions.colors / unit)
        return Linkage(sums, _distances, kernel="color")
