"""Sums of values over the edges of a region graph, and how the rows of one edge are joined.

Every sum carries its rounding error, which gives it about 100 bits. So the way in which its terms
were divided up, among tiles for example, does not show once it is rounded to 53.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from ....core.threads import check_stop
from ...runtime.jit import helper, kernel, unsigned
from ...runtime.pool import map_ranges

COLUMNS = 5
PAIRS, TOTAL, ERROR, LEAST, GREATEST = range(COLUMNS)
_LOW_HALF = 0xFFFFFFFF


class EdgeSums(NamedTuple):
    """Sums over some of the pairs of pixels. An edge may have several rows."""

    keys: np.ndarray  # i << 32 | j
    rows: np.ndarray


@helper
def rounding_error(one: float, other: float) -> float:
    """What `one + other` loses, by Knuth's two-sum."""
    kept = (one + other) - one
    return (one - ((one + other) - kept)) + (other - kept)


@kernel
def _count_highs(keys: np.ndarray, cursors: np.ndarray, start: int, stop: int) -> None:
    for row in range(start, stop):
        cursors[unsigned((keys[unsigned(row)] & _LOW_HALF) + 1)] += 1


@kernel
def _order_by_high(
    keys: np.ndarray, cursors: np.ndarray, order: np.ndarray, start: int, stop: int
) -> None:
    for row in range(start, stop):
        high = unsigned(keys[unsigned(row)] & _LOW_HALF)
        order[unsigned(cursors[high])] = row
        cursors[high] += 1


@kernel
def _rank_by_low(
    keys: np.ndarray,
    order: np.ndarray,
    latest: np.ndarray,
    degrees: np.ndarray,
    ranks: np.ndarray,
    start: int,
    stop: int,
) -> None:
    """Number each region's edges to greater regions, from 1."""
    for at in range(start, stop):
        row = unsigned(order[unsigned(at)])
        low, high = unsigned(keys[row] >> 32), keys[row] & _LOW_HALF
        degrees[low] += latest[low] != high
        latest[low] = high
        ranks[row] = degrees[low]


@kernel
def _place(
    keys: np.ndarray, firsts: np.ndarray, ranks: np.ndarray, out: np.ndarray, start: int, stop: int
) -> None:
    for row in range(unsigned(start), unsigned(stop)):
        ranks[row] += firsts[unsigned(keys[row] >> 32)] - 1
        out[unsigned(ranks[row])] = keys[row]


def distinct_keys(parts: Sequence[EdgeSums], count: int) -> tuple[np.ndarray, np.ndarray]:
    """`np.unique` of all the keys with its inverse, in linear time if the regions are few."""
    keys = parts[0].keys if len(parts) == 1 else np.concatenate([each.keys for each in parts])
    if count > 4 * len(keys):
        return np.unique(keys, return_inverse=True)

    def run(step: Callable[..., None], *arrays: np.ndarray) -> None:
        map_ranges(partial(step, keys, *arrays), len(keys), 3 * len(keys))

    cursors, latest, firsts = np.zeros((3, count + 1), np.intp)
    order, places = np.empty(len(keys), np.intp), np.empty(len(keys), np.intp)
    run(_count_highs, cursors)
    run(_order_by_high, cursors.cumsum(out=cursors), order)
    run(_rank_by_low, order, latest, firsts[1:], places)
    firsts.cumsum(out=firsts)
    distinct = order[: firsts[-1]]
    run(_place, firsts, places, distinct)
    return distinct, places


@kernel
def _add_rows(rows: np.ndarray, places: np.ndarray, columns: tuple[np.ndarray, ...]) -> None:
    pairs, total, error, least, greatest = columns
    for row in range(len(rows)):
        edge = unsigned(places[row])
        pairs[edge] += rows[row, PAIRS]
        error[edge] += rows[row, ERROR] + rounding_error(total[edge], rows[row, TOTAL])
        total[edge] += rows[row, TOTAL]
        least[edge] = min(least[edge], rows[row, LEAST])
        greatest[edge] = max(greatest[edge], rows[row, GREATEST])


def add_up(
    parts: list[EdgeSums], places: np.ndarray, least: np.ndarray, greatest: np.ndarray
) -> tuple[np.ndarray, ...]:
    """The columns of the distinct edges. It empties `parts`, to free each as it goes."""
    columns = *(np.zeros(len(least)) for _ in range(3)), least, greatest
    parts.reverse()
    while parts:
        check_stop()
        rows = parts.pop().rows
        _add_rows(rows, places, columns)
        places = places[len(rows) :]
    return columns


def join_sums(parts: list[EdgeSums], count: int) -> EdgeSums:
    """One row for each edge between labels below `count`. The list is used up."""
    keys, places = distinct_keys(parts, count)
    extremes = np.full(len(keys), np.inf), np.full(len(keys), -np.inf)
    return EdgeSums(keys.copy(), np.column_stack(add_up(parts, places, *extremes)))
