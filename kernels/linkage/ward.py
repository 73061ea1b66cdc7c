"""Ward linkage of the nodes of a graph, one cheapest merge at a time.

Where only neighbors may merge, Ward's criterion is not reducible, so reciprocal pairs cannot be
taken in rounds. The heap holds each cluster's cheapest merge as of its last scan. Any edge is
covered by the entry of the end that changed last.

Scanning a long list of edges after each merge takes quadratic time. So once such scans have added
up, a cluster with a long list becomes a hub. Its list then keeps only other hubs, and the rest of
its neighbors enter its tournament. One that changes puts its edge back on the list, to enter again.
"""

from typing import NamedTuple

import numpy as np

from ...core.threads import check_stop
from ..labels.cpu.components import root_of
from ..runtime.jit import helper, kernel, signed, unsigned
from .edges import Dendrogram, empty_dendrogram
from .heap import Heap, empty_heap, pop, push
from .tournament import (
    EMPTY,
    START,
    USED,
    Tournaments,
    add_leaf,
    empty_tournaments,
    entry_order,
    merge_cost,
    move_hub,
    needs_rebuilding,
    remove_leaf,
    search,
    with_new_span,
)

_WORK_PER_CALL = 2_000_000  # features compared, so that Ctrl-C is seen
_NONE = -1
_UNLISTED = -2  # the link of a half-edge that is on no list
# A list is long with so many edges, and so many times the mean degree.
_LONG_LIST, _LONG_LIST_RATIO = 512, 16
_FREE_PASSES = 8  # over the graph, which scans of long lists may add up to before any is a hub's


class _Clusters(NamedTuple):
    means: np.ndarray
    sizes: np.ndarray
    parents: np.ndarray
    heads: np.ndarray  # and `tails`: the ends of each cluster's list of half-edges
    tails: np.ndarray
    partners: np.ndarray  # of the entry in the heap
    versions: np.ndarray  # the scan at which each cluster last changed
    partner_versions: np.ndarray
    seen: np.ndarray  # the last scan that met each cluster
    targets: np.ndarray  # of each half-edge
    links: np.ndarray


class _Hubs(NamedTuple):
    n_hubs: np.ndarray  # one number, so that kernels can change it
    numbers: np.ndarray  # each cluster's tournament, or _NONE
    free_reads: np.ndarray  # one number: the edges that scans of long lists may yet read
    long_list: int
    entrants: np.ndarray  # the neighbors that a hub's scan found


@kernel
def _link(targets: np.ndarray, heads: np.ndarray, links: np.ndarray) -> None:
    for half in range(len(targets)):
        owner = unsigned(targets[half ^ 1])
        links[half], heads[owner] = heads[owner], half


@helper
def _cost(clusters: _Clusters, node: int, other: int) -> float:
    means, sizes = clusters.means, clusters.sizes
    return merge_cost(means[node], sizes[node], means[unsigned(other)], sizes[unsigned(other)])


@helper
def _is_current(clusters: _Clusters, cluster: int, version: int) -> bool:
    return clusters.parents[cluster] == cluster and clusters.versions[cluster] == version


@helper
def _relist(clusters: _Clusters, half: int, owner: int) -> None:
    if clusters.links[half] == _UNLISTED:
        if clusters.heads[owner] == _NONE:
            clusters.tails[owner] = half
        clusters.links[half] = clusters.heads[owner]
        clusters.heads[owner] = half


@helper
def _scan(
    clusters: _Clusters, hubs: _Hubs, node: int, scan: int, entrants: int
) -> tuple[float, int, int, int]:
    """Drop a list's repeated edges, and move a hub's ordinary neighbors to its `entrants`.

    Returns the least cost on the list, that partner, the edges read, and the number of entrants.
    """
    links, has_hubs = clusters.links, hubs.n_hubs[0] > 0
    is_hub = has_hubs and hubs.numbers[node] != _NONE
    following, last = signed(clusters.heads[node]), _NONE
    least, partner, count = np.inf, _NONE, 0
    clusters.heads[node], clusters.seen[node] = _NONE, scan
    while following != _NONE:
        half = following
        following = signed(links[unsigned(half)])
        other = root_of(clusters.parents, signed(clusters.targets[unsigned(half)]))
        count += 1
        if clusters.seen[unsigned(other)] == scan:
            links[unsigned(half)] = _UNLISTED
            continue
        clusters.seen[unsigned(other)], clusters.targets[unsigned(half)] = scan, other
        leads_to_hub = has_hubs and hubs.numbers[unsigned(other)] != _NONE
        if is_hub and not leads_to_hub:
            links[unsigned(half)] = _UNLISTED
            hubs.entrants[entrants] = other
            entrants += 1
            continue
        if last == _NONE:
            clusters.heads[node] = half
        else:
            links[unsigned(last)] = half
        last = half
        if leads_to_hub:
            if clusters.versions[other] > clusters.versions[node]:
                continue  # the hub covers it; else each of its merges would wake all its neighbors
            _relist(clusters, half ^ 1, other)
        cost = _cost(clusters, node, other)
        if cost < least or partner == _NONE:
            least, partner = cost, other
    clusters.tails[node] = last
    if last != _NONE:
        links[unsigned(last)] = _NONE
    return least, partner, count, entrants


