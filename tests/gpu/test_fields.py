"""The voxel field's CUDA kernels, against the reference and against the CPU's kernels."""

import collections
import contextlib
import re
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from smalti import nerf
from smalti.kernels.voxel.spec import VIEW_LANES, LossWeights
from smalti.nerf.models.voxel import model
from smalti.nerf.models.voxel.batches import RayBatch, new_draw, new_tallies, per_lane, training_set
from smalti.nerf.models.voxel.grid import SparseGrid, kept_cells, node_rows, resampled_grid
from smalti.nerf.models.voxel.numba_renderer import NumbaRenderer
from tests.gpu import races, runners, stand_in
from tests.kernels.voxel.test_marching import KINDS, marched, setting

pytest.importorskip("numba_cuda")

from numba.cuda.compiler import _compile_pyfunc_with_fixup
from numba.cuda.typing.typeof import typeof

from smalti.kernels.voxel.cuda import backward, draw, march, nodes, rays, update
from smalti.nerf.models.voxel import cuda_renderer
from smalti.nerf.models.voxel.cuda_grid import CudaGrid
from smalti.nerf.models.voxel.cuda_renderer import CudaRenderer

# As Python, the random numbers' products wrap around with a warning.
pytestmark = pytest.mark.filterwarnings("ignore:overflow encountered in scalar")

USED = np.array(per_lane(1, 1, 1)) > 0
TONE = np.array([[0.9, 1.1, 1.3, 0], [0.02, -0.03, 0, 0], [0.2, 0.4, 1, 0]], np.float32)
KERNELS = {
    value.__name__: value
    for module in (backward, draw, march, nodes, rays, update)
    for value in vars(module).values()
    if runners.is_jitted(value) and not value.targetoptions["device"]
}


@pytest.fixture(autouse=True)
def harmless_race(monkeypatch):
    monkeypatch.setattr(races, "MAY_RACE", (*races.MAY_RACE, {"follow_error"}))


def renderers(kind, seed, **options):
    """A random grid on the CPU and on CUDA, with its views, geometry and cells."""
    views, geometry, grid, cells = setting(kind, seed, **options)
    noise = np.random.default_rng(seed).normal(size=grid.basis.shape)
    grid.basis[..., VIEW_LANES] += 0.3 * noise[..., VIEW_LANES]
    twin = CudaRenderer(grid, geometry.space, "cuda:0")
    return NumbaRenderer(grid, geometry.space), twin, views, geometry, cells


@settings(max_examples=25)
@given(
    st.sampled_from(KINDS),
    st.integers(0, 999),
    st.sampled_from([0, 0.3, 1]),
    st.sampled_from([-40, 0, 3, 200]),
    st.sampled_from([12, 37]),
)
def test_rendering_follows_the_reference(cupy, kind, seed, fill, density, side):
    own, twin, views, geometry, cells = renderers(kind, seed, fill=fill, density=density, side=side)
    camera, grid = geometry.space.table([views[0].camera.resized(8, 5)]), own.grid
    results, cast = twin.trace(camera, 3, 40, TONE, 1)
    assert_allclose(cast, own.trace(camera, 3, 40, TONE, 1)[1], atol=2e-5, rtol=2e-5)
    dense = grid.values[grid.rows()].astype(float)
    for result, ray in zip(results, cast.astype(float), strict=True):
        samples = marched(np, dense, cells, grid, geometry.space, ray)
        gain, offset, background = TONE[:, :3]
        color = background + sum(w * (c * gain + offset - background) for w, c, _ in samples)
        assert_allclose(result[:4], [*color, sum(w for w, _, _ in samples)], atol=1e-4)
        assert result[3] * result[4] == pytest.approx(sum(w * s for w, _, s in samples), abs=1e-3)


@pytest.mark.parametrize("kind", KINDS)
def test_rendering_equals_the_cpu_s(each_cupy, kind, monkeypatch):
    own, twin, views, geometry, _ = renderers(kind, 0, density=0.5, fill=0.9, side=20)
    camera = geometry.space.table([views[1].camera.resized(7, 5)])
    expected = own.trace(camera, 0, 35, TONE, 1)[0]
    assert expected[:, 3].max() > 0.5
    assert_allclose(twin.trace(camera, 0, 35, TONE, 1)[0], expected, atol=2e-4)
    monkeypatch.setattr(cuda_renderer, "_MAX_BLOCKS", 1)
    monkeypatch.setattr(cuda_renderer, "_RAYS_AT_ONCE", 17)
    assert_allclose(twin.colors(camera, 19, TONE), expected[:19, :3].clip(0, 1), atol=2e-4)


