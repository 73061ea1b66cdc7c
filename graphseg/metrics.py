"""Scores of segmentations, superpixels and masks against ground truth.

Labels are any integers, in 2-D or 3-D. Pixels that are negative in either image are left out.
`truth` is one label image or a list of them, such as several people's; scores are averaged over it.
"""

import itertools
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..core.arrays import as_readonly_contiguous, check_array
from ..core.checks import check_int, check_raster_shape
from ..core.typing import ArrayLike
from ..kernels.labels.cpu.contingency import ContingencyTable, contingency_table, score_groups
from .hierarchy import Hierarchy
from .inputs.labels import integer_labels
from .regions.relabeling import relabel

_HIERARCHY_SCALES = tuple(step / 100 for step in range(1, 100))
_COVERING, _RAND_INDEX, _VARIATION = range(3)  # the order of `score_groups`


def _check_labels(labels: ArrayLike, name: str) -> np.ndarray:
    """int32 labels that are no larger than the pixel count, with the same regions."""
    array = integer_labels(labels, name)
    check_raster_shape(array.shape, name)
    if int(array.min()) < -1 or int(array.max()) > array.size:
        array = relabel(array)
    return as_readonly_contiguous(array, np.int32)


def _check_truths(truth: ArrayLike, shape: tuple[int, ...]) -> list[np.ndarray]:
    """One truth or several, as a list of checked label images."""
    given: Any = truth  # any container that can be indexed
    is_many = hasattr(given, "__len__") and len(given) > 0 and np.ndim(given[0]) == len(shape)
    truths = [_check_labels(one, "truth") for one in (given if is_many else [given])]
    for one in truths:
        if one.shape != shape:
            raise ValueError(f"truth must have the labels' shape {shape}, not {one.shape}")
    return truths


def _contingency_tables(labels: ArrayLike, truth: ArrayLike) -> list[ContingencyTable]:
    """The contingency table of `labels` with each truth."""
    regions = _check_labels(labels, "labels")
    tables = [contingency_table(one, regions) for one in _check_truths(truth, regions.shape)]
    if any(len(table.pixels) == 0 for table in tables):
        raise ValueError("labels and truth have no labeled pixel in common")
    return tables


def _scores(tables: list[ContingencyTable], groups: np.ndarray | None = None) -> np.ndarray:
    """The three region measures, averaged over the truths, with region r in `groups[r]`."""
    if groups is None:
        groups = np.arange(max(table.regions.max() for table in tables) + 1, dtype=np.int32)
    return np.array([score_groups(table, groups) for table in tables]).mean(axis=0)


def covering(labels: ArrayLike, truth: ArrayLike) -> float:
    """Segmentation covering: each true segment's best Jaccard index with a region, by area.

    Returns
    -------
    float
        From 0 to 1. Higher is better.
    """
    return float(_scores(_contingency_tables(labels, truth))[_COVERING])


def rand_index(labels: ArrayLike, truth: ArrayLike) -> float:
    """The share of pixel pairs that both join or both part; over several truths, probabilistic.

    Returns
    -------
    float
        From 0 to 1. Higher is better.
    """
    return float(_scores(_contingency_tables(labels, truth))[_RAND_INDEX])


def variation_of_information(labels: ArrayLike, truth: ArrayLike) -> float:
    """The sum of the two conditional entropies.

    Returns
    -------
    float
        In bits. Lower is better.
    """
    return float(_scores(_contingency_tables(labels, truth))[_VARIATION])


def achievable_accuracy(labels: ArrayLike, truth: ArrayLike) -> float:
    """The share of pixels that are right if each region takes its commonest true label.

    Returns
    -------
    float
        The achievable segmentation accuracy (ASA), from 0 to 1. Higher is better.
    """

    def score(table: ContingencyTable) -> float:
        largest = np.zeros(table.regions.max() + 1, np.int64)
        np.maximum.at(largest, table.regions, table.pixels)
        return largest.sum() / table.pixels.sum()

    return float(np.mean([score(table) for table in _contingency_tables(labels, truth)]))


def undersegmentation_error(labels: ArrayLike, truth: ArrayLike) -> float:
    """Over each region and true segment that meet, the lesser of the region's parts in and out.

    Returns
    -------
    float
        A share of all pixels. Lower is better.

    References
    ----------
    Neubert and Protzel, "Superpixel benchmark and comparison", Forum Bildverarbeitung 2012.
    """

    def score(table: ContingencyTable) -> float:
        outside = np.bincount(table.regions, table.pixels)[table.regions] - table.pixels
        return np.minimum(table.pixels, outside).sum() / table.pixels.sum()

    return float(np.mean([score(table) for table in _contingency_tables(labels, truth)]))


