"""The CF conventions in a Zarr store, as xarray and rioxarray write and read them.

A variable's attributes say which values are missing and how the others are packed. Its coordinates
and its grid mapping are arrays beside it.
"""

import base64
import os
import re
import struct
from typing import Any, NamedTuple

import numpy as np

from ...stores import Node, read_node
from .arrays import open_array, read_window

_PLAIN_NAME = re.compile(r"\w[\w .-]*")  # no path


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

    @property
    def attributes(self) -> dict[str, Any]:
        return self.node.attributes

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
