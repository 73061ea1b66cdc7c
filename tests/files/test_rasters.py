"""Georeferenced files. GDAL writes them, and what it reads back is the right answer."""

import pickle
import subprocess
import sys

import numpy as np
import pytest
import rasterio
import tifffile
from PIL import Image
from rasterio.control import GroundControlPoint
from rasterio.rpc import RPC

import smalti
from smalti.files.picture import Georeference

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")

UTM = {"crs": "EPSG:32633", "transform": rasterio.Affine(30, 2, 5e5, 1, -30, 4e6)}
JP2 = {"driver": "JP2OpenJPEG", "reversible": True, "quality": 100}
RESEAU = rasterio.CRS.from_proj4("+proj=tmerc +lon_0=3.3").to_wkt().replace("unknown", "Réseau", 1)
POLE = "+proj=ob_tran +o_proj=longlat +o_lat_p=40 +lon_0=10 +R=6371229"
POINTS = [GroundControlPoint(y, x, 5e5 + x, 4e6 - y, 7) for y, x in ((0, 0), (0, 40), (30, 0))]
TERMS = [1.0] + [0.0] * 19
RPCS = RPC(9, 50, 45, 1, TERMS, TERMS, 15, 15, 7, 1, TERMS, TERMS, 20, 20)
HOLE = np.pad(np.zeros((16, 16), bool), ((0, 16), (16, 16)), constant_values=True)


@pytest.fixture
def bands(photo):
    return np.maximum(photo[:32, :48], 1)


def save(path, pixels, mask=None, tags=None, **options):
    height, width, count = pixels.shape
    options = {"driver": "GTiff", "dtype": pixels.dtype} | options
    with rasterio.open(path, "w", width=width, height=height, count=count, **options) as dataset:
        dataset.write(np.moveaxis(pixels, -1, 0))
        dataset.update_tags(**tags or {})
        if mask is not None:
            dataset.write_mask(mask)
    return path


def placement(path):
    with rasterio.open(path) as dataset:
        points = [(p.row, p.col, p.x, p.y, p.z) for p in dataset.gcps[0]]
        rpcs = dataset.rpcs and (dataset.rpcs.lat_off, dataset.rpcs.line_num_coeff)
        crs = dataset.gcps[1] if points else dataset.crs
        return dataset.shape, crs, dataset.transform, points, rpcs


def label(path):
    report = smalti.process_collection(path, path.parent / "out", job="superpixels", n_segments=6)
    assert not report.errors
    return path.parent / "out" / f"{path.name}.superpixels.tif", report.written


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("plain é#1?.tif", UTM),
        ("points.tif", UTM | {"tags": {"AREA_OR_POINT": "Point"}}),
        ("turned.tif", UTM),
        ("reseau.tif", UTM | {"crs": RESEAU}),
        ("pole.tif", UTM | {"crs": POLE}),
        ("gcps.tif", {"gcps": POINTS, "crs": "EPSG:32633"}),
        ("rpcs.tif", {"rpcs": RPCS}),
        ("rpb.tif", {"rpcs": RPCS, "profile": "baseline"}),
        ("aux.tif", UTM | {"profile": "baseline"}),
        ("jpeg.tif", UTM | {"compress": "jpeg", "interleave": "band"}),
        ("geo.jp2", UTM | JP2),
        ("gml.jp2", UTM | JP2 | {"geojp2": False}),
        ("aux.png", UTM | {"driver": "PNG"}),
        ("world.jpg", {"transform": UTM["transform"], "driver": "JPEG", "worldfile": True}),
    ],
)
def test_labels_lie_on_the_input(tmp_path, bands, name, options):
    path = save(tmp_path / name, bands, **options)
    if name == "turned.tif":
        with tifffile.TiffFile(path) as file:
            tags = [(t.code, t.dtype, t.count, t.value) for t in file.pages[0].tags if t.code > 999]
        tifffile.imwrite(path, bands, extratags=[*tags, (274, "H", 1, 6)])
    picture = pickle.loads(pickle.dumps(smalti.read_image(path)))
    with rasterio.open(path) as dataset:
        np.testing.assert_array_equal(np.moveaxis(picture.pixels, -1, 0), dataset.read())
    assert picture.is_measurement
    labels = smalti.slic(picture.pixels, 6, image_type="measurement")
    smalti.write_labels(tmp_path / "own.tif", labels, geotags=picture.geotags)
    for result in (tmp_path / "own.tif", label(path)[0]):
        assert placement(result) == placement(path)
        np.testing.assert_array_equal(smalti.read_labels(result), labels, strict=True)
        np.testing.assert_array_equal(tifffile.imread(result), labels, strict=True)
    assert label(path)[1] == 0


