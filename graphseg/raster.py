"""The images and labels that pass between the drivers and a backend's stages."""

import math
from typing import Any, NamedTuple

import numpy as np

from ..kernels.image.spec import count_inside


class Raster(NamedTuple):
    """The geometry that the images of a batch share."""

    shape: tuple[int, ...]  # (depth, height, width)
    axes: int  # how many of those the caller's image has
    mask: Any  # of that shape and on the host, holding 0 and 1; an `OutOfCoreMask`; or NO_MASK
    spacing: tuple[float, ...]  # (z, y, x)
    has_units: bool  # whether the caller gave the spacing

    @property
    def image_shape(self) -> tuple[int, ...]:
        """The spatial shape of the caller's image."""
        return self.shape[-self.axes :]

    @property
    def is_volume(self) -> bool:
        return self.shape[0] > 1

    @property
    def all_masked(self) -> bool:
        return self.mask.size > 0 and not self.mask.any()

    @property
    def units(self) -> tuple[float, ...] | None:
        """The spacing, if the caller gave it."""
        return self.spacing if self.has_units else None

    @property
    def finest_spacing(self) -> float:
        return min(self.spacing if self.is_volume else self.spacing[1:])

    def pixels_inside(self) -> int:
        return count_inside(self.mask) if self.mask.size else math.prod(self.shape)

    def in_pixels(self, areas: Any) -> Any:
        """A graph's areas, which are in the units of any spacing, as counts of pixels."""
        return (areas / math.prod(self.spacing) + 0.5) // 1 if self.has_units else areas

    def mean_side(self, regions: int) -> float:
        """The side of a square or a cube that has the mean size of so many regions."""
        sides = [step for step, size in zip(self.spacing, self.shape, strict=True) if size > 1]
        return (self.pixels_inside() * math.prod(sides) / regions) ** (1 / max(len(sides), 1))


class ImageGroup(NamedTuple):
    """Images of one type that go through the stages together. Only a GPU takes several at once.

    The arrays that are typed `Any` are in their backend's own form, and no driver looks into them.
    """

    pixels: Any  # without an opaque alpha
    all_channels: Any  # the same object, unless an alpha was left out
    device_mask: Any
    raster: Raster
    ranges: np.ndarray  # (images, channels, 2)
    lab: bool
    is_photograph: bool
    has_outliers: np.ndarray  # for each image

    @property
    def channels(self) -> int:
        return self.ranges.shape[1]

    @property
    def luminance_channels(self) -> int:
        """The luminance is the mean of so many of the first working colors."""
        return 1 if self.lab else self.channels

    @property
    def channel_norm(self) -> float:
        """The divisor of a distance between colors, so that it does not grow with the channels."""
        return 1.0 if self.lab else math.sqrt(self.channels)


class Labeling(NamedTuple):
    """The labels of an `ImageGroup`, in their backend's own form."""

    labels: Any
    counts: Any  # of each image's regions. A GPU keeps them there, and has none after a cut


def clip_bounds(ranges: np.ndarray, lab: bool) -> np.ndarray:
    """The values past which working colors no longer change."""
    with np.errstate(over="ignore"):
        return ranges if lab else ranges + (ranges[..., 1:] - ranges[..., :1]) * [-1, 1]
