"""A boundary map in tiles: its heights for the watershed, and its sums over the basins."""

from typing import NamedTuple

import numpy as np
from dask.delayed import Delayed

from ....raster import Raster
from ....weights.base import BoundaryRange
from ...cpu.basins import sum_rows
from ...heights import HALO, boundary_heights, floor_of, reaches_half, smoothed_axes
from ..arrays import Box, TiledArray, Tiling, within
from ..graphs import compact
from ..running import compute, task


def _reaches_half(value_range: BoundaryRange, block: np.ndarray, inside: np.ndarray | None) -> bool:
    return reaches_half(value_range, np.moveaxis(block, -1, 0), inside)


def _heights(
    axes: tuple[int, ...],
    floor: tuple[float, float] | None,
    own: Box,
    window: np.ndarray,
    inside: np.ndarray | None,
) -> np.ndarray:
    return boundary_heights(axes, floor, np.moveaxis(window, -1, 0), inside)[own]


class LazyHeights(NamedTuple):
    """Any window of `boundary_heights`, which is computed from a larger window of the map."""

    values: TiledArray
    inside: TiledArray | None
    axes: tuple[int, ...]
    floor: tuple[float, float] | None

    @classmethod
    def of(cls, values: TiledArray, raster: Raster, value_range: BoundaryRange) -> "LazyHeights":
        inside = raster.mask.tiles if raster.mask.size else None
        masks = inside.blocks if inside else [None] * len(values.blocks)
        tasks = list(map(task(_reaches_half, value_range), values.blocks, masks))
        middle = tasks.pop(len(tasks) // 2)  # it nearly always settles the matter
        has_floor = compute(middle)[0] or any(compute(*tasks))
        floor = floor_of(value_range) if has_floor else None
        return cls(values, inside, smoothed_axes(raster), floor)

    @property
    def tiling(self) -> Tiling:
        return self.values.tiling

    def window(self, box: Box) -> Delayed:
        grown = self.tiling.grown(box, HALO)
        inside = self.inside and self.inside.window(grown)
        work = task(_heights, self.axes, self.floor, within(box, grown))
        return work(self.values.window(grown), inside)


def _sum_tile(block: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    labels, ids = compact(block)
    return ids, *sum_rows(labels.raster, len(ids), np.moveaxis(values, -1, 0), 1)


def sum_tiled_rows(
    labels: TiledArray, count: int, values: TiledArray
) -> tuple[np.ndarray, np.ndarray]:
    """`Backend.sum_boundary` of labels in the tiles of the values."""
    areas, sums = np.zeros(count, np.int64), np.zeros(count)
    for ids, own_areas, own_sums in compute(*labels.map(_sum_tile, values).blocks):
        areas[ids] += own_areas
        sums[ids] += own_sums
    return areas, sums
