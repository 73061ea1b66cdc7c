"""SLIC's k-means on the cells' samples, by a team of threads that each take a range of cells.

A center adds up what its cells give it in their order, however they are shared out. The range
with the first of those cells adds at once, and later ranges leave their rows for the next step.
"""

from typing import Any, NamedTuple

import numpy as np

from ...runtime.jit import helper, kernel, signed, unsigned
from ...runtime.team import END, STEP, Member, advance, claim, finish, plan_team, run_team
from ...simd.registers import LINE_BYTES, first_aligned, union_of_bits
from ...simd.vectors import (
    bits,
    first_lanes,
    least,
    load,
    lowest_bit,
    minimum,
    rounded_product,
    splat,
    store,
    total,
    where,
)
from ..spec import MAX_SAMPLES
from .nearest import LANES, ROW_LANES, Block, Clusters, distances, members_sums, squares
from .samples import Samples, prefetch_cell, unpack

_LINES_AT_ONCE = 64  # of the cells that are in the first-level cache together
_SLOT_BITS = 5


class _Shared(NamedTuple):
    sums: np.ndarray  # for each center: of its members' features, and their number
    # For each range of cells: the rows that it leaves, their centers, and how many there are.
    left_rows: np.ndarray
    left_centers: np.ndarray
    counts: np.ndarray
    reach: int  # the greatest difference between the numbers of two neighbors
    moves: np.ndarray  # each range's longest move
    least_move: float
    steps: int


@helper
def _block(samples: Samples, points: np.ndarray, features: int, place: int, cell: int) -> Block:
    count = min(samples.sizes[unsigned(cell)], samples.values.shape[2])
    return Block(points, place * features * MAX_SAMPLES, signed(MAX_SAMPLES), count)


@helper
def _start_center(block: Block, center: np.ndarray, features: int, scratch: np.ndarray) -> None:
    """Start at the sample that is nearest to the cell's mean.

    The mean of a cell across an edge is a color that no pixel has, and would lose them all.
    """
    count = block.points
    for feature in range(features):
        sums = splat(np.float32(0), LANES)
        for point in range(0, count, LANES):
            values = load(block.values, block.first + feature * block.capacity + point, LANES)
            sums = where(first_lanes(count - point, LANES), sums + values, sums)
        center[feature] = total(sums) / np.float32(count)
    for point in range(0, count, LANES):
        store(scratch, point, squares(block, point, center, signed(0), features))
    found = where(first_lanes(count, MAX_SAMPLES), load(scratch, 0, MAX_SAMPLES), np.inf)
    best = lowest_bit(bits(found <= least(found)) | 1 << (count - 1))
    for feature in range(features):
        center[feature] = block.values[unsigned(block.first + feature * block.capacity + best)]


@helper
def _choose_slots(block: Block, clusters: Clusters, cell: int, nearest: np.ndarray) -> Any:
    """Give each point a bit for the slot of its nearest center. Returns all the bits given."""
    given = splat(np.int32(0), LANES)
    for point in range(0, block.points, LANES):
        lowest, chosen = distances(block, point, clusters, cell), splat(np.int32(1), LANES)
        for slot in range(1, clusters.neighbors.shape[1]):
            candidate = signed(clusters.neighbors[unsigned(cell), unsigned(slot)])
            if candidate < 0:
                break
            found = distances(block, point, clusters, candidate)
            chosen, lowest = where(found < lowest, 1 << slot, chosen), minimum(found, lowest)
        chosen = where(first_lanes(block.points - point, LANES), chosen, 0)
        store(nearest, point, chosen)
        given = given | chosen
    return union_of_bits(given)


@helper
def _add_members(
    block: Block,
    members: tuple[np.ndarray, int],
    weight: float,
    features: int,
    rows: np.ndarray,
    row: int,
) -> None:
    """Add to a row the sums of the points whose entry in `members[0]` is `members[1]`."""
    for column in range(0, features + 1, ROW_LANES):
        added = rounded_product(members_sums(block, *members, column, features), weight)
        at = row * rows.shape[1] + column
        store(rows, at, load(rows, at, ROW_LANES) + added)


@helper
def _clear(rows: np.ndarray, row: int, features: int) -> None:
    for column in range(0, features + 1, ROW_LANES):
        store(rows, row * rows.shape[1] + column, splat(np.float32(0), ROW_LANES))


