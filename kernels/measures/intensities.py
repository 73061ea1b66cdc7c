"""The spread and the center of mass of each region's values."""

from functools import partial
from typing import NamedTuple

import numpy as np

from ..labels.cpu.regions import Members
from ..runtime.jit import helper, kernel, unsigned
from ..runtime.pool import map_ranges
from ..simd.vectors import (
    convert,
    first_lanes,
    load,
    load_clipped,
    maximum,
    prefetch,
    splat,
    store,
    where,
)
from .shapes import locate_run

_LANES = 32
_LOOKAHEAD = 16


class Intensities(NamedTuple):
    """(regions, channels) float64 arrays. A NaN spoils all four of its region."""

    mean: np.ndarray
    std: np.ndarray
    min: np.ndarray
    max: np.ndarray


@helper
def prefetch_run(values: np.ndarray, members: Members, member: int) -> None:
    """Start loading the values of a run that comes a little after this one."""
    ahead = unsigned(min(member + _LOOKAHEAD, len(members.spans) - 1))
    begin, end = (
        members.spans[ahead, 0] * values.shape[1],
        members.spans[ahead, 1] * values.shape[1],
    )
    prefetch(values, begin)
    prefetch(values, (begin + end) // 2)
    prefetch(values, end - 1)


@kernel
def _describe(
    values: np.ndarray, members: Members, out: Intensities, lanes: np.ndarray, start: int, stop: int
) -> None:
    """Sums are taken about the region's first pixel, so that the variance does not cancel."""
    channels = values.shape[1]
    stride = channels * max(_LANES // channels, 1)
    for region in range(start, stop):
        first, last = members.offsets[region], members.offsets[region + 1]
        for offset in range(0, channels, _LANES):
            own = min(channels - offset, _LANES)
            for lane in range(own):
                lanes[0, lane] = values[unsigned(members.spans[first, 0]), unsigned(offset + lane)]
            for lane in range(own, _LANES):
                lanes[0, lane] = lanes[0, lane - own]
            low = high = origin = load(lanes, 0, _LANES)
            origin = where(origin - origin == 0, origin, 0.0)
            sums, squares, area = splat(0.0, _LANES), splat(0.0, _LANES), 0
            for member in range(first, last):
                prefetch_run(values, members, member)
                begin, end = members.spans[unsigned(member), 0], members.spans[unsigned(member), 1]
                at, area = begin * channels + offset, area + end - begin
                while at < end * channels:
                    loaded = convert(load_clipped(values, at, _LANES), np.float64)
                    inside, gap = first_lanes(end * channels - at, _LANES), loaded - origin
                    sums = where(inside, sums + gap, sums)
                    squares = where(inside, squares + gap * gap, squares)
                    low = where(inside & ((loaded < low) | (loaded != loaded)), loaded, low)
                    high = where(inside, maximum(loaded, high), high)
                    at += stride
            store(lanes, 0, origin)
            store(lanes, _LANES, sums)
            store(lanes, 2 * _LANES, squares)
            store(lanes, 3 * _LANES, low)
            store(lanes, 4 * _LANES, high)
            for channel in range(own):
                total, power, least, most = 0.0, 0.0, np.inf, -np.inf
                for lane in range(channel, min(stride, _LANES), channels):
                    total, power = total + lanes[1, lane], power + lanes[2, lane]
                    is_less = (lanes[3, lane] < least) | (lanes[3, lane] != lanes[3, lane])
                    least, most = lanes[3, lane] if is_less else least, max(most, lanes[4, lane])
                column, variance = offset + channel, (power - total * total / area) / area
                out.mean[region, column] = lanes[0, channel] + total / area
                out.std[region, column] = 0.0 if variance < 0 else np.sqrt(variance)
                out.min[region, column] = least
                out.max[region, column] = most if least == least else least


def describe_regions(values: np.ndarray, members: Members, workers: int) -> Intensities:
    """The statistics of (pixels, channels) values over each region, of which none is empty."""
    out = Intensities(*np.empty((4, len(members.offsets) - 1, values.shape[1])))

    def task(start: int, stop: int) -> None:
        _describe(values, members, out, np.empty((5, _LANES)), start, stop)

    map_ranges(task, len(out.mean), 0.5 * values.size + 10 * len(members.spans), workers)
    return out


@kernel
def _weigh(
    values: np.ndarray,
    members: Members,
    height: int,
    width: int,
    out: np.ndarray,
    start: int,
    stop: int,
) -> None:
    for region in range(start, stop):
        for channel in range(values.shape[1]):
            mass = along_z = along_y = along_x = 0.0
            for member in range(members.offsets[region], members.offsets[region + 1]):
                prefetch_run(values, members, member)
                z, y, left, right = locate_run(members, member, height, width)
                row_start = (z * height + y) * width
                weight = 0.0
                moment = 0.0
                for x in range(left, right):
                    value = np.float64(values[unsigned(row_start + x), unsigned(channel)])
                    weight += value
                    moment += value * x
                mass += weight
                along_z += weight * z
                along_y += weight * y
                along_x += moment
            out[region, 0, channel] = mass
            out[region, 1, channel] = along_z
            out[region, 2, channel] = along_y
            out[region, 3, channel] = along_x


def weighted_sums(
    values: np.ndarray, members: Members, shape: tuple[int, ...], workers: int
) -> np.ndarray:
    """(regions, 4, channels): the sums of the values, and of the values times z, y and x."""
    out = np.empty((len(members.offsets) - 1, 4, values.shape[1]))
    weigh = partial(_weigh, values, members, shape[1], shape[2], out)
    map_ranges(weigh, len(out), 1.5 * values.size, workers)
    return out
