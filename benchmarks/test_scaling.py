"""Scaling with threads, and with rasters that are larger than memory."""

import itertools
import multiprocessing
import sys
import time
import timeit
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import dask
import dask.array as da
import numpy as np
import pytest
import rasterio
import tifffile
import zarr
from scipy import ndimage
from scipy.spatial import KDTree

import smalti
from benchmarks import data
from benchmarks.peak import peak_gigabytes
from benchmarks.serial import serial_seconds
from tests.noise import NOISES, noisy_scene

_BAND = 4096
_PERIOD = 128  # of the generated membranes
_CALLS = {
    "slic": partial(smalti.slic, n_segments=12_000),
    "slic at 1080p": partial(smalti.slic, n_segments=2000),
    "segment": partial(smalti.segment, n_segments=600),
    "segment from 100000 cells": partial(smalti.segment, n_segments=100_000),
    "segment with Ward": partial(smalti.segment, weight="ward"),
}


def call_on(name, photos):
    """A function of the workers. It is at 12 megapixels, unless its name says otherwise."""
    image = data.tiled(photos, *((1080, 1920) if "1080p" in name else (3000, 4000)))
    if name == "region_graph":
        return partial(smalti.region_graph, smalti.slic(image, 12_000), image)
    return partial(_CALLS[name], image)


def gain_of_2_processes(name, photos, rounds=5):
    """The rate of two processes at once over that of one, which is all that threads can gain."""
    with multiprocessing.get_context("spawn").Manager() as manager:
        barrier = manager.Barrier(2)
        with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as processes:
            timing = partial(time_in_turns, name, photos, barrier, rounds)
            (alone, together), (_, other) = processes.map(timing, [True, False])
    return alone / together + alone / other


def time_in_turns(name, photos, barrier, rounds, runs_alone):
    """The seconds of a call while the other process waits, and while it makes the same call."""
    call, seconds = partial(call_on(name, photos), workers=1), []
    call()
    for runs in [runs_alone, True] * rounds:
        barrier.wait(600)
        seconds.append(timeit.timeit(call, number=1) if runs else 0)
    return np.median(seconds[::2]), np.median(seconds[1::2])


@pytest.mark.parametrize("name", [*_CALLS, "region_graph"])
def test_2_threads_vs_1(benchmark, race, note, photos, name):
    call = call_on(name, photos)
    race(lambda _: call(workers=2), lambda _: call(workers=1), [None], rounds=25)
    serial = np.median([serial_seconds(lambda: call(workers=8)) for _ in range(3)])
    note(f"{serial / benchmark.extra_info['peer_seconds']:7.1%} of one thread's time is serial")
    gain = gain_of_2_processes(name, photos)
    note(f"{benchmark.extra_info['ratio'] / gain:7.0%} of the {gain:.2f}× that two processes gain")


@pytest.mark.parametrize("name", _CALLS)
def test_cores_of_1_worker(benchmark, note, photos, name):
    call = partial(call_on(name, photos), workers=1)
    call()
    used, started = time.process_time(), time.perf_counter()
    benchmark.pedantic(call, rounds=3)
    note(f"{(time.process_time() - used) / (time.perf_counter() - started):7.2f} cores")


@pytest.mark.parametrize("name", ["slic", "segment with Ward"])
def test_dask_vs_memory(race, photos, name):
    image, call = data.tiled(photos, 3000, 4000), partial(_CALLS[name], workers=1)
    with dask.config.set(scheduler="synchronous"):
        lazy = da.from_array(image, 2048)
        race(lambda _: call(lazy).compute(), call, [image], rounds=5)


def write_mosaic(path, photos, side):
    pattern = np.moveaxis(data.tiled(photos, _BAND, _BAND), -1, 0)
    place = {"crs": "EPSG:32612", "transform": rasterio.Affine(1, 0, 3e5, 0, -1, 4e6)}
    layout = {"tiled": True, "compress": "deflate", "zlevel": 1, "num_threads": "all_cpus"}
    size = {"width": side, "height": side, "count": 3, "dtype": "uint8", "bigtiff": "yes"}
    with rasterio.open(path, "w", **size, **place, **layout) as dataset:
        for top in range(0, side, _BAND):
            for left in range(0, side, _BAND):
                window = (top, min(top + _BAND, side)), (left, min(left + _BAND, side))
                dataset.write(pattern[:, : side - top, : side - left], window=window)
    return path


BY_WARD = "--region-size", "24", "--weight", "ward"

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="reads peak memory in Linux's units")


