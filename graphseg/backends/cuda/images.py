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
from ...inputs.images import CheckedImages, Raster, channel_norm, clip_bounds
from ...inputs.value_range import Survey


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

    def scan(self, survey: Survey | None) -> np.ndarray:
        ends = find_extremes(self.pixels, self.inside, None)
        if survey is not None:
            survey.is_photograph[:] = find_ordinary(self.pixels, self.mask, ends)
            survey.ranges[:] = ends[:, None, :2]
        return ends


class ImageGroup(NamedTuple):
    """The images of a batch that are of one kind, and so go through the kernels together."""

    pixels: DeviceArray  # (images, depth, height, width, channels)
    inside: DeviceArray
    raster: Raster
    axes: int  # the caller's spatial ones
    ranges: np.ndarray  # (images, channels, 2)
    lab: bool
    is_photograph: bool
    has_outliers: np.ndarray
    all_channels: DeviceArray  # `pixels`, with an opaque alpha if the caller's had one

    @classmethod
    def of(
        cls, images: CheckedImages, chosen: slice | np.ndarray, channels: int, is_photograph: bool
    ) -> "ImageGroup":
        assert isinstance(images.source, DeviceSource)
        whole, survey = images.source.pixels[chosen], images.survey
        own, ranges = for_cuda_kernels(whole[..., :channels]), survey.ranges[chosen, :channels]
        kind = images.options.works_in_lab(channels, is_photograph), is_photograph
        return cls(
            own,
            images.source.inside,
            images.raster,
            len(images.shape),
            ranges,
            *kind,
            survey.has_outliers[chosen],
            whole,
        )

    @classmethod
    def of_all(cls, images: CheckedImages) -> "ImageGroup":
        """A batch whose images are all of the first one's kind."""
        channels = images.source.pixels.shape[4] - int(images.survey.is_opaque[0])
        return cls.of(images, slice(None), channels, bool(images.survey.is_photograph[0]))

    @property
    def channel_norm(self) -> float:
        return channel_norm(self.pixels.shape[4], self.lab)

    def no_labels(self) -> DeviceArray:
        return namespace(self.pixels).full(self.pixels.shape[:4], -1, np.int32)

    def levels(self, passes: int = 0) -> DeviceArray:
        """The working colours, after so many passes of smoothing."""
        given = self.pixels, self.inside, self.ranges, self.lab
        return working_levels(*given, passes, self.raster.spacing)

    def clipped(self) -> DeviceArray:
        """As `CheckedImage.clipped`."""
        if not self.has_outliers.any():
            return self.pixels
        bounds = clip_bounds(self.ranges, self.lab)
        bounds = np.where(self.has_outliers[:, None, None], bounds, [-np.inf, np.inf])
        xp = namespace(self.pixels)
        bounds = xp.asarray(in_dtype(bounds, self.pixels.dtype))[:, None, None, None]
        return xp.minimum(xp.maximum(self.pixels, bounds[..., 0]), bounds[..., 1])

    def colors(self, means: DeviceArray) -> DeviceArray:
        """(images, regions, channels) means, in working colours from 0 to 100."""
        everywhere = namespace(means).empty(1, bool)
        rows = for_cuda_kernels(means[..., : self.ranges.shape[1]])[:, None, None]
        return working_levels(rows, everywhere, self.ranges, self.lab)[:, 0, 0].astype(float) / UNIT
