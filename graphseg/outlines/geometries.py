"""Builds Shapely geometries from traced vertices, and places them on a map. It needs Shapely."""

from functools import partial

import numpy as np
import shapely

from ...core.threads import check_stop
from ...files.picture import Georeference
from ...kernels.outlines.rings import Rings, find_rings, ragged_polygons
from ...kernels.outlines.vertices import Vertices

_POINTS_AT_ONCE = 1 << 16  # their coordinates stay in the cache
_BENT_EDGE = 16  # pixels between the vertices of a simplified edge that a map bends
_SUBPIXELS = 2**12


def _pieces(vertices: Vertices, rings: Rings) -> np.ndarray:
    pieces = np.empty(len(rings.labels), object)
    firsts = rings.ring_offsets[rings.polygon_offsets]
    start = 0
    while start < len(pieces):
        check_stop()
        stop = min(int(firsts.searchsorted(firsts[start] + _POINTS_AT_ONCE)), len(pieces))
        ragged = ragged_polygons(vertices.points, rings, start, stop)
        pieces[start:stop] = shapely.from_ragged_array(shapely.GeometryType.POLYGON, *ragged)
        start = stop
    return pieces


def build_geometries(vertices: Vertices) -> tuple[np.ndarray, np.ndarray]:
    """The labels that occur, in rising order, and each one's polygon or multipolygon."""
    rings = find_rings(vertices)
    pieces = _pieces(vertices, rings)
    labels, firsts, counts = np.unique(rings.labels, return_index=True, return_counts=True)
    geometries = pieces[firsts]
    if (is_multi := counts > 1).any():
        owners = np.arange(is_multi.sum()).repeat(counts[is_multi])
        parts = pieces[is_multi.repeat(counts)]
        geometries[is_multi] = shapely.multipolygons(parts, indices=owners)
    return labels, geometries


def in_map_coordinates(
    geometries: np.ndarray, georeference: Georeference, is_simplified: bool
) -> np.ndarray:
    """The geometries transformed, with their exterior rings counterclockwise."""
    from ...files.gdal.coordinates import to_map  # on use: it imports rasterio

    if not georeference.transform:
        # Straight edges bend. Rounding makes two neighbors' new vertices the same.
        geometries = shapely.segmentize(geometries, _BENT_EDGE if is_simplified else 1)
        geometries = shapely.transform(geometries, lambda xy: np.rint(xy * _SUBPIXELS) / _SUBPIXELS)
    return shapely.orient_polygons(shapely.transform(geometries, partial(to_map, georeference)))
