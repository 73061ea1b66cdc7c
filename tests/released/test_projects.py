"""An output folder, a capture and a fit that version 0.2.0 wrote open, resume and keep edits."""

import tarfile
from pathlib import Path

import numpy as np
import pandas
import pyogrio
import pytest

import smalti
from smalti import nerf
from tests.folders import contents, manifest
from tests.released.write_projects import OPTIONS


@pytest.fixture
def folder(tmp_path):
    with tarfile.open(Path(__file__).parent / "0.2.0/projects.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path


@pytest.mark.parametrize(("name", "suffix"), [("map.tif", "tif"), ("store.zarr", "zarr")])
def test_labels_graph_table_and_polygons_open_and_agree(folder, name, suffix):
    stem = f"{folder}/out/{name}.segments"
    areas = np.bincount(smalti.read_labels(f"{stem}.{suffix}").ravel()).tolist()
    assert len(areas) == OPTIONS["n_regions"]
    assert smalti.read_graph(f"{stem}.graph.npz").area.tolist() == areas
    assert pandas.read_csv(f"{stem}.csv")["area"].tolist() == areas
    _, _, _, (labels, polygon_areas) = pyogrio.raw.read(f"{stem}.gpkg", columns=["label", "area"])
    assert polygon_areas[labels.argsort()].tolist() == areas


def test_the_output_folder_resumes_and_keeps_its_edits(folder):
    out = folder / "out"
    before, labels = contents(out), smalti.read_labels(out / "map.tif.segments.tif")
    report = smalti.process_collection(folder / "in", out, **OPTIONS)
    assert (report.written, report.edited) == (2, {"labels.png", "table.png"})
    after = contents(out)
    for name in ("labels.png.segments.tif", "table.png.segments.csv", "table.png.segments.tif"):
        assert after[name] == before[name]
    np.testing.assert_array_equal(smalti.read_labels(out / "map.tif.segments.tif"), labels)
    assert smalti.process_collection(folder / "in", out, **OPTIONS).reused == 2

    assert smalti.process_collection(folder / "in", out, replace=True, **OPTIONS).written == 2
    assert [line["error"] for line in manifest(out)] == [None] * 4


def test_the_field_renders_as_it_did(folder):
    field = nerf.load_field(folder / "fit/field.npz")
    expected = np.load(folder / "render.npy")
    np.testing.assert_allclose(field.render(field.orbit(1)[0]), expected, atol=1e-4)


def test_the_fit_resumes_on_its_own_cameras(folder):
    pytest.importorskip("pycolmap")
    steps, model = [], contents(folder / "fit/capture/sparse")
    nerf.fit_project(
        folder / "photos",
        folder / "fit",
        steps=10,
        max_size=24,
        callback=lambda now, _: steps.append(now.steps),
    )
    assert steps == [9, 10]
    assert model and contents(folder / "fit/capture/sparse") == model


def test_a_picture_removed_from_the_capture_stays_out(folder):
    pytest.importorskip("pycolmap")
    first = (folder / "fit/field.npz").read_bytes()
    removed = sorted((folder / "fit/capture/images").iterdir())[-1]
    removed.unlink()
    project = nerf.fit_project(folder / "photos", folder / "fit", steps=2, max_size=24)
    assert len(project.scene.train) + len(project.scene.test) == 3 and not removed.exists()
    assert (folder / "fit/earlier-1/field.npz").read_bytes() == first
