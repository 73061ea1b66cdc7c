"""A result belongs to one version of one input, and every picture in a folder is an input."""

import os
import shutil

import numpy as np
import pytest
import rasterio
import tifffile

import smalti
from tests.folders import contents, save
from tests.tiles import SMALL

CLASSIC = {"job": "cosegment", "features": "classic"}
SUPERPIXELS = {"job": "superpixels", "n_segments": 30}
VRT = """<VRTDataset rasterXSize="320" rasterYSize="300">
  <VRTRasterBand dataType="Byte" band="1">{}{}</VRTRasterBand>
</VRTDataset>"""
SOURCE = """<SimpleSource>
  <SourceFilename relativeToVRT="1">{}</SourceFilename><SourceBand>1</SourceBand>
  <SrcRect xOff="0" yOff="0" xSize="160" ySize="300"/>
  <DstRect xOff="{}" yOff="0" xSize="160" ySize="300"/>
</SimpleSource>"""


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def crops(photo, tops):
    return [photo[top : top + 60, :80] for top in tops]


def results(folder):
    return {name: data for name, data in contents(folder).items() if name != "manifest.jsonl"}


@pytest.mark.parametrize("options", [SUPERPIXELS, CLASSIC], ids=["superpixels", "cosegment"])
@pytest.mark.parametrize(
    "collect", [list, iter, lambda arrays: dict(zip("abc", arrays, strict=False))]
)
def test_other_arrays_are_refused_the_names_of_the_first(photo, out, options, collect):
    first, second = crops(photo, (0, 40, 80)), crops(photo, (120, 160))
    smalti.process_collection(collect(first), out, **options)
    before = results(out)
    report = smalti.process_collection(collect(second), out, **options)
    assert report.written == 0 and results(out) == before
    assert ["replace=True" in message for message in report.errors.values()] == [True, True]
    assert smalti.process_collection(collect(first), out, **options).reused == 3
    assert smalti.process_collection(collect(second), out, replace=True, **options).written == 2


def test_an_array_is_known_by_its_content_without_the_manifest(photo, out):
    first, second = crops(photo, (0, 40))
    smalti.process_collection([first], out, **SUPERPIXELS)
    (out / "manifest.jsonl").unlink()
    assert list(smalti.process_collection([second], out, **SUPERPIXELS).errors) == ["000000"]
    assert smalti.process_collection([first.copy()], out, job="superpixels").written == 1


def test_saved_pictures_are_inputs_and_results_are_listed_as_skipped(tmp_path, photo):
    for name, crop in zip("ab", crops(photo, (0, 40)), strict=True):
        smalti.write_picture(tmp_path / f"{name}.png", crop)
    (tmp_path / "notes.txt").write_text("no picture")
    report = smalti.process_collection(tmp_path, tmp_path, draw=True, **SUPERPIXELS)
    assert (report.written, report.skipped) == (2, [str(tmp_path / "notes.txt")])
    (tmp_path / "manifest.jsonl").unlink()
    report = smalti.process_collection(tmp_path, tmp_path, draw=True, **SUPERPIXELS)
    assert (report.written, report.reused, len(report.skipped)) == (0, 2, 1 + 2 * 5)


def write_raster(path, pixels):
    """Replace the file by a rename, as a download or a sync does."""
    height, width = pixels.shape
    layout = {"width": width, "height": height, "count": 1, "dtype": "uint8", "tiled": True}
    place = {"crs": "EPSG:32612", "transform": rasterio.Affine(30, 0, 3e5, 0, -30, 4e6)}
    with rasterio.open(part := path.with_name("part"), "w", "GTiff", **layout, **place) as raster:
        raster.write(pixels, 1)
    os.replace(part, path)


def make_input(kind, folder, gray):
    """The path of an input, and a function that changes its pixels and can change them back."""
    if kind == "tiff":
        versions = [gray, gray[::-1]]

        def change():
            versions.reverse()
            write_raster(folder / "a.tif", versions[0])

        write_raster(folder / "a.tif", gray)
        return folder / "a.tif", change

    def swap():
        for old, new in (("left", "spare"), ("right", "left"), ("spare", "right")):
            (folder / f"{old}.tif").rename(folder / f"{new}.tif")

    write_raster(folder / "left.tif", gray[:, :160])
    write_raster(folder / "right.tif", gray[:, 160:])
    sources = SOURCE.format("left.tif", 0), SOURCE.format("right.tif", 160)
    (folder / "a.vrt").write_text(VRT.format(*sources))
    return folder / "a.vrt", swap


