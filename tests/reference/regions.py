import itertools
from collections import Counter

import numpy as np


def in_raster_order(labels):
    numbers = {-1: -1}
    for label in labels.ravel().tolist():
        numbers.setdefault(label, len(numbers) - 1)
    return np.array([numbers[label] for label in labels.ravel().tolist()]).reshape(labels.shape)


def components(labels):
    """Face-connected components in raster order. -1 is a label like any other."""
    least = np.arange(labels.size).reshape(labels.shape)
    while True:
        before = least.copy()
        for axis in range(labels.ndim):
            view, own = np.moveaxis(least, axis, 0), np.moveaxis(labels, axis, 0)
            same = own[1:] == own[:-1]
            view[1:] = np.where(same, np.minimum(view[1:], view[:-1]), view[1:])
            view[:-1] = np.where(same, np.minimum(view[1:], view[:-1]), view[:-1])
        if np.array_equal(before, least):
            return in_raster_order(least)


def touching_pairs(labels, connectivity, spacing=None):
    """{(i, j): boundary length}."""
    steps = np.ones(labels.ndim) if spacing is None else np.array(spacing)
    padded, lengths = np.pad(labels.astype(int), 1, constant_values=-1), Counter()
    for offset in itertools.product((-1, 0, 1), repeat=labels.ndim):
        crossed = np.flatnonzero(offset)
        if 0 < len(crossed) <= connectivity:
            face = np.exp(np.log(steps.prod() / steps[crossed]).mean())
            other = np.roll(padded, offset, range(labels.ndim))
            counted = (padded >= 0) & (padded < other)
            for pair in zip(padded[counted].tolist(), other[counted].tolist(), strict=True):
                lengths[pair] += face
    return dict(sorted(lengths.items()))


def reduce(labels, values, function):
    rows = [function(values[labels == label], axis=0) for label in range(int(labels.max()) + 1)]
    return np.reshape(rows, (len(rows), *values.shape[labels.ndim :]))


def unite(count, pairs):
    """Each item's leader under union by size, and whether each pair was apart."""
    leaders, apart = np.arange(count), []
    for a, b in pairs:
        keeper, joiner = leaders[a], leaders[b]
        apart.append(keeper != joiner)
        if (leaders == joiner).sum() > (leaders == keeper).sum():
            keeper, joiner = joiner, keeper
        leaders[leaders == joiner] = keeper
    return leaders, apart
