"""A sparse voxel grid of density and spherical harmonics, and its coarse-to-fine training.

It is a `FieldModel`, after Plenoxels [1], with the distortion loss of mip-NeRF 360 (see
`scene.space`).

References
----------
[1] Fridovich-Keil, Yu, Tancik, Chen, Recht and Kanazawa, "Plenoxels: Radiance Fields without Neural
Networks", CVPR 2022.
"""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from ....kernels.voxel.spec import SQUARED_WEIGHT_LANE, WEIGHT_LANE, LossWeights
from ...scene.geometry import Arrays, SceneGeometry
from ...scene.space import Space
from ...scene.views import View
from ..field import Field
from ..protocol import Runtime
from .batches import RayBatch, TrainingPixels, per_lane
from .grid import SparseGrid, full_grid, kept_cells, node_rows, resampled_grid
from .protocol import Renderer

# A level lasts for this many rays, and none begins after this share of the budget.
_MIN_RAYS, _RAYS_PER_NODE, _LAST_GROWTH = 150_000, 4, 0.5
_GROWTH = 1.6  # along each axis
_MIN_SPACING = 0.6  # of a training pixel's width
_MAX_CELLS, _MAX_CELLS_PER_PIXEL, _MAX_CELLS_IN_BOX = 3_000_000, 2, 2**26
# A node stays if its weight is this share of a surface's, or if single samples weigh this much.
_MIN_SHARE, _MIN_PEAK = 0.015, 0.05

_LEARNING_RATES = np.array(per_lane(0.15, 0.04, 0.6))
_DECAY_FROM, _FINAL_DECAY = 0.3, 0.04
# Each lane's total variation weight, and the ray's regularizers. On a lone object, silhouettes do
# much of their work.
_REGULARIZERS = per_lane(1e-5, 3e-4, 3e-5), LossWeights(1e-2, 4e-3)
_LONE_OBJECT_REGULARIZERS = per_lane(2.4e-6, 1.8e-5, 7.2e-6), LossWeights(1.2e-3, 4.8e-4)


def make_renderer(grid: SparseGrid, space: Space, runtime: Runtime) -> Renderer:
    """Put the grid on the runtime's backend, which is imported only now."""
    if runtime.backend == "torch":
        from .torch_renderer import TorchRenderer

        return TorchRenderer(grid, space, runtime.device)
    from .numba_renderer import NumbaRenderer

    return NumbaRenderer(grid, space)


class VoxelField(Field):
    """A radiance field that interpolates a sparse grid trilinearly."""

    model = "voxel"

    def __init__(self, geometry: SceneGeometry, grid: SparseGrid, runtime: Runtime) -> None:
        super().__init__(geometry, geometry.space)
        self._renderer = make_renderer(grid, geometry.space, runtime)

    def _trace(
        self, camera: np.ndarray, start: int, stop: int, workers: int
    ) -> tuple[np.ndarray, np.ndarray]:
        return self._renderer.trace(camera, start, stop, self.background, workers)

    def _sample(self, positions: np.ndarray, views: np.ndarray, workers: int) -> np.ndarray:
        return self._renderer.host_grid().sample(self._space, positions, views, workers)

    def _arrays(self) -> dict[str, object]:
        return self._renderer.host_grid().arrays()


def load(geometry: SceneGeometry, arrays: Arrays, runtime: Runtime) -> VoxelField:
    """Rebuild a saved grid."""
    return VoxelField(geometry, SparseGrid.from_arrays(arrays), runtime)


