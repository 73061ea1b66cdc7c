"""Rasterizing and sampling, against their references."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from smalti import nerf
from smalti.kernels.mesh.raster import project, rasterize
from smalti.kernels.mesh.sampling import SWEEP_SUMS, Sight, add_colors, add_sweep
from smalti.nerf.mesh.photographs import camera_row
from smalti.nerf.scene.layout import look_at, normalize
from tests.reference import mesh as reference

SHAPES = st.sampled_from([(1, 1), (2, 7), (12, 9)])


@settings(max_examples=20)
@given(st.integers(0, 999), SHAPES)
def test_rasterize(tiny_pieces, seed, shape):
    rng = np.random.default_rng(seed)
    places = rng.uniform((-5, -5, -0.3), (14, 17, 3), (12, 3)).astype("f4")
    faces = np.unique(np.sort(rng.integers(12, size=(10, 3))), axis=0)
    found = rasterize(places, faces := rng.permuted(faces, axis=1), shape, workers=2)
    nearest, depths, weights = reference.rasterize(places, faces, shape)
    assert_array_equal(found.faces, nearest)
    assert_allclose(found.depths, depths, rtol=1e-5)
    assert_allclose(found.weights, weights, atol=1e-5)


def test_shared_edges_leave_no_crack_and_wild_corners_are_harmless():
    square = [(0, 0, 1), (9, 0, 1), (9, 9, 1), (0, 9, 1)]
    places = np.array([*square, (np.nan, 1, 0.5), (1e30, -1e30, 9), (np.inf, 0, 0.5)])
    faces = np.array([(0, 1, 2), (0, 2, 3), (0, 2, 4), (0, 2, 5), (0, 2, 6)])
    assert set(rasterize(places, faces, (9, 9), workers=1).faces.flat) == {0, 1}


@settings(max_examples=20)
@given(st.integers(0, 999), SHAPES)
def test_sampling(tiny_pieces, seed, shape):
    rng, (height, width) = np.random.default_rng(seed), shape
    back = normalize(rng.normal(size=3))
    pose = np.column_stack([look_at(back, rng.normal(size=3)), 4 * back])
    intrinsics = 4 * width, 4 * height, width / 2, height / 2
    camera = nerf.Camera(width, height, intrinsics, pose, (-0.1, 0.02, 0.01, -0.01))
    points = rng.normal(0, 0.3, (40, 3)).astype("f4")
    normals = normalize(rng.normal(back, 0.8, (40, 3))).astype("f4")
    maps = rng.uniform(3, 5, shape).astype("f4"), rng.random(shape, "f4"), 1 / width
    sight = Sight(camera_row(camera), *maps)
    plain = (camera.intrinsics, camera.pose, camera.distortion), *maps
    image, offsets = rng.random((*shape, 4), "f4"), np.array([-0.2, 0, 0.1], "f4")
    colors, sweeps = np.ones((40, 4), "f4"), np.ones((40, 3, SWEEP_SUMS), "f4")
    add_colors(sight, image, points, normals, colors, workers=2)
    add_sweep(sight, image[..., 0], points, normals, offsets, sweeps, workers=2)
    pairs = list(zip(points, normals, strict=True))
    expected = [reference.color_sums(plain, image, *pair) for pair in pairs]
    assert np.count_nonzero(expected) > 20
    assert_allclose(colors - 1, expected, atol=1e-4)
    expected = [reference.sweep_sums(plain, image[..., 0], *pair, offsets) for pair in pairs]
    assert_allclose(sweeps - 1, expected, atol=1e-4)

    places, depths = camera.project(points)
    found, is_framed = project(sight.camera, points, workers=2), np.isfinite(places[:, 0])
    assert_allclose(found[is_framed], np.column_stack([places, depths])[is_framed], atol=1e-4)
    assert project(sight.camera, 5 * back[None], workers=1)[0, 2] == 0
