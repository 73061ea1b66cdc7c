"""The same work on each device that is present: warm, synchronized, with the data resident."""

import collections
import importlib
import time
import timeit
from functools import partial
from unittest import mock

import numpy as np
import pytest

import smalti
from benchmarks import data, stages
from smalti import coseg, nerf
from smalti.core.threads import default_workers

pytestmark = pytest.mark.each_device
GPU = pytest.param("cuda", marks=pytest.mark.gpu)
# The shape, the superpixels, and the images in a batch on the CPU and on a GPU.
SIZES = {"481x321": (data.PHOTO_SHAPE, 600, 8, 512), "1080p": ((1080, 1920), 2000, 2, 32)}
GRAPHS, NODES, PAIRS = 1000, 160, 32
VOLUME_SIDE, VIEW_SIDE = 256, 800
FIT_SECONDS, FIT_THREADS = {"cpu": 120, "cuda": 5}, 2


class Device:
    def __init__(self, name):
        self.name, self.is_gpu = name, name == "cuda"
        self.arrays = importlib.import_module("cupy") if self.is_gpu else np

    def finished(self, call):
        result = call()
        if self.is_gpu:
            self.arrays.cuda.get_current_stream().synchronize()
        return result

    def shares(self, call):
        """Each kernel's share of one call's time, from events around its launches."""
        from smalti.kernels.runtime import launch

        cuda, start, spans = self.arrays.cuda, launch._start, []

        def start_between_events(kernel, *arguments):
            before, after = cuda.Event(), cuda.Event()
            before.record()
            start(kernel, *arguments)
            after.record()
            spans.append((kernel, before, after))

        with mock.patch.object(launch, "_start", start_between_events):
            started = time.perf_counter()
            self.finished(call)
            milliseconds = 1000 * (time.perf_counter() - started)
        shares = collections.Counter()
        for kernel, *events in spans:
            name = f"`{kernel.__module__.rpartition('.')[2]}.{kernel.__name__}`"
            shares[name] += cuda.get_elapsed_time(*events) / milliseconds
        shares["CuPy, torch and the host"] = 1 - shares.total()
        return dict(shares.most_common())

    def batch(self, photos, size):
        shape, n_segments, *counts = SIZES[size]
        sheets = [data.tiled(photos[i:] + photos[:i], *shape) for i in range(len(photos))]
        return np.stack([sheets[i % len(sheets)] for i in range(counts[self.is_gpu])]), n_segments


@pytest.fixture(scope="module", params=["cpu", GPU])
def device(request):
    return Device(request.param)


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    """Always scikit-image's samples, so that every machine times the same pixels."""
    return data.photographs(tmp_path_factory.mktemp("no-data"), 6)


@pytest.fixture
def rate(benchmark, note, device):
    """Time a call that does `count` things, and report the throughput."""

    def rate(call, count, unit, rounds=5):
        benchmark.pedantic(device.finished, (call,), rounds=rounds, warmup_rounds=1)
        seconds = benchmark.stats["median"] / count
        benchmark.extra_info.update(unit=unit, per_second=1 / seconds)
        note(f"{1 / seconds:10,.1f} {unit} a second, {1000 * seconds:.3f} ms each")
        if device.is_gpu:
            benchmark.extra_info["shares"] = device.shares(call)

    return rate


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("method", ["slic", "segment"])
def test_whole_call(rate, device, photos, method, size):
    images, n_segments = device.batch(photos, size)
    call = partial(smalti.process_batch, graphs=False, n_segments=n_segments)
    rate(partial(call, device.arrays.asarray(images), method), len(images), "images")


def test_one_frame(rate, device, photos):
    shape, n_segments = SIZES["1080p"][:2]
    frame = device.arrays.asarray(data.tiled(photos, *shape))
    rate(partial(smalti.slic, frame, n_segments), 1, "images", rounds=21)


@pytest.mark.parametrize("method", ["slic", "segment"])
def test_one_photograph(rate, device, photos, method):
    rate(partial(getattr(smalti, method), device.arrays.asarray(photos[0])), 1, "images")


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("way", ["images up", "labels down"])
@pytest.mark.parametrize("device", [GPU], indirect=True)
def test_transfer(rate, device, photos, size, way):
    images, cupy = device.batch(photos, size)[0], device.arrays
    labels = cupy.zeros(images.shape[:3], np.int32)
    rate(partial(cupy.asarray, images) if way == "images up" else labels.get, len(images), "images")


@pytest.fixture(scope="module")
def graphs(device, photos):
    found = [smalti.region_graph(device.arrays.asarray(smalti.slic(one, NODES))) for one in photos]
    return [found[i % len(found)] for i in range(GRAPHS if device.is_gpu else 50)]


def test_bases_of_small_graphs(rate, graphs):
    rate(partial(smalti.laplacian_basis, graphs, PAIRS), len(graphs), "graphs")


def test_basis_of_20_000_nodes(rate, device, photos):
    labels = device.arrays.asarray(smalti.slic(data.tiled(photos, 1080, 1920), 20_000))
    rate(partial(smalti.laplacian_basis, smalti.region_graph(labels), PAIRS), 1, "graphs", rounds=3)


