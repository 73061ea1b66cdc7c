"""The stages of the watershed on a CPU."""

import numpy as np

from ....core.arrays import as_kernel_array
from ....kernels.labels.cpu.regions import list_members, measure_regions, sum_regions
from ....kernels.runtime.pool import map_ranges
from ...raster import Raster
from ...weights.base import BoundaryRange
from ..heights import HALO, boundary_heights, floor_of, reaches_half, smoothed_axes

_SLAB_PIXELS = 1 << 17  # so that the passes over a slab stay in the cache
_MIN_LAYERS = 16


def inside_of(raster: Raster) -> np.ndarray | None:
    return raster.mask if raster.mask.size else None


def heights_in_slabs(
    values: np.ndarray, raster: Raster, value_range: BoundaryRange, workers: int
) -> np.ndarray:
    """`boundary_heights` of the whole, as one row."""
    axis = 0 if raster.is_volume else 1
    size, inside = raster.shape[axis], inside_of(raster)
    step = max(_SLAB_PIXELS * size // values[0].size, _MIN_LAYERS)
    out = np.empty((1, *raster.shape), np.float32)

    def layers(start: int, stop: int) -> tuple[slice, ...]:
        return (slice(None),) * axis + (slice(max(start, 0), stop),)

    def window(start: int, stop: int) -> tuple[np.ndarray, np.ndarray | None]:
        part = layers(start, stop)
        return values[:, *part], None if inside is None else inside[part]

    slabs = (window(start, start + step) for start in range(0, size, step))
    has_floor = any(reaches_half(value_range, *slab) for slab in slabs)
    settings = smoothed_axes(raster), floor_of(value_range) if has_floor else None

    def fill(first: int, last: int) -> None:
        for start in range(first * step, last * step, step):
            heights = boundary_heights(*settings, *window(start - HALO, start + step + HALO))
            skipped = min(start, HALO)
            out[0][layers(start, start + step)] = heights[layers(skipped, skipped + step)]

    map_ranges(fill, -(-size // step), 2 * values.size, workers)
    return out


def sum_rows(
    labels: np.ndarray, count: int, values: np.ndarray, workers: int
) -> tuple[np.ndarray, np.ndarray]:
    """`Backend.sum_boundary` of read-only labels that lie below `count`."""
    members = list_members(labels, count, workers)
    rows = (as_kernel_array(row).reshape(-1, 1) for row in values)
    sums = np.mean([sum_regions(row, members, workers)[:, 0] for row in rows], axis=0)
    return measure_regions(members, labels.shape, workers)[0], sums
