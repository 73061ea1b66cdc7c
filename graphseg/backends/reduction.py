"""What `reduce_regions` asks of a backend, and the arithmetic that every backend shares."""

from typing import NamedTuple

import numpy as np

from ...core.arrays import namespace
from ...core.typing import Array


class Reduction(NamedTuple):
    """It gives (regions, channels) rows; or with `quantiles`, (regions, quantiles, channels).

    "lower" and "upper" are the values on either side of a quantile, and a median is a quantile.
    """

    statistic: str
    quantiles: tuple[float, ...] = ()
    skipna: bool = False


def quantile_ranks(area: Array, quantile: Array | float) -> tuple[Array, Array, Array]:
    """The ranks on either side of a quantile of `area` values, and how far between it lies."""
    position = (area - 1).clip(0, None) * quantile
    lower = position.astype(np.int64)
    return lower, lower + (position > lower), position - lower


def interpolate(lower: Array, upper: Array, fraction: Array, statistic: str = "quantile") -> Array:
    """The float64 value so far from `lower` to `upper`, or the one that `statistic` names."""
    if statistic != "quantile":
        return lower if statistic == "lower" else upper
    lower, upper = lower.astype(float), upper.astype(float)
    with np.errstate(invalid="ignore"):
        between = lower * (1 - fraction) + upper * fraction
    return namespace(lower).where(lower == upper, lower, between)


def blank_rows(rows: Array, is_used: Array) -> Array:
    """NaN in place of the rows that are not used. Integers then become float64."""
    if is_used.all():
        return rows
    floats = rows if rows.dtype.kind == "f" else rows.astype(float)
    is_used = is_used.reshape(is_used.shape + (1,) * (rows.ndim - is_used.ndim))
    return namespace(rows).where(is_used, floats, floats.dtype.type(np.nan))
