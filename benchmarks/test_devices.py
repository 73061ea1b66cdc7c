"""The same work on each device that is present: warm, synchronised, with the data resident."""

import importlib
import timeit
from functools import partial

import numpy as np
import pytest

import smalti
from benchmarks import data, stages
from smalti import coseg

pytestmark = pytest.mark.each_device
GPU = pytest.param("cuda", marks=pytest.mark.gpu)
# The shape, the superpixels, and the images in a batch on the CPU and on a GPU.
SIZES = {"481x321": (data.PHOTO_SHAPE, 600, 8, 512), "1080p": ((1080, 1920), 2000, 2, 32)}
GRAPHS, NODES, PAIRS = 1000, 160, 32


class Device:
    def __init__(self, name):
        self.is_gpu = name == "cuda"
        self.arrays = importlib.import_module("cupy") if self.is_gpu else np

    def finished(self, call):
        result = call()
        if self.is_gpu:
            self.arrays.cuda.get_current_stream().synchronize()
        return result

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

    return rate


@pytest.fixture(scope="module", params=SIZES)
def prepared(request, device, photos):
    images, n_segments = device.batch(photos, request.param)
    prepare = partial(stages.on_gpu, device.arrays) if device.is_gpu else stages.on_cpu
    return prepare(images, n_segments), len(images)


@pytest.mark.parametrize("stage", stages.STAGES)
def test_stage(rate, prepared, stage):
    rate(prepared[0][stage], prepared[1], "images")


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("method", ["slic", "segment"])
def test_whole_call(rate, device, photos, method, size):
    images, n_segments = device.batch(photos, size)
    call = partial(smalti.process_batch, graphs=False, n_segments=n_segments)
    rate(partial(call, device.arrays.asarray(images), method), len(images), "images")


@pytest.mark.parametrize("method", ["slic", "segment"])
def test_one_photograph(rate, device, photos, method):
    rate(partial(getattr(smalti, method), device.arrays.asarray(photos[0])), 1, "images")


@pytest.mark.parametrize("device", [GPU], indirect=True)
@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("way", ["images up", "labels down"])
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


@pytest.mark.parametrize("device", [GPU], indirect=True)
@pytest.mark.parametrize("peer", ["eigsh", "dense eigh"])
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
