"""From an image to a coarser grid of bins, and from labels on that grid back to smooth outlines."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ....core.arrays import as_readonly_contiguous
from ...runtime.jit import helper, kernel, unsigned
from ...runtime.pool import map_ranges

_LARGEST = 1e6  # of a scaled mean, so that sums of them keep within float32


@helper
def _add_columns(row: np.ndarray, factor: int, stride: int, first: int, out: np.ndarray) -> None:
    """The sum of each `factor` of the values `row[first::stride]`."""
    step = unsigned(factor * stride)
    values = row[first:]
    if factor == 2:  # in one pass, since such small bins are many
        others = values[stride:]
        for j in range(unsigned(len(out))):
            out[j] = values[j * step] + others[j * step]
        return
    for j in range(unsigned(len(out))):
        out[j] = values[j * step]
    for offset in range(1, factor):
        others = values[offset * stride :]
        for j in range(unsigned(len(out))):
            out[j] += others[j * step]


@kernel
def _bin_rows(
    pixels: np.ndarray,
    mask: np.ndarray,
    factors: tuple[int, int, int],
    origin: float,
    unit: float,
    buffers: tuple[np.ndarray, ...],
    out: np.ndarray,
    start: int,
    stop: int,
) -> None:
    """Each row of `pixels` has its channels side by side."""
    channels, _, rows, columns = out.shape
    depth, height, length = pixels.shape
    width = length // channels
    sums, counts, totals, weights, scales = buffers
    for row in range(start, stop):
        k, i = divmod(row, rows)
        for at in range(unsigned(len(sums))):
            sums[at] = 0
        for x in range(unsigned(width)):
            counts[x] = 0
        for z in range(k * factors[0], min((k + 1) * factors[0], depth)):
            for y in range(i * factors[1], min((i + 1) * factors[1], height)):
                line = pixels[z, y]
                if mask.size == 0:
                    for at in range(unsigned(length)):
                        sums[at] += line[at]
                    for x in range(unsigned(width)):
                        counts[x] += 1
                    continue
                for x in range(width):
                    if mask[z, y, x]:
                        counts[x] += 1
                        for at in range(x * channels, (x + 1) * channels):
                            sums[unsigned(at)] += line[unsigned(at)]
        _add_columns(counts, factors[2], 1, 0, weights)
        for j in range(unsigned(columns)):
            scales[j] = 1 / (weights[j] * unit)
        for channel in range(channels):
            _add_columns(sums, factors[2], channels, channel, totals)
            result = out[channel, k, i]
            for j in range(unsigned(columns)):
                mean = (totals[j] - origin * weights[j]) * scales[j]  # NaN for an empty bin
                mean = _LARGEST if mean > _LARGEST else mean
                result[j] = -_LARGEST if mean < -_LARGEST else mean


def binned_shape(shape: Sequence[int], factors: Sequence[int]) -> tuple[int, ...]:
    return tuple(-(-size // factor) for size, factor in zip(shape, factors, strict=True))


def bin_means(
    pixels: np.ndarray,
    mask: np.ndarray,
    factors: tuple[int, ...],
    origin: float,
    unit: float,
    workers: int,
) -> np.ndarray:
    """A float32 raster for each channel, with `(mean - origin) / unit` of each bin inside the mask.

    `pixels` is (depth, height, width, channels). A bin with no pixel inside is NaN.
    """
    depth, height, _, channels = pixels.shape
    out = np.empty((channels, *binned_shape(pixels.shape[:3], factors)), np.float32)
    lines = pixels.reshape(depth, height, -1)

    def task(start: int, stop: int) -> None:
        columns = out.shape[3]
        padded = columns * factors[2]
        buffers = tuple(map(np.zeros, (padded * channels, padded, columns, columns, columns)))
        _bin_rows(lines, mask, factors, origin, unit, buffers, out, start, stop)

    map_ranges(task, math.prod(out.shape[1:3]), 0.5 * pixels.size + 3 * out.size, workers)
    return out


class Between(NamedTuple):
    """Where the pixels along one axis lie among the centers of the bins."""

    bins: np.ndarray  # (pixels, 2): the one before each, and the one after
    shares: np.ndarray  # (pixels, 2): the weights of those
    spans: np.ndarray  # of pixels that have the same two bins: those, the start and the stop


def between_bins(pixels: slice, factor: int, bins: slice) -> Between:
    """For some of an axis's pixels, counted in a window of its bins."""
    before, rest = np.divmod(2 * np.arange(pixels.start, pixels.stop) + 1 - factor, 2 * factor)
    share = rest / (2 * factor)
    pairs = np.column_stack([before, before + 1]).clip(bins.start, bins.stop - 1) - bins.start
    starts = np.flatnonzero(np.diff(before, prepend=before[0] - 1))
    spans = np.column_stack([pairs[starts], starts, np.append(starts[1:], len(before))])
    return Between(pairs, np.column_stack([1 - share, share]).astype(np.float32), spans)


