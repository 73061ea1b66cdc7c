import sys
from binascii import hexlify

import imagecodecs
import numpy as np
import pillow_heif
import pytest
import rasterio
import tifffile
from PIL import Image, ImageOps, PngImagePlugin

import smalti

GEOTAGS = [
    (33550, "d", 3, (30.0, 30.0, 0.0), True),
    (33922, "d", 6, (0, 0, 0, 500000.0, 4100000.0, 0), True),
    (34735, "H", 8, (1, 1, 0, 1, 3072, 0, 1, 32633), True),
    (34737, "s", 0, "WGS 84|", True),
]


def random(shape, dtype=np.uint16):
    return np.random.default_rng(0).integers(1, np.iinfo(dtype).max, shape, dtype)


def test_real_files_are_read_as_pillow_shows_them(data_set):
    paths = list(data_set("formats").rglob("*.*"))
    assert len(paths) > 50
    for path in paths:
        picture = smalti.read_image(path)
        with Image.open(path) as image:
            shown = ImageOps.exif_transpose(image)
        if shown.mode.startswith("I"):
            np.testing.assert_array_equal(picture.pixels[..., 0], shown, str(path))
            continue
        expected = np.asarray(shown.convert("RGBA"))
        assert (picture.pixels.itemsize == 2) == (
            "16" in path.name and "target" not in path.name
        ), path
        eight_bits = picture.pixels >> 8 * (picture.pixels.itemsize - 1)
        assert abs(eight_bits.astype(int) - expected[..., :3]).max() <= 1, path
        assert np.all((expected[..., 3] > 0) == (True if picture.mask is None else picture.mask)), (
            path
        )


