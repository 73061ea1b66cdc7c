"""Each picture's range of values, by the rule of the CPU's `find_range`."""

import math

import numpy as np

from smalti.kernels.cpu.sampling import sample_pixels
from smalti.kernels.cpu.value_range import FENCE_DISTANCE, PIXELS_OF_AN_OBJECT, TRIMMED_SHARE
from smalti.kernels.cuda.arrays import DeviceArray, fetch, namespace
from smalti.kernels.cuda.launch import divide, kernel, launch, thread_items

_BAND = 64  # rows that one thread goes down


@kernel
def _extremes(
    pixels: DeviceArray,
    inside: DeviceArray,
    gaps: DeviceArray,
    fences: DeviceArray,
    ends: DeviceArray,
    counts: DeviceArray,
) -> None:
    """For each column of each band, the extremes within the fences that two pixels both reach.

    `ends` gets minus the least, and the greatest. `counts` gets the pairs below and above the
    fences, and the values that are not finite.
    """
    images, height, width, channels = pixels.shape
    lanes = ends.shape[2]
    for item in thread_items(images * lanes):
        image, lane = divide(item, lanes)
        band, column = divide(lane, width * channels)
        x, channel = divide(column, channels)
        floor, ceiling, beside = fences[image, 0], fences[image, 1], x + gaps[image]
        low, high, below, above, not_finite = ceiling, floor, 0, 0, 0
        for y in range(band * _BAND, min((band + 1) * _BAND, height)):
            if not inside[y, x]:
                continue
            own = fences.dtype.type(pixels[image, y, x, channel])
            if not math.isfinite(own):
                not_finite += 1
            if beside < width and inside[y, beside]:
                other = fences.dtype.type(pixels[image, y, beside, channel])
                lesser, greater = min(own, other), max(own, other)
                if greater < floor:
                    below += 1
                elif lesser > ceiling:
                    above += 1
                elif lesser >= floor and greater <= ceiling:
                    low, high = min(low, greater), max(high, lesser)
        ends[image, 0, lane], ends[image, 1, lane] = -low, high
        counts[image, 0, lane], counts[image, 1, lane] = below, above
        counts[image, 2, lane] = not_finite


def _fences(pixels: DeviceArray, mask: np.ndarray, dtype: np.dtype) -> np.ndarray:
    xp, (images, height, width, channels) = namespace(pixels), pixels.shape
    chosen = xp.asarray(sample_pixels(height * width, mask))
    sample = pixels.reshape(images, -1, channels).take(chosen, axis=1).reshape(images, -1)
    trimmed = int(sample.shape[1] * TRIMMED_SHARE)
    ordered = xp.sort(sample.astype(dtype), axis=1)
    bulk = fetch(xp.stack([ordered[:, trimmed], ordered[:, -1 - trimmed]], axis=1)).astype(float)
    with np.errstate(invalid="ignore", over="ignore"):
        reach = FENCE_DISTANCE * (bulk[:, 1:] - bulk[:, :1])
        steps = reach if pixels.dtype.kind == "f" else np.floor(reach)
        is_usable = (reach > 0) & (reach < np.inf)
        return np.where(is_usable, bulk + steps * [-1, 1], [-np.inf, np.inf]).astype(dtype)


def find_ranges(pixels: DeviceArray, inside: DeviceArray, mask: np.ndarray) -> np.ndarray | None:
    """(images, 2) on the host, or None if any value is not finite.

    `mask` is the host's copy of `inside`, as the CPU's kernels take it, and has a pixel inside.
    """
    xp, (images, height, width, channels) = namespace(pixels), pixels.shape
    dtype = np.promote_types(pixels.dtype, np.float32)
    lanes = -(-height // _BAND) * width * channels
    fences, gaps = _fences(pixels, mask, dtype), np.ones(images, np.int64)
    ends, counts = xp.empty((images, 2, lanes), dtype), xp.empty((images, 3, lanes), np.uint8)
    while True:
        settings = xp.asarray(gaps), xp.asarray(fences)
        launch(_extremes, images * lanes, pixels, inside, *settings, ends, counts)
        ranges, totals = fetch(ends.max(axis=2)) * [-1.0, 1.0], fetch(counts.sum(axis=2))
        if totals[:, 2].any():
            return None
        is_content = totals[:, :2] >= PIXELS_OF_AN_OBJECT * channels
        is_alone = (ranges[:, 0] >= ranges[:, 1]) & (gaps == 1) & ~is_content.any(axis=1)
        if not (is_content.any() or is_alone.any()):
            return ranges
        fences = np.where(is_content, [-np.inf, np.inf], fences).astype(dtype)
        gaps = np.where(is_alone, 0, gaps)
