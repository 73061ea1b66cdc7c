"""Transforms pixel coordinates to a raster's map coordinates. This module imports rasterio.

A point is (x, y). In pixel coordinates that is (column, row), from the image's top left corner.
"""

import numpy as np
import rasterio
from rasterio.control import GroundControlPoint
from rasterio.errors import TransformWarning
from rasterio.rpc import RPC
from rasterio.transform import GCPTransformer, RPCTransformer

from ..picture import Georeference
from .access import ignoring

_RPC_CRS = "EPSG:4326"
# GDAL's default, a tenth of a pixel, would show in the area of a small region.
_RPC_OPTIONS = {"RPC_PIXEL_ERROR_THRESHOLD": "1e-6", "RPC_MAX_ITERATIONS": "100"}
# Where QGIS draws an image that has no georeferencing.
PIXEL_GRID = Georeference(transform=(0, 1, 0, 0, 0, -1))


def crs_of(georeference: Georeference) -> str | None:
    """The CRS of the coordinates that `to_map` gives."""
    return georeference.crs if georeference.transform or georeference.gcps else _RPC_CRS


def _transformer(georeference: Georeference) -> GCPTransformer | RPCTransformer:
    if georeference.gcps:
        return GCPTransformer([GroundControlPoint(*point) for point in georeference.gcps])
    return RPCTransformer(RPC.from_gdal(dict(georeference.rpcs)), **_RPC_OPTIONS)


def to_map(georeference: Georeference, points: np.ndarray) -> np.ndarray:
    """The (n, 2) map coordinates of pixel coordinates, as GDAL's warper places them by default."""
    columns, rows = points.T
    if georeference.transform:
        x, x_across, x_down, y, y_across, y_down = georeference.transform
        return np.column_stack(
            [x + x_across * columns + x_down * rows, y + y_across * columns + y_down * rows]
        )
    try:
        with rasterio.Env(), ignoring(TransformWarning), _transformer(georeference) as transformer:
            placed = np.column_stack(transformer.xy(rows, columns, offset="ul"))
        if not np.isfinite(placed).all():
            raise ValueError("some pixels get no coordinates")
    except Exception as error:  # GDAL's errors have no public class
        source = "ground control points" if georeference.gcps else "RPCs"
        raise ValueError(
            f"its {source} do not place it on a map ({error}); correct or remove them"
        ) from error
    return placed
