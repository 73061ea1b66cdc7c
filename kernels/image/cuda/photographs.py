"""The shortcut through the value-range rule for ordinary photographs.

The whole rule would keep the host busy for longer than a GPU takes to segment the image.
"""

import math
from typing import Any

import numpy as np
from numba import cuda

from ....core.arrays import namespace
from ....core.devices import asnumpy
from ....core.typing import DeviceArray
from ...runtime.launch import block_items, helper, kernel, lane_indices, launch_blocks
from .. import range_rule as rule
from ..sampling import sample_pixels

_BINS = 128
_MOMENTS = 3  # of a channel: its sum, its squares, and its products with the next channel


@helper
def _share(value: Any, mappings: DeviceArray, image: int) -> float:
    return min(1.0, max(0.0, (value - mappings[image, 0]) * mappings[image, 1]))


@kernel
def _describe_sample(
    values: DeviceArray, sample: DeviceArray, mappings: DeviceArray, out: DeviceArray
) -> None:
    images, _, channels = values.shape
    for image in block_items(images):
        for channel in range(channels):
            following, column = channel + 1 if channel + 1 < channels else 0, _MOMENTS * channel
            total, squares, products = 0.0, 0.0, 0.0
            for at in lane_indices(len(sample)):
                own = _share(values[image, sample[at], channel], mappings, image)
                other = _share(values[image, sample[at], following], mappings, image)
                total, squares, products = total + own, squares + own * own, products + own * other
                cuda.atomic.add(out, (image, min(np.int64(own * _BINS), _BINS - 1)), 1.0)
            cuda.atomic.add(out, (image, _BINS + column), total)
            cuda.atomic.add(out, (image, _BINS + column + 1), squares)
            cuda.atomic.add(out, (image, _BINS + column + 2), products)


def _are_correlated(moments: np.ndarray, count: int) -> np.ndarray:
    """Whether each two channels correlate, with a margin for rounding."""
    sums, squares, products = moments.reshape(len(moments), -1, _MOMENTS).T
    following = np.arange(len(sums)) - len(sums) + 1
    scatter = (squares - sums * sums / count).clip(0)
    least = (rule.MIN_CORRELATION + 0.001) * (np.sqrt(scatter * scatter[following]) + 1e-6)
    return (products - sums * sums[following] / count > least).all(axis=0)


def find_ordinary(pixels: DeviceArray, mask: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """Which images, of one or three channels, are plainly photographs with no outliers.

    Their range is the first two of their `ends`, which `find_extremes` gave.
    """
    xp, size, channels = namespace(pixels), math.prod(pixels.shape[1:4]), pixels.shape[4]
    low, high, least, most = ends.T
    with np.errstate(over="ignore", invalid="ignore"):
        span = high - low
        is_plain = (span > 1e-300) & (span < np.inf) & (least >= low - span) & (most <= high + span)
    is_raw = (high > rule.MAX_DISPLAY_VALUE) & ((channels == 1) | (low > rule.MAX_BLACK * high))
    if not (is_plain := is_plain & ~is_raw).any():
        return is_plain
    sample = sample_pixels(size, mask, rule.sample_size(size))
    tables = sample, np.column_stack([low, 1 / np.where(is_plain, span, 1)])
    out = xp.zeros((len(pixels), _BINS + _MOMENTS * channels))
    values = pixels.reshape(len(pixels), size, channels)
    launch_blocks(_describe_sample, len(pixels), values, *map(xp.asarray, tables), out)

    found, count = asnumpy(out), len(sample) * channels
    so_far, trimmed = found[:, :_BINS].cumsum(axis=1), int(count * rule.TRIMMED_SHARE)
    first, median, last = (
        (so_far <= rank).sum(axis=1) for rank in (trimmed, (count - 1) // 2, count - 1 - trimmed)
    )
    # From bounds on the bulk: its fences lie beyond both ends of the range.
    is_plain &= rule.fence_distance(size) * (last - first - 1) > np.maximum(first + 1, _BINS - last)
    is_plain &= (median > rule.DARK_MEDIAN * _BINS) | (pixels.itemsize == 1)
    is_lit = (median > rule.DIM_MEDIAN * _BINS) | (channels == 1)
    return is_plain & (is_lit | _are_correlated(found[:, _BINS:], len(sample)))
