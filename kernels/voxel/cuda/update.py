"""A sparse RMSprop step with total variation, on the rows that a batch touched.

A block lists the touched ones among its rows, and 16 threads take each. There are two kernels so
that every node sees its neighbors' old values.
"""

import math

from numba import cuda

from ....core.typing import DeviceArray
from ...runtime.launch import block_items, helper, i32, kernel, lane_indices, u32
from ..spec import COUNT_LANE, MAX_VALUE, MIN_GRADIENT, ONE_MINUS_BETA2, WEIGHT_LANE
from .cells import ONE, ZERO, clamp, f32

ROWS_A_BLOCK = 256
_LIST_SIZE = ROWS_A_BLOCK + 1  # and then their number
_MIN_SQUARE = f32(MIN_GRADIENT**2)


@helper
def _list_touched(touched: DeviceArray, part: int, found: DeviceArray, clears: bool) -> int:
    """List the touched rows of one part, and return their number. All threads must call it."""
    cuda.syncthreads()
    for _ in lane_indices(1):
        found[ROWS_A_BLOCK] = 0
    cuda.syncthreads()
    for item in lane_indices(min(ROWS_A_BLOCK, len(touched) - part * ROWS_A_BLOCK)):
        row = u32(part * ROWS_A_BLOCK + item)
        if touched[row]:
            found[cuda.atomic.add(found, ROWS_A_BLOCK, i32(1))] = row
            if clears:
                touched[row] = 0
    cuda.syncthreads()
    return found[ROWS_A_BLOCK]


@kernel
def update_moments(
    sums: DeviceArray,
    touched: DeviceArray,
    moments: DeviceArray,
    values: DeviceArray,
    neighbors: DeviceArray,
    settings: DeviceArray,
) -> None:
    """Add the Huber total variation to the gradients, and those to the moments."""
    found = cuda.shared.array(_LIST_SIZE, i32)
    for part in block_items((len(touched) + ROWS_A_BLOCK - 1) // ROWS_A_BLOCK):
        for item in lane_indices(16 * _list_touched(touched, part, found, False)):
            row, lane, variation = u32(found[item >> 4]), item & 15, ZERO
            for side in range(6):
                difference = values[row, lane] - values[u32(neighbors[row, side]), lane]
                variation += clamp(difference, -ONE, ONE)
            gradient = sums[row, lane] + variation * settings[1, lane]
            sums[row, lane] = gradient
            if lane & 7 == WEIGHT_LANE:
                moments[row, lane] += gradient
            else:
                square = ONE if lane == COUNT_LANE else gradient * gradient + _MIN_SQUARE
                moments[row, lane] += (square - moments[row, lane]) * f32(ONE_MINUS_BETA2)


@kernel
def update_values(
    sums: DeviceArray,
    touched: DeviceArray,
    moments: DeviceArray,
    values: DeviceArray,
    settings: DeviceArray,
) -> None:
    """Take the bias-corrected step, and clear the gradients and the marks."""
    found = cuda.shared.array(_LIST_SIZE, i32)
    for part in block_items((len(touched) + ROWS_A_BLOCK - 1) // ROWS_A_BLOCK):
        for item in lane_indices(16 * _list_touched(touched, part, found, True)):
            row, lane = u32(found[item >> 4]), item & 15
            ratio = moments[row, COUNT_LANE] / max(moments[row, lane], f32(1e-20))
            change = settings[0, lane] * sums[row, lane] * f32(math.sqrt(ratio))
            values[row, lane] = clamp(values[row, lane] - change, f32(-MAX_VALUE), f32(MAX_VALUE))
            sums[row, lane] = ZERO
