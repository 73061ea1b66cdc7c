"""SLIC's final assignment for images of a few channels, straight from their planes.

A row of cells is cut into strips of one vector's width. Each lane has the candidates of the cell
that it lies in, so no pixel is copied and no lane is idle. The distances are those of `nearest`.
"""

from typing import Any

import numpy as np

from ...image.cpu.planes import MARGIN, Planes, line_start
from ...image.spec import OUTSIDE
from ...runtime.jit import helper, kernel, signed, unsigned
from ...simd.elementary import add_square
from ...simd.registers import LINE_BYTES, REGISTER_LANES, first_aligned, store_blend, store_up_to
from ...simd.vectors import (
    convert,
    lane_numbers,
    load,
    minimum,
    prefetch,
    reinterpret,
    rounded_product,
    splat,
    where,
)
from .nearest import Clusters

MAX_CHANNELS = 4
_LANES = REGISTER_LANES
_LABELS_AHEAD = 32
_MAX_ROWS = 40  # the lines of a strip stay in the first-level cache for the next one


@helper
def _add_candidates(
    clusters: Clusters, cell: int, first_lane: int, features: int, table: np.ndarray
) -> None:
    """Give the lanes from `first_lane` on the cell's candidates: a number, then the features."""
    chosen, at = lane_numbers(_LANES) >= first_lane, 0
    for slot in range(clusters.neighbors.shape[1]):
        candidate = clusters.neighbors[unsigned(cell), unsigned(slot)]
        number = reinterpret(splat(candidate, _LANES), np.float32)
        store_blend(table, at, where(chosen, number, load(table, at, _LANES)))
        for feature in range(features):
            value = clusters.centers[unsigned(max(candidate, 0)), unsigned(feature)]
            value = np.float32(np.inf) if (candidate < 0) & (feature == 0) else value
            at += _LANES
            store_blend(table, at, where(chosen, value, load(table, at, _LANES)))
        at += _LANES


@helper
def _distances(
    planes: Planes, source: int, place: tuple[Any, Any, Any], table: np.ndarray, at: int, form: Any
) -> Any:
    """From a vector of pixels to the candidates whose features start at `table[at]`."""
    channels, axes = form
    gap = convert(load(planes.values, source, _LANES), np.float32) - load(table, at, _LANES)
    sums = rounded_product(gap, gap)
    for _ in range(1, len(channels)):
        source, at = source + planes.width + 1, at + _LANES
        gap = convert(load(planes.values, source, _LANES), np.float32) - load(table, at, _LANES)
        sums = add_square(sums, gap)
    across = place[0] - load(table, at + _LANES, _LANES)
    down = place[1] - load(table, at + 2 * _LANES, _LANES)
    sums = add_square(add_square(sums, across), down)
    if len(axes) > 2:
        gap = place[2] - load(table, at + 3 * _LANES, _LANES)
        sums = add_square(sums, gap)
    return sums


@kernel
def _label_strips(
    planes: Planes,
    origin: tuple[int, ...],
    boxes: np.ndarray,
    scales: tuple[float, float, float],
    clusters: Clusters,
    form: tuple[tuple[int, ...], tuple[int, ...]],
    labels: np.ndarray,
    table: np.ndarray,
    start: int,
    stop: int,
) -> None:
    """The lengths of the tuples in `form` are the channels and the axes, as constants."""
    features, values = len(form[0]) + len(form[1]), planes.values
    slot_size, row_size = (features + 1) * _LANES, len(form[0]) * (planes.width + 1)
    table = table[first_aligned(table) :][: clusters.neighbors.shape[1] * slot_size]
    while start < stop:
        front, back = signed(boxes[start, 0, 0]), signed(boxes[start, 0, 1])
        first_row, end_row = signed(boxes[start, 1, 0]), signed(boxes[start, 1, 1])
        left, right, end = signed(boxes[start, 2, 0]), signed(boxes[start, 2, 1]), start + 1
        while end < stop and (
            (boxes[end, 2, 0] == right)
            & (boxes[end, 1, 0] == first_row)
            & (boxes[end, 0, 0] == front)
        ):
            right, end = signed(boxes[end, 2, 1]), end + 1
        for top in range(first_row, end_row, _MAX_ROWS):
            bottom, cell = min(top + _MAX_ROWS, end_row), start
            for x in range(left, right, _LANES):
                # The lanes keep their candidates while the strips lie in one cell.
                cell -= (cell > start) and boxes[cell - 1, 2, 0] > x - _LANES
                while cell < end and boxes[cell, 2, 0] < x + _LANES:
                    _add_candidates(clusters, cell, boxes[cell, 2, 0] - x, features, table)
                    cell += 1
                across = convert(lane_numbers(_LANES) + (origin[2] + x), np.float32)
                across = rounded_product(across, scales[2])
                for z in range(front, back):
                    deep = np.float32(origin[0] + z) * np.float32(scales[0])
                    # Two rows share the loads of the table. An odd last row is done twice.
                    for y in range(top, bottom, 2):
                        step, row = signed(y + 1 < bottom), z * planes.height + y
                        upper = line_start(planes, row, signed(0)) + x
                        lower = upper + step * row_size
                        above = across, np.float32(origin[1] + y) * np.float32(scales[1]), deep
                        down = np.float32(origin[1] + y + step) * np.float32(scales[1])
                        least = least_below = splat(np.float32(np.inf), _LANES)
                        chosen = chosen_below = reinterpret(load(table, 0, _LANES), np.int32)
                        for at in range(_LANES, len(table), slot_size):
                            number = reinterpret(load(table, at - _LANES, _LANES), np.int32)
                            found = _distances(planes, upper, above, table, at, form)
                            chosen = where(found < least, number, chosen)
                            least = minimum(found, least)
                            found = _distances(planes, lower, (across, down, deep), table, at, form)
                            chosen_below = where(found < least_below, number, chosen_below)
                            least_below = minimum(found, least_below)
                        pixel = row * planes.width + x
                        chosen = where(load(values, upper, _LANES) != OUTSIDE, chosen, -1)
                        store_up_to(labels, pixel, chosen, right - x, _LANES)
                        chosen = where(load(values, lower, _LANES) != OUTSIDE, chosen_below, -1)
                        store_up_to(labels, pixel + step * planes.width, chosen, right - x, _LANES)
                        # A strip has too many lines for the processor to see the next one coming.
                        for line in range(upper, upper + row_size, planes.width + 1):
                            prefetch(values, line + MARGIN - 1)
                            prefetch(values, line + step * row_size + MARGIN - 1)
                        pixel = min(pixel + _LABELS_AHEAD, labels.size - 1 - step * planes.width)
                        prefetch(labels, pixel)
                        prefetch(labels, pixel + step * planes.width)
        start = end


def label_strips(
    planes: Planes,
    origin: tuple[int, ...],
    boxes: np.ndarray,
    scales: tuple[float, ...],
    clusters: Clusters,
    labels: np.ndarray,
    start: int,
    stop: int,
) -> None:
    """Label the pixels of some cells by the Euclidean distance. `planes` lies at `origin`."""
    form = (0,) * planes.channels, (0,) * (clusters.features - planes.channels)
    lines = clusters.neighbors.shape[1] * (clusters.features + 1) + 1
    table = np.empty(lines * LINE_BYTES // 4, np.float32)
    _label_strips(planes, origin, boxes, scales, clusters, form, labels, table, start, stop)
