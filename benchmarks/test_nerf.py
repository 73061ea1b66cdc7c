"""Radiance fields, on two threads. Budgets are in "steps" of a plain torch network."""

import itertools
import os
import statistics
import subprocess
import sys
import time
import timeit
from functools import partial

import numpy as np
import pytest
import torch

from benchmarks import captures
from benchmarks.peak import peak_gigabytes
from smalti import nerf
from smalti.nerf import evaluation
from smalti.nerf.models.voxel import grid, numba_renderer, stereo

THREADS = 2
DEVICES = "cpu", pytest.param("cuda", marks=pytest.mark.gpu)


@pytest.fixture(scope="module", autouse=True)
def two_threads():
    before = torch.get_num_threads()
    torch.set_num_threads(THREADS)
    yield
    torch.set_num_threads(before)


@pytest.fixture(scope="module")
def step_seconds():
    """Forward and backward through 39-256-256-256-4, for 640,000 samples in chunks of 16,000."""
    layers = [torch.nn.Linear(*pair) for pair in itertools.pairwise((39, 256, 256, 256, 4))]
    network = torch.nn.Sequential(*(m for layer in layers for m in (layer, torch.nn.ReLU())))[:-1]
    samples = torch.rand(16_000, 39)
    runs = timeit.repeat(lambda: network(samples).sum().backward(), number=10, repeat=5)
    return 4 * statistics.median(runs)


def scene_named(name, data_folder):
    if not (data_folder / "nerf" / name).is_dir():
        pytest.skip(f"needs the data set nerf/{name}; point --data at it")
    return nerf.load_scene(data_folder / "nerf" / name)


def mean_psnr(field, views):
    return np.mean([score.psnr for score in nerf.evaluate(field, views)])


def timed_fit(benchmark, scene, **options):
    nerf.fit(scene, steps=1, device=options.get("device", "cpu"))
    field = benchmark.pedantic(partial(nerf.fit, scene, workers=THREADS, **options))
    _, psnr, ssim = zip(*nerf.evaluate(field, scene.test), strict=True)
    benchmark.extra_info["psnr"] = np.mean(psnr)
    return f"{np.mean(psnr):.2f} dB, SSIM {np.mean(ssim):.3f}, in {benchmark.stats['median']:.1f} s"


@pytest.mark.parametrize(
    ("name", "steps"),
    [
        ("lego_100", 1),
        ("lego_100", 7),
        *(pytest.param(n, 30, marks=pytest.mark.full) for n in ("fox", "fern", "colmap_small")),
    ],
)
def test_fit(benchmark, note, data_folder, step_seconds, name, steps):
    # The budget leaves room for setting up, which the time counts.
    result = timed_fit(
        benchmark, scene_named(name, data_folder), seconds=steps * step_seconds - 0.3
    )
    note(f"{result}: {benchmark.stats['median'] / step_seconds:.2f} steps")


@pytest.mark.parametrize("device", DEVICES)
def test_fit_generated(benchmark, note, device):
    note(timed_fit(benchmark, nerf.generated_scene(), steps=300, device=device))


def test_render_vs_tiny(race, data_folder):
    scene = scene_named("lego_100", data_folder)
    field = nerf.fit(scene, steps=1500, workers=THREADS)
    network = nerf.fit(scene, model="tiny", steps=1)
    cameras = [view.camera for view in scene.test[::12]]
    race(partial(field.render, workers=THREADS), network.render, cameras, rounds=9, peer_rounds=2)


def depth_errors(ratios):
    errors = abs(ratios - 1)
    return (
        f"{np.mean(errors > 0.1):.1%} are more than 10% off; the median is {np.median(errors):.2%}"
    )


@pytest.mark.parametrize("points", ["with half of its points", "without points"])
def test_depth_of_castle(benchmark, note, data_folder, points):
    scene = scene_named("castle", data_folder)
    prepare = captures.with_half_of_the_points if "half" in points else captures.without_points
    field = benchmark.pedantic(partial(nerf.fit, prepare(scene), steps=600, workers=THREADS))
    note(depth_errors(captures.held_out_depth_ratios(field, scene)))


@pytest.mark.parametrize("facing", ["inward", "forward"])
def test_depth_of_generated(benchmark, note, facing):
    scene = nerf.generated_scene() if facing == "inward" else captures.forward_scene()
    field = benchmark.pedantic(partial(nerf.fit, scene, steps=400, workers=THREADS))
    note(depth_errors(captures.true_depth_ratios(field, scene.test)))


