"""The heights and the passes of a watershed on a GPU."""

import numpy as np

from ....core.arrays import namespace
from ....core.typing import DeviceArray
from ...raster import Raster
from ...weights.base import BoundaryRange
from ..heights import floor_of, pairs_along, reaches_half, smoothing_reach


def find_heights(
    values: DeviceArray, inside: DeviceArray | None, raster: Raster, value_range: BoundaryRange
) -> DeviceArray:
    """What the CPU's `smooth_and_floor` gives for a (depth, height, width) map."""
    xp, heights = namespace(values), values.astype(np.float32)
    for axis in np.flatnonzero(smoothing_reach(raster)).tolist():
        first, second = pairs_along(axis)
        flux = (heights[second] - heights[first]) * np.float32(0.25)
        if inside is not None:
            flux = xp.where((inside[first] != 0) & (inside[second] != 0), flux, np.float32(0))
        heights[first] += flux
        heights[second] -= flux
    low, level = map(np.float32, floor_of(value_range, reaches_half(value_range, values, inside)))
    return xp.where(heights < low, heights, xp.maximum(heights, level))


def greater_of_pairs(heights: DeviceArray, axes: int) -> DeviceArray:
    """For each axis, the greater of each pixel and the one before it."""
    xp = namespace(heights)
    rows = xp.stack([heights] * axes)
    for axis, row in enumerate(rows, 3 - axes):
        first, second = pairs_along(axis)
        row[second] = xp.maximum(heights[first], heights[second])
    return rows
