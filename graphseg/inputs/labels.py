"""Checks a caller's label image, and the values that lie under it."""

import math
from typing import Any, NamedTuple

import numpy as np

from ...core.arrays import (
    as_readonly_contiguous,
    check_array,
    expand_palette,
    is_dask,
    is_tensor,
    namespace,
    on_gpu,
    shape_of,
)
from ...core.checks import check_int, check_raster_shape
from ...core.devices import asnumpy
from ...core.typing import Array, ArrayLike
from ...files.picture import Picture
from ...kernels.labels.cpu.rag import label_extremes
from .images import ImageLoader, move_channels_last

_REMEDY = "renumber them with smalti.relabel(labels)"
_MIN_ROOM = 2**22  # rows that even the smallest labels may ask for: a crop keeps its numbers
_MAX_LABEL = 2**63 - 1
_SAMPLED_ROWS = 32
_MIN_GRAY_LEVELS = 32  # a raster of classes has fewer, however speckled it is


class CheckedLabels(NamedTuple):
    raster: np.ndarray  # (depth, height, width) int32 that holds -1 to n_regions - 1
    shape: tuple[int, ...]
    n_regions: int


def check_integers(array: Array, name: str) -> Array:
    if array.dtype.kind == "f":
        raise TypeError(f"{name} must be integers, not {array.dtype}; {_REMEDY}")
    return array


def _is_float(array: object) -> bool:
    dtype = getattr(array, "dtype", "")
    return dtype.kind == "f" if isinstance(dtype, np.dtype) else "float" in str(dtype)


def check_background(background: object) -> int | None:
    return None if background is None else check_int(background, "background", -(2**63), 2**64 - 1)


def _signed_type(dtype: np.dtype) -> type:
    return np.int32 if np.can_cast(dtype, np.int32) else np.int64


def _mark_outside(labels: Array, background: int | None) -> Array:
    """`without_background` of a NumPy or CuPy array, or of a chunk."""
    values = labels.data if isinstance(labels, np.ma.MaskedArray) else labels
    is_wide = values.dtype == np.uint64
    marked: Array = (values.clip(None, _MAX_LABEL) if is_wide else values).astype(
        _signed_type(values.dtype)
    )
    if background is not None:
        marked[(values if is_wide else marked) == background] = -1
    if np.ma.is_masked(labels):
        marked[np.ma.getmask(labels)] = -1
    if is_wide and (marked == _MAX_LABEL).any():
        raise ValueError(f"labels must be below {_MAX_LABEL} here; {_REMEDY}")
    return marked


def without_background(labels: Any, background: int | None) -> Any:
    """The labels, with -1 for `background` and for masked entries, as the same kind of array.

    A Dask array stays lazy. Floats are passed on, for `check_integers` to refuse.
    """
    background = check_background(background)
    is_masked = not is_tensor(labels) and isinstance(labels, np.ma.MaskedArray)
    if (background is None and not is_masked and not is_dask(labels)) or _is_float(labels):
        return labels
    if is_tensor(labels):
        wide = labels.long()
        return wide.masked_fill(wide == background, -1)
    if is_dask(labels):
        if labels.dtype.kind not in "biu" or not isinstance(labels._meta, np.ndarray):
            return labels  # the backend refuses it
        meta = np.empty((0,) * labels.ndim, _signed_type(labels.dtype))
        return labels.map_blocks(_mark_outside, background, meta=meta)
    if not on_gpu(labels):
        array = integer_labels(labels)
        labels = labels if is_masked else array
    return _mark_outside(labels, background)


