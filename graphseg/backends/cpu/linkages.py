"""How unlike two neighbouring regions are. A weight of 1 merges at scale 0.5."""

from typing import NamedTuple

import numpy as np

from ....core.arrays import check_array
from ....kernels.ghs.cpu.boruvka import Weigh
from ....kernels.ghs.cpu.contraction import ContractedGraph
from ....kernels.labels.cpu.boundaries import BoundaryStatistics
from ...ghs.custom import boundary_sums, check_weights, graph_of_sums
from ...ghs.defaults import COLOR_DISTANCE_AT_HALF_SCALE
from ...ghs.ward import ward_unit
from ...options import WeightFunction
from ...types import RegionGraph, squared_gaps
from .oversegmentation import Oversegmentation


class Linkage(NamedTuple):
    """Sums that merging keeps up to date, and the function that turns them into edge weights."""

    region_sums: np.ndarray
    edge_sums: np.ndarray
    weigh: Weigh
    maxima: int = 0  # the last columns of `edge_sums` that keep their greatest


def _area_weighted(graph: RegionGraph, *means: np.ndarray) -> np.ndarray:
    return np.column_stack([np.ones(graph.n_regions), *means]) * graph.area[:, None]


def by_color(base: Oversegmentation) -> Linkage:
    """The distance between mean colours."""
    unit = base.image.channel_norm * COLOR_DISTANCE_AT_HALF_SCALE

    def weigh(level: ContractedGraph) -> np.ndarray:
        sums, edges, _ = level.current()
        return np.sqrt(squared_gaps(sums[:, 1:] / sums[:, :1], edges))

    sums = _area_weighted(base.graph, base.colors / unit)
    return Linkage(sums, np.empty((len(base.graph.edges), 0)), weigh)


def by_ward(base: Oversegmentation) -> Linkage:
    """The squared error that a merge adds, averaged over the bands."""
    image, sizes = base.image, base.sizes[:, None]
    unit = image.channel_norm * ward_unit(image.raster.shape[0], image.raster.spacing) ** 0.5
    sums = np.ascontiguousarray(np.hstack([sizes, base.colors / unit * sizes]))
    return Linkage(sums, np.empty((len(base.graph.edges), 0)), "ward")


def by_function(
    graph: RegionGraph, function: WeightFunction, boundary: BoundaryStatistics | None = None
) -> Linkage:
    """A user's function of the graph as it stands in each round."""
    axes = graph.centroid.shape[1]

    def weigh(level: ContractedGraph) -> np.ndarray:
        current = graph_of_sums(*level.current(), axes)
        return check_weights(check_array(function(current), "the result of weight"), level.sizes[1])

    sums = _area_weighted(graph, graph.centroid, graph.mean)
    if boundary is None:
        return Linkage(sums, graph.boundary_length[:, None].astype(float), weigh)
    return Linkage(sums, boundary_sums(*boundary[1:]), weigh, maxima=2)
