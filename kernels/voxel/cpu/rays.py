"""Ray generation from cameras. `spec` has the layouts."""

import math

import numpy as np

from ...runtime.jit import helper, kernel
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


@helper
def _four(row: np.ndarray, first: int) -> tuple[float, float, float, float]:
    return row[first], row[first + 1], row[first + 2], row[first + 3]


@helper
def _undistorted(distorted_x: float, distorted_y: float, camera: np.ndarray) -> tuple[float, float]:
    """Invert OpenCV's lens distortion at a point in normalized image coordinates.

    Newton's method on the radius, with the small tangential part held at each iteration.
    """
    k1, k2, p1, p2 = _four(camera, DISTORTION)
    k3, k4, k5, k6 = _four(camera, DISTORTION + 4)
    r8 = camera[R8]
    x, y = distorted_x, distorted_y
    for _ in range(UNDISTORTION_ITERATIONS):
        r2 = x * x + y * y
        shrink = 1 / (1 + r2 * (k4 + r2 * (k5 + r2 * k6)))
        radial = (1 + r2 * (k1 + r2 * (k2 + r2 * (k3 + r2 * r8)))) * shrink
        residual_x = x * radial + 2 * p1 * x * y + p2 * (r2 + 2 * x * x) - distorted_x
        residual_y = y * radial + 2 * p2 * x * y + p1 * (r2 + 2 * y * y) - distorted_y
        if abs(residual_x) + abs(residual_y) < 1e-6:
            break
        d_radial = k1 + r2 * (2 * k2 + r2 * 3 * (k3 + r2 * (4 / 3) * r8))
        d_radial = (d_radial - radial * (k4 + r2 * (2 * k5 + r2 * 3 * k6))) * shrink
        outward = (
            2 * d_radial * (x * residual_x + y * residual_y) / max(radial + 2 * d_radial * r2, 0.1)
        )
        radial = max(radial, 0.1)
        x, y = x - (residual_x - outward * x) / radial, y - (residual_y - outward * y) / radial
    return x, y


@helper
def _clip(
    origin: float, slope: float, low: float, high: float, span: tuple[float, float]
) -> tuple[float, float]:
    """Intersect a ray's `span` of s with one slab of a box."""
    inverse = 1 / (slope if abs(slope) > 1e-12 else 1e-12)
    one, other = (low - origin) * inverse, (high - origin) * inverse
    return max(span[0], min(one, other)), min(span[1], max(one, other))


@helper
def cast_ray(camera: np.ndarray, column: int, row: int, space: RaySpace, ray: np.ndarray) -> None:
    """Write the ray through a pixel, in contracted, NDC or Euclidean space. A miss is empty."""
    near, contraction, ndc_depth, box = space
    fx, fy, cx, cy = _four(camera, INTRINSICS)
    x, y = _undistorted((column + 0.5 - cx) / fx, (row + 0.5 - cy) / fy, camera)
    shrink = 1 / math.sqrt(x * x + y * y + 1)
    to_x, to_y, to_z = _four(camera, POSE), _four(camera, POSE + 4), _four(camera, POSE + 8)
    dx = (to_x[0] * x - to_x[1] * y - to_x[2]) * shrink
    dy = (to_y[0] * x - to_y[1] * y - to_y[2]) * shrink
    dz = (to_z[0] * x - to_z[1] * y - to_z[2]) * shrink
    ox, oy, oz = np.float64(to_x[3]), np.float64(to_y[3]), np.float64(to_z[3])
    ray[VIEW], ray[VIEW + 1], ray[VIEW + 2] = dx, dy, dz
    span = near, np.inf
    if contraction > 0:
        closest = -(ox * dx + oy * dy + oz * dz)
        ox, oy, oz = ox + closest * dx, oy + closest * dy, oz + closest * dz
        speed = max(1.0, math.sqrt(ox * ox + oy * oy + oz * oz) / LINEAR_RANGE)
        dx, dy, dz, first = dx * speed, dy * speed, dz * speed, (near - closest) / speed
        if abs(first) > LINEAR_RANGE:
            first = math.copysign(LINEAR_RANGE + 1 - LINEAR_RANGE / abs(first), first)
        span = first, LINEAR_RANGE + 1
    else:
        if ndc_depth > 0:
            ahead = max(-dz, 1e-6)
            start = max(near, (1 + oz) / ahead)
            inverse = 1 / (start * ahead - oz)
            ox, oy = (ox + start * dx) * inverse, (oy + start * dy) * inverse
            oz, faces_it = np.float64(ndc_depth * (1 - inverse)), dz < -1e-6
            dx, dy, dz = dx / ahead - ox, dy / ahead - oy, ndc_depth - oz
            length = math.sqrt(dx * dx + dy * dy + dz * dz)
            dx, dy, dz, span = dx / length, dy / length, dz / length, (0.0, length * faces_it)
        span = _clip(ox, dx, box[0, 0], box[1, 0], span)
        span = _clip(oy, dy, box[0, 1], box[1, 1], span)
        span = _clip(oz, dz, box[0, 2], box[1, 2], span)
    ray[ORIGIN], ray[ORIGIN + 1], ray[ORIGIN + 2] = ox, oy, oz
    ray[DIRECTION], ray[DIRECTION + 1], ray[DIRECTION + 2] = dx, dy, dz
    ray[S_START], ray[S_END] = span if span[0] < span[1] else (0.0, 0.0)


@kernel
def cast_rays(camera: np.ndarray, pixels: np.ndarray, space: RaySpace, rays: np.ndarray) -> None:
    """Cast a ray through each of a camera's pixels, given by their indices in scan order."""
    for at in range(len(rays)):
        row, column = divmod(np.uint32(pixels[at]), np.uint32(camera[WIDTH]))
        cast_ray(camera, np.int32(column), np.int32(row), space, rays[at])
        rays[at, JITTER] = 0.5
