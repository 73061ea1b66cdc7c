"""A sparse grid as the CUDA kernels take it, and the way from a point to its cell's rows."""

from typing import Any, NamedTuple

import numpy as np
from numba import cuda

from ....core.typing import DeviceArray
from ...runtime.launch import helper, i32, u32
from ..spec import BASIS_SIDE, DIRECTION, LINEAR_RANGE, ORIGIN, VIEW

# A Python number would make a float32's arithmetic float64.
f32: Any = np.float32
ZERO, HALF, ONE = f32(0), f32(0.5), f32(1)


class Grid(NamedTuple):
    """`spec.VoxelGrid`, with its shape and placement spelled out as int32 and float32."""

    ranks: DeviceArray
    occupied: DeviceArray
    values: DeviceArray
    basis: DeviceArray  # flat
    planes: int
    lines: int
    columns: int
    low_x: float
    low_y: float
    low_z: float
    scale: float
    step_size: float
    contraction: float


@helper
def clamp(value: float, low: float, high: float) -> float:
    """`np.clip`, which gives `low` for a NaN."""
    return (value if value < high else high) if value > low else low


@helper
def rank_of(ranks: DeviceArray, node: int) -> Any:
    """A stored node's row."""
    word = ranks[u32(node >> 5)]
    return u32((word >> 32) - cuda.popc(u32((word & 0xFFFFFFFF) >> (node & 31))))


@helper
def rank_or_zero(ranks: DeviceArray, node: int) -> Any:
    return rank_of(ranks, node) if ranks[u32(node >> 5)] >> (node & 31) & 1 else u32(0)


@helper
def _split(coordinate: float, side: int) -> tuple[Any, Any]:
    inside = clamp(coordinate, ZERO, f32(side - 1))
    return i32(inside), inside - f32(i32(inside))


@helper
def cell_at(grid: Grid, ray: DeviceArray, s: float) -> tuple[Any, Any, Any, Any]:
    """The lowest node of the cell that holds a ray's point, and the point's x, y and z in it."""
    below, along, shrink = ONE, s, ONE
    if grid.contraction > ZERO:  # the point is then (x, y, z) / below
        below = clamp(f32(LINEAR_RANGE + 1) - abs(s), f32(1e-4), ONE)
        along = clamp(s, f32(-LINEAR_RANGE), f32(LINEAR_RANGE))
    x = along * ray[DIRECTION] + below * ray[ORIGIN]
    y = along * ray[DIRECTION + 1] + below * ray[ORIGIN + 1]
    z = along * ray[DIRECTION + 2] + below * ray[ORIGIN + 2]
    if grid.contraction > ZERO:
        inverse = ONE / max(max(abs(x), abs(y)), max(abs(z), below))
        shrink = (ONE + grid.contraction * (ONE - below * inverse)) * inverse
    column, x = _split((x * shrink - grid.low_x) * grid.scale, grid.columns)
    line, y = _split((y * shrink - grid.low_y) * grid.scale, grid.lines)
    plane, z = _split((z * shrink - grid.low_z) * grid.scale, grid.planes)
    return i32((plane * grid.lines + line) * grid.columns + column), x, y, z


@helper
def edge_row(grid: Grid, node: int, edge: int) -> Any:
    """The lower row of one of an occupied cell's four edges along x. The next row is its other.

    The compiler may round two uses of `cell_at` differently, and so move a sample on a face into an
    empty cell. Its rows are then still in range.
    """
    lower = i32(node + ((edge >> 1) * grid.lines + (edge & 1)) * grid.columns)
    return min(rank_of(grid.ranks, lower), u32(len(grid.values) - 2))


@helper
def edge_share(edge: int, y: float, z: float) -> float:
    """That edge's bilinear weight."""
    return (y if edge & 1 else ONE - y) * (z if edge >> 1 else ONE - z)


@helper
def basis_corner(ray: DeviceArray, corner: int) -> tuple[Any, Any]:
    """Where one of the eight basis entries around a ray's direction begins, and its weight."""
    entry, share = i32(0), ONE
    for axis in range(2, -1, -1):
        place = (ray[VIEW + axis] + ONE) * f32((BASIS_SIDE - 1) / 2)
        low, is_high = i32(clamp(place, ZERO, f32(BASIS_SIDE - 2))), corner >> axis & 1
        entry = i32(entry * BASIS_SIDE + low + is_high)
        share *= place - f32(low) if is_high else ONE - (place - f32(low))
    return u32(48 * entry), share
