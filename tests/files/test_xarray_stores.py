"""Zarr stores laid out as xarray and rioxarray write them."""

import base64
import struct

import numpy as np
import pandas
import pyogrio
import pytest
import rasterio
import skimage.data
import zarr

import smalti
from tests.tiles import assert_same_in_tiles

VALUES = skimage.data.camera()[100:190, 200:320].astype(np.int16)
INSIDE = np.ones(VALUES.shape, bool)
INSIDE[:30, :70] = False
UTM = rasterio.CRS.from_epsg(32633).to_wkt()
TRANSFORM = (500_000, 10, 0, 4_600_000, 0, -20)
DAYS = {"units": "days since 2020-01-01 00:00:00", "calendar": "proleptic_gregorian"}


def add(group, name, dims, values, fill=None, **attributes):
    values, options = np.asarray(values), {}
    if group.metadata.zarr_format == 2:
        attributes["_ARRAY_DIMENSIONS"] = list(dims)
    else:
        options["dimension_names"] = list(dims)
        if fill is not None:
            packed = base64.b64encode(struct.pack("<d", fill)).decode()
            attributes["_FillValue"] = packed if values.dtype.kind == "f" else fill
        fill = None
    chunks = tuple(min(size, 40) for size in values.shape)
    group.create_array(
        name, data=values, chunks=chunks, fill_value=fill, attributes=attributes, **options
    )


def placed_dataset(path, zarr_format=3, x=None):
    group = zarr.create_group(path, zarr_format=zarr_format)
    add(group, "x", "x", 500_005.0 + 10 * np.arange(120) if x is None else x)
    add(group, "y", "y", 4_599_990.0 - 20 * np.arange(90))
    # A crop leaves GeoTransform as it was.
    add(group, "spatial_ref", "", 0, crs_wkt=UTM, GeoTransform="400000 10 0 4700000 0 -20")
    return group


@pytest.mark.parametrize("zarr_format", [2, 3])
@pytest.mark.parametrize(("dtype", "fill"), [("int16", -9999), ("float32", 9.96921e36)])
def test_the_fill_value_is_masked(tmp_path, zarr_format, dtype, fill):
    group = zarr.create_group(path := tmp_path / "a.zarr", zarr_format=zarr_format)
    add(group, "height", "yx", np.where(INSIDE, VALUES, fill).astype(dtype), fill)
    picture = smalti.read_image(path)
    np.testing.assert_array_equal(picture.mask, INSIDE)
    np.testing.assert_array_equal(picture.pixels[INSIDE, 0], VALUES[INSIDE])


def test_missing_values_and_packing(tmp_path):
    stored = np.where(INSIDE, VALUES, -1)
    stored[0, :9] = -2
    group = zarr.create_group(tmp_path / "a.zarr")
    add(group, "t2m", "yx", stored, missing_value=[-1, -2], scale_factor=0.5, add_offset=270)
    picture = smalti.read_image(tmp_path / "a.zarr")
    np.testing.assert_array_equal(picture.mask, INSIDE)
    np.testing.assert_array_equal(picture.pixels[INSIDE, 0], VALUES[INSIDE] / 2 + 270)


def test_zarr_s_own_fill_value_masks_nothing(tmp_path):
    names = {"_ARRAY_DIMENSIONS": ["y", "x"]}
    zarr.create_array(tmp_path / "a.zarr", data=VALUES * INSIDE, zarr_format=2, attributes=names)
    group = zarr.create_group(tmp_path / "b.zarr", zarr_format=2)
    group.create_array("a", data=VALUES * INSIDE)
    assert all(smalti.read_image(tmp_path / name).mask is None for name in ("a.zarr", "b.zarr"))


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_each_date_is_labeled_alone_and_placed(tmp_path, zarr_format):
    group = placed_dataset(path := tmp_path / "a.zarr", zarr_format)
    add(group, "acquired", ["acquired"], [0, 16], **DAYS, bounds="limits")
    add(group, "limits", ["acquired", "ends"], [[0, 1], [16, 17]])
    stored = np.where(INSIDE, [VALUES, VALUES[::-1]], -9999).astype(np.int16)
    add(group, "ndvi", ["acquired", "y", "x"], stored, -9999, grid_mapping="spatial_ref")
    picture = smalti.read_image(path)
    assert picture.is_time_series and picture.is_measurement
    assert picture.geotags.transform == TRANSFORM

    options = {"graphs": True, "table": True, "polygons": True}
    stem = assert_same_in_tiles(path, tmp_path, options, {"max_bytes": 10**5, "workers": 2})
    np.testing.assert_array_equal(smalti.read_labels(f"{stem}.zarr") > 0, [INSIDE, INSIDE])
    layer = pyogrio.read_info(f"{stem}.gpkg")
    assert layer["crs"] == "EPSG:32633"
    assert layer["total_bounds"] == (500_000, 4_598_200, 501_200, 4_600_000)
    areas = pandas.read_csv(f"{stem}.csv").groupby("time")["map_area"].sum()
    assert areas.tolist() == pytest.approx([200 * INSIDE.sum()] * 2)
    assert zarr.open_array(f"{stem}.zarr/acquired")[:].tolist() == [0, 16]


def test_moved_coordinates_are_a_changed_input(tmp_path):
    group = placed_dataset(path := tmp_path / "a.zarr")
    for name in ("red", "green"):
        add(group, name, "yx", VALUES)
    for shift, written in ((0, 2), (0, 0), (100, 2)):
        if shift:
            group["x"][:] += shift
        report = smalti.process_collection(path, tmp_path / "out", job="superpixels")
        assert (report.written, report.errors) == (written, {})
    labels = smalti.read_image(tmp_path / "out/a.zarr/red.superpixels.zarr")
    assert labels.geotags.transform[0] == 500_100


def test_rows_that_run_along_x(tmp_path):
    add(placed_dataset(tmp_path / "a.zarr"), "height", "xy", VALUES.T)
    transform = smalti.read_image(tmp_path / "a.zarr").geotags.transform
    assert transform == (500_000, 0, 10, 4_600_000, -20, 0)


def test_longitudes_and_latitudes_place_a_volume(tmp_path):
    group = zarr.create_group(tmp_path / "a.zarr")
    add(group, "lon", ["lon"], np.arange(120) / 4, units="degrees_east")
    add(group, "lat", ["lat"], np.arange(90) / 4, units="degrees_north")
    add(group, "wind", ["lat", "lon", "level"], np.dstack([VALUES] * 5))
    picture = smalti.read_image(tmp_path / "a.zarr")
    assert picture.pixels.shape == (5, 90, 120, 1)
    assert picture.geotags.transform == (-0.125, 0.25, 0, -0.125, 0, 0.25)
    assert rasterio.CRS.from_wkt(picture.geotags.crs).to_epsg() == 4326


@pytest.mark.filterwarnings("ignore::zarr.errors.UnstableSpecificationWarning")
def test_a_coordinate_of_text_names_the_bands(tmp_path):
    group = zarr.create_group(tmp_path / "a.zarr")
    add(group, "stain", ["stain"], ["DAPI", "GFP"])
    add(group, "counts", ["stain", "y", "x"], [VALUES, VALUES])
    picture = smalti.read_image(tmp_path / "a.zarr")
    assert (picture.band_names, picture.geotags) == (("DAPI", "GFP"), ())


def test_an_uneven_grid_is_refused(tmp_path):
    add(placed_dataset(tmp_path / "a.zarr", x=np.arange(120.0) ** 2), "height", "yx", VALUES)
    with pytest.raises(ValueError, match="not evenly spaced"):
        smalti.read_image(tmp_path / "a.zarr")
