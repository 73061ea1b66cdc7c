"""The value-range rule, and what it takes for a photograph."""

import numpy as np
import pytest
import scipy.ndimage
import skimage.color
import skimage.data
from hypothesis import given
from hypothesis import strategies as st

import smalti
from benchmarks.damage import extreme_shapes
from benchmarks.tools.scenes import explained_variance
from smalti import metrics
from smalti.graphseg.backends.cpu import images
from smalti.graphseg.backends.cpu.backend import check_host_image
from smalti.graphseg.backends.cpu.images import working_planes
from tests.checks import ball, purity
from tests.scenes import cells, land_cover
from tests.strategies import DTYPES, GENERATORS, RASTERS, some_image, some_mask

RNG = np.random.default_rng
SHAPES = extreme_shapes((300, 320), 0.01, RNG(0))


def checked(image, **options):
    return check_host_image(np.atleast_3d(image), channel_axis=-1, **options)


@given(GENERATORS, RASTERS, st.sampled_from([1, 3]), DTYPES, st.sampled_from([0, 1, 4, 40]))
def test_the_shortcut_for_photographs_says_what_the_rule_does(
    rng, shape, channels, dtype, outliers
):
    image = some_image(rng, shape, channels, dtype) // rng.choice([1, 1, 30]).astype(dtype)
    for start in rng.integers(image.size, size=2):
        image.flat[start : start + outliers] = rng.choice([0, 255])
    inside = some_mask(rng, shape)
    quick = checked(image, mask=inside)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(images, "mark_ordinary", lambda *a: images.find_extremes(*a[:2], None, 1))
        whole = checked(image, mask=inside)
    np.testing.assert_array_equal(quick.ranges, whole.ranges)
    assert (quick.is_photograph, quick.has_outliers) == (whole.is_photograph, whole.has_outliers)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("extreme", [65535, -9999, 3e38])
def test_extreme_pixels_leave_a_photograph_s_regions(photo, shape, extreme):
    clean = photo.astype(np.float32) * 16
    damaged = np.where(SHAPES[shape][..., None], np.float32(extreme), clean)
    np.testing.assert_allclose(checked(damaged).ranges, checked(clean).ranges, atol=16)
    labels, expected = smalti.segment(damaged), smalti.segment(clean)
    assert metrics.rand_index(labels, expected) > 0.93
    assert labels.max() >= 0.7 * expected.max()


def test_a_patch_changes_only_the_superpixels_near_it(photo):
    clean = photo.astype(np.uint16) * 16
    damaged = clean.copy()
    damaged[20:27, 20:27] = 65535
    ours, expected = (smalti.slic(image, tolerance=0)[120:] for image in (damaged, clean))
    assert purity(ours, expected) == purity(expected, ours) == 1


@pytest.mark.parametrize("shape", SHAPES)
def test_extreme_pixels_leave_a_scene_s_regions(shape):
    scene, truth = land_cover((300, 320))
    scene[SHAPES[shape], 1] = -9999
    labels = smalti.segment(scene, channel_axis=-1)
    assert purity(np.where(SHAPES[shape], -1, labels), truth) > 0.93


def test_a_saturated_column_cuts_no_object_in_two():
    truth = ball((200, 200), 70)
    image = (RNG(0).normal(60 + 120 * truth[..., None], 4, (200, 200, 3)).round() * 16).astype("u2")
    image[:, 99:101] = 65535
    labels = smalti.segment(image)
    assert labels[100, 60] == labels[100, 140] != labels[5, 5]


@pytest.mark.parametrize("channels", [1, 2, 3, 5])
@pytest.mark.parametrize("noise", [0, 3])
def test_a_small_object_on_a_blank_ground_is_found(channels, noise):
    truth = ball((300, 300), 11)
    image = RNG(0).normal(100 + 3000 * truth[..., None], noise, (300, 300, channels))
    labels = smalti.segment(image.astype(np.uint16), channel_axis=-1)
    assert purity(labels, truth) == 1 and labels.max() <= 2


def test_bands_in_different_units_all_count():
    scene, truth = land_cover((200, 240))
    labels = smalti.slic(scene, channel_axis=-1)
    assert purity(labels, truth) > 0.97
    rescaled = smalti.slic(scene * [4, 1 / 64, 1, 1024, 2], channel_axis=-1)
    np.testing.assert_array_equal(rescaled, labels)


