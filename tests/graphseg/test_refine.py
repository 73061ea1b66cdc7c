"""`refine=True`: its kernels, and what it promises."""

import dask
import dask.array as da
import numpy as np
import pytest
import skimage.data
from hypothesis import given, settings
from hypothesis import strategies as st

import smalti
from smalti import metrics
from smalti.kernels.image.cpu.planes import empty_planes
from smalti.kernels.linkage import gaussian
from smalti.kernels.slic.cpu.moments import sum_moments
from smalti.kernels.slic.cpu.sweeps import RegionModels, move_boundaries
from tests.graphseg.test_tiled import SHAPES, chunked, some_options
from tests.reference import refinement as reference
from tests.strategies import GENERATORS, some_image, some_labels, some_mask

SMALL_SHAPES = st.one_of(
    st.tuples(st.just(1), st.integers(1, 7), st.integers(1, 36)),
    st.tuples(st.integers(2, 3), st.integers(1, 4), st.integers(1, 19)),
)
CHANNELS = st.sampled_from([1, 3, 5])


def planes_of(levels):
    (planes,) = empty_planes(levels.shape)
    planes.as_array()[:] = levels
    return planes


@settings(max_examples=30)
@given(GENERATORS, SMALL_SHAPES, CHANNELS)
def test_moments_against_reference(tiny_pieces, rng, shape, channels):
    levels = rng.choice([-4096, 7, 8192, 8192], (*shape, channels))
    labels = some_labels(rng, shape).astype(np.int32)
    count = labels.max() + 1
    found = sum_moments(planes_of(levels), labels, count, 2)
    np.testing.assert_array_equal(found, reference.moments(levels, labels, count))


@settings(max_examples=40)
@given(GENERATORS, SMALL_SHAPES, CHANNELS, st.integers(0, 3))
def test_sweep_against_reference(tiny_pieces, rng, shape, channels, parity):
    """Small whole numbers make every cost exact, and many of them tie."""
    levels, labels = rng.integers(0, 4, (*shape, channels)), some_labels(rng, shape)
    means, scales = rng.integers(1, 3, (2, labels.max() + 1, channels)).astype(np.float32)
    offsets = rng.integers(0, 4, len(means)).astype(np.float32)
    model = means, scales, offsets, tuple(rng.integers(0, 5, 3).astype(float).tolist())
    found = move_boundaries(planes_of(levels), labels, RegionModels(*model, 1), parity, 2)
    np.testing.assert_array_equal(found, reference.sweep(levels, labels, *model, parity))


@settings(max_examples=30)
@given(GENERATORS, st.integers(1, 12), st.sampled_from([1, 3, 60]))
def test_merging_against_reference(tiny_pieces, rng, regions, channels):
    colors = [
        rng.normal(rng.normal(0, 300), 200, (n, channels)) for n in rng.integers(1, 9, regions)
    ]
    centroids, count = rng.normal(size=(regions, 3)), int(rng.integers(1, regions + 1))
    edges = np.argwhere(np.triu(rng.random((regions, regions)) < 0.3, 1)).astype(
        np.int32, order="C"
    )
    sums = np.array([[len(own), *own.sum(axis=0), *(own**2).sum(axis=0)] for own in colors])
    members = [
        np.hstack([own, np.tile(centroid, (len(own), 1))])
        for own, centroid in zip(colors, centroids, strict=True)
    ]
    given = gaussian.Gaussians(sums.copy(), centroids, 50.0)
    numbers, merged = gaussian.merge_gaussians(given, edges, count)
    np.testing.assert_array_equal(numbers, reference.merge_gaussians(members, edges, 50, count))
    np.testing.assert_allclose(merged, (np.arange(len(merged))[:, None] == numbers) @ sums)


@settings(max_examples=25)
@given(GENERATORS, SHAPES, CHANNELS)
def test_regions_are_connected_and_the_same_for_any_threads(tiny_pieces, rng, shape, channels):
    image, mask = some_image(rng, shape, channels, np.uint8), some_mask(rng, shape)
    options = some_options(rng, shape) | {"refine": True, "mask": mask}
    labels = smalti.slic(image, workers=1, **options)
    np.testing.assert_array_equal(labels >= 0, mask)
    np.testing.assert_array_equal(smalti.connected_components(labels + 1), labels)
    image[~mask] = 255
    np.testing.assert_array_equal(smalti.slic(image, workers=3, **options), labels)


