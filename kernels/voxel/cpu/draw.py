"""Draws a batch's training pixels, more often where the error is large, and casts their rays."""

import numpy as np

from ...runtime.jit import helper, kernel, signed, unsigned
from ...simd.lanes import part, repeated
from ...simd.vectors import convert, lane_numbers, load, prefetch, store, where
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
    TILE,
    WIDTH,
    Draw,
    RaySpace,
    TrainingSet,
)
from .rays import cast_ray

# The columns of `drawn`: a ray's view, its pixel's column and row, and its tile or -1.
VIEW_NUMBER, COLUMN, ROW, TILE_NUMBER, DRAWN_COLUMNS = range(5)


@helper
def _random_bits(seed: int, counter: int) -> np.uint64:
    """Output number `counter` of SplitMix64."""
    bits = np.uint64(seed) + np.uint64(counter + 1) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ bits >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ bits >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return bits ^ bits >> np.uint64(31)


@helper
def _uniform(bits: np.uint64, first: int, count: int) -> np.float32:
    """A number from 0 to under 1, from `count` of the bits."""
    field = signed(bits >> np.uint64(first)) & (1 << count) - 1
    return np.float32(field) * np.float32(1 / (1 << count))


@helper
def _choose_tiles(
    errors: np.ndarray, draw: Draw, first: int, drawn: np.ndarray, targets: np.ndarray
) -> None:
    """Resampled importance sampling: each ray takes one of its candidates, by their errors."""
    size, stride = len(errors), draw.stride
    tile = (draw.first + first * CANDIDATES * stride) % size
    later = (tile + 4 * CANDIDATES * stride) % size
    for at in range(len(drawn)):
        start, whole = tile, np.float32(0)
        for _ in range(CANDIDATES):
            prefetch(errors, later)
            whole += errors[unsigned(tile)] + draw.error_floor
            tile += stride - size * (tile + stride >= size)
            later += stride - size * (later + stride >= size)
        left = whole * _uniform(_random_bits(draw.seed, 2 * (first + at)), 0, 16)
        for _ in range(CANDIDATES - 1):
            left -= errors[unsigned(start)] + draw.error_floor
            start += (left >= 0) * (stride - size * (start + stride >= size))
        drawn[at, TILE_NUMBER] = start
        share = whole / (np.float32(CANDIDATES) * (errors[unsigned(start)] + draw.error_floor))
        targets[at, RAY_WEIGHT] = share


@helper
def _choose_pixel(data: TrainingSet, bits: np.uint64, drawn: np.ndarray) -> float:
    """Draw a pixel of the ray's tile, and return the share of the tile that is in its image."""
    view, count, tile = 0, len(data.cameras), drawn[TILE_NUMBER]
    while count > 1:
        half = count >> 1
        view += half * (data.first_tiles[unsigned(view + half)] <= tile)
        count -= half
    width, height = int(data.cameras[view, WIDTH]), int(data.cameras[view, HEIGHT])
    down, across = divmod(np.uint32(tile - data.first_tiles[view]), np.uint32(-(-width // TILE)))
    left, top = TILE * signed(across), TILE * signed(down)
    columns, rows = min(TILE, width - left), min(TILE, height - top)
    drawn[VIEW_NUMBER] = view
    drawn[COLUMN] = left + int(columns * _uniform(bits, 16, 12))
    drawn[ROW] = top + int(rows * _uniform(bits, 28, 12))
    return columns * rows / TILE**2


@helper
def _pixel_number(data: TrainingSet, drawn: np.ndarray) -> int:
    view = drawn[VIEW_NUMBER]
    return data.firsts[view] + drawn[ROW] * int(data.cameras[view, WIDTH]) + drawn[COLUMN]


@helper
def _set_target(data: TrainingSet, bits: np.uint64, drawn: np.ndarray, target: np.ndarray) -> bool:
    """Write a pixel's color, background and exposure, and return whether it is masked."""
    is_last, pixel, view = lane_numbers(4) == 3, _pixel_number(data, drawn), drawn[VIEW_NUMBER]
    for lane in range(4):
        noise = _uniform(bits, 12 * lane, 12)
        target[BACKGROUND + lane] = data.ranges[0, lane] + data.ranges[1, lane] * noise
    color = convert(load(data.rgba, 4 * pixel, 4), np.float32) * (1 / 255)
    background = load(target, BACKGROUND, 4)
    seen = background + (color - background) * repeated(part(color, 3, 4), 4)
    store(target, 0, where(is_last, target[RAY_WEIGHT], seen))
    for channel in range(3):
        target[GAIN + channel] = data.exposures[view, 0, channel]
        target[OFFSET + channel] = data.exposures[view, 1, channel]
    return (data.rgba[pixel, 3] == 0) & (data.rgba[pixel, 0] > 0)


@kernel
def draw_rays(
    data: TrainingSet,
    draw: Draw,
    space: RaySpace,
    first: int,
    drawn: np.ndarray,
    rays: np.ndarray,
    targets: np.ndarray,
) -> None:
    """Make the batch's rays from number `first` on, and their targets."""
    _choose_tiles(data.errors, draw, first, drawn, targets)
    for at in range(len(drawn)):
        bits, own = _random_bits(draw.seed, 2 * (first + at)), drawn[at]
        if len(data.anchors) and (first + at) % ANCHOR_EVERY == 0:
            anchor = signed(bits >> np.uint64(33)) * len(data.anchors) >> 31
            for column in range(TILE_NUMBER):
                own[column] = data.anchors[anchor, column]
            own[TILE_NUMBER], targets[at, RAY_WEIGHT] = -1, 0
            targets[at, TARGET_S], targets[at, DEPTH_WEIGHT] = data.anchor_s[anchor], 1
        else:
            targets[at, RAY_WEIGHT] *= _choose_pixel(data, bits, own)
            targets[at, TARGET_S] = targets[at, DEPTH_WEIGHT] = 0
        prefetch(data.rgba, 4 * _pixel_number(data, own))
        cast_ray(data.cameras[own[VIEW_NUMBER]], own[COLUMN], own[ROW], space, rays[at])
    for at in range(len(drawn)):
        bits = _random_bits(draw.seed, 2 * (first + at) + 1)
        rays[at, JITTER] = _uniform(bits, 48, 16)
        if _set_target(data, bits, drawn[at], targets[at]):
            rays[at, S_START] = rays[at, S_END] = targets[at, RAY_WEIGHT] = 0
