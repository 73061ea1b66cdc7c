"""Boundary precision, the F-measure, and the matching of the BSDS500 benchmark."""

import numpy as np
import pytest
import scipy.optimize
import skimage.morphology
from hypothesis import given, settings
from hypothesis import strategies as st

from smalti import metrics
from tests.reference import metrics as reference
from tests.strategies import GENERATORS, RASTERS, patches, some_labels


@settings(max_examples=25)
@given(GENERATORS, RASTERS)
def test_precision_and_f_measure_against_reference(rng, shape):
    labels, truth = some_labels(rng, shape), patches(rng, shape, 4)
    for name in ("boundary_precision", "boundary_f_measure"):
        expected = getattr(reference, name)(labels, truth - 1)
        assert getattr(metrics, name)(labels, truth, ignore_labels=0) == pytest.approx(expected)


@settings(max_examples=25)
@given(GENERATORS, st.tuples(st.integers(1, 12), st.integers(1, 12)))
def test_as_many_pixels_are_matched_as_can_be(rng, shape):
    labels, truth = patches(rng, shape, 3), patches(rng, shape, 3)
    found, true = (
        np.argwhere(skimage.morphology.thin(reference.boundary(one, one >= 0)))
        for one in (labels, truth)
    )
    is_near = np.linalg.norm(found[:, None] - true, axis=2) <= 0.131 * np.hypot(*shape)
    pairs = is_near[scipy.optimize.linear_sum_assignment(is_near, maximize=True)].sum()
    match = metrics.match_boundaries(labels, truth, max_distance=0.131)
    assert match == (len(found), pairs, len(true), pairs)


def stripes(*columns):
    return np.tile(np.searchsorted(columns, np.arange(300)), (400, 1))


def test_a_doubled_boundary_is_matched_once_in_each_truth():
    doubled = stripes(100, 103)
    assert metrics.boundary_f_measure(doubled, stripes(101)) == 1
    once = metrics.match_boundaries(doubled, [stripes(101), stripes(101)])
    assert (once.precision, once.recall, once.f_measure) == (0.5, 1, pytest.approx(2 / 3))
    both = metrics.match_boundaries(doubled, [stripes(101), stripes(102), stripes(107)])
    assert (both.precision, both.recall) == (1, pytest.approx(2 / 3))


def test_ignored_pixels_and_missing_boundaries():
    assert (
        metrics.match_boundaries(stripes(50, 200), stripes(99, 200), ignore_labels=0).f_measure == 1
    )
    assert metrics.match_boundaries(stripes(), stripes()).f_measure == 1
    assert metrics.match_boundaries(stripes(), stripes(9)).f_measure == 0
    assert metrics.boundary_f_measure(stripes(99), stripes(9)) == 0
    with pytest.raises(ValueError, match="must be 2-D"):
        metrics.match_boundaries(*np.zeros((2, 2, 2, 2), int))


def test_a_matching_that_would_exhaust_memory_is_refused():
    labels = np.indices((300, 300))[0] // 3
    with pytest.raises(ValueError, match="max_distance is 212 pixels"):
        metrics.match_boundaries(labels, labels, max_distance=0.5)
