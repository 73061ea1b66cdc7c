"""The two conventions for labels that come out: from 0 with -1 outside, or from 1 with 0."""

from typing import Any

import numpy as np

from ..core.arrays import is_dask
from ..core.checks import check_int


def check_start_label(start_label: object, name: str = "start_label") -> int:
    return check_int(start_label, name, 0, 1)


def numbered_from(labels: Any, start_label: int) -> Any:
    """New labels that count from 0, counted from `start_label`. Those in memory are used up."""
    if start_label == 0:
        return labels
    if is_dask(labels):
        return labels + start_label
    labels += start_label
    return labels


def without_nodes(clusters: np.ndarray, is_empty: np.ndarray) -> np.ndarray:
    """Give -1 to some nodes, of which each is alone in its cluster, and close the gaps."""
    if not is_empty.any():
        return clusters
    is_kept = np.ones(clusters.max() + 1, bool)
    is_kept[clusters[is_empty]] = False
    return np.where(is_kept, is_kept.cumsum() - 1, -1).astype(np.int32)[clusters]
