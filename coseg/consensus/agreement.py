"""Scores each mask, so that those most likely to be wrong come first."""

import numpy as np

from .node import ImageNode

_POWER = 0.2  # of the support and the solidity, beside the certainty


def certainty(probability: np.ndarray) -> float:
    """The Jaccard index that the mask would have, if its probabilities were right."""
    is_inside = probability > 0.5
    return probability[is_inside].sum() / max(is_inside.sum() + probability[~is_inside].sum(), 1)


def support(node: ImageNode, probability: np.ndarray, received: np.ndarray) -> float:
    """From 0 to 1, how cleanly the mask parts the high values of `received` from the low."""
    sides = node.image.area_fractions * np.array([probability, 1 - probability]) + 1e-12
    sides /= sides.sum(axis=1, keepdims=True)
    means = sides @ received
    variance = (sides * (received - means[:, None]) ** 2).sum()
    gap = max(means[0] - means[1], 0) ** 2
    return gap / (gap + 4 * variance + 1e-18)


def solidity(node: ImageNode, probability: np.ndarray) -> float:
    """From 0 to 1, how much of the mask's superpixels' outlines lies within it."""
    graph = node.image.graph
    ends = probability[graph.edges]
    within, touching = graph.boundary_length @ np.column_stack([ends.min(axis=1), ends.max(axis=1)])
    return within / max(touching, 1e-9)


def score_mask(
    node: ImageNode, coarse: np.ndarray, final: np.ndarray, message: np.ndarray
) -> float:
    """An image's `agreement`, from its two probabilities and its neighbors' message."""
    if node.tokens is None:
        received = node.basis @ (node.coefficients @ message)
    else:
        received = node.features().similarity(message)
    others = support(node, coarse, received) * solidity(node, coarse)
    return float(certainty(final) * others**_POWER)
