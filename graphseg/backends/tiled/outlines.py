"""The outlines of Dask labels. Chunks are reduced to runs in parallel, and traced in order."""

from typing import Any

import numpy as np

from ....kernels.outlines.simplification import CELL
from ....kernels.outlines.tiles import Tile, encode_tile, join_vertices, trace_tiles
from ....kernels.outlines.vertices import Vertices
from ...inputs.labels import check_integers, check_label_range, extremes_of
from .arrays import Box, TiledArray
from .running import compute, task


def _encode(box: Box, pixels: int, block: np.ndarray) -> Tile:
    check_label_range(*extremes_of(block), pixels)
    return encode_tile(box, block)


def tiled_outlines(labels: Any, tolerance: float, workers: int) -> Vertices:
    check_integers(labels, "labels")
    sides = tuple(max(round(side / CELL), 1) * CELL for side in labels.chunksize)
    tiles = TiledArray.of(labels.rechunk(sides), 2, "labels")
    blocks = zip(tiles.tiling.boxes, tiles.blocks, strict=True)
    encoded = compute(*(task(_encode, box, labels.size)(block) for box, block in blocks))
    return join_vertices(trace_tiles(encoded, labels.shape, tolerance, workers))
