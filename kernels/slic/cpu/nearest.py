"""The inner loops of SLIC: a block of points chooses among a cell's candidate centres.

A block is described in `points`. A colour picture has kernels of its own, in which the feature
count is a constant; that lets LLVM keep the points in registers.
Constants pass through `signed`, or Numba would compile the helper again for each literal.
"""

from typing import Any, NamedTuple

import numpy as np

from ...image.spec import OUTSIDE
from ...runtime.jit import helper, signed, unsigned
from ...simd.lanes import totals
from ...simd.vectors import (
    bits,
    first_lanes,
    load,
    lowest_bit,
    minimum,
    rounded_product,
    splat,
    sqrt,
    store,
    where,
)

LANES = 32
ROW_LANES = 8  # rows of centres and partial sums are padded with zeros to a multiple of this
_COLOR_PICTURE = 3, 2  # channels and axes


class Clusters(NamedTuple):
    centers: np.ndarray  # a row of features for each cell
    neighbors: np.ndarray  # as in Grid
    channels: int
    features: int
    additive: bool
    fixed: tuple[int, ...]  # its length is `features` as a constant; empty for the general kernels

    @classmethod
    def of(cls, neighbors: np.ndarray, channels: int, axes: int, additive: bool) -> "Clusters":
        """With a center of zeros for each row of `neighbors`."""
        features = channels + axes
        centers = np.zeros((len(neighbors), (features // ROW_LANES + 1) * ROW_LANES), np.float32)
        fixed = (0,) * features if (channels, axes) == _COLOR_PICTURE and not additive else ()
        return cls(centers, neighbors, channels, features, additive, fixed)


class Block(NamedTuple):
    values: np.ndarray
    first: int
    capacity: int  # the distance between two features of a point
    points: int


@helper
def _add_square(sums: Any, block: Block, point: int, center: np.ndarray, feature: int) -> Any:
    values = load(block.values, block.first + feature * block.capacity + point, LANES)
    gap = values - center[unsigned(feature)]
    return sums + gap * gap


@helper
def squares(block: Block, point: int, center: np.ndarray, first: int, stop: int) -> Any:
    """Squared distances from a vector of points to `center`, over features `first` to `stop`."""
    gap = load(block.values, block.first + first * block.capacity + point, LANES)
    sums = rounded_product(gap - center[unsigned(first)], gap - center[unsigned(first)])
    for feature in range(first + 1, stop):
        sums = _add_square(sums, block, point, center, feature)
    return sums


@helper
def distances(block: Block, point: int, clusters: Clusters, candidate: int) -> Any:
    """From a vector of points to a center. Euclidean distances are left squared."""
    center = clusters.centers[unsigned(candidate)]
    if len(clusters.fixed):  # written out, since LLVM does not unroll it for every processor
        sums = squares(block, point, center, signed(0), signed(1))
        sums = _add_square(sums, block, point, center, signed(1))
        sums = _add_square(sums, block, point, center, signed(2))
        sums = _add_square(sums, block, point, center, signed(3))
        return _add_square(sums, block, point, center, signed(4))
    stop = clusters.channels if clusters.additive else clusters.features
    sums = squares(block, point, center, signed(0), stop)
    if clusters.additive:
        return sqrt(sums) + sqrt(squares(block, point, center, stop, clusters.features))
    return sums


@helper
def assign(block: Block, clusters: Clusters, cell: int, nearest: np.ndarray) -> None:
    """Write each point's nearest centre to `nearest`; -1 for masked points and spare lanes."""
    for point in range(0, block.points, LANES):
        least, chosen = splat(np.float32(np.inf), LANES), splat(np.int32(cell), LANES)
        for slot in range(clusters.neighbors.shape[1]):
            candidate = clusters.neighbors[unsigned(cell), slot]
            if candidate < 0:
                break
            distance = distances(block, point, clusters, candidate)
            chosen = where(distance < least, candidate, chosen)
            least = minimum(distance, least)
        inside = load(block.values, block.first + point, LANES) != OUTSIDE
        store(nearest, point, where(inside & first_lanes(block.points - point, LANES), chosen, -1))


@helper
def _column(block: Block, point: int, column: int, features: int) -> Any:
    """What a vector of points adds to a tally's column: a feature, then one each, then nothing."""
    if column < features:
        return load(block.values, block.first + column * block.capacity + point, LANES)
    return splat(np.float32(column == features), LANES)


@helper
def members_sums(block: Block, nearest: np.ndarray, center: int, first: int, features: int) -> Any:
    """`ROW_LANES` columns of a centre's tally, from `first` on."""
    a = b = c = d = e = f = g = h = splat(np.float32(-0.0), LANES)
    for point in range(0, block.points, LANES):
        members = load(nearest, point, LANES) == center
        a = a + where(members, _column(block, point, first, features), 0)
        b = b + where(members, _column(block, point, first + 1, features), 0)
        c = c + where(members, _column(block, point, first + 2, features), 0)
        d = d + where(members, _column(block, point, first + 3, features), 0)
        e = e + where(members, _column(block, point, first + 4, features), 0)
        f = f + where(members, _column(block, point, first + 5, features), 0)
        g = g + where(members, _column(block, point, first + 6, features), 0)
        h = h + where(members, _column(block, point, first + 7, features), 0)
    return totals((a, b, c, d, e, f, g, h))


@helper
def accumulate(
    block: Block,
    clusters: Clusters,
    cell: int,
    nearest: np.ndarray,
    partial_sums: np.ndarray,
) -> None:
    """Add the points' features, then their number, to the cell's row for the centre of each."""
    candidates, rows = clusters.neighbors[cell], partial_sums[cell]
    features = len(clusters.fixed) or clusters.features
    chosen = 0  # a bit for each slot, which spares a branch that cannot be foreseen
    for slot in range(len(candidates)):
        members = 0
        for point in range(0, block.points, LANES):
            members |= bits(load(nearest, point, LANES) == candidates[slot])
        chosen |= ((members != 0) & (candidates[slot] >= 0)) << slot
    while chosen:
        slot, chosen = lowest_bit(chosen), chosen & (chosen - 1)
        center = candidates[unsigned(slot)]
        for column in range(0, features + 1, ROW_LANES):
            sums = members_sums(block, nearest, center, column, features)
            at = slot * rows.shape[1] + column
            store(rows, at, load(rows, at, ROW_LANES) + sums)
