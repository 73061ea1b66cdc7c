"""Each headline path's time on one thread, against the least that its bytes and operations allow.

An operation is one arithmetic step on a 32-bit value; a multiply-add is one. It counts twice on 64
bits, and in part on fewer. Branches, table look-ups and Python count for nothing, and bytes are
only those that must reach memory, so no code reaches a floor.
"""

import math
import timeit
from collections import Counter
from functools import partial

import numpy as np
import pytest

import smalti
from benchmarks import data
from smalti import nerf
from smalti.coseg.sources import as_sources
from smalti.kernels.runtime.blas import single_threaded_blas
from smalti.kernels.voxel.cpu.backward import trace_gradients
from smalti.kernels.voxel.cpu.update import update_planes
from smalti.nerf.models.voxel import numba_renderer

CANDIDATES = 9 * (2 * 5 + 3)  # for each of 9 centers, 5 gaps and squares, a comparison, 2 choices
IN_AND_OUT = 3 + 4  # bytes of a pixel, and of its label


def slic_operations(pixels, cells):
    value_range, lab, smoothing, borders = 3 * 6 / 4, 3 * (6 + 8 + 12) + 17, 3 * 20 / 2, 2
    iterations = cells * 5 * 32 * (CANDIDATES + 6)
    return pixels * (value_range + lab + smoothing + CANDIDATES + borders) + iterations


def graph_operations(pixels):
    return pixels * (2 + 3 * 2)  # two comparisons, and three sums in 64 bits


def segment_operations(pixels, cells):
    """Over all the rounds, about 10 edges are weighed for each superpixel."""
    weighing = 2 * 56 + 9 * 12 + 12  # the histograms' gaps, nine logarithms, and an exponential
    sketch = 3 * pixels
    return (
        slic_operations(pixels, cells) + graph_operations(pixels) + sketch + 10 * cells * weighing
    )


def classic_operations(images):
    """For 500 superpixels, 300 words, 552 features, and 64 eigenvectors from 144 Lanczos steps."""
    nodes, words, features, basis, steps = 500, 300 * 64, 552, 64, 144
    operations = 8 * 300 * 50 * words + 2 * 4 * features**3  # the dictionary, and the whitening
    for image, source in zip(images, as_sources(images), strict=True):
        small = source.working_copy[..., 0].size
        operations += 24 * small + segment_operations(small, nodes) + small / 16 * words
        operations += 2 * nodes * steps * (steps + basis) + basis * nodes * features
        operations += 4 * basis * features * (features + basis) + 4 * nodes**2 * 25
        operations += image[..., 0].size * 16 * 17  # 16 superpixels vote on each pixel
    return operations


def best_seconds(call):
    return min(timeit.repeat(call, number=1, repeat=5))


@pytest.fixture
def against_floor(benchmark, note):
    """The machine's rates are measured beside each call: by a large copy, and a matrix product."""

    def against_floor(call, moved, operations, *, count=1, rounds=9):
        source, target = np.ones((2, 1 << 27), np.uint8)
        matrix = np.ones((1024, 1024), np.float32)
        with single_threaded_blas():
            arithmetic = len(matrix) ** 3 / best_seconds(lambda: matrix @ matrix)
            bandwidth = 2 * len(source) / best_seconds(partial(np.copyto, target, source))
            benchmark.pedantic(call, rounds=rounds, warmup_rounds=1)
        floors, taken = (moved / bandwidth, operations / arithmetic), benchmark.stats["min"]
        by_bytes, by_operations, each = (
            f"{float(f'{1000 * seconds / count:.3g}'):g} ms" for seconds in (*floors, taken)
        )
        note(
            f"{taken / max(floors):.1f}× its floor: {each}, against {by_bytes} for "
            f"{moved / count / 1e6:,.1f} MB and {by_operations} for "
            f"{operations / count / 1e6:,.0f} million operations"
        )

    return against_floor


def photograph_floor(against_floor, photos, call, operations):
    count, pixels = len(photos), math.prod(data.PHOTO_SHAPE)
    work = count * IN_AND_OUT * pixels, count * operations(pixels)
    against_floor(lambda: [call(photo).size for photo in photos], *work, count=count)


def test_slic(against_floor, photos):
    call = partial(smalti.slic, n_segments=400, workers=1)
    photograph_floor(against_floor, photos, call, partial(slic_operations, cells=400))


def test_region_graph(against_floor, photos):
    labels = {id(photo): smalti.slic(photo, 400) for photo in photos}

    def call(photo):
        return smalti.region_graph(labels[id(photo)], photo, workers=1).edges

    photograph_floor(against_floor, photos, call, graph_operations)


def test_segment(against_floor, photos):
    call = partial(smalti.segment, n_segments=600, workers=1)
    photograph_floor(against_floor, photos, call, partial(segment_operations, cells=600))


def test_classic_cosegment(against_floor, cows):
    def call():
        return list(smalti.cosegment(cows, features="classic", workers=1).masks)

    moved = sum(image[..., 0].size for image in cows) * (2 * 3 + 1)
    against_floor(call, moved, classic_operations(cows), count=len(cows), rounds=3)


def test_nerf_fit(against_floor, data_folder, monkeypatch):
    """The grid outgrows the cache. A sample shares four of its eight corners with the last."""
    lego = data_folder / "nerf/lego_100"
    scene = nerf.load_scene(lego) if lego.is_dir() else nerf.generated_scene()
    fit = partial(nerf.fit, scene, steps=500, workers=1)
    counts = Counter()

    def trace(*arguments):
        counts["samples"] += trace_gradients(*arguments)
        starts = arguments[8]
        counts["records"] += int((starts[:, -1] - starts[:, 0]).sum())

    def update(*arguments):
        counts["nodes"] += update_planes(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(numba_renderer, "trace_gradients", trace)
        patch.setattr(numba_renderer, "update_planes", update)
        fit()
    work = {  # bytes and operations
        "samples": (4 * 64, 16 * (7 * 2 + 1) + 150),  # interpolation; activation, there and back
        "records": (2 * 48, 16 * (8 + 8)),  # written and read; shared among eight corners
        "nodes": (4 * 64 + 24, 16 * (6 * 4 + 14)),  # values and moments; smoothing, and a step
    }
    against_floor(fit, *sum(counts[name] * np.array(each) for name, each in work.items()), rounds=2)
