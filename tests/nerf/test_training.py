import copy
import signal
from dataclasses import replace

import numpy as np
import pytest
import skimage.data
import torch
from numpy.testing import assert_array_equal

from smalti import nerf
from smalti.files.write.saving import read_arrays, write_arrays
from smalti.nerf.evaluation import psnr
from smalti.nerf.models import tiny
from smalti.nerf.models.field import KIND, VERSION
from smalti.nerf.models.protocol import Runtime
from smalti.nerf.models.voxel import model as voxel
from smalti.nerf.models.voxel import numba_renderer
from smalti.nerf.scene import generated
from smalti.nerf.scene.geometry import SceneGeometry


@pytest.fixture(scope="module")
def scene():
    return nerf.generated_scene(views=32, size=40)


@pytest.fixture(scope="module")
def field(scene):
    return nerf.fit(scene, steps=220)


@pytest.fixture(scope="module")
def small():
    return nerf.generated_scene(views=9, size=10)


def score(field, scene):
    return np.mean([psnr(field.render(view.camera), view.image) for view in scene.test])


def rod(monkeypatch, size):
    """A thin object, and the score of a blank picture."""
    red = 0.8, 0.1, 0.1
    beads = [((0.3 * z, 0.1, z), 1.4 / size, red, red) for z in np.linspace(-0.8, 0.8, 2 * size)]
    monkeypatch.setattr(generated, "_BALLS", beads)
    scene = nerf.generated_scene(views=24, size=size)
    return scene, np.mean([psnr(1, view.image) for view in scene.test])


def test_new_views_and_their_depth(field, scene):
    assert all(s.psnr > 26 and s.ssim > 0.93 for s in nerf.evaluate(field, scene.test))
    image, depth = field.render(scene.test[0].camera.resized(300, 300), depth=True)
    assert image.shape == (300, 300, 3) and image.min() >= 0 and image.max() <= 1
    assert depth[0, 0] == 0 and image[0, 0].tolist() == [1, 1, 1]
    assert depth[143, 150] == pytest.approx(4 - 0.55, abs=0.12)


def test_a_painted_background_is_kept(scene):
    def on_black(view):
        return replace(view, pixels=view.pixels[..., :3] / 255 * (view.pixels[..., 3:] / 255))

    dark = nerf.Scene(*(map(on_black, views) for views in (scene.train, scene.test)))
    field = nerf.fit(dark, steps=150)
    assert field.background.tolist() == [0, 0, 0] and score(field, dark) > 25


@pytest.mark.parametrize(
    ("name", "least"), [("lego_100", 29), ("fox", 22), ("fern", 22), ("colmap_small", 18)]
)
def test_real_scenes(data_set, name, least):
    scene = nerf.load_scene(data_set(f"nerf/{name}"))
    assert score(nerf.fit(scene, steps=250), scene) > least


def test_the_field_depends_on_the_seed_and_the_training_views_alone(field, scene):
    camera = scene.test[0].camera
    again = nerf.fit(nerf.Scene(scene.train), steps=220, workers=3)
    assert_array_equal(again.render(camera, workers=1), field.render(camera))
    assert not np.array_equal(*(nerf.fit(scene, steps=2, seed=s).render(camera) for s in (0, 1)))


@pytest.mark.parametrize(("model", "steps", "stop"), [("voxel", 110, 83), ("tiny", 6, 3)])
def test_a_resumed_fit_equals_an_unbroken_one(small, tmp_path, model, steps, stop):
    taken, options = [], {"model": model, "steps": steps, "checkpoint": tmp_path / "field.npz"}

    def interrupt(progress):
        taken.append(progress.steps)
        if progress.steps == stop:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        nerf.fit(small, callback=interrupt, **options)
    resumed, camera = nerf.fit(small, callback=interrupt, **options), small.test[0].camera
    assert taken == list(range(1, steps + 1))
    expected = nerf.fit(small, model=model, steps=steps).render(camera)
    for field in (resumed, nerf.load_field(tmp_path / "field.npz")):
        assert_array_equal(field.render(camera), expected)
        assert_array_equal(field.orbit(3)[1].pose, resumed.orbit(3)[1].pose)


