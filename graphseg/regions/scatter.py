"""Reducing values over regions, and painting regions, on plain arrays.

Labels have a first axis of images, and values are (images, ..., channels) views, whose spatial axes
may be coarser. Rows are packed: each image's regions follow those of the one before.
"""

import itertools
import math

import numpy as np

from ...core.arrays import check_array, namespace, on_gpu
from ...core.checks import check_raster_shape
from ...core.devices import asnumpy
from ...core.typing import Array, ArrayLike, Labels
from ..backends.base import Backend
from ..backends.reduction import Reduction
from ..inputs.cells import cell_image, upsample
from ..inputs.labels import CheckedLabels, check_label_range, count_labels, labels_of_count


def region_offsets(labels: Array) -> np.ndarray:
    """Check a batch of labels. Returns where each image's rows begin, and then their number."""
    if len(labels) == 1:
        return np.array([0, count_labels(labels[0])])
    check_raster_shape(labels.shape[1:], "labels")
    count_labels(labels.reshape(len(labels), -1))
    counts = asnumpy(labels.reshape(len(labels), -1).max(axis=1)).astype(np.int64) + 1
    check_label_range(-1, int(counts.sum()) - 1, labels.size)
    return np.concatenate([[0], counts.cumsum()])


def number_by_rows(labels: Array, offsets: np.ndarray) -> CheckedLabels:
    """One label image, numbered by the rows."""
    if len(labels) == 1:
        return labels_of_count(labels[0], int(offsets[-1]))
    xp, flat = namespace(labels), labels.reshape(len(labels), -1).astype(np.int32)
    stacked = xp.where(flat < 0, flat, flat + xp.asarray(offsets[:-1, None].astype(np.int32)))
    return labels_of_count(stacked.reshape(-1, labels.shape[-1]), int(offsets[-1]))


def _cells(backend: Backend, labels: Array, coarse: tuple[int, ...]) -> Labels:
    return cell_image(labels.shape, (len(labels), *coarse), backend.xp)


def sum_values(backend: Backend, labels: Array, offsets: np.ndarray, values: Array) -> Array:
    """The (rows, channels) float64 sums. A row may have no pixel."""
    channels, coarse = values.shape[-1], values.shape[1:-1]
    if offsets[-1] == 0:
        return backend.xp.zeros((0, channels))
    if coarse != labels.shape[1:]:
        flat, cells = values.reshape(-1, channels), _cells(backend, labels, coarse)
        return backend.pool_cells(number_by_rows(labels, offsets), cells, flat, len(flat), False)
    if on_gpu(values):
        return backend.sum_by_label(number_by_rows(labels, offsets), values)
    if len(labels) == 1 or values.flags.c_contiguous:
        return backend.sum_by_label(number_by_rows(labels, offsets), values.reshape(-1, channels))
    counts = np.diff(offsets).tolist()  # image by image, which copies no planes
    return np.concatenate(
        [
            backend.sum_by_label(labels_of_count(own, count), pixels.reshape(-1, channels))
            for own, count, pixels in zip(labels, counts, values, strict=True)
        ]
    )


def spread_rows(
    backend: Backend,
    labels: Array,
    offsets: np.ndarray,
    table: Array,
    coarse: tuple[int, ...],
    is_planar: bool,
) -> Array:
    """Paint the rows of `table` after its first, which is for masked pixels.

    With a `coarse` shape, each cell gets the sum of its pixels: the adjoint of `sum_values`. With
    `is_planar`, the channels come second.
    """
    stacked, xp = number_by_rows(labels, offsets), backend.xp
    if coarse != labels.shape[1:]:
        cells, count = _cells(backend, labels, coarse), len(labels) * math.prod(coarse)
        out = backend.pool_cells(stacked, cells, table[1:], count, True).astype(table.dtype)
    elif is_planar and table.itemsize <= 8:
        out = xp.empty((len(labels), table.shape[1], *coarse), table.dtype)
        if on_gpu(out):  # at once, since a launch for each image would cost more than the work
            backend.paint_planes(stacked, table, out.swapaxes(0, 1))
            return out
        for image, (first, stop) in enumerate(itertools.pairwise(offsets.tolist())):
            own = xp.concatenate([table[:1], table[1 + first : 1 + stop]])
            backend.paint_planes(labels_of_count(labels[image], stop - first), own, out[image])
        return out
    else:
        out = backend.paint(stacked.raster, table)
    out = out.reshape(len(labels), *coarse, table.shape[1])
    return xp.ascontiguousarray(xp.moveaxis(out, -1, 1)) if is_planar else out


def region_areas(backend: Backend, labels: Array, offsets: np.ndarray) -> Array:
    """Each row's count of pixels, which may be 0."""
    return backend.region_areas(number_by_rows(labels, offsets))


def _reduce_all(
    backend: Backend, labels: Array, offsets: np.ndarray, values: Array, reduction: Reduction
) -> Array:
    statistic, channels = reduction.statistic, values.shape[-1]
    if statistic == "count":
        return backend.xp.tile(region_areas(backend, labels, offsets)[:, None], (1, channels))
    if statistic in ("mean", "sum") and (len(labels) > 1 or values.shape[:-1] != labels.shape):
        sums = sum_values(backend, labels, offsets, values)
        if statistic == "sum":
            return sums
        with np.errstate(invalid="ignore"):
            return sums / region_areas(backend, labels, offsets)[:, None]
    pixels = upsample(values, labels.shape[1:], 1).reshape(-1, channels)
    return backend.reduce_regions(number_by_rows(labels, offsets), pixels, reduction)


def reduce_pixels(backend: Backend, labels: Array, values: Array, reduction: Reduction) -> Array:
    """The rows of a reduction. Masked values are skipped, by leaving their pixels out."""
    offsets = region_offsets(labels)
    skipped: Array | None = None
    if isinstance(values, np.ma.MaskedArray):
        skipped = np.ma.getmaskarray(values) if np.ma.is_masked(values) else None
        values = values.data
    if reduction.skipna and values.dtype.kind == "f":
        skipped = values != values if skipped is None else skipped | (values != values)
    if skipped is None or not skipped.any():
        return _reduce_all(backend, labels, offsets, values, reduction)

    channels = values.shape[-1]
    together = channels if (skipped == skipped[..., :1]).all() else 1
    parts = []
    for first in range(0, channels, together):
        kept = labels.astype(np.int32)
        kept[upsample(skipped[..., first], labels.shape[1:], 1)] = -1
        own = values[..., first : first + together]
        parts.append(_reduce_all(backend, kept, offsets, own, reduction))
    return backend.xp.concatenate(parts, axis=-1)


def fill_table(backend: Backend, rows: Array, fill: ArrayLike | float) -> Array:
    """`rows`, after one that holds `fill`."""
    filler, outside = check_array(asnumpy(fill), "fill"), np.empty((1, *rows.shape[1:]), rows.dtype)
    with np.errstate(invalid="ignore"):
        outside[0] = filler
    if rows.dtype.kind != "f" and np.any(outside[0] != filler):
        raise ValueError(f"fill={fill!r} does not fit values of dtype {rows.dtype}; convert values")
    return backend.xp.concatenate([backend.xp.asarray(outside), rows], dtype=rows.dtype)


def paint_offsets(labels: Array, rows: int, is_batch: bool) -> np.ndarray:
    """Check that `rows` are enough for one image, or exactly those of a batch."""
    if not is_batch:
        count_labels(labels[0], rows)
        return np.array([0, rows])
    if (offsets := region_offsets(labels))[-1] != rows:
        raise ValueError(f"values has {rows} rows, but the batch has {offsets[-1]} regions")
    return offsets
