"""PSNR and SSIM of a field's renderings against held-out views."""

from collections.abc import Iterable
from os import PathLike
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.ndimage import minimum_filter

from ..files.ledger.edits import make_room
from .files.views import write_render
from .models.field import Field
from .scene.formats.frames import relative_names
from .scene.views import View

_SSIM_WINDOW = 11


class Score(NamedTuple):
    """The image quality of one rendered view, apart from its masked pixels."""

    name: str  #: the view's
    psnr: float  #: in dB, at most 100; NaN if every pixel is masked
    ssim: float  #: with an 11-pixel Gaussian window; NaN if no window fits among unmasked pixels


def psnr(rendered: np.ndarray, truth: np.ndarray, mask: np.ndarray | None = None) -> float:
    """The peak signal-to-noise ratio in dB, of images from 0 to 1 where `mask` is true.

    It is capped at 100.
    """
    errors = rendered - truth if mask is None else rendered[mask] - truth[mask]
    if not errors.size:
        return np.nan
    return float(-10 * np.log10(max(np.mean(errors**2, dtype=float), 1e-10)))


def _ssim(rendered: np.ndarray, truth: np.ndarray, mask: np.ndarray | None) -> float:
    """The mean structural similarity of the Gaussian windows that hold no masked pixel."""
    from skimage.metrics import structural_similarity

    is_scored = np.ones(truth.shape[:2], bool) if mask is None else mask
    is_center = minimum_filter(is_scored, _SSIM_WINDOW, mode="constant")
    if not is_center.any():
        return np.nan
    options = {"gaussian_weights": True, "sigma": 1.5, "use_sample_covariance": False}
    _, similarity = structural_similarity(
        rendered, truth, data_range=1, channel_axis=-1, full=True, **options
    )
    return float(similarity[is_center].mean(dtype=float))


def mean_score(scores: Iterable[float]) -> float:
    """The mean of the scores that are not NaN, or NaN if there is none."""
    known = [score for score in scores if not np.isnan(score)]
    return float(np.mean(known)) if known else np.nan


def evaluate(
    field: Field,
    views: Iterable[View],
    *,
    output: str | PathLike[str] | None = None,
    workers: int | None = None,
) -> list[Score]:
    """Score the field's rendering of each view against the view's `image`.

    Pixels where a view's `mask` is false are left out.

    Parameters
    ----------
    field : Field
    views : iterable of View
    output : path, optional
        A folder for a PNG of each view, upright: its image, and the rendering to the right.
        One that was edited is kept, and raises `FileExistsError`.
    workers : int, optional

    Returns
    -------
    list of Score
        One for each view, in order.

    Raises
    ------
    FileExistsError
        If a picture in `output` was edited.

    Examples
    --------
    >>> from smalti import nerf
    >>> scene = nerf.generated_scene(views=16, size=32)
    >>> field = nerf.fit(scene, steps=20)
    >>> [score.name for score in nerf.evaluate(field, scene.test)]
    ['generated view 0', 'generated view 8']
    """
    scores, views = [], list(views)
    names = [f"{name.removesuffix('.png')}.png" for name in relative_names(views)]
    if output is not None:
        make_room(Path(output), [Path(output, name) for name in names])
    for view, name in zip(views, names, strict=True):
        rendered, truth = field.render(view.camera, workers=workers), view.image
        decibels = psnr(rendered, truth, view.mask)
        scores.append(Score(view.name, decibels, _ssim(rendered, truth, view.mask)))
        if output is not None:
            both = np.hstack([np.rot90(image, view.turns) for image in (truth, rendered)])
            write_render(Path(output, name), both)
    return scores
