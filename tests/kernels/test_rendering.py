"""The quadrature's and the occupancy grid's kernels, and their torch twins, against references."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from smalti import nerf
from smalti.nerf.primitives import operators
from tests.reference import nerf as reference
from tests.reference.rendering import march

SEEDS = st.integers(0, 2**32 - 1)


@pytest.fixture(params=["kernels", "torch"])
def either_path(request, monkeypatch, tiny_pieces):
    if request.param == "torch":
        monkeypatch.setattr(operators, "kernels_take", lambda *_: False)


def packed_samples(seed, counts, channels, scale):
    rng, total = np.random.default_rng(seed), sum(counts)
    starts = rng.uniform(1, 4, total)
    arrays = (
        starts,
        starts + rng.uniform(-0.02, 0.2, total),
        scale * rng.uniform(-0.2, 1, total),
        rng.random((total, channels)),
    )
    rays = torch.arange(len(counts)).repeat_interleave(torch.tensor(counts))
    return [array.astype(np.float32) for array in arrays], {
        "ray_indices": rays,
        "n_rays": len(counts),
    }


SAMPLES = st.builds(
    packed_samples,
    SEEDS,
    st.lists(st.integers(0, 50), min_size=1, max_size=5),
    st.sampled_from([0, 1, 3, 3, 3, 4, 16, 35]),
    st.sampled_from([1e-3, 1, 8, 300]),
)


@settings(max_examples=60)
@given(SAMPLES)
def test_packed_rays_are_composited_one_by_one(either_path, samples):
    arrays, packing = samples
    results = nerf.quadrature(*map(torch.from_numpy, arrays), **packing)
    for ray in range(packing["n_rays"]):
        is_own = packing["ray_indices"].numpy() == ray
        starts, ends, sigmas, rgbs = (array[is_own][None].astype(float) for array in arrays)
        sigmas = np.where(sigmas * (ends - starts) > 0, sigmas, 0)
        with np.errstate(invalid="ignore"):
            expected = list(reference.quadrature(starts, ends, sigmas, rgbs, 0))
        expected[2] = np.nan_to_num(expected[2]) * np.minimum(expected[1] / 1e-6, 1)
        found = [r[ray] for r in results[:3]] + [r[is_own] for r in results[3:]]
        for result, wanted in zip(found, expected, strict=True):
            assert_allclose(result, wanted[0], rtol=3e-5, atol=1e-10)


@settings(max_examples=80)
@given(SAMPLES, st.sets(st.integers(0, 3), min_size=1), st.sets(st.integers(0, 4), min_size=1))
def test_the_kernel_s_gradients_are_autograd_s(tiny_pieces, samples, inputs, outputs):
    arrays, packing = samples

    def gradients(dtype):
        given = [
            torch.tensor(a, dtype=dtype, requires_grad=at in inputs) for at, a in enumerate(arrays)
        ]
        results, rng = nerf.quadrature(*given, **packing), np.random.default_rng(0)
        loss = sum(
            (results[at] * torch.tensor(rng.normal(size=results[at].shape))).sum() for at in outputs
        )
        leaves = [given[at] for at in inputs]
        loss = loss + 0 * leaves[0].sum()
        return torch.autograd.grad(loss, leaves, materialize_grads=True)

    for found, exact in zip(gradients(torch.float32), gradients(torch.float64), strict=True):
        assert_allclose(found, exact, atol=2e-4 * np.abs(exact.numpy()).max(initial=0.1))


@pytest.mark.parametrize("channels", [2, 3])
@pytest.mark.parametrize("spoiled", [0, 2, 3])
def test_a_nan_shows_in_its_own_ray_only(either_path, channels, spoiled):
    arrays, packing = packed_samples(0, [5, 20, 7], channels, 1)
    arrays[spoiled][5] = np.nan
    given = [torch.tensor(array, requires_grad=True) for array in arrays]
    colors = nerf.quadrature(*given, **packing).colors
    assert colors.isnan().any(1).tolist() == [False, True, False]
    colors.sum().backward()
    assert all(tensor.grad[25:].isfinite().all() for tensor in given)


@settings(max_examples=40)
@given(
    SEEDS,
    st.tuples(st.integers(1, 3), *[st.integers(1, 7)] * 3),
    st.sampled_from([0, 0, 0.01, 0.2]),
    st.sampled_from([(0, np.inf), (0.7, 3)]),
    st.sampled_from([0.03, 0.4]),
)
def test_marching_keeps_the_steps_in_occupied_cells(either_path, seed, shape, cone, planes, size):
    rng, box = np.random.default_rng(seed), np.array([-1, 0, -0.5, 1, 1.5, 0.75])
    origins, directions = rng.normal(size=(2, 8, 3)).astype(np.float32)
    directions -= origins
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    grid, binaries = nerf.OccGridEstimator(box, shape[1:], shape[0]), rng.random(shape) < 0.5
    grid.binaries = torch.from_numpy(binaries)
    rays, starts, ends = grid.sampling(
        torch.from_numpy(origins),
        torch.from_numpy(directions),
        near_plane=planes[0],
        far_plane=planes[1],
        render_step_size=size,
        cone_angle=cone,
    )
    assert (rays.diff() >= 0).all()
    for at, ray in enumerate(zip(origins, directions, strict=True)):
        steps, margin = march(*ray, box, binaries, *planes, size, cone)
        if margin > 3e-5:
            found = torch.stack([starts, ends], 1)[rays == at]
            assert_allclose(found, np.reshape(steps, (-1, 2)), rtol=1e-5, atol=1e-5)


def test_rays_that_go_nowhere_get_no_samples(either_path):
    grid, nan, inf = nerf.OccGridEstimator([-1, -1, -1, 1, 1, 1], 4, 2), np.nan, np.inf
    origins = torch.tensor([[nan, 0, 0], [0, 0, 0], [0, 0, 0], [inf, 0, 0], [9, 0, 0], [0, 0, 0]])
    directions = torch.tensor([[1, 0, 0], [nan, 1, 0], [0, 0, 0], [-1, 0, 0], [0, 1, 0], [0, 0, 1]])
    assert grid.sampling(origins, directions, render_step_size=0.5)[0].tolist() == [5] * 4
    assert len(grid.sampling(origins[:0], directions[:0])[0]) == 0
