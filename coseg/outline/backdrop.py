"""Recognizes a plain backdrop, and fits its color as a smooth function of position."""

from typing import NamedTuple

import numpy as np
from numpy.polynomial.legendre import legvander

_GRID = 48  # samples along each side
_MIN_SAMPLES = 64
_DEGREES = (0, 2, 4)
_ROUNDS = 4
_MIN_TOLERANCE = 5.0  # 8-bit levels, which rounding and banding stay within
_MAX_TOLERANCE = 40.0
_SPREAD = 2.7  # the 99.9th percentile of Gaussian color noise's length, over its median
_MAX_TEXTURE = 2.5  # the median error that is left when noise has been averaged out
_MIN_SHARE, _MIN_RIM_SHARE = 0.65, 0.8


class Backdrop(NamedTuple):
    """A polynomial color, as `compare_with_backdrop` takes it, and how far pixels stray from it."""

    by_row: np.ndarray
    by_column: np.ndarray
    tolerance: float


def _legendre(size: int, degree: int) -> np.ndarray:
    return legvander(np.linspace(-1, 1, size), degree)


def _median(values: np.ndarray) -> float:
    """The upper median, which takes a fifth of the time of NumPy's."""
    return float(np.partition(values, len(values) // 2)[len(values) // 2])


def _lengths(rows: np.ndarray) -> np.ndarray:
    return np.sqrt(np.einsum("ij,ij->i", rows, rows))


def _robust_fit(
    terms: np.ndarray, colors: np.ndarray, errors: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Least squares on the samples with small `errors`, in rounds; and the errors left."""
    ridge = np.diag(np.arange(terms.shape[1]) > 0) * 1e-2  # tames it behind the object
    for _ in range(_ROUNDS):
        kept = terms.T * (errors <= max(_SPREAD * _median(errors), _MIN_TOLERANCE))
        coefficients = np.linalg.solve(kept @ terms + ridge, kept @ colors)
        errors = _lengths(colors - (terms @ coefficients).clip(0, 255))
    return coefficients, errors


def fit_backdrop(rgb: np.ndarray, is_behind: np.ndarray) -> Backdrop | None:
    """The backdrop of an 8-bit picture, if most of the pixels that are `is_behind` are plain.

    Plain means a polynomial of at most the fourth degree, plus noise. It has to reach the frame.
    """
    height, width = is_behind.shape
    lines = [np.unique(np.linspace(0, side - 1, _GRID).astype(int)) for side in (height, width)]
    rows, columns = np.nonzero(is_behind[np.ix_(*lines)])
    rows, columns = lines[0][rows], lines[1][columns]
    is_rim = np.isin(rows, (0, height - 1)) | np.isin(columns, (0, width - 1))
    if len(rows) < _MIN_SAMPLES or not is_rim.any():
        return None
    colors = rgb[rows, columns].astype(float)
    errors = _lengths(colors - np.median(colors[is_rim], axis=0))
    best = np.inf
    for degree in _DEGREES:
        down, across = _legendre(height, degree), _legendre(width, degree)
        i, j = np.nonzero(np.add.outer(range(degree + 1), range(degree + 1)) <= degree)
        terms = down[rows][:, i] * across[columns][:, j]
        coefficients, errors = _robust_fit(terms, colors, errors)
        if (typical := _median(errors) + 0.5) < 0.9 * best:  # a higher degree has to earn it
            best, left, fitted = typical, errors, terms @ coefficients
            table = np.zeros((degree + 1, 3, degree + 1))
            table[i, :, j] = coefficients
            factors = np.tensordot(down, table, 1), across.T
    tolerance = max(_SPREAD * _median(left), _MIN_TOLERANCE)
    fits = left <= tolerance
    if (
        tolerance > _MAX_TOLERANCE
        or fits.mean() < _MIN_SHARE
        or fits[is_rim].mean() < _MIN_RIM_SHARE
    ):
        return None
    steps = np.arange(-4, 5, 2)
    around = rgb.reshape(-1, 3).take(
        (rows[fits] + steps[:, None, None]).clip(0, height - 1) * width
        + (columns[fits] + steps[:, None]).clip(0, width - 1),
        axis=0,
    )
    means = around.sum(axis=(0, 1), dtype=np.uint16) / len(steps) ** 2
    if _median(_lengths(means - fitted[fits].clip(0, 255))) > _MAX_TEXTURE + 0.05 * tolerance:
        return None
    by_row, by_column = (np.ascontiguousarray(factor, np.float32) for factor in factors)
    return Backdrop(by_row, by_column, tolerance)
