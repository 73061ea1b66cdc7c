"""The stages of the watershed on a CPU."""

import numpy as np

from ....core.arrays import as_kernel_array
from ....kernels.labels.cpu.regions import list_members, measure_regions, sum_regions
from ....kernels.morphology.cpu.heights import smooth_and_floor
from ...raster import Raster
from ...weights.base import BoundaryRange
from ..heights import floor_of, reaches_half, smoothing_reach

_PIXELS_AT_ONCE = 1 << 16


def find_heights(
    values: np.ndarray,
    inside: np.ndarray | None,
    raster: Raster,
    value_range: BoundaryRange,
    workers: int,
) -> np.ndarray:
    """`Backend.boundary_heights` of a (depth, height, width) map."""
    values = as_kernel_array(values)
    parts = (slice(at, at + _PIXELS_AT_ONCE) for at in range(0, values.size, _PIXELS_AT_ONCE))
    has_boundaries = any(
        reaches_half(
            value_range, values.ravel()[part], None if inside is None else inside.ravel()[part]
        )
        for part in parts
    )
    floor = floor_of(value_range, has_boundaries)
    return smooth_and_floor(values, inside, smoothing_reach(raster), floor, workers)


def sum_map(
    labels: np.ndarray, count: int, values: np.ndarray, workers: int
) -> tuple[np.ndarray, np.ndarray]:
    """`Backend.sum_boundary` of read-only labels that lie below `count`."""
    members = list_members(labels, count, workers)
    sums = sum_regions(as_kernel_array(values).reshape(-1, 1), members, workers)
    return measure_regions(members, labels.shape, workers)[0], sums[:, 0]
