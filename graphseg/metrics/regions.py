"""Scores of segmentations and superpixels."""

from typing import NamedTuple

import numpy as np

from ...core.typing import ArrayLike
from ...kernels.labels.cpu.contingency import ContingencyTable
from .overlaps import (
    COVERING,
    RAND_INDEX,
    VARIATION,
    IgnoredLabels,
    areas_of,
    contingency_tables,
    mean_scores,
)


def covering(labels: ArrayLike, truth: ArrayLike, *, ignore_labels: IgnoredLabels = ()) -> float:
    """Segmentation covering: each true segment's best Jaccard index with a region, by area.

    Parameters
    ----------
    labels : integer array
        The segmentation to score.
    truth : integer array, or a list of them
        The true labels. Scores against several are averaged.
    ignore_labels : int or sequence of int
        Labels of `truth` whose pixels are left out, as negative pixels are.

    Returns
    -------
    float
        From 0 to 1. Higher is better.

    Raises
    ------
    TypeError
        If `labels` or `truth` are not integers.
    ValueError
        If their shapes differ, or no pixel is left to score.

    Examples
    --------
    >>> from smalti import metrics
    >>> round(metrics.covering([[0, 0, 0, 1]], [[7, 7, 8, 8]]), 3)
    0.583
    """
    return float(mean_scores(contingency_tables(labels, truth, ignore_labels))[COVERING])


def rand_index(labels: ArrayLike, truth: ArrayLike, *, ignore_labels: IgnoredLabels = ()) -> float:
    """The share of pixel pairs that both join or both part; over several truths, probabilistic.

    Parameters
    ----------
    labels : integer array
        The segmentation to score.
    truth : integer array, or a list of them
        The true labels. Scores against several are averaged.
    ignore_labels : int or sequence of int
        Labels of `truth` whose pixels are left out, as negative pixels are.

    Returns
    -------
    float
        From 0 to 1. Higher is better.

    Raises
    ------
    TypeError
        If `labels` or `truth` are not integers.
    ValueError
        If their shapes differ, or no pixel is left to score.

    Examples
    --------
    >>> from smalti import metrics
    >>> round(metrics.rand_index([[0, 0, 0, 1]], [[7, 7, 8, 8]]), 3)
    0.5
    """
    return float(mean_scores(contingency_tables(labels, truth, ignore_labels))[RAND_INDEX])


def variation_of_information(
    labels: ArrayLike, truth: ArrayLike, *, ignore_labels: IgnoredLabels = ()
) -> float:
    """The sum of the two conditional entropies.

    Parameters
    ----------
    labels : integer array
        The segmentation to score.
    truth : integer array, or a list of them
        The true labels. Scores against several are averaged.
    ignore_labels : int or sequence of int
        Labels of `truth` whose pixels are left out, as negative pixels are.

    Returns
    -------
    float
        In bits. Lower is better.

    Raises
    ------
    TypeError
        If `labels` or `truth` are not integers.
    ValueError
        If their shapes differ, or no pixel is left to score.

    Examples
    --------
    >>> from smalti import metrics
    >>> round(metrics.variation_of_information([[0, 0, 0, 1]], [[7, 7, 8, 8]]), 3)
    1.189
    """
    return float(mean_scores(contingency_tables(labels, truth, ignore_labels))[VARIATION])


class SplitAndMerge(NamedTuple):
    """The two parts of the variation of information, in bits. Made by `split_and_merge`."""

    split: float  #: H(labels | truth): 0 if no true segment is divided
    merge: float  #: H(truth | labels): 0 if no region spans two true segments


def split_and_merge(
    labels: ArrayLike, truth: ArrayLike, *, ignore_labels: IgnoredLabels = ()
) -> SplitAndMerge:
    """The parts of the variation of information that false splits and false merges cause.

    They are scikit-image's ``variation_of_information(truth, labels)``.

    Parameters
    ----------
    labels : integer array
        The segmentation to score.
    truth : integer array, or a list of them
        The true labels. Scores against several are averaged.
    ignore_labels : int or sequence of int
        Labels of `truth` whose pixels are left out, as negative pixels are.

    Returns
    -------
    SplitAndMerge
        In bits. Lower is better.

    Raises
    ------
    TypeError
        If `labels` or `truth` are not integers.
    ValueError
        If their shapes differ, or no pixel is left to score.

    Examples
    --------
    >>> from smalti import metrics
    >>> metrics.split_and_merge([[0, 1, 2, 2]], [[7, 7, 8, 8]])
    SplitAndMerge(split=0.5, merge=0.0)
    """

    def entropies(table: ContingencyTable) -> list[float]:
        shares = table.pixels / table.pixels.sum()
        return [shares @ np.log2(areas / table.pixels) for areas in areas_of(table)]

    tables = contingency_tables(labels, truth, ignore_labels)
    return SplitAndMerge(*np.mean([entropies(table) for table in tables], axis=0).tolist())


