"""The band, keying, histogram and matting kernels, against their references."""

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from smalti.core.arrays import as_readonly_contiguous
from smalti.coseg.outline.matting import MODEL, SMOOTHING
from smalti.kernels.matting import bands, histograms, keying, sampling, smoothing, unmixing
from tests.reference import matting as reference
from tests.strategies import GENERATORS, PICTURES, WORKERS, patches, some_image, some_mask

SHAPES = PICTURES.map(lambda shape: shape[1:])
pytestmark = pytest.mark.usefixtures("tiny_pieces")


def some_rgb(rng, shape):
    return as_readonly_contiguous(some_image(rng, shape, 3, np.uint8))


def some_bytes(rng, shape):
    return rng.integers(0, 256, shape, np.uint8)


def some_trimap(rng, shape):
    """Patches of the three regions. Some are wide enough for a whole vector to skip them."""
    regions = patches(rng, shape, 3)
    if rng.random() < 0.5:
        regions[rng.integers(3) :, rng.integers(34) : rng.integers(60, 130)] = rng.integers(2)
    return as_readonly_contiguous(
        np.choose(regions, [0, 255, rng.integers(1, 255, shape)]).astype(np.uint8)
    )


@given(GENERATORS, SHAPES, st.integers(0, 12), st.sampled_from([2, 3, 60]), WORKERS)
def test_outline_depths(rng, shape, limit, rarity, workers):
    sides = patches(rng, shape, rarity).astype(np.uint8)
    sides[sides > 2] = 0
    np.testing.assert_array_equal(
        bands.outline_depths(sides, limit, workers), reference.outline_depths(sides, limit)
    )


def test_depths_stop_at_what_a_byte_holds():
    depths = bands.outline_depths(np.arange(400)[None] == 0, 1000, 1)
    np.testing.assert_array_equal(depths[0], np.arange(400).clip(1, bands.MAX_LIMIT + 1))


@given(GENERATORS, SHAPES, st.integers(1, 5), WORKERS)
def test_compare_with_backdrop(rng, shape, terms, workers):
    rgb = some_rgb(rng, shape)
    by_row = rng.uniform(-50, 500 / terms, (shape[0], 3, terms)).astype(np.float32)
    by_column = rng.uniform(0.2, 1, (terms, shape[1])).astype(np.float32)
    distances, is_dimmed = keying.compare_with_backdrop(rgb, by_row, by_column, (9.0, 0.3), workers)
    expected, margins = reference.compare_with_backdrop(rgb, by_row, by_column, 9, 0.3)
    np.testing.assert_allclose(distances, expected, atol=0.501)
    is_clear = abs(margins) > 0.01
    np.testing.assert_array_equal(is_dimmed[is_clear], margins[is_clear] > 0)


@given(GENERATORS, SHAPES, st.integers(1, 30), st.integers(0, 120), WORKERS)
def test_where_smooth(rng, shape, step, limit, workers):
    arguments = some_bytes(rng, shape), some_mask(rng, shape), step, limit
    np.testing.assert_array_equal(
        keying.where_smooth(*arguments, workers), reference.where_smooth(*arguments)
    )


@given(GENERATORS, SHAPES, st.sampled_from([0.3, 0.7, 1.0]), WORKERS)
def test_where_dipping(rng, shape, share, workers):
    arguments = some_bytes(rng, shape), some_mask(rng, shape), share
    np.testing.assert_array_equal(
        keying.where_dipping(*arguments, workers), reference.where_dipping(*arguments)
    )


@given(GENERATORS, SHAPES)
def test_color_bins(rng, shape):
    rgb = as_readonly_contiguous(some_bytes(rng, (*shape, 3)))
    np.testing.assert_array_equal(histograms.color_bins(rgb), reference.color_bins(rgb))


@settings(max_examples=60)
@given(GENERATORS, SHAPES, st.integers(1, 4), st.integers(4, 40), WORKERS)
def test_weigh_by_color(rng, shape, stride, cell, workers):
    rgb, scores = some_rgb(rng, shape), rng.random(shape, np.float32)
    blocks = some_mask(rng, scores[::stride, ::stride].shape)
    favors = rng.uniform(0.01, 0.99, (*scores[::cell, ::cell].shape, 7)).astype(np.float32)
    slots = rng.integers(0, 7, histograms.N_BINS)
    in_band = blocks[tuple(np.indices(shape) // stride)]
    np.testing.assert_allclose(
        histograms.weigh_by_color(rgb, scores, (blocks, stride), (favors, slots, cell), workers),
        reference.weigh_by_color(rgb, scores, in_band, favors[..., slots], cell),
        atol=1e-5,
    )


@settings(max_examples=40)
@given(GENERATORS, SHAPES, st.integers(1, 8), WORKERS)
def test_sample_alpha(rng, shape, spacing, workers):
    rgb, trimap = some_rgb(rng, shape), some_trimap(rng, shape)
    found = sampling.sample_alpha(rgb, trimap, spacing, MODEL, workers)
    if not (0 in trimap and 255 in trimap and (trimap % 255).any()):
        assert found is None
        return
    expected = reference.sample_alpha(rgb, trimap, spacing, MODEL)
    is_settled = ~np.isnan(expected)
    assume(is_settled[trimap % 255 > 0].any())
    np.testing.assert_allclose(np.dstack(found)[is_settled], expected[is_settled], atol=0.75)


@settings(max_examples=15)
@given(GENERATORS, st.tuples(st.integers(1, 30), st.integers(1, 50)), WORKERS)
def test_smooth_alpha(rng, shape, workers):
    rgb, trimap, deviation = some_rgb(rng, shape), some_trimap(rng, shape), some_bytes(rng, shape)
    alpha, terms = trimap.copy(), SMOOTHING._replace(tolerance=80.0, steps=200)
    weights = terms.weight / ((deviation / terms.tolerance) ** 2 + 1)
    np.testing.assert_allclose(
        smoothing.smooth_alpha(rgb, trimap, alpha, deviation, terms, workers),
        reference.smooth_alpha(rgb, trimap, alpha, weights, terms.epsilon),
        atol=1.5,
    )


@given(GENERATORS, SHAPES, WORKERS)
def test_unmix(rng, shape, workers):
    arguments = some_rgb(rng, shape), some_trimap(rng, shape).copy(), some_bytes(rng, (*shape, 6))
    np.testing.assert_allclose(
        unmixing.unmix(*arguments, workers),
        reference.unmix(*arguments, unmixing.BACK_VARIANCE),
        atol=0.501,
    )