class VoxelTrainer:
    """The schedule of batch sizes, learning rates, pruning and upsampling."""

    has_short_steps: ClassVar[bool] = True

    def __init__(
        self, field: VoxelField, views: Sequence[View], saved: Arrays, seed: int, runtime: Runtime
    ) -> None:
        self.field, self.seed, self.runtime = field, seed, runtime
        self.pixels = TrainingPixels(field._geometry, views)
        self.rays, self.rays_at_growth = map(int, saved.get("rays", (0, 0)))
        self._use_renderer(field._renderer, saved.get("moments", 0))
        # Compile now, while the budget is not running.
        resampled_grid(field._renderer.grid, np.ones((1, 1, 1), bool), np.ones(3, int), 1, 1)

    def _use_renderer(self, renderer: Renderer, earlier_moments: np.ndarray | int) -> None:
        """Train this renderer's grid from now on."""
        moments = node_rows(len(renderer.grid.nodes))
        moments[:] = earlier_moments
        optimizer = renderer.optimizer(moments, self.pixels, self.runtime.workers)
        self.field._renderer, self.optimizer, self.node_count = renderer, optimizer, len(moments)

    def _prune_and_upsample(self) -> None:
        """Prune the nodes that got little rendering weight, and upsample the rest."""
        grid, space = self.field._renderer.host_grid(), self.field._space
        weights, squares = self.optimizer.moments()[:, [WEIGHT_LANE, SQUARED_WEIGHT_LANE]].T
        peaks = squares / np.maximum(weights, 1e-20)
        view_size = len(self.pixels.rgba) / len(self.pixels.cameras)
        passes = (self.rays - self.rays_at_growth) / view_size
        on_surface = passes * (grid.spacing / space.pixel_size) ** 2
        # An object that is thinner than a cell fills none, so the heaviest node sets the scale.
        scale = np.clip(weights.max(), 0.01 * on_surface, on_surface)
        cells, first = kept_cells(grid, (weights > _MIN_SHARE * scale) | (peaks > _MIN_PEAK))
        most = min(_MAX_CELLS, _MAX_CELLS_PER_PIXEL * len(self.pixels.rgba))
        factor = min(
            _GROWTH,
            grid.spacing / (_MIN_SPACING * space.pixel_size),
            (most / (np.count_nonzero(cells) or 1)) ** (1 / 3),
            (_MAX_CELLS_IN_BOX / cells.size) ** (1 / 3),
        )
        finer = resampled_grid(
            grid, cells, first, factor if factor > 1.1 else 1, self.runtime.workers
        )
        self.rays_at_growth = self.rays
        self._use_renderer(make_renderer(finer, space, self.runtime), 0)

    def step(self, number: int, share: float, seed: int) -> None:
        level = max(_MIN_RAYS, _RAYS_PER_NODE * self.node_count)
        if share < _LAST_GROWTH and self.rays - self.rays_at_growth > level:
            self._prune_and_upsample()
        decay = _FINAL_DECAY ** (max(0, share - _DECAY_FROM) / (1 - _DECAY_FROM))
        is_lone = self.field._geometry.background.is_plain
        tv_weights, loss_weights = _LONE_OBJECT_REGULARIZERS if is_lone else _REGULARIZERS
        settings = np.array([decay * _LEARNING_RATES, tv_weights], np.float32)
        # A larger grid costs more to update, so more rays share each update.
        count = 1024 * min(max(self.node_count // 20_000, 4), 16)
        walk = self.pixels.walk(self.rays, self.seed)
        self.optimizer.step(RayBatch(count, *walk, seed, settings, loss_weights))
        self.rays += count

    def arrays(self) -> dict[str, object]:
        return {"moments": self.optimizer.moments(), "rays": (self.rays, self.rays_at_growth)}

    def synchronize(self) -> None:
        self.optimizer.synchronize()


def make_trainer(
    geometry: SceneGeometry, views: Sequence[View], saved: Arrays, seed: int, runtime: Runtime
) -> VoxelTrainer:
    """Resume from the checkpoint `saved`, or start from a coarse, dense grid."""
    grid = SparseGrid.from_arrays(saved) if saved else full_grid(geometry.space)
    return VoxelTrainer(VoxelField(geometry, grid, runtime), views, saved, seed, runtime)
