"""Depth maps rendered from a field, and the upright frame and box of its subject."""

from dataclasses import dataclass, replace

import numpy as np

from ...kernels.voxel.spec import MEAN_S, OPACITY
from ..models.field import PIXELS_AT_ONCE, Field
from ..scene.cameras import Camera
from ..scene.layout import look_at, normalize
from ..scene.subject import probe_cameras

_MIN_OPACITY = 0.5
_MARGIN = 0.03  # of the box's longest side


@dataclass(frozen=True, eq=False)
class DepthMap:
    """A rendering through a pinhole. Arrays are flat, and a clear pixel's depth is infinite."""

    camera: Camera
    depths: np.ndarray
    cosines: np.ndarray  # of the angle between each ray and the surface's normal
    points: np.ndarray  # of the pixels that are not clear
    is_backdrop: np.ndarray  # whether the photograph shows sky or a plain backdrop there

    def look_up(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The indices of the points in view, their pixels, and how far in front of those they are.

        Depth is interpolated bilinearly, except beside a clear pixel.
        """
        camera, (fx, fy, cx, cy) = self.camera, self.camera.intrinsics.tolist()
        rotation, position = camera.pose[:3, :3], camera.position
        x, y, z = rotation.T.astype(np.float32) @ (points - position.astype(np.float32)).T
        z = np.maximum(-z, 1e-20)
        u, v = fx * x / z + (cx - 0.5), (cy - 0.5) - fy * y / z
        seen = np.flatnonzero(
            (u >= 0) & (u < camera.width - 1) & (v >= 0) & (v < camera.height - 1)
        )
        (u, column), (v, row) = np.modf(u[seen]), np.modf(v[seen])
        first = row.astype(np.intp) * camera.width + column.astype(np.intp)
        pixels = first + (u > 0.5) + (v > 0.5) * camera.width
        a, b, c, d = (self.depths[first + at] for at in (0, 1, camera.width, camera.width + 1))
        with np.errstate(invalid="ignore"):
            depths = (a + u * (b - a)) * (1 - v) + (c + u * (d - c)) * v
        return seen, pixels, np.where(np.isfinite(depths), depths, self.depths[pixels]) - z[seen]


def pinhole_rays(camera: Camera) -> np.ndarray:
    """Each pixel's point at a depth of 1, in the camera's own coordinates."""
    fx, fy, cx, cy = camera.intrinsics
    rows, columns = np.mgrid[: camera.height, : camera.width] + 0.5
    return np.dstack([(columns - cx) / fx, (cy - rows) / fy, -np.ones_like(rows)])


def _solid_depths(field: Field, camera: Camera, workers: int) -> np.ndarray:
    """The depths, and 0 where the field is mostly clear. `render` would refine colors too."""
    table, depths = field._space.table([camera]), np.empty(camera.width * camera.height, np.float32)
    for start in range(0, len(depths), PIXELS_AT_ONCE):
        stop = min(start + PIXELS_AT_ONCE, len(depths))
        traced, rays = field._trace(table, start, stop, workers)
        distances = field._space.depths(camera, rays, traced[:, MEAN_S])
        depths[start:stop] = np.where(traced[:, OPACITY] > _MIN_OPACITY, distances, 0)
    return depths.reshape(camera.height, camera.width)


def render_depth_map(field: Field, camera: Camera, frame: np.ndarray, workers: int) -> DepthMap:
    """Render from a pinhole camera whose pose is in the coordinates that `frame` leads to."""
    in_scene = replace(camera, pose=np.linalg.inv(frame) @ camera.pose)
    depths = _solid_depths(field, in_scene, workers)
    is_solid = depths > 0
    rays = pinhole_rays(camera)
    local = rays * depths[..., None]
    normals = normalize(np.cross(*np.gradient(local, axis=(0, 1))))
    cosines = abs((normals * normalize(rays)).sum(axis=2))
    return DepthMap(
        camera,
        np.where(is_solid, depths, np.float32(np.inf)).ravel(),
        cosines.astype(np.float32).ravel(),
        (local[is_solid] @ camera.pose[:3, :3].T + camera.position).astype(np.float32),
        np.zeros(is_solid.size, bool),
    )


def pinhole_in(frame: np.ndarray, camera: Camera) -> Camera:
    """The camera without its distortion, in the coordinates that `frame` leads to."""
    return Camera(camera.width, camera.height, camera.intrinsics, frame @ camera.pose)


def upright_frame(field: Field, workers: int) -> tuple[np.ndarray, np.ndarray]:
    """A rigid 4×4 transform from the scene, and the (2, 3) box of the subject after it.

    The box is centered on the origin. Up is y. The side that the cameras saw most faces z; if they
    went all round, the side that the first one saw.
    """
    bounds, cameras = field.bounds(workers=workers), field.cameras
    backs = -np.array([camera.forward for camera in cameras])
    backs -= np.outer(backs @ field.up, field.up)
    is_one_sided = np.linalg.norm(backs.mean(axis=0)) > 0.3 * np.linalg.norm(backs, axis=1).mean()
    front = backs.mean(axis=0) if is_one_sided else backs[0]
    right, away, up = look_at(field.up, -front).T
    frame = np.eye(4)
    frame[:3, :3] = right * np.sign(np.linalg.det(cameras[0].pose)), up, -away
    frame[:3, 3] = -frame[:3, :3] @ bounds.mean(axis=0)
    probes = (pinhole_in(frame, camera) for camera in probe_cameras(field._geometry.layout))
    points = np.concatenate([render_depth_map(field, c, frame, workers).points for c in probes])
    points = points[(abs(points @ frame[:3, :3]) <= np.ptp(bounds, axis=0) / 2).all(axis=1)]
    half = np.full(3, np.ptp(bounds, axis=0).max() / 2)
    if len(points) > 1:
        tail = 0 if field._geometry.background.is_plain else 0.5
        low, high = np.percentile(points, (tail, 100 - tail), axis=0)
        frame[:3, 3] -= (low + high) / 2
        half = (high - low) / 2 + _MARGIN * max((high - low).max(), half[0])
    return frame, np.array([-half, half])