@helper
def _visit_cells(
    samples: Samples,
    clusters: Clusters,
    shared: _Shared,
    scratch: tuple[np.ndarray, np.ndarray],
    piece: int,
    cells: tuple[int, int],
    is_start: bool,
) -> None:
    """Add each sample to its nearest center; or, at the start, choose the centers.

    A few cells first list the slots that have members. Adding those up then takes no branch that
    depends on the colors.
    """
    (points, numbers), (start, stop), neighbors = scratch, cells, clusters.neighbors
    features, left = len(clusters.fixed) or clusters.features, signed(0)
    channels = len(clusters.fixed) - 2 if len(clusters.fixed) else clusters.channels
    at_once = max(_LINES_AT_ONCE // features, 1)
    listed, spare = numbers[at_once * MAX_SAMPLES :], points[at_once * features * MAX_SAMPLES :]
    near_start = start + shared.reach if start else 0
    for first in range(start, stop, at_once):
        count, places = 0, min(at_once, stop - first)
        for place in range(places):
            block = _block(samples, points, features, place, first + place)
            unpack(samples, first + place, channels, features, block)
        for place in range(places):
            block = _block(samples, points, features, place, first + place)
            prefetch_cell(samples, first + place + 2 * at_once, features)
            if is_start:
                _start_center(block, clusters.centers[unsigned(first + place)], features, spare)
                continue
            spare[place] = samples.sizes[unsigned(first + place)] / block.points
            chosen = _choose_slots(block, clusters, first + place, numbers[place * MAX_SAMPLES :])
            for slot in range(9 if len(clusters.fixed) else neighbors.shape[1]):
                listed[unsigned(count)] = place << _SLOT_BITS | slot
                count += chosen >> slot & 1
        for entry in listed[:count]:
            place, slot = entry >> _SLOT_BITS, entry & (1 << _SLOT_BITS) - 1
            cell = first + place
            center = signed(neighbors[unsigned(cell), unsigned(slot)])
            rows, row = shared.sums, center
            if center < near_start and (center < start or 0 <= neighbors[center, 1] < start):
                rows, row, left = shared.left_rows[piece], left, left + 1
                shared.left_centers[piece, row] = center
                _clear(rows, row, features)
            block, weight = _block(samples, points, features, place, cell), spare[unsigned(place)]
            members = numbers[unsigned(place * MAX_SAMPLES) :], np.int32(1 << slot)
            if len(clusters.fixed) and block.points <= LANES:
                block = Block(points, block.first, block.capacity, signed(LANES))
                _add_members(block, members, weight, features, rows, row)
            else:
                _add_members(block, members, weight, features, rows, row)
    shared.counts[piece] = left


@helper
def _add_left_rows(shared: _Shared, start: int, stop: int) -> None:
    """Add the rows that any range left for the centers from `start` to `stop`."""
    sums, pieces = shared.sums, len(shared.counts)
    for piece in range(1, pieces):
        first = len(sums) * piece // pieces
        if not start - shared.reach <= first < stop + shared.reach:
            continue
        for row in range(shared.counts[piece]):
            center = shared.left_centers[piece, row]
            for column in range(0, sums.shape[1] if start <= center < stop else 0, ROW_LANES):
                at = center * sums.shape[1] + column
                added = load(shared.left_rows[piece, row], column, ROW_LANES)
                store(sums, at, load(sums, at, ROW_LANES) + added)


@helper
def _move_centers(sums: np.ndarray, clusters: Clusters, start: int, stop: int) -> float:
    """Move each center that has members to their mean, and empty the sums.

    Returns the longest move in space.
    """
    centers, features = clusters.centers, len(clusters.fixed) or clusters.features
    channels = len(clusters.fixed) - 2 if len(clusters.fixed) else clusters.channels
    longest = np.float32(0)
    for cell in range(start, stop):
        row = unsigned(cell)
        if sums[row, unsigned(features)] > 0:
            share, moved = np.float32(1) / sums[row, unsigned(features)], np.float32(0)
            for feature in range(unsigned(channels), unsigned(features)):
                gap = sums[row, feature] * share - centers[row, feature]
                moved += gap * gap
            longest = max(longest, moved)
            for column in range(0, features + 1, ROW_LANES):
                at = cell * sums.shape[1] + column
                means = load(sums, at, ROW_LANES) * share
                store(centers, at, where(first_lanes(features - column, ROW_LANES), means, 0))
            _clear(sums, cell, features)
    return np.sqrt(longest)


move_centers = kernel(_move_centers.py_func)


@kernel
def _iterate(
    samples: Samples,
    clusters: Clusters,
    shared: _Shared,
    points: np.ndarray,
    numbers: np.ndarray,
    member: Member,
) -> None:
    """Step 0 starts the centers. Then odd steps assign the samples, and even ones move them."""
    scratch = points[first_aligned(points) :], numbers[first_aligned(numbers) :]
    moves, cells = shared.moves, len(shared.sums)
    for _ in range(member.quota):
        piece = claim(member)
        if piece < 0:
            return
        step = member.state[STEP]
        start, stop = cells * piece // len(moves), cells * (piece + 1) // len(moves)
        is_visit = (step == 0) | (step % 2 == 1)
        if is_visit:
            _visit_cells(samples, clusters, shared, scratch, piece, (start, stop), step == 0)
        else:
            _add_left_rows(shared, start, stop)
            moves[piece] = _move_centers(shared.sums, clusters, start, stop)
        if finish(member):
            is_moving = is_visit
            for move in moves:
                is_moving |= move > shared.least_move
            advance(member, step + 1 if is_moving & (step < shared.steps) else END)


def fit_to_samples(
    samples: Samples, clusters: Clusters, iterations: int, least_move: float, workers: int
) -> None:
    """Start the centers, and update them until none moves by more than `least_move`."""
    (cells, slots), features = clusters.neighbors.shape, clusters.features
    work = (iterations + 1) * 0.04 * slots * features * cells * max(samples.values.shape[2], LANES)
    plan = plan_team(cells, work, iterations + 1, workers)
    reach = 0
    if plan.pieces > 1:
        own, earliest = clusters.neighbors[:, 0], clusters.neighbors[:, 1]
        reach = int((own - earliest).max(where=earliest >= 0, initial=0))
    room = plan.pieces, min(2 * reach, cells // plan.pieces + 1) * slots
    shared = _Shared(
        np.zeros(clusters.centers.shape, np.float32),
        np.empty((*room, clusters.centers.shape[1]), np.float32),
        np.empty(room, np.int32),
        np.empty(plan.pieces, np.intp),
        reach,
        np.empty(plan.pieces),
        least_move,
        2 * iterations,
    )
    size = (max(_LINES_AT_ONCE, features) + 1) * MAX_SAMPLES + LINE_BYTES

    def take_pieces(member: Member) -> None:
        scratch = np.empty(size, np.float32), np.empty(size, np.int32)
        _iterate(samples, clusters, shared, *scratch, member)

    run_team(take_pieces, plan)
