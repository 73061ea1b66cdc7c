"""SLIC's local k-means, on the CPU's grid and with the CPU's samples.

A centre gathers its members from the cells around it, so the update needs no atomics.
Its row holds the channels, then x, y and, in a volume, z, each times its scale.

Every product of floats is `fmul_rn`, which a GPU never fuses with an addition. A fused product is
not rounded, so two positions that tie on a CPU would not tie here.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numba import cuda
from numba.cuda.libdevice import fmul_rn

from ....core.arrays import namespace
from ....core.typing import DeviceArray
from ...image.spec import OUTSIDE
from ...runtime.jit import unsigned
from ...runtime.launch import (
    Tiles,
    divide32,
    helper,
    i32,
    kernel,
    lane_indices,
    launch_indices,
    launch_tiles,
    locate,
    this_tile,
    thread_indices,
    tile_places,
    u32,
)
from ..spec import Clustering
from .layout import Finder, Layout, Samples, place_samples

f32 = np.float32

_ITERATIONS_BETWEEN_WAITS = 8
_NEAR_FLOATS = 4096  # enough for cells of 4 pixels a side in a picture, or 8 in a volume


class _Metric(NamedTuple):
    x: np.float32  # with `y` and `z`, the scales
    y: np.float32
    z: np.float32
    is_volume: bool
    additive: bool


class _Points(NamedTuple):
    """The samples of each cell."""

    colors: DeviceArray  # (images, cells, capacity, channels)
    places: DeviceArray
    sizes: DeviceArray


@helper
def _feature(points: _Points, image: int, cell: int, sample: int, feature: int) -> Any:
    channels = points.colors.shape[3]
    if feature < channels:
        return np.int64(points.colors[u32(image), u32(cell), u32(sample), u32(feature)])
    return np.int64(points.places[u32(cell), u32(sample), u32(feature - channels)])


@helper
def _scale(metric: _Metric, axis: int) -> Any:
    """A channel is a negative axis."""
    return f32(1) if axis < 0 else metric.x if axis == 0 else metric.y if axis == 1 else metric.z


@helper
def _squares(
    color: DeviceArray, channels: int, place: Any, metric: _Metric, table: DeviceArray, at: int
) -> tuple[Any, Any]:
    """The squared distances, in colour and in space, to the centre that starts at `at`."""
    in_color = f32(0)
    for channel in range(channels):
        gap = f32(color[channel]) - table[unsigned(at + channel)]
        in_color += fmul_rn(gap, gap)
    across = fmul_rn(f32(place[0]), metric.x) - table[unsigned(at + channels)]
    down = fmul_rn(f32(place[1]), metric.y) - table[unsigned(at + channels + 1)]
    in_space = fmul_rn(across, across) + fmul_rn(down, down)
    if metric.is_volume:
        deep = fmul_rn(f32(place[2]), metric.z) - table[unsigned(at + channels + 2)]
        in_space += fmul_rn(deep, deep)
    return in_color, in_space


@helper
def _distance(
    color: DeviceArray, channels: int, place: Any, metric: _Metric, table: DeviceArray, at: int
) -> Any:
    in_color, in_space = _squares(color, channels, place, metric, table, at)
    if metric.additive:
        return f32(math.sqrt(in_color) + math.sqrt(in_space))
    return in_color + in_space


@helper
def _nearest(
    color: DeviceArray, place: Any, metric: _Metric, centers: DeviceArray, candidates: DeviceArray
) -> Any:
    least, chosen = f32(np.inf), candidates[0]
    for slot in range(len(candidates)):
        if candidates[slot] < 0:
            break
        distance = _distance(color, len(color), place, metric, centers[u32(candidates[slot])], 0)
        if distance < least:
            least, chosen = distance, candidates[slot]
    return chosen


@helper
def _nearest_slot(
    color: DeviceArray,
    channels: int,
    place: Any,
    metric: _Metric,
    near: DeviceArray,
    first: int,
    slots: int,
) -> int:
    """Among the rows of `near` from `first` on, in which NaN is no centre."""
    least, chosen, features = f32(np.inf), 0, channels + 2 + metric.is_volume
    for slot in range(slots):
        distance = _distance(color, channels, place, metric, near, (first + slot) * features)
        if distance < least:
            least, chosen = distance, slot
    return chosen


@kernel
def _start_centers(centers: DeviceArray, points: _Points, metric: _Metric) -> None:
    """Start each centre at the sample that is nearest to its cell's mean."""
    (images, cells, features), (_, _, capacity, channels) = centers.shape, points.colors.shape
    for item in thread_indices(images * cells):
        image, cell = divide32(item, cells)
        center, taken = centers[image, cell], min(points.sizes[cell], capacity)
        for feature in range(features):
            total = 0
            for sample in range(taken):
                total += _feature(points, image, cell, sample, feature)
            center[feature] = fmul_rn(f32(total) / f32(taken), _scale(metric, feature - channels))
        least, best = f32(np.inf), 0
        for sample in range(taken):
            color, place = points.colors[image, cell, sample], points.places[cell, sample]
            in_color, in_space = _squares(color, channels, place, metric, center, 0)
            if in_color + in_space < least:
                least, best = in_color + in_space, sample
        for feature in range(features):
            value = _feature(points, image, cell, best, feature)
            center[feature] = fmul_rn(f32(value), _scale(metric, feature - channels))


