"""Converts any image to `Planes`, a stretch of a row at a time.

The values of a stretch first become levels or linear light, whatever their channel. A second loop
then parts the channels. Each of the two is short enough to keep its constants in registers.
"""

from typing import Any, NamedTuple

import numpy as np

from ...runtime.jit import helper, kernel, signed, unsigned
from ...runtime.pool import map_ranges
from ...simd.registers import LINE_BYTES, REGISTER_LANES, first_aligned, store_up_to
from ...simd.vectors import (
    convert,
    every,
    load,
    load_clipped,
    maximum,
    minimum,
    reinterpret,
    rounded_product,
    splat,
    store,
    where,
)
from ..spec import LEVELS, OUTSIDE, UNIT
from .layouts import as_stored
from .planes import MARGIN, Planes, line_start
from .smoothing import smooth_row

_LANES = 32
_COLOR_LANES = 2 * REGISTER_LANES
_THREE_CHANNELS = 3 * _COLOR_LANES
_STRETCH = 512  # pixels
_ROUNDER = 1.5 * 2**23  # adding it leaves the nearest integer in the low bits of the mantissa
_RECENT_ROWS = 3


class Conversion(NamedTuple):
    """The settings of `convert_rows`, and one thread's scratch."""

    lab: bool
    is_planar: bool  # whether the image has its channels first
    pulls: tuple[int, int, int]  # of a pass of smoothing, as `smooth_rows` takes them
    recent: np.ndarray  # room for the rows that it reads; empty, if there is no such pass
    mapping: np.ndarray
    stretch: np.ndarray


@helper
def _linear_light(v: Any) -> Any:
    """Undo the sRGB curve. The polynomial is within 0.005 of a unit of L everywhere."""
    curve = ((0.08841436 * v - 0.30931867) * v + 0.66797612) * v + 0.51944825
    curve = (curve * v + 0.03268431) * v + 0.00092072
    return where(v > 0.04045, curve, v * (1 / 12.92))


@helper
def _lab_curve(light: Any) -> Any:
    """CIE's cube root with a linear toe, with no division.

    The float's bits give a guess g at the inverse root; the root is then x g² (x g³)^(-2/3), and
    the last factor, whose base is near 1, is a cubic.
    """
    exponent = convert(reinterpret(light, np.int32), np.float32)
    guess = reinterpret(convert(1419930000.0 - exponent * (1 / 3), np.int32), np.float32)
    rough = light * guess * guess
    base = rough * guess
    root = rough * (((-0.4873831 * base + 2.0224320) * base - 3.2494302) * base + 2.7143751)
    return where(light > 216 / 24389, root, light * (841 / 108) + 4 / 29)


@helper
def _low_bits(rounded: Any) -> Any:
    """The int16 in a sum with `_ROUNDER`."""
    return convert(reinterpret(rounded, np.int32), np.int16)


@helper
def _fill_mapping(ranges: np.ndarray, mapping: np.ndarray) -> bool:
    """Write each channel's low and gain, repeated so that a vector can start at any channel.

    Returns whether the channels share one range.
    """
    is_shared = True
    for channel in range(len(ranges)):
        low, high = ranges[channel, 0], ranges[channel, 1]
        mapping[0, channel] = low
        mapping[1, channel] = (LEVELS / 2) / (high / 2 - low / 2) if high / 2 > low / 2 else 0.0
        is_shared &= (low == ranges[0, 0]) & (high == ranges[0, 1])
    for lane in range(_LANES):
        for row in range(2):
            mapping[row, len(ranges) + lane] = mapping[row, lane]
    return is_shared


