"""The CF conventions in a Zarr store, as xarray and rioxarray write and read them.

A variable's attributes say which values are missing and how the others are packed. Its coordinates
and its grid mapping are arrays beside it.
"""

import base64
import os
import re
import struct
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ...picture import Georeference
from ...stores import Node, read_node
from .arrays import open_array, read_window

_TIME_UNITS = re.compile(r"\w+ since |(day|hour|minute|(milli|micro|nano)?second)s?$", re.I)
_LONGITUDE_UNITS = re.compile(r"degrees?_?e(ast)?", re.I)
_LATITUDE_UNITS = re.compile(r"degrees?_?n(orth)?", re.I)
_DIRECTIONS = {  # by a coordinate's name, standard name or `axis`
    **dict.fromkeys(("x", "lon", "longitude", "grid_longitude", "projection_x_coordinate"), "x"),
    **dict.fromkeys(("y", "lat", "latitude", "grid_latitude", "projection_y_coordinate"), "y"),
    **dict.fromkeys(("t", "time", "forecast_reference_time", "forecast_period"), "t"),
}
_PLAIN_NAME = re.compile(r"\w[\w .-]*")  # no path
_MAX_GRID_ERROR = 0.5  # pixels


class Encoding(NamedTuple):
    """How a variable's values are stored."""

    missing: tuple[float, ...] = ()
    scale: float = 1
    offset: float = 0
    is_unsigned: bool = False  # though the type is signed, as NetCDF 3 has no other

    def is_valid(self, stored: np.ndarray) -> np.ndarray:
        missing = np.array(self.missing)
        if stored.dtype.kind == "f":  # an attribute may have more digits than the values
            missing = missing.astype(stored.dtype)
        return ~np.isin(stored, missing)

    def unpack(self, stored: np.ndarray) -> np.ndarray:
        if self.is_unsigned and stored.dtype.kind == "i":
            stored = stored.view(stored.dtype.str.replace("i", "u"))
        if self.scale == 1 and self.offset == 0:
            return stored
        values = stored * np.float64(self.scale) + self.offset
        return values.astype(np.result_type(stored, np.float32))


def _number(given: float | str) -> float:
    """A fill value from JSON. In Zarr v3, xarray writes a float as its bytes in Base64."""
    if not isinstance(given, str):
        return given
    if given.endswith("="):
        return float(struct.unpack("<d", base64.b64decode(given))[0])
    return float(given)


def read_encoding(folder: str, node: Node) -> Encoding:
    """The encoding of the array in a folder."""
    attributes = node.attributes
    given = [attributes.get("_FillValue"), *np.ravel(attributes.get("missing_value", [])).tolist()]
    # In a dataset in Zarr v2, the array's fill value is `_FillValue`. Elsewhere it is any value.
    if node.zarr_format == 2 and "_ARRAY_DIMENSIONS" in attributes and _dataset_of(folder):
        given.append((node.array or {}).get("fill_value"))
    missing = [_number(each) for each in given if isinstance(each, int | float | str)]
    return Encoding(
        tuple(each for each in missing if not np.isnan(each)),
        float(np.ravel(attributes.get("scale_factor", 1))[0]),
        float(np.ravel(attributes.get("add_offset", 0))[0]),
        attributes.get("_Unsigned") == "true",
    )


class Variable(NamedTuple):
    """An array of a dataset."""

    folder: str
    node: Node

    @property
    def name(self) -> str:
        return os.path.basename(self.folder)

    def values(self) -> np.ndarray:
        """Those of a coordinate, unpacked."""
        stored = read_window(open_array(self.folder), (slice(None),))
        if stored.dtype.kind not in "iuf":
            return stored
        return read_encoding(self.folder, self.node).unpack(stored)


def _dataset_of(folder: str) -> str | None:
    """The folder of the group that holds an array."""
    parent = os.path.dirname(os.path.abspath(folder))
    return parent if read_node(parent) else None


def _sibling(folder: str, name: str) -> Variable | None:
    if not (dataset := _dataset_of(folder)) or not _PLAIN_NAME.fullmatch(name):
        return None
    node = read_node(path := os.path.join(dataset, name))
    return Variable(path, node) if node and node.array else None


def find_coordinate(folder: str, name: str, size: int) -> Variable | None:
    """The coordinate along one of an array's axes."""
    found = _sibling(folder, name)
    return found if found and (found.node.array or {})["shape"] == [size] else None


def find_grid_mapping(folder: str, node: Node) -> Variable | None:
    """The variable whose attributes hold an array's CRS. xarray often loses the link to it."""
    stated = str(node.attributes.get("grid_mapping", "")).partition(":")[0]  # as in "crs: x y"
    return _sibling(folder, stated) or _sibling(folder, "spatial_ref") or _sibling(folder, "crs")


def direction_of(name: str, coordinate: Variable | None) -> str | None:
    """Whether an axis runs along "x", "y" or "t"; None if it is another."""
    attributes = coordinate.node.attributes if coordinate else {}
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


def _stated_crs(node: Node, mapping: Variable | None) -> str | None:
    """The CRS as CF and rioxarray state it, or as GDAL and GeoZarr do."""
    own, mapped = node.attributes, mapping.node.attributes if mapping else {}
    given = (
        mapped.get("crs_wkt"),
        mapped.get("spatial_ref"),
        own.get("_CRS", {}).get("wkt"),
        own.get("proj:wkt2"),
        own.get("proj:code"),
    )
    return next(filter(None, given), None)


def _edge_and_step(coordinate: Variable | None) -> tuple[float, float] | None:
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
    text = mapping.node.attributes.get("GeoTransform", "") if mapping else ""
    stated = tuple(map(float, text.split()))
    is_rotated = len(stated) == 6 and any(stated[2:5:2])
    across, down = _edge_and_step(x), _edge_and_step(y)
    if across and down and not is_rotated:
        return across[0], across[1], 0.0, down[0], 0.0, down[1]
    has_coordinates = x and y and min(len(x.values()), len(y.values())) > 1
    return stated if len(stated) == 6 and (is_rotated or not has_coordinates) else None


def read_georeference(
    node: Node,
    mapping: Variable | None,
    coordinates: Sequence[Variable | None],
    is_transposed: bool,
) -> Georeference | tuple[()]:
    """Where an array lies, from its rows' and columns' coordinates. Transposed rows run along x."""
    y, x = reversed(coordinates) if is_transposed else coordinates
    crs = _stated_crs(node, mapping)
    is_geographic = x and _LONGITUDE_UNITS.match(str(x.node.attributes.get("units")))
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
