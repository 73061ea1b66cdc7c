"""The voxel field's CUDA kernels, against the reference and against the CPU's kernels."""

import collections
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from smalti import nerf
from smalti.kernels.voxel.spec import BASIS_RAYS, VIEW_LANES, LossWeights
from smalti.nerf.models.voxel import model, schedule
from smalti.nerf.models.voxel.batches import RayBatch, new_draw, new_tallies
from smalti.nerf.models.voxel.grid import SparseGrid, kept_cells, node_rows, resampled_grid
from smalti.nerf.models.voxel.numba_renderer import NumbaRenderer
from tests.gpu import runners, stand_in
from tests.kernels.voxel.settings import KINDS, USED, marched, random_training_set, setting
from tests.reference import voxel as reference

pytest.importorskip("numba_cuda")

from smalti.nerf.models.voxel import cuda_renderer
from smalti.nerf.models.voxel.cuda_grid import CudaGrid
from smalti.nerf.models.voxel.cuda_renderer import CudaRenderer

# As Python, the random numbers' products wrap around with a warning.
pytestmark = pytest.mark.filterwarnings("ignore:overflow encountered in scalar")

TONE = np.array([[0.9, 1.1, 1.3, 0], [0.02, -0.03, 0, 0], [0.2, 0.4, 1, 0]], np.float32)
ANY_KIND, SEEDS, SIDES = st.sampled_from(KINDS), st.integers(0, 999), st.sampled_from([12, 37])


@pytest.fixture
def short_steps(monkeypatch):
    """So that a ray takes several rounds through a grid that is small enough for Python."""
    monkeypatch.setattr("smalti.nerf.models.voxel.grid._STEP", 0.2)


def renderers(grid, geometry):
    """One on the CPU, and one on CUDA."""
    return NumbaRenderer(grid, geometry.space), CudaRenderer(grid, geometry.space, "cuda:0")


@settings(max_examples=25)
@given(ANY_KIND, SEEDS, st.sampled_from([0, 0.3, 1]), st.sampled_from([-40, 0, 3, 200]), SIDES)
def test_rendering_follows_the_reference(cupy, kind, seed, fill, density, side):
    views, geometry, grid, cells = setting(kind, seed, fill, density, side=side)
    own, twin = renderers(grid, geometry)
    camera = geometry.space.table([views[0].camera.resized(8, 5)])
    results, rays = twin.trace(camera, 3, 40, TONE, 1)
    assert_allclose(rays, own.trace(camera, 3, 40, TONE, 1)[1], atol=2e-5, rtol=2e-5)
    for result, ray in zip(results, rays, strict=True):
        samples = marched(grid, cells, geometry.space, ray)
        color, opacity = reference.exposed(samples, *TONE[:, :3]), sum(w for w, _, _ in samples)
        assert_allclose(result[:4], [*color, opacity], atol=1e-4)
        assert result[3] * result[4] == pytest.approx(sum(w * s for w, _, s in samples), abs=1e-3)


@pytest.mark.usefixtures("short_steps")
def test_rendering_with_many_threads(each_cupy, monkeypatch):
    views, geometry, grid, _ = setting("object", 0, fill=0.9, density=1.5, side=6)
    own, twin = renderers(grid, geometry)
    camera = geometry.space.table([views[1].camera.resized(7, 5)])
    expected = own.trace(camera, 0, 35, TONE, 1)[0]
    assert expected[:, 3].max() > 0.998 > expected[:, 3].min()  # some rays terminate
    assert_allclose(twin.trace(camera, 0, 35, TONE, 1)[0], expected, atol=2e-4)
    monkeypatch.setattr(cuda_renderer, "_RAYS_AT_ONCE", 2)
    assert_allclose(twin.colors(camera, 3, TONE), expected[:3, :3].clip(0, 1), atol=2e-4)


def test_a_sample_in_a_cell_that_has_no_rows_reads_none_beyond_the_grid_s(cupy):
    """Rounding can put one there. The serial runner checks every index."""
    views, geometry, grid, _ = setting("object", 0, fill=0.003)
    grid.occupied = setting("object", 0, fill=1)[2].occupied
    camera, twin = geometry.space.table([views[0].camera]), renderers(grid, geometry)[1]
    opacities = twin.trace(camera, 0, 30, TONE, 1)[0][:, 3]
    assert 0.5 < opacities.max() <= 1