class _Progress(NamedTuple):
    chosen: DeviceArray  # each sample's centre
    moves: DeviceArray  # each centre's last, along each axis
    due: DeviceArray  # the last iteration that each image takes part in
    least_move: float


@kernel
def _assign_samples(
    centers: DeviceArray,
    points: _Points,
    metric: _Metric,
    neighbors: DeviceArray,
    progress: _Progress,
    iteration: int,
) -> None:
    """Also lets each image whose centres are still moving go on."""
    images, cells, capacity = progress.chosen.shape
    for item in thread_indices(images * cells * capacity):
        row, sample = divide32(item, capacity)
        image, cell = divide32(row, cells)
        if sample < points.sizes[cell]:
            color, place = points.colors[image, cell, sample], points.places[cell, sample]
            nearest = _nearest(color, place, metric, centers[image], neighbors[cell])
            progress.chosen[image, cell, sample] = nearest
        if sample == 0:
            squares = f32(0)
            for axis in range(progress.moves.shape[2] if iteration > 1 else 0):
                move = progress.moves[image, cell, axis]
                squares += fmul_rn(move, move)
            if iteration == 1 or f32(math.sqrt(squares)) > progress.least_move:
                progress.due[image] = iteration


@kernel
def _move_centers(
    centers: DeviceArray,
    points: _Points,
    metric: _Metric,
    neighbors: DeviceArray,
    progress: _Progress,
    iteration: int,
) -> None:
    """Move each centre that has members to their mean. A sample weighs what it stands for."""
    (images, cells, features), (_, _, capacity, channels) = centers.shape, points.colors.shape
    for item in thread_indices(images * cells * features):
        row, feature = divide32(item, features)
        image, center = divide32(row, cells)
        if progress.due[image] != iteration:
            continue
        total, weight = f32(0), f32(0)
        for slot in range(neighbors.shape[1]):
            cell = neighbors[center, slot]
            if cell < 0:
                break
            taken, chosen = min(points.sizes[cell], capacity), progress.chosen[image, cell]
            values, members = 0, 0
            for sample in range(taken):
                if chosen[u32(sample)] == center:
                    values += _feature(points, image, cell, sample, feature)
                    members += 1
            share = f32(points.sizes[cell]) / f32(taken)
            total += fmul_rn(share, f32(values))
            weight += fmul_rn(share, f32(members))
        after = before = centers[image, center, feature]
        if weight > f32(0):
            after = fmul_rn(total / weight, _scale(metric, feature - channels))
        centers[image, center, feature] = after
        if feature >= channels:
            progress.moves[image, center, feature - channels] = after - before


