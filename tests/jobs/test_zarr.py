"""Zarr stores as inputs, and the label stores that they give."""

import json
import os
import shutil
import signal
import subprocess
import sys

import numpy as np
import pytest
import skimage.data
import zarr

import smalti
from smalti.files.write import zarr_labels
from smalti.pipelines import labeled as label_outputs
from tests.folders import contents, identities, manifest, save
from tests.tiles import assert_same_in_tiles

PHOTO = skimage.data.coffee()[100:190, 200:320]
TYPES = {"t": "time", "c": "channel"}
SCALES = {"z": 2.0, "y": 0.5, "x": 0.5}


def pixels_for(axes):
    """Values along the axes, and the same as (t, z, y, x, c)."""
    whole = np.array([[np.roll(PHOTO, 9 * t + 2 * z, 1) for z in range(7)] for t in range(2)])
    whole = whole[tuple(slice(None if axis in axes else 1) for axis in "tzyxc")]
    own = [axis for axis in "tzyxc" if axis in axes]
    stored = whole.reshape([n for axis, n in zip("tzyxc", whole.shape, strict=True) if axis in own])
    return stored.transpose([own.index(axis) for axis in axes]), whole


def write_image(path, axes="cyx", version="0.5", stored=None, **layout):
    """An OME-Zarr image of two levels."""
    stored = pixels_for(axes)[0] if stored is None else stored
    group, datasets = zarr.create_group(path, zarr_format=3 if version == "0.5" else 2), []
    for level, step in enumerate((1, 2)):
        values = stored[tuple(slice(None, None, step if a in "yx" else 1) for a in axes)]
        chunks = [{"y": 40, "x": 50, "z": 3}.get(axis, 1) for axis in axes]
        group.create_array(f"s{level}", data=values, chunks=chunks, **layout)
        scale = [SCALES.get(a, 1.0) * (step if a in "yx" else 1) for a in axes]
        moves = [{"type": "scale", "scale": scale}, {"type": "translation", "translation": scale}]
        datasets.append({"path": f"s{level}", "coordinateTransformations": moves})
    described = [
        {"name": a, "type": TYPES.get(a, "space")} | ({"unit": "micrometer"} if a in SCALES else {})
        for a in axes
    ]
    ome = {"multiscales": [{"axes": described, "datasets": datasets}]}
    ome["omero"] = {"channels": [{"label": name} for name in "rgb"]}
    (ome if version == "0.5" else ome["multiscales"][0])["version"] = version
    group.attrs.update({"ome": ome} if version == "0.5" else ome)
    return path


def ome_of(path):
    attributes = zarr.open_group(path, mode="r").attrs.asdict()
    return attributes.get("ome", attributes)


@pytest.mark.parametrize(
    ("axes", "version"), [("yx", "0.4"), ("cyx", "0.5"), ("zyx", "0.5"), ("tczyx", "0.4")]
)
def test_labels_are_an_ome_label_image_that_lies_on_the_input(tmp_path, axes, version):
    path = write_image(tmp_path / "a.ome.zarr", axes, version)
    picture, whole = smalti.read_image(path), pixels_for(axes)[1]
    np.testing.assert_array_equal(picture.pixels.reshape(whole.shape), whole)
    assert picture.spacing == tuple(SCALES[a] for a in axes if a in SCALES)
    assert (picture.unit, picture.band_names) == ("µm", tuple("rgb" * ("c" in axes)))

    report = smalti.process_collection(path, tmp_path / "out", job="superpixels", n_segments=30)
    assert report.written == 1
    saved = tmp_path / "out/a.ome.zarr.superpixels.zarr"
    ours, theirs = ome_of(saved), ome_of(path)
    assert "image-label" in ours and (ours | ours["multiscales"][0])["version"] == version
    ours, theirs = ours["multiscales"][0], theirs["multiscales"][0]
    assert ours["axes"] == theirs["axes"]
    for level, source in zip(ours["datasets"], theirs["datasets"], strict=True):
        assert level["coordinateTransformations"] == source["coordinateTransformations"]
    fine, coarse = (zarr.open_array(saved / level, mode="r") for level in "01")
    assert fine.dtype == np.int32 and fine.metadata.zarr_format == (3 if version == "0.5" else 2)
    assert version == "0.4" or fine.metadata.dimension_names == tuple(axes)
    np.testing.assert_array_equal(coarse, fine[..., 1::2, 1::2])
    options = {"spacing": (4, 1, 1)} if "z" in axes else {}
    first = whole[0] if "z" in axes else whole[0, 0]
    expected = smalti.slic(first, 30, image_type="measurement", channel_axis=-1, **options)
    np.testing.assert_array_equal(fine[...].reshape(len(whole), *expected.shape)[0], expected + 1)


