import contextlib
import os
import subprocess
import sys

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from scipy.spatial.transform import Rotation

from smalti import nerf
from smalti.nerf.primitives import _compile, functional, operators, threads
from tests.reference import nerf as reference

pytestmark = pytest.mark.filterwarnings("error:torch.compile cannot build")


@pytest.fixture(params=["cpu", "graphs", pytest.param("cuda", marks=pytest.mark.gpu)])
def tensor(request, monkeypatch):
    """Makes float32 tensors. With "graphs", a CPU compiles and runs all that a GPU would."""
    if request.param == "graphs":
        monkeypatch.setattr(_compile, "_gains", lambda *_: True)
        monkeypatch.setattr(operators, "kernels_take", lambda *_: False)
    device = "cuda" if request.param == "cuda" else "cpu"
    return lambda array, **options: torch.tensor(
        np.asarray(array), dtype=torch.float32, device=device, **options
    )


def close(result, expected, tolerance=1e-5):
    assert_allclose(result.numpy(force=True), expected, atol=tolerance, rtol=tolerance)


def intervals(rays=5, samples=7):
    rng = np.random.default_rng(0)
    edges = np.sort(rng.uniform(1, 4, (rays, samples + 1)))
    return edges, rng.uniform(0.1, 3, (rays, samples)), rng.random((rays, samples, 3))


def test_rays_pass_through_their_pixels(tensor):
    rng = np.random.default_rng(0)
    pose = np.column_stack([Rotation.random(random_state=1).as_matrix(), (1, 2, 3)])
    intrinsics, pixels = np.array([90, 95, 48, 41.0]), rng.uniform(0, 90, (50, 2))
    distortion = np.array([-0.25, 0.08, 0.004, -0.003, 0.01, 0.02, 0.01, 0])
    given = tensor(intrinsics, requires_grad=True)
    origins, directions = nerf.generate_rays(
        tensor(pixels), given, tensor(pose), distortion=tensor(distortion)
    )
    close(directions.norm(dim=1), 1)
    points = (origins + 3 * directions).numpy(force=True)
    assert_allclose(reference.project(points, intrinsics, pose, distortion), pixels, atol=2e-3)

    def total(values):
        exact = map(torch.from_numpy, (pixels, values, pose, distortion))
        return functional.rays.eager(*exact)[1].sum().item()

    directions.sum().backward()
    close(given.grad, reference.slopes(total, intrinsics), 1e-4)


def test_rays_and_a_box(tensor):
    origins = tensor([[0, 0, -3], [0, 0, 0], [2, 0, -3], [0, 0, 3], [1, 0, -3]], requires_grad=True)
    directions = tensor([[0, 0, 1], [0.6, 0.8, 0], *[[0, 0, 1]] * 3], requires_grad=True)
    enter, leave, hits = nerf.ray_aabb_intersect(origins, directions, tensor([-1] * 3 + [1] * 3))
    assert hits.tolist() == [True, True, False, False, True]
    close(enter, [2, 0, 0, 0, 2])
    close(leave, [4, 1.25, 0, 0, 4])
    leave.sum().backward()
    close(origins.grad, [[0, 0, -1], [0, -1.25, 0], [0, 0, 0], [0, 0, 0], [0, 0, -1]])
    assert directions.grad.isfinite().all()


def test_one_sample_falls_in_each_bin(tensor):
    near, far = tensor(np.full(4000, 2)), tensor(np.full(4000, 6))
    starts, ends = nerf.stratified_sampling(near, far, 8)
    places = (starts.numpy(force=True) - 2) * 2 - np.arange(8)
    assert places.min() > -1e-5 and places.max() < 1 + 1e-5
    assert abs(places.mean() - 0.5) < 0.02 and abs(places.var() - 1 / 12) < 0.01
    close(ends, torch.cat([starts[:, 1:], far[:, None]], 1).cpu())
    close(nerf.stratified_sampling(near, far, 8, jitter=False)[0][0], np.arange(2.25, 6, 0.5))


def test_importance_samples_follow_the_weights(tensor):
    edges, weights, _ = intervals()
    given = tensor(np.vstack([weights[:4], np.zeros(7)]), requires_grad=True)
    weights[4] = 1
    drawn = nerf.importance_sampling(
        tensor(edges[:, :-1]), tensor(edges[:, 1:]), given, 9, jitter=False
    )
    close(drawn, reference.inverse_distribution(edges, weights, 9), 1e-3)
    drawn[:4].sum().backward()
    expected = reference.slopes(
        lambda w: reference.inverse_distribution(edges, w, 9)[:4].sum(), weights
    )
    close(given.grad, expected, 2e-3)