def optimizers(kind, seed, anchors=5, **options):
    """One on each device, with uneven errors and exposures, and a mask."""
    views, geometry, grid, _ = setting(kind, seed, masked=0.2, **options)
    data, moments = random_training_set(views, geometry, seed, anchors), node_rows(len(grid.values))
    moments[:], data.ranges[1, 3] = np.where(USED, 1e-4, 1), 0.05 * (seed % 2)
    return [
        renderer.optimizer(moments, data, new_tallies(len(views)), 1)
        for renderer in renderers(grid, geometry)
    ]


def batch_of(count, optimizer, seed):
    lanes = np.array([USED * 1e-2, USED * 1e-3], np.float32)
    losses = LossWeights(*np.float32([0.05, 0.02, 0.1, 0.3]))
    return RayBatch(count, new_draw(len(optimizer.errors()), seed), lanes, losses)


def changes_of_a_step(optimizer, batch):
    def state():
        return np.hstack([optimizer.renderer.host_grid().values, optimizer.moments()])

    before = state()
    optimizer.step(batch)
    exposures, basis = optimizer.tallies()
    return state() - before, exposures[..., :3].reshape(-1, 15), basis.reshape(-1, 48)


def check_a_step(first, second, batch):
    """Column by column. The CPU rounds a sample's place in its cell to 10 bits; and among many
    rays, some sample lies so near a face that the devices put it in different cells."""
    tolerance = 0.03 if batch.count > 100 else 0.01
    theirs, ours = changes_of_a_step(first, batch), changes_of_a_step(second, batch)
    for found, expected in zip(ours, theirs, strict=True):
        errors, sizes = np.linalg.norm([found - expected, expected], axis=1)
        assert sizes.max() > 1e-3 and (errors <= tolerance * sizes + 1e-6).all()


@settings(max_examples=20)
@given(ANY_KIND, SEEDS, st.booleans(), st.booleans(), SIDES, st.sampled_from([41, BASIS_RAYS + 99]))
def test_a_step_equals_the_cpu_s(cupy, kind, seed, has_anchors, is_dense, side, count):
    first, second = optimizers(kind, seed, 5 * has_anchors, density=2 * is_dense, side=side, zoom=3)
    check_a_step(first, second, batch_of(count, first, seed * 4_000_000))


@pytest.mark.usefixtures("short_steps")
def test_a_step_with_many_threads(each_cupy):
    first, second = optimizers("capture", 0, density=1, side=5)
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
            optimizer.step(batch_of(2, first, seed))  # an anchor and one ray, so none can race
            optimizer.synchronize()
        assert_allclose(second.errors(), first.errors(), atol=1e-3)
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
    # The CPU's coordinates are float64.
    assert_allclose(found.values[1:], expected.values[1:], atol=2e-3, rtol=2e-3)
    assert_array_equal(finer.neighbors().get(), expected.neighbors())


@settings(max_examples=30)
@given(SEEDS, st.sampled_from([0, 0.002, 0.1, 1]), st.sampled_from([1, 1.37, 2]))
def test_refining_equals_the_cpu_s(cupy, seed, share, factor):
    check_refining(cupy, seed, share, factor, 12)


def test_refining_with_many_threads(each_cupy):
    check_refining(each_cupy, 0, 0.03, 1.3, 3)


@pytest.fixture
def short_levels(monkeypatch):
    monkeypatch.setattr(schedule, "_MIN_RAYS", 20_000)
    monkeypatch.setattr(schedule, "_MIN_RAYS_PER_NODE", 1)
    monkeypatch.setattr(schedule, "_LONE_RAYS_PER_NODE", 1)