@pytest.mark.parametrize("peer", ["eigsh", "dense eigh"])
@pytest.mark.parametrize("device", [GPU], indirect=True)
def test_bases_vs_cupy(rate, note, benchmark, device, graphs, peer):
    """The loop over `eigsh` is timed on a sample. Neither peer's time includes the Laplacians."""
    from cupyx.scipy.sparse import identity
    from cupyx.scipy.sparse.linalg import eigsh

    cupy, sample = device.arrays, [smalti.normalized_laplacian(graph) for graph in graphs[:20]]
    if peer == "eigsh":  # it finds only the greatest eigenvalues
        flipped = [2 * identity(one.shape[0], format="csr") - one for one in sample]
        count, theirs = len(flipped), lambda: [eigsh(one, PAIRS, which="LA") for one in flipped]
    else:
        stack = cupy.tile(sample[0].toarray(), (GRAPHS // 4, 1, 1))
        count, theirs = len(stack), partial(cupy.linalg.eigh, stack)
    peer_seconds = min(timeit.repeat(partial(device.finished, theirs), number=1, repeat=2)) / count
    rate(partial(smalti.laplacian_basis, graphs, PAIRS), len(graphs), "graphs")
    benchmark.extra_info["ratio"] = ratio = peer_seconds * benchmark.extra_info["per_second"]
    note(f"{ratio:7.2f}× as fast as CuPy's {peer}")


def test_functional_maps(rate, device):
    rng, count = np.random.default_rng(0), 500 if device.is_gpu else 20
    edges = np.column_stack([np.arange(count).repeat(5), rng.integers(count, size=5 * count)])
    arrays = rng.normal(size=(count, PAIRS, 339)), np.sort(rng.random((count, PAIRS)))
    solve = partial(coseg.functional_maps, *map(device.arrays.asarray, arrays), edges)
    rate(solve, len(solve().edges), "maps")


@pytest.fixture(scope="module", params=SIZES)
def prepared(request, device, photos):
    images, n_segments = device.batch(photos, request.param)
    prepare = partial(stages.on_gpu, device.arrays) if device.is_gpu else stages.on_cpu
    return prepare(images, n_segments), len(images)


@pytest.mark.parametrize("stage", stages.STAGES)
def test_stage(rate, prepared, stage):
    rate(prepared[0][stage], prepared[1], "images")


@pytest.mark.full
@pytest.mark.parametrize("weight", ["ward", "boundary"])
def test_volume(rate, device, photos, weight):
    volume = device.arrays.asarray(data.volume(photos, VOLUME_SIDE))
    call = partial(smalti.segment, volume, weight=weight, channel_axis=None)
    rate(call, 1, "volumes", rounds=3)


@pytest.mark.full
def test_pooling_and_its_gradient(rate, device, photos):
    import torch

    images = np.stack(photos)
    labels = torch.tensor(smalti.process_batch(images, graphs=False).labels, device=device.name)
    features = torch.rand(
        len(images), 64, *images.shape[1:3], device=device.name, requires_grad=True
    )

    def step():
        rows = smalti.reduce_regions(labels, features, channel_axis=1, batched=True)
        return torch.autograd.grad(rows.square().sum(), features)

    rate(step, len(images), "images")


@pytest.mark.parametrize("threads", [1, 2, 4, 8, 16, 32, 64])
@pytest.mark.parametrize("work", ["one frame", "a batch"])
@pytest.mark.parametrize("device", ["cpu"], indirect=True)
def test_threads(rate, photos, work, threads):
    if default_workers() < max(threads, 4):
        pytest.skip(f"needs {max(threads, 4)} cores")
    if work == "one frame":
        shape, n_segments = SIZES["1080p"][:2]
        frame = data.tiled(photos, *shape)
        rate(partial(smalti.slic, frame, n_segments, workers=threads), 1, "images", rounds=9)
    else:
        images = np.stack(photos * 2 * threads)
        call = partial(smalti.process_batch, images, "segment", graphs=False, workers=threads)
        rate(call, len(images), "images", rounds=3)


@pytest.fixture(scope="module")
def scene(data_folder):
    """Lego if it is there at full size, and what it is called."""
    if (folder := data_folder / "nerf/lego").is_dir():
        return nerf.load_scene(folder), "Lego"
    return nerf.generated_scene(views=24, size=VIEW_SIDE), "the generated scene"


@pytest.fixture(scope="module")
def fitted(device, scene):
    """A field after the device's allowance of time, and the seconds that it took."""
    fit = partial(nerf.fit, scene[0], device=device.name, workers=FIT_THREADS)
    fit(steps=300)  # long enough to prune and refine
    started = time.perf_counter()
    field = fit(seconds=FIT_SECONDS[device.name])
    return field, time.perf_counter() - started


@pytest.mark.full
def test_fit_at_800(benchmark, note, fitted, scene):
    """The call that is timed is the scoring."""
    (field, seconds), (views, name) = fitted, scene
    scores = benchmark.pedantic(nerf.evaluate, (field, views.test[:: -(-len(views.test) // 8)]))
    benchmark.extra_info["psnr"] = psnr = float(np.mean([score.psnr for score in scores]))
    note(f"{psnr:.2f} dB on {name} in {seconds:.1f} s")


@pytest.mark.full
def test_view_at_800(rate, fitted, scene):
    rate(partial(fitted[0].render, scene[0].test[0].camera), 1, "views", rounds=9)
