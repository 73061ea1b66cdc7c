"""Kinetic tournaments, which find each hub's cheapest Ward merge as its mean moves.

A hub's neighbors are the leaves of a binary tree, which is searched by branch and bound. Each node
holds a lower bound on the square roots of the costs below it. By the triangle inequality, that
falls no faster than the hub's mean travels, times the square root of the largest neighbor's size.

Such bounds cannot part neighbors that are alike. So a node may also hold its winner, with a
certificate: how far the hub may travel, and how large it may grow, before another could win.

References
----------
Basch, Guibas and Hershberger, "Data structures for mobile data", Journal of Algorithms 31, 1999.
"""

from typing import NamedTuple

import numpy as np

from ..runtime.jit import helper, signed, unsigned

EMPTY = -1
START, CAPACITY, USED, VISITS = range(4)  # the columns of `Tournaments.spans`
# The columns of `Tournaments.nodes`. `_BOUND` held when the hub had traveled `_SINCE`.
_BOUND, _SINCE, _SLOPE, _MAX_TRAVEL, _MAX_SIZE = range(5)
_EMPTY_NODE = np.inf, 0.0, 0.0, np.inf, np.inf
_ROUND_UP = 1 + 2.0**-51  # so that a short step is not lost in a long path
_MAX_VISITS_PER_SLOT = 16  # by then the searches have cost as much as a rebuild
_STACK_SIZE = 128  # two entries for each level


class Tournaments(NamedTuple):
    """Each hub has a span of the slots, and the span of the nodes that is twice that.

    In a span, node 1 is the root, node i has the children 2i and 2i + 1, and the leaves come last.
    """

    # By hub.
    spans: np.ndarray
    centers: np.ndarray  # its mean at the last search
    traveled: np.ndarray  # the length of that mean's path
    # By slot: a neighbor as it was when it entered.
    clusters: np.ndarray
    versions: np.ndarray
    means: np.ndarray
    sizes: np.ndarray
    # By node.
    winners: np.ndarray  # a slot, or EMPTY
    nodes: np.ndarray
    stack: np.ndarray  # scratch for a search


def empty_tournaments(hubs: int, features: int) -> Tournaments:
    return Tournaments(
        spans=np.zeros((hubs, 4), np.int64),
        centers=np.zeros((hubs, features)),
        traveled=np.zeros(hubs),
        clusters=np.empty(0, np.int32),
        versions=np.empty(0, np.int64),
        means=np.empty((0, features)),
        sizes=np.empty(0),
        winners=np.empty(0, np.int64),
        nodes=np.empty((0, len(_EMPTY_NODE))),
        stack=np.empty(_STACK_SIZE, np.int64),
    )


def _lengthened(array: np.ndarray, rows: int) -> np.ndarray:
    longer = np.empty((rows, *array.shape[1:]), array.dtype)
    longer[: len(array)] = array
    return longer


def with_new_span(tournaments: Tournaments, hub: int, entrants: int) -> Tournaments:
    """The tournaments, in which a hub has an empty one with room for its entrants and more."""
    spans = tournaments.spans
    capacity = entrants + entrants // 2 + 2
    start = int(spans[hub, START])
    if capacity > spans[hub, CAPACITY]:
        start = int((spans[:, START] + spans[:, CAPACITY]).max())
    stop = start + capacity
    if stop > len(tournaments.sizes):
        slots = stop + start
        tournaments = tournaments._replace(
            clusters=_lengthened(tournaments.clusters, slots),
            versions=_lengthened(tournaments.versions, slots),
            means=_lengthened(tournaments.means, slots),
            sizes=_lengthened(tournaments.sizes, slots),
            winners=_lengthened(tournaments.winners, 2 * slots),
            nodes=_lengthened(tournaments.nodes, 2 * slots),
        )
    spans[hub] = start, capacity, 0, 0
    tournaments.traveled[hub] = 0
    tournaments.winners[2 * start : 2 * stop] = EMPTY
    tournaments.nodes[2 * start : 2 * stop] = _EMPTY_NODE
    return tournaments


