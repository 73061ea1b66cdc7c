"""The distance transform in tiles.

The first pass bounds each tile's distances, and finds the box around its false pixels. In the
second, a tile takes the least of its distances to the false pixels within that bound. These are
read a few tiles at a time, so a thick object needs no larger window than a thin one.
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from .....kernels.image.spec import NO_MASK
from .....kernels.morphology.cpu.distances import distances_in_box
from ....raster import Raster
from ...cpu.labeling import true_pixels
from ..arrays import Box, TiledArray, box_shape, starts_of, within
from ..masks import as_kernel_mask
from ..running import compute, task

_TILES_PER_WINDOW = 4
_MIN_WINDOW_PIXELS = 2**22
_MARGIN = 1.0001  # over the rounding of a bound


class _Background(NamedTuple):
    """A tile's false pixels. Points are (z, y, x) in the whole image."""

    low: np.ndarray  # the corners of their box, both inside it
    high: np.ndarray
    point: np.ndarray  # any one of them
    farthest: float  # the greatest distance from a pixel of the tile to the nearest of them


def _true_pixels(block: np.ndarray, inside: np.ndarray | None) -> np.ndarray:
    return true_pixels(block, as_kernel_mask(inside))


def _find_background(box: Box, spacing: tuple[float, ...], block: np.ndarray) -> _Background | None:
    is_false = block == 0
    if not is_false.any():
        return None
    corner = np.array(starts_of(box))
    found = [np.flatnonzero(is_false.any(axis=others)) for others in ((1, 2), (0, 2), (0, 1))]
    return _Background(
        corner + [along[0] for along in found],
        corner + [along[-1] for along in found],
        corner + np.unravel_index(is_false.argmax(), block.shape),
        float(_nearer(within(box, box), spacing, block, None).max()),
    )


def _nearer(
    box: Box, spacing: tuple[float, ...], window: np.ndarray, known: np.ndarray | None
) -> np.ndarray:
    """The distances from `box` to the window's false pixels, or those `known` if they are less."""
    found = distances_in_box(true_pixels(window, NO_MASK), box, spacing, 1)
    return found if known is None else np.minimum(found, known, out=found)


def _windows(lows: np.ndarray, highs: np.ndarray, shape: tuple[int, ...]) -> Iterator[Box]:
    """Windows that cover some disjoint boxes, each small enough for a tile of this shape."""
    low, stop = lows.min(axis=0), highs.max(axis=0) + 1
    room = max(_TILES_PER_WINDOW * math.prod(shape), _MIN_WINDOW_PIXELS)
    if len(lows) == 1 or math.prod(np.maximum(stop - low, shape).tolist()) <= room:
        yield tuple(map(slice, low.tolist(), stop.tolist()))
        return
    spreads = np.ptp(lows, axis=0)
    axis = (spreads / shape).argmax()
    is_before = lows[:, axis] < low[axis] + spreads[axis] / 2
    for half in (is_before, ~is_before):
        yield from _windows(lows[half], highs[half], shape)


def _windows_in_reach(
    box: Box, farthest: float, spacing: tuple[float, ...], backgrounds: np.ndarray
) -> Iterator[Box]:
    """Windows that hold the nearest false pixel of every pixel of `box`."""
    lows, highs, points = backgrounds
    low = np.array(starts_of(box))
    high = low + box_shape(box) - 1
    to_far_corner = np.linalg.norm(np.maximum(points - low, high - points) * spacing, axis=1)
    bound = _MARGIN * min(farthest, to_far_corner.min())
    gaps = np.maximum(lows - high, low - highs).clip(0)
    reach = (bound / np.array(spacing)).clip(max=2**31).astype(np.int64)
    is_near = (np.linalg.norm(gaps * spacing, axis=1) <= bound) & (gaps <= reach).all(axis=1)
    lows, highs = np.maximum(lows[is_near], low - reach), np.minimum(highs[is_near], high + reach)
    return _windows(lows, highs, box_shape(box))


def tiled_distances(values: Any, raster: Raster) -> Any:
    """The distance transform of a Dask array, as one of the same chunks."""
    image = TiledArray.of(values, raster.axes, "mask")
    tiling, spacing = image.tiling, raster.spacing
    masks = raster.mask.tiles.blocks if raster.mask.size else [None] * len(image.blocks)
    tiles = TiledArray(tiling, list(map(task(_true_pixels), image.blocks, masks)))
    pairs = zip(tiling.boxes, tiles.blocks, strict=True)
    found = compute(*(task(_find_background, box, spacing)(block) for box, block in pairs))
    backgrounds = np.array([(own.low, own.high, own.point) for own in found if own])
    blocks = []
    for box, own in zip(tiling.boxes, found, strict=True):
        if not len(backgrounds):
            blocks.append(task(np.full, box_shape(box), np.inf, np.float32)())
            continue
        known: Any = None
        farthest = own.farthest if own else math.inf
        for window in _windows_in_reach(box, farthest, spacing, backgrounds.swapaxes(0, 1)):
            known = task(_nearer, within(box, window), spacing)(tiles.window(window), known)
        blocks.append(known)
    return TiledArray(tiling, blocks).to_labels(raster.axes, np.float32)