@helper
def _quantize(
    image: np.ndarray,
    first: int,
    count: int,
    ranges: np.ndarray,
    how: Conversion,
    channel: int,
    is_mixed: bool,
    out: np.ndarray,
) -> None:
    """Map `count` values to linear light for Lab, and else to levels plus `_ROUNDER`.

    They take the range of `channel`; with `is_mixed`, those of all the channels in turn.
    """
    mapping, length = how.mapping, how.mapping.shape[1]
    low, gain = splat(mapping[0, channel], _LANES), splat(mapping[1, channel], _LANES)
    channels = length - _LANES
    advance = _LANES % channels if is_mixed else 0
    spare = 0 if how.lab else LEVELS  # outliers keep some contrast, where Lab does not forbid it
    # The same levels for less, where a range of whole bytes lets the bytes themselves be clipped.
    low_end, high_end = ranges[channel, 0], ranges[channel, 1]
    black, white = np.uint8(min(max(low_end, 0), 255)), np.uint8(min(max(high_end, 0), 255))
    clips_bytes = how.lab and not is_mixed and black == low_end and white == high_end
    step = np.float32(mapping[1, channel] / LEVELS)
    for at in range(0, count, _LANES):
        if is_mixed:
            low, gain = load(mapping, channel, _LANES), load(mapping, length + channel, _LANES)
            channel += advance
            channel -= channels * (channel >= channels)
        given = load_clipped(image, first + at, _LANES)
        if isinstance(image[0, 0, 0, 0], np.uint8) and clips_bytes:
            above = convert(minimum(maximum(given, black), white) - black, np.float32)
            store(out, at, _linear_light(above * step + _ROUNDER / LEVELS - _ROUNDER / LEVELS))
            continue
        values = convert(given, type(mapping[0, 0]))
        exact = convert((values - low) * gain, np.float32)
        found = minimum(maximum(exact, -spare), LEVELS + spare) + _ROUNDER
        if how.lab:
            found = _linear_light(found * (1 / LEVELS) - _ROUNDER / LEVELS)
        store(out, at, found)


@helper
def _write_colors(
    stretch: np.ndarray, count: int, how: Conversion, out: np.ndarray, line: int, step: int
) -> None:
    """Write a stretch of three channels to lines that are `step` apart."""
    for x in range(0, count, _COLOR_LANES):
        if how.is_planar:
            one, two = load(stretch, x, _COLOR_LANES), load(stretch, _STRETCH + x, _COLOR_LANES)
            three = load(stretch, 2 * _STRETCH + x, _COLOR_LANES)
        else:
            pixels = load(stretch, 3 * x, _THREE_CHANNELS)
            one, two, three = every(pixels, 0, 3), every(pixels, 1, 3), every(pixels, 2, 3)
        if how.lab:  # from sRGB to XYZ, over the D65 white point
            fx = _lab_curve(one * 0.433953 + rounded_product(two, 0.376219) + three * 0.189828)
            fy = _lab_curve(one * 0.212671 + rounded_product(two, 0.715160) + three * 0.072169)
            fz = _lab_curve(one * 0.017758 + rounded_product(two, 0.109477) + three * 0.872765)
            one = fy * (116 * UNIT) - 16 * UNIT + _ROUNDER
            two, three = (fx - fy) * (500 * UNIT) + _ROUNDER, (fy - fz) * (200 * UNIT) + _ROUNDER
        store_up_to(out, line + x, _low_bits(one), count - x, _COLOR_LANES)
        store_up_to(out, line + step + x, _low_bits(two), count - x, _COLOR_LANES)
        store_up_to(out, line + 2 * step + x, _low_bits(three), count - x, _COLOR_LANES)


@helper
def _write_band(
    stretch: np.ndarray, first: int, step: int, count: int, out: np.ndarray, line: int
) -> None:
    """Write the `count` values of a stretch that are `step` apart."""
    if step == 1:
        for x in range(0, count, _LANES):
            levels = _low_bits(load(stretch, first + x, _LANES))
            store_up_to(out, line + x, levels, count - x, _LANES)
    else:
        words = stretch.view(np.int32)
        for x in range(count):
            out[unsigned(line + x)] = words[unsigned(first + x * step)]


