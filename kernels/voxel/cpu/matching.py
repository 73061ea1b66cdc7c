"""Matches image patches along their epipolar lines, by normalized cross-correlation (NCC)."""

from typing import Any

import numpy as np

from ...runtime.jit import helper, kernel
from ...simd.lanes import gather
from ...simd.vectors import convert, load, maximum, minimum, total
from ..spec import DISTORTION, HEIGHT, INTRINSICS, POSE, R8, WIDTH

# The x and y of a patch's samples from its center, in pixels: six by six, less the corners.
PATCH = np.array(
    [(x - 2.5, y - 2.5) for y in range(6) for x in range(6) if x % 5 or y % 5], np.float32
).T.copy()
MIN_VARIANCE = 4.0  # of gray levels from 0 to 255; it keeps noise from matching
_SAMPLES = 32


@helper
def project_direction(camera: np.ndarray, x: float, y: float, z: float) -> tuple[float, float]:
    """The pixel that shows a direction; one outside the image if none does."""
    ahead = -(camera[POSE + 2] * x + camera[POSE + 6] * y + camera[POSE + 10] * z)
    u = (camera[POSE] * x + camera[POSE + 4] * y + camera[POSE + 8] * z) / ahead
    v = -(camera[POSE + 1] * x + camera[POSE + 5] * y + camera[POSE + 9] * z) / ahead
    k1, k2, p1, p2, k3, k4, k5, k6 = camera[DISTORTION:POSE]
    r2 = u * u + v * v
    radial = 1 + r2 * (k1 + r2 * (k2 + r2 * (k3 + r2 * camera[R8])))
    radial /= 1 + r2 * (k4 + r2 * (k5 + r2 * k6))
    if not (ahead > 0 and radial > 0.6):  # far off the axis, the polynomial turns back
        return -1.0, -1.0
    bend = radial + 2 * (p2 * u + p1 * v)
    return (
        (u * bend + p2 * r2) * camera[INTRINSICS] + camera[INTRINSICS + 2],
        (v * bend + p1 * r2) * camera[INTRINSICS + 1] + camera[INTRINSICS + 3],
    )


@helper
def _normalized_patch(image: np.ndarray, x: Any, y: Any) -> Any:
    """The bilinear samples at these places, less their mean, and scaled to under unit length."""
    height, width = image.shape
    x = minimum(maximum(x - 0.5, 0), width - 1.001)
    y = minimum(maximum(y - 0.5, 0), height - 1.001)
    column, row = convert(x, np.int32), convert(y, np.int32)
    x, y, at = x - convert(column, np.float32), y - convert(row, np.float32), row * width + column
    top = gather(image, at) * (1 - x) + gather(image, at + 1) * x
    bottom = gather(image, at + width) * (1 - x) + gather(image, at + (width + 1)) * x
    patch = top + (bottom - top) * y
    patch = patch - total(patch) / _SAMPLES
    return patch * (1 / np.sqrt(total(patch * patch) + MIN_VARIANCE * _SAMPLES))


@kernel
def match_patches(
    image: np.ndarray,
    places: np.ndarray,
    directions: np.ndarray,
    other: np.ndarray,
    camera: np.ndarray,
    baseline: np.ndarray,
    disparities: np.ndarray,
    scores: np.ndarray,
) -> None:
    """Score each patch of `image` at each inverse distance, against the `other` camera's image.

    `directions` is (patches, 3, 3): the unit rays through a patch's place, and through the pixels
    to its right and below. `baseline` leads from that other camera to this. Both images have at
    least two pixels a side. A patch that falls outside keeps its score.
    """
    across, down = load(PATCH, 0, _SAMPLES), load(PATCH, _SAMPLES, _SAMPLES)
    for at in range(len(places)):
        own = _normalized_patch(image, across + places[at, 0], down + places[at, 1])
        rays = directions[at]
        for plane in range(len(disparities)):
            disparity = disparities[plane]
            x, y, z = baseline[0] * disparity, baseline[1] * disparity, baseline[2] * disparity
            u, v = project_direction(camera, x + rays[0, 0], y + rays[0, 1], z + rays[0, 2])
            if 2 < u < camera[WIDTH] - 2 and 2 < v < camera[HEIGHT] - 2:
                right = project_direction(camera, x + rays[1, 0], y + rays[1, 1], z + rays[1, 2])
                below = project_direction(camera, x + rays[2, 0], y + rays[2, 1], z + rays[2, 2])
                seen_x = across * (right[0] - u) + down * (below[0] - u) + u
                seen_y = across * (right[1] - v) + down * (below[1] - v) + v
                scores[at, plane] = total(own * _normalized_patch(other, seen_x, seen_y))
