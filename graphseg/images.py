"""Reads a caller's image array: its axes, mask and value range."""

import math
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from smalti.graphseg.arguments import (
    Array,
    as_numpy,
    for_kernels,
    image_array,
    raster_shape,
    raster_spacing,
)
from smalti.kernels.cpu.planes import Planes, empty_planes, fill_planes
from smalti.kernels.cpu.value_range import NO_MASK, find_range
from smalti.kernels.cuda.arrays import namespace
from smalti.kernels.jit import frozen
from smalti.kernels.options import whole_number

ChannelAxis = int | Literal["auto"] | None

NOT_FINITE = "image holds NaN or infinity; replace those values, or hide them with mask="
_MOST_CHANNELS = 2**16


class Reading(NamedTuple):
    """The options that say how to read an image's pixels, not yet checked."""

    mask: Any = None
    spacing: Any = None
    convert2lab: bool | None = None
    value_range: Any = None


class Checked:
    """What checked images have in common, on the host or on a GPU."""

    pixels: Array  # four axes, with the channels last
    mask: np.ndarray
    lab: bool

    @property
    def all_masked(self) -> bool:
        return self.mask.size > 0 and not self.mask.any()

    @property
    def channel_norm(self) -> float:
        """Divides a distance between colours, so that it does not grow with the channel count."""
        return 1.0 if self.lab else math.sqrt(self.pixels.shape[3])


@dataclass(frozen=True)
class CheckedImage(Checked):
    pixels: np.ndarray  # (depth, height, width, channels)
    shape: tuple[int, ...]  # the caller's spatial axes
    mask: np.ndarray  # (depth, height, width) of 0 and 1, or NO_MASK
    spacing: tuple[float, ...]  # (z, y, x)
    value_range: tuple[float, float]
    lab: bool

    def planes(self, workers: int) -> list[Planes]:
        """The image in its working colours, and room for a second copy."""
        copies = empty_planes(self.pixels.shape, 2)
        fill_planes(copies[0], self.pixels, self.mask, self.value_range, self.lab, workers)
        return copies


def move_channels_last(array: np.ndarray, channel_axis: Any, name: str) -> np.ndarray:
    axis = whole_number(channel_axis, "channel_axis", -array.ndim, array.ndim - 1)
    if array.ndim < 3:
        raise ValueError(f"{name} of shape {array.shape} has no channel axis; omit channel_axis")
    if axis % array.ndim == array.ndim - 1:
        return array
    return namespace(array).moveaxis(array, axis, -1)


def channels_last(array: np.ndarray, channel_axis: ChannelAxis) -> np.ndarray:
    """A view of `array` with exactly one channel axis, at the end."""
    if array.size == 0:
        raise ValueError(f"image is empty: its shape is {array.shape}")
    if array.ndim not in (2, 3, 4):
        raise ValueError(f"image must have 2, 3 or 4 axes, not shape {array.shape}")
    if isinstance(channel_axis, str) and channel_axis == "auto":
        if array.ndim == 3 and array.shape[2] > 4:
            raise ValueError(
                f"image of shape {array.shape} is ambiguous: pass channel_axis=-1 (or 0) if it is "
                "a picture with many bands, or channel_axis=None if it is a volume"
            )
        channel_axis = -1 if array.ndim == 3 else None
    if channel_axis is not None:
        return move_channels_last(array, channel_axis, "image")
    if array.ndim == 4:
        raise ValueError(
            f"image of shape {array.shape} needs channel_axis if it is a volume with channels; "
            "if it is a batch, pass its images one at a time, or use process_batch"
        )
    return array[..., None]


def check_mask(
    mask: Array | None, shape: tuple[int, ...], hidden: np.ndarray | None = None
) -> np.ndarray:
    inside = None if hidden is None else ~hidden
    if mask is not None:
        given = as_numpy(mask, "mask")
        if given.shape != shape:
            raise ValueError(f"mask must have the image's spatial shape {shape}, not {given.shape}")
        # Not astype(bool): a bool array from Pillow holds 255 for True.
        given = (given.view(np.uint8) if given.dtype == bool else given) != 0
        inside = given if inside is None else given & inside
    if inside is None or inside.all():
        return NO_MASK
    return frozen(inside).view(np.uint8).reshape(raster_shape(shape, "mask"))


def check_range(value_range: Any) -> tuple[float, float]:
    ends = as_numpy(value_range, "value_range").astype(float)
    if ends.shape != (2,) or not np.isfinite(ends).all() or ends[0] >= ends[1]:
        raise ValueError(f"value_range must be (low, high) with low < high, not {value_range!r}")
    return float(ends[0]), float(ends[1])


def works_in_lab(channels: int, convert2lab: bool | None) -> bool:
    if channels > _MOST_CHANNELS:
        raise ValueError(f"image has {channels} channels; check channel_axis")
    if convert2lab and channels != 3:
        raise ValueError(f"convert2lab needs 3 channels, but image has {channels}; omit it")
    return channels == 3 if convert2lab is None else bool(convert2lab)


def check_image(
    image: Array,
    *,
    channel_axis: ChannelAxis = "auto",
    mask: Array | None = None,
    spacing: Any = None,
    convert2lab: bool | None = None,
    value_range: Any = None,
    workers: int,
) -> CheckedImage:
    array = channels_last(image_array(image, "image"), channel_axis)
    shape, channels = array.shape[:-1], array.shape[-1]
    raster = raster_shape(shape, "image")
    lab = works_in_lab(channels, convert2lab)
    hidden = None
    if type(image) is not np.ndarray and isinstance(image, np.ma.MaskedArray):
        hidden = np.asarray(channels_last(np.ma.getmaskarray(image), channel_axis).any(axis=-1))
    inside = check_mask(mask, shape, hidden)
    steps = raster_spacing(spacing, len(shape))
    given_range = None if value_range is None else check_range(value_range)

    pixels = for_kernels(array).reshape(*raster, channels)
    is_blank = inside.size > 0 and not inside.any()
    found_range = (0.0, 1.0) if is_blank else find_range(pixels, inside, workers)
    if found_range is None:
        raise ValueError(NOT_FINITE)
    return CheckedImage(pixels, shape, inside, steps, given_range or found_range, lab)
