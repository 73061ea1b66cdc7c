"""Writes geometries with their fields as a GeoPackage. This module needs the geo extra."""

import os
from collections.abc import Callable, Iterable

import pyogrio.raw
import shapely
from pyogrio.errors import DataLayerError, DataSourceError

from ..geopackage import Features

LAYER, POLYGONS_VERSION = "regions", 1
_NO_CRS = 'LOCAL_CS["Undefined SRS"]'  # GDAL's name for none; pyogrio warns of None
_GEOPACKAGE_VERSION = "1.2"  # older GIS programs warn of a later one
_MEGABYTE = 1 << 20
_BYTES_PER_FIELD, _BYTES_PER_POINT, _BYTES_PER_FEATURE = 8, 16, 256


def write_geopackage(
    path: str, make_batches: Callable[[], Iterable[Features]], crs: str | None, stamp: str
) -> None:
    """Write one or more batches to a temporary file, which is spoiled if this fails.

    A layer has one type. So at the first multipolygon it starts again, with that type for all.
    """
    for batch in make_batches():
        if (shapely.get_type_id(batch[0]) == shapely.GeometryType.MULTIPOLYGON).any():
            break
        _append(path, batch, "Polygon", crs, stamp)
    else:
        return
    del batch
    if os.path.exists(path):
        os.remove(path)
    for batch in make_batches():
        _append(path, batch, "MultiPolygon", crs, stamp)


def _append(path: str, batch: Features, layer_type: str, crs: str | None, stamp: str) -> None:
    """Add features to the file, or begin it. A full disk raises its `OSError`."""
    geometries, columns = batch
    try:
        pyogrio.raw.write(
            path,
            shapely.to_wkb(geometries),
            list(columns.values()),
            list(columns),
            layer=LAYER,
            driver="GPKG",
            geometry_type=layer_type,
            promote_to_multi=layer_type == "MultiPolygon",
            crs=crs or _NO_CRS,
            dataset_metadata={"smalti_polygons": str(POLYGONS_VERSION), "smalti_stamp": stamp},
            dataset_options={"VERSION": _GEOPACKAGE_VERSION},
            append=os.path.exists(path),
        )
        # The index is written as the file is closed, and pyogrio ignores a failure then.
        if not pyogrio.read_info(path)["capabilities"]["fast_spatial_filter"]:
            raise DataLayerError("the polygons' spatial index was not written")
    except (DataSourceError, DataLayerError):
        # GDAL does not pass on the cause. Writing as much again, with a journal's worth, shows it.
        size = len(geometries) * (_BYTES_PER_FEATURE + _BYTES_PER_FIELD * len(columns))
        size += _BYTES_PER_POINT * int(shapely.get_num_coordinates(geometries).sum())
        with open(path, "ab") as spoiled:
            for _ in range(2 * size // _MEGABYTE + 1):
                spoiled.write(bytes(_MEGABYTE))
        raise
