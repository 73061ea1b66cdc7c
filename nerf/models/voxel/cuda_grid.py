"""A sparse voxel grid whose nodes are on a GPU, where it is also built and resampled."""

import numpy as np

from ....core.devices import import_cupy
from ....core.typing import DeviceArray
from ....kernels.runtime.launch import i32, launch, launch_indices
from ....kernels.voxel.cuda import nodes
from ....kernels.voxel.cuda.cells import Grid, f32
from .grid import EMPTY_LOG_DENSITY, SparseGrid, dilated

_ON_DEVICE = "nodes", "occupied", "ranks", "values"


def _packed(flags: DeviceArray) -> tuple[DeviceArray, DeviceArray]:
    """A bitmap's words as int64, and the number of bits set in each."""
    cupy, size = import_cupy(), -(-flags.size // 32)
    words, counts = cupy.empty(size, np.int64), cupy.empty(size, np.int64)
    launch_indices(nodes.pack_flags, size, words, counts, flags.ravel().astype(np.uint8))
    return words, counts


class CudaGrid(SparseGrid):
    """Its `nodes`, `occupied`, `ranks` and `values` are CuPy arrays on the current device."""

    def __init__(
        self, cells: DeviceArray, low: np.ndarray, spacing: float, basis: np.ndarray
    ) -> None:
        self.low, self.spacing, self.shape, self.basis = low, spacing, cells.shape, basis.copy()
        cupy, is_stored = import_cupy(), dilated(cells, 1)
        words, counts = _packed(is_stored)
        self.ranks = (counts.cumsum() + 1) << 32 | words
        self.occupied = _packed(cells)[0].astype(np.int32)
        listed = [cupy.zeros(1, np.int64), cupy.flatnonzero(is_stored)]
        self.nodes = cupy.concatenate(listed).astype(np.int32)
        self.values = cupy.zeros((len(self.nodes), 16), np.float32)

    @classmethod
    def of(cls, grid: SparseGrid) -> "CudaGrid":
        """The grid on the current device. One that is there already is not copied."""
        if isinstance(grid, cls):
            return grid
        moved = cls.__new__(cls)
        uploads = {name: import_cupy().asarray(getattr(grid, name)) for name in _ON_DEVICE}
        vars(moved).update(vars(grid), basis=grid.basis.copy(), **uploads)
        return moved

    def to_host(self) -> SparseGrid:
        """A copy that shares the `basis`."""
        moved = SparseGrid.__new__(SparseGrid)
        vars(moved).update(vars(self), **{name: getattr(self, name).get() for name in _ON_DEVICE})
        return moved

    def for_kernels(self, contraction: float = 0) -> Grid:
        """The grid as kernels take it, sharing all but a copy of the basis."""
        arrays = self.ranks, self.occupied, self.values, import_cupy().asarray(self.basis.ravel())
        numbers = *self.low, 1 / self.spacing, self.step_size, contraction
        return Grid._make([*arrays, *map(i32, self.shape), *map(f32, numbers)])

    def neighbors(self) -> DeviceArray:
        table = import_cupy().empty((len(self.nodes), 6), np.int32)
        launch_indices(nodes.link_neighbors, len(table), table, self.nodes, self.for_kernels())
        return table

    def interpolate(self, old: SparseGrid, coordinates: np.ndarray, workers: int) -> None:
        # In float32, a coordinate just short of the last node could round up to it.
        limits = np.nextafter(np.array(old.shape, np.float32) - 1, np.float32(0))[:, None]
        places = import_cupy().asarray(np.minimum(coordinates.astype(np.float32), limits))
        grids = self.for_kernels(), CudaGrid.of(old).for_kernels()
        launch(nodes.resample, self.values.size, self.nodes, *grids, places, f32(EMPTY_LOG_DENSITY))
