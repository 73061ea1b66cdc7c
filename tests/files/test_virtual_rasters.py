"""VRTs and sidecars. Ordinary ones read as in GDAL, and none leads it to another kind of file."""

import os
import zipfile

import numpy as np
import pytest
import rasterio
import rasterio.shutil
import tifffile
from PIL import Image
from rasterio.enums import Resampling
from rasterio.vrt import WarpedVRT

import smalti
from tests.files.test_rasters import HOLE, JP2, POINTS, UTM, label, placement, save
from tests.tiles import SMALL

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")

SECRET = b"a private note. " * 96  # as many bytes as `HOLE` has pixels
MASK_FLAGS = '<Metadata><MDI key="INTERNAL_MASK_FLAGS_1">2</MDI></Metadata>'
LATIN_1 = os.fsdecode("café".encode("latin-1"))


@pytest.fixture
def gray(photo):
    return np.maximum(photo[:32, :48, :1], 1)


def source(name, relative="1", more=""):
    named = f'<SourceFilename relativeToVRT="{relative}">{name}</SourceFilename>'
    return f"<SimpleSource>{named}<SourceBand>1</SourceBand>{more}</SimpleSource>"


def band(content, kind="Byte", nodata=None):
    value = "" if nodata is None else f"<NoDataValue>{nodata}</NoDataValue>"
    return f'<VRTRasterBand dataType="{kind}">{value}{content}</VRTRasterBand>'


def vrt(*parts, shape=HOLE.shape):
    size = f'rasterXSize="{shape[1]}" rasterYSize="{shape[0]}"'
    return f"<VRTDataset {size}>{''.join(parts)}</VRTDataset>"


def reduced(name, factor, more=""):
    """A VRT that shrinks its source, for which GDAL looks for overviews."""
    height, width = 32 // factor, 48 // factor
    rectangles = (
        '<SrcRect xOff="0" yOff="0" xSize="48" ySize="32"/>'
        f'<DstRect xOff="0" yOff="0" xSize="{width}" ySize="{height}"/>'
    )
    return vrt(band(source(name, more=rectangles + more)), shape=(height, width))


def write(path, text):
    path.write_bytes(os.fsencode(text))
    return path


@pytest.fixture
def leak(tmp_path):
    """A VRT that gives a text file as pixels, and as a mask if it is named so."""
    (tmp_path / "secret.txt").write_bytes(SECRET)
    raw = f"<SourceFilename>{tmp_path}/secret.txt</SourceFilename>"
    raw = f'<VRTRasterBand dataType="Byte" subClass="VRTRawRasterBand">{raw}</VRTRasterBand>'
    return vrt(MASK_FLAGS, raw)


def assert_refused(path, reason):
    with pytest.raises(ValueError, match=reason):
        smalti.read_image(path)
    report = smalti.process_collection(path, path.parent / "out", table=True, **SMALL)
    assert list(report.errors) == [path.name]


def assert_as_in_gdal(path):
    picture = smalti.read_image(path)
    with rasterio.open(path) as dataset:
        np.testing.assert_array_equal(picture.pixels[..., 0], dataset.read(1))
        mask = True if picture.mask is None else picture.mask
        np.testing.assert_array_equal(mask, dataset.dataset_mask() != 0)
    assert placement(label(path)[0]) == placement(path)


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        ('<VRTRasterBand subClass="VRTRawRasterBand" SourceFilename="secret.txt"/>', "VRTRaw"),
        (band('<SimpleSource SourceFilename="leak.vrt"/>'), "attribute SourceFilename"),
        (band('<SimpleSource sourcefilename="leak.vrt"/>'), "attribute sourcefilename"),
        ("<VRTRasterBand><subClass>VRTRawRasterBand</subClass></VRTRasterBand>", "subClass"),
        (band(source("leak.vrt")), "VRTRawRasterBand"),
        (band(source("secret.txt")), "is not TIFF"),
        (band(source("erdas.img")), "erdas.img"),
        (band(source("tiff.tif")), "tiff.tif"),
        (band(source("/vsizip/a.zip/a.tif", "0")), "not a file"),
        (band(source("vrt://leak.vrt", "0")), "not a file"),
        (band(source("a.vrt")), "source of itself"),
        (band(f"<Overview>{source('leak.vrt')}</Overview>"), "VRTRawRasterBand"),
        (f"<MaskBand>{band(source('leak.vrt'))}</MaskBand>", "VRTRawRasterBand"),
        (band("<PixelFunctionCode>pass</PixelFunctionCode>"), "PixelFunctionCode"),
        (band(source("a.tif", more='<OpenOptions><OOI key="ROOT_PATH"/></OpenOptions>')), "ROOT"),
        ("<GDALWarpOptions><SourceSRS>secret.txt</SourceSRS></GDALWarpOptions>", "not WKT"),
    ],
    ids=range(16),
)
def test_a_vrt_reaches_only_rasters(tmp_path, monkeypatch, gray, leak, content, reason):
    monkeypatch.chdir(tmp_path)
    write(tmp_path / "leak.vrt", leak)
    write(tmp_path / "erdas.img", "EHFA_HEADER_TAG" + leak)
    write(tmp_path / "tiff.tif", "II*\0" + leak)
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.write(save(tmp_path / "a.tif", gray), "a.tif")
    assert_refused(write(tmp_path / "a.vrt", vrt(content)), reason)


