"""The Borůvka rounds of `fragments` on a part of the image, as far as that part decides them.

Ties go by the groups' roots, so a group's choice depends on the round in which it is made. The
rounds therefore run in step with those of the whole image. A group is *open* once the rest of the
image may bear on it. It then stops, and is handed on with its contacts and the round that it has
reached. Each round opens one more layer of groups along the seams, but the groups grow
geometrically, so what is handed on is proportional to the seams' length.
"""

import itertools
from typing import NamedTuple

import numpy as np

from ...runtime.jit import kernel, signed
from .fragments import (
    KEPT,
    LOOSE,
    MASKED,
    NO_CHOICE,
    Groups,
    choose,
    flatten,
    join_choices,
    regroup,
)

_DECIDED = -1  # the cost of a contact that stands for a join: it is chosen before any other

_choose, _join_choices = kernel(choose.py_func), kernel(join_choices.py_func)
_flatten, _regroup = kernel(flatten.py_func), kernel(regroup.py_func)


class ContactGraph(NamedTuple):
    """Groups of components, in the order that breaks ties, and the contacts between them."""

    kinds: np.ndarray
    first_rounds: np.ndarray  # uint8: a group chooses from this round on
    contacts: np.ndarray  # int32 rows of two groups and a cost


class Settled(NamedTuple):
    """What `settle_groups` leaves of a graph."""

    graph: ContactGraph
    sources: np.ndarray  # each of its groups' number in the given graph
    of_group: np.ndarray  # what each given group has become a part of, or -1 if it is masked


@kernel
def _move_open_last(is_open: np.ndarray, contacts: np.ndarray) -> int:
    """Move the contacts that have an open end behind the others, and count the others."""
    count = len(contacts)
    for at in range(len(contacts) - 1, -1, -1):
        if is_open[contacts[at, 0]] or is_open[contacts[at, 1]]:
            count -= 1
            for column in range(3):
                moved = contacts[at, column]
                contacts[at, column] = contacts[count, column]
                contacts[count, column] = moved
    return count


def _cheapest_of_each_pair(contacts: np.ndarray) -> np.ndarray:
    contacts[:, :2].sort(axis=1)
    contacts = contacts[np.lexsort(contacts.T[::-1])]
    is_first = np.diff(contacts[:, :2], axis=0, prepend=-1).any(axis=1)
    return contacts[is_first]


def _run_rounds(graph: ContactGraph, is_open: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each group's parent, and the contacts of the groups that are or become open.

    A group's first round becomes that in which it was opened, or joined its parent.
    """
    kinds, first_rounds, contacts = graph
    parents = np.arange(len(kinds), dtype=np.int32)
    choices = np.full((len(kinds), 2), NO_CHOICE)
    # Groups that wait for their round, or are open, can be chosen but do not choose, as if kept.
    choosing = Groups(parents, np.full(len(kinds), KEPT, np.uint8), choices.reshape(-1))
    owned = signed(0), len(kinds)
    waiting, active = parents[kinds == LOOSE], parents[:0]
    handed_on = [contacts[:0]]
    for number in itertools.count():
        if not len(contacts):
            break
        is_due = first_rounds[waiting] <= number
        active, waiting = np.concatenate([active, waiting[is_due]]), waiting[~is_due]
        first_rounds[active] = number
        choosing.kinds[active] = np.where(is_open[active], KEPT, LOOSE)
        active = active[~is_open[active]]
        choices[active] = NO_CHOICE
        _choose(choosing, owned, contacts.reshape(-1))

        # An open group's root is not known, so it may win any tie. Say that it does.
        closed = _move_open_last(is_open, contacts)
        for ends, others in itertools.permutations(contacts[closed:, :2].T):
            is_tied = is_open[others] & (contacts[closed:, 2] == choices[ends, 0] >> 32)
            choices[ends[is_tied], 0] = others[is_tied]
        _join_choices(choosing, active)
        roots = active.copy()
        roots = roots[: _flatten(choosing, owned, roots)]

        # The groups whose choices lead to an open one are handed on as they were.
        undecided = active[is_open[parents[active]]]
        parents[undecided] = undecided
        is_open[undecided] = True
        closed = _move_open_last(is_open, contacts[:closed])
        handed_on.append(_cheapest_of_each_pair(contacts[closed:]))

        # An open group may have joined any of its neighbors, which are open from the next round.
        neighbors = parents[handed_on[-1][:, :2]]
        neighbors = neighbors[(kinds[neighbors] == LOOSE) & ~is_open[neighbors]]
        first_rounds[neighbors] = np.maximum(first_rounds[neighbors], number + 1)
        is_open[neighbors] = True
        length = _regroup(choosing._replace(kinds=kinds), contacts[:closed].reshape(-1))
        contacts, active = contacts[: length // 3], roots
    return parents, np.concatenate(handed_on)


def settle_groups(graph: ContactGraph, on_seam: np.ndarray) -> Settled:
    """Make the joins that no contact beyond the groups `on_seam` can change. `graph` is used up."""
    kinds, first_rounds, _ = graph
    parents, contacts = _run_rounds(graph, on_seam & (kinds == LOOSE))
    is_root = parents == np.arange(len(parents), dtype=np.int32)

    # An open group sees its neighbor under each root that it has had, so those joins are replayed.
    is_left = is_root & (kinds != MASKED)
    joined = contacts[:, :2]
    while len(joined := joined[~is_left[joined]]):
        is_left[joined] = True
        joined = parents[joined]
    sources = np.flatnonzero(is_left)
    joined = sources[~is_root[sources]]
    joins = np.column_stack([joined, parents[joined], np.full(len(joined), _DECIDED)])
    contacts = np.concatenate([contacts, joins], dtype=np.int32)

    numbers = np.full(len(parents), -1, np.int32)
    numbers[sources] = np.arange(len(sources))
    contacts[:, :2] = numbers[contacts[:, :2]]
    while not is_root[parents].all():
        parents = parents[parents]
    left = ContactGraph(kinds[sources], first_rounds[sources], contacts)
    return Settled(left, sources, numbers[parents])
