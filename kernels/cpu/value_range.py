"""Finds the range of an image's values, leaving out masked pixels and outliers."""

import functools

import numpy as np

from smalti.kernels.cpu.sampling import POSITIONS, sample_pixels
from smalti.kernels.cpu.simd import (
    bits,
    count_bits,
    first_lanes,
    load,
    load_clipped,
    lowest_bit,
    maximum,
    minimum,
    splat,
    store,
    where,
)
from smalti.kernels.jit import frozen, helper, kernel, signed, unsigned
from smalti.kernels.pool import is_one_call, map_ranges

_LANES = 32
_FEW_CHANNELS = 16  # with more, sorting the sample is quicker than `_trimmed_end`
TRIMMED_SHARE = 0.005
# Not a whole number, so that an 8-bit value is never on the fence, where rounding would decide.
FENCE_DISTANCE = 3.01
PIXELS_OF_AN_OBJECT = 32  # so many beyond a fence are content, such as a cell on a dark ground
NO_MASK = frozen(np.empty((0, 0, 0), np.uint8))
_SHUFFLED = np.random.default_rng(0).permutation(POSITIONS)  # its start tells much of the whole


@helper
def _span_end(mask: np.ndarray, pixel: int, stop: int, inside: bool) -> int:
    """The first pixel from `pixel` on that is not on the given side of the mask."""
    while pixel < stop:
        found = bits(load_clipped(mask, pixel, 64) != 0)
        same = lowest_bit(~found if inside else found)
        pixel += same
        if same < 64:
            break
    return min(pixel, stop)


@kernel
def _extremes(
    image: np.ndarray,
    mask: np.ndarray,
    gap: int,
    fences: np.ndarray,
    extremes: np.ndarray,
    start: int,
    stop: int,
) -> tuple[bool, int, int]:
    """Write, lane by lane, the extremes within the fences that two values `gap` apart both reach.

    The extremes of all values follow them. Returns whether all values are finite, and how many
    pairs lie below and above the fences.
    """
    width, channels = image.shape[2], image.shape[3]
    flat, floor, ceiling = image.reshape(image.size), fences[0], fences[1]
    low, high = splat(ceiling, _LANES), splat(floor, _LANES)
    least, most, all_lanes = low, high, first_lanes(_LANES, _LANES)
    not_finite = below = above = 0
    for row in range(start, stop):
        pixel, row_end = row * width, (row + 1) * width
        while pixel < row_end:
            end = row_end
            if mask.size:
                pixel = _span_end(mask, pixel, row_end, np.bool_(False))
                end = _span_end(mask, pixel, row_end, np.bool_(True))
            for at in range(pixel * channels, end * channels, _LANES):
                left, paired = end * channels - at, all_lanes
                if left - gap >= _LANES:
                    own, other = load(image, at, _LANES), load(image, at + gap, _LANES)
                else:
                    own = where(
                        first_lanes(left, _LANES), load_clipped(image, at, _LANES), flat[at]
                    )
                    other = load_clipped(image, at + gap, _LANES)
                    paired = first_lanes(left - gap, _LANES)
                not_finite |= bits(own - own != 0)
                least, most = minimum(own, least), maximum(own, most)
                lesser, greater = minimum(own, other), maximum(own, other)
                counts = (lesser >= floor) & (greater <= ceiling)
                if left - gap < _LANES or count_bits(bits(counts)) < _LANES:
                    below += count_bits(bits(paired & (greater < floor)))
                    above += count_bits(bits(paired & (lesser > ceiling)))
                    greater = where(counts & paired, greater, low)
                    lesser = where(counts & paired, lesser, high)
                low, high = minimum(greater, low), maximum(lesser, high)
            pixel = end
    store(extremes, 0, low)
    store(extremes, _LANES, high)
    store(extremes, 2 * _LANES, least)
    store(extremes, 3 * _LANES, most)
    return not_finite == 0, below, above


@helper
def _ends(extremes: np.ndarray) -> tuple[float, float]:
    low, high = extremes[0, 0], extremes[1, 0]
    for lane in range(_LANES):
        low, high = min(low, extremes[0, lane]), max(high, extremes[1, lane])
    return np.float64(low), np.float64(high)


@helper
def _fills_its_range(
    pixels: np.ndarray, sample: np.ndarray, trimmed: int, low: float, high: float
) -> bool:
    """If the trimmed sample reaches into both outer thirds, the fences lie beyond every value."""
    third, dark, light = (high - low) / 3, 0, 0
    for position in sample:
        for value in pixels[unsigned(position * len(pixels))]:
            dark, light = dark + (value <= low + third), light + (value >= high - third)
        if min(dark, light) > trimmed:
            return third < np.inf
    return False


