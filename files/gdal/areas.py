"""Measures a raster's pixels in square meters. This module imports rasterio.

A point is (x, y), as in `coordinates`.
"""

import re
from collections.abc import Callable
from functools import partial

import numpy as np
import rasterio
import rasterio.warp

from ..picture import Georeference
from .coordinates import crs_of, to_map

SQUARE_METERS, UNKNOWN_UNIT = "m2", "unknown"
# A projection that keeps areas this well, as UTM and national grids do, is taken at its word.
_MAX_DISTORTION = 0.01
_DISTORTION_SAMPLES = 64
_STEP = 0.1  # in pixels, of the central differences
_ELLIPSOID = re.compile(r'ELLIPSOID\[".*?",([^,]+),([^,]+),LENGTHUNIT\[".*?",([^,\]]+)')

Surface = Callable[[np.ndarray], np.ndarray]  # from pixel coordinates to (n, 3) Cartesian ones


def _area_elements(surface: Surface, points: np.ndarray) -> np.ndarray:
    """The area that a pixel covers on the surface, at each point."""
    across, down = (
        (surface(points + step) - surface(points - step)) / _STEP for step in np.eye(2) * _STEP / 2
    )
    return np.linalg.norm(np.cross(across, down), axis=1)


def _mean_area_elements(surface: Surface, centroids: np.ndarray, axes: np.ndarray) -> np.ndarray:
    """Their mean over each ellipse, by the four-point cubature that is exact for cubics."""
    offsets = [*axes / np.sqrt(2), *-axes / np.sqrt(2)]
    return np.mean([_area_elements(surface, centroids + offset) for offset in offsets], axis=0)


def _planar_areas(georeference: Georeference, centroids: np.ndarray) -> np.ndarray:
    """The area of a pixel at each centroid, in the square of the CRS's unit."""
    if georeference.transform:
        _, x_across, x_down, _, y_across, y_down = georeference.transform
        return np.full(len(centroids), abs(x_across * y_down - x_down * y_across))
    return _area_elements(
        lambda points: np.pad(to_map(georeference, points), [(0, 0), (0, 1)]), centroids
    )


def _geographic_crs(projected: rasterio.CRS) -> rasterio.CRS:
    """The CRS that is projected, on its own datum, and so on its own planet."""
    crs = projected.to_dict(projjson=True)
    while "base_crs" not in crs:  # it has a vertical part, or a datum shift
        crs = crs["components"][0] if "components" in crs else crs["source_crs"]
    return rasterio.CRS.from_dict({"type": "GeographicCRS"} | crs["base_crs"])


def _geocentric(crs: rasterio.CRS, coordinates: np.ndarray) -> np.ndarray:
    """Where longitudes and latitudes lie on the CRS's ellipsoid, in meters from its center."""
    [numbers, *_] = _ELLIPSOID.findall(crs.to_wkt(version="WKT2_2019"))
    semi_major_axis, inverse_flattening, meters = map(float, numbers)
    axis_ratio = 1 - 1 / inverse_flattening if inverse_flattening else 1.0
    longitude, latitude = coordinates.T * crs.units_factor[1]
    cosine, sine = np.cos(latitude), np.sin(latitude)
    normal = semi_major_axis * meters / np.hypot(cosine, axis_ratio * sine)
    direction = cosine * np.cos(longitude), cosine * np.sin(longitude), axis_ratio**2 * sine
    return (normal * direction).T


def _has_latitudes(crs: rasterio.CRS, coordinates: np.ndarray) -> bool:
    """Whether they can be angles. A file in meters may be tagged with a geographic CRS in error."""
    return bool((abs(coordinates[:, 1]) * crs.units_factor[1] < np.pi).all())


def _unprojected(crs: rasterio.CRS, geographic: rasterio.CRS, points: np.ndarray) -> np.ndarray:
    """Longitudes and latitudes; NaN for points off the globe, as in a world map's corners."""
    try:
        found = np.column_stack(rasterio.warp.transform(crs, geographic, *points.T))
    except Exception:  # GDAL's errors have no public class, and one point fails them all
        if len(points) == 1:
            return np.full((1, 2), np.nan)
        halves = np.array_split(points, 2)
        return np.concatenate([_unprojected(crs, geographic, half) for half in halves])
    return np.where(np.isfinite(found), found, np.nan)


def _on_ellipsoid(georeference: Georeference, crs: rasterio.CRS, points: np.ndarray) -> np.ndarray:
    coordinates = to_map(georeference, points)
    if crs.is_geographic:
        return _geocentric(crs, coordinates)
    geographic = _geographic_crs(crs)
    return _geocentric(geographic, _unprojected(crs, geographic, coordinates))


def _distorts_areas(ground: Surface, centroids: np.ndarray, planar: np.ndarray) -> bool:
    """Whether the projection does, at the outermost centroids or at a sample of the others."""
    spread = np.linspace(0, len(centroids) - 1, _DISTORTION_SAMPLES).astype(int)
    sample = np.unique([*spread, *centroids.argmin(axis=0), *centroids.argmax(axis=0)])
    ratios = _area_elements(ground, centroids[sample]) / planar[sample]
    return bool((abs(ratios - 1) > _MAX_DISTORTION).any())


def mean_pixel_areas(
    georeference: Georeference, centroids: np.ndarray, semi_axes: np.ndarray
) -> tuple[np.ndarray, str]:
    """The mean area of each region's pixels, and its unit, which is known if the CRS is.

    A region counts as the ellipse with its moments: (n, 2) `centroids` and (2, n, 2) `semi_axes`,
    in pixel coordinates. Areas lie on the ellipsoid, unless the CRS is a plane that keeps them.
    """
    planar = _planar_areas(georeference, centroids)
    if not (text := crs_of(georeference)):
        return planar, UNKNOWN_UNIT
    with rasterio.Env():
        crs = rasterio.CRS.from_user_input(text)
        if crs.is_geographic and not _has_latitudes(crs, to_map(georeference, centroids)):
            return planar, UNKNOWN_UNIT
        ground = partial(_on_ellipsoid, georeference, crs)
        planar *= crs.units_factor[1] ** 2
        if crs.is_geographic or (crs.is_projected and _distorts_areas(ground, centroids, planar)):
            return _mean_area_elements(ground, centroids, semi_axes), SQUARE_METERS
    return planar, SQUARE_METERS
