"""Patch matching along epipolar lines, against its reference."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from smalti import nerf
from smalti.kernels.voxel.cpu.matching import match_patches
from smalti.nerf.scene.cameras import to_table
from smalti.nerf.scene.layout import look_at, normalize
from tests.reference import voxel as reference


@settings(max_examples=20)
@given(st.integers(0, 999), st.sampled_from([(2, 2), (20, 31)]), st.sampled_from([1, 255]))
def test_scores(seed, shape, contrast):
    rng = np.random.default_rng(seed)
    image, other = contrast * rng.random(shape, "f4"), contrast * rng.random((24, 30), "f4")
    axes = look_at(normalize(rng.normal((0, 0, 1), 0.1)), rng.normal((0, 1, 0), 0.3))
    pose = np.column_stack([axes, rng.normal(0, 0.3, 3)])
    camera = nerf.Camera(30, 24, (28, 30, 14, 13), pose, (-0.1, 0.02, 0.01, -0.01))
    places, disparities = rng.random((6, 2)) * shape[::-1], np.linspace(0.01, 2, 9, dtype="f4")
    directions = rng.normal((0, 0, -1), 0.1, (6, 1, 3)) + np.diag([0.03, -0.03, 0])[[2, 0, 1]]
    directions, scores = normalize(directions).astype("f4"), np.zeros((6, 9), "f4")
    row = np.append(to_table([camera])[0], 0).astype("f4")
    match_patches(image, places, directions, other, row, -camera.position, disparities, scores)
    lens = camera.intrinsics, camera.pose, camera.distortion
    expected = [
        [reference.patch_score(image, place, rays / d, other, lens) for d in disparities]
        for place, rays in zip(places, directions, strict=True)
    ]
    assert np.count_nonzero(expected) > 5
    assert_allclose(scores, expected, atol=2e-3)
