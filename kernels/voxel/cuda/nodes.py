"""Builds a sparse grid on the device: its bitmaps, its neighbor table, and its resampled values."""

from typing import Any

from numba import cuda

from ....core.typing import DeviceArray
from ...runtime.launch import divide32, helper, i32, kernel, thread_indices, thread_items, u32
from ..spec import DENSITY_LANE
from .cells import ONE, ZERO, Grid, f32, rank_or_zero


@kernel
def pack_flags(words: DeviceArray, counts: DeviceArray, flags: DeviceArray) -> None:
    """Pack flags into the low halves of int64 words, lowest bit first, and count each word's."""
    for at in thread_indices(len(words)):
        word = 0
        for bit in range(min(32, len(flags) - 32 * int(at))):
            word |= int(flags[32 * int(at) + bit]) << bit
        words[at], counts[at] = word, cuda.popc(u32(word))


@kernel
def link_neighbors(neighbors: DeviceArray, nodes: DeviceArray, grid: Grid) -> None:
    """The rows of the six nodes around each stored one; its own for a missing one."""
    for row in thread_indices(len(nodes)):
        for side in range(6):
            stride = 1 if side < 2 else grid.columns * (1 if side < 4 else grid.lines)
            other = nodes[row] + (stride if side & 1 else -stride)
            found = rank_or_zero(grid.ranks, other) if row else u32(0)
            neighbors[row, side] = i32(found) if found else row


@helper
def _mix_corners(grid: Grid, z: float, y: float, x: float, lane: int) -> tuple[Any, Any]:
    """The trilinear sum of one lane of the stored corners, and the sum of their weights."""
    total = present = ZERO
    for corner in range(8):
        k, j, i = i32(z) + (corner >> 2), i32(y) + (corner >> 1 & 1), i32(x) + (corner & 1)
        row = rank_or_zero(grid.ranks, (k * grid.lines + j) * grid.columns + i)
        if row:
            share = (ONE - abs(z - f32(k))) * (ONE - abs(y - f32(j))) * (ONE - abs(x - f32(i)))
            total, present = total + grid.values[row, lane] * share, present + share
    return total, present


@kernel
def resample(
    nodes: DeviceArray, new: Grid, old: Grid, coordinates: DeviceArray, empty: float
) -> None:
    """Interpolate the `old` grid at the `nodes` of the `new`, as `cpu.nodes.resample` does."""
    for item in thread_items(16 * len(nodes)):
        row, lane = item >> 4, item & 15
        rest, column = divide32(nodes[row], new.columns)
        plane, line = divide32(rest, new.lines)
        z, y, x = coordinates[0, plane], coordinates[1, line], coordinates[2, column]
        total, present = _mix_corners(old, z, y, x, lane)
        is_density = lane == DENSITY_LANE
        new.values[row, lane] = (
            total + (ONE - present) * empty if is_density else total / max(present, f32(1e-6))
        )
