"""SLIC's grid on a GPU."""

import functools
import math
from types import ModuleType
from typing import NamedTuple

from ....core.arrays import namespace
from ....kernels.image.spec import NO_MASK
from ....kernels.slic.cuda.layout import Layout, lay_out
from ...options import SlicOptions
from ...raster import ImageGroup, Raster
from ..grids import lay_grid
from .images import device_mask

_MAX_REMEMBERED_PIXELS = 2**23  # of a raster; its layout takes up to 60 bytes for each


class DeviceGrid(NamedTuple):
    layout: Layout
    step: float


@functools.lru_cache(4)
def _remembered_layout(
    xp: ModuleType, device: int, raster: Raster, n_segments: int | None, region_size: float | None
) -> Layout:
    """`raster` has None for its mask, so that it can be hashed."""
    options = SlicOptions(n_segments=n_segments, region_size=region_size)
    grid = lay_grid(raster._replace(mask=NO_MASK), options, 1)
    layout = lay_out(grid, raster.shape, device_mask(xp, NO_MASK))
    xp.cuda.get_current_stream().synchronize()  # so that any stream may read it
    return layout


def lay_device_grid(image: ImageGroup, options: SlicOptions) -> DeviceGrid:
    """The grid on the device. A video's frames share one, which spares each its uploads."""
    raster = image.raster
    if raster.mask.size or math.prod(raster.shape) > _MAX_REMEMBERED_PIXELS:
        layout = lay_out(lay_grid(raster, options, 1), raster.shape, image.device_mask)
    else:
        xp = namespace(image.pixels)
        device = xp.cuda.runtime.getDevice()
        layout = _remembered_layout(
            xp, device, raster._replace(mask=None), options.n_segments, options.region_size
        )
    return DeviceGrid(layout, layout.grid.step)