def test_a_sidecar_of_earlier_labels_does_not_outlive_them(tmp_path, bands):
    for name, crs in [("pole.tif", POLE), ("utm.tif", UTM["crs"])]:
        path = save(tmp_path / name, bands, **UTM | {"crs": crs})
        geotags = smalti.read_image(path).geotags
        smalti.write_labels(tmp_path / "labels.tif", bands[..., 0], geotags=geotags)
        assert placement(tmp_path / "labels.tif") == placement(path)


def test_a_crs_name_in_latin_1(tmp_path, bands):
    path = save(tmp_path / "a.tif", bands, **UTM | {"crs": RESEAU})
    expected = placement(path)
    path.write_bytes(path.read_bytes().replace("Réseau".encode(), "Réseaux".encode("latin-1")))
    assert placement(label(path)[0]) == expected


@pytest.mark.parametrize("has_thumbnail", [False, True])
def test_a_georeferenced_stack(tmp_path, bands, has_thumbnail):
    stack = np.moveaxis(bands, -1, 0).astype(np.int16)
    stack[1, 2, 3] = -9
    tags = [(33550, "d", 3, (3, 3, 0)), (33922, "d", 6, (0, 0, 0, 5, 7, 0)), (42113, "s", 0, "-9")]
    with tifffile.TiffWriter(tmp_path / "a.tif") as file:
        if has_thumbnail:
            file.write(stack[0, ::4, ::4], subfiletype=1)
        file.write(stack, photometric="minisblack", extratags=tags)
    result = label(tmp_path / "a.tif")[0]
    assert placement(result)[2].to_gdal() == (5, 3, 0, 7, 0, -3)
    assert np.argwhere(smalti.read_labels(result) < 0).tolist() == [[1, 2, 3]]


@pytest.mark.parametrize("place", [UTM, {}])
def test_masked_labels_are_nodata(tmp_path, bands, place):
    path = save(tmp_path / "a.tif", bands * HOLE[..., None], nodata=0, **place)
    smalti.write_labels(tmp_path / "volume.tif", np.stack([HOLE - 1] * 2))
    for result in (label(path)[0], tmp_path / "volume.tif"):
        with rasterio.open(result) as labels:
            assert labels.nodata == -1
            np.testing.assert_array_equal(labels.dataset_mask() != 0, HOLE)


@pytest.mark.parametrize("place", [UTM, {}])
@pytest.mark.parametrize("kind", ["internal", "sidecar", "lerc", "sparse", "alpha"])
def test_gdal_s_masks(tmp_path, bands, kind, place):
    path, lowest = tmp_path / "a.tif", np.finfo(np.float32).min
    floats = np.where(HOLE[..., None], bands[..., :1], np.nan if kind == "lerc" else lowest)
    tiles = {"tiled": True, "blockxsize": 16, "blockysize": 16, "sparse_ok": True}
    if kind == "lerc":
        save(path, floats.astype(np.float32), compress="lerc", **place)
    elif kind == "sparse":
        save(path, floats, nodata=lowest, **tiles, **place)
    elif kind == "alpha":
        save(path, np.dstack([bands, HOLE * np.uint8(255)]), **place)
    else:
        with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=kind == "internal"):
            save(path, bands, mask=HOLE, **place)
    picture = smalti.read_image(path)
    np.testing.assert_array_equal(picture.mask, HOLE)
    assert picture.pixels.shape[2] == (1 if kind in ("lerc", "sparse") else 3)


