"""Sparse L·D·Lᵀ factorizations of a symmetric matrix, less multiples of the identity."""

import math

import numpy as np
import scipy.sparse.linalg
from scipy.sparse import csr_array
from scipy.sparse.linalg import SuperLU

from ...kernels.spectral.lanczos import LdlFactor

_HUB_RATIO = 10


def diagonal_matrix(values: np.ndarray) -> csr_array:
    """SciPy's `diags_array`, less its conversions, which take as long as a small factorization."""
    nodes = np.arange(len(values) + 1, dtype=np.int32)
    return csr_array((values, nodes[:-1], nodes), (len(values),) * 2)


def find_hubs(matrix: csr_array) -> np.ndarray:
    """Which rows have far more entries than the mean, and than the root of the number of rows."""
    size = matrix.shape[0]
    return np.diff(matrix.indptr) > _HUB_RATIO * max(math.sqrt(size), matrix.nnz / size)


def factorize(matrix: csr_array, shift: float, is_ordered: bool = False) -> SuperLU:
    """The sparse LU factors of `matrix − shift·I`, in minimum degree order unless it `is_ordered`.

    Pivots stay on the diagonal: that keeps the factors sparse, and their signs meaningful.
    """
    shifted = (matrix - diagonal_matrix(np.full(matrix.shape[0], shift))).T  # rows serve as columns
    ordering = "NATURAL" if is_ordered else "MMD_AT_PLUS_A"
    return scipy.sparse.linalg.splu(
        shifted, ordering, diag_pivot_thresh=0, options={"SymmetricMode": True}
    )


def order_hubs_last(matrix: csr_array, is_hub: np.ndarray, shift: float) -> np.ndarray:
    """An order of elimination: the other rows by minimum degree, and then the hubs.

    The search for the minimum degree takes time quadratic in a hub's. SciPy gives its order only
    with a factorization, so `shift` must lie below the eigenvalues.
    """
    others = np.flatnonzero(~is_hub)
    places = factorize(matrix[others][:, others], shift).perm_c
    return np.concatenate([others[places.argsort()], np.flatnonzero(is_hub)])


def count_below(factors: SuperLU) -> int:
    """How many eigenvalues lie below the factors' shift, by Sylvester's law of inertia."""
    return int(np.count_nonzero(factors.U.diagonal() < 0))


def ldl_factor(factors: SuperLU) -> LdlFactor:
    """The factors as the kernels take them. Row i of the matrix is their row `perm_c[i]`."""
    lower = factors.L
    below = lower.indices != np.arange(lower.shape[0]).repeat(np.diff(lower.indptr))
    starts = lower.indptr - np.arange(len(lower.indptr))
    return LdlFactor(starts, lower.indices[below], lower.data[below], factors.U.diagonal())
