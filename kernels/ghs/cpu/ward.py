"""Ward's criterion: how much merging two regions adds to the sum of squared errors.

A region's row of sums is its area, then its area times each channel's mean.
"""

import numpy as np

from ...runtime.jit import helper, unsigned
from ..spec import FAR_LARGER
from .contraction import ContractedGraph


@helper
def ward_cost(graph: ContractedGraph, edge: int) -> float:
    sums = graph.region_sums
    one = unsigned(graph.firsts[unsigned(graph.edges[edge, 0])])
    other = unsigned(graph.firsts[unsigned(graph.edges[edge, 1])])
    area, other_area, squares = sums[one, 0], sums[other, 0], 0.0
    for column in range(1, sums.shape[1]):
        gap = sums[one, unsigned(column)] * other_area - sums[other, unsigned(column)] * area
        squares += gap * gap
    return squares / (area * other_area * (area + other_area))


@helper
def is_mutual(graph: ContractedGraph, least: np.ndarray, edge: int, weight: float) -> bool:
    """Whether an edge is the best fit of both its ends, whose lightest edges weigh `least`.

    A region's best fit also counts if it is far larger, since the merge then hardly changes it.
    Otherwise a ground would take in its specks one a round.
    """
    one, other = unsigned(graph.edges[unsigned(edge), 0]), unsigned(graph.edges[unsigned(edge), 1])
    area = graph.region_sums[unsigned(graph.firsts[one]), 0]
    other_area = graph.region_sums[unsigned(graph.firsts[other]), 0]
    for_one = (weight <= least[one]) | (area >= FAR_LARGER * other_area)
    return for_one & ((weight <= least[other]) | (other_area >= FAR_LARGER * area))


@helper
def keep_mutual(graph: ContractedGraph, least: np.ndarray, weights: np.ndarray) -> None:
    """Make infinite every weight but those of mutual best fits."""
    edges = graph.edges
    for region in range(graph.sizes[0]):
        least[region] = np.inf
    for edge in range(graph.sizes[1]):
        one, other, weight = unsigned(edges[edge, 0]), unsigned(edges[edge, 1]), weights[edge]
        least[one], least[other] = min(least[one], weight), min(least[other], weight)
    for edge in range(graph.sizes[1]):
        weights[edge] = weights[edge] if is_mutual(graph, least, edge, weights[edge]) else np.inf
