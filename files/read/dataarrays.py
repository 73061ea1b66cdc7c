"""Reads an xarray `DataArray` by the names of its dimensions, and by its attributes.

Nothing here imports xarray before the caller has, or loads a chunked array.
"""

from typing import Any, NamedTuple

import numpy as np

from ...core.arrays import is_dask
from ..picture import Georeference, Picture, with_band_names
from . import cf

_MAX_COLORS = 4
_MAX_MISALIGNMENT = 0.01  # of a pixel's side


class _Variable(NamedTuple):
    array: Any

    @property
    def attributes(self) -> cf.Attributes:
        return self.array.attrs

    def values(self) -> np.ndarray:
        return np.asarray(self.array)


def _coordinate(array: Any, name: object) -> _Variable | None:
    return _Variable(array.coords[name]) if name in array.coords else None


def _grid_mapping(array: Any) -> _Variable | None:
    stated = array.encoding.get("grid_mapping") or array.attrs.get("grid_mapping")
    names = (name for name in (stated, "spatial_ref", "crs") if name in array.coords)
    return _coordinate(array, next(names, None))


def _dtype_kind(array: Any, dimension: object) -> str:
    return array.coords[dimension].dtype.kind if dimension in array.coords else ""


def _type_of(array: Any, dimension: object) -> str:
    kind = _dtype_kind(array, dimension)
    if kind in ("M", "m"):
        return "time"
    return cf.axis_type(str(dimension), _coordinate(array, dimension), kind in tuple("OSTU"))


class Axes(NamedTuple):
    """The dimensions of a `DataArray` that its labels have."""

    array: Any
    time: tuple[Any, ...]  # one name, or none
    space: tuple[Any, ...]

    @classmethod
    def of(cls, array: Any, name: str, channel_axis: object = "auto") -> "Axes":
        """`channel_axis` is a number, a dimension's name, None, or "auto" to go by the names."""
        types = {dimension: _type_of(array, dimension) for dimension in array.dims}
        if isinstance(channel_axis, int | np.integer):
            if not -array.ndim <= channel_axis < array.ndim:
                raise ValueError(f"{name} has no axis {channel_axis}; it has {array.dims}")
            channel_axis = array.dims[channel_axis]
        if channel_axis in types:
            types[channel_axis] = "channel"
        elif channel_axis not in ("auto", None):
            raise ValueError(f"{name} has no dimension {channel_axis!r}; it has {array.dims}")
        elif channel_axis == "auto" and array.ndim == 3 and array.dims[2] == "dim_2":
            if array.shape[2] > _MAX_COLORS:
                raise ValueError(f"{name}'s dimensions have no names; pass channel_axis")
            types["dim_2"] = "channel"
        time = tuple(d for d in array.dims if types[d] == "time" and array.sizes[d] > 1)
        space = tuple(d for d in array.dims if types[d] == "space")
        if len(time) > 1 or len(space) not in (2, 3):
            raise ValueError(
                f"{name} has the dimensions {array.dims}, of which {space} are spatial; it needs "
                'two or three of those, and at most one of time. Call its bands "band"'
            )
        axes = cls(array, time, space)
        if not _grid_mapping(array):
            return axes
        # A map's rows and columns come last.
        return axes._replace(space=tuple(sorted(space, key=lambda d: bool(axes.direction(d)))))

    @property
    def dims(self) -> tuple[Any, ...]:
        return (*self.time, *self.space)

    def direction(self, dimension: object) -> str | None:
        return cf.direction_of(str(dimension), _coordinate(self.array, dimension))

    def georeference(self) -> Georeference | tuple[()]:
        plane = [_coordinate(self.array, dimension) for dimension in self.space[-2:]]
        is_transposed = self.direction(self.space[-2]) == "x"
        mapping = _grid_mapping(self.array)
        return cf.read_georeference(self.array.attrs, mapping, plane, is_transposed)

    def steps(self) -> tuple[float, ...] | None:
        """The attribute `spacing`; or else the coordinates' steps, if all of them are even."""
        if (stated := self.array.attrs.get("spacing")) is not None:
            return tuple(np.ravel(stated).tolist())
        found = [cf.edge_and_step(_coordinate(self.array, dimension)) for dimension in self.space]
        steps = tuple(abs(own[1]) for own in found if own)
        return steps if len(steps) == len(found) and set(steps) != {1} else None

    def aligned(self, other: Any, name: str) -> Any:
        """Another `DataArray`, with its pixels in the order of these."""
        if missing := [dimension for dimension in self.space if dimension not in other.dims]:
            raise ValueError(f"{name} has no dimension {missing[0]!r}; it has {other.dims}")
        for dimension in self.dims:
            is_comparable = dimension in other.coords and dimension in self.array.coords
            if not is_comparable or other.sizes[dimension] != self.array.sizes[dimension]:
                continue
            own, its = self.array[dimension].values, other[dimension].values
            if _are_close(own, its):
                continue
            if not _are_close(own, its[::-1]):
                raise ValueError(
                    f"{name} has other coordinates along {dimension!r}; put it on the same grid, "
                    "as with reindex_like or rio.reproject_match"
                )
            other = other.isel({dimension: slice(None, None, -1)})
        return other

    def wrapped(self, data: Any, extra: dict[Any, Any] | None = None) -> Any:
        """A `DataArray` with these coordinates. `extra` has the dimensions that come after them."""
        array, extra = self.array, extra or {}
        kept = {name: own for name, own in array.coords.items() if set(own.dims) <= set(self.dims)}
        kept |= {name: own for name, own in extra.items() if own is not None}
        result = type(array)(data, coords=kept, dims=(*self.dims, *extra))
        result.name = None  # or it would be that of a Dask array
        if "spacing" in array.attrs:
            result.attrs["spacing"] = array.attrs["spacing"]
        if mapping := _grid_mapping(array):
            result.encoding["grid_mapping"] = mapping.array.name
        return result.transpose(*(d for d in array.dims if d in self.dims), ...)


