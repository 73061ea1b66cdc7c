"""The region graphs of a batch of label images on a GPU."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ....core.arrays import namespace
from ....core.typing import DeviceArray
from ....kernels.labels.cpu.adjacency import weighted_offsets
from ....kernels.labels.cpu.boundaries import BoundaryStatistics
from ....kernels.labels.cuda.adjacency import LOW_HALF, Edges, find_edges
from ....kernels.labels.cuda.boundaries import boundary_statistics
from ....kernels.labels.cuda.regions import measure_regions
from ...graph import RegionGraph
from ...inputs.boundaries import check_boundary_means
from .images import for_cuda_kernels


def ends_of(keys: DeviceArray) -> DeviceArray:
    """The two regions of each edge, along a new last axis."""
    return namespace(keys).stack([keys >> 32, keys & LOW_HALF], axis=-1).astype(np.int32)


def in_use(counts: np.ndarray, padded: DeviceArray) -> DeviceArray:
    """True for the first `counts` entries of each image's row."""
    xp = namespace(padded)
    return xp.arange(padded.shape[1]) < xp.asarray(counts)[:, None]


class Graphs(NamedTuple):
    """The arrays of `RegionGraph` with a row for each image, padded with zeros."""

    counts: np.ndarray  # of regions
    area: DeviceArray
    centroid: DeviceArray
    mean: DeviceArray
    edges: Edges

    @property
    def boundary_length(self) -> DeviceArray:
        return self.edges.lengths

    def packed(self) -> RegionGraph:
        """The images' rows one after another. Edges keep their own image's numbers."""
        nodes = in_use(self.counts, self.area)
        edges = in_use(self.edges.counts, self.edges.keys)
        return RegionGraph(
            ends_of(self.edges.keys[edges]),
            self.edges.lengths[edges],
            self.area[nodes],
            self.centroid[nodes],
            self.mean[nodes],
        )


def build_graphs(
    labels: DeviceArray,
    counts: np.ndarray,
    pixels: DeviceArray | None,
    axes: int,
    spacing: tuple[float, ...] | None = None,
    connectivity: int = 1,
) -> Graphs:
    """For (images, depth, height, width) labels, each image's from -1 to below its `counts`.

    The centroids have the last `axes` of z, y and x.
    """
    xp, regions = namespace(labels), max(int(counts.max()), 1)
    measures, sums = measure_regions(labels, regions, pixels)
    area, divisor = measures[..., 0], xp.maximum(measures[..., :1], 1)
    centroid = measures[..., -axes:] / divisor
    edges = find_edges(labels, regions, weighted_offsets(labels.shape[1], connectivity, spacing))
    if spacing:
        area, centroid = area * math.prod(spacing), centroid * xp.asarray(spacing[-axes:])
    else:
        edges = edges._replace(lengths=edges.lengths.astype(np.int64))
    return Graphs(counts, area, centroid, sums / divisor, edges)


def with_empty_rows(graph: RegionGraph) -> RegionGraph:
    """The graph with NaN as the centroid and the means of each label that has no pixel."""
    xp, is_empty = namespace(graph.area), (graph.area == 0)[:, None]
    centroid, mean = (xp.where(is_empty, np.nan, rows) for rows in (graph.centroid, graph.mean))
    return replace(graph, centroid=centroid, mean=mean)


def measure_boundaries(
    labels: DeviceArray,
    edges: Edges,
    values: DeviceArray,
    spacing: tuple[float, ...] | None,
    connectivity: int = 1,
) -> BoundaryStatistics:
    """The statistics of the values from `check_boundary` along the edges of a batch of one."""
    offsets = weighted_offsets(labels.shape[1], connectivity, spacing)
    found = boundary_statistics(
        labels, for_cuda_kernels(values.reshape(len(values), -1)), edges, offsets
    )
    check_boundary_means(found.mean)
    count = len(found.mean)
    return BoundaryStatistics(ends_of(edges.keys[0, :count]), edges.lengths[0, :count], *found)
