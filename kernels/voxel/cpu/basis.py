"""The color basis: looking it up for a viewing direction, and applying it to a node's values."""

from typing import Any

import numpy as np

from ...runtime.jit import helper
from ...simd.lanes import totals
from ...simd.vectors import lane_numbers, load, splat, where
from ..spec import BASIS_SIDE, DENSITY_LANE


@helper
def _along(direction: float, side: int) -> tuple[int, np.float32]:
    """The index and the linear weight of the lower (0) or upper (1) entry along one axis."""
    place = (direction + np.float32(1)) * np.float32((BASIS_SIDE - 1) / 2)
    low = min(max(int(place), 0), BASIS_SIDE - 2)
    fraction = place - np.float32(low)
    return low + side, fraction if side else np.float32(1) - fraction


@helper
def basis_corner(x: float, y: float, z: float, corner: int) -> tuple[int, np.float32]:
    """The flat index of one of the eight entries around a direction, and its trilinear weight."""
    (i, across), (j, down) = _along(x, corner & 1), _along(y, corner >> 1 & 1)
    k, deep = _along(z, corner >> 2)
    return 48 * ((k * BASIS_SIDE + j) * BASIS_SIDE + i), across * down * deep


@helper
def basis_at(basis: np.ndarray, x: float, y: float, z: float) -> tuple[Any, Any, Any]:
    """What a node's values are multiplied by to give red, green and blue in this direction."""
    red = green = blue = splat(np.float32(0), 16)
    for corner in range(8):
        first, share = basis_corner(x, y, z, corner)
        red = red + load(basis, first, 16) * share
        green = green + load(basis, first + 16, 16) * share
        blue = blue + load(basis, first + 32, 16) * share
    return red, green, blue


@helper
def raw_sample(values: Any, red: Any, green: Any, blue: Any) -> Any:
    """The three color logits and the log density that interpolated values stand for."""
    density = where(lane_numbers(16) == DENSITY_LANE, values, 0)
    return totals((values * red, values * green, values * blue, density))
