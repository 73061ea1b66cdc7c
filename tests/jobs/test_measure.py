"""The job "measure", and corrected labels, which a rerun measures."""

import numpy as np
import pandas as pd
import pyogrio.raw
import pytest
import shapely
import tifffile
import zarr
from PIL import Image

import smalti
from smalti.files.picture import Georeference
from tests.folders import contents, identities, save
from tests.tiles import ALL, BUDGETS, process


@pytest.fixture
def labels():
    """Labels with a background of 0, gaps, and one in two pieces that lie in different tiles."""
    labels = np.zeros((300, 400), np.uint16)
    labels[10:280, 200:300] = 7
    labels[20:40, 300:330] = 900
    labels[5:9, 3:9] = labels[290:, 390:] = 3
    return labels


def assert_describes(stem, labels, image, background):
    """The table, the graph and the polygons are those of the labels, under their own numbers."""
    labels = np.where(labels == background, -1, labels.astype(int))
    table = pd.read_csv(f"{stem}.csv")
    for name, column in smalti.region_table(labels, image).items():
        np.testing.assert_allclose(table[name], column, atol=1e-6, err_msg=name)
    graph = smalti.read_graph(f"{stem}.graph.npz")
    for name, rows in vars(smalti.region_graph(labels, image)).items():
        np.testing.assert_allclose(getattr(graph, name), rows, err_msg=name)
    _, _, shapes, fields = pyogrio.raw.read(f"{stem}.gpkg")
    order = fields[0].argsort()
    np.testing.assert_array_equal(fields[0][order], table["label"])
    np.testing.assert_array_equal(shapely.area(shapely.from_wkb(shapes))[order], table["area"])


@BUDGETS
@pytest.mark.parametrize("has_image", [False, True])
def test_labels_with_gaps(tmp_path, photo, labels, budget, has_image):
    image = np.resize(photo, (300, 400, 3)) if has_image else None
    tifffile.imwrite(tmp_path / "a.tif", labels, tile=(128, 128))
    options = {"job": "measure", "background": 0, **ALL}
    if has_image:
        tifffile.imwrite(tmp_path / "image.tif", image)
        options |= {"image": tmp_path / "image.tif", "draw": True}
    places = tmp_path / "a.tif", tmp_path / "out"
    assert process(*places, budget=budget, **options).errors == {}
    assert_describes(tmp_path / "out/a.tif.regions", labels, image, 0)
    assert smalti.process_collection(*places, **options, **budget).reused == 1
    if has_image:
        tifffile.imwrite(tmp_path / "image.tif", ~image)
        assert process(*places, budget=budget, **options).written == 1
        assert_describes(tmp_path / "out/a.tif.regions", labels, ~image, 0)


@BUDGETS
def test_pixels_with_no_data_count_for_the_shape_alone(tmp_path, labels, budget):
    image = np.full(labels.shape, 2, np.float32)
    image[:100, 190:] = np.nan
    tifffile.imwrite(tmp_path / "a.tif", labels)
    tifffile.imwrite(tmp_path / "image.tif", image)
    options = {"job": "measure", "background": 0, "image": tmp_path / "image.tif", **ALL}
    assert not process(tmp_path / "a.tif", tmp_path, budget=budget, **options).errors
    table = pd.read_csv(tmp_path / "a.tif.regions.csv")
    assert table["area"].tolist() == [124, 27000, 600]
    np.testing.assert_array_equal(table["intensity_mean"], [2, 2, np.nan])
    means = smalti.read_graph(tmp_path / "a.tif.regions.graph.npz").mean
    np.testing.assert_array_equal(means[[3, 7, 900], 0], [2, 2, np.nan])


@BUDGETS
@pytest.mark.parametrize("kind", ["huge", "tracked"])
def test_labels_that_have_no_graph_get_their_table(tmp_path, labels, budget, kind):
    given = labels * np.int64(10**15) if kind == "huge" else np.stack([labels, labels[::-1]])
    tifffile.imwrite(tmp_path / "a.tif", given, metadata={"axes": "TYX"[-given.ndim :]})
    report = process(tmp_path / "a.tif", tmp_path, budget=budget, job="measure", **ALL)
    assert "no graph" in report.errors["a.tif"]
    expected = [0, 3 * 10**15, 7 * 10**15, 9 * 10**17] if kind == "huge" else [0, 3, 7, 900] * 2
    assert pd.read_csv(tmp_path / "a.tif.regions.csv")["label"].tolist() == expected
    assert sorted(pyogrio.raw.read(tmp_path / "a.tif.regions.gpkg")[3][0]) == sorted(expected)


@BUDGETS
def test_nothing_but_background(tmp_path, labels, budget):
    tifffile.imwrite(tmp_path / "a.tif", 0 * labels)
    tifffile.imwrite(tmp_path / "image.tif", labels)
    options = {"job": "measure", "background": 0, "image": tmp_path / "image.tif", "draw": True}
    assert process(tmp_path / "a.tif", tmp_path, budget=budget, **options, **ALL).errors == {}
    assert pd.read_csv(tmp_path / "a.tif.regions.csv").empty
    assert smalti.read_graph(tmp_path / "a.tif.regions.graph.npz").n_regions == 0


