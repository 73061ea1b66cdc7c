"""Each region's statistic of the values under it, on a GPU."""

import numpy as np

from ....core.arrays import namespace
from ....core.typing import DeviceArray
from ....kernels.labels.cuda.regions import extreme_of_regions, measure_regions, sum_regions
from ...inputs.labels import CheckedLabels
from ..reduction import Reduction, blank_rows, interpolate, quantile_ranks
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
    return ordered.take(
        starts.take(longest_first.take(xp.searchsorted(starts, firsts, "right") - 1))
    )


def _order_statistic(
    labels: DeviceArray, column: DeviceArray, area: DeviceArray, reduction: Reduction
) -> DeviceArray:
    """The (regions,) modes, or the (regions, quantiles) quantiles. An empty region's are any."""
    xp, (regions, ordered) = namespace(labels), _sorted_by_region(labels, column)
    ends = area.cumsum() + (len(labels) - area.sum())
    firsts = (ends - area).clip(None, len(labels) - 1)
    last = ordered.take((ends - 1).clip(0, None))
    if reduction.statistic == "mode":
        found = _modes(regions, ordered, firsts)
    else:
        *ranks, fraction = quantile_ranks(area[:, None], xp.asarray(np.array(reduction.quantiles)))
        lower, upper = (ordered.take(firsts[:, None] + rank) for rank in ranks)
        found = interpolate(lower, upper, fraction, reduction.statistic)
        last = last[:, None]
    return xp.where(last != last, last, found)  # NaN sorts last


def reduce_values(labels: CheckedLabels, values: DeviceArray, reduction: Reduction) -> DeviceArray:
    """Each label's statistic of (pixels, channels) values."""
    xp, raster, count = namespace(values), labels.raster[None], labels.n_regions
    statistic = reduction.statistic
    given, is_summed = for_cuda_kernels(values), statistic in ("sum", "mean", "std")
    dtype = float if is_summed or statistic == "quantile" else values.dtype
    if count == 0:
        added = (len(reduction.quantiles),) if reduction.quantiles else ()
        return xp.zeros((0, *added, values.shape[1]), dtype)
    measures, sums = measure_regions(raster, count, given if is_summed else None)
    area = measures[0, :, 0]
    if statistic == "sum":
        return sums[0]
    if statistic in ("min", "max"):
        rows = extreme_of_regions(raster, count, given, statistic == "max")[0]
    elif is_summed:
        divisor = area[:, None].clip(1, None)
        rows = sums[0] / divisor
        if statistic == "std":
            deviations = given - rows.take(xp.maximum(raster.reshape(-1), 0), axis=0)
            rows = xp.sqrt(sum_regions(raster, count, deviations * deviations)[0] / divisor)
    else:
        flat, channels = raster.reshape(-1), range(given.shape[1])
        columns = [_order_statistic(flat, given[:, at].copy(), area, reduction) for at in channels]
        rows = xp.stack(columns, axis=-1)
    return blank_rows(rows.astype(dtype), area > 0)