@helper
def _join(clusters: _Clusters, node: int, other: int, scan: int) -> None:
    means, sizes = clusters.means, clusters.sizes
    clusters.parents[other] = node
    clusters.versions[node] = scan
    sizes[node] += sizes[other]
    for feature in range(means.shape[1]):
        gap = means[other, feature] - means[node, feature]
        means[node, feature] += gap * (sizes[other] / sizes[node])
    if clusters.heads[node] == _NONE:
        clusters.heads[node] = clusters.heads[other]
    else:
        clusters.links[clusters.tails[node]] = clusters.heads[other]


@kernel
def _withdraw(
    clusters: _Clusters, hubs: _Hubs, tournaments: Tournaments, hub: int, scan: int, entrants: int
) -> int:
    """Add a tournament's current members to the `entrants` of a scan. Returns their new number."""
    start = tournaments.spans[hub, START]
    for slot in range(start, start + tournaments.spans[hub, USED]):
        member = tournaments.clusters[slot]
        if (
            _is_current(clusters, member, tournaments.versions[slot])
            and clusters.seen[member] != scan
        ):
            clusters.seen[member] = scan
            hubs.entrants[entrants] = member
            entrants += 1
    return entrants


@helper
def _join_tournaments(
    clusters: _Clusters, hubs: _Hubs, tournaments: Tournaments, node: int, other: int, scan: int
) -> int:
    """Keep the larger of two merged clusters' tournaments. Returns the entrants from the other."""
    kept, ended = hubs.numbers[node], hubs.numbers[other]
    if kept == _NONE or ended == _NONE:
        hubs.numbers[node] = max(kept, ended)
        return 0
    if tournaments.spans[ended, USED] > tournaments.spans[kept, USED]:
        kept, ended = ended, kept
    hubs.numbers[node] = kept
    return _withdraw(clusters, hubs, tournaments, signed(ended), scan, signed(0))


@kernel
def _enter(clusters: _Clusters, tournaments: Tournaments, hub: int, entrants: np.ndarray) -> None:
    for entrant in entrants:
        slot = tournaments.spans[hub, START] + tournaments.spans[hub, USED]
        tournaments.spans[hub, USED] += 1
        tournaments.clusters[slot] = entrant
        tournaments.versions[slot] = clusters.versions[entrant]
        tournaments.sizes[slot] = clusters.sizes[entrant]
        for feature in range(clusters.means.shape[1]):
            tournaments.means[slot, feature] = clusters.means[entrant, feature]
        add_leaf(tournaments, hub, slot)


@kernel
def _champion(
    clusters: _Clusters, tournaments: Tournaments, hub: int, size: float
) -> tuple[int, int]:
    """The cheapest current member of a tournament, or _NONE, and the visits that it took."""
    total = 0
    while True:
        slot, visits = search(tournaments, hub, size)
        total += visits
        if slot == EMPTY:
            return _NONE, total
        member = signed(tournaments.clusters[slot])
        if _is_current(clusters, member, tournaments.versions[slot]):
            return member, total
        remove_leaf(tournaments, hub, slot)


@helper
def _scan_next(clusters: _Clusters, heap: Heap, node: int) -> None:
    """Put an outdated entry at the top of the heap."""
    clusters.partners[node], clusters.partner_versions[node] = node, _NONE
    push(heap, -np.inf, node)