@pytest.mark.parametrize("suffix", ["png", "jpg", "webp", "tif"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_orientation(tmp_path, photo, suffix, orientation):
    exif, path = Image.Exif(), tmp_path / f"turned.{suffix}"
    exif[0x0112] = orientation
    Image.fromarray(photo[:24, :40]).save(path, exif=exif)
    with path.open("rb") as stream:
        expected = ImageOps.exif_transpose(Image.open(stream))
    assert expected.size == ((24, 40) if orientation > 4 else (40, 24))
    np.testing.assert_array_equal(smalti.read_image(path).pixels, expected)


@pytest.mark.parametrize("is_late", [False, True], ids=["before the pixels", "after them"])
@pytest.mark.parametrize("form", ["chunk", "hexadecimal text", "xmp"])
def test_a_png_s_orientation_in_any_form_and_place(tmp_path, photo, form, is_late):
    exif, path = Image.Exif(), tmp_path / "a.png"
    exif[0x0112] = 6
    chunk = {
        "chunk": (b"eXIf", exif.tobytes()[6:]),
        "hexadecimal text": (b"tEXt", b"Raw profile type exif\0\n\n\n" + hexlify(exif.tobytes())),
        "xmp": (b"tEXt", b'XML:com.adobe.xmp\0tiff:Orientation="6"'),
    }[form]
    plain = imagecodecs.png_encode(photo)
    place = plain.rindex(b"IEND") - 4 if is_late else plain.index(b"IDAT") - 4
    with path.open("wb") as file:
        file.write(plain[:place])
        PngImagePlugin.putchunk(file, *chunk)
        file.write(plain[place:])
    np.testing.assert_array_equal(smalti.read_image(path).pixels, np.rot90(photo, -1))


def test_a_png_is_decoded_once(tmp_path, photo, monkeypatch):
    Image.fromarray(photo).save(tmp_path / "a.png")
    monkeypatch.setattr(PngImagePlugin.PngImageFile, "load", None)
    np.testing.assert_array_equal(smalti.read_image(tmp_path / "a.png").pixels, photo)


@pytest.mark.parametrize("channels", [2, 4])
def test_sixteen_bit_png_with_alpha(tmp_path, channels):
    pixels = random((6, 7, channels))
    pixels[2, 3, -1] = 0
    (tmp_path / "a.png").write_bytes(imagecodecs.png_encode(pixels))
    picture = smalti.read_image(tmp_path / "a.png")
    np.testing.assert_array_equal(picture.pixels, pixels[..., :-1])
    assert np.argwhere(~picture.mask).tolist() == [[2, 3]]


@pytest.mark.parametrize("mode", ["P", "CMYK", "1", "RGBA", "LA"])
@pytest.mark.parametrize("name", ["a.tif", "misnamed.jpg"])
def test_tiff_color_modes(tmp_path, photo, mode, name):
    image = Image.fromarray(photo[:30, :40]).convert(mode)
    image.save(tmp_path / name, "TIFF")
    pixels = smalti.read_image(tmp_path / name).pixels
    shown = pixels / (1 if pixels.dtype == bool else np.iinfo(pixels.dtype).max)
    assert abs(shown - np.asarray(image.convert("RGB")) / 255).max() < 0.01


@pytest.mark.parametrize("planar", [False, True])
@pytest.mark.parametrize(
    ("dtype", "nodata"), [(np.int16, "-9999"), (np.uint16, "0"), (np.float32, "nan")]
)
def test_multi_band_geotiff(tmp_path, planar, dtype, nodata):
    bands = random((20, 3, 6), np.int16).astype(dtype)
    bands[4, 1] = float(nodata)
    bands[9, 2, 0] = 0
    tifffile.imwrite(
        tmp_path / "scene.tif",
        np.moveaxis(bands, -1, 0) if planar else bands,
        photometric="minisblack",
        planarconfig="separate" if planar else "contig",
        compression="lzw",
        byteorder=">" if planar else "<",
        metadata=None,
        extratags=[*GEOTAGS, (42113, "s", 0, nodata, True)],
    )
    picture = smalti.read_image(tmp_path / "scene.tif")
    np.testing.assert_array_equal(picture.pixels, bands)
    assert np.argwhere(~picture.mask).tolist() == [[4, 1]]

    smalti.write_labels(tmp_path / "labels.tif", np.zeros((20, 3), int), geotags=picture.geotags)
    with rasterio.open(tmp_path / "labels.tif") as labels:
        assert labels.crs.to_epsg() == 32633
        assert labels.transform.to_gdal() == (500000, 30, 0, 4100000, 0, -30)


def test_tiff_stacks(tmp_path):
    stack = random((3, 2, 8, 9))
    tifffile.imwrite(tmp_path / "channels.tif", stack, imagej=True, metadata={"axes": "ZCYX"})
    np.testing.assert_array_equal(
        smalti.read_image(tmp_path / "channels.tif").pixels, np.moveaxis(stack, 1, -1)
    )
    tifffile.imwrite(tmp_path / "whole.tif", stack[:, 0], photometric="minisblack")
    for page in stack[:, 0]:
        tifffile.imwrite(tmp_path / "appended.tif", page, append=True)
    for name in ("whole.tif", "appended.tif"):
        np.testing.assert_array_equal(
            smalti.read_image(tmp_path / name).pixels, stack[:, 0, ..., None]
        )


@pytest.mark.parametrize("tag", ["-3.40282e+38", "-3.4028235e+38", "-3.402823e+38"])
def test_nodata_rounded_from_the_lowest_float(tmp_path, tag):
    heights = np.array([[5, np.finfo(np.float32).min]], np.float32)
    tifffile.imwrite(tmp_path / "a.tif", heights, extratags=[(42113, "s", 0, tag, True)])
    assert smalti.read_image(tmp_path / "a.tif").mask.tolist() == [[True, False]]


def test_pages_without_named_axes(tmp_path):
    bands, path = random((40, 50, 8)), tmp_path / "a.tif"
    tifffile.imwrite(path, bands)
    with pytest.raises(ValueError, match="--pages"):
        smalti.read_image(path)
    for pages, expected in [
        ("rows", bands),
        ("bands", np.moveaxis(bands, 0, -1)),
        ("slices", bands[..., None]),
    ]:
        np.testing.assert_array_equal(
            smalti.read_image(path, pages=pages).pixels, expected, strict=True
        )


@pytest.mark.parametrize(
    "options", [{}, {"compression": "zlib"}, {"compression": "jpeg"}, {"imagej": True}]
)
@pytest.mark.parametrize("slices", [1, 9])
def test_a_stack_that_is_cut_short(tmp_path, slices, options):
    path = tmp_path / "a.tif"
    tifffile.imwrite(path, random((slices, 60, 70), np.uint8), **options)
    assert smalti.read_image(path).pixels.size == slices * 60 * 70
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(ValueError, match="cut short"):
        smalti.read_image(path)


def test_a_thumbnail_before_the_image(tmp_path, photo):
    with tifffile.TiffWriter(tmp_path / "a.tif") as file:
        file.write(photo[::9, ::9], subfiletype=1)
        file.write(photo)
    np.testing.assert_array_equal(smalti.read_image(tmp_path / "a.tif").pixels, photo)


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp"])
def test_damaged_exif_is_ignored(tmp_path, photo, suffix):
    Image.fromarray(photo).save(
        tmp_path / f"a.{suffix}", dpi=(72, 72), exif=b"Exif\0\0garbagegarbage"
    )
    assert smalti.read_image(tmp_path / f"a.{suffix}").pixels.shape == photo.shape


def test_sixteen_bit_jpeg_2000(tmp_path):
    pixels = random((9, 9, 3))
    (tmp_path / "a.jp2").write_bytes(imagecodecs.jpeg2k_encode(pixels, level=0, codecformat="jp2"))
    np.testing.assert_array_equal(smalti.read_image(tmp_path / "a.jp2").pixels, pixels)


def test_pages_of_different_sizes(tmp_path):
    for shape in ((8, 9), (7, 20)):
        tifffile.imwrite(tmp_path / "album.tif", random(shape), append=True)
    with pytest.raises(ValueError, match="different sizes"):
        smalti.read_image(tmp_path / "album.tif")


def test_heic_is_read_or_its_extra_is_named(tmp_path, photo, monkeypatch):
    pillow_heif.from_pillow(Image.fromarray(photo)).save(tmp_path / "phone.HEIC", quality=95)
    assert abs(smalti.read_image(tmp_path / "phone.HEIC").pixels - photo.astype(int)).mean() < 3
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    with pytest.raises(ValueError, match=r"pip install '.\[heif\]'"):
        smalti.read_image(tmp_path / "phone.HEIC")


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp", "bmp", "gif"])
def test_damaged_and_oversized_files_are_named(tmp_path, photo, suffix):
    path = tmp_path / f"bad.{suffix}"
    Image.fromarray(photo).save(path)
    with pytest.raises(ValueError, match="limit is 1,000"):
        smalti.read_image(path, max_pixels=1000)
    whole = path.read_bytes()
    for content in (whole[: len(whole) // 2], b"", b"hello"):
        path.write_bytes(content)
        with pytest.raises(ValueError, match=f"bad.{suffix}"):
            smalti.read_image(path)


@pytest.mark.parametrize("suffix", ["png", "tif", "bmp"])
def test_pillow_s_own_limit_is_neither_applied_nor_changed(tmp_path, photo, suffix, monkeypatch):
    Image.fromarray(photo).save(tmp_path / f"a.{suffix}")
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)
    assert smalti.read_image(tmp_path / f"a.{suffix}").pixels.shape == photo.shape
    assert Image.MAX_IMAGE_PIXELS == 100


def test_where_pillow_applies_its_limit_the_error_says_how_to_raise_it(
    tmp_path, photo, monkeypatch
):
    pytest.importorskip("PIL", "13.1")
    Image.fromarray(photo).save(tmp_path / "a.jpg")
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)
    with pytest.raises(ValueError, match=r"a\.jpg.*raise PIL\.Image\.MAX_IMAGE_PIXELS"):
        smalti.read_image(tmp_path / "a.jpg")
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", None)
    assert smalti.read_image(tmp_path / "a.jpg").pixels.shape == photo.shape


@pytest.mark.parametrize("shape", [(300, 400), (1, 1), (5, 1), (3, 5, 3), (1, 4, 4), (4, 5, 1)])
def test_labels_survive_a_file(tmp_path, shape):
    labels = (np.arange(np.prod(shape), dtype=np.int32) - 1).reshape(shape)
    smalti.write_labels(tmp_path / "labels.tif", labels)
    for read in (smalti.read_labels, tifffile.imread):
        np.testing.assert_array_equal(read(tmp_path / "labels.tif"), labels, strict=True)


def test_label_files_of_a_later_version_are_refused(tmp_path):
    tifffile.imwrite(tmp_path / "other.tif", random((5, 5)), metadata={"smalti_labels": 3})
    with pytest.raises(ValueError, match="upgrade"):
        smalti.read_labels(tmp_path / "other.tif")


@pytest.mark.parametrize(("channels", "dtype"), [(1, np.uint8), (1, np.uint16), (3, np.uint8)])
def test_a_picture_that_was_read_can_be_written(tmp_path, channels, dtype):
    pixels = random((5, 6, channels), dtype)
    smalti.write_picture(tmp_path / "a.png", pixels)
    np.testing.assert_array_equal(smalti.read_image(tmp_path / "a.png").pixels, pixels, strict=True)


@pytest.mark.parametrize("pixels", [np.ones(5), random((5, 6, 3)), random((3, 5, 6), np.uint8)])
def test_what_a_png_cannot_hold_is_named(tmp_path, pixels):
    with pytest.raises(TypeError, match="pixels must be uint8"):
        smalti.write_picture(tmp_path / "a.png", pixels)


def test_only_our_own_files_are_replaced(tmp_path, photo):
    for write, path, content in [
        (smalti.write_labels, tmp_path / "a.tif", photo[..., 0]),
        (smalti.write_labels, tmp_path / "misnamed.png", photo[..., 0]),
        (smalti.write_picture, tmp_path / "a.png", photo),
    ]:
        write(path, content)
        write(path, content)
        Image.fromarray(photo).save(path)
        theirs = path.read_bytes()
        with pytest.raises(FileExistsError):
            write(path, content)
        assert path.read_bytes() == theirs


def test_a_failed_write_keeps_the_old_result(tmp_path, monkeypatch):
    smalti.write_labels(tmp_path / "a.tif", [[1]])

    def full_disk(*_):
        raise OSError("no space left")

    monkeypatch.setattr("os.replace", full_disk)
    with pytest.raises(OSError, match="no space"):
        smalti.write_labels(tmp_path / "a.tif", [[2]])
    assert [path.name for path in tmp_path.iterdir()] == ["a.tif"]
    assert smalti.read_labels(tmp_path / "a.tif").tolist() == [[1]]
