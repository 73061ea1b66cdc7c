"""Measures a mesh against the true surface of the generated scene's balls."""

import numpy as np
from scipy.spatial import KDTree

from smalti.nerf.scene.generated import _BALLS

CENTERS, RADII = (np.array([ball[part] for ball in _BALLS]) for part in (0, 1))


def pixel_width(scene):
    """A training pixel's width at the scene's center."""
    camera = scene.train[0].camera
    return np.linalg.norm(camera.position) / camera.intrinsics[0]


def signed_distances(points):
    """To each ball, negative inside it."""
    return np.linalg.norm(points[:, None] - CENTERS, axis=2) - RADII


def distances_to_surface(mesh):
    """Each triangle's distance from the balls, and its area."""
    a, b, c = mesh.vertices[mesh.faces.T]
    areas = np.linalg.norm(np.cross(b - a, c - a), axis=1) / 2
    return abs(signed_distances((a + b + c) / 3).min(axis=1)), areas


def coverage(mesh, scene, tolerance):
    """The share of the surface that at least three training views see, that is near the mesh."""
    random = np.random.default_rng(0)
    balls = random.choice(len(RADII), 5000, p=RADII**2 / (RADII**2).sum())
    normals = random.normal(size=(len(balls), 3))
    normals /= np.linalg.norm(normals, axis=1, keepdims=True)
    points, views = CENTERS[balls] + 1.0001 * RADII[balls, None] * normals, 0
    for view in scene.train:
        rays = view.camera.position - points
        rays /= np.linalg.norm(rays, axis=1, keepdims=True)
        along = ((CENTERS - points[:, None]) * rays[:, None]).sum(axis=2).clip(0)
        nearest = points[:, None] + along[..., None] * rays[:, None]
        views += (np.linalg.norm(nearest - CENTERS, axis=2) > RADII).all(axis=1)
    samples = np.concatenate([mesh.vertices, mesh.vertices[mesh.faces].mean(axis=1)])
    return np.mean(KDTree(samples).query(points[views >= 3])[0] < tolerance)
