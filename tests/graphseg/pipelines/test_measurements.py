"""What tables and polygons hold, for rasters, microscope files and photographs."""

import csv
import io
import sys

import numpy as np
import pandas as pd
import pyogrio
import pytest
import rasterio
import shapely
import tifffile
from rasterio.control import GroundControlPoint
from rasterio.features import rasterize
from rasterio.rpc import RPC
from skimage.measure import regionprops_table

import smalti
from smalti.files.picture import Picture
from smalti.pipelines import labeling
from smalti.pipelines.outputs import MAX_POLYGON_BANDS
from tests.files.test_rasters import HOLE, POLE, UTM, save
from tests.folders import manifest, visible_files

pytestmark = [
    pytest.mark.filterwarnings("error"),
    pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning"),
]

BOTH = {"job": "superpixels", "n_segments": 12, "table": True, "polygons": True}
INTENSITIES = "intensity_mean", "intensity_std", "intensity_min", "intensity_max"
PROPERTIES = "label", "area", "bbox", "centroid", "axis_major_length", *INTENSITIES


@pytest.fixture
def bands(photo):
    return np.maximum(photo[:32, :48], 1)


def results(path, **options):
    """The labels, table, polygons and CRS of a file. The polygons' attributes are the table."""
    report = smalti.process_collection(path, path.parent / "out", **BOTH | options)
    assert not report.errors
    stem = f"{path.parent}/out/{path.name}.superpixels"
    table = pd.read_csv(f"{stem}.csv")
    meta, _, geometry, fields = pyogrio.raw.read(f"{stem}.gpkg")
    pd.testing.assert_frame_equal(
        pd.DataFrame(dict(zip(meta["fields"], fields, strict=True))), table, check_dtype=False
    )
    polygons = shapely.from_wkb(geometry)
    assert meta["geometry_type"] == "Polygon" and shapely.is_valid(polygons).all()
    return smalti.read_labels(f"{stem}.tif"), table, polygons, meta["crs"]


def assert_as_regionprops(table, labels, image, spacing=None):
    expected = regionprops_table(labels + 1, image, PROPERTIES, spacing=spacing)
    expected["label"] -= 1
    for name, column in expected.items():
        np.testing.assert_allclose(table[name], column, rtol=1e-6, atol=1e-6, err_msg=name)


def burn(polygons, values, shape, transform):
    return rasterize(zip(polygons, values, strict=True), shape, fill=-1, transform=transform)


@pytest.mark.parametrize("crs", [UTM["crs"], POLE, None])
def test_a_rotated_raster_with_a_hole(tmp_path, bands, crs):
    mask = np.roll(HOLE, 8, axis=0)
    path = save(tmp_path / "a.tif", bands, mask, **UTM | {"crs": crs})
    labels, table, polygons, found = results(path)
    assert_as_regionprops(table, labels, bands)
    with rasterio.open(path) as dataset:
        assert (found and rasterio.CRS.from_user_input(found)) == dataset.crs
    assert (burn(polygons, table.label, mask.shape, UTM["transform"]) == labels).all()
    assert (labels[~mask] == -1).all()
    np.testing.assert_allclose(shapely.area(polygons), table.area * 902)
    np.testing.assert_allclose(table.map_area, table.area * 902)
    centroids = shapely.get_coordinates(shapely.centroid(polygons))
    np.testing.assert_allclose(table[["map_x", "map_y"]], centroids, rtol=0, atol=1e-4)


def test_a_photograph_lies_where_a_gis_draws_it(tmp_path, bands):
    smalti.write_picture(tmp_path / "a.png", bands)
    labels, table, polygons, crs = results(tmp_path / "a.png")
    assert crs is None and not {"map_x", "num_pixels", "unit"} & set(table)
    drawn = burn(polygons, table.label, labels.shape, rasterio.Affine.scale(1, -1))
    assert (drawn == labels).all()


def bent(columns, rows):
    return 5e5 + 10 * columns + 0.05 * rows**2, 4e6 - 10 * rows + 0.02 * columns**2


