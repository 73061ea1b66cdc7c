"""What the voxel model needs of a device. `kernels.voxel.spec` has the arithmetic and layouts."""

from collections.abc import Callable
from typing import Protocol, TypeAlias

import numpy as np

from ....core.typing import Array
from ....kernels.voxel.spec import Tallies, TrainingSet
from .batches import RayBatch
from .grid import SparseGrid

# From a grid, and its nodes' sums of w and of w², to the next grid. All are on one device.
Refinement: TypeAlias = Callable[[SparseGrid, Array, Array], SparseGrid]


class Optimizer(Protocol):
    """RMSprop on the values of one renderer's grid."""

    @property
    def renderer(self) -> "Renderer":
        """The one whose grid it changes."""

    def regridded(self, refine: Refinement) -> "Optimizer":
        """An optimizer of the refined grid, with zero moments, and these errors and tallies."""

    def step(self, batch: RayBatch) -> None:
        """Draw and render the batch, update the nodes that it touched, and tally its rays."""

    def moments(self) -> np.ndarray:
        """The (rows, 16) state of RMSprop, on the host."""

    def errors(self) -> np.ndarray:
        """The tiles' errors, on the host."""

    def tallies(self) -> Tallies:
        """The sums since `set_appearance`, on the host."""

    def set_appearance(self, exposures: np.ndarray, basis: np.ndarray) -> None:
        """Train with these exposures, give the renderer this basis, and zero the tallies."""

    def synchronize(self) -> None:
        """Return once the steps taken are done, but for the last, which may keep a GPU busy."""


class Renderer(Protocol):
    """A sparse grid on a device."""

    @property
    def grid(self) -> SparseGrid:
        """Its arrays are on the device, but for the basis."""

    def host_grid(self) -> SparseGrid:
        """The grid, with its values up to date."""

    def trace(
        self, camera: np.ndarray, start: int, stop: int, tone: np.ndarray, workers: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Render the pixels from `start` to `stop`: the rows of results, and those of rays.

        `tone` is (3, 4) float32: the RGB of the gain, of the offset, and of the background.
        """

    def colors(self, camera: np.ndarray, count: int, tone: np.ndarray) -> np.ndarray | None:
        """All `count` pixels' RGB from 0 to 1, if there is a faster way to them than `trace`."""

    def optimizer(
        self, moments: np.ndarray, data: TrainingSet, tallies: Tallies, workers: int
    ) -> Optimizer:
        """An optimizer that goes on from this state, which it may change in place."""
