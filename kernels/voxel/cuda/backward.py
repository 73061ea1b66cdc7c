"""A training step's forward and backward pass in one kernel, a block to each group of rays.

Gradients are added to the nodes atomically, so their last bits depend on the threads' order.
"""

import math
from functools import partial
from typing import Any, NamedTuple

from numba import cuda

from ....core.typing import DeviceArray
from ...runtime.launch import helper, i32, kernel, lane_indices, u32
from ..spec import (
    BACKGROUND,
    BASIS_RAYS,
    COUNT_LANE,
    DENSITY_LANE,
    DEPTH_WEIGHT,
    ERROR_RATE,
    GAIN,
    MIN_WEIGHT,
    OFFSET,
    RAY_WEIGHT,
    S_END,
    SATURATED,
    SQUARED_WEIGHT_LANE,
    TARGET_S,
    WEIGHT_LANE,
    LossWeights,
    Tallies,
)
from .cells import ONE, ZERO, Grid, basis_corner, f32
from .draw import TILE_NUMBER, VIEW_NUMBER
from .march import (
    AFTER_ROW,
    BASIS_SIZE,
    BASIS_STRIDE,
    BURST,
    COLOR_ROW,
    DEPTH_ROW,
    GROUP,
    MIXED_SIZE,
    ROUND,
    ROWS_SIZE,
    S_ROW,
    SHARES_SIZE,
    STRIDE,
    SUM_COLUMNS,
    SUMS_SIZE,
    TRANSMITTANCE,
    WEIGHT_ROW,
    WEIGHTED_S,
    X_SHARE,
    Scratch,
    Shared,
    find_corners,
    interpolate,
    is_sample,
    largest,
    march_group,
    own_groups,
    own_slots,
)


class Gradients(NamedTuple):
    """What rays add to. `update` leaves the first two zero again."""

    sums: DeviceArray  # (rows, 16), laid out as the moments are
    touched: DeviceArray  # a byte for each row
    errors: DeviceArray  # of the tiles


@helper
def _error(shared: Shared, number: int, target: DeviceArray, channel: int) -> float:
    """How far one channel of a ray's exposed color is above its target."""
    sums = number * SUM_COLUMNS
    left = shared.sums[sums + TRANSMITTANCE]
    shown = shared.sums[sums + channel] * target[GAIN + channel]
    shown += target[OFFSET + channel] * (ONE - left) + target[BACKGROUND + channel] * left
    return ZERO if target[channel] >= f32(SATURATED) and shown > ONE else shown - target[channel]


@helper
def follow_error(errors: DeviceArray, tile: int, error: float) -> None:
    """If two rays of one tile race here, the tile learns from one of them, which does no harm."""
    before = errors[tile]
    errors[tile] = before + f32(ERROR_RATE) * (error - before)


@helper
def _tally_exposure(shared: Shared, number: int, target: DeviceArray, sums: DeviceArray) -> None:
    left, weight = shared.sums[number * SUM_COLUMNS + TRANSMITTANCE], target[RAY_WEIGHT]
    for channel in range(3):
        color, opacity = shared.sums[number * SUM_COLUMNS + channel], ONE - left
        wanted = target[channel] - target[BACKGROUND + channel] * left
        if wanted < f32(SATURATED) and opacity > ZERO:
            cuda.atomic.add(sums, (0, channel), weight * color * color)
            cuda.atomic.add(sums, (1, channel), weight * color * opacity)
            cuda.atomic.add(sums, (2, channel), weight * opacity * opacity)
            cuda.atomic.add(sums, (3, channel), weight * color * wanted)
            cuda.atomic.add(sums, (4, channel), weight * opacity * wanted)


@helper
def _dot(error: tuple[Any, Any, Any], target: DeviceArray, first: int) -> float:
    return error[0] * target[first] + error[1] * target[first + 1] + error[2] * target[first + 2]


@helper
def _backpropagate(
    shared: Shared,
    records: DeviceArray,
    number: int,
    last_s: float,
    target: DeviceArray,
    error: tuple[Any, Any, Any],
    losses: LossWeights,
) -> int:
    """Replace a ray's colors and optical depths by the gradients of their raw values.

    Samples that weigh too little are left out. The others move to the end; it returns their number.
    """
    scale, left = target[RAY_WEIGHT], shared.sums[number * SUM_COLUMNS + TRANSMITTANCE]
    d_red, d_green = scale * error[0] * target[GAIN], scale * error[1] * target[GAIN + 1]
    d_blue, d_opacity = scale * error[2] * target[GAIN + 2], scale * _dot(error, target, OFFSET)
    behind = scale * _dot(error, target, BACKGROUND) * left
    pull = losses.depth * target[DEPTH_WEIGHT] * losses.depth_width
    # Of w and of ws: the sum over the samples in front, less that over the ones behind.
    balance, moment = ONE - left, shared.sums[number * SUM_COLUMNS + WEIGHTED_S]
    kept = shared.counts[number]
    for sample in range(kept - 1, -1, -1):
        at = u32(sample * GROUP + number)
        s, weight = records[S_ROW, at], records[WEIGHT_ROW, at]
        red, green = records[COLOR_ROW, at], records[COLOR_ROW + 1, at]
        blue = records[COLOR_ROW + 2, at]
        d_weight = d_red * red + d_green * green + d_blue * blue + d_opacity
        d_weight += scale * losses.distortion * (s * balance - moment)
        d_weight += scale * losses.near_camera * (last_s - s)
        d_weight -= pull / (abs(s - target[TARGET_S]) + losses.depth_width)
        d_density = (records[AFTER_ROW, at] * d_weight - behind) * records[DEPTH_ROW, at]
        behind += weight * d_weight
        balance, moment = balance - (weight + weight), moment - (weight + weight) * s
        if weight > target[MIN_WEIGHT]:
            kept -= 1
            at = u32(kept * GROUP + number)
            records[S_ROW, at], records[WEIGHT_ROW, at] = s, weight
            records[COLOR_ROW, at] = d_red * weight * red * (ONE - red)
            records[COLOR_ROW + 1, at] = d_green * weight * green * (ONE - green)
            records[COLOR_ROW + 2, at] = d_blue * weight * blue * (ONE - blue)
            records[DEPTH_ROW, at] = d_density
    return shared.counts[number] - kept


