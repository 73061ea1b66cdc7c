"""GIST descriptors of whole scenes."""

import functools
from typing import NamedTuple

import numpy as np
import scipy.fft
from PIL import Image

from ...core.arrays import check_no_gradient
from ...core.devices import asarray_like
from ...core.typing import Array, ArrayLike
from ...files.picture import Picture
from ...graphseg.regions.display import as_rgb
from ...kernels.runtime.blas import single_threaded_blas
from .dictionary import gray_of

_SIDE, _MARGIN = 64, 8
_SCALES, _ORIENTATIONS, _GRID = 4, 8, 4
_FREQUENCIES = np.fft.fftfreq(_SIDE + 2 * _MARGIN)
_MIN_GAIN = 1e-5


class _Band(NamedTuple):
    """A filter, cut to the frequencies that it passes, and the inverse transform of just those."""

    passed: tuple[np.ndarray, ...]
    gains: np.ndarray
    down: np.ndarray
    across: np.ndarray


def _band(gains: np.ndarray) -> _Band:
    """Cut a filter to the rows and columns of frequencies that it passes."""
    rows, columns = (np.flatnonzero(gains.max(axis=axis) > _MIN_GAIN) for axis in (1, 0))
    turns = np.arange(_MARGIN, _MARGIN + _SIDE)[:, None] * _FREQUENCIES
    waves = (np.exp(2j * np.pi * turns) / len(_FREQUENCIES)).astype(np.complex64)
    passed = np.ix_(rows, columns)
    return _Band(passed, gains[passed].astype(np.float32), waves[:, rows], waves[:, columns].T)


@functools.cache
def _filters() -> tuple[np.ndarray, list[_Band]]:
    """In the frequency domain: a wide blur, and a bank of Gabor filters an octave apart."""
    fy, fx = np.meshgrid(_FREQUENCIES, _FREQUENCIES, indexing="ij")
    radius, angle = np.hypot(fx, fy), np.arctan2(fy, fx)
    centers = 0.3 / 2 ** np.arange(_SCALES)[:, None, None, None]
    directions = np.arange(_ORIENTATIONS)[:, None, None] * np.pi / _ORIENTATIONS
    turns = (angle - directions + np.pi) % (2 * np.pi) - np.pi
    bank = np.exp(-3.5 * (radius / centers - 1) ** 2 - 2 * np.pi * turns**2) * (radius > 0)
    blur = 2 ** -((radius * _SIDE / 4) ** 2)
    return blur.astype(np.float32), list(map(_band, bank.reshape(-1, *radius.shape)))


def gist(image: ArrayLike | Picture) -> Array:
    """An image's GIST descriptor: its energy at 4 scales and 8 orientations, on a 4×4 grid.

    The image is first made gray and 64×64, and its local contrast is normalized.

    Returns
    -------
    descriptor : (512,) float32 array

    Raises
    ------
    ValueError
        If `image` has NaN or infinity.

    References
    ----------
    Oliva and Torralba, "Modeling the shape of the scene: a holistic representation of the spatial
    envelope", IJCV 2001.

    Examples
    --------
    >>> import skimage.data, smalti
    >>> smalti.coseg.gist(skimage.data.coffee()).shape
    (512,)
    """
    check_no_gradient(image, "image")
    small = Image.fromarray(gray_of(as_rgb(image))).resize(
        (_SIDE, _SIDE), Image.Resampling.BILINEAR
    )
    blur, bank = _filters()

    def blurred(values: np.ndarray) -> np.ndarray:
        return scipy.fft.ifft2(scipy.fft.fft2(values) * blur).real

    detail = np.pad(np.log1p(np.asarray(small)), _MARGIN, "symmetric")
    detail -= blurred(detail)
    detail /= 0.2 + np.sqrt(abs(blurred(detail**2)))
    spectrum = scipy.fft.fft2(detail)
    with single_threaded_blas():
        energy = np.array(
            [abs(band.down @ (spectrum[band.passed] * band.gains) @ band.across) for band in bank]
        )
    pool = np.eye(_GRID, dtype=np.float32).repeat(_SIDE // _GRID, axis=1) * (_GRID / _SIDE)
    return asarray_like((pool @ energy @ pool.T).ravel(), image)
