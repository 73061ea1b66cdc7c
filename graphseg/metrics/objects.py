"""Scores of objects on a background."""

from typing import Literal

import numpy as np

from ...core.arrays import as_readonly_contiguous, check_array
from ...core.checks import check_choice, check_float
from ...core.typing import ArrayLike
from ...kernels.labels.cpu.contingency import count_overlaps
from .overlaps import (
    IgnoredLabels,
    areas_of,
    check_ignored,
    check_label,
    check_label_image,
    check_truths,
    small_labels,
)


def _objects(labels: np.ndarray, background: int | str | None, left_out: np.ndarray) -> np.ndarray:
    """Labels with 0 for the background, the objects from 1 up, and -1 where `left_out`."""
    is_background = (labels < 0) & ~left_out
    if background == "auto":
        background = None if is_background.any() else 0
    if background is not None:
        is_background |= labels == background
    numbers = small_labels(labels, is_background) + 1
    numbers[left_out] = -1
    return as_readonly_contiguous(numbers)


def _f1(found: np.ndarray, wanted: np.ndarray, threshold: float) -> float:
    from scipy.sparse import csr_array
    from scipy.sparse.csgraph import maximum_bipartite_matching

    table = count_overlaps(wanted, found)
    if len(table.pixels) == 0:
        raise ValueError("ignore_labels leaves no pixel of truth to score")
    objects = sum(np.count_nonzero(np.unique(ids)) for ids in (table.segments, table.regions))
    if objects == 0:
        return 1.0
    true_areas, found_areas = areas_of(table)
    overlaps = table.pixels / (true_areas + found_areas - table.pixels)
    fits = (overlaps >= threshold) & (table.segments > 0) & (table.regions > 0)
    pairs = table.segments.astype(np.int32), table.regions.astype(np.int32)
    candidates = csr_array((fits, pairs))
    candidates.eliminate_zeros()
    matches = np.count_nonzero(maximum_bipartite_matching(candidates) >= 0)
    return float(2 * matches / objects)


def instance_f1(
    labels: ArrayLike,
    truth: ArrayLike,
    *,
    threshold: float = 0.5,
    background: int | Literal["auto"] | None = "auto",
    ignore_labels: IgnoredLabels = (),
) -> float:
    """The F1 score of detection: twice the matches, over the found and the true objects together.

    As many objects as possible are matched, one to one.

    Parameters
    ----------
    labels, truth : integer arrays
        A label for each object. Negative pixels are background, and are not left out.
    threshold : float
        The least intersection over union (IoU) at which two objects that overlap may match.
    background : int, "auto" or None
        A label that is background too, in both. "auto" is 0 in an image that has no negative
        pixel, so each of the two may follow either convention.
    ignore_labels : int or sequence of int
        Labels of `truth` whose pixels are left out of both images.

    Returns
    -------
    float
        From 0 to 1, and 1 if neither has an object. Higher is better.

    Raises
    ------
    TypeError
        If `labels` or `truth` are not integers.
    ValueError
        If their shapes differ, or `threshold` is not from 0 to 1.

    Examples
    --------
    >>> from smalti import metrics
    >>> metrics.instance_f1([[0, 0, -1, 1, -1, 2]], [[5, 5, 5, 0, 0, 0]])
    0.5
    """
    threshold = check_float(threshold, "threshold", 0, 1)
    if isinstance(background, str):
        check_choice(background, "background", ("auto",))
    elif background is not None:
        check_label(background, "background")
    ignored = check_ignored(ignore_labels)
    given = check_label_image(labels)
    found = _objects(given, background, np.zeros(given.shape, bool))
    truths = check_truths(truth, given.shape)
    wanted = (_objects(one, background, np.isin(one, ignored)) for one in truths)
    return float(np.mean([_f1(found, one, threshold) for one in wanted]))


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
    return found.astype(bool, copy=False), wanted.astype(bool, copy=False)


def jaccard(mask: ArrayLike, truth: ArrayLike) -> float:
    """Two masks' intersection over their union, or 1 if both are empty. Non-zero is the object.

    Returns
    -------
    float
        The Jaccard index (IoU), from 0 to 1.

    Raises
    ------
    ValueError
        If the two masks differ in shape, or have no pixels.

    Examples
    --------
    >>> from smalti import metrics
    >>> metrics.jaccard([[1, 1, 0, 0]], [[1, 0, 0, 0]])
    0.5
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

    Raises
    ------
    ValueError
        If the two masks differ in shape, or have no pixels.

    Examples
    --------
    >>> from smalti import metrics
    >>> metrics.pixel_accuracy([[1, 1, 0, 0]], [[1, 0, 0, 0]])
    0.75
    """
    found, wanted = _check_masks(mask, truth)
    return float(np.count_nonzero(found == wanted) / found.size)
