"""Joins the fragments of SLIC's clusters to their neighbors, in Borůvka steps over their contacts.

Each cluster keeps its largest component. Every other component is a fragment, and joins the
neighbour whose cluster's centre is nearest to that of its own. Fragments that chose one another
choose again as a group, so their number at least halves in each round. A group with no
neighbour is an island of the mask, and becomes a region.

A contact is three numbers in a flat list: two components, and a cost. A thread owns a range of
components, given as `owned`.
"""

from typing import NamedTuple

import numpy as np

from ...labels.cpu.runs import Runs, overlaps_in_word, row_behind
from ...runtime.atomics import atomic_min
from ...runtime.jit import helper, signed, unsigned
from ...simd.vectors import count_bits, load, splat, total
from .nearest import ROW_LANES

# What a component is. Two that touch matter if their kinds, or-ed together, make LOOSE.
KEPT, LOOSE, MASKED = 0, 1, 2
NO_CHOICE = 2**63 - 1
_LOW_HALF = 0xFFFFFFFF
_RECENT = 1024  # contacts; an `overlap_buffer` holds them


class Components(NamedTuple):
    of_run: np.ndarray
    clusters: np.ndarray
    kinds: np.ndarray


class Groups(NamedTuple):
    """Components that have joined. A group is named by its root in the forest of `parents`."""

    parents: np.ndarray
    kinds: np.ndarray
    # Two for each group: its cheapest contact that its owner found, and that others found.
    choices: np.ndarray


@helper
def contacts_before(runs: Runs, height: int, row: int) -> int:
    """A bound on the contacts of the rows before `row`: each begins where some run does."""
    starts = runs.row_starts
    bound = 2 * signed(starts[row]) + starts[max(row - 1, 0)]
    return bound + (signed(starts[row]) + starts[max(row - height, 0)]) * (len(starts) > height + 1)


@helper
def _drop_repeats(contacts: np.ndarray, length: int, recent: np.ndarray) -> int:
    """Drop the contacts that a small table has seen lately: about half. Returns the length left."""
    for slot in range(_RECENT):
        recent[slot] = -1
    kept = 0
    for at in range(0, length, 3):
        one, other = contacts[unsigned(at)], contacts[unsigned(at + 1)]
        key, slot = np.int64(min(one, other)) << 32 | max(one, other), (one + other) % _RECENT
        contacts[unsigned(kept)], contacts[unsigned(kept + 1)] = one, other
        kept += 3 * (recent[unsigned(slot)] != key)
        recent[unsigned(slot)] = key
    return kept


@helper
def list_contacts(
    runs: Runs,
    height: int,
    parts: Components,
    pairs: np.ndarray,
    contacts: np.ndarray,
    start: int,
    stop: int,
) -> int:
    """List, with no costs yet, where a fragment touches another component. Returns the length."""
    (of_run, _, kinds), at = parts, signed(0)
    for row in range(start, stop):
        of_row = of_run[runs.row_starts[row] : runs.row_starts[row + 1]]
        one = of_row[0]
        kind = kinds[unsigned(one)]
        for other in of_row[1:]:
            contacts[unsigned(at)], contacts[unsigned(at + 1)] = one, other
            one, before, kind = other, kind, kinds[unsigned(other)]
            at += 3 * (before | kind == LOOSE)
        for axis in range(2):
            upper = row_behind(row, height, axis)
            if upper < 0:
                continue
            above, below = runs.row_starts[upper] - 1, runs.row_starts[row] - 1
            for word in range(runs.borders.shape[2]):
                found, new_above, new_below = overlaps_in_word(
                    runs, upper, row, axis, np.bool_(False), word
                )
                while found:
                    so_far, found = found ^ (found - 1), found & (found - 1)
                    one = of_run[unsigned(above + count_bits(new_above & so_far))]
                    other = of_run[unsigned(below + count_bits(new_below & so_far))]
                    contacts[unsigned(at)], contacts[unsigned(at + 1)] = one, other
                    at += 3 * (kinds[unsigned(one)] | kinds[unsigned(other)] == LOOSE)
                above, below = above + count_bits(new_above), below + count_bits(new_below)
    return _drop_repeats(contacts, at, pairs.reshape(pairs.size)[: 2 * _RECENT].view(np.int64))


