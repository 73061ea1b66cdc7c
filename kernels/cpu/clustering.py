"""SLIC's local k-means: each pixel goes to the nearest centre among the cells around its own.

Cells are independent within an iteration. Each writes what it adds to the centres around it into
its own rows of `tallies`, so the sums do not depend on how cells are shared among threads.
"""

import functools
from typing import Any, NamedTuple

import numpy as np

from smalti.kernels.cpu.grid import Grid
from smalti.kernels.cpu.planes import OUTSIDE, Planes
from smalti.kernels.cpu.points import PIECE, copy_piece, sample_cells
from smalti.kernels.cpu.simd import (
    bits,
    count_bits,
    first_lanes,
    load,
    minimum,
    splat,
    sqrt,
    store,
    store_first,
    total,
    where,
)
from smalti.kernels.jit import helper, kernel
from smalti.kernels.pool import map_ranges

_LANES = 32
_BLOCK = 512  # points measured at once; with a few channels, they stay in the first-level cache
_BLOCK_CAPACITY = _BLOCK + 3 * PIECE


class Clusters(NamedTuple):
    centres: np.ndarray  # (cells, features)
    neighbours: np.ndarray  # as in Grid
    channels: int
    additive: bool


@helper
def _squares(block: np.ndarray, at: int, capacity: int, centre: np.ndarray, first: int, stop: int) -> Any:
    """Squared distances from a vector of points to `centre`, over features `first` to `stop`."""
    squares = splat(np.float32(0), _LANES)
    for feature in range(first, stop):
        gap = load(block, at + feature * capacity, _LANES) - centre[np.uintp(feature)]
        squares = squares + gap * gap
    return squares


@kernel
def _assign(
    block: np.ndarray, first: int, capacity: int, count: int, clusters: Clusters, cell: int, nearest: np.ndarray
) -> None:
    """Write each point's nearest centre to `nearest`; -1 for masked points and spare lanes."""
    centres, channels = clusters.centres, clusters.channels
    features = centres.shape[1]
    for point in range(0, count, _LANES):
        at = first + point
        least, chosen = splat(np.float32(np.inf), _LANES), splat(np.int32(cell), _LANES)
        for slot in range(clusters.neighbours.shape[1]):
            candidate = clusters.neighbours[np.uintp(cell), slot]
            if candidate < 0:
                break
            centre = centres[np.uintp(candidate)]
            if clusters.additive:
                distance = sqrt(_squares(block, at, capacity, centre, 0, channels))
                distance = distance + sqrt(_squares(block, at, capacity, centre, channels, features))
            else:
                distance = _squares(block, at, capacity, centre, 0, features)
            chosen = where(distance < least, candidate, chosen)
            least = minimum(distance, least)
        real = (load(block, at, _LANES) != OUTSIDE) & first_lanes(count - point, _LANES)
        store(nearest, point, where(real, chosen, -1))


@kernel
def _tally(
    block: np.ndarray,
    first: int,
    capacity: int,
    count: int,
    weight: float,
    candidates: np.ndarray,
    nearest: np.ndarray,
    tallies: np.ndarray,
) -> None:
    """Add the points' features, and then their number, to the row of the centre that they chose."""
    features = tallies.shape[1] - 1
    for slot in range(len(candidates)):
        candidate = candidates[slot]
        if candidate < 0:
            break
        members = 0
        for point in range(0, count, _LANES):
            members += count_bits(bits(load(nearest, point, _LANES) == candidate))
        if members == 0:
            continue
        tallies[slot, features] += np.float32(weight * members)
        for feature in range(features):
            sums = splat(np.float32(0), _LANES)
            for point in range(0, count, _LANES):
                values = load(block, first + feature * capacity + point, _LANES)
                sums = where(load(nearest, point, _LANES) == candidate, sums + values, sums)
            tallies[slot, feature] += np.float32(weight) * total(sums)


