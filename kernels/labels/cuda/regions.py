"""Moves values between pixels and regions. Each image has room for the same number of regions.

Labels are (images, depth, height, width) int32. A thread takes one channel along half a row of a
tile, and one atomic operation serves each run of a region that it meets there.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numba import cuda

from ....core.arrays import namespace
from ....core.typing import DeviceArray
from ...runtime.jit import unsigned
from ...runtime.launch import (
    TILE,
    Tile,
    Tiles,
    divide32,
    helper,
    kernel,
    lane_indices,
    launch_tiles,
    locate,
    this_tile,
    tile_places,
    u32,
)

_MAX_CHANNELS = 2**24  # so that a tile's items have 32-bit numbers


class _Values(NamedTuple):
    """Flat, with the channels last or as planes."""

    items: DeviceArray
    channels: int
    pixels: int  # of one image
    is_planar: bool


def _as_values(values: DeviceArray, is_planar: bool = False) -> _Values:
    """Of contiguous (..., channels), or (images, channels, ...) if `is_planar`."""
    channels = values.shape[1 if is_planar else -1]
    if channels > _MAX_CHANNELS:
        raise ValueError(f"values has {channels:,} channels, and a GPU takes 2²⁴; use the CPU")
    pixels = math.prod(values.shape[2:] if is_planar else values.shape[:-1])
    return _Values(values.reshape(-1), channels, pixels, is_planar)


@helper
def _stretch(tiles: Tiles, tile: Tile, number: int) -> tuple[Any, Any, Any, Any]:
    """Half a row's y and first x, and the flat indices that it starts and stops at."""
    row, column, start = locate(tiles, tile, number * (TILE >> 1))
    length = min(tile.columns - column, TILE >> 1)
    return tile.top + row, tile.left + column, np.int64(start), np.int64(start) + length


@helper
def _ends_run(labels: DeviceArray, pixel: int, stop: int) -> bool:
    return pixel + 1 == stop or labels[u32(pixel + 1)] != labels[u32(pixel)]


@helper
def _walk(values: _Values, start: int, channel: int) -> tuple[Any, Any]:
    """A pixel's value lies at `origin + pixel * step`."""
    if not values.is_planar:
        return np.int64(channel), values.channels
    image = divide32(start, values.pixels)[0]
    return (image * (values.channels - 1) + channel) * values.pixels, np.int64(1)


@helper
def _measure(labels: DeviceArray, out: DeviceArray, tiles: Tiles, tile: Tile, number: int) -> None:
    y, x, start, stop = _stretch(tiles, tile, number)
    length = 0
    for pixel in range(start, stop):
        length += 1
        if _ends_run(labels, pixel, stop):
            if labels[u32(pixel)] >= 0:
                sums, last = out[tile.image, labels[u32(pixel)]], x + pixel - start
                cuda.atomic.add(sums, 0, length)
                if tile.z:
                    cuda.atomic.add(sums, 1, length * tile.z)
                cuda.atomic.add(sums, 2, length * y)
                cuda.atomic.add(sums, 3, (length * (2 * last - length + 1)) >> 1)
            length = 0


@kernel
def _sum(
    labels: DeviceArray,
    values: _Values,
    is_measured: bool,
    measures: DeviceArray,
    sums: DeviceArray,
    tiles: Tiles,
) -> None:
    tile = this_tile(tiles)
    measured = 2 * tile.rows if is_measured else 0
    for item in lane_indices(measured + 2 * tile.rows * values.channels):
        if item < measured:
            _measure(labels, measures, tiles, tile, item)
            continue
        number, channel = divide32(item - measured, values.channels)
        _, _, start, stop = _stretch(tiles, tile, number)
        (origin, step), total = _walk(values, start, channel), 0.0
        for pixel in range(start, stop):
            total += np.float64(values.items[unsigned(origin + pixel * step)])
            if _ends_run(labels, pixel, stop):
                if labels[u32(pixel)] >= 0:
                    cuda.atomic.add(sums[tile.image, labels[u32(pixel)]], channel, total)
                total = 0.0


def measure_regions(
    labels: DeviceArray, regions: int, values: DeviceArray | None = None
) -> tuple[DeviceArray, DeviceArray]:
    """(images, regions, 4): the pixel count and the sums of z, y and x; and `sum_regions`."""
    xp, images = namespace(labels), len(labels)
    given = _Values(xp.empty(1, np.uint8), 0, 1, False) if values is None else _as_values(values)
    measures = xp.zeros((images, regions, 4), np.int64)
    sums = xp.zeros((images, regions, max(given.channels, 1)))
    launch_tiles(_sum, labels.shape, labels.reshape(-1), given, True, measures, sums)
    return measures, sums[..., : given.channels]


