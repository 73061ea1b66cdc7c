"""Merges neighboring regions, cheapest first, where each is a Gaussian with its own variances.

A merge costs the log-likelihood that it loses, plus Ward's criterion on the positions. The edges
wait in buckets of nearly equal cost, and one is priced again when its turn comes. So the order is
close to the greedy one, in linear time.
"""

import math
from typing import NamedTuple

import numpy as np

from ...core.threads import check_stop
from ..labels.cpu.components import root_of
from ..runtime.jit import helper, kernel, signed, unsigned
from ..runtime.pool import map_ranges

_DROPPED_BITS = 19  # of a float32, which leaves 16 buckets for each doubling of the cost
_BUCKETS = 1 << (31 - _DROPPED_BITS)
_NONE = -1
_WORK_PER_CALL = 3_000_000  # channels priced, so that Ctrl-C is seen


class Gaussians(NamedTuple):
    """Regions, with a row in each array."""

    moments: np.ndarray  # the area, each channel's sum, and then each one's sum of squares
    centroids: np.ndarray  # (regions, 3), scaled so that their squared error is a cost
    variance_floor: float  # is added to every variance, and is at least 1


class _Queue(NamedTuple):
    edges: np.ndarray
    heads: np.ndarray  # each bucket's last edge
    links: np.ndarray  # and each edge's next in its bucket
    energies: np.ndarray  # of the regions


@helper
def _energy(regions: Gaussians, one: int, other: int) -> float:
    """The area times the log of the product of the variances, for two regions together."""
    first, second = regions.moments[unsigned(one)], regions.moments[unsigned(other)]
    channels, area = unsigned(len(first) // 2), first[0] + second[0]
    per_pixel, product, logs = 1 / area, 1.0, 0.0
    for column in range(unsigned(1), channels + unsigned(1)):
        mean = (first[column] + second[column]) * per_pixel
        square = (first[channels + column] + second[channels + column]) * per_pixel
        product *= square - mean * mean + regions.variance_floor
        if product > 1e200:
            product, logs = 1.0, logs + math.log(product)
    return area * (logs + math.log(product))


@helper
def _bucket(regions: Gaussians, queue: _Queue, one: int, other: int, energy: float) -> int:
    """The bucket of the merge that gives a region of this `energy`."""
    one, other, distance = unsigned(one), unsigned(other), 0.0
    for axis in range(3):
        distance += (regions.centroids[one, axis] - regions.centroids[other, axis]) ** 2
    area, other_area = regions.moments[one, 0], regions.moments[other, 0]
    cost = max(energy - queue.energies[one] - queue.energies[other], 0.0)
    cost += distance * (area * other_area / (area + other_area))
    return signed(np.float32(cost).view(np.int32) >> _DROPPED_BITS) & (_BUCKETS - 1)


@helper
def _push(queue: _Queue, edge: int, bucket: int) -> None:
    queue.links[unsigned(edge)] = queue.heads[unsigned(bucket)]
    queue.heads[unsigned(bucket)] = edge


@kernel
def _measure(regions: Gaussians, energies: np.ndarray, start: int, stop: int) -> None:
    for region in range(start, stop):
        energies[region] = _energy(regions, region, region) / 2


@kernel
def _enqueue(regions: Gaussians, queue: _Queue, start: int, stop: int) -> None:
    for edge in range(start, stop):
        one, other = signed(queue.edges[edge, 0]), signed(queue.edges[edge, 1])
        _push(queue, edge, _bucket(regions, queue, one, other, _energy(regions, one, other)))


@helper
def _absorb(regions: Gaussians, kept: int, gone: int) -> None:
    moments, centroids = regions.moments, regions.centroids
    for column in range(moments.shape[1]):
        moments[kept, column] += moments[gone, column]
    share = moments[gone, 0] / moments[kept, 0]
    for axis in range(3):
        centroids[kept, axis] += (centroids[gone, axis] - centroids[kept, axis]) * share


@kernel
def _merge(
    regions: Gaussians, queue: _Queue, parents: np.ndarray, bucket: int, owed: int
) -> tuple[int, int]:
    """Make some of the `owed` merges, from this bucket on. Returns both numbers afterward."""
    for _ in range(_WORK_PER_CALL // regions.moments.shape[1]):
        if owed == 0 or bucket == _BUCKETS:
            break
        edge = signed(queue.heads[unsigned(bucket)])
        if edge == _NONE:
            bucket += 1
            continue
        queue.heads[unsigned(bucket)] = queue.links[unsigned(edge)]
        one = root_of(parents, signed(queue.edges[unsigned(edge), 0]))
        other = root_of(parents, signed(queue.edges[unsigned(edge), 1]))
        if one == other:
            continue
        kept, gone = min(one, other), max(one, other)
        energy = _energy(regions, kept, gone)
        due = _bucket(regions, queue, kept, gone, energy)
        if due > bucket:
            _push(queue, edge, due)
        else:
            _absorb(regions, unsigned(kept), unsigned(gone))
            parents[unsigned(gone)], queue.energies[unsigned(kept)] = kept, energy
            owed -= 1
    return bucket, owed


@kernel
def _number(parents: np.ndarray, numbers: np.ndarray) -> None:
    """A parent comes before its children."""
    count = 0
    for region in range(len(parents)):
        numbers[region] = count
        numbers[region] = numbers[unsigned(parents[region])]
        count += parents[region] == region


def merge_gaussians(
    regions: Gaussians, edges: np.ndarray, count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Merge until `count` regions are left, or no edge is. `regions` are used up.

    Returns each region's new number, in the order of their first members, and the new moments.
    """
    total, columns = regions.moments.shape
    heads, links = np.full(_BUCKETS, _NONE, np.int32), np.empty(len(edges), np.int32)
    queue = _Queue(edges, heads, links, np.empty(total))
    map_ranges(lambda *span: _measure(regions, queue.energies, *span), total, 3 * total * columns)
    map_ranges(lambda *span: _enqueue(regions, queue, *span), len(edges), 3 * len(edges) * columns)
    parents, bucket, owed = np.arange(total, dtype=np.int32), 0, max(total - count, 0)
    while owed and bucket < _BUCKETS:
        check_stop()
        bucket, owed = _merge(regions, queue, parents, bucket, owed)
    numbers = np.empty(total, np.int32)
    _number(parents, numbers)
    return numbers, regions.moments[parents == np.arange(total)]
