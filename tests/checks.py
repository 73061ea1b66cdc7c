import numpy as np
import skimage.measure


def assert_valid(labels, inside=None):
    """The contract of every label image."""
    assert labels.dtype == np.int32
    assert np.array_equal(labels >= 0, np.ones(labels.shape, bool) if inside is None else inside)
    assert labels.min() >= -1
    used, first = np.unique(labels[labels >= 0], return_index=True)
    assert np.array_equal(used, np.arange(len(used)))
    assert np.all(np.diff(first) > 0), "not in raster order"
    assert skimage.measure.label(labels + 1, connectivity=1).max() == len(used), "not connected"


def purity(labels, truth):
    """The share of pixels that agree with the majority of their region."""
    table = np.zeros((labels.max() + 1, int(truth.max()) + 1), int)
    np.add.at(table, (labels[labels >= 0], truth[labels >= 0].astype(int)), 1)
    return table.max(axis=1).sum() / table.sum()


def ball(shape, radius):
    center = (np.reshape(shape, (-1, *[1] * len(shape))) - 1) / 2
    return ((np.indices(shape) - center) ** 2).sum(axis=0) <= radius**2


def mutual_covering(one, other):
    """The lesser covering of two partitions by each other. Unrelated ones score under 0.5."""
    inside = one >= 0
    table = np.zeros((one.max() + 1, other.max() + 1))
    np.add.at(table, (one[inside], other[inside]), 1)
    rows = table.sum(axis=1)
    columns = table.sum(axis=0)
    overlaps = table / (rows[:, None] + columns - table)
    return min(rows @ overlaps.max(axis=1), columns @ overlaps.max(axis=0)) / table.sum()