@kernel
def _merge(
    clusters: _Clusters,
    hubs: _Hubs,
    tournaments: Tournaments,
    heap: Heap,
    out: Dendrogram,
    scans: int,
    done: int,
) -> tuple[int, int, int, int]:
    """The first scans are one of each node.

    Returns the scans and merges so far; then any hub to rebuild, and its number of entrants.
    """
    nodes, features = clusters.means.shape
    work = 0
    while (scans < nodes or heap.size[0]) and work < _WORK_PER_CALL:
        node, entrants = scans, 0
        if scans >= nodes:
            cost, node = heap.keys[0], signed(heap.items[0])
            pop(heap)
            other = signed(clusters.partners[node])
            if clusters.parents[node] != node:
                continue
            if _is_current(clusters, other, clusters.partner_versions[node]):
                out.merges[done, 0], out.merges[done, 1], out.heights[done] = node, other, cost
                done += 1
                _join(clusters, node, other, scans)
                if hubs.n_hubs[0]:
                    entrants = _join_tournaments(clusters, hubs, tournaments, node, other, scans)
        least, partner, count, entrants = _scan(clusters, hubs, node, scans, entrants)
        work += (1 + count) * (features + 8)
        scans += 1
        hub = signed(hubs.numbers[node]) if hubs.n_hubs[0] else _NONE
        if hub != _NONE:
            move_hub(tournaments, hub, clusters.means[node])
            if needs_rebuilding(tournaments, hub, entrants):
                _scan_next(clusters, heap, node)
                return scans, done, hub, entrants
            _enter(clusters, tournaments, hub, hubs.entrants[:entrants])
            champion, visits = _champion(clusters, tournaments, hub, clusters.sizes[node])
            work += visits * (features + 8)
            if champion != _NONE and _cost(clusters, node, champion) <= least:
                least, partner = _cost(clusters, node, champion), champion
        elif count > hubs.long_list:
            hubs.free_reads[0] -= count
            if hubs.free_reads[0] < 0:
                hubs.numbers[node] = hubs.n_hubs[0]
                hubs.n_hubs[0] += 1
                clusters.versions[node] = scans - 1  # as a change, so that other hubs list it
                _scan_next(clusters, heap, node)
                continue
        if partner != _NONE:
            clusters.partners[node] = partner
            clusters.partner_versions[node] = clusters.versions[partner]
            push(heap, least, node)
    return scans, done, _NONE, 0


def _rebuild(
    clusters: _Clusters, hubs: _Hubs, tournaments: Tournaments, hub: int, scan: int, count: int
) -> Tournaments:
    """Start a hub's tournament afresh, with its members and the `count` entrants of a scan."""
    entrants = hubs.entrants[: _withdraw(clusters, hubs, tournaments, hub, scan, count)]
    order = entry_order(
        tournaments.centers[hub], clusters.means[entrants], clusters.sizes[entrants]
    )
    tournaments = with_new_span(tournaments, hub, len(entrants))
    _enter(clusters, tournaments, hub, entrants[order])
    return tournaments


def ward_linkage(ends: np.ndarray, features: np.ndarray, sizes: np.ndarray) -> Dendrogram:
    """The greedy dendrogram of (nodes, features) means. A height is the greatest cost so far."""
    nodes, targets = len(sizes), ends.astype(np.int32, order="C").reshape(-1)
    heads, tails, partners, numbers = np.full((4, nodes), _NONE, np.int32)
    clusters = _Clusters(
        means=features.astype(float, order="C"),
        sizes=sizes.astype(float),
        parents=np.arange(nodes, dtype=np.int32),
        heads=heads,
        tails=tails,
        partners=partners,
        versions=np.zeros(nodes, np.int64),
        partner_versions=np.zeros(nodes, np.int64),
        seen=np.full(nodes, _NONE, np.int64),
        targets=targets,
        links=np.empty_like(targets),
    )
    _link(targets, heads, clusters.links)
    long_list = max(_LONG_LIST, _LONG_LIST_RATIO * len(targets) // nodes)
    hubs = _Hubs(
        n_hubs=np.zeros(1, np.int64),
        numbers=numbers,
        free_reads=np.array([_FREE_PASSES * len(targets)], np.int64),
        long_list=long_list,
        entrants=np.empty(nodes, np.int32),
    )
    tournaments = empty_tournaments(len(targets) // long_list, features.shape[1])
    heap, out, scans, done = empty_heap(nodes), empty_dendrogram(nodes), 0, 0
    while scans < nodes or heap.size[0]:
        check_stop()
        scans, done, hub, entrants = _merge(clusters, hubs, tournaments, heap, out, scans, done)
        if hub != _NONE:
            tournaments = _rebuild(clusters, hubs, tournaments, hub, scans - 1, entrants)
    return Dendrogram(out.merges[:done], np.maximum.accumulate(out.heights[:done]))
