"""A file that does not fit the memory budget gives the results of one that does."""

import signal
import subprocess
import sys

import numpy as np
import pytest
import rasterio
import rasterio.shutil
import skimage.data
import tifffile

import smalti
from smalti.files.ledger import states as existing
from smalti.files.read import rasters
from smalti.graphseg.backends.tiled import components
from smalti.pipelines import collection
from tests.tiles import SMALL, assert_same_in_tiles

PLACE = {"crs": "EPSG:32612", "transform": rasterio.Affine(30, 0, 3e5, 0, -30, 4e6)}


def save(path, pixels, **options):
    height, width, count = pixels.shape
    profile = {"width": width, "height": height, "count": count, "dtype": pixels.dtype}
    with rasterio.open(path, "w", **profile, **PLACE, compress="deflate", **options) as dataset:
        dataset.write(np.moveaxis(pixels, -1, 0))
    return path


def make(kind, folder):
    photo, path = skimage.data.coffee(), folder / "a.tif"
    if kind in ("slide", "jpeg 2000 slide"):
        codec = "jpeg" if kind == "slide" else tifffile.COMPRESSION.APERIO_JP2000_RGB
        with tifffile.TiffWriter(path := folder / "a.svs") as file:
            file.write(
                photo, tile=(240, 240), compression=codec, description="Aperio", metadata=None
            )
            file.write(photo[::8, ::8], metadata=None)
    elif kind == "photograph":
        tifffile.imwrite(path, photo, rowsperstrip=16)
    elif kind == "palette":
        colors = np.random.default_rng(0).integers(0, 2**16, (3, 256), np.uint16)
        tifffile.imwrite(path, photo[..., 0] // 32, colormap=colors, tile=(64, 64))
    elif kind == "cmyk":
        inks = np.dstack([255 - photo, photo[..., 0] // 8])
        tifffile.imwrite(path, inks, photometric="separated", rowsperstrip=16)
    elif kind == "inverted":
        tifffile.imwrite(path, photo[..., 0], photometric="miniswhite", rowsperstrip=16)
    elif kind == "rotated":
        tifffile.imwrite(path, photo, extratags=[(274, "H", 1, 6)], tile=(64, 64))
    elif kind == "associated alpha":
        alpha = np.tri(400, 600, 200, np.uint8)[..., None]
        pixels = np.dstack([photo * alpha // 2, alpha * 128])
        tifffile.imwrite(path, pixels, extrasamples=["assocalpha"], rowsperstrip=16)
    elif kind == "imagej":
        tifffile.imwrite(
            path, photo[..., 0], imagej=True, resolution=(2, 4), metadata={"unit": "um"}
        )
    elif kind == "alpha":
        alpha = np.full_like(photo[..., 0], 255) * np.tri(400, 600, 200, np.uint8)
        save(path, np.dstack([photo, alpha]), alpha="yes", photometric="rgb", tiled=True)
    elif kind == "nodata":
        bands = np.dstack([photo, photo[..., 0] * 0]).astype(np.float32)
        bands[..., 3] = bands[:300, :280, 1] = -9999
        bands[350:, 500:, 0] = np.nan
        save(path, bands, nodata=-9999)
    else:
        save(path, photo, tiled=True)
    if kind == "vrt":
        rasterio.shutil.copy(path, path := folder / "a.vrt", driver="VRT")
    return path


@pytest.mark.parametrize("kind", ["palette", "cmyk", "inverted", "rotated", "associated alpha"])
def test_a_tiff_is_shown_in_tiles_as_it_is_whole(tmp_path, kind):
    assert_same_in_tiles(make(kind, tmp_path), tmp_path, {"graphs": True, "table": True}, SMALL)


@pytest.mark.parametrize(
    "kind", ["tiled", "imagej", "vrt", "slide", "jpeg 2000 slide", "photograph", "alpha", "nodata"]
)
def test_the_same_results_as_in_memory(tmp_path, kind, monkeypatch):
    path = make(kind, tmp_path)
    options = {"graphs": True, "table": True, "polygons": True, "draw": kind == "alpha"}
    found = assert_same_in_tiles(path, tmp_path, options, SMALL)
    labels = smalti.read_labels(f"{found}.tif")
    assert smalti.process_collection(path, tmp_path / "tiled", **options).reused == 1
    monkeypatch.setattr(existing, "_MAX_BYTES_AT_ONCE", 0)
    assert smalti.process_collection(path, tmp_path / "tiled", **options, **SMALL).reused == 1
    smalti.write_labels(f"{found}.tif", labels[::-1])
    assert smalti.process_collection(path, tmp_path / "tiled", **options, **SMALL).edited


def test_finished_tiles_are_not_redone_and_damaged_ones_are(tmp_path, monkeypatch):
    path, out, calls = make("tiled", tmp_path), tmp_path / "out", []
    find = components._find

    def until_killed(*arguments):
        calls.append(arguments[1])
        if len(calls) == 5:
            raise KeyboardInterrupt
        return find(*arguments)

    monkeypatch.setattr(components, "_find", until_killed)
    options = {"job": "superpixels", "max_bytes": 2**20, "workers": 1}
    with pytest.raises(KeyboardInterrupt):
        smalti.process_collection(path, out, **options)
    max(out.rglob("*.tile"), key=lambda each: each.stat().st_mtime_ns).write_bytes(b"PK")
    assert smalti.process_collection(path, out, **options).written == 1
    assert len(calls) == 5 + 3  # of six tiles, four were done, and one of those is damaged
    expected = smalti.slic(skimage.data.coffee(), image_type="measurement")
    np.testing.assert_array_equal(smalti.read_labels(out / "a.tif.superpixels.tif"), expected)


# Notes each tile whose components are found, and is killed at the one that is named.
UNTIL_KILLED = """if True:
    import os, signal, sys, smalti
    from smalti.graphseg.backends.tiled import components
    find, (path, out, last), calls = components._find, sys.argv[1:], []
    def counted(shape, box, *others):
        if len(calls) + 1 == int(last):
            os.kill(os.getpid(), signal.SIGKILL)
        calls.append(print(box, flush=True))
        return find(shape, box, *others)
    components._find = counted
    smalti.process_collection(path, out, job="superpixels", max_bytes=2**20, workers=1)
"""


@pytest.mark.skipif(sys.platform == "win32", reason="sends SIGKILL")
def test_resuming_after_a_kill(tmp_path):
    path, out = make("tiled", tmp_path), tmp_path / "out"
    killed, resumed = (
        subprocess.run([sys.executable, "-c", UNTIL_KILLED, path, out, last], capture_output=True)
        for last in "50"
    )
    assert (killed.returncode, resumed.returncode) == (-signal.SIGKILL, 0)
    before, after = (set(run.stdout.splitlines()) for run in (killed, resumed))
    assert (len(before), len(after)) == (4, 2) and not before & after
    expected = smalti.slic(skimage.data.coffee(), image_type="measurement")
    np.testing.assert_array_equal(smalti.read_labels(out / "a.tif.superpixels.tif"), expected)
    assert not list(out.rglob("*.tile")) and not list(out.rglob("drafts-*"))


def stack(kind, folder):
    """Two tiles along each axis."""
    photo, path = skimage.data.coffee()[:260, :300], folder / "a.tif"
    volume = np.stack([np.roll(photo, 3 * z, 1) for z in range(10)])
    gray = volume[..., 0].astype(np.uint16) * 100
    if kind == "raw imagej":
        voxel = {"resolution": (2, 2), "metadata": {"axes": "ZYX", "spacing": 2, "unit": "um"}}
        tifffile.imwrite(path, gray, imagej=True, truncate=True, byteorder=">", **voxel)
    elif kind == "ome channels":
        metadata = {"axes": "CYX", "Channel": {"Name": ["a", "b", "c"]}}
        layout = {"tile": (48, 80), "compression": "zlib", "photometric": "minisblack"}
        tifffile.imwrite(path, gray[::4], ome=True, metadata=metadata, **layout)
    elif kind == "planar":
        layout = {"photometric": "rgb", "planarconfig": "separate", "rowsperstrip": 7}
        tifffile.imwrite(path, np.moveaxis(volume[:2], 3, 1), compression="zlib", **layout)
    elif kind == "alpha":
        alpha = np.broadcast_to(255 * np.tri(260, 300, 100, np.uint8), gray.shape)[..., None]
        tifffile.imwrite(path, np.concatenate([volume, alpha], axis=3)[:3], compression="zlib")
    else:
        frames = gray[:6].astype(np.float32).reshape(3, 2, 260, 300)
        frames[0, :, :100] = frames[2] = np.nan
        tifffile.imwrite(path, frames, imagej=True, metadata={"axes": "TCYX"}, compression="zlib")
    return path


@pytest.mark.parametrize("kind", ["raw imagej", "ome channels", "planar", "alpha", "time series"])
def test_stacks_give_the_same_results_as_in_memory(tmp_path, kind):
    options = {"graphs": True, "table": True, "draw": kind in ("raw imagej", "time series")}
    options |= {"polygons": kind == "time series", "region_size": 30}
    assert_same_in_tiles(stack(kind, tmp_path), tmp_path, options, SMALL)


def test_time_points_that_fit_are_labeled_whole(tmp_path, monkeypatch):
    monkeypatch.delattr(components, "_find")
    options = {"graphs": True, "table": True, "draw": True, "region_size": 30}
    budget = {"max_bytes": 12 * 10**6, "workers": 1}
    assert_same_in_tiles(stack("time series", tmp_path), tmp_path, options, budget)


def test_what_must_be_decoded_whole_is_refused_from_the_header(tmp_path, monkeypatch):
    pages = np.zeros((2, 4100, 4100), bool)
    tifffile.imwrite(
        tmp_path / "a.tif", pages, compression="zlib", photometric="minisblack", rowsperstrip=5000
    )
    monkeypatch.setattr(collection, "MAX_PIXELS", 10**6)
    monkeypatch.delattr(tifffile.TiffPage, "decode")
    report = smalti.process_collection(tmp_path / "a.tif", tmp_path / "out")
    assert "the limit is 1,000,000" in report.errors["a.tif"]


def test_on_a_cluster(tmp_path):
    from distributed import Client

    path = make("nodata", tmp_path)
    smalti.process_collection(path, tmp_path / "whole")
    loopback = {"host": "127.0.0.1", "protocol": "tcp://", "dashboard_address": "127.0.0.1:0"}
    with Client(processes=False, set_as_default=False, **loopback) as client:
        report = smalti.process_collection(
            path, tmp_path / "tiled", executor=client, max_bytes=2**20
        )
    assert report.written == 1, report.errors
    names = (tmp_path / name / "a.tif.segments.tif" for name in ("tiled", "whole"))
    np.testing.assert_array_equal(*map(smalti.read_labels, names))


@pytest.mark.parametrize(
    ("options", "message"), [({}, "raise region_size"), ({"max_pixels": 10**9}, "max_pixels")]
)
def test_limits_are_checked_from_the_header(tmp_path, monkeypatch, options, message):
    side = {"width": 900_000, "height": 900_000, "blockxsize": 4096, "blockysize": 4096}
    with rasterio.open(
        tmp_path / "a.tif", "w", count=1, dtype="uint8", tiled=True, sparse_ok=True, **side, **PLACE
    ):
        pass
    monkeypatch.delattr(rasters, "_decode")
    report = smalti.process_collection(tmp_path / "a.tif", tmp_path / "out", **options)
    assert message in report.errors["a.tif"]


def test_a_virtual_raster_reads_only_files_that_are_there(tmp_path):
    path = make("vrt", tmp_path)
    (tmp_path / "a.tif").unlink()
    with pytest.raises(ValueError, match=r"a\.tif is not a file on this machine"):
        smalti.read_image(path)