@pytest.mark.parametrize("band", ["blank", "noise", "counts"])
def test_a_blank_or_noisy_band_is_not_amplified(band):
    scene, _ = land_cover((200, 240))
    shape = scene.shape[:2]
    extra = {"blank": np.full(shape, 7), "noise": RNG(1).normal(9, 50, shape)}
    extra = extra.get(band, RNG(1).poisson(0.5, shape))
    found = checked(np.dstack([scene, extra]))
    deviations = working_planes(found, 0, 1)[0].as_array().std(axis=(0, 1, 2))
    assert deviations[-1] < 0.15 * deviations[:-1].min()


def test_a_range_for_each_band():
    scene, _ = land_cover((120, 160))
    ranges = np.stack([scene.min(axis=(0, 1)), scene.max(axis=(0, 1))], axis=1)
    unit = (scene - ranges[:, 0]) / np.ptp(ranges, axis=1)
    expected = smalti.slic(unit, value_range=(0, 1), channel_axis=-1)
    assert purity(smalti.slic(scene, value_range=ranges, channel_axis=-1), expected) > 0.999
    ranges[0] = (0, 1e9)  # hides the band
    labels = smalti.slic(scene, value_range=ranges.tolist(), channel_axis=-1)
    assert explained_variance(labels, unit[..., :1]) < explained_variance(expected, unit[..., :1])


@pytest.mark.parametrize(
    "ranges", [[(0, 1)] * 2, [(0, 1), (0, 1), (1, 1)], [(0, 1), (0,)], [[(0, 1)]], []], ids=str
)
def test_bad_ranges_are_named(photo, ranges):
    with pytest.raises(ValueError, match="value_range"):
        smalti.slic(photo, value_range=ranges)


@pytest.mark.parametrize("function", [smalti.slic, smalti.segment])
@pytest.mark.parametrize(("gain", "opaque"), [(1, 255), (0.2, 255), (1 / 255, 1), (257, 65535)])
def test_an_opaque_alpha_changes_nothing(photo, function, gain, opaque):
    for colors in (photo * float(gain), photo[..., :1] * float(gain)):
        with_alpha = np.dstack([colors, np.full(photo.shape[:2], opaque)])
        np.testing.assert_array_equal(function(with_alpha), function(colors))


def test_a_cutout_is_still_a_photograph_and_its_outline_counts(photo):
    inside = ball(photo.shape[:2], 110)
    cutout = np.dstack([photo, inside * np.uint8(255)])
    assert checked(cutout).is_photograph
    assert purity(smalti.segment(cutout), inside) > 0.995


def test_a_fourth_band_that_is_mostly_blank_is_no_alpha(photo):
    marker = ball(photo.shape[:2], 12)
    assert checked(np.dstack([photo, marker * np.uint8(255)])).pixels.shape[3] == 4


def test_what_counts_as_a_photograph(photo):
    noisy, fluorescence = photo + RNG(0).normal(0, 25, photo.shape), cells()[0]
    terrain = 1000 + 9000 * scipy.ndimage.gaussian_filter(RNG(0).random((200, 200)), 6)
    photographs = [
        *(photo, photo // 8, photo * np.uint16(16), photo[..., 1] * np.uint16(257)),
        *(noisy, (noisy - 120) / 60, noisy.clip(0, 255) * 257, skimage.color.rgb2gray(photo)),
        skimage.data.hubble_deep_field(),
    ]
    others = [
        *(fluorescence, fluorescence / 4095, (fluorescence // 16).astype(np.uint8)),
        *(fluorescence[..., 2] / 4095, terrain, noisy * 50 + 7000, np.dstack([photo, photo])),
    ]
    assert [checked(image).is_photograph for image in photographs] == [True] * len(photographs)
    assert [checked(image).is_photograph for image in others] == [False] * len(others)


@pytest.mark.parametrize("method", ["slic", "segment"])
def test_a_batch_of_mixed_kinds_gives_each_image_s_own_result(photo, method):
    crop, opaque = photo[:96, :96].astype(np.uint16) * 16, np.full((96, 96, 1), 4095, np.uint16)
    hot = crop.copy()
    hot[10:17, 10:17] = 65535
    colors = [crop, cells()[0][40:136, 40:136], hot]
    with_alpha = [np.dstack([image, opaque]) for image in colors]
    for batch in (colors, [*with_alpha, np.dstack([crop, crop[::-1, :, 0]])]):
        found = smalti.process_batch(np.array(batch), method, n_segments=50).labels
        for labels, image in zip(found, batch, strict=True):
            np.testing.assert_array_equal(labels, getattr(smalti, method)(image, n_segments=50))
