"""The statistics of a boundary map, in planes of several spans and bands, and with full tables."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from smalti.core.arrays import as_readonly_contiguous
from smalti.kernels.labels.cpu import boundaries
from tests.reference import boundaries as reference
from tests.strategies import GENERATORS, WORKERS, some_labels

SHAPES = st.sampled_from([(2, 19, 257), (1, 2, 4200), (2, 2100, 2), (3, 5, 1), (1, 65, 64)])


@settings(max_examples=25)
@given(GENERATORS, SHAPES, st.integers(1, 3), st.booleans(), WORKERS)
def test_against_reference(tiny_pieces, rng, shape, connectivity, takes_greater, workers):
    labels = some_labels(rng, shape)
    labels = as_readonly_contiguous(np.where(labels < 0, -1, labels * rng.choice([1, 9999])), "i4")
    values = as_readonly_contiguous(rng.random((1, *shape)))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(boundaries, "_SPANS_PER_CHUNK", 3)
        patch.setattr(boundaries, "_TABLE_ROWS", 10)
        patch.setattr(boundaries, "_SLOT_BITS", int(rng.choice([1, 16])))
        found = boundaries.boundary_statistics(
            labels, values, int(labels.max()) + 1, connectivity, None, workers, takes_greater
        )
    expected = reference.boundary_statistics(labels, values[0], connectivity, takes_greater)
    for one, other in zip(found, expected, strict=True):
        np.testing.assert_array_equal(one, other)  # so the sums are rounded only once
