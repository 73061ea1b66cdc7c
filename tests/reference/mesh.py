"""Rasterizing and sampling, a pixel and a point at a time."""

import numpy as np
from scipy.ndimage import map_coordinates

from tests.reference.nerf import project


def rasterize(places, faces, shape):
    """Each pixel's nearest face, its depth, and the corners' weights."""
    nearest, depths, weights = np.full(shape, -1), np.full(shape, np.inf), np.zeros((*shape, 3))
    for number, corners in enumerate(places[faces].astype(float)):
        matrix = np.vstack([corners[:, :2].T, np.ones(3)])
        if corners[:, 2].min() <= 0 or abs(np.linalg.det(matrix)) < 1e-9:
            continue
        for row, column in np.ndindex(shape):
            flat = np.linalg.solve(matrix, (column + 0.5, row + 0.5, 1))
            if (
                flat.min() >= 0
                and (depth := 1 / (flat / corners[:, 2]).sum()) < depths[row, column]
            ):
                nearest[row, column], depths[row, column] = number, depth
                weights[row, column] = flat / corners[:, 2] * depth
    return nearest, depths, weights


def bilinear(image, place):
    return map_coordinates(image, place[::-1, None] - 0.5, order=1, mode="nearest")[0]


def bicubic(image, place):
    """Catmull and Rom's spline, along each axis in turn."""
    basis = np.array([[0, 2, 0, 0], [-1, 0, 1, 0], [2, -5, 4, -1], [-1, 3, -3, 1]]) / 2
    for coordinate in place[::-1]:
        whole, part = divmod(coordinate - 0.5, 1)
        taps = image.take(int(whole) + np.arange(-1, 3), axis=0, mode="clip")
        image = np.tensordot(part ** np.arange(4) @ basis, taps, 1)
    return image


def look(lens, depths, confidence, unit, point, normal):
    """A point's place in the image, and its weight."""
    intrinsics, pose, _ = lens
    back, place = pose[:3, 3] - point, project(point[None], *lens)[0]
    cosine, depth = back @ normal / np.linalg.norm(back), back @ pose[:3, 2]
    if cosine <= 0.1 or depth <= 0 or (place < 0).any() or (place >= depths.shape[::-1]).any():
        return place, 0
    pixel = depth / intrinsics[0]
    if depth > depths[int(place[1]), int(place[0])] + 2 * pixel / cosine:
        return place, 0
    return place, bilinear(confidence, place) * (cosine - 0.1) * (unit / pixel) ** 2


def color_sums(sight, image, point, normal):
    place, weight = look(*sight, point, normal)
    return weight * np.append(bicubic(image, place)[:3], 1)


def sweep_sums(sight, image, point, normal, offsets):
    place, weight = look(*sight, point, normal)
    end = project((point + offsets[-1] * normal)[None], *sight[0])[0]
    values = np.array([bilinear(image, place + (end - place) * s) for s in offsets / offsets[-1]])
    return weight * np.column_stack([values**0, values, values**2, weight * values**2])
