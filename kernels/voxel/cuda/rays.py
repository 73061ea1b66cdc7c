"""Ray generation from cameras, a thread to each ray."""

import math
from typing import Any

from ....core.typing import DeviceArray
from ...runtime.launch import divide32, helper, i32, kernel, thread_indices
from ..spec import (
    DIRECTION,
    DISTORTION,
    INTRINSICS,
    JITTER,
    LINEAR_RANGE,
    ORIGIN,
    POSE,
    R8,
    S_END,
    S_START,
    UNDISTORTION_ITERATIONS,
    VIEW,
    WIDTH,
    RaySpace,
)
from .cells import HALF, ONE, ZERO, f32

_TWO, _THREE, _FOUR, _LEAST_SLOPE = f32(2), f32(3), f32(4), f32(0.1)
_LINEAR_RANGE = f32(LINEAR_RANGE)


@helper
def _radial(camera: DeviceArray, r2: float) -> tuple[Any, Any]:
    """A lens's radial factor at a squared radius, and its derivative."""
    k1, k2, k3, r8 = camera[DISTORTION], camera[DISTORTION + 1], camera[DISTORTION + 4], camera[R8]
    k4, k5, k6 = camera[DISTORTION + 5], camera[DISTORTION + 6], camera[DISTORTION + 7]
    below = ONE + r2 * (k4 + r2 * (k5 + r2 * k6))
    factor = (ONE + r2 * (k1 + r2 * (k2 + r2 * (k3 + r2 * r8)))) / below
    rise = k1 + r2 * (_TWO * k2 + r2 * (_THREE * k3 + r2 * _FOUR * r8))
    return factor, (rise - factor * (k4 + r2 * (_TWO * k5 + r2 * _THREE * k6))) / below


@helper
def _image_point(camera: DeviceArray, column: int, row: int) -> tuple[Any, Any]:
    """A pixel's undistorted, normalized coordinates, by Newton's method on the radius."""
    x = seen_x = (f32(column) + HALF - camera[INTRINSICS + 2]) / camera[INTRINSICS]
    y = seen_y = (f32(row) + HALF - camera[INTRINSICS + 3]) / camera[INTRINSICS + 1]
    p1, p2 = camera[DISTORTION + 2], camera[DISTORTION + 3]
    for _ in range(UNDISTORTION_ITERATIONS):
        r2 = x * x + y * y
        factor, slope = _radial(camera, r2)
        stretch = factor + _TWO * (p1 * y + p2 * x)
        miss_x, miss_y = x * stretch + p2 * r2 - seen_x, y * stretch + p1 * r2 - seen_y
        if abs(miss_x) + abs(miss_y) < f32(1e-6):
            break
        outward = _TWO * slope * (x * miss_x + y * miss_y)
        outward /= max(factor + _TWO * slope * r2, _LEAST_SLOPE)
        factor = max(factor, _LEAST_SLOPE)
        x, y = x - (miss_x - outward * x) / factor, y - (miss_y - outward * y) / factor
    return x, y


@helper
def _dot(ray: DeviceArray, one: int, other: int) -> float:
    return ray[one] * ray[other] + ray[one + 1] * ray[other + 1] + ray[one + 2] * ray[other + 2]


@helper
def _contract(ray: DeviceArray, near: float) -> tuple[Any, Any]:
    """Start a ray at its closest approach to the center, and return its range of s."""
    closest = -_dot(ray, ORIGIN, VIEW)
    for axis in range(3):
        ray[ORIGIN + axis] += closest * ray[VIEW + axis]
    speed = max(ONE, f32(math.sqrt(_dot(ray, ORIGIN, ORIGIN))) / _LINEAR_RANGE)
    for axis in range(3):
        ray[DIRECTION + axis] *= speed
    first, last = (near - closest) / speed, _LINEAR_RANGE + ONE
    if abs(first) > _LINEAR_RANGE:
        first = (last if first > ZERO else -last) - _LINEAR_RANGE / first
    return first, last


@helper
def _to_ndc(ray: DeviceArray, near: float, depth: float) -> float:
    """Move a ray to normalized device coordinates, and return its length there."""
    ahead = max(-ray[VIEW + 2], f32(1e-6))
    start = max(near, (ONE + ray[ORIGIN + 2]) / ahead)
    inverse = ONE / (start * ahead - ray[ORIGIN + 2])
    for axis in range(2):
        ray[ORIGIN + axis] = (ray[ORIGIN + axis] + start * ray[VIEW + axis]) * inverse
        ray[DIRECTION + axis] = ray[VIEW + axis] / ahead - ray[ORIGIN + axis]
    ray[ORIGIN + 2], ray[DIRECTION + 2] = depth * (ONE - inverse), depth * inverse
    length = f32(math.sqrt(_dot(ray, DIRECTION, DIRECTION)))
    for axis in range(3):
        ray[DIRECTION + axis] /= length
    return length if ray[VIEW + 2] < f32(-1e-6) else ZERO


@helper
def cast_ray(camera: DeviceArray, column: int, row: int, space: RaySpace, ray: DeviceArray) -> None:
    """Write the ray through a pixel, all but its jitter. A miss is empty."""
    x, y = _image_point(camera, column, row)
    length = f32(math.sqrt(x * x + y * y + ONE))
    for axis in range(3):
        at = POSE + 4 * axis
        direction = (camera[at] * x - camera[at + 1] * y - camera[at + 2]) / length
        ray[ORIGIN + axis], ray[DIRECTION + axis] = camera[at + 3], direction
        ray[VIEW + axis] = direction
    first, last = space.near, f32(math.inf)
    if space.contraction > ZERO:
        first, last = _contract(ray, space.near)
    else:
        if space.ndc_depth > ZERO:
            first, last = ZERO, _to_ndc(ray, space.near, space.ndc_depth)
        for axis in range(3):
            slope = ray[DIRECTION + axis] if abs(ray[DIRECTION + axis]) > f32(1e-12) else f32(1e-12)
            low = (space.box[0, axis] - ray[ORIGIN + axis]) / slope
            high = (space.box[1, axis] - ray[ORIGIN + axis]) / slope
            first, last = max(first, min(low, high)), min(last, max(low, high))
    ray[S_START], ray[S_END] = (first, last) if first < last else (ZERO, ZERO)


@kernel
def cast_rays(rays: DeviceArray, camera: DeviceArray, space: RaySpace, first: int) -> None:
    """Cast the rays of a camera's pixels from number `first` on, in scan order."""
    for at in thread_indices(len(rays)):
        row, column = divide32(first + at, i32(camera[WIDTH]))
        cast_ray(camera, column, row, space, rays[at])
        rays[at, JITTER] = HALF
