"""SLIC and GHS of an image in tiles. Only the samples and the region graph are held whole."""

import math
from dataclasses import replace
from functools import partial
from typing import Any, cast

import numpy as np

from ...kernels.labels.cpu.regions import paint_regions
from ...kernels.slic.spec import Grid
from ..backends.cpu.hierarchies import merge_superpixels
from ..backends.cpu.images import CheckedImage, working_colors
from ..backends.cpu.oversegmentation import Oversegmentation, adapt_to_noise
from ..backends.grids import lay_grid
from ..ghs.area_filter import absorb_superpixels, filter_hierarchy
from ..ghs.contrast import luminance_block
from ..ghs.defaults import plan_ghs
from ..options import GhsOptions, SlicOptions
from ..types import MergeTree, RegionGraph, squared_gaps
from .arrays import TiledArray, shape_of
from .clustering import cluster_tiles
from .connectivity import connect_tiles
from .contrast import estimate_tiled_noise, tiled_luminance, without_streaks
from .graphs import build_tiled_graph
from .images import TiledImage
from .memory import check_room
from .running import task


def _lay_grid(image: TiledImage, options: SlicOptions) -> Grid:
    check_room(image.raster, options, len(image.template.ranges))
    return lay_grid(image.raster, options, 1)


def _look_up(table: np.ndarray, block: np.ndarray) -> np.ndarray:
    return paint_regions(block, table, np.empty(block.shape, np.int32), 1)


def renumbered(labels: TiledArray, numbers: np.ndarray) -> TiledArray:
    return labels.map(partial(_look_up, np.concatenate([[-1], numbers], dtype=np.int32)))


def _all_masked(image: TiledImage) -> TiledArray:
    tiling = image.tiles.tiling
    return TiledArray(tiling, [task(np.full, shape_of(b), -1, np.int32)() for b in tiling.boxes])


def _graph(labels: TiledArray, image: TiledImage, has_units: bool) -> RegionGraph:
    """With the means of the pixels whose outliers are clipped."""
    tiling, spacing = labels.tiling, image.raster.spacing if has_units else None
    pixels = TiledArray(tiling, [image.apply(CheckedImage.clipped, box) for box in tiling.boxes])
    return build_tiled_graph(labels, pixels, len(image.template.shape), 1, spacing)


def _superpixels(
    image: TiledImage, grid: Grid, options: SlicOptions, workers: int
) -> tuple[TiledArray, int]:
    return connect_tiles(image.tiles.tiling, *cluster_tiles(image, grid, options, workers))


def tiled_slic(image: TiledImage, options: SlicOptions, workers: int) -> tuple[TiledArray, int]:
    """What `slic_image` gives for the whole, and the number of regions."""
    if image.raster.all_masked:
        return _all_masked(image), 0
    labels, count = _superpixels(image, _lay_grid(image, options), options, workers)
    if options.min_size <= 1:
        return labels, count
    graph = _graph(labels, image, False)
    colors = working_colors(graph.mean, image.template.ranges, image.template.lab)
    numbers = absorb_superpixels(graph.edges, graph.area, colors, options.min_size)
    return renumbered(labels, numbers), int(numbers.max()) + 1


def tiled_hierarchy(image: TiledImage, options: GhsOptions, workers: int) -> MergeTree:
    """What `grow_tree` gives for the whole, with a `TiledArray` as its superpixels."""
    raster, template = image.raster, image.template
    if raster.all_masked:
        return MergeTree(cast(Any, _all_masked(image)), 0, np.empty((0, 2), np.int32), np.empty(0))
    plan = plan_ghs(options, raster, template.is_photograph)
    slic, grid, luminance, noise = plan.slic, _lay_grid(image, plan.slic), None, 0.0
    channels = 1 if template.lab else len(template.ranges)
    block = luminance_block(grid.step, raster.spacing, raster.shape)
    if plan.weight == "contrast":
        image = without_streaks(image) if template.has_outliers and raster.shape[0] == 1 else image
        luminance = tiled_luminance(image, channels, block)
    if plan.weight != "ward":
        noise, slic = adapt_to_noise(estimate_tiled_noise(image), channels, block, slic)
    labels, _ = _superpixels(image, grid, slic, workers)
    del grid

    graph = _graph(labels, image, raster.has_units)
    sizes = np.rint(graph.area / math.prod(raster.spacing)) if raster.has_units else graph.area
    colors = working_colors(graph.mean, template.ranges, template.lab)
    if callable(plan.weight) and (template.has_outliers or image.all_channels is not image.tiles):
        graph = replace(graph, mean=build_tiled_graph(labels, image.all_channels, 3, 1, None).mean)
    plain = template._replace(has_outliers=False)
    base = Oversegmentation(plain, cast(Any, labels), graph, sizes, colors, luminance, noise)
    tree = merge_superpixels(base, plan._replace(slic=slic._replace(min_size=0)), workers)
    if slic.min_size <= 1:
        return tree
    gaps = squared_gaps(colors, graph.edges)
    numbers, left = filter_hierarchy(graph.edges, sizes, gaps, tree.merges, slic.min_size)
    merged = cast(Any, renumbered(labels, numbers))
    return MergeTree(merged, int(numbers.max()) + 1, numbers[tree.merges[left]], tree.heights[left])
