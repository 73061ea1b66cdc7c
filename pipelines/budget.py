"""Counts a job's superpixels and outputs against its memory budget."""

from collections.abc import Sequence
from typing import NamedTuple

from ..files.picture import Extent, Picture
from ..graphseg.backends.grids import count_cells
from ..graphseg.backends.tiled.memory import BYTES_PER_BAND, check_room, superpixel_bytes
from ..graphseg.options import LabelOptions, SlicOptions
from ..graphseg.raster import Raster
from .outputs import OUTPUTS, Output

# Measured bytes, besides those of a superpixel and of a band.
_BYTES_PER_PIXEL = 12
_BYTES_PER_LUMINANCE_CELL = 600
_BYTES_PER_ROW = 300
_ALWAYS_ALLOWED = 64 << 20  # less than the libraries take, so no budget refuses it


def _row_bytes(outputs: Sequence[Output], channels: int) -> int:
    """What each region takes in a table or a graph, which is held whole."""
    has_rows = any(output.has_rows for output in outputs)
    return _BYTES_PER_ROW + BYTES_PER_BAND * channels if has_rows else 0


def pixel_bytes(outputs: Sequence[Output]) -> int:
    """What the work on a pixel takes, besides the image's copies. Outputs are made in turn."""
    return _BYTES_PER_PIXEL + max((output.pixel_bytes for output in outputs), default=0)


def side_bytes(header: Picture) -> int:
    """What a pixel of a side file takes: as stored, as converted, and as the kernels take it."""
    return header.pixels.shape[-1] * (2 * header.pixels.itemsize + 4)


def region_bytes(options: LabelOptions, output_names: Sequence[str], extent: Extent) -> int:
    """What the superpixels that were asked for add to the work on an image, or on a tile.

    The default ones are counted with the pixels.
    """
    outputs = [OUTPUTS[name] for name in output_names]
    size = options.region_size
    cells = extent.pixels / size**2 if size else options.n_segments or 0
    if isinstance(options, SlicOptions):
        each = superpixel_bytes(options, extent.channels, False)
    else:
        each = superpixel_bytes(SlicOptions(), extent.channels, False) + _BYTES_PER_LUMINANCE_CELL
    each += _row_bytes(outputs, extent.channels) + sum(output.region_bytes for output in outputs)
    return int(min(cells, extent.pixels) * each)


class TiledCosts(NamedTuple):
    """The bytes that a file's regions take when it is labeled in tiles."""

    superpixels: int  # the count, for one time point
    held: int  # however small the tiles are

    def check(self, max_bytes: int) -> None:
        """Raise `ValueError` if no tiling can keep to the budget."""
        if self.held > max(max_bytes, _ALWAYS_ALLOWED):
            raise ValueError(
                f"its {self.superpixels:,} superpixels and their results need about "
                f"{self.held / 2**30:,.2f} GiB, which tiles cannot reduce, and max_bytes "
                f"(--memory) is {max_bytes / 2**30:.3g} GiB; raise that, raise region_size "
                "(--region-size), or lower n_segments (--n-segments)"
            )


def tiled_costs(
    options: LabelOptions, outputs: Sequence[Output], raster: Raster, times: int, channels: int
) -> TiledCosts:
    """Count from the header, and refuse what this machine cannot hold.

    A file that may be a photograph gets the benefit of the doubt.
    """
    each, wanted = 0, None
    if isinstance(options, SlicOptions):
        slic = options
    else:
        weight = options.weight_for(raster, options.is_photograph(raster) is not False)
        slic, wanted = options.slic_for(raster, weight), options.n_regions
        each = _BYTES_PER_LUMINANCE_CELL if weight.reads_luminance else 0
    check_room(raster, slic, channels)
    cells = count_cells(raster, slic)
    each += superpixel_bytes(slic, channels, raster.is_volume)
    rows = times * min(cells, wanted or cells)
    return TiledCosts(cells, cells * each + rows * _row_bytes(outputs, channels))
