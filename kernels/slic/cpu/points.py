"""Copies a cell's pixels into blocks of points, the form in which SLIC measures distances.

A block holds one line of float32 per feature: the channels, then x, y and, in a volume, z.
Positions are multiplied by `scales`, so that SLIC's distance is a plain one between points.
"""

from typing import NamedTuple

import numpy as np

from ...image.cpu.planes import MARGIN, Planes, line_start
from ...runtime.jit import helper, signed
from ...simd.vectors import convert, lane_numbers, load, prefetch, splat, store, store_first

PIECE = 16  # pixels copied at once
BLOCK = 512  # points measured at once; with a few channels, they stay in the first-level cache
BLOCK_CAPACITY = BLOCK + 3 * PIECE
_COLOR = 3


class Tile(NamedTuple):
    """A rectangle in one plane. Its pixels are a block's points, in raster order."""

    z: int
    top: int
    left: int
    height: int
    width: int


@helper
def _copy_tile(
    planes: Planes,
    origin: tuple[int, ...],
    scales: tuple[float, float, float],
    tile: Tile,
    block: np.ndarray,
    first: int,
    channels: int,
) -> None:
    values, line = planes.values, planes.width + 1
    corner = line_start(planes, tile.z * planes.height + tile.top, 0) + tile.left
    # From the right, so that what spills past the end of a row is overwritten.
    for x in range((tile.width - 1) // PIECE * PIECE, -1, -PIECE):
        across = convert(lane_numbers(PIECE) + (origin[2] + tile.left + x), np.float32) * scales[2]
        for y in range(tile.height):
            source, at = corner + y * channels * line + x, first + y * tile.width + x
            for _ in range(channels):
                store(block, at, convert(load(values, source, PIECE), np.float32))
                # A cell reads too many lines at once for the processor to see the next cell coming.
                prefetch(values, source + MARGIN - 1)
                source, at = source + line, at + BLOCK_CAPACITY
            store(block, at, across)
            down = np.float32(origin[1] + tile.top + y) * np.float32(scales[1])
            store(block, at + BLOCK_CAPACITY, splat(down, PIECE))
    if planes.depth > 1:
        deep = splat(np.float32(origin[0] + tile.z) * np.float32(scales[0]), PIECE)
        for at in range(first, first + tile.height * tile.width, PIECE):
            store(block, (channels + 2) * BLOCK_CAPACITY + at, deep)


@helper
def copy_tile(
    planes: Planes,
    origin: tuple[int, ...],
    scales: tuple[float, float, float],
    tile: Tile,
    block: np.ndarray,
    first: int,
) -> None:
    """Write a tile's pixels as the points from `first` on. `planes` lies at `origin`."""
    if planes.channels == _COLOR:
        _copy_tile(planes, origin, scales, tile, block, first, signed(_COLOR))
    else:
        _copy_tile(planes, origin, scales, tile, block, first, planes.channels)


@helper
def label_tile(labels: np.ndarray, tile: Tile, nearest: np.ndarray, first: int) -> None:
    """Give a tile's pixels the values of `nearest` from `first` on."""
    _, height, width = labels.shape
    for x in range(0, tile.width, PIECE):
        pixel = (tile.z * height + tile.top) * width + tile.left + x
        for y in range(tile.height):
            found = load(nearest, first + y * tile.width + x, PIECE)
            store_first(labels, pixel, found, tile.width - x)
            prefetch(labels, min(pixel + 2 * PIECE, labels.size - 1))
            pixel += width
