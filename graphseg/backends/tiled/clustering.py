"""SLIC's k-means over tiles. It iterates on the cells' samples, which are all held in memory.

With `every_pixel`, each iteration reads the image instead.
"""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
from dask.delayed import Delayed

from ....kernels.image.cpu.planes import Planes
from ....kernels.slic.cpu.clustering import (
    WindowCells,
    fit_centers,
    label_window,
    position_scales,
    sum_window,
)
from ....kernels.slic.cpu.nearest import Clusters
from ....kernels.slic.cpu.samples import Samples, sample_cells
from ....kernels.slic.spec import Clustering, Grid
from ...raster import ImageGroup
from ..cpu.images import working_planes
from .arrays import Box, Tiling, starts_of, within
from .images import apply_to_window
from .masks import cells_in
from .running import checkpoint, compute


class TileClusters(NamedTuple):
    """The clusters that can reach into a tile."""

    labels: Delayed  # each pixel's place in `numbers`, or -1
    numbers: np.ndarray  # in the whole image


def _smoothed(passes: int, patch: ImageGroup) -> Planes:
    return working_planes(patch, passes, 1)[0]


def _sample(passes: int, grid: Grid, patch: ImageGroup) -> np.ndarray:
    return sample_cells(_smoothed(passes, patch), grid, 1)


def _sum(passes: int, cells: WindowCells, patch: ImageGroup) -> np.ndarray:
    return sum_window(_smoothed(passes, patch), cells)


def _label(passes: int, core: Box, cells: WindowCells, patch: ImageGroup) -> np.ndarray:
    return np.ascontiguousarray(label_window(_smoothed(passes, patch), cells)[core])


def _moved(boxes: np.ndarray, window: Box) -> np.ndarray:
    return boxes - np.array(starts_of(window), np.int32)[:, None]


def _whole_cells(tiling: Tiling, grid: Grid, passes: int) -> Iterator[tuple[np.ndarray, Box]]:
    """The cells whose corners lie in each tile, and a window that holds them whole."""
    owners = tiling.tiles_of(list(grid.boxes[..., 0].T))
    order = owners.argsort(stable=True)
    for cells in np.split(order, np.flatnonzero(np.diff(owners[order])) + 1):
        boxes = grid.boxes[cells]
        hull = map(slice, boxes[..., 0].min(axis=0).tolist(), boxes[..., 1].max(axis=0).tolist())
        yield cells, tiling.grown(tuple(hull), max(passes, 1))  # a volume's window stays a volume


def _gather_samples(image: ImageGroup, grid: Grid, passes: int) -> np.ndarray:
    tasks, shares = [], []
    for cells, window in _whole_cells(image.pixels.tiling, grid, passes):
        boxes = _moved(grid.boxes[cells], window)
        own = grid._replace(boxes=boxes, sizes=grid.sizes[cells], neighbors=grid.neighbors[:0])
        tasks.append(apply_to_window(image, partial(_sample, passes, own), window))
        shares.append(cells)
    parts = list(compute(*checkpoint(tasks)))
    dtype = np.result_type(*{part.dtype for part in parts})
    samples = np.empty((len(grid.sizes), *parts[0].shape[1:]), dtype)
    while parts:
        samples[shares.pop()] = parts.pop()
    return samples


def _cells_of_tiles(grid: Grid, boxes: list[Box]) -> Iterator[np.ndarray]:
    cuts = tuple(np.flatnonzero(np.bincount(grid.boxes[:, axis].ravel())) for axis in range(3))
    numbers = np.full([len(each) - 1 for each in cuts], -1, np.int32)
    places = tuple(each.searchsorted(grid.boxes[:, axis, 0]) for axis, each in enumerate(cuts))
    numbers[places] = np.arange(len(grid.sizes))
    for box in boxes:
        cells = numbers[cells_in(cuts, box)[0]]
        yield cells[cells >= 0]


def _numbered_apart(neighbors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The neighbors as places in the list of those that occur, and that list."""
    first = neighbors.min(where=neighbors >= 0, initial=neighbors.max(initial=0))
    shifted = (neighbors - (first - 1)).clip(0)  # 0 stands for no neighbor
    occurs = np.zeros(shifted.max(initial=0) + 1, bool)
    occurs[shifted] = True
    occurs[0] = False
    return (occurs.cumsum(dtype=np.int32) - 1).take(shifted), np.flatnonzero(occurs[1:]) + first


def cluster_tiles(
    image: ImageGroup, grid: Grid, passes: int, clustering: Clustering, workers: int
) -> tuple[list[TileClusters], np.ndarray]:
    """Each tile's clusters, which are not yet connected, and all the centers."""
    tiling, axes = image.pixels.tiling, 3 if image.raster.is_volume else 2
    scales = position_scales(grid, image.raster.spacing, clustering)
    clusters = Clusters.of(grid.neighbors, image.channels, axes, clustering.additive)
    centers = clusters.centers

    def in_window(
        cells: np.ndarray, boxes: np.ndarray, window: Box
    ) -> tuple[WindowCells, np.ndarray]:
        """Also the numbers of the clusters around the cells."""
        neighbors, numbers = _numbered_apart(grid.neighbors[cells])
        place = starts_of(window), _moved(boxes, window)
        return WindowCells(
            *place,
            neighbors,
            centers[numbers],
            scales,
            clustering.additive,
            not image.raster.mask.size,
        ), numbers

    def sum_pixels() -> np.ndarray:
        tasks, shares = [], list(_whole_cells(tiling, grid, passes))
        for cells, window in shares:
            own, _ = in_window(cells, grid.boxes[cells], window)
            tasks.append(apply_to_window(image, partial(_sum, passes, own), window))
        sums = np.empty((*grid.neighbors.shape, centers.shape[1]), np.float32)
        for (cells, _), rows in zip(shares, compute(*tasks), strict=True):
            sums[cells] = rows
        return sums

    samples = Samples(_gather_samples(image, grid, passes), grid.sizes, grid.boxes, scales)
    fit_centers(samples, clusters, clustering, sum_pixels, workers)
    del samples
    found = []
    for box, cells in zip(tiling.boxes, _cells_of_tiles(grid, tiling.boxes), strict=True):
        window = tiling.grown(box, max(passes, 1))
        low, high = np.array([(part.start, part.stop) for part in box], np.int32).T[..., None]
        own, numbers = in_window(cells, grid.boxes[cells].clip(low, high), window)
        labels = apply_to_window(image, partial(_label, passes, within(box, window), own), window)
        found.append(TileClusters(labels, numbers))
    return found, centers
