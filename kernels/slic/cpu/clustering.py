"""SLIC's local k-means: each pixel goes to the nearest centre among the cells around its own.

The centers are fitted to a sample of each cell, in `iterations`, or else to every pixel. Then each
cell writes what it adds to the centers around it into its own rows of `partial_sums`, so the sums
do not depend on how cells are shared among threads.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from ...image.cpu.planes import Planes
from ...runtime.jit import aligned_zeros, kernel, signed, unsigned
from ...runtime.pool import map_ranges
from ...simd.vectors import load, splat, store
from ..spec import Clustering, Grid
from .iterations import fit_to_samples, move_centers
from .nearest import ROW_LANES, Block, Clusters, accumulate, assign
from .points import BLOCK, BLOCK_CAPACITY, Tile, copy_tile, label_tile
from .samples import Samples, sample_cells
from .strips import MAX_CHANNELS, label_strips


@kernel
def visit_pixels(
    planes: Planes,
    origin: tuple[int, ...],
    boxes: np.ndarray,
    scales: tuple[float, float, float],
    clusters: Clusters,
    partial_sums: np.ndarray | None,
    labels: np.ndarray,
    points: np.ndarray,
    nearest: np.ndarray,
    start: int,
    stop: int,
) -> None:
    """Label every pixel of the cells, and accumulate them too unless `partial_sums` is None."""
    for cell in range(start, stop):
        front, back = signed(boxes[cell, 0, 0]), signed(boxes[cell, 0, 1])
        top, bottom = signed(boxes[cell, 1, 0]), signed(boxes[cell, 1, 1])
        left, right = signed(boxes[cell, 2, 0]), signed(boxes[cell, 2, 1])
        wide = min(right - left, BLOCK)
        high = min(bottom - top, BLOCK // wide)
        deep = BLOCK // (wide * high)
        for z in range(front, back, deep):
            for y in range(top, bottom, high):
                for x in range(left, right, wide):
                    rectangle = y, x, min(high, bottom - y), min(wide, right - x)
                    area, layers = rectangle[2] * rectangle[3], min(deep, back - z)
                    for layer in range(layers):
                        tile = Tile(z + layer, *rectangle)
                        copy_tile(planes, origin, scales, tile, points, layer * area)
                    block = Block(points, signed(0), signed(BLOCK_CAPACITY), layers * area)
                    assign(block, clusters, cell, nearest)
                    if partial_sums is not None:
                        accumulate(block, clusters, cell, nearest, partial_sums)
                    for layer in range(layers):
                        label_tile(labels, Tile(z + layer, *rectangle), nearest, layer * area)


@kernel
def _collect(
    partial_sums: np.ndarray, neighbors: np.ndarray, sums: np.ndarray, start: int, stop: int
) -> None:
    """Move the cells' partial sums into their centers' sums."""
    _, slots, columns = partial_sums.shape
    for cell in range(start, stop):
        for slot in range(slots):
            center = neighbors[unsigned(cell), unsigned(slot)]
            for column in range(0, columns if center >= 0 else 0, ROW_LANES):
                target, source = center * columns + column, (cell * slots + slot) * columns + column
                added = load(partial_sums, source, ROW_LANES)
                store(sums, target, load(sums, target, ROW_LANES) + added)
                store(partial_sums, source, splat(np.float32(0), ROW_LANES))


def label_cells(
    planes: Planes,
    origin: tuple[int, ...],
    boxes: np.ndarray,
    scales: tuple[float, ...],
    clusters: Clusters,
    partial_sums: np.ndarray | None,
    labels: np.ndarray,
    start: int,
    stop: int,
) -> None:
    """`visit_pixels`, by the fastest kernel that can do it."""
    cells = planes, origin, boxes, scales, clusters
    if partial_sums is None and not clusters.additive and planes.channels <= MAX_CHANNELS:
        label_strips(*cells, labels, start, stop)
        return
    lines = aligned_zeros((clusters.features + 1) * BLOCK_CAPACITY, np.float32)
    scratch = lines[BLOCK_CAPACITY:], lines[:BLOCK_CAPACITY].view(np.int32)
    visit_pixels(*cells, partial_sums, labels, *scratch, start, stop)


def zero_partial_sums(clusters: Clusters) -> np.ndarray:
    """A row of sums for each cell and each of its neighbors."""
    columns = clusters.centers.shape[1]
    sums = aligned_zeros(clusters.neighbors.size * columns, np.float32)
    return sums.reshape(*clusters.neighbors.shape, columns)


def position_scales(
    grid: Grid, spacing: tuple[float, ...], options: Clustering
) -> tuple[float, float, float]:
    """The levels of color that count as much as a pixel along z, y and x."""
    (deep, high, wide), cost, step = spacing, options.step_cost, grid.step
    return cost * (deep / step), cost * (high / step), cost * (wide / step)


def fit_centers(
    samples: Samples,
    clusters: Clusters,
    options: Clustering,
    sum_pixels: Callable[[], np.ndarray],
    workers: int,
) -> None:
    """Fill in the centers. With `every_pixel`, `sum_pixels()` gives the cells' partial sums."""
    least_move = options.tolerance * options.step_cost
    if not options.every_pixel:
        fit_to_samples(samples, clusters, options.iterations, least_move, workers)
        return
    fit_to_samples(samples, clusters, 0, least_move, workers)
    sums = np.zeros_like(clusters.centers)
    for _ in range(options.iterations):
        partial_sums = sum_pixels()
        add_up = partial(_collect, partial_sums, clusters.neighbors, sums)
        map_ranges(add_up, len(sums), partial_sums.size)
        moves = map_ranges(partial(move_centers, sums, clusters), len(sums), sums.size, workers)
        if max(moves) <= least_move:
            break


