"""The heights whose watershed gives a boundary map's superpixels, on any device."""

import numpy as np

from ...core.arrays import namespace
from ...core.typing import Array
from ..raster import Raster
from ..weights.base import BoundaryRange

HALO = 2  # one pixel for the pairs of affinities, and one for the smoothing
_FLOOR = 0.02  # of the range. Noise below it would only cut a cell's inside into many basins
_MAX_ASPECT = 2  # an axis with longer steps than this many of the finest is not smoothed


def smoothed_axes(raster: Raster) -> tuple[int, ...]:
    """Which of (depth, height, width) are smoothed."""
    longest = _MAX_ASPECT * raster.finest_spacing
    return tuple(at for at in range(3) if raster.shape[at] > 1 and raster.spacing[at] <= longest)


def reaches_half(value_range: BoundaryRange, values: Array, inside: Array | None) -> bool:
    """Whether some of (rows, depth, height, width) values are boundaries by their range."""
    is_high = values >= value_range.low / 2 + value_range.high / 2
    return bool((is_high if inside is None else is_high & (inside != 0)).any())


def floor_of(value_range: BoundaryRange) -> tuple[float, float]:
    """Heights from the first of these to the second are taken as the second."""
    return value_range.low, (1 - _FLOOR) * value_range.low + _FLOOR * value_range.high


def _parts(axis: int) -> tuple[tuple[slice, ...], tuple[slice, ...]]:
    """All layers along an axis but the last, and all but the first."""
    before = (slice(None),) * axis
    return (*before, slice(-1)), (*before, slice(1, None))


def _from_pairs(values: Array, inside: Array | None) -> Array:
    """For each pixel, the mean over the axes of the greater of its two pairs."""
    xp = namespace(values)
    total = xp.zeros(values.shape[1:], np.float32)
    for axis, row in enumerate(values, 3 - len(values)):
        first, second = _parts(axis)
        pairs = row[second].astype(np.float32)
        if inside is not None:
            pairs = xp.where((inside[first] != 0) & (inside[second] != 0), pairs, np.float32(0))
        greater = xp.zeros_like(total)
        greater[first] = pairs
        greater[second] = xp.maximum(greater[second], pairs)
        total += greater
    return total / np.float32(len(values))


def _smooth(heights: Array, inside: Array | None, axis: int) -> Array:
    """Weights of 1, 2 and 1. A neighbor that is masked or missing counts as the pixel itself."""
    xp = namespace(heights)
    first, second = _parts(axis)
    flux = heights[second] - heights[first]
    flux *= np.float32(0.25)
    if inside is not None:
        flux = xp.where((inside[first] != 0) & (inside[second] != 0), flux, np.float32(0))
    heights[first] += flux
    heights[second] -= flux
    return heights


def boundary_heights(
    axes: tuple[int, ...], floor: tuple[float, float] | None, values: Array, inside: Array | None
) -> Array:
    """Smoothed float32 heights, from a map's (rows, depth, height, width) values.

    In a window of the map, those within `HALO` of its cut edges are wrong.
    """
    xp = namespace(values)
    with np.errstate(invalid="ignore", over="ignore"):  # the watershed refuses what is not finite
        heights = values[0].astype(np.float32) if len(values) == 1 else _from_pairs(values, inside)
        for axis in axes:
            heights = _smooth(heights, inside, axis)
    if floor is None:
        return heights
    low, level = map(np.float32, floor)
    return xp.where(heights < low, heights, xp.maximum(heights, level))
