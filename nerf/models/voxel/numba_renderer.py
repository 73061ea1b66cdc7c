"""The voxel `Renderer` and `Optimizer` on the CPU, with Numba kernels."""

import contextlib
import itertools
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

import numpy as np

from ....kernels.runtime.jit import aligned_zeros
from ....kernels.runtime.pool import map_ranges
from ....kernels.voxel.cpu.backward import CHUNK, OUTCOME_COLUMNS, RECORD_COLUMNS, trace_gradients
from ....kernels.voxel.cpu.draw import DRAWN_COLUMNS, draw_rays
from ....kernels.voxel.cpu.march import GROUP, MarchBuffers, new_buffers, render_rays
from ....kernels.voxel.cpu.rays import cast_rays
from ....kernels.voxel.cpu.tally import tally_rays
from ....kernels.voxel.cpu.update import update_planes
from ....kernels.voxel.spec import (
    BASIS_RAYS,
    RAY_COLUMNS,
    RESULT_COLUMNS,
    SQUARED_WEIGHT_LANE,
    TARGET_COLUMNS,
    WEIGHT_LANE,
    Tallies,
    TrainingSet,
)
from ...scene.space import Space
from .batches import RayBatch
from .grid import SparseGrid, node_rows
from .protocol import Refinement

_T = TypeVar("_T")

_SLABS, _MIN_PLANES = 16, 5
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


def _floats(*shape: int) -> np.ndarray:
    return np.empty(shape, np.float32)


def _record_room(count: int) -> np.ndarray:
    """Room for records, on cache lines. Only the pages that get written take memory."""
    return aligned_zeros(count * RECORD_COLUMNS, np.float32)


def _in_turn(task: Callable[[_T], None], jobs: Iterable[_T], work: float, workers: int) -> None:
    """Start the jobs in order, each on the next thread that is free."""
    waiting = deque(jobs)

    def drain(_start: int, _stop: int) -> None:
        while True:
            try:
                job = waiting.popleft()
            except IndexError:
                return
            task(job)

    map_ranges(drain, min(workers, len(waiting)), work, workers)


