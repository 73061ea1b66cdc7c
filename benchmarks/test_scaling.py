"""Scaling with threads, and with rasters that are larger than memory."""

import itertools
import sys
import time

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


@pytest.mark.parametrize("call", ["slic", "region_graph", "segment", "segment from 100000 cells"])
def test_2_threads_vs_1(benchmark, race, note, photos, call):
    image = data.tiled(photos, 3000, 4000)
    labels = smalti.slic(image, 12_000)

    def run(workers):
        if call == "slic":
            return smalti.slic(image, 12_000, workers=workers)
        if call == "region_graph":
            return smalti.region_graph(labels, image, workers=workers)
        return smalti.segment(image, n_segments=100_000 if "from" in call else 600, workers=workers)

    race(lambda _: run(2), lambda _: run(1), [None], rounds=7)
    serial = np.median([serial_seconds(lambda: run(8)) for _ in range(5)])
    note(f"{serial / benchmark.extra_info['peer_seconds']:7.1%} of one thread's time is serial")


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
