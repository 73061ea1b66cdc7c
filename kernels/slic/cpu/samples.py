"""`cluster` in stages, for an image that is read a window at a time. The bytes are the same."""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from ...image.cpu.planes import Planes
from ...runtime.jit import aligned_zeros
from ...runtime.pool import map_ranges
from ..spec import MAX_SAMPLES, Clustering, Grid, sample_capacity
from .clustering import collect, label_cells, move_centers, start_centers, visit_samples
from .nearest import LANES, Clusters
from .points import sample_cells

_CELLS_AT_ONCE = 2**15


class CellSamples(NamedTuple):
    """(cells, features, samples) arrays, in a third of the room that points take."""

    values: np.ndarray  # int16 levels
    offsets: np.ndarray  # along x, y and z, from the cell's corner


def _corners(boxes: np.ndarray, axes: int) -> np.ndarray:
    return boxes[:, ::-1, :1][:, :axes]


def sample_window(planes: Planes, grid: Grid) -> CellSamples:
    """The samples of cells that lie wholly in `planes`."""
    cells, capacity, axes = len(grid.sizes), sample_capacity(grid), 3 if planes.depth > 1 else 2
    flat = aligned_zeros(cells * (planes.channels + axes) * capacity, np.float32)
    scratch = np.empty((3, capacity)), np.empty(capacity, np.intp)
    sample_cells(planes, grid, (1.0, 1.0, 1.0), flat, capacity, *scratch, 0, cells)
    values, positions = np.split(flat.reshape(cells, -1, capacity), [planes.channels], axis=1)
    offsets = (positions - _corners(grid.boxes, axes).astype(np.float32)).clip(0)
    return CellSamples(
        values.astype(np.int16), offsets.astype(np.min_scalar_type(int(offsets.max())))
    )


def fit_centers(
    samples: CellSamples,
    grid: Grid,
    scales: tuple[float, ...],
    options: Clustering,
    sum_pixels: Callable[[np.ndarray], np.ndarray],
    workers: int,
) -> np.ndarray:
    """The centers, after the iterations.

    With `every_pixel`, `sum_pixels(centers)` gives the `sum_window` of all the cells.
    """
    (cells, channels, capacity), axes = samples.values.shape, samples.offsets.shape[1]
    features, slots = channels + axes, grid.neighbors.shape[1]
    clusters = Clusters.of(grid.neighbors, channels, axes, options.additive)
    centers = clusters.centers
    sums, factors = np.zeros_like(centers), np.array(scales[::-1][:axes], np.float32)[:, None]
    partial_sums = aligned_zeros(centers[:_CELLS_AT_ONCE].size * slots, np.float32)
    partial_sums = partial_sums.reshape(-1, slots, centers.shape[1])

    def points_of(own: slice) -> tuple[np.ndarray, int, np.ndarray]:
        flat = aligned_zeros((own.stop - own.start) * features * capacity + LANES, np.float32)
        points = flat[:-LANES].reshape(-1, features, capacity)
        points[:, :channels], points[:, channels:] = samples.values[own], samples.offsets[own]
        points[:, channels:] += _corners(grid.boxes[own], axes).astype(np.float32)
        points[:, channels:] *= factors
        return flat, capacity, grid.sizes[own]

    def start(first: int, stop: int) -> None:
        own, scratch = slice(first, stop), np.empty(MAX_SAMPLES, np.float32)
        start_centers(
            *points_of(own), clusters._replace(centers=centers[own]), scratch, 0, stop - first
        )

    def visit(base: int, first: int, stop: int) -> None:
        own, nearest = slice(base + first, base + stop), np.empty(MAX_SAMPLES, np.int32)
        around = clusters._replace(neighbors=grid.neighbors[own])
        visit_samples(*points_of(own), around, partial_sums[first:stop], nearest, 0, stop - first)

    def of_samples(base: int, count: int) -> np.ndarray:
        map_ranges(partial(visit, base), count, work * count, workers)
        return partial_sums

    work = 3.0 * features * capacity
    map_ranges(start, cells, work * cells, workers)
    for _ in range(options.iterations):
        of_pixels = sum_pixels(centers) if options.every_pixel else None
        for base in range(0, cells, _CELLS_AT_ONCE):
            count = min(cells - base, _CELLS_AT_ONCE)
            own = of_samples(base, count) if of_pixels is None else of_pixels[base:]
            collect(own, grid.neighbors[base:], sums, 0, count)
        moves = map_ranges(partial(move_centers, sums, clusters), cells, sums.size, workers)
        if max(moves) <= options.tolerance * options.step_cost:
            break
    return centers


class WindowCells(NamedTuple):
    """The cells in a window of the image, and the clusters around them."""

    origin: tuple[int, ...]  # of the window
    boxes: np.ndarray  # within it
    neighbors: np.ndarray  # places in `centers`
    centers: np.ndarray
    scales: tuple[float, ...]
    additive: bool


def label_window(
    planes: Planes, cells: WindowCells, partial_sums: np.ndarray | None = None
) -> np.ndarray:
    """The nearest center of each pixel in the cells, and else -1."""
    origin, boxes, neighbors, centers, scales, additive = cells
    clusters = Clusters.of(neighbors, planes.channels, 3 if planes.depth > 1 else 2, additive)
    clusters = clusters._replace(centers=centers)
    labels = np.full((planes.depth, planes.height, planes.width), -1, np.int32)
    label_cells(planes, origin, boxes, scales, clusters, partial_sums, labels, 0, len(boxes))
    return labels


def sum_window(planes: Planes, cells: WindowCells) -> np.ndarray:
    """What all the pixels of each whole cell add to the centers around it."""
    shape = *cells.neighbors.shape, cells.centers.shape[1]
    partial_sums = aligned_zeros(math.prod(shape), np.float32).reshape(shape)
    label_window(planes, cells, partial_sums)
    return partial_sums
