"""SLIC's starting grid, which every backend lays out on the host."""

import math

from ...kernels.slic.cpu.grid import make_grid, regular_grid
from ...kernels.slic.spec import Grid
from ..options import DEFAULT_SUPERPIXELS, SlicOptions
from ..raster import Raster


def lay_grid(raster: Raster, options: SlicOptions, workers: int) -> Grid:
    """The cells that `region_size` or `n_segments` asks for."""
    shape, mask, spacing = raster.shape, raster.mask, raster.spacing
    if options.region_size is not None:
        return regular_grid(shape, mask, spacing, options.region_size, workers)
    return make_grid(shape, mask, spacing, options.n_segments or DEFAULT_SUPERPIXELS, workers)


def count_cells(raster: Raster, options: SlicOptions) -> int:
    """About how many cells that grid has, if nothing is masked."""
    cells = options.n_segments or DEFAULT_SUPERPIXELS
    if options.region_size is not None:
        step = options.region_size * raster.finest_spacing
        axes = zip(raster.shape, raster.spacing, strict=True)
        cells = math.prod(round(min(max(size * each / step, 1), size)) for size, each in axes)
    return min(cells, math.prod(raster.shape))
