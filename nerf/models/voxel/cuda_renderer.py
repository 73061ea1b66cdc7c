"""The voxel `Renderer` and `Optimizer` on a GPU, with CUDA kernels."""

import contextlib
import itertools
from types import ModuleType
from typing import Any

import numpy as np

from ....core.devices import asnumpy, device_context
from ....core.typing import DeviceArray
from ....kernels.runtime.launch import i32, launch_blocks, launch_indices
from ....kernels.voxel.cuda.backward import Gradients, trace_gradients
from ....kernels.voxel.cuda.cells import f32
from ....kernels.voxel.cuda.draw import DRAWN_COLUMNS, draw_rays
from ....kernels.voxel.cuda.march import GROUP, RECORD_ROWS, Scratch, render_rays
from ....kernels.voxel.cuda.rays import cast_rays
from ....kernels.voxel.cuda.update import ROWS_A_BLOCK, update_moments, update_values
from ....kernels.voxel.spec import (
    RAY_COLUMNS,
    RESULT_COLUMNS,
    SQUARED_WEIGHT_LANE,
    TARGET_COLUMNS,
    WEIGHT_LANE,
    LossWeights,
    RaySpace,
    Tallies,
    TrainingSet,
)
from ...scene.space import Space
from .batches import RayBatch
from .cuda_grid import CudaGrid
from .grid import SparseGrid
from .protocol import Refinement

_MAX_BLOCKS = 4096  # several times what a GPU runs at once, which evens out their work
_MAX_SCRATCH_FLOATS = 1 << 27
_RAYS_AT_ONCE = 1 << 22


