"""Tells which convention a file's poses follow, by a plane sweep over a few of its images."""

import functools
import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from scipy.ndimage import uniform_filter

from ..plane_sweep import Thumbnail, photometric_errors, thumbnail
from ..views import Scene, View

_FLIP = np.array([1, -1, -1, 1])
_CONVENTIONS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "in OpenCV's axes (y down, z forward)": lambda pose: pose * _FLIP,
    "world-to-camera matrices in OpenCV's axes": lambda pose: np.linalg.inv(pose) * _FLIP,
    "world-to-camera matrices": np.linalg.inv,
}
_MIN_VIEWS, _REFERENCE_VIEWS, _PLANES, _WINDOW = 6, 5, 40, 5
_MAX_COST_RATIO = 0.8
_MIN_SUSPECT_COST = 0.25


def _cost(
    views: Sequence[View],
    small: Callable[[View], Thumbnail],
    convert: Callable[[np.ndarray], np.ndarray],
) -> float:
    """The photometric error at each patch's best depth, as a share of that of chance matches."""
    poses = [convert(view.camera.pose) for view in views]
    positions = np.array([pose[:3, 3] for pose in poses])
    spread = np.median(np.linalg.norm(positions - np.median(positions, axis=0), axis=1)) or 1
    disparities = np.append(0, np.geomspace(0.05, 10, _PLANES)) / spread
    places = np.column_stack([positions / spread, [pose[:3, 2] for pose in poses]])

    # By rank of distance. A video's nearest frames would agree in any convention.
    ranks = [len(views) // 40, len(views) // 20 + 1, len(views) // 12 + 2]

    def posed(at: int) -> Thumbnail:
        camera, colors = small(views[at])
        return replace(camera, pose=poses[at]), colors

    best = by_chance = 1e-9
    for at in range(0, len(views), -(-len(views) // _REFERENCE_VIEWS)):
        order = np.linalg.norm(places - places[at], axis=1).argsort(kind="stable")
        own, errors = posed(at), []
        for partner in map(posed, order[order != at][ranks]):
            chance = abs(own[1][:, None] - partner[1][::41]).sum(axis=2).mean(axis=1)
            found = photometric_errors(own, partner, disparities)
            errors.append(np.where(np.isnan(found), chance, found))
            by_chance += chance.sum() / len(ranks)
        volume = np.mean(errors, axis=0).reshape(-1, own[0].height, own[0].width)
        best += uniform_filter(volume, (1, _WINDOW, _WINDOW)).min(axis=0).sum()
    return best / by_chance


def with_opengl_poses(scene: Scene) -> Scene:
    """Convert the poses to OpenGL's convention, if the images agree far better in another."""
    if len(scene.train) < _MIN_VIEWS:
        return scene
    cost = functools.partial(_cost, scene.train, functools.cache(thumbnail))
    if (as_given := cost(lambda pose: pose)) < _MIN_SUSPECT_COST:
        return scene
    costs = {name: cost(convert) for name, convert in _CONVENTIONS.items()}
    name = min(costs, key=costs.__getitem__)
    if not costs[name] < _MAX_COST_RATIO * as_given:
        return scene
    warnings.warn(
        f"the pictures show that the poses are {name}, so they are converted to camera-to-world "
        "matrices in OpenGL's axes (y up, z back), which cameras to render must follow too",
        stacklevel=3,
    )

    def converted(views: Sequence[View]) -> list[View]:
        poses = (_CONVENTIONS[name](view.camera.pose) for view in views)
        cameras = (replace(v.camera, pose=pose) for v, pose in zip(views, poses, strict=True))
        return [replace(v, camera=camera) for v, camera in zip(views, cameras, strict=True)]

    return replace(scene, train=converted(scene.train), test=converted(scene.test))