@kernel
def _assign_pixels(
    levels: DeviceArray,
    metric: _Metric,
    neighbors: DeviceArray,
    finder: Finder,
    centers: DeviceArray,
    labels: DeviceArray,
    tiles: Tiles,
) -> None:
    """The candidates of each cell that the tile meets go into shared memory, if they fit."""
    tile, near = this_tile(tiles), cuda.shared.array(_NEAR_FLOATS, f32)
    own, numbers = centers[tile.image], finder.numbers[finder.layers[tile.z]]
    slots, features, channels = neighbors.shape[1], own.shape[1], levels.shape[1]
    top, left = finder.rows[tile.top], finder.columns[tile.left]
    high = finder.rows[tile.top + tile.rows - 1] - top + 1
    wide = finder.columns[tile.left + tile.columns - 1] - left + 1
    is_near = high * wide * slots * features <= _NEAR_FLOATS
    for item in lane_indices(high * wide * slots if is_near else 0):
        met, slot = divide32(item, slots)
        i, j = divide32(met, wide)
        cell = numbers[top + i, left + j]
        center = neighbors[cell, slot] if cell >= 0 else cell
        for feature in range(features):
            near[item * features + feature] = own[center, feature] if center >= 0 else f32(np.nan)
    cuda.syncthreads()
    for at in tile_places(tile):
        row, column, pixel = locate(tiles, tile, at)
        if column >= tile.columns:
            continue
        color, x, y = levels[pixel], i32(tile.left + column), i32(tile.top + row)
        if color[0] == OUTSIDE:
            labels[pixel] = -1
            continue
        i, j, place = finder.rows[u32(y)], finder.columns[u32(x)], (x, y, tile.z)
        candidates = neighbors[u32(numbers[u32(i), u32(j)])]
        first = ((i - top) * wide + j - left) * slots
        if not is_near:
            labels[pixel] = _nearest(color, place, metric, own, candidates)
        elif channels == 3 and slots == 9:  # constants unroll the loops, in registers
            slot = _nearest_slot(color, np.int64(3), place, metric, near, first, np.int64(9))
            labels[pixel] = candidates[slot]
        else:
            slot = _nearest_slot(color, channels, place, metric, near, first, slots)
            labels[pixel] = candidates[slot]


def cluster(
    levels: DeviceArray,
    inside: DeviceArray,
    layout: Layout,
    spacing: tuple[float, ...],
    options: Clustering,
) -> tuple[DeviceArray, DeviceArray]:
    """Each pixel's cluster, -1 outside the mask, and the centres. `spacing` is (z, y, x).

    Each image stops for itself, so its labels do not depend on the rest of the batch.
    """
    step_cost, additive, iterations, tolerance, every_pixel = options
    xp, (images, *shape, channels), grid = namespace(levels), levels.shape, layout.grid
    cells, axes = len(grid.sizes), 3 if shape[0] > 1 else 2
    z, y, x = (f32(step_cost * (length / grid.step)) for length in spacing)
    metric = _Metric(x, y, z, axes == 3, additive)

    def gather(samples: Samples) -> _Points:
        colors = levels.reshape(images, -1, channels).take(samples.pixels, axis=1)
        return _Points(colors, samples.places, layout.sizes)

    points, centers = gather(layout.samples), xp.empty((images, cells, channels + axes), f32)
    launch_indices(_start_centers, images * cells, centers, points, metric)
    if every_pixel:
        points = gather(place_samples(grid, tuple(shape), inside, grid.largest))
    chosen, due = xp.empty(points.colors.shape[:3], np.int32), xp.empty(images, np.int64)
    least_move: Any = f32(min(tolerance * step_cost, 1e38))
    progress = _Progress(chosen, xp.empty((images, cells, axes), f32), due, least_move)
    for iteration in range(1, iterations + 1):
        arguments = centers, points, metric, layout.neighbors, progress, iteration
        launch_indices(_assign_samples, chosen.size, *arguments)
        launch_indices(_move_centers, centers.size, *arguments)
        if iteration % _ITERATIONS_BETWEEN_WAITS == 0 and not (due == iteration).any():
            break
    labels = xp.empty((images, *shape), np.int32)
    tables = metric, layout.neighbors, layout.finder, centers
    launch_tiles(
        _assign_pixels, labels.shape, levels.reshape(-1, channels), *tables, labels.reshape(-1)
    )
    return labels, centers
