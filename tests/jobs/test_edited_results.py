"""An output folder keeps edits and other inputs' results, and never contradicts itself."""

import importlib.metadata
import os
import shutil
import zipfile
import zlib
from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image, PngImagePlugin

import smalti
from smalti.files import output_directory
from smalti.jobs import results
from smalti.pipelines import labeled as label_outputs
from tests.folders import contents, manifest, save

LABELS, GRAPH, DRAWING = (f"a.png.segments.{end}" for end in ("tif", "graph.npz", "mosaic.png"))
ALL = {"graphs": True, "draw": True}
CLASSIC = {"job": "cosegment", "features": "classic"}


def with_write_labels(path):
    smalti.write_labels(path, smalti.read_labels(path) // 2)


def with_tifffile(path):
    tifffile.imwrite(path, tifffile.imread(path) // 2)


def with_its_tags(path):
    with tifffile.TiffFile(path) as file:
        labels, text = file.asarray(), file.pages.first.description
    tifffile.imwrite(path, labels // 2, description=text, software="smalti", metadata=None)


def in_place(path):
    """As GDAL does with a strip that has shrunk: the stamp and the file's size stay."""
    with tifffile.TiffFile(path, mode="r+") as file:
        page = file.pages.first
        strip = zlib.compress(np.zeros(page.shape, "<i4").tobytes())
        file.filehandle.seek(page.dataoffsets[0])
        file.filehandle.write(strip)
        page.tags["StripByteCounts"].overwrite(len(strip))


def with_an_editor(path):
    with Image.open(path) as image:
        painted = image.convert("RGB")
    painted.paste("red", (0, 0, 9, 9))
    painted.save(path)


def with_its_text(path):
    notes = PngImagePlugin.PngInfo()
    with Image.open(path) as image:
        for key, text in image.info.items():
            notes.add_text(key, text)
        image.rotate(180).save(path, pnginfo=notes)


def with_numpy(path):
    with np.load(path) as archive:
        arrays = dict(archive)
    np.savez(path, **arrays | {"mean": arrays["mean"] / 2})


LABEL_EDITS = [with_write_labels, with_tifffile, with_its_tags, in_place]


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def run(tmp_path, out, photo):
    save(photo[:90, :120], tmp_path / "in/a.png")
    save(photo[90:180, :120], tmp_path / "in/b.png")
    return lambda source="in", **options: smalti.process_collection(
        tmp_path / source, out, **options
    )


@pytest.mark.parametrize("edit", LABEL_EDITS)
def test_edited_labels_are_kept_until_replaced(run, out, edit, monkeypatch):
    run(**ALL)
    original = contents(out)
    edit(out / LABELS)
    edited = (out / LABELS).read_bytes()

    def assert_kept(**options):
        report = run(**options)
        assert LABELS in report.errors["a.png"] and "--replace" in report.errors["a.png"]
        assert report.edited == {"a.png"} and report.written + report.reused == 1
        assert (out / LABELS).read_bytes() == edited
        if "graphs" in options:
            areas = np.bincount(smalti.read_labels(out / LABELS).ravel())
            np.testing.assert_array_equal(smalti.read_graph(out / GRAPH).area, areas)
        else:
            assert [name for name in contents(out) if name[0] == "a"] == [LABELS]

    assert_kept(**ALL)
    assert_kept(n_regions=3)
    with monkeypatch.context() as patch:
        patch.setattr(importlib.metadata, "version", lambda _: "99")
        assert_kept(**ALL)
    assert not run(**ALL, replace=True).errors and contents(out) == original


@pytest.mark.parametrize("edit", LABEL_EDITS)
def test_an_edit_outlives_the_manifest(run, out, edit):
    run(graphs=True)
    edit(out / LABELS)
    edited = (out / LABELS).read_bytes()
    (out / "manifest.jsonl").unlink()
    shutil.rmtree(out / ".smalti")
    report = run(n_regions=3)
    assert LABELS in report.errors["a.png"] and report.written == 1
    assert (out / LABELS).read_bytes() == edited and not (out / GRAPH).exists()


@pytest.mark.parametrize("loses_manifest", [False, True])
@pytest.mark.parametrize(
    ("name", "edit"), [(GRAPH, with_numpy), (DRAWING, with_an_editor), (DRAWING, with_its_text)]
)
def test_an_edited_graph_or_drawing_holds_its_labels(run, out, name, edit, loses_manifest):
    run(**ALL)
    edit(out / name)
    before = {k: v for k, v in contents(out).items() if k[0] == "a"}
    if loses_manifest:
        (out / "manifest.jsonl").unlink()
    assert name in run(**ALL).errors["a.png"]
    assert not run().errors
    assert name in run(n_regions=3).errors["a.png"]
    assert before.items() <= contents(out).items()
    assert not run(n_regions=3, replace=True).errors
    is_foreign = loses_manifest and edit is with_an_editor
    assert {k for k in contents(out) if k[0] == "a"} == {LABELS, *[name] * is_foreign}


def test_an_edit_that_is_undone_is_forgotten(run, out):
    run()
    original = contents(out)
    with_tifffile(out / LABELS)
    run()
    (out / LABELS).write_bytes(original[LABELS])
    assert run().reused == 2 and contents(out) == original


def test_an_edit_during_the_run_is_kept(run, out, monkeypatch):
    run()
    encode = label_outputs.encode_labels
    mine = np.eye(9, dtype=int)
    monkeypatch.setattr(
        label_outputs,
        "encode_labels",
        lambda *given, **named: smalti.write_labels(out / LABELS, mine) or encode(*given, **named),
    )
    assert "changed during the run" in run(n_regions=3, workers=1).errors["a.png"]
    np.testing.assert_array_equal(smalti.read_labels(out / LABELS), mine)


def test_an_edited_result_among_the_inputs_is_no_input(run, tmp_path):
    folder = tmp_path / "in"
    smalti.process_collection(folder, folder)
    with_tifffile(folder / LABELS)
    for _ in range(2):
        report = smalti.process_collection(folder, folder)
        assert (report.written, report.reused, report.edited) == (0, 1, {"a.png"})


@pytest.mark.parametrize("edit", [with_an_editor, with_its_text])
def test_edited_masks_and_cutouts_outlive_a_larger_collection(run, out, tmp_path, photo, edit):
    run(**CLASSIC, cutout=True)
    names = ["a.png.mask.png", "b.png.cutout.png"]
    for name in names:
        edit(out / name)
    kept = {name: contents(out)[name] for name in [*names, "b.png.mask.png"]}
    save(photo[180:], tmp_path / "in/c.png")
    report = run(**CLASSIC, cutout=True)
    assert report.edited == {"a.png", "b.png"} and report.written == 1
    assert kept.items() <= contents(out).items() and not (out / "a.png.cutout.png").exists()
    assert run(**CLASSIC, replace=True).written == 2
    assert [path.name for path in out.glob("*.cutout.png")] == ["c.png.cutout.png"]


@pytest.mark.parametrize("loses_manifest", [False, True])
@pytest.mark.parametrize("options", [ALL, CLASSIC], ids=["segment", "cosegment"])
def test_a_renamed_card_keeps_its_results(run, out, tmp_path, photo, options, loses_manifest):
    save(photo[:60], tmp_path / "card1/IMG_1.jpg")
    save(photo[60:120], tmp_path / "card2/IMG_1.jpg")
    run("card1", **options)
    first = contents(out)
    del first["manifest.jsonl"]
    (tmp_path / "card1").rename(tmp_path / "renamed")
    if loses_manifest:
        (out / "manifest.jsonl").unlink()
    assert "--replace" in run("card2", **options).errors["IMG_1.jpg"]
    assert first.items() <= contents(out).items()
    assert run("renamed", **options).reused == 1
    assert run("card2", **options, replace=True).written == 1


def test_an_input_that_fails_and_is_mended_is_still_known(run, tmp_path, photo):
    run()
    (tmp_path / "in/a.png").write_bytes(b"")
    assert list(run().errors) == ["a.png"]
    save(photo, tmp_path / "in/a.png")
    report = run()
    assert (report.written, report.errors) == (1, {})


def test_other_options_remove_the_files_that_they_contradict(run, out):
    run(**ALL)
    run()
    assert len(contents(out)) == 13
    run(n_regions=3)
    assert set(contents(out)) == {LABELS, "b.png.segments.tif", "manifest.jsonl"}


@pytest.mark.parametrize("writes", range(3))
def test_a_kill_between_files_leaves_them_agreeing(run, out, monkeypatch, writes):
    run(**ALL)
    put, left = output_directory.OutputDirectory.put, iter(range(writes))

    def put_until_killed(*given):
        if next(left, None) is None:
            raise KeyboardInterrupt
        return put(*given)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(output_directory.OutputDirectory, "put", put_until_killed)
        run("in/a.png", **ALL, n_regions=3)
    if (out / GRAPH).exists():
        assert smalti.read_graph(out / GRAPH).n_regions == 3
    assert not run(**ALL, n_regions=4).errors
    assert smalti.read_graph(out / GRAPH).n_regions == 4


@pytest.fixture
def run_old(out):
    """`out` as 0.1.0 wrote it: with graphs and drawings, then `a.png` with `n_regions=3`."""
    with zipfile.ZipFile(Path(__file__).parents[1] / "released/0.1.0/output_folder.zip") as archive:
        archive.extractall(out)
    picture = np.random.default_rng(0).integers(0, 255, (24, 32, 3), np.uint8)
    images = {
        "a.png": picture,
        "b.png": picture[::-1],
        "v": smalti.Picture(np.stack([picture] * 5)),
    }
    return lambda **options: smalti.process_collection(images, out, n_segments=12, **options)


@pytest.mark.parametrize("loses_manifest", [False, True])
def test_a_folder_of_version_0_1_0_is_recomputed(run_old, out, loses_manifest):
    if loses_manifest:
        os.truncate(out / "manifest.jsonl", 0)
    assert smalti.read_graph(out / GRAPH).n_regions != 3
    assert run_old(n_regions=3).written == 3
    assert len(contents(out)) == 4 and run_old(n_regions=3).reused == 3
    assert [line["error"] for line in manifest(out)] == [None] * 3


@pytest.mark.parametrize(
    ("name", "edit", "loses_manifest"),
    [(LABELS, edit, lost) for edit in LABEL_EDITS for lost in (False, True)]
    + [("b.png.segments.mosaic.png", edit, False) for edit in (with_an_editor, with_its_text)],
)
def test_edits_in_a_folder_of_version_0_1_0_are_kept(run_old, out, name, edit, loses_manifest):
    edit(out / name)
    edited = (out / name).read_bytes()
    if loses_manifest:
        (out / "manifest.jsonl").unlink()
    for _ in range(2):
        report = run_old(**ALL)
        assert list(report.errors) == [name[:5]] and (out / name).read_bytes() == edited


def test_a_sidecar_goes_with_its_labels(run, out, monkeypatch):
    sidecar, put = out / f"{LABELS}.aux.xml", results.Outputs.put

    def put_with_sidecar(self, suffix, content):
        put(self, f"{suffix}.aux.xml", f"<PAMDataset>{self.stamp}</PAMDataset>".encode())
        put(self, suffix, content)

    with monkeypatch.context() as patch:
        patch.setattr(results.Outputs, "put", put_with_sidecar)
        run()
        whole = contents(out)
        assert run().reused == 2 and contents(out) == whole
        os.truncate(sidecar, 70)
        assert run().written == 1 and contents(out) == whole
        with_write_labels(out / LABELS)
        assert run().edited == {"a.png"} and sidecar.exists()
    assert not run(n_regions=3, replace=True).errors and not sidecar.exists()
    sidecar.write_text("<PAMDataset>a viewer's statistics</PAMDataset>")
    assert not run().errors and sidecar.exists()
