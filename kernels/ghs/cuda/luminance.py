"""The CPU's measures of noise, texture and boundary contrast, for a batch of images."""

import math
from typing import Any, NamedTuple

import numpy as np
from numba import cuda

from ....core.arrays import namespace
from ....core.devices import asnumpy
from ....core.typing import DeviceArray
from ...image.sampling import MAX_SAMPLE, sample_pixels
from ...image.spec import MEDIAN_OF_UNIT_NOISE, OUTSIDE, UNIT
from ...labels.cuda.adjacency import Edges, count_below, edge_key
from ...runtime.jit import signed
from ...runtime.launch import (
    Tiles,
    block_items,
    divide32,
    helper,
    i32,
    kernel,
    lane_indices,
    launch_blocks,
    launch_tiles,
    locate,
    this_tile,
    tile_places,
    u32,
)
from ..spec import BINS_PER_OCTAVE, BORDER, ONE_AS_BITS, TEXTURE_BINS

_DETAIL_BITS = 15  # levels span three times 2¹², and a detail is two of their differences


class Luminance(NamedTuple):
    """Padded by `BORDER` on each axis that is longer than 1. NaN is padding, or masked."""

    values: DeviceArray  # (images, depth, height, width) float32
    block: tuple[int, ...]
    padding: tuple[int, ...]

    @property
    def steps(self) -> list[int]:
        """The flat distance to the next pixel, along each axis that is longer than 1."""
        strides = (math.prod(self.values.shape[axis:]) for axis in (2, 3, 4))
        return [stride for stride, pad in zip(strides, self.padding, strict=True) if pad]


@kernel
def _median_details(
    levels: DeviceArray, corners: DeviceArray, width: int, medians: DeviceArray
) -> None:
    """The median of |a − b − c + d| over 2×2 squares, found a bit at a time."""
    details = cuda.shared.array(MAX_SAMPLE, i32)  # each is only ever seen by one thread
    below = cuda.shared.array(_DETAIL_BITS, i32)
    images, channels = medians.shape
    for item in block_items(images * channels):
        image, channel = divide32(item, channels)
        for bit in lane_indices(_DETAIL_BITS):
            below[bit] = 0
        for at in lane_indices(len(corners)):
            top, bottom, own = corners[at], corners[at] + width, levels[image]
            upper = signed(own[top, channel]) - own[top + 1, channel]
            details[at] = abs(upper - own[bottom, channel] + own[bottom + 1, channel])
        cuda.syncthreads()
        median = 0
        for bit in range(_DETAIL_BITS):
            trial, count = median | 1 << (_DETAIL_BITS - 1 - bit), 0
            for at in lane_indices(len(corners)):
                count += details[at] < trial
            cuda.atomic.add(below, bit, i32(count))
            cuda.syncthreads()
            median = trial if below[bit] <= len(corners) >> 1 else median
        if cuda.threadIdx.x == 0:
            medians[image, channel] = median
        cuda.syncthreads()


