"""A training step's kernels, against the references and their autograd."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from smalti.kernels.voxel.cpu.draw import DRAWN_COLUMNS, draw_rays
from smalti.kernels.voxel.spec import RAY_COLUMNS, TARGET_COLUMNS, VIEW_LANES, LossWeights
from smalti.nerf.models.voxel import numba_renderer
from smalti.nerf.models.voxel.batches import RayBatch, new_draw, new_tallies
from smalti.nerf.models.voxel.grid import node_rows
from tests.kernels.voxel.settings import KINDS, USED, marched, random_training_set, setting
from tests.reference import voxel as reference
from tests.reference.nerf import project

LOSS_WEIGHTS = LossWeights(*np.float32([0.05, 0.02, 0.3, 0.2]))
SEEDS = st.integers(0, 2**32 - 1)


def drawn_rays(data, draw, ray_space, count, first=0):
    made = [np.zeros((count, n), np.float32) for n in (RAY_COLUMNS, TARGET_COLUMNS)]
    draw_rays(data, draw, ray_space, first, drawn := np.zeros((count, DRAWN_COLUMNS), "i4"), *made)
    return drawn, *made


def prepared(views, geometry, grid, seed, count, rates=0, tv_weights=0, moments=0, workers=1):
    """An optimizer, a batch for it, and the batch's pixels, rays and targets."""
    data, rows = random_training_set(views, geometry, seed), node_rows(len(grid.values))
    rows[:], data.ranges[1, 3] = moments, 0.1 * (seed % 2)
    renderer = numba_renderer.NumbaRenderer(grid, geometry.space)
    lanes = np.array([USED * rates, USED * tv_weights], np.float32)
    batch = RayBatch(count, new_draw(len(data.errors), seed), lanes, LOSS_WEIGHTS)
    optimizer = renderer.optimizer(rows, data, new_tallies(len(views)), workers)
    return optimizer, batch, drawn_rays(data, batch.draw, renderer.ray_space, count)


def autograd(grid, cells, space, rays, targets):
    """The loss's gradients for the values and for the basis."""
    values, basis = (torch.tensor(a).double().requires_grad_() for a in (grid.values, grid.basis))
    loss = 0 * (values.sum() + basis.sum())
    for ray, target in zip(rays, torch.tensor(targets).double(), strict=True):
        samples = marched(grid, cells, space, ray, target[7], torch, values, basis)
        loss = loss + reference.ray_loss(samples, float(ray[7]), target, *map(float, LOSS_WEIGHTS))
    loss.backward()
    return values.grad.numpy() * USED, basis.grad.numpy()


@settings(max_examples=20)
@given(st.sampled_from(KINDS), SEEDS, st.sampled_from([1, 3]), st.sampled_from([0, 1, 7]))
def test_drawing(kind, seed, zoom, anchors):
    views, geometry, _, _ = setting(kind, seed, masked=0.2, zoom=zoom)
    data, space = random_training_set(views, geometry, seed, anchors), geometry.space
    draw, sizes = new_draw(len(data.errors), seed), [(6 * zoom, 5 * zoom)] * len(views)
    made = drawn_rays(data, draw, space.for_rays(space.box), 40, first=9)
    for number, (drawn, ray, target) in enumerate(zip(*made, strict=True), 9):
        expected, weight = reference.draw(number, sizes, data.errors, data.anchors, *draw)
        assert_array_equal(drawn, expected)
        at, column, row, tile = drawn
        camera, pixel = views[at].camera, views[at].pixels[row, column] / 255
        ahead = camera.position + ray[None, 8:11] @ space.transform[:, :3]
        place = project(ahead, camera.intrinsics, camera.pose, camera.distortion)
        assert_allclose(place[0], (column + 0.5, row + 0.5), atol=1e-2)
        if not views[at].mask[row, column]:
            assert target[3] == ray[6] == ray[7] == 0
            continue
        assert target[3] == pytest.approx(weight, rel=1e-5)
        assert_allclose(target[:3], pixel[:3] * pixel[3] + target[4:7] * (1 - pixel[3]), atol=1e-6)
        assert_array_equal([target[8:11], target[12:15]], data.exposures[at])
        assert target[15] == (tile < 0)
        if tile < 0:
            assert target[11] in data.anchor_s[(data.anchors == drawn[:3]).all(axis=1)]


