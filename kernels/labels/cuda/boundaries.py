"""The mean, least and greatest of a boundary map along each edge of one image's region graph."""

from typing import NamedTuple

import numpy as np
from numba import cuda

from ....core.arrays import namespace
from ....core.typing import DeviceArray
from ...runtime.launch import Tiles, kernel, launch_tiles, this_tile, tile_places
from .adjacency import LAST_KEY, Edges, Offsets, across_edge, count_below, offset_rows


class BoundaryStatistics(NamedTuple):
    mean: DeviceArray  # not finite where the map is not
    least: DeviceArray
    greatest: DeviceArray


@kernel
def _add_pairs(
    labels: DeviceArray,
    values: DeviceArray,
    offsets: DeviceArray,
    keys: DeviceArray,
    totals: DeviceArray,
    ends: DeviceArray,
    tiles: Tiles,
) -> None:
    """`totals` has a column for each weight: unweighted, the values add up exactly in any order."""
    tile, is_map = this_tile(tiles), len(values) == 1
    for step in range(len(offsets)):
        offset = offsets[step]
        own = values[0 if is_map else len(values) - 1 - offset[1] - 2 * offset[0]]
        for place in tile_places(tile):
            pixel, far, key = across_edge(labels, tiles, tile, place, offset)
            if key != LAST_KEY:
                edge = count_below(keys, len(keys), key)
                value = (np.float64(own[pixel if is_map else far]) + np.float64(own[far])) * 0.5
                cuda.atomic.add(totals, (edge, offset[3]), value)
                cuda.atomic.max(ends, (0, edge), -value)
                cuda.atomic.max(ends, (1, edge), value)


def boundary_statistics(
    labels: DeviceArray, values: DeviceArray, edges: Edges, offsets: Offsets
) -> BoundaryStatistics:
    """For the `edges` that `find_edges` gave for a batch of one with these `offsets`.

    With one row of `values`, a pair has the mean of its two pixels. With a row for each axis, which
    needs offsets along the axes, it has the value of its second pixel in that axis's row.
    """
    xp, keys, count = namespace(labels), edges.keys[0], int(edges.counts[0])
    totals, ends = xp.zeros((len(keys), len(offsets))), xp.full((2, len(keys)), -np.inf)
    arguments = labels.reshape(-1), values, xp.asarray(offset_rows(offsets)), keys, totals, ends
    launch_tiles(_add_pairs, labels.shape, *arguments)
    weights = xp.asarray(np.array(list(offsets), float))
    mean = (totals[:count] * weights).sum(axis=1) / edges.lengths[0, :count]
    least, greatest = -ends[0, :count], ends[1, :count]
    clipped = xp.minimum(xp.maximum(mean, least), greatest)
    return BoundaryStatistics(xp.where(xp.isfinite(mean), clipped, mean), least, greatest)
