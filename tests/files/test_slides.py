"""Slides' scales and unstored tiles, and microscopes' display tables."""

import numpy as np
import pandas
import pytest
import skimage.data
import tifffile

import smalti
from tests.tiles import assert_same_in_tiles

TISSUE = skimage.data.immunohistochemistry()[:300, :330]
TILE = 64
RESULTS = {"graphs": True, "table": True}
BUDGET = {"max_bytes": 10**5, "workers": 2}


def save_pyramid(path, in_subifds=False, is_marked=True, **options):
    with tifffile.TiffWriter(path) as file:
        layout = {"tile": (TILE, TILE), "metadata": None}
        file.write(TISSUE, subifds=1 if in_subifds else None, **layout, **options)
        file.write(TISSUE[::2, ::2], subfiletype=int(is_marked), **layout)
    return path


def test_a_real_slide_has_its_scale(data_set):
    picture = smalti.read_image(data_set("microscopy") / "slide.svs")
    assert (picture.spacing, picture.unit) == ((0.499, 0.499), "µm")


@pytest.mark.parametrize(
    ("options", "spacing"),
    [
        ({"description": "Aperio Image Library\n330x300|AppMag = 20|MPP = 0.4990"}, (0.499, 0.499)),
        ({"resolution": (40_000, 20_000), "resolutionunit": "centimeter"}, (0.5, 0.25)),
        ({"resolution": (25_400, 25_400), "is_marked": False}, (1, 1)),
        (
            {"resolution": (50_800, 50_800), "resolutionunit": "inch", "in_subifds": True},
            (0.5, 0.5),
        ),
    ],
)
def test_a_pyramid_with_a_scale_is_a_slide(tmp_path, options, spacing):
    picture = smalti.read_image(save_pyramid(tmp_path / "a.tif", **options))
    assert (picture.spacing, picture.unit, picture.is_measurement) == (spacing, "µm", True)


@pytest.mark.parametrize("dpi", [72, 300, 1200])
def test_a_resolution_for_printing_is_no_scale(tmp_path, dpi):
    picture = smalti.read_image(save_pyramid(tmp_path / "a.tif", resolution=(dpi, dpi)))
    assert (picture.spacing, picture.is_measurement) == (None, False)


def tiles_of(plane, is_stored):
    for top in range(0, plane.shape[0], TILE):
        for left in range(0, plane.shape[1], TILE):
            yield plane[top : top + TILE, left : left + TILE] if is_stored[top, left] else None


@pytest.mark.parametrize("compression", ["zlib", "jpeg"])
def test_tiles_that_were_never_stored_are_masked(tmp_path, compression):
    is_stored, path = np.ones(TISSUE.shape[:2], bool), tmp_path / "a.tif"
    is_stored[:TILE, TILE : 3 * TILE] = is_stored[4 * TILE :, 5 * TILE :] = False
    tifffile.imwrite(
        path,
        tiles_of(TISSUE, is_stored),
        shape=TISSUE.shape,
        dtype=np.uint8,
        tile=(TILE, TILE),
        compression=compression,
        resolution=(20_000, 20_000),
        resolutionunit="centimeter",
    )
    np.testing.assert_array_equal(smalti.read_image(path).mask, is_stored)
    stem = assert_same_in_tiles(path, tmp_path, RESULTS, BUDGET)
    np.testing.assert_array_equal(smalti.read_labels(f"{stem}.tif") >= 0, is_stored)
    assert pandas.read_csv(f"{stem}.csv")["area"].sum() == is_stored.sum() / 4


def test_a_pixel_is_masked_only_where_no_channel_was_stored(tmp_path):
    is_stored = np.ones((2, 2, *TISSUE.shape[:2]), bool)  # by time and channel
    is_stored[1, :, :TILE, :TILE] = is_stored[0, 1, TILE : 2 * TILE] = False
    planes = is_stored.reshape(4, *TISSUE.shape[:2])
    tiles = (tile for plane in planes for tile in tiles_of(TISSUE[..., 0], plane))
    layout = {
        "shape": is_stored.shape,
        "dtype": np.uint8,
        "tile": (TILE, TILE),
        "compression": "zlib",
    }
    tifffile.imwrite(path := tmp_path / "a.ome.tif", tiles, metadata={"axes": "TCYX"}, **layout)
    np.testing.assert_array_equal(smalti.read_image(path).mask, is_stored.any(axis=1))
    assert_same_in_tiles(path, tmp_path, RESULTS, BUDGET)


def save_with_display(path, values, display):
    if display == "inverted":
        description = tifffile.imagej_description(values.shape)
        options = {"photometric": "miniswhite", "description": description, "metadata": None}
    else:
        green = np.outer([0, 256, 0], np.arange(256)).astype(np.uint16)
        options = {"colormap": green, "imagej": True}
    tifffile.imwrite(path, values, **options)
    return path


@pytest.mark.parametrize(
    ("display", "dtype"), [("green", "uint8"), ("inverted", "uint8"), ("inverted", "uint16")]
)
def test_imagej_s_display_table_changes_no_value(tmp_path, display, dtype):
    values = np.where(TISSUE[..., 0] > 150, 200, 10).astype(dtype)
    path = save_with_display(tmp_path / "a.tif", values, display)
    np.testing.assert_array_equal(smalti.read_image(path).pixels, values[..., None])
    table = pandas.read_csv(assert_same_in_tiles(path, tmp_path, RESULTS, BUDGET) + ".csv")
    assert (table["intensity_min"].min(), table["intensity_max"].max()) == (10, 200)
    path.with_suffix(".tfw").write_text("1\n0\n0\n-1\n5\n5\n")
    np.testing.assert_array_equal(smalti.read_image(path).pixels, values[..., None])
