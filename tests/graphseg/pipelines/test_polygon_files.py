"""`simplify` and `geojson`, and labels in several pieces, in memory and in tiles."""

import json
import uuid

import numpy as np
import pyogrio.raw
import pytest
import shapely
import tifffile
from rasterio.control import GroundControlPoint

import smalti
from smalti.files.picture import Picture
from smalti.files.write.geojson import write_geojson
from smalti.files.write.polygons import write_geopackage
from tests.files.test_rasters import save
from tests.folders import identities
from tests.tiles import SMALL

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")

BOTH = {"job": "superpixels", "n_segments": 30, "polygons": True, "geojson": True}


def read_geopackage(path):
    meta, _, geometry, (labels,) = pyogrio.raw.read(path, columns=["label"])
    return meta["geometry_type"], shapely.from_wkb(geometry[labels.argsort()])


def read_features(path):
    features = json.loads(path.read_text("ascii"), parse_constant=pytest.fail)["features"]
    return sorted(features, key=lambda feature: feature["properties"]["label"])


def geometries_of(features):
    return np.array([shapely.geometry.shape(feature["geometry"]) for feature in features])


@pytest.mark.parametrize("budget", [{}, SMALL])
def test_files_hold_what_polygons_gives(tmp_path, photo, budget):
    tifffile.imwrite(tmp_path / "a.tif", photo[:300, :300], tile=(256, 256))
    out, stages = tmp_path / "out", []
    options = BOTH | budget | {"simplify": 1.5, "start_label": 1, "progress": stages.append}
    assert not smalti.process_collection(tmp_path / "a.tif", out, **options).errors
    assert any(", pass " in each.stage for each in stages) == bool(budget)
    expected = smalti.polygons(tifffile.imread(out / "a.tif.superpixels.tif"), 1.5)[1:]

    features = read_features(out / "a.tif.superpixels.geojson")
    assert shapely.equals_exact(geometries_of(features), expected).all()
    assert len({uuid.UUID(feature["id"]) for feature in features}) == len(expected)
    first = features[0]["properties"]
    assert (first["objectType"], first["name"]) == ("detection", "1")
    assert first["measurements"]["area"] == pytest.approx(expected[0].area, rel=0.2)

    layer_type, found = read_geopackage(out / "a.tif.superpixels.gpkg")
    assert layer_type == "Polygon" and shapely.coverage_is_valid(found)
    assert shapely.equals(shapely.transform(found, lambda xy: xy * [1, -1]), expected).all()


def test_simplified_neighbors_fit_on_a_bent_map(tmp_path, photo):
    points = [
        GroundControlPoint(row, column, 10 * column + row**2 / 50, -10 * row + column**2 / 70)
        for row in (0, 60, 120)
        for column in (0, 60, 120)
    ]
    path = save(tmp_path / "a.tif", photo[:120, :120], gcps=points, crs="EPSG:32612")
    assert not smalti.process_collection(path, tmp_path / "out", simplify=4, **BOTH).errors
    _, found = read_geopackage(tmp_path / "out/a.tif.superpixels.gpkg")
    assert shapely.is_valid(found).all() and shapely.coverage_is_valid(found)
    assert not shapely.union_all(found).interiors


def test_a_new_tolerance_rewrites_the_polygons_but_no_edit(tmp_path, photo):
    def run(**options):
        return smalti.process_collection([photo[:64, :64]], tmp_path, **BOTH | options)

    labels, layer, text = (f"000000.superpixels.{end}" for end in ("tif", "gpkg", "geojson"))
    run()
    before = identities(tmp_path)
    assert run().reused == run(simplify=2).written == run(simplify=2).reused == 1
    after = identities(tmp_path)
    assert [after[name] == before[name] for name in (labels, layer, text)] == [True, False, False]

    edited = (tmp_path / text).read_text().replace('"name":"3"', '"name":"tumor"')
    (tmp_path / text).write_text(edited)
    for options in {"simplify": 1}, {"n_segments": 9}:
        assert f"kept the edited {tmp_path / text}" in run(**options).errors["000000"]
        assert (tmp_path / text).read_text() == edited


def test_a_time_series_has_planes(tmp_path, photo):
    series = Picture(np.stack([photo[:20, :20]] * 2), is_time_series=True)
    assert not smalti.process_collection([series], tmp_path, **BOTH).errors
    features = read_features(tmp_path / "000000.superpixels.geojson")
    assert shapely.area(geometries_of(features)).sum() == 2 * 20 * 20
    assert "plane" not in features[0]["geometry"]
    assert features[-1]["geometry"]["plane"] == {"c": -1, "z": 0, "t": 1}


def test_geojson_keeps_text_and_drops_what_is_no_number(tmp_path):
    name = 'mean ("µ"},\\ %s {0}\n'
    columns = {"label": [7], name: [0.5], "nan": [np.nan], "inf": [np.inf], "unit": ["NaN"]}
    batch = np.array([shapely.box(0, 0, 1, 1)]), {k: np.array(v) for k, v in columns.items()}
    write_geojson(tmp_path / "a.geojson", [batch], "stamp")
    (feature,) = read_features(tmp_path / "a.geojson")
    assert feature["properties"]["measurements"] == {"label": 7, name: 0.5}
    assert feature["properties"]["metadata"] == {"unit": "NaN"}


@pytest.mark.parametrize("labels", [[[0, 1, 2, 1]], [[-1]]])
def test_a_late_multipolygon_sets_the_layer_s_type_and_a_layer_may_be_empty(tmp_path, labels):
    geometries, path = smalti.polygons(labels), str(tmp_path / "a.gpkg")
    numbers = np.arange(len(geometries))
    batches = [(geometries[own], {"label": numbers[own]}) for own in (slice(1), slice(1, None))]
    write_geopackage(path, lambda: batches, None, "stamp")
    layer_type, found = read_geopackage(path)
    assert layer_type == ("MultiPolygon" if len(numbers) else "Polygon")
    assert len(found) == len(numbers) and shapely.equals(found, geometries).all()
