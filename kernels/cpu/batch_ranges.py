"""`find_range` of many small images of one shape, with no mask."""

import numpy as np

from smalti.kernels.cpu.sampling import sample_pixels
from smalti.kernels.cpu.value_range import (
    _FENCE_DISTANCE,
    _LANES,
    _PIXELS_OF_AN_OBJECT,
    _TRIMMED_SHARE,
    _extremes,
    _limits,
)
from smalti.kernels.jit import frozen, helper, kernel, signed, unsigned
from smalti.kernels.pool import map_ranges

_NO_MASK = frozen(np.empty((0, 0, 0), np.uint8))


@helper
def _ends(extremes: np.ndarray) -> tuple[float, float]:
    low, high = extremes[0, 0], extremes[1, 0]
    for lane in range(_LANES):
        low, high = min(low, extremes[0, lane]), max(high, extremes[1, lane])
    return np.float64(low), np.float64(high)


@helper
def _fills_its_range(
    values: np.ndarray, sample: np.ndarray, trimmed: int, low: float, high: float
) -> bool:
    """If the trimmed sample reaches into both outer thirds, the fences lie beyond every value."""
    third, dark, light = (high - low) / 3, 0, 0
    for at in sample:
        dark += values[unsigned(at)] <= low + third
        light += values[unsigned(at)] >= high - third
        if min(dark, light) > trimmed:
            return third < np.inf
    return False


@helper
def _trimmed_end(values: np.ndarray, sample: np.ndarray, sign: float, least: np.ndarray) -> float:
    """The `len(least)`-th least of the sample; or, with a `sign` of -1, greatest."""
    for rank in range(len(least)):
        least[rank] = np.inf
    for at in sample:
        value, rank = sign * np.float64(values[unsigned(at)]), len(least) - 1
        if value < least[rank]:
            while rank and least[rank - 1] > value:
                least[rank], rank = least[rank - 1], rank - 1
            least[rank] = value
    return sign * least[-1]


@kernel
def _find_ranges(
    images: np.ndarray,
    mask: np.ndarray,
    sample: np.ndarray,
    limits: np.ndarray,
    is_whole: bool,
    scratch: tuple[np.ndarray, np.ndarray, np.ndarray],
    ranges: np.ndarray,
    start: int,
    stop: int,
) -> None:
    (fences, extremes, least), (rows, _, channels), zero = scratch, images.shape[2:], signed(0)
    for number in range(start, stop):
        image, fences[0], fences[1] = images[number], limits[0], limits[1]
        if not _extremes(image, mask, zero, fences, extremes, zero, rows)[0]:
            ranges[number, 0] = ranges[number, 1] = np.nan
            continue
        values, (low, high) = image.reshape(image.size), _ends(extremes)
        if not _fills_its_range(values, sample, len(least) - 1, low, high):
            low = _trimmed_end(values, sample, 1.0, least)
            high = _trimmed_end(values, sample, -1.0, least)
            reach = _FENCE_DISTANCE * (high - low)
            if 0 < reach < np.inf:
                reach = np.floor(reach) if is_whole else reach
                if low - reach > limits[0]:
                    fences[0] = low - reach
                if high + reach < limits[1]:
                    fences[1] = high + reach
        gap = channels
        while True:
            _, below, above = _extremes(image, mask, gap, fences, extremes, zero, rows)
            low, high = _ends(extremes)
            if max(below, above) >= _PIXELS_OF_AN_OBJECT * channels:
                side = signed(below < _PIXELS_OF_AN_OBJECT * channels)
                fences[side] = limits[side]
            elif gap and low >= high:
                gap = zero
            else:
                break
        ranges[number, 0], ranges[number, 1] = low, high


def find_ranges(images: np.ndarray, workers: int) -> np.ndarray:
    """(N, 2) for read-only (N, 1, height, width, channels); NaN for an image that is not finite."""
    height, width, channels = images.shape[2:]
    pixels = sample_pixels(height * width, _NO_MASK)
    # Shuffled, so that a look at its start tells much about the whole.
    sample = np.random.default_rng(0).permutation(
        (pixels[:, None] * channels + np.arange(channels)).ravel()
    )
    limits, ranges = np.array(_limits(images.dtype), images.dtype), np.empty((len(images), 2))
    shared = images, _NO_MASK, sample, limits, images.dtype.kind != "f"

    def task(start: int, stop: int) -> None:
        least = np.empty(int(len(sample) * _TRIMMED_SHARE) + 1)
        scratch = limits.copy(), np.empty((2, _LANES), images.dtype), least
        _find_ranges(*shared, scratch, ranges, start, stop)

    map_ranges(task, len(images), images.nbytes + len(images) * len(sample), workers)
    return ranges