@pytest.mark.parametrize(("axes", "version"), [("czyx", "0.4"), ("tcyx", "0.5"), ("yxc", None)])
def test_the_same_results_in_tiles(tmp_path, monkeypatch, axes, version):
    monkeypatch.setattr(zarr_labels, "CHUNKS", {2: (64, 64), 3: (4, 64, 64)})
    if version:
        layout = {"shards": (1, 1, 80, 100)} if version == "0.5" else {}
        write_image(tmp_path / "a.zarr", axes, version, **layout)
    else:
        values = PHOTO.astype(np.float32)
        values[:30, :70] = np.nan
        zarr.create_array(tmp_path / "a.zarr", data=values, chunks=(32, 32, 3))
    options = {"graphs": True, "table": True, "draw": True, "polygons": "z" not in axes}
    assert_same_in_tiles(tmp_path / "a.zarr", tmp_path, options, {"max_bytes": 10**5, "workers": 2})
    assert contents(tmp_path / "tiled/a.zarr.segments.zarr") == contents(
        tmp_path / "whole/a.zarr.segments.zarr"
    )


def test_stores_in_a_folder(tmp_path):
    folder = tmp_path / "in"
    write_image(folder / "a.zarr")
    write_image(folder / "a.zarr/labels/cells", "yx")
    write_image(folder / "sub/unsuffixed", version="0.4")
    for store, kind, images in (("one", "bioformats2raw.layout", "0"), ("two", "plate", "AB")):
        zarr.create_group(folder / f"{store}.zarr", attributes={"ome": {kind: 3}})
        for image in images:
            write_image(folder / f"{store}.zarr" / image)
    zarr.create_group(folder / "empty.zarr")
    zarr.create_group(folder / "stray")
    save(PHOTO, folder / "stray/b.png")
    for reused in (0, 6):
        report = smalti.process_collection(folder, folder / "out", job="superpixels")
        assert (report.written, report.reused) == (6 - reused, reused)
        assert "no OME-Zarr image" in report.errors["empty.zarr"]
    names = "a.zarr empty.zarr one.zarr stray/b.png sub/unsuffixed two.zarr/A two.zarr/B"
    assert [entry["name"] for entry in manifest(folder / "out")] == names.split()
    os.remove(folder / "out/manifest.jsonl")
    assert smalti.process_collection(folder, folder / "out", job="superpixels").reused == 6


@pytest.fixture
def run(tmp_path):
    """Label a store, which has been done once. Returns the report."""

    def run(**options):
        return smalti.process_collection(
            tmp_path / "a.zarr", tmp_path / "out", job="superpixels", graphs=True, **options
        )

    write_image(tmp_path / "a.zarr")
    assert run().written == 1
    return run


@pytest.fixture
def saved(tmp_path):
    return tmp_path / "out/a.zarr.superpixels.zarr"


def test_only_a_change_to_the_pixels_or_options_makes_new_labels(run, tmp_path, saved):
    (saved / ".DS_Store").write_bytes(b"\0")
    before = identities(tmp_path / "out")
    write_image(tmp_path / "a.zarr/labels/cells", "yx")
    os.utime(tmp_path / "a.zarr/s0/c/0/0/0")
    assert run().reused == 1 and identities(tmp_path / "out") == before
    chunks = [tmp_path / f"a.zarr/s0/c/0/0/{name}" for name in ("0", "1", "spare")]
    for source, target in ((0, 2), (1, 0), (2, 1)):  # the same bytes, in other places
        chunks[source].rename(chunks[target])
    assert run().written == 1
    assert run(n_segments=9).written == 1 and zarr.open_array(saved / "0")[...].max() < 20


@pytest.mark.parametrize("edit", ["paint", "erase", "annotate", "add", "rewrite"])
def test_an_edited_store_is_kept(run, saved, edit):
    original = contents(saved)
    if edit in ("paint", "erase"):
        zarr.open_array(saved / "0")[0, : 5 if edit == "paint" else None] = 0
    elif edit == "annotate":
        zarr.open_group(saved).attrs["note"] = "checked"
    elif edit == "add":
        (saved / "notes.txt").write_text("checked")
    else:
        zarr.create_array(saved, data=PHOTO[..., 0], overwrite=True)
    edited = contents(saved)
    for options in ({}, {"n_segments": 9}):
        assert run(**options).edited == {"a.zarr"} and contents(saved) == edited
    areas = np.bincount(smalti.read_labels(saved).ravel()) * SCALES["y"] * SCALES["x"]
    if edit != "erase":
        np.testing.assert_array_equal(
            smalti.read_graph(saved.with_suffix(".graph.npz")).area[1:], areas[1:]
        )
    assert run(replace=True).written == 1 and contents(saved) == original


def test_an_edit_during_the_run_is_kept(run, saved, monkeypatch):
    write = label_outputs.create_label_store

    def edit_and_write(*arguments):
        zarr.open_array(saved / "0")[0, :5] = 77
        return write(*arguments)

    monkeypatch.setattr(label_outputs, "create_label_store", edit_and_write)
    assert "changed during the run" in run(n_segments=9).errors["a.zarr"]
    assert zarr.open_array(saved / "0")[0, 0, 0] == 77


