"""Region graphs on a CPU."""

import math
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from ....core.arrays import as_kernel_array, as_readonly_contiguous
from ....core.typing import Labels
from ....kernels.labels.cpu.adjacency import find_edges, weigh_pairs, weighted_offsets
from ....kernels.labels.cpu.boundaries import (
    BoundaryStatistics,
    boundary_statistics,
    scan_boundaries,
)
from ....kernels.labels.cpu.column_sums import suits_column_sums
from ....kernels.labels.cpu.contingency import count_overlaps
from ....kernels.labels.cpu.rag import Scan, most_tables, scan_regions, suits_one_pass
from ....kernels.labels.cpu.regions import list_members, measure_regions, sum_regions
from ...graph import RegionGraph, with_boundary
from ...inputs.boundaries import check_boundary_means
from ...inputs.labels import CheckedLabels

if TYPE_CHECKING:
    from scipy.sparse import csr_array


def _scan_graph(
    labels: CheckedLabels,
    values: np.ndarray | None,
    connectivity: int,
    spacing: tuple[float, ...] | None,
    workers: int,
) -> Scan:
    """`scan_regions`, once for each weight that `spacing` gives to pairs of pixels."""
    scan = partial(scan_regions, labels.raster, labels.n_regions, workers)
    if connectivity == 1 and not spacing:
        return scan(values)
    by_weight = weighted_offsets(len(labels.raster), connectivity, spacing)
    first, *others = by_weight.values()
    whole = scan(values, first if others or connectivity > 1 else None)
    if not spacing:
        return whole
    parts = whole, *(scan(None, offsets) for offsets in others)
    counted = (((p.edges[:, 0].astype(np.int64) << 32) | p.edges[:, 1], p.lengths) for p in parts)
    edges, lengths = weigh_pairs(list(by_weight), counted)
    return whole._replace(edges=edges, lengths=lengths)


def build_graph(
    labels: CheckedLabels,
    pixels: np.ndarray | None,
    connectivity: int,
    spacing: tuple[float, ...] | None,
    workers: int,
    boundary: np.ndarray | None = None,
) -> RegionGraph:
    """The region adjacency graph, with the means of `pixels`, which has its channels last.

    `boundary`, from `check_boundary`, adds the statistics along each edge.
    """
    raster, count = labels.raster, labels.n_regions
    members = sums = found = None
    values = None if pixels is None else pixels.reshape(raster.size, -1)
    is_one_pass = suits_one_pass(raster.size, count, connectivity)
    if is_one_pass and boundary is not None and values is None and not spacing:
        threads = min(workers, most_tables(raster.size, count))
        rows = as_kernel_array(boundary)
        found, area, positions = scan_boundaries(raster, rows, count, connectivity, threads)
        check_boundary_means(found.mean)
        edges, lengths = found.edges, found.length.astype(np.int64)
    elif is_one_pass and (connectivity == 1 or not spacing):
        with_values = values is not None and suits_column_sums(values)
        area, positions, edges, lengths, totals = _scan_graph(
            labels, values if with_values else None, connectivity, spacing, workers
        )
        sums = totals if with_values else None
    else:
        members = list_members(raster, count, workers)
        area, positions = measure_regions(members, raster.shape, workers)
        edges, lengths = find_edges(raster, count, connectivity, spacing, workers)
    if values is not None and sums is None:
        sums = sum_regions(values, members or list_members(raster, count, workers), workers)
    with np.errstate(invalid="ignore"):  # a label with no pixel gets NaN
        centroid = positions / area[:, None]
        mean = np.empty((count, 0)) if sums is None else sums / area[:, None]
    if spacing:
        area, centroid = area * math.prod(spacing), centroid * spacing
    graph = RegionGraph(edges, lengths, area, centroid[:, -len(labels.shape) :].copy(), mean)
    if boundary is None:
        return graph
    found = found or measure_boundaries(labels, boundary, connectivity, spacing, workers)
    return with_boundary(graph, found.mean, found.least, found.greatest)


def measure_boundaries(
    labels: CheckedLabels,
    values: np.ndarray,
    connectivity: int,
    spacing: tuple[float, ...] | None,
    workers: int,
) -> BoundaryStatistics:
    """The statistics of the values from `check_boundary` along each edge."""
    found = boundary_statistics(
        labels.raster, as_kernel_array(values), labels.n_regions, connectivity, spacing, workers
    )
    check_boundary_means(found.mean)
    return found


def overlap_matrix(labels: CheckedLabels, cells: Labels, count: int | None = None) -> "csr_array":
    """How many pixels each region has in each of `count` cells; by default, up to the last one."""
    from scipy.sparse import csr_array

    count = count or int(cells.reshape(-1)[-1]) + 1
    regions, columns, pixels = count_overlaps(
        labels.raster, as_readonly_contiguous(cells), 2 * (labels.n_regions + count)
    )
    starts = regions.searchsorted(np.arange(labels.n_regions + 1))
    return csr_array((pixels.astype(float), columns, starts), shape=(labels.n_regions, count))