def sum_regions(
    labels: DeviceArray, regions: int, values: DeviceArray, is_planar: bool = False
) -> DeviceArray:
    """(images, regions, channels) float64. Sums of integers below 2⁵³ are exact in any order."""
    xp, given = namespace(labels), _as_values(values, is_planar)
    unused, sums = xp.empty((1, 1, 4), np.int64), xp.zeros((len(labels), regions, given.channels))
    launch_tiles(_sum, labels.shape, labels.reshape(-1), given, False, unused, sums)
    return sums


@kernel
def _extreme(
    labels: DeviceArray,
    values: _Values,
    greatest: bool,
    out: DeviceArray,
    has_nan: DeviceArray,
    tiles: Tiles,
) -> None:
    tile = this_tile(tiles)
    for item in lane_indices(2 * tile.rows * values.channels):
        number, channel = divide32(item, values.channels)
        _, _, start, stop = _stretch(tiles, tile, number)
        (origin, step), best, is_first = _walk(values, start, channel), values.items[0], True
        for pixel in range(start, stop):
            value, label = values.items[unsigned(origin + pixel * step)], labels[u32(pixel)]
            if is_first or value != value or (value > best if greatest else value < best):
                best = value
            is_first = _ends_run(labels, pixel, stop)
            if not is_first or label < 0:
                continue
            if best != best:
                has_nan[tile.image, label, channel] = True
            elif greatest:
                cuda.atomic.max(out[tile.image, label], channel, out.dtype.type(best))
            else:
                cuda.atomic.min(out[tile.image, label], channel, out.dtype.type(best))


def extreme_of_regions(
    labels: DeviceArray, regions: int, values: DeviceArray, greatest: bool
) -> DeviceArray:
    """(images, regions, channels) in 64 bits, exactly. A NaN spoils its own region."""
    xp, given, kind = namespace(labels), _as_values(values), values.dtype.kind
    shape, dtype = (len(labels), regions, given.channels), np.dtype(f"{kind}8")
    ends = (-np.inf, np.inf) if kind == "f" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    out, has_nan = xp.full(shape, dtype.type(ends[not greatest]), dtype), xp.zeros(shape, bool)
    launch_tiles(_extreme, labels.shape, labels.reshape(-1), given, greatest, out, has_nan)
    return xp.where(has_nan, np.nan, out) if kind == "f" else out


@kernel
def _sum_across(
    targets: DeviceArray, sources: DeviceArray, rows: DeviceArray, out: DeviceArray, tiles: Tiles
) -> None:
    tile, channels = this_tile(tiles), rows.shape[1]
    for item in lane_indices(2 * tile.rows * channels):
        number, channel = divide32(item, channels)
        (_, _, start, stop), length = _stretch(tiles, tile, number), 0
        for pixel in range(start, stop):
            length += 1
            if _ends_run(targets, pixel, stop) or _ends_run(sources, pixel, stop):
                target, source = targets[u32(pixel)], sources[u32(pixel)]
                if target >= 0 and source >= 0:
                    total = length * np.float64(rows[source, channel])
                    cuda.atomic.add(out, (target, channel), total)
                length = 0


def sum_across(
    targets: DeviceArray, count: int, sources: DeviceArray, rows: DeviceArray
) -> DeviceArray:
    """For each of `count` labels of `targets`, the sum of the `rows` of its pixels' `sources`."""
    out = namespace(rows).zeros((count, _as_values(rows).channels))
    launch_tiles(_sum_across, targets.shape, targets.reshape(-1), sources.reshape(-1), rows, out)
    return out


@kernel
def _renumber(labels: DeviceArray, numbers: DeviceArray, tiles: Tiles) -> None:
    tile = this_tile(tiles)
    for place in tile_places(tile):
        _, column, pixel = locate(tiles, tile, place)
        if column < tile.columns and labels[pixel] >= 0:
            labels[pixel] = numbers[u32(tile.image), u32(labels[pixel])]


def renumber(labels: DeviceArray, numbers: DeviceArray) -> None:
    """Replace each label but -1, in place, by its entry in its image's row of `numbers`."""
    launch_tiles(_renumber, labels.shape, labels.reshape(-1), numbers)
