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
    store_first,
    where,
)
from .nearest import ROW_LANES

_LANES = 16
_NO_LABEL = 2**32 - 1  # -1 as it is read here, without a sign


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


@helper
def _squares(values: np.ndarray, is_upper: Any, upper: int, lower: int) -> Any:
    return where(is_upper, load(values, upper, _LANES), load(values, lower, _LANES))


@helper
def _labels_at(labels: np.ndarray, is_upper: Any, upper: int, lower: int, exists: Any) -> Any:
    found = where(exists, _squares(labels, is_upper, upper, lower), -1)
    return reinterpret(found, np.uint32)


@helper
def _best_labels(
    own: Any, around: Any, models: RegionModels, colors: np.ndarray, channels: int
) -> Any:
    """`around` is the neighbors' labels, two for each axis, from x back to z."""
    best, lowest = own, splat(np.float32(np.inf), _LANES)
    waiting = own
    for other in around:
        waiting = minimum(waiting, other)
    label = least(waiting)
    while label != _NO_LABEL:
        cost = splat(models.offsets[label], _LANES)
        for channel in range(unsigned(channels)):
            gap = load(colors, channel * _LANES, _LANES) - models.means[label, channel]
            cost = add_square(cost, rounded_product(gap, models.scales[label, channel]))
        is_offered = own == label
        waiting = where(own > label, own, -1)
        for side in range(len(around)):
            is_alike = around[side] == label
            cost = where(is_alike, cost - models.rewards[2 - side // 2], cost)
            is_offered = is_offered | is_alike
            waiting = where(around[side] > label, minimum(waiting, around[side]), waiting)
        is_better = is_offered & (cost < lowest)
        best, lowest = where(is_better, label, best), where(is_better, cost, lowest)
        label = least(waiting)
    return best


@helper
def _visit_rows(
    planes: Planes,
    channels: int,
    labels: np.ndarray,
    models: RegionModels,
    colors: np.ndarray,
    z: int,
    y: int,
    parity: int,
) -> None:
    """Update one color's squares in the rows `y` and `y + 1`."""
    height, width = planes.height, planes.width
    row, has_lower = z * height + y, y + 1 < height
    is_upper = ((lane_numbers(_LANES) + (z + y + parity)) & 1) == 0
    is_lower = ((lane_numbers(_LANES) + (z + y + parity)) & 1) != 0
    # A step to a row that does not exist is 0, and its lanes are left out.
    up, down, further = width * (y > 0), width * has_lower, width * (y + 2 < height)
    front, back = height * width * (z > 0), height * width * (z + 1 < planes.depth)
    is_real = is_upper | first_lanes(down * _LANES, _LANES)
    has_above = is_lower | first_lanes(up * _LANES, _LANES)
    has_below = (is_upper & first_lanes(down * _LANES, _LANES)) | first_lanes(
        further * _LANES, _LANES
    )
    upper_line, lower_line = line_start(planes, row, 0), line_start(planes, row + has_lower, 0)
    for x in range(0, width, _LANES):
        upper = _LANES + row * width + x
        lower, columns = upper + down, lane_numbers(_LANES) + x
        given = _squares(labels, is_upper, upper, lower)
        inside = is_real & (columns < width) & (given >= 0)
        own = reinterpret(where(inside, given, -1), np.uint32)
        around = (
            _labels_at(labels, is_upper, upper - 1, lower - 1, inside & (columns > 0)),
            _labels_at(labels, is_upper, upper + 1, lower + 1, inside & (columns < width - 1)),
            _labels_at(labels, is_upper, upper - up, upper, inside & has_above),
            _labels_at(labels, is_upper, lower, lower + further, inside & has_below),
        )
        differs = (around[0] != own) | (around[1] != own) | (around[2] != own) | (around[3] != own)
        beyond = own, own
        if planes.depth > 1:
            has_front = inside & first_lanes(front * _LANES, _LANES)
            has_back = inside & first_lanes(back * _LANES, _LANES)
            beyond = (
                _labels_at(labels, is_upper, upper - front, lower - front, has_front),
                _labels_at(labels, is_upper, upper + back, lower + back, has_back),
            )
            differs = differs | (beyond[0] != own) | (beyond[1] != own)
        if not bits(differs):
            continue
        for channel in range(channels):
            at = channel * (width + 1) + x
            levels = _squares(planes.values, is_upper, upper_line + at, lower_line + at)
            store(colors, channel * _LANES, convert(levels, np.float32))
        if planes.depth > 1:
            best = _best_labels(own, around + beyond, models, colors, channels)
        else:
            best = _best_labels(own, around, models, colors, channels)
        chosen = reinterpret(best, np.int32)
        below = where(is_upper, load(labels, lower, _LANES), chosen)
        store_first(labels, upper, where(is_upper, chosen, load(labels, upper, _LANES)), width - x)
        store_first(labels, lower, below, (width - x) * has_lower)


@kernel
def _half_sweep(
    planes: Planes,
    labels: np.ndarray,
    models: RegionModels,
    parity: int,
    colors: np.ndarray,
    start: int,
    stop: int,
) -> None:
    """Visit some pairs of rows. `labels` is flat, with a vector of padding at each end."""
    pairs = (planes.height + 1) // 2
    for pair in range(start, stop):
        z, y = pair // pairs, pair % pairs * 2
        if planes.channels == 3:
            _visit_rows(planes, signed(3), labels, models, colors, z, y, parity)
        else:
            _visit_rows(planes, planes.channels, labels, models, colors, z, y, parity)


def move_boundaries(
    planes: Planes, labels: np.ndarray, models: RegionModels, parity: int, workers: int
) -> np.ndarray:
    """New labels, whose regions may be in pieces. `parity` is the first pixel's z + y + x."""
    padded = np.empty(labels.size + 2 * _LANES, np.int32)
    moved = padded[_LANES:-_LANES].reshape(labels.shape)
    moved[:] = labels

    def task(color: int, start: int, stop: int) -> None:
        scratch = aligned_zeros(planes.channels * _LANES, np.float32)
        _half_sweep(planes, padded, models, color, scratch, start, stop)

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
