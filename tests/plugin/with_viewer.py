"""The reader and the writer, through napari's model of a viewer, which needs no window.

`test_in_napari.py` runs this file.
"""

import npe2
import numpy as np
import pytest
import rasterio
import tifffile
import zarr
from napari.components import ViewerModel

import smalti
from smalti.plugin import layers, reader

LABELS = np.repeat([[-1, 0, 1, 5]], 5, axis=1).repeat(12, axis=0)
TRANSFORM = rasterio.Affine(10, 0, 500_000, 0, -10, 4_000_000)


@pytest.fixture(scope="module", autouse=True)
def installed_plugins():
    npe2.PluginManager.instance().discover()  # a window does this itself


def opened(path, plugin="smalti"):
    return ViewerModel().open(path, plugin=plugin)


def picture_of(layer):
    return layers.picture_of(layer.data, layer.as_layer_data_tuple()[1], layer.source.path)


def write_scene(path, count):
    bands = np.random.default_rng(0).integers(100, 200, (count, 12, 20)).astype(np.int16)
    bands[:, :, :5] = -9999
    profile = {"height": 12, "width": 20, "count": count, "dtype": "int16", "nodata": -9999}
    with rasterio.open(path, "w", crs="EPSG:32633", transform=TRANSFORM, **profile) as file:
        file.write(bands)
    return smalti.read_image(path)


def write_store(path):
    """An OME-Zarr time series of volumes, with two levels."""
    pixels = np.random.default_rng(0).integers(0, 999, (2, 1, 4, 24, 32)).astype(np.uint16)
    axes = [{"name": "t", "type": "time"}, {"name": "c", "type": "channel"}]
    axes += [{"name": name, "type": "space", "unit": "micrometer"} for name in "zyx"]
    group = zarr.create_group(path, zarr_format=2)
    datasets = []
    for step in (1, 2):
        group.create_array(str(step), data=pixels[..., ::step, ::step].copy())
        scale = {"type": "scale", "scale": [1, 1, 2, step / 2, step / 2]}
        datasets.append({"path": str(step), "coordinateTransformations": [scale]})
    group.attrs["multiscales"] = [{"version": "0.4", "axes": axes, "datasets": datasets}]


@pytest.mark.parametrize("start_label", [0, 1])
@pytest.mark.parametrize(
    ("shape", "options"),
    [
        ((), {}),
        ((3,), {"spacing": (2, 0.5, 0.5), "unit": "µm"}),
        ((3,), {"spacing": (0.5, 0.25), "unit": "nm", "is_time_series": True}),
        ((), {"spacing": (3, 3), "unit": "cells (about)"}),
    ],
)
def test_labels_open_from_1_and_are_saved_as_they_were(tmp_path, start_label, shape, options):
    path, stored = tmp_path / "a.tif", np.tile(LABELS + start_label, (*shape, 1, 1))
    smalti.write_labels(path, stored, start_label=start_label, **options)
    before = path.read_bytes()
    (layer,) = opened(path)
    assert np.array_equal(layer.data, stored + 1 - start_label)
    assert tuple(layer.scale) == (1, 1, *options.get("spacing", (1, 1)))[-stored.ndim :]
    layer.save(str(path), plugin="smalti")
    assert path.read_bytes() == before


def test_corrected_labels_keep_their_georeferencing(tmp_path):
    scene = write_scene(tmp_path / "scene.tif", 1)
    smalti.write_labels(path := tmp_path / "a.tif", LABELS, geotags=scene.geotags)
    (layer,) = opened(path)
    layer.fill((0, 19), 1)
    layer.save(str(path), plugin="smalti")
    assert np.array_equal(smalti.read_labels(path), np.where(LABELS == 5, 0, LABELS))
    with rasterio.open(path) as file:
        assert (file.crs, file.transform, file.nodata) == ("EPSG:32633", TRANSFORM, -1)
    layer.data = layer.data[2:, 2:]  # the transform would misplace these
    layer.save(str(path), plugin="smalti")
    assert not smalti.read_image(path).geotags


def test_any_labels_are_saved_with_their_layer_s_voxel_size(tmp_path):
    labels = np.tile(LABELS + 1, (2, 1, 1)).astype(np.uint8)
    layer = ViewerModel().add_labels(labels, scale=(2, 500, 500), units=("um", "nm", "nm"))
    layer.save(str(tmp_path / "a.tif"), plugin="smalti")
    assert np.array_equal(smalti.read_labels(tmp_path / "a.tif", start_label=1), labels)
    saved = smalti.read_image(tmp_path / "a.tif")
    assert saved.spacing == pytest.approx((2000, 500, 500)) and saved.unit == "nm"