@kernel
def _start_centres(
    blocks: np.ndarray, capacity: int, sizes: np.ndarray, centres: np.ndarray, scratch: np.ndarray, start: int, stop: int
) -> None:
    """Start each centre at the sample nearest to its cell's mean.

    The mean of a cell that straddles an edge is a colour that no pixel has, and would lose them all.
    """
    features = centres.shape[1]
    for cell in range(start, stop):
        first, count, centre = cell * features * capacity, min(sizes[cell], capacity), centres[cell]
        for feature in range(features):
            sums = splat(np.float32(0), _LANES)
            for point in range(0, count, _LANES):
                values = load(blocks, first + feature * capacity + point, _LANES)
                sums = where(first_lanes(count - point, _LANES), sums + values, sums)
            centre[feature] = total(sums) / np.float32(count)
        for point in range(0, count, _LANES):
            store(scratch, point, _squares(blocks, first + point, capacity, centre, 0, features))
        best, least = 0, scratch[0]
        for point in range(count):
            best = point if scratch[point] < least else best
            least = min(least, scratch[point])
        for feature in range(features):
            centre[feature] = blocks[first + feature * capacity + best]


@kernel
def _visit_samples(
    blocks: np.ndarray,
    capacity: int,
    sizes: np.ndarray,
    clusters: Clusters,
    tallies: np.ndarray,
    nearest: np.ndarray,
    start: int,
    stop: int,
) -> None:
    for cell in range(start, stop):
        first, count = cell * clusters.centres.shape[1] * capacity, min(sizes[cell], capacity)
        _assign(blocks, first, capacity, count, clusters, cell, nearest)
        weight, candidates = sizes[cell] / count, clusters.neighbours[cell]
        _tally(blocks, first, capacity, count, weight, candidates, nearest, tallies[cell])


@kernel
def _visit_pixels(
    planes: Planes,
    boxes: np.ndarray,
    scales: tuple[float, float, float],
    clusters: Clusters,
    tallies: np.ndarray,
    labels: np.ndarray,
    block: np.ndarray,
    nearest: np.ndarray,
    pieces: np.ndarray,
    start: int,
    stop: int,
) -> None:
    """Label every pixel of the cells, and tally them too unless `tallies` is empty."""
    capacity = block.shape[1]
    for cell in range(start, stop):
        box = boxes[cell]
        z, y, x = np.intp(box[0, 0]), np.intp(box[1, 0]), np.intp(box[2, 0])
        while z < box[0, 1]:
            count, copied = 0, 0
            while count < _BLOCK and z < box[0, 1]:
                copy_piece(planes, scales, z, y, x, block, count, capacity)
                length = min(PIECE, box[2, 1] - x)
                pieces[copied, 0] = (z * planes.height + y) * planes.width + x
                pieces[copied, 1] = length
                count, copied, x = count + length, copied + 1, x + length
                if x == box[2, 1]:
                    x, y = box[2, 0], y + 1
                    if y == box[1, 1]:
                        y, z = box[1, 0], z + 1
            _assign(block, 0, capacity, count, clusters, cell, nearest)
            if tallies.size:
                _tally(block, 0, capacity, count, 1.0, clusters.neighbours[cell], nearest, tallies[cell])
            point = 0
            for piece in range(copied):
                store_first(labels, pieces[piece, 0], load(nearest, point, PIECE), pieces[piece, 1])
                point += pieces[piece, 1]


@kernel
def _collect(
    tallies: np.ndarray, neighbours: np.ndarray, sums: np.ndarray, start: int, stop: int
) -> None:
    """Move the cells' tallies into their centres' sums."""
    columns = tallies.shape[2]
    for cell in range(start, stop):
        for slot in range(neighbours.shape[1]):
            if tallies[cell, slot, columns - 1] > 0:
                centre = np.uintp(neighbours[cell, slot])
                for column in range(columns):
                    sums[centre, column] += tallies[cell, slot, column]
                    tallies[cell, slot, column] = 0