class _Corners(NamedTuple):
    """The rows of bins around a row of pixels, and for each column of bins, what they hold."""

    rows: np.ndarray
    weights: np.ndarray
    heights: np.ndarray  # the interpolated margin, which is positive in an object
    least: np.ndarray  # label, as unsigned, so that -1 comes last
    greatest: np.ndarray


@helper
def _add_row(labels: np.ndarray, margins: np.ndarray, weight: float, corners: _Corners) -> None:
    heights, least, greatest = corners.heights, corners.least, corners.greatest
    for j in range(unsigned(len(labels))):
        margin = weight * abs(margins[j])
        heights[j] += margin if labels[j] >= 0 else -margin
        least[j] = min(least[j], np.uint32(labels[j]))
        greatest[j] = max(greatest[j], labels[j])


@helper
def _vote(labels: np.ndarray, corners: _Corners, count: int, along: Between, x: int) -> int:
    """The label with the most weight among the bins around a pixel."""
    best, most = -1, 0.0
    for corner in range(2 * count):
        label = labels[corners.rows[corner >> 1], along.bins[x, corner & 1]]
        if label < 0 or label == best:
            continue
        total = 0.0
        for other in range(2 * count):
            if labels[corners.rows[other >> 1], along.bins[x, other & 1]] == label:
                total += corners.weights[other >> 1] * along.shares[x, other & 1]
        if total > most or (total == most and label < best):
            best, most = label, total
    return best


@kernel
def _outline_rows(
    labels: np.ndarray,
    margins: np.ndarray,
    height: int,
    axes: tuple[Between, Between, Between],
    corners: _Corners,
    out: np.ndarray,
    start: int,
    stop: int,
) -> None:
    """`labels`, `margins` and `out` have a row for each z and y."""
    deep, down, along = axes
    heights, least, greatest = corners.heights, corners.least, corners.greatest
    for row in range(start, stop):
        z, y = divmod(row, len(down.bins))
        for j in range(unsigned(len(heights))):
            heights[j], least[j], greatest[j] = 0, 2**32 - 1, -1
        count = 0
        for corner in range(4):
            weight = deep.shares[z, corner >> 1] * down.shares[y, corner & 1]
            if weight > 0:
                source = deep.bins[z, corner >> 1] * height + down.bins[y, corner & 1]
                corners.rows[count], corners.weights[count] = source, weight
                count += 1
                _add_row(labels[source], margins[source], weight, corners)
        result = out[row]
        for x in range(unsigned(len(result))):
            result[x] = -1
        for span in range(unsigned(len(along.spans))):
            left, right = unsigned(along.spans[span, 0]), unsigned(along.spans[span, 1])
            if max(heights[left], heights[right]) <= 0:
                continue
            label = max(greatest[left], greatest[right])
            before, after = heights[left], heights[right]
            pixels = range(unsigned(along.spans[span, 2]), unsigned(along.spans[span, 3]))
            for x in pixels:
                height_here = along.shares[x, 0] * before + along.shares[x, 1] * after
                result[x] = label if height_here > 0 else -1
            if min(least[left], least[right]) != label:
                for x in pixels:
                    if result[x] >= 0:
                        result[x] = _vote(labels, corners, count, along, x)


def outline_labels(
    labels: np.ndarray, margins: np.ndarray, axes: Sequence[Between], workers: int
) -> np.ndarray:
    """Labels of bins as labels of pixels, with -1 for the background.

    `margins` says how far each bin is from the threshold, on either side. An outline runs where
    their linear interpolation crosses it, and two labels meet where they weigh the same.
    """
    _, height, width = labels.shape
    out = np.empty([len(axis.bins) for axis in axes], np.int32)
    rows = out.reshape(-1, out.shape[2])
    labels = as_readonly_contiguous(labels).reshape(-1, width)
    margins = as_readonly_contiguous(margins).reshape(-1, width)

    def task(start: int, stop: int) -> None:
        columns = (np.empty(width, dtype) for dtype in (np.float32, np.uint32, np.int32))
        corners = _Corners(np.empty(4, np.intp), np.empty(4, np.float32), *columns)
        _outline_rows(labels, margins, height, tuple(axes), corners, rows, start, stop)

    map_ranges(task, len(rows), 2 * out.size, workers)
    return out