def test_negative_labels_are_saved_as_they_are_or_refused(tmp_path):
    ViewerModel().add_labels(LABELS).save(str(tmp_path / "a.tif"), plugin="smalti")
    assert np.array_equal(smalti.read_labels(tmp_path / "a.tif", start_label=0), LABELS)
    with pytest.raises(OSError, match="from -1"):
        ViewerModel().add_labels(LABELS - 1).save(str(tmp_path / "a.tif"), plugin="smalti")


def test_an_image_is_never_saved_over(tmp_path):
    tifffile.imwrite(path := tmp_path / "image.tif", np.eye(4))
    with pytest.raises(FileExistsError):
        ViewerModel().add_labels(LABELS + 1).save(str(path), plugin="smalti")


@pytest.mark.parametrize(("count", "plugin"), [(1, "smalti"), (4, "smalti"), (1, "napari")])
def test_an_image_layer_is_segmented_as_its_file_would_be(tmp_path, count, plugin):
    scene = write_scene(tmp_path / "scene.tif", count)
    (layer,) = opened(tmp_path / "scene.tif", plugin)
    picture = picture_of(layer)
    assert np.array_equal(picture.pixels, scene.pixels)
    assert np.array_equal(picture.mask, scene.mask) and picture.geotags == scene.geotags


def test_a_folder_opens_with_its_inputs(tmp_path, photo, monkeypatch):
    for name in "abc":
        smalti.write_picture(tmp_path / f"in/{name}.png", photo[:40, :50])
    smalti.process_collection(tmp_path / "in", tmp_path / "out", n_regions=3, table=True)
    (tmp_path / "in/b.png").unlink()
    monkeypatch.setattr(reader, "_MAX_RESULTS", 2)
    with pytest.warns(UserWarning, match="others by name"):
        found = opened(tmp_path / "out")
    assert [(layer.name, layer.visible) for layer in found] == [
        ("a.png", True),
        ("a.png.segments.tif", True),
        ("b.png.segments.tif", False),
    ]
    assert np.array_equal(picture_of(found[0]).pixels, photo[:40, :50])
    assert np.unique(found[1].data).tolist() == [1, 2, 3]
    assert reader.get_reader(str(tmp_path / "in")) is None


@pytest.mark.parametrize("start_label", [0, 1])
def test_large_stores_open_lazily_with_their_levels(tmp_path, monkeypatch, start_label):
    write_store(tmp_path / "a.zarr")
    options = {"n_regions": 3, "start_label": start_label}
    smalti.process_collection([tmp_path / "a.zarr"], tmp_path / "out", **options)
    small = opened(tmp_path / "out")
    assert np.unique(small[1].data).tolist() == [1, 2, 3, 4, 5, 6]
    monkeypatch.setattr(reader, "MAX_PIXELS_IN_MEMORY", 100)
    for whole, lazy in zip(small, opened(tmp_path / "out"), strict=True):
        assert tuple(whole.scale) == tuple(lazy.scale) == (1, 2, 0.5, 0.5)
        assert not isinstance(lazy.data[0], np.ndarray)
        assert np.array_equal(lazy.data[0].compute(), whole.data)
    assert np.array_equal(lazy.data[1].compute(), whole.data[..., 1::2, 1::2])


def test_large_tiffs_open_lazily_and_only_to_look_at(tmp_path, monkeypatch):
    geotags = write_scene(tmp_path / "scene.tif", 5).geotags
    labels = np.tile(LABELS, (25, 15))
    smalti.write_labels(tmp_path / "a.tif", labels, geotags=geotags)
    monkeypatch.setattr(reader, "MAX_PIXELS_IN_MEMORY", 100)
    monkeypatch.setattr(layers, "MAX_PIXELS_IN_MEMORY", 100)
    monkeypatch.setattr(reader, "_SIDE", 100)
    (layer,) = opened(tmp_path / "a.tif")
    assert layer.data[0].numblocks == (2, 2) and not layer.editable
    assert np.array_equal(layer.data[2].compute(), labels[::4, ::4] + 1)
    with pytest.raises(TypeError, match="in memory"):
        layer.save(str(tmp_path / "b.tif"), plugin="smalti")
    with pytest.raises(ValueError, match="too large"):
        picture_of(opened(tmp_path / "scene.tif")[0])
