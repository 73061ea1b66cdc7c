"""What the voxel model needs of a device. `kernels.voxel.spec` has the arithmetic and layouts."""

from typing import Protocol

import numpy as np

from ....kernels.voxel.spec import Tallies, TrainingSet
from .batches import RayBatch
from .grid import SparseGrid


class Optimizer(Protocol):
    """RMSprop on the values of one renderer's grid."""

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
        """Return once the steps taken are done."""


class Renderer(Protocol):
    """A sparse grid on a device."""

    grid: SparseGrid  # its values may be stale; its basis is not

    def host_grid(self) -> SparseGrid:
        """The grid, with its values up to date."""

    def trace(
        self, camera: np.ndarray, start: int, stop: int, tone: np.ndarray, workers: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Render the pixels from `start` to `stop`: the rows of results, and those of rays.

        `tone` is (3, 4) float32: the RGB of the gain, of the offset, and of the background.
        """

    def optimizer(
        self, moments: np.ndarray, data: TrainingSet, tallies: Tallies, workers: int
    ) -> Optimizer:
        """An optimizer that goes on from this state, which it may change in place."""
