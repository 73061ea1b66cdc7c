"""What the eigensolvers share: their result, its sign convention, and the check of residuals."""

from typing import TypeAlias

import numpy as np
import scipy.sparse

from ...core.arrays import namespace
from ...core.typing import Array

Matrix: TypeAlias = np.ndarray | scipy.sparse.csr_array
Eigenpairs: TypeAlias = tuple[np.ndarray, np.ndarray]  # rising values, and vectors as columns

MAX_RESIDUAL = 1e-7  # of the largest diagonal entry


def flip_signs(vectors: Array) -> Array:
    """The columns, signed so that each one's largest entry, the first on a tie, is positive."""
    xp, sizes = namespace(vectors), abs(vectors)
    leading = (sizes >= sizes.max(axis=-2, keepdims=True) * (1 - 1e-6)).argmax(axis=-2)
    return vectors * xp.sign(xp.take_along_axis(vectors, leading[..., None, :], -2))


def matrix_scale(matrix: Matrix) -> float:
    """What tolerances are relative to: the largest diagonal entry, or 1 if that is 0."""
    return float(abs(matrix.diagonal()).max()) or 1.0


def check_eigenpairs(matrix: Matrix, values: np.ndarray, vectors: np.ndarray) -> Eigenpairs:
    """The eigenpairs, after `flip_signs`. A large residual raises `LinAlgError`."""
    vectors = np.ascontiguousarray(vectors)
    errors = matrix @ vectors - vectors * values
    residual = np.sqrt(np.einsum("ij,ij->j", errors, errors).max())
    if not residual <= MAX_RESIDUAL * matrix_scale(matrix):
        raise np.linalg.LinAlgError(
            f"the eigenpairs did not converge: a residual is {residual:.1e}"
        )
    return values.clip(0), flip_signs(vectors)