def estimate_noise(levels: DeviceArray, mask: np.ndarray) -> np.ndarray:
    """(images, channels) standard deviations, on the host."""
    xp, (images, depth, height, width, channels) = namespace(levels), levels.shape
    pixels = sample_pixels(depth * height * width, mask)
    pixels = pixels[(pixels // width % height < height - 1) & (pixels % width < width - 1)]
    if mask.size:
        pixels = pixels[mask.take(pixels + np.array([[0], [1], [width], [width + 1]])).all(axis=0)]
    if pixels.size == 0:
        return np.zeros((images, channels))
    rows, medians = levels.reshape(images, -1, channels), xp.empty((images, channels), np.int32)
    launch_blocks(_median_details, medians.size, rows, xp.asarray(pixels), width, medians)
    return asnumpy(medians) / (MEDIAN_OF_UNIT_NOISE * UNIT)


class _Axis(NamedTuple):
    side: int  # of a block
    padding: int


@helper
def _span(axis: _Axis, place: int, size: int) -> range:
    """The image's pixels under a place of the luminance. The padding has none."""
    first = (place - axis.padding) * axis.side
    return range(max(first, 0), min(first + axis.side, size))


@kernel
def _shrink(
    levels: DeviceArray,
    channels: int,
    deep: _Axis,
    high: _Axis,
    wide: _Axis,
    out: DeviceArray,
    tiles: Tiles,
) -> None:
    tile, (_, depth, height, width, _) = this_tile(tiles), levels.shape
    for place in tile_places(tile):
        row, column, at = locate(tiles, tile, place)
        if column >= tile.columns:
            continue
        total, count = 0, 0
        for z in _span(deep, tile.z, depth):
            for y in _span(high, tile.top + row, height):
                line = levels[u32(tile.image), u32(z), u32(y)]
                for x in _span(wide, tile.left + column, width):
                    if line[u32(x), 0] != OUTSIDE:
                        count += channels
                        for channel in range(channels):
                            total += signed(line[u32(x), channel])
        out[at] = np.float32(np.nan)
        if count:
            out[at] = np.float32(total) / (np.float32(count) * np.float32(UNIT))


def downsample_luminance(levels: DeviceArray, channels: int, block: tuple[int, ...]) -> Luminance:
    """Brightness is the mean of the first `channels` channels."""
    sizes = -(-np.array(levels.shape[1:4]) // block)
    padding = BORDER * (sizes > 1)
    values = namespace(levels).empty((len(levels), *(sizes + 2 * padding).tolist()), np.float32)
    axes = map(_Axis, block, padding.tolist())
    launch_tiles(_shrink, values.shape, levels, channels, *axes, values.reshape(-1))
    return Luminance(values, block, tuple(padding.tolist()))


def labels_of(luminance: Luminance, labels: DeviceArray) -> DeviceArray:
    """The label in the middle of each block, padded as the luminance is, with -1."""
    z, y, x = (slice(side // 2, None, side) for side in luminance.block)
    middles = labels[:, z, y, x]
    padded = namespace(labels).full(luminance.values.shape, -1, np.int32)
    spans = zip(luminance.padding, middles.shape[1:], strict=True)
    padded[(..., *(slice(pad, pad + size) for pad, size in spans))] = middles
    return padded


@helper
def _known(value: Any, fallback: Any) -> Any:
    return fallback if math.isnan(value) else value


@kernel
def _count_roughness(
    values: DeviceArray, labels: DeviceArray, steps: DeviceArray, counts: DeviceArray, tiles: Tiles
) -> None:
    tile = this_tile(tiles)
    for place in tile_places(tile):
        _, column, at = locate(tiles, tile, place)
        if column >= tile.columns or labels[at] < 0:
            continue
        own, roughness = values[at], np.float32(0)
        for step in range(len(steps)):
            roughness += abs(_known(values[u32(at + steps[step])], own) - own)
        # A float's bits, read as an integer, are a piecewise linear logarithm.
        scaled = np.float32(roughness * (np.float32(4) / np.float32(len(steps))) + np.float32(1))
        octaves = np.float32(scaled.view(np.int32) - ONE_AS_BITS)
        found = min(i32(octaves * np.float32(BINS_PER_OCTAVE / 2**23)), TEXTURE_BINS - 1)
        cuda.atomic.add(counts[tile.image, labels[at]], found, i32(1))


def texture_counts(luminance: Luminance, labels: DeviceArray, regions: int) -> DeviceArray:
    """Each region's histogram of roughness."""
    xp, steps = namespace(labels), luminance.steps
    if len(steps) > 1:
        steps += [steps[-2] - steps[-1], steps[-2] + steps[-1]]
    counts = xp.zeros((len(labels), regions, TEXTURE_BINS), np.int32)
    flat = luminance.values.reshape(-1), labels.reshape(-1)
    launch_tiles(_count_roughness, labels.shape, *flat, xp.asarray(steps or [0]), counts)
    return counts


@kernel
def _blur(values: DeviceArray, step: int, out: DeviceArray, tiles: Tiles) -> None:
    tile = this_tile(tiles)
    for place in tile_places(tile):
        _, column, at = locate(tiles, tile, place)
        if column >= tile.columns:
            continue
        own = values[at]
        if not math.isnan(own):
            before, after = _known(values[u32(at - step)], own), _known(values[u32(at + step)], own)
            own = (before + own + after) * np.float32(1 / 3)
        out[at] = own


@kernel
def _add_steps(
    values: DeviceArray,
    smooth: DeviceArray,
    labels: DeviceArray,
    step: int,
    keys: DeviceArray,
    counts: DeviceArray,
    sums: DeviceArray,
    tiles: Tiles,
) -> None:
    tile = this_tile(tiles)
    for place in tile_places(tile):
        _, column, near = locate(tiles, tile, place)
        far, image = u32(near + step), tile.image
        if column >= tile.columns or labels[near] < 0 or labels[far] in (i32(-1), labels[near]):
            continue
        key = edge_key(labels[near], labels[far])
        edge = count_below(keys[image], counts[image], key)
        if edge == counts[image] or keys[image, edge] != key:
            continue  # a third region lies between the two blocks' middles
        before = _known(smooth[u32(near - step)], smooth[near])
        after = _known(smooth[u32(far + step)], smooth[far])
        # Float32 steps add up exactly in float64, all but always, so their order does not matter.
        cuda.atomic.add(sums[image, edge], 0, 1.0)
        cuda.atomic.add(sums[image, edge], 1, np.float64(abs(values[far] - values[near])))
        cuda.atomic.add(sums[image, edge], 2, np.float64(abs(after - before)))


def boundary_steps(luminance: Luminance, labels: DeviceArray, edges: Edges) -> DeviceArray:
    """For each edge: the pairs of pixels across it, and their sharp and wide steps' sums."""
    xp, values, shape = namespace(labels), luminance.values.reshape(-1), labels.shape
    smooth, sums = values, xp.zeros((*edges.keys.shape, 3))
    for step in luminance.steps:
        source, smooth = smooth, xp.empty(len(values), np.float32)
        launch_tiles(_blur, shape, source, step, smooth)
    flat, counts = labels.reshape(-1), xp.asarray(edges.counts)
    for step in luminance.steps:
        launch_tiles(_add_steps, shape, values, smooth, flat, step, edges.keys, counts, sums)
    return sums
