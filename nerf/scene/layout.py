"""How a scene's cameras are arranged: which way is up, and what they look at."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from .cameras import Camera
from .plane_sweep import typical_depth
from .views import View

_FORWARD_COSINE = np.cos(np.radians(25))
_OUTLIER_FACTOR = 5
_ONE_HEADING = 0.01  # the variance of the cameras' x axes about one line
_MAX_THICKNESS = 0.1  # of a straight path, or of flat ground, over its width
# How far down a camera may look. Beyond the second, flat ground is more likely a wall.
_MAX_FLIGHT_PITCH, _MAX_GROUND_PITCH = np.radians(95), np.radians(65)


@dataclass(frozen=True, eq=False)
class CameraLayout:
    """Whether a capture is inward-, forward- or outward-facing, and its up vector and center."""

    facing: Literal["inward", "forward", "outward"]
    cameras: Sequence[Camera]  # those that are not far from all the others
    up: np.ndarray
    center: np.ndarray  # what they look at; if they look outward, where they stand
    nearest: float  # no visible thing is closer to a camera than this


def normalize(vector: np.ndarray) -> np.ndarray:
    return vector / np.maximum(np.linalg.norm(vector, axis=-1, keepdims=True), 1e-300)


def look_at(back: np.ndarray, up: np.ndarray) -> np.ndarray:
    """The rotation of an upright camera, as the columns right, up and back."""
    right = np.cross(up, back)
    if np.linalg.norm(right) < 1e-6:  # it looks straight up or down
        right = np.cross(np.eye(3)[abs(back).argmin()], back)
    return np.column_stack([normalize(right), np.cross(back, normalize(right)), back])


def _principal_axes(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The median distance from the middle along each principal axis, and the axes, widest first."""
    offsets = points - np.median(points, axis=0)
    axes = np.linalg.eigh(offsets.T @ offsets)[1].T[::-1]
    return np.median(abs(offsets @ axes.T), axis=0), axes


def _level_up(views: Sequence[View], right: np.ndarray, top: np.ndarray) -> np.ndarray | None:
    """The up vector of cameras with one heading, whose x axes cannot tell their pitch.

    A straight path is taken to be level, or else the plane of the known points.
    """
    back = normalize(-np.mean([view.camera.forward for view in views], axis=0))
    normals = []
    widths, axes = _principal_axes(np.array([view.camera.position for view in views]))
    if len(views) > 2 and widths[1] < _MAX_THICKNESS * widths[0] and abs(axes[0] @ right) < 0.9:
        normals.append((np.cross(right, axes[0]), _MAX_FLIGHT_PITCH))
    points = np.concatenate([np.empty((0, 3)), *(v.points for v in views if v.points is not None)])
    if len(points) > 3:
        widths, axes = _principal_axes(points)
        if widths[2] < _MAX_THICKNESS * widths[1] and abs(axes[2] @ right) < 0.2:
            normals.append((axes[2], _MAX_GROUND_PITCH))
    for normal, limit in normals:
        pitch = np.arctan2(normal @ back, normal @ top) % np.pi
        if pitch < limit:
            return normalize(np.cos(pitch) * top + np.sin(pitch) * back)
    return None


def _estimate_up(views: Sequence[View]) -> np.ndarray:
    """The up vector: most nearly orthogonal to the cameras' x axes, by reweighted least squares.

    People hold cameras level. The cameras' y axes give the sign.
    """
    axes = np.array([view.camera.pose[:3, :2].T for view in views])
    angles = np.array([view.turns for view in views])[:, None] * np.pi / 2
    rights = axes[:, 0] * np.cos(angles) - axes[:, 1] * np.sin(angles)
    tops = axes[:, 0] * np.sin(angles) + axes[:, 1] * np.cos(angles)
    lean = tops.mean(axis=0) + 1e-3 * tops[0]
    up = normalize(lean)
    for _ in range(5):  # so that a few images taken sideways count for little
        weights = 1 / (1 + (rights @ up / 0.3) ** 2)
        spread = (rights.T * weights) @ rights / weights.sum()
        up = normalize(np.linalg.solve(spread + 0.003 * np.eye(3), lean))
    variances, directions = np.linalg.eigh(spread)
    right = directions[:, 2]
    if variances[1] < _ONE_HEADING and abs((rights @ right).mean()) > 0.9:
        level = _level_up(views, right, normalize(lean))
        return up if level is None else level
    return up


def focus_point(positions: np.ndarray, forwards: np.ndarray) -> np.ndarray | None:
    """The point nearest to most cameras' optical axes, if they converge ahead."""
    across = np.eye(3) - forwards[:, :, None] * forwards[:, None]
    weights = np.ones(len(positions))
    for _ in range(10):
        system = np.average(across, axis=0, weights=weights)
        if np.linalg.eigvalsh(system)[0] < 1e-3:
            return None
        target = np.average(np.einsum("nij,nj->ni", across, positions), axis=0, weights=weights)
        focus = np.linalg.solve(system, target)
        misses = np.linalg.norm(np.einsum("nij,nj->ni", across, focus - positions), axis=1)
        weights = 1 / (1 + (misses / (2 * np.median(misses) + 1e-12)) ** 2)
    return focus if np.median((normalize(focus - positions) * forwards).sum(axis=1)) > 0.7 else None


def without_outliers(views: Sequence[View]) -> list[View]:
    """The views whose cameras are not far from all the others."""
    positions = np.array([view.camera.position for view in views])
    offsets = np.linalg.norm(positions - np.median(positions, axis=0), axis=1)
    limit = _OUTLIER_FACTOR * np.percentile(offsets, 75)
    return [view for view, offset in zip(views, offsets, strict=True) if offset <= limit]


def estimate_layout(views: Sequence[View]) -> CameraLayout:
    """Classify the capture, and estimate its center and near bound."""
    views = without_outliers(views)
    cameras, up = [view.camera for view in views], _estimate_up(views)
    positions = np.array([camera.position for camera in cameras])
    forwards = np.array([camera.forward for camera in cameras])
    middle, heading = positions.mean(axis=0), normalize(forwards.mean(axis=0))
    spread = np.linalg.norm(positions - middle, axis=1).max()
    if spread <= 1e-9 * max(1, abs(middle).max()):  # one viewpoint: any scale will do
        spread, focus = 1.0, None
    else:
        focus = focus_point(positions, forwards)

    known = np.array([view.depths for view in views if view.depths])
    closest = None if focus is None else np.percentile(np.linalg.norm(positions - focus, axis=1), 5)
    if np.percentile(forwards @ heading, 5) > _FORWARD_COSINE:
        if len(known):
            near, far = np.percentile(known[:, 0], 10), np.median(known[:, 1])
            nearest, depth = 0.8 * near, 2 / (1 / near + 1 / far)
        else:
            nearest = min(1.5 * spread, 0.5 * (closest or np.inf))
            depth = closest or 6 * spread
            # A walk along a wall, or a flight over a field, is longer than its subject is far.
            if (seen := typical_depth(views, spread)) < 1.5 * nearest:
                nearest, depth = 0.5 * seen, seen
        if np.ptp(positions @ heading) < nearest:
            return CameraLayout("forward", cameras, up, middle + depth * heading, nearest)
    nearest = 0.25 * (closest or 0.2 * spread)
    if len(known):
        nearest = 0.5 * np.percentile(known[:, 0], 10)
    if focus is None:
        return CameraLayout("outward", cameras, up, middle, nearest)
    return CameraLayout("inward", cameras, up, focus, nearest)
