"""A checked batch of images in the form that the CUDA kernels take."""

import math
from types import ModuleType
from typing import NamedTuple

import numpy as np

from ....core.arrays import namespace
from ....core.devices import asnumpy
from ....core.typing import DeviceArray
from ....kernels.image.cuda.extremes import find_extremes
from ....kernels.image.cuda.levels import working_levels
from ....kernels.image.cuda.photographs import find_ordinary
from ....kernels.image.spec import UNIT, in_dtype
from ...inputs.value_range import ImageStatistics
from ...raster import ImageGroup, clip_bounds


def for_cuda_kernels(array: DeviceArray) -> DeviceArray:
    """Contiguous, and of a dtype that kernels do arithmetic in."""
    dtype = {"?": np.uint8, "e": np.float32}.get(array.dtype.char, array.dtype)
    return namespace(array).ascontiguousarray(array, dtype)


def device_mask(xp: ModuleType, mask: np.ndarray) -> DeviceArray:
    """The flat mask that `is_inside` reads."""
    return xp.asarray(mask.reshape(-1) != 0) if mask.size else xp.empty(1, bool)


class DeviceSource(NamedTuple):
    """A `PixelSource` on a GPU."""

    pixels: DeviceArray
    mask: np.ndarray
    inside: DeviceArray  # see `device_mask`

    def take(self, images: np.ndarray, pixels: np.ndarray) -> np.ndarray:
        xp, values = namespace(self.pixels), self.pixels.reshape(-1, self.pixels.shape[4])
        flat = xp.asarray(images * math.prod(self.pixels.shape[1:4]))[:, None] + xp.asarray(pixels)
        return asnumpy(values.take(flat, axis=0))

    def extremes(self, images: np.ndarray, bands: slice, fences: np.ndarray | None) -> np.ndarray:
        chosen = self.pixels if len(images) == len(self.pixels) else self.pixels[images]
        return find_extremes(for_cuda_kernels(chosen[..., bands]), self.inside, fences)

    def scan(self, statistics: ImageStatistics | None) -> np.ndarray:
        ends = find_extremes(self.pixels, self.inside, None)
        if statistics is not None:
            statistics.is_photograph[:] = find_ordinary(self.pixels, self.mask, ends)
            statistics.ranges[:] = ends[:, None, :2]
        return ends

    def select(
        self, images: slice | np.ndarray, channels: int
    ) -> tuple[DeviceArray, DeviceArray, DeviceArray]:
        whole = self.pixels[images]
        colors = whole if channels == whole.shape[4] else for_cuda_kernels(whole[..., :channels])
        return colors, whole, self.inside


def clipped_pixels(image: ImageGroup) -> DeviceArray:
    """The pixels, with outliers clipped as in the working colors."""
    if not image.has_outliers.any():
        return image.pixels
    bounds = clip_bounds(image.ranges, image.lab)
    bounds = np.where(image.has_outliers[:, None, None], bounds, [-np.inf, np.inf])
    xp = namespace(image.pixels)
    bounds = xp.asarray(in_dtype(bounds, image.pixels.dtype))[:, None, None, None]
    return xp.minimum(xp.maximum(image.pixels, bounds[..., 0]), bounds[..., 1])


def mean_colors(image: ImageGroup, means: DeviceArray) -> DeviceArray:
    """(images, regions, channels) means, in working colors from 0 to 100."""
    everywhere = namespace(means).empty(1, bool)
    rows = for_cuda_kernels(means)[:, None, None]
    return working_levels(rows, everywhere, image.ranges, image.lab)[:, 0, 0].astype(float) / UNIT
