"""The kernels between a boundary map and its watershed's hierarchy, against their references."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from smalti.core.arrays import as_kernel_array
from smalti.kernels.morphology.cpu.heights import smooth_and_floor
from smalti.kernels.morphology.cpu.relief import merge_reliefs
from tests.reference import watershed as reference
from tests.strategies import GENERATORS, RASTERS, WORKERS, some_mask


@pytest.mark.usefixtures("tiny_pieces")
@given(GENERATORS, RASTERS, st.tuples(*[st.integers(0, 1)] * 3), WORKERS)
def test_smoothing(rng, shape, reach, workers):
    values, inside = rng.random(shape, np.float32), some_mask(rng, shape)
    expected = reference.smoothed(values, inside, reach, (0, 0.3))
    values[~inside] = np.nan
    mask = None if inside.all() else as_kernel_array(inside)
    found = smooth_and_floor(as_kernel_array(values), mask, reach, (0, 0.3), workers)
    np.testing.assert_allclose(found[inside], expected[inside], atol=1e-6)


@given(GENERATORS, st.integers(1, 30))
def test_reliefs(rng, count):
    tree = [(rng.integers(leaf), leaf) for leaf in range(1, count)]
    merges = rng.permutation(np.array(tree, np.int32).reshape(-1, 2))
    heights, means = np.sort(rng.random(count - 1)), rng.random(count)
    found = merge_reliefs(merges, heights, np.full(count, 4), 4 * means, 0.0, 1.0)
    np.testing.assert_allclose(found, reference.reliefs(merges, heights, means), atol=1e-6)
