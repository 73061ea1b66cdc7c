"""The functions of the viewing direction that a node's coefficients multiply, and their fitting.

All nodes share them, so they can be learned, as in NeX [1]: nine functions that suit a scene's
lights and materials do the work of many more spherical harmonics.

References
----------
[1] Wizadwongsa, Phongthawee, Yenphraphai and Suwajanakorn, "NeX: Real-time View Synthesis with
Neural Basis Expansion", CVPR 2021.
"""

import numpy as np
from scipy.ndimage import convolve1d

from ....kernels.voxel.spec import BASIS_SHAPE, BASIS_SIDE, VIEW_LANES

_LANES = list(VIEW_LANES)
_Z, _Y, _X = np.meshgrid(*[np.linspace(-1, 1, BASIS_SIDE)] * 3, indexing="ij")
_SMOOTHING = np.array([0.22, 0.56, 0.22], np.float32)  # of the gradient, along each axis
_ONE_MINUS_BETA1, _ONE_MINUS_BETA2 = 0.3, 0.02
_MIN_SQUARE = 0.1  # of the mean, so that directions with few rays take short steps


def linear_basis() -> np.ndarray:
    """Spherical harmonics up to degree 1 for each channel, which a field of format 1 has."""
    terms = np.stack([np.ones_like(_X), _X, _Y, _Z], axis=-1)
    return (terms[..., None, :, None] * np.eye(3, 4)[:, None]).reshape(BASIS_SHAPE)


def with_view_terms(terms: np.ndarray) -> np.ndarray:
    """The basis that has these nine functions in its `VIEW_LANES`."""
    basis = linear_basis().astype(np.float32)
    basis[..., _LANES] = terms
    return basis


def view_terms(basis: np.ndarray) -> np.ndarray:
    """The nine functions of a basis, or of its gradient."""
    return basis.take(_LANES, axis=-1)


def initial_basis() -> np.ndarray:
    """Gray spherical harmonics of degrees 1 and 2, and one of degree 3."""
    x, y, z = _X, _Y, _Z
    terms = x, y, z, 2 * x * y, 2 * y * z, 2 * z * x, x * x - y * y, z * z - (x * x + y * y) / 2
    return with_view_terms(np.stack([*terms, 4 * x * y * z], axis=-1)[..., None, :])


def nearest_entries(basis: np.ndarray, directions: np.ndarray) -> np.ndarray:
    """The (n, 3, 16) entries of the table that are nearest to unit directions."""
    x, y, z = np.rint((directions.T + 1) * (BASIS_SIDE - 1) / 2).astype(int).clip(0, BASIS_SIDE - 1)
    return basis[z, y, x]


def new_moments() -> np.ndarray:
    """The running means of the gradient, of its square, and of 1 for bias correction."""
    return np.zeros((3, *BASIS_SHAPE[:-1], len(_LANES)), np.float32)


def adam_step(
    basis: np.ndarray, gradient: np.ndarray, moments: np.ndarray, rate: float
) -> np.ndarray:
    """The basis after a step of Adam along the smoothed gradient. `moments` changes in place."""
    gradient = view_terms(gradient)
    for axis in range(3):
        gradient = convolve1d(gradient, _SMOOTHING, axis)
    moments[0] += _ONE_MINUS_BETA1 * (gradient - moments[0])
    moments[1] += _ONE_MINUS_BETA2 * (gradient**2 - moments[1])
    moments[2] += _ONE_MINUS_BETA2 * (1 - moments[2])
    squares, basis = moments[1] / moments[2], basis.copy()
    basis[..., _LANES] -= (
        rate * moments[0] / np.sqrt(squares + (_MIN_SQUARE * squares.mean() + 1e-20))
    )
    return basis
