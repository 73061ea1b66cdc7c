"""The two conventions for labels that come out: from 0 with -1 outside, or from 1 with 0."""

from typing import Any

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
