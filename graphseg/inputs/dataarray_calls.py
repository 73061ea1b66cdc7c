"""Lets a public function take xarray `DataArray`s, and give results with their coordinates."""

import dataclasses
import functools
import inspect
import sys
from collections.abc import Callable
from typing import Any, TypeVar, cast

from ...core.arrays import is_dataarray
from ...files.picture import Picture
from ...files.read.dataarrays import (
    Axes,
    as_picture,
    masked_where,
    missing_values,
    nodata_of,
    with_channels_last,
)

Function = TypeVar("Function", bound=Callable[..., Any])
Arguments = dict[str, Any]
Adapter = Callable[[Callable[..., Any], Arguments], Any]  # makes the call, with plain arrays

_PICTURES = "image", "features", "heights"


def takes_dataarrays(adapter: Adapter) -> Callable[[Function], Function]:
    """A decorator that hands a call to `adapter`, if any of its arguments is a `DataArray`."""

    def decorate(function: Function) -> Function:
        @functools.wraps(function)
        def wrapper(*positional: Any, **keywords: Any) -> Any:
            if "xarray" not in sys.modules or not any(
                map(is_dataarray, (*positional, *keywords.values()))
            ):
                return function(*positional, **keywords)
            signature = inspect.signature(function)
            signature.bind(*positional, **keywords)
            return adapter(
                function, dict(zip(signature.parameters, positional, strict=False)) | keywords
            )

        return cast(Function, wrapper)

    return decorate


def _plain(array: Any, axes: Axes) -> Any:
    """The data along the dimensions of `axes`, after any others, with nodata masked."""
    others = [dimension for dimension in array.dims if dimension not in axes.dims]
    array = array.squeeze([dimension for dimension in others if array.sizes[dimension] == 1])
    data = array.transpose(..., *axes.dims, missing_dims="ignore").data
    return masked_where(data, missing_values(data, nodata_of(array)))


def _unwrap(function: Callable[..., Any], arguments: Arguments) -> tuple[Axes, Arguments]:
    """The axes of the labels or else of the first `DataArray`, and the arguments along them."""
    names = [name for name in inspect.signature(function).parameters if name in arguments]
    given = [name for name in dict.fromkeys([*names, *arguments]) if is_dataarray(arguments[name])]
    first = "labels" if "labels" in given else given[0]
    plain = dict(arguments)
    channel_axis = plain.pop("channel_axis", "auto") if "image" in given else "auto"
    reference = arguments[first]
    if first == "affinities":
        reference = reference.isel({reference.dims[0]: 0}, drop=True)
    axes = Axes.of(reference, first, channel_axis if first == "image" else None)
    for name in given:
        array = axes.aligned(arguments[name], name)
        plain[name] = as_picture(array, axes) if name in _PICTURES else _plain(array, axes)
    return axes, plain


def _check_one_time_point(axes: Axes, plain: Arguments) -> None:
    """Only a `Picture` can say that the first axis is time, and not depth."""
    pictures = (each for each in plain.values() if isinstance(each, Picture))
    if axes.time and not any(picture.is_time_series for picture in pictures):
        raise ValueError(f"this call takes one time point; select one along {axes.time[0]!r}")


def _with_spacing(
    function: Callable[..., Any], plain: Arguments, spacing: tuple[float, ...] | None
) -> Arguments:
    has_picture = any(isinstance(each, Picture) for each in plain.values())
    if has_picture or "spacing" not in inspect.signature(function).parameters:
        return plain
    return {"spacing": spacing} | plain


def _on_pixels(result: Any, axes: Axes, arguments: Arguments, function: Callable[..., Any]) -> Any:
    """The result as a `DataArray`, if the function's first array was one."""
    first = next(iter(inspect.signature(function).parameters))
    if not (arguments.get(first) is None or is_dataarray(arguments[first])):
        return result
    if isinstance(result, tuple):
        return axes.wrapped(result[0]), *result[1:]
    if dataclasses.is_dataclass(result) and not isinstance(result, type):  # a hierarchy
        return dataclasses.replace(result, superpixels=axes.wrapped(vars(result)["superpixels"]))
    return axes.wrapped(result)


def giving_pixels(function: Callable[..., Any], arguments: Arguments) -> Any:
    """For a function that gives a value for each pixel, or a hierarchy."""
    axes, plain = _unwrap(function, arguments)
    _check_one_time_point(axes, plain)
    result = function(**_with_spacing(function, plain, axes.steps()))
    return _on_pixels(result, axes, arguments, function)


def pixel_by_pixel(function: Callable[..., Any], arguments: Arguments) -> Any:
    """The same, where neighbors do not matter, so that time is an axis like any other."""
    axes, plain = _unwrap(function, arguments)
    return _on_pixels(function(**plain), axes, arguments, function)


def measuring(function: Callable[..., Any], arguments: Arguments) -> Any:
    """For a function that gives plain results. A map is measured in pixels, as its file is."""
    axes, plain = _unwrap(function, arguments)
    _check_one_time_point(axes, plain)
    return function(**_with_spacing(function, plain, None if axes.georeference() else axes.steps()))


def _further_dimensions(array: Any, dims: tuple[Any, ...]) -> dict[Any, Any]:
    return {name: array.coords.variables.get(name) for name in array.dims if name not in dims}


def reducing(function: Callable[..., Any], arguments: Arguments) -> Any:
    """For `reduce_regions`: a dimension `label`, and then the other dimensions of `values`."""
    labels, values = arguments["labels"], arguments["values"]
    if not is_dataarray(values):
        return function(**_unwrap(function, arguments)[1])
    plain = dict(arguments)
    channel_axis = plain.pop("channel_axis", "auto")
    if is_dataarray(labels):
        axes = Axes.of(labels, "labels", None)
        plain["labels"] = _plain(labels, axes)
    else:
        axes = Axes.of(values, "values", channel_axis)
        if len(getattr(labels, "shape", axes.space)) == len(axes.space):
            axes = axes._replace(time=())
    data = with_channels_last(axes.aligned(values, "values"), axes.dims)
    plain["values"] = masked_where(data, missing_values(data, nodata_of(values)))
    rows = function(**plain)
    further = _further_dimensions(values, axes.dims)
    shape = len(rows), *(values.sizes[name] for name in further), *rows.shape[2:]
    coords = {name: own for name, own in further.items() if own is not None}
    dims = ("label", *further, "quantile")[: len(shape)]
    return type(values)(rows.reshape(shape), coords | {"label": range(len(rows))}, dims)


def painting(function: Callable[..., Any], arguments: Arguments) -> Any:
    """For `paint`: the dimensions of the labels, and then those of `values` after its first."""
    labels, values = arguments["labels"], arguments["values"]
    plain = arguments | {"values": values.values} if is_dataarray(values) else dict(arguments)
    if not is_dataarray(labels):
        return function(**plain)
    axes = Axes.of(labels, "labels", None)
    channel_axis = plain.pop("channel_axis", None)
    result = function(**plain | {"labels": _plain(labels, axes)})
    if is_dataarray(values):
        further = _further_dimensions(values, values.dims[:1])
    else:
        count = result.ndim - len(axes.dims)
        further = dict.fromkeys(["band"] if count == 1 else [f"band_{n}" for n in range(count)])
    painted = axes.wrapped(result, further)
    if channel_axis is None:
        return painted
    order = list(painted.dims[:-1])
    order.insert(range(painted.ndim)[channel_axis], painted.dims[-1])
    return painted.transpose(*order)
