"""A mask in tiles, which answers what the grid and the samples ask of a whole one."""

import math

import numpy as np

from ....core.arrays import as_readonly_contiguous
from ....kernels.image.spec import NO_MASK
from ....kernels.slic.cpu.grid import cell_sizes
from .arrays import Box, TiledArray
from .running import compute, task


def _project(block: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return block.sum(axis=2, dtype=np.int32), np.asarray(block.any(axis=(0, 1)))


def _nth_in_rows(z: np.ndarray, y: np.ndarray, ranks: np.ndarray, block: np.ndarray) -> np.ndarray:
    return np.array([np.flatnonzero(block[i, j])[n] for i, j, n in zip(z, y, ranks, strict=True)])


def _count_cells(cuts: tuple[np.ndarray, ...], block: np.ndarray) -> np.ndarray:
    return cell_sizes(cuts, as_kernel_mask(block), 1)


def as_kernel_mask(block: np.ndarray | None) -> np.ndarray:
    return NO_MASK if block is None else as_readonly_contiguous(block).view(np.uint8)


class TiledMask:
    """An `OutOfCoreMask` of boolean tiles. Making one reads them all."""

    def __init__(self, tiles: TiledArray) -> None:
        self.tiles, tiling = tiles, tiles.tiling
        self.size = math.prod(tiling.shape)
        self._in_rows = np.zeros((*tiling.shape[:2], tiling.counts[2]), np.int32)  # of each tile
        self._columns = np.zeros(tiling.shape[2], bool)
        for tile, (rows, columns) in enumerate(compute(*map(task(_project), tiles.blocks))):
            z, y, x = tiling.boxes[tile]
            self._in_rows[z, y, tile % tiling.counts[2]] = rows
            self._columns[x] |= columns
        self.count = int(self._in_rows.sum(dtype=np.int64))

    def any(self) -> bool:
        return self.count > 0

    def take(self, pixels: np.ndarray) -> np.ndarray:
        return self.tiles.take(pixels)

    def projections(self) -> tuple[np.ndarray, np.ndarray]:
        return np.asarray(self._in_rows.any(axis=2)), self._columns

    def nth_inside(self, ranks: np.ndarray) -> np.ndarray:
        tiling, ends = self.tiles.tiling, self._in_rows.cumsum(dtype=np.int64)
        segments = ends.searchsorted(ranks, "right")
        ranks = ranks - ends[segments] + self._in_rows.take(segments)
        z, y, columns = np.unravel_index(segments, self._in_rows.shape)
        x = np.take(tiling.edges[2], columns)
        tiles, tasks = tiling.tiles_of((z, y, x)), []
        for tile in np.unique(tiles).tolist():
            own, box = tiles == tile, tiling.boxes[tile]
            rows = z[own] - box[0].start, y[own] - box[1].start
            tasks.append(task(_nth_in_rows, *rows, ranks[own])(self.tiles.blocks[tile]))
        x[tiles.argsort(stable=True)] += np.concatenate(compute(*tasks))
        return np.asarray(np.ravel_multi_index((z, y, x), tiling.shape))

    def cell_sizes(self, cuts: tuple[np.ndarray, ...]) -> np.ndarray:
        sizes, tasks, places = np.zeros([len(each) - 1 for each in cuts], np.int64), [], []
        for box, block in zip(self.tiles.tiling.boxes, self.tiles.blocks, strict=True):
            place, own = cells_in(cuts, box)
            if all(len(each) > 1 for each in own):
                tasks.append(task(_count_cells, own)(block))
                places.append(place)
        for place, counts in zip(places, compute(*tasks), strict=True):
            sizes[place] += counts
        return sizes


def cells_in(cuts: tuple[np.ndarray, ...], box: Box) -> tuple[Box, tuple[np.ndarray, ...]]:
    """The cells that overlap a box, and their cuts within it."""
    place = tuple(
        slice(
            int(each[1:].searchsorted(part.start, "right")), int(each[:-1].searchsorted(part.stop))
        )
        for each, part in zip(cuts, box, strict=True)
    )
    own = tuple(
        each[at.start : at.stop + 1].clip(part.start, part.stop) - part.start
        for each, at, part in zip(cuts, place, box, strict=True)
    )
    return place, own
