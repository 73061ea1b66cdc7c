"""Tells a sound reconstruction from one that has collapsed, which COLMAP returns all the same."""

import itertools
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

MIN_PICTURES, MIN_MATCHES = 3, 15
_MIN_PARALLAX = np.radians(2)
_MIN_EXPLAINED, _WELL_EXPLAINED = 0.5, 0.85  # shares of the verified matches


class Candidate(NamedTuple):
    """A `pycolmap.Reconstruction` that can be used."""

    model: Any
    matches: int  # the verified matches whose two features are of one of its points
    is_good: bool  # those are most of the matches of its pictures, so no better one is sought


def _parallax(model: Any) -> float:
    """The median angle under which a point sees the cameras that see it."""
    centers = {at: model.images[at].projection_center() for at in model.reg_image_ids()}
    angles = [0.0]
    for point in itertools.islice(model.points3D.values(), 2000):
        rays = np.array([centers[seen.image_id] for seen in point.track.elements]) - point.xyz
        rays /= np.linalg.norm(rays, axis=1, keepdims=True)
        angles.append(np.arccos((rays @ rays.T).min().clip(-1, 1)))
    return float(np.median(angles))


def assess(model: Any, matches: Mapping[tuple[int, int], np.ndarray]) -> Candidate | None:
    """Drop the pictures that hang on too few points, and judge the rest by the verified matches.

    `matches` holds the (n, 2) indices of features, for each pair of image ids.
    """
    for image in map(model.image, model.reg_image_ids()):
        if image.num_points3D < MIN_MATCHES:
            model.deregister_frame(image.frame_id)
    if model.num_reg_images() < MIN_PICTURES or _parallax(model) < _MIN_PARALLAX:
        return None
    points = {
        at: np.array([p.point3D_id if p.has_point3D() else -1 for p in model.images[at].points2D])
        for at in model.reg_image_ids()
    }
    explained = within = touching = 0
    for (first, second), indices in matches.items():
        touching += len(indices) * (first in points or second in points)
        if first in points and second in points and len(indices):
            ones, others = points[first][indices[:, 0]], points[second][indices[:, 1]]
            explained += int(((ones == others) & (ones >= 0)).sum())
            within += len(indices)
    if explained < _MIN_EXPLAINED * within:
        return None
    return Candidate(model, explained, explained >= _WELL_EXPLAINED * touching)
