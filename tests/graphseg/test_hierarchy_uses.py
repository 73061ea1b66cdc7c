import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import smalti
from tests.reference.metrics import boundary
from tests.strategies import GENERATORS, RASTERS, some_image, some_mask


@settings(max_examples=40)
@given(GENERATORS, RASTERS, st.integers(1, 50))
def test_boundary_strength_and_merge_order_agree_with_cuts(tiny_pieces, rng, shape, n_segments):
    inside = some_mask(rng, shape)
    tree = smalti.hierarchy(
        some_image(rng, shape, 3, np.uint8), n_segments=n_segments, mask=inside, channel_axis=-1
    )
    strength, pairs = (
        tree.boundary_strength(workers=3),
        rng.integers(0, tree.n_superpixels, (30, 2)),
    )
    for scale in (0.001, 0.2, 0.5, 0.8):
        np.testing.assert_array_equal(strength >= scale, boundary(tree.cut(scale=scale), inside))
    for applied in range(len(tree.merges) + 1):
        groups = tree.groups(n_regions=tree.n_superpixels - applied)
        np.testing.assert_array_equal(tree.merge_order(pairs) < applied, np.equal(*groups[pairs.T]))


def test_bad_pairs_are_named():
    with pytest.raises(ValueError, match="pairs"):
        smalti.hierarchy(np.eye(8)).merge_order([[0, 10**6]])
