"""A shortcut through the value-range rule for ordinary photographs, which is ten times as fast."""

from typing import NamedTuple

import numpy as np

from ...runtime.jit import helper, kernel, signed, unsigned
from ...runtime.pool import is_one_call, map_ranges
from ...simd.vectors import bits, convert, count_bits, load
from ..range_rule import (
    DARK_MEDIAN,
    DIM_MEDIAN,
    FENCE_DISTANCE,
    MAX_BLACK,
    MAX_DISPLAY_VALUE,
    MAX_SMALL_PIXELS,
    MIN_CORRELATION,
    SMALL_FENCE_DISTANCE,
    TRIMMED_SHARE,
    sample_size,
)
from ..sampling import sample_pixels
from ..spec import no_fences
from .extremes import find_extremes, scan_images
from .layouts import as_stored

_LANES = 32
_BINS = 128


class _Pixels(NamedTuple):
    """An image's values, with its channels last or first."""

    values: np.ndarray
    channels: int
    pixel_step: int
    channel_step: int


@helper
def _pixels_of(images: np.ndarray, number: int, channels: int) -> _Pixels:
    """One of the images from `as_stored`."""
    values, step = images[number].reshape(images[0].size), images.shape[4]
    return _Pixels(values, channels, step, 1 if step == channels else len(values) // channels)


@helper
def _value(pixels: _Pixels, pixel: int, channel: int) -> float:
    return pixels.values[unsigned(pixel * pixels.pixel_step + channel * pixels.channel_step)]


@helper
def _fills_its_range(
    pixels: _Pixels, sample: np.ndarray, low: float, high: float, block: np.ndarray
) -> bool:
    """Whether the sample is not dim, and its bulk reaches into both outer thirds of the range.

    The fences then lie beyond both ends. Grey counts as three equal channels.
    """
    values, third, last = 3 * len(sample), (high - low) / 3, pixels.channels - 1
    shadows = highlights = lit = 0
    for first in range(0, len(sample) - _LANES + 1, _LANES):
        for lane in range(_LANES):
            pixel = sample[unsigned(first + lane)]
            block[0, lane] = _value(pixels, pixel, signed(0))
            block[1, lane] = _value(pixels, pixel, last >> 1)
            block[2, lane] = _value(pixels, pixel, last)
        for at in range(0, 3 * _LANES, _LANES):
            above = convert(load(block, at, _LANES), np.float64) - low
            shadows += count_bits(bits(above <= third))
            highlights += count_bits(bits(above >= 2 * third))
            lit += count_bits(bits(above >= DIM_MEDIAN * (high - low)))
        if (min(shadows, highlights) > values * TRIMMED_SHARE) & (2 * lit > values):
            return True
    return False


@helper
def _are_correlated(pixels: _Pixels, sample: np.ndarray, low: float, gain: float) -> bool:
    """Whether each two of three channels correlate, with a margin for rounding."""
    for channel in range(3):
        x = y = xx = xy = yy = 0.0
        for pixel in sample:
            one = min(max((_value(pixels, pixel, channel) - low) * gain, 0.0), 1.0)
            other = min(max((_value(pixels, pixel, (channel + 1) % 3) - low) * gain, 0.0), 1.0)
            x, y, xx, xy, yy = (
                x + one,
                y + other,
                xx + one * one,
                xy + one * other,
                yy + other * other,
            )
        count = len(sample)
        spread = np.sqrt((xx - x * x / count) * (yy - y * y / count)) + 1e-6
        if not xy - x * y / count > (MIN_CORRELATION + 0.001) * spread:
            return False
    return True


@helper
def _passes_by_histogram(
    pixels: _Pixels, sample: np.ndarray, low: float, high: float, counts: np.ndarray
) -> bool:
    """The same for a narrow or dim sample, from bounds on its bulk and its median."""
    gain, values = 1 / (high - low), len(sample) * pixels.channels
    for level in range(_BINS):
        counts[level] = 0
    for pixel in sample:
        for channel in range(pixels.channels):
            value = _value(pixels, pixel, channel)
            counts[unsigned(min(max((value - low) * (gain * _BINS), 0.0), _BINS - 1.0))] += 1
    trimmed, so_far, first, median, last = int(values * TRIMMED_SHARE), 0, 1, 0, 0
    for level in range(_BINS):
        so_far += counts[level]
        first, last = first + (so_far <= trimmed), last + (so_far < values - trimmed)
        median += so_far <= (values - 1) // 2
    is_small = len(pixels.values) <= MAX_SMALL_PIXELS * pixels.channels
    distance = SMALL_FENCE_DISTANCE if is_small else FENCE_DISTANCE
    if distance * (last - first) <= max(first, _BINS - last):
        return False
    if median <= DARK_MEDIAN * _BINS and pixels.values.itemsize > 1:
        return False
    is_dim = median <= DIM_MEDIAN * _BINS and pixels.channels == 3
    return not is_dim or _are_correlated(pixels, sample, low, gain)


@helper
def _is_plausible(ends: np.ndarray, channels: int) -> bool:
    """Whether the extremes are neither a sensor's raw counts nor far outside the range."""
    low, high, least, most = ends[0], ends[1], ends[2], ends[3]
    is_raw = high > MAX_DISPLAY_VALUE and (channels == 1 or low > MAX_BLACK * high)
    span = high - low
    return 1e-300 < span < np.inf and least >= low - span and most <= high + span and not is_raw


@kernel
def _scan_and_mark(
    images: np.ndarray,
    channels: int,
    mask: np.ndarray,
    fences: np.ndarray,
    sample: np.ndarray,
    extremes: np.ndarray,
    ends: np.ndarray,
    ranges: np.ndarray,
    is_ordinary: np.ndarray,
    start: int,
    stop: int,
) -> int:
    """Returns how many are left unmarked. With no rows of `fences`, `ends` is known already."""
    left = 0
    for number in range(start, stop):
        if len(fences):
            scan_images(images, mask, fences, extremes, ends, number, number + 1)
        low, high = ends[number, 0], ends[number, 1]
        pixels = _pixels_of(images, number, channels)
        is_ordinary[number] = _is_plausible(ends[number], channels) and _fills_its_range(
            pixels, sample, low, high, extremes
        )
        left += not is_ordinary[number]
        for channel in range(channels):
            ranges[number, channel, 0], ranges[number, channel, 1] = low, high
    return left


@kernel
def _mark_by_histogram(
    images: np.ndarray,
    channels: int,
    sample: np.ndarray,
    counts: np.ndarray,
    ends: np.ndarray,
    is_ordinary: np.ndarray,
    start: int,
    stop: int,
) -> None:
    """A kernel of its own, since most photographs need not wait for it to compile."""
    for number in range(start, stop):
        if not is_ordinary[number] and _is_plausible(ends[number], channels):
            low, high = ends[number, 0], ends[number, 1]
            pixels = _pixels_of(images, number, channels)
            is_ordinary[number] = _passes_by_histogram(pixels, sample, low, high, counts)


def mark_ordinary(
    images: np.ndarray, mask: np.ndarray, ranges: np.ndarray, is_ordinary: np.ndarray, workers: int
) -> np.ndarray:
    """Mark the images that are plainly photographs with no outliers, and write their `ranges`.

    Most are, and this spares them the whole rule, which would say the same at ten times the cost.
    They have one or three channels. Returns their `find_extremes`, with no fences.
    """
    pixels, work = images[0].size // images.shape[4], 0.2 * images.nbytes
    sample, fences = sample_pixels(pixels, mask, sample_size(pixels)), no_fences(images.dtype)
    if len(images) == 1 and not is_one_call(work, workers):
        ends, fences = find_extremes(images, mask, None, workers), fences[:0]
    else:
        ends = np.empty((len(images), 4))

    stored = as_stored(images)[0], images.shape[4]

    def task(start: int, stop: int) -> None:
        block = np.empty((4, _LANES), images.dtype)
        if _scan_and_mark(
            *stored, mask, fences, sample, block, ends, ranges, is_ordinary, start, stop
        ):
            counts = np.empty(_BINS, np.int32)
            _mark_by_histogram(*stored, sample, counts, ends, is_ordinary, start, stop)

    map_ranges(task, len(images), work, workers)
    return ends
