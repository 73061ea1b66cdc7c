"""GIST descriptors of whole scenes."""

import functools

import numpy as np
import scipy.fft
from PIL import Image

from smalti.graphseg.arguments import Array, like
from smalti.graphseg.coseg.dictionary import grey_of
from smalti.graphseg.display import as_rgb

_SIDE, _MARGIN = 64, 8
_SCALES, _ORIENTATIONS, _GRID = 4, 8, 4


@functools.cache
def _filters() -> tuple[np.ndarray, np.ndarray]:
    """In the frequency domain: a wide blur, and one-sided band-pass filters an octave apart."""
    fy, fx = np.meshgrid(*[np.fft.fftfreq(_SIDE + 2 * _MARGIN)] * 2, indexing="ij")
    radius, angle = np.hypot(fx, fy), np.arctan2(fy, fx)
    centres = 0.3 / 2 ** np.arange(_SCALES)[:, None, None, None]
    turns = (angle - np.arange(_ORIENTATIONS)[:, None, None] * np.pi / _ORIENTATIONS + np.pi) % (
        2 * np.pi
    ) - np.pi
    bank = np.exp(-3.5 * (radius / centres - 1) ** 2 - 2 * np.pi * turns**2) * (radius > 0)
    blur = 2 ** -((radius * _SIDE / 4) ** 2)
    return blur.astype(np.float32), bank.reshape(-1, *radius.shape).astype(np.float32)


def gist(image: Array) -> Array:
    """512 float32 numbers: the energy at 4 scales and 8 orientations, on a 4×4 grid.

    The image is first made grey and 64×64, and its local contrast is evened out.
    """
    small = Image.fromarray(grey_of(as_rgb(image))).resize(
        (_SIDE, _SIDE), Image.Resampling.BILINEAR
    )
    blur, bank = _filters()

    def blurred(values: np.ndarray) -> np.ndarray:
        return scipy.fft.ifft2(scipy.fft.fft2(values) * blur).real

    detail = np.pad(np.log1p(np.asarray(small)), _MARGIN, "symmetric")
    detail -= blurred(detail)
    detail /= 0.2 + np.sqrt(abs(blurred(detail**2)))
    energy = abs(
        scipy.fft.ifft2(scipy.fft.fft2(detail) * bank)[:, _MARGIN:-_MARGIN, _MARGIN:-_MARGIN]
    )
    pool = np.eye(_GRID, dtype=np.float32).repeat(_SIDE // _GRID, axis=1) * (_GRID / _SIDE)
    return like((pool @ energy @ pool.T).ravel(), image)
