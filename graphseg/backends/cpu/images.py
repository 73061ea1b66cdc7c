"""One checked image in the forms that the CPU's kernels take.

Here the `pixels` of an `ImageGroup` are one image's, as (depth, height, width, channels).
"""

import math
from typing import NamedTuple

import numpy as np

from ....core.arrays import as_readonly_contiguous
from ....kernels.image.cpu.conversion import fill_planes
from ....kernels.image.cpu.extremes import find_extremes
from ....kernels.image.cpu.layouts import is_planar
from ....kernels.image.cpu.photographs import mark_ordinary
from ....kernels.image.cpu.planes import Planes, empty_planes
from ....kernels.image.cpu.smoothing import pulls_for, smooth
from ....kernels.image.spec import NO_MASK, UNIT, in_dtype
from ...inputs.value_range import ImageStatistics
from ...options import ValueRange
from ...raster import ImageGroup, clip_bounds


def working_planes(image: ImageGroup, passes: int, workers: int) -> tuple[Planes, Planes]:
    """The image in its working colors after so many passes of smoothing, and a spare copy."""
    planes, spare = empty_planes(image.pixels.shape, 2)
    raster, pulls = image.raster, None
    if passes and planes.depth == 1:
        passes, pulls = passes - 1, pulls_for(raster.spacing, False)
    fill_planes(planes, image.pixels, raster.mask, image.ranges[0], image.lab, workers, pulls)
    if passes and smooth(planes, spare, passes, raster.spacing, workers) is spare:
        return spare, planes
    return planes, spare


def clipped_pixels(image: ImageGroup) -> np.ndarray:
    """The pixels, with outliers clipped as in the working colors."""
    pixels = as_readonly_contiguous(image.pixels)
    if not image.has_outliers[0]:
        return pixels
    bounds = in_dtype(clip_bounds(image.ranges[0], image.lab), pixels.dtype)
    rows = pixels.reshape(-1, math.prod(pixels.shape[2:]))  # NumPy is slow on a short last axis
    rows = rows.clip(*np.tile(bounds.T, pixels.shape[2]))
    return as_readonly_contiguous(rows.reshape(pixels.shape))


def working_colors(means: np.ndarray, ranges: ValueRange, lab: bool) -> np.ndarray:
    """Rows of colors in Lab, or stretched from 0 to 100."""
    (working,) = empty_planes((1, 1, *means.shape))
    per_channel = np.empty((means.shape[1], 2))
    per_channel[:] = ranges
    fill_planes(working, as_readonly_contiguous(means[None, None]), NO_MASK, per_channel, lab, 1)
    return working.as_array()[0, 0] / UNIT


def some_bands(pixels: np.ndarray, bands: slice) -> np.ndarray:
    """A contiguous copy. NumPy is quicker band by band than over a short last axis."""
    chosen = pixels[..., bands]
    if chosen.shape == pixels.shape:
        return as_readonly_contiguous(pixels)
    return as_readonly_contiguous(
        np.stack([chosen[..., band] for band in range(chosen.shape[-1])], axis=-1)
    )


def _bands_in_place(pixels: np.ndarray, bands: slice) -> np.ndarray:
    """`some_bands`, but planar pixels stay where they are."""
    return pixels[..., bands] if is_planar(pixels) else some_bands(pixels, bands)


class HostSource(NamedTuple):
    """A `PixelSource` of read-only (images, depth, height, width, channels) `pixels`.

    They are contiguous, or else one planar image.
    """

    pixels: np.ndarray
    mask: np.ndarray
    workers: int

    def take(self, images: np.ndarray, pixels: np.ndarray) -> np.ndarray:
        flat = images[:, None] * math.prod(self.pixels.shape[1:4]) + pixels
        rows = self.pixels.reshape(-1, self.pixels.shape[4])
        return rows.take(flat, axis=0) if rows.flags.c_contiguous else rows[flat]

    def extremes(self, images: np.ndarray, bands: slice, fences: np.ndarray | None) -> np.ndarray:
        first, last = images[0], images[-1]
        chosen = self.pixels[slice(first, last + 1) if last - first < len(images) else images]
        return find_extremes(_bands_in_place(chosen, bands), self.mask, fences, self.workers)

    def scan(self, statistics: ImageStatistics | None) -> np.ndarray:
        if statistics is None:
            return find_extremes(self.pixels, self.mask, None, self.workers)
        return mark_ordinary(
            self.pixels, self.mask, statistics.ranges, statistics.is_photograph, self.workers
        )

    def select(
        self, images: slice | np.ndarray, channels: int
    ) -> tuple[np.ndarray, np.ndarray, None]:
        whole = self.pixels[images].squeeze(0)
        colors = whole if channels == whole.shape[3] else _bands_in_place(whole, slice(channels))
        return colors, whole, None
