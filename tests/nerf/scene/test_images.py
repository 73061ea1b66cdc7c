"""A scene's pictures and masks, as other tools write them."""

import imagecodecs
import numpy as np
import pytest
import tifffile
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image, ImageCms

from smalti import nerf
from smalti.nerf.training import was_fitted_to
from tests.nerf.scene.test_formats import write

RIGHT = np.broadcast_to(np.arange(40) >= 10, (30, 40))
COLORS = np.random.default_rng(0).integers(0, 256, (30, 40, 3), np.uint8)


def load(folder, name="images/a.{}.png", count=2, **form):
    write(folder / "transforms.json", name, range(count), fl_x=50, **form)
    return nerf.load_scene(folder)


def png(path, pixels):
    path.write_bytes(imagecodecs.png_encode(np.ascontiguousarray(pixels)))


def rgba(color, alpha):
    return np.uint8(np.dstack([np.broadcast_to(color, (30, 40))] * 3 + [alpha]))


@pytest.mark.parametrize(
    "mask",
    [
        np.uint8(RIGHT),
        np.uint8(RIGHT * np.arange(40)),
        np.uint16(RIGHT),
        np.uint8(RIGHT[..., None] * (0, 0, 1)),
        np.uint16(RIGHT[..., None] * (1, 1, 1)),
        np.uint8(RIGHT).repeat(4, 0).repeat(4, 1),
        rgba(RIGHT, np.full((30, 40), 255)),
        rgba(255, RIGHT * 255),
        rgba(0, RIGHT * 255),
    ],
)
def test_every_pixel_that_is_not_zero_is_fitted(folder, mask):
    png(folder / "mask.png", mask)
    assert_array_equal(load(folder, own={"mask_path": "mask.png"}).train[0].mask, RIGHT)


def test_a_jpeg_mask_s_ripples_are_not_fitted(folder):
    Image.fromarray(np.uint8(255 * RIGHT)).save(folder / "mask.jpg", quality=50)
    assert_array_equal(load(folder, own={"mask_path": "mask.jpg"}).train[0].mask, RIGHT)


def test_nothing_left_to_fit_is_an_error(folder):
    png(folder / "mask.png", np.zeros((30, 40), np.uint8))
    with pytest.raises(ValueError, match="no pixel to fit"):
        load(folder, own={"mask_path": "mask.png"})


@pytest.mark.parametrize(
    "name", ["masks/m.png", "masks\\m", "other/m.jpg", "C:\\gone\\masks\\m.png", "/gone/m.png"]
)
def test_masks_are_found_as_pictures_are(folder, name):
    (folder / "images").rename(folder / "images_2")
    (folder / "masks_2").mkdir()
    png(folder / "masks_2/m.png", np.uint8(255 * RIGHT))
    assert_array_equal(load(folder, own={"mask_path": name}, w=80, h=60).train[0].mask, RIGHT)