@pytest.mark.parametrize("relative", ["01", " 1", "2", "1x"])
def test_the_source_that_is_checked_is_the_one_read(tmp_path, monkeypatch, gray, leak, relative):
    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir(tmp_path / "elsewhere")
    save(tmp_path / "elsewhere" / "b.tif", gray)
    write(tmp_path / "b.tif", leak)
    assert_refused(write(tmp_path / "a.vrt", vrt(band(source("b.tif", relative)))), "VRTRaw")


@pytest.mark.parametrize("name", ["a.tif", "a.png", "a.vrt"])
@pytest.mark.parametrize("ending", [".msk", ".MSK"])
def test_a_mask_must_be_a_tiff(tmp_path, gray, leak, name, ending):
    save(tmp_path / "a.tif", gray, **UTM)
    save(tmp_path / "a.png", gray, driver="PNG")
    write(tmp_path / "a.vrt", vrt(band(source("a.tif"))))
    write(tmp_path / f"{name}{ending}", leak)
    assert_refused(tmp_path / name, f"{name}{ending}: it is not a TIFF")
    assert_refused(write(tmp_path / "b.vrt", vrt(band(source(name)))), "it is not a TIFF")


@pytest.mark.parametrize("route", [".ovr", ".aux", ".aux.xml", "tag"])
def test_overviews_lead_nowhere_else(tmp_path, gray, leak, route):
    small = leak.replace('"48"', '"24"').replace('"32"', '"16"')
    target = write(tmp_path / "leak.vrt", small)
    path = write(tmp_path / "a.vrt", reduced("a.tif", 2))
    save(tmp_path / "a.tif", gray, **UTM)
    expected = smalti.read_image(path).pixels
    if route == ".aux.xml":
        item = f'<Metadata domain="OVERVIEWS"><MDI key="OVERVIEW_FILE">{target}</MDI></Metadata>'
        write(tmp_path / "a.tif.aux.xml", f"<PAMDataset>{item}</PAMDataset>")
        np.testing.assert_array_equal(smalti.read_image(path).pixels, expected)
    elif route == "tag":
        with rasterio.open(tmp_path / "a.tif", "r+") as dataset:
            dataset.update_tags(ns="OVERVIEWS", OVERVIEW_FILE=target)
        assert_refused(path, "OVERVIEW_FILE")
        assert_refused(tmp_path / "a.tif", "OVERVIEW_FILE")
    else:
        write(tmp_path / f"a.tif{route}", "EHFA_HEADER_TAG" + small)
        assert_refused(path, f"its sidecar .*a.tif{route}")


