"""The components of a tile's clusters and their contacts, as `enforce_connectivity` finds them."""

import itertools
from collections.abc import Iterator

import numpy as np

from ...labels.cpu.components import BandComponents, label_band
from ...labels.cpu.runs import Runs, overlap_buffer
from ...runtime.jit import kernel, signed
from .connectivity import keep_largest, rank_components
from .fragments import KEPT, Components, contacts_before, find_root, list_contacts, price

_RUNS_AT_ONCE = 2**15
_MIN_PIXELS_PER_COMPONENT = 12  # of a picture whose contacts are few enough to hold them all
_contacts_before, _list_contacts = kernel(contacts_before.py_func), kernel(list_contacts.py_func)
_price = kernel(price.py_func)


@kernel
def _classify(
    labels: np.ndarray,
    runs: Runs,
    found: BandComponents,
    kinds: np.ndarray,
    largest: np.ndarray,
    firsts: np.ndarray,
    pairs: np.ndarray,
) -> int:
    count = label_band(runs, labels.shape[1], found, pairs, signed(0), len(runs.borders))
    for component in range(count):
        firsts[component] = found.firsts[component]
    rank_components(labels.reshape(labels.size), found, kinds, largest, (signed(0), count))
    keep_largest(largest, kinds)
    return count


def classify(
    labels: np.ndarray, runs: Runs, clusters: int
) -> tuple[Components, np.ndarray, np.ndarray]:
    """The components, with each cluster's largest as kept, their first pixels and their sizes."""
    found = BandComponents(*(np.empty(len(runs.starts), np.int32) for _ in BandComponents._fields))
    kinds, pairs = np.empty(len(runs.starts), np.uint8), overlap_buffer(runs, labels.shape[2])
    firsts = np.empty(len(runs.starts), np.int32)
    count = _classify(labels, runs, found, kinds, np.zeros(clusters, np.int64), firsts, pairs)
    parts = Components(found.of_run[:-1], found.firsts[:count].copy(), kinds[:count].copy())
    return parts, firsts[:count].copy(), found.sizes[:count].copy()


@kernel
def _mark_choosable(
    contacts: np.ndarray, keys: np.ndarray, parents: np.ndarray, is_choosable: np.ndarray
) -> None:
    """Kruskal's algorithm, which tests all the contacts of one cost before it joins any."""
    owned, start = (signed(0), len(parents)), 0
    while start < len(keys):
        stop = start
        while stop < len(keys) and keys[stop] >> 32 == keys[start] >> 32:
            at = keys[stop] & 0xFFFFFFFF
            one = find_root(parents, owned, signed(contacts[at, 0]))
            is_choosable[at] = one != find_root(parents, owned, signed(contacts[at, 1]))
            stop += 1
        for key in keys[start:stop]:
            at = key & 0xFFFFFFFF
            if is_choosable[at]:
                one = find_root(parents, owned, signed(contacts[at, 0]))
                other = find_root(parents, owned, signed(contacts[at, 1]))
                parents[min(one, other)] = max(one, other)
        start = stop


def _forest(kinds: np.ndarray) -> np.ndarray:
    """The parents of single components, with the kept ones under one more."""
    parents = np.arange(len(kinds) + 1, dtype=np.int32)
    parents[:-1][kinds == KEPT] = len(kinds)
    return parents


def _choosable(contacts: np.ndarray, parents: np.ndarray) -> np.ndarray:
    """The contacts that lie in some minimum spanning forest. `parents` is a fresh `_forest`.

    No group chooses any other contact, whatever lies beyond the tile, since a path of cheaper ones
    leads out of that group too.
    """
    keys = contacts[:, 2].astype(np.int64)
    keys <<= 32
    keys |= np.arange(len(keys), dtype=np.uint32)
    keys.sort()
    is_choosable = np.empty(len(keys), bool)
    _mark_choosable(contacts, keys, parents, is_choosable)
    return contacts.compress(is_choosable, axis=0)


def find_contacts(
    runs: Runs, shape: tuple[int, ...], parts: Components, centers: np.ndarray
) -> np.ndarray:
    """Rows of component, component and cost, wherever a fragment might choose another."""
    depth, height, width = shape
    pairs = overlap_buffer(runs, width)
    rows = runs.row_starts.searchsorted(np.arange(0, runs.row_starts[-1], _RUNS_AT_ONCE))

    def in_bands() -> Iterator[np.ndarray]:
        for start, stop in itertools.pairwise([*rows.tolist(), depth * height]):
            room = _contacts_before(runs, height, stop) - _contacts_before(runs, height, start)
            contacts = np.empty(3 * (room + 1), np.int32)
            contacts = contacts[: _list_contacts(runs, height, parts, pairs, contacts, start, stop)]
            _price(parts.clusters, centers, centers.shape[1], contacts)
            yield contacts.reshape(-1, 3)

    if depth == 1 and len(parts.kinds) * _MIN_PIXELS_PER_COMPONENT <= height * width:
        return np.concatenate([contacts.copy() for contacts in in_bands()])
    # Most contacts are dropped band by band, so those of a noisy tile are never all held.
    singles = _forest(parts.kinds)
    parents, bands = singles.copy(), []
    for contacts in in_bands():
        bands.append(_choosable(contacts, parents))
        ends = bands[-1][:, :2].ravel()
        parents[ends] = singles[ends]
    contacts = np.concatenate(bands)
    del bands, parents
    return _choosable(contacts, singles)


def price_contacts(pairs: np.ndarray, centers: np.ndarray) -> np.ndarray:
    """The costs that `find_contacts` gives to (N, 2) pairs of clusters."""
    contacts = np.zeros((len(pairs), 3), np.int32)
    contacts[:, :2] = pairs
    _price(np.arange(len(centers), dtype=np.int32), centers, centers.shape[1], contacts.reshape(-1))
    return contacts[:, 2]
