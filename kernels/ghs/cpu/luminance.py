"""The downsampled luminance, on which texture and boundary contrast are measured.

Each of its pixels is the mean of a block of the image. That averages noise away, and makes the
measures, and their cost, independent of the image's resolution.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from ...image.cpu.planes import Planes, line_start
from ...image.spec import OUTSIDE, UNIT
from ...runtime.jit import kernel, unsigned
from ...runtime.pool import map_ranges
from ...simd.registers import store_blend
from ...simd.vectors import convert, load, where
from ..spec import BORDER

_LANES = 16


class Luminance(NamedTuple):
    """Padded by `BORDER` on each axis that is longer than 1. NaN is padding, or masked."""

    values: np.ndarray  # (depth, height, width) float32, from 0 to 100
    block: tuple[int, ...]  # the image's pixels to one of these, along each axis
    padding: tuple[int, ...]

    @property
    def steps(self) -> list[int]:
        """The flat distance to the next pixel, along each axis that is longer than 1."""
        return [
            stride // 4
            for stride, pad in zip(self.values.strides, self.padding, strict=True)
            if pad
        ]


@kernel
def _shrink(
    planes: Planes, channels: int, luminance: Luminance, sums: np.ndarray, start: int, stop: int
) -> None:
    (deep, high, wide), width = luminance.block, planes.width
    rows, length = (planes.height + high - 1) // high, sums.shape[1]
    for band in range(start, stop):
        i, j = band // rows, band % rows
        for x in range(length):
            sums[0, x] = sums[1, x] = 0
        for z in range(i * deep, min((i + 1) * deep, planes.depth)):
            for y in range(j * high, min((j + 1) * high, planes.height)):
                for channel in range(channels):
                    line = line_start(planes, z * planes.height + y, channel)
                    for x in range(0, width, _LANES):
                        levels = convert(load(planes.values, line + x, _LANES), np.float32)
                        totals, counts = load(sums, x, _LANES), load(sums, length + x, _LANES)
                        store_blend(sums, x, where(levels != OUTSIDE, totals + levels, totals))
                        store_blend(sums, length + x, where(levels != OUTSIDE, counts + 1, counts))
        out = luminance.values[i + luminance.padding[0], j + luminance.padding[1]]
        x, k = 0, luminance.padding[2]
        while x < width:
            total, count, end = np.float32(0), np.float32(0), min(x + wide, width)
            while x < end:
                total, count, x = total + sums[0, unsigned(x)], count + sums[1, unsigned(x)], x + 1
            out[unsigned(k)] = total / (count * np.float32(UNIT))
            k += 1


def empty_luminance(shape: tuple[int, ...], block: tuple[int, ...]) -> Luminance:
    """All NaN, for an image of `shape`."""
    sizes = [-(-size // side) for size, side in zip(shape, block, strict=True)]
    padding = tuple(BORDER * (size > 1) for size in sizes)
    padded = [size + 2 * pad for size, pad in zip(sizes, padding, strict=True)]
    return Luminance(np.full(padded, np.nan, np.float32), block, padding)


def downsample_luminance(
    planes: Planes, channels: int, block: tuple[int, ...], workers: int
) -> Luminance:
    """Brightness is the mean of the first `channels` channels."""
    luminance = empty_luminance(planes[1:4], block)
    shape = [-(-size // side) for size, side in zip(planes[1:3], block, strict=False)]

    def task(start: int, stop: int) -> None:
        _shrink(
            planes,
            channels,
            luminance,
            np.empty((2, planes.width + _LANES), np.float32),
            start,
            stop,
        )

    work = planes.values.size * (0.2 * channels + 0.4) / planes.channels
    map_ranges(task, shape[0] * shape[1], work, workers)
    return luminance


def labels_of(luminance: Luminance, labels: np.ndarray, workers: int) -> np.ndarray:
    """The label in the middle of each block, padded as the downsampled luminance is, with -1."""
    middles = labels[
        tuple(
            slice(min(side // 2, size - 1), None, side)
            for side, size in zip(luminance.block, labels.shape, strict=True)
        )
    ]
    padded = np.full(luminance.values.shape, -1, np.int32)
    inner = padded[
        tuple(
            slice(pad, pad + size)
            for pad, size in zip(luminance.padding, middles.shape, strict=True)
        )
    ]

    def copy(start: int, stop: int) -> None:
        inner[:, start:stop] = middles[:, start:stop]

    map_ranges(copy, middles.shape[1], middles.size, workers)
    return padded


@kernel
def _blur(values: np.ndarray, step: int, out: np.ndarray, start: int, stop: int) -> None:
    """Average over three along one axis. A pixel stands in for missing ones."""
    for at in range(start, min(stop, step)):
        out[at] = values[at]
    for at in range(max(start, len(values) - step), stop):
        out[at] = values[at]
    for at in range(max(start, step), min(stop, len(values) - step)):
        own = values[unsigned(at)]
        before = values[unsigned(at - step)]
        after = values[unsigned(at + step)]
        before, after = before if before == before else own, after if after == after else own
        out[unsigned(at)] = (before + own + after) * np.float32(1 / 3)


def blurred(luminance: Luminance, workers: int) -> np.ndarray:
    """The flat values, blurred along each axis."""
    values = luminance.values.reshape(-1)
    for step in luminance.steps:
        source, values = values, np.empty_like(values)
        map_ranges(partial(_blur, source, step, values), len(values), len(values) / 2, workers)
    return values
