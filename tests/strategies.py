"""Random inputs. Hypothesis picks the shapes and seeds; NumPy fills the arrays."""

import numpy as np
from hypothesis import strategies as st

DTYPES = st.sampled_from([np.uint8, np.uint16, np.int64, np.float32, np.float64])
WORKERS = st.sampled_from([1, 3])
GENERATORS = st.integers(0, 2**32).map(np.random.default_rng)
# Widths on both sides of each vector length.
_WIDTHS = st.one_of(st.integers(1, 20), st.sampled_from([31, 32, 33, 63, 64, 65, 130]))
PICTURES = st.tuples(st.just(1), st.integers(1, 24), _WIDTHS)
RASTERS = st.one_of(PICTURES, st.tuples(st.integers(2, 5), st.integers(1, 7), _WIDTHS))
SPACINGS = st.tuples(*[st.sampled_from([1.0, 1.0, 0.5, 3.0])] * 3)


def patches(rng, shape, values):
    """Random integers below `values`, in rectangles of a random size."""
    sides = rng.integers(1, 6, len(shape))
    coarse = rng.integers(
        0, values, [size // side + 1 for size, side in zip(shape, sides, strict=True)]
    )
    return coarse[
        tuple(index // side for index, side in zip(np.indices(shape), sides, strict=True))
    ]


def some_mask(rng, shape):
    """Everything, half of the time; always at least one pixel."""
    inside = patches(rng, shape, 4) > (-1 if rng.random() < 0.5 else rng.integers(0, 3))
    inside.flat[rng.integers(inside.size)] = True
    return inside


def some_image(rng, shape, channels, dtype):
    image = 20 * patches(rng, (*shape, channels), 10) + rng.integers(0, 30, (*shape, channels))
    return (image / 7 - 5 if np.dtype(dtype).kind == "f" else image).astype(dtype)


def some_labels(rng, shape):
    """0..n-1 in no order, with no regard to connection, and -1 half of the time."""
    labels = patches(rng, shape, rng.choice([2, 6, 500]))
    inside = some_mask(rng, shape)
    labels[inside], labels[~inside] = np.unique(labels[inside], return_inverse=True)[1], -1
    return labels
