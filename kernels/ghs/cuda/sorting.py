"""Sorting inside a kernel."""

from numba import cuda

from ....core.typing import DeviceArray
from ...runtime.launch import helper, lane_items


@helper
def sort_in_block(keys: DeviceArray, items: DeviceArray, count: int) -> None:
    """Sort `count` (key, item) pairs. Every thread of the block calls this, after a barrier.

    It is the bitonic network in which every comparison puts the lesser first. So the pairs that
    would pad `count` to a power of two never move, and need not exist.
    """
    half = 1
    while half < count:
        stride = half
        while stride > 0:
            for pair in lane_items((count + stride) >> 1):
                first = 2 * pair - (pair & (stride - 1))
                second = first ^ (2 * half - 1) if stride == half else first + stride
                if second < count:
                    key, other = keys[first], keys[second]
                    if key > other or (key == other and items[first] > items[second]):
                        keys[first], keys[second] = other, key
                        items[first], items[second] = items[second], items[first]
            cuda.syncthreads()
            stride >>= 1
        half *= 2
