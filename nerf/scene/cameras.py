"""A pinhole camera with lens distortion."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ...core.checks import check_int
from ...kernels.voxel.spec import DISTORTION, HEIGHT, INTRINSICS, POSE, R8, WIDTH

MAX_SIDE = 16384
_MAX_DISTORTION = 1.5  # of a ray's slope


def _finite(values: object, name: str, *shapes: tuple[int, ...]) -> np.ndarray:
    """The values as a finite float array of one of the shapes."""
    try:
        array = np.array(values, float)
    except (TypeError, ValueError):
        array = np.array(np.nan)
    if array.shape not in shapes or not np.isfinite(array).all():
        sizes = " or ".join("×".join(map(str, shape)) for shape in shapes)
        raise ValueError(f"{name} must be {sizes} finite numbers")
    return array


def check_vectors(values: ArrayLike, name: str) -> np.ndarray:
    """The values as an array of finite 3-vectors."""
    array = np.asarray(values)
    if array.dtype.kind not in "fiu" or array.shape[-1:] != (3,) or not np.isfinite(array).all():
        raise ValueError(
            f"{name} must be finite numbers with x, y and z on the last axis, "
            f"not {array.dtype} of shape {array.shape}"
        )
    return array


@dataclass(frozen=True, eq=False)
class Camera:
    """A pinhole camera with OpenCV's lens distortion.

    It looks along its -z, with x to the right and y up, as in Blender.

    Attributes
    ----------
    width, height : int
    intrinsics : (4,) array
        fx, fy, cx, cy in pixels. The first pixel's center is at (0.5, 0.5).
    pose : (4, 4) array
        From the camera's coordinates to the world's. The last row may be left out.
    distortion : (8,) or (9,) array
        OpenCV's k1, k2, p1, p2, k3, k4, k5, k6. The last three or four may be left out.
        A ninth is the coefficient of r⁸, after those of r², r⁴ and r⁶: k1, k2 and k3.
    """

    width: int
    height: int
    intrinsics: Any
    pose: Any
    distortion: Any = (0, 0, 0, 0)

    def __post_init__(self) -> None:
        intrinsics = _finite(self.intrinsics, "intrinsics", (4,))
        if intrinsics[:2].min() <= 0:
            raise ValueError(f"focal lengths must be positive, not {intrinsics[:2].tolist()}")
        given, pose = _finite(self.pose, "pose", (4, 4), (3, 4)), np.eye(4)
        left, stretch, right = np.linalg.svd(given[:3, :3])
        if not stretch[2] > 0.95 * stretch[0] or abs(given[3:, :3]).sum() > 1e-4 * stretch[0]:
            raise ValueError("pose must be a rotation, with the position in its last column")
        pose[:3, :3], pose[:3, 3] = left @ right, given[:3, 3]
        distortion = _finite(self.distortion, "distortion", (4,), (5,), (8,), (9,))
        vars(self).update(
            width=check_int(self.width, "width", 1, MAX_SIDE),
            height=check_int(self.height, "height", 1, MAX_SIDE),
            intrinsics=intrinsics,
            pose=pose,
            distortion=np.pad(distortion, (0, max(0, 8 - len(distortion)))),
        )

    @property
    def position(self) -> np.ndarray:
        """The camera's center in the world.

        Returns
        -------
        (3,) array
        """
        return self.pose[:3, 3]

    @property
    def forward(self) -> np.ndarray:
        """The unit direction of the optical axis in the world.

        Returns
        -------
        (3,) array
        """
        return -self.pose[:3, 2]

    @property
    def reach(self) -> np.ndarray:
        """The tangents of half the field of view, on the wider side of the principal point.

        Returns
        -------
        (2,) array
            Along x and y.
        """
        center = self.intrinsics[2:]
        return np.maximum(center, (self.width, self.height) - center) / self.intrinsics[:2]

    def resized(self, width: int, height: int) -> "Camera":
        """The same view at another resolution.

        Returns
        -------
        Camera
            With its intrinsics rescaled.
        """
        factors = np.tile((width / self.width, height / self.height), 2)
        return replace(self, width=width, height=height, intrinsics=self.intrinsics * factors)

    def project(self, points: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
        """Where the image shows world points, which are on a last axis of three.

        Returns
        -------
        places : (..., 2) array
            x and y in pixels; NaN for a point that is behind the camera or outside the image.
        depths : (...) array
            Along the camera's axis.
        """
        local = (check_vectors(points, "points") - self.position) @ self.pose[:3, :3]
        depths = -local[..., 2]
        slopes = local[..., :2] * (1, -1) / np.where(depths > 0, depths, np.nan)[..., None]
        # Far off the axis, the polynomial turns back into the image.
        slopes[(abs(slopes) > _MAX_DISTORTION * self.reach).any(axis=-1)] = np.nan
        k1, k2, p1, p2, k3, k4, k5, k6, *r8 = self.distortion
        r2 = (slopes**2).sum(axis=-1, keepdims=True)
        radial = np.polyval([*r8, k3, k2, k1, 1], r2) / np.polyval([k6, k5, k4, 1], r2)
        bent = slopes * (radial + 2 * (slopes @ (p2, p1))[..., None]) + r2 * (p2, p1)
        places = bent * self.intrinsics[:2] + self.intrinsics[2:]
        is_inside = ((places >= 0) & (places < (self.width, self.height))).all(axis=-1)
        return np.where(is_inside[..., None], places, np.nan), depths


def to_table(cameras: Sequence[Camera]) -> np.ndarray:
    """One row a camera: width, height, intrinsics (4), distortion (8) and pose (12).

    If any lens has an r⁸ term, a last column holds it.
    """
    table = np.array(
        [[c.width, c.height, *c.intrinsics, *c.distortion[:8], *c.pose[:3].flat] for c in cameras]
    )
    r8 = [camera.distortion[8:].sum() for camera in cameras]
    return np.column_stack([table, r8]) if any(r8) else table


def from_table(table: np.ndarray) -> list[Camera]:
    """The cameras of `to_table`'s rows."""
    return [
        Camera(
            int(row[WIDTH]),
            int(row[HEIGHT]),
            row[INTRINSICS:DISTORTION],
            row[POSE:R8].reshape(3, 4),
            [*row[DISTORTION:POSE], *row[R8:]],
        )
        for row in table
    ]