@helper
def price(clusters: np.ndarray, centers: np.ndarray, columns: int, contacts: np.ndarray) -> None:
    """Write each contact's cost: the squared distance between its clusters' centres."""
    for at in range(0, len(contacts), 3):
        one = clusters[unsigned(contacts[unsigned(at)])] * columns
        other = clusters[unsigned(contacts[unsigned(at + 1)])] * columns
        squares = splat(np.float32(0), ROW_LANES)
        for column in range(0, columns, ROW_LANES):
            gap = load(centers, one + column, ROW_LANES) - load(centers, other + column, ROW_LANES)
            squares = squares + gap * gap
        # The bits of floats that are not negative sort as the floats do.
        contacts[unsigned(at + 2)] = np.float32(total(squares)).view(np.int32)


@helper
def _owns(owned: tuple[int, int], group: int) -> bool:
    return unsigned(group - owned[0]) < unsigned(owned[1] - owned[0])


@helper
def _offer(groups: Groups, is_own: bool, group: int, choice: int) -> None:
    if is_own:
        groups.choices[unsigned(2 * group)] = min(groups.choices[unsigned(2 * group)], choice)
    elif groups.kinds[unsigned(group)] == LOOSE:
        atomic_min(groups.choices, 2 * group + 1, choice)


@helper
def choose(groups: Groups, owned: tuple[int, int], contacts: np.ndarray) -> None:
    """Let each group note its cheapest neighbour."""
    owns_all = owned[1] - owned[0] == len(groups.kinds)
    for at in range(0, len(contacts), 3):
        one, other = contacts[unsigned(at)], contacts[unsigned(at + 1)]
        cost = np.int64(contacts[unsigned(at + 2)]) << 32
        _offer(groups, owns_all or _owns(owned, one), one, cost | other)
        _offer(groups, owns_all or _owns(owned, other), other, cost | one)


@helper
def _choice_of(groups: Groups, group: int) -> int:
    return min(groups.choices[unsigned(2 * group)], groups.choices[unsigned(2 * group + 1)])


@helper
def join_choices(groups: Groups, loose: np.ndarray) -> None:
    """Hang each of the `loose` groups under its choice. Of a mutual pair, the later is the root."""
    for group in loose:
        choice = _choice_of(groups, group)
        if choice != NO_CHOICE:
            other = choice & _LOW_HALF
            is_mutual = (_choice_of(groups, other) & _LOW_HALF == group) & (
                groups.kinds[unsigned(other)] == LOOSE
            )
            groups.parents[unsigned(group)] = max(other, group * is_mutual)


@helper
def find_root(parents: np.ndarray, owned: tuple[int, int], item: int) -> int:
    """The root, which becomes the parent of the owned items on the way."""
    root = signed(parents[unsigned(parents[unsigned(parents[unsigned(item)])])])
    if parents[unsigned(root)] == root:
        return root
    while parents[unsigned(root)] != root:
        root = signed(parents[unsigned(root)])
    while item != root:
        parent = signed(parents[unsigned(item)])
        if _owns(owned, item):
            parents[unsigned(item)] = root
        item = parent
    return root


@helper
def flatten(groups: Groups, owned: tuple[int, int], loose: np.ndarray) -> int:
    """Hang the `loose` groups under their roots. The roots go to its front, and are counted."""
    left = 0
    for group in loose:
        root = groups.parents[unsigned(group)] = find_root(groups.parents, owned, signed(group))
        groups.choices[unsigned(2 * group)] = groups.choices[unsigned(2 * group + 1)] = NO_CHOICE
        loose[unsigned(left)] = group
        left += root == group
    return left


@helper
def regroup(groups: Groups, contacts: np.ndarray) -> int:
    """Name the contacts' groups, and drop those that no longer matter. Returns the length left."""
    (parents, kinds, _), kept = groups, 0
    for at in range(0, len(contacts), 3):
        one = parents[unsigned(contacts[unsigned(at)])]
        other, cost = parents[unsigned(contacts[unsigned(at + 1)])], contacts[unsigned(at + 2)]
        contacts[unsigned(kept)], contacts[unsigned(kept + 1)] = one, other
        contacts[unsigned(kept + 2)] = cost
        kept += 3 * ((one != other) & (kinds[unsigned(one)] | kinds[unsigned(other)] == LOOSE))
    return kept
