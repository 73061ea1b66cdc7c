"""Label images of any tool are read as their numbers, and smalti's say what they count from."""

import numpy as np
import pytest
import rasterio
import tifffile
import zarr
from PIL import Image

import smalti
from smalti.files.picture import Georeference

LABELS = np.random.default_rng(0).choice([0, 1, 7, 200], (12, 20))
PLACE = Georeference(rasterio.CRS.from_epsg(32633).to_wkt(), (500_000, 10, 0, 4_600_000, 0, -10))


@pytest.mark.parametrize("dtype", ["u1", "u2", ">i4", "u4", "u8", "f4"])
@pytest.mark.parametrize("shape", [(12, 20), (3, 12, 20), (20, 12, 20), (30, 40, 8)])
def test_tiffs_and_stores(tmp_path, dtype, shape):
    labels = np.resize(LABELS, shape).astype(dtype)
    planes = {"photometric": "rgb", "planarconfig": "separate"} if shape[0] == 3 else {}
    tifffile.imwrite(tmp_path / "a.tif", labels, **planes)
    zarr.create_array(tmp_path / "a.zarr", data=labels)
    for name in ("a.tif", "a.zarr"):
        found = smalti.read_labels(tmp_path / name)
        np.testing.assert_array_equal(found, labels.astype(np.int32), strict=True)


def test_palettes_and_depths(tmp_path):
    colors = np.random.default_rng(1).integers(0, 256, (256, 3), np.uint8)
    indexed = Image.fromarray(LABELS.astype(np.uint8))
    indexed.putpalette(colors.tobytes())
    indexed.save(tmp_path / "palette.png", transparency=0)
    indexed.save(tmp_path / "palette.tif")
    Image.fromarray(LABELS.astype(np.uint16) * 300).save(tmp_path / "deep.png")
    Image.fromarray(LABELS > 1).save(tmp_path / "bits.png")
    expected = {"deep.png": LABELS * 300, "bits.png": LABELS > 1}
    for path in tmp_path.iterdir():
        np.testing.assert_array_equal(smalti.read_labels(path), expected.get(path.name, LABELS))


def test_huge_labels_and_nodata(tmp_path):
    tifffile.imwrite(tmp_path / "huge.tif", LABELS * 10**15)
    np.testing.assert_array_equal(smalti.read_labels(tmp_path / "huge.tif"), LABELS * 10**15)
    for nodata, expected in ((0, LABELS), (200, np.where(LABELS == 200, -1, LABELS))):
        tag = 42113, "s", 0, str(nodata), True
        tifffile.imwrite(tmp_path / "a.tif", LABELS.astype(np.uint8), extratags=[tag])
        np.testing.assert_array_equal(smalti.read_labels(tmp_path / "a.tif"), expected)


def test_what_is_not_labels(tmp_path):
    Image.fromarray(np.zeros((9, 9, 3), np.uint8)).save(tmp_path / "a.png")
    Image.fromarray(np.zeros((9, 9), np.uint8)).save(tmp_path / "a.jpg")
    tifffile.imwrite(tmp_path / "a.tif", LABELS / 2)
    tifffile.imwrite(tmp_path / "b.tif", LABELS, metadata={"smalti_labels": 3})
    messages = {"a.png": "3 channels", "a.jpg": "JPEG", "a.tif": "whole", "b.tif": "upgrade"}
    for name, message in messages.items():
        with pytest.raises(ValueError, match=message):
            smalti.read_labels(tmp_path / name)


@pytest.mark.parametrize("start", [0, 1])
@pytest.mark.parametrize(
    ("shape", "options"),
    [
        ((12, 20), {}),
        ((1, 20), {"geotags": PLACE}),
        ((3, 12, 20), {"geotags": PLACE}),
        ((1, 12, 20), {"spacing": (2, 1, 1)}),
        ((12, 20, 1), {}),
        ((2, 1, 12, 20), {"is_time_series": True}),
        ((2, 3, 12, 20), {"is_time_series": True, "geotags": PLACE}),
    ],
)
@pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
def test_a_file_records_what_it_counts_from(tmp_path, start, shape, options):
    path, from_one = tmp_path / "a.tif", np.resize(LABELS, shape).astype(np.int32)
    labels = from_one + (start - 1)
    smalti.write_labels(path, labels, start_label=start, **options)
    np.testing.assert_array_equal(smalti.read_labels(path), labels, strict=True)
    np.testing.assert_array_equal(smalti.read_labels(path, start_label=1), from_one, strict=True)
    np.testing.assert_array_equal(smalti.read_labels(path, start_label=0), from_one - 1)
    with rasterio.open(path) as dataset:
        assert dataset.nodata == start - 1


def test_labels_from_zero_are_not_saved_as_from_one(tmp_path):
    with pytest.raises(ValueError, match="start_label=1"):
        smalti.write_labels(tmp_path / "a.tif", LABELS - 1, start_label=1)
