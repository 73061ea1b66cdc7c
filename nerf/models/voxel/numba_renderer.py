"""The voxel `Renderer` and `Optimizer` on the CPU, with Numba kernels."""

import contextlib
import itertools
from collections.abc import Callable, Iterator
from typing import TypeVar

import numpy as np

from ....kernels.runtime.jit import aligned_zeros
from ....kernels.runtime.pool import map_ranges
from ....kernels.voxel.cpu.backward import CHUNK, RECORD_COLUMNS, trace_gradients
from ....kernels.voxel.cpu.march import GROUP, MarchBuffers, new_buffers, render_rays
from ....kernels.voxel.cpu.rays import cast_rays, draw_pixels
from ....kernels.voxel.cpu.update import update_planes
from ....kernels.voxel.spec import (
    IS_MASKED,
    RAY_COLUMNS,
    RESULT_COLUMNS,
    S_START,
    TARGET_COLUMNS,
    VIEW,
    LossWeights,
    RaySpace,
)
from ...scene.space import Space
from .batches import RayBatch, TrainingPixels
from .grid import SparseGrid

_T = TypeVar("_T")

_SLABS = 16
_NANOSECONDS_A_RAY = 1000


@contextlib.contextmanager
def _pooled(spare: list[_T], make: Callable[[], _T]) -> Iterator[_T]:
    """Lend buffers that no other thread holds. They are kept only if their work was finished."""
    try:
        buffers = spare.pop()
    except IndexError:
        buffers = make()
    yield buffers
    spare.append(buffers)


