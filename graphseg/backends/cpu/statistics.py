"""Each region's statistic of the values under it, on a CPU."""

import numpy as np

from ....core.arrays import as_kernel_array
from ....kernels.labels.cpu.planar import sum_planes
from ....kernels.labels.cpu.regions import (
    Members,
    extreme_of_regions,
    list_members,
    measure_regions,
    sum_regions,
)
from ....kernels.measures.intensities import describe_regions
from ....kernels.measures.ranks import region_modes, select_ranks
from ...inputs.labels import CheckedLabels, labels_of_count
from ..reduction import Reduction, blank_rows, interpolate, quantile_ranks
from .labeling import relabel_values


def number_densely(labels: np.ndarray, background: int | None) -> tuple[CheckedLabels, np.ndarray]:
    """Any integer labels as `0..n-1`, and the 64-bit label that each of those stands for."""
    dense, ids = relabel_values(labels, background, 0, 1)
    return labels_of_count(dense, len(ids)), ids if ids.dtype == np.uint64 else ids.astype(np.int64)


def used_members(members: Members) -> tuple[Members, np.ndarray]:
    """The regions that have a pixel, and whether each has."""
    spans, offsets = members
    is_used = offsets[1:] > offsets[:-1]
    return Members(spans, np.append(offsets[:-1][is_used], offsets[-1])), is_used


def sum_labels(
    labels: CheckedLabels, values: np.ndarray, workers: int, members: Members | None = None
) -> np.ndarray:
    """The sums of (pixels, channels) values, read where they lie if they are stored as planes."""
    if values.shape[1] > 1 and values.T.flags.c_contiguous:
        return sum_planes(as_kernel_array(values.T), labels.raster, labels.n_regions, workers)
    members = members or list_members(labels.raster, labels.n_regions, workers)
    return sum_regions(as_kernel_array(values), members, workers)


def reduce_members(
    members: Members, shape: tuple[int, ...], values: np.ndarray, reduction: Reduction, workers: int
) -> np.ndarray:
    """Any statistic but a sum or a mean, for regions of which none is empty."""
    statistic, given = reduction.statistic, as_kernel_array(values)
    if statistic in ("min", "max"):
        return extreme_of_regions(given, members, statistic == "max", workers).astype(values.dtype)
    if statistic == "std":
        return describe_regions(given, members, workers).std
    area = measure_regions(members, shape, workers)[0]
    if statistic == "mode":
        return region_modes(given, members, area, workers).astype(values.dtype)
    lower, upper, fraction = quantile_ranks(area[:, None], np.array(reduction.quantiles))
    found = select_ranks(given, members, area, np.hstack([lower, upper]), workers)
    below, above = np.split(found, 2, axis=1)
    return interpolate(below, above, fraction[..., None], statistic)


def reduce_values(
    labels: CheckedLabels, values: np.ndarray, reduction: Reduction, workers: int
) -> np.ndarray:
    """Each label's statistic of (pixels, channels) values."""
    members = list_members(labels.raster, labels.n_regions, workers)
    if reduction.statistic == "sum":
        return sum_labels(labels, values, workers, members)
    if reduction.statistic == "mean":
        area = measure_regions(members, labels.raster.shape, workers)[0]
        with np.errstate(invalid="ignore"):
            return sum_labels(labels, values, workers, members) / area[:, None]
    used, is_used = used_members(members)
    found = reduce_members(used, labels.raster.shape, values, reduction, workers)
    rows = np.zeros((len(is_used), *found.shape[1:]), found.dtype)
    rows[is_used] = found
    return blank_rows(rows, is_used)
