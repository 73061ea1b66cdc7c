"""Polygonizes labels, and encodes a GeoPackage. Importing this module needs the geo extra."""

import warnings
from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import partial

import numpy as np
import pyogrio.raw
import rasterio.features
import shapely
from pyogrio.errors import DataLayerError, DataSourceError
from rasterio.errors import NotGeoreferencedWarning

from ..gdal.coordinates import PIXEL_GRID, crs_of, to_map
from ..picture import Georeference, Window

LAYER, POLYGONS_VERSION = "regions", 1
_NO_CRS = 'LOCAL_CS["Undefined SRS"]'  # GDAL's name for none; pyogrio warns of None
_GEOPACKAGE_VERSION = "1.2"  # older GIS programs warn of a later one
_MEGABYTE = 1 << 20
_BYTES_PER_FIELD, _BYTES_PER_POINT, _BYTES_PER_FEATURE = 8, 16, 256

# Its own filter for this is not thread-safe. It traces in pixel coordinates on purpose.
warnings.filterwarnings("ignore", category=NotGeoreferencedWarning, module="rasterio.features")


def polygonize(labels: np.ndarray) -> np.ndarray:
    """A geometry in pixel coordinates for each label of a 2-D array, in rising order.

    Each 4-connected component is a valid polygon. A label with several gets a multipolygon.
    """
    rings: list[np.ndarray] = []
    values, ring_counts = [], [0]
    for shape, value in rasterio.features.shapes(labels, labels >= 0, connectivity=4):
        values.append(value)
        rings += map(np.array, shape["coordinates"])
        ring_counts.append(len(shape["coordinates"]))
    if not values:
        return np.empty(0, object)
    offsets = np.cumsum([0, *map(len, rings)]), np.cumsum(ring_counts)
    parts = shapely.from_ragged_array(shapely.GeometryType.POLYGON, np.concatenate(rings), offsets)
    order = np.argsort(values, kind="stable")
    distinct, regions = np.unique(np.take(values, order), return_inverse=True)
    if len(distinct) == len(parts):
        return parts[order]
    return shapely.multipolygons(parts[order], indices=regions)


def _in_map_coordinates(polygons: np.ndarray, georeference: Georeference) -> np.ndarray:
    """The polygons transformed, with their exterior rings counterclockwise."""
    if not georeference.transform:
        # Straight edges bend, so neighbors fit only if each has a vertex at every pixel corner.
        polygons = shapely.transform(shapely.segmentize(polygons, 1), np.rint)
    return shapely.orient_polygons(shapely.transform(polygons, partial(to_map, georeference)))


def trace_window(window: Window, block: np.ndarray) -> list[np.ndarray]:
    """The labels and the ragged arrays of the polygons in a window's one plane."""
    (labels,) = block
    top, left = window[-2].start, window[-1].start
    parts, owners = shapely.get_parts(polygonize(labels), return_index=True)
    if not len(parts):
        return []
    _, points, offsets = shapely.to_ragged_array(parts)
    ids = np.unique(labels[:, 1:][labels[:, 1:] != labels[:, :-1]])
    ids = np.union1d(ids, labels[:, 0])
    return [
        ids[ids >= 0][owners],
        points.astype(np.int32) + np.array([left, top], np.int32),
        *offsets,
    ]


def write_traced(
    path: str,
    windows: Iterable[list[np.ndarray]],
    columns: Mapping[str, np.ndarray],
    georeference: Georeference | None,
    stamp: str,
) -> None:
    """Write connected regions from `trace_window`, each as soon as all its pixels have come."""
    left = columns.get("num_pixels", columns["area"]).astype(float)
    pieces, has_begun = defaultdict(list), False
    for ids, points, *offsets in filter(None, windows):
        parts = shapely.from_ragged_array(
            shapely.GeometryType.POLYGON, points.astype(float), offsets
        )
        np.subtract.at(left, ids, shapely.area(parts))
        for label, part in zip(ids.tolist(), parts, strict=True):
            pieces[label].append(part)
        if len(done := np.unique(ids[left[ids] == 0])):
            polygons = [
                shapely.simplify(shapely.union_all(own), 0) if own[1:] else own[0]
                for own in map(pieces.pop, done.tolist())
            ]
            rows = {name: column[done] for name, column in columns.items()}
            _write_file(path, np.array(polygons), rows, georeference, stamp, has_begun)
            has_begun = True


def _write_file(
    path: str,
    in_pixels: np.ndarray,
    columns: Mapping[str, np.ndarray],
    georeference: Georeference | None,
    stamp: str,
    append: bool,
) -> None:
    """`_write` to a draft, which is spoiled if this fails. A full disk raises its `OSError`."""
    try:
        _write(path, in_pixels, columns, georeference, stamp, append)
        # The index is written as the file is closed, and pyogrio ignores a failure then.
        if not pyogrio.read_info(path)["capabilities"]["fast_spatial_filter"]:
            raise DataLayerError("the polygons' spatial index was not written")
    except (DataSourceError, DataLayerError):
        # GDAL does not pass on the cause. Writing as much again, with a journal's worth, shows it.
        size = len(in_pixels) * (_BYTES_PER_FEATURE + _BYTES_PER_FIELD * len(columns))
        size += _BYTES_PER_POINT * int(shapely.length(in_pixels).sum())
        with open(path, "ab") as draft:
            for _ in range(2 * size // _MEGABYTE + 1):
                draft.write(bytes(_MEGABYTE))
        raise


def _write(
    target: str,
    in_pixels: np.ndarray,
    columns: Mapping[str, np.ndarray],
    georeference: Georeference | None,
    stamp: str,
    append: bool = False,
) -> None:
    georeference = georeference or PIXEL_GRID
    polygons = _in_map_coordinates(in_pixels, georeference)
    is_multi = bool((shapely.get_type_id(polygons) == shapely.GeometryType.MULTIPOLYGON).any())
    pyogrio.raw.write(
        target,
        shapely.to_wkb(polygons),
        list(columns.values()),
        list(columns),
        layer=LAYER,
        driver="GPKG",
        geometry_type="MultiPolygon" if is_multi else "Polygon",
        promote_to_multi=is_multi,
        crs=crs_of(georeference) or _NO_CRS,
        dataset_metadata={"smalti_polygons": str(POLYGONS_VERSION), "smalti_stamp": stamp},
        dataset_options={"VERSION": _GEOPACKAGE_VERSION},
        append=append,
    )