def _shrinking_ranges(count: int, workers: int) -> Iterator[tuple[int, int]]:
    """Guided self-scheduling: few ranges, the last of them short, so threads end together."""
    start = 0
    while start < count:
        stop = start + -(-(count - start) // (workers + (workers > 1)))
        yield start, stop
        start = stop


def _slabs(starts: np.ndarray) -> list[tuple[int, int]]:
    """Ranges of the inner planes, with about equal numbers of records."""
    before = starts.sum(axis=0)[:-1]
    planes, first, last = len(before) - 1, int(before[0]), int(before[-1])
    count = max(min(_SLABS, planes // _MIN_PLANES), 1)
    cuts = before.searchsorted([first + (last - first) * at // count for at in range(1, count)])
    inner = {cut for cut in cuts.tolist() if 1 < cut < planes - 1}
    return list(itertools.pairwise([1, *sorted(inner), planes - 1]))


class NumbaRenderer:
    """Renders a grid in place, on threads."""

    def __init__(self, grid: SparseGrid, space: Space) -> None:
        self.grid, self.space, self.max_steps = grid, space, grid.max_steps(space)
        self.packed = grid.packed(space)
        self.ray_space = space.for_rays(grid.box)
        self._spare_buffers: list[MarchBuffers] = []

    def optimizer(
        self, moments: np.ndarray, data: TrainingSet, tallies: Tallies, workers: int
    ) -> "NumbaOptimizer":
        return NumbaOptimizer(self, moments, data, tallies, workers)

    def host_grid(self) -> SparseGrid:
        """The grid, with its values up to date."""
        return self.grid

    def buffers(self) -> contextlib.AbstractContextManager[MarchBuffers]:
        return _pooled(self._spare_buffers, lambda: new_buffers(self.max_steps))

    def trace(
        self, camera: np.ndarray, start: int, stop: int, tone: np.ndarray, workers: int
    ) -> tuple[np.ndarray, np.ndarray]:
        count, pixels = stop - start, np.arange(start, stop, dtype=np.int32)
        rays, results = _floats(count, RAY_COLUMNS), _floats(count, RESULT_COLUMNS)

        def task(first: int, last: int) -> None:
            own = slice(first, last)
            cast_rays(camera[0], pixels[own], self.ray_space, rays[own])
            with self.buffers() as buffers:
                render_rays(self.packed, rays[own], tone, buffers, results[own])

        map_ranges(task, count, _NANOSECONDS_A_RAY * count, workers)
        return results, rays

    def colors(self, camera: np.ndarray, count: int, tone: np.ndarray) -> None:
        """`trace` is as fast."""


class NumbaOptimizer:
    """Backpropagates in parallel over rays, then updates in parallel over slabs of planes."""

    def __init__(
        self,
        renderer: NumbaRenderer,
        moments: np.ndarray,
        data: TrainingSet,
        tallies: Tallies,
        workers: int,
    ) -> None:
        self.renderer, self._moments, self.data, self.workers = renderer, moments, data, workers
        grid = renderer.grid
        planes, plane_size = grid.shape[0], grid.shape[1] * grid.shape[2]
        self.neighbors = grid.neighbors().ravel()
        self.first_rows = 1 + np.searchsorted(grid.nodes[1:], np.arange(planes + 1) * plane_size)
        with renderer.buffers() as buffers:
            self._room = CHUNK // GROUP * len(buffers.steps)  # for one chunk's records
        self.records, self._tallies = _record_room(0), tallies
        self._unsorted: list[np.ndarray] = []
        self._planes: list[tuple[np.ndarray, ...]] = []

    def regridded(self, refine: Refinement) -> "NumbaOptimizer":
        old, moments = self.renderer, self._moments
        grid = refine(old.grid, moments[:, WEIGHT_LANE], moments[:, SQUARED_WEIGHT_LANE])
        state = node_rows(len(grid.nodes)), self.data, self._tallies
        return NumbaRenderer(grid, old.space).optimizer(*state, self.workers)

    def moments(self) -> np.ndarray:
        return self._moments

    def errors(self) -> np.ndarray:
        return self.data.errors

    def tallies(self) -> Tallies:
        return self._tallies

    def set_appearance(self, exposures: np.ndarray, basis: np.ndarray) -> None:
        self.data.exposures[:], self.renderer.grid.basis[:] = exposures, basis
        self._tallies.exposures[:] = self._tallies.basis[:] = 0

    def _trace(self, batch: RayBatch) -> tuple[np.ndarray, tuple[np.ndarray, ...]]:
        """Fill `records`. Return where each chunk's start for each plane, and what to tally."""
        renderer, room, count = self.renderer, self._room, batch.count
        starts = np.empty((-(-count // CHUNK), len(self.first_rows) + 1), np.int64)
        if len(self.records) < len(starts) * room * RECORD_COLUMNS:
            self.records = _record_room(len(starts) * room)
        drawn, rays = np.empty((count, DRAWN_COLUMNS), np.int32), _floats(count, RAY_COLUMNS)
        targets, outcomes = _floats(count, TARGET_COLUMNS), _floats(count, OUTCOME_COLUMNS)
        basis_gradients = _floats(min(count, BASIS_RAYS), 48)

        def task(chunks: tuple[int, int]) -> None:
            start, stop = chunks
            own = slice(start * CHUNK, stop * CHUNK)
            made = rays[own], targets[own]
            draw_rays(self.data, batch.draw, renderer.ray_space, own.start, drawn[own], *made)
            with (
                renderer.buffers() as buffers,
                _pooled(self._unsorted, lambda: _record_room(room)) as unsorted,
            ):
                trace_gradients(
                    *(renderer.packed, *made, batch.loss_weights, buffers, unsorted),
                    *(self.records, start * room, starts[start:stop]),
                    *(outcomes[own], basis_gradients[own]),
                )

        jobs = _shrinking_ranges(len(starts), self.workers)
        _in_turn(task, jobs, _NANOSECONDS_A_RAY * count, self.workers)
        return starts, (drawn, rays, outcomes, basis_gradients)

    def _two_planes(self) -> tuple[np.ndarray, ...]:
        """Allocate the gradient sums, marks and queue of `update_planes`."""
        slots = 2 * (int(np.diff(self.first_rows).max()) // 64 * 64 + 64)
        sums = aligned_zeros(16 * slots, np.float32)
        return sums, np.zeros(slots, np.uint8), np.empty(slots, np.uint32)

    def step(self, batch: RayBatch) -> None:
        starts, shown = self._trace(batch)
        model = self.renderer.packed, self.neighbors, self._moments, self.first_rows
        slabs = _slabs(starts)
        is_done = [threading.Event() for _ in slabs]

        def task(at: int | None) -> None:
            if at is None:
                tally_rays(*shown, self.data.errors, self._tallies)
                return
            try:
                # A slab reads its neighbors' edges, so an odd one waits for them. They have begun.
                for neighbor in is_done[at - 1 : at + 2 : 2] if at % 2 else ():
                    neighbor.wait()
                with _pooled(self._planes, self._two_planes) as planes:
                    update_planes(*model, self.records, starts, *slabs[at], batch.settings, *planes)
            finally:
                is_done[at].set()

        jobs = *range(0, len(slabs), 2), None, *range(1, len(slabs), 2)
        _in_turn(task, jobs, _NANOSECONDS_A_RAY * batch.count, self.workers)

    def synchronize(self) -> None:
        """Kernels return when they are done."""
