import numpy as np
import pytest
import skimage.data
import skimage.transform
from hypothesis import given
from hypothesis import strategies as st

import smalti
from tests.checks import assert_valid, ball, purity
from tests.strategies import DTYPES, GENERATORS, RASTERS, SPACINGS, some_image, some_mask

RNG = np.random.default_rng


def count(labels):
    return labels.max() + 1


@given(GENERATORS, RASTERS, st.integers(1, 5), DTYPES, SPACINGS, st.integers(1, 300), st.booleans())
def test_labels_are_valid_and_free_of_threads(
    tiny_pieces, rng, shape, channels, dtype, spacing, n, every_pixel
):
    image, inside = some_image(rng, shape, channels, dtype), some_mask(rng, shape)
    options = {"mask": inside, "spacing": spacing, "channel_axis": -1, "every_pixel": every_pixel}
    labels = smalti.slic(image, n, workers=1, **options)
    assert_valid(labels, inside)
    np.testing.assert_array_equal(smalti.slic(image, n, workers=3, **options), labels)


def test_count_is_near_the_request(photo):
    digit = skimage.transform.resize(skimage.data.horse(), (28, 28), order=0)
    strip = np.tile(photo[100:120], (1, 7, 1))[:, :2000]
    noise = RNG(0).random((200, 200, 3))
    for image, wanted in [
        (digit, 75),
        (strip, 100),
        (photo, 400),
        (noise, 100),
        (photo[:5, :5], 25),
    ]:
        assert count(smalti.slic(image, wanted)) == pytest.approx(wanted, rel=0.15)
    assert count(smalti.slic(photo[:3, :4], 10**12)) == 12


@pytest.mark.parametrize(
    "options", [{}, {"distance": "additive"}, {"every_pixel": True}, {"smoothing": 0}]
)
@pytest.mark.parametrize("channels", [1, 2, 3, 4, 5, 200])
def test_sharp_edges_and_corners_are_kept_exactly(channels, options):
    truth = ball((90, 120), 30)
    truth[5:27, 7:33] = True
    image = np.where(truth[..., None], 200, 40) + RNG(0).integers(0, 9, (90, 120, channels))
    assert purity(smalti.slic(image, 100, channel_axis=-1, **options), truth) == 1


def test_gray_photograph_follows_edges_as_color_does(photo):
    gray = photo.mean(axis=2)

    def error(labels):
        return (smalti.paint(labels, smalti.reduce_regions(labels, gray)) - gray).std()

    assert error(smalti.slic(gray)) < 1.1 * error(smalti.slic(photo))
    assert error(smalti.slic(gray)) < 0.6 * error(smalti.slic(gray, compactness=1e5))


