"""The kernels of `segment_objects` against their references."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from smalti.core.arrays import as_kernel_array
from smalti.graphseg.morphology.objects.merging import merge_basins
from smalti.kernels.image.spec import NO_MASK
from smalti.kernels.morphology.cpu import filters, margins, resampling
from tests.reference import objects as reference

rngs = st.integers(0, 2**32).map(np.random.default_rng)
few = settings(max_examples=30)


def some_values(rng, most=(3, 9, 30)):
    return rng.standard_normal(rng.integers(1, most, endpoint=True), np.float32)


@few
@given(rngs)
def test_box_filters(tiny_pieces, rng):
    values = some_values(rng)
    values.flat[1::3] = np.nan
    values[..., 0] = 0
    radii = [*rng.integers(0, [2, 13]).tolist(), int(rng.integers(2, 30))]
    for ours, reduction in (filters.minimum_filter, np.fmin), (filters.maximum_filter, np.fmax):
        expected = reference.box_filter(values, radii, reduction)
        np.testing.assert_array_equal(ours(values, radii, 2), expected)


@few
@given(rngs)
def test_gaussian_filter(tiny_pieces, rng):
    values = some_values(rng)
    sigmas = (rng.random(3) * rng.integers(0, 4, 3)).tolist()
    expected = reference.gaussian_filter(values, sigmas)
    np.testing.assert_allclose(filters.gaussian_filter(values, sigmas, 2), expected, atol=1e-5)


@few
@given(rngs, st.booleans())
def test_bin_means(tiny_pieces, rng, is_masked):
    pixels = as_kernel_array(rng.integers(0, 256, rng.integers(1, [5, 9, 20, 4]), np.uint8))
    inside = rng.random(pixels.shape[:3]) < (0.5 if is_masked else 1)
    factors = tuple(rng.integers(1, 6, 3).tolist())
    mask = as_kernel_array(inside) if is_masked else NO_MASK
    found = resampling.bin_means(pixels, mask, factors, 5.0, 2.0, 2)
    expected = (reference.bin_means(pixels, inside, factors) - 5) / 2
    np.testing.assert_allclose(found, expected, atol=1e-4)


@few
@given(rngs)
def test_outline_labels(tiny_pieces, rng):
    labels = rng.integers(-1, 3, rng.integers(1, [3, 4, 5]), np.int32)
    heights = rng.integers(-4, 5, labels.shape).astype(np.float32)
    factors = rng.choice([1, 2, 4], 3).tolist()  # whose weights are exact, so that ties are too
    axes = [
        resampling.between_bins(slice(0, size * factor), factor, slice(0, size))
        for size, factor in zip(labels.shape, factors, strict=True)
    ]
    found = resampling.outline_labels(labels, heights, axes, 2)
    np.testing.assert_array_equal(found, reference.outline_labels(labels, heights, factors))


@few
@given(rngs)
def test_measure_margins(tiny_pieces, rng):
    planes = rng.standard_normal((5, *some_values(rng).shape), np.float32)
    planes[:, rng.random(planes.shape[1:]) < 0.2] = np.nan
    threshold = margins.Threshold(*rng.uniform(0.1, 2, 5))
    found, cues = margins.measure_margins(margins.Planes(*planes), threshold, 2)
    expected, expected_cues = reference.measure_margins(*planes, *threshold)
    np.testing.assert_allclose(found, expected, atol=1e-5)
    np.testing.assert_allclose(cues, expected_cues, atol=1.1)


def test_a_shallow_basin_in_a_neck_does_not_join_two_objects():
    edges = np.array([[0, 1], [1, 2], [2, 3]])
    objects = merge_basins(np.array([10.0, 5, 10, 9.5]), edges, np.array([4.9, 4.8, 9.4]), 0.9)
    assert objects.tolist() == [0, 0, 1, 1]
