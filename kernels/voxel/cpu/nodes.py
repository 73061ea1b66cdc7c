"""The neighbor table of a sparse grid, and its trilinear interpolation at points."""

from typing import Any

import numpy as np

from ...runtime.jit import helper, kernel, signed
from ...simd.elementary import exp
from ...simd.vectors import lane_numbers, load, splat, store, where
from ..spec import DENSITY_LANE, VoxelGrid
from .basis import basis_at, raw_sample
from .bitmaps import rank_or_zero


@kernel
def link_neighbors(
    shape: tuple[int, ...], ranks: np.ndarray, nodes: np.ndarray, neighbors: np.ndarray
) -> None:
    """The rows of the six nodes around each stored one; its own for a missing one."""
    for row in range(1, len(nodes)):
        node, side = signed(nodes[row]), 0
        for stride in (1, shape[2], shape[1] * shape[2]):
            neighbors[row, side] = rank_or_zero(ranks, node - stride) or row
            neighbors[row, side + 1] = rank_or_zero(ranks, node + stride) or row
            side += 2


@helper
def mix_corners(
    grid: tuple[tuple[int, ...], np.ndarray, np.ndarray], z: float, y: float, x: float
) -> tuple[Any, np.float32]:
    """The trilinear sum of the stored corners around a position, and the sum of their weights."""
    (_, lines, columns), ranks, values = grid
    sums, present = splat(np.float32(0), 16), np.float32(0)
    for corner in range(8):
        k, j, i = int(z) + (corner >> 2), int(y) + (corner >> 1 & 1), int(x) + (corner & 1)
        row = rank_or_zero(ranks, (k * lines + j) * columns + i)
        if row:
            weight = np.float32((1 - abs(z - k)) * (1 - abs(y - j)) * (1 - abs(x - i)))
            sums, present = sums + load(values, 16 * row, 16) * weight, present + weight
    return sums, present


@kernel
def resample(
    old: tuple[tuple[int, ...], np.ndarray, np.ndarray],
    coordinates: np.ndarray,
    nodes: np.ndarray,
    shape: tuple[int, ...],
    empty: float,
    out: np.ndarray,
) -> None:
    """Interpolate the `old` grid, (shape, ranks, values), at the `nodes` of one of this `shape`.

    `coordinates` gives the old grid's coordinate at each z, y and x of the new. A corner that is
    not stored has the log density `empty`, and no part in the color.
    """
    is_density = lane_numbers(16) == DENSITY_LANE
    for at in range(len(nodes)):
        rest, column = divmod(np.uint32(nodes[at]), np.uint32(shape[2]))
        plane, line = divmod(rest, np.uint32(shape[1]))
        z, y, x = coordinates[0, plane], coordinates[1, line], coordinates[2, column]
        sums, present = mix_corners(old, z, y, x)
        store(
            out,
            16 * at,
            where(is_density, sums + (1 - present) * empty, sums / max(present, 1e-6)),
        )


@kernel
def sample_points(
    grid: VoxelGrid, positions: np.ndarray, views: np.ndarray, samples: np.ndarray
) -> None:
    """Write the RGB and density at each position, in cells, that is in an occupied cell."""
    planes, lines, columns = grid.shape
    for at in range(len(positions)):
        x, y, z = positions[at, 0], positions[at, 1], positions[at, 2]
        if not (0 <= x < columns and 0 <= y < lines and 0 <= z < planes):
            continue
        node = (int(z) * lines + int(y)) * columns + int(x)
        if grid.occupied[node >> 5] >> (node & 31) & 1:
            mixed = mix_corners((grid.shape, grid.ranks, grid.values), z, y, x)[0]
            red, green, blue = basis_at(grid.basis, views[at, 0], views[at, 1], views[at, 2])
            raw = raw_sample(mixed, red, green, blue)
            activated = where(lane_numbers(4) == DENSITY_LANE, exp(raw), 1 / (exp(0 - raw) + 1))
            store(samples, 4 * at, activated)
