"""Warps a training view's residual onto the surface points that another camera sees."""

import math
from typing import Any

import numpy as np

from ...runtime.jit import helper, kernel
from ...simd.lanes import part
from ...simd.vectors import convert, lane_numbers, load, store, where
from ..spec import HEIGHT, POSE, WIDTH
from .matching import project_direction

MARGIN = 2  # pixels around a residual, which the interpolation reads
ZERO_LEVEL = 128
MIN_ANGLE = 0.003  # radians; a view's weight is the inverse of its angle from the ray
DEPTH_TOLERANCE = 0.02  # of the distance; a point that is this far off the view's surface gets half
HIDDEN_WEIGHT = 0.1  # the share with which a view that does not see the point votes for no change
FADE = 0.03  # of a view's width, over which its weight falls to nothing at its edges


@helper
def _catmull_rom(t: np.float32) -> tuple[Any, Any, Any, Any]:
    """The weights of the four pixels around a place that is `t` past the second."""
    half, rest = np.float32(0.5), np.float32(1) - t
    first, last = -half * t * rest * rest, -half * t * t * rest
    return first, rest - first - first + last, t - last - last + first, last


@helper
def _bicubic(image: np.ndarray, x: np.float32, y: np.float32) -> Any:
    """The four channels at a place, where the pixels' centers are whole numbers."""
    column, row, line = int(x), int(y), 4 * image.shape[1]
    at, down = (row - 1) * line + 4 * (column - 1), _catmull_rom(y - np.float32(row))
    mixed = convert(load(image, at, 16), np.float32) * down[0]
    for step in range(1, 4):
        mixed = mixed + convert(load(image, at + step * line, 16), np.float32) * down[step]
    a, b, c, d = _catmull_rom(x - np.float32(column))
    left = part(mixed, 0, 4) * a + part(mixed, 4, 8) * b
    return left + part(mixed, 8, 12) * c + part(mixed, 12, 16) * d


@kernel
def add_residual(
    image: np.ndarray,
    camera: np.ndarray,
    nearest: float,
    share: float,
    points: np.ndarray,
    directions: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Add a view's weighted residual at each point to `sums`, and its weight to their last column.

    `image` is RGBA bytes of the `camera`'s size plus the `MARGIN`: the residual plus `ZERO_LEVEL`,
    then 255 × `nearest` over the distance. `directions` are those of the points' own rays.
    """
    width, height = camera[WIDTH], camera[HEIGHT]
    for at in range(len(points)):
        x = points[at, 0] - camera[POSE + 3]
        y = points[at, 1] - camera[POSE + 7]
        z = points[at, 2] - camera[POSE + 11]
        u, v = project_direction(camera, x, y, z)
        if not (0 < u < width and 0 < v < height):
            continue
        inverse = np.float32(1) / math.sqrt(x * x + y * y + z * z)
        dx, dy = x * inverse - directions[at, 0], y * inverse - directions[at, 1]
        dz = z * inverse - directions[at, 2]
        fade = min(min(u, width - u, v, height - v) / (FADE * width), 1)
        weight = share * fade / math.sqrt(dx * dx + dy * dy + dz * dz + MIN_ANGLE**2)
        expected = 255 * nearest * inverse
        miss = image[int(v) + MARGIN, int(u) + MARGIN, 3] - expected
        seen = weight / (1 + (miss / (DEPTH_TOLERANCE * expected + 1)) ** 2)
        residual = _bicubic(image, np.float32(u + MARGIN - 0.5), np.float32(v + MARGIN - 0.5))
        added = (residual - ZERO_LEVEL) * np.float32(seen / 255)
        counted = np.float32(seen + HIDDEN_WEIGHT * (weight - seen))
        store(sums, 4 * at, load(sums, 4 * at, 4) + where(lane_numbers(4) == 3, counted, added))
