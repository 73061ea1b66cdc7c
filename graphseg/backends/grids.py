"""SLIC's starting grid, which every backend lays out on the host."""

import math

from ...kernels.slic.cpu.grid import make_grid, regular_grid
from ...kernels.slic.spec import Grid
from ..inputs.images import Raster
from ..options import DEFAULT_SUPERPIXELS, SlicOptions


def lay_grid(raster: Raster, options: SlicOptions, workers: int) -> Grid:
    """The cells that `region_size` or `n_segments` asks for."""
    shape, mask, spacing = raster.shape, raster.mask, raster.spacing
    if options.region_size is not None:
        return regular_grid(shape, mask, spacing, options.region_size, workers)
    return make_grid(shape, mask, spacing, options.n_segments or DEFAULT_SUPERPIXELS, workers)


def mean_side(raster: Raster, count: int) -> float:
    """The side of a square or a cube of the mean size of `count` superpixels."""
    sides = [length for length, size in zip(raster.spacing, raster.shape, strict=True) if size > 1]
    return (raster.pixels_inside() * math.prod(sides) / count) ** (1 / max(len(sides), 1))
