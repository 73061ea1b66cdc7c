"""The occupancy grid, the ray batcher, and the example that trains with them."""

import dataclasses
import runpy
from pathlib import Path

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

from smalti import nerf
from tests.reference import nerf as reference

CUBE = [-1, -1, -1, 1, 1, 1]
DEVICES = pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])


def along_z(count=1, device="cpu"):
    return torch.tensor([[[0.1, 0.1, -3]], [[0, 0, 1]]], device=device).repeat(1, count, 1)


@DEVICES
def test_the_grid_finds_a_block_and_follows_it(device):
    grid = nerf.OccGridEstimator(CUBE, (4, 8, 2), levels=2).to(device)
    grid.update_every_n_steps(1, None)
    assert grid.binaries.all()
    grid.update_every_n_steps(
        0, lambda points: (points[:, :1] > 0.5).float() * (points[:, 1:2] > 0)
    )
    expected = torch.zeros_like(grid.binaries)
    expected[0, 3:, 4:] = expected[1, 3:, 4:] = True
    expected[1, 2, 4:] = grid.binaries[1, 2, 4:]  # half inside
    assert torch.equal(grid.binaries, expected)

    for step in range(256, 400):
        grid.update_every_n_steps(step, lambda p: (p[:, 2] < 0).float(), n=1, ema_decay=0.5)
    assert grid.binaries[..., 0].all() and not grid.binaries[..., 1].any()
    restored = nerf.OccGridEstimator(CUBE, (4, 8, 2), levels=2)
    restored.load_state_dict(grid.state_dict())
    assert torch.equal(restored.binaries, grid.binaries.cpu())


@pytest.mark.parametrize("opacity", [0, 1e-3 / 3, np.nan, np.inf])
def test_a_uniform_field_is_not_given_up(opacity):
    grid = nerf.OccGridEstimator(CUBE, 11)
    grid.update_every_n_steps(0, lambda points: torch.full((len(points),), float(opacity)))
    assert grid.binaries.all() and grid.occs.isfinite().all()


@DEVICES
def test_an_empty_grid_renders_the_background(device):
    grid = nerf.OccGridEstimator(CUBE, 2).to(device)
    grid.binaries[:] = False
    rays, starts, ends = grid.sampling(*along_z(2, device), sigma_fn=lambda *_: 1 / 0)
    color = torch.ones(3, device=device, requires_grad=True)
    samples = starts, ends, starts * color[0], starts[:, None] * color
    result = nerf.quadrature(*samples, ray_indices=rays, n_rays=2, render_bkgd=color / 2)
    assert result.colors.tolist() == [[0.5] * 3] * 2 and not result.depths.any()
    result.colors.sum().backward()
    assert color.grad.tolist() == [1, 1, 1]


@DEVICES
def test_hidden_and_clear_samples_are_dropped(device):
    grid, rays = nerf.OccGridEstimator(CUBE, 2).to(device), along_z(1, device)
    grid.occs += 1
    options = {"render_step_size": 0.25, "sigma_fn": lambda starts, *_: 20.0 * (starts > 2.6)}
    assert grid.sampling(*rays, **options)[1].tolist() == [2, 2.25, 2.5, 2.75, 3]
    assert grid.sampling(*rays, **options, alpha_thre=0.1)[1].tolist() == [2.75, 3]


def test_stratified_steps_keep_within_each_ray_s_bounds():
    grid, bounds = nerf.OccGridEstimator(CUBE, 2), torch.full((2000,), 2.5)
    options = {"render_step_size": 0.25, "stratified": True, "t_min": bounds, "t_max": bounds + 1}
    (_, starts, ends), again = (
        grid.sampling(*along_z(2000), **options, generator=torch.Generator().manual_seed(0))
        for _ in range(2)
    )
    assert torch.equal(starts, again[1])
    assert starts.min() >= 2.5 and (starts + ends).max() / 2 <= 3.5
    assert (starts[starts < 2.75] - 2.5).mean().item() == pytest.approx(0.125, abs=0.01)


