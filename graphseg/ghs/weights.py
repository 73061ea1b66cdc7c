"""How unlike two neighbouring regions are. A weight of 1 merges at scale 0.5."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from smalti.graphseg.arguments import Array, as_numpy
from smalti.graphseg.graph import RegionGraph
from smalti.graphseg.images import NO_MASK, CheckedImage
from smalti.kernels.cpu.merging import Level
from smalti.kernels.cpu.planes import UNIT, empty_planes, fill_planes
from smalti.kernels.jit import frozen

WeightFunction = Callable[[RegionGraph], Array]

_COLOUR_DISTANCE_AT_HALF_SCALE = 20.0


class Weighing(NamedTuple):
    """Sums that merging keeps up to date, and the function that turns them into edge weights."""

    region_sums: np.ndarray
    edge_sums: np.ndarray
    weigh: Callable[[Level], np.ndarray]


def _area_weighted(graph: RegionGraph, *means: np.ndarray) -> np.ndarray:
    return np.column_stack([np.ones(graph.n_regions), *means]) * graph.area[:, None]


def by_colour(graph: RegionGraph, image: CheckedImage) -> Weighing:
    """The distance between mean colours."""
    means = frozen(graph.mean[None, None])
    (working,) = empty_planes(means.shape)
    fill_planes(working, means, NO_MASK, image.value_range, image.lab, 1)
    unit = UNIT * image.channel_norm * _COLOUR_DISTANCE_AT_HALF_SCALE

    def weigh(level: Level) -> np.ndarray:
        colours = level.region_sums[:, 1:] / level.region_sums[:, :1]
        gaps = colours.take(level.edges[:, 0], axis=0) - colours.take(level.edges[:, 1], axis=0)
        return np.sqrt(np.einsum("ij,ij->i", gaps, gaps))

    sums = _area_weighted(graph, working.as_array()[0, 0] / unit)
    return Weighing(sums, np.empty((len(graph.edges), 0)), weigh)


def by_function(graph: RegionGraph, function: WeightFunction) -> Weighing:
    """A user's function of the graph as it stands in each round."""
    axes = graph.centroid.shape[1]

    def weigh(level: Level) -> np.ndarray:
        area = level.region_sums[:, 0].copy()
        centroid, mean = np.split(level.region_sums[:, 1:] / area[:, None], [axes], axis=1)
        current = RegionGraph(
            level.edges.copy(), level.edge_sums[:, 0].copy(), area, centroid, mean
        )
        weights = np.array(as_numpy(function(current), "the result of weight"), float)
        if weights.shape != (len(level.edges),):
            raise ValueError(
                f"weight must return one number per edge, shape ({len(level.edges)},), "
                f"not {weights.shape}"
            )
        if not np.all((weights >= 0) & (weights < np.inf)):
            raise ValueError("weight must return finite numbers that are not negative")
        return weights

    lengths = graph.boundary_length[:, None].astype(float)
    return Weighing(_area_weighted(graph, graph.centroid, graph.mean), lengths, weigh)