@pytest.mark.parametrize("pictures", ["images", "images_2"])
def test_instant_ngp_s_masks(folder, pictures):
    (folder / "images").rename(folder / pictures)
    (folder / "images").mkdir(exist_ok=True)
    png(folder / "images/dynamic_mask_a.1.png", np.uint8(255 * ~RIGHT))
    scene = load(folder, "images/a.{}", w=40, h=30)
    assert_array_equal(scene.train[0].mask, RIGHT)
    assert scene.test[0].mask is None


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
@pytest.mark.parametrize("compression", [None, "lzw"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_tiff_is_taken_as_stored(folder, orientation, compression, dtype):
    pixels = COLORS if dtype == np.uint8 else np.uint16(COLORS / 255 * 4095)
    tags = [(274, "H", 1, orientation)]
    tifffile.imwrite(folder / "0.tif", pixels, compression=compression, extratags=tags)
    for size in ({}, {"w": 40, "h": 30}):
        (view,) = load(folder, "{}.tif", 1, **size).train
        assert_array_equal(view.pixels, COLORS)
        assert view.turns == {3: 2, 6: 3, 8: 1}.get(orientation, 0)
    if orientation == 6:
        assert_array_equal(
            load(folder, "{}.tif", 1, w=30, h=40).train[0].pixels, np.rot90(COLORS, 3)
        )


def write_16_bit(path, pixels):
    if path.suffix == ".png":
        png(path, pixels)
    elif path.suffix == ".tif":
        tifffile.imwrite(path, pixels, photometric="rgb" if pixels.ndim == 3 else None)
    else:
        path.write_bytes(b"P%d 40 30 65535\n" % (pixels.ndim + 3) + pixels.astype(">u2").tobytes())


@pytest.mark.parametrize("bits", [8, 10, 12, 14, 16])
@pytest.mark.parametrize("is_gray", [False, True])
@pytest.mark.parametrize("suffix", ["png", "tif", "ppm"])
def test_one_bit_depth_serves_the_whole_scene(folder, suffix, is_gray, bits):
    pictures = [COLORS // 20, COLORS]
    for number, picture in enumerate(pictures):
        pixels = np.uint16(np.rint(picture / 255 * (2**bits - 1)))
        pixels[0, 0] = 65535
        write_16_bit(folder / f"{number}.{suffix}", pixels[..., 0] if is_gray else pixels)
    scene = load(folder, "{}." + suffix)
    for view, picture in zip((*scene.test, *scene.train), pictures, strict=True):
        expected = picture[..., [0, 0, 0]] if is_gray else picture
        assert_allclose(view.pixels[1:], expected[1:], atol=1)


@pytest.mark.parametrize("opaque", [1023, 65535])
def test_ten_bit_colors_with_alpha(folder, opaque):
    png(folder / "0.png", np.uint16(np.dstack([np.rint(COLORS / 255 * 1023), opaque * RIGHT])))
    (view,) = load(folder, "{}.png", 1).train
    assert_array_equal(view.pixels, np.dstack([COLORS, 255 * RIGHT]))


@pytest.mark.parametrize("planar", ["contig", "separate"])
@pytest.mark.parametrize("top", [255, 4095, 65535])
def test_associated_alpha_gives_straight_colors(folder, top, planar):
    pixels = np.rint(0.6 * top * np.dstack([COLORS / 255, np.ones((30, 40))]))
    pixels = pixels.astype(np.min_scalar_type(top))
    pixels = np.moveaxis(pixels, 2, 0) if planar == "separate" else pixels
    options = {"photometric": "rgb", "extrasamples": ["assocalpha"], "planarconfig": planar}
    tifffile.imwrite(folder / "0.tif", pixels, **options)
    (view,) = load(folder, "{}.tif", 1).train
    assert_allclose(view.pixels, np.dstack([COLORS, np.full((30, 40), 153)]), atol=3)


def profile(gamma, space="rgb"):
    primaries = {"primaries": [0.64, 0.33, 1, 0.3, 0.6, 1, 0.15, 0.06, 1]} if space == "rgb" else {}
    return imagecodecs.cms_profile(space, whitepoint=[0.3127, 0.329, 1], gamma=gamma, **primaries)


def encoded(linear):
    return 255 * np.where(linear < 0.0031308, 12.92 * linear, 1.055 * linear ** (1 / 2.4) - 0.055)


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "P", "L", "LA"])
def test_a_linear_light_profile_is_applied(folder, mode):
    picture = Image.fromarray(COLORS).convert(mode)
    picture.save(folder / "0.png", icc_profile=profile(1.0, "gray" if "L" in mode else "rgb"))
    (view,) = load(folder, "{}.png", 1).train
    assert_allclose(view.pixels[..., :3], encoded(np.array(picture.convert("RGB")) / 255), atol=2)
    assert view.pixels.shape[2] == 3 + ("A" in mode)


def test_a_profile_is_applied_before_16_bits_become_8(folder):
    pixels = np.uint16((COLORS / 255) ** 3 * 65535)
    tifffile.imwrite(folder / "0.tif", pixels, iccprofile=profile(1.0))
    assert_allclose(load(folder, "{}.tif", 1).train[0].pixels, encoded(pixels / 65535), atol=2)


def test_an_srgb_or_damaged_profile_changes_nothing(folder):
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    for content in (srgb, srgb[:100], b"junk", profile(1.0, "gray")):
        Image.fromarray(COLORS).save(folder / "0.png", icc_profile=content)
        assert_array_equal(load(folder, "{}.png", 1).train[0].pixels, COLORS)


def test_a_checkpoint_from_before_profiles_were_applied_resumes(folder):
    def scene(pixels=COLORS, **options):
        for number in range(4):
            Image.fromarray(pixels).save(folder / f"{number}.png", **options)
        return load(folder, "{}.png", 4)

    path = folder / "field.npz"
    nerf.fit(scene(), steps=1, checkpoint=path)
    tagged = scene(icc_profile=profile(1.0))
    assert was_fitted_to(path, tagged) is False
    with np.load(path) as saved:
        earlier = {key: saved[key] for key in saved if key != "converted"}
    np.savez(path, **earlier)
    assert was_fitted_to(path, scene(255 - COLORS)) is False
    assert was_fitted_to(path, nerf.Scene(tagged.train[1:])) is False
    assert was_fitted_to(path, tagged)
    steps = []
    nerf.fit(
        tagged, steps=2, checkpoint=path, callback=lambda progress: steps.append(progress.steps)
    )
    assert steps == [2]


@pytest.mark.parametrize("size", [(1280, 720), (64, 48)])
def test_a_video_is_tagged_and_coded_as_bt709(tmp_path, size):
    av = pytest.importorskip("av")
    from smalti.nerf.files.video import writing_video

    with writing_video(tmp_path / "a.mp4", *size, 30) as add:
        add(np.full((*size[::-1], 3), (0, 255, 0), np.uint8))
    with av.open(tmp_path / "a.mp4") as video:
        planes = next(video.decode(video=0)).planes
        codec = video.streams.video[0].codec_context
        assert (
            codec.colorspace == codec.color_primaries == codec.color_trc == codec.color_range == 1
        )
    assert_allclose([bytes(plane)[0] for plane in planes], (173, 42, 26), atol=2)
