"""Connected components against a flood fill, in memory and in tiles."""

import dask.array as da
import numpy as np
import pytest
import skimage.measure
from hypothesis import given, settings
from hypothesis import strategies as st

import smalti
from smalti.kernels.morphology.cpu.components import component_starts
from tests.graphseg.morphology.inputs import in_some_chunks, inside_of, some_values
from tests.reference import components as reference
from tests.strategies import GENERATORS, RASTERS, WORKERS, some_mask

SHAPES = RASTERS.map(lambda shape: shape[1:] if shape[0] == 1 else shape)
BACKGROUNDS = st.sampled_from([0, 0, None, 2, 256])


@given(GENERATORS, SHAPES, BACKGROUNDS, WORKERS)
def test_components_match_a_flood_fill(tiny_pieces, rng, shape, background, workers):
    values, mask = some_values(rng, shape), some_mask(rng, shape)
    connectivity, start = rng.integers(1, len(shape) + 1), rng.integers(2)
    found = smalti.connected_components(
        values, connectivity, mask=mask, background=background, start_label=start, workers=workers
    )
    inside = mask & inside_of(values, background)
    assert found.dtype == np.int32
    np.testing.assert_array_equal(
        found, reference.connected_components(values, inside, connectivity) + start
    )


@given(GENERATORS, SHAPES, BACKGROUNDS)
def test_component_starts_match_numpy(rng, shape, background):
    labels = smalti.connected_components(some_values(rng, shape), background=background)
    numbers, expected = np.unique(labels, return_index=True)
    np.testing.assert_array_equal(
        component_starts(labels, labels.max() + 1), expected[numbers >= 0]
    )


@pytest.mark.parametrize("connectivity", [1, 2, 3])
@pytest.mark.parametrize("shape", [(9, 11, 128), (40, 1, 65), (30, 30, 2), (1, 60, 200)])
@pytest.mark.parametrize("values", [2, 9])
def test_noise_matches_scikit_image(connectivity, shape, values):
    rng = np.random.default_rng(0)
    image = rng.integers(0, values, shape, np.uint8) * (rng.random(shape) < 0.5)
    found = smalti.connected_components(image, connectivity, start_label=1, workers=1)
    np.testing.assert_array_equal(found, skimage.measure.label(image, connectivity=connectivity))


def test_long_runs_that_touch_along_an_edge():
    volume = np.eye(2, dtype=bool)[..., None].repeat(5000, axis=2)
    assert [smalti.connected_components(volume, steps).max() for steps in (1, 2)] == [1, 0]


@settings(max_examples=40)
@given(GENERATORS, SHAPES, BACKGROUNDS)
def test_any_chunks_give_the_same_labels(rng, shape, background):
    values, mask = some_values(rng, shape), some_mask(rng, shape)
    options = {
        "connectivity": rng.integers(1, len(shape) + 1),
        "background": background,
        "start_label": rng.integers(2),
    }
    found = smalti.connected_components(
        in_some_chunks(rng, values), mask=in_some_chunks(rng, mask), **options
    )
    assert isinstance(found, da.Array)
    np.testing.assert_array_equal(found, smalti.connected_components(values, mask=mask, **options))


def test_every_true_byte_is_alike():
    mask = np.array([[1, 255, 0, 2]], np.uint8).view(bool)
    assert smalti.connected_components(mask).tolist() == [[0, 0, -1, 1]]


def test_masked_pixels_are_outside_whatever_they_hold():
    values = np.ma.masked_invalid([[1, np.nan, 1]])
    picture = smalti.Picture(values.data[..., None], ~values.mask)
    for image in (values, picture, da.from_array(values, 1)):
        np.testing.assert_array_equal(smalti.connected_components(image), [[0, -1, 1]])


def test_time_points_are_not_joined():
    series = smalti.Picture(np.ones((2, 1, 2, 1), bool), is_time_series=True)
    assert smalti.connected_components(series, start_label=1).tolist() == [[[1, 1]], [[2, 2]]]


@pytest.mark.parametrize(
    ("image", "options", "message"),
    [
        ([1, 1], {}, "2 or 3 spatial axes"),
        (np.ones((0, 3)), {}, "empty"),
        ([[0.5]], {}, "threshold"),
        ([[np.inf]], {}, "whole numbers"),
        ([[1]], {"connectivity": 4}, "connectivity must be from 1 to 2"),
        ([[1]], {"mask": [[1, 1]]}, "mask must have"),
        ([[1]], {"start_label": 2}, "start_label"),
        (smalti.Picture(np.ones((2, 2, 3))), {}, "3 channels"),
    ],
)
def test_bad_input_is_named(image, options, message):
    with pytest.raises(ValueError, match=message):
        smalti.connected_components(image, **options)