@pytest.mark.parametrize("function", [smalti.slic, smalti.segment])
@pytest.mark.parametrize("variant", ["color", "gray", "dim"])
def test_units_and_dtype_do_not_matter(photo, variant, function):
    image = {"color": photo, "gray": photo[..., 1], "dim": photo // 5 + 9}[variant]
    expected, wide = function(image), image.astype(np.uint16)
    for same in [
        image.astype(np.int64),
        wide * 257,
        wide * 16,
        wide.astype(">u2"),
        image / 255,
        (image / 255).astype(np.float32),
        image.astype(np.float16),
        image * 1e-3 - 1e4,
    ]:
        np.testing.assert_array_equal(function(same), expected)


@pytest.mark.parametrize("hot", [4095, 65535])
def test_a_hot_pixel_changes_only_its_neighborhood(hot):
    image = skimage.data.camera().astype(np.uint16) * 12
    before = smalti.slic(image)
    image[0, 0] = image[40, 40] = hot
    far = np.s_[200:]
    np.testing.assert_array_equal(np.diff(smalti.slic(image)[far]) != 0, np.diff(before[far]) != 0)


def test_a_patch_of_outliers_does_not_flatten_the_rest():
    truth = ball((200, 200), 60)
    image = np.where(truth, 900.0, 700.0)
    image[:4, :4] = -9999
    assert purity(smalti.slic(image, 100), truth) == 1


def test_small_objects_on_a_plain_ground_are_no_outliers():
    truth = np.zeros((512, 512), int)
    truth[200:230, 200:215], truth[200:230, 215:230] = 1, 2
    colors = np.array([[245, 245, 245], [200, 40, 40], [140, 40, 40]])
    image = colors[truth] + RNG(0).normal(0, 1, (512, 512, 3))
    assert purity(smalti.slic(image, 2000), truth) == 1


def test_value_range_overrides_the_stretch():
    truth = ball((60, 60), 20)
    assert purity(smalti.slic(truth * 3, 36), truth) == 1
    assert purity(smalti.slic(truth * 3, 36, value_range=(0, 4095)), truth) < 0.95


@pytest.mark.parametrize("function", [smalti.slic, smalti.segment])
@pytest.mark.parametrize("shape", [(1, 1), (1, 700), (700, 1), (1, 1, 3), (2, 2, 3), (150, 170, 3)])
def test_degenerate_images(shape, function):
    for image in (RNG(0).random(shape), np.full(shape, 7, np.uint8), RNG(0).random(shape) > 0.5):
        assert_valid(function(image))


def test_extreme_magnitudes():
    truth = ball((40, 40), 13)
    for image in (truth * 1e-300, np.where(truth, 1.7e308, -1.7e308), truth * np.uint64(2**64 - 1)):
        assert purity(smalti.slic(image, 30), truth) == 1


@pytest.mark.parametrize("function", [smalti.slic, smalti.segment])
def test_values_outside_the_mask_have_no_effect(photo, function):
    inside = ball(photo.shape[:2], 130) & ~ball(photo.shape[:2], 40)
    inside[0, 0] = inside[-3:, -3:] = True
    labels = function(photo / 255, mask=inside)
    assert_valid(labels, inside)
    for outside in (np.nan, -1e30):
        hidden = np.where(inside[..., None], photo / 255, outside)
        np.testing.assert_array_equal(function(hidden, mask=inside), labels)
    np.testing.assert_array_equal(function(np.ma.masked_less(hidden, -1)), labels)
    assert np.all(function(photo, mask=np.zeros_like(inside)) == -1)


def test_count_is_near_the_request_under_a_mask(photo):
    rows, columns = np.indices(photo.shape[:2])
    far_corners = (np.maximum(rows, columns) < 30) | (np.minimum(rows, columns) > 270)
    for inside in (ball(rows.shape, 100), abs(rows - columns) < 2, far_corners):
        assert count(smalti.slic(photo, 100, mask=inside)) == pytest.approx(100, rel=0.15)


def test_volume():
    truth = ball((40, 44, 48), 15)
    labels = smalti.slic(truth + RNG(0).normal(0, 0.05, truth.shape), 150, channel_axis=None)
    assert_valid(labels)
    assert purity(labels, truth) == 1


@pytest.mark.parametrize("spacing", [(4, 1), (1, 3), (5, 1, 1)])
def test_spacing_makes_regions_compact_in_its_units(spacing):
    shape = [120 // step for step in spacing]
    labels = smalti.slic(np.zeros(shape), 4 ** len(shape), spacing=spacing, channel_axis=None)
    np.testing.assert_allclose(np.ptp(np.argwhere(labels == 0), axis=0) * spacing, 30, atol=5)


def test_iteration_stops_on_count_or_on_movement(photo):
    once = smalti.slic(photo, max_num_iter=1)
    assert not np.array_equal(smalti.slic(photo, max_num_iter=2), once)
    np.testing.assert_array_equal(smalti.slic(photo, max_num_iter=10**9, tolerance=5), once)


def test_layout_does_not_matter(photo, tmp_path):
    expected = smalti.slic(photo)
    np.save(tmp_path / "photo.npy", photo)
    for same in (
        np.asfortranarray(photo),
        photo.repeat(2, axis=1)[:, ::2],
        np.load(tmp_path / "photo.npy", mmap_mode="r"),
    ):
        np.testing.assert_array_equal(smalti.slic(same), expected)
    np.testing.assert_array_equal(smalti.slic(photo.transpose(2, 0, 1), channel_axis=0), expected)


@pytest.mark.parametrize(
    ("image", "options", "message"),
    [
        (np.zeros((0, 5)), {}, "empty"),
        (np.zeros(5), {}, "axes"),
        (np.zeros((9, 9, 9)), {}, "channel_axis=-1.*channel_axis=None"),
        (np.zeros((2, 9, 9, 3)), {}, "batch"),
        (np.zeros((9, 9), complex), {}, "real numbers"),
        ("photo.jpg", {}, "real numbers"),
        (np.broadcast_to(np.uint8(0), (50_000, 50_000)), {}, "limit"),
        (np.zeros((9, 9)), {"channel_axis": 1}, "no channel axis"),
        (np.zeros((9, 9, 3)), {"channel_axis": 3}, "channel_axis"),
        (np.zeros((9, 9)), {"mask": np.ones((9, 8))}, "mask"),
        (np.zeros((9, 9)), {"spacing": (1, 1, 1)}, "spacing"),
        (np.zeros((9, 9)), {"spacing": (1, 0)}, "spacing"),
        (np.zeros((9, 9)), {"convert2lab": True}, "convert2lab"),
        (np.zeros((9, 9)), {"value_range": (1, 1)}, "value_range"),
        (np.zeros((9, 9)), {"n_segments": 0}, "n_segments"),
        (np.zeros((9, 9)), {"n_segments": 2.5}, "n_segments"),
        (np.zeros((9, 9)), {"compactness": np.nan}, "compactness"),
        (np.zeros((9, 9)), {"distance": "taxi"}, "distance"),
        (np.zeros((9, 9)), {"workers": 0}, "workers"),
    ],
)
def test_bad_arguments_are_named(image, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        smalti.slic(image, **options)


def test_cells_wider_than_16_bit_offsets():
    line = (np.arange(80_000) >= 45_000).astype(np.uint8)[None]
    np.testing.assert_array_equal(smalti.slic(line, 2), line)
