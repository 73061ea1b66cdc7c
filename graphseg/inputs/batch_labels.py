"""Refuses labels that may be a batch's or a volume's, which have the same shape.

Only their values are looked at, so a copy, a view and a tensor all get the same answer.
"""

from typing import Any

import numpy as np

from ...core.arrays import check_array, is_dask
from ...core.devices import asnumpy

_MIN_SIDE = 8  # in a thinner slice, any numbering may be in raster order by chance
_SAMPLED_PAIRS = 8  # of neighboring slices
_MAX_CLASSES = 3  # a volume of so few regions may well number each slice from 0
_MIN_AGREEMENT = 0.85  # between the neighboring slices of such a volume


def _counts_from_start(labels: np.ndarray) -> bool:
    """Whether the labels count from 0 or 1 in raster order, as smalti numbers one image."""
    greatest = np.maximum.accumulate(labels.ravel().clip(0))
    first = int(greatest[-1] > _MAX_CLASSES)  # a mask may well begin with a 1
    return bool(greatest[0] <= first and (greatest[1:] - greatest[:-1] <= 1).all())


def may_be_batch(labels: Any) -> bool:
    """Whether each slice is numbered like an image of its own, and they differ as images do."""
    if getattr(labels, "ndim", 0) != 3 or is_dask(labels):
        return False
    if len(labels) < 2 or min(labels.shape[1:]) < _MIN_SIDE:
        return False
    agreements, regions = [], 0
    for index in range(len(labels) - 1, 0, -max(len(labels) // _SAMPLED_PAIRS, 1)):
        pair = check_array(asnumpy(labels[index - 1 : index + 1]), "labels")
        if pair.dtype.kind not in "iu" or pair[1, 0, 0] > 1:  # most volumes stop here
            return False
        if not all(map(_counts_from_start, pair[::-1])):
            return False
        agreements.append(np.mean(pair[0] == pair[1]))
        regions = max(regions, int(pair.max()) + 1)
    agreement = float(np.mean(agreements))
    return agreement < (1 if regions > _MAX_CLASSES else _MIN_AGREEMENT)


def check_not_batch(labels: Any, batched: bool | None, remedy: str) -> None:
    """Raise `ValueError` unless the labels are one image's. `remedy` is what a batch should use."""
    if batched:
        raise ValueError(f"batched=True is not supported here; use {remedy}")
    if batched is None and may_be_batch(labels):
        raise ValueError(
            "each slice of labels counts from the start, as the images of a batch do; "
            f"for a batch use {remedy}, and for a volume pass batched=False"
        )
