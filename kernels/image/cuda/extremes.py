"""The extremes of each image's values, as the CPU's `find_extremes` defines them."""

import math

import numpy as np
from numba import cuda

from ....core.arrays import namespace
from ....core.devices import asnumpy
from ....core.typing import DeviceArray
from ...runtime.launch import (
    THREADS,
    Tiles,
    kernel,
    lane_indices,
    launch_tiles,
    locate,
    this_tile,
    tile_places,
    u32,
)
from .levels import is_inside

# An image's row: minus the least and the greatest that two pixels both reach within the fences; the
# same of all values; and 1 if one of them is not finite. Then what the search is given.
_ENDS = 5
_FLOOR, _CEILING, _GAP = range(_ENDS, _ENDS + 3)
_ENDS_OF_BLOCK = _ENDS * THREADS


@kernel
def _extremes(values: DeviceArray, inside: DeviceArray, ends: DeviceArray, tiles: Tiles) -> None:
    tile, lane = this_tile(tiles), cuda.threadIdx.x
    found = cuda.shared.array(_ENDS_OF_BLOCK, ends.dtype)
    floor, ceiling = ends[tile.image, _FLOOR], ends[tile.image, _CEILING]
    gap = 1 if ends[tile.image, _GAP] else 0
    low, high, least, most, not_finite = ceiling, floor, ceiling, floor, False
    for place in tile_places(tile):
        _, column, pixel = locate(tiles, tile, place)
        if column >= tile.columns or not is_inside(inside, tile.image, pixel):
            continue
        beside = u32(pixel + gap)
        is_pair = tile.left + column + gap < tiles.width and is_inside(inside, tile.image, beside)
        for channel in range(values.shape[1]):
            own = ends.dtype.type(values[pixel, channel])
            least, most = min(least, own), max(most, own)
            not_finite = not_finite or not math.isfinite(own)
            if is_pair:
                other = ends.dtype.type(values[beside, channel])
                lesser, greater = min(own, other), max(own, other)
                if lesser >= floor and greater <= ceiling:
                    low, high = min(low, greater), max(high, lesser)
    at = _ENDS * lane
    found[at], found[at + 1], found[at + 2], found[at + 3] = -low, high, -least, most
    found[at + 4] = not_finite
    lanes = THREADS
    while lanes > 1:
        cuda.syncthreads()
        kept = (lanes + 1) >> 1
        for end in lane_indices(_ENDS * (lanes - kept)):
            found[end] = max(found[end], found[end + _ENDS * kept])
        lanes = kept
    cuda.syncthreads()
    for end in lane_indices(_ENDS):
        cuda.atomic.max(ends, (tile.image, end), found[end])


def find_extremes(
    pixels: DeviceArray, inside: DeviceArray, fences: np.ndarray | None
) -> np.ndarray:
    """(images, 4) on the host, of (images, depth, height, width, channels) with a pixel inside."""
    xp, values = namespace(pixels), pixels.reshape(-1, pixels.shape[4])
    rows = np.zeros((len(pixels), _GAP + 1), np.promote_types(pixels.dtype, np.float32))
    with np.errstate(over="ignore"):
        rows[:, _FLOOR:_GAP], rows[:, _GAP] = (-np.inf, np.inf) if fences is None else fences, 1
    rows[:, :4] = -np.inf
    while True:
        launch_tiles(_extremes, pixels.shape, values, inside, ends := xp.asarray(rows))
        found = asnumpy(ends)[:, :_ENDS] * [-1.0, 1.0, -1.0, 1.0, 1.0]
        found[found[:, 4] > 0, 0] = np.nan
        is_alone = (found[:, 0] >= found[:, 1]) & (rows[:, _GAP] == 1)
        if not is_alone.any():
            return found[:, :4]
        rows[is_alone, _GAP] = 0
