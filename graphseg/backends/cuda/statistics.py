"""Each region's statistic of the values under it, on a GPU."""

import numpy as np

from ....core.arrays import namespace
from ....core.typing import DeviceArray
from ....kernels.labels.cuda.regions import extreme_of_regions, measure_regions, sum_regions
from ...inputs.labels import CheckedLabels, check_no_gaps
from .images import for_cuda_kernels


def sum_labels(labels: CheckedLabels, values: DeviceArray) -> DeviceArray:
    """The sums of (images, ..., channels) values, read where they lie if they are planes."""
    planes, count = namespace(values).moveaxis(values, -1, 1), labels.n_regions
    is_planar = values.ndim > 2 and planes.flags.c_contiguous
    given = for_cuda_kernels(planes if is_planar else values)
    return sum_regions(labels.raster[None], max(count, 1), given, is_planar)[0, :count]


def _sorted_by_region(labels: DeviceArray, column: DeviceArray) -> tuple[DeviceArray, DeviceArray]:
    """The flat labels and values in the order of both. Masked pixels come first."""
    xp = namespace(labels)
    if column.dtype.kind == "f":  # CuPy sorts by bits, so a NaN with its sign set would come first
        column = xp.where(column != column, column.dtype.type(np.nan), column)
    order = xp.argsort(column)
    order = order.take(xp.argsort(labels.take(order)))
    return labels.take(order), column.take(order)


def _modes(labels: DeviceArray, ordered: DeviceArray, firsts: DeviceArray) -> DeviceArray:
    """The least of the commonest values of each region, whose values start at `firsts`."""
    xp = namespace(labels)
    changes = xp.flatnonzero((labels[1:] != labels[:-1]) | (ordered[1:] != ordered[:-1])) + 1
    cuts = xp.concatenate([xp.zeros(1, np.int64), changes, xp.full(1, len(labels), np.int64)])
    starts, lengths = cuts[:-1], cuts[1:] - cuts[:-1]
    longest_first = xp.argsort((labels.take(starts).astype(np.int64) << 32) - lengths)
    return ordered.take(starts.take(longest_first.take(xp.searchsorted(starts, firsts))))


def _order_statistic(
    labels: DeviceArray, column: DeviceArray, area: DeviceArray, statistic: str
) -> DeviceArray:
    xp, (regions, ordered) = namespace(labels), _sorted_by_region(labels, column)
    firsts = area.cumsum() - area + (len(labels) - area.sum())
    lower, upper, last = (
        ordered.take(firsts + at) for at in ((area - 1) // 2, area // 2, area - 1)
    )
    if statistic == "median":
        found = lower.astype(float) / 2 + upper.astype(float) / 2
    elif statistic == "mode":
        found = _modes(regions, ordered, firsts)
    else:
        found = lower if statistic == "lower_median" else upper
    return xp.where(last != last, last, found)  # NaN sorts last


def reduce_values(labels: CheckedLabels, values: DeviceArray, statistic: str) -> DeviceArray:
    """Each region's statistic of (pixels, channels) values."""
    xp, raster, count = namespace(values), labels.raster[None], labels.n_regions
    given, is_summed = for_cuda_kernels(values), statistic in ("sum", "mean", "std")
    dtype = float if is_summed or statistic == "median" else values.dtype
    if count == 0:
        return xp.zeros((0, values.shape[1]), dtype)
    measures, sums = measure_regions(raster, count, given if is_summed else None)
    area = measures[0, :, 0]
    check_no_gaps(area > 0)
    if statistic in ("min", "max"):
        return extreme_of_regions(raster, count, given, statistic == "max")[0].astype(dtype)
    if statistic == "sum":
        return sums[0]
    if not is_summed:
        flat, channels = raster.reshape(-1), range(given.shape[1])
        columns = [_order_statistic(flat, given[:, at].copy(), area, statistic) for at in channels]
        return xp.stack(columns, axis=1).astype(dtype)
    means = sums[0] / area[:, None]
    if statistic == "mean":
        return means
    gaps = given - means.take(xp.maximum(raster.reshape(-1), 0), axis=0)
    return xp.sqrt(sum_regions(raster, count, gaps * gaps)[0] / area[:, None])
