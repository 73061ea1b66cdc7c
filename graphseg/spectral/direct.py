"""The lowest eigenpairs of a sparse, symmetric matrix with no negative eigenvalue.

Small matrices are solved densely. Large ones use Lanczos on the shifted inverse. One run can
miss copies of a repeated eigenvalue, as a regular grid has, so the result is checked against the
number of eigenvalues that a factorization counts, and further runs find what is missing.
A run stalls on a cluster of eigenvalues far from the shift, as a hub or a long path makes. The
shift then moves up to just below the cluster, where the inverse spreads it out.

These stand in for SciPy's solvers since they were timed, in `benchmarks/test_graphs.py`.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import scipy.linalg
from scipy.sparse import csr_array
from scipy.sparse.linalg import SuperLU

from ...kernels.runtime.jit import aligned_zeros
from ...kernels.runtime.pool import split
from ...kernels.spectral.householder import reflect_back, tridiagonalize
from ...kernels.spectral.lanczos import LANES, LdlFactor, lanczos_steps
from ...kernels.spectral.tridiagonal import PANEL, lowest_pairs
from .eigenpairs import Eigenpairs, Matrix, check_eigenpairs, matrix_scale
from .factorization import count_below, factorize, find_hubs, ldl_factor, order_hubs_last

# Tolerances are relative to the largest diagonal entry.
_FIRST_SHIFT = -1e-4
_LANCZOS_TOLERANCE = 1e-10
_SAME_VALUE, _MIN_GAP = 1e-8, 1e-6
_STEPS_BETWEEN_CHECKS = 16
_MIN_STEPS, _PATIENCE = 96, 32  # a run stalls after so many steps, and so many with no new pair
_SHIFT_GAIN = 1000  # how many times nearer to a cluster one move takes the shift
_MIN_MARGIN = 1e-8  # any nearer, and the solves' rounding would show in the residuals
_MIN_INVERSE_RATIO = 1e-5  # to the greatest, whose rounding swamps any less; those wait for a rerun
_MAX_RUNS_PER_PAIR = 16
_MAX_CACHED_ROWS = 400  # a larger dense matrix needs LAPACK, which works in blocks


def _tridiagonal_pairs(diagonal: np.ndarray, couplings: np.ndarray, k: int) -> Eigenpairs:
    """`lowest_pairs`, with orthogonal vectors even where the values lie together."""
    bound = abs(diagonal).max() + 2 * abs(couplings).max()
    values, panels = lowest_pairs(diagonal, couplings, bound, k)
    if not (values[1:] - values[:-1] > _MIN_GAP * bound).all():
        values, vectors = scipy.linalg.eigh_tridiagonal(diagonal, couplings[1:-1])
        for first, panel in zip(range(0, k, PANEL), panels, strict=True):
            own = vectors[:, first : first + PANEL]
            panel[:, : own.shape[1]] = own
    return values[:k], panels


def _dense_pairs(matrix: np.ndarray, k: int) -> Eigenpairs:
    """The k lowest eigenpairs by way of a tridiagonal matrix, of which only k vectors are found."""
    scale = matrix_scale(matrix)
    scaled = matrix if scale == 1 else matrix / scale
    if len(matrix) <= _MAX_CACHED_ROWS:
        reflectors, diagonal, couplings = tridiagonalize(scaled)
        values, panels = _tridiagonal_pairs(diagonal, couplings, k)
        reflect_back(reflectors, panels)
        return values * scale, np.concatenate(panels, axis=1)[:, :k]
    reflectors, diagonal, off_diagonal, scales, _ = scipy.linalg.lapack.dsytrd(
        scaled.T, lower=1, lwork=16 * len(matrix)
    )
    values, panels = _tridiagonal_pairs(diagonal, np.pad(off_diagonal, 1), k)
    vectors = np.concatenate(panels, axis=1)[:, :k]
    vectors[1:] = scipy.linalg.lapack.dormqr(
        "L", "N", reflectors[1:, :-1], scales, vectors[1:], 64 * (k + 65)
    )[0]
    return values * scale, vectors


class _Run(NamedTuple):
    """What one run of Lanczos found. Its values are distances above the shift."""

    values: np.ndarray
    rows: np.ndarray
    stalled_at: float | None  # if it gave up, the lowest Ritz value that had not converged


def _lanczos(
    factor: LdlFactor, known: np.ndarray, wanted: int, may_stall: bool, rng: np.random.Generator
) -> _Run:
    """Up to `wanted` of the lowest eigenpairs above the shift, as rows orthogonal to `known`."""
    first, size = known.shape
    vector = rng.standard_normal(size)
    for _ in range(2):
        vector -= (known @ vector) @ known
    rows, terms = np.vstack([known, vector / np.linalg.norm(vector)]), np.empty((2, 0))
    at, stop = first, first + 2 * wanted + _STEPS_BETWEEN_CHECKS
    most_converged, deadline = 0, max(stop + _PATIENCE, first + _MIN_STEPS)
    while True:
        if stop >= len(rows):
            count = stop + stop // 4 + 1
            columns = -(-size // LANES) * LANES
            old = rows[: at + 1, :size]
            rows = aligned_zeros(count * columns, float).reshape(count, columns)
            rows[: at + 1, :size], terms = old, np.pad(terms, ((0, 0), (0, count - terms.shape[1])))
        at = _advance_to(factor, rows, terms, at, stop)
        values, rotation = scipy.linalg.eigh_tridiagonal(
            terms[0, first:at], terms[1, first : at - 1]
        )
        values, rotation = values[-wanted:], rotation[:, -wanted:]
        is_above = values > _MIN_INVERSE_RATIO * values[-1]
        values, rotation = values[is_above], rotation[:, is_above]
        is_converged = terms[1, at - 1] * abs(rotation[-1]) <= _LANCZOS_TOLERANCE * values
        if is_converged.all():
            return _Run(1 / values, rotation.T @ rows[first:at, :size], None)
        if (converged := int(is_converged.sum())) > most_converged:
            most_converged, deadline = converged, max(deadline, at + _PATIENCE)
        if may_stall and at >= deadline:
            found = rotation[:, is_converged].T @ rows[first:at, :size]
            return _Run(1 / values[is_converged], found, 1 / values[~is_converged].max())
        stop += _STEPS_BETWEEN_CHECKS


def _advance_to(
    factor: LdlFactor, rows: np.ndarray, terms: np.ndarray, start: int, stop: int
) -> int:
    """Take Lanczos steps in interruptible pieces, and return the last row written."""
    for begin, end in split(stop - start, (stop - start) * (2 * len(factor.values) + rows.size)):
        reached = lanczos_steps(factor, rows, terms, start + begin, start + end)
        if terms[1, reached - 1] == 0:
            break
    return reached


def _nearer_shift(
    factorize_at: Callable[[float], SuperLU],
    shift: float,
    target: float,
    known: np.ndarray,
    scale: float,
) -> tuple[float, SuperLU] | None:
    """A shift much nearer to `target`, with only `known` eigenvalues below it, and its factors."""
    margin = max((target - shift) / _SHIFT_GAIN, _MIN_MARGIN * scale)
    while margin < (target - shift) / 2:
        factors = factorize_at(target - margin)
        if count_below(factors) <= np.count_nonzero(known < target - margin):
            return target - margin, factors
        margin *= 8
    return None


def _shift_invert_pairs(matrix: csr_array, k: int, scale: float, is_ordered: bool) -> Eigenpairs:
    """The k lowest eigenpairs by shift-invert Lanczos, checked by Sylvester's law of inertia."""
    factorize_at = partial(factorize, matrix, is_ordered=is_ordered)
    shift, rng = _FIRST_SHIFT * scale, np.random.default_rng(0)
    factors = factorize_at(shift)
    factor, places = ldl_factor(factors), factors.perm_c
    values, rows = np.empty(0), np.empty((0, matrix.shape[0]))
    missing, may_stall = k, True
    for _ in range(_MAX_RUNS_PER_PAIR * k):
        run = _lanczos(factor, rows, missing, may_stall, rng)
        values = np.concatenate([values, run.values + shift])
        lowest = values.argsort(stable=True)[:k]
        values, rows = values[lowest], np.vstack([rows, run.rows])[lowest]
        missing, may_stall = k - len(values), True
        if missing == 0:
            bound = values[-1] - _SAME_VALUE * scale
            missing = min(count_below(factorize_at(bound)) - int((values < bound).sum()), k)
            if missing <= 0:
                return values, rows.T[places]
        if run.stalled_at is None:
            continue
        if nearer := _nearer_shift(factorize_at, shift, shift + run.stalled_at, values, scale):
            shift, factors = nearer
            rows = rows[:, places][:, factors.perm_c.argsort()]
            factor, places = ldl_factor(factors), factors.perm_c
        else:
            may_stall = False
    raise np.linalg.LinAlgError(f"the {k} lowest eigenpairs could not all be found")


def _sparse_pairs(matrix: csr_array, k: int, scale: float) -> Eigenpairs:
    """`_shift_invert_pairs`, with any hubs eliminated last."""
    is_hub = find_hubs(matrix)
    if not is_hub.any():
        return _shift_invert_pairs(matrix, k, scale, is_ordered=False)
    order = order_hubs_last(matrix, is_hub, _FIRST_SHIFT * scale)
    values, vectors = _shift_invert_pairs(matrix[order][:, order], k, scale, is_ordered=True)
    return values, vectors[order.argsort()]


def dense_limit(k: int) -> int:
    """Below this size, a dense solve is the faster."""
    return 300 + 2 * k


def direct_eigenpairs(matrix: Matrix, k: int) -> Eigenpairs:
    """The `k` lowest eigenpairs of a dense or sparse matrix, after `check_eigenpairs`."""
    if matrix.shape[0] < dense_limit(k):
        values, vectors = _dense_pairs(
            matrix if isinstance(matrix, np.ndarray) else matrix.toarray(), k
        )
    else:
        values, vectors = _sparse_pairs(csr_array(matrix), k, matrix_scale(matrix))
    return check_eigenpairs(matrix, values, vectors)