@pytest.mark.usefixtures("ctrl_c")
def test_ctrl_c_within_a_step_saves_no_half_of_it(small, tmp_path, monkeypatch):
    path, camera = tmp_path / "field.npz", small.test[0].camera
    expected, update = nerf.fit(small, steps=4).render(camera), numba_renderer.update_planes

    def update_and_interrupt(*given):
        update(*given)
        monkeypatch.setattr(numba_renderer, "update_planes", update)
        signal.raise_signal(signal.SIGINT)

    def arm(_):
        monkeypatch.setattr(numba_renderer, "update_planes", update_and_interrupt)

    with pytest.raises(KeyboardInterrupt):
        nerf.fit(small, steps=4, checkpoint=path, callback=arm, workers=1)
    assert_array_equal(nerf.fit(small, steps=4, checkpoint=path).render(camera), expected)


def test_a_walk_along_a_wall_is_longer_than_the_wall_is_far():
    wall, views = skimage.data.astronaut()[60:204:4, ::2], []
    for left in range(0, 200, 8):
        pose = np.column_stack([np.eye(3), (left / 15, 0, 3)])
        views.append(nerf.View(nerf.Camera(48, 36, (45, 45, 24, 18), pose), wall[:, left:][:, :48]))
    scene = nerf.Scene([view for at, view in enumerate(views) if at % 8 != 4], views[4::8])
    field = nerf.fit(scene, steps=120)
    assert score(field, scene) > 20
    assert np.median(field.render(views[12].camera, depth=True)[1]) == pytest.approx(3, rel=0.25)


def test_another_fit_s_checkpoint_is_left_alone(scene, small, tmp_path):
    nerf.fit(small, steps=1, checkpoint=(path := tmp_path / "field.npz"))
    before = path.read_bytes()
    for given, options in ((scene, {}), (small, {"seed": 1}), (small, {"model": "tiny"})):
        with pytest.raises(ValueError, match="holds a fit of another"):
            nerf.fit(given, steps=2, checkpoint=path, **options)
    assert path.read_bytes() == before


@pytest.mark.parametrize(
    "damage",
    [
        {"shape": (900, 900, 900)},
        {"packed_values": np.zeros(30, np.uint8)},
        {"value_steps": np.ones(3)},
        {"value_steps": np.full(13, np.nan)},
        {"basis": np.zeros((2, 2, 2, 3, 9))},
        {"exposures": np.zeros((1, 2, 3))},
        {"spacing": 0},
        {"low": (0, np.inf, 0)},
        {"model": "x"},
        {"colour": [1.0]},
        {"shell": np.nan},
        {"cameras": np.zeros((1, 0))},
    ],
)
def test_a_damaged_field_never_reaches_a_kernel(field, tmp_path, damage):
    field.save(path := tmp_path / "field.npz")
    arrays = read_arrays(path, KIND, VERSION) | damage
    del arrays["version"], arrays["smalti_format"]
    write_arrays(path, KIND, VERSION, **arrays)
    with pytest.raises(ValueError, match="damaged"):
        nerf.load_field(path)


@pytest.mark.parametrize("seed", range(3))
def test_the_grid_keeps_a_thin_object(monkeypatch, seed):
    scene, blank = rod(monkeypatch, 96)
    assert score(nerf.fit(scene, steps=330, seed=seed), scene) > blank + 8


@pytest.mark.parametrize("seed", range(2))
def test_the_network_keeps_a_thin_object(monkeypatch, seed):
    scene, blank = rod(monkeypatch, 16)
    assert score(nerf.fit(scene, model="tiny", steps=140, seed=seed), scene) > blank + 4


