"""Scores of boundaries: by nearness, as for superpixels, and by matching, as in BSDS500."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ...core.checks import check_float, check_int
from ...core.typing import ArrayLike
from .overlaps import IgnoredLabels, check_label_image, labeled_truths, small_labels

_MAX_CANDIDATES = 2**24  # pairs that may be matched, of about 100 bytes each
_SAMPLED_POINTS = 1000


def _boundary(labels: np.ndarray, inside: np.ndarray) -> np.ndarray:
    """The pixels that differ from the next along some axis, where both are `inside`."""
    found = np.zeros(labels.shape, bool)
    for axis in range(labels.ndim):
        marks, own, valid = (array.swapaxes(0, axis) for array in (found, labels, inside))
        marks[:-1] |= (own[1:] != own[:-1]) & valid[1:] & valid[:-1]
    return found


def _label_pairs(
    labels: ArrayLike, truth: ArrayLike, ignore_labels: IgnoredLabels
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The checked labels, with each truth."""
    regions = small_labels(check_label_image(labels))
    if regions.max() < 0:
        raise ValueError("labels has no labeled pixel")
    return ((regions, one) for one in labeled_truths(truth, regions.shape, ignore_labels))


def _share_near(sought: np.ndarray, other: np.ndarray, tolerance: int) -> float:
    """The share of the boundary pixels of `sought` that are near one of `other`; 1 for none."""
    from scipy.ndimage import maximum_filter

    radius = min(check_int(tolerance, "tolerance", 0), max(other.shape))
    near = maximum_filter(_boundary(other, other >= 0), 2 * radius + 1)
    hits = near[_boundary(sought, (sought >= 0) & (other >= 0))]
    return float(hits.mean()) if hits.size else 1.0


def _harmonic_mean(precision: float, recall: float) -> float:
    return 2 * precision * recall / (precision + recall) if precision + recall else 0.0


def boundary_recall(
    labels: ArrayLike, truth: ArrayLike, *, tolerance: int = 2, ignore_labels: IgnoredLabels = ()
) -> float:
    """The share of true boundary pixels within `tolerance` pixels, on every axis, of a found one.

    A boundary pixel differs from the next along some axis. A truth with none scores 1.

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
    >>> metrics.boundary_recall([[0, 1, 1, 1]], [[7, 7, 8, 9]], tolerance=1)
    0.5
    """
    pairs = _label_pairs(labels, truth, ignore_labels)
    return float(np.mean([_share_near(true, found, tolerance) for found, true in pairs]))


def boundary_precision(
    labels: ArrayLike, truth: ArrayLike, *, tolerance: int = 2, ignore_labels: IgnoredLabels = ()
) -> float:
    """The share of found boundary pixels within `tolerance` pixels, on every axis, of a true one.

    It is the counterpart of `boundary_recall`. Labels with no boundary score 1.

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
    >>> metrics.boundary_precision([[0, 1, 1, 2]], [[7, 7, 7, 8]], tolerance=1)
    0.5
    """
    pairs = _label_pairs(labels, truth, ignore_labels)
    return float(np.mean([_share_near(found, true, tolerance) for found, true in pairs]))


def boundary_f_measure(
    labels: ArrayLike, truth: ArrayLike, *, tolerance: int = 2, ignore_labels: IgnoredLabels = ()
) -> float:
    """The harmonic mean of `boundary_precision` and `boundary_recall`.

    One pixel may vouch for many near it. To compare with published scores on BSDS500, whose
    benchmark pairs the pixels one to one, use `match_boundaries`.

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
    >>> round(metrics.boundary_f_measure([[0, 1, 1, 2]], [[7, 7, 7, 8]], tolerance=1), 3)
    0.667
    """
    return _harmonic_mean(
        boundary_precision(labels, truth, tolerance=tolerance, ignore_labels=ignore_labels),
        boundary_recall(labels, truth, tolerance=tolerance, ignore_labels=ignore_labels),
    )


