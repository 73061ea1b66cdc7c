"""Turns examples into a prior for every image, by sending them along the functional maps."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from ...kernels.runtime.blas import map_items
from ..examples import Marks
from ..maps.factored import FeatureSpace
from .node import ImageNode, mean_field
from .propagation import likeness, mean_features, object_direction
from .rivals import Rival
from .tuning import Tuning

_CLICK_LIKENESS, _CLICK_STEPS = 0.55, 3
_MAX_DIRECTIONS = 32
_WEAK_MATCH = 0.4


class Steered(NamedTuple):
    """What the examples make of each image."""

    priors: dict[int, np.ndarray]
    matches: np.ndarray  # the peak of what it received, where an example's object is 1
    has_only_rival: np.ndarray  # whether it received little, and that on the examples' rival


def _grown(node: ImageNode, votes: np.ndarray, tuning: Tuning) -> np.ndarray:
    """The object's probabilities in a partly marked image, by mean shift from its marks."""
    features, area = node.features(), node.image.area_fractions
    is_for, is_against = votes > 0, votes < 0
    salient = node.salience(tuning)
    if not votes.any():  # opposing clicks in one superpixel cancel
        return salient
    if not is_for.any():  # then the marks only take away
        rejected = _grown(node, -votes, tuning)
        marked = features.similarity(features.mean(is_against * area))
        kept = features.similarity(features.mean(salient * (1 - rejected) * area))
        return salient * expit(20 * (kept - marked)) * ~is_against
    against = np.full(len(area), -1.0)
    if is_against.any():
        against = features.similarity(features.mean(is_against * area))
    clicked = direction = features.mean(is_for * area)
    for _ in range(_CLICK_STEPS):
        similarity = features.similarity(direction)
        alike = likeness(similarity, (1 - salient) * area)
        if salient[is_for].mean() > 0.5:
            alike += tuning.objectness_share * (node.prior.clip(0, 1) - tuning.prior_threshold)
        margins = np.minimum(alike - _CLICK_LIKENESS, 2 * (similarity - against))
        probability = mean_field(tuning, node, np.where(votes, 2 * np.sign(votes), margins))
        direction = features.mean(probability * area) + clicked / 2
        direction /= max(np.linalg.norm(direction), 1e-9)
    if node.tokens is None:  # these features know colors, and not that an object has several
        parts = node.image.parts(np.maximum(probability, salient) > 0.5)
        is_chosen = np.isin(parts, np.setdiff1d(parts[is_for], parts[is_against]))
        probability = np.maximum(probability, salient * is_chosen)
    return probability


def example_mask(node: ImageNode, marks: Marks, tuning: Tuning) -> np.ndarray:
    """Each superpixel's share of the object, in an image with an example."""
    votes = marks.votes(node.image.labels)
    if not marks.is_complete:
        return _grown(node, votes, tuning)
    shares = (votes + 1) / 2
    return shares / shares.max() if shares.max() > 1e-6 else 0 * shares  # it may fill none


def steer(
    nodes: Sequence[ImageNode], masks: Mapping[int, np.ndarray], tuning: Tuning, workers: int
) -> Steered | None:
    """Each image's prior under some `example_mask`s. None if no example shows an object."""
    shown = [number for number, mask in masks.items() if mask.max() > 0.5]
    if not shown:
        return None
    space = FeatureSpace(lambda number: nodes[number].coefficients, len(nodes))
    message = space.send_jointly({n: nodes[n].project(mask) for n, mask in masks.items()})

    def receive(node: ImageNode) -> np.ndarray:
        return node.basis @ space.receive(node.coefficients, message)

    directions, levels, trusts = [], [], []
    for number in shown[:: -(-len(shown) // _MAX_DIRECTIONS)]:
        node, mask = nodes[number], masks[number]
        inner, outer = (node.image.area_fractions * side + 1e-12 for side in (mask, 1 - mask))
        means = mean_features(node._replace(prior=0 * mask), mask)
        directions.append(object_direction(means[None]))
        received = receive(node)
        levels.append([np.average(received, weights=side) for side in (outer, inner)])
        trusts.append(np.average(node.prior > tuning.prior_threshold / 2, weights=inner))
    floor, top = np.mean(levels, axis=0)
    # Objectness is no help in finding what it passes over in the examples.
    share = tuning.objectness_share * np.mean(trusts)

    def measure(number: int) -> tuple[float, float, float]:
        values = receive(node := nodes[number])
        return *node.image.otsu_means(values), values.max()

    lows, highs, peaks = np.transpose(map_items(measure, range(len(nodes)), workers))
    spans = np.maximum(highs - lows, np.quantile(highs - lows, 0.75) / 2).clip(1e-9)

    def prior_of(number: int) -> np.ndarray:
        node = nodes[number]
        if node.is_blank:
            return node.prior
        if number in masks:
            return masks[number].astype(np.float32) + 1e-6  # all zeros would mean a blank image
        sent = (receive(node) - lows[number]) / spans[number]
        similarity = node.features().similarity(np.array(directions)).max(axis=1)
        alike = likeness(similarity, (sent < 0.5) * node.image.area_fractions)
        guide = sent - tuning.example_threshold
        guide += tuning.likeness_weight * (alike - tuning.likeness_threshold).clip(max=0)
        objectness = np.minimum(node.prior - tuning.prior_threshold, guide + 0.3)
        return (guide + share * (objectness - guide) + tuning.prior_threshold).astype(np.float32)

    priors = dict(enumerate(map_items(prior_of, range(len(nodes)), workers)))
    matches = (peaks - floor) / max(top - floor, 1e-9)
    rival = Rival.of(nodes, masks, lambda number: nodes[number].prior > tuning.prior_threshold)

    def has_only_rival(number: int) -> bool:
        if not rival.is_large or matches[number] > _WEAK_MATCH:
            return False
        node, margins = nodes[number], (priors[number] - tuning.prior_threshold).clip(0)
        return bool(
            node.features().mean(margins * node.image.area_fractions) @ rival.direction <= 0
        )

    return Steered(priors, matches, np.array(map_items(has_only_rival, range(len(nodes)), workers)))
