"""The watershed's basins on a GPU: a union-find joins each pixel to the one that it drains to."""

from typing import Any

import numpy as np

from ....core.arrays import namespace
from ....core.typing import DeviceArray
from ...labels.cuda.union_find import find_roots, unite
from ...runtime.launch import divide32, helper, i32, kernel, launch_indices, thread_indices
from ..spec import DIRECTIONS, FLAT, NOT_FINITE, OUTSIDE, initial_flow, sink_numbers

_STEPS_PER_CHECK = 4  # across a plateau, before the host waits to see whether any are left


@helper
def _neighbor(shape: tuple[int, ...], pixel: int, direction: int) -> Any:
    """The next pixel in a direction, or -1 at the image's edge."""
    depth, height, width = shape
    row, along = divide32(pixel, width)
    size, stride = i32(width), i32(1)
    if direction >= 2:
        z, y = divide32(row, height)
        along = y if direction < 4 else z
        size = i32(height if direction < 4 else depth)
        stride = i32(width if direction < 4 else height * width)
    if direction % 2:
        return i32(pixel + stride if along < size - 1 else -1)
    return i32(pixel - stride if along > 0 else -1)


@kernel
def _descend(
    heights: DeviceArray,
    flow: DeviceArray,
    out: DeviceArray,
    depth: int,
    height: int,
    width: int,
    on_plateaus: int,
) -> None:
    """Point each flat pixel at its lowest neighbor; or else at an equal one that is not flat."""
    for pixel in thread_indices(len(flow)):
        result, lowest = flow[pixel], heights[pixel]
        for direction in range(DIRECTIONS if result == FLAT else 0):
            other = _neighbor((depth, height, width), pixel, direction)
            if other < 0 or flow[other] == OUTSIDE:
                continue
            if not on_plateaus and heights[other] < lowest:
                result, lowest = np.uint8(direction), heights[other]
            elif on_plateaus and heights[other] == lowest and flow[other] != FLAT:
                result = np.uint8(direction)
                break
        out[pixel] = result


@kernel
def _join(
    flow: DeviceArray, sinks: DeviceArray, parents: DeviceArray, depth: int, height: int, width: int
) -> None:
    for pixel in thread_indices(len(flow)):
        for direction in range(DIRECTIONS):
            other = _neighbor((depth, height, width), pixel, direction)
            is_one_sink = 0 <= other < pixel and sinks[pixel] >= 0 and sinks[other] == sinks[pixel]
            if is_one_sink or flow[pixel] == direction:
                unite(parents, pixel, other)


def find_basins(
    heights: DeviceArray, inside: DeviceArray | None, markers: DeviceArray | None, name: str
) -> tuple[DeviceArray, DeviceArray]:
    """The basins of the minima and the markers in raster order, and each one's marker or 0.

    `heights` is (depth, height, width), and errors call it `name`.
    """
    xp, shape, count = namespace(heights), heights.shape, heights.size
    spare = initial_flow(xp, shape, inside, markers).reshape(-1)
    values, flow = heights.reshape(-1), xp.empty(count, np.uint8)
    is_inside = spare != OUTSIDE
    if (is_inside & ~xp.isfinite(values)).any():
        raise ValueError(f"{name} {NOT_FINITE}")
    launch_indices(_descend, count, values, spare, flow, *shape, 0)
    while True:
        for _ in range(_STEPS_PER_CHECK):
            launch_indices(_descend, count, values, flow, spare, *shape, 1)
            flow, spare = spare, flow
        if (flow == spare).all():
            break

    sinks = sink_numbers(xp, flow, None if markers is None else markers.reshape(-1))
    sinks = sinks.astype(np.int32, copy=False)
    parents = xp.arange(count, dtype=np.int32)
    launch_indices(_join, count, flow, sinks, parents, *shape)
    roots, is_root = find_roots(parents)
    numbers = (is_root & is_inside).cumsum(dtype=np.int32)
    labels = xp.where(is_inside, numbers.take(roots) - 1, np.int32(-1))
    marks = xp.zeros(int(numbers[-1]), np.int32)
    marks[labels[sinks > 0]] = sinks[sinks > 0]
    return labels.reshape(shape), marks