class CudaRenderer:
    """Renders a grid on the device "cuda:N"."""

    def __init__(self, grid: SparseGrid, space: Space, device: str) -> None:
        self.device, self.space = device, space
        self.host_copy: SparseGrid | None = None  # until the next step
        near, contraction, ndc_depth, box = space.for_rays(grid.box)
        with self.on_device() as cupy:
            self.grid = CudaGrid.of(grid)
            self.packed = self.grid.for_kernels(contraction)
            corners = cupy.asarray(box.astype(np.float32))
        self.ray_space = RaySpace(f32(near), f32(contraction), f32(ndc_depth), corners)

    def on_device(self) -> contextlib.AbstractContextManager[ModuleType]:
        return device_context(None, self.device)

    def optimizer(
        self, moments: np.ndarray, data: TrainingSet, tallies: Tallies, workers: int
    ) -> "CudaOptimizer":
        return CudaOptimizer(self, moments, data, tallies)

    def host_grid(self) -> SparseGrid:
        if self.host_copy is None:
            with self.on_device():
                self.host_copy = self.grid.to_host()
        return self.host_copy

    def scratch(self, cupy: ModuleType, rays: int, rows: int) -> Scratch:
        """Room for as many blocks as are to march these rays."""
        words = GROUP * -(-self.grid.max_steps(self.space) // 32)
        most = min(_MAX_BLOCKS, _MAX_SCRATCH_FLOATS // (32 * words * rows))
        blocks = min(-(-rays // GROUP), max(most, 1))
        return Scratch(
            cupy.empty((blocks, words), np.uint32),
            cupy.empty((blocks, rows, 32 * words), np.float32),
        )

    def _render(
        self, camera: np.ndarray, start: int, stop: int, tone: np.ndarray, columns: int
    ) -> tuple[DeviceArray, DeviceArray]:
        with self.on_device() as cupy:
            count = stop - start
            results, rays = (cupy.empty((count, n), np.float32) for n in (columns, RAY_COLUMNS))
            lens, scratch = cupy.asarray(camera[0]), self.scratch(cupy, count, 1)
            launch_indices(cast_rays, count, rays, lens, self.ray_space, i32(start))
            given = rays, cupy.asarray(tone), self.packed, scratch
            launch_blocks(render_rays, len(scratch.words), results, *given)
        return results, rays

    def trace(
        self, camera: np.ndarray, start: int, stop: int, tone: np.ndarray, workers: int
    ) -> tuple[np.ndarray, np.ndarray]:
        with self.on_device():
            results, rays = self._render(camera, start, stop, tone, RESULT_COLUMNS)
            return asnumpy(results), asnumpy(rays)

    def colors(self, camera: np.ndarray, count: int, tone: np.ndarray) -> np.ndarray:
        """All `count` pixels' RGB from 0 to 1. Nothing else leaves the device."""
        with self.on_device():
            spans = itertools.pairwise([*range(0, count, _RAYS_AT_ONCE), count])
            parts = [asnumpy(self._render(camera, *span, tone, 3)[0]) for span in spans]
        return np.concatenate(parts) if len(parts) > 1 else parts[0]


class CudaOptimizer:
    """Keeps the training set on the device. A step is four launches, and waits for none."""

    def __init__(
        self, renderer: CudaRenderer, moments: DeviceArray, data: TrainingSet, tallies: Tallies
    ) -> None:
        with renderer.on_device() as cupy:
            self.renderer, self._moments = renderer, cupy.asarray(moments)
            self.data = self._never_empty = TrainingSet(*map(cupy.asarray, data))
            self._tallies = Tallies(*map(cupy.asarray, tallies))
            if not len(data.anchors):  # an empty array has no address to give a kernel
                anchors, anchor_s = cupy.zeros((1, 3), np.int32), cupy.zeros(1, np.float32)
                self._never_empty = self.data._replace(anchors=anchors, anchor_s=anchor_s)
            sums, touched = cupy.zeros(moments.shape, np.float32), cupy.zeros(len(moments), "u1")
            self._gradients = Gradients(sums, touched, self.data.errors)
            self._neighbors = renderer.grid.neighbors()
        self._events: list[Any] = []  # the ends of the last two steps

    def regridded(self, refine: Refinement) -> "CudaOptimizer":
        old, moments = self.renderer, self._moments
        with old.on_device() as cupy:
            grid = refine(old.grid, moments[:, WEIGHT_LANE], moments[:, SQUARED_WEIGHT_LANE])
            moments = cupy.zeros(grid.values.shape, np.float32)
        renderer = CudaRenderer(grid, old.space, old.device)
        return CudaOptimizer(renderer, moments, self.data, self._tallies)

    def moments(self) -> np.ndarray:
        with self.renderer.on_device():
            return asnumpy(self._moments)

    def errors(self) -> np.ndarray:
        with self.renderer.on_device():
            return asnumpy(self.data.errors)

    def tallies(self) -> Tallies:
        with self.renderer.on_device():
            return Tallies(*map(asnumpy, self._tallies))

    def set_appearance(self, exposures: np.ndarray, basis: np.ndarray) -> None:
        renderer = self.renderer
        renderer.grid.basis[:] = basis
        with renderer.on_device() as cupy:
            self.data.exposures[:] = cupy.asarray(exposures)
            renderer.packed = renderer.grid.for_kernels(renderer.space.contraction)
            self._tallies = Tallies(*(cupy.zeros(sums.shape, np.float32) for sums in self._tallies))

    def draw(self, cupy: ModuleType, batch: RayBatch) -> tuple[DeviceArray, ...]:
        """The batch's rays, their targets, and their views and tiles."""
        count, given = batch.count, (self._never_empty, self.renderer.ray_space, batch.draw)
        rays, targets = (cupy.empty((count, n), np.float32) for n in (RAY_COLUMNS, TARGET_COLUMNS))
        drawn = cupy.empty((count, DRAWN_COLUMNS), np.int32)
        launch_indices(draw_rays, count, rays, targets, drawn, *given, len(self.data.anchors))
        return rays, targets, drawn

    def step(self, batch: RayBatch) -> None:
        renderer, (sums, touched, _) = self.renderer, self._gradients
        renderer.host_copy = None
        with renderer.on_device() as cupy:
            scratch = renderer.scratch(cupy, batch.count, RECORD_ROWS)
            launch_blocks(
                trace_gradients,
                len(scratch.words),
                *self.draw(cupy, batch),
                *(renderer.packed, scratch, self._gradients),
                self._tallies._replace(basis=self._tallies.basis.ravel()),
                LossWeights(*map(f32, batch.loss_weights)),
            )
            parts, settings = -(-len(touched) // ROWS_A_BLOCK), cupy.asarray(batch.settings)
            model = sums, touched, self._moments, renderer.grid.values
            launch_blocks(update_moments, parts, *model, self._neighbors, settings)
            launch_blocks(update_values, parts, *model, settings)
            self._events = [*self._events[-1:], cupy.cuda.get_current_stream().record()]

    def synchronize(self) -> None:
        """Wait for all but the latest step, so that the GPU has work while the next is queued."""
        if len(self._events) == 2:
            self._events.pop(0).synchronize()
