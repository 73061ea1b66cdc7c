"""Adds up `march`'s records a plane at a time, and takes an RMSprop step on the nodes they touch.

Each plane has one owner, and its records come in the order of their rays, so the result does not
depend on the number of threads. Only two planes of gradients exist at once, and stay in the cache.

`moments` has a row for each node: the mean squared gradient of each value; in lanes 7 and 15,
the sums of the weights that rays gave the node, and of their squares; and in lane 11, the mean of
ones, which unbiases the others.
"""

from typing import Any

import numpy as np

from smalti.kernels.cpu.lanes import part, repeated, tiled
from smalti.kernels.cpu.march import RECORD_WIDTH
from smalti.kernels.cpu.simd import (
    bits,
    lane_numbers,
    load,
    lowest_bit,
    maximum,
    minimum,
    prefetch,
    splat,
    sqrt,
    store,
    where,
)
from smalti.kernels.jit import helper, kernel, signed, unsigned

WEIGHT_LANE, COUNT_LANE, SQUARED_WEIGHT_LANE = 7, 11, 15
FORGETTING = 0.03
LEAST_GRADIENT = 1e-6
MOST_VALUE = 15
f32: Any = np.float32


@helper
def _add_pair(sums: Any, touched: Any, slot: int, gradient: Any, share: Any) -> None:
    high = gradient * share
    store(sums, 16 * slot, load(sums, 16 * slot, 16) + (gradient - high))
    store(sums, 16 * slot + 16, load(sums, 16 * slot + 16, 16) + high)
    store(touched, slot, splat(np.uint8(1), 2))


@helper
def _scatter(
    rows: Any, records: Any, span: Any, plane: int, bases: Any, sums: Any, touched: Any
) -> None:
    lower, upper = rows[plane], rows[plane + 1]
    for at in range(RECORD_WIDTH * span[0], RECORD_WIDTH * span[1], RECORD_WIDTH):
        x, y, z, weight = records[at + 4], records[at + 5], records[at + 6], records[at + 7]
        column, line = np.int32(x), np.int32(y)
        x, y, z = x - f32(column), y - f32(line), z - f32(plane)
        across, near, far = unsigned(column), unsigned(line), unsigned(line + 1)
        gradient = tiled(load(records, at, 4), 4) * repeated(load(records, at + 8, 4), 4)
        gradient = where(lane_numbers(16) == WEIGHT_LANE, weight, gradient)
        gradient = where(lane_numbers(16) == SQUARED_WEIGHT_LANE, weight * weight, gradient)
        high = gradient * z
        low = gradient - high
        _add_pair(sums, touched, bases[0] + lower[near, across], low - low * y, x)
        _add_pair(sums, touched, bases[0] + lower[far, across], low * y, x)
        _add_pair(sums, touched, bases[1] + upper[near, across], high - high * y, x)
        _add_pair(sums, touched, bases[1] + upper[far, across], high * y, x)


@helper
def _descend(model: Any, row: int, gradient: Any, rates: Any, smoothing: Any) -> None:
    _, neighbours, values, moments = model
    own, lane, pull = load(values, 16 * row, 16), lane_numbers(16), splat(f32(0), 16)
    for side in range(6):  # the slope of a Huber loss
        other = load(values, 16 * signed(neighbours[unsigned(row), side]), 16)
        pull = pull + minimum(maximum(own - other, -1), 1)
    gradient = gradient + pull * smoothing
    moment = load(moments, 16 * row, 16)
    square = where(lane == COUNT_LANE, 1, gradient * gradient + LEAST_GRADIENT**2)
    moment = where(
        (lane & 7) == WEIGHT_LANE, moment + gradient, moment + (square - moment) * FORGETTING
    )
    store(moments, 16 * row, moment)
    count = repeated(part(moment, 11, 12), 16)
    change = rates * gradient * sqrt(count / maximum(moment, 1e-20))
    store(values, 16 * row, minimum(maximum(own - change, -MOST_VALUE), MOST_VALUE))


