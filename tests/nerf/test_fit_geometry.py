"""Fitted fields have the right depth, with and without sparse points."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose

from benchmarks import captures
from smalti import nerf
from smalti.nerf.models.voxel.batches import training_set
from smalti.nerf.models.voxel.stereo import stereo_points
from smalti.nerf.scene import generated
from smalti.nerf.scene.geometry import SceneGeometry


@pytest.fixture(scope="module")
def forward():
    return captures.forward_scene(size=64)


@pytest.fixture(scope="module")
def balls():
    scene = nerf.generated_scene(views=32, size=48)
    return scene, nerf.fit(scene, steps=200)


def test_the_depth_of_a_lone_object(balls):
    scene, field = balls
    assert np.percentile(abs(captures.true_depth_ratios(field, scene.test) - 1), 95) < 0.05


def test_density_color_and_bounds(balls):
    field, rng = balls[1], np.random.default_rng(0)
    outward = rng.normal((0, 0, 3), 1, (50, 3))
    outward /= np.linalg.norm(outward, axis=1, keepdims=True)
    radii = np.linspace(0.35, 0.95, 61)
    densities = field.density((0, 0, 0.1) + outward[:, None] * radii[:, None])
    assert np.median(densities[:, radii < 0.6].sum(axis=1)) * 0.01 > 3
    assert densities[:, radii > 0.7].sum(axis=1).max() * 0.01 < 0.2
    red, _, blue = field.color((0, 0, 0.1) + 0.52 * outward).mean(axis=0)
    assert red > 0.7 and blue < 0.6
    assert field.density([9, 9, 9]) == 0 and field.color([9, 9, 9]).tolist() == [1, 1, 1]
    assert_allclose(field.bounds(), [[-0.83, -0.95, -0.55], [1.1, 0.98, 0.65]], atol=0.25)
    with pytest.raises(ValueError, match="points"):
        field.density([0, np.nan, 0])


def test_the_depth_of_a_forward_facing_capture(forward):
    field = nerf.fit(forward, steps=200)
    assert field._space.ndc_depth
    assert np.mean(abs(captures.true_depth_ratios(field, forward.test) - 1) > 0.1) < 0.05


def test_stereo_finds_points_on_the_surfaces(forward):
    points = np.concatenate(stereo_points(SceneGeometry.of(forward.train), forward.train, 2))
    misses = [abs(np.linalg.norm(points - c, axis=1) - r) for c, r, *_ in generated._BALLS]
    assert len(points) > 500
    assert np.mean(np.min([*misses, abs(points[:, 0] + 2)], axis=0) < 0.3) > 0.8


def test_points_place_a_blank_wall(forward):
    grid = np.mgrid[1:2, -1:1:30j, -1:1:30j].reshape(3, -1).T
    pixels = np.broadcast_to(np.linspace(0.46, 0.54, 64)[:, None, None], (64, 64, 3))

    def depth(points):
        views = [replace(v, pixels=pixels, depths=(1, 9), points=points) for v in forward.train]
        field = nerf.fit(nerf.Scene(views), steps=150)
        return np.median(field.render(forward.test[0].camera, depth=True)[1][24:40, 24:40])

    assert depth(grid) == pytest.approx(3, rel=0.1)
    assert depth(None) != pytest.approx(3, rel=0.3)


def test_points_that_no_fitted_pixel_shows_are_left_out(forward):
    view = forward.train[0]
    offsets = [(-4, 0, 0.5), (-4, 0, -0.5), (1, 0, 0), (-4, 9, 0), (0, 0, 0)]
    mask = np.broadcast_to(np.arange(64)[:, None] < 32, (64, 64))
    views = [replace(view, points=view.camera.position + offsets, mask=mask, depths=(1, 9))]
    assert training_set(SceneGeometry.of(views), views, 1).anchors.tolist() == [[0, 32, 20]]


@pytest.mark.parametrize("prepare", [captures.with_half_of_the_points, captures.without_points])
def test_real_scenes_have_the_depth_of_held_out_points(data_set, prepare):
    scene = nerf.load_scene(data_set("nerf/castle"), max_size=354)
    ratios = captures.held_out_depth_ratios(nerf.fit(prepare(scene), steps=400), scene)
    assert len(ratios) > 1000 and np.mean(abs(ratios - 1) > 0.1) < 0.1
