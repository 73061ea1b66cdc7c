"""The components of the clusters in each tile, and which of them the whole image keeps.

A component is named by its first pixel's flat index in the image.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from dask.delayed import Delayed

from ....core.arrays import as_readonly_contiguous
from ....kernels.labels.cpu.runs import Runs, find_runs
from ....kernels.slic.cpu.fragments import KEPT, LOOSE, Components
from ....kernels.slic.cpu.tile_fragments import classify
from ...disjoint_set import component_labels
from .arrays import Box, Tiling, box_shape, replaced
from .clustering import TileClusters
from .running import compute, keep, task

_BYTES_PER_PIXEL = 2  # of the components of a photograph, about
NO_NAME = np.iinfo(np.int64).max
_NAME, _SIZE, _CLUSTER = range(3)  # the columns of `_describe`


class TileComponents(NamedTuple):
    """A tile's components in raster order, with the largest of each cluster as kept."""

    runs: Runs
    parts: Components
    firsts: np.ndarray  # flat indices in the tile
    sizes: np.ndarray
    row_names: np.ndarray  # (depth, height): the name of each row's first pixel

    def names(self, shape: tuple[int, ...], components: np.ndarray | slice) -> np.ndarray:
        rows, columns = np.divmod(self.firsts[components], shape[2])
        return np.asarray(self.row_names.take(rows) + columns)

    def on_face(self, shape: tuple[int, ...], axis: int, side: int) -> np.ndarray:
        """The component of each pixel in the first (side 0) or last layer along `axis`."""
        layer = side * (shape[axis] - 1)
        face = replaced(tuple(slice(0, size) for size in shape), axis, layer, layer + 1)
        pixels = np.ravel_multi_index(tuple(np.mgrid[face]), shape).ravel().astype(np.int32)
        return np.asarray(self.parts.of_run[self.runs.starts.searchsorted(pixels, "right") - 1])


class Corrections(NamedTuple):
    """What the whole image says of a tile's largest components, and of those that cross a seam."""

    names_in_tile: np.ndarray
    names: np.ndarray
    kinds: np.ndarray


def least_of_groups(groups: np.ndarray, names: np.ndarray, count: int) -> np.ndarray:
    least = np.full(count, NO_NAME)
    np.minimum.at(least, groups, names)
    return least


def _find(shape: tuple[int, ...], box: Box, clusters: int, labels: np.ndarray) -> TileComponents:
    runs = find_runs(as_readonly_contiguous(labels), True, 1)
    parts, firsts, sizes = classify(np.require(labels, requirements="W"), runs, clusters)
    z, y = np.ogrid[box[:2]]
    row_names = np.ravel_multi_index((z, y, box[2].start), shape)
    return TileComponents(runs, parts, firsts, sizes, np.asarray(row_names))


def find_components(tiling: Tiling, clusters: list[TileClusters]) -> list[Delayed]:
    """The `TileComponents` of each tile."""
    tiles = [
        task(_find, tiling.shape, box, len(own.numbers))(own.labels)
        for box, own in zip(tiling.boxes, clusters, strict=True)
    ]
    return keep(tiles, _BYTES_PER_PIXEL * math.prod(tiling.shape), TileComponents, Runs, Components)


def _describe(
    shape: tuple[int, ...], numbers: np.ndarray, tile: TileComponents, components: np.ndarray
) -> np.ndarray:
    """Rows of name, size and cluster in the whole image, which is -1 outside the mask."""
    clusters = np.append(numbers, -1)[tile.parts.clusters[components]]
    return np.column_stack([tile.names(shape, components), tile.sizes[components], clusters])


def _largest(shape: tuple[int, ...], numbers: np.ndarray, tile: TileComponents) -> np.ndarray:
    return _describe(shape, numbers, tile, np.flatnonzero(tile.parts.kinds == KEPT))


def _face(
    shape: tuple[int, ...], numbers: np.ndarray, axis: int, side: int, tile: TileComponents
) -> np.ndarray:
    return _describe(shape, numbers, tile, tile.on_face(shape, axis, side))


def _crossings(before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """The (N, 2, 3) distinct pairs of components of one cluster that meet at a seam."""
    is_alike = (before[:, _CLUSTER] == after[:, _CLUSTER]) & (before[:, _CLUSTER] >= 0)
    pairs = np.stack([before[is_alike], after[is_alike]], axis=1)
    pairs = pairs[np.lexsort(pairs[..., _NAME].T)]
    return np.asarray(pairs[np.diff(pairs[..., _NAME], axis=0, prepend=-1).any(axis=1)])


def _candidates(
    tiling: Tiling, tiles: list[Delayed], clusters: list[TileClusters]
) -> tuple[np.ndarray, np.ndarray]:
    """The rows of the components that may be part of a kept one, and the pairs that are joined."""
    known = [(box_shape(box), own.numbers) for box, own in zip(tiling.boxes, clusters, strict=True)]
    largest = [task(_largest, *own)(tile) for own, tile in zip(known, tiles, strict=True)]

    def crossings() -> Iterator[Delayed]:
        for tile, own in enumerate(known):
            for axis in range(3):
                if (other := tiling.next_along(tile, axis)) is not None:
                    before = task(_face, *own, axis, 1)(tiles[tile])
                    after = task(_face, *known[other], axis, 0)(tiles[other])
                    yield task(_crossings)(before, after)

    results = compute(*largest, *crossings())
    unpaired = sum(map(len, results[: len(tiles)]))
    rows = np.concatenate([each.reshape(-1, 3) for each in results])
    del results
    _, distinct, places = np.unique(rows[:, _NAME], return_index=True, return_inverse=True)
    return rows[distinct], places[unpaired:].reshape(-1, 2)


def join_components(
    tiling: Tiling, tiles: list[Delayed], clusters: list[TileClusters]
) -> list[Corrections]:
    """Join the components across the seams, and keep each cluster's largest."""
    rows, pairs = _candidates(tiling, tiles, clusters)
    wholes = component_labels(len(rows), pairs)
    names = least_of_groups(wholes, rows[:, _NAME], len(wholes))[wholes]
    sizes = np.bincount(wholes, rows[:, _SIZE])[wholes]

    order = np.lexsort((names, -sizes, rows[:, _CLUSTER]))
    is_largest = np.diff(rows[order, _CLUSTER], prepend=-1) > 0
    kinds = np.full(len(wholes), LOOSE, np.uint8)
    kinds[wholes[order[is_largest]]] = KEPT

    owners = tiling.tiles_of(np.unravel_index(rows[:, _NAME], tiling.shape))
    ends = np.bincount(owners, minlength=len(tiles)).cumsum()
    shares = np.split(owners.argsort(), ends[:-1])
    return [Corrections(rows[own, _NAME], names[own], kinds[wholes[own]]) for own in shares]
