"""Inpaints thin streaks of outliers, such as a saturated column, in a photograph.

Left in, a streak would cut every object that it crosses in two. A wider patch stays, and becomes a
region of its own.
"""

import math

import numpy as np

from ...core.arrays import namespace
from ...core.devices import asnumpy
from ...core.typing import Array
from ..raster import clip_bounds

_WIDTHS_PER_SIDE = 96  # so that a straight streak of 1% of the picture counts as thin


def widest_streak(shape: tuple[int, ...]) -> int:
    return math.ceil(max(shape) / _WIDTHS_PER_SIDE)


def _nearest_inliers(
    is_outlier: np.ndarray, is_inlier: np.ndarray, widest: int
) -> tuple[np.ndarray, np.ndarray]:
    """The flat indices of the outliers in a short run along either axis, and of their fillings."""
    (height, width), pixels = is_outlier.shape, np.flatnonzero(is_outlier)
    sources, distances = pixels.copy(), np.full(len(pixels), widest + 1)
    for places, size, stride in zip(
        np.divmod(pixels, width), (height, width), (width, 1), strict=True
    ):
        ends = []
        for sign in (-1, 1):
            reach, going = np.ones(len(pixels), int), np.arange(len(pixels))
            for step in range(sign, sign * (widest + 1), sign):
                going = going[(places[going] + step >= 0) & (places[going] + step < size)]
                going = going[is_outlier.flat[pixels[going] + step * stride]]
                reach[going] += 1
            ends.append(sign * reach)
        is_thin = ends[1] - ends[0] - 1 <= widest
        for end in ends:
            own = np.flatnonzero(is_thin & (places + end >= 0) & (places + end < size))
            own = own[is_inlier.flat[pixels[own] + end[own] * stride]]
            own = own[abs(end[own]) < distances[own]]
            sources[own], distances[own] = pixels[own] + end[own] * stride, abs(end[own])
    return pixels, sources


def inpaint_streaks(
    picture: Array, ranges: np.ndarray, mask: np.ndarray, widest: int | None = None
) -> Array:
    """A copy of a (height, width, channels) picture on either device, with its streaks filled."""
    is_beyond = False
    for channel, (low, high) in enumerate(clip_bounds(ranges, lab=False).tolist()):
        is_beyond = (picture[..., channel] < low) | (picture[..., channel] > high) | is_beyond
    is_outlier, inside = asnumpy(is_beyond), mask[0] != 0 if mask.size else True
    widest = widest or widest_streak(picture.shape[:2])
    indices = _nearest_inliers(is_outlier & inside, ~is_outlier & inside, widest)
    targets, sources = map(namespace(picture).asarray, indices)
    filled = picture.reshape(-1, picture.shape[2]).copy()
    filled[targets] = filled[sources]
    return filled.reshape(picture.shape)
