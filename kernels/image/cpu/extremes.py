"""Finds the extremes of an image's values, leaving out masked pixels and outliers."""

from functools import partial
from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic
from numba.np.numpy_support import as_dtype

from ....core.arrays import as_readonly_contiguous
from ...runtime.jit import helper, kernel, signed
from ...runtime.pool import is_one_call, map_ranges
from ...simd.vectors import (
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
from ..spec import in_dtype, no_fences
from .layouts import as_stored

_LANES = 32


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


@intrinsic
def _are_fences(_: Any, floor: Any, ceiling: Any) -> Any:
    """Whether they leave out any finite value of their type."""
    least, most = no_fences(as_dtype(floor))[0].tolist()

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        compare = builder.fcmp_ordered if isinstance(least, float) else builder.icmp_signed
        ends = (context.get_constant(floor, end) for end in (least, most))
        return builder.or_(*(compare("!=", *pair) for pair in zip(args, ends, strict=True)))

    return types.boolean(floor, ceiling), emit


@kernel
def _extremes(
    image: np.ndarray,
    mask: np.ndarray,
    gap: int,
    fences: np.ndarray,
    extremes: np.ndarray,
    start: int,
    stop: int,
) -> bool:
    """Write, lane by lane, the extremes within the fences that two values `gap` apart both reach.

    The extremes of all values follow them. Returns whether all values are finite.
    """
    width, channels = image.shape[2], image.shape[3]
    flat, floor, ceiling = image.reshape(image.size), fences[0], fences[1]
    is_fenced = _are_fences(floor, ceiling)
    low, high = splat(ceiling, _LANES), splat(floor, _LANES)
    least, most, all_lanes = low, high, first_lanes(_LANES, _LANES)
    not_finite, zeros = 0, low - low
    for row in range(start, stop):
        pixel, row_end = row * width, (row + 1) * width
        while pixel < row_end:
            end = row_end
            if mask.size:
                shift = pixel - pixel % mask.size  # the channels of a planar image share the mask
                pixel = _span_end(mask, pixel - shift, row_end - shift, np.bool_(False)) + shift
                end = _span_end(mask, pixel - shift, row_end - shift, np.bool_(True)) + shift
            first = pixel * channels
            while not is_fenced and first + gap + _LANES <= end * channels:
                own, other = load(image, first, _LANES), load(image, first + gap, _LANES)
                least, most, zeros = minimum(own, least), maximum(own, most), zeros + (own - own)
                low, high = minimum(maximum(own, other), low), maximum(minimum(own, other), high)
                first += _LANES
            for at in range(first, end * channels, _LANES):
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
                    greater = where(counts & paired, greater, low)
                    lesser = where(counts & paired, lesser, high)
                low, high = minimum(greater, low), maximum(lesser, high)
            pixel = end
    store(extremes, 0, low)
    store(extremes, _LANES, high)
    store(extremes, 2 * _LANES, least)
    store(extremes, 3 * _LANES, most)
    return not_finite | bits(zeros != 0) == 0


@helper
def _ends(extremes: np.ndarray) -> tuple[float, float]:
    low, high = extremes[0, 0], extremes[1, 0]
    for lane in range(_LANES):
        low, high = min(low, extremes[0, lane]), max(high, extremes[1, lane])
    return np.float64(low), np.float64(high)


@kernel
def scan_images(
    images: np.ndarray,
    mask: np.ndarray,
    fences: np.ndarray,
    extremes: np.ndarray,
    ends: np.ndarray,
    start: int,
    stop: int,
) -> None:
    """`find_extremes`, with no Python between the images. `fences` may have one row for all."""
    _, depth, height, _, channels = images.shape
    for number in range(start, stop):
        own = fences[min(number, len(fences) - 1)]
        for gap in (channels, signed(0)):
            is_finite = _extremes(
                images[number], mask, gap, own, extremes, signed(0), depth * height
            )
            ends[number, 0], ends[number, 1] = _ends(extremes)
            if ends[number, 0] < ends[number, 1]:
                break
        ends[number, 2], ends[number, 3] = _ends(extremes[2:])
        if not is_finite:
            ends[number, 0] = np.nan


def _scan_rows(
    image: np.ndarray, mask: np.ndarray, fences: np.ndarray, workers: int
) -> list[float]:
    """`find_extremes` of one image, on several threads."""

    def task(gap: int, start: int, stop: int) -> np.ndarray:
        extremes = np.empty((4, _LANES), image.dtype)
        is_finite = _extremes(image, mask, gap, fences, extremes, start, stop)
        return extremes if is_finite else np.full(extremes.shape, np.nan)

    rows, work = image.shape[0] * image.shape[1], 0.15 * image.nbytes
    for gap in (image.shape[3], 0):
        low, high, least, most = np.hstack(map_ranges(partial(task, gap), rows, work, workers))
        if not low.min() >= high.max():
            break
    return [low.min(), high.max(), least.min(), most.max()]


def find_extremes(
    images: np.ndarray, mask: np.ndarray, fences: np.ndarray | None, workers: int
) -> np.ndarray:
    """For each of (N, depth, height, width, channels) images, a row of four numbers.

    The first two are the least and greatest values within the (N, 2) `fences` that two neighbors
    in a row both reach, so that a hot pixel changes nothing. Where that leaves no range, as in one
    column, single values count. The first is NaN if any value is not finite. The last two are the
    extremes of all values. `mask` has a pixel inside, or is an empty array.
    """
    images, _ = as_stored(images)
    bounds = (
        no_fences(images.dtype)
        if fences is None
        else as_readonly_contiguous(in_dtype(fences, images.dtype))
    )
    work = 0.15 * images.nbytes
    if len(images) == 1 and not is_one_call(work, workers):
        return np.array([_scan_rows(images[0], mask, bounds[0], workers)], float)
    ends = np.empty((len(images), 4))

    def task(start: int, stop: int) -> None:
        scan_images(images, mask, bounds, np.empty((4, _LANES), images.dtype), ends, start, stop)

    map_ranges(task, len(images), work, workers)
    return ends


def extremes_of_part(image: np.ndarray, mask: np.ndarray, fences: np.ndarray | None) -> np.ndarray:
    """What `join_extremes` needs of a part of one image: a row for pairs, and one for pixels."""
    bounds = no_fences(image.dtype) if fences is None else in_dtype(fences, image.dtype)
    bounds, lanes, rows = as_readonly_contiguous(bounds)[0], np.empty((4, _LANES), image.dtype), []
    for gap in (image.shape[3], 0):
        if not _extremes(image, mask, gap, bounds, lanes, 0, image.shape[0] * image.shape[1]):
            return np.full((2, 4), np.nan)
        rows.append([lanes[0].min(), lanes[1].max(), lanes[2].min(), lanes[3].max()])
    return np.array(rows, float)


def join_extremes(parts: np.ndarray) -> np.ndarray:
    """`find_extremes` of one image, from parts that overlap by a column."""
    ends = np.where([True, False, True, False], parts.min(axis=0), parts.max(axis=0))
    return ends[:1] if ends[0, 0] < ends[0, 1] else ends[1:]