def test_encoding(tensor):
    points = np.random.default_rng(0).uniform(-2, 2, (4, 5, 3)).astype(np.float32).astype(float)
    given = tensor(points, requires_grad=True)
    encoded = nerf.positional_encoding(given)
    assert encoded.shape == (4, 5, 39)
    close(encoded, reference.encoding(points, 6))
    encoded.sum().backward()
    close(given.grad, reference.slopes(lambda p: reference.encoding(p, 6).sum(), points), 1e-3)


def test_quadrature_values_and_gradients(tensor):
    edges, sigmas, rgbs = intervals()
    arrays = [edges[:, :-1], edges[:, 1:], sigmas, rgbs, np.array([0.2, 0.5, 1])]
    given = [tensor(array, requires_grad=True) for array in arrays]
    results = nerf.quadrature(*given[:4], render_bkgd=given[4])
    for result, expected in zip(results, reference.quadrature(*arrays), strict=True):
        close(result, expected)
    sum((result**2).sum() for result in results).backward()
    for at, array in enumerate(arrays):

        def loss(changed, at=at):
            results = reference.quadrature(*arrays[:at], changed, *arrays[at + 1 :])
            return sum((result**2).sum() for result in results)

        close(given[at].grad, reference.slopes(loss, array), 2e-4)


@pytest.mark.parametrize("density", [0, 1e-30, 0.7, 1e30, np.inf])
def test_a_uniform_medium_has_its_closed_form(tensor, density):
    edges = np.vstack([intervals(4)[0], np.zeros(8)])  # the last ray misses the scene
    arrays = (
        edges[:, :-1],
        edges[:, 1:],
        np.full((5, 7), density),
        np.full((5, 7, 3), 0.25),
        [1] * 3,
    )
    given = [tensor(array, requires_grad=True) for array in arrays]
    results = nerf.quadrature(*given[:4], render_bkgd=given[4])
    light = np.exp(-min(density, 1e30) * (edges[:, -1:] - edges[:, :1]))
    close(results.opacities, 1 - light)
    close(results.colors, np.tile(0.25 * (1 - light) + light, 3))
    sum(result.sum() for result in results).backward()
    assert all(array.isfinite().all() for array in (*results, *(t.grad for t in given)))


def test_packed_samples_from_a_grid_equal_dense_ones(tensor):
    origins, directions = (
        tensor([[0.1, 0.1, -3], [5, 0, -3], [-0.6, 0.1, -3]]),
        tensor([[0, 0, 1]] * 3),
    )
    grid = nerf.OccGridEstimator([-1, -1, -1, 1, 1, 1], (2, 1, 4)).to(origins.device)
    grid.binaries[0, 0, 0, 1:] = grid.binaries[0, 1, 0, 2] = False
    rays, starts, ends = grid.sampling(origins, directions, render_step_size=0.25)
    assert rays.tolist() == [0] * 6 + [2] * 2
    close(starts, [2, 2.25, 2.5, 2.75, 3.5, 3.75, 2, 2.25])

    _, sigmas, rgbs = intervals(3, 8)
    sigmas, rgbs = tensor(sigmas, requires_grad=True), tensor(rgbs, requires_grad=True)
    places, is_kept = (rays, (4 * starts).round().long() - 8), torch.zeros_like(sigmas)
    is_kept[places], background = 1, tensor([0.2, 0.5, 1])
    packed = nerf.quadrature(
        starts,
        ends,
        sigmas[places],
        rgbs[places],
        ray_indices=rays,
        n_rays=3,
        render_bkgd=background,
    )
    edges = tensor([np.arange(2, 4, 0.25)] * 3)
    arrays = (x.cpu().double() for x in (edges, edges + 0.25, sigmas * is_kept, rgbs))
    dense = nerf.quadrature(*arrays, render_bkgd=background.cpu())
    found, expected = (
        [*sums[:3], *torch.autograd.grad(sum((s**2).sum() for s in sums), (sigmas, rgbs))]
        for sums in (packed[:4], dense[:4])
    )
    for result, wanted in zip(found, expected, strict=True):
        close(result, wanted.numpy(force=True))


