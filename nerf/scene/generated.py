"""A scene that needs no files: striped, shiny balls, ray traced."""

import numpy as np

from ...core.checks import check_int
from .cameras import Camera
from .layout import look_at, normalize
from .views import Scene, View, train_test_split

# The center, radius and two colors of each ball.
_BALLS = [
    ((0.0, 0.0, 0.1), 0.55, (0.9, 0.25, 0.15), (1.0, 0.85, 0.6)),
    ((0.8, 0.15, -0.25), 0.3, (0.1, 0.4, 0.85), (0.7, 0.9, 1.0)),
    ((-0.5, 0.65, -0.2), 0.33, (0.15, 0.6, 0.3), (0.9, 0.95, 0.4)),
    ((-0.35, -0.7, -0.3), 0.25, (0.5, 0.2, 0.7), (1.0, 0.7, 0.85)),
]
_LIGHT = normalize(np.array([0.5, -0.4, 0.8]))


def _trace(camera: Camera) -> np.ndarray:
    """Ray trace the balls as RGBA, with four rays a pixel."""
    size = camera.width
    coordinates = ((np.arange(2 * size) + 0.5) / 2 - size / 2) / camera.intrinsics[0]
    local = np.stack(np.broadcast_arrays(coordinates, -coordinates[:, None], -1), -1)
    directions = normalize(local.reshape(-1, 3) @ camera.pose[:3, :3].T)
    rgba, nearest = np.zeros((len(directions), 4)), np.full(len(directions), np.inf)
    for center, radius, dark, light in _BALLS:
        offset = center - camera.position
        closest = directions @ offset
        inside = radius**2 - offset @ offset + closest**2
        distances = closest - np.sqrt(abs(inside))
        hit = np.flatnonzero((inside > 0) & (distances < nearest))
        nearest[hit] = distances[hit]
        normals = (distances[hit, None] * directions[hit] - offset) / radius
        is_stripe = np.sin(20 * radius * normals @ (0.3, 0.2, 0.9))[:, None] > 0
        lit = np.where(is_stripe, dark, light) * (0.65 + 0.35 * normals @ _LIGHT)[:, None]
        shine = (normals * normalize(_LIGHT - directions[hit])).sum(axis=1).clip(0)[:, None] ** 12
        rgba[hit, :3], rgba[hit, 3] = lit + 0.3 * shine * (1 - lit), 1
    rgba = rgba.reshape(size, 2, size, 2, 4).mean(axis=(1, 3))
    rgba[..., :3] /= np.maximum(rgba[..., 3:], 0.1)
    return np.rint(255 * rgba).astype(np.uint8)


def generated_scene(*, views: int = 48, size: int = 96) -> Scene:
    """Ray trace four balls on a transparent background, from all round and above.

    Returns
    -------
    Scene
        `views` images of `size` × `size`, with every eighth held out.

    Raises
    ------
    ValueError
        If `views` is not from 1 to 1,000, or `size` is not from 1 to 2,048.

    Examples
    --------
    >>> from smalti import nerf
    >>> scene = nerf.generated_scene(views=16, size=32)
    >>> len(scene.train), len(scene.test)
    (14, 2)
    """
    views, size = check_int(views, "views", 1, 1000), check_int(size, "size", 1, 2048)
    made = []
    for number in range(views):
        azimuth, height = 2.399963 * number, 0.1 + 0.7 * ((number * 0.7548777 + 0.5) % 1)
        flat = np.sqrt(1 - height**2)
        back = np.array([flat * np.cos(azimuth), flat * np.sin(azimuth), height])
        pose = np.column_stack([look_at(back, np.array([0, 0, 1.0])), 4 * back])
        camera = Camera(size, size, np.array([1.5, 1.5, 0.5, 0.5]) * size, pose)
        made.append(View(camera, _trace(camera), f"generated view {number}"))
    return train_test_split(made)
