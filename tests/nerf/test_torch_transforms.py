"""Forward mode and `torch.func`, at sizes where the primitives run as graphs or kernels."""

import math

import pytest

from smalti import nerf

torch = pytest.importorskip("torch")

from tests.torch_transforms import TRANSFORMS, assert_same_derivatives  # noqa: E402

BOX = torch.tensor([-1.0, -1, -1, 1, 1, 1])


def random(*shape):
    return torch.rand(shape, generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize("transform", TRANSFORMS)
def test_positional_encoding(transform):
    def plain(points):
        angles = [math.pi * 2**octave * points for octave in range(4)]
        waves = [wave for angle in angles for wave in (angle.sin(), angle.cos())]
        return torch.cat([points, *waves], -1)

    assert_same_derivatives(
        transform, lambda points: nerf.positional_encoding(points, 4), plain, random(3000, 3)
    )


@pytest.mark.parametrize("transform", TRANSFORMS)
def test_stratified_sampling(transform):
    middles = (torch.arange(64) + 0.5) / 64
    assert_same_derivatives(
        transform,
        lambda near: nerf.stratified_sampling(near, 2 + 3 * near, 64, jitter=False)[0],
        lambda near: near[:, None] + middles * (2 + 2 * near[:, None]),
        random(4096),
    )


def field(points, _):
    return points.sin(), 2 * points.square().sum(-1)


def render(pixels, n_importance=0):
    pose = torch.eye(4)
    pose[2, 3] = 3
    lens = torch.tensor([3, 3, 0.5, 0.5])
    rays = nerf.generate_rays(pixels, lens, pose, distortion=torch.full((8,), 0.01))
    near, far, _ = nerf.ray_aabb_intersect(*rays, BOX)
    return nerf.render_rays(field, *rays, near, far, n_importance=n_importance, jitter=False).colors


def resample(weights):
    starts = torch.arange(8.0).expand_as(weights)
    return nerf.importance_sampling(starts, starts + 1, weights + 0.1, 5, jitter=False)


def composite_packed(sigmas):
    starts = torch.arange(12.0)
    packing = {"ray_indices": torch.arange(12) // 4, "n_rays": 4}
    return nerf.quadrature(starts, starts + 1, sigmas, sigmas[:, None], **packing).colors


@pytest.mark.parametrize(
    ("function", "shape"),
    [
        (render, (9, 2)),
        (lambda pixels: render(pixels, 16), (9, 2)),
        (resample, (3, 8)),
        (composite_packed, (12,)),
    ],
    ids=["render_rays", "with importance", "importance_sampling", "packed"],
)
def test_every_mode_agrees_with_backward(function, shape):
    point = random(*shape)
    expected = torch.autograd.functional.jacobian(function, point)
    assert expected.any()
    for jacobian in (torch.func.jacfwd, torch.func.jacrev):
        torch.testing.assert_close(jacobian(function)(point), expected, rtol=1e-3, atol=1e-4)
    torch.testing.assert_close(torch.func.vmap(function)(point[None])[0], function(point))


def test_the_samples_of_a_grid_are_constants_in_both_modes():
    grid = nerf.OccGridEstimator(BOX, resolution=4)
    grid.update_every_n_steps(0, lambda points: torch.ones(len(points)))
    directions = torch.tensor([[0.0, 0, 1]] * 2)

    def depths(origins):
        rays, t_starts, _ = grid.sampling(origins, directions, render_step_size=0.5)
        return origins[rays, 2] + t_starts

    origins = random(2, 3) - torch.tensor([0, 0, 3])
    expected = torch.autograd.functional.jacobian(depths, origins)
    assert expected.any()
    torch.testing.assert_close(torch.func.jacfwd(depths)(origins), expected)


def test_a_loss_on_the_gradient_of_an_encoding():
    """An eikonal loss differentiates the backward pass. So many points run as a graph."""

    def derivatives(points):
        points = points.clone().requires_grad_()
        total = nerf.positional_encoding(points, 4).sum()
        (normals,) = torch.autograd.grad(total, points, create_graph=True)
        (total + normals.square().sum()).backward()
        return points.grad

    points = random(12_000, 3)
    expected = torch.cat([derivatives(few) for few in points.split(1000)])
    torch.testing.assert_close(derivatives(points), expected, rtol=1e-3, atol=0.1)
