"""Components and new numbers on a GPU are the CPU's."""

import numpy as np
import pytest

import smalti
from tests.gpu.batches import on_random_batches
from tests.graphseg.morphology.inputs import some_values
from tests.strategies import some_mask

pytest.importorskip("numba_cuda")


@on_random_batches
def test_components(cupy, rng, shape):
    values = some_values(rng, shape)
    values = values.astype(values.dtype.newbyteorder("="))
    options = {"background": [0, 2, None][rng.integers(3)], "start_label": rng.integers(2)}
    found = smalti.relabel(cupy.asarray(values), return_old=True, **options)
    for own, expected in zip(
        found, smalti.relabel(values, return_old=True, **options), strict=True
    ):
        np.testing.assert_array_equal(own.get(), expected, strict=True)
    options["mask"] = some_mask(rng, shape)
    for connectivity in (1, 2, 3):
        found = smalti.connected_components(cupy.asarray(values), connectivity, **options)
        expected = smalti.connected_components(values, connectivity, **options)
        np.testing.assert_array_equal(found.get(), expected, strict=True)


def test_distances_are_refused(cupy):
    with pytest.raises(TypeError, match="distance_transform runs on the CPU"):
        smalti.distance_transform(cupy.asarray(np.eye(3)))
