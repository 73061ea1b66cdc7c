"""The stages of `refine=True` in tiles. A tile's halo is as wide as a change can travel."""

from functools import partial

import numpy as np
from dask.delayed import Delayed

from ....kernels.image.cpu.planes import Planes
from ....kernels.slic.cpu.moments import sum_moments
from ....kernels.slic.cpu.sweeps import RegionModels, move_boundaries
from ...raster import ImageGroup
from ..cpu.images import working_planes
from ..cpu.labeling import distinct_labels, relabel_values
from .arrays import Box, TiledArray, starts_of, within
from .clustering import TileClusters
from .images import apply_to_window
from .running import checkpoint, compute, one_by_one, persist, task


def _smoothed(passes: int, patch: ImageGroup) -> Planes:
    return working_planes(patch, passes, 1)[0]


def _colors(image: ImageGroup, passes: int, window: Box) -> Delayed:
    return apply_to_window(image, partial(_smoothed, passes), window)


def _sum_tile(core: Box, planes: Planes, labels: np.ndarray) -> np.ndarray:
    """A row for each region of the tile: its label, and then its moments."""
    own, numbers = relabel_values(labels, None, 0, 1)
    in_window = np.full((planes.depth, planes.height, planes.width), -1, np.int32)
    in_window[core] = own
    return np.column_stack([numbers, sum_moments(planes, in_window, len(numbers), 1)])


def sum_tiled_moments(image: ImageGroup, passes: int, labels: TiledArray, count: int) -> np.ndarray:
    """The result of `sum_moments`."""
    tasks = []
    for box, block in zip(labels.tiling.boxes, labels.blocks, strict=True):
        window = labels.tiling.grown(box, max(passes, 1))  # a volume's window stays a volume
        tasks.append(task(_sum_tile, within(box, window))(_colors(image, passes, window), block))
    moments = np.zeros((count, 1 + 2 * image.channels), np.int64)
    for rows in one_by_one(persist(tasks)):
        moments[rows[:, 0]] += rows[:, 1:]
    return moments


def _regions_in(labels: np.ndarray) -> np.ndarray:
    return np.unique(distinct_labels(labels, None))


def _move_in_tile(
    window: Box,
    box: Box,
    numbers: np.ndarray,
    models: RegionModels,
    planes: Planes,
    labels: np.ndarray,
) -> np.ndarray:
    own, _ = relabel_values(labels, None, 0, 1, numbers)
    moved = move_boundaries(planes, own, models, sum(starts_of(window)), 1)
    return moved[within(box, window)].copy()


def move_tiled_boundaries(
    image: ImageGroup, passes: int, labels: TiledArray, models: RegionModels
) -> list[TileClusters]:
    """Each tile's part of the result of `move_boundaries`."""
    tiling = labels.tiling
    windows = [tiling.grown(box, passes + 2 * models.sweeps) for box in tiling.boxes]
    parts = [labels.window(window) for window in windows]
    present = compute(*checkpoint([task(_regions_in)(part) for part in parts]))
    found = []
    for window, box, part, numbers in zip(windows, tiling.boxes, parts, present, strict=True):
        move = task(_move_in_tile, window, box, numbers, models.take(numbers))
        found.append(TileClusters(move(_colors(image, passes, window), part), numbers))
    return found