def quadrature_of(layout, dtype=torch.float32):
    """A function of four tensors, and those."""
    edges, sigmas, rgbs = intervals(3, 4)
    arrays, packing = [edges[:, :-1], edges[:, 1:], sigmas, rgbs], {}
    if layout == "packed":
        arrays = [np.concatenate(array) for array in arrays]
        packing = {"ray_indices": torch.tensor([0] * 7 + [2] * 5), "n_rays": 4}
    given = [torch.tensor(array, dtype=dtype, requires_grad=True) for array in arrays]
    return lambda *samples: tuple(nerf.quadrature(*samples, **packing)), given


LAYOUTS = pytest.mark.parametrize("layout", ["dense", "packed"])


@LAYOUTS
def test_second_derivatives(layout):
    assert torch.autograd.gradcheck(*quadrature_of(layout, torch.float64))
    assert torch.autograd.gradgradcheck(*quadrature_of(layout, torch.float64), fast_mode=True)

    def second(function, given):
        loss = sum((result**2).sum() for result in function(*given)[:3])
        slopes = torch.autograd.grad(loss, given, create_graph=True)
        return torch.autograd.grad(sum((slope**2).sum() for slope in slopes), given)

    single, double = (second(*quadrature_of(layout, t)) for t in (torch.float32, torch.float64))
    torch.testing.assert_close(single, double, check_dtype=False, atol=1e-3, rtol=1e-3)


@LAYOUTS
@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
def test_every_way_to_a_jacobian_agrees(layout):
    function, (starts, ends, sigmas, rgbs) = quadrature_of(layout)

    def colors(sigmas):
        return function(starts, ends, sigmas, rgbs)[0]

    expected = torch.autograd.functional.jacobian(colors, sigmas)
    for options in ({}, {"strategy": "forward-mode"}):
        found = torch.autograd.functional.jacobian(colors, sigmas, vectorize=True, **options)
        torch.testing.assert_close(found, expected)
    torch.testing.assert_close(torch.func.jacrev(colors)(sigmas), expected)


@LAYOUTS
def test_the_kernels_join_a_graph_of_one_s_own(layout):
    function, given = quadrature_of(layout)

    def loss(starts, ends, raw, rgbs):
        colors, _, depths, *_ = function(starts, ends, raw.exp(), rgbs)
        return colors.square().sum() + depths.sum()

    whole = torch.compile(loss, fullgraph=True, dynamic=True)
    with torch.profiler.profile() as profile:
        found = torch.autograd.grad(whole(*given), given)
    assert {"smalti::composite", "smalti::composite_backward"} <= {e.name for e in profile.events()}
    torch.testing.assert_close(found, torch.autograd.grad(loss(*given), given))


@pytest.mark.parametrize(
    ("t_type", "field_type"),
    [("float16", "float16"), ("float32", "bfloat16"), ("float64", "float32")],
)
def test_other_types_and_strided_or_broadcast_tensors(t_type, field_type):
    t_type, field_type = getattr(torch, t_type), getattr(torch, field_type)
    edges, sigmas, rgbs = intervals()
    edges = torch.tensor(edges[0], dtype=t_type).expand(5, -1)
    raw = torch.tensor(np.dstack([rgbs, sigmas]), dtype=field_type, requires_grad=True)
    given = edges[:, :-1], edges[:, 1:], raw[..., 3], raw[..., :3]
    results = nerf.quadrature(*given)
    expected = reference.quadrature(*(x.double().numpy(force=True) for x in given), 0)
    for result, wanted in zip(results, expected, strict=True):
        assert result.dtype == t_type
        close(result, wanted, 2e-3)
    results.colors.sum().backward()
    close(raw.grad[..., 0].float(), expected[3], 1e-2)


def test_torch_s_threads_cover_a_range_and_pass_errors_on():
    counts = np.zeros(100, int)

    def count(start, stop):
        counts[start:stop] += 1

    threads.over_ranges(count, 100, work=1e9)
    assert (counts == 1).all()
    with pytest.raises(ZeroDivisionError):
        threads.over_ranges(lambda _, stop: 1 / (100 - stop), 100, work=1e9)


def test_a_field_of_one_s_own(tensor):
    radius = tensor(1.0, requires_grad=True)

    def ball(points, directions):
        return directions.abs(), 500 * (200 * (radius - points.norm(dim=-1))).sigmoid()

    rays = tensor([[0, 0, -3], [0, 2, -3]]), tensor([[0, 0, 1]] * 2), tensor([0, 0]), tensor([6, 6])
    coarse = nerf.render_rays(ball, *rays, n_samples=16, jitter=False)
    fine = nerf.render_rays(ball, *rays, n_samples=16, n_importance=64, jitter=False)
    close(fine.colors, [[0, 0, 1], [0, 0, 0]])
    assert abs(fine.depths[0] - 2) < 0.02 < abs(coarse.depths[0] - 2)
    fine.depths[0].backward()
    assert radius.grad.item() == pytest.approx(-1, abs=0.3)


