"""Moves the boundaries between regions: iterated conditional modes, with a Potts prior.

A pixel takes the label, its own or a face neighbor's, whose Gaussian explains its color best after
a reward for each neighbor that has that label. A tie goes to the lowest label. A sweep visits the
black squares of a checkerboard and then the white ones. No two squares of a color are neighbors,
so their order does not matter, and a change travels one pixel in each half of a sweep.

A vector holds one color's squares in a block of two rows. Blocks with no boundary are skipped.
"""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ...image.cpu.planes import Planes, line_start
from ...runtime.jit import aligned_zeros, helper, kernel, signed, unsigned
from ...runtime.pool import map_ranges
from ...simd.elementary import add_square
from ...simd.registers import MAX_LANES, REGISTER_LANES, store_blend, store_up_to
from ...simd.vectors import (
    bits,
    convert,
    first_lanes,
    lane_numbers,
    least,
    load,
    minimum,
    reinterpret,
    rounded_product,
    splat,
    store,
    where,
)
from .nearest import ROW_LANES

_LANES = REGISTER_LANES
_STRIP = 32  # blocks, whose scratch stays in the nearest cache
# A block's rows of labels: those of the neighbors along x, y and z, and then these two.
_OWN, _BEST, _ROWS = 6, 7, 8


class RegionModels(NamedTuple):
    """What a sweep knows of the regions. Its arrays are float32, with a row for each region."""

    means: np.ndarray  # (regions, channels)
    scales: np.ndarray  # a color's squared distance from the mean, in these units, is its cost
    offsets: np.ndarray  # (regions,): the cost of the mean itself
    rewards: tuple[float, float, float]  # for a like neighbor along z, y and x
    sweeps: int

    def take(self, regions: np.ndarray) -> "RegionModels":
        return self._replace(
            means=self.means[regions], scales=self.scales[regions], offsets=self.offsets[regions]
        )


class _Blocks(NamedTuple):
    """A thread's scratch, for the blocks of one strip."""

    labels: np.ndarray  # (blocks, rows, lanes) uint32, with the rows named above
    colors: np.ndarray  # (blocks, channels, lanes)
    costs: np.ndarray  # (blocks, lanes): of the best labels so far
    waiting: np.ndarray  # the blocks that have a label yet to try
    next_labels: np.ndarray  # and the lowest such label of each


class _Strip(NamedTuple):
    """One color's squares in the rows `y` and `y + 1`, from one column to another."""

    z: int
    y: int
    left: int
    right: int
    is_upper: Any  # for each lane, whether its square is in the first row
    is_lower: Any


@helper
def _squares(values: np.ndarray, strip: _Strip, upper: int, lower: int) -> Any:
    return where(strip.is_upper, load(values, upper, _LANES), load(values, lower, _LANES))


@helper
def _all_if(condition: bool) -> Any:
    return first_lanes(_LANES * condition, _LANES)


@helper
def _load_blocks(
    planes: Planes, channels: int, sides: int, labels: np.ndarray, strip: _Strip, blocks: _Blocks
) -> int:
    """Copy the blocks to the scratch. Lists those that have a boundary, and returns their count."""
    (z, y, left, right, is_upper, is_lower), height, width = strip, planes.height, planes.width
    # A step to a row that does not exist is 0, and its lanes are left out.
    up, down, further = width * (y > 0), width * (y + 1 < height), width * (y + 2 < height)
    front, back = height * width * (z > 0), height * width * (z + 1 < planes.depth)
    is_real = is_upper | _all_if(down > 0)
    has_above = is_lower | _all_if(up > 0)
    has_below = (is_upper & _all_if(down > 0)) | _all_if(further > 0)
    row, count = z * height + y, 0
    upper_line, lower_line = line_start(planes, row, 0), line_start(planes, row + (down > 0), 0)
    for x in range(left, right, _LANES):
        block, columns = (x - left) // _LANES, lane_numbers(_LANES) + x
        upper = MAX_LANES + row * width + x
        lower = upper + down
        own = where(is_real & (columns < width), _squares(labels, strip, upper, lower), -1)
        around = (
            where(columns > 0, _squares(labels, strip, upper - 1, lower - 1), -1),
            where(columns < width - 1, _squares(labels, strip, upper + 1, lower + 1), -1),
            where(has_above, _squares(labels, strip, upper - up, upper), -1),
            where(has_below, _squares(labels, strip, lower, lower + further), -1),
            where(_all_if(front > 0), _squares(labels, strip, upper - front, lower - front), -1),
            where(_all_if(back > 0), _squares(labels, strip, upper + back, lower + back), -1),
        )
        first, lowest = block * _ROWS * _LANES, reinterpret(own, np.uint32)
        store(blocks.labels, first + _BEST * _LANES, lowest)
        store(blocks.labels, first + _OWN * _LANES, lowest)
        differs = _all_if(False)
        for side in range(sides):
            other = where(own >= 0, around[side], -1)
            differs = differs | (other != own)
            store(blocks.labels, first + side * _LANES, reinterpret(other, np.uint32))
            lowest = minimum(lowest, reinterpret(other, np.uint32))
        for channel in range(channels):
            at = channel * (width + 1) + x
            levels = _squares(planes.values, strip, upper_line + at, lower_line + at)
            store(blocks.colors, (block * channels + channel) * _LANES, convert(levels, np.float32))
        store(blocks.costs, block * _LANES, splat(np.float32(np.inf), _LANES))
        blocks.waiting[unsigned(count)], blocks.next_labels[unsigned(count)] = block, least(lowest)
        count += bits(differs) != 0
    return count


