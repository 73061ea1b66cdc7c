"""`enforce_connectivity` in stages, for an image that is read a tile at a time."""

import numpy as np

from ...labels.cpu.components import BandComponents, label_band
from ...labels.cpu.runs import Runs, overlap_buffer
from ...runtime.jit import kernel, signed
from .connectivity import keep_largest, rank_components
from .fragments import (
    LOOSE,
    NO_CHOICE,
    Components,
    Groups,
    choose,
    contacts_before,
    find_root,
    flatten,
    join_choices,
    list_contacts,
    price,
    regroup,
)

_ROWS_AT_ONCE = 256
_contacts_before, _list_contacts = kernel(contacts_before.py_func), kernel(list_contacts.py_func)
_price = kernel(price.py_func)


@kernel
def _classify(
    labels: np.ndarray,
    runs: Runs,
    found: BandComponents,
    kinds: np.ndarray,
    largest: np.ndarray,
    pairs: np.ndarray,
) -> int:
    count = label_band(runs, labels.shape[1], found, pairs, signed(0), len(runs.borders))
    rank_components(labels.reshape(labels.size), found, kinds, largest, (signed(0), count))
    keep_largest(largest, kinds)
    return count


def classify(labels: np.ndarray, runs: Runs, clusters: int) -> tuple[Components, np.ndarray]:
    """The components, with each cluster's largest as kept, and their sizes."""
    found = BandComponents(*(np.empty(len(runs.starts), np.int32) for _ in BandComponents._fields))
    kinds, pairs = np.empty(len(runs.starts), np.uint8), overlap_buffer(runs, labels.shape[2])
    count = _classify(labels, runs, found, kinds, np.zeros(clusters, np.int64), pairs)
    parts = Components(found.of_run[:-1], found.firsts[:count].copy(), kinds[:count].copy())
    return parts, found.sizes[:count].copy()


def find_contacts(
    runs: Runs, shape: tuple[int, ...], parts: Components, centers: np.ndarray
) -> np.ndarray:
    """Rows of component, component and cost, wherever a fragment touches another."""
    (depth, height, width), lists = shape, []
    pairs = overlap_buffer(runs, width)
    for start in range(0, depth * height, _ROWS_AT_ONCE):
        stop = min(start + _ROWS_AT_ONCE, depth * height)
        room = _contacts_before(runs, height, stop) - _contacts_before(runs, height, start)
        contacts = np.empty(3 * (room + 1), np.int32)
        length = _list_contacts(runs, height, parts, pairs, contacts, start, stop)
        lists.append(contacts[:length].copy())
        _price(parts.clusters, centers, centers.shape[1], lists[-1])
    return np.concatenate(lists).reshape(-1, 3)


def price_contacts(pairs: np.ndarray, centers: np.ndarray) -> np.ndarray:
    """The costs that `find_contacts` gives to (N, 2) pairs of clusters."""
    contacts = np.zeros((len(pairs), 3), np.int32)
    contacts[:, :2] = pairs
    _price(np.arange(len(centers), dtype=np.int32), centers, centers.shape[1], contacts.reshape(-1))
    return contacts[:, 2]


@kernel
def _group(groups: Groups, fragments: np.ndarray, contacts: np.ndarray) -> None:
    owned = signed(0), len(groups.kinds)
    while len(contacts):
        choose(groups, owned, contacts)
        join_choices(groups, fragments)
        fragments = fragments[: flatten(groups, owned, fragments)]
        contacts = contacts[: regroup(groups, contacts)]
    for component in range(len(groups.kinds)):
        groups.parents[component] = find_root(groups.parents, owned, component)


def group_fragments(contacts: np.ndarray, kinds: np.ndarray) -> np.ndarray:
    """Each component's group, named by one of its members. The int32 `contacts` are used up."""
    groups = Groups(
        np.arange(len(kinds), dtype=np.int32), kinds, np.full(2 * len(kinds), NO_CHOICE)
    )
    _group(groups, groups.parents[kinds == LOOSE], contacts.reshape(-1))
    return groups.parents