@helper
def _convert_row(
    image: np.ndarray,
    mask: np.ndarray,
    row: int,
    ranges: np.ndarray,
    how: Conversion,
    is_mixed: bool,
    planes: Planes,
    line: int,
) -> None:
    """Write a row of the image from `planes.values[line]` on."""
    out, width, channels = planes.values, planes.width, planes.channels
    stretch = how.stretch[first_aligned(how.stretch) :]
    parts, step = (channels, signed(1)) if how.is_planar else (signed(1), channels)
    for x in range(0, width, _STRETCH):
        count = min(_STRETCH, width - x)
        for part in range(parts):
            first = ((part * planes.depth * planes.height + row) * width + x) * step
            _quantize(
                image, first, count * step, ranges, how, part, is_mixed, stretch[part * _STRETCH :]
            )
        if channels == 3:
            _write_colors(stretch, count, how, out, line + x, width + 1)
            continue
        for channel in range(channels):
            first = channel * _STRETCH if how.is_planar else channel
            _write_band(stretch, first, step, count, out, line + channel * (width + 1) + x)
    for _ in range(channels):
        for x in range(0, width if mask.size else 0, _LANES):
            inside = load_clipped(mask, row * width + x, _LANES) != 0
            kept = where(inside, load(out, line + x, _LANES), OUTSIDE)
            store_up_to(out, line + x, kept, width - x, _LANES)
        out[line + width] = OUTSIDE
        line += width + 1


@kernel
def convert_rows(
    image: np.ndarray,
    mask: np.ndarray,
    ranges: np.ndarray,
    planes: Planes,
    how: Conversion,
    start: int,
    stop: int,
) -> None:
    """With smoothing, a row is written once the one below it has been converted."""
    is_mixed = not _fill_mapping(ranges, how.mapping) and not how.is_planar
    rows, smooths = planes.depth * planes.height, len(how.recent) > 0
    target = planes
    if smooths:
        target = Planes(how.recent, planes.depth, planes.height, planes.width, planes.channels)
        for slot in range(_RECENT_ROWS):
            how.recent[line_start(planes, slot, signed(0)) - 1] = OUTSIDE
    for row in range(max(start - smooths, 0), stop + smooths):
        if row < rows:
            line = line_start(planes, row % _RECENT_ROWS if smooths else row, signed(0))
            _convert_row(image, mask, row, ranges, how, is_mixed, target, line)
        if smooths and row > start:
            own = line_start(planes, (row - 1) % _RECENT_ROWS, signed(0))
            above = line_start(planes, max(row - 2, 0) % _RECENT_ROWS, signed(0))
            below = line_start(planes, min(row, rows - 1) % _RECENT_ROWS, signed(0))
            around, out = (above, below, own, own), line_start(planes, row - 1, signed(0))
            smooth_row(target, own, around, how.pulls, planes.values, out)


def plan_conversion(
    planes: Planes,
    itemsize: int,
    lab: bool,
    is_planar: bool = False,
    pulls: tuple[int, int, int] | None = None,
) -> Conversion:
    """For values of `itemsize` bytes."""
    row_size = planes.channels * (planes.width + 1)
    return Conversion(
        lab,
        is_planar,
        pulls or (0, 0, 0),
        np.empty(_RECENT_ROWS * row_size + 2 * MARGIN if pulls else 0, np.int16),
        np.empty((2, planes.channels + _LANES), np.float32 if itemsize <= 2 else np.float64),
        np.empty(planes.channels * _STRETCH + LINE_BYTES, np.float32),
    )


def fill_planes(
    planes: Planes,
    image: np.ndarray,
    mask: np.ndarray,
    ranges: np.ndarray,
    lab: bool,
    workers: int,
    pulls: tuple[int, int, int] | None = None,
) -> None:
    """Stretch each channel's row of `ranges` over `LEVELS`; with `lab`, convert from sRGB.

    With `pulls`, a picture gets a pass of smoothing on the way.
    """
    stored, is_planar = as_stored(image)

    def task(start: int, stop: int) -> None:
        how = plan_conversion(planes, image.itemsize, lab, is_planar, pulls)
        convert_rows(stored, mask, ranges, planes, how, start, stop)

    map_ranges(task, planes.depth * planes.height, 0.5 * image.size, workers)
