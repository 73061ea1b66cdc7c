"""Components and new numbers of a mask or labels on a GPU."""

import numpy as np

from ....core.arrays import namespace
from ....core.devices import asnumpy
from ....core.typing import DeviceArray
from ....kernels.labels.cuda.components import find_pieces, number_regions
from ....kernels.morphology.cuda.components import join_diagonals
from ...raster import Raster


def relabel_values(
    values: DeviceArray, background: int | None, start_label: int
) -> tuple[DeviceArray, DeviceArray]:
    """The labels numbered in order from `start_label`, and the old numbers."""
    xp = namespace(values)
    found = xp.unique(values)
    ids = asnumpy(found)
    if values.dtype.kind == "f" and not (np.isfinite(ids).all() and (ids % 1 == 0).all()):
        raise ValueError("labels must be whole numbers; for a mask, compare with a threshold")
    kept = (ids >= 0) & (ids != background)
    numbers = np.where(kept, kept.cumsum() - 1, -1).astype(np.int32) + start_label
    return xp.asarray(numbers)[xp.searchsorted(found, values)], xp.asarray(ids[kept])


def _as_int32(values: DeviceArray, background: int | None) -> DeviceArray:
    """Labels that are equal where `values` are, and negative outside."""
    is_narrow = np.can_cast(values.dtype, np.int32)
    if not is_narrow and (values.dtype.kind == "f" or int(values.max()) >= 2**31):
        return relabel_values(values, background, 0)[0]
    labels = (values if is_narrow else values.clip(0, None)).astype(np.int32)
    is_outside = values < 0
    if background is not None and 0 <= background < 2**31:
        is_outside |= labels == background
    return namespace(values).where(is_outside, np.int32(-1), labels)


def find_components(
    values: DeviceArray, raster: Raster, connectivity: int, background: int | None, start_label: int
) -> DeviceArray:
    """The components in raster order, in the shape of `values`."""
    xp = namespace(values)
    if raster.mask.size:
        inside = xp.asarray(raster.mask.reshape(values.shape) != 0)
        labels = _as_int32(xp.where(inside, values, values.dtype.type(0)), background)
        labels = xp.where(inside, labels, np.int32(-1))
    else:
        labels = _as_int32(values, background)
    if int(labels.max()) < 0:
        return xp.full(values.shape, start_label - 1, np.int32)
    labels = xp.ascontiguousarray(labels).reshape(1, *raster.shape)
    found, pieces, _ = find_pieces(labels)
    if connectivity > 1:
        join_diagonals(labels, found, pieces.parents, connectivity)
    number_regions(found, pieces)
    if start_label:
        found += start_label
    return found.reshape(values.shape)
