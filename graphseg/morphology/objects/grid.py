"""The grid of bins on which objects are found. It gives them one size, whatever their diameter."""

import math
from typing import NamedTuple

import numpy as np

from ....kernels.image.spec import NO_MASK
from ....kernels.morphology.cpu.filters import gaussian_filter, gaussian_radius
from ....kernels.morphology.cpu.resampling import binned_shape
from ...raster import Raster

_BINS_ACROSS = 11  # an object


class BinGrid(NamedTuple):
    """Each tuple is along (z, y, x). Its methods take lengths in diameters."""

    shape: tuple[int, ...]
    factors: tuple[int, ...]  # pixels in a bin
    diameters: tuple[float, ...]  # in bins; 0 along an axis that has one bin
    is_masked: bool

    @classmethod
    def of(cls, raster: Raster, diameter: float) -> "BinGrid":
        across = [diameter * (raster.finest_spacing / step) for step in raster.spacing]
        factors = tuple(
            max(round(min(pixels / _BINS_ACROSS, size)), 1)
            for pixels, size in zip(across, raster.shape, strict=True)
        )
        shape = binned_shape(raster.shape, factors)
        diameters = tuple(
            pixels / factor if size > 1 else 0.0
            for pixels, factor, size in zip(across, factors, shape, strict=True)
        )
        return cls(shape, factors, diameters, raster.mask.size > 0)

    @property
    def raster(self) -> Raster:
        return Raster(self.shape, 3, NO_MASK, (1.0, 1.0, 1.0), False)

    @property
    def spanned_axes(self) -> int:
        """The number of axes along which an object has more than one bin."""
        return max(sum(diameter > 1 for diameter in self.diameters), 1)

    @property
    def object_size(self) -> float:
        """The bins in a typical round object, or in as much of it as the image has room for."""
        sides = np.clip(self.diameters, 1, self.shape)
        return float(sides.prod()) * (1, math.pi / 4, math.pi / 6)[self.spanned_axes - 1]

    def radii(self, length: float) -> tuple[int, ...]:
        return tuple(round(length * diameter) for diameter in self.diameters)

    def sigmas(self, length: float) -> tuple[float, ...]:
        return tuple(length * diameter for diameter in self.diameters)

    def blur_radii(self, sigma: float) -> tuple[int, ...]:
        return tuple(map(gaussian_radius, self.sigmas(sigma)))

    def blur(self, values: np.ndarray, sigma: float, workers: int) -> np.ndarray:
        """A Gaussian blur that leaves out the masked bins, which are NaN and stay so."""
        sigmas = self.sigmas(sigma)
        if not self.is_masked:
            return gaussian_filter(values, sigmas, workers)
        inside = ~np.isnan(values)
        sums = gaussian_filter(np.where(inside, values, 0), sigmas, workers)
        weights = gaussian_filter(inside.astype(np.float32), sigmas, workers)
        return np.asarray(sums / np.where(inside, weights, np.nan))
