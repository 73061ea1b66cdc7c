"""Connected components, distances and new numbers, by brute force."""

import itertools

import numpy as np


def connected_components(values, inside, connectivity):
    """Equal values that are `inside`, in raster order from 0, with -1 outside."""
    steps = itertools.product((-1, 0, 1), repeat=values.ndim)
    steps = [step for step in steps if 0 < np.count_nonzero(step) <= connectivity]
    waiting = {tuple(pixel) for pixel in np.argwhere(inside).tolist()}
    labels = np.full(values.shape, -1)
    count = 0
    for first in sorted(waiting):
        if first not in waiting:
            continue
        waiting.remove(first)
        reached = [first]
        for pixel in reached:
            labels[pixel] = count
            for step in steps:
                other = tuple(a + b for a, b in zip(pixel, step, strict=True))
                if other in waiting and values[other] == values[pixel]:
                    waiting.remove(other)
                    reached.append(other)
        count += 1
    return labels


def distance_transform(mask, spacing):
    """The least distance over all pairs, taken one axis at a time."""
    squares = np.where(mask, np.inf, 0)
    for axis, side in enumerate(spacing):
        places = side * np.arange(mask.shape[axis])
        lines = np.moveaxis(squares, axis, -1)[..., None, :]
        squares = np.moveaxis((lines + (places[:, None] - places) ** 2).min(axis=-1), -1, axis)
    return np.sqrt(squares)


def relabel(values, inside):
    """The rank of each value that is `inside`, with -1 outside; and the values in order."""
    old = np.unique(values[inside])
    return np.where(inside, old.searchsorted(values), -1), old
