"""`coco=True` writes instances that pycocotools reads back as the masks."""

import json

import numpy as np
import pytest
import scipy.ndimage
from hypothesis import given, settings
from PIL import Image

import smalti
from smalti.cli.generated import fish_collection
from smalti.coseg.job.coco import instances
from tests.folders import save
from tests.strategies import GENERATORS

coco = pytest.importorskip("pycocotools.coco")
rle = pytest.importorskip("pycocotools.mask")
pytestmark = pytest.mark.filterwarnings("ignore:__array__ implementation")  # in pycocotools


@settings(max_examples=40)
@given(GENERATORS)
def test_instances_are_the_large_pieces(rng):
    blocks = rng.random(rng.integers(1, 7, 2)) < rng.choice([0, 0.4, 1])
    mask = blocks.repeat(5, axis=0).repeat(4, axis=1)
    pieces, count = scipy.ndimage.label(mask, np.ones((3, 3)))
    found = list(instances(mask))
    assert len(found) == count
    for one in found:
        encoded = rle.frPyObjects(one["segmentation"], *mask.shape)
        decoded = rle.decode(encoded) > 0
        np.testing.assert_array_equal(decoded, pieces == pieces[decoded][0])
        assert (one["area"], one["bbox"]) == (rle.area(encoded), rle.toBbox(encoded).tolist())


def test_specks_are_dropped_and_a_distant_object_is_not():
    mask = np.zeros((300, 400), bool)
    mask[100:, :200] = mask[10:40, 300:330] = mask[60:70, 300:310] = mask[5, 5] = True
    assert [one["area"] for one in instances(mask)] == [40_000, 900]


def test_the_file_follows_the_masks_and_keeps_edits(tmp_path):
    out, path = tmp_path / "out", tmp_path / "out/instances.json"
    for name, picture in zip(("a.png", "b.png", "sub/c.png"), fish_collection(3)[0], strict=True):
        save(picture, tmp_path / "in" / name)

    def run(**options):
        return smalti.process_collection(
            tmp_path / "in", out, job="cosegment", features="classic", **options
        )

    def masks():
        data = coco.COCO(path)
        return {
            image["file_name"]: [data.annToMask(one) > 0 for one in data.imgToAnns[number]]
            for number, image in data.imgs.items()
        }

    out.mkdir()
    path.write_text('{"images": []}')
    with pytest.raises(FileExistsError, match=r"instances\.json"):
        run(coco=True)
    path.unlink()

    assert not run(coco=True).errors
    found = masks()
    assert list(found) == ["a.png", "b.png", "sub/c.png"]
    for name, (fish,) in found.items():
        assert smalti.metrics.jaccard(fish, np.array(Image.open(out / f"{name}.mask.png"))) > 0.99

    corrected = np.zeros((240, 320), np.uint8)
    corrected[:50, :50] = corrected[100:140, 100:140] = 255
    Image.fromarray(corrected).save(out / "a.png.mask.png")
    run()
    assert [one.sum() for one in masks()["a.png"]] == [2500, 1600]

    whole = path.read_text()
    path.write_text(whole[:500])
    run(coco=True)
    assert path.read_text() == whole

    path.write_text(renamed := json.dumps(json.loads(whole.replace('"object"', '"fish"'))))
    assert "instances.json" in run(coco=True).errors
    assert path.read_text() == renamed
