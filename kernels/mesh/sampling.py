"""Samples a photograph at the points of a surface that it shows, and adds to their sums."""

from typing import Any, NamedTuple

import numpy as np

from ...core.arrays import as_readonly_contiguous
from ..runtime.jit import helper, kernel
from ..runtime.pool import map_ranges
from ..simd.vectors import lane_numbers, load, splat, store, where
from ..voxel.cpu.matching import project_direction
from ..voxel.spec import INTRINSICS, POSE

WEIGHT = 3  # the channel after red, green and blue
# Over the views, with a weight w and a sample g: Σw, Σwg, Σwg² and Σ(wg)².
SWEEP_SUMS = 4
MIN_COSINE = 0.1  # between the normal and the way to the camera
DEPTH_SLACK = 2  # pixels' widths by which a point that faces the camera may lie behind the z-buffer


class Sight(NamedTuple):
    """A camera, and what it sees of a mesh. All arrays are float32."""

    camera: np.ndarray  # a row as in `voxel.spec`
    depths: np.ndarray  # (height, width): the mesh's z-buffer
    confidence: np.ndarray  # (height, width): 0 where the photograph is not to be used
    unit: float  # the length in which areas are measured, so that weights are near 1


@helper
def _bilinear(image: np.ndarray, u: float, v: float) -> float:
    """The value at a finite place. The image's edges are repeated."""
    height, width = image.shape
    x, y = min(max(u - 0.5, 0), width - 1), min(max(v - 0.5, 0), height - 1)
    left, top = int(x), int(y)
    right, bottom = min(left + 1, width - 1), min(top + 1, height - 1)
    upper = image[top, left] + (x - left) * (image[top, right] - image[top, left])
    lower = image[bottom, left] + (x - left) * (image[bottom, right] - image[bottom, left])
    return upper + (y - top) * (lower - upper)


@helper
def _catmull_rom(distance: float) -> float:
    d = abs(distance)
    return (1.5 * d - 2.5) * d * d + 1 if d < 1 else ((2.5 - 0.5 * d) * d - 4) * d + 2


@helper
def _bicubic(image: np.ndarray, u: float, v: float) -> Any:
    """The four channels at a place within the image, whose edges are repeated."""
    height, width, _ = image.shape
    left, top = int(u + 0.5) - 2, int(v + 0.5) - 2
    color = splat(np.float32(0), 4)
    for row in range(4):
        first = min(max(top + row, 0), height - 1) * width
        line = splat(np.float32(0), 4)
        for column in range(4):
            pixel = load(image, 4 * (first + min(max(left + column, 0), width - 1)), 4)
            line = line + pixel * _catmull_rom(left + column + 0.5 - u)
        color = color + line * _catmull_rom(top + row + 0.5 - v)
    return color


@helper
def _look(sight: Sight, point: np.ndarray, normal: np.ndarray) -> tuple[float, float, float]:
    """A point's place in the image, and the pixels there to a unit of area. Hidden, it has none."""
    camera, (height, width) = sight.camera, sight.depths.shape
    x, y, z = point[0] - camera[POSE + 3], point[1] - camera[POSE + 7], point[2] - camera[POSE + 11]
    cosine = -(x * normal[0] + y * normal[1] + z * normal[2]) / np.sqrt(x * x + y * y + z * z)
    if not cosine > MIN_COSINE:
        return 0.0, 0.0, 0.0
    u, v = project_direction(camera, x, y, z)
    if not (0 <= u < width and 0 <= v < height):
        return 0.0, 0.0, 0.0
    depth = -(camera[POSE + 2] * x + camera[POSE + 6] * y + camera[POSE + 10] * z)
    pixel = depth / camera[INTRINSICS]
    if depth > sight.depths[int(v), int(u)] + DEPTH_SLACK * pixel / cosine:
        return 0.0, 0.0, 0.0
    return u, v, (cosine - MIN_COSINE) * (sight.unit / pixel) ** 2


@kernel
def _add_colors(
    sight: Sight,
    image: np.ndarray,
    points: np.ndarray,
    normals: np.ndarray,
    start: int,
    stop: int,
    sums: np.ndarray,
) -> None:
    for at in range(start, stop):
        u, v, density = _look(sight, points[at], normals[at])
        if density > 0:
            weight = _bilinear(sight.confidence, u, v) * density
            color = where(lane_numbers(4) == WEIGHT, 1, _bicubic(image, u, v))
            store(sums, 4 * at, load(sums, 4 * at, 4) + color * weight)


@kernel
def _add_sweep(
    sight: Sight,
    image: np.ndarray,
    points: np.ndarray,
    normals: np.ndarray,
    offsets: np.ndarray,
    start: int,
    stop: int,
    sums: np.ndarray,
) -> None:
    camera = sight.camera
    for at in range(start, stop):
        point, normal = points[at], normals[at]
        u, v, density = _look(sight, point, normal)
        if not density > 0:
            continue
        weight = _bilinear(sight.confidence, u, v) * density
        end_u, end_v = project_direction(
            camera,
            point[0] + offsets[-1] * normal[0] - camera[POSE + 3],
            point[1] + offsets[-1] * normal[1] - camera[POSE + 7],
            point[2] + offsets[-1] * normal[2] - camera[POSE + 11],
        )
        along_u, along_v = (end_u - u) / offsets[-1], (end_v - v) / offsets[-1]
        if not abs(along_u) + abs(along_v) < np.inf:
            continue
        for step in range(len(offsets)):
            value = _bilinear(image, u + offsets[step] * along_u, v + offsets[step] * along_v)
            sums[at, step, 0] += weight
            sums[at, step, 1] += weight * value
            sums[at, step, 2] += weight * value * value
            sums[at, step, 3] += (weight * value) ** 2


def _inputs(sight: Sight, *arrays: np.ndarray) -> tuple[Any, ...]:
    camera, depths, confidence, *others = (
        as_readonly_contiguous(array, np.float32) for array in (*sight[:3], *arrays)
    )
    return Sight(camera, depths, confidence, float(sight.unit)), *others


def add_colors(
    sight: Sight,
    image: np.ndarray,
    points: np.ndarray,
    normals: np.ndarray,
    sums: np.ndarray,
    workers: int,
) -> None:
    """Add each visible point's weighted color, and its weight, to its row of (n, 4) `sums`.

    `image` is (height, width, 4), and its last channel is padding. A weight is the confidence times
    the pixels to a unit of area, so near and square views count most.
    """
    given = _inputs(sight, image, points, normals)
    count = len(points)
    map_ranges(lambda *own: _add_colors(*given, *own, sums), count, 50 * count, workers)


def add_sweep(
    sight: Sight,
    image: np.ndarray,
    points: np.ndarray,
    normals: np.ndarray,
    offsets: np.ndarray,
    sums: np.ndarray,
    workers: int,
) -> None:
    """Add a gray image's samples to (n, offsets, `SWEEP_SUMS`), as points move along their normals.

    The offsets are short, and the last is not 0: a point's path in the image is taken as straight.
    """
    given = _inputs(sight, image, points, normals, offsets)
    work = 10 * len(points) * len(offsets)
    map_ranges(lambda *own: _add_sweep(*given, *own, sums), len(points), work, workers)
