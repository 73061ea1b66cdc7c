"""Scores over a data set and its scales."""

import itertools
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from ...core.typing import ArrayLike
from ..hierarchy import Hierarchy
from .overlaps import (
    COVERING,
    RAND_INDEX,
    VARIATION,
    IgnoredLabels,
    check_ignored,
    contingency_tables,
    mean_scores,
)

_HIERARCHY_SCALES = tuple(step / 100 for step in range(1, 100))


class BestScores(NamedTuple):
    """One measure over a data set."""

    fixed: float  #: ODS: at the one scale that is best for the whole set
    per_image: float  #: OIS: at the best scale for each image
    by_scale: np.ndarray  #: at each of the scales


class DataSetScores(NamedTuple):
    """The three region measures over a data set. Made by `evaluate`."""

    covering: BestScores  #: higher is better
    rand_index: BestScores  #: higher is better
    variation_of_information: BestScores  #: in bits; lower is better


def _best(scores: np.ndarray, weights: np.ndarray, sign: int) -> BestScores:
    """The best of (images, scales) scores. `sign` is -1 where lower is better."""
    by_scale, per_image = weights @ scores, weights @ (sign * scores).max(axis=1)
    return BestScores(float(sign * (sign * by_scale).max()), float(sign * per_image), by_scale)


def evaluate(
    segmentations: Iterable[Hierarchy | Sequence[ArrayLike]],
    truths: Iterable[ArrayLike],
    *,
    scales: Sequence[float] = _HIERARCHY_SCALES,
    ignore_labels: IgnoredLabels = (),
) -> DataSetScores:
    """The three region measures of the BSDS500 benchmark, over a data set and its scales.

    Each image has a `Hierarchy`, which is cut at `scales`, or a list of label images, one for each
    scale. As in that benchmark, covering is pooled over the pixels of every truth, and the other
    two are means over the images.

    Returns
    -------
    DataSetScores
        Each measure at the optimal data set scale (ODS), at the optimal image scale (OIS), and
        at every scale.

    Raises
    ------
    ValueError
        If `segmentations` and `truths` differ in length, or an image and its truth in shape.

    References
    ----------
    Arbeláez, Maire, Fowlkes and Malik, "Contour detection and hierarchical image segmentation",
    IEEE TPAMI 33, 2011.

    Examples
    --------
    >>> import numpy as np, smalti
    >>> truth = np.array([[0, 0, 1, 1]])
    >>> smalti.metrics.evaluate([smalti.hierarchy(9 * truth)], [truth]).covering.per_image
    1.0
    """
    ignored = check_ignored(ignore_labels)
    rows, sizes = [], []
    for given, truth in itertools.zip_longest(segmentations, truths):
        if given is None or truth is None:
            raise ValueError("segmentations and truths must each have one entry for every image")
        if isinstance(given, Hierarchy):
            tables = contingency_tables(given.superpixels, truth, ignored)
            rows.append([mean_scores(tables, given.groups(scale=scale)) for scale in scales])
        else:
            rows.append([])
            for labels in given:
                tables = contingency_tables(labels, truth, ignored)
                rows[-1].append(mean_scores(tables))
        if not 0 < len(rows[-1]) == len(rows[0]):
            raise ValueError("every image must have the same number of scales, and at least one")
        sizes.append(sum(table.pixels.sum() for table in tables))
    if not rows:
        raise ValueError("segmentations is empty")
    scores, uniform = np.array(rows), np.full(len(rows), 1 / len(rows))
    return DataSetScores(
        _best(scores[..., COVERING], np.divide(sizes, sum(sizes)), 1),
        _best(scores[..., RAND_INDEX], uniform, 1),
        _best(scores[..., VARIATION], uniform, -1),
    )
