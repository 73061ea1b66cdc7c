"""The stages on a coarse grid of bins, for an image in tiles."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from .....kernels.labels.cpu.boundaries import BoundaryStatistics
from ....raster import Labeling
from ...cpu.binning import Binning, BinStages, LocalFunction, outline_box
from ..arrays import Box, TiledArray, Tiling, box_shape, within
from ..images import apply_to_window
from ..running import checkpoint, compute, keep, task
from ..side_inputs.boundaries import measure_tiled_boundaries
from ..tables import TiledMeasures
from .basins import find_tiled_basins

# Of a tile of bins. The image's own tiles would shrink to less than their halos.
PICTURE_SIDE = 1024
VOLUME_SIDE = 128
_BYTES_PER_BIN = 20  # of the rasters that one `map` gives, about


def _even_tiling(shape: tuple[int, ...]) -> Tiling:
    side = PICTURE_SIDE if shape[0] == 1 else VOLUME_SIDE
    return Tiling([np.diff([*range(0, size, side), size]).tolist() for size in shape], "image")


def _call_and_crop(function: LocalFunction, core: Box, *windows: np.ndarray) -> list[np.ndarray]:
    return [result[core].copy() for result in function(1, *windows)]


def _item(at: int, results: Sequence[np.ndarray]) -> np.ndarray:
    return results[at]


def _sample(steps: Box, *blocks: np.ndarray) -> list[np.ndarray]:
    return [block[steps].flatten() for block in blocks]


def _with_channel(block: np.ndarray) -> np.ndarray:
    return block[..., None]


class TiledBinStages(BinStages):
    """Its rasters are `TiledArray`s."""

    def bin(self, function: Binning) -> TiledArray:
        own = self.image.pixels.tiling
        # A bin that straddles a seam goes to the tile before it.
        starts = zip(own.edges, self.factors, strict=True)
        edges = [np.unique(-(-np.array(along) // factor)) for along, factor in starts]
        shrunk = Tiling([np.diff(along).tolist() for along in edges], "image")
        blocks = []
        for box in shrunk.boxes:
            pixels = tuple(
                slice(part.start * factor, min(part.stop * factor, size))
                for part, factor, size in zip(box, self.factors, own.shape, strict=True)
            )
            blocks.append(apply_to_window(self.image, partial(function, 1), pixels))
        bins, tiling = TiledArray(shrunk, blocks), _even_tiling(shrunk.shape)
        return TiledArray(tiling, checkpoint([bins.window(box) for box in tiling.boxes]))

    def map(self, function: LocalFunction, halo: Sequence[int], kind: Any, *rasters: Any) -> Any:
        tiling = rasters[0].tiling
        tasks = []
        for box in tiling.boxes:
            window = tuple(tiling.grown(box, reach)[axis] for axis, reach in enumerate(halo))
            lazy = task(_call_and_crop, function, within(box, window))
            tasks.append(lazy(*(raster.window(window) for raster in rasters)))
        results = keep(tasks, _BYTES_PER_BIN * math.prod(tiling.shape))
        return kind._make(
            TiledArray(tiling, list(map(task(_item, at), results)))
            for at in range(len(kind._fields))
        )

    def subsample(self, rasters: Sequence[Any], steps: Box) -> list[np.ndarray]:
        tasks = []
        for tile, box in enumerate(rasters[0].tiling.boxes):
            own = tuple(
                slice(-part.start % each.step, None, each.step)
                for part, each in zip(box, steps, strict=True)
            )
            tasks.append(task(_sample, own)(*(raster.blocks[tile] for raster in rasters)))
        return [np.concatenate(parts) for parts in zip(*compute(*tasks), strict=True)]

    def find_basins(self, heights: Any, inside: Any) -> Labeling:
        labels, marks = find_tiled_basins(heights.map(_with_channel), inside, None, "image")
        return Labeling(labels, [len(marks)])

    def measure_boundaries(self, labeling: Labeling, heights: Any) -> BoundaryStatistics:
        values = heights.map(_with_channel)
        return measure_tiled_boundaries(labeling.labels, values, labeling.counts[0], 1, None)

    def measure_regions(self, labeling: Labeling, values: Any) -> TiledMeasures:
        return TiledMeasures(labeling.labels, values, None)

    def outline(self, labeling: Labeling, margins: Any) -> TiledArray:
        tiling, mask = self.image.pixels.tiling, self.image.raster.mask
        masks = mask.tiles.blocks if mask.size else [None] * len(tiling.boxes)
        blocks = []
        for box, inside in zip(tiling.boxes, masks, strict=True):
            under = tuple(
                slice(part.start // factor, -(-part.stop // factor))
                for part, factor in zip(box, self.factors, strict=True)
            )
            bins = margins.tiling.grown(under, 1)
            lazy = task(outline_box, box, bins, self.factors, 1)
            blocks.append(lazy(labeling.labels.window(bins), margins.window(bins), inside))
        return TiledArray(tiling, blocks)

    def nothing(self) -> Labeling:
        tiling = self.image.pixels.tiling
        blocks = [task(np.full, box_shape(box), -1, np.int32)() for box in tiling.boxes]
        return Labeling(TiledArray(tiling, blocks), [0])
