"""`relabel` against sorting, in memory and in chunks."""

import dask.array as da
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import smalti
from tests.graphseg.morphology.inputs import in_some_chunks, inside_of, some_values
from tests.reference import components as reference
from tests.strategies import GENERATORS, RASTERS, WORKERS, some_mask

BACKGROUNDS = st.sampled_from([None, 0, 2, -1, 2**64 - 1])


@given(GENERATORS, RASTERS, BACKGROUNDS, WORKERS)
def test_labels_keep_their_order(tiny_pieces, rng, shape, background, workers):
    values, mask, start = some_values(rng, shape), some_mask(rng, shape), rng.integers(2)
    labels = values if mask.all() else np.ma.MaskedArray(values, ~mask)
    found, old = smalti.relabel(
        labels, background=background, start_label=start, return_old=True, workers=workers
    )
    expected, ids = reference.relabel(values, mask & inside_of(values, background))
    assert found.dtype == np.int32
    assert old.dtype == values.dtype.newbyteorder("=")
    np.testing.assert_array_equal(found, expected + start)
    np.testing.assert_array_equal(old, ids)


@pytest.mark.parametrize("step", [1, 2**32, 10**13 + 1])
def test_more_labels_than_the_first_table_holds(step):
    ranks = np.random.default_rng(0).permutation(np.arange(200_000) // 2)
    np.testing.assert_array_equal(smalti.relabel(ranks * step, workers=1), ranks)


@pytest.mark.parametrize("shape", [(), (0,), (3, 0), (2, 1, 2, 2)])
def test_any_shape(shape):
    found = smalti.relabel(np.full(shape, 7, np.uint16))
    np.testing.assert_array_equal(found, np.zeros(shape, np.int32), strict=True)


@settings(max_examples=25)
@given(GENERATORS, RASTERS, BACKGROUNDS)
def test_any_chunks_give_the_same_labels(rng, shape, background):
    values = some_values(rng, shape)
    options = {"background": background, "start_label": rng.integers(2), "return_old": True}
    found, old = smalti.relabel(in_some_chunks(rng, values), **options)
    expected, ids = smalti.relabel(values, **options)
    assert isinstance(found, da.Array)
    np.testing.assert_array_equal(found, expected)
    np.testing.assert_array_equal(old, ids)
