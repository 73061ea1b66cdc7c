"""A boundary map in tiles: its heights for the watershed, and its sums over the basins."""

from typing import NamedTuple

import numpy as np
from dask.delayed import Delayed

from .....core.arrays import as_kernel_array
from .....kernels.morphology.cpu.heights import smooth_and_floor
from ....raster import Raster
from ....weights.base import BoundaryRange
from ...cpu.basins import sum_map
from ...heights import floor_of, map_of_pairs, reaches_half, smoothing_reach
from ..arrays import Box, TiledArray, Tiling, within
from ..graphs import compact
from ..masks import as_kernel_mask
from ..running import compute, task


def _map_of_pairs(own: Box, window: np.ndarray, inside: np.ndarray | None) -> np.ndarray:
    return map_of_pairs(np.moveaxis(window, -1, 0), inside)[own][..., None]


def tiled_map(values: TiledArray, inside: TiledArray | None) -> TiledArray:
    """`Backend.boundary_map` of values for each axis."""
    blocks = []
    for box in values.tiling.boxes:
        grown = values.tiling.grown(box, 1)
        work = task(_map_of_pairs, within(box, grown))
        blocks.append(work(values.window(grown), inside and inside.window(grown)))
    return TiledArray(values.tiling, blocks)


def _reaches_half(value_range: BoundaryRange, block: np.ndarray, inside: np.ndarray | None) -> bool:
    return reaches_half(value_range, block[..., 0], inside)


def _heights(
    reach: tuple[int, ...],
    floor: tuple[float, float],
    own: Box,
    window: np.ndarray,
    inside: np.ndarray | None,
) -> np.ndarray:
    mask = None if inside is None else as_kernel_mask(inside)
    return smooth_and_floor(as_kernel_array(window[..., 0]), mask, reach, floor, 1)[own]


class LazyHeights(NamedTuple):
    """Any window of the heights, which is computed from a larger window of the map."""

    values: TiledArray
    inside: TiledArray | None
    reach: tuple[int, ...]
    floor: tuple[float, float]

    @classmethod
    def of(
        cls,
        values: TiledArray,
        inside: TiledArray | None,
        raster: Raster,
        value_range: BoundaryRange,
    ) -> "LazyHeights":
        masks = inside.blocks if inside else [None] * len(values.blocks)
        tasks = list(map(task(_reaches_half, value_range), values.blocks, masks))
        middle = tasks.pop(len(tasks) // 2)  # it nearly always settles the matter
        has_boundaries = compute(middle)[0] or any(compute(*tasks))
        return cls(values, inside, smoothing_reach(raster), floor_of(value_range, has_boundaries))

    @property
    def tiling(self) -> Tiling:
        return self.values.tiling

    def window(self, box: Box) -> Delayed:
        grown = self.tiling.grown(box, 1)
        work = task(_heights, self.reach, self.floor, within(box, grown))
        return work(self.values.window(grown), self.inside and self.inside.window(grown))


def _sum_tile(block: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    labels, ids = compact(block)
    return ids, *sum_map(labels.raster, len(ids), values, 1)


def sum_tiled_map(
    labels: TiledArray, count: int, values: TiledArray
) -> tuple[np.ndarray, np.ndarray]:
    """`Backend.sum_boundary` of labels in the tiles of the map."""
    areas, sums = np.zeros(count, np.int64), np.zeros(count)
    for ids, own_areas, own_sums in compute(*labels.map(_sum_tile, values).blocks):
        areas[ids] += own_areas
        sums[ids] += own_sums
    return areas, sums