@helper
def _trimmed_end(pixels: np.ndarray, sample: np.ndarray, sign: float, least: np.ndarray) -> float:
    """The `len(least)`-th least of the sample; or, with a `sign` of -1, greatest."""
    for rank in range(len(least)):
        least[rank] = np.inf
    for position in sample:
        for given in pixels[unsigned(position * len(pixels))]:
            value, rank = sign * np.float64(given), len(least) - 1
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
    """The steps of `find_range`, for each image."""
    (fences, extremes, least), (_, depth, height, width, channels) = scratch, images.shape
    rows, zero = depth * height, signed(0)
    for number in range(start, stop):
        image, fences[0], fences[1] = images[number], limits[0], limits[1]
        gap = channels
        is_finite, below, above = _extremes(image, mask, gap, fences, extremes, zero, rows)
        if not is_finite:
            ranges[number, 0] = ranges[number, 1] = np.nan
            continue
        values, (low, high) = image.reshape(rows * width, channels), _ends(extremes[2:])
        is_stale = not _fills_its_range(values, sample, len(least) - 1, low, high)
        if is_stale:
            low = _trimmed_end(values, sample, 1.0, least)
            high = _trimmed_end(values, sample, -1.0, least)
            reach = FENCE_DISTANCE * (high - low)
            if 0 < reach < np.inf:
                reach = np.floor(reach) if is_whole else reach
                if low - reach > limits[0]:
                    fences[0] = low - reach
                if high + reach < limits[1]:
                    fences[1] = high + reach
        while True:
            if is_stale:
                _, below, above = _extremes(image, mask, gap, fences, extremes, zero, rows)
            (low, high), is_stale = _ends(extremes), True
            if max(below, above) >= PIXELS_OF_AN_OBJECT * channels:
                side = signed(below < PIXELS_OF_AN_OBJECT * channels)
                fences[side] = limits[side]
            elif gap and low >= high:
                gap = zero
            else:
                break
        ranges[number, 0], ranges[number, 1] = low, high


@functools.cache
def _limits(dtype: np.dtype) -> tuple[float, float]:
    if dtype.kind == "f":
        return float(np.finfo(dtype).min), float(np.finfo(dtype).max)
    return np.iinfo(dtype).min, np.iinfo(dtype).max


def _fences(image: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """The bounds past which a few values are outliers, in the image's dtype."""
    pixels = image.reshape(-1, image.shape[3])
    sample = pixels.take(sample_pixels(len(pixels), mask), axis=0).reshape(-1)
    sample = sample.astype(np.promote_types(sample.dtype, np.float32))  # NumPy sorts these fastest
    sample.sort()
    trimmed = int(len(sample) * TRIMMED_SHARE)
    low, high = float(sample[trimmed]), float(sample[-1 - trimmed])
    reach = FENCE_DISTANCE * (high - low)
    least, most = _limits(image.dtype)
    if not 0 < reach < np.inf:
        return np.array([least, most], image.dtype)
    if image.dtype.kind != "f":
        reach = reach // 1
    return np.array([max(least, low - reach), min(most, high + reach)], image.dtype)


def find_range(image: np.ndarray, mask: np.ndarray, workers: int) -> tuple[float, float] | None:
    """The least and greatest values that are no outliers, or None if any value is not finite.

    An outlier is not matched by its neighbour in the row, or is one of a few that lie far outside
    the bulk. Neither test depends on the values' units, and a hot pixel changes nothing.
    `image` is (depth, height, width, channels); `mask` has a pixel inside, or is an empty array.
    """
    if (
        not mask.size
        and image.shape[3] <= _FEW_CHANNELS
        and is_one_call(0.3 * image.nbytes, workers)
    ):
        low, high = find_ranges(image[None], 1)[0].tolist()
        return (low, high) if low == low else None
    fences = _fences(image, mask)

    def scan(gap: int) -> tuple[float, float] | None:
        def task(start: int, stop: int) -> tuple[bool, int, int, float, float]:
            extremes = np.empty((4, _LANES), image.dtype)
            finite, below, above = _extremes(image, mask, gap, fences, extremes, start, stop)
            return finite, below, above, float(extremes[0].min()), float(extremes[1].max())

        parts = map_ranges(task, image.shape[0] * image.shape[1], 0.15 * image.nbytes, workers)
        finite, below, above, lows, highs = zip(*parts, strict=True)
        if not all(finite):
            return None
        for side, beyond in enumerate((below, above)):
            if sum(beyond) >= PIXELS_OF_AN_OBJECT * image.shape[3]:
                fences[side] = _limits(image.dtype)[side]
                return scan(gap)
        return min(lows), max(highs)

    paired = scan(gap=image.shape[3])
    # Where every value is alone, as in one column, none is an outlier for being so.
    return scan(gap=0) if paired and paired[0] >= paired[1] else paired


def find_ranges(images: np.ndarray, workers: int) -> np.ndarray:
    """`find_range` of each of N unmasked images, as (N, 2); NaN for one that is not finite."""
    limits, ranges = np.array(_limits(images.dtype), images.dtype), np.empty((len(images), 2))
    shared = images, NO_MASK, _SHUFFLED, limits, images.dtype.kind != "f"
    sampled = len(_SHUFFLED) * images.shape[4]

    def task(start: int, stop: int) -> None:
        least = np.empty(int(sampled * TRIMMED_SHARE) + 1)
        scratch = limits.copy(), np.empty((4, _LANES), images.dtype), least
        _find_ranges(*shared, scratch, ranges, start, stop)

    map_ranges(task, len(images), 0.3 * images.nbytes + len(images) * sampled, workers)
    return ranges
