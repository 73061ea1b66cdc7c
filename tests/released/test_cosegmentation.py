"""A dictionary and a co-segmentation that version 0.1.0 wrote still open and resume.

The two images are scikit-image's `stereo_motorcycle`, reduced to 96×64. Stamps hash the version, so
the masks are computed again. The cache of records, which no later version reads, is left out.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import smalti
from smalti import coseg, metrics

RELEASED = Path(__file__).parent / "0.1.0/cosegmentation"
NAMES = "left", "right"


def pixels(path):
    return smalti.read_image(path).pixels


def contents(folder):
    files = [*folder.glob("*.png"), folder / "agreement.json"]
    return {path.name: path.read_bytes() for path in files}


def agreement(folder):
    return json.loads((folder / "agreement.json").read_text())["images"]


def resume(output):
    return smalti.process_collection(
        [(name, np.array(pixels(RELEASED / f"{name}.png"))) for name in NAMES],
        output,
        job="cosegment",
        features="classic",
        dictionary=coseg.Dictionary.load(RELEASED / "dictionary.npz"),
        cutout=True,
    )


def assert_same_results(output):
    assert agreement(output).keys() == agreement(RELEASED / "output").keys()
    assert min(agreement(output).values()) > 0.5  # that version scored masks in another way
    for name in NAMES:
        masks = (pixels(folder / f"{name}.mask.png") for folder in (output, RELEASED / "output"))
        assert metrics.jaccard(*masks) > 0.9  # that version did not refine outlines


@pytest.fixture
def output(tmp_path):
    return shutil.copytree(RELEASED / "output", tmp_path / "output")


def test_the_dictionary_opens():
    dictionary = coseg.Dictionary.load(RELEASED / "dictionary.npz")
    assert dictionary.words.shape == (8, 64)
    assert dictionary.encode(pixels(RELEASED / "left.png")).min() > 0


@pytest.mark.parametrize("missing", [(), ("right.mask.png", "right.cutout.png", "agreement.json")])
def test_the_folder_is_brought_up_to_date_once(output, missing):
    for name in missing:
        (output / name).unlink()
    report = resume(output)
    assert (report.written, report.errors) == (2, {})
    assert (written := contents(output)).keys() == contents(RELEASED / "output").keys()
    assert_same_results(output)
    assert resume(output).reused == 2 and contents(output) == written


def test_an_edited_mask_is_kept(output):
    Image.fromarray(np.zeros((64, 96), np.uint8)).save(output / "left.mask.png")
    assert list(resume(output).errors) == ["left"]
    assert not pixels(output / "left.mask.png").any()