def sheared(columns, rows):
    """The inverse of `RPCS`, which count from the first pixel's center."""
    latitudes = -(rows - 0.5 - 16) / 16
    return 7 + 0.01 * ((columns - 0.5 - 24) / 24 - latitudes / 4), 45 + 0.01 * latitudes


ONE, LINE, SAMPLE = ([*terms, *[0.0] * 17] for terms in ((1, 0, 0), (0, 0, -1), (0, 1, 0.25)))
RPCS = RPC(0, 50, 45, 0.01, ONE, LINE, 16, 16, 7, 0.01, ONE, SAMPLE, 24, 24)
GCPS = [GroundControlPoint(y, x, *bent(x, y)) for y in (0, 16, 32) for x in (0, 16, 32, 48)]


@pytest.mark.parametrize(
    ("options", "place", "expected_crs"),
    [({"gcps": GCPS, "crs": UTM["crs"]}, bent, UTM["crs"]), ({"rpcs": RPCS}, sheared, "EPSG:4326")],
)
def test_control_points_and_rpcs(tmp_path, bands, options, place, expected_crs):
    labels, table, polygons, crs = results(save(tmp_path / "a.tif", bands, **options))
    assert crs == expected_crs and shapely.coverage_is_valid(polygons)
    rows, columns = np.indices(labels.shape)
    for inset in (0.05, 0.95):
        assert shapely.contains_xy(polygons[labels], *place(columns + inset, rows + inset)).all()
    square_meters = 78_847 * 111_132 if crs == "EPSG:4326" else 1  # in a square degree at 45° N
    np.testing.assert_allclose(table.map_area, shapely.area(polygons) * square_meters, rtol=1e-3)
    expected = place(table["centroid-1"] + 0.5, table["centroid-0"] + 0.5)
    np.testing.assert_allclose([table.map_x, table.map_y], expected, rtol=1e-9)


def test_control_points_that_place_nothing(tmp_path, bands):
    path = save(tmp_path / "a.tif", bands, gcps=GCPS[:3], crs=UTM["crs"])  # on one line
    report = smalti.process_collection(path, tmp_path / "out", **BOTH)
    assert "ground control points do not place it" in report.errors["a.tif"]


def test_band_names_stay_text(tmp_path):
    names = [
        "=cmd()",
        "+1",
        "@x",
        'a,"b"',
        "c\n=1",
        "d;=2\t-3",
        "近赤外 é",
        "red",
        "Red",
        "red",
        "",
    ]
    pixels = np.random.default_rng(0).integers(1, 999, (32, 48, len(names)), np.uint16)
    with rasterio.open(save(tmp_path / "a.tif", pixels, **UTM), "r+") as dataset:
        dataset.descriptions = names
    assert smalti.read_image(tmp_path / "a.tif").band_names == tuple(names)
    labels, table, _, _ = results(tmp_path / "a.tif")
    shown = [*names[:4], "c =1", "d,=2 -3", *names[6:-1]]
    headers = [f"intensity_max-{band} ({name})" for band, name in enumerate(shown)]
    assert list(table)[-len(names) :] == [*headers, "intensity_max-10"]
    assert_as_regionprops(table.rename(columns=lambda name: name.split()[0]), labels, pixels)
    content = (tmp_path / "out/a.tif.superpixels.csv").read_bytes()
    assert content.startswith(b"\xef\xbb\xbf")
    for delimiter in ",;\t":
        rows = list(csv.reader(io.StringIO(content.decode("utf-8-sig")), delimiter=delimiter))
        assert len(rows) == len(table) + 1 and all(cell[0].isalpha() for cell in rows[0])


def test_alpha_has_no_band_name(tmp_path, bands):
    pixels = np.dstack([bands, HOLE * np.uint8(255)])
    path = save(tmp_path / "a.tif", pixels, photometric="rgb", alpha="yes", **UTM)
    with rasterio.open(path, "r+") as dataset:
        dataset.descriptions = "r", "g", "b", "alpha"
    assert smalti.read_image(path).band_names == ("r", "g", "b")


