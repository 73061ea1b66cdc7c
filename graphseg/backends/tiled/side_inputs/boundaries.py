"""A boundary map's statistics along the edges of labels in tiles. Tiles' and seams' sums add up."""

import numpy as np

from .....core.arrays import as_kernel_array, as_readonly_contiguous
from .....core.typing import Array
from .....kernels.labels.cpu.adjacency import weighted_offsets
from .....kernels.labels.cpu.boundaries import BoundaryStatistics, statistics_of, sum_pairs
from .....kernels.labels.cpu.edge_sums import EdgeSums, join_sums
from ....graph import RegionGraph, with_boundary
from ....inputs.boundaries import check_boundary_means
from ....inputs.labels import check_integers
from ..arrays import TiledArray, Tiling, tiling_of
from ..graphs import Offsets, build_tiled_graph, int32_labels, offsets_across, seam_slabs
from ..images import unmasked_tiles
from ..running import compute, task


def boundary_tiles(values: Array, tiling: Tiling) -> TiledArray:
    """The result of `check_boundary`, with its first axis last."""
    return unmasked_tiles(np.moveaxis(values, 0, -1), "boundary", tiling)


def _sum_block(
    offsets: Offsets, count: int, takes_greater: bool, block: np.ndarray, values: np.ndarray
) -> list[EdgeSums]:
    labels = as_readonly_contiguous(block)
    rows = as_kernel_array(np.moveaxis(values, -1, 0))
    found = (sum_pairs(labels, rows, count, own, 1, takes_greater) for own in offsets)
    return [join_sums(parts, count) for parts in found]


def measure_tiled_boundaries(
    labels: TiledArray,
    values: TiledArray,
    count: int,
    connectivity: int,
    spacing: tuple[float, ...] | None,
    takes_greater: bool = False,
) -> BoundaryStatistics:
    """What `boundary_statistics` gives for the whole of int32 labels, which lie below `count`.

    The blocks of `values` are (depth, height, width, 1 or axes). Means that are not finite are
    refused, unless it `takes_greater`.
    """
    weighted = weighted_offsets(labels.shape[0], connectivity, spacing)
    offsets = list(weighted.values())
    inner = task(_sum_block, offsets, count, takes_greater)
    tasks = [inner(*blocks) for blocks in zip(labels.blocks, values.blocks, strict=True)]
    slabs = seam_slabs(labels, connectivity, -1), seam_slabs(values, connectivity, 0)
    for (axis, own), (_, under) in zip(*slabs, strict=True):
        across = task(_sum_block, offsets_across(offsets, axis), count, takes_greater)
        tasks.append(across(own, under))
    results = compute(*tasks)
    by_weight = {weight: [sums[at] for sums in results] for at, weight in enumerate(weighted)}
    del results  # so that each part is freed once it is added
    found = statistics_of(by_weight, count)
    if not takes_greater:
        check_boundary_means(found.mean)
    return found


def graph_in_tiles(
    labels: Array,
    pixels: Array | None,
    boundary: Array | None,
    connectivity: int,
    spacing: tuple[float, ...] | None,
) -> RegionGraph:
    """`Backend.region_graph`, in the chunks of the first of the arrays that is lazy."""
    axes = check_integers(labels, "labels").ndim
    tiling = tiling_of([labels, pixels, None if boundary is None else boundary[0]], axes, "labels")
    tiles = int32_labels(TiledArray.of(labels, axes, "labels", tiling))
    under = None if pixels is None else TiledArray.of(pixels, axes, "image", tiling)
    graph = build_tiled_graph(tiles, under, axes, connectivity, spacing)
    if boundary is None:
        return graph
    values = boundary_tiles(boundary, tiling)
    found = measure_tiled_boundaries(tiles, values, graph.n_regions, connectivity, spacing)
    return with_boundary(graph, found.mean, found.least, found.greatest)
