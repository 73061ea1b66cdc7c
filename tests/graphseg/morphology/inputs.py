"""Random labels and chunks for the tests of components, distances and new numbers."""

import numpy as np

from tests.lazy import da
from tests.strategies import patches

_DTYPES = bool, np.uint8, np.int8, np.int32, ">i4", np.float32, np.uint64, np.int64, np.float64


def some_values(rng, shape):
    """Patches or noise of a few values of any type: its extremes, and negative ones too."""
    dtype = np.dtype(_DTYPES[rng.integers(len(_DTYPES))])
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        choices = [0, limits.max, 2, limits.max - 1, limits.min]
    else:
        choices = [0, 2.0**70, 2, -0.0, -3]
    count = rng.integers(1, 6)
    picks = patches(rng, shape, count) if rng.random() < 0.5 else rng.integers(0, count, shape)
    return rng.permutation(np.array(choices, dtype))[picks]


def inside_of(values, background):
    return (values >= 0) & (values.astype(object) != background)


def in_some_chunks(rng, array):
    """Up to three uneven chunks along each axis, of which some may be empty."""
    cuts = (np.sort(rng.integers(0, size + 1, rng.integers(3))) for size in array.shape)
    chunks = [
        tuple(np.diff([0, *own, size]).tolist())
        for own, size in zip(cuts, array.shape, strict=True)
    ]
    return da.from_array(array, tuple(chunks))
