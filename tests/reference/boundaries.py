import itertools
import math

import numpy as np


def boundary_statistics(labels, values, connectivity, takes_greater):
    """The edges of a volume, and for each its pairs' count, mean, least and greatest value."""
    padded, found = np.pad(labels, 1, constant_values=-1), {}
    for offset in itertools.product((-1, 0, 1), repeat=3):
        if offset <= (0, 0, 0) or np.count_nonzero(offset) > connectivity:
            continue
        others = np.roll(padded, np.negative(offset), (0, 1, 2))[1:-1, 1:-1, 1:-1]
        across = (labels != others) & (labels >= 0) & (others >= 0)
        pairs = np.stack([values, np.roll(values, np.negative(offset), (0, 1, 2))]).astype(float)
        own = pairs.max(axis=0) if takes_greater else pairs.mean(axis=0)
        ends = np.sort([labels[across], others[across]], axis=0).T.tolist()
        for edge, value in zip(ends, own[across].tolist(), strict=True):
            found.setdefault(tuple(edge), []).append(value)
    edges = sorted(found)
    rows = [(len(v), math.fsum(v) / len(v), min(v), max(v)) for v in map(found.get, edges)]
    return np.reshape(edges, (-1, 2)), *np.reshape(rows, (-1, 4)).T
