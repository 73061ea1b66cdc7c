"""SLIC's k-means over tiles. It iterates on the cells' samples, which are all held in memory.

With `every_pixel`, each iteration reads the image instead.
"""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
from dask.delayed import Delayed

from ....kernels.image.cpu.planes import Planes
from ....kernels.slic.cpu.samples import (
    CellSamples,
    WindowCells,
    fit_centers,
    label_window,
    sample_window,
    sum_window,
)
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


def _sample(passes: int, grid: Grid, patch: ImageGroup) -> CellSamples:
    return sample_window(_smoothed(passes, patch), grid)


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


def _gather_samples(image: ImageGroup, grid: Grid, passes: int) -> CellSamples:
    tasks, shares = [], []
    for cells, window in _whole_cells(image.pixels.tiling, grid, passes):
        boxes = _moved(grid.boxes[cells], window)
        own = grid._replace(boxes=boxes, sizes=grid.sizes[cells], neighbors=grid.neighbors[:0])
        tasks.append(apply_to_window(image, partial(_sample, passes, own), window))
        shares.append(cells)
    parts = list(compute(*checkpoint(tasks, CellSamples)))
    offset_type = np.result_type(*{part.offsets.dtype for part in parts})
    values, offsets = ((len(grid.sizes), *rows.shape[1:]) for rows in parts[0])
    samples = CellSamples(np.empty(values, np.int16), np.empty(offsets, offset_type))
    while parts:
        cells = shares.pop()
        samples.values[cells], samples.offsets[cells] = parts.pop()
    return samples


def _cells_of_tiles(grid: Grid, boxes: list[Box]) -> Iterator[np.ndarray]:
    cuts = tuple(np.unique(grid.boxes[:, axis]) for axis in range(3))
    numbers = np.full([len(each) - 1 for each in cuts], -1, np.int32)
    places = tuple(each.searchsorted(grid.boxes[:, axis, 0]) for axis, each in enumerate(cuts))
    numbers[places] = np.arange(len(grid.sizes))
    for box in boxes:
        cells = numbers[cells_in(cuts, box)[0]]
        yield cells[cells >= 0]


def cluster_tiles(
    image: ImageGroup, grid: Grid, passes: int, clustering: Clustering, workers: int
) -> tuple[list[TileClusters], np.ndarray]:
    """Each tile's clusters, which are not yet connected, and all the centers."""
    tiling, spacing = image.pixels.tiling, image.raster.spacing
    scales = tuple(clustering.step_cost * (length / grid.step) for length in spacing)

    def in_window(
        cells: np.ndarray, boxes: np.ndarray, window: Box, centers: np.ndarray
    ) -> tuple[WindowCells, np.ndarray]:
        """Also the numbers of the clusters around the cells."""
        around = grid.neighbors[cells]
        numbers = np.unique(around[around >= 0])
        neighbors = np.where(around < 0, -1, numbers.searchsorted(around)).astype(np.int32)
        place = starts_of(window), _moved(boxes, window)
        return WindowCells(
            *place, neighbors, centers[numbers], scales, clustering.additive
        ), numbers

    def sum_pixels(centers: np.ndarray) -> np.ndarray:
        tasks, shares = [], list(_whole_cells(tiling, grid, passes))
        for cells, window in shares:
            own, _ = in_window(cells, grid.boxes[cells], window, centers)
            tasks.append(apply_to_window(image, partial(_sum, passes, own), window))
        sums = np.empty((*grid.neighbors.shape, centers.shape[1]), np.float32)
        for (cells, _), rows in zip(shares, compute(*tasks), strict=True):
            sums[cells] = rows
        return sums

    samples = _gather_samples(image, grid, passes)
    centers, found = fit_centers(samples, grid, scales, clustering, sum_pixels, workers), []
    del samples
    for box, cells in zip(tiling.boxes, _cells_of_tiles(grid, tiling.boxes), strict=True):
        window = tiling.grown(box, max(passes, 1))
        low, high = np.array([(part.start, part.stop) for part in box], np.int32).T[..., None]
        own, numbers = in_window(cells, grid.boxes[cells].clip(low, high), window, centers)
        labels = apply_to_window(image, partial(_label, passes, within(box, window), own), window)
        found.append(TileClusters(labels, numbers))
    return found, centers
