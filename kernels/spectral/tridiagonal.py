"""Some eigenpairs of a symmetric tridiagonal matrix, each in a lane of a vector."""

from functools import partial

import numpy as np

from ..runtime.jit import aligned_zeros, helper, kernel
from ..runtime.pool import map_ranges
from ..simd.vectors import convert, lane_numbers, load, maximum, minimum, splat, sqrt, store, where

PANEL = 32  # so many divisions at once hide the wait for each
_BISECTIONS = 53
_TINY = 1e-100  # stands in for a pivot of exactly zero


@helper
def _bisect(
    diagonal: np.ndarray, couplings: np.ndarray, bound: float, rank: int, values: np.ndarray
) -> None:
    """Write the eigenvalues from `rank` on. As many lie below a shift as it has negative pivots."""
    ranks = convert(lane_numbers(PANEL), np.float64) + rank
    shifts, step = splat(0.0, PANEL), bound
    for _ in range(_BISECTIONS):
        pivots, below = splat(1.0, PANEL), splat(0.0, PANEL)
        for row in range(len(diagonal)):
            pivots = diagonal[row] - shifts - couplings[row] ** 2 / pivots + _TINY
            below = where(pivots < 0.0, below + 1.0, below)
        step /= 2
        shifts = where(below > ranks, shifts - step, shifts + step)
    store(values, 0, shifts)


@helper
def _twisted_factorization(
    diagonal: np.ndarray,
    couplings: np.ndarray,
    values: np.ndarray,
    pivots: np.ndarray,
    out: np.ndarray,
) -> None:
    """Write the (size, PANEL) unit eigenvectors. `pivots` takes those from above and from below."""
    size, shifts = len(diagonal), load(values, 0, PANEL)
    from_above, from_below = pivots[0], pivots[1]
    pivot = splat(1.0, PANEL)
    for row in range(size):
        pivot = diagonal[row] - shifts - couplings[row] ** 2 / pivot + _TINY
        store(from_above, row * PANEL, pivot)
    twists, least = splat(0.0, PANEL), splat(np.inf, PANEL)
    for row in range(size - 1, -1, -1):
        taken = couplings[row + 1] ** 2 / pivot
        pivot = diagonal[row] - shifts - taken + _TINY
        store(from_below, row * PANEL, pivot)
        gap = load(from_above, row * PANEL, PANEL) - taken
        gap = maximum(gap, 0.0 - gap)
        twists, least = where(gap <= least, row, twists), minimum(gap, least)
    entry, squares = splat(0.0, PANEL), splat(0.0, PANEL)
    for row in range(size - 1, -1, -1):
        entry = entry * (-couplings[row + 1] / load(from_above, row * PANEL, PANEL))
        entry = where(twists == row, 1.0, entry)
        store(out, row * PANEL, entry)
    for row in range(size):
        entry = entry * (-couplings[row] / load(from_below, row * PANEL, PANEL))
        entry = where(twists < row, entry, load(out, row * PANEL, PANEL))
        squares = squares + entry * entry
        store(out, row * PANEL, entry)
    scales = 1.0 / sqrt(squares)
    for row in range(size):
        store(out, row * PANEL, load(out, row * PANEL, PANEL) * scales)


@kernel
def _solve_panels(
    diagonal: np.ndarray,
    couplings: np.ndarray,
    bound: float,
    values: np.ndarray,
    pivots: np.ndarray,
    panels: np.ndarray,
    start: int,
    stop: int,
) -> None:
    for panel in range(start, stop):
        _bisect(diagonal, couplings, bound, panel * PANEL, values[panel])
        _twisted_factorization(diagonal, couplings, values[panel], pivots, panels[panel])


def new_panels(size: int, count: int) -> np.ndarray:
    """Zeros for `count` vectors: (panels, size, PANEL)."""
    return aligned_zeros(-(-count // PANEL) * size * PANEL, float).reshape(-1, size, PANEL)


def lowest_pairs(
    diagonal: np.ndarray, couplings: np.ndarray, bound: float, k: int
) -> tuple[np.ndarray, np.ndarray]:
    """The `k` lowest eigenvalues, and their vectors in `new_panels`, by twisted factorization.

    `couplings` is the off-diagonal between two zeros, and no eigenvalue is beyond ±`bound`. The
    vectors are orthogonal only if the values lie apart.
    """
    panels, pivots = new_panels(len(diagonal), k), new_panels(len(diagonal), 2 * PANEL)
    values = np.empty((len(panels), PANEL))
    solve = partial(_solve_panels, diagonal, couplings, bound, values, pivots, panels)
    map_ranges(solve, len(panels), 15 * panels.size)
    return values.ravel()[:k], panels
