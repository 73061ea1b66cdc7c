"""The lowest eigenpairs of a sparse, symmetric matrix with no negative eigenvalue.

Small matrices are solved densely. Large ones use Lanczos on the shifted inverse. One run can
miss copies of a repeated eigenvalue, as a regular grid has, so the result is checked against the
number of eigenvalues that a factorisation counts, and further runs find what is missing.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.linalg
import scipy.sparse
import scipy.sparse.linalg

Pairs = tuple[np.ndarray, np.ndarray]  # rising values, and vectors as columns

# Tolerances are relative to the largest diagonal entry.
_SHIFT = 1e-4
_RESIDUAL_SOUGHT, _RESIDUAL_ALLOWED = 1e-10, 1e-7
_SAME_VALUE = 1e-8
_STEPS_BETWEEN_CHECKS = 12


def _factorise(matrix: Any, shift: float) -> Any:
    """Pivots stay on the diagonal: that keeps the factors sparse, and their signs meaningful."""
    shifted = (matrix + shift * scipy.sparse.eye_array(matrix.shape[0])).tocsc()
    return scipy.sparse.linalg.splu(
        shifted, "MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True}
    )


def _lanczos(
    solve: Callable[[np.ndarray], np.ndarray], known: np.ndarray, wanted: int, rng: Any
) -> Pairs:
    """Up to `wanted` of the greatest eigenpairs of `solve`, as rows orthogonal to `known`."""
    first, size = known.shape
    rows = np.empty((min(first + 3 * wanted + 40, size + 1), size))
    rows[:first] = known
    vector = rng.standard_normal(size)
    for _ in range(2):
        vector -= (known @ vector) @ known
    rows[first] = vector / np.linalg.norm(vector)
    diagonal: list[float] = []
    off_diagonal: list[float] = []
    while True:
        at = first + len(diagonal)
        vector = solve(rows[at])
        reach = np.linalg.norm(vector)
        diagonal.append(vector @ rows[at])
        vector -= diagonal[-1] * rows[at]
        if off_diagonal:
            vector -= off_diagonal[-1] * rows[at - 1]
        for _ in range(2):
            before = np.linalg.norm(vector)
            vector -= (rows[: at + 1] @ vector) @ rows[: at + 1]
            length = float(np.linalg.norm(vector))
            if length > 0.5 * before:
                break
        is_exhausted = at + 1 == size or length <= 1e-13 * reach
        steps = len(diagonal)
        if is_exhausted or (steps >= 2 * wanted and steps % _STEPS_BETWEEN_CHECKS == 0):
            values, mixes = scipy.linalg.eigh_tridiagonal(diagonal, off_diagonal)
            values, mixes = values[-wanted:], mixes[:, -wanted:]
            if is_exhausted or np.all(length * abs(mixes[-1]) <= _RESIDUAL_SOUGHT * values):
                return values, mixes.T @ rows[first : at + 1]
        if at + 1 == len(rows):
            rows = np.vstack([rows, np.empty((len(rows) // 2, size))])
        off_diagonal.append(length)
        rows[at + 1] = vector / length


def _sparse_pairs(matrix: Any, k: int, scale: float) -> Pairs:
    solve, rng = _factorise(matrix, _SHIFT * scale).solve, np.random.default_rng(0)
    values, rows, missing = np.empty(0), np.empty((0, matrix.shape[0])), k
    for _ in range(2 * k):
        inverses, found = _lanczos(solve, rows, missing, rng)
        values = np.concatenate([values, 1 / inverses - _SHIFT * scale])
        lowest = values.argsort(stable=True)[:k]
        values, rows = values[lowest], np.vstack([rows, found])[lowest]
        missing = k - len(values)
        if missing == 0:
            bound = values[-1] - _SAME_VALUE * scale
            below = np.count_nonzero(_factorise(matrix, -bound).U.diagonal() < 0)
            missing = min(int(below - np.count_nonzero(values < bound)), k)
            if missing <= 0:
                return values, rows.T
    raise np.linalg.LinAlgError(f"the {k} lowest eigenpairs could not all be found")


def dense_limit(k: int) -> int:
    """Below this size, a dense solve is the faster."""
    return 200 + 2 * k


def lowest_pairs(matrix: Any, k: int) -> Pairs:
    """For a dense or sparse matrix. A vector's largest entry, the first on a tie, is positive."""
    scale = float(matrix.diagonal().max()) or 1.0
    if matrix.shape[0] < dense_limit(k):
        values, vectors = np.linalg.eigh(
            matrix.toarray() if scipy.sparse.issparse(matrix) else matrix
        )
        values, vectors = values[:k], vectors[:, :k]
    else:
        values, vectors = _sparse_pairs(scipy.sparse.csr_array(matrix), k, scale)
    vectors = np.ascontiguousarray(vectors)
    errors = matrix @ vectors - vectors * values
    residual = np.sqrt(np.einsum("ij,ij->j", errors, errors).max())
    if not residual <= _RESIDUAL_ALLOWED * scale:
        raise np.linalg.LinAlgError(
            f"the eigenpairs did not converge: a residual is {residual:.1e}"
        )
    sizes = abs(vectors)
    leading = (sizes >= sizes.max(axis=0) * (1 - 1e-6)).argmax(axis=0)
    return values.clip(0), vectors * np.sign(vectors[leading, np.arange(k)])
