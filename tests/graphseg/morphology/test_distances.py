"""The distance transform against brute force, in memory and in tiles."""

import dask.array as da
import numpy as np
import pytest
import scipy.ndimage
from hypothesis import given, settings
from hypothesis import strategies as st

import smalti
from smalti.graphseg.backends.tiled.morphology import distances as tiled
from tests.graphseg.morphology.inputs import in_some_chunks
from tests.reference import components as reference
from tests.strategies import GENERATORS, WORKERS, patches

_SIDES = st.sampled_from([1, 2, 7, 8, 9, 16, 17, 40, 64, 65, 130])
SHAPES = st.one_of(
    st.tuples(_SIDES, _SIDES), st.tuples(st.integers(1, 34), st.integers(1, 18), _SIDES)
)


def some_mask(rng, shape):
    """From thin objects to a few false pixels, or none."""
    if rng.random() < 0.3:
        return patches(rng, shape, rng.choice([2, 30])) > 0
    return rng.random(shape) > rng.choice([0.5, 0.02, 2 / np.prod(shape)])


def some_spacing(rng, shape):
    return rng.choice([1, 1, 0.1, 0.37, 4, 300], len(shape))


@given(GENERATORS, SHAPES, WORKERS)
def test_distances_match_brute_force(tiny_pieces, rng, shape, workers):
    mask, spacing = some_mask(rng, shape), some_spacing(rng, shape)
    given = mask * rng.choice([-1, 0.5, 256]) if rng.random() < 0.2 else mask
    found = smalti.distance_transform(given, spacing=spacing, workers=workers)
    assert found.dtype == np.float32
    np.testing.assert_allclose(found, reference.distance_transform(mask, spacing), rtol=4e-7)


@pytest.mark.parametrize("shape", [(700, 500), (9000, 20), (70, 60, 50)])
def test_thick_objects_match_scipy(shape):
    mask = np.ones(shape, bool)
    mask.flat[np.random.default_rng(0).integers(0, mask.size // 2, 12)] = False
    expected = scipy.ndimage.distance_transform_edt(mask)
    np.testing.assert_allclose(smalti.distance_transform(mask), expected, rtol=2e-7)


@settings(max_examples=40)
@given(GENERATORS, SHAPES, st.sampled_from([1, 2**22]))
def test_any_chunks_give_the_same_bits(monkeypatch, rng, shape, window):
    monkeypatch.setattr(tiled, "_MIN_WINDOW_PIXELS", window)
    mask, spacing = some_mask(rng, shape), some_spacing(rng, shape)
    found = smalti.distance_transform(in_some_chunks(rng, mask), spacing=spacing)
    assert isinstance(found, da.Array)
    assert found.dtype == np.float32
    np.testing.assert_array_equal(found, smalti.distance_transform(mask, spacing=spacing))


def test_a_thick_object_is_read_a_few_chunks_at_a_time(monkeypatch):
    sizes = []
    measure = tiled.distances_in_box

    def measure_and_note(window, *arguments):
        sizes.append(window.size)
        return measure(window, *arguments)

    monkeypatch.setattr(tiled, "_MIN_WINDOW_PIXELS", 1)
    monkeypatch.setattr(tiled, "distances_in_box", measure_and_note)
    mask = np.pad(np.ones((78, 78), bool), 1)
    found = smalti.distance_transform(da.from_array(mask, 10))
    np.testing.assert_array_equal(found, smalti.distance_transform(mask))
    assert max(sizes) <= 4 * 10 * 10


def test_a_picture_gives_its_spacing_mask_and_time_points():
    inside = np.array([[[False, True, True]], [[True, True, True]]])
    series = smalti.Picture(np.ones((2, 1, 3, 1)), inside, spacing=(1, 0.5), is_time_series=True)
    assert smalti.distance_transform(series).tolist() == [[[0, 0.5, 1]], [[np.inf] * 3]]


@pytest.mark.parametrize("spacing", [(1,), (1, 0), (1, np.nan), (1e-9, 1e9)])
def test_bad_spacing_is_named(spacing):
    with pytest.raises(ValueError, match="spacing"):
        smalti.distance_transform([[0, 1]], spacing=spacing)
