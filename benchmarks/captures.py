"""Scenes whose depth or exposure is known, and a field's error on them."""

from dataclasses import replace

import numpy as np
from scipy.ndimage import binary_erosion, map_coordinates

from smalti import nerf
from smalti.nerf.scene import generated
from smalti.nerf.scene.layout import look_at
from smalti.nerf.scene.views import train_test_split

_WALL_X = -2.0
_PATTERN = np.random.default_rng(0).random((3, 32, 32))


def _rays(camera):
    """The direction through each pixel, scaled to a z-depth of 1."""
    places = np.dstack(np.mgrid[: camera.height, : camera.width][::-1]) + 0.5
    slopes = (places - camera.intrinsics[2:]) / camera.intrinsics[:2] * (1, -1)
    return np.dstack([slopes, -np.ones(slopes.shape[:2])]) @ camera.pose[:3, :3].T


def _wall_depth(camera):
    return (_WALL_X - camera.position[0]) / _rays(camera)[..., 0]


def forward_scene(views=20, size=96):
    """The generated scene's balls before a patterned wall, from cameras that all look one way."""
    axes, made = look_at(np.eye(3)[0], np.eye(3)[2]), []
    for y, z in np.random.default_rng(0).uniform(-0.5, 0.5, (views, 2)):
        pose = np.column_stack([axes, (4, y, z)])
        camera = nerf.Camera(size, size, np.array([1.5, 1.5, 0.5, 0.5]) * size, pose)
        on_wall = camera.position + _rays(camera) * _wall_depth(camera)[..., None]
        cells = 5 * on_wall.transpose(2, 0, 1)[1:]
        wall = np.dstack([map_coordinates(p, cells, order=1, mode="grid-wrap") for p in _PATTERN])
        balls = generated._trace(camera) / 255
        made.append(nerf.View(camera, wall + (balls[..., :3] - wall) * balls[..., 3:]))
    return train_test_split(made)


def true_depth_ratios(field, views):
    """Rendered over true depth, on the balls and any wall, a pixel away from their outlines."""
    ratios = []
    for view in views:
        camera, rays = view.camera, _rays(view.camera)
        squares, has_wall = (rays**2).sum(axis=2), view.pixels.shape[2] == 3
        layers = [_wall_depth(camera) if has_wall else np.full(squares.shape, 1e9)]
        for center, radius, *_ in generated._BALLS:
            offset = center - camera.position
            closest = rays @ offset / squares
            inside = closest**2 - (offset @ offset - radius**2) / squares
            layers.append(np.where(inside > 0, closest - np.sqrt(abs(inside)), np.inf))
        owners, shown = np.argmin(layers, axis=0), range(0 if has_wall else 1, len(layers))
        is_inner = np.any([binary_erosion(owners == at) for at in shown], axis=0)
        ratios.append((field.render(camera, depth=True)[1] / np.min(layers, axis=0))[is_inner])
    return np.concatenate(ratios)


def _is_held_out(points):
    """Half of the points, by their digits, so that all views agree."""
    return (abs(points.sum(axis=1)) * 1e6).astype(np.int64) % 2 == 1


def with_half_of_the_points(scene):
    train = [replace(view, points=view.points[~_is_held_out(view.points)]) for view in scene.train]
    return replace(scene, train=train)


def without_points(scene):
    """The scene with neither its points nor the depth bounds that came from them."""
    return replace(scene, train=[replace(v, points=None, depths=None) for v in scene.train])


def held_out_depth_ratios(field, scene):
    """Rendered over true depth, at the other half of the points, in each view that saw them."""
    ratios = []
    for view in (*scene.train, *scene.test):
        places, depths = view.camera.project(view.points[_is_held_out(view.points)])
        is_shown = np.isfinite(places[:, 0])
        columns, rows = places[is_shown].astype(int).T
        ratios.append(field.render(view.camera, depth=True)[1][rows, columns] / depths[is_shown])
    return np.concatenate(ratios)


def with_varied_exposure(scene, stops=0.5, seed=0):
    """The training views' light scaled by evenly spaced exposures, in a random order."""
    powers = np.random.default_rng(seed).permutation(np.linspace(-stops, stops, len(scene.train)))
    train = []
    for view, power in zip(scene.train, powers, strict=True):
        image = view.image
        light = np.where(image > 0.04045, ((image + 0.055) / 1.055) ** 2.4, image / 12.92)
        light = np.minimum(light * 2**power, 1)
        image = np.where(light > 0.0031308, 1.055 * light ** (1 / 2.4) - 0.055, 12.92 * light)
        train.append(replace(view, pixels=np.rint(255 * image).astype(np.uint8)))
    return replace(scene, train=train)
