"""A merge sort for kernels, which cannot call NumPy's."""

import numpy as np

from ...runtime.jit import helper, unsigned


@helper
def sort_pairs(rows: np.ndarray, spare: np.ndarray) -> None:
    """Sort (N, 2) integers by their first column, and then by their second."""
    count, width, is_in_spare = len(rows), 1, False
    while width < count or is_in_spare:
        for start in range(0, count, 2 * width):
            middle, stop = min(start + width, count), min(start + 2 * width, count)
            one, other = start, middle
            for to in range(start, stop):
                left, right = (
                    rows[unsigned(min(one, stop - 1))],
                    rows[unsigned(min(other, stop - 1))],
                )
                precedes = (left[0] < right[0]) | ((left[0] == right[0]) & (left[1] < right[1]))
                takes_one = (one < middle) & ((other == stop) | precedes)
                taken = rows[unsigned(other + ((one - other) & -takes_one))]
                spare[unsigned(to), 0], spare[unsigned(to), 1] = taken[0], taken[1]
                one, other = one + takes_one, other + 1 - takes_one
        rows, spare, width, is_in_spare = spare, rows, 2 * width, not is_in_spare
