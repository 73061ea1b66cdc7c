"""A sparse voxel grid on the host: building, pruning and upsampling it.

`kernels.voxel.spec` describes its arrays. `dilated`, `kept_cells` and `resampled_grid` also work on
a `CudaGrid` and its CuPy arrays.
"""

import math
from functools import cached_property

import numpy as np

from ....core.arrays import namespace
from ....core.devices import asnumpy
from ....core.typing import Array
from ....kernels.runtime.jit import aligned_zeros
from ....kernels.runtime.pool import map_ranges
from ....kernels.voxel.cpu.bitmaps import to_ranks, to_words
from ....kernels.voxel.cpu.nodes import link_neighbors, resample, sample_points
from ....kernels.voxel.spec import DENSITY_LANE, LINEAR_RANGE, Placement, VoxelGrid
from ...scene.geometry import Arrays, saved_array
from ...scene.space import Space
from .color_basis import initial_basis, linear_basis, view_terms, with_view_terms
from .packing import unpack_values

_STEP = 0.9  # between samples, in cells
_FIRST_SIDE = 24  # cells, if the box were a cube
_MAX_SIDE = 2**24  # float32 positions could round past a longer one
_INITIAL_LOG_DENSITY, EMPTY_LOG_DENSITY = -2.0, -3.0


def node_rows(count: int) -> np.ndarray:
    """Zeroed rows of 16 floats, each on a cache line."""
    return aligned_zeros(16 * count, np.float32).reshape(count, 16)


def dilated(flags: Array, toward: int) -> Array:
    """Dilate from cells to their corners (`toward` 1), or from nodes to their cells (-1)."""
    flags, (target, source) = flags.copy(), (slice(1, None), slice(-1))[::toward]
    for axis in range(3):
        view = flags.swapaxes(0, axis)
        view[target] |= view[source]
    return flags


class SparseGrid:
    """An occupancy bitmap of cells, and a row of values for each of their corners."""

    def __init__(
        self, cells: np.ndarray, low: np.ndarray, spacing: float, basis: np.ndarray
    ) -> None:
        """`cells` marks the lowest node of each occupied cell, and `low` is node 0's x, y and z."""
        self.low, self.spacing, self.shape = low, spacing, cells.shape
        is_stored = dilated(cells, 1)
        self.nodes = np.concatenate([[0], np.flatnonzero(is_stored)]).astype(np.int32)
        self.occupied, self.ranks = to_words(cells), to_ranks(is_stored)
        self.values = node_rows(len(self.nodes))
        self.basis = aligned_zeros(basis.size, np.float32).reshape(basis.shape)
        self.basis[:] = basis

    @property
    def step_size(self) -> float:
        return _STEP * self.spacing

    @cached_property
    def box(self) -> np.ndarray:
        """The corners of the space that occupied cells may take."""
        return self.low + self.spacing * np.array([(1, 1, 1), np.subtract(self.shape[::-1], 2)])

    def placement(self, space: Space) -> Placement:
        numbers = *self.low, 1 / self.spacing, self.step_size, space.contraction
        x, y, z, scale, step_size, contraction = np.array(numbers, np.float32)
        return Placement((x, y, z), scale, step_size, contraction)

    def packed(self, space: Space) -> VoxelGrid:
        """The grid as kernels take it, sharing its arrays."""
        return VoxelGrid(
            self.shape, self.ranks, self.occupied, self.values, self.basis, self.placement(space)
        )

    def sample(
        self,
        space: Space,
        positions: np.ndarray,
        views: np.ndarray,
        basis: np.ndarray,
        workers: int,
    ) -> np.ndarray:
        """The (n, 4) RGB and density at positions in the box; zeros outside the occupied cells."""
        packed = self.packed(space)._replace(basis=np.array(basis, np.float32, order="C"))
        cells = np.ascontiguousarray((positions - self.low) / self.spacing)
        views, samples = np.array(views, np.float32, order="C"), np.zeros((len(cells), 4), "f4")

        def task(start: int, stop: int) -> None:
            sample_points(packed, cells[start:stop], views[start:stop], samples[start:stop])

        map_ranges(task, len(cells), 30 * len(cells), workers)
        return samples

    def rows(self) -> np.ndarray:
        """Each node's row; 0 if it is not stored."""
        rows = np.zeros(self.shape, np.int32)
        rows.put(self.nodes, np.arange(len(self.nodes), dtype=np.int32))
        return rows

    def neighbors(self) -> np.ndarray:
        """The (rows, 6) rows of each node's neighbors; its own for a missing one."""
        table = np.zeros((len(self.nodes), 6), np.int32)
        link_neighbors(self.shape, self.ranks, self.nodes, table)
        return table

    def interpolate(self, old: "SparseGrid", coordinates: np.ndarray, workers: int) -> None:
        """Take the values of `old`, whose `coordinates` are given at each z, y and x of this."""
        source = old.shape, old.ranks, old.values

        def task(start: int, stop: int) -> None:
            nodes, made = self.nodes[start:stop], self.values[start:stop]
            resample(source, coordinates, nodes, self.shape, EMPTY_LOG_DENSITY, made)

        map_ranges(task, len(self.nodes), 60 * len(self.nodes), workers)

    def max_steps(self, space: Space) -> int:
        """An upper bound on the steps along one ray."""
        length = 2 * (LINEAR_RANGE + 1) if space.contraction else math.dist(*self.box)
        return math.ceil(length / self.step_size) + 2

    def arrays(self) -> dict[str, object]:
        return {
            "low": self.low,
            "spacing": self.spacing,
            "shape": self.shape,
            "occupied": self.occupied,
            "values": self.values,
            "basis": view_terms(self.basis),
        }

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> "SparseGrid":
        """Rebuild a saved grid, checking all that the kernels assume: they check no bounds."""
        shape, packed = arrays["shape"].tolist(), arrays["occupied"].view(np.uint8)
        low, spacing = arrays["low"].astype(float).reshape(3), float(arrays["spacing"])
        has_sides = len(shape) == 3 and all(4 <= side <= _MAX_SIDE for side in shape)
        if not has_sides or math.prod(shape) > min(8 * packed.size, 2**31 - 1):
            raise ValueError("the field is damaged: its grid has an impossible shape")
        cells = np.unpackbits(packed, count=math.prod(shape), bitorder="little").reshape(shape)
        inner = cells.view(bool)[1:-2, 1:-2, 1:-2]
        if not (np.isfinite(low).all() and 1e-5 < spacing < 1e5):
            raise ValueError("the field is damaged: its grid has an impossible place")
        basis = with_view_terms(saved_array(arrays, "basis", view_terms(linear_basis())))
        grid = cls(np.pad(inner, (1, 2)), low, spacing, basis)
        if "packed_values" in arrays:
            unpack_values(arrays, grid.values)
        elif arrays["values"].shape == grid.values.shape:
            grid.values[:] = arrays["values"]
        else:
            raise ValueError("the field is damaged: its values do not fit its grid")
        return grid


