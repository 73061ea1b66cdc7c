"""Components, distances and new numbers of a mask or labels in memory, whole or as one tile.

`values` may be a masked array, and `mask` is as kernels take it.
"""

import numpy as np

from ....core.arrays import as_kernel_array
from ....kernels.image.spec import NO_MASK
from ....kernels.morphology.cpu.components import label_objects
from ....kernels.morphology.cpu.distances import distances_in_box
from ....kernels.morphology.cpu.object_runs import Objects, as_objects
from ....kernels.morphology.cpu.relabeling import find_labels, paint_parts
from ...raster import Raster


def _checked_objects(values: np.ndarray, mask: np.ndarray, background: int | None) -> Objects:
    if np.ma.is_masked(values):
        shown = ~np.ma.getmaskarray(values)
        mask = shown & (mask.reshape(shown.shape) != 0) if mask.size else shown
    values = np.asarray(values)
    if values.dtype.kind == "f":
        is_bad = (np.trunc(values) != values) | np.isinf(values)
        if (is_bad & (mask.reshape(values.shape) != 0) if mask.size else is_bad).any():
            raise ValueError("labels must be whole numbers; for a mask, compare with a threshold")
        values = np.asarray(values + 0.0)  # which turns -0.0 into 0.0
    return as_objects(values, mask, background)


def find_components(
    values: np.ndarray,
    mask: np.ndarray,
    connectivity: int,
    background: int | None,
    start_label: int,
    workers: int,
) -> tuple[np.ndarray, int]:
    """The components in the shape of `values`, and their count."""
    objects = _checked_objects(values, mask, background)
    shape = (1, *values.shape)[-3:]
    labels, count = label_objects(objects, shape, connectivity, start_label, workers)
    return labels.reshape(values.shape), count


def true_pixels(values: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """(depth, height, width) bytes that are zero where `values` is zero or masked."""
    values = np.ma.filled(values, 0).reshape((1, *values.shape)[-3:])
    found = values.view(np.uint8) if values.itemsize == 1 else (values != 0).view(np.uint8)
    return as_kernel_array(found * mask if mask.size else found)


def find_distances(values: np.ndarray, raster: Raster, workers: int) -> np.ndarray:
    """The distance to the nearest zero or masked pixel, in the shape of `values`."""
    whole = tuple(slice(0, size) for size in raster.shape)
    found = distances_in_box(true_pixels(values, raster.mask), whole, raster.spacing, workers)
    return found.reshape(values.shape)


def _as_values(bits: np.ndarray, dtype: np.dtype) -> np.ndarray:
    held = as_kernel_array(np.empty(0, dtype)).dtype
    return bits.astype(f"u{held.itemsize}").view(held).astype(dtype.newbyteorder("="))


def distinct_labels(values: np.ndarray, background: int | None) -> np.ndarray:
    """The labels that are not outside, in no order. One may repeat."""
    parts = find_labels(_checked_objects(values, NO_MASK, background), 1)
    return _as_values(parts.labels, values.dtype)


def relabel_values(
    values: np.ndarray,
    background: int | None,
    start_label: int,
    workers: int,
    old: np.ndarray | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """Each label's index in the sorted `old` ones, which by default are those that occur."""
    parts = find_labels(_checked_objects(values, NO_MASK, background), workers)
    found = _as_values(parts.labels, values.dtype)
    if old is None:
        old, indices = np.unique(found, return_inverse=True)
    else:
        indices = old.searchsorted(found)
    if len(old) >= 2**31:
        raise ValueError(
            f"labels has {len(old):,} regions, too many for int32; relabel it in parts"
        )
    out = np.empty(values.shape, np.int32)
    paint_parts(parts, indices + start_label, start_label - 1, out.reshape(-1), workers)
    return out, old
