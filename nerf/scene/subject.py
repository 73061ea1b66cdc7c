"""Finds the box around a capture's subject, from points on the surfaces that its cameras see."""

import numpy as np

from .cameras import Camera
from .geometry import SceneGeometry
from .layout import CameraLayout

_MAX_PROBES, _PROBE_SIDE = 24, 96
_MAX_DISTANCE = 1.5  # from the cameras' middle, over that of the median surface
_MARGIN = 0.05  # of the box's longest side


def probe_cameras(layout: CameraLayout) -> list[Camera]:
    """A few of the training cameras, at a low resolution."""
    chosen = layout.cameras[:: -(-len(layout.cameras) // _MAX_PROBES)]
    return [camera.resized(_PROBE_SIDE, _PROBE_SIDE) for camera in chosen]


def _is_subject(layout: CameraLayout, points: np.ndarray) -> np.ndarray:
    """Flag the points that are not far off, and that as many cameras frame as frame most."""
    framed, distances = np.zeros(len(points)), np.zeros(len(points))
    for camera in probe_cameras(layout):
        local = (points - camera.position) @ camera.pose[:3, :3]
        framed += (abs(local[:, :2]) < -local[:, 2:] * camera.reach).all(axis=1)
        distances += np.linalg.norm(local, axis=1)
    is_near = distances <= _MAX_DISTANCE * np.median(distances)
    return is_near & (framed >= 0.7 * np.percentile(framed[is_near], 75))


def subject_bounds(geometry: SceneGeometry, points: np.ndarray) -> np.ndarray:
    """The (2, 3) corners around a lone object's points, or around those that most views share."""
    layout = geometry.layout
    if not len(points):
        return layout.center + np.array([[-1], [1]]) / geometry.space.scale
    if geometry.background.is_plain:
        box = np.percentile(points, (0.02, 99.98), axis=0)
    else:
        box = np.percentile(points[_is_subject(layout, points)], (1, 99), axis=0)
    margin = _MARGIN * max(np.ptp(box, axis=0).max(), 0.1 / geometry.space.scale)
    return box + np.array([[-margin], [margin]])
