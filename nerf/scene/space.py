"""Maps a scene, bounded or not, into a box.

A similarity `transform` first normalizes the world. Then there are three cases:

- A bounded object is left as it is, in the cube from -1 to 1.
- An unbounded scene keeps that cube, and all beyond is contracted into a shell of width
  `contraction`: the scene contraction of mip-NeRF 360 [1], in the L∞ norm.
- A forward-facing scene goes to normalized device coordinates (NDC): x and y become tangents, and
  z runs from 0 at the near plane, z = -1, to `ndc_depth` at infinity.

A ray is then `origin + t(s) * direction`, before contraction. Equal steps in `s` are about equal
steps in the box.

References
----------
[1] Barron et al., "Mip-NeRF 360: Unbounded Anti-Aliased Neural Radiance Fields", CVPR 2022.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ...kernels.voxel.spec import (
    CAMERA_COLUMNS,
    DIRECTION,
    LINEAR_RANGE,
    ORIGIN,
    POSE,
    R8,
    S_START,
    RaySpace,
)
from .cameras import Camera, to_table
from .layout import CameraLayout, look_at, normalize

_CONTRACTION = 1.0
_OBJECT_MARGIN = 1.25
_DEPTH_STEPS_PER_PARALLAX = 1.5


@dataclass(frozen=True, eq=False)
class Space:
    """The map from the world into the box that holds a field."""

    transform: np.ndarray  # (3, 4): from the world to normalized coordinates
    box: np.ndarray  # (2, 3): the lowest and highest corner
    near: float  # where rays start, in normalized units
    pixel_size: float  # a training pixel's width at the subject, in the box's units
    contraction: float = 0.0
    ndc_depth: float = 0.0

    @property
    def scale(self) -> float:
        """Normalized units to a world unit."""
        return float(np.linalg.norm(self.transform[0, :3]))

    def table(self, cameras: Sequence[Camera]) -> np.ndarray:
        """The cameras' rows in normalized coordinates, where float32 is precise enough for them."""
        rows, table = to_table(cameras), np.zeros((len(cameras), CAMERA_COLUMNS))
        table[:, : rows.shape[1]] = rows
        poses = self.transform[:, :3] @ table[:, POSE:R8].reshape(-1, 3, 4)
        poses[..., :3] /= self.scale
        poses[..., 3] += self.transform[:, 3]
        table[:, POSE:R8] = poses.reshape(-1, 12)
        return table.astype(np.float32)

    def for_rays(self, box: np.ndarray) -> RaySpace:
        """This space as kernels take it, with uncontracted rays clipped to `box`."""
        return RaySpace(float(self.near), float(self.contraction), float(self.ndc_depth), box)

    def s_of(self, rays: np.ndarray, points: np.ndarray) -> np.ndarray:
        """The s at which each ray passes its world point."""
        if self.contraction:
            points = points @ self.transform[:, :3].T + self.transform[:, 3]
        else:
            points = self.to_box(points)[0]
        origins, directions = rays[:, ORIGIN:DIRECTION], rays[:, DIRECTION:S_START]
        along = ((points - origins) * directions).sum(axis=1) / (directions**2).sum(axis=1)
        if self.contraction:
            stretched = LINEAR_RANGE + 1 - LINEAR_RANGE / np.maximum(abs(along), LINEAR_RANGE)
            along = np.where(abs(along) > LINEAR_RANGE, np.sign(along) * stretched, along)
        return along

    def uncontracted(self) -> "Space":
        """This space for a model with straight rays: three times the cube, and no contraction."""
        if not self.contraction:
            return self
        cube = np.array([[-1.0] * 3, [1.0] * 3])
        return replace(
            self, transform=self.transform / 3, box=cube, near=self.near / 3, contraction=0.0
        )

    def normalized_points(self, rays: np.ndarray, along: np.ndarray) -> np.ndarray:
        """The point at s = `along` on each ray, in normalized coordinates."""
        if self.contraction:
            beyond = np.maximum(1 + LINEAR_RANGE - abs(along), 1e-4)
            along = np.where(
                abs(along) > LINEAR_RANGE, np.sign(along) * LINEAR_RANGE / beyond, along
            )
        points = rays[:, ORIGIN:DIRECTION] + along[:, None] * rays[:, DIRECTION:S_START]
        if self.ndc_depth:
            distance = 1 / np.maximum(1 - points[:, 2:] / self.ndc_depth, 1e-4)
            points = np.column_stack([points[:, :2] * distance, -distance])
        return points

    def world_points(self, rays: np.ndarray, along: np.ndarray) -> np.ndarray:
        """The point at s = `along` on each ray, in the world."""
        offsets = self.normalized_points(rays, along) - self.transform[:, 3]
        return offsets @ self.transform[:, :3] / self.scale**2

    def depths(self, camera: Camera, rays: np.ndarray, along: np.ndarray) -> np.ndarray:
        """World distances along the camera's axis, of the point at s = `along` on each ray."""
        points = self.normalized_points(rays, along)
        pose = self.table([camera])[0, POSE:R8].reshape(3, 4)
        return ((pose[:, 3] - points) * pose[:, 2]).sum(axis=1) / np.float32(self.scale)

    def to_box(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Map (n, 3) world points into the box, and give the s in a world unit at each.

        That rate is for a ray from the origin. It is 0 in front of the near plane of NDC.
        """
        points = points @ self.transform[:, :3].T + self.transform[:, 3]
        rate = np.full(len(points), self.scale)
        if self.contraction:
            squares = np.einsum("ij,ij->i", points, points)
            rate /= np.where(squares > LINEAR_RANGE**2, squares / LINEAR_RANGE, 1)
            reach = abs(points).max(axis=1, keepdims=True, initial=1)
            points *= (1 + self.contraction - self.contraction / reach) / reach
        elif self.ndc_depth:
            distance = np.maximum(-points[:, 2:], 1)
            lengths = np.linalg.norm(points, axis=1) * distance[:, 0]
            rate *= (points[:, 2] <= -1) * self.ndc_depth / np.maximum(lengths, 1)
            points = np.column_stack([points[:, :2], self.ndc_depth * (distance - 1)]) / distance
        return points, rate


def _similarity(axes: np.ndarray, origin: np.ndarray, length: float) -> np.ndarray:
    """The 3×4 transform to these axes and origin, with `length` as the unit."""
    return np.column_stack([axes.T, -axes.T @ origin]) / length


def _corner_directions(camera: Camera) -> np.ndarray:
    """The world directions of the four edges of a camera's frustum."""
    signs = np.array([(1, 1), (1, -1), (-1, 1), (-1, -1)])
    return np.column_stack([signs * camera.reach, -np.ones(4)]) @ camera.pose[:3, :3].T


def _ndc_space(layout: CameraLayout, positions: np.ndarray, focal: float) -> Space:
    """The NDC space of one reference camera whose frustum holds all the others'."""
    cameras, middle = layout.cameras, positions.mean(axis=0)
    axes = look_at(normalize(middle - layout.center), cameras[0].pose[:3, 1])
    spread = abs((positions - middle) @ axes[:, :2]).max()
    # From this far back, one viewpoint takes in what all the cameras see.
    setback = min(spread / np.median([c.reach.max() for c in cameras]), 20 * layout.nearest)
    length = setback + layout.nearest
    transform = _similarity(axes, middle + setback * axes[:, 2], length)
    origins = positions @ transform[:, :3].T + transform[:, 3]
    corners = np.array([_corner_directions(camera) for camera in cameras]) @ axes
    slopes = corners[..., :2] / np.maximum(-corners[..., 2:], 0.3)
    on_near_plane = origins[:, None, :2] + slopes * (1 + origins[:, None, 2:])
    seen = np.concatenate([slopes, on_near_plane]).reshape(-1, 2)
    ndc_depth = max(_DEPTH_STEPS_PER_PARALLAX * 2 * spread / length, 8 / focal)
    box = np.array([[*seen.min(axis=0), 0], [*seen.max(axis=0), ndc_depth]])
    depth = np.linalg.norm(layout.center - middle)
    return Space(
        transform,
        box,
        0.1 * layout.nearest / length,
        depth / (depth + setback) / focal,
        ndc_depth=float(ndc_depth),
    )


def estimate_space(layout: CameraLayout, is_lone_object: bool) -> Space:
    """NDC for a forward-facing capture, a cube for a lone object, and otherwise contraction."""
    positions = np.array([camera.position for camera in layout.cameras])
    focal = float(np.median([camera.intrinsics[:2] for camera in layout.cameras]))
    if layout.facing == "forward":
        return _ndc_space(layout, positions, focal)
    distances = np.linalg.norm(positions - layout.center, axis=1)
    if layout.facing == "inward":
        radius = np.median(distances * [camera.reach.max() for camera in layout.cameras])
        distance = np.median(distances)
    else:
        radius = distance = max(1.5 * distances.max(), 4 * layout.nearest)
    contraction = 0.0 if is_lone_object and layout.facing == "inward" else _CONTRACTION
    radius *= 1 if contraction else _OBJECT_MARGIN
    box = np.array([[-1.0] * 3, [1.0] * 3]) * (1 + contraction)
    transform = _similarity(np.eye(3), layout.center, radius)
    return Space(transform, box, layout.nearest / radius, distance / focal / radius, contraction)
