"""Converts images to the int16 levels that the other kernels read, and smooths them."""

from typing import Any

import numpy as np
from numba import cuda

from ....core.arrays import namespace
from ....core.typing import DeviceArray
from ...runtime.jit import unsigned
from ...runtime.launch import (
    TILE,
    Tiles,
    divide32,
    helper,
    i32,
    kernel,
    lane_indices,
    launch_tiles,
    locate,
    this_tile,
    tile_places,
    u32,
)
from ..spec import CAP, LEVELS, OUTSIDE, PICTURE_PULLS, UNIT

# Every constant is cast: a plain one would make the arithmetic float64, which most GPUs do slowly.
f32 = np.float32

_VOLUME_PULLS = 2
_GROUP = 3  # channels that a tile holds at a time
_LEVELS_OF_TILE = _GROUP * (TILE + 2) ** 2  # with a halo


@helper
def is_inside(inside: DeviceArray, image: int, pixel: Any) -> bool:
    """`inside` is the flat mask that the images share. With one entry, it stands for no mask."""
    return len(inside) == 1 or inside[u32(pixel - image * len(inside))]


@helper
def _rounded(value: Any) -> Any:
    """Adding 1.5 × 2²³ drops the fraction. Numba's `round` would go through float64."""
    return np.int32((value + f32(12582912)) - f32(12582912))


@helper
def _level(value: Any, mappings: DeviceArray, row: int, spare: int) -> int:
    exact = (mappings.dtype.type(value) - mappings[row, 0]) * mappings[row, 1]
    return _rounded(min(f32(LEVELS + spare), max(f32(-spare), f32(exact))))


@helper
def _linear_light(level: int) -> Any:
    value = f32(level) * f32(1 / LEVELS)
    if value > f32(0.04045):
        return ((value + f32(0.055)) * f32(1 / 1.055)) ** f32(2.4)
    return value * f32(1 / 12.92)


@helper
def _lab_curve(light: Any) -> Any:
    if light > f32(216 / 24389):
        return light ** f32(1 / 3)
    return light * f32(841 / 108) + f32(4 / 29)


@helper
def _to_lab(values: DeviceArray, mappings: DeviceArray, row: int) -> tuple[Any, Any, Any]:
    red = _linear_light(_level(values[0], mappings, row, 0))
    green = _linear_light(_level(values[1], mappings, row + 1, 0))
    blue = _linear_light(_level(values[2], mappings, row + 2, 0))
    fx = _lab_curve(red * f32(0.433953) + green * f32(0.376219) + blue * f32(0.189828))
    fy = _lab_curve(red * f32(0.212671) + green * f32(0.715160) + blue * f32(0.072169))
    fz = _lab_curve(red * f32(0.017758) + green * f32(0.109477) + blue * f32(0.872765))
    lightness = _rounded(fy * f32(116 * UNIT) - f32(16 * UNIT))
    return lightness, _rounded((fx - fy) * f32(500 * UNIT)), _rounded((fy - fz) * f32(200 * UNIT))


@helper
def _pull(levels: DeviceArray, before: int, after: int, own: Any) -> Any:
    """Of the two neighbors along one axis."""
    total = 0
    for other in (np.int64(levels[unsigned(before)]), np.int64(levels[unsigned(after)])):
        total += 0 if other == OUTSIDE else min(max(i32(other - own), i32(-CAP)), i32(CAP))
    return i32(total)


@kernel
def _convert(
    values: DeviceArray,
    inside: DeviceArray,
    mappings: DeviceArray,
    lab: bool,
    down: int,
    across: int,
    levels: DeviceArray,
    tiles: Tiles,
) -> None:
    """Convert a tile and its halo into shared memory, and smooth it on the way out."""
    tile, channels, side = this_tile(tiles), values.shape[1], TILE + 2
    near, halo = cuda.shared.array(_LEVELS_OF_TILE, np.int16), 1 if down | across else 0
    for first in range(0, channels, _GROUP):
        group, mapping = min(channels - first, _GROUP), tile.image * channels + first
        for place in lane_indices((tile.rows + 2) * side):
            row, column = divide32(place, side)
            y, x, at = tile.top + row - 1, tile.left + column - 1, _GROUP * place
            is_wanted = 1 - halo <= min(row, column) and max(row, column) <= TILE + halo
            near[at] = near[at + 1] = near[at + 2] = OUTSIDE
            if not (is_wanted and 0 <= y < tiles.height and 0 <= x < tiles.width):
                continue
            pixel = u32(tile.first + (row - 1) * tiles.width + column - 1)
            if not is_inside(inside, tile.image, pixel):
                continue
            if lab:
                near[at], near[at + 1], near[at + 2] = _to_lab(values[pixel], mappings, mapping)
            else:
                for channel in range(group):
                    value = values[pixel, first + channel]
                    near[at + channel] = _level(value, mappings, mapping + channel, LEVELS)
        cuda.syncthreads()
        for place in tile_places(tile):
            row, column, pixel = locate(tiles, tile, place)
            for channel in range(group if column < tile.columns else 0):
                at = _GROUP * ((row + 1) * side + column + 1) + channel
                own = np.int64(near[unsigned(at)])
                if halo and own != OUTSIDE:
                    pull = _pull(near, at - _GROUP, at + _GROUP, own) * across
                    pull += _pull(near, at - _GROUP * side, at + _GROUP * side, own) * down
                    own += i32(pull + 8) >> 4
                levels[pixel, unsigned(first + channel)] = own
        cuda.syncthreads()


