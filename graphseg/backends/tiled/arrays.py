"""Rasters that are cut into tiles, and lazy windows into them."""

import bisect
import itertools
import math
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import dask.array as da
import numpy as np
from dask.delayed import Delayed

from ....core.checks import check_axes
from .running import checkpoint, compute, task

Box = tuple[slice, ...]  # along (z, y, x)

MAX_SIDE = 2**24  # SLIC's positions are float32
MAX_TILE_PIXELS = 2**30


def starts_of(box: Box) -> tuple[int, ...]:
    return tuple(part.start for part in box)


def box_shape(box: Box) -> tuple[int, ...]:
    return tuple(part.stop - part.start for part in box)


def within(box: Box, outer: Box) -> Box:
    """The box, measured from the corner of `outer`."""
    return tuple(
        slice(a.start - b.start, a.stop - b.start) for a, b in zip(box, outer, strict=True)
    )


def replaced(box: Box, axis: int, start: int, stop: int) -> Box:
    return (*box[:axis], slice(start, stop), *box[axis + 1 :])


class Tiling:
    """The chunks of a (depth, height, width) raster, numbered in raster order."""

    def __init__(self, chunks: Sequence[Sequence[int]], name: str) -> None:
        self.edges = [[0, *itertools.accumulate(sizes)] for sizes in chunks]
        self.shape = tuple(edges[-1] for edges in self.edges)
        self.counts = tuple(map(len, chunks))
        if max(self.shape) > MAX_SIDE:
            raise ValueError(f"{name} has a side of {max(self.shape):,}; the limit is {MAX_SIDE:,}")
        if math.prod(map(max, chunks)) > MAX_TILE_PIXELS:
            raise ValueError(f"{name} has a chunk of over {MAX_TILE_PIXELS:,} pixels; rechunk it")

    @cached_property
    def boxes(self) -> list[Box]:
        spans = ([slice(*pair) for pair in itertools.pairwise(edges)] for edges in self.edges)
        return list(itertools.product(*spans))

    def grown(self, box: Box, halo: int) -> Box:
        return tuple(
            slice(max(part.start - halo, 0), min(part.stop + halo, size))
            for part, size in zip(box, self.shape, strict=True)
        )

    def overlapping(self, box: Box) -> list[int]:
        spans = (
            range(bisect.bisect(edges, part.start) - 1, bisect.bisect_left(edges, part.stop))
            for edges, part in zip(self.edges, box, strict=True)
        )
        return [
            (i * self.counts[1] + j) * self.counts[2] + k for i, j, k in itertools.product(*spans)
        ]

    def tiles_of(self, points: Sequence[np.ndarray]) -> np.ndarray:
        """The tile of each of the (z, y, x) points."""
        places = [
            np.searchsorted(e, p, "right") - 1 for e, p in zip(self.edges, points, strict=True)
        ]
        return np.asarray(np.ravel_multi_index(places, self.counts))

    def next_along(self, tile: int, axis: int) -> int | None:
        if self.boxes[tile][axis].stop == self.shape[axis]:
            return None
        return tile + math.prod(self.counts[axis + 1 :])


def tiling_of(arrays: Sequence[Any], axes: int, name: str) -> Tiling:
    """The chunks of the first `axes` axes of the first Dask array; if there is none, Dask's own."""
    lazy = [array for array in arrays if isinstance(array, da.Array)]
    if lazy:
        chunks = lazy[0].chunks[:axes]
    else:
        chunks = da.core.normalize_chunks("auto", arrays[0].shape[:axes], dtype=np.float64)
    return Tiling([(1,), *(tuple(filter(None, sizes)) for sizes in chunks)][-3:], name)


def _is_mapped(array: Any) -> bool:
    """Whether the array is a view of a file, and so may be larger than memory."""
    return isinstance(array, np.memmap) or (
        isinstance(array, np.ndarray) and _is_mapped(array.base)
    )


def _crop(box: Box, block: np.ndarray) -> np.ndarray:
    part = block[box]
    return part if 2 * part.size > block.size else part.copy()  # a view keeps the block alive


def _assemble(shape: tuple[int, ...], places: list[Box], *parts: np.ndarray) -> np.ndarray:
    window = np.empty(shape + parts[0].shape[3:], parts[0].dtype)
    for place, part in zip(places, parts, strict=True):
        window[place] = part
    return window


def _reshaped(shape: tuple[int, ...], block: np.ndarray) -> np.ndarray:
    return block.reshape(shape)


def _take(points: tuple[np.ndarray, ...], block: np.ndarray) -> np.ndarray:
    return block[points]