def test_folders_arrays_and_places(tmp_path, photo, labels):
    place = Georeference(transform=(0, 10, 0, 0, 0, -10))
    save(np.resize(photo, (300, 400, 3)), tmp_path / "images/a.jpg")
    save(photo[:30, :40], tmp_path / "images/b.png")
    smalti.write_labels(tmp_path / "images/d.tif", labels, geotags=place)
    (tmp_path / "labels").mkdir()
    smalti.write_labels(
        tmp_path / "labels/a.jpg.segments.tif", labels, start_label=1, geotags=place
    )
    for name in "bc":
        Image.fromarray(labels).save(tmp_path / f"labels/{name}.png")
    options = {"job": "measure", "image": tmp_path / "images"}
    errors = smalti.process_collection(tmp_path / "labels", tmp_path / "out", **options).errors
    assert sorted(errors) == ["b.png", "c.png"]
    assert "(30, 40)" in errors["b.png"] and "no file named like" in errors["c.png"]
    table = pd.read_csv(tmp_path / "out/a.jpg.segments.tif.regions.csv")
    assert table["label"].tolist() == [3, 7, 900] and table["map_x"][1] == 2500

    assert smalti.process_collection({"a": labels}, tmp_path, background=7, **options).written == 1
    assert pd.read_csv(tmp_path / "a.regions.csv")["label"].tolist() == [0, 3, 900]

    moved = tmp_path / "moved.tif"
    smalti.write_labels(moved, labels, geotags=Georeference(transform=(50, 10, 0, 0, 0, -10)))
    options["image"] = tmp_path / "images/d.tif"
    assert (
        "another map grid"
        in smalti.process_collection(moved, tmp_path, **options).errors["moved.tif"]
    )


def test_an_edited_table_outlives_new_labels(tmp_path, labels):
    def run(**options):
        places = tmp_path / "a.tif", tmp_path / "out"
        return smalti.process_collection(*places, job="measure", **ALL, **options)

    tifffile.imwrite(tmp_path / "a.tif", labels)
    run()
    table = tmp_path / "out/a.tif.regions.csv"
    table.write_text("label,class\n3,dividing\n")
    tifffile.imwrite(tmp_path / "a.tif", labels // 2)
    assert run().edited == {"a.tif"} and "dividing" in table.read_text()
    assert smalti.read_graph(tmp_path / "out/a.tif.regions.graph.npz").n_regions == 451
    assert not run(replace=True).errors
    assert_describes(tmp_path / "out/a.tif.regions", labels // 2, None, None)


@BUDGETS
@pytest.mark.parametrize(("name", "start"), [("a.tif", 0), ("a.tif", 1), ("a.zarr", None)])
def test_corrected_labels_are_kept_and_measured(tmp_path, photo, budget, name, start):
    image, out = photo[:260, :300], tmp_path / "out"
    if name == "a.tif":
        tifffile.imwrite(tmp_path / name, image)
    else:
        zarr.create_array(tmp_path / name, data=image)
    options = {"n_regions": 6, "start_label": start, **ALL}
    path, stem = out / f"{name}.segments{name[1:]}", out / f"{name}.segments"
    outside = -1 if start == 0 else 0
    assert process(tmp_path / name, out, budget=budget, **options).written == 1
    labels = smalti.read_labels(path)
    assert np.unique(labels).tolist() == list(range(outside + 1, outside + 7))
    assert_describes(stem, labels, image, outside)

    def correct():
        if name == "a.tif":
            tifffile.imwrite(path, labels)  # with none of smalti's tags
        else:
            zarr.open_array(path / "0")[...] = labels

    labels[labels == 2] = 3
    labels[:20] = outside
    correct()
    assert process(tmp_path / name, out, budget=budget, **options).edited == {name}
    np.testing.assert_array_equal(smalti.read_labels(path), labels)
    assert_describes(stem, labels, image, outside)
    before = identities(out), contents(out)
    smalti.process_collection(tmp_path / name, out, **options, **budget)
    assert (identities(out), contents(out)) == before

    table = out / f"{name}.segments.csv"
    table.write_text("label,class\n3,dividing\n")
    labels[-9:] = 40
    correct()
    assert table.name in process(tmp_path / name, out, budget=budget, **options).errors[name]
    assert "dividing" in table.read_text()
    assert smalti.read_graph(f"{stem}.graph.npz").n_regions == 41


def test_corrections_of_an_input_that_has_changed_are_not_measured(tmp_path, photo):
    def run():
        return smalti.process_collection(tmp_path / "a.png", tmp_path / "out", table=True)

    save(photo[:60, :60], tmp_path / "a.png")
    run()
    smalti.write_labels(tmp_path / "out/a.png.segments.tif", np.eye(60, dtype=int))
    run()
    save(photo[60:120, :60], tmp_path / "a.png")
    assert run().edited and set(identities(tmp_path / "out")) == {"a.png.segments.tif"}


def test_another_tolerance_remakes_only_the_polygons(tmp_path, photo):
    def run(**options):
        smalti.process_collection(tmp_path / "a.png", tmp_path / "out", table=True, **options)
        return identities(tmp_path / "out")

    save(photo[:60, :60], tmp_path / "a.png")
    exact, simple = run(polygons=True), run(polygons=True, simplify=2)
    assert [name for name in exact if exact[name] != simple[name]] == ["a.png.segments.gpkg"]
    assert run(polygons=True, simplify=2) == run() == simple
    with pytest.raises(ValueError, match="needs polygons"):
        run(simplify=2)
