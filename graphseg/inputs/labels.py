"""Checks a caller's label image, and the values that lie under it."""

import math
from typing import NamedTuple

import numpy as np

from ...core.arrays import as_readonly_contiguous, check_array, expand_palette, namespace, shape_of
from ...core.checks import check_raster_shape
from ...core.devices import asnumpy
from ...core.typing import Array, ArrayLike
from ...files.picture import Picture
from ...kernels.labels.cpu.rag import label_extremes
from .images import ImageLoader, move_channels_last

_REMEDY = "renumber them with smalti.relabel(labels)"


class CheckedLabels(NamedTuple):
    raster: np.ndarray  # (depth, height, width) int32 that holds -1 to n_regions - 1
    shape: tuple[int, ...]
    n_regions: int


def check_no_gaps(is_used: Array) -> None:
    if not is_used.all():
        gap = int(is_used.argmin())
        raise ValueError(
            f"labels must be 0..n-1 with no gaps, but no pixel is {gap}; {_REMEDY}, "
            "or if that argument is the image, swap the two"
        )


def check_integers(array: Array, name: str) -> Array:
    if array.dtype.kind == "f":
        raise TypeError(f"{name} must be integers, not {array.dtype}; {_REMEDY}")
    return array


def _is_float(array: object) -> bool:
    return "float" in str(getattr(array, "dtype", ""))


def check_argument_order(labels: ArrayLike, values: ArrayLike | Picture | None, name: str) -> None:
    """Raise `ValueError` if `labels` looks like the image, and the argument `name` like labels."""
    if values is None or isinstance(values, Picture) or _is_float(values):
        return
    shape, other = shape_of(labels), shape_of(values)
    has_channels = other in (shape[:-1], shape[1:]) and len(other) > 1
    if has_channels or (shape == other and _is_float(labels)):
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
    """Refuse extremes that labels with no gaps, and at most `room` regions, cannot have."""
    if least < -1:
        raise ValueError(f"labels must be -1 or more, but one is {least}; {_REMEDY}")
    if greatest >= room:
        raise ValueError(f"labels must be 0..n-1 with no gaps, but one is {greatest}; {_REMEDY}")


def count_labels(array: Array, most: int | None = None, workers: int = 1) -> int:
    """Check labels that stand for at most `most` regions; by default, one for each pixel."""
    check_raster_shape(check_integers(array, "labels").shape, "labels")
    least, greatest = extremes_of(array, workers)
    check_label_range(least, greatest, array.size if most is None else math.inf)
    if most is not None and greatest >= most:
        raise ValueError(
            f"values has {most} rows, but labels go up to {greatest}; give one row per label"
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


def check_means(means: Array) -> None:
    if not namespace(means).isfinite(means).all():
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
    loader: ImageLoader, labels: Array, image: ArrayLike, channel_axis: int | None
) -> Array:
    """A caller's image on the labels' device, with their shape and then its channels."""
    if isinstance(image, np.ma.MaskedArray):
        check_unmasked(asnumpy(labels), aligned_with(labels.shape, image, channel_axis))
    return aligned_with(labels.shape, loader.asarray(expand_palette(image), "image"), channel_axis)