def assert_current(path, out):
    fresh = out.with_name("fresh")
    smalti.process_collection(path, fresh, **SUPERPIXELS)
    found, expected = (folder / f"{path.name}.superpixels.tif" for folder in (out, fresh))
    np.testing.assert_array_equal(smalti.read_labels(found), smalti.read_labels(expected))


@pytest.mark.parametrize("budget", [{}, SMALL], ids=["whole", "tiled"])
def test_sources_that_swap_names_are_another_image(tmp_path, photo, out, budget):
    path, swap = make_input("vrt", tmp_path, photo[..., 0])
    smalti.process_collection(path, out, **SUPERPIXELS, **budget)
    swap()
    assert smalti.process_collection(path, out, **SUPERPIXELS, **budget).written == 1
    assert_current(path, out)


@pytest.mark.parametrize("kind", ["tiff", "vrt"])
@pytest.mark.parametrize("is_restored", [False, True])
def test_an_input_that_changes_during_a_tiled_run_fails(tmp_path, photo, out, kind, is_restored):
    path, change = make_input(kind, tmp_path, photo[..., 0])
    changes = [change]

    def progress(step):
        if step.stage.endswith("pass 3") and changes:
            changes.pop()()

    report = smalti.process_collection(path, out, progress=progress, **SUPERPIXELS, **SMALL)
    assert "changed during the run" in report.errors[path.name] and not results(out)
    if is_restored:
        change()
    assert smalti.process_collection(path, out, **SUPERPIXELS, **SMALL).written == 1
    assert_current(path, out)


def test_a_large_file_that_changes_while_it_waits_is_labeled_as_it_is(tmp_path, photo, out):
    path = tmp_path / "a.tif"
    tifffile.imwrite(path, photo[..., 0])

    def progress(step):
        if (step.stage, step.done) == ("Superpixels", 1):
            tifffile.imwrite(path, photo[::-1, :, 0].astype(np.uint16) * 200, rowsperstrip=16)

    report = smalti.process_collection(path, out, progress=progress, **SUPERPIXELS, **SMALL)
    assert report.written == 1
    assert_current(path, out)


def test_a_file_that_changes_while_it_is_decoded_fails(tmp_path, photo, out, monkeypatch):
    path, decode = tmp_path / "a.tif", tifffile.TiffPage.asarray
    tifffile.imwrite(path, photo, compression="zlib")
    tifffile.imwrite(tmp_path / "next", photo[::-1], compression="zlib")

    def decode_and_replace(*given, **named):
        pixels = decode(*given, **named)
        shutil.copy(tmp_path / "next", path)
        return pixels

    monkeypatch.setattr(tifffile.TiffPage, "asarray", decode_and_replace)
    report = smalti.process_collection(path, out, **SUPERPIXELS)
    assert "changed during the run" in report.errors["a.tif"] and not results(out)


@pytest.fixture
def interrupted(tmp_path, photo, out):
    """A raster whose tiled run was interrupted."""
    path, _ = make_input("tiff", tmp_path, photo[..., 0])

    def interrupt(step):
        if step.stage.endswith("pass 5"):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        smalti.process_collection(path, out, progress=interrupt, **SUPERPIXELS, **SMALL)
    assert list(out.rglob("*.tile"))
    return path


@pytest.mark.parametrize("budget", [{}, SMALL], ids=["whole", "tiled"])
def test_no_tiles_stay_once_their_input_is_done(interrupted, out, budget):
    assert smalti.process_collection(interrupted, out, **SUPERPIXELS, **budget).written == 1
    assert not (out / ".smalti/tiles").exists()


def test_tiles_outlive_other_runs_but_not_their_input(interrupted, tmp_path, photo, out):
    save(photo[:40, :40], other := tmp_path / "other.png")
    tiles = set(out.rglob("*.tile"))
    smalti.process_collection(other, out, **SUPERPIXELS)
    assert set(out.rglob("*.tile")) == tiles
    interrupted.unlink()
    smalti.process_collection(other, out, **SUPERPIXELS)
    assert not (out / ".smalti/tiles").exists()
