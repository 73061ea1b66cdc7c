"""Draws a batch's training rays, a thread to each. A seed gives the pixels that it gives a CPU."""

from typing import Any

import numpy as np

from ....core.typing import DeviceArray
from ...runtime.launch import divide, divide32, helper, i32, kernel, thread_indices
from ..spec import (
    ANCHOR_EVERY,
    BACKGROUND,
    CANDIDATES,
    DEPTH_WEIGHT,
    GAIN,
    HEIGHT,
    JITTER,
    OFFSET,
    RAY_WEIGHT,
    S_END,
    S_START,
    TARGET_S,
    WIDTH,
    Draw,
    RaySpace,
    TrainingSet,
)
from ..spec import TILE as TILE_SIDE
from .cells import ONE, ZERO, f32
from .rays import cast_ray

VIEW_NUMBER, TILE_NUMBER, DRAWN_COLUMNS = range(3)  # an anchor's tile is -1

u64: Any = np.uint64


@helper
def _split_mix(seed: int, counter: int) -> Any:
    state = u64(counter + 1) * u64(0x9E3779B97F4A7C15) + u64(seed)
    state = u64(0xBF58476D1CE4E5B9) * (state ^ state >> u64(30))
    state = u64(0x94D049BB133111EB) * (state ^ state >> u64(27))
    return state ^ state >> u64(31)


@helper
def _fraction(bits: Any, first: int, count: int) -> float:
    """`count` of the bits, as a number from 0 to under 1."""
    return f32(i32(bits >> u64(first) & u64((1 << count) - 1))) / f32(1 << count)


@helper
def _choose_tile(errors: DeviceArray, draw: Draw, number: int, chance: float) -> tuple[Any, Any]:
    """One of a ray's candidates by their errors, and the weight that makes up for its chance."""
    size, total = len(errors), ZERO
    chosen = tile = divide(draw.first + np.int64(number) * CANDIDATES * draw.stride, size)[1]
    for _ in range(CANDIDATES):
        total += errors[tile] + draw.error_floor
        tile += draw.stride - (size if tile + draw.stride >= size else 0)
    left = total * chance
    for _ in range(CANDIDATES - 1):
        left -= errors[chosen] + draw.error_floor
        if left >= ZERO:
            chosen += draw.stride - (size if chosen + draw.stride >= size else 0)
    return chosen, total / (f32(CANDIDATES) * (errors[chosen] + draw.error_floor))


@helper
def _choose_pixel(data: TrainingSet, tile: int, bits: Any) -> tuple[Any, Any, Any, Any]:
    """A tile's view, the column and row of one of its pixels, and the share of it in the image."""
    view, beyond = 0, len(data.cameras)
    while beyond - view > 1:
        middle = (view + beyond) >> 1
        view, beyond = (middle, beyond) if data.first_tiles[middle] <= tile else (view, middle)
    width, height = i32(data.cameras[view, WIDTH]), i32(data.cameras[view, HEIGHT])
    per_line = divide32(width + TILE_SIDE - 1, TILE_SIDE)[0]
    down, across = divide32(tile - data.first_tiles[view], per_line)
    columns = f32(min(TILE_SIDE, width - TILE_SIDE * across))
    rows = f32(min(TILE_SIDE, height - TILE_SIDE * down))
    column = i32(TILE_SIDE * across + i32(columns * _fraction(bits, 16, 12)))
    row = i32(TILE_SIDE * down + i32(rows * _fraction(bits, 28, 12)))
    return i32(view), column, row, columns * rows / f32(TILE_SIDE * TILE_SIDE)


@kernel
def draw_rays(
    rays: DeviceArray,
    targets: DeviceArray,
    drawn: DeviceArray,
    data: TrainingSet,
    space: RaySpace,
    draw: Draw,
    n_anchors: int,
) -> None:
    """Make the rays and their targets. With no anchors, `data` has one as a placeholder."""
    for at in thread_indices(len(rays)):
        bits, ray, target = _split_mix(draw.seed, 2 * at), rays[at], targets[at]
        if n_anchors and at % ANCHOR_EVERY == 0:
            anchor = np.int64(bits >> u64(33)) * n_anchors >> 31
            shown = data.anchors[anchor]
            view, column, row, tile, weight = shown[0], shown[1], shown[2], -1, ZERO
            target[TARGET_S], target[DEPTH_WEIGHT] = data.anchor_s[anchor], ONE
        else:
            tile, weight = _choose_tile(data.errors, draw, at, _fraction(bits, 0, 16))
            view, column, row, share = _choose_pixel(data, tile, bits)
            weight *= share
            target[TARGET_S] = target[DEPTH_WEIGHT] = ZERO
        camera, bits = data.cameras[view], _split_mix(draw.seed, 2 * at + 1)
        cast_ray(camera, column, row, space, ray)
        rgba = data.rgba[data.firsts[view] + row * i32(camera[WIDTH]) + column]
        if rgba[3] == 0 and rgba[0] > 0:  # masked
            ray[S_START] = ray[S_END] = weight = ZERO
        ray[JITTER], target[RAY_WEIGHT] = _fraction(bits, 48, 16), weight
        drawn[at, VIEW_NUMBER], drawn[at, TILE_NUMBER] = view, tile
        for lane in range(4):
            behind = data.ranges[0, lane] + data.ranges[1, lane] * _fraction(bits, 12 * lane, 12)
            target[BACKGROUND + lane] = behind
            if lane < 3:
                color, alpha = f32(rgba[lane]) / f32(255), f32(rgba[3]) / f32(255)
                target[lane] = behind + (color - behind) * alpha
                target[GAIN + lane] = data.exposures[view, 0, lane]
                target[OFFSET + lane] = data.exposures[view, 1, lane]
