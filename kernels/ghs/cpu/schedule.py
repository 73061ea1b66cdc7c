"""Which of a round's candidate edges merge, and the heap that orders them."""

from typing import NamedTuple

import numpy as np

from ...runtime.jit import helper, signed, unsigned


class Merges(NamedTuple):
    """The schedule, as `merge_all` takes it, and room for the result."""

    share: float
    steps: np.ndarray
    pairs: np.ndarray
    weights: np.ndarray


@helper
def first_threshold(merges: Merges, threshold: float, lightest: float) -> float:
    """The threshold after the last round's, once it is at a step that `lightest` passes."""
    for step in merges.steps:
        if step >= lightest:
            return max(threshold, step)
    return threshold


@helper
def takes_next(weight: float, lightest: float, threshold: float, is_owed: bool) -> bool:
    """Whether a candidate merges. `is_owed` says that the round is short of its share."""
    # Many small objects can fill the share with heavy edges, ahead of their ground's light ones.
    return (is_owed & (weight < (1.0 if lightest < 1 else np.inf))) | (weight <= threshold)


@helper
def precedes(weights: np.ndarray, edge: int, other: int) -> bool:
    weight, other_weight = weights[unsigned(edge)], weights[unsigned(other)]
    return (weight < other_weight) | ((weight == other_weight) & (edge < other))


@helper
def _sink(heap: np.ndarray, size: int, at: int, weights: np.ndarray) -> None:
    edge = heap[unsigned(at)]
    while 2 * at + 1 < size:
        child = 2 * at + 1
        child += precedes(weights, heap[unsigned(min(child + 1, size - 1))], heap[unsigned(child)])
        if not precedes(weights, heap[unsigned(child)], edge):
            break
        heap[unsigned(at)], at = heap[unsigned(child)], child
    heap[unsigned(at)] = edge


@helper
def build_heap(heap: np.ndarray, size: int, weights: np.ndarray) -> None:
    for at in range(size // 2 - 1, -1, -1):
        _sink(heap, size, at, weights)


@helper
def pop(heap: np.ndarray, size: int, weights: np.ndarray) -> int:
    """Move the lightest edge to the heap's last place. Returns that place, the size now."""
    last = unsigned(size - 1)
    heap[0], heap[last] = heap[last], heap[0]
    _sink(heap, size - 1, signed(0), weights)
    return size - 1
