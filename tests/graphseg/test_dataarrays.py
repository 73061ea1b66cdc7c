"""xarray in and out."""

import subprocess
import sys

import dask.array as da
import numpy as np
import pytest
import rasterio
import rioxarray
import xarray as xr
from dask.callbacks import Callback

import smalti

NODATA = 65535


@pytest.fixture
def path(tmp_path, photo):
    bands = np.moveaxis(photo[:90, 100:220], -1, 0) * np.uint16(40)
    bands[1, :20, :30] = NODATA
    place = {"crs": "EPSG:32612", "transform": rasterio.Affine(30, 0, 3e5, 0, -30, 4e6)}
    profile = {"dtype": "uint16", "nodata": NODATA, **place}
    with rasterio.open(tmp_path / "a.tif", "w", "GTiff", 120, 90, 3, **profile) as dataset:
        dataset.write(bands)
        dataset.descriptions = "red", "green", "blue"
    return tmp_path / "a.tif"


@pytest.fixture
def scene(path):
    with rioxarray.open_rasterio(path, chunks={"band": 1, "y": 50, "x": 64}) as array:
        yield array


class LargestChunk(Callback):
    """Notes the most values that any task returns."""

    size = 0

    def _posttask(self, key, result, *_):
        self.size = max(self.size, getattr(result, "size", 0))


@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.parametrize("chunks", [None, {"y": 50, "x": 64}])
def test_a_scene_gets_its_file_s_labels_on_its_own_grid(path, masked, chunks):
    with rioxarray.open_rasterio(path, chunks=chunks, masked=masked) as scene:
        with LargestChunk() as largest:
            labels = smalti.segment(scene)
        assert isinstance(labels.data, da.Array if chunks else np.ndarray)
        assert largest.size < scene.size
        assert labels.dims == ("y", "x") and labels.rio.crs == scene.rio.crs
        assert labels.rio.transform() == scene.rio.transform()
        np.testing.assert_array_equal(labels, smalti.segment(smalti.read_image(path)))
        assert (labels[:20, :30] == -1).all()


def test_a_hierarchy_s_cuts_keep_the_coordinates(scene):
    tree = smalti.hierarchy(scene.compute())
    xr.testing.assert_identical(tree.cut(n_regions=7), smalti.segment(scene, n_regions=7).compute())
    assert tree.boundary_strength().x.equals(scene.x)


def test_saved_labels_lie_on_the_scene(scene, path):
    labels = smalti.slic(scene, 30)
    smalti.write_labels(saved := path.with_name("labels.tif"), labels.T)
    with rasterio.open(saved) as dataset:
        assert dataset.crs == scene.rio.crs
        assert dataset.xy(2, 5) == (scene.x[2], scene.y[5])
        np.testing.assert_array_equal(dataset.read(1), labels.T)


def test_the_table_and_the_graph_are_the_file_s(scene, path):
    labels, picture = smalti.slic(scene, 30), smalti.read_image(path)
    table, expected = (
        smalti.region_table(labels, scene),
        smalti.region_table(labels.values, picture),
    )
    assert list(table) == list(expected) and "intensity_mean-1 (green)" in table
    np.testing.assert_allclose(table["map_x"], expected["map_x"])
    means = smalti.region_graph(labels, scene).mean
    np.testing.assert_allclose(means, smalti.region_graph(labels.values, picture).mean)


def test_zonal_means_skip_nodata_and_are_painted_back(scene):
    zones = xr.zeros_like(scene[0], np.int32).drop_vars("band").drop_attrs() + (scene.y < 3_999_000)
    means = smalti.reduce_regions(zones, scene)
    assert means.dims == ("label", "band") and means.band.values.tolist() == [1, 2, 3]
    valid = scene.where(scene != NODATA)
    for label in range(2):
        np.testing.assert_allclose(means[label], valid.where(zones == label).mean(["y", "x"]), 1e-5)
    painted = smalti.paint(zones, means, channel_axis=0)
    assert painted.dims == scene.dims and isinstance(painted.data, da.Array)
    np.testing.assert_array_equal(painted[:, -1, 0], means[1])