@pytest.mark.parametrize(
    ("labels", "expected"), [(["a", "b"] * 3, ("a", "b")), (list("abcdef"), ())]
)
def test_imagej_labels_that_name_channels(tmp_path, labels, expected):
    stack, metadata = np.zeros((3, 2, 8, 8), np.uint8), {"axes": "ZCYX", "Labels": labels}
    tifffile.imwrite(tmp_path / "a.tif", stack, imagej=True, metadata=metadata)
    assert smalti.read_image(tmp_path / "a.tif").band_names == expected


def test_a_volume_gets_a_table_and_no_polygons(tmp_path, monkeypatch):
    stack = np.random.default_rng(0).integers(0, 999, (6, 2, 24, 24), np.uint16)
    sizes = {"PhysicalSizeZ": 2, "PhysicalSizeY": 0.5, "PhysicalSizeX": 0.5}
    metadata = {"axes": "ZCYX", "Channel": {"Name": ["DAPI", "GFP"]}} | sizes
    tifffile.imwrite(path := tmp_path / "a.ome.tif", stack, metadata=metadata)
    for _ in range(2):
        report = smalti.process_collection(path, out := tmp_path / "out", **BOTH)
        assert "it is a volume" in report.errors["a.ome.tif"] and not report.edited
        monkeypatch.setattr(labeling, "label_stills", None)  # a second run computes nothing
    stem = "a.ome.tif.superpixels"
    assert set(visible_files(out)) == {f"{stem}.tif", f"{stem}.csv", "manifest.jsonl"}
    assert manifest(out)[0]["previous"]["outputs"] == [f"{stem}.csv", f"{stem}.tif"]
    table, labels = pd.read_csv(out / f"{stem}.csv"), smalti.read_labels(out / f"{stem}.tif")
    assert set(table.unit) == {"µm"} and "intensity_std-1 (GFP)" in table
    assert table.num_pixels.tolist() == np.bincount(labels.ravel()).tolist()
    table = table.rename(columns=lambda name: name.split()[0])
    assert_as_regionprops(table, labels, np.moveaxis(stack, 1, -1), (2, 0.5, 0.5))


def test_a_time_series_with_an_empty_frame(tmp_path):
    frames = np.random.default_rng(0).random((3, 24, 32), np.float32)
    frames[1] = np.nan
    metadata = {"axes": "TYX", "unit": "-1+1"}
    tifffile.imwrite(tmp_path / "a.tif", frames, imagej=True, resolution=(2, 2), metadata=metadata)
    labels, table, polygons, _ = results(tmp_path / "a.tif")
    assert table.label.tolist() == list(range(labels.max() + 1)) and set(table.time) == {0, 2}
    assert set(table.unit) == {"(-1+1)"} and (shapely.area(polygons) == table.num_pixels).all()
    for time, rows in table.groupby("time"):
        assert_as_regionprops(rows, labels[time], frames[time], (0.5, 0.5))


def test_the_most_bands_that_polygons_hold(tmp_path, bands):
    tags = smalti.read_image(save(tmp_path / "a.tif", bands, **UTM)).geotags
    pixels = np.random.default_rng(0).random((1, 8, 8, MAX_POLYGON_BANDS + 1), np.float32)
    most = Picture(pixels[..., 1:], None, tags, (2, 2), "m", is_time_series=True)
    report = smalti.process_collection(
        {"most": most, "more": Picture(pixels[0])}, tmp_path / "out", **BOTH
    )
    assert list(report.errors) == ["more"] and "495 bands" in report.errors["more"]
    assert (tmp_path / "out/more.superpixels.csv").exists()


def test_refusals_come_before_any_work(tmp_path, bands, monkeypatch):
    with pytest.raises(ValueError, match="are not for cosegment"):
        smalti.process_collection([bands], tmp_path / "out", job="cosegment", table=True)
    monkeypatch.setitem(sys.modules, "pyogrio", None)
    with pytest.raises(ModuleNotFoundError, match="geo extra"):
        smalti.process_collection([bands], tmp_path / "out", polygons=True)
    assert not (tmp_path / "out").exists()
    assert smalti.process_collection([bands], tmp_path / "out", table=True).written == 1