def full_grid(space: Space) -> SparseGrid:
    """The initial grid: coarse and dense over the whole box, gray and nearly transparent."""
    sides = space.box[1] - space.box[0]
    spacing = float(max(sides.prod() ** (1 / 3) / _FIRST_SIDE, sides.max() / 256))
    counts = np.ceil(sides / spacing - 1e-6).astype(int)
    grid = SparseGrid(
        np.pad(np.ones(counts[::-1], bool), (1, 2)),
        space.box[0] - spacing,
        spacing,
        initial_basis(),
    )
    grid.values[:, DENSITY_LANE] = _INITIAL_LOG_DENSITY
    return grid


def kept_cells(grid: SparseGrid, kept: Array) -> tuple[Array, np.ndarray]:
    """The cells that touch the kept rows' nodes, cropped, and the first one's x, y and z index."""
    nodes = namespace(kept).zeros(grid.shape, bool)
    nodes.reshape(-1)[grid.nodes[1:]] = kept[1:]
    cells = dilated(nodes, -1)
    used = [np.flatnonzero(asnumpy(cells.any(axis=rest))) for rest in ((1, 2), (0, 2), (0, 1))]
    spans = [slice(at[0], at[-1] + 1) if len(at) else slice(0, 1) for at in used]
    return cells[tuple(spans)], np.array([span.start for span in spans[::-1]])


def resampled_grid(
    grid: SparseGrid, cells: Array, first: np.ndarray, factor: float, workers: int
) -> SparseGrid:
    """Resample the field on `kept_cells`, with `factor` times as many nodes along each axis."""
    xp, spacing = namespace(cells), grid.spacing / factor
    for axis, count in enumerate(cells.shape):
        middles = (np.arange(math.ceil(count * factor - 1e-6)) + 0.5) / factor
        cells = cells.take(xp.asarray(middles.astype(int).clip(max=count - 1)), axis)
    padded = xp.zeros([count + 3 for count in cells.shape], bool)
    padded[1:-2, 1:-2, 1:-2] = cells
    new = type(grid)(padded, grid.low + first * grid.spacing - spacing, spacing, grid.basis)
    coordinates = first[::-1, None] + (np.arange(max(new.shape)) - 1) / factor
    new.interpolate(grid, coordinates.clip(0, np.array(grid.shape)[:, None] - 1.001), workers)
    return new
