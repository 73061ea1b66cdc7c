"""Moves an outline in a photograph by the colors on its two sides, and closes false holes."""

import numpy as np
import scipy.ndimage

from ...core.arrays import as_readonly_contiguous
from ...kernels.matting.bands import outline_depths
from ...kernels.matting.histograms import N_BINS, color_bins, weigh_by_color
from .shapes import Pieces, enlarged, grown, sides_of

_SMALL_SIDE = 512  # the histograms and the band come from at most so many pixels a side
_UNSEEN = 1e-4  # the share of a cell that every color is given on both sides
_SEEN, _SEEN_ODDS = 2e-3, 0.3  # a background's color has this share, and these odds, at least
_CLOSED = 0.75  # the score in a hole that was closed
_CELL, _BAND = 1 / 12, 1 / 30  # of the longer side: the histograms' grid, and the outline's reach
_MAX_HOLE = 0.03  # the largest share of the object that a false hole may have


def _local_histograms(places: np.ndarray, sides: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """(2, *shape): counts of the background's and the object's pixels, spread to nearby cells."""
    size = int(np.prod(shape))
    counts = np.bincount((sides * np.intp(size) + places).ravel(), minlength=3 * size)
    counts = counts[: 2 * size].reshape(2, *shape).astype(np.float32)
    return scipy.ndimage.gaussian_filter(counts, 1, radius=2, axes=(1, 2))


def _small_holes(sides: np.ndarray) -> np.ndarray:
    """The pieces of background that do not reach the frame, and are small beside the object."""
    gaps = Pieces(sides == 0, 1)
    is_small = gaps.areas < _MAX_HOLE * np.count_nonzero(sides == 1)
    return gaps.where(is_small & gaps.enclosed())


def refine_by_color(
    rgb: np.ndarray, scores: np.ndarray, inside: np.ndarray | None, workers: int
) -> np.ndarray:
    """The `scores` of an 8-bit picture's pixels, revised near their outline and in small holes.

    A hole is closed unless the background around the object has its colors.
    """
    stride = -(-max(scores.shape) // _SMALL_SIDE)
    small = np.s_[::stride, ::stride]
    mask = scores[small] > 0.5
    sides, side = sides_of(mask, None if inside is None else inside[small]), max(mask.shape)
    limit = max(round(side * _BAND), 1)
    depths, in_hole = outline_depths(sides, limit, 1), _small_holes(sides)
    # Lost limbs lie just outside the outline, and must not pass for the background's colors.
    sides[in_hole | (~mask & (depths <= limit // 2))] = 2

    bins, cell = color_bins(as_readonly_contiguous(rgb[small])), max(round(side * _CELL), 4)
    is_used = np.bincount(bins.ravel(), minlength=N_BINS) > 0
    slots = is_used.cumsum() * is_used  # colors that the small copy lacks share the empty slot 0
    rows, columns = (np.arange(length) // cell for length in mask.shape)
    shape = rows[-1] + 1, columns[-1] + 1, slots.max() + 1
    places = (rows[:, None] * shape[1] + columns) * shape[2] + slots[bins]
    back, fore = _local_histograms(places, sides, shape) + np.float32(_UNSEEN * cell**2)
    favors = np.ascontiguousarray(fore / (fore + back), np.float32)
    band, model = (depths <= limit, stride), (favors, slots, cell * stride)
    scores = weigh_by_color(rgb, scores, band, model, workers)

    if in_hole.any():
        holes = Pieces(in_hole, 1)
        is_seen = back.take(places) > np.maximum(_SEEN_ODDS * fore.take(places), _SEEN * cell**2)
        closed = holes.where(2 * holes.count(is_seen) < holes.areas)
        closed |= mask & grown(closed, 2, 1)  # their rims, which the blur has lowered
        np.maximum(scores, _CLOSED, out=scores, where=enlarged(closed, stride, scores.shape))
    return scores
