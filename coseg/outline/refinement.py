"""Refines upsampled scores at full size, along their outline."""

from typing import NamedTuple

import numpy as np

from ...core.arrays import as_readonly_contiguous
from .backdrop import fit_backdrop
from .colors import refine_by_color
from .keying import choose_silhouettes, key_trimap
from .matting import estimate_matte
from .shapes import band_trimap, sides_of

_CLASSIC_COVER, _DEEP_COVER = 0.1, 0.6
_MIN_TRANSPARENT = 0.8  # the share of the background, in a picture that was already cut out


class Outline(NamedTuple):
    """Float32 scores, whose mask is those above 0.5; and the trimap for `soft_cutout`."""

    scores: np.ndarray
    trimap: np.ndarray


def min_cover_for(*, is_classic: bool, is_steered: bool) -> float:
    """How much of a silhouette on a plain backdrop the scores must cover to stand for all of it.

    Classic features miss whole parts of an object. Examples may well mean only a part.
    """
    return 1.0 if is_steered else _CLASSIC_COVER if is_classic else _DEEP_COVER


def trimap_around(mask: np.ndarray, inside: np.ndarray | None, workers: int) -> np.ndarray:
    """The trimap of a mask in a photograph: 3 pixels each way at 400 a side, and 12 at 4,000."""
    radius = max(round(3 * (max(mask.shape) / 400) ** 0.6), 1)
    return band_trimap(sides_of(mask, inside), radius, radius, workers)


def refine(
    rgb: np.ndarray, scores: np.ndarray, inside: np.ndarray | None, min_cover: float, workers: int
) -> Outline:
    """Recover an object's thin parts, close its false holes, and put its outline on its edges.

    Parameters
    ----------
    rgb : (height, width, 3) uint8
    scores : (height, width) float32
        From 0 to 1, and 0 where the picture is transparent.
    inside : (height, width) bool, or None
        Where the picture is not transparent.
    min_cover : float
        From `min_cover_for`.
    workers : int

    Returns
    -------
    Outline
        Along the outline, the scores are the object's alpha. An empty or full mask is unchanged.
    """
    if rgb.shape != (*scores.shape, 3):
        raise ValueError(f"scores has shape {scores.shape}; give it the picture's, {rgb.shape[:2]}")
    rgb, scores = as_readonly_contiguous(rgb, np.uint8), np.asarray(scores, np.float32)
    rough = scores > 0.5
    if rough.all() or not rough.any():
        return Outline(scores, rough * np.uint8(255))
    behind = ~rough if inside is None else inside & ~rough
    trimap: np.ndarray | None = None
    if inside is not None and behind.sum() <= (1 - _MIN_TRANSPARENT) * (~rough).sum():
        mask = choose_silhouettes(inside, rough, max(min_cover, _DEEP_COVER), workers)
        trimap = trimap_around(mask, inside, workers)
    elif backdrop := fit_backdrop(rgb, behind):
        trimap = key_trimap(rgb, backdrop, rough, inside, min_cover, workers)
    if trimap is None:
        scores = refine_by_color(rgb, scores, inside, workers)
        trimap = trimap_around(scores > 0.5, inside, workers)
        band = np.flatnonzero((trimap > 0) & (trimap < 255))
        scores.put(band, estimate_matte(rgb, trimap, workers)[0].take(band) / np.float32(255))
    else:
        scores = estimate_matte(rgb, trimap, workers)[0] / np.float32(255)
    if inside is not None:
        scores *= inside
    return Outline(scores, trimap)