@settings(max_examples=10)
@given(GENERATORS, SHAPES, CHANNELS, st.sampled_from([smalti.slic, smalti.segment]))
def test_tiles_give_the_same_regions(rng, shape, channels, function):
    image, mask = some_image(rng, shape, channels, np.uint8), some_mask(rng, shape)
    options = some_options(rng, shape) | {"refine": True}
    if function is smalti.slic:
        options["smoothing"] = int(rng.integers(3))
    lazy, lazy_mask = (chunked(rng, each, len(shape)) for each in (image, mask))
    with dask.config.set(scheduler="synchronous"):
        found = function(lazy, mask=lazy_mask, **options).compute()
    np.testing.assert_array_equal(found, function(image, mask=mask, **options))


def test_tiles_of_a_photograph_whose_boundaries_move_far():
    image = skimage.data.astronaut()[100:260, 100:300]
    with dask.config.set(scheduler="synchronous"):
        found = smalti.slic(da.from_array(image, (55, 67, 3)), 20, refine=True).compute()
    np.testing.assert_array_equal(found, smalti.slic(image, 20, refine=True))


def discs(noise):
    """Discs that are smaller than a superpixel, and their labels."""
    y, x = np.indices((120, 160)) % 40
    truth = smalti.connected_components(np.hypot(y - 17, x - 23) < 7.5) + 1
    image = 100 + 25 * (truth > 0) + np.random.default_rng(0).normal(0, noise, truth.shape)
    return image.astype(np.uint8), truth


def test_superpixels_follow_edges_more_closely():
    image, truth = discs(4)
    options = {"n_segments": 30, "value_range": (0, 255)}
    plain, refined = (smalti.slic(image, refine=refine, **options) for refine in (False, True))
    assert refined.max() == plain.max()
    assert metrics.achievable_accuracy(refined, truth) > 0.99
    assert metrics.achievable_accuracy(plain, truth) < 0.97


def test_hierarchy_starts_from_closer_superpixels_and_segment_cuts_it():
    image, truth = discs(4)
    options = {"region_size": 10, "value_range": (0, 255), "compactness": 15}
    plain, refined = (smalti.hierarchy(image, refine=refine, **options) for refine in (False, True))
    errors = [1 - metrics.achievable_accuracy(tree.superpixels, truth) for tree in (plain, refined)]
    assert errors[1] < errors[0] / 2
    labels = smalti.segment(image, refine=True, n_regions=13, **options)
    np.testing.assert_array_equal(labels, refined.cut(n_regions=13))


def test_a_blank_image_gets_even_regions():
    areas = np.bincount(smalti.slic(np.zeros((200, 200)), 100, refine=True).ravel())
    assert len(areas) == 100 and areas.max() <= 2.1 * areas.mean()


@pytest.mark.parametrize("side", [1, 2, 3, 4])
def test_tiny_superpixels_keep_their_number(side):
    labels = smalti.slic(skimage.data.camera()[:96, :96], region_size=side, refine=True)
    assert labels.max() + 1 >= 0.85 * (96 // side) ** 2


def test_specks_of_a_mask_leave_the_rest_its_regions():
    mask = np.zeros((200, 200), bool)
    mask[:100] = mask[110::10, ::10] = True
    labels = smalti.slic(skimage.data.camera()[:200, :200], 60, mask=mask, refine=True)
    assert len(np.unique(labels[:100])) >= 30


def test_batches_and_collections(tmp_path):
    images = skimage.data.astronaut()[:128, 200:264].reshape(2, 64, 64, 3)
    expected = [smalti.slic(image, 20, refine=True) for image in images]
    batch = smalti.process_batch(images, n_segments=20, refine=True)
    np.testing.assert_array_equal(batch.labels, expected)

    smalti.write_picture(path := tmp_path / "a.png", images[0])
    for refine, written in ((False, 1), (False, 0), (True, 1), (True, 0)):
        options = {"job": "superpixels", "n_segments": 20, "refine": refine}
        assert smalti.process_collection([path], tmp_path / "out", **options).written == written
    (result,) = (tmp_path / "out").glob("*.superpixels.*")
    np.testing.assert_array_equal(smalti.read_labels(result), expected[0])


def test_what_has_no_slic_is_refused():
    image = np.eye(8)
    with pytest.raises(ValueError, match="refine applies to SLIC's superpixels, not to given"):
        smalti.segment(image, superpixels=image.astype(int), refine=True)
    with pytest.raises(ValueError, match="starts from a watershed; omit refine"):
        smalti.segment(boundary=image, refine=True)