def _slabs(first_rows: np.ndarray) -> list[tuple[int, int]]:
    """Ranges of the inner planes, with about equal numbers of nodes."""
    planes = len(first_rows) - 1
    shares = np.linspace(1, first_rows[-1], min(_SLABS, planes // 4) + 1)[1:-1]
    cuts = np.searchsorted(first_rows, shares).clip(1, planes - 1)
    return list(itertools.pairwise(sorted({1, *cuts.tolist(), planes - 1})))


class NumbaRenderer:
    """Renders a grid in place, on threads."""

    def __init__(self, grid: SparseGrid, space: Space) -> None:
        self.grid, self.max_steps = grid, grid.max_steps(space)
        self.packed = grid.packed(space)
        near, contraction, ndc_depth = map(float, (space.near, space.contraction, space.ndc_depth))
        self.ray_space = RaySpace(near, contraction, ndc_depth, grid.box)
        self._spare_buffers: list[MarchBuffers] = []

    def optimizer(
        self, moments: np.ndarray, pixels: TrainingPixels, workers: int
    ) -> "NumbaOptimizer":
        return NumbaOptimizer(self, moments, pixels, workers)

    def host_grid(self) -> SparseGrid:
        """The grid, with its values up to date."""
        return self.grid

    def buffers(self) -> contextlib.AbstractContextManager[MarchBuffers]:
        return _pooled(self._spare_buffers, lambda: new_buffers(self.max_steps))

    def trace(
        self, camera: np.ndarray, start: int, stop: int, background: np.ndarray, workers: int
    ) -> tuple[np.ndarray, np.ndarray]:
        count, color = stop - start, np.append(background, 0).astype(np.float32)
        rays, results = (
            np.empty((count, RAY_COLUMNS), np.float32),
            np.empty((count, RESULT_COLUMNS), np.float32),
        )
        views, pixels = np.zeros(count, np.int32), np.arange(start, stop, dtype=np.int32)
        jitters = np.full(count, 0.5, np.float32)

        def task(first: int, last: int) -> None:
            own = slice(first, last)
            cast_rays(camera, views[own], pixels[own], jitters[own], self.ray_space, rays[own])
            with self.buffers() as buffers:
                render_rays(self.packed, rays[own], color, buffers, results[own])

        map_ranges(task, count, _NANOSECONDS_A_RAY * count, workers)
        return results, rays


class NumbaOptimizer:
    """Backpropagates in parallel over rays, then updates in parallel over slabs of planes."""

    def __init__(
        self, renderer: NumbaRenderer, moments: np.ndarray, pixels: TrainingPixels, workers: int
    ) -> None:
        self.renderer, self._moments, self.pixels, self.workers = renderer, moments, pixels, workers
        grid = renderer.grid
        planes, plane_size = grid.shape[0], grid.shape[1] * grid.shape[2]
        self.neighbors = grid.neighbors().ravel()
        self.first_rows = 1 + np.searchsorted(grid.nodes[1:], np.arange(planes + 1) * plane_size)
        self.slabs = _slabs(self.first_rows)
        with renderer.buffers() as buffers:
            self._room = CHUNK // GROUP * len(buffers.steps)  # for one chunk's records
        self.records = np.empty(0, np.float32)
        self._unsorted: list[np.ndarray] = []
        self._planes: list[tuple[np.ndarray, ...]] = []

    def moments(self) -> np.ndarray:
        return self._moments

    def draw(self, batch: RayBatch, start: int, stop: int) -> tuple[np.ndarray, np.ndarray]:
        """The batch's rays from an even `start` to `stop`, and their targets."""
        pixels, size = self.pixels, min(stop, batch.count) - start
        # A step of the generator gives two floats, so any split of a batch gets the same ones.
        generator = np.random.Generator(np.random.PCG64(batch.seed).advance(5 * start // 2))
        noise = generator.random((size, 5), np.float32)
        drawn = np.empty(size, np.int32), np.empty(size, np.int32)
        rays, targets = (
            np.empty((size, RAY_COLUMNS), np.float32),
            np.empty((size, TARGET_COLUMNS), np.float32),
        )
        walk = (batch.first + start * batch.stride) % len(pixels.rgba), batch.stride
        draw_pixels(pixels.rgba, pixels.firsts, walk, noise, pixels.ranges, drawn, targets)
        cast_rays(pixels.cameras, *drawn, noise[:, 4].copy(), self.renderer.ray_space, rays)
        rays[targets[:, IS_MASKED] > 0, S_START:VIEW] = 0
        return rays, targets

    def _trace(self, batch: RayBatch) -> np.ndarray:
        """Fill `records`, and return where each chunk's records for each plane start."""
        renderer, room = self.renderer, self._room
        starts = np.empty((-(-batch.count // CHUNK), len(self.first_rows) + 1), np.int64)
        if len(self.records) < (size := len(starts) * room * RECORD_COLUMNS):
            self.records = np.empty(size, np.float32)
        loss_weights = LossWeights(*np.array(batch.loss_weights, np.float32))

        def task(start: int, stop: int) -> None:
            given = renderer.packed, *self.draw(batch, start * CHUNK, stop * CHUNK), loss_weights
            with (
                renderer.buffers() as buffers,
                _pooled(
                    self._unsorted, lambda: np.empty(room * RECORD_COLUMNS, np.float32)
                ) as unsorted,
            ):
                trace_gradients(
                    *given, buffers, unsorted, self.records, start * room, starts[start:stop]
                )

        map_ranges(task, len(starts), _NANOSECONDS_A_RAY * batch.count, self.workers)
        return starts

    def _two_planes(self) -> tuple[np.ndarray, ...]:
        """Allocate the gradient sums, marks and queue of `update_planes`."""
        slots = 2 * (int(np.diff(self.first_rows).max()) // 64 * 64 + 64)
        sums = aligned_zeros(16 * slots, np.float32)
        return sums, np.zeros(slots, np.uint8), np.empty(slots, np.uint32)

    def step(self, batch: RayBatch) -> None:
        starts = self._trace(batch)
        model = self.renderer.packed, self.neighbors, self._moments, self.first_rows
        # A slab reads its neighbors' edges, so even and odd slabs take turns.
        for slabs in (self.slabs[::2], self.slabs[1::2]):

            def task(start: int, stop: int, slabs: list[tuple[int, int]] = slabs) -> None:
                with _pooled(self._planes, self._two_planes) as planes:
                    for slab in slabs[start:stop]:
                        update_planes(*model, self.records, starts, *slab, batch.settings, *planes)

            map_ranges(task, len(slabs), _NANOSECONDS_A_RAY * batch.count / 2, self.workers)

    def synchronize(self) -> None:
        """Kernels return when they are done."""
