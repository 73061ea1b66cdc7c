"""The direction in which each pixel drains: to its lowest neighbor, or across its plateau.

On a plateau it is toward the nearest outlet, which is a pixel of the plateau that has a lower
neighbor or a marker. A breadth-first search finds those, one distance at a time.
"""

from typing import Any, NamedTuple

import numpy as np

from ....core.threads import check_stop
from ...runtime.jit import helper, kernel, signed, unsigned
from ...runtime.pool import map_ranges
from ...simd.vectors import bits, first_lanes, lane_numbers, load_clipped, store_first, where
from ..spec import DIRECTIONS, FLAT, OUTSIDE

_LANES = 32
REACHED = 16  # added to the direction of a plateau's pixel, until its neighbors have been visited
_PIXELS_PER_CALL = 1 << 20


class Inlets(NamedTuple):
    """Pixels of plateaus, and their distances from an outlet."""

    pixels: np.ndarray
    distances: np.ndarray


NO_INLETS = Inlets(np.empty(0, np.int32), np.empty(0, np.int32))


@helper
def _step_of(direction: int, height: int, width: int) -> int:
    stride = 1 if direction < 2 else width if direction < 4 else height * width
    return stride if direction % 2 else -stride


@helper
def _has_neighbor(direction: int, shape: tuple[int, ...], z: int, y: int, x: int) -> bool:
    along = x if direction < 2 else y if direction < 4 else z
    size = shape[2] if direction < 2 else shape[1] if direction < 4 else shape[0]
    return along < size - 1 if direction % 2 else along > 0


@helper
def _before_first(array: np.ndarray, scratch: np.ndarray) -> Any:
    """The lanes from one before the array's start."""
    store_first(scratch, 1, load_clipped(array, 0, _LANES), _LANES - 1)
    return load_clipped(scratch, 0, _LANES)


@kernel
def _descend(
    heights: np.ndarray,
    flow: np.ndarray,
    out: np.ndarray,
    scratch: tuple[np.ndarray, np.ndarray],
    on_plateaus: bool,
    start: int,
    stop: int,
) -> bool:
    """Point some rows' flat pixels at their lowest neighbors; or else at an outlet beside them.

    Returns whether their heights are finite.
    """
    shape = heights.shape
    _, height, width = shape
    not_finite = 0
    for row in range(start, stop):
        z, y = divmod(row, height)
        for x in range(0, width, _LANES):
            pixel = row * width + x
            own = load_clipped(heights, pixel, _LANES)
            result = load_clipped(flow, pixel, _LANES)
            in_row = first_lanes(width - x, _LANES)
            not_finite |= bits((own - own != 0) & (result != OUTSIDE) & in_row)
            is_flat = (result == FLAT) & in_row
            if not bits(is_flat):
                store_first(out, pixel, result, width - x)
                continue
            lowest = own
            for direction in range(DIRECTIONS):
                is_open = is_flat
                if direction == 0:
                    is_open = is_open & (lane_numbers(_LANES) > -x)
                elif direction == 1:
                    is_open = is_open & first_lanes(width - x - 1, _LANES)
                elif not _has_neighbor(direction, shape, z, y, x):
                    continue
                at = pixel + _step_of(direction, height, width)
                if at >= 0:
                    other = load_clipped(heights, at, _LANES)
                    its_flow = load_clipped(flow, at, _LANES)
                else:
                    other = _before_first(heights, scratch[0])
                    its_flow = _before_first(flow, scratch[1])
                is_open = is_open & (its_flow != OUTSIDE)
                if on_plateaus:
                    is_outlet = is_open & (other == own) & (its_flow != FLAT) & (result == FLAT)
                    result = where(is_outlet, direction + REACHED, result)
                else:
                    is_lower = is_open & (other < lowest)
                    lowest = where(is_lower, other, lowest)
                    result = where(is_lower, direction, result)
            store_first(out, pixel, result, width - x)
    return not_finite == 0


def descend(
    heights: np.ndarray, flow: np.ndarray, out: np.ndarray, on_plateaus: bool, workers: int
) -> bool:
    """One pass of `_descend` over read-only (depth, height, width) heights."""

    def task(start: int, stop: int) -> bool:
        scratch = np.zeros(_LANES, heights.dtype), np.zeros(_LANES, np.uint8)
        return _descend(heights, flow, out, scratch, on_plateaus, start, stop)

    return all(map_ranges(task, len(heights) * heights.shape[1], 0.5 * heights.size, workers))


@helper
def _visit(
    flow: np.ndarray, shape: tuple[int, ...], pixel: int, queue: np.ndarray, end: int
) -> int:
    """Point a pixel's flat neighbors at it, and queue them. Returns the queue's new end.

    Two flat neighbors are equally high, since neither is lower than the other.
    """
    _, height, width = shape
    row = np.uint32(pixel) // np.uint32(width)
    z = np.uint32(row) // np.uint32(height)
    y = signed(row) - signed(z) * height
    x = pixel - signed(row) * width
    for direction in range(DIRECTIONS):
        if _has_neighbor(direction, shape, signed(z), y, x):
            other = unsigned(pixel + _step_of(direction, height, width))
            back = REACHED + (direction ^ 1)
            if flow[other] == FLAT:
                flow[other] = back
                queue[unsigned(end)] = other
                end += 1
            elif flow[other] > back:
                flow[other] = back
    return end


@kernel
def _search(
    flow: np.ndarray,
    shape: tuple[int, ...],
    inlets: Inlets,
    distances: np.ndarray,
    queue: np.ndarray,
    state: np.ndarray,
) -> bool:
    """Visit whole distances, until a call's share is done. Returns whether any are left."""
    head, end, inlet, distance = state[0], state[1], state[2], state[3]
    pause = head + _PIXELS_PER_CALL
    while head < pause and (head < end or inlet < len(inlets.pixels)):
        if head == end:
            distance = inlets.distances[inlet]
        last = end
        for at in range(head, last):
            flow[unsigned(queue[at])] -= REACHED
            if len(distances):
                distances[unsigned(queue[at])] = distance
        for at in range(head, last):
            end = _visit(flow, shape, signed(queue[at]), queue, end)
        while inlet < len(inlets.pixels) and inlets.distances[inlet] == distance:
            end = _visit(flow, shape, signed(inlets.pixels[inlet]), queue, end)
            inlet += 1
        head = last
        distance += 1
    state[0], state[1], state[2], state[3] = head, end, inlet, distance
    return head < end or inlet < len(inlets.pixels)


def drain_plateaus(
    flow: np.ndarray, inlets: Inlets = NO_INLETS, distances: np.ndarray = NO_INLETS.distances
) -> None:
    """Finish the flow after both passes of `descend`, and write any `distances` on plateaus.

    `inlets` are pixels beyond a tile's edge, sorted by their distances.
    """
    flat = flow.reshape(-1)
    reached = np.flatnonzero(flat >= REACHED)
    queue = np.empty(len(reached) + np.count_nonzero(flat == FLAT), np.int32)
    queue[: len(reached)] = reached
    state = np.array([0, len(reached), 0, 1])
    while _search(flat, flow.shape, inlets, distances.reshape(-1), queue, state):
        check_stop()
