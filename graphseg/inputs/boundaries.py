"""Checks a caller's boundary map or affinities, and finds the value that stands for 1."""

from typing import Any

import numpy as np

from ...core.arrays import check_no_gradient, is_dask, namespace
from ...core.typing import Array, ArrayLike
from ..options import HierarchyOptions
from ..weights.base import BoundaryRange
from ..weights.boundary import RESCALE
from .images import ImageLoader

_SAMPLE_SIDE = 64


def is_masked_array(array: Any) -> bool:
    """Whether it is a masked array, or a Dask array that says that its chunks are."""
    return isinstance(array._meta if is_dask(array) else array, np.ma.MaskedArray)


def _nan_where_masked(values: np.ndarray) -> np.ndarray:
    return np.ma.filled(values.astype(float), np.nan)


def check_boundary(
    loader: ImageLoader,
    shape: tuple[int, ...],
    boundary: ArrayLike | None,
    affinities: ArrayLike | None,
) -> Array | None:
    """(1, ...) values of a boundary map, or (axes, ...) values for the pairs along each axis."""
    if boundary is not None and affinities is not None:
        raise ValueError("give boundary or affinities, not both")
    name, given = ("boundary", boundary) if affinities is None else ("affinities", affinities)
    if given is None:
        return None
    check_no_gradient(given, name)
    if isinstance(given, np.ma.MaskedArray):
        given = _nan_where_masked(given)
    values: Any = loader.asarray(given, name)
    if is_masked_array(values):
        values = values.map_blocks(_nan_where_masked, meta=np.empty((0,) * values.ndim))
    per_axis = (len(shape), *shape)
    is_map = affinities is None and values.shape in (shape, (*shape, 1))
    if not is_map and values.shape != per_axis:
        allowed = f"the shape {shape}, or " if affinities is None else ""
        raise ValueError(
            f"{name} must have {allowed}an array for each axis, {per_axis}, not {values.shape}"
        )
    if affinities is not None:
        return 1 - values / np.float32(probability_scale(values, name))
    if not is_map:
        return values
    return values[None] if values.shape == shape else values[None, ..., 0]


def check_boundary_means(means: Array) -> None:
    if not namespace(means).isfinite(means).all():
        raise ValueError(
            "the boundary map holds NaN or infinity between two regions; mask those pixels"
        )


def _peak(values: Any) -> int:
    """The greatest of some integers, or any that is over 1: a sample spares a lazy map a pass."""
    if is_dask(values):
        values = values.map_blocks(np.ma.getdata, meta=np.ma.getdata(values._meta))
    middle = tuple(slice(size // 2, size // 2 + _SAMPLE_SIDE) for size in values.shape)
    sampled = int(values[middle].max())
    return sampled if sampled > 1 else int(values.max())


def probability_scale(values: Any, name: str) -> int:
    """The value that stands for 1, by the dtype alone, so that it is the same in every crop."""
    if values.dtype.kind not in "iu":
        return 1
    peak = _peak(values)
    if values.dtype.itemsize > 2:
        if peak > 1:
            raise ValueError(f"{name} is {values.dtype}, which has no usual full scale; {RESCALE}")
        return 1
    full_scale = np.iinfo(values.dtype).max
    if peak == 1:
        raise ValueError(
            f"{name} holds only 0 and 1, but in {values.dtype} it is {full_scale} that stands for "
            f"1; convert it to bool, or {RESCALE}"
        )
    return full_scale


def boundary_range(values: Any, options: HierarchyOptions, is_image: bool) -> BoundaryRange:
    """What the probabilities 0 and 1 are in a map, which may be in tiles."""
    if is_image and (given := options.given_ranges(1)) is not None:
        return BoundaryRange(given[0, 0], given[0, 1], is_given=True)
    if options.wanted_regions is not None:  # no cut will use a scale, so nothing is refused
        has_full_scale = values.dtype.kind in "iu" and values.dtype.itemsize <= 2
        return BoundaryRange(0, np.iinfo(values.dtype).max if has_full_scale else 1, is_given=True)
    return BoundaryRange(0, probability_scale(values, "the boundary map"), is_given=False)


def check_one_channel(channels: int, options: HierarchyOptions) -> None:
    """Refuse an image that cannot be its own boundary map."""
    if channels != 1:
        raise ValueError(
            f'weight="{options.weight}" needs one channel, not {channels}; pass the map '
            "as boundary=, or channel_axis=None if it is a volume"
        )
