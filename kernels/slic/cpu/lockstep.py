"""SLIC's k-means on many small images of one shape at once, each in one lane of every vector.

They share a grid, so no lane idles however small the cells are. The arithmetic is that of
`clustering`, in the same order, so the clusters are the same too. In every flat array here the
last axis is the lane.

This twin of `clustering` is kept because it is 5.7 times as fast on 32-pixel tiles.
"""

from typing import Any, NamedTuple

import numpy as np

from ...image.cpu.planes import empty_planes
from ...runtime.jit import aligned_zeros, helper, kernel, signed, unsigned
from ...simd.vectors import (
    bits,
    convert,
    load,
    maximum,
    minimum,
    rounded_product,
    splat,
    sqrt,
    store,
    where,
)
from ..spec import Grid
from .samples import sample_cells

LANES = 16
_COLOR = 3


class Plan(NamedTuple):
    """What the images share."""

    grid: Grid
    width: int
    channels: int
    sources: np.ndarray  # (cells, capacity): the pixel of each sample
    places: np.ndarray  # (cells, 2, capacity): its scaled x and y
    scale: float  # of positions; float32
    iterations: int
    least_move: float


class Lanes(NamedTuple):
    colors: np.ndarray  # [pixel, channel] int16; the input
    labels: np.ndarray  # [pixel] int32; the output
    centers: np.ndarray  # [cell, feature]; the output
    sums: np.ndarray  # [cell, feature or count]
    points: np.ndarray  # [sample, channel] of one cell
    nearest: np.ndarray  # [sample] int32
    terms: np.ndarray  # [sample], padded to a power of two
    moving: np.ndarray  # 1 until the lane's image has converged


def make_plan(
    grid: Grid, shape: tuple[int, ...], step_cost: float, iterations: int, tolerance: float
) -> Plan:
    """For images of (1, height, width, channels), with no mask and square pixels."""
    (no_channels,) = empty_planes((*shape[:3], 0))
    offsets = sample_cells(no_channels, grid, 1)
    is_sample = np.arange(offsets.shape[2]) < grid.sizes[:, None, None]
    places = np.where(is_sample, offsets + grid.boxes[:, :0:-1, :1], 0).astype(
        np.float32, order="C"
    )
    scale = np.float32(step_cost * (1 / grid.step))
    sources = places[:, 1].astype(np.intp) * shape[2] + places[:, 0].astype(np.intp)
    ending = iterations, tolerance * step_cost
    return Plan(grid, shape[2], shape[3], sources, places * scale, scale, *ending)  # type: ignore[arg-type]


def make_lanes(plan: Plan) -> Lanes:
    (cells, capacity), pixels = plan.sources.shape, plan.grid.pixels
    sizes = (
        (pixels * plan.channels, np.int16),
        (pixels, np.int32),
        (cells * (plan.channels + 2), np.float32),
        (cells * (plan.channels + 3), np.float32),
        (capacity * plan.channels, np.float32),
        (capacity, np.int32),
        (2 * capacity, np.float32),
        (1, np.float32),
    )
    return Lanes(*(aligned_zeros(size * LANES, dtype) for size, dtype in sizes))


@helper
def _get(array: np.ndarray, row: int) -> Any:
    return load(array, row * LANES, LANES)


@helper
def _put(array: np.ndarray, row: int, vector: Any) -> None:
    store(array, row * LANES, vector)


@helper
def _add_weighted(sums: np.ndarray, row: int, total: Any, weight: float) -> None:
    """`clustering` stores the product before it adds it, and so rounds it."""
    _put(sums, row, _get(sums, row) + rounded_product(total, weight))


@helper
def _add_terms(terms: np.ndarray, count: int) -> Any:
    """The sum of the first `count` rows, in the order of `simd.total`. They are used up."""
    half = 1
    while 2 * half < count:
        half *= 2
    while count > 1:
        for row in range(count - half):
            _put(terms, row, _get(terms, row) + _get(terms, row + half))
        count, half = half, half // 2
    return _get(terms, 0)


@helper
def _take_point(lanes: Lanes, pixel: int, point: int, channels: int) -> None:
    for channel in range(channels):
        levels = _get(lanes.colors, pixel * channels + channel)
        _put(lanes.points, point * channels + channel, convert(levels, np.float32))


@helper
def _distance(lanes: Lanes, point: int, x: float, y: float, cell: int, channels: int) -> Any:
    center = cell * (channels + 2)
    gap = _get(lanes.points, point * channels) - _get(lanes.centers, center)
    sums = rounded_product(gap, gap)
    for channel in range(1, channels):
        gap = _get(lanes.points, point * channels + channel) - _get(lanes.centers, center + channel)
        sums = sums + gap * gap
    across = x - _get(lanes.centers, center + channels)
    down = y - _get(lanes.centers, center + channels + 1)
    return sums + across * across + down * down


@helper
def _nearest(
    lanes: Lanes, point: int, x: float, y: float, candidates: np.ndarray, channels: int
) -> Any:
    least, chosen = splat(np.float32(np.inf), LANES), splat(candidates[0], LANES)
    for slot in range(len(candidates)):
        candidate = candidates[unsigned(slot)]
        if candidate < 0:
            break
        distance = _distance(lanes, point, x, y, signed(candidate), channels)
        chosen, least = where(distance < least, candidate, chosen), minimum(distance, least)
    return chosen


