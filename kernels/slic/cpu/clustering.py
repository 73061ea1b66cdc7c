"""SLIC's local k-means: each pixel goes to the nearest centre among the cells around its own.

Cells are independent within an iteration. Each writes what it adds to the centres around it into
its own rows of `partial_sums`, so the sums do not depend on how cells are shared among threads.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from ...image.cpu.planes import Planes
from ...runtime.jit import aligned_zeros, helper, kernel, signed, unsigned
from ...runtime.pool import map_ranges
from ...runtime.team import END, STEP, Member, advance, claim, finish, plan_team, run_team
from ...simd.vectors import bits, first_lanes, least, load, lowest_bit, splat, store, total, where
from ..spec import MAX_SAMPLES, Clustering, Grid, sample_capacity
from .nearest import LANES, ROW_LANES, Block, Clusters, accumulate, assign, squares
from .points import BLOCK, BLOCK_CAPACITY, Tile, copy_tile, label_tile, sample_cells
from .strips import MAX_CHANNELS, label_strips


@kernel
def start_centers(
    samples: np.ndarray,
    capacity: int,
    sizes: np.ndarray,
    clusters: Clusters,
    scratch: np.ndarray,
    start: int,
    stop: int,
) -> None:
    """Start each centre at the sample that is nearest to its cell's mean.

    The mean of a cell across an edge is a colour that no pixel has, and would lose them all.
    """
    features = clusters.features
    for cell in range(start, stop):
        count, center = min(sizes[cell], capacity), clusters.centers[cell]
        block = Block(samples, cell * features * capacity, capacity, count)
        for feature in range(features):
            sums = splat(np.float32(0), LANES)
            for point in range(0, count, LANES):
                values = load(samples, block.first + feature * capacity + point, LANES)
                sums = where(first_lanes(count - point, LANES), sums + values, sums)
            center[feature] = total(sums) / np.float32(count)
        for point in range(0, count, LANES):
            store(scratch, point, squares(block, point, center, signed(0), features))
        distances = where(first_lanes(count, MAX_SAMPLES), load(scratch, 0, MAX_SAMPLES), np.inf)
        best = lowest_bit(bits(distances <= least(distances)) | 1 << (count - 1))
        for feature in range(features):
            center[feature] = samples[block.first + feature * capacity + best]


@helper
def _visit_samples(
    samples: np.ndarray,
    capacity: int,
    sizes: np.ndarray,
    clusters: Clusters,
    partial_sums: np.ndarray,
    nearest: np.ndarray,
    start: int,
    stop: int,
) -> None:
    for cell in range(start, stop):
        count = min(sizes[cell], capacity)
        block = Block(samples, cell * clusters.features * capacity, capacity, count)
        assign(block, clusters, cell, nearest)
        accumulate(block, np.float32(sizes[cell] / count), clusters, cell, nearest, partial_sums)


@kernel
def visit_pixels(
    planes: Planes,
    origin: tuple[int, ...],
    boxes: np.ndarray,
    scales: tuple[float, float, float],
    clusters: Clusters,
    partial_sums: np.ndarray | None,
    labels: np.ndarray,
    points: np.ndarray,
    nearest: np.ndarray,
    start: int,
    stop: int,
) -> None:
    """Label every pixel of the cells, and accumulate them too unless `partial_sums` is None."""
    for cell in range(start, stop):
        front, back = signed(boxes[cell, 0, 0]), signed(boxes[cell, 0, 1])
        top, bottom = signed(boxes[cell, 1, 0]), signed(boxes[cell, 1, 1])
        left, right = signed(boxes[cell, 2, 0]), signed(boxes[cell, 2, 1])
        wide = min(right - left, BLOCK)
        high = min(bottom - top, BLOCK // wide)
        deep = BLOCK // (wide * high)
        for z in range(front, back, deep):
            for y in range(top, bottom, high):
                for x in range(left, right, wide):
                    rectangle = y, x, min(high, bottom - y), min(wide, right - x)
                    area, layers = rectangle[2] * rectangle[3], min(deep, back - z)
                    for layer in range(layers):
                        tile = Tile(z + layer, *rectangle)
                        copy_tile(planes, origin, scales, tile, points, layer * area)
                    block = Block(points, signed(0), signed(BLOCK_CAPACITY), layers * area)
                    assign(block, clusters, cell, nearest)
                    if partial_sums is not None:
                        accumulate(block, np.float32(1), clusters, cell, nearest, partial_sums)
                    for layer in range(layers):
                        label_tile(labels, Tile(z + layer, *rectangle), nearest, layer * area)


@kernel
def collect(
    partial_sums: np.ndarray, neighbors: np.ndarray, sums: np.ndarray, start: int, stop: int
) -> None:
    """Move the cells' partial sums into their centres' sums."""
    _collect(partial_sums, neighbors, sums, (start, stop), signed(0), len(sums))


@helper
def _collect(
    partial_sums: np.ndarray,
    neighbors: np.ndarray,
    sums: np.ndarray,
    cells: tuple[int, int],
    start: int,
    stop: int,
) -> None:
    """`collect`, for the centres from `start` to `stop` alone."""
    _, slots, columns = partial_sums.shape
    for column in range(0, columns, ROW_LANES):
        for cell in range(cells[0], cells[1]):
            for slot in range(slots):
                center = neighbors[unsigned(cell), unsigned(slot)]
                if unsigned(center - start) < unsigned(stop - start):
                    target, source = center * columns + column, (cell * slots + slot) * columns
                    added = load(partial_sums, source + column, ROW_LANES)
                    store(sums, target, load(sums, target, ROW_LANES) + added)
                    store(partial_sums, source + column, splat(np.float32(0), ROW_LANES))


@helper
def _move_centers(sums: np.ndarray, clusters: Clusters, start: int, stop: int) -> float:
    """Move each centre that has members to their mean, and empty the sums.

    Returns the longest move in space.
    """
    centers, features = clusters.centers, unsigned(clusters.features)
    longest = np.float32(0)
    for cell in range(unsigned(start), unsigned(stop)):
        if sums[cell, features] > 0:
            share, moved = np.float32(1) / sums[cell, features], np.float32(0)
            for feature in range(unsigned(clusters.channels), features):
                gap = sums[cell, feature] * share - centers[cell, feature]
                moved += gap * gap
            for feature in range(features):
                centers[cell, feature] = sums[cell, feature] * share
            longest = max(longest, moved)
            for column in range(0, sums.shape[1], ROW_LANES):
                store(sums, signed(cell) * sums.shape[1] + column, splat(np.float32(0), ROW_LANES))
    return np.sqrt(longest)


visit_samples = kernel(_visit_samples.py_func)
move_centers = kernel(_move_centers.py_func)


class _Iterations(NamedTuple):
    partial_sums: np.ndarray
    sums: np.ndarray
    reach: np.ndarray  # for each piece, the range of cells that add to its centres
    moves: np.ndarray  # and their longest move
    least_move: float
    steps: int


@helper
def _find_reach(neighbors: np.ndarray, reach: np.ndarray, start: int, stop: int) -> None:
    first, last = start, stop - 1
    for cell in range(start, stop):
        for other in neighbors[unsigned(cell)]:
            first, last = min(first, other if other >= 0 else first), max(last, other)
    reach[0], reach[1] = first, last + 1


@kernel
def _iterate(
    samples: np.ndarray,
    capacity: int,
    sizes: np.ndarray,
    clusters: Clusters,
    shared: _Iterations,
    nearest: np.ndarray,
    member: Member,
) -> None:
    """The iterations on samples. Even steps assign them, and odd steps move the centres."""
    partial_sums, sums, reach, moves, least_move, steps = shared
    for _ in range(member.quota):
        piece = claim(member)
        if piece < 0:
            return
        step = member.state[STEP]
        start, stop = len(sums) * piece // len(moves), len(sums) * (piece + 1) // len(moves)
        if step == 0:
            _find_reach(clusters.neighbors, reach[piece], start, stop)
        if step % 2 == 0:
            _visit_samples(samples, capacity, sizes, clusters, partial_sums, nearest, start, stop)
        else:
            cells = reach[piece, 0], reach[piece, 1]
            _collect(partial_sums, clusters.neighbors, sums, cells, start, stop)
            moves[piece] = _move_centers(sums, clusters, start, stop)
        if finish(member):
            is_moving = step % 2 == 0
            for move in moves:
                is_moving |= move > least_move
            advance(member, step + 1 if is_moving & (step + 1 < steps) else END)


def label_cells(
    planes: Planes,
    origin: tuple[int, ...],
    boxes: np.ndarray,
    scales: tuple[float, ...],
    clusters: Clusters,
    partial_sums: np.ndarray | None,
    labels: np.ndarray,
    start: int,
    stop: int,
) -> None:
    """`visit_pixels`, by the fastest kernel that can do it."""
    cells = planes, origin, boxes, scales, clusters
    if partial_sums is None and not clusters.additive and planes.channels <= MAX_CHANNELS:
        label_strips(*cells, labels, start, stop)
        return
    lines = aligned_zeros((clusters.features + 1) * BLOCK_CAPACITY, np.float32)
    scratch = lines[BLOCK_CAPACITY:], lines[:BLOCK_CAPACITY].view(np.int32)
    visit_pixels(*cells, partial_sums, labels, *scratch, start, stop)


def cluster(
    planes: Planes,
    grid: Grid,
    spacing: tuple[float, ...],
    options: Clustering,
    workers: int,
) -> tuple[np.ndarray, np.ndarray]:
    """Each pixel's cluster, -1 outside the mask, and the clusters' centres."""
    step_cost, additive, iterations, tolerance, every_pixel = options
    cells, slots = grid.neighbors.shape
    clusters = Clusters.of(grid.neighbors, planes.channels, 3 if planes.depth > 1 else 2, additive)
    centers, features = clusters.centers, clusters.features
    scales = tuple(step_cost * (length / grid.step) for length in spacing)
    partial_sums = aligned_zeros(centers.size * slots, np.float32).reshape(cells, slots, -1)
    labels = np.empty((planes.depth, planes.height, planes.width), np.int32)
    pixels, capacity = grid.pixels, sample_capacity(grid)
    if pixels < labels.size:
        flat = labels.reshape(-1)
        map_ranges(lambda start, stop: flat[start:stop].fill(-1), len(flat), len(flat) / 5, workers)
    samples = aligned_zeros(cells * features * capacity + LANES, np.float32)
    point_work = 0.06 * slots * features
    sums, least_move = np.zeros(centers.shape, np.float32), tolerance * step_cost
    sampled = samples, capacity, grid.sizes, clusters
    of_pixels = partial(label_cells, planes, (0, 0, 0), grid.boxes, scales, clusters)

    def start_cells(start: int, stop: int) -> None:
        scratch = np.empty((3, capacity)), np.empty(capacity, np.intp)
        sample_cells(planes, grid, scales, samples, capacity, *scratch, start, stop)
        start_centers(*sampled, np.empty(MAX_SAMPLES, np.float32), start, stop)

    map_ranges(start_cells, cells, 3 * samples.size, workers)
    if every_pixel:
        for _ in range(iterations):
            visit = partial(of_pixels, partial_sums, labels)
            map_ranges(visit, cells, 2 * point_work * pixels, workers)
            add_up = partial(collect, partial_sums, grid.neighbors, sums)
            map_ranges(add_up, cells, partial_sums.size)
            moves = map_ranges(partial(move_centers, sums, clusters), cells, sums.size, workers)
            if max(moves) <= least_move:
                break
    elif iterations:
        work = iterations * point_work * cells * max(capacity, LANES)
        plan = plan_team(cells, work, iterations, workers)
        per_piece = np.empty((plan.pieces, 2), np.intp), np.empty(plan.pieces)
        shared = _Iterations(partial_sums, sums, *per_piece, least_move, 2 * iterations)
        run_team(
            lambda member: _iterate(*sampled, shared, np.empty(MAX_SAMPLES, np.int32), member), plan
        )
    map_ranges(partial(of_pixels, None, labels), cells, point_work * pixels / 2, workers)
    return labels, centers
