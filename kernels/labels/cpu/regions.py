"""Moves values between pixels and regions: measuring, reducing and painting."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ....core.arrays import as_readonly_contiguous
from ....core.threads import check_stop
from ...runtime.jit import kernel, signed, unsigned
from ...runtime.pool import map_ranges, split, threads_for
from ...simd.vectors import convert, first_lanes, load, load_clipped, prefetch, splat, store, where
from .runs import find_runs

_LANES = 32
_EXTREME_LANES = 16
_LOOKAHEAD = 16
_COPIED_BYTES = 16


class Members(NamedTuple):
    """The runs of each region, in raster order, so that sums do not depend on the threads."""

    spans: np.ndarray  # (runs, 2): first pixel and end, grouped by region
    offsets: np.ndarray  # region r has spans[offsets[r]:offsets[r + 1]]


@kernel
def _count_members(
    labels: np.ndarray, starts: np.ndarray, counts: np.ndarray, start: int, stop: int
) -> None:
    for run in range(start, stop):
        counts[unsigned(labels[unsigned(starts[unsigned(run)])] + 1)] += 1


@kernel
def _place_members(
    labels: np.ndarray,
    starts: np.ndarray,
    cursors: np.ndarray,
    spans: np.ndarray,
    start: int,
    stop: int,
) -> None:
    for run in range(start, stop):
        first = starts[unsigned(run)]
        slot = unsigned(labels[unsigned(first)] + 1)
        at = unsigned(cursors[slot])
        spans[at, 0], spans[at, 1] = first, starts[unsigned(run + 1)]
        cursors[slot] += 1


@kernel
def _start_cursors(counts: np.ndarray) -> None:
    so_far = 0
    for label in range(counts.shape[1]):
        for share in range(len(counts)):
            counts[share, label], so_far = so_far, so_far + counts[share, label]


def list_members(labels: np.ndarray, count: int, workers: int) -> Members:
    """Group the runs of a read-only int32 raster that holds -1 to `count - 1`: a counting sort."""
    starts, flat = find_runs(labels, False, workers).starts, labels.reshape(-1)
    length, spans = len(starts) - 1, np.empty((len(starts) - 1, 2), np.int32)
    shares = min(threads_for(8 * length, workers), length // (count + 1)) or 1
    cursors = np.zeros((shares, count + 1), np.int32)

    def each_share(step: Callable[..., None], *outputs: np.ndarray) -> None:
        def task(start: int, stop: int) -> None:
            for share in range(start, stop):
                first, end = length * share // shares, length * (share + 1) // shares
                for low, high in split(end - first, 4 * (end - first)):
                    check_stop()
                    step(flat, starts, cursors[share], *outputs, first + low, first + high)

        map_ranges(task, shares, 8 * length, shares)

    each_share(_count_members)
    _start_cursors(cursors)
    each_share(_place_members, spans)
    # Each label's last cursor now stands where the next label's runs begin; -1 came first.
    return Members(spans, cursors[-1])


@kernel
def _measure(
    members: Members, height: int, width: int, out: np.ndarray, start: int, stop: int
) -> None:
    for region in range(start, stop):
        area, sum_z, sum_y, twice_sum_x = 0, 0, 0, 0
        for at in range(members.offsets[region], members.offsets[region + 1]):
            first = members.spans[unsigned(at), 0]
            length = members.spans[unsigned(at), 1] - first
            row = signed(np.uint32(first) // np.uint32(width))
            z = signed(np.uint32(row) // np.uint32(height)) if row >= height else 0
            area += length
            sum_z += length * z
            sum_y += length * (row - z * height)
            twice_sum_x += length * (2 * (first - row * width) + length - 1)
        out[region, 0], out[region, 1] = area, sum_z
        out[region, 2], out[region, 3] = sum_y, twice_sum_x // 2


def measure_regions(
    members: Members, shape: tuple[int, ...], workers: int
) -> tuple[np.ndarray, np.ndarray]:
    """Each region's pixel count, and the sums of its pixels' (z, y, x)."""
    out = np.empty((len(members.offsets) - 1, 4), np.int64)
    measure = functools.partial(_measure, members, shape[1], shape[2], out)
    map_ranges(measure, len(out), 4 * len(members.spans), workers)
    return out[:, 0].copy(), out[:, 1:]


@kernel
def _sum(
    values: np.ndarray, members: Members, out: np.ndarray, lanes: np.ndarray, start: int, stop: int
) -> None:
    """Add up whole vectors of interleaved channels; a lane always meets the same channel."""
    channels = out.shape[1]
    stride = channels * max(_LANES // channels, 1)
    for region in range(start, stop):
        for offset in range(0, channels, _LANES):
            sums = splat(0.0, _LANES)
            for member in range(members.offsets[region], members.offsets[region + 1]):
                ahead = min(member + _LOOKAHEAD, len(members.spans) - 1)
                prefetch(values, members.spans[unsigned(ahead), 1] * channels - 1)
                at = members.spans[unsigned(member), 0] * channels + offset
                end = members.spans[unsigned(member), 1] * channels
                while at < end:
                    loaded = convert(load_clipped(values, at, _LANES), np.float64)
                    sums = where(first_lanes(end - at, _LANES), sums + loaded, sums)
                    at += stride
            store(lanes, 0, sums)
            for channel in range(min(channels - offset, _LANES)):
                result = 0.0
                for lane in range(channel, min(stride, _LANES), channels):
                    result += lanes[lane]
                out[region, offset + channel] = result


def sum_regions(values: np.ndarray, members: Members, workers: int) -> np.ndarray:
    """The float64 sums of (pixels, channels) values over each region."""
    out = np.empty((len(members.offsets) - 1, values.shape[1]))

    def task(start: int, stop: int) -> None:
        _sum(values, members, out, np.empty(_LANES), start, stop)

    map_ranges(task, len(out), 0.3 * values.size + 6 * len(members.spans), workers)
    return out


@kernel
def _extreme(
    values: np.ndarray,
    members: Members,
    greatest: bool,
    out: np.ndarray,
    lanes: np.ndarray,
    start: int,
    stop: int,
) -> None:
    """As `_sum`, but a lane keeps its least or greatest value, or any NaN."""
    channels = out.shape[1]
    stride = channels * max(_EXTREME_LANES // channels, 1)
    for region in range(start, stop):
        for offset in range(0, channels, _EXTREME_LANES):
            own = min(channels - offset, _EXTREME_LANES)
            first = members.spans[members.offsets[region], 0]
            for channel in range(own):
                for lane in range(channel, _EXTREME_LANES, channels):
                    lanes[lane] = values[first, offset + channel]
            best = load(lanes, 0, _EXTREME_LANES)
            for member in range(members.offsets[region], members.offsets[region + 1]):
                ahead = min(member + _LOOKAHEAD, len(members.spans) - 1)
                prefetch(values, members.spans[unsigned(ahead), 1] * channels - 1)
                at = members.spans[unsigned(member), 0] * channels + offset
                end = members.spans[unsigned(member), 1] * channels
                while at < end:
                    loaded = load_clipped(values, at, _EXTREME_LANES)
                    beats = (loaded > best if greatest else loaded < best) | (loaded != loaded)
                    best = where(beats & first_lanes(end - at, _EXTREME_LANES), loaded, best)
                    at += stride
            store(lanes, 0, best)
            for channel in range(own):
                result = lanes[channel]
                for lane in range(channel, min(stride, _EXTREME_LANES), channels):
                    value = lanes[lane]
                    is_better = value > result if greatest else value < result
                    result = value if is_better or value != value else result
                out[region, offset + channel] = result


def extreme_of_regions(
    values: np.ndarray, members: Members, greatest: bool, workers: int
) -> np.ndarray:
    """The least or greatest of (pixels, channels) values in each region, of which none is empty."""
    out = np.empty((len(members.offsets) - 1, values.shape[1]), values.dtype)

    def task(start: int, stop: int) -> None:
        _extreme(values, members, greatest, out, np.zeros(_EXTREME_LANES, out.dtype), start, stop)

    map_ranges(task, len(out), 0.3 * values.size + 6 * len(members.spans), workers)
    return out


@kernel
def _look_up(labels: np.ndarray, table: np.ndarray, out: np.ndarray, start: int, stop: int) -> None:
    for pixel in range(unsigned(start), unsigned(stop)):
        out[pixel] = table[unsigned(labels[pixel] + 1)]


@kernel
def _copy_rows(
    labels: np.ndarray, table: np.ndarray, size: int, out: np.ndarray, start: int, stop: int
) -> None:
    """Copy rows of `size` bytes by whole vectors. The next pixels overwrite what spills."""
    rest = max(stop - 1 - _COPIED_BYTES // size, start)
    if size == 3:  # 8-bit colors, for which the compiler unrolls the loop
        for pixel in range(unsigned(start), unsigned(rest)):
            store(out, 3 * signed(pixel), load(table, 3 * (labels[pixel] + 1), 4))
    elif size <= _COPIED_BYTES:
        for pixel in range(start, rest):
            source = (labels[unsigned(pixel)] + 1) * size
            store(out, pixel * size, load(table, source, _COPIED_BYTES))
    else:
        for pixel in range(start, rest):
            source = (labels[unsigned(pixel)] + 1) * size
            for at in range(0, size, _COPIED_BYTES):
                store(out, pixel * size + at, load(table, source + at, _COPIED_BYTES))
    for pixel in range(rest, stop):
        for at in range(size):
            out[pixel * size + at] = table[(labels[pixel] + 1) * size + at]


def paint_regions(
    labels: np.ndarray, table: np.ndarray, out: np.ndarray, workers: int
) -> np.ndarray:
    """`out[...] = table[labels + 1]`, for a contiguous numeric table. `out` may be `labels`."""
    if not out.size:
        return out
    flat = as_readonly_contiguous(labels, np.int32).reshape(-1)
    rows, pixels, size = table.reshape(-1), out.reshape(-1), table.nbytes // len(table)
    if size in (1, 2, 4, 8):  # only the width matters to a copy
        task = functools.partial(_look_up, flat, rows.view(f"u{size}"), pixels.view(f"u{size}"))
    else:
        padded = np.concatenate([rows.view(np.uint8), np.zeros(_COPIED_BYTES, np.uint8)])
        task = functools.partial(_copy_rows, flat, padded, size, pixels.view(np.uint8))
    map_ranges(task, len(flat), 0.4 * len(flat) + 0.1 * out.nbytes, workers)
    return out
