"""Reconciles a steered consensus with the one that the same images reach unsteered.

What the unsteered one takes and an example leaves out is a rival, as a horse is to its rider. A
rival that resembles the object creeps back along the maps, and is trimmed off. Where the examples
show no rival, the unsteered answer restores the parts that they happened not to show.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ...kernels.runtime.blas import map_items
from ..features.tokens import normalized
from .node import ImageNode, mean_field
from .tuning import Tuning

_SLIGHT, _LARGE = 0.12, 0.5  # a rival's area over the object's: less is an error of the outline
_LEEWAY = 0.2  # what lies this far on the rival's side is kept
_MIN_GAP = 0.5  # a rival that is nearer the object than this trims less
_SAME_KIND, _MIN_TEAM = 0.75, 0.25  # the least cosine and share of a rival of the object's own kind
_SAME_OBJECT = 0.6  # of a part: the share that the steered answer must cover


class Rival(NamedTuple):
    """What is salient in the examples, and is not their object."""

    share: float  # its area over the object's
    direction: np.ndarray  # of features: about 1 on the object, and -1 on the rival
    cosine: float  # between the two's mean features

    @classmethod
    def of(
        cls,
        nodes: Sequence[ImageNode],
        masks: Mapping[int, np.ndarray],
        salient: Callable[[int], np.ndarray],
    ) -> "Rival":
        """From the `example_mask`s of some images, and their salient superpixels."""
        areas, sums = np.zeros(2), []
        for number, mask in masks.items():
            features, area = nodes[number].features(), nodes[number].image.area_fractions
            weights = area * [mask, salient(number) * (mask < 0.01)]
            areas += weights.sum(axis=1)
            sums.append([features.mean(one) * one.sum() for one in weights])
        own, other = normalized(np.sum(sums, axis=0))
        cosine = own @ other
        return cls(
            areas[1] / max(areas[0], 1e-9), (own - other) / max(1 - cosine, _MIN_GAP), cosine
        )

    @property
    def is_large(self) -> bool:
        """Whether it is an object in its own right."""
        return self.share > _LARGE

    @property
    def is_same_kind(self) -> bool:
        """Whether it is more of the same things, which the features cannot tell from the object."""
        return self.cosine > _SAME_KIND and self.share > _MIN_TEAM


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
    rival: Rival,
    has_against: bool,
    tuning: Tuning,
    workers: int,
) -> list[np.ndarray]:
    """Each image's probabilities, given the `example_mask`s of some.

    Without `has_against`, the user has marked no background, and a rival is only a guess.
    """

    def reconciled(number: int) -> np.ndarray:
        node, found = nodes[number], steered[number]
        if number not in masks and rival.share < _SLIGHT:
            return _restored(node, found, unsteered[number])
        if number not in masks and rival.is_large and has_against:
            margins = np.minimum(found - 0.5, node.features().similarity(rival.direction) + _LEEWAY)
            return mean_field(tuning, node, margins).astype(np.float32)
        return found

    return map_items(reconciled, range(len(nodes)), workers)