def cluster(
    planes: Planes,
    grid: Grid,
    spacing: tuple[float, ...],
    options: Clustering,
    workers: int,
) -> tuple[np.ndarray, np.ndarray]:
    """Each pixel's cluster, -1 outside the mask, and the clusters' centres."""
    (cells, slots), axes = grid.neighbors.shape, 3 if planes.depth > 1 else 2
    clusters = Clusters.of(grid.neighbors, planes.channels, axes, options.additive)
    centers, scales = clusters.centers, position_scales(grid, spacing, options)
    labels = np.empty((planes.depth, planes.height, planes.width), np.int32)
    if grid.pixels < labels.size:
        flat = labels.reshape(-1)
        map_ranges(lambda start, stop: flat[start:stop].fill(-1), len(flat), len(flat) / 5, workers)
    work = 0.03 * slots * clusters.features * grid.pixels
    of_pixels = partial(label_cells, planes, (0, 0, 0), grid.boxes, scales, clusters)
    partial_sums = zero_partial_sums(clusters) if options.every_pixel else centers[:0]

    def sum_pixels() -> np.ndarray:
        map_ranges(partial(of_pixels, partial_sums, labels), cells, 4 * work, workers)
        return partial_sums

    samples = Samples(sample_cells(planes, grid, workers), grid.sizes, grid.boxes, scales)
    fit_centers(samples, clusters, options, sum_pixels, workers)
    del samples
    map_ranges(partial(of_pixels, None, labels), cells, work, workers)
    return labels, centers


class WindowCells(NamedTuple):
    """The cells in a window of the image, and the clusters around them."""

    origin: tuple[int, ...]  # of the window
    boxes: np.ndarray  # within it
    neighbors: np.ndarray  # places in `centers`
    centers: np.ndarray
    scales: tuple[float, ...]
    additive: bool
    are_all: bool  # whether no cell is missing for being masked


def _clusters_around(planes: Planes, cells: WindowCells) -> Clusters:
    axes = 3 if planes.depth > 1 else 2
    clusters = Clusters.of(cells.neighbors, planes.channels, axes, cells.additive)
    return clusters._replace(centers=cells.centers)


def label_window(
    planes: Planes, cells: WindowCells, partial_sums: np.ndarray | None = None
) -> np.ndarray:
    """The nearest center of each pixel in the cells, and -1 in a masked cell."""
    labels = np.empty((planes.depth, planes.height, planes.width), np.int32)
    if not cells.are_all:
        labels.fill(-1)
    place = cells.origin, cells.boxes, cells.scales
    label_cells(
        planes, *place, _clusters_around(planes, cells), partial_sums, labels, 0, len(cells.boxes)
    )
    return labels


def sum_window(planes: Planes, cells: WindowCells) -> np.ndarray:
    """What all the pixels of each whole cell add to the centers around it."""
    partial_sums = zero_partial_sums(_clusters_around(planes, cells))
    label_window(planes, cells, partial_sums)
    return partial_sums