def _are_close(one: np.ndarray, other: np.ndarray) -> bool:
    if one.dtype.kind not in "iuf" or other.dtype.kind not in "iuf" or len(one) < 2:
        return np.array_equal(one, other)
    side = abs(float(one[1]) - float(one[0]))
    return np.allclose(one, other, rtol=1e-7, atol=_MAX_MISALIGNMENT * side)


def nodata_of(array: Any) -> float | None:
    """The value that stands for no data, as rioxarray finds it, unless that is NaN."""
    keys = "_FillValue", "missing_value", "fill_value", "nodata"
    value = next((array.attrs[key] for key in keys if array.attrs.get(key) is not None), np.nan)
    return None if np.isnan(value := np.ravel(value)[0]) else value


def missing_values(data: Any, nodata: float | None) -> Any:
    """Where the values are NaN or nodata; None if they can be neither."""
    is_nan = np.isnan(data) if data.dtype.kind == "f" else None
    if nodata is None:
        return is_nan
    is_nodata = data == (data.dtype.type(nodata) if data.dtype.kind == "f" else nodata)
    return is_nodata if is_nan is None else is_nan | is_nodata


def masked_where(data: Any, is_missing: Any) -> Any:
    """A masked array, which is lazy if the data is."""
    if is_missing is None:
        return data
    if is_dask(data):
        import dask.array as da

        return da.ma.masked_array(data, is_missing)
    return np.ma.MaskedArray(data, is_missing) if is_missing.any() else data


def with_channels_last(array: Any, dims: tuple[Any, ...]) -> Any:
    """The data along `dims`, and then along all its other dimensions as one."""
    data = array.transpose(*dims, ...).data
    return data.reshape(*data.shape[: len(dims)], -1)


def _band_names(array: Any, dims: tuple[Any, ...]) -> list[str]:
    for dimension in array.dims:
        if dimension not in dims and _dtype_kind(array, dimension) in tuple("OSTU"):
            return list(map(str, array[dimension].values))
    names = array.attrs.get("long_name")  # rioxarray keeps GDAL's descriptions there
    return [str(name or "") for name in names] if isinstance(names, tuple | list) else []


def as_picture(array: Any, like: Axes) -> Picture:
    """What `read_image` would give for the array as a file, along the dimensions of `like`."""
    axes = like._replace(array=array, time=tuple(d for d in like.time if d in array.dims))
    pixels, nodata = with_channels_last(array, axes.dims), nodata_of(array)
    inside = None
    if (is_missing := missing_values(pixels, nodata)) is not None:
        # Zero, and any 8-bit value, also occurs in single bands of real pixels.
        if nodata is not None and (nodata == 0 or pixels.itemsize == 1):
            inside = ~(is_missing.all(axis=-1) | np.isnan(pixels).any(axis=-1))
        else:
            inside = ~is_missing.any(axis=-1)
    geotags = axes.georeference()
    spacing = None if geotags else axes.steps()
    first = _coordinate(array, axes.space[-1])
    picture = Picture(
        pixels,
        inside,
        geotags=geotags,
        spacing=spacing,
        unit=first.attributes.get("units") if first and spacing else None,
        is_time_series=bool(axes.time),
        is_measurement=bool(geotags),
    )
    return with_band_names(picture, _band_names(array, axes.dims))
