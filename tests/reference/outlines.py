"""Outlines of labels, as sets of unit edges."""

import numpy as np


def boundary_steps(labels):
    """The (label, x, y, dx, dy) of every pixel's side that is on its label's boundary.

    The steps go clockwise around a pixel, as an image is shown.
    """
    padded = np.pad(labels, 1, constant_values=-1)
    steps = []
    for (row, column), label in np.ndenumerate(labels):
        x, y = column, row
        for dx, dy in (1, 0), (0, 1), (-1, 0), (0, -1):
            if label >= 0 and padded[row + 1 - dx, column + 1 + dy] != label:
                steps.append((label, x, y, dx, dy))
            x, y = x + dx, y + dy
    return sorted(steps)


def ring_steps(label, ring):
    """The same for a closed (n, 2) ring whose edges lie along the axes."""
    steps = []
    for start, end in zip(ring[:-1].astype(int), ring[1:].astype(int), strict=True):
        step = np.sign(end - start)
        steps += [(label, *(start + at * step), *step) for at in range(abs(end - start).sum())]
    return steps