def optimizers(kind, seed, has_anchors=True, **options):
    """One on each device, with uneven errors and exposures, a mask and anchors."""
    own, twin, views, geometry, _ = renderers(kind, seed, masked=0.2, **options)
    rng, data = np.random.default_rng(seed), training_set(geometry, views, 1)
    count = 5 * has_anchors
    data = data._replace(
        errors=rng.random(len(data.errors), np.float32),
        exposures=data.exposures + 0.2 * rng.random(data.exposures.shape, np.float32),
        anchors=rng.integers(0, 4, (count, 3), np.int32),
        anchor_s=rng.random(count, np.float32),
    )
    data.ranges[1, 3] = 0.05
    moments = node_rows(len(own.grid.values))
    moments[:] = np.where(USED, 1e-2, 1)
    second = twin.optimizer(moments, data, new_tallies(len(views)), 1)
    return own.optimizer(moments, data, new_tallies(len(views)), 1), second


def batch_of(count, optimizer, seed):
    lanes = np.array([USED * 1e-3, USED * 1e-3], np.float32)
    losses = LossWeights(*np.array([0.05, 0.02, 0.1, 0.3], np.float32))
    return RayBatch(count, new_draw(len(optimizer.errors()), seed), lanes, losses)


def check_a_step(first, second, batch):
    before = first.renderer.grid.values.copy()
    first.step(batch)
    second.step(batch)
    change = first.renderer.grid.values - before
    assert abs(change).max() > 1e-4
    # The CPU rounds a sample's place in its cell to 10 bits, and sees some neighbors' new values.
    found = second.renderer.host_grid().values - before
    assert_allclose(found, change, atol=3e-3 * abs(change).max() + 1e-6)
    assert_allclose(second.moments(), first.moments(), rtol=5e-3, atol=2e-5)
    ours, theirs = ((t.exposures[..., :3], t.basis) for t in (second.tallies(), first.tallies()))
    for found, expected in zip(ours, theirs, strict=True):
        assert_allclose(found, expected, atol=3e-3 * abs(expected).max())


@settings(max_examples=20)
@given(
    st.sampled_from(KINDS),
    st.integers(0, 999),
    st.booleans(),
    st.sampled_from([0, 2]),
    st.sampled_from([12, 37]),
    st.sampled_from([41, 1100]),
)
def test_a_step_equals_the_cpu_s(cupy, kind, seed, has_anchors, density, side, count):
    first, second = optimizers(kind, seed, has_anchors, density=density, side=side)
    check_a_step(first, second, batch_of(count, first, seed * 4_000_000))


@pytest.mark.parametrize("kind", ["object", "capture"])
def test_a_step_with_many_threads(each_cupy, kind):
    first, second = optimizers(kind, 1, density=1.5, side=6)
    check_a_step(first, second, batch_of(35, first, 7))
    assert not any(bool(part.any()) for part in second._gradients[:2])


def test_tiles_follow_their_errors_and_a_new_appearance_is_used(cupy):
    first, second = optimizers("capture", 2, density=1.5)
    before, basis = first.errors().copy(), first.renderer.grid.basis.copy()
    basis[..., VIEW_LANES] *= -1
    for seed in range(2**30, 2**30 + 6):
        exposures = first.data.exposures * np.float32(0.9)
        for optimizer in (first, second):
            optimizer.set_appearance(exposures, basis)
            optimizer.step(batch_of(2, first, seed))  # one ray for a tile, so none can race
            optimizer.synchronize()
        assert_allclose(second.errors(), first.errors(), atol=1e-4)
    assert abs(first.errors() - before).max() > 0.01
    assert_array_equal(second.renderer.host_grid().basis, basis)


def check_refining(cupy, seed, share, factor, side):
    grid = setting("object", seed, side=side)[2]
    kept = np.random.default_rng(seed).random(len(grid.nodes)) < share
    expected = resampled_grid(grid, *kept_cells(grid, kept), factor, 1)
    on_device = CudaGrid.of(grid)
    finer = resampled_grid(on_device, *kept_cells(on_device, cupy.asarray(kept)), factor, 1)
    found = finer.to_host()
    assert type(found) is SparseGrid and found.shape == expected.shape
    for name in ("low", "spacing", "nodes", "occupied", "ranks"):
        assert_array_equal(getattr(found, name), getattr(expected, name), strict=True)
    assert_allclose(found.values[1:], expected.values[1:], atol=2e-3)
    assert_array_equal(finer.neighbors().get(), expected.neighbors())


@settings(max_examples=30)
@given(st.integers(0, 999), st.sampled_from([0, 0.002, 0.1, 1]), st.sampled_from([1, 1.37, 2]))
def test_refining_equals_the_cpu_s(cupy, seed, share, factor):
    check_refining(cupy, seed, share, factor, 12)


def test_refining_with_many_threads(each_cupy):
    check_refining(each_cupy, 0, 0.03, 1.3, 3)


