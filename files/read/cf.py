"""What an array's axes are and where it lies, by the CF conventions that xarray follows."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, Protocol

import numpy as np

from ..picture import Georeference

Attributes = Mapping[str, Any]

AXIS_TYPES = {  # of axes, by their names
    **dict.fromkeys(("t", "time", "times", "valid_time", "date", "year", "month"), "time"),
    **dict.fromkeys(("c", "s", "ch", "channel", "channels", "band", "bands", "rgb"), "channel"),
    **dict.fromkeys(("variable", "wavelength", "wavelengths", "lambda"), "channel"),
    **dict.fromkeys(("z", "y", "x", "depth", "slice", "plane"), "space"),
}
_TIME_UNITS = re.compile(r"\w+ since |(day|hour|minute|(milli|micro|nano)?second)s?$", re.I)
_LONGITUDE_UNITS = re.compile(r"degrees?_?e(ast)?", re.I)
_LATITUDE_UNITS = re.compile(r"degrees?_?n(orth)?", re.I)
_DIRECTIONS = {  # by a coordinate's name, standard name or `axis`
    **dict.fromkeys(("x", "lon", "longitude", "grid_longitude", "projection_x_coordinate"), "x"),
    **dict.fromkeys(("y", "lat", "latitude", "grid_latitude", "projection_y_coordinate"), "y"),
    **dict.fromkeys(("t", "time", "forecast_reference_time", "forecast_period"), "t"),
}
_MAX_GRID_ERROR = 0.5  # pixels


class Variable(Protocol):
    """A coordinate or a grid mapping, in a store or in memory."""

    @property
    def attributes(self) -> Attributes: ...

    def values(self) -> np.ndarray: ...


def axis_type(name: str, coordinate: Variable | None, has_text: bool) -> str:
    """Whether an axis is "time", "channel" or "space". A coordinate of text names bands."""
    if direction_of(name, coordinate) == "t":
        return "time"
    return AXIS_TYPES.get(name.lower(), "channel" if has_text else "space")


def direction_of(name: str, coordinate: Variable | None) -> str | None:
    """Whether an axis runs along "x", "y" or "t"; None if it is another."""
    attributes = coordinate.attributes if coordinate else {}
    for units, direction in ((_TIME_UNITS, "t"), (_LONGITUDE_UNITS, "x"), (_LATITUDE_UNITS, "y")):
        if units.match(str(attributes.get("units"))):
            return direction
    hints = (attributes.get("axis"), attributes.get("standard_name"), name)
    return next(filter(None, (_DIRECTIONS.get(str(hint).lower()) for hint in hints)), None)


def _as_wkt(crs: str) -> str:
    """A CRS in the form that rasters have. GDAL's general parser would open files and addresses."""
    from rasterio import CRS, Env  # on use: other stores must not wait for GDAL

    code = re.fullmatch(r"EPSG:(\d+)", crs, re.I)
    try:
        with Env():
            parsed = CRS.from_epsg(code[1]) if code else CRS.from_wkt(crs)
            return str(parsed.to_wkt(version="WKT2_2019"))
    except ValueError as error:
        raise ValueError(
            f"its CRS is not valid ({error}); set it with rioxarray's write_crs"
        ) from error


def _stated_crs(own: Attributes, mapping: Variable | None) -> str | None:
    """The CRS as CF and rioxarray state it, or as GDAL and GeoZarr do."""
    mapped = mapping.attributes if mapping else {}
    given = (
        mapped.get("crs_wkt"),
        mapped.get("spatial_ref"),
        own.get("_CRS", {}).get("wkt"),
        own.get("proj:wkt2"),
        own.get("proj:code"),
    )
    return next(filter(None, given), None)


def edge_and_step(coordinate: Variable | None) -> tuple[float, float] | None:
    """Where an axis starts, and a pixel's side; None unless its centers are evenly spaced."""
    if not coordinate or (centers := coordinate.values()).dtype.kind not in "iuf":
        return None
    if len(centers) < 2:
        return None
    even, step = np.linspace(float(centers[0]), float(centers[-1]), len(centers), retstep=True)
    if not abs(centers - even).max() < _MAX_GRID_ERROR * abs(step):
        return None
    return float(even[0] - step / 2), float(step)


def _transform(
    x: Variable | None, y: Variable | None, mapping: Variable | None
) -> tuple[float, ...] | None:
    """GDAL's transform, for columns along x. Coordinates win, since they follow a crop."""
    text = mapping.attributes.get("GeoTransform", "") if mapping else ""
    stated = tuple(map(float, text.split()))
    is_rotated = len(stated) == 6 and any(stated[2:5:2])
    across, down = edge_and_step(x), edge_and_step(y)
    if across and down and not is_rotated:
        return across[0], across[1], 0.0, down[0], 0.0, down[1]
    has_coordinates = x and y and min(len(x.values()), len(y.values())) > 1
    return stated if len(stated) == 6 and (is_rotated or not has_coordinates) else None


def read_georeference(
    attributes: Attributes,
    mapping: Variable | None,
    coordinates: Sequence[Variable | None],
    is_transposed: bool,
) -> Georeference | tuple[()]:
    """Where an array lies, from its rows' and columns' coordinates. Transposed rows run along x."""
    y, x = reversed(coordinates) if is_transposed else coordinates
    crs = _stated_crs(attributes, mapping)
    is_geographic = x and _LONGITUDE_UNITS.match(str(x.attributes.get("units")))
    if not (crs or mapping or is_geographic):
        return ()
    transform = _transform(x, y, mapping)
    if transform is None and crs and x and y:
        raise ValueError(
            "its coordinates are not evenly spaced, so its regions cannot be placed; "
            "interpolate it to a regular grid, or drop its CRS"
        )
    if transform and is_transposed:
        left, x_across, x_down, top, y_across, y_down = transform
        transform = left, x_down, x_across, top, y_down, y_across
    if transform and is_geographic and not crs:
        crs = "EPSG:4326"
    return Georeference(crs and _as_wkt(crs), transform) if crs or transform else ()
