"""Enforces the connectivity of SLIC's clusters, by the CPU's rule and with its result.

A cluster's largest component stays, and the others are loose. In each round, every loose group
joins its cheapest neighbor. The rounds run over the list of contacts, and the host waits for none.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import cuda

from ....core.arrays import namespace
from ....core.typing import DeviceArray
from ...labels.cuda.adjacency import LOW_HALF
from ...labels.cuda.components import (
    COST,
    FIRST,
    IMAGE,
    LABEL,
    ONE,
    OTHER,
    SIZE,
    Pieces,
    find_pieces,
    number_regions,
)
from ...labels.cuda.union_find import root_of
from ...runtime.launch import (
    block_items,
    helper,
    i32,
    kernel,
    lane_indices,
    launch_blocks,
    launch_indices,
    thread_indices,
)

_NO_CHOICE = 2**63 - 1
_SETTLED = -1  # a contact's `ONE`, once it lies within a group or between two that stay
# One block takes the last rounds, once about so many contacts are left. The fall is a
# little under that of photographs.
_CONTACTS_FOR_ONE_BLOCK, _FALL_PER_ROUND = 4096, 6


class _Groups(NamedTuple):
    """A group is known by its root, and is ordered by the first pixel of its root's component."""

    pieces: Pieces
    largest: DeviceArray  # (images, cells): the `_standing` of each cluster's largest component
    choices: DeviceArray  # (2, pieces): rounds take turns, so that one clears what the next fills


@kernel
def _measure(centers: DeviceArray, pieces: Pieces, count: int) -> None:
    """Give each root its component's size and first pixel, and each contact its cost."""
    rows, parents, contacts = pieces
    for piece in thread_indices(len(rows)):
        root = root_of(parents, piece)
        if root != piece:
            cuda.atomic.add(rows, (root, SIZE), rows[piece, SIZE])
            cuda.atomic.min(rows, (root, FIRST), rows[piece, FIRST])
    for contact in thread_indices(count):
        one, other = rows[contacts[contact, ONE]], rows[contacts[contact, OTHER]]
        ours, theirs = centers[one[IMAGE], one[LABEL]], centers[one[IMAGE], other[LABEL]]
        squares = np.float32(0)
        for feature in range(len(ours)):
            gap = ours[feature] - theirs[feature]
            squares += gap * gap
        # The bits of floats that are not negative sort as the floats do.
        contacts[contact, COST] = np.float32(squares).view(np.int32)


@helper
def _standing(row: DeviceArray) -> Any:
    """Greatest for the largest component, and then the earliest."""
    return (np.int64(row[SIZE]) << 32) - row[FIRST]


@kernel
def _find_largest(largest: DeviceArray, pieces: Pieces, choices: DeviceArray) -> None:
    for piece in thread_indices(len(pieces.rows)):
        if pieces.parents[piece] == piece:
            row, choices[0, piece], choices[1, piece] = pieces.rows[piece], _NO_CHOICE, _NO_CHOICE
            cuda.atomic.max(largest, (row[IMAGE], row[LABEL]), _standing(row))


@helper
def _offer(groups: _Groups, contact: DeviceArray, neighbor: int) -> Any:
    return (np.int64(contact[COST]) << 32) | np.int64(groups.pieces.rows[neighbor, FIRST])


@helper
def _choose_across(groups: _Groups, number: int, turn: int) -> bool:
    """Let the loose groups at a contact's ends note each other. Returns whether there is one."""
    contact, parents, is_live = groups.pieces.contacts[number], groups.pieces.parents, False
    if contact[ONE] == _SETTLED:
        return False
    ours, theirs = root_of(parents, contact[ONE]), root_of(parents, contact[OTHER])
    for group, neighbor in ((ours, theirs), (theirs, ours)):
        row = groups.pieces.rows[group]
        if group != neighbor and groups.largest[row[IMAGE], row[LABEL]] != _standing(row):
            cuda.atomic.min(groups.choices, (turn, group), _offer(groups, contact, neighbor))
            is_live = True
    contact[ONE], contact[OTHER] = ours if is_live else _SETTLED, theirs
    return is_live


@helper
def _follow_across(groups: _Groups, number: int, turn: int) -> None:
    """The only cycles among the choices are pairs, and there the later stays a root."""
    contact, rows, choices = groups.pieces.contacts[number], groups.pieces.rows, groups.choices
    if contact[ONE] == _SETTLED:
        return
    for group, neighbor in ((contact[ONE], contact[OTHER]), (contact[OTHER], contact[ONE])):
        choices[1 - turn, group], first = _NO_CHOICE, rows[group, FIRST]
        if choices[turn, group] == _offer(groups, contact, neighbor) and (
            rows[neighbor, FIRST] > first or choices[turn, neighbor] & LOW_HALF != first
        ):
            groups.pieces.parents[group] = neighbor


@kernel
def _choose(
    live: DeviceArray, length: DeviceArray, groups: _Groups, count: int, turn: int, is_last: bool
) -> None:
    """The last to run over all contacts lists those that are not settled."""
    for contact in thread_indices(count):
        if _choose_across(groups, contact, turn) and is_last:
            live[cuda.atomic.add(length, 0, i32(1))] = contact


@kernel
def _follow(_: DeviceArray, groups: _Groups, count: int, turn: int) -> None:
    for contact in thread_indices(count):
        _follow_across(groups, contact, turn)


@kernel
def _finish(live: DeviceArray, length: DeviceArray, groups: _Groups, first_round: int) -> None:
    """Each round at least halves the loose groups that have a neighbor."""
    last_live_round = cuda.shared.array(1, np.int64)
    for _ in block_items(1):
        this_round = first_round
        if cuda.threadIdx.x == 0:
            last_live_round[0] = this_round
        cuda.syncthreads()
        while last_live_round[0] == this_round:
            for at in lane_indices(length[0]):
                _follow_across(groups, live[at], this_round & 1)
            cuda.syncthreads()
            this_round += 1
            for at in lane_indices(length[0]):
                if _choose_across(groups, live[at], this_round & 1):
                    last_live_round[0] = this_round
            cuda.syncthreads()


def enforce_connectivity(
    labels: DeviceArray, centers: DeviceArray
) -> tuple[DeviceArray, DeviceArray]:
    """Connected regions in raster order, and how many each image has. None is wholly masked."""
    xp, (of_pixel, pieces, count) = namespace(labels), find_pieces(labels)
    largest, length = xp.zeros(centers.shape[:2], np.int64), xp.zeros(1, np.int32)
    groups = _Groups(pieces, largest, xp.empty((2, len(pieces.rows)), np.int64))
    launch_indices(_measure, max(count, len(pieces.rows)), centers, pieces, count)
    launch_indices(_find_largest, len(pieces.rows), largest, pieces, groups.choices)
    live, done = xp.empty(count + 1, np.int32), 0
    while True:
        is_last = count <= _CONTACTS_FOR_ONE_BLOCK * _FALL_PER_ROUND**done
        launch_indices(_choose, count, live, length, groups, count, done & 1, is_last)
        if is_last:
            break
        launch_indices(_follow, count, live, groups, count, done & 1)
        done += 1
    launch_blocks(_finish, 1, live, length, groups, done)
    return of_pixel, number_regions(of_pixel, pieces)
