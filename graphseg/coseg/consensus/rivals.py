"""Reconciles a steered consensus with the one that the same images reach unsteered.

What the unsteered one takes and an example leaves out is a rival, as a horse is to its rider. A
rival that resembles the object creeps back along the maps, so the two are told apart by 2-means.
Where the examples show no rival, the unsteered answer restores what they happened not to show.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np
from scipy.special import expit

from ....kernels.runtime.blas import map_items
from ..features.tokens import normalized
from .node import ImageNode, mean_field
from .tuning import Tuning

_STEPS, _STEEPNESS = 3, 5.0
_ANCHOR = 0.6  # the examples' share in each of the two means
_LEEWAY = 0.2  # what lies this far on the rival's side is kept
_LEAST_LEFT = 0.3
_SAME_OBJECT = 0.6  # of a part: the share that the steered answer must cover


def rival_means(
    nodes: Sequence[ImageNode],
    masks: Mapping[int, np.ndarray],
    salient: Callable[[int], np.ndarray],
    tuning: Tuning,
) -> np.ndarray | None:
    """The mean features of the examples' object, and of what else is `salient` in them, if any."""
    areas, sums = np.zeros(2), []
    for number, mask in masks.items():
        node = nodes[number]
        weights = node.image.area_fractions * [mask, salient(number) * (mask < 0.01)]
        areas += weights.sum(axis=1)
        sums.append(_feature_sums(node, weights))
    return normalized(np.sum(sums, axis=0)) if areas[1] > tuning.rival_share * areas[0] else None


def _feature_sums(node: ImageNode, weights: Iterable[np.ndarray]) -> np.ndarray:
    features = node.features()
    return np.array([features.mean(one) * one.sum() for one in weights], np.float32)


def sides(node: ImageNode, means: np.ndarray) -> np.ndarray:
    """Each superpixel's place between the `rival_means`: 1 at the object's, and -1 at the other."""
    return node.features().similarity(means[0] - means[1]) / max(1 - means[0] @ means[1], 0.05)


def _without_rival(
    nodes: Sequence[ImageNode],
    steered: list[np.ndarray],
    unsteered: list[np.ndarray],
    anchors: np.ndarray,
    tuning: Tuning,
    workers: int,
) -> list[np.ndarray]:
    """`steered`, less what is nearer the rival. `anchors` are the examples' `rival_means`."""
    means = anchors

    def assign(number: int) -> np.ndarray:
        node = nodes[number]
        share = expit(_STEEPNESS * node.basis @ node.project(sides(node, means)))
        area = node.image.area_fractions * np.maximum(steered[number], unsteered[number])
        return _feature_sums(node, (area * steered[number] * share, area * (1 - share)))

    def trim(number: int) -> np.ndarray:
        node, whole = nodes[number], steered[number]
        left = mean_field(tuning, node, np.minimum(whole - 0.5, sides(node, means) + _LEEWAY))
        area = node.image.area_fractions * whole
        # The means drift, so only the examples themselves may say that an image is all rival.
        is_lost = area @ left < _LEAST_LEFT * area.sum() and area @ sides(node, anchors) > 0
        return whole if is_lost else left.astype(np.float32)

    for _ in range(_STEPS):
        found = normalized(np.sum(map_items(assign, range(len(nodes)), workers), axis=0))
        means = normalized(found + _ANCHOR * (anchors - found))
    return map_items(trim, range(len(nodes)), workers)


def _restored(node: ImageNode, steered: np.ndarray, unsteered: np.ndarray) -> np.ndarray:
    """`steered`, with each connected part of the two's union that it mostly covers."""
    union = np.maximum(steered, unsteered)
    parts, area = node.image.parts(union > 0.5), node.image.area_fractions
    covered, whole = (np.bincount(parts, area * one) for one in (steered, union))
    return np.where((covered > _SAME_OBJECT * whole)[parts], union, steered)


def reconcile(
    nodes: Sequence[ImageNode],
    steered: list[np.ndarray],
    unsteered: list[np.ndarray],
    masks: Mapping[int, np.ndarray],
    has_against: bool,
    tuning: Tuning,
    workers: int,
) -> list[np.ndarray]:
    """Each image's probabilities, given the `example_mask`s of some.

    Without `has_against`, the user has marked no background, and a rival is only a guess.
    """

    def restore(number: int) -> np.ndarray:
        return _restored(nodes[number], steered[number], unsteered[number])

    if (anchors := rival_means(nodes, masks, unsteered.__getitem__, tuning)) is None:
        found = map_items(restore, range(len(nodes)), workers)
    elif has_against:
        found = _without_rival(nodes, steered, unsteered, anchors, tuning, workers)
    else:
        found = steered
    return [steered[number] if number in masks else one for number, one in enumerate(found)]
