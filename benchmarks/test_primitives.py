"""The NeRF primitives against eager torch and nerfacc, on two threads, and what the grid saves."""

import runpy
import time
from functools import partial
from pathlib import Path

import pytest
import torch

from smalti import nerf
from smalti.nerf.primitives import _compile, operators

DEVICES = "cpu", pytest.param("cuda", marks=pytest.mark.gpu)


@pytest.fixture(scope="module", autouse=True)
def two_threads():
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(before)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("encoding", ["with encoding", "without encoding"])
def test_primitives_vs_eager(race, note, monkeypatch, device, encoding):
    """10,000 rays of 64 samples, forward and backward, down to the rays' origins."""
    count = 10_000 if device == "cpu" else 100_000
    origins, directions = torch.rand(2, count, 3, device=device)
    near, far = torch.zeros(count, device=device), torch.ones(count, device=device)
    sigmas, rgbs = torch.rand(count, 64, device=device), torch.rand(count, 64, 3, device=device)
    leaves = [tensor.clone().requires_grad_() for tensor in (origins, sigmas, rgbs)]
    upstream = torch.rand(count, 64, 39, device=device)

    def run(_):
        outputs = []

        def field(points, _):
            if encoding == "with encoding":
                outputs.append(nerf.positional_encoding(points))
            return leaves[2], leaves[1]

        colors = nerf.render_rays(field, leaves[0], directions, near, far).colors
        gradients = [torch.ones_like(colors), upstream][: 1 + len(outputs)]
        torch.autograd.grad([colors, *outputs], leaves, gradients, allow_unused=True)
        if device == "cuda":
            torch.cuda.synchronize()

    def eagerly(_):
        with monkeypatch.context() as patch:
            patch.setattr(_compile, "_eager_devices", {device})
            patch.setattr(operators, "kernels_take", lambda *_: False)
            run(None)

    started = time.perf_counter()
    run(None)
    first_call = time.perf_counter() - started
    race(run, eagerly, [None], rounds=7)
    note(f"the first call, which compiles or loads from torch's cache, took {first_call:.1f} s")


@pytest.mark.parametrize("rays", [10_000, 100])
def test_quadrature_vs_nerfacc(race, rays):
    nerfacc = pytest.importorskip("nerfacc")
    edges = torch.rand(rays, 65).cumsum(1) / 32
    starts, ends = edges[:, :-1].contiguous(), edges[:, 1:].contiguous()
    sigmas, rgbs = (torch.rand(rays, 64, *more, requires_grad=True) for more in ((), (3,)))

    def run(render, _):
        colors, opacities, depths, *_ = render(starts, ends, render_bkgd=torch.ones(3))
        torch.autograd.grad(colors.sum() + opacities.sum() + depths.sum(), (sigmas, rgbs))

    ours = partial(nerf.quadrature, sigmas=sigmas, rgbs=rgbs)
    theirs = partial(nerfacc.rendering, rgb_sigma_fn=lambda *_: (rgbs, sigmas))
    race(partial(run, ours), partial(run, theirs), [None], rounds=31)


def test_triplane_with_the_grid(benchmark, note):
    """The training time to the PSNR of 800 steps without the grid. Scoring is not timed."""
    model_of = runpy.run_path(str(Path(__file__).parents[1] / "examples/triplane.py"))["Model"]
    scene = nerf.generated_scene()

    def train(model, steps):
        started = time.perf_counter()
        for _ in range(steps):
            model.train_step()
        return time.perf_counter() - started

    train(model_of(scene), 2)
    plain = model_of(scene, use_grid=False)
    plain_seconds, goal = train(plain, 800), plain.psnr(scene.test)
    scout = model_of(scene)  # finds the number of steps; every model starts from one seed
    train(scout, 50)
    while scout.steps < 800 and scout.psnr(scene.test) < goal:
        train(scout, 10)
    model = model_of(scene)
    seconds = benchmark.pedantic(train, (model, scout.steps))
    benchmark.extra_info.update(peer_seconds=plain_seconds, ratio=plain_seconds / seconds)
    note(
        f"{plain_seconds / seconds:7.2f}× as fast: {model.psnr(scene.test):.2f} dB in "
        f"{seconds:.1f} s, against {goal:.2f} dB in {plain_seconds:.1f} s"
    )