def psnr_at_best_gain(field, view):
    """The PSNR once each channel of the render is scaled to fit, as if the exposure were known."""
    made, seen = (image.reshape(-1, 3) for image in (field.render(view.camera), view.image))
    gains = (made * seen).sum(axis=0) / (made * made).sum(axis=0)
    return evaluation.psnr(made * gains, seen)


def test_varied_exposure(benchmark, note, data_folder):
    scene = scene_named("fox", data_folder)
    fit = partial(nerf.fit, steps=500, workers=THREADS)
    fields = fit(scene), benchmark.pedantic(fit, (captures.with_varied_exposure(scene),))
    steady, varied = (mean_psnr(field, scene.test) for field in fields)
    note(f"{steady - varied:.2f} dB lost: {varied:.2f} against {steady:.2f}")
    steady, varied = (np.mean([psnr_at_best_gain(f, view) for view in scene.test]) for f in fields)
    note(f"{steady - varied:.2f} dB lost with each held-out view's gains fitted")


@pytest.mark.full
def test_lego_800(benchmark, note, data_folder, tmp_path):
    """The original scene, as nerf/lego_800, scored on eight evenly spaced test views."""
    scene = scene_named("lego_800", data_folder)
    views, path = scene.test[:: -(-len(scene.test) // 8)], tmp_path / "field.npz"
    field = benchmark.pedantic(partial(nerf.fit, scene, seconds=120, workers=THREADS))
    field.save(path)
    fitted, saved = mean_psnr(field, views), mean_psnr(nerf.load_field(path), views)
    note(f"{fitted:.2f} dB; saved, {saved:.2f} dB in {path.stat().st_size / 1e6:.0f} MB")


@pytest.mark.full
def test_2_threads_vs_1(race, note, data_folder, monkeypatch):
    """What is serial or holds the GIL is a fit's time outside the kernels that threads share."""
    fit, shared = partial(nerf.fit, scene_named("fox", data_folder), steps=500), []
    fit(steps=1)
    race(lambda _: fit(workers=2), lambda _: fit(workers=1), [None], rounds=3, peer_rounds=3)

    def timed(kernel, *arguments):
        started = time.thread_time()
        kernel(*arguments)
        shared.append(time.thread_time() - started)

    kernels = {
        numba_renderer: ("draw_rays", "trace_gradients", "tally_rays", "update_planes"),
        grid: ("resample",),
        stereo: ("match_patches",),
    }
    for module, names in kernels.items():
        for name in names:
            monkeypatch.setattr(module, name, partial(timed, getattr(module, name)))
    started = time.process_time()
    fit(workers=2)
    note(f"{1 - sum(shared) / (time.process_time() - started):7.1%} is serial or holds the GIL")


@pytest.mark.full
def test_memory_for_100_views_of_800(benchmark, note, data_folder, tmp_path):
    """Lego's pictures, enlarged, fitted by the command until the grid has stopped growing."""
    from PIL import Image

    scene_named("lego_100", data_folder)
    source = data_folder / "nerf" / "lego_100"
    for path in (*source.glob("train/*"), *source.glob("test/*")):
        (tmp_path / path.parent.name).mkdir(exist_ok=True)
        enlarged = Image.open(path).resize((800, 800), Image.Resampling.BICUBIC)
        enlarged.save(tmp_path / path.relative_to(source), compress_level=1)
    for path in source.glob("*.json"):
        (tmp_path / path.name).write_bytes(path.read_bytes())
    words = "nerf", "fit", tmp_path, "-o", tmp_path / "out", "--steps", "2500"
    peak = benchmark.pedantic(peak_gigabytes, words)
    nodes = len(nerf.load_field(tmp_path / "out/field.npz")._renderer.grid.nodes)
    note(f"{peak:.2f} GB at peak, with {nodes:,} nodes")


def test_first_fit(benchmark, note, tmp_path):
    program = "from smalti import nerf; nerf.fit(nerf.generated_scene(size=8), steps=1)"
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    benchmark.pedantic(
        subprocess.run, ([sys.executable, "-c", program],), {"env": environment, "check": True}
    )
    note(f"{benchmark.stats['median']:.1f} s to compile the kernels")
