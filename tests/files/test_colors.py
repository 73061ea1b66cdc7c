"""Depth, alpha, color profiles and damage in ordinary picture files, and their cutouts."""

import io

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image, ImageCms

import smalti
from smalti.cli.generated import fish_collection


def cutout_of(first, second):
    """The first image's cutout, and its mask."""
    result = smalti.cosegment([first, second], features="classic")
    assert result.masks[0].any()
    return result.cutouts[0], result.masks[0]


@pytest.fixture(scope="module")
def fish():
    return fish_collection(2)[0]


def test_cmyk_jpeg_2000(tmp_path, photo):
    Image.fromarray(photo).convert("CMYK").save(tmp_path / "a.jp2")
    picture = smalti.read_image(tmp_path / "a.jp2")
    np.testing.assert_array_equal(picture.pixels, photo)
    assert picture.mask is None


def test_a_tga_has_alpha_only_if_its_header_says_so(tmp_path, photo):
    alpha = np.tri(*photo.shape[:2], dtype=np.uint8) * 255
    Image.fromarray(np.dstack([photo, alpha])).save(path := tmp_path / "a.tga")
    np.testing.assert_array_equal(smalti.read_image(path).mask, alpha > 0)
    content = bytearray(path.read_bytes())
    content[17] &= 0xF0
    path.write_bytes(content)
    np.testing.assert_array_equal(smalti.read_image(path).pixels, photo)
    assert smalti.read_image(path).mask is None


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
def test_a_wholly_masked_file_is_named(tmp_path, photo, name):
    Image.fromarray(np.dstack([photo, 0 * photo[..., 0]])).save(tmp_path / name)
    with pytest.warns(UserWarning, match=name):
        smalti.read_image(tmp_path / name)
    (error,) = smalti.process_collection(tmp_path / name, tmp_path / "out").errors.values()
    assert name in error and "every pixel is transparent" in error


@pytest.mark.parametrize("suffix", ["png", "tif", "jp2"])
def test_a_soft_matte_is_alpha(tmp_path, photo, suffix):
    alpha = np.linspace(0, 200, photo.shape[1]).astype(np.uint8) * np.ones_like(photo[..., 0])
    Image.fromarray(np.dstack([photo, alpha])).save(tmp_path / f"a.{suffix}")
    picture = smalti.read_image(tmp_path / f"a.{suffix}")
    np.testing.assert_array_equal(picture.pixels, photo)
    np.testing.assert_array_equal(picture.alpha, alpha)


@pytest.mark.parametrize("largest", [1023, 65535])
@pytest.mark.parametrize("form", ["P6", "P3"])
def test_a_deep_ppm(tmp_path, form, largest):
    pixels = np.random.default_rng(0).integers(0, 1024, (5, 6, 3), np.uint16)
    text = " ".join(map(str, pixels.flat)).encode()
    content = pixels.astype(">u2").tobytes() if form == "P6" else text
    (tmp_path / "a.ppm").write_bytes(f"{form}\n# note\n6 5\n{largest}\n".encode() + content)
    np.testing.assert_array_equal(smalti.read_image(tmp_path / "a.ppm").pixels, pixels, strict=True)


@pytest.mark.parametrize("top", [255, 65535])
def test_associated_alpha_gives_straight_colors(tmp_path, photo, top):
    alpha = np.random.default_rng(0).integers(64, 200, (*photo.shape[:2], 1)) / 255
    stored = (np.dstack([photo / 255 * alpha, alpha]) * top).round().astype(np.min_scalar_type(top))
    tifffile.imwrite(tmp_path / "a.tif", stored, extrasamples=["assocalpha"])
    assert abs(smalti.read_image(tmp_path / "a.tif").pixels / top * 255 - photo).max() <= 2


@pytest.mark.parametrize("suffix", ["png", "tif", "jpg", "webp"])
def test_a_wide_gamut_profile(tmp_path, photo, suffix):
    profile, path = imagecodecs.cms_profile("adobergb"), tmp_path / f"a.{suffix}"
    Image.fromarray(photo).save(path, icc_profile=profile)
    with Image.open(path) as image:
        shown = ImageCms.profileToProfile(
            image, io.BytesIO(profile), ImageCms.createProfile("sRGB")
        )
        assert abs(np.asarray(shown, int) - image).max() > 10
    assert abs(smalti.read_image(path).pixels - np.asarray(shown, int)).mean() < 0.5


