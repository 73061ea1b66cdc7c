import os
import subprocess
import sys
import timeit
import tracemalloc
from functools import partial

import pytest

import smalti
from benchmarks import data
from benchmarks.methods import METHODS


def test_photographs_vs_felzenszwalb(race, photos):
    race(METHODS["smalti"], METHODS["felzenszwalb"], photos, rounds=5)


def test_1080p_vs_felzenszwalb(race, photos):
    ours = partial(METHODS["smalti"], n_segments=2000)
    race(ours, METHODS["felzenszwalb"], [data.tiled(photos, 1080, 1920)], rounds=5, peer_rounds=3)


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


@pytest.mark.parametrize("cache", ["warm", "cold", "cold, one thread"])
def test_import_and_first_slic(benchmark, note, tmp_path, cache):
    program = (
        "import numpy, smalti; smalti.slic(numpy.eye(300, dtype='u1')[..., None].repeat(3, 2))"
    )
    environment = os.environ | ({} if cache == "warm" else {"NUMBA_CACHE_DIR": str(tmp_path)})
    environment |= {"SMALTI_WORKERS": "1"} if "one thread" in cache else {}
    start = partial(subprocess.run, [sys.executable, "-c", program], env=environment, check=True)
    benchmark.pedantic(start, **({"rounds": 5, "warmup_rounds": 1} if cache == "warm" else {}))
    note(f"{benchmark.stats['median']:.2f} s in a new process")


@pytest.mark.parametrize("cache", ["warm", "empty"])
def test_first_command(benchmark, note, photos, tmp_path, cache):
    smalti.write_picture(photo := tmp_path / "photo.png", photos[0])
    command = [sys.executable, "-m", "smalti", "segment", photo, "--workers", "2", "-o"]
    own = {} if cache == "warm" else {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
    start = partial(subprocess.run, env=os.environ | own, check=True, capture_output=True)
    if cache == "warm":
        start([*command, tmp_path / "first"])
    benchmark.pedantic(start, ([*command, tmp_path / "out"],))
    note(f"{benchmark.stats['median']:.2f} s on two cores")
