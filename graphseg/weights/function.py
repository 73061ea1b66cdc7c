"""A user's function as a weight. It gets the `RegionGraph` as it stands in each round."""

from collections.abc import Callable
from functools import partial

import numpy as np

from ...core.arrays import namespace
from ...core.typing import Array, ArrayLike
from ..graph import RegionGraph, with_boundary
from .base import Linkage, MergeStages, Regions, Weight, weighted_sums

WeightFunction = Callable[[RegionGraph], ArrayLike]


def _graph_of_sums(region_sums: Array, edges: Array, edge_sums: Array, axes: int) -> RegionGraph:
    """A graph of copies, so that the function may change it."""
    means = region_sums[:, 1:] / region_sums[:, :1]
    lengths = edge_sums[:, 0].copy()
    area = region_sums[:, 0].copy()
    graph = RegionGraph(edges.copy(), lengths, area, means[:, :axes], means[:, axes:])
    if edge_sums.shape[1] == 1:
        return graph
    _, total, negated_least, greatest = edge_sums.T
    return with_boundary(graph, total / lengths, -negated_least, greatest.copy())


class UserWeight(Weight):
    reads_boundary = True
    reads_given_means = True

    def __init__(self, function: WeightFunction) -> None:
        self._function = function

    def _call(
        self, stages: MergeStages, axes: int, region_sums: Array, edges: Array, edge_sums: Array
    ) -> Array:
        returned = self._function(_graph_of_sums(region_sums, edges, edge_sums, axes))
        weights = stages.asarray(returned, "the result of weight").astype(float)
        if weights.shape != (len(edges),):
            raise ValueError(
                f"weight must return one number per edge, shape ({len(edges)},), "
                f"not {weights.shape}"
            )
        if not ((weights >= 0) & (weights < np.inf)).all():
            raise ValueError("weight must return finite numbers that are not negative")
        return weights

    def linkage(self, stages: MergeStages, regions: Regions) -> Linkage:
        graph, boundary = regions.graph, regions.boundary
        sums = weighted_sums(graph.area, graph.centroid, graph.mean)
        formula = partial(self._call, stages, regions.raster.axes)
        if boundary is None:
            return Linkage(sums, formula, edge_sums=graph.boundary_length[..., None].astype(float))
        length = boundary.length.astype(float)
        columns = [length, length * boundary.mean, -boundary.least, boundary.greatest]
        return Linkage(sums, formula, edge_sums=namespace(sums).stack(columns, axis=-1), maxima=2)