def test_values_are_aligned_with_the_labels():
    labels = xr.DataArray([[0, 0, 0], [1, 1, 1]], {"y": [5.0, 4.0], "x": [1, 2, 3]})
    values = 10.0 * labels
    for other in (values[::-1], values.T, values[::-1].T):
        assert smalti.reduce_regions(labels, other).values.tolist() == [0, 10]
        assert smalti.region_graph(labels, other).mean.tolist() == [[0], [10]]
    with pytest.raises(ValueError, match="other coordinates along 'y'"):
        smalti.reduce_regions(labels, values.assign_coords(y=[4.5, 3.5]))
    with pytest.raises(ValueError, match="no dimension 'x'"):
        smalti.reduce_regions(labels, values.rename(x="lon"))


def test_a_stack_s_axes_and_spacing_come_from_its_names_and_coordinates(photo):
    planes = np.stack([np.roll(photo[:40, 100:150, :2], 3 * z, 1) for z in range(6)])
    steps = {"z": 2.0 * np.arange(6), "y": 0.5 * np.arange(40), "x": 0.5 * np.arange(50)}
    stack = xr.DataArray(planes, steps, ("z", "y", "x", "c")).transpose("z", "c", "y", "x")
    expected = smalti.slic(planes, 20, spacing=(4, 1, 1), channel_axis=-1)
    np.testing.assert_array_equal(smalti.slic(stack, 20), expected)
    mask = stack.isel(c=0) > 60
    expected = smalti.distance_transform(mask.values, spacing=(2, 0.5, 0.5))
    xr.testing.assert_equal(smalti.distance_transform(mask), mask.copy(data=expected))
    for function in (smalti.connected_components, smalti.watershed, smalti.relabel):
        xr.testing.assert_equal(function(mask * 1), mask.copy(data=function(mask.values * 1)))


@pytest.mark.parametrize("is_lazy", [False, True])
def test_each_time_point_is_labeled_by_itself(photo, is_lazy):
    frames = np.stack([photo[:40, :50, 0], photo[100:140, :50, 0]])
    dates = np.array(["2020-01-01", "2020-02-01"], "datetime64[ns]")
    series = xr.DataArray(frames, {"acquired": dates}, ("acquired", "y", "x"))
    labels = smalti.slic(series.chunk(y=25) if is_lazy else series, 12)
    assert isinstance(labels.data, da.Array) == is_lazy
    expected = smalti.slic(smalti.Picture(frames[..., None], is_time_series=True), 12)
    xr.testing.assert_equal(labels, series.copy(data=expected))
    with pytest.raises(ValueError, match="one time point"):
        smalti.distance_transform(series > 50)


def test_unnamed_dimensions(photo):
    np.testing.assert_array_equal(smalti.slic(xr.DataArray(photo)), smalti.slic(photo))
    with pytest.raises(ValueError, match="channel_axis"):
        smalti.slic(xr.DataArray(np.zeros((9, 9, 9))))


def test_xarray_is_not_imported():
    code = "import sys, smalti; smalti.slic([[0, 1]]); sys.exit('xarray' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_collection_of_scenes_gets_the_results_of_their_files(path, scene, tmp_path):
    smalti.process_collection([path], tmp_path / "file", table=True)
    report = smalti.process_collection({"a": scene}, tmp_path / "array", table=True)
    assert report.written == 1
    for suffix in "tif", "csv":
        (expected,), (found,) = ((tmp_path / n).glob(f"a*.{suffix}") for n in ("file", "array"))
        read = smalti.read_labels if suffix == "tif" else lambda table: table.read_text()
        np.testing.assert_array_equal(read(found), read(expected))


def test_labels_on_a_map_are_measured_as_their_file_is(scene, tmp_path):
    labels = smalti.segment(scene, n_regions=6).compute()
    smalti.write_labels(tmp_path / "labels.tif", labels)
    smalti.process_collection([tmp_path / "labels.tif"], tmp_path / "file", job="measure")
    smalti.process_collection([labels], tmp_path / "array", job="measure")
    (expected,), (found,) = ((tmp_path / name).glob("*.csv") for name in ("file", "array"))
    assert found.read_text() == expected.read_text()
