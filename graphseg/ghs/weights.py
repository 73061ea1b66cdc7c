"""How unlike two neighbouring regions are. A weight of 1 merges at scale 0.5."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from smalti.graphseg.arguments import Array, as_numpy
from smalti.graphseg.ghs.base import Base
from smalti.graphseg.graph import RegionGraph, squared_gaps
from smalti.kernels.cpu.level import Level

WeightFunction = Callable[[RegionGraph], Array]

_COLOUR_DISTANCE_AT_HALF_SCALE = 20.0


class Weighing(NamedTuple):
    """Sums that merging keeps up to date, and the function that turns them into edge weights."""

    region_sums: np.ndarray
    edge_sums: np.ndarray
    weigh: Callable[[Level], np.ndarray]


def _area_weighted(graph: RegionGraph, *means: np.ndarray) -> np.ndarray:
    return np.column_stack([np.ones(graph.n_regions), *means]) * graph.area[:, None]


def by_colour(base: Base) -> Weighing:
    """The distance between mean colours."""
    unit = base.image.channel_norm * _COLOUR_DISTANCE_AT_HALF_SCALE

    def weigh(level: Level) -> np.ndarray:
        sums, edges, _ = level.current()
        return np.sqrt(squared_gaps(sums[:, 1:] / sums[:, :1], edges))

    sums = _area_weighted(base.graph, base.colours / unit)
    return Weighing(sums, np.empty((len(base.graph.edges), 0)), weigh)


def by_function(graph: RegionGraph, function: WeightFunction) -> Weighing:
    """A user's function of the graph as it stands in each round."""
    axes = graph.centroid.shape[1]

    def weigh(level: Level) -> np.ndarray:
        sums, edges, lengths = level.current()
        area = sums[:, 0].copy()
        centroid, mean = np.split(sums[:, 1:] / area[:, None], [axes], axis=1)
        current = RegionGraph(edges.copy(), lengths[:, 0].copy(), area, centroid, mean)
        weights = np.array(as_numpy(function(current), "the result of weight"), float)
        if weights.shape != (len(edges),):
            raise ValueError(
                f"weight must return one number per edge, shape ({len(edges)},), "
                f"not {weights.shape}"
            )
        if not np.all((weights >= 0) & (weights < np.inf)):
            raise ValueError("weight must return finite numbers that are not negative")
        return weights

    edge_sums = graph.boundary_length[:, None].astype(float)
    return Weighing(_area_weighted(graph, graph.centroid, graph.mean), edge_sums, weigh)