@helper
def _add_to_nodes(shared: Shared, number: int, slots: range, lane: int, out: Gradients) -> None:
    """Add one lane of a ray's samples to their corners. `mixed` has their records."""
    terms = number * BASIS_STRIDE + lane
    red, green, blue = shared.basis[terms], shared.basis[terms + 16], shared.basis[terms + 32]
    for slot in slots:
        at, x = u32(slot * STRIDE), shared.shares[u32(5 * slot + X_SHARE)]
        gradient = red * shared.mixed[at + COLOR_ROW] + green * shared.mixed[at + COLOR_ROW + 1]
        gradient += blue * shared.mixed[at + COLOR_ROW + 2]
        weight = shared.mixed[at + WEIGHT_ROW]
        if lane == DENSITY_LANE:
            gradient = shared.mixed[at + DEPTH_ROW]
        elif lane == WEIGHT_LANE:
            gradient = weight
        elif lane == SQUARED_WEIGHT_LANE:
            gradient = weight * weight
        for corner in range(8):
            row = u32(shared.rows[u32(4 * slot + (corner >> 1))] + (corner & 1))
            share = shared.shares[u32(5 * slot + (corner >> 1))] * (x if corner & 1 else ONE - x)
            if lane == COUNT_LANE:
                out.touched[row] = 1
            else:
                cuda.atomic.add(out.sums, (row, lane), gradient * share)


@helper
def _add_to_basis(
    grid: Grid, ray: DeviceArray, shared: Shared, slots: range, lane: int, sums: DeviceArray
) -> None:
    """Add one lane of the gradient of a ray's color basis to the entries around its direction."""
    red = green = blue = ZERO
    for slot in slots:
        value, at = interpolate(grid, shared, slot, lane), slot * STRIDE + COLOR_ROW
        red, green = red + value * shared.mixed[at], green + value * shared.mixed[at + 1]
        blue += value * shared.mixed[at + 2]
    for corner in range(8):
        entry, share = basis_corner(ray, corner)
        cuda.atomic.add(sums, entry + lane, red * share)
        cuda.atomic.add(sums, entry + 16 + lane, green * share)
        cuda.atomic.add(sums, entry + 32 + lane, blue * share)


@partial(kernel, resident=4)  # its stages wait for memory, which other blocks can hide
def trace_gradients(
    rays: DeviceArray,
    targets: DeviceArray,
    drawn: DeviceArray,
    grid: Grid,
    scratch: Scratch,
    out: Gradients,
    tallies: Tallies,
    losses: LossWeights,
) -> None:
    """Render the rays, and add their gradients to `out` and `tallies`, whose basis is flat."""
    shared = Shared(
        cuda.shared.array(GROUP, i32),
        cuda.shared.array(SUMS_SIZE, f32),
        cuda.shared.array(BASIS_SIZE, f32),
        cuda.shared.array(ROWS_SIZE, u32),
        cuda.shared.array(SHARES_SIZE, f32),
        cuda.shared.array(MIXED_SIZE, f32),
    )
    kept = cuda.shared.array(GROUP, i32)
    for first in own_groups(rays, scratch):
        records = scratch.records[cuda.blockIdx.x]
        size = march_group(grid, rays, first, scratch, shared)
        for number in lane_indices(GROUP):
            if number >= size:
                kept[number] = 0
                continue
            at, target = first + number, targets[first + number]
            red, green = _error(shared, number, target, 0), _error(shared, number, target, 1)
            blue = _error(shared, number, target, 2)
            kept[number] = _backpropagate(
                shared, records, number, rays[at, S_END], target, (red, green, blue), losses
            )
            if drawn[at, TILE_NUMBER] >= 0:
                length = f32(math.sqrt(red * red + green * green + blue * blue))
                error = length if target[RAY_WEIGHT] > ZERO else ZERO
                follow_error(out.errors, drawn[at, TILE_NUMBER], error)
                _tally_exposure(shared, number, target, tallies.exposures[drawn[at, VIEW_NUMBER]])
        cuda.syncthreads()
        for done in range(0, largest(kept), BURST):
            for slot in lane_indices(ROUND):
                if is_sample(kept, done, slot):
                    number = slot % GROUP
                    place = u32((shared.counts[number] - kept[number] + done) * GROUP + slot)
                    find_corners(grid, rays[first + number], records[S_ROW, place], shared, slot)
                    for row in range(COLOR_ROW, WEIGHT_ROW + 1):
                        shared.mixed[slot * STRIDE + row] = records[row, place]
            cuda.syncthreads()
            for item in lane_indices(16 * GROUP):
                number, lane = item >> 4, u32(item & 15)
                if done < kept[number]:
                    ray, slots = rays[first + number], own_slots(kept, done, number)
                    _add_to_nodes(shared, number, slots, lane, out)
                    if first < BASIS_RAYS:
                        _add_to_basis(grid, ray, shared, slots, lane, tallies.basis)
            cuda.syncthreads()