def segment(path, output, *options):
    """The command's seconds, and the peak memory in GB of the process that works on the file."""
    started = time.perf_counter()
    peak = peak_gigabytes("segment", path, "-o", output, "--workers", "2", *options)
    return time.perf_counter() - started, peak


@pytest.mark.full
@on_linux
@pytest.mark.parametrize("side", [16_000, 50_000])
def test_mosaic_in_tiles(benchmark, note, photos, tmp_path, side):
    """Against the pixel rate of the same command on 12,000 pixels a side, in memory."""
    small = write_mosaic(tmp_path / "small.tif", photos, 2000)
    for memory in ("0.05", "8"):
        segment(small, tmp_path / memory, *BY_WARD, "--memory", memory)
    fitting = write_mosaic(tmp_path / "fits.tif", photos, 12_000)
    rate = 12_000**2 / segment(fitting, tmp_path / "fits", *BY_WARD, "--memory", "8")[0]
    large = write_mosaic(tmp_path / "large.tif", photos, side)
    seconds, peak = benchmark.pedantic(segment, (large, tmp_path / "large", *BY_WARD))
    large.unlink()
    share = side**2 / seconds / rate
    note(f"{seconds:.0f} s, {share:.0%} of the rate in memory; {peak:.1f} GB at peak")


def membranes():
    """A periodic 8-bit boundary map: the walls of Voronoi cells about 32 wide, in smooth noise."""
    rng, shape = np.random.default_rng(0), (_PERIOD,) * 3
    centers = KDTree(rng.uniform(0, _PERIOD, (64, 3)), boxsize=_PERIOD)
    nearest, second = centers.query(np.indices(shape).reshape(3, -1).T, 2)[0].T
    walls = np.exp(-(((second - nearest) / 4) ** 2)).reshape(shape)
    noise = ndimage.gaussian_filter(rng.normal(size=shape), 2, mode="wrap")
    return np.rint(255 * (0.15 + 0.7 * walls + 0.04 * noise / noise.std()).clip(0, 1)).astype("u1")


def write_membranes(path, pattern, side):
    array = zarr.create_array(path, shape=(side,) * 3, chunks=pattern.shape, dtype=pattern.dtype)
    for place in itertools.product(range(side // _PERIOD), repeat=3):
        array.blocks[place] = pattern
    return path


@pytest.mark.full
@on_linux
def test_membranes_in_tiles(benchmark, note, tmp_path):
    """A 1024³ Zarr boundary map, against the voxel rate of the same command on 512³ in memory."""
    pattern, options = membranes(), ("--weight", "boundary")
    small = write_membranes(tmp_path / "small.zarr", pattern, 256)
    for memory in ("0.1", "16"):
        segment(small, tmp_path / memory, *options, "--memory", memory)
    fitting = write_membranes(tmp_path / "fits.zarr", pattern, 512)
    rate = 512**3 / segment(fitting, tmp_path / "fits", *options, "--memory", "16")[0]
    large = write_membranes(tmp_path / "large.zarr", pattern, 1024)
    seconds, peak = benchmark.pedantic(segment, (large, tmp_path / "large", *options))
    share = 1024**3 / seconds / rate
    note(f"{seconds:.0f} s, {share:.0%} of the rate in memory; {peak:.1f} GB at peak")


@pytest.mark.full
@on_linux
def test_memory_at_10_times_the_pixels(benchmark, note, photos, tmp_path):
    options = "--n-segments", "20000", "--memory", "0.25"
    small, large = (write_mosaic(tmp_path / f"{n}.tif", photos, n) for n in (4000, 12_650))
    segment(small, tmp_path / "compiled", *options)
    _, before = segment(small, tmp_path / "small", *options)
    _, after = benchmark.pedantic(segment, (large, tmp_path / "large", *options))
    large.unlink()
    note(f"{after / before:7.2f}× the peak memory: {after:.3f} GB against {before:.3f} GB")


@on_linux
@pytest.mark.parametrize("kind", NOISES)
def test_memory_at_4_times_the_pixels_of_noise(benchmark, note, tmp_path, kind):
    """Most pixels lie in fragments of the clusters, which reach across the seams."""
    options = "--n-segments", "2000", "--memory", "0.1"
    small, large = tmp_path / "small.tif", tmp_path / "large.tif"
    for path, side in (small, 4000), (large, 8000):
        tifffile.imwrite(path, noisy_scene(kind, side), tile=(256, 256))
    segment(small, tmp_path / "compiled", *options)
    _, before = segment(small, tmp_path / "small", *options)
    _, after = benchmark.pedantic(segment, (large, tmp_path / "large", *options))
    large.unlink()
    note(f"{after / before:7.2f}× the peak memory: {after:.3f} GB against {before:.3f} GB")
