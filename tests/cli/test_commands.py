import json
import logging
import sys

import numpy as np
import pytest
import tifffile
from PIL import Image

import smalti
from smalti.cli.generated import fish_collection
from smalti.cli.main import main
from tests.checks import assert_valid
from tests.folders import save


@pytest.fixture
def run(capsys, monkeypatch, tmp_path):
    """Run the command in `tmp_path`; returns its status, output and error lines."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", Image.MAX_IMAGE_PIXELS)

    def run(*words):
        monkeypatch.setattr("sys.argv", ["smalti", *map(str, words)])
        with pytest.raises(SystemExit) as stop:
            main()
        output, errors = capsys.readouterr()
        return (
            stop.value.code or 0,
            output,
            [line for line in errors.splitlines() if "━" not in line],
        )

    yield run
    logging.disable(logging.NOTSET)


def files_in(folder):
    return {
        path.relative_to(folder).as_posix(): path.read_bytes()
        for path in folder.rglob("*")
        if path.is_file() and ".smalti" not in path.parts and path.name != "manifest.jsonl"
    }


def test_an_untidy_folder(run, tmp_path, photo):
    good = ["a.jpg", "a.png", "B.JPG", "trip/a.jpg", "trip/été 写真 [red].png"]
    for name in [*good, "[bold]cut.jpg"]:
        save(photo, tmp_path / "in" / name)
    (tmp_path / "in/[bold]cut.jpg").write_bytes((tmp_path / "in/a.jpg").read_bytes()[:3000])
    for junk in (".DS_Store", "._a.jpg", "notes.txt"):
        (tmp_path / "in" / junk).write_bytes(b"\0\5")
    (tmp_path / "in/trip/loop").symlink_to(tmp_path / "in")

    status, output, errors = run("segment", "in", "-o", "out")
    assert status == 1
    assert len(errors) == 1 and "[bold]cut.jpg" in errors[0]
    assert "1 file of other types (.txt)" in output and "5 images" in output
    assert set(files_in(tmp_path / "out")) == {f"{name}.segments.tif" for name in good}
    np.testing.assert_array_equal(
        smalti.read_labels("out/a.png.segments.tif"), smalti.segment(photo)
    )


@pytest.mark.parametrize("output", ["in", "in/out"])
def test_results_among_the_inputs_are_not_read_back(run, tmp_path, photo, output):
    save(photo, tmp_path / "in/a.png")
    original = files_in(tmp_path / "in")
    assert run("superpixels", "in", "-o", output, "--draw")[0] == 0
    first = files_in(tmp_path / "in")
    assert len(first) == 6 and first["a.png"] == original["a.png"]
    assert run("superpixels", "in", "-o", output, "--draw")[0] == 0
    assert files_in(tmp_path / "in") == first


def test_an_input_with_a_result_s_name_is_kept(run, tmp_path, photo):
    save(photo, tmp_path / "a.png")
    save(photo, tmp_path / "a.png.segments.tif")
    before = files_in(tmp_path)
    status, _, errors = run("segment", ".", "-o", ".")
    assert status == 1 and "did not write it" in errors[0]
    assert before.items() <= files_in(tmp_path).items()


def test_inputs_of_one_name_stay_apart(run, tmp_path, photo):
    save(photo, tmp_path / "x/a.png")
    save(photo[:50], tmp_path / "y/a.png")
    assert run("superpixels", "x", "y/a.png", "x/a.png", "-o", "out", "-n", 30)[0] == 0
    assert set(files_in(tmp_path / "out")) == {"x/a.png.superpixels.tif", "y/a.png.superpixels.tif"}
    np.testing.assert_array_equal(
        smalti.read_labels("out/x/a.png.superpixels.tif"), smalti.slic(photo, 30)
    )


def test_processes_finish_what_threads_began(run, tmp_path, photo, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    save(photo, tmp_path / "in/a.png")
    assert run("superpixels", "in", "-o", "out", "--graphs")[0] == 0
    save(photo[:50], tmp_path / "in/b.png")
    status, output, _ = run(
        "superpixels", "in", "-o", "out", "--graphs", "--processes", "--memory", 1
    )
    assert status == 0 and "2 images" in output and "1 already" in output
    graph = smalti.read_graph("out/b.png.superpixels.graph.npz")
    np.testing.assert_array_equal(graph.edges, smalti.region_graph(smalti.slic(photo[:50])).edges)


def test_masks_and_stacks(run, tmp_path, photo):
    inside = np.ones(photo.shape[:2], bool)
    inside[:40] = False
    save(np.dstack([photo, inside * np.uint8(255)]), tmp_path / "in/cutout.png")
    assert run("segment", "in", "-o", "out", "--n-regions", 5, "--draw")[0] == 0
    labels = smalti.read_labels("out/cutout.png.segments.tif")
    assert_valid(labels, inside)
    assert labels.max() == 4

    stack = photo[..., 0].reshape(10, 30, -1).astype(np.uint16)
    tifffile.imwrite("stack.tif", stack)
    assert run("segment", "stack.tif", "-o", "out", "--spacing", "3,1,1", "--draw")[0] == 0
    expected = smalti.segment(stack, channel_axis=None, spacing=(3, 1, 1))
    np.testing.assert_array_equal(smalti.read_labels("out/stack.tif.segments.tif"), expected)


def test_every_real_format_lines_up(run, data_set, tmp_path):
    assert run("segment", data_set("formats"), "-o", "out")[0] == 0
    for path in data_set("formats").rglob("*.*"):
        picture = smalti.read_image(path)
        labels = smalti.read_labels(f"out/{path.relative_to(data_set('formats'))}.segments.tif")
        assert labels.shape == picture.pixels.shape[:-1]
        assert_valid(labels, picture.mask)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("segment missing.png -o out", "does not exist"),
        ("segment empty -o out", "no images"),
        ("segment a.png -o a.png", "must be a folder"),
        ("segment a.png", "--output"),
        ("segment a.png -o out --scale 3", "--scale"),
        ("segment a.png -o out --scale 0.5 --n-regions 2", "not both"),
        ("superpixels a.png -o out --spacing wide", "--spacing"),
        ("superpixels a.png -o out --value-range 5 1", "--value-range"),
        ("superpixels a.png -o out --max-pixels 9", "--max-pixels"),
        ("segment a.png -o out --processes --scheduler tcp://127.0.0.1:1", "not both"),
        ("segment a.png -o out --device tpu", "device"),
    ],
)
def test_mistakes_get_one_line(run, tmp_path, photo, words, message):
    save(photo, tmp_path / "a.png")
    (tmp_path / "empty").mkdir()
    status, _, errors = run(*words.split())
    assert status != 0
    assert len(errors) == 1 and message in errors[0]


def test_demo_says_where_its_picture_is(run, tmp_path):
    status, output, _ = run("demo")
    path = tmp_path / "smalti-demo/segmentation.png"
    assert status == 0 and str(path) in output
    assert smalti.read_image(path).pixels.shape == (800, 1200, 3)
    masks, views = path.parent.glob("*generated*.png")
    assert str(masks) in output and str(views) in output


def test_cosegment_writes_masks_cutouts_and_a_sheet(run, tmp_path):
    pictures, _ = fish_collection(3)
    for name, picture in zip(["a.png", "b/a.png", "é.png"], pictures, strict=True):
        save(picture, tmp_path / "in" / name)
    (tmp_path / "in/bad.jpg").write_bytes(b"no picture")
    expected = smalti.cosegment([pictures[0], pictures[2], pictures[1]], features="classic")
    for _ in range(2):
        status, output, errors = run(
            "cosegment", "in", "-o", "in/out", "--features", "classic", "--cutout"
        )
        assert status == 1 and len(errors) == 1 and "bad.jpg" in errors[0]
        assert "3 images" in output and len(files_in(tmp_path / "in/out")) == 8
    mask, cutout = (
        np.asarray(Image.open(f"in/out/a.png.{kind}.png")) for kind in ("mask", "cutout")
    )
    np.testing.assert_array_equal(mask, 255 * expected.masks[0])
    np.testing.assert_array_equal(cutout, expected.cutouts[0])
    np.testing.assert_array_equal(cutout[..., 3] > 127, mask > 0)
    agreement = json.loads((tmp_path / "in/out/agreement.json").read_text())["images"]
    assert agreement["é.png"] == pytest.approx(expected.agreement[1], abs=1e-3)


def test_cosegment_takes_marks_and_names_what_gets_no_mask(run, tmp_path):
    pictures, masks = fish_collection(3)
    for name, picture in zip("abc", pictures, strict=True):
        save(picture, tmp_path / f"in/{name}.png")
    save(np.zeros(masks[1].shape, np.uint8), tmp_path / "marks/b.png.mask.png")
    status, output, _ = run(
        "cosegment", "in", "-o", "out", "--features", "classic", "--examples", "marks"
    )
    assert status == 0 and output.count("No shared object") == 1 and "object in b.png" in output
    is_found = [np.any(Image.open(f"out/{name}.png.mask.png")) for name in "abc"]
    assert is_found == [True, False, True]


@pytest.mark.parametrize("missing", ["extra", "model"])
def test_cosegment_names_both_ways_out(run, tmp_path, photo, monkeypatch, missing):
    save(photo, tmp_path / "a.png")
    (tmp_path / "empty").mkdir()
    if missing == "extra":
        monkeypatch.setitem(sys.modules, "transformers", None)
    status, _, errors = run("cosegment", "a.png", "-o", "out", "--model", "./empty")
    assert status == 1 and len(errors) == 1 and "--features classic" in errors[0]
    assert ("'.[deep]'" if missing == "extra" else "--model") in errors[0]
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(("job", "stem"), [("segment", "segments"), ("superpixels", "superpixels")])
def test_tables_and_polygons(run, tmp_path, photo, monkeypatch, job, stem):
    for name in ("a.png", "b.png"):
        save(photo[:64, :64], tmp_path / "in" / name)
    assert run(job, "in", "-o", "out", "--table", "--polygons")[::2] == (0, [])
    assert {f"b.png.{stem}.csv", f"b.png.{stem}.gpkg"} < set(files_in(tmp_path / "out"))
    monkeypatch.setitem(sys.modules, "pyogrio", None)
    status, _, errors = run(job, "in", "-o", "other", "--polygons")
    assert status == 1 and len(errors) == 1 and "geo extra" in errors[0]


def test_objects_are_found_measured_and_used_as_a_mask(run, tmp_path):
    rows, columns = np.indices((80, 120))
    image = 20 + 200 * (np.hypot(rows % 40 - 20, columns % 40 - 20) < 10).astype(np.uint8)
    save(image, tmp_path / "a.png")
    assert run("objects", "a.png", "-o", "out", "--diameter", 20)[0] == 0
    objects = "out/a.png.objects.tif"
    assert run("measure", objects, "a.png", "-o", "out", "--background", 0)[0] == 0
    assert len((tmp_path / f"{objects}.regions.csv").read_text().splitlines()) == 1 + 5
    words = "--weight", "boundary", "--mask", objects, "--superpixels", objects, "--start-label", 1
    assert run("segment", "a.png", "-o", "out", *words)[0] == 0
    labels = smalti.read_labels("out/a.png.segments.tif")
    np.testing.assert_array_equal(labels, smalti.read_labels(objects) + 1)
    status, _, (error,) = run("objects", "a.png", "-o", "out")
    assert status == 1 and "diameter" in error