@pytest.fixture
def short_levels(monkeypatch):
    monkeypatch.setattr(model, "_MIN_RAYS", 20_000)
    monkeypatch.setattr(model, "_RAYS_PER_NODE", 1)


def test_it_learns_as_the_cpu_does_and_either_resumes_the_other(cupy, short_levels, tmp_path):
    scene, path = nerf.generated_scene(views=24, size=32), tmp_path / "checkpoint.npz"

    def psnr(field):
        return np.mean([score.psnr for score in nerf.evaluate(field, scene.test)])

    field, on_cpu = (
        nerf.fit(scene, steps=30, device="cuda", checkpoint=path),
        nerf.fit(scene, steps=30),
    )
    assert psnr(field) > 24 and psnr(field) == pytest.approx(psnr(on_cpu), abs=0.3)
    assert field._renderer.grid.spacing == on_cpu._renderer.grid.spacing < 0.06
    camera, opened = scene.test[0].camera, nerf.load_field(path)
    for options in ({}, {"alpha": True, "depth": True}):
        pair = (np.dstack(f.render(camera, **options)) for f in (field, opened))
        assert np.quantile(abs(np.subtract(*pair)), 0.99) < 1e-3
    assert field.density([0, 0, 0.6]) == opened.density([0, 0, 0.6]) > 0
    nerf.fit(scene, steps=33, checkpoint=path)
    assert psnr(nerf.fit(scene, steps=36, device="cuda", checkpoint=path)) > psnr(field) - 0.2


@contextlib.contextmanager
def recording():
    """Counts the launches and other work, and notes each kernel's arguments' types."""
    seen = SimpleNamespace(counts=collections.Counter(), sizes=[], signatures={})

    def run(kernel, arguments):
        seen.counts["launch"] += 1
        seen.signatures.setdefault(kernel.__name__, set()).add(tuple(map(typeof, arguments)))
        runners.run_serially(kernel, arguments)

    def note(name, size, waits):
        seen.counts["wait" if waits else "upload" if name == "upload" else "other"] += 1
        seen.sizes += [size] * (name in ("upload", "download"))

    with runners.without_a_gpu(run), pytest.MonkeyPatch.context() as patch:
        patch.setattr(stand_in, "on_work", note)
        yield seen


@pytest.fixture(scope="module")
def recorded():
    """The work of each step of a fit whose grid is refined once, and then of a render."""
    scene, steps = nerf.generated_scene(views=8, size=32), []

    def after_a_step(progress):
        grid = progress.field._renderer.grid
        steps.append((dict(seen.counts), max(seen.sizes), grid.spacing))
        seen.counts.clear()
        seen.sizes.clear()

    with recording() as seen, pytest.MonkeyPatch.context() as patch:
        patch.setattr(model, "_MIN_RAYS", 14_000)
        patch.setattr(model, "_RAYS_PER_NODE", 0)
        field = nerf.fit(scene, steps=9, device="cuda", callback=after_a_step)
        field.render(scene.test[0].camera)
    return steps, seen, field._renderer.grid.basis.nbytes


def test_a_step_is_four_launches_and_refining_stays_on_the_device(recorded):
    steps, render, basis_bytes = recorded
    counts, sizes, spacings = zip(*steps, strict=True)
    assert counts[1] == counts[2] == counts[8] == {"launch": 4, "upload": 1}
    assert counts[7]["wait"] == 2  # for the tallies
    assert spacings[4] < spacings[3] and sizes[4] <= basis_bytes
    assert render.counts == {"launch": 2, "upload": 2, "wait": 1}


@pytest.mark.parametrize("name", KERNELS)
def test_kernel_compiles_to_float32(recorded, name, monkeypatch):
    card = SimpleNamespace(compute_capability=(7, 5))
    monkeypatch.setattr("numba.cuda.dispatcher.get_current_device", lambda: card)
    (signature,), kernel = recorded[1].signatures[name], KERNELS[name]
    options = {
        "abi": "numba",
        "device": False,
        "launch_bounds": kernel.targetoptions["launch_bounds"],
    }
    library = _compile_pyfunc_with_fixup(kernel.py_func, signature, cc=(7, 5), **options)[0]
    for capability in ((7, 5), (9, 0)):
        ptx = library.get_asm_str(cc=capability)
        assert ".target sm_{}{}".format(*capability) in ptx and ".entry" in ptx
        assert not re.findall(r"\S*\.f64\S*|ld\.local|ld\.global\.nc", ptx)
        assert sum(map(int, re.findall(r"\.shared .*\[(\d+)\];", ptx))) <= 2**15
        assert name != "trace_gradients" or re.search(r"(red|atom)\.global\.add\.f32", ptx)