def adapted_rand_error(
    labels: ArrayLike, truth: ArrayLike, *, ignore_labels: IgnoredLabels = ()
) -> float:
    """One minus the F1 score of the pixel pairs that are joined, as in the SNEMI3D challenge.

    With ``ignore_labels=0``, it is the first value of scikit-image's
    ``adapted_rand_error(truth, labels)``. If neither image joins any pair, it is 0.

    Parameters
    ----------
    labels : integer array
        The segmentation to score.
    truth : integer array, or a list of them
        The true labels. Scores against several are averaged.
    ignore_labels : int or sequence of int
        Labels of `truth` whose pixels are left out, as negative pixels are.

    Returns
    -------
    float
        From 0 to 1. Lower is better.

    Raises
    ------
    TypeError
        If `labels` or `truth` are not integers.
    ValueError
        If their shapes differ, or no pixel is left to score.

    Examples
    --------
    >>> from smalti import metrics
    >>> round(metrics.adapted_rand_error([[0, 0, 0, 1]], [[7, 7, 8, 8]]), 3)
    0.6
    """

    def error(table: ContingencyTable) -> float:
        segment_areas, region_areas = areas_of(table)
        joined_by_both = table.pixels @ (table.pixels - 1.0)
        joined_by_truth = table.pixels @ (segment_areas - 1)
        joined_by_labels = table.pixels @ (region_areas - 1)
        joined = joined_by_truth + joined_by_labels
        return 1 - 2 * joined_by_both / joined if joined else 0.0

    tables = contingency_tables(labels, truth, ignore_labels)
    return float(np.mean([error(table) for table in tables]))


def achievable_accuracy(
    labels: ArrayLike, truth: ArrayLike, *, ignore_labels: IgnoredLabels = ()
) -> float:
    """The share of pixels that are right if each region takes its commonest true label.

    Parameters
    ----------
    labels : integer array
        The segmentation to score.
    truth : integer array, or a list of them
        The true labels. Scores against several are averaged.
    ignore_labels : int or sequence of int
        Labels of `truth` whose pixels are left out, as negative pixels are.

    Returns
    -------
    float
        The achievable segmentation accuracy (ASA), from 0 to 1. Higher is better.

    Raises
    ------
    TypeError
        If `labels` or `truth` are not integers.
    ValueError
        If their shapes differ, or no pixel is left to score.

    Examples
    --------
    >>> from smalti import metrics
    >>> round(metrics.achievable_accuracy([[0, 0, 0, 1]], [[7, 7, 8, 8]]), 3)
    0.75
    """

    def score(table: ContingencyTable) -> float:
        largest = np.zeros(table.regions.max() + 1, np.int64)
        np.maximum.at(largest, table.regions, table.pixels)
        return largest.sum() / table.pixels.sum()

    tables = contingency_tables(labels, truth, ignore_labels)
    return float(np.mean([score(table) for table in tables]))


def undersegmentation_error(
    labels: ArrayLike, truth: ArrayLike, *, ignore_labels: IgnoredLabels = ()
) -> float:
    """Over each region and true segment that meet, the lesser of the region's parts in and out.

    Parameters
    ----------
    labels : integer array
        The segmentation to score.
    truth : integer array, or a list of them
        The true labels. Scores against several are averaged.
    ignore_labels : int or sequence of int
        Labels of `truth` whose pixels are left out, as negative pixels are.

    Returns
    -------
    float
        A share of all pixels. Lower is better.

    Raises
    ------
    TypeError
        If `labels` or `truth` are not integers.
    ValueError
        If their shapes differ, or no pixel is left to score.

    References
    ----------
    Neubert and Protzel, "Superpixel benchmark and comparison", Forum Bildverarbeitung 2012.

    Examples
    --------
    >>> from smalti import metrics
    >>> round(metrics.undersegmentation_error([[0, 0, 0, 1]], [[7, 7, 8, 8]]), 3)
    0.5
    """

    def score(table: ContingencyTable) -> float:
        outside = np.bincount(table.regions, table.pixels)[table.regions] - table.pixels
        return np.minimum(table.pixels, outside).sum() / table.pixels.sum()

    tables = contingency_tables(labels, truth, ignore_labels)
    return float(np.mean([score(table) for table in tables]))
