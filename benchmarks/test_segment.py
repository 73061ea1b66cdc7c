import timeit
import tracemalloc
from functools import partial

import pytest

import smalti
from benchmarks import data
from benchmarks.methods import METHODS
from smalti.graphseg.network.backbone import resized
from smalti.graphseg.network.models import torch_threads
from smalti.graphseg.network.tokens import backbone


def test_photographs_vs_felzenszwalb(race, photos):
    race(METHODS["smalti"], METHODS["felzenszwalb"], photos, rounds=5)


def test_dinov2_vs_its_forward_pass(race, photos):
    torch = pytest.importorskip("torch")
    try:
        network = backbone()
    except (ImportError, OSError) as error:
        pytest.skip(str(error))
    pixels = network.standardized(resized(photos[0], photos[0].shape[:2], network.patch_size)[None])

    def peer(_):
        with torch_threads(1), torch.inference_mode():
            network.model(pixels)

    race(partial(smalti.segment, features="dinov2", workers=1), peer, photos[:1], rounds=5)


def test_1080p_vs_felzenszwalb(race, photos):
    ours = partial(METHODS["smalti"], n_segments=2000)
    race(ours, METHODS["felzenszwalb"], [data.tiled(photos, 1080, 1920)], rounds=5, peer_rounds=3)


def test_ward_vs_slic(race, photos):
    ward = partial(smalti.segment, weight="ward", workers=1)
    slic = partial(smalti.slic, n_segments=12_000, workers=1)
    race(ward, slic, [data.tiled(photos, 3000, 4000)], rounds=5)


@pytest.mark.parametrize("superpixels", ["default", "one per 1000 pixels"])
def test_50_megapixels(benchmark, note, photos, superpixels):
    def segment(image):
        options = {} if superpixels == "default" else {"n_segments": image[..., 0].size // 1000}
        return smalti.segment(image, workers=1, **options)

    small, large = data.tiled(photos, 1250, 2500), data.tiled(photos, 5000, 10_000)
    small_seconds = min(timeit.repeat(partial(segment, small), number=1, repeat=5))
    benchmark.pedantic(segment, (large,), rounds=3)
    # Kernels cannot allocate, so tracemalloc sees everything.
    tracemalloc.start()
    segment(large)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    per_pixel = (
        f"{benchmark.stats['min'] * 20:.0f} ns a pixel, against {small_seconds * 320:.0f} at 3 MP"
    )
    note(f"{peak / 50e6:.1f} bytes a pixel at peak; {per_pixel}")
