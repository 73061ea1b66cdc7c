"""Estimates what a run in tiles holds for its superpixels, which no tiling makes smaller."""

from ....core.limits import usable_memory
from ...options import FINER, SlicOptions
from ...raster import Raster
from ..grids import count_cells

MAX_CELL_PIXELS = 2**29  # a cell is read whole, with a margin
BYTES_PER_BAND = 100
_BYTES_PER_SUPERPIXEL = 600


def superpixel_bytes(options: SlicOptions, channels: int, is_volume: bool) -> int:
    """The most that is held for one superpixel."""
    held = _BYTES_PER_SUPERPIXEL + BYTES_PER_BAND * channels
    if options.every_pixel:  # two copies of a row of sums for each neighbor
        held += (27 if is_volume else 9) * 8 * (channels + 8)
    return FINER * held if options.refine else held


def check_room(raster: Raster, options: SlicOptions, channels: int) -> None:
    """Raise `ValueError` if what is held for the superpixels, or one of them, cannot fit."""
    cells = count_cells(raster, options)
    needed = cells * superpixel_bytes(options, channels, raster.shape[0] > 1)
    if needed > usable_memory():
        raise ValueError(
            f"{cells:,} superpixels need about {needed / 2**30:,.0f} GiB, more than this machine "
            "has; raise region_size, or lower n_segments"
        )
    if raster.pixels_inside() / cells > MAX_CELL_PIXELS:
        raise ValueError(
            f"a superpixel may have {MAX_CELL_PIXELS:,} pixels; "
            "lower region_size, or raise n_segments"
        )
