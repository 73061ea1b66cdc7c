"""Householder's reduction of a small symmetric matrix to a tridiagonal one.

A reflection is I − v·vᵀ. They start from the last row, so that what is left to reduce always
starts on a cache line, and each takes one pass over it.
"""

import numpy as np

from ..runtime.jit import aligned_zeros, helper, kernel
from ..simd.vectors import first_lanes, load, splat, store, total, where
from .tridiagonal import PANEL

_LANES = 16
_NEGLIGIBLE = 1e-200  # a squared length; below it, squares lose their digits


@helper
def _dot(one: np.ndarray, other: np.ndarray, count: int) -> float:
    sums = splat(0.0, _LANES)
    for at in range(0, count, _LANES):
        sums = sums + load(one, at, _LANES) * load(other, at, _LANES)
    return total(sums)


@helper
def _make_reflector(row: np.ndarray, count: int) -> float:
    """Turn `count` entries and then zeros into v. Returns the last entry of their reflection."""
    squares, last = _dot(row, row, count), row[count - 1]
    length = np.copysign(np.sqrt(squares), last)
    scale = 1 / np.sqrt(squares + length * last) if squares > _NEGLIGIBLE else 0.0
    row[count - 1] += length
    for at in range(0, count, _LANES):
        store(row, at, load(row, at, _LANES) * scale)
    return -length


@kernel
def _reduce(matrix: np.ndarray, diagonal: np.ndarray, couplings: np.ndarray, w: np.ndarray) -> None:
    """Leave each row's v in its place. A last row, and `w`, start as zeros."""
    stride = matrix.shape[1]
    for count in range(len(diagonal) - 1, -1, -1):
        # The last reflection still has to subtract v·wᵀ + w·vᵀ from the rows up to this one.
        v, row = matrix[count + 1], matrix[count]
        diagonal[count] = row[count] - 2 * v[count] * w[0, count]
        if count == 0:
            return
        for at in range(0, count, _LANES):
            entries = load(row, at, _LANES) - load(w, at, _LANES) * v[count]
            entries = entries - load(v, at, _LANES) * w[0, count]
            store(row, at, where(first_lanes(count - at, _LANES), entries, 0.0))
        couplings[count] = _make_reflector(row, count)
        for at in range(0, count, _LANES):
            own_v, own_w, product = load(v, at, _LANES), load(w, at, _LANES), splat(0.0, _LANES)
            for other in range(count):
                entries = load(matrix, other * stride + at, _LANES) - own_w * v[other]
                entries = entries - own_v * w[0, other]
                store(matrix, other * stride + at, entries)
                product = product + entries * row[other]
            store(w[1], at, product)
        overlap = _dot(w[1], row, count) / 2
        for at in range(0, count, _LANES):
            store(w, at, load(w[1], at, _LANES) - load(row, at, _LANES) * overlap)


def tridiagonalize(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The reflectors, the diagonal, and the off-diagonal between two zeros."""
    size = len(matrix)
    stride = -(-size // _LANES) * _LANES + _LANES // 2  # an odd number of cache lines
    rows = aligned_zeros((size + 3) * stride, float).reshape(-1, stride)
    rows[:size, :size] = matrix
    diagonal, couplings = np.empty(size), np.zeros(size + 1)
    _reduce(rows, diagonal, couplings, rows[-2:])
    return rows, diagonal, couplings


@kernel
def reflect_back(reflectors: np.ndarray, panels: np.ndarray) -> None:
    """Turn the tridiagonal matrix's eigenvectors into those of the whole one, in place."""
    for panel in panels:
        for count in range(1, len(panel)):
            v, overlaps = reflectors[count], splat(0.0, PANEL)
            for row in range(count):
                overlaps = overlaps + load(panel, row * PANEL, PANEL) * v[row]
            for row in range(count):
                store(panel, row * PANEL, load(panel, row * PANEL, PANEL) - overlaps * v[row])
