"""The table of results that can be written beside the labels.

The commands' flags, the file names and the memory budget all come from it. It loads quickly, so
that `--help` does, and each writer imports what it needs.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ..core.optional import import_optional
from ..files.geopackage import MAX_FIELDS, POLYGONS_SUFFIX
from ..files.picture import Georeference, Picture, spatial_axes
from ..files.write.tables import TABLE_SUFFIX, encode_csv
from ..graphseg.regions.picture_columns import georeference_of

if TYPE_CHECKING:
    from ..core.typing import Labels
    from ..files.geopackage import Features
    from ..jobs.results import Outputs
    from .labeled import Labeled

DRAWINGS = "mosaic", "boundaries", "graph", "segmentation"

_FIELDS_PER_BAND = 4
_MAX_OTHER_FIELDS = 22
MAX_POLYGON_BANDS = (MAX_FIELDS - _MAX_OTHER_FIELDS) // _FIELDS_PER_BAND


class Output(NamedTuple):
    """A kind of result. Its key in `OUTPUTS` is its flag, and `process_collection`'s keyword."""

    help: str
    endings: tuple[str, ...]  # of its files, after `NAME.segments`
    write: Callable[[Labeled, Outputs, str], None]  # puts the file that has this suffix
    check_install: Callable[[], None] = lambda: None
    refusal: Callable[[Picture], str | None] = lambda _: None  # why an image cannot have it
    is_shared: bool = False  # users make such files too, so a foreign one is no obstacle
    needs_superpixels: bool = False
    options: tuple[str, ...] = ()  # the fields of `OutputOptions` that its stamp covers
    # Measured memory, for the budget.
    pixel_bytes: int = 0
    has_rows: bool = False  # a row for each region is held whole
    region_bytes: int = 0  # for each region that is in work
    library_bytes: int = 0


def _write_graph(labeled: Labeled, outputs: Outputs, suffix: str) -> None:
    from ..graphseg.regions.graph_files import encode_graph

    outputs.put(suffix, encode_graph(labeled.graph(), outputs.stamp))


def draw(
    name: str, pixels: np.ndarray, labels: Labels, background: int | None = None
) -> np.ndarray:
    """One of `DRAWINGS`."""
    from ..graphseg.regions import drawing

    return getattr(drawing, f"draw_{name}")(pixels, labels, background=background)


def _write_drawing(labeled: Labeled, outputs: Outputs, suffix: str) -> None:
    from ..files.write.encoding import encode_picture

    name = suffix.split(".")[2]
    pixels, labels = labeled.shown(is_final=name == "segmentation", has_outlines=name != "mosaic")
    if labeled.has_background:
        drawn = draw(name, pixels, labels + 1, background=0)
    else:
        drawn = draw(name, pixels, labels)
    outputs.put(suffix, encode_picture(drawn, outputs.stamp, labeled.threads))


def _write_table(labeled: Labeled, outputs: Outputs, suffix: str) -> None:
    outputs.put(suffix, encode_csv(labeled.columns()))


def _outlines(labeled: Labeled, place: Georeference | None = None) -> Iterator[Features]:
    """One or more batches of geometries with their rows; in pixels, unless they have a `place`."""
    from ..graphseg.outlines.geometries import build_geometries, in_map_coordinates
    from ..kernels.outlines.tiles import complete_outlines, encode_tile

    columns, tolerance = labeled.columns(), labeled.options.simplify
    if not (count := len(columns["label"])):
        yield np.empty(0, object), columns
        return
    read_tiles = partial(labeled.map_windows, encode_tile, checkpoint_name="runs")
    for rows, geometries in map(build_geometries, complete_outlines(read_tiles, count, tolerance)):
        if place:
            geometries = in_map_coordinates(geometries, place, tolerance > 0)
        yield geometries, {name: column[rows] for name, column in columns.items()}


def _write_polygons(labeled: Labeled, outputs: Outputs, suffix: str) -> None:
    from ..files.gdal.coordinates import PIXEL_GRID, crs_of
    from ..files.write.polygons import write_geopackage

    place = georeference_of(labeled.picture) or PIXEL_GRID
    path = outputs.temporary(suffix)
    write_geopackage(path, partial(_outlines, labeled, place), crs_of(place), outputs.stamp)
    outputs.put_temporary(suffix, path)


def _write_geojson(labeled: Labeled, outputs: Outputs, suffix: str) -> None:
    from ..files.write.geojson import write_geojson

    path = outputs.temporary(suffix)
    write_geojson(path, _outlines(labeled), outputs.stamp)
    outputs.put_temporary(suffix, path)


def _check_geo_extra(name: str, *modules: str) -> None:
    for module in modules:
        import_optional(module, "geo", f"{name}=True (--{name})")


def _volume_refusal(picture: Picture) -> str | None:
    if spatial_axes(picture) > 2:
        return (
            "it is a volume, whose regions have no polygons; use table=True (--table) alone, "
            'or pages="bands" (--pages bands) if its pages are bands'
        )
    return None


def _polygons_refusal(picture: Picture) -> str | None:
    if (bands := picture.pixels.shape[-1]) > MAX_POLYGON_BANDS:
        return (
            f"it has {bands} bands, and a GeoPackage has fields for {MAX_POLYGON_BANDS}; "
            "use table=True (--table) alone, or fewer bands"
        )
    return _volume_refusal(picture)


OUTPUTS = {
    "graphs": Output(
        "Also write each region graph, as a .npz file.",
        (".graph.npz",),
        _write_graph,
        has_rows=True,
    ),
    "draw": Output(
        "Also draw the mosaic, boundaries, graph and segmentation.",
        tuple(f".{name}.png" for name in DRAWINGS),
        _write_drawing,
        needs_superpixels=True,
        pixel_bytes=28,
    ),
    "table": Output(
        "Also write each region's shape and band statistics, as a CSV.",
        (TABLE_SUFFIX,),
        _write_table,
        is_shared=True,
        has_rows=True,
    ),
    "polygons": Output(
        "Also write the regions and that table as a GeoPackage.",
        (POLYGONS_SUFFIX,),
        _write_polygons,
        check_install=partial(_check_geo_extra, "polygons", "pyogrio", "shapely"),
        refusal=_polygons_refusal,
        is_shared=True,
        options=("simplify",),
        pixel_bytes=28,
        has_rows=True,
        region_bytes=2200,
        library_bytes=100 << 20,
    ),
    "geojson": Output(
        "Also write the regions and that table as GeoJSON in pixels, for QuPath.",
        (".geojson",),
        _write_geojson,
        check_install=partial(_check_geo_extra, "geojson", "shapely"),
        refusal=_volume_refusal,
        is_shared=True,
        options=("simplify",),
        pixel_bytes=28,
        has_rows=True,
        region_bytes=1200,
        library_bytes=10 << 20,
    ),
}