@pytest.mark.parametrize("steps", [4, 5, 6])
def test_an_erdas_image_s_pixels_lie_beside_it(tmp_path, gray, steps):
    elsewhere = "../" * steps + str(tmp_path / "b.ige").lstrip("/")
    stem = "a" * len(elsewhere.removesuffix(".ige"))
    path = save(tmp_path / f"{stem}.img", gray, driver="HFA", use_spill=True)
    path.with_suffix(".ige").rename(tmp_path / "b.ige")
    path.write_bytes(path.read_bytes().replace(f"{stem}.ige".encode(), elsewhere.encode()))
    assert_refused(write(tmp_path / "a.vrt", vrt(band(source(path)))), "in another folder")


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("a é&b?.tif", UTM | {"nodata": 1}),
        ("mask.tif", UTM | {"mask": HOLE}),
        ("gcps.tif", {"gcps": POINTS, "crs": UTM["crs"]}),
        ("a.png", UTM | {"driver": "PNG", "nodata": 1}),
        ("a.jpg", UTM | {"driver": "JPEG"}),
        ("a.jp2", UTM | JP2),
        ("a.img", UTM | {"driver": "HFA"}),
        ("large.img", UTM | {"driver": "HFA", "use_spill": True}),
    ],
)
def test_gdal_s_own_vrts(tmp_path, gray, name, options):
    with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=False):
        path = save(tmp_path / name, np.where(HOLE[..., None], gray, 1), **options)
    with rasterio.open(path) as dataset:
        dataset.stats()  # which a GIS leaves in an .aux.xml
    rasterio.shutil.copy(path, tmp_path / "a.vrt", driver="VRT")
    with rasterio.open(path) as dataset, WarpedVRT(dataset, crs="EPSG:4326") as warped:
        rasterio.shutil.copy(warped, tmp_path / "warped.vrt", driver="VRT")
    write(tmp_path / "nested.vrt", vrt(band(source("a.vrt"))))
    for made in ("a.vrt", "warped.vrt", "nested.vrt"):
        assert_as_in_gdal(tmp_path / made)


