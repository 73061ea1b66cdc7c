"""Warping a residual, against its reference."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from smalti import nerf
from smalti.kernels.voxel.cpu.transfer import MARGIN, add_residual
from smalti.nerf.scene.cameras import to_table
from smalti.nerf.scene.layout import look_at, normalize
from tests.reference import voxel as reference


@settings(max_examples=20)
@given(st.integers(0, 999), st.sampled_from([(1, 1), (9, 14)]))
def test_sums(seed, shape):
    rng, (height, width) = np.random.default_rng(seed), shape
    image = rng.integers((0, 0, 0, 110), (256, 256, 256, 140), (*shape, 4), np.uint8)
    pose = np.column_stack(
        [look_at(normalize(rng.normal((0, 0, 1), 0.1)), np.eye(3)[1]), (0, 0, 2)]
    )
    lens = width, height, width / 2, height / 2
    camera = nerf.Camera(width, height, lens, pose, (-0.1, 0.02, 0.01, -0.01))
    points = rng.normal(0, (0.7, 0.7, 0.1), (40, 3)).astype("f4")
    points[0] = 0, 0, 3  # behind the camera
    directions, sums = normalize(points - (0.3, 0, 2)).astype("f4"), np.ones((40, 4), "f4")
    padded = np.pad(image, [(MARGIN, MARGIN), (MARGIN, MARGIN), (0, 0)], "edge")
    row = np.append(to_table([camera])[0], 0).astype("f4")
    add_residual(padded, row, 1.0, 0.7, points, directions, sums)
    expected = reference.residual_sums(image, camera, 1.0, 0.7, points, directions)
    assert 10 < np.count_nonzero(expected[:, 3]) < 40
    assert_allclose(sums - 1, expected, atol=2e-3, rtol=1e-3)
