"""Ward's criterion: how much merging two regions adds to the sum of squared errors.

A region's row of sums is its area, then its area times each channel's mean.
"""

import numpy as np

from ...runtime.jit import helper, signed, unsigned
from .contraction import ContractedGraph


@helper
def _square(one: np.ndarray, other: np.ndarray, column: int) -> float:
    gap = one[unsigned(column)] * other[0] - other[unsigned(column)] * one[0]
    return gap * gap


@helper
def ward_cost(sums: np.ndarray, region: int, other: int) -> float:
    one, two = sums[unsigned(region)], sums[unsigned(other)]
    area, other_area, squares = one[0], two[0], 0.0
    if len(one) == 4:  # a color image
        squares = _square(one, two, signed(1)) + _square(one, two, signed(2))
        squares += _square(one, two, signed(3))
    else:
        for column in range(1, len(one)):
            squares += _square(one, two, column)
    return squares / (area * other_area * (area + other_area))


@helper
def cost_of_edge(graph: ContractedGraph, edge: int) -> float:
    sums, ends = graph.region_sums, graph.edges[unsigned(edge)]
    one, other = graph.firsts[unsigned(ends[0])], graph.firsts[unsigned(ends[1])]
    return ward_cost(sums, one, other)
