"""A sparse RMSprop step with total variation, from the records of `backward`, a plane at a time.

Each plane has one owner, and its records come in the order of their rays, so the result does not
depend on the number of threads. Only two planes of gradients exist at once, and stay in the cache.
"""

from typing import Any

import numpy as np

from ...runtime.jit import helper, kernel, signed, unsigned
from ...simd.lanes import part, repeated
from ...simd.vectors import (
    bits,
    lane_numbers,
    load,
    maximum,
    minimum,
    prefetch,
    splat,
    sqrt,
    store,
    where,
)
from ..spec import (
    COUNT_LANE,
    MAX_VALUE,
    MIN_GRADIENT,
    ONE_MINUS_BETA2,
    SQUARED_WEIGHT_LANE,
    WEIGHT_LANE,
    VoxelGrid,
)
from .backward import RECORD_COLUMNS, node_of, offsets_of
from .bitmaps import list_bits, rank_of

_AFTER_COUNT_LANE = COUNT_LANE + 1  # `part` needs constants, and Numba folds no sums
_AHEAD = 8  # nodes between asking for values and using them


@helper
def _add_pair(
    sums: np.ndarray, touched: np.ndarray, slot: int, gradient: Any, share: float
) -> None:
    """Split a gradient between two nodes along x, and mark them as touched."""
    high = gradient * share
    store(sums, 16 * slot, load(sums, 16 * slot, 16) + (gradient - high))
    store(sums, 16 * slot + 16, load(sums, 16 * slot + 16, 16) + high)
    store(touched, slot, splat(np.uint8(1), 2))


@helper
def _scatter(
    grid: VoxelGrid,
    records: np.ndarray,
    span: tuple[int, int],
    bases: tuple[int, int],
    sums: np.ndarray,
    touched: np.ndarray,
) -> None:
    """Add a span of records to their cells' corners, by the trilinear weights."""
    (_, lines, columns), ranks = grid.shape, grid.ranks
    for record in range(span[0], span[1]):
        at, low_node = RECORD_COLUMNS * record, signed(node_of(records, record))
        (x, y, z), weight = offsets_of(records, record), records[unsigned(at + WEIGHT_LANE)]
        high_node = low_node + lines * columns
        gradient = where(lane_numbers(16) == COUNT_LANE, 0, load(records, at, 16))
        gradient = where(lane_numbers(16) == SQUARED_WEIGHT_LANE, weight * weight, gradient)
        high = gradient * z
        low = gradient - high
        _add_pair(sums, touched, bases[0] + rank_of(ranks, low_node), low - low * y, x)
        _add_pair(sums, touched, bases[0] + rank_of(ranks, low_node + columns), low * y, x)
        _add_pair(sums, touched, bases[1] + rank_of(ranks, high_node), high - high * y, x)
        _add_pair(sums, touched, bases[1] + rank_of(ranks, high_node + columns), high * y, x)


@helper
def _list_touched(touched: np.ndarray, own: int, first: int, stop: int, queue: np.ndarray) -> int:
    """List the marked ones of the rows from `first` to `stop`, clear the marks, and count them."""
    count = 0
    for row in range(first, stop, 64):
        live = bits(load(touched, own + row, 64) != 0)
        store(touched, own + row, splat(np.uint8(0), 64))
        count = list_bits(live, 64, row, queue, count)
    store(queue, count, splat(np.uint32(0), 16))  # for `_add_total_variation` to look ahead into
    return count


@helper
def _add_total_variation(
    model: tuple[np.ndarray, ...],
    queue: np.ndarray,
    count: int,
    own: int,
    sums: np.ndarray,
    tv_weights: Any,
) -> None:
    """Add the gradient of a Huber total variation over each node's six neighbors."""
    neighbors, values, moments = model
    for at in range(count):
        row, later = signed(queue[at]), signed(queue[at + _AHEAD])
        prefetch(neighbors, 6 * signed(queue[at + 2 * _AHEAD]))
        prefetch(moments, 16 * row)
        for side in range(2, 6):
            prefetch(values, 16 * signed(neighbors[unsigned(6 * later + side)]))
        value, tv_gradient = load(values, 16 * row, 16), splat(np.float32(0), 16)
        for side in range(6):
            other = load(values, 16 * signed(neighbors[unsigned(6 * row + side)]), 16)
            tv_gradient = tv_gradient + minimum(maximum(value - other, -1), 1)
        store(sums, 16 * (own + row), load(sums, 16 * (own + row), 16) + tv_gradient * tv_weights)


@helper
def _rmsprop(
    model: tuple[np.ndarray, ...],
    queue: np.ndarray,
    count: int,
    own: int,
    sums: np.ndarray,
    rates: Any,
) -> None:
    """Take a bias-corrected RMSprop step on the queued nodes."""
    _, values, moments = model
    lane = lane_numbers(16)
    for at in range(count):
        row = signed(queue[at])
        gradient, moment = load(sums, 16 * (own + row), 16), load(moments, 16 * row, 16)
        square = where(lane == COUNT_LANE, 1, gradient * gradient + MIN_GRADIENT**2)
        mean = moment + (square - moment) * ONE_MINUS_BETA2
        moment = where((lane & 7) == WEIGHT_LANE, moment + gradient, mean)
        ones = repeated(part(moment, COUNT_LANE, _AFTER_COUNT_LANE), 16)
        value = load(values, 16 * row, 16) - rates * gradient * sqrt(ones / maximum(moment, 1e-20))
        store(moments, 16 * row, moment)
        store(values, 16 * row, minimum(maximum(value, -MAX_VALUE), MAX_VALUE))


@kernel
def update_planes(
    grid: VoxelGrid,
    neighbors: np.ndarray,
    moments: np.ndarray,
    first_rows: np.ndarray,
    records: np.ndarray,
    starts: np.ndarray,
    start: int,
    stop: int,
    settings: np.ndarray,
    sums: np.ndarray,
    touched: np.ndarray,
    queue: np.ndarray,
) -> int:
    """Update the planes from `start`, at least 1, to `stop`, at most the last but one.

    `settings` has each lane's learning rate, then its total variation weight. That term reads the
    planes on either side, which must not change meanwhile. `sums` and `touched` hold two planes'
    nodes, and are zero before and after. Returns the number of nodes updated.
    """
    model, half, updated = (neighbors, grid.values, moments), len(touched) // 2, 0
    rates, tv_weights = load(settings, 0, 16), load(settings, 16, 16)
    for plane in range(start - 1, stop + 1):
        own = (plane & 1) * half - first_rows[plane]  # from a row to its slot
        if plane < stop:
            bases = own, (~plane & 1) * half - first_rows[plane + 1]
            for chunk in range(len(starts)):
                span = starts[chunk, plane], starts[chunk, plane + 1]
                _scatter(grid, records, span, bases, sums, touched)
        count = _list_touched(touched, own, first_rows[plane], first_rows[plane + 1], queue)
        if start <= plane < stop:
            # In one loop, each node would wait for the new value of the one before.
            _add_total_variation(model, queue, count, own, sums, tv_weights)
            _rmsprop(model, queue, count, own, sums, rates)
            updated += count
        for at in range(count):
            store(sums, 16 * (own + signed(queue[at])), splat(np.float32(0), 16))
    return updated
