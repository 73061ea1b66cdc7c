"""The steps of `refine=True`, pixel by pixel and edge by edge."""

import math

import numpy as np


def moments(levels, labels, count):
    rows = (levels[labels == label].astype(np.int64) for label in range(count))
    return np.array([[len(own), *own.sum(axis=0), *(own**2).sum(axis=0)] for own in rows])


def sweep(levels, labels, means, scales, offsets, rewards, parity):
    """The labels after a sweep, which starts with the pixels whose z + y + x + parity is even."""
    labels = np.pad(labels, 1, constant_values=-1)
    steps = np.concatenate([np.eye(3, dtype=int), -np.eye(3, dtype=int)])
    for color in (0, 1):
        for pixel in np.argwhere(labels >= 0):
            if (sum(pixel - 1) + parity) % 2 != color:
                continue
            around = labels[tuple((pixel + steps).T)]
            offered = np.unique([labels[tuple(pixel)], *around[around >= 0]])
            gaps = (levels[tuple(pixel - 1)] - means[offered]) * scales[offered]
            gains = (offered[:, None] == around) @ np.tile(rewards, 2)
            costs = (gaps**2).sum(axis=1) + offsets[offered] - gains
            labels[tuple(pixel)] = offered[costs.argmin()]
    return labels[1:-1, 1:-1, 1:-1]


def merge_cost(one, other, floor):
    """For two arrays of points, whose last three columns are their regions' centroids."""

    def energy(points):
        return len(points) * np.log(points[:, :-3].var(axis=0) + floor).sum()

    distance = ((one[:, -3:].mean(axis=0) - other[:, -3:].mean(axis=0)) ** 2).sum()
    lost = energy(np.concatenate([one, other])) - energy(one) - energy(other)
    return lost + distance * len(one) * len(other) / (len(one) + len(other))


def merge_gaussians(members, edges, floor, count):
    """Each region's group. Edges wait by their rounded costs, and on a tie the latest is first."""
    groups = np.arange(len(members))

    def rounded_cost(edge):
        sides = (np.flatnonzero(groups == groups[end]) for end in edge)
        points = [np.concatenate([members[each] for each in side]) for side in sides]
        fraction, exponent = math.frexp(merge_cost(*points, floor))
        return math.ldexp(math.floor(32 * fraction), exponent)

    waiting = [(rounded_cost(edge), edge) for edge in edges]
    while waiting and len(set(groups)) > count:
        last = max(range(len(waiting)), key=lambda at: (-waiting[at][0], at))
        cost, edge = waiting.pop(last)
        kept, gone = sorted(groups[edge])
        if kept != gone and rounded_cost(edge) > cost:
            waiting.append((rounded_cost(edge), edge))
        else:
            groups[groups == gone] = kept
    return np.unique(groups, return_inverse=True)[1]
