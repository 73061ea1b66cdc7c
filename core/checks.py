"""Checks of the plain options that public functions take."""

import math
import numbers

import numpy as np

from .arrays import check_array
from .typing import ArrayLike

# The plain types come first, since a test against an abstract one is slow.
_INTEGERS, _REALS = (int, numbers.Integral), (float, int, numbers.Real)


def check_int(value: object, name: str, least: int, most: float = math.inf) -> int:
    if isinstance(value, bool) or not isinstance(value, _INTEGERS):
        raise TypeError(f"{name} must be a whole number, not {value!r}")
    return int(_within(int(value), name, least, most))


def check_float(value: object, name: str, least: float, most: float) -> float:
    if isinstance(value, bool) or not isinstance(value, _REALS):
        raise TypeError(f"{name} must be a number, not {value!r}")
    return _within(float(value), name, least, most)


def _within(value: float, name: str, least: float, most: float) -> float:
    if not least <= value <= most:
        allowed = f"at least {least}" if most == math.inf else f"from {least} to {most}"
        raise ValueError(f"{name} must be {allowed}, not {value}")
    return value


def check_choice(value: object, name: str, choices: tuple[str, ...]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")
    return value


MAX_PIXELS = 2**31 - 2**10  # kernels keep pixel numbers, and a little beyond, in int32


def check_axes(shape: tuple[int, ...], name: str) -> None:
    """Raise `ValueError` unless it is the shape of a picture or a volume."""
    if len(shape) not in (2, 3):
        raise ValueError(f"{name} must have 2 or 3 spatial axes, not shape {shape}")
    if 0 in shape:
        raise ValueError(f"{name} is empty: its shape is {shape}")


def check_raster_shape(shape: tuple[int, ...], name: str) -> tuple[int, ...]:
    """The (depth, height, width) of a picture or a volume in memory."""
    check_axes(shape, name)
    if math.prod(shape) > MAX_PIXELS:
        raise ValueError(
            f"{name} has {math.prod(shape):,} pixels, and the limit is {MAX_PIXELS:,}; "
            "pass it as a Dask array"
        )
    return (1, *shape)[-3:]


def check_spacing(spacing: ArrayLike | None, axes: int) -> tuple[float, ...]:
    """The distances between pixels along (z, y, x)."""
    if spacing is None:
        return (1.0, 1.0, 1.0)
    steps = check_array(spacing, "spacing").astype(float)
    if steps.shape != (axes,) or not np.all((steps >= 1e-30) & (steps <= 1e30)):
        raise ValueError(f"spacing must be {axes} positive numbers, one per axis, not {spacing!r}")
    return (1.0, *steps.tolist())[-3:]