@helper
def _try_label(
    channels: int, sides: int, models: RegionModels, blocks: _Blocks, block: int, label: int
) -> int:
    """Offer a label to a block's pixels. Returns the next higher there, or a negative number."""
    cost, first = splat(models.offsets[unsigned(label)], _LANES), block * _ROWS * _LANES
    for channel in range(channels):
        place = unsigned(label), unsigned(channel)
        color = load(blocks.colors, (block * channels + channel) * _LANES, _LANES)
        cost = add_square(cost, rounded_product(color - models.means[place], models.scales[place]))
    own = load(blocks.labels, first + _OWN * _LANES, _LANES)
    # Without a sign, the gap to a lower label wraps around, and is greater than to any higher one.
    is_offered, gaps = own == label, own - (label + 1)
    for side in range(sides):
        other = load(blocks.labels, first + side * _LANES, _LANES)
        cost = where(other == label, cost - models.rewards[2 - side // 2], cost)
        is_offered = is_offered | (other == label)
        gaps = minimum(gaps, other - (label + 1))
    lowest = load(blocks.costs, block * _LANES, _LANES)
    best = load(blocks.labels, first + _BEST * _LANES, _LANES)
    is_better = is_offered & (cost < lowest)
    store_blend(blocks.costs, block * _LANES, where(is_better, cost, lowest))
    store_blend(blocks.labels, first + _BEST * _LANES, where(is_better, label, best))
    gap = signed(np.int32(least(gaps)))
    return label + 1 + gap if gap >= 0 else gap


@helper
def _store_blocks(planes: Planes, labels: np.ndarray, strip: _Strip, blocks: _Blocks) -> None:
    width, has_lower = planes.width, strip.y + 1 < planes.height
    for x in range(strip.left, strip.right, _LANES):
        first = (x - strip.left) * _ROWS
        best = reinterpret(load(blocks.labels, first + _BEST * _LANES, _LANES), np.int32)
        at = MAX_LANES + (strip.z * planes.height + strip.y) * width + x
        upper = where(strip.is_upper, best, load(labels, at, _LANES))
        store_up_to(labels, at, upper, width - x, _LANES)
        if has_lower:
            at += width
            lower = where(strip.is_upper, load(labels, at, _LANES), best)
            store_up_to(labels, at, lower, width - x, _LANES)


@helper
def _visit_strip(
    planes: Planes,
    channels: int,
    sides: int,
    labels: np.ndarray,
    models: RegionModels,
    strip: _Strip,
    blocks: _Blocks,
) -> None:
    """The blocks take turns to try a label. So no step waits for the last, or has a branch."""
    count = _load_blocks(planes, channels, sides, labels, strip, blocks)
    while count:
        kept = 0
        for turn in range(unsigned(count)):
            block, label = signed(blocks.waiting[turn]), signed(blocks.next_labels[turn])
            label = _try_label(channels, sides, models, blocks, block, label)
            blocks.waiting[unsigned(kept)], blocks.next_labels[unsigned(kept)] = block, label
            kept += label >= 0
        count = kept
    _store_blocks(planes, labels, strip, blocks)


@kernel
def _half_sweep(
    planes: Planes,
    labels: np.ndarray,
    models: RegionModels,
    parity: int,
    blocks: _Blocks,
    start: int,
    stop: int,
) -> None:
    """Visit some pairs of rows. `labels` is flat, with `MAX_LANES` of padding at each end."""
    pairs, sides = (planes.height + 1) // 2, 6 if planes.depth > 1 else 4
    for pair in range(start, stop):
        z, y = pair // pairs, pair % pairs * 2
        rows = (lane_numbers(_LANES) + (z + y + parity)) & 1
        for left in range(0, planes.width, _STRIP * _LANES):
            right = min(left + _STRIP * _LANES, planes.width)
            strip = _Strip(z, y, left, right, rows == 0, rows == 1)
            if planes.channels == 3 and sides == 4:
                _visit_strip(planes, signed(3), signed(4), labels, models, strip, blocks)
            else:
                _visit_strip(planes, planes.channels, sides, labels, models, strip, blocks)


def _empty_blocks(channels: int) -> _Blocks:
    lines = aligned_zeros(_STRIP * (_ROWS + 1 + channels) * MAX_LANES, np.float32)
    labels, costs = _STRIP * _ROWS * MAX_LANES, _STRIP * (_ROWS + 1) * MAX_LANES
    waiting, next_labels = np.empty((2, _STRIP), np.int32)
    return _Blocks(
        lines[:labels].view(np.uint32), lines[costs:], lines[labels:costs], waiting, next_labels
    )


def move_boundaries(
    planes: Planes, labels: np.ndarray, models: RegionModels, parity: int, workers: int
) -> np.ndarray:
    """New labels, whose regions may be in pieces. `parity` is the first pixel's z + y + x."""
    padded = np.empty(labels.size + 2 * MAX_LANES, np.int32)
    moved = padded[MAX_LANES:-MAX_LANES].reshape(labels.shape)
    moved[:] = labels

    def task(color: int, start: int, stop: int) -> None:
        _half_sweep(planes, padded, models, color, _empty_blocks(planes.channels), start, stop)

    pairs = planes.depth * ((planes.height + 1) // 2)
    work = labels.size * (0.6 + 0.1 * planes.channels)
    for half in range(2 * models.sweeps):
        map_ranges(partial(task, parity + half), pairs, work, workers)
    return moved


def centers_of(models: RegionModels) -> np.ndarray:
    """The means as the centers by which `enforce_connectivity` joins a piece to a neighbor."""
    count, channels = models.means.shape
    centers = np.zeros((count, -(-channels // ROW_LANES) * ROW_LANES), np.float32)
    centers[:, :channels] = models.means
    return centers
