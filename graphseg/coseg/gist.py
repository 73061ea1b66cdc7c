"""GIST descriptors of whole scenes, and the graph that links each image to its likest."""

import functools

import numpy as np
import scipy.fft
from PIL import Image

from smalti.graphseg.arguments import Array, as_numpy, like
from smalti.graphseg.coseg.dictionary import grey_of
from smalti.graphseg.display import as_rgb
from smalti.kernels.options import whole_number

_SIDE, _MARGIN = 64, 8
_SCALES, _ORIENTATIONS, _GRID = 4, 8, 4
_ROWS_AT_ONCE = 512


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


def neighbor_graph(descriptors: Array, n_neighbors: int = 5) -> np.ndarray:
    """Link each of (N, d) descriptors to its nearest others, by Euclidean distance.

    Returns the (E, 2) sorted pairs (i, j), each of them both ways. With few images, all are linked.
    """
    rows = as_numpy(descriptors, "descriptors").astype(float)
    if rows.ndim != 2 or not np.isfinite(rows).all():
        raise ValueError(f"descriptors must be (N, d) finite numbers, not shape {rows.shape}")
    count = min(whole_number(n_neighbors, "n_neighbors", 0), len(rows) - 1)
    if count <= 0:
        return np.empty((0, 2), np.intp)
    half_norms, nearest = np.square(rows).sum(axis=1) / 2, []
    for start in range(0, len(rows), _ROWS_AT_ONCE):
        distances = half_norms - rows[start : start + _ROWS_AT_ONCE] @ rows.T
        np.fill_diagonal(distances[:, start:], np.inf)
        nearest.append(distances.argpartition(count - 1, axis=1)[:, :count].copy())
    pairs = np.column_stack([np.arange(len(rows)).repeat(count), np.concatenate(nearest).ravel()])
    return np.unique(np.vstack([pairs, pairs[:, ::-1]]), axis=0)
