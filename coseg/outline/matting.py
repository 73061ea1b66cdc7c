"""Alpha mattes and cutouts, from trimaps.

A trimap is uint8: 0 on the background, 255 on the object, and gray where alpha is unknown. A
lighter gray leans toward the object.
"""

import numpy as np

from ...core.arrays import as_readonly_contiguous
from ...kernels.matting.sampling import Model, sample_alpha
from ...kernels.matting.smoothing import Smoothing, smooth_alpha
from ...kernels.matting.unmixing import unmix

MODEL = Model(sigma=2.0, reach=16.0, mixing=0.016, lean=9.0)
SMOOTHING = Smoothing(epsilon=0.7, weight=0.75, tolerance=12.0, steps=24)


def estimate_matte(
    rgb: np.ndarray, trimap: np.ndarray, workers: int
) -> tuple[np.ndarray, np.ndarray]:
    """An 8-bit picture's uint8 alpha, and (height, width, 6) guesses at the colors that it mixes.

    Without both known regions there is nothing to mix, and the trimap is rounded.
    """
    if rgb.shape != (*trimap.shape, 3):
        raise ValueError(f"trimap has shape {trimap.shape}; give it the picture's, {rgb.shape[:2]}")
    rgb, trimap = as_readonly_contiguous(rgb, np.uint8), as_readonly_contiguous(trimap, np.uint8)
    spacing = min(max(round(max(trimap.shape) ** 0.5 / 5), 3), 8)
    estimate = sample_alpha(rgb, trimap, spacing, MODEL, workers)
    if estimate is None:
        return (trimap > 127) * np.uint8(255), np.zeros((*trimap.shape, 6), np.uint8)
    alpha = smooth_alpha(rgb, trimap, estimate.alpha, estimate.deviation, SMOOTHING, workers)
    return alpha, estimate.colors


def soft_cutout(
    rgb: np.ndarray, trimap: np.ndarray, opacity: np.ndarray | None, workers: int
) -> np.ndarray:
    """The object as straight RGBA, with the background's color taken out of its edges.

    Its alpha is the matte times the picture's own 8-bit `opacity`.
    """
    rgb = as_readonly_contiguous(rgb, np.uint8)
    cutout = unmix(rgb, *estimate_matte(rgb, trimap, workers), workers)
    if opacity is not None:
        cutout[..., 3] = (np.multiply(cutout[..., 3], opacity, dtype=np.uint16) + 127) // 255
        cutout *= cutout[..., 3:] != 0
    return cutout