@pytest.mark.parametrize("space", ["rgb", "gray"])
def test_a_linear_light_profile_keeps_its_depth(tmp_path, photo, space):
    shown = (photo if space == "rgb" else photo[..., 1]) / 255
    linear = np.where(shown > 0.04045, ((shown + 0.055) / 1.055) ** 2.4, shown / 12.92)
    primaries = [0.64, 0.33, 1, 0.3, 0.6, 1, 0.15, 0.06, 1] if space == "rgb" else None
    profile = imagecodecs.cms_profile(
        space, whitepoint=[0.3127, 0.329, 1], primaries=primaries, gamma=1.0
    )
    stored = (linear * 65535).round().astype(np.uint16)
    tifffile.imwrite(tmp_path / "a.tif", stored, iccprofile=profile)
    assert abs(smalti.read_image(tmp_path / "a.tif").pixels.squeeze() / 65535 - shown).max() < 0.01


@pytest.mark.parametrize("profile", [imagecodecs.cms_profile("srgb"), b"damaged" * 30])
def test_profiles_that_change_nothing(tmp_path, photo, profile):
    Image.fromarray(photo).save(tmp_path / "a.png", icc_profile=profile)
    np.testing.assert_array_equal(smalti.read_image(tmp_path / "a.png").pixels, photo)


@pytest.mark.parametrize("mode", ["RGB", "L", "CMYK"])
@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"restart_marker_rows": 1}])
def test_a_jpeg_that_lost_data_before_its_end_marker(tmp_path, photo, mode, options):
    Image.fromarray(photo).convert(mode).save(path := tmp_path / "a.jpg", quality=95, **options)
    whole, pixels = path.read_bytes(), smalti.read_image(path).pixels
    path.write_bytes(whole[:-2] + bytes(40) + whole[-2:] + b"a camera's notes")
    np.testing.assert_array_equal(smalti.read_image(path).pixels, pixels)
    path.write_bytes(whole[: len(whole) // 3] + whole[-2:])
    with pytest.raises(ValueError, match=r"a\.jpg: it is damaged"):
        smalti.read_image(path)


@pytest.mark.parametrize("bits", [10, 12, 16])
def test_a_cutout_uses_the_depth_of_its_data(tmp_path, fish, bits):
    tifffile.imwrite(tmp_path / "a.tif", (fish[0] / 255 * (2**bits - 1)).astype(np.uint16))
    cutout, mask = cutout_of(tmp_path / "a.tif", fish[1])
    opaque = cutout[..., 3] == 255  # the edges have lost the background's color
    assert opaque.sum() > 0.9 * mask.sum()
    assert abs(cutout[opaque][:, :3] - fish[0][opaque].astype(int)).max() <= 1


@pytest.mark.parametrize("form", ["array", "file", "deep file"])
def test_a_cutout_is_no_more_opaque_than_its_picture(tmp_path, fish, form):
    rgba = np.dstack([fish[0], np.ones_like(fish[0][..., 0])])
    stored = rgba * np.uint16(257) if form == "deep file" else rgba
    (tmp_path / "a.png").write_bytes(imagecodecs.png_encode(stored))
    cutout, mask = cutout_of(rgba if form == "array" else tmp_path / "a.png", fish[1])
    np.testing.assert_array_equal(cutout[..., 3], mask)


@pytest.mark.parametrize("spread", [1, 99], ids=["blank", "noise"])
def test_cosegment_finds_the_bands_that_hold_the_picture(tmp_path, fish, spread):
    empty = np.random.default_rng(0).integers(0, spread, fish[0].shape, np.uint8)
    bands = np.dstack([empty, fish[0]])
    tifffile.imwrite(tmp_path / "a.tif", bands, photometric="minisblack", planarconfig="contig")
    found, expected = (cutout_of(first, fish[1])[0] for first in (tmp_path / "a.tif", fish[0]))
    np.testing.assert_array_equal(found, expected)