@kernel
def _move_centres(sums: np.ndarray, clusters: Clusters, start: int, stop: int) -> float:
    """Move each centre that has members to their mean. Returns the longest move in space."""
    centres, features = clusters.centres, clusters.centres.shape[1]
    longest = 0.0
    for cell in range(start, stop):
        if sums[cell, features] > 0:
            share, moved = 1 / sums[cell, features], 0.0
            for feature in range(features):
                mean = sums[cell, feature] * share
                if feature >= clusters.channels:
                    moved += (mean - centres[cell, feature]) ** 2
                centres[cell, feature] = mean
            longest = max(longest, moved)
    return np.sqrt(longest)


def cluster(
    planes: Planes,
    grid: Grid,
    spacing: tuple[float, ...],
    *,
    step_cost: float,
    additive: bool,
    iterations: int,
    tolerance: float,
    every_pixel: bool,
    workers: int,
) -> tuple[np.ndarray, np.ndarray]:
    """Each pixel's cluster, -1 outside the mask, and the clusters' centres.

    A distance of one grid step counts as much as `step_cost` levels of colour. Iteration stops
    when no centre moves by more than `tolerance` steps.
    """
    cells, slots = grid.neighbours.shape
    features = planes.channels + (3 if planes.depth > 1 else 2)
    scales = tuple(step_cost * (length / grid.step) for length in spacing)
    centres = np.empty((cells, features), np.float32)
    clusters = Clusters(centres, grid.neighbours, planes.channels, additive)
    tallies = np.zeros((cells, slots, features + 1), np.float32)
    labels = np.empty((planes.depth, planes.height, planes.width), np.int32)
    pixels, largest = int(grid.sizes.sum()), int(grid.sizes.max())
    if pixels < labels.size:
        labels.fill(-1)
    capacity = min(largest, _LANES) if largest < 8 * _LANES else 2 * _LANES
    blocks = np.zeros(cells * features * capacity + _LANES, np.float32)
    point_work = 0.04 * slots * features

    def start_cells(start: int, stop: int) -> None:
        ranks, scratch = np.empty(capacity + 1, np.int64), np.empty(2 * _LANES, np.float32)
        sample_cells(planes, grid, scales, blocks, features, capacity, ranks, start, stop)
        _start_centres(blocks, capacity, grid.sizes, centres, scratch, start, stop)

    def visit_samples(start: int, stop: int) -> None:
        nearest = np.empty(2 * _LANES, np.int32)
        _visit_samples(blocks, capacity, grid.sizes, clusters, tallies, nearest, start, stop)

    def visit_pixels(tallies: np.ndarray, start: int, stop: int) -> None:
        block = np.zeros((features, _BLOCK_CAPACITY), np.float32)
        nearest, pieces = np.empty(_BLOCK_CAPACITY, np.int32), np.empty((_BLOCK, 2), np.int64)
        _visit_pixels(planes, grid.boxes, scales, clusters, tallies, labels, block, nearest, pieces, start, stop)

    map_ranges(start_cells, cells, 1.5 * blocks.size, workers)
    for _ in range(iterations):
        if every_pixel:
            map_ranges(functools.partial(visit_pixels, tallies), cells, 2 * point_work * pixels, workers)
        else:
            map_ranges(visit_samples, cells, 2 * point_work * cells * max(capacity, _LANES), workers)
        sums = np.zeros((cells, features + 1))
        map_ranges(functools.partial(_collect, tallies, grid.neighbours, sums), cells, tallies.size)
        moves = map_ranges(functools.partial(_move_centres, sums, clusters), cells, sums.size)
        if max(moves) <= tolerance * step_cost:
            break
    map_ranges(functools.partial(visit_pixels, tallies[:0]), cells, point_work * pixels, workers)
    return labels, centres
