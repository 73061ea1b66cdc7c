"""Exposures, the color basis, and the packing of a saved field."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from benchmarks import captures
from smalti import nerf
from smalti.kernels.voxel.spec import MAX_VALUE, VALUE_LANES
from smalti.nerf.evaluation import psnr
from smalti.nerf.models.voxel import color_basis
from smalti.nerf.models.voxel.exposure import NEUTRAL, Exposures
from smalti.nerf.models.voxel.packing import pack_values, unpack_values
from smalti.nerf.scene.geometry import SceneGeometry


def score(field, scene):
    return np.mean([psnr(field.render(view.camera), view.image) for view in scene.test])


def test_exposure_and_white_balance_are_learned():
    scene = captures.forward_scene(size=48)
    gains = np.exp(np.random.default_rng(0).uniform(-0.2, 0.2, (len(scene.train), 3)))
    gains /= np.exp(np.log(gains).mean(axis=0))
    pairs = zip(scene.train, gains, strict=True)
    varied = [replace(view, pixels=(view.pixels * gain).clip(0, 1)) for view, gain in pairs]
    field = nerf.fit(nerf.Scene(varied), steps=220)
    learned = field._exposures.values
    assert_allclose(learned[:, 0] + 2 * learned[:, 1], gains, atol=0.07)
    assert score(field, scene) > score(nerf.fit(scene, steps=220), scene) - 1


def test_a_new_view_takes_after_its_neighbors_only_where_that_predicts():
    views = nerf.generated_scene(views=80, size=1).train
    cameras = SceneGeometry.of(views).space.table([view.camera for view in views])
    drift = np.array([view.camera.forward[0] for view in views])[:, None] * (0.1, 0, -0.1)
    jumps = np.random.default_rng(0).uniform(-0.2, 0.2, (len(views), 1))
    values = np.tile(NEUTRAL, (len(views), 1, 1))
    values[:, 0] += drift + jumps - jumps[1:].mean()
    exposures = Exposures(cameras[1:], values[1:])
    assert abs(drift[0, 0]) > 0.05
    assert_allclose(exposures.at(cameras[:1]), [1 + drift[0], np.zeros(3)], atol=0.02)


def test_the_basis_descends_its_gradient_and_keeps_each_channel_s_own_logit():
    basis, wanted = color_basis.initial_basis(), color_basis.linear_basis()
    moments = color_basis.new_moments()
    for _ in range(150):
        basis = color_basis.adam_step(basis, (basis - wanted + 0.2).astype("f4"), moments, 0.03)
    assert abs(color_basis.view_terms(basis - wanted + 0.2)).mean() < 0.05
    assert (basis[..., :4] == np.eye(3, 4)).all()


@settings(max_examples=30)
@given(st.integers(0, 999), st.sampled_from([1, 50]), st.sampled_from([0, 1, 1e4]))
def test_packing_loses_half_a_step_at_most(seed, rows, size):
    values = np.random.default_rng(seed).normal(0, 12, (rows, 16)).clip(-MAX_VALUE, MAX_VALUE)
    packed, unpacked = pack_values(values.astype("f4"), np.full(16, size)), np.zeros((rows, 16))
    unpack_values(packed, unpacked)
    errors = abs(unpacked - values)[:, VALUE_LANES]
    assert (errors <= 0.51 * packed["value_steps"]).all() and errors.max() < 0.05


def test_a_saved_field_is_small_and_looks_the_same(tmp_path):
    scene = nerf.generated_scene(views=32, size=48)
    checkpoint, path = tmp_path / "checkpoint.npz", tmp_path / "field.npz"
    field = nerf.fit(scene, steps=200, checkpoint=checkpoint)
    field.save(path)
    assert path.stat().st_size < checkpoint.stat().st_size / 8
    assert score(nerf.load_field(path), scene) == pytest.approx(score(field, scene), abs=0.05)
    with pytest.raises(ValueError, match="not a checkpoint"):
        nerf.fit(scene, steps=300, checkpoint=path)