@helper
def _prepare(model: Any, later: int, sooner: int) -> None:
    _, neighbours, values, moments = model
    prefetch(values, 16 * later)
    prefetch(moments, 16 * later)
    prefetch(neighbours, 6 * later)
    for side in range(2, 6):
        prefetch(values, 16 * signed(neighbours[unsigned(sooner), side]))


@kernel
def update_planes(
    model: Any,
    first_rows: Any,
    records: Any,
    starts: Any,
    start: int,
    stop: int,
    settings: Any,
    sums: Any,
    touched: Any,
    queue: Any,
) -> None:
    """Update the planes from `start`, at least 1, to `stop`, at most the last but one.

    `model` is (rows, neighbours, values, moments). `settings` has each lane's rate, then its
    smoothing. That reads the planes on either side, which must not change meanwhile. `sums` and
    `touched` hold two planes' nodes, and are zero before and after.
    """
    half = len(touched) // 2
    rates, smoothing = load(settings, 0, 16), load(settings, 16, 16)
    for plane in range(start - 1, stop + 1):
        own = (plane & 1) * half
        if plane < stop:
            bases = own - first_rows[plane], half - own - first_rows[plane + 1]
            for chunk in range(len(starts)):
                span = starts[chunk, plane], starts[chunk, plane + 1]
                _scatter(model[0], records, span, plane, bases, sums, touched)
        count, first = 0, first_rows[plane]
        for block in range(0, first_rows[plane + 1] - first, 64):
            live = bits(load(touched, own + block, 64) != 0)
            store(touched, own + block, splat(np.uint8(0), 64))
            while live:
                queue[unsigned(count)] = block + lowest_bit(live)
                count, live = count + 1, live & (live - 1)
        for at in range(count):
            slot = signed(queue[at])
            if start <= plane < stop:
                _prepare(
                    model,
                    first + queue[min(at + 16, count - 1)],
                    first + queue[min(at + 8, count - 1)],
                )
                _descend(model, first + slot, load(sums, 16 * (own + slot), 16), rates, smoothing)
            store(sums, 16 * (own + slot), splat(f32(0), 16))


@kernel
def link_neighbours(rows: Any, nodes: Any, first: int, neighbours: Any) -> None:
    """The rows of the six nodes around each of those from `first` on; its own for a missing one."""
    for at in range(len(neighbours)):
        node, side = signed(nodes[first + at]), 0
        for stride in (1, rows.shape[2], rows.shape[1] * rows.shape[2]):
            neighbours[at, side] = rows.flat[node - stride] or first + at
            neighbours[at, side + 1] = rows.flat[node + stride] or first + at
            side += 2


@kernel
def resample(
    rows: Any, values: Any, ticks: Any, nodes: Any, shape: Any, clear: float, made: Any
) -> None:
    """Interpolate `values` at the `nodes` of a grid of another `shape`.

    `ticks` gives the old grid's coordinate at each z, y and x of the new. A corner that is not
    stored has the log density `clear`, and no say in the colour.
    """
    is_density = lane_numbers(16) == 3
    for at in range(len(nodes)):
        rest, column = divmod(np.uint32(nodes[at]), np.uint32(shape[2]))
        plane, line = divmod(rest, np.uint32(shape[1]))
        z, y, x = ticks[0, plane], ticks[1, line], ticks[2, column]
        sums, present = splat(f32(0), 16), f32(0)
        for corner in range(8):
            k, j, i = int(z) + (corner >> 2), int(y) + (corner >> 1 & 1), int(x) + (corner & 1)
            row = signed(rows[k, j, i])
            if row:
                share = f32((1 - abs(z - k)) * (1 - abs(y - j)) * (1 - abs(x - i)))
                sums, present = sums + load(values, 16 * row, 16) * share, present + share
        store(
            made,
            16 * at,
            where(is_density, sums + (1 - present) * clear, sums / max(present, 1e-6)),
        )