@helper
def _take_samples(plan: Plan, lanes: Lanes, cell: int, channels: int) -> int:
    count = min(plan.grid.sizes[cell], plan.sources.shape[1])
    for point in range(count):
        _take_point(lanes, plan.sources[cell, point], point, channels)
    return count


@helper
def _feature(plan: Plan, lanes: Lanes, cell: int, point: int, feature: int, channels: int) -> Any:
    if feature < channels:
        return _get(lanes.points, point * channels + feature)
    return splat(plan.places[cell, feature - channels, point], LANES)


@helper
def _start_center(plan: Plan, lanes: Lanes, cell: int, channels: int) -> None:
    count, features = _take_samples(plan, lanes, cell, channels), channels + 2
    for feature in range(features):
        for point in range(count):
            _put(lanes.terms, point, _feature(plan, lanes, cell, point, feature, channels))
        mean = _add_terms(lanes.terms, count) / np.float32(count)
        _put(lanes.centers, cell * features + feature, mean)
    least, best = splat(np.float32(np.inf), LANES), splat(np.int32(0), LANES)
    for point in range(count):
        x, y = plan.places[cell, 0, point], plan.places[cell, 1, point]
        distance = _distance(lanes, point, x, y, cell, channels)
        best, least = where(distance < least, point, best), minimum(distance, least)
    for feature in range(features):
        value = splat(np.float32(0), LANES)
        for point in range(count):
            own = _feature(plan, lanes, cell, point, feature, channels)
            value = where(best == point, own, value)
        _put(lanes.centers, cell * features + feature, value)


@helper
def _accumulate(
    plan: Plan, lanes: Lanes, cell: int, center: int, count: int, channels: int
) -> None:
    weight, row = np.float32(plan.grid.sizes[cell] / count), center * (channels + 3)
    members = splat(np.float32(0), LANES)
    for point in range(count):
        members = where(_get(lanes.nearest, point) == center, members + 1, members)
    if not bits(members > 0):
        return
    _add_weighted(lanes.sums, row + channels + 2, members, weight)
    for channel in range(channels):  # whole numbers, whose sum is exact in any order
        total = splat(np.float32(0), LANES)
        for point in range(count):
            more = total + _get(lanes.points, point * channels + channel)
            total = where(_get(lanes.nearest, point) == center, more, total)
        _add_weighted(lanes.sums, row + channel, total, weight)
    for axis in range(2):
        for point in range(count):
            place = splat(plan.places[cell, axis, unsigned(point)], LANES)
            _put(lanes.terms, point, where(_get(lanes.nearest, point) == center, place, 0))
        _add_weighted(lanes.sums, row + channels + axis, _add_terms(lanes.terms, count), weight)


@helper
def _move_centers(plan: Plan, lanes: Lanes, channels: int) -> bool:
    """Empties the sums. Returns whether any image is still moving."""
    longest, zero = splat(np.float32(0), LANES), splat(np.float32(0), LANES)
    for cell in range(len(plan.sources)):
        row, center = cell * (channels + 3), cell * (channels + 2)
        members, moved = _get(lanes.sums, row + channels + 2), zero
        share, moves = 1 / members, (members > 0) & (_get(lanes.moving, 0) > 0)
        for feature in range(channels + 2):
            mean = rounded_product(_get(lanes.sums, row + feature), share)
            old = _get(lanes.centers, center + feature)
            if feature >= channels:
                moved = moved + rounded_product(mean - old, mean - old)
            _put(lanes.centers, center + feature, where(moves, mean, old))
            _put(lanes.sums, row + feature, zero)
        _put(lanes.sums, row + channels + 2, zero)
        longest = where(moves, maximum(longest, moved), longest)
    goes_on = convert(sqrt(longest), np.float64) > plan.least_move
    _put(lanes.moving, 0, where(goes_on, zero + 1, zero))
    return bits(goes_on) != 0


@helper
def _cluster(plan: Plan, lanes: Lanes, channels: int) -> None:
    cells, grid = len(plan.sources), plan.grid
    _put(lanes.moving, 0, splat(np.float32(1), LANES))
    for cell in range(cells):
        _start_center(plan, lanes, cell, channels)
    for _ in range(plan.iterations):
        for cell in range(cells):
            count, candidates = _take_samples(plan, lanes, cell, channels), grid.neighbors[cell]
            for point in range(count):
                x, y = plan.places[cell, 0, unsigned(point)], plan.places[cell, 1, unsigned(point)]
                _put(lanes.nearest, point, _nearest(lanes, point, x, y, candidates, channels))
            for center in candidates:
                if center >= 0:
                    _accumulate(plan, lanes, cell, signed(center), count, channels)
        if not _move_centers(plan, lanes, channels):
            break
    for cell in range(cells):
        box, candidates = grid.boxes[cell], grid.neighbors[cell]
        for row in range(box[1, 0], box[1, 1]):
            for column in range(box[2, 0], box[2, 1]):
                pixel, first = row * plan.width + column, signed(0)
                x, y = np.float32(column) * plan.scale, np.float32(row) * plan.scale
                _take_point(lanes, pixel, first, channels)
                _put(lanes.labels, pixel, _nearest(lanes, first, x, y, candidates, channels))


@kernel
def cluster_lanes(plan: Plan, lanes: Lanes) -> None:
    if plan.channels == _COLOR:  # a constant lets LLVM unroll the loops over channels
        _cluster(plan, lanes, signed(_COLOR))
    else:
        _cluster(plan, lanes, plan.channels)
