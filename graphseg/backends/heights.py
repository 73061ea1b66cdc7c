"""The rules by which a boundary map becomes the heights of its watershed, on any device."""

import numpy as np

from ...core.arrays import namespace
from ...core.typing import Array
from ..raster import Raster
from ..weights.base import BoundaryRange

_FLOOR = 0.02  # of the range. Noise below it would only cut a cell's inside into many basins
_MAX_ASPECT = 2  # an axis with longer steps than this many of the finest is not smoothed


def smoothing_reach(raster: Raster) -> tuple[int, ...]:
    """For each of (z, y, x), 1 if it is smoothed, and else 0."""
    return tuple(int(step <= _MAX_ASPECT * raster.finest_spacing) for step in raster.spacing)


def reaches_half(value_range: BoundaryRange, values: Array, inside: Array | None) -> bool:
    """Whether some of the values are boundaries by their range."""
    is_high = values >= value_range.low / 2 + value_range.high / 2
    return bool((is_high if inside is None else is_high & (inside != 0)).any())


def floor_of(value_range: BoundaryRange, has_boundaries: bool) -> tuple[float, float]:
    """Heights from the first of these to the second become the second. A faint map has no floor."""
    low, high, _ = value_range
    return low, (1 - _FLOOR) * low + _FLOOR * high if has_boundaries else low


def pairs_along(axis: int) -> tuple[tuple[slice, ...], tuple[slice, ...]]:
    """All layers along an axis but the last, and all but the first."""
    before = (slice(None),) * axis
    return (*before, slice(-1)), (*before, slice(1, None))


def map_of_pairs(values: Array, inside: Array | None) -> Array:
    """Each pixel's greatest pair, from (axes, depth, height, width) values for the pairs."""
    xp = namespace(values)
    greatest = xp.zeros(values.shape[1:], np.float32)
    for axis, row in enumerate(values, 3 - len(values)):
        first, second = pairs_along(axis)
        pairs = row[second].astype(np.float32, copy=False)
        if inside is not None:
            pairs = xp.where((inside[first] != 0) & (inside[second] != 0), pairs, np.float32(0))
        greatest[first] = xp.maximum(greatest[first], pairs)
        greatest[second] = xp.maximum(greatest[second], pairs)
    return greatest