def _strided(steps: Box, block: np.ndarray) -> np.ndarray:
    return block[steps].copy()


class TiledArray:
    """A lazy block for each tile. Any axes after the first three are whole in every block."""

    def __init__(self, tiling: Tiling, blocks: Sequence[Delayed], dtype: Any = None) -> None:
        self.tiling, self.blocks, self.shape = tiling, blocks, tiling.shape
        self.dtype = dtype  # known only of a caller's array

    @classmethod
    def of(cls, array: Any, axes: int, name: str, like: Tiling | None = None) -> "TiledArray":
        """From a Dask or NumPy array with `axes` spatial axes, in its own chunks or those given."""
        check_axes(array.shape[:axes], name)
        tiling = like or tiling_of([array], axes, name)
        array = array[None] if axes == 2 else array
        if not isinstance(array, da.Array):
            if array.flags.writeable and not _is_mapped(array):
                array = array.copy()  # the caller may change it before a lazy result is computed
            views = [task(np.asanyarray, array[box])() for box in tiling.boxes]
            return cls(tiling, views, array.dtype)
        spatial = (tuple(np.diff(edges).tolist()) for edges in tiling.edges)
        array = array.rechunk((*spatial, *array.shape[3:]))
        return cls(tiling, array.to_delayed().ravel().tolist(), array.dtype)

    def window(self, box: Box) -> Delayed:
        parts, places = [], []
        for tile in self.tiling.overlapping(box):
            own, block = self.tiling.boxes[tile], self.blocks[tile]
            common = tuple(
                slice(max(a.start, b.start), min(a.stop, b.stop))
                for a, b in zip(own, box, strict=True)
            )
            parts.append(block if common == own else task(_crop, within(common, own))(block))
            places.append(within(common, box))
        return task(_assemble, box_shape(box), places)(*parts) if parts[1:] else parts[0]

    def map(self, function: Callable[..., Any], *others: "TiledArray") -> "TiledArray":
        """`function` of each block, and of the same block of any `others`."""
        blocks = zip(self.blocks, *(other.blocks for other in others), strict=True)
        return TiledArray(self.tiling, list(itertools.starmap(task(function), blocks)))

    def max(self) -> Any:
        return max(compute(*self.map(np.max).blocks))

    def take_in(self, tile: int, points: tuple[np.ndarray, ...]) -> Delayed:
        corner = starts_of(self.tiling.boxes[tile])
        own = tuple(along - start for along, start in zip(points, corner, strict=True))
        return task(_take, own)(self.blocks[tile])

    def take(self, pixels: np.ndarray) -> np.ndarray:
        """The values at flat `pixels`, of which there is at least one."""
        points = np.unravel_index(pixels.ravel(), self.shape)
        tiles, tasks = self.tiling.tiles_of(points), []
        for tile in np.unique(tiles).tolist():
            tasks.append(self.take_in(tile, tuple(along[tiles == tile] for along in points)))
        values = np.concatenate(compute(*checkpoint(tasks)))[tiles.argsort(stable=True).argsort()]
        return values.reshape(pixels.shape + values.shape[1:])

    def __getitem__(self, steps: Box) -> np.ndarray:
        """Compute a subsample, given by a slice for each axis."""
        kept = [range(size)[step] for size, step in zip(self.shape, steps, strict=True)]
        tasks, places = [], []
        for box, block in zip(self.tiling.boxes, self.blocks, strict=True):
            place = tuple(
                slice(bisect.bisect_left(own, part.start), bisect.bisect_left(own, part.stop))
                for own, part in zip(kept, box, strict=True)
            )
            if all(box_shape(place)):
                local = tuple(
                    slice(own[at.start] - part.start, own[at.stop - 1] + 1 - part.start, own.step)
                    for own, at, part in zip(kept, place, box, strict=True)
                )
                tasks.append(task(_strided, local)(block))
                places.append(place)
        return _assemble(tuple(map(len, kept)), places, *compute(*tasks))

    def to_labels(self, axes: int, dtype: Any = np.int32) -> Any:
        """As a Dask array with `axes` axes."""
        nested: list[Any] = []
        for box, block in zip(self.tiling.boxes, self.blocks, strict=True):
            shape = box_shape(box)[-axes:]
            nested.append(da.from_delayed(task(_reshaped, shape)(block), shape, dtype))
        for axis in range(axes - 1, -1, -1):
            count = self.tiling.counts[3 - axes + axis]
            nested = [
                da.concatenate(nested[at : at + count], axis) for at in range(0, len(nested), count)
            ]
        return nested[0]