def _sample_rows(array: Any) -> np.ndarray:
    """Some rows of the middle plane; of a Dask array, from one chunk."""
    if is_dask(array):
        array = array.blocks[tuple(count // 2 for count in array.numblocks)].compute()
    if not hasattr(array, "shape"):
        array = np.asarray(array)
    while array.ndim > 2 and len(array):
        array = array[len(array) // 2]
    return np.asarray(asnumpy(array[:: max(len(array) // _SAMPLED_ROWS, 1)]))


def _is_grainy(rows: np.ndarray) -> bool:
    """Whether most runs are one pixel long, as they are in an image and not in labels."""
    changes = rows[..., 1:] != rows[..., :-1]
    singles = changes[..., 1:] & changes[..., :-1]
    return bool(2 * np.count_nonzero(singles) > np.count_nonzero(changes))


def _is_gray_image(labels: Any, values: Any) -> bool:
    """Whether `labels` has the grain and the gaps of an integer image, and `values` has regions."""
    own = _sample_rows(labels)
    if not _is_grainy(own) or len(np.unique(own)) < _MIN_GRAY_LEVELS:
        return False
    other = _sample_rows(values)
    if _is_grainy(other) or (other == other.flat[0]).all():
        return False
    levels = np.asarray(np.unique(asnumpy(labels)))
    return bool(levels[-1] >= np.count_nonzero(levels >= 0))


def check_argument_order(
    labels: ArrayLike, values: ArrayLike | Picture | None, name: str, by_content: bool = True
) -> None:
    """Raise `ValueError` if `labels` looks like the image, and the argument `name` like labels.

    Two integer arrays of one shape can be told apart only `by_content`.
    """
    if values is None or isinstance(values, Picture) or _is_float(values):
        return
    shape, other = shape_of(labels), shape_of(values)
    has_channels = other in (shape[:-1], shape[1:]) and len(other) > 1
    is_gray = shape == other and (
        _is_float(labels) or (by_content and len(shape) > 1 and _is_gray_image(labels, values))
    )
    if has_channels or is_gray:
        raise ValueError(
            f"labels looks like an image, and {name} like labels; swap the two arguments, "
            "or if they are in order, convert the labels with smalti.relabel(labels)"
        )


def integer_labels(labels: ArrayLike, name: str = "labels") -> np.ndarray:
    return check_integers(check_array(labels, name), name)


def extremes_of(array: Array, workers: int = 1) -> tuple[int, int]:
    """The least and the greatest label."""
    if isinstance(array, np.ndarray) and array.dtype == np.int32 and array.flags.c_contiguous:
        return label_extremes(as_readonly_contiguous(array), workers)
    return int(array.min()), int(array.max())


def check_label_range(least: int, greatest: int, room: float) -> None:
    """Refuse labels below -1, and those that need far more rows than `room`, their data's size."""
    if least < -1:
        raise ValueError(f"labels must be -1 or more, but one is {least}; {_REMEDY}")
    if greatest >= min(max(room, _MIN_ROOM), 2**31 - 1):
        raise ValueError(
            f"labels go up to {greatest}, and a row for each number would be too many; {_REMEDY}"
        )


def count_labels(array: Array, most: int | None = None, workers: int = 1) -> int:
    """Check labels that may have gaps, and count their rows: no more than `most`, if given."""
    check_raster_shape(check_integers(array, "labels").shape, "labels")
    least, greatest = extremes_of(array, workers)
    check_label_range(least, greatest, array.size if most is None else math.inf)
    if most is not None and greatest >= most:
        raise ValueError(
            f"values has {most} rows, but labels go up to {greatest}; give one row per label "
            f"from 0 to {greatest}, since row k belongs to label k even if no pixel has it"
        )
    return greatest + 1


def labels_of_count(array: Array, count: int) -> CheckedLabels:
    """Labels that are known to lie from -1 to below `count`, in the form that kernels take."""
    if isinstance(array, np.ndarray):
        contiguous = as_readonly_contiguous(array, np.int32)
    else:
        contiguous = namespace(array).ascontiguousarray(array, np.int32)
    return CheckedLabels(contiguous.reshape((1, *array.shape)[-3:]), array.shape, count)


def as_labels(array: Array, most: int | None = None, workers: int = 1) -> CheckedLabels:
    """Check labels that are on a backend's device."""
    return labels_of_count(array, count_labels(array, most, workers))


def check_labels(labels: ArrayLike, most: int | None = None) -> CheckedLabels:
    """`as_labels`, for a call that runs on the host."""
    return as_labels(check_array(labels, "labels"), most)


def check_means(means: Array, area: Array) -> None:
    """Refuse means that are not finite, but for those of labels with no `area`."""
    is_finite = namespace(means).isfinite(means)
    if not (is_finite.all() or (is_finite | (area == 0)[:, None]).all()):
        raise ValueError("image holds NaN or infinity in a region; label those pixels -1")


def aligned_with(shape: tuple[int, ...], given: Array, channel_axis: int | None) -> Array:
    """A view of an image with the labels' `shape`, then one axis of channels."""
    array = given
    if array.ndim == len(shape):
        array = array[..., None]
    elif channel_axis is not None:
        array = move_channels_last(array, channel_axis, "image")
    if array.shape[:-1] != shape or array.size == 0:
        raise ValueError(
            f"image of shape {given.shape} does not match labels of shape {shape}; "
            "if its channels are not last, pass channel_axis"
        )
    return array


def check_unmasked(labels: Array, pixels: Array) -> None:
    """Refuse (..., channels) pixels that are masked inside a region, and would be averaged."""
    if np.ma.is_masked(pixels) and (np.ma.getmaskarray(pixels).any(axis=-1) & (labels >= 0)).any():
        raise ValueError("image has masked values in a region; label those pixels -1")


def load_under(
    loader: ImageLoader,
    labels: Array,
    image: ArrayLike,
    channel_axis: int | None,
    background: int | None = None,
) -> Array:
    """A caller's image on the labels' device, with their shape and then its channels."""
    if isinstance(image, np.ma.MaskedArray):
        inside = without_background(asnumpy(labels), background)
        check_unmasked(inside, aligned_with(labels.shape, image, channel_axis))
    return aligned_with(labels.shape, loader.asarray(expand_palette(image), "image"), channel_axis)
