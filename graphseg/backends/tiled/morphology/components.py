"""Connected components in tiles.

The first pass labels each tile, and keeps only its faces until the seams have been compared. The
second labels each tile again, and looks up the final numbers.
"""

import itertools
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from .....kernels.labels.cpu.regions import paint_regions
from .....kernels.morphology.cpu.components import component_starts
from ...cpu.labeling import find_components
from ..arrays import Box, TiledArray, Tiling
from ..masks import as_kernel_mask
from ..running import compute, task
from .seams import join_pieces, names_in_image

Step = tuple[int, ...]  # -1, 0 or 1 along each of (z, y, x)
Labeler = Callable[[np.ndarray, np.ndarray | None], tuple[np.ndarray, int]]

_LAYERS = {-1: slice(0, 1), 0: slice(None), 1: slice(-1, None)}
# The parts of two equal shapes whose pixels lie a step apart.
_FROM = {-1: slice(1, None), 0: slice(None), 1: slice(None, -1)}


class _Pieces(NamedTuple):
    """A tile's components."""

    names: np.ndarray
    values: np.ndarray
    borders: dict[Step, np.ndarray]  # the pieces on the face, edge or corner toward each neighbor


def _steps(connectivity: int) -> list[Step]:
    steps = itertools.product((-1, 0, 1), repeat=3)
    return [step for step in steps if 0 < np.count_nonzero(step) <= connectivity]


def _neighbors(tiling: Tiling, tile: int, connectivity: int) -> Iterator[tuple[Step, int]]:
    place = np.array(np.unravel_index(tile, tiling.counts))
    for step in _steps(connectivity):
        other = place + step
        if ((other >= 0) & (other < tiling.counts)).all():
            yield step, int(np.ravel_multi_index(tuple(other), tiling.counts))


def _label(
    connectivity: int, background: int | None, block: np.ndarray, inside: np.ndarray | None
) -> tuple[np.ndarray, int]:
    return find_components(block, as_kernel_mask(inside), connectivity, background, 0, 1)


def _find_pieces(
    label: Labeler, box: Box, shape: tuple[int, ...], steps: list[Step], *blocks: Any
) -> _Pieces:
    labels, count = label(*blocks)
    borders = {step: labels[tuple(_LAYERS[along] for along in step)].copy() for step in steps}
    firsts = component_starts(labels, count)
    values = np.asarray(blocks[0]).flat[firsts]
    return _Pieces(names_in_image(firsts, box, shape), values, borders)


def _names(pieces: _Pieces) -> np.ndarray:
    return pieces.names


def _joined(toward: Step, connectivity: int, own: _Pieces, other: _Pieces) -> np.ndarray:
    """The distinct (N, 2) pairs of pieces of one value that touch, from a tile to its neighbor."""
    near = own.borders[toward]
    far = other.borders[tuple(-along for along in toward)]
    keys = []
    for step in _steps(connectivity):
        if all(seam in (0, along) for seam, along in zip(toward, step, strict=True)):
            shift = np.subtract(step, toward)
            ones = near[tuple(_FROM[along] for along in shift)]
            others = far[tuple(_FROM[-along] for along in shift)]
            found = (ones.astype(np.int64) << 32 | others)[(ones >= 0) & (others >= 0)]
            keys.append(found[np.diff(found, prepend=-1) != 0])
    ones, others = np.divmod(np.unique(np.concatenate(keys)), 2**32)
    is_alike = own.values[ones] == other.values[others]
    return np.column_stack([own.names[ones[is_alike]], other.names[others[is_alike]]])


def _number(label: Labeler, table: np.ndarray, start_label: int, *blocks: Any) -> np.ndarray:
    labels, count = label(*blocks)
    if count != len(table):
        raise ValueError("image has changed since its components were found; label it again")
    numbers = np.concatenate([[-1], table], dtype=np.int32) + start_label
    return paint_regions(labels, numbers, labels, 1)


def tiled_components(
    image: TiledArray, mask: Any, connectivity: int, background: int | None, start_label: int
) -> tuple[TiledArray, int]:
    """The lazy components and their count. `mask` is a `TiledMask`, or NO_MASK."""
    tiling = image.tiling
    masks = mask.tiles.blocks if mask.size else [None] * len(image.blocks)
    blocks = list(zip(image.blocks, masks, strict=True))
    label = partial(_label, connectivity, background)
    neighbors = [dict(_neighbors(tiling, tile, connectivity)) for tile in range(len(blocks))]
    pieces = [
        task(_find_pieces, label, box, tiling.shape, list(around))(*own)
        for box, around, own in zip(tiling.boxes, neighbors, blocks, strict=True)
    ]
    seams = [
        task(_joined, step, connectivity)(pieces[tile], pieces[other])
        for tile, around in enumerate(neighbors)
        for step, other in around.items()
        if other > tile
    ]
    results = compute(*map(task(_names), pieces), *seams)
    tables, count = join_pieces(results[: len(pieces)], results[len(pieces) :])
    numbered = [
        task(_number, label, table, start_label)(*own)
        for table, own in zip(tables, blocks, strict=True)
    ]
    return TiledArray(tiling, numbered), count
