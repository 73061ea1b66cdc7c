"""The end of a fit adds the training views' residuals, and has gaps filled."""

import copy
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from smalti import nerf
from smalti.nerf.evaluation import psnr
from smalti.nerf.models.gaps import fill_gaps
from smalti.nerf.models.voxel import model, schedule
from smalti.nerf.scene.views import train_test_split
from tests.nerf.capture.room import camera_at, photograph

STEPS = 110


@pytest.fixture(scope="module", autouse=True)
def early_finish_on_a_coarse_grid():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(schedule, "_FINISHED_RAYS", 100_000)
        patch.setattr(model, "_MAX_CELLS", 60_000)
        yield


@pytest.fixture(scope="module")
def room():
    azimuths = 0.08 * np.array([3.5, *range(7)])
    return train_test_split([nerf.View(camera_at(a), photograph(a)[0]) for a in azimuths])


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    return tmp_path_factory.mktemp("fit") / "checkpoint.npz"


@pytest.fixture(scope="module")
def field(room, checkpoint):
    return nerf.fit(room, steps=STEPS, checkpoint=checkpoint)


def grid_alone(field):
    plain = copy.copy(field)
    plain._residuals, plain._fills_gaps = None, False
    return plain


def test_residuals_sharpen_a_new_view_and_leave_its_depth(room, field):
    (view,) = room.test
    (sharp, depth), (soft, same) = (
        f.render(view.camera, depth=True) for f in (field, grid_alone(field))
    )
    assert psnr(sharp, view.image) > psnr(soft, view.image) + 1
    assert_array_equal(depth, same)


def test_saved_fields_keep_them(room, field, checkpoint, tmp_path):
    camera = camera_at(0.2, turn=0.5)
    expected = field.render(camera, workers=1)
    assert_array_equal(nerf.load_field(checkpoint).render(camera, workers=2), expected)
    field.save(path := tmp_path / "field.npz")
    assert psnr(nerf.load_field(path).render(camera), expected) > 40
    with np.load(path) as archive:
        arrays = dict(archive)
    np.savez(path, **arrays | {"residual_files": 0 * arrays["residual_files"]})
    with pytest.raises(ValueError, match="damaged"):
        nerf.load_field(path).render(camera)


def test_a_fit_that_was_stopped_while_finishing_finishes(room, field, tmp_path, monkeypatch):
    def stop(*_):
        raise KeyboardInterrupt

    options = {"steps": STEPS, "checkpoint": tmp_path / "checkpoint.npz"}
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(model, "encode_residual", stop)
        nerf.fit(room, **options)
    nerf.fit(room, **options)
    camera = room.test[0].camera
    assert_array_equal(nerf.load_field(options["checkpoint"]).render(camera), field.render(camera))


def test_a_passer_by_and_masked_pixels_are_not_transferred(room, field):
    view, patch = room.train[3], np.s_[40:80, 60:100]
    pixels, mask = view.pixels.copy(), np.ones(view.pixels.shape[:2], bool)
    pixels[patch], mask[patch] = (0, 255, 255), False
    clean = grid_alone(field).render(view.camera)
    for changed in (replace(view, pixels=pixels), replace(view, pixels=pixels, mask=mask)):
        other = grid_alone(field)
        other._residuals = model.Residuals(
            field._exposures.cameras[3:4], [field._residual(changed, 3)]
        )
        assert abs(other.render(view.camera) - clean)[48:72, 68:92].mean() < 0.01


def test_what_no_view_saw_is_filled_unless_alpha_is_asked_for(field):
    camera = camera_at(0.2, turn=0.7)
    is_gap = field.render(camera, alpha=True)[..., 3] < 0.01
    assert is_gap.mean() > 0.05
    assert abs(grid_alone(field).render(camera)[is_gap] - field.background).max() < 0.02
    assert abs(field.render(camera)[is_gap] - field.background).max() > 0.05


def test_a_gap_takes_the_color_around_it():
    image, opacity = np.zeros((40, 90, 3), "f4"), np.ones((40, 90), "f4")
    image[:, :45, 0] = image[:, 45:, 2] = 1
    expected, gray = image.copy(), np.full(3, 0.5)
    for gap in (np.s_[15:25, 10:20], np.s_[:6, 80:]):
        image[gap], opacity[gap] = gray, 0
    fill_gaps(image, opacity, gray)
    assert_allclose(image, expected, atol=0.05)
    fill_gaps(empty := np.full((1, 5, 3), 0.5, "f4"), np.zeros((1, 5), "f4"), gray)
    assert_allclose(empty, 0.5)


def test_a_gap_with_a_soft_edge_leaves_no_outline():
    opacity, gray = np.tile(np.linspace(-1, 2, 90, dtype="f4").clip(0, 1), (40, 1)), np.full(3, 0.5)
    black_on_gray = np.repeat(0.5 * (1 - opacity[..., None]), 3, axis=2)
    fill_gaps(black_on_gray, opacity, gray)
    assert black_on_gray.max() < 0.01
