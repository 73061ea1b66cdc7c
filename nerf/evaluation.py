"""PSNR and SSIM of a field's renderings against held-out views."""

from collections.abc import Iterable
from os import PathLike
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..files.writing import write_picture
from .models.field import Field
from .scene.formats.frames import relative_names
from .scene.views import View

_SSIM_WINDOW = 11


class Score(NamedTuple):
    """The image quality of one rendered view."""

    name: str
    psnr: float  #: in dB, at most 100
    ssim: float  #: with an 11-pixel Gaussian window; NaN for an image smaller than that


def psnr(rendered: np.ndarray, truth: np.ndarray) -> float:
    """The peak signal-to-noise ratio in dB, of images from 0 to 1, capped at 100."""
    return float(-10 * np.log10(max(np.mean((rendered - truth) ** 2, dtype=float), 1e-10)))


def _ssim(rendered: np.ndarray, truth: np.ndarray) -> float:
    """The structural similarity, with an 11-pixel Gaussian window."""
    from skimage.metrics import structural_similarity

    if min(truth.shape[:2]) < _SSIM_WINDOW:
        return np.nan
    options = {"gaussian_weights": True, "sigma": 1.5, "use_sample_covariance": False}
    return float(structural_similarity(rendered, truth, data_range=1, channel_axis=-1, **options))


def evaluate(
    field: Field,
    views: Iterable[View],
    *,
    output: str | PathLike[str] | None = None,
    workers: int | None = None,
) -> list[Score]:
    """Score the field's rendering of each view against the view's `image`.

    Parameters
    ----------
    field : Field
    views : iterable of View
    output : path, optional
        A folder for a PNG of each view, upright: its image, and the rendering to the right.
    workers : int, optional

    Returns
    -------
    list of Score
        One for each view, in order.
    """
    scores, views = [], list(views)
    for view, name in zip(views, relative_names(views), strict=True):
        pair = field.render(view.camera, workers=workers), view.image
        scores.append(Score(view.name, psnr(*pair), _ssim(*pair)))
        if output is not None:
            both = np.hstack([np.rot90(image, view.turns) for image in pair[::-1]])
            write_picture(Path(output, f"{name.removesuffix('.png')}.png"), both)
    return scores
