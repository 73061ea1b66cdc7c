"""Masks, superpixels, boundary maps and objects in a collection give the functions' labels."""

import numpy as np
import pandas as pd
import pytest
import tifffile
import zarr
from scipy import ndimage

import smalti
from tests.folders import save
from tests.tiles import ALL, BUDGETS, process

SHAPE = 270, 300
ROWS, COLUMNS = np.indices(SHAPE)
DISK = np.hypot(ROWS - 150, COLUMNS - 170) < 125
BRICKS = (ROWS // 15 * 100 + COLUMNS // 20 * 3 + 1).astype(np.uint16)


def membranes(shape):
    noise = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=shape), 5)
    return np.exp(-((3 * noise / noise.std()) ** 2)).astype(np.float32)


@BUDGETS
@pytest.mark.parametrize("weight", ["ward", "boundary"])
@pytest.mark.parametrize("has_superpixels", [False, True])
def test_a_mask_and_superpixels(tmp_path, budget, weight, has_superpixels):
    arrays = {"mask": DISK} | ({"superpixels": BRICKS} if has_superpixels else {})
    files = {role: tmp_path / f"{role}.tif" for role in arrays}
    tifffile.imwrite(tmp_path / "a.tif", image := membranes(SHAPE))
    options = {"weight": weight, "n_regions": 12}
    for role in arrays:  # each change to a side file makes new labels
        arrays[role] = arrays[role][::-1]
        for each, path in files.items():
            tifffile.imwrite(path, arrays[each].astype(np.uint16))
        report = process(tmp_path / "a.tif", tmp_path / "out", budget=budget, **files, **options)
        assert (report.written, report.errors) == (1, {})
        labels = smalti.read_labels(tmp_path / "out/a.tif.segments.tif")
        np.testing.assert_array_equal(labels, smalti.segment(image, **arrays, **options))
    places = tmp_path / "a.tif", tmp_path / "out"
    assert smalti.process_collection(*places, **files, **options, **budget).reused == 1


@BUDGETS
@pytest.mark.parametrize("grid", [{}, {"region_size": 12}])
def test_a_volume_of_membranes_in_a_store(tmp_path, budget, grid):
    options = {"weight": "boundary", **grid}
    volume = np.rint(255 * membranes((40, 140, 50))).astype(np.uint8)
    zarr.create_array(tmp_path / "a.zarr", data=volume, chunks=(16, 64, 64))
    assert not process(tmp_path / "a.zarr", tmp_path, budget=budget, **options).errors
    stored = zarr.open_array(tmp_path / "a.zarr.segments.zarr/0")
    assert stored.fill_value == 0
    np.testing.assert_array_equal(stored, smalti.segment(volume, channel_axis=None, **options) + 1)


@BUDGETS
@pytest.mark.parametrize("mask", [DISK, np.stack([DISK, ~DISK, 0 * DISK] * 2), 0 * DISK])
def test_the_masks_of_a_time_series(tmp_path, budget, mask):
    tifffile.imwrite(
        tmp_path / "a.tif", membranes((6, *SHAPE)), imagej=True, metadata={"axes": "TYX"}
    )
    tifffile.imwrite(tmp_path / "mask.tif", mask.astype(np.uint8))
    options = {"job": "superpixels", "mask": tmp_path / "mask.tif", "table": True}
    budget = budget and {"max_bytes": 10 << 20, "workers": 1}
    assert process(tmp_path / "a.tif", tmp_path, budget=budget, **options).errors == {}
    expected = smalti.slic(smalti.read_image(tmp_path / "a.tif"), mask=mask)
    np.testing.assert_array_equal(smalti.read_labels(tmp_path / "a.tif.superpixels.tif"), expected)


def test_folders_of_side_files(tmp_path, photo):
    image = photo[:270, :300]
    for name in ("a.png", "sub/b.png", "c.png"):
        save(image, tmp_path / "in" / name)
    for name in ("a.tif", "sub/b.png.mask.png", "c.tif", "c.bmp"):
        save(DISK, tmp_path / "masks" / name)
    smalti.process_collection(tmp_path / "in", tmp_path / "out", job="superpixels", draw=True)
    sides = {"mask": tmp_path / "masks", "superpixels": tmp_path / "out"}
    report = smalti.process_collection(tmp_path / "in", tmp_path / "merged", **sides)
    assert report.written == 2 and "c.bmp or" in report.errors["c.png"]
    expected = smalti.segment(image, mask=DISK, superpixels=smalti.slic(image))
    for name in ("a.png", "sub/b.png"):
        labels = smalti.read_labels(tmp_path / f"merged/{name}.segments.tif")
        np.testing.assert_array_equal(labels, expected)
    with pytest.raises(ValueError, match="give a folder"):
        smalti.process_collection(tmp_path / "in", tmp_path, mask=tmp_path / "masks/a.tif")
    with pytest.raises(TypeError, match="no option superpixels"):
        smalti.process_collection(tmp_path / "in", tmp_path, job="superpixels", **sides)


@BUDGETS
@pytest.mark.parametrize("brightness", [0, 3000])
def test_objects(tmp_path, budget, brightness):
    is_nucleus = np.hypot(ROWS % 50 - 12, COLUMNS % 50 - 12) < 10
    noise = np.random.default_rng(0).normal(300, 10, SHAPE)
    tifffile.imwrite(tmp_path / "a.tif", image := (noise + brightness * is_nucleus).astype("u2"))
    options = {"job": "objects", "diameter": 20, "start_label": 1, "draw": True, **ALL}
    assert process(tmp_path / "a.tif", tmp_path, budget=budget, **options).errors == {}
    expected = smalti.segment_objects(image, diameter=20, start_label=1)
    np.testing.assert_array_equal(smalti.read_labels(tmp_path / "a.tif.objects.tif"), expected)
    table = pd.read_csv(tmp_path / "a.tif.objects.csv")
    assert table["label"].tolist() == list(range(1, 37 if brightness else 1))
