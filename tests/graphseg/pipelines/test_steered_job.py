import json

import numpy as np
import pytest

import smalti
from smalti.coseg import tasks
from tests.folders import save
from tests.graphseg.coseg.scenes import center_of, fish_beside_disks, fish_then_disks, jaccards

PICTURES, FISH, DISKS = fish_beside_disks(3)
NAMES = "a.png", "b.png", "sub/a.png"


def put(folder, files):
    folder.mkdir(exist_ok=True)
    for name, content in files.items():
        if isinstance(content, str):
            (folder / name).write_text(content)
        else:
            save(content * np.uint8(255 if content.dtype == bool else 1), folder / name)
    return folder


@pytest.fixture
def run(tmp_path):
    """Co-segment `in` into `in/out`; returns the masks."""
    folder = put(tmp_path / "in", dict(zip(NAMES, PICTURES, strict=True)))

    def run(examples):
        report = smalti.process_collection(
            folder, folder / "out", job="cosegment", features="classic", examples=examples
        )
        assert not report.errors and report.written + report.reused == 3
        paths = (folder / f"out/{name}.mask.png" for name in NAMES)
        return [smalti.read_image(path).pixels[..., 0] > 0 for path in paths]

    return run


def test_new_marks_reuse_the_features(run, tmp_path, monkeypatch):
    run(None)
    monkeypatch.delattr(tasks.Describer, "_describe")
    clicks = json.dumps({"for": [center_of(DISKS[1])], "against": [center_of(FISH[1])]})
    cases = [
        ({"a.png.mask.png": FISH[0]}, FISH),
        ({"sub/a.png": DISKS[2]}, DISKS),
        ({"b.for.png": FISH[1], "b.against.png": DISKS[1]}, FISH),
        ({"b.png.clicks.json": clicks, "notes.txt": "not a mask"}, DISKS),
    ]
    for number, (files, truths) in enumerate(cases):
        assert jaccards(run(put(tmp_path / f"marks{number}", files)), truths).min() > 0.8
    assert jaccards(run({"b.png": FISH[1]}), FISH).min() > 0.8


def test_marks_may_lie_among_the_images_and_the_results(run, tmp_path):
    folder = put(tmp_path / "in", {"a.png.mask.png": DISKS[0]})
    for _ in range(2):
        assert jaccards(run(folder), DISKS).min() > 0.8


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({}, "found no examples"),
        ({"c.png": FISH[0]}, "fits none"),
        ({"a.png": FISH[0][:99]}, "a.png has shape"),
        ({"a.png": FISH[0], "a.mask.png": FISH[0]}, "keep one"),
        ({"a.png": FISH[0], "a.json": "[[1, 2]]"}, "keep a mask"),
        ({"a.json": "[[1, 2"}, "not JSON"),
        ({"a.json": '{"for": "b.png"}'}, "must be like"),
        ({"a.json": '[["x", "y"]]'}, "a.json"),
        ({"a.png": "no picture"}, "a.png"),
    ],
)
def test_bad_files_are_named_before_any_work(run, tmp_path, files, message):
    with pytest.raises((ValueError, TypeError, OSError), match=message):
        run(put(tmp_path / "marks", files))
    assert not list(tmp_path.glob("in/out/.smalti/cache/*"))


def test_the_folder_of_marks_is_checked(run, tmp_path):
    for folder, message in (("nowhere", "must be a folder"), ("in/out", "is the output folder")):
        (tmp_path / "in/out").mkdir(exist_ok=True)
        with pytest.raises(ValueError, match=message):
            run(tmp_path / folder)


def test_kinds_and_empty_images_are_reported(tmp_path):
    pictures = [*fish_then_disks(4, 3)[0], np.zeros((50, 60, 3), np.uint8)]
    said = []
    smalti.process_collection(
        list(zip("abcdefgh", pictures, strict=True)),
        tmp_path,
        job="cosegment",
        features="classic",
        progress=lambda progress: said.append(progress.stage),
    )
    summary = json.loads((tmp_path / "agreement.json").read_text())
    assert list(summary["groups"].values()) == [0, 0, 0, 0, 1, 1, 1, -1]
    assert [name for name, is_there in summary["present"].items() if not is_there] == ["h"]
    assert not smalti.read_image(tmp_path / "h.mask.png").pixels.any()
    assert "No shared object in h" in said[-2] and "2 kinds" in said[-1]