@pytest.mark.parametrize("name", ["0/c/0/0/0", "1/zarr.json", "zarr.json"])
def test_a_damaged_store_is_written_again(run, saved, name):
    original = contents(saved)
    os.truncate(saved / name, 30)
    assert run().written == 1 and contents(saved) == original


def test_a_folder_that_smalti_did_not_write_is_kept(run, tmp_path, saved):
    shutil.rmtree(tmp_path / "out")
    save(PHOTO, saved / "mine.png")
    assert "did not write it" in run(replace=True).errors["a.zarr"]
    assert os.listdir(saved) == ["mine.png"]


KILLED_AT_RENAME = """if True:
    import os, signal, sys, smalti
    replace, folder = os.replace, sys.argv[1]
    def unless_labels(source, target):
        if str(target).endswith("a.zarr.superpixels.zarr"):
            os.kill(os.getpid(), signal.SIGKILL)
        replace(source, target)
    os.replace = unless_labels
    smalti.process_collection(f"{folder}/a.zarr", f"{folder}/out", job="superpixels", n_segments=9)
"""


@pytest.mark.skipif(sys.platform == "win32", reason="sends SIGKILL")
def test_a_kill_leaves_no_part_of_a_store(run, tmp_path, saved):
    original = contents(tmp_path / "out")
    killed = subprocess.run([sys.executable, "-c", KILLED_AT_RENAME, tmp_path])
    assert killed.returncode == -signal.SIGKILL and not saved.exists()
    assert run().written == 1 and contents(tmp_path / "out") == original
    assert not list(tmp_path.rglob("drafts-*"))


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        (".zattrs", lambda own: own["multiscales"].clear(), "not valid OME-Zarr"),
        (".zattrs", lambda own: own["multiscales"][0]["axes"].pop(), "2 or 3 must be spatial"),
        (".zattrs", lambda own: own["multiscales"][0]["datasets"].reverse(), "the largest"),
        (".zattrs", lambda own: own["multiscales"][0]["datasets"][0].update(path="s9"), "missing"),
        (".zattrs", lambda own: own["multiscales"][0]["datasets"][0].update(path="/"), "outside"),
        ("s0/.zarray", lambda own: own.update(filters=[{"id": "pickle"}]), "pickles"),
        ("s0/.zarray", lambda own: own.update(dtype="<c8", fill_value=None), "not real numbers"),
        ("s0/.zarray", lambda own: own.update(shape=[3, 10**7, 10**7]), "max_pixels"),
        ("s0/.zarray", lambda own: own.update(compressor={"id": "zlib"}), "chunk is damaged"),
    ],
)
def test_bad_stores_are_named(tmp_path, name, change, message):
    path = write_image(tmp_path / "a.zarr", version="0.4")
    change(metadata := json.loads((path / name).read_text()))
    (path / name).write_text(json.dumps(metadata))
    error = smalti.process_collection(path, tmp_path / "out").errors["a.zarr"]
    assert message in error and str(path) in error


@pytest.mark.parametrize(
    ("version", "codec", "chunk"),
    [("0.4", {"id": "blosc"}, "2.1.1"), ("0.5", zarr.codecs.BloscCodec(), "c/2/1/1")],
)
def test_a_chunk_that_is_cut_short_is_an_error(tmp_path, version, codec, chunk):
    noise = np.random.default_rng(0).integers(0, 256, (3, 90, 120), np.uint8)
    path = write_image(tmp_path / "a.zarr", "cyx", version, noise, compressors=codec)
    np.testing.assert_array_equal(smalti.read_image(path).pixels, np.moveaxis(noise, 0, 2))
    os.truncate(path / "s0" / chunk, 1900)
    with pytest.raises(ValueError, match="cut short"):
        smalti.read_image(path)


@pytest.mark.parametrize(
    ("shape", "options", "expected"),
    [
        ((50, 3), {}, (50, 3, 1)),
        ((50, 60, 3), {}, (50, 60, 3)),
        ((5, 50, 60), {}, (5, 50, 60, 1)),
        ((5, 50, 60), {"pages": "bands"}, (50, 60, 5)),
        ((50, 60, 6), {"pages": "rows"}, (50, 60, 6)),
        ((5, 50, 60), {"names": ["band", "y", "x"]}, (50, 60, 5)),
        ((50, 60, 6), {}, None),
    ],
)
def test_the_axes_of_a_plain_array(tmp_path, shape, options, expected):
    zarr.create_array(tmp_path / "a", shape=shape, dtype="u1", dimension_names=options.get("names"))
    if expected:
        assert (
            smalti.read_image(tmp_path / "a", pages=options.get("pages")).pixels.shape == expected
        )
    else:
        with pytest.raises(ValueError, match="no axes named"):
            smalti.read_image(tmp_path / "a")