def test_new_batch_sizes_do_not_recompile(tensor):
    def run(count):
        starts, ends = nerf.stratified_sampling(tensor(np.zeros(count)), tensor(np.ones(count)), 8)
        encoded = nerf.positional_encoding(starts[..., None].repeat(1, 1, 3))
        return nerf.quadrature(starts, ends, ends + 1, encoded[..., :3].contiguous()).colors

    run(999)
    with torch.compiler.set_stance("fail_on_recompile"):
        assert [len(run(count)) for count in (37, 101, 1, 0, 2000)] == [37, 101, 1, 0, 2000]


@pytest.mark.parametrize(
    ("shape", "options", "n_frequencies", "is_compiled"),
    [
        ((3000, 3), {}, 6, True),
        ((12_000, 3), {"requires_grad": True}, 6, True),
        ((300, 3), {}, 6, False),
        ((3000, 3), {"requires_grad": True}, 6, False),
        ((3000, 3), {"dtype": torch.float64}, 6, False),
        ((3000, 3), {}, 1, False),
        ((3000, 16), {}, 6, False),
    ],
)
def test_a_cpu_compiles_only_where_that_wins(
    monkeypatch, shape, options, n_frequencies, is_compiled
):
    def refuse(*_):
        raise LookupError

    monkeypatch.setattr(_compile, "_eager_devices", set())
    monkeypatch.setattr(_compile, "_with_any_length", refuse)  # on the way into a graph
    outcome = pytest.raises(LookupError) if is_compiled else contextlib.nullcontext()
    with torch._dynamo.config.patch(disable=False), outcome:
        nerf.positional_encoding(torch.zeros(shape, **options), n_frequencies)


def test_without_a_compiler_they_run_eagerly_and_say_so_once(tmp_path):
    program = """if True:
        import torch
        from smalti import nerf
        near = torch.zeros(2**17)
        starts, ends = nerf.stratified_sampling(near, near + 1, 2, jitter=False)
        print(nerf.positional_encoding(starts)[0, :2].tolist())
    """
    settings = {"CXX": str(tmp_path / "absent"), "TORCHINDUCTOR_CACHE_DIR": str(tmp_path)}
    done = subprocess.run(
        [sys.executable, "-c", program], env=os.environ | settings, capture_output=True, text=True
    )
    assert done.stdout.strip() == "[0.25, 0.75]", done.stderr
    assert done.stderr.count("run eagerly") == 1


def test_without_triton_they_run_eagerly(monkeypatch):
    from torch._inductor.exc import TritonMissing

    def fail(*_):
        raise TritonMissing(None)

    monkeypatch.setattr(_compile, "_eager_devices", set())
    monkeypatch.setattr(torch, "compile", lambda *_, **__: fail)
    with torch._dynamo.config.patch(disable=False), pytest.warns(UserWarning, match="eagerly"):
        assert _compile.fused(torch.neg, 0)(torch.ones(2)).tolist() == [-1, -1]


def test_they_run_with_compiling_switched_off():
    with torch._dynamo.config.patch(disable=True):
        assert _compile.fused(lambda values: -values, 0)(torch.ones(2)).tolist() == [-1, -1]


def test_wrong_arguments_are_named():
    flat = torch.zeros(4, 5)
    with pytest.raises(ValueError, match=r"sigmas must have shape \(4, 5\)"):
        nerf.quadrature(flat, flat, flat[..., None], torch.zeros(4, 5, 3))
    with pytest.raises(TypeError, match="points must be a float tensor"):
        nerf.positional_encoding(np.zeros(3))
    with pytest.raises(ValueError, match="n_samples"):
        nerf.stratified_sampling(flat[0], flat[0], 0)


@pytest.mark.parametrize("indices", [[1, 0, 2], [-1, 0, 0], [0, 1, 3]])
def test_ray_indices_must_be_sorted_and_in_range(indices):
    samples = *torch.ones(3, 3), torch.ones(3, 3)
    with pytest.raises(ValueError, match="ray_indices must be sorted"):
        nerf.quadrature(*samples, ray_indices=torch.tensor(indices), n_rays=3)
    with pytest.raises(TypeError, match="n_rays"):
        nerf.quadrature(*samples, ray_indices=torch.tensor(indices))