def test_wrong_arguments_to_the_grid_are_named():
    for name, arguments in [
        ("roi_aabb", [[0, 0, 0, 1, 1, 0]]),
        ("roi_aabb", ["box"]),
        ("resolution", [CUBE, (4, 4)]),
        ("resolution", [CUBE, 2000]),
        ("levels", [CUBE, 4, 0]),
    ]:
        with pytest.raises(ValueError, match=name):
            nerf.OccGridEstimator(*arguments)
    grid = nerf.OccGridEstimator(CUBE, 2)
    with pytest.raises(ValueError, match="render_step_size is 1e-09"):
        grid.sampling(*along_z(), render_step_size=1e-9)
    with pytest.raises(ValueError, match="occ_eval_fn"):
        grid.update_every_n_steps(0, lambda points: points)
    grid.binaries = grid.binaries[:, :0]
    with pytest.raises(ValueError, match="binaries"):
        grid.sampling(*along_z())


@DEVICES
def test_drawn_rays_pass_through_their_pixels_and_miss_the_masked_ones(device):
    rng, views = np.random.default_rng(0), []
    for at, view in enumerate(nerf.generated_scene(views=4, size=4).train):
        camera = view.camera.resized(5 + at, 4)
        camera = dataclasses.replace(camera, distortion=[-0.1 * at, 0.02, 0, 0.003])
        mask = [None, np.zeros((4, 6)), rng.random((4, 7)) < 0.5][at]
        views.append(nerf.View(camera, rng.integers(0, 256, (4, 5 + at, 4), np.uint8), mask=mask))
    batcher = nerf.RayBatcher(nerf.Scene(views), device=device)
    batch = nerf.RayBatch(*(part.cpu().numpy() for part in batcher.sample(3000)))
    assert set(batch.view_indices) == {0, 2}
    for at in (0, 2):
        view, camera, is_own = views[at], views[at].camera, batch.view_indices == at
        lens = camera.intrinsics, camera.pose, camera.distortion
        places = reference.project((batch.rays_o + 4 * batch.rays_d)[is_own], *lens)
        assert_allclose(places % 1, 0.5, atol=1e-3)
        x, y = places.astype(int).T
        assert_allclose(batch.pixels[is_own], view.image[y, x], atol=1e-6)
        counts = np.bincount(y * camera.width + x, minlength=4 * camera.width)
        is_usable = np.ones(20, bool) if view.mask is None else view.mask.ravel()
        assert not counts[~is_usable].any() and counts[is_usable].min() > 50
        everywhere = batcher.rays_of(view)[1].cpu().numpy()
        assert_allclose(everywhere[y * camera.width + x], batch.rays_d[is_own], atol=1e-5)


def test_batches_repeat_for_a_seed_and_take_a_background():
    scene, black = nerf.generated_scene(views=16, size=16), torch.zeros(3)
    batcher = nerf.RayBatcher(scene, seed=3)
    plain, dark = batcher.sample(99), nerf.RayBatcher(scene, seed=3).sample(99, color_bkgd=black)
    assert_allclose(plain.pixels - dark.pixels, (1 - plain.alphas).expand(-1, 3), atol=1e-6)
    assert not torch.equal(batcher.sample(99).rays_d, plain.rays_d)
    assert (batcher.aabb.abs() > 1.1).all() and (batcher.aabb.abs() < 2).all()
    with pytest.raises(TypeError, match="scene must be a Scene"):
        nerf.RayBatcher(scene.train)


@DEVICES
def test_the_triplane_example_learns_and_skips_most_of_the_box(device):
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples/triplane.py"))
    scene = nerf.generated_scene(views=24, size=32)
    model = example["Model"](scene, device=device)
    for _ in range(60):
        model.train_step()
    assert model.psnr(scene.test) > 19 and model.grid.binaries.float().mean() < 0.15