def test_rays_follow_the_error_and_their_weights_make_up_for_it():
    views, geometry, _, _ = setting("capture", 0, zoom=3)
    data, space = random_training_set(views, geometry, 0, anchors=0), geometry.space
    draw = new_draw(len(data.errors), 123_456_789)
    drawn, _, targets = drawn_rays(data, draw, space.for_rays(space.box), 600_000)
    assert np.corrcoef(np.bincount(drawn[:, 3]), data.errors)[0, 1] > 0.9
    weights = np.bincount(drawn[:, :3] @ (270, 1, 18), targets[:, 3], len(data.rgba))
    rows, columns = weights.reshape(-1, 18).mean(axis=1), weights.reshape(-1, 18).mean(axis=0)
    assert_allclose(np.append(rows, columns), weights.mean(), rtol=0.2)


@settings(max_examples=9)
@given(st.sampled_from(KINDS), SEEDS, st.sampled_from([0, 2]))
def test_the_backward_pass_and_the_update(kind, seed, density):
    views, geometry, grid, cells = setting(kind, seed, density=density, masked=0.1, zoom=2)
    moments = np.where(USED, 1e-2, 0.5) * np.random.default_rng(seed).uniform(1, 2, 16)
    optimizer, batch, made = prepared(views, geometry, grid, seed, 36, 0.1, 1e-3, moments)
    gradient, basis_gradient = autograd(grid, cells, geometry.space, *made[1:])
    before = grid.values.copy()
    values, squares = reference.rmsprop(
        before, moments, gradient, grid.neighbors(), *batch.settings
    )
    optimizer.step(batch)
    is_touched = gradient.any(axis=1)
    assert abs(gradient).max() > 1e-3 and not is_touched.all()
    # A record holds its place in the cell to ten bits.
    assert_allclose(grid.values, np.where(is_touched[:, None], values, before), atol=5e-4)
    assert_allclose(optimizer.moments()[is_touched][:, USED], squares[is_touched][:, USED], 2e-3)
    tallied = optimizer.tallies().basis
    assert_allclose(tallied[..., VIEW_LANES], basis_gradient[..., VIEW_LANES], 5e-3, 3e-4)


@settings(max_examples=9)
@given(st.sampled_from(KINDS), SEEDS)
def test_tallies(kind, seed):
    views, geometry, grid, cells = setting(kind, seed, masked=0.1, zoom=2)
    optimizer, batch, made = prepared(views, geometry, grid, seed, 50)
    errors, sums = optimizer.errors().astype(float), np.zeros((len(views), 5, 4))
    for (view, _, _, tile), ray, target in zip(*made, strict=True):
        if tile >= 0:
            samples = marched(grid, cells, geometry.space, ray)
            reference.tally(samples, target.astype(float), view, tile, errors, sums)
    optimizer.step(batch)
    assert_allclose(optimizer.errors(), errors, atol=1e-4)
    assert_allclose(optimizer.tallies().exposures[..., :3], sums[..., :3], 1e-3, 1e-4)
    assert sums.any()


def test_the_kernels_count_their_samples_nodes_and_weights(monkeypatch):
    views, geometry, grid, cells = setting("capture", 0, density=2)
    (optimizer, batch, made), counts = prepared(views, geometry, grid, 0, 40), {}
    for name in ("trace_gradients", "update_planes"):
        kernel, returned = getattr(numba_renderer, name), counts.setdefault(name, [])
        monkeypatch.setattr(numba_renderer, name, lambda *a, f=kernel, r=returned: r.append(f(*a)))
    optimizer.step(batch)
    weights = np.array(
        [w for ray in made[1] for w, *_ in marched(grid, cells, geometry.space, ray)]
    )
    assert sum(counts["trace_gradients"]) == len(weights)
    assert sum(counts["update_planes"]) == np.count_nonzero(optimizer.moments().any(axis=1))
    sums = optimizer.moments()[:, [7, 15]].sum(axis=0)
    assert_allclose(sums, [weights.sum(), weights @ weights], rtol=1e-4)


@pytest.mark.usefixtures("tiny_pieces")
@pytest.mark.parametrize("workers", [2, 5])
def test_a_step_is_the_same_on_any_number_of_threads(workers):
    def stepped(workers):
        views, geometry, grid, _ = setting("capture", 0, side=37)
        optimizer, batch, _ = prepared(views, geometry, grid, 1, 5000, 0.1, 1e-3, workers=workers)
        optimizer.step(batch)
        return grid.values, optimizer.moments(), optimizer.errors(), *optimizer.tallies()

    for threaded, alone in zip(stepped(workers), stepped(1), strict=True):
        assert_array_equal(threaded, alone)
