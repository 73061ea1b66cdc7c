"""Numba's argument types as JSON values, which name a kernel's machine code."""

import pkgutil
from typing import Any

from numba import types


def encode(argument_type: Any) -> Any:
    """A string for a scalar or an array, a list for a tuple, and a dict for a named tuple."""
    if isinstance(argument_type, types.BaseNamedTuple):
        cls = argument_type.instance_class
        members = dict(zip(cls._fields, map(encode, argument_type), strict=True))
        return {f"{cls.__module__}:{cls.__qualname__}": members}
    if isinstance(argument_type, types.BaseTuple):
        return [encode(member) for member in argument_type]
    if type(argument_type) is types.Array and argument_type.aligned:
        text = f"{argument_type.dtype} {argument_type.ndim}{argument_type.layout}"
        return text if argument_type.mutable else f"{text} const"
    return str(argument_type)


def decode(value: Any) -> Any:
    """The type that `encode` wrote."""
    if isinstance(value, dict):
        ((name, members),) = value.items()
        return types.BaseTuple.from_types(decode_all(members.values()), pkgutil.resolve_name(name))
    if isinstance(value, list):
        return types.BaseTuple.from_types(decode_all(value))
    name, *array = value.split()
    scalar = types.boolean if name == "bool" else getattr(types, name)
    if not array:
        return scalar
    return types.Array(scalar, int(array[0][:-1]), array[0][-1], readonly="const" in array)


def decode_all(values: Any) -> tuple[Any, ...]:
    return tuple(map(decode, values))
