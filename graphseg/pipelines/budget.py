"""Counts a job's superpixels, tables and polygons against its memory budget."""

from collections.abc import Sequence
from typing import NamedTuple

from ...files.geopackage import POLYGONS_SUFFIX
from ...files.picture import Extent
from ...files.tables import TABLE_SUFFIX
from ..ghs.defaults import plan_ghs
from ..inputs.images import Raster
from ..tiled.memory import BYTES_PER_BAND, check_room, count_cells, superpixel_bytes
from .batch import LabelJob

# Measured bytes, besides those of a superpixel and of a band.
_BYTES_PER_CONTRAST_CELL, _BYTES_PER_ROW, _BYTES_PER_POLYGON = 600, 300, 2200
_ALWAYS_ALLOWED = 64 << 20  # less than the libraries take, so no budget refuses it


class _RegionCosts(NamedTuple):
    """The bytes that each of a job's regions takes in the results that are asked for."""

    row: int  # in the table, which is held whole
    polygon: int  # while it is traced and written

    @classmethod
    def of(cls, suffixes: Sequence[str], channels: int) -> "_RegionCosts":
        row = _BYTES_PER_ROW + BYTES_PER_BAND * channels
        if any(suffix.endswith(POLYGONS_SUFFIX) for suffix in suffixes):
            return cls(row, _BYTES_PER_POLYGON)
        if any(suffix.endswith((TABLE_SUFFIX, ".graph.npz")) for suffix in suffixes):
            return cls(row, 0)
        return cls(0, 0)


def region_bytes(job: LabelJob, suffixes: Sequence[str], extent: Extent) -> int:
    """What the superpixels that were asked for add to the work on an image, or on a tile.

    The default ones are counted with the pixels.
    """
    slic = job.options.slic
    cells = extent.pixels / slic.region_size**2 if slic.region_size else slic.n_segments or 0
    each = superpixel_bytes(slic, extent.channels, False)
    if job.cut:
        each += _BYTES_PER_CONTRAST_CELL
    each += sum(_RegionCosts.of(suffixes, extent.channels))
    return int(min(cells, extent.pixels) * each)


class TiledCosts(NamedTuple):
    """The bytes that a file's regions take when it is labeled in tiles."""

    superpixels: int  # the count, for one time point
    held: int  # however small the tiles are
    has_polygons: bool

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
    job: LabelJob, suffixes: Sequence[str], raster: Raster, times: int, channels: int
) -> TiledCosts:
    """Count from the header, and refuse what this machine cannot hold.

    A file that may be a photograph gets the benefit of the doubt.
    """
    plan = plan_ghs(job.options, raster, True) if job.cut else None
    slic = plan.slic if plan else job.options.slic
    check_room(raster, slic, channels)
    cells = count_cells(raster, slic)
    each = superpixel_bytes(slic, channels, raster.shape[0] > 1)
    if plan and plan.weight == "contrast":
        each += _BYTES_PER_CONTRAST_CELL
    regions = min(cells, job.options.n_regions or cells)
    row, polygon = _RegionCosts.of(suffixes, channels)
    return TiledCosts(cells, cells * each + times * regions * row, polygon > 0)