@pytest.mark.parametrize("is_external", [False, True])
@pytest.mark.parametrize("factor", [2, 4])
def test_a_reduced_vrt_reads_the_overviews(tmp_path, gray, is_external, factor):
    path = save(tmp_path / "a.tif", gray, **UTM)
    with rasterio.Env(TIFF_USE_OVR=is_external), rasterio.open(path, "r+") as dataset:
        dataset.build_overviews([2, 4], Resampling.average)
    assert_as_in_gdal(write(tmp_path / "a.vrt", reduced("a.tif", factor)))
    level = f'<OpenOptions><OOI key="OVERVIEW_LEVEL">{factor // 4}</OOI></OpenOptions>'
    text = vrt(band(source("a.tif", more=level)), shape=(32 // factor, 48 // factor))
    assert_as_in_gdal(write(tmp_path / "b.vrt", text))


def test_an_erdas_aux_places_its_own_raster(tmp_path, gray):
    for name in ("a.tif", "a.tiff"):
        tifffile.imwrite(tmp_path / name, gray[..., 0])
    size = {"width": 48, "height": 32, "count": 1, "dtype": "uint8"}
    options = {"driver": "HFA", "aux": True, "dependent_file": "a.tif"}
    rasterio.open(tmp_path / "a.aux", "w", **size, **options, **UTM).close()
    assert smalti.read_image(tmp_path / "a.tif").geotags
    assert_as_in_gdal(tmp_path / "a.tif")
    assert not smalti.read_image(tmp_path / "a.tiff").geotags
    tifffile.imwrite(tmp_path / "a.tif", gray[:9, :, 0])
    assert not smalti.read_image(tmp_path / "a.tif").geotags


def test_a_crs_is_not_read_from_another_file(tmp_path, gray):
    wkt = write(tmp_path / "secret.txt", rasterio.CRS.from_string(UTM["crs"]).to_wkt())
    points = f'<GCPList Projection="{wkt}"><GCP Pixel="0" Line="0" X="1" Y="1"/></GCPList>'
    tifffile.imwrite(tmp_path / "a.tif", gray[..., 0])
    for place in (f"<SRS>{wkt}</SRS><GeoTransform>0,2,0,0,0,-2</GeoTransform>", points):
        write(tmp_path / "a.tif.aux.xml", f"<PAMDataset>{place}</PAMDataset>")
        write(tmp_path / "a.vrt", vrt(place, band(source("a.tif"))))
        for name in ("a.tif", "a.vrt"):
            assert smalti.read_image(tmp_path / name).geotags.crs is None


def test_arcgis_s_control_points(tmp_path, gray):
    def numbers(tag, values):
        items = "".join(f"<Double>{value}</Double>" for value in values)
        return f'<{tag} xsi:type="typens:ArrayOfDouble">{items}</{tag}>'

    wkt = rasterio.CRS.from_string(UTM["crs"]).to_wkt()
    write(
        tmp_path / "a.png.aux.xml",
        '<PAMDataset><Metadata domain="xml:ESRI" format="xml">'
        '<GeodataXform xmlns:xsi="http://www.w3.org/2001/XMLSchema-instance">'
        f"<SpatialReference><WKT>{wkt}</WKT></SpatialReference>"
        + numbers("SourceGCPs", [0, 0, 40, 0, 0, -30])
        + numbers("TargetGCPs", [5e5, 4e6, 5e5 + 40, 4e6, 5e5, 4e6 - 30])
        + "</GeodataXform></Metadata></PAMDataset>",
    )
    Image.fromarray(gray[..., 0]).save(tmp_path / "a.png")
    assert len(smalti.read_image(tmp_path / "a.png").geotags.gcps) == 3
    assert_as_in_gdal(tmp_path / "a.png")


def tiled_and_whole(path):
    """The labels of a run in memory, which are those of a run in tiles."""
    found = []
    for name, budget in [("whole", {}), ("tiled", SMALL)]:
        options = {"job": "superpixels", "n_segments": 20} | budget
        assert not smalti.process_collection(path, path.parent / name, **options).errors
        found.append(smalti.read_labels(path.parent / name / f"{path.name}.superpixels.tif"))
    np.testing.assert_array_equal(*found)
    return found[0]


@pytest.mark.parametrize("step", [1, -1])
def test_bands_with_different_nodata(tmp_path, photo, step):
    bands, valid = [], np.ones((300, 300), bool)
    for nodata, hole in [(0, np.s_[:20]), (65535, np.s_[:, :30])]:
        pixels = np.resize(photo, (300, 300, 1)).astype(np.uint16) + 1
        pixels[hole] = nodata
        valid[hole] = False
        bands.append(band(source(save(tmp_path / f"{nodata}.tif", pixels)), "UInt16", nodata))
    path = write(tmp_path / "a.vrt", vrt(*bands[::step], shape=valid.shape))
    np.testing.assert_array_equal(smalti.read_image(path).mask, valid)
    np.testing.assert_array_equal(tiled_and_whole(path) >= 0, valid)


def test_bands_of_different_types(tmp_path, photo):
    gray = np.resize(photo, (300, 300, 1))
    planes = {"Byte": gray, "Int16": gray * np.int16(-99), "Float32": gray / np.float32(7)}
    bands = [band(source(save(tmp_path / f"{k}.tif", v)), k) for k, v in planes.items()]
    path = write(tmp_path / "a.vrt", vrt(*bands, shape=gray.shape))
    expected = np.dstack(list(planes.values()))
    np.testing.assert_array_equal(smalti.read_image(path).pixels, expected, strict=True)
    assert tiled_and_whole(path).min() == 0


def test_a_link_to_a_vrt(tmp_path, gray):
    (tmp_path / "store" / "mosaics").mkdir(parents=True)
    save(tmp_path / "store" / "a.tif", gray)
    write(tmp_path / "store" / "mosaics" / "a.vrt", vrt(band(source("../a.tif"))))
    (tmp_path / "file.vrt").symlink_to("store/mosaics/a.vrt")
    (tmp_path / "folder").symlink_to("store/mosaics")
    write(tmp_path / "nested.vrt", vrt(band(source("file.vrt"))))
    for name in ("file.vrt", "folder/a.vrt", "nested.vrt"):
        np.testing.assert_array_equal(smalti.read_image(tmp_path / name).pixels, gray)


@pytest.mark.skipif(os.uname().sysname != "Linux", reason="other systems refuse such names")
def test_names_that_are_not_utf_8(tmp_path, gray):
    with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=False):
        save(tmp_path / "a.tif", gray, HOLE, profile="baseline", **UTM)
    expected = smalti.read_image(tmp_path / "a.tif")
    (folder := tmp_path / LATIN_1).mkdir()
    for file in list(tmp_path.glob("a.*")):
        file.rename(folder / (LATIN_1 + file.name[1:]))
    path = folder / f"{LATIN_1}.tif"
    assert smalti.read_image(path).geotags == expected.geotags
    np.testing.assert_array_equal(smalti.read_labels(label(path)[0]) >= 0, HOLE)
    virtual = write(folder / "a.vrt", vrt(band(source(path.name))))
    np.testing.assert_array_equal(smalti.read_image(virtual).pixels, gray)


@pytest.mark.parametrize("dtype", ["complex_int16", "complex64"])
def test_complex_values_are_refused_with_a_remedy(tmp_path, gray, dtype):
    path = save(tmp_path / "a.tif", gray.astype(np.complex64), dtype=dtype, **UTM)
    assert_refused(path, "complex numbers; take their amplitude")