class BoundaryMatch(NamedTuple):
    """Counts of boundary pixels, and the scores that they give. Made by `match_boundaries`.

    For a data set, add up its images' counts: ``BoundaryMatch(*map(sum, zip(*matches)))``.
    """

    found: int
    found_matched: int  # in at least one truth
    true: int  # summed over the truths
    true_matched: int

    @property
    def precision(self) -> float:
        """The share of found pixels that have a partner; 1 if there are none."""
        return self.found_matched / self.found if self.found else 1.0

    @property
    def recall(self) -> float:
        """The share of true pixels that have a partner; 1 if there are none."""
        return self.true_matched / self.true if self.true else 1.0

    @property
    def f_measure(self) -> float:
        """The harmonic mean of the two."""
        return _harmonic_mean(self.precision, self.recall)


def _partners(found: np.ndarray, true: np.ndarray, radius: float) -> np.ndarray:
    """The `found` points that are paired with `true` ones, as many and as near as can be."""
    from scipy.sparse import csr_array
    from scipy.sparse.csgraph import min_weight_full_bipartite_matching
    from scipy.spatial import KDTree

    tree, step = KDTree(found), len(true) // _SAMPLED_POINTS + 1
    candidates = step * tree.query_ball_point(true[::step], radius, return_length=True).sum()
    if candidates > _MAX_CANDIDATES:
        raise ValueError(
            f"max_distance is {radius:.0f} pixels here, which gives about {candidates:.0e} pairs "
            "to choose from; lower it, or use boundary_f_measure"
        )
    near = KDTree(true).sparse_distance_matrix(tree, radius, output_type="ndarray")
    # Each true point also has a column of its own, which it takes if it gets no partner.
    alone = np.arange(len(true))
    rows, columns = np.append(near["i"], alone), np.append(near["j"], len(found) + alone)
    # Whole numbers, since the solver can cycle on rounded sums; and from 1, since 0 is no edge.
    distances = np.append(near["v"], np.full(len(true), 100 * max(radius, 1)))
    costs = np.rint(100 * distances) + 1
    places = rows.astype(np.int32), columns.astype(np.int32)
    matrix = csr_array((costs, places), shape=(len(true), len(found) + len(true)))
    taken = min_weight_full_bipartite_matching(matrix)[1]
    return np.asarray(taken[taken < len(found)])


def match_boundaries(
    labels: ArrayLike,
    truth: ArrayLike,
    *,
    max_distance: float = 0.0075,
    ignore_labels: IgnoredLabels = (),
) -> BoundaryMatch:
    """Boundary precision, recall and F-measure, as the BSDS500 benchmark defines them.

    Boundaries are thinned, and the found pixels are paired one to one with those of each truth, by
    a minimum-cost assignment. A found pixel is correct if it has a partner in any truth.

    Parameters
    ----------
    labels, truth : 2-D integer arrays
        `truth` may be a list of them.
    max_distance : float
        The greatest distance between partners, as a share of the image's diagonal.
    ignore_labels : int or sequence of int
        True labels whose pixels are left out.

    Returns
    -------
    BoundaryMatch
        With `precision`, `recall` and `f_measure`, each from 0 to 1. Higher is better.

    Raises
    ------
    ValueError
        If `labels` is a volume, or if over 16 million pairs of pixels lie within `max_distance`.

    References
    ----------
    Martin, Fowlkes and Malik, "Learning to detect natural image boundaries using local brightness,
        color, and texture cues", IEEE TPAMI 26, 2004.

    Examples
    --------
    >>> from smalti import metrics
    >>> match = metrics.match_boundaries([[0, 1, 1, 2]], [[7, 7, 8, 8]], max_distance=0.3)
    >>> match.precision, match.recall
    (0.5, 1.0)
    """
    from skimage.morphology import thin

    max_distance = check_float(max_distance, "max_distance", 0, 1)
    pairs = list(_label_pairs(labels, truth, ignore_labels))
    regions = pairs[0][0]
    if regions.ndim != 2:
        raise ValueError("labels must be 2-D; for a volume, use boundary_f_measure")
    is_judged = np.any([true >= 0 for _, true in pairs], axis=0)
    found = np.argwhere(thin(_boundary(regions, (regions >= 0) & is_judged)))
    radius = max_distance * math.hypot(*regions.shape)
    is_matched, total, matched = np.zeros(len(found), bool), 0, 0
    for _, true in pairs:
        points = np.argwhere(thin(_boundary(true, (regions >= 0) & (true >= 0))))
        partners = _partners(found, points, radius)
        is_matched[partners] = True
        total += len(points)
        matched += len(partners)
    return BoundaryMatch(len(found), int(is_matched.sum()), total, matched)
