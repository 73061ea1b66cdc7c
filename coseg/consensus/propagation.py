"""Propagates foreground probabilities along functional maps, until a group agrees on them.

Each image starts from its prior. In each round, the parts of its foreground that are like the
group's object are mapped to its neighbors, which mix what they receive with their own prior, and
refine the result by mean-field inference. Without that test, whatever stands beside the object in
many images, as a hangar does beside a plane, would be taught to all.

Each step is one pass over the images, which may be on disk. A few kilobytes of each stay in memory.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, TypeVar

import numpy as np
from scipy.special import expit

from ...kernels.runtime.blas import map_items
from ..features.tokens import normalized
from ..maps.factored import FactoredMaps
from .node import BASIS_SIZE, ImageNode, mean_field
from .tuning import Tuning

Result = TypeVar("Result")

_SELF_WEIGHT = 3  # an image trusts itself as much as this many neighbors
_BACKGROUND_WEIGHT = 0.4  # of the background's features, taken from the object's
_FLOOR = 0.7  # of the background's similarity, where a likeness is 0
_LIKELY, _STEEPNESS = 0.6, 11.0


class Consensus(NamedTuple):
    """What a group of images has agreed on."""

    probabilities: list[np.ndarray]  # that each superpixel is the object
    messages: np.ndarray | None  # what each image received last; None if each was alone


def likeness(similarity: np.ndarray, background: np.ndarray) -> np.ndarray:
    """A similarity, scaled from about 0 where the weights `background` lie to 1 at its peak."""
    low = _FLOOR * (background @ similarity) / max(background.sum(), 1e-9)
    return (similarity - low) / max(similarity.max() - low, 0.05)


def object_direction(means: np.ndarray) -> np.ndarray:
    """The direction that tells the object from the rest, from (N, 2, m) means of the two."""
    objects, backgrounds = means.mean(axis=0)
    return normalized(objects) - _BACKGROUND_WEIGHT * backgrounds


def mean_features(node: ImageNode, probability: np.ndarray) -> np.ndarray:
    """The (2, m) mean features of an image's object and of its background."""
    features, rest = node.features(), (1 - probability) * node.image.area_fractions
    return np.array([features.mean(node.object_weights(probability)), features.mean(rest)])


def propagate(
    nodes: Sequence[ImageNode],
    tuning: Tuning,
    workers: int,
    on_round: Callable[[int], object] = lambda _: None,
    known: Mapping[int, np.ndarray] | None = None,
) -> Consensus:
    """The consensus of one group.

    `known` has, for some images, a vote for each superpixel that overrules the rest: above 0 for
    the object, and below 0 against.
    """
    count, known = len(nodes), known or {}
    probabilities: list[np.ndarray] = [np.empty(0)] * count
    received, likenesses = probabilities.copy(), probabilities.copy()
    functions = np.empty((count, BASIS_SIZE))

    def each(step: Callable[[int, ImageNode], Result]) -> list[Result]:
        return map_items(lambda number: step(number, nodes[number]), range(count), workers)

    def refine(number: int, node: ImageNode, margins: np.ndarray) -> np.ndarray | None:
        if number in known:
            margins = np.where(known[number], 2 * np.sign(known[number]), margins)
        probabilities[number] = mean_field(tuning, node, margins).astype(np.float32)
        functions[number] = node.project(probabilities[number])
        return mean_features(node, probabilities[number]) if tuning.likeness_weight else None

    def initialize(number: int, node: ImageNode) -> tuple[np.ndarray, np.ndarray | None]:
        return node.descriptor.copy(), refine(number, node, node.prior - tuning.prior_threshold)

    def keep_alike(number: int, node: ImageNode) -> None:
        background = (1 - probabilities[number]) * node.image.area_fractions
        likenesses[number] = likeness(node.features().similarity(direction), background)
        if number not in known:
            gate = expit(_STEEPNESS * (likenesses[number] - tuning.likeness_threshold))
            functions[number] = node.project(probabilities[number] * gate)

    def propagate_to(number: int, node: ImageNode) -> tuple[float, float]:
        received[number] = node.basis @ network.receive(node.coefficients, averages[number])
        return node.image.otsu_means(received[number])

    def update(number: int, node: ImageNode) -> np.ndarray | None:
        rescaled = (received[number] - lows[number]) / spans[number]
        propagated = rescaled - tuning.propagated_threshold
        weight, prior = neighbor_weights[number], node.prior - tuning.prior_threshold
        margins = weight * propagated + (1 - weight) * prior
        if tuning.likeness_weight:
            alike = likenesses[number]
            vote = alike - _LIKELY + (alike - tuning.likeness_threshold).clip(max=0)
            margins += tuning.likeness_weight * (vote - margins)
        return refine(number, node, margins)

    descriptors, means = zip(*each(initialize), strict=True)
    if tuning.n_neighbors == 0 or count == 1:
        return Consensus(probabilities, None)
    network = FactoredMaps(
        lambda number: nodes[number].coefficients,
        np.array(descriptors),
        tuning.n_neighbors,
        workers,
    )
    del descriptors
    neighbor_weights = (
        (1 - tuning.prior_weight) * network.degrees / (network.degrees + _SELF_WEIGHT)
    )
    for done in range(1, tuning.rounds + 1):
        if tuning.likeness_weight:
            direction = object_direction(np.array(means))
            each(keep_alike)
        messages, agreement = network.send(functions)
        # An image that the others contradict has little weight.
        averages = network.average_neighbors(messages, agreement.clip(0.05) ** 2)
        lows, highs = np.transpose(each(propagate_to))
        # The object's level is the collection's, so an image without it can come out empty.
        spans = np.maximum(np.median(highs) - lows, np.median(highs - lows) / 2).clip(1e-9)
        means = tuple(each(update))
        on_round(done)
    return Consensus(probabilities, averages)