@pytest.mark.parametrize("name", ["a.tif", "a.png"])
def test_a_changed_sidecar_is_a_changed_input(tmp_path, bands, name):
    path = tmp_path / name
    Image.fromarray(bands).save(path)
    assert smalti.read_labels(label(path)[0]).min() == 0
    flags = {f"INTERNAL_MASK_FLAGS_{band}": 2 for band in (1, 2, 3)}
    for mask in (HOLE, HOLE[::-1]):
        save(tmp_path / f"{name}.msk", mask[..., None] * np.uint8(255), tags=flags)
        np.testing.assert_array_equal(smalti.read_labels(label(path)[0]) >= 0, mask)
        assert label(path)[1] == 0
    (tmp_path / "a.wld").write_text("2\n0\n0\n-2\n101\n199\n")
    assert placement(label(path)[0])[2].to_gdal() == (100, 2, 0, 200, 0, -2)
    (tmp_path / f"{name}.msk").unlink()
    assert smalti.read_labels(label(path)[0]).min() == 0


@pytest.mark.parametrize("place", [UTM, {}])
@pytest.mark.parametrize(("name", "options"), [("a.tif", {}), ("a.jp2", JP2)])
def test_near_infrared_is_a_band(tmp_path, bands, name, options, place):
    infrared = np.random.default_rng(0).integers(90, 256, HOLE.shape, np.uint8) * HOLE
    pixels = np.dstack([bands, infrared])
    picture = smalti.read_image(save(tmp_path / name, pixels, **options, **place))
    np.testing.assert_array_equal(picture.pixels, pixels)
    assert picture.mask is None


def test_a_jpeg_2000_of_many_bands(tmp_path, bands):
    pixels = np.dstack([bands, bands]) * np.uint16(9)
    picture = smalti.read_image(save(tmp_path / "a.jp2", pixels, **JP2))
    np.testing.assert_array_equal(picture.pixels, pixels)


@pytest.mark.parametrize(("nodata", "tag"), [(-9999, -9999), (np.nan, np.nan), (np.nan, None)])
def test_a_band_with_no_data_masks_nothing(tmp_path, bands, nodata, tag):
    pixels = np.where(HOLE[..., None], bands.astype(np.float32), nodata)
    pixels[..., 1] = nodata
    path = save(tmp_path / "a.tif", pixels, nodata=tag, **UTM)
    np.testing.assert_array_equal(smalti.read_labels(label(path)[0]) >= 0, HOLE)


def test_the_pixel_limit_counts_bands(tmp_path):
    profile = {"width": 4096, "height": 4096, "count": 600, "dtype": "uint8", "sparse_ok": True}
    rasterio.open(tmp_path / "a.tif", "w", **profile, **UTM).close()
    tifffile.imwrite(tmp_path / "b.tif", np.ones((10, 10, 40), np.uint8), planarconfig="contig")
    with pytest.raises(ValueError, match="40 bands"):
        smalti.read_image(tmp_path / "b.tif", max_pixels=999)
    with pytest.raises(ValueError, match="600 bands"):
        smalti.read_image(tmp_path / "a.tif")


def test_photographs_do_not_import_rasterio(tmp_path, bands):
    for suffix in ("jpg", "png", "tif", "jp2"):
        Image.fromarray(bands).save(tmp_path / f"a.{suffix}")
    program = """if True:
        import pathlib, sys, smalti
        for path in sorted(pathlib.Path().iterdir()):
            picture = smalti.read_image(path)
            smalti.write_labels("labels.tif", picture.pixels[..., 0], geotags=picture.geotags)
            assert not picture.is_measurement
        assert "rasterio" not in sys.modules
    """
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True)


def test_gdal_can_correct_labels_in_place(tmp_path):
    place = Georeference(transform=(0, 10, 0, 0, 0, -10))
    smalti.write_labels(path := tmp_path / "labels.tif", np.eye(600, dtype=int), geotags=place)
    with rasterio.open(path, "r+") as dataset:
        dataset.write(np.full((1, 600, 600), 7, np.int32))
    assert (smalti.read_labels(path) == 7).all()