def test_the_network_s_sparse_backward_pass_loses_nothing(small):
    field = nerf.fit(small, model="tiny", steps=80)
    assert [tuple(layer.shape) for layer in field._layers] == [
        (40, 256),
        *[(257, 256)] * 2,
        (257, 4),
    ]
    trainer = tiny.TinyTrainer(field, small.train, {})
    trainer.optimizer.zero_grad()
    generator = copy.deepcopy(trainer.generator)
    trainer.add_gradients(0, 1)
    ((_, _, starts, ends, encoded),) = field._chunks(trainer.cameras[0], 0, 100, generator)
    colors = field._composite(starts, ends, field._network(encoded))[0]
    loss = (colors - torch.from_numpy(small.train[0].image).flatten(0, 1)).square().sum()
    for layer, dense in zip(field._layers, torch.autograd.grad(loss, field._layers), strict=True):
        assert (layer.grad - dense).norm() < 1e-3 * dense.norm()


def test_an_empty_grid_and_a_lone_view(small, monkeypatch):
    monkeypatch.setattr(voxel, "_MIN_SHARE", np.inf)
    monkeypatch.setattr(voxel, "_MIN_PEAK", np.inf)
    field = nerf.fit(small, steps=160)
    assert len(field._renderer.grid.nodes) == 1
    image, depth = field.render(small.test[0].camera, depth=True)
    assert (image == 1).all() and (depth == 0).all()
    lone = nerf.Scene(small.test[:1], small.test[:1])
    field = nerf.fit(lone, steps=60)
    assert score(field, lone) > 25 and np.isfinite(field.render(field.orbit(2)[1])).all()


@pytest.mark.parametrize("module", [tiny])
@pytest.mark.parametrize("device", ["meta", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_a_step_never_waits_for_the_device(small, module, device, monkeypatch):
    """Meta tensors hold no values, so reading one, or a shape that depends on one, fails."""
    if device == "meta":
        monkeypatch.setattr("smalti.nerf.primitives._compile._eager_devices", {"meta"})
        monkeypatch.setattr(torch, "Generator", lambda _, made=torch.Generator: made())
    trainer = module.make_trainer(
        SceneGeometry.of(small.train), small.train, {}, 0, Runtime(device)
    )
    trainer.step(0, 0, 0)
    if device == "meta":
        with pytest.raises(NotImplementedError, match="meta"):
            trainer.arrays()
        return
    torch.cuda.set_sync_debug_mode("error")
    try:
        trainer.step(1, 0, 1)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert np.isfinite(trainer.field.render(small.test[0].camera)).all()


@pytest.mark.parametrize(
    "options",
    [
        {"seconds": 1, "steps": 1},
        {"seconds": np.nan},
        {"steps": 0},
        {"model": "big"},
        {"device": "cuda:99"},
        {"checkpoint": "a.pt"},
    ],
)
def test_wrong_options_are_named(small, options):
    with pytest.raises(ValueError, match=next(iter(options))):
        nerf.fit(small, **options)


def test_a_budget_in_seconds_ends_the_fit(small):
    seen = []
    nerf.fit(small, seconds=0.2, callback=seen.append)
    assert seen[-2].seconds < 0.2 <= seen[-1].seconds and seen[-1].share == 1


@pytest.mark.parametrize("model", ["voxel", "tiny"])
def test_masked_pixels_are_not_fitted(scene, model):
    mask, camera = np.arange(1600).reshape(40, 40) // 80 != 10, scene.test[0].camera.resized(9, 9)

    def rendered(shade, mask):
        painted = [view.pixels.copy() for view in scene.train]
        for pixels in painted:
            pixels[20:22, 15:25] = shade, shade, shade, 255
        views = [replace(v, pixels=p, mask=mask) for v, p in zip(scene.train, painted, strict=True)]
        return nerf.fit(nerf.Scene(views), model=model, steps=2).render(camera)

    assert_array_equal(rendered(0, mask), rendered(200, mask))
    assert not np.array_equal(rendered(0, None), rendered(200, None))
