"""Runs a grid on the CPU, with Numba kernels."""

from typing import Any

import numpy as np

from smalti.kernels.cpu import march
from smalti.kernels.cpu.rays import RAY_WIDTH, cast_rays, draw_pixels
from smalti.kernels.cpu.voxel_update import update_planes
from smalti.kernels.jit import aligned_zeros
from smalti.kernels.pool import map_ranges
from smalti.nerf.space import Space
from smalti.nerf.voxel.batches import Batch, Pixels
from smalti.nerf.voxel.grid import Grid

_RAYS_IN_CHUNK = 512
_SLABS = 16
_NANOSECONDS_A_RAY = 1000


class Engine:
    def __init__(self, grid: Grid, space: Space, device: str) -> None:
        # The march takes whole blocks of 16, and rounding can lengthen a distant camera's rays.
        self._grid, self.most_samples = grid, -(-grid.most_samples(space) // 16) * 16
        self.packed = grid.rows, grid.occupied, grid.values, grid.place(space)
        self.casting = np.array([space.near, space.shell, space.deep], float), grid.box

    def grid(self) -> Grid:
        return self._grid

    def scratch(self) -> tuple[np.ndarray, np.ndarray]:
        floats = np.zeros((march.SCRATCH_ROWS, 4 * (self.most_samples + 32)), np.float32)
        return floats, np.empty((4, 16), np.int32)

    def trace(
        self, camera: np.ndarray, start: int, stop: int, background: np.ndarray, workers: int
    ) -> tuple[np.ndarray, np.ndarray]:
        count, colour = stop - start, np.append(background, 0).astype(np.float32)
        rays, results = np.empty((count, RAY_WIDTH), np.float32), np.empty((count, 5), np.float32)
        views, pixels = np.zeros(count, np.int32), np.arange(start, stop, dtype=np.int32)
        offsets = np.full(count, 0.5, np.float32)

        def task(first: int, last: int) -> None:
            own = slice(first, last)
            cast_rays(camera, views[own], pixels[own], offsets[own], *self.casting, rays[own])
            march.render_rays(self.packed, rays[own], colour, *self.scratch(), results[own])

        map_ranges(task, count, _NANOSECONDS_A_RAY * count, workers)
        return results, rays


class Optimiser:
    def __init__(self, engine: Engine, moments: np.ndarray, pixels: Pixels, workers: int) -> None:
        self.engine, self._moments, self.pixels, self.workers = engine, moments, pixels, workers
        grid = engine.grid()
        self.model = grid.rows, grid.neighbours(), grid.values, moments
        planes, plane_size = grid.shape[0], grid.shape[1] * grid.shape[2]
        self.first_rows = 1 + np.searchsorted(grid.nodes[1:], np.arange(planes + 1) * plane_size)
        self.slots = 2 * (int(np.diff(self.first_rows).max()) // 64 * 64 + 64)
        edges = np.unique(np.linspace(1, planes - 1, min(_SLABS, planes // 4) + 1).astype(int))
        self.slabs = list(zip(edges[:-1].tolist(), edges[1:].tolist(), strict=True))
        self.records = np.empty(0, np.float32)
        self.spare: list[tuple[np.ndarray, ...]] = []

    def moments(self) -> np.ndarray:
        return self._moments

    def _workspace(self) -> tuple[np.ndarray, ...]:
        """One that no other thread holds. Give it back to `spare` only if its work was finished."""
        try:
            return self.spare.pop()
        except IndexError:
            size = _RAYS_IN_CHUNK * self.engine.most_samples * march.RECORD_WIDTH
            sums, touched = (
                aligned_zeros(16 * self.slots, np.float32),
                np.zeros(self.slots, np.uint8),
            )
            loose, queue = np.empty(size, np.float32), np.empty(self.slots, np.int32)
            return *self.engine.scratch(), loose, sums, touched, queue

    def _trace(self, batch: Batch) -> np.ndarray:
        """Fill `records`, and return where each chunk's records for each plane start."""
        engine, pixels, count = self.engine, self.pixels, batch.count
        if len(self.records) < (size := count * engine.most_samples * march.RECORD_WIDTH):
            self.records = np.empty(size, np.float32)
        noise = np.random.default_rng(batch.seed).random(4 * count, np.float32)
        offsets, tints = noise[:count], noise[count:].reshape(count, 3)
        chunks = -(-count // _RAYS_IN_CHUNK)
        starts = np.empty((chunks, len(self.first_rows) + 1), np.int64)

        def task(start: int, stop: int) -> None:
            own, space = slice(start * _RAYS_IN_CHUNK, stop * _RAYS_IN_CHUNK), self._workspace()
            size = len(offsets[own])
            drawn = np.empty(size, np.int32), np.empty(size, np.int32)
            rays, targets = np.empty((size, RAY_WIDTH), np.float32), np.zeros((size, 8), np.float32)
            walk = (batch.first + own.start * batch.stride) % len(pixels.rgba), batch.stride
            draw_pixels(
                pixels.rgba, pixels.firsts, walk, tints[own], pixels.background, drawn, targets
            )
            cast_rays(pixels.cameras, *drawn, offsets[own], *engine.casting, rays)
            for chunk in range(start, stop):
                part = slice((chunk - start) * _RAYS_IN_CHUNK, (chunk - start + 1) * _RAYS_IN_CHUNK)
                given = engine.packed, rays[part], targets[part], batch.costs
                first = chunk * _RAYS_IN_CHUNK * engine.most_samples
                march.trace_gradients(*given, *space[:3], self.records, first, starts[chunk])
            self.spare.append(space)

        map_ranges(task, chunks, _NANOSECONDS_A_RAY * count, self.workers)
        return starts

    def step(self, batch: Batch) -> None:
        starts = self._trace(batch)
        given: Any = self.model, self.first_rows, self.records, starts
        # A slab reads its neighbours' edges, so even and odd slabs take turns.
        for slabs in (self.slabs[::2], self.slabs[1::2]):

            def task(start: int, stop: int, slabs: Any = slabs) -> None:
                space = self._workspace()
                for slab in slabs[start:stop]:
                    update_planes(*given, *slab, batch.settings, *space[3:])
                self.spare.append(space)

            map_ranges(task, len(slabs), _NANOSECONDS_A_RAY * batch.count / 2, self.workers)

    def wait(self) -> None:
        """Kernels return when they are done."""
