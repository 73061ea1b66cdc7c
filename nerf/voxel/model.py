"""The grid field, and the schedule that grows it from coarse to fine."""

import importlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from smalti.kernels.cpu.voxel_update import SQUARED_WEIGHT_LANE, WEIGHT_LANE
from smalti.nerf.field import Arrays, Field, Learner, Stage
from smalti.nerf.scene import View
from smalti.nerf.voxel.batches import Batch, Pixels, per_lane
from smalti.nerf.voxel.grid import MOST_NODES, Grid, full_grid, kept_cells, node_rows, regridded
from smalti.nerf.voxel.tune import P

_BACKENDS = {"numba": "smalti.nerf.voxel.threads", "torch": "smalti.nerf.voxel.tensors"}


class VoxelField(Field):
    model = "voxel"

    def __init__(self, stage: Stage, grid: Grid, device: str, backend: str) -> None:
        super().__init__(stage, stage.space)
        self._backend, self._device = importlib.import_module(_BACKENDS[backend]), device
        self._engine = self._backend.Engine(grid, stage.space, device)

    def _trace(self, camera: np.ndarray, start: int, stop: int, workers: int) -> tuple[Any, Any]:
        return self._engine.trace(camera, start, stop, self.background, workers)

    def _arrays(self) -> dict[str, Any]:
        return self._engine.grid().arrays()


def load(stage: Stage, arrays: Arrays, device: str, backend: str) -> VoxelField:
    return VoxelField(stage, Grid.from_arrays(arrays), device, backend)


class VoxelLearner(Learner):
    field: VoxelField

    def __init__(
        self, field: VoxelField, views: Sequence[View], saved: Arrays, seed: int, workers: int
    ) -> None:
        self.field, self.seed, self.workers = field, seed, workers
        self.pixels = Pixels(field._stage, views)
        self.rays, self.rays_at_growth = map(int, saved.get("rays", (0, 0)))
        self._adopt(field._engine, saved.get("moments", 0))

    def _adopt(self, engine: Any, earlier_moments: Any) -> None:
        grid = engine.grid()
        moments = node_rows(len(grid.values))
        moments[:] = earlier_moments
        optimiser = self.field._backend.Optimiser(engine, moments, self.pixels, self.workers)
        self.field._engine, self.optimiser, self.node_count = engine, optimiser, len(moments)
        self.spacing = grid.spacing

    def _grow(self) -> None:
        """Drop the nodes that rays hardly saw, and refine the rest."""
        grid, space = self.field._engine.grid(), self.field._space
        weights, squares = self.optimiser.moments()[:, [WEIGHT_LANE, SQUARED_WEIGHT_LANE]].T
        peaks = squares / np.maximum(weights, 1e-20)
        view_size = len(self.pixels.rgba) / len(self.pixels.cameras)
        on_surface = (self.rays - self.rays_at_growth) * (grid.spacing / space.pixel) ** 2 / view_size
        cells, first = kept_cells(grid, (weights > P.keep * min(on_surface, weights.max())) | (peaks > P.peak))
        factor = min(
            P.factor,
            grid.spacing / (P.fine * space.pixel),
            (P.most / max(np.count_nonzero(cells), 1)) ** (1 / 3),
            (MOST_NODES / cells.size) ** (1 / 3),
        )
        finer = regridded(grid, cells, first, factor if factor > 1.1 else 1, self.workers)
        self.rays_at_growth = self.rays
        self._adopt(self.field._backend.Engine(finer, space, self.field._device), 0)
        if P.verbose: print('  rays',self.rays,finer.shape,len(finer.nodes),round(finer.spacing/space.pixel,2))

    def step(self, number: int, share: float, seed: int) -> None:
        if share < P.last and self.rays - self.rays_at_growth > max(P.least, P.per * self.node_count):
            self._grow()
        decay = P.end ** (max(0, share - P.hold) / (1 - P.hold))
        rates = per_lane(P.lrc * decay, P.lrs * decay, P.lrd * decay)
        settings = np.array([rates, per_lane(P.tv*P.tvc, P.tv*P.tvs, P.tv*P.tvd)], np.float32)
        count = P.batch
        walk = self.pixels.walk(self.rays, self.seed)
        self.optimiser.step(Batch(count, *walk, seed, settings, (float(P.spread), float(P.near))))
        self.rays += count

    def arrays(self) -> dict[str, Any]:
        return {"moments": self.optimiser.moments(), "rays": (self.rays, self.rays_at_growth)}

    def wait(self) -> None:
        self.optimiser.wait()


def learner(
    stage: Stage,
    views: Sequence[View],
    saved: Arrays,
    seed: int,
    device: str,
    backend: str,
    workers: int,
) -> VoxelLearner:
    grid = Grid.from_arrays(saved) if saved else full_grid(stage.space)
    return VoxelLearner(VoxelField(stage, grid, device, backend), views, saved, seed, workers)