@kernel
def _smooth(
    levels: DeviceArray,
    channels: int,
    deep: int,
    down: int,
    across: int,
    passes: DeviceArray,
    turn: int,
    out: DeviceArray,
    tiles: Tiles,
) -> None:
    tile = this_tile(tiles)
    is_due, line = turn < passes[tile.image], tiles.width * channels
    plane = line * tiles.height
    front, back = plane * (tile.z > 0), plane * (tile.z + 1 < tiles.depth)
    for place in tile_places(tile):
        row, column, pixel = locate(tiles, tile, place)
        y, x = tile.top + row, tile.left + column
        left, right = channels * (x > 0), channels * (x + 1 < tiles.width)
        above, below = line * (y > 0), line * (y + 1 < tiles.height)
        for at in range(pixel * channels, (pixel + (column < tile.columns)) * channels):
            own = np.int64(levels[unsigned(at)])
            if is_due and own != OUTSIDE:
                pull = _pull(levels, at - left, at + right, own) * across
                pull += _pull(levels, at - above, at + below, own) * down
                if tiles.depth > 1:
                    pull += _pull(levels, at - front, at + back, own) * deep
                own += i32(pull + 8) >> 4
            out[unsigned(at)] = own


def _sixteenths(depth: int, spacing: tuple[float, ...]) -> list[int]:
    """How far the neighbors along z, y and x pull."""
    strength = _VOLUME_PULLS if depth > 1 else PICTURE_PULLS
    finest = min(spacing if depth > 1 else spacing[1:])
    return [round(strength * min(finest / step, 1) ** 2) for step in spacing]


def smooth(levels: DeviceArray, passes: np.ndarray, spacing: tuple[float, ...]) -> DeviceArray:
    """Give each image its number of `passes` of the edge-keeping filter. `levels` is used up."""
    if not passes.any():
        return levels
    xp, shape = namespace(levels), levels.shape
    constants = shape[4], *_sixteenths(shape[1], spacing), xp.asarray(passes.astype(np.int64))
    source, target = levels.reshape(-1), xp.empty(levels.size, np.int16)
    for turn in range(int(passes.max())):
        launch_tiles(_smooth, shape, source, *constants, turn, target)
        source, target = target, source
    return source.reshape(shape)


def working_levels(
    pixels: DeviceArray,
    inside: DeviceArray,
    ranges: np.ndarray,
    lab: bool,
    passes: int = 0,
    spacing: tuple[float, ...] = (1.0, 1.0, 1.0),
) -> DeviceArray:
    """Stretch the (images, channels, 2) `ranges` over `LEVELS`; with `lab`, convert from sRGB.

    `pixels` is (images, depth, height, width, channels). A picture gets the first of its `passes`
    of smoothing in the same launch.
    """
    xp, shape, ranges = namespace(pixels), pixels.shape, ranges.reshape(-1, 2)
    halves = ranges[:, 1] / 2 - ranges[:, 0] / 2
    with np.errstate(over="ignore", divide="ignore"):
        mappings = np.column_stack([ranges[:, 0], np.where(halves > 0, LEVELS / 2 / halves, 0)])
        mappings = xp.asarray(mappings.astype(f32 if pixels.itemsize <= 2 else float))
    values, is_fused = pixels.reshape(-1, shape[4]), passes > 0 and shape[1] == 1
    levels, pulls = (
        xp.empty(values.shape, np.int16),
        _sixteenths(1, spacing)[1:] if is_fused else (0, 0),
    )
    launch_tiles(_convert, shape, values, inside, mappings, lab, *pulls, levels)
    return smooth(levels.reshape(shape), np.full(shape[0], passes - is_fused), spacing)