def _boundary(labels: np.ndarray, inside: np.ndarray) -> np.ndarray:
    """The pixels that differ from the next along some axis, where both are `inside`."""
    found = np.zeros(labels.shape, bool)
    for axis in range(labels.ndim):
        marks, own, valid = (array.swapaxes(0, axis) for array in (found, labels, inside))
        marks[:-1] |= (own[1:] != own[:-1]) & valid[1:] & valid[:-1]
    return found


def boundary_recall(labels: ArrayLike, truth: ArrayLike, *, tolerance: int = 2) -> float:
    """The share of true boundary pixels within `tolerance` pixels, on every axis, of a found one.

    A boundary pixel differs from the next along some axis. A truth with none scores 1.

    Returns
    -------
    float
        From 0 to 1. Higher is better.
    """
    from scipy.ndimage import maximum_filter

    regions = _check_labels(labels, "labels")
    if regions.max() < 0:
        raise ValueError("labels has no labeled pixel")
    radius = min(check_int(tolerance, "tolerance", 0), max(regions.shape))
    near = maximum_filter(_boundary(regions, regions >= 0), 2 * radius + 1)
    hits = [
        near[_boundary(one, (one | regions) >= 0)] for one in _check_truths(truth, regions.shape)
    ]
    return float(np.mean([hit.mean() if hit.size else 1.0 for hit in hits]))


def _check_masks(mask: ArrayLike, truth: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """Two masks of one shape, as booleans."""
    found, wanted = check_array(mask, "mask"), check_array(truth, "truth")
    if found.shape != wanted.shape or found.size == 0:
        raise ValueError(
            f"mask and truth must have one shape, with pixels, not {found.shape} and {wanted.shape}"
        )
    for name, array in (("mask", found), ("truth", wanted)):
        if array.dtype.kind == "f" and np.any(array % 1 != 0):
            raise ValueError(f"{name} holds fractions; compare it with a threshold first")
    return found != 0, wanted != 0


def jaccard(mask: ArrayLike, truth: ArrayLike) -> float:
    """Two masks' intersection over their union, or 1 if both are empty. Non-zero is the object.

    Returns
    -------
    float
        The Jaccard index (IoU), from 0 to 1.
    """
    found, wanted = _check_masks(mask, truth)
    union = np.count_nonzero(found | wanted)
    return float(np.count_nonzero(found & wanted) / union) if union else 1.0


def pixel_accuracy(mask: ArrayLike, truth: ArrayLike) -> float:
    """The share of pixels on which two masks agree. Non-zero is the object.

    Returns
    -------
    float
        From 0 to 1.
    """
    found, wanted = _check_masks(mask, truth)
    return float(np.count_nonzero(found == wanted) / found.size)


class BestScores(NamedTuple):
    """One measure over a data set."""

    fixed: float  # ODS: at the one scale that is best for the whole set
    per_image: float  # OIS: at the best scale for each image
    by_scale: np.ndarray


class DataSetScores(NamedTuple):
    """The three region measures over a data set. Made by `evaluate`."""

    covering: BestScores
    rand_index: BestScores
    variation_of_information: BestScores


def _best(scores: np.ndarray, weights: np.ndarray, sign: int) -> BestScores:
    """The best of (images, scales) scores. `sign` is -1 where lower is better."""
    by_scale, per_image = weights @ scores, weights @ (sign * scores).max(axis=1)
    return BestScores(float(sign * (sign * by_scale).max()), float(sign * per_image), by_scale)


def evaluate(
    segmentations: Iterable[Hierarchy | Sequence[ArrayLike]],
    truths: Iterable[ArrayLike],
    *,
    scales: Sequence[float] = _HIERARCHY_SCALES,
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

    References
    ----------
    Arbeláez, Maire, Fowlkes and Malik, "Contour detection and hierarchical image segmentation",
        IEEE TPAMI 33, 2011.
    """
    rows, sizes = [], []
    for given, truth in itertools.zip_longest(segmentations, truths):
        if given is None or truth is None:
            raise ValueError("segmentations and truths must each have one entry for every image")
        if isinstance(given, Hierarchy):
            tables = _contingency_tables(given.superpixels, truth)
            rows.append([_scores(tables, given.groups(scale=scale)) for scale in scales])
        else:
            rows.append([_scores(tables := _contingency_tables(labels, truth)) for labels in given])
        if not 0 < len(rows[-1]) == len(rows[0]):
            raise ValueError("every image must have the same number of scales, and at least one")
        sizes.append(sum(table.pixels.sum() for table in tables))
    if not rows:
        raise ValueError("segmentations is empty")
    scores, uniform = np.array(rows), np.full(len(rows), 1 / len(rows))
    return DataSetScores(
        _best(scores[..., _COVERING], np.divide(sizes, sum(sizes)), 1),
        _best(scores[..., _RAND_INDEX], uniform, 1),
        _best(scores[..., _VARIATION], uniform, -1),
    )