def entry_order(center: np.ndarray, means: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """An order of the leaves in which neighbors of like size and cost lie together.

    Then a search visits few subtrees. Equal neighbors come in runs, whose certificates last.
    """
    costs = np.square(means - center).sum(axis=1) * sizes
    projections = (means * np.random.default_rng(0).random(len(center))).sum(axis=1)
    _, octaves = np.frexp(sizes)
    return np.lexsort((projections, costs, octaves))


@helper
def needs_rebuilding(tournaments: Tournaments, hub: int, entrants: int) -> bool:
    """Whether a tournament is too full for the entrants, or its `entry_order` is out of date."""
    span = tournaments.spans[hub]
    is_full = span[USED] + entrants >= span[CAPACITY]
    return is_full or span[VISITS] > _MAX_VISITS_PER_SLOT * span[CAPACITY]


@helper
def add_leaf(tournaments: Tournaments, hub: int, slot: int) -> None:
    """Enter a filled slot, and void the bounds and the certificates above it."""
    start = tournaments.spans[hub, START]
    winners, nodes = tournaments.winners[2 * start :], tournaments.nodes[2 * start :]
    leaf = node = tournaments.spans[hub, CAPACITY] + slot - start
    winners[leaf] = slot
    slope = np.sqrt(tournaments.sizes[slot])
    while node:
        nodes[node, _BOUND] = -np.inf
        nodes[node, _SLOPE] = max(nodes[node, _SLOPE], slope)
        nodes[node, _MAX_TRAVEL] = np.inf if node == leaf else -np.inf
        node >>= 1


@helper
def remove_leaf(tournaments: Tournaments, hub: int, slot: int) -> None:
    """Take a slot out, and void the certificates above it."""
    start = tournaments.spans[hub, START]
    winners, nodes = tournaments.winners[2 * start :], tournaments.nodes[2 * start :]
    node = tournaments.spans[hub, CAPACITY] + slot - start
    winners[node] = EMPTY
    nodes[node, _BOUND] = np.inf
    while node > 1:
        node >>= 1
        nodes[node, _MAX_TRAVEL] = -np.inf


@helper
def _squared_distance(one: np.ndarray, other: np.ndarray) -> float:
    squares = 0.0
    for feature in range(len(one)):
        squares += (one[feature] - other[feature]) ** 2
    return squares


@helper
def merge_cost(mean: np.ndarray, size: float, other_mean: np.ndarray, other_size: float) -> float:
    return _squared_distance(mean, other_mean) * (size * other_size / (size + other_size))


@helper
def _match(
    tournaments: Tournaments, mean: np.ndarray, size: float, one: int, other: int
) -> tuple[int, float, float]:
    """The cheaper of two slots, how far the hub may move while it stays so, and to what size."""
    means, sizes = tournaments.means, tournaments.sizes
    near = _squared_distance(mean, means[unsigned(one)])
    far = _squared_distance(mean, means[unsigned(other)])
    own, rival = sizes[unsigned(one)], sizes[unsigned(other)]
    # `one` wins while `ratio · near <= far`.
    ratio = own * (size + rival) / (rival * (size + own))
    if ratio * near > far:
        one, other = other, one
        near, far = far, near
        own, rival = rival, own
        ratio = 1 / ratio
    max_size = np.inf
    if own > rival:  # the ratio rises with the hub's size; that may use up half of the lead
        halfway = (ratio + far / near) / 2
        ratio = own / rival
        if halfway < ratio:
            max_size = max(own * (halfway - 1) / (ratio - halfway), size)
            ratio = halfway
    # A move of length t takes at most `2 · slope · t + curvature · t²` from the lead.
    lead = max(far - ratio * near, 0.0)
    curvature = max(ratio - 1, 0.0)
    squared_slope = 0.0
    for feature in range(len(mean)):
        to_winner = mean[feature] - means[unsigned(one), feature]
        to_loser = mean[feature] - means[unsigned(other), feature]
        squared_slope += (to_loser - ratio * to_winner) ** 2
    if squared_slope == 0 and curvature == 0:
        return one, np.inf, max_size
    radius = lead / (np.sqrt(squared_slope) + np.sqrt(squared_slope + curvature * lead))
    return one, radius if radius > 0 else 0.0, max_size  # 0/0 is NaN


@helper
def _bound(node: np.ndarray, traveled: float) -> float:
    return node[_BOUND] - node[_SLOPE] * (traveled - node[_SINCE])


@helper
def _is_certified(node: np.ndarray, traveled: float, size: float) -> bool:
    return (traveled <= node[_MAX_TRAVEL]) & (size <= node[_MAX_SIZE])


@helper
def _is_exact(node: np.ndarray, traveled: float, size: float) -> bool:
    """Whether a node is certified, and either empty or just searched."""
    is_fresh = (node[_SINCE] == traveled) | (node[_BOUND] == np.inf)
    return is_fresh & _is_certified(node, traveled, size)


@helper
def _update(tournaments: Tournaments, hub: int, at: int, size: float) -> None:
    """Renew an inner node from its children."""
    first, traveled = 2 * tournaments.spans[hub, START], tournaments.traveled[hub]
    own, child = unsigned(first + at), first + 2 * at
    node = tournaments.nodes[own]
    left, right = tournaments.nodes[unsigned(child)], tournaments.nodes[unsigned(child + 1)]
    node[_BOUND] = min(_bound(left, traveled), _bound(right, traveled))
    node[_SINCE] = traveled
    if _is_exact(left, traveled, size) & _is_exact(right, traveled, size):
        one, other = tournaments.winners[child], tournaments.winners[child + 1]
        winner, radius, max_size = max(one, other), np.inf, np.inf
        if one != EMPTY and other != EMPTY:
            winner, radius, max_size = _match(
                tournaments, tournaments.centers[hub], size, one, other
            )
        tournaments.winners[own] = winner
        node[_MAX_TRAVEL] = min(traveled + radius, left[_MAX_TRAVEL], right[_MAX_TRAVEL])
        node[_MAX_SIZE] = min(max_size, left[_MAX_SIZE], right[_MAX_SIZE])


@helper
def move_hub(tournaments: Tournaments, hub: int, mean: np.ndarray) -> None:
    step = np.sqrt(_squared_distance(mean, tournaments.centers[hub]))
    if step and tournaments.spans[hub, USED]:
        tournaments.traveled[hub] = (tournaments.traveled[hub] + step) * _ROUND_UP
    for feature in range(len(mean)):
        tournaments.centers[hub, feature] = mean[feature]


@helper
def search(tournaments: Tournaments, hub: int, size: float) -> tuple[int, int]:
    """The slot whose merge is the cheapest, or EMPTY, and the number of nodes visited."""
    first, stack = 2 * tournaments.spans[hub, START], tournaments.stack
    winners, nodes = tournaments.winners[first:], tournaments.nodes[first:]
    mean, traveled = tournaments.centers[hub], tournaments.traveled[hub]
    best, least, visits = signed(EMPTY), np.inf, 0
    stack[0], depth = 1, 1
    while depth:
        depth -= 1
        at = stack[unsigned(depth)]
        if at < 0:  # its children are done
            _update(tournaments, hub, -at, size)
            continue
        visits += 1
        node = nodes[unsigned(at)]
        if _bound(node, traveled) >= least:
            continue
        if _is_certified(node, traveled, size):
            slot = unsigned(winners[unsigned(at)])
            cost = merge_cost(mean, size, tournaments.means[slot], tournaments.sizes[slot])
            node[_BOUND], node[_SINCE] = np.sqrt(cost), traveled
            if node[_BOUND] < least:
                best, least = signed(slot), node[_BOUND]
            continue
        sooner, later = 2 * at, 2 * at + 1
        if _bound(nodes[unsigned(later)], traveled) < _bound(nodes[unsigned(sooner)], traveled):
            sooner, later = later, sooner
        stack[depth], stack[depth + 1], stack[depth + 2] = -at, later, sooner
        depth += 3
    tournaments.spans[hub, VISITS] += visits
    return best, visits