@pytest.mark.usefixtures("short_levels")
def test_it_learns_as_the_cpu_does_and_either_resumes_the_other(cupy, tmp_path):
    scene, path = nerf.generated_scene(views=24, size=32), tmp_path / "checkpoint.npz"

    def psnr(field):
        return np.mean([score.psnr for score in nerf.evaluate(field, scene.test)])

    field = nerf.fit(scene, steps=30, device="cuda", checkpoint=path)
    on_cpu = nerf.fit(scene, steps=30)
    assert psnr(field) > 24 and psnr(field) == pytest.approx(psnr(on_cpu), abs=0.3)
    assert 0.06 > field._renderer.grid.spacing == pytest.approx(on_cpu._renderer.grid.spacing, 0.02)
    camera, opened = scene.test[0].camera, nerf.load_field(path)
    images = [
        [f.render(camera), *f.render(camera, alpha=True, depth=True)] for f in (field, opened)
    ]
    for found, expected in zip(*images, strict=True):
        assert np.quantile(abs(found - expected), 0.99) < 1e-3
    assert field.density([0, 0, 0.6]) == opened.density([0, 0, 0.6]) > 0
    field.save(tmp_path / "field.npz")
    reopened = nerf.load_field(tmp_path / "field.npz", device="cuda")
    assert psnr(reopened) == pytest.approx(psnr(field), abs=0.1)
    nerf.fit(scene, steps=33, checkpoint=path)
    assert psnr(nerf.fit(scene, steps=36, device="cuda", checkpoint=path)) > psnr(field) - 0.2


def test_a_fit_gets_the_residuals_that_it_gets_on_the_cpu(cupy, monkeypatch):
    monkeypatch.setattr(model.schedule, "_FINISHED_RAYS", 1)
    scene = nerf.generated_scene(views=8, size=16)
    field, on_cpu = (nerf.fit(scene, steps=1, device=device) for device in ("cuda", "cpu"))
    view = scene.train[0]
    found = field.render(view.camera)
    assert abs(found - on_cpu.render(view.camera)).mean() < 0.005
    field._residuals = None
    assert abs(found - view.image).mean() < abs(field.render(view.camera) - view.image).mean()


def test_a_grid_that_is_pruned_to_nothing_trains_on(cupy, short_levels, monkeypatch):
    monkeypatch.setattr(model, "_MIN_SHARE", np.inf)
    monkeypatch.setattr(model, "_MIN_PEAK", np.inf)
    scene = nerf.generated_scene(views=8, size=8)
    field = nerf.fit(scene, steps=16, device="cuda")
    assert len(field._renderer.grid.nodes) == 1
    assert_allclose(field.render(scene.test[0].camera), 1)


@pytest.mark.usefixtures("short_levels")
def test_a_step_is_four_launches_and_refining_stays_on_the_device(monkeypatch):
    scene, steps, counts, sizes = nerf.generated_scene(views=8, size=32), [], [], []

    def run(kernel, arguments):
        counts.append("launch")
        runners.run_serially(kernel, arguments)

    def note(name, size, waits):
        counts.append("wait" if waits else "upload" if name == "upload" else "other")
        sizes.append(size * (name in ("upload", "download")))

    def after_a_step(progress):
        steps.append((collections.Counter(counts), max(sizes), progress.field._renderer.grid))
        del counts[:], sizes[:]

    monkeypatch.setattr(stand_in, "on_work", note)
    with runners.without_a_gpu(run):
        field = nerf.fit(scene, steps=16, device="cuda", callback=after_a_step)
        field.render(scene.test[0].camera)
    assert collections.Counter(counts) == {"launch": 2, "upload": 2, "wait": 1}
    assert steps[0][2] is not steps[-1][2]
    for number, (work, largest_transfer, grid) in enumerate(steps[1:], 1):
        assert largest_transfer <= grid.basis.nbytes < grid.values.size * 4
        if grid is steps[number - 1][2] and number % 8 == 7:
            assert work["wait"] == 2  # for the tallies
        elif grid is steps[number - 1][2]:
            assert work == {"launch": 4, "upload": 1}


def test_a_gpu_that_is_absent_is_refused_before_any_work(monkeypatch, tmp_path):
    scene = nerf.generated_scene(views=8, size=8)
    nerf.fit(scene, steps=1).save(path := tmp_path / "field.npz")
    with runners.without_a_gpu(None):
        with pytest.raises(ValueError, match="the last GPU is 'cuda:0'"):
            nerf.fit(scene, device="cuda:1")
        with pytest.raises(ValueError, match="the last GPU is 'cuda:0'"):
            nerf.load_field(path, device="cuda:1")
    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.raises(ValueError, match="device is 'cuda', but the GPU needs the cuda12 extra"):
        nerf.fit(scene, device="cuda")
