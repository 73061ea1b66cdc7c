"""`map_area` is in square meters. The right answer is a polygon's area in an equal-area CRS."""

import numpy as np
import pandas as pd
import pyogrio.raw
import pytest
import rasterio.warp
import shapely
from rasterio import Affine

import smalti
from tests.files.test_rasters import POLE, save
from tests.graphseg.pipelines.test_measurements import results
from tests.tiles import SMALL

US_FOOT = 1200 / 3937
EQUAL_AREA, POLAR = "EPSG:6933", "EPSG:6931"
MARS = "+a=3396190 +b=3376200"


def placed(x, y, size, angle=0):
    cosine, sine = size * np.cos(np.radians(angle)), size * np.sin(np.radians(angle))
    return Affine(cosine, sine, x, sine, -cosine, y)


def areas_in(equal_area, polygons, crs, pixel_size):
    def project(points):
        return np.column_stack(rasterio.warp.transform(crs, equal_area, *points.T))

    return shapely.area(shapely.transform(shapely.segmentize(polygons, pixel_size / 4), project))


@pytest.fixture
def bands(photo):
    return photo[:32, :48]


@pytest.mark.parametrize(
    ("crs", "place", "equal_area"),
    [
        ("EPSG:4326", (10, 60, 0.001), EQUAL_AREA),
        ("EPSG:4326", (10, -30, 1e-7), EQUAL_AREA),  # a drone's centimeters
        ("EPSG:4326", (10, 70, 0.5, 30), EQUAL_AREA),
        ("EPSG:4326", (170, 60, 0.5), POLAR),  # across the antimeridian
        ("EPSG:4326+5773", (10, 60, 0.001), EQUAL_AREA),
        ("EPSG:4807", (1, 52, 0.001), EQUAL_AREA),  # in grads
        ("EPSG:3857", (1e6, 8e6, 30), EQUAL_AREA),
        ("EPSG:3857+5773", (1e6, 8e6, 3e4, 20), EQUAL_AREA),
        ("EPSG:3413", (-24e3, 16e3, 1e3), POLAR),  # around the pole
        (POLE, (0, 30, 0.1), "+proj=cea +R=6371229"),
        (f"+proj=longlat {MARS}", (10, 60, 0.01), f"+proj=cea {MARS}"),
        (f"+proj=eqc {MARS}", (0, 3e6, 100), f"+proj=cea {MARS}"),
    ],
)
def test_areas_are_those_on_the_ground(tmp_path, bands, crs, place, equal_area):
    path = save(tmp_path / "a.tif", bands, crs=crs, transform=placed(*place))
    _, table, polygons, _ = results(path)
    expected = areas_in(equal_area, polygons, crs, place[2])
    np.testing.assert_allclose(table.map_area, expected, rtol=1e-4)
    assert set(table.map_area_unit) == {"m2"}


def test_the_regions_of_a_world_map_add_up_to_the_earth(tmp_path, photo):
    path = save(tmp_path / "a.tif", photo[:90, :180], crs=4326, transform=placed(-180, 90, 2))
    assert results(path, n_segments=50)[1].map_area.sum() == pytest.approx(5.10065622e14, rel=1e-3)


def test_a_region_off_the_globe_has_no_area(tmp_path, bands):
    path = save(tmp_path / "a.tif", bands, crs="+proj=ortho", transform=placed(0, 1e6, 2e5))
    table = results(path)[1]
    radii = np.hypot(table.map_x, table.map_y)
    assert table.map_area[radii > 6.4e6].isna().all()
    assert (table.map_area > table.area * 4e10)[radii < 4e6].all()


@pytest.mark.parametrize(
    ("crs", "pixel_area", "unit"),
    [
        ("EPSG:2263", (3 * US_FOOT) ** 2, "m2"),
        ('LOCAL_CS["site",UNIT["foot",0.3048]]', (3 * 0.3048) ** 2, "m2"),
        (None, 9, "unknown"),
        ("EPSG:4326", 9, "unknown"),  # those are no degrees
    ],
)
def test_planes_in_other_units(tmp_path, bands, crs, pixel_area, unit):
    table = results(save(tmp_path / "a.tif", bands, crs=crs, transform=placed(1e6, 2e5, 3, 40)))[1]
    np.testing.assert_allclose(table.map_area, table.area * pixel_area)
    assert set(table.map_area_unit) == {unit}


def test_tiles_give_the_same_areas(tmp_path, photo):
    pixels = np.tile(photo[:128, :128], (4, 4, 1))
    path = save(tmp_path / "a.tif", pixels, crs=4326, transform=placed(10, 70, 0.05), tiled=True)
    options = {"job": "superpixels", "n_segments": 200, "polygons": True} | SMALL
    assert not smalti.process_collection(path, tmp_path / "out", **options).errors
    _, _, geometry, (areas, units) = pyogrio.raw.read(
        tmp_path / "out" / "a.tif.superpixels.gpkg", columns=["map_area", "map_area_unit"]
    )
    expected = areas_in(EQUAL_AREA, shapely.from_wkb(geometry), "EPSG:4326", 0.2)
    np.testing.assert_allclose(areas, expected, rtol=1e-4)
    assert set(units) == {"m2"}


def test_a_picture_from_any_source_is_placed(tmp_path, bands):
    path = save(tmp_path / "a.tif", bands, crs=4326, transform=placed(10, 60, 0.001))
    geotags = smalti.read_image(path).geotags
    pictures = {"a": smalti.Picture(bands, geotags=geotags, is_measurement=True)}
    options = {"job": "superpixels", "n_segments": 12, "table": True}
    assert not smalti.process_collection(pictures, tmp_path / "arrays", **options).errors
    table = pd.read_csv(tmp_path / "arrays" / "a.superpixels.csv")
    pd.testing.assert_frame_equal(table, results(path)[1])
