"""Checks a caller's images: their axes, mask, spacing and value ranges."""

import math
from typing import NamedTuple, Protocol

import numpy as np

from ...core.arrays import as_readonly_contiguous, check_array, expand_palette, is_dask, namespace
from ...core.checks import check_int, check_raster_shape, check_spacing
from ...core.devices import asnumpy
from ...core.typing import Array, ArrayLike
from ...kernels.image.spec import NO_MASK, count_inside
from ..options import ChannelAxis, ImageOptions
from .value_range import PixelSource, Survey, survey_images


class Raster(NamedTuple):
    """What the images of a batch share."""

    shape: tuple[int, ...]  # (depth, height, width)
    mask: np.ndarray  # of that shape and on the host, holding 0 and 1; or NO_MASK
    spacing: tuple[float, ...]  # (z, y, x)
    has_units: bool  # whether the caller gave the spacing

    @property
    def all_masked(self) -> bool:
        return self.mask.size > 0 and not self.mask.any()

    @property
    def units(self) -> tuple[float, ...] | None:
        """The spacing, if the caller gave it."""
        return self.spacing if self.has_units else None

    def pixels_inside(self) -> int:
        return count_inside(self.mask) if self.mask.size else math.prod(self.shape)


class CheckedImages(NamedTuple):
    """A batch of images on a backend's device, and what the value-range rule finds of each."""

    source: PixelSource
    raster: Raster
    shape: tuple[int, ...]  # the caller's spatial axes
    options: ImageOptions
    survey: Survey
    first: int | None  # its number in the caller's batch, for errors; None if there is no batch


class ImageLoader(Protocol):
    """The part of a backend that `check_images` needs."""

    def asarray(self, array: ArrayLike, name: str) -> Array:
        """Real numbers as an array on this device, or an error that calls them `name`."""

    def pixel_source(self, images: Array, raster: Raster) -> PixelSource:
        """Take (images, ..., channels) pixels, or refuse those that this device cannot work on."""


def channel_norm(channels: int, lab: bool) -> float:
    """The divisor of a distance between colors, so that it does not grow with the channel count."""
    return 1.0 if lab else math.sqrt(channels)


def clip_bounds(ranges: np.ndarray, lab: bool) -> np.ndarray:
    """The values past which working colours no longer change."""
    with np.errstate(over="ignore"):
        return ranges if lab else ranges + (ranges[..., 1:] - ranges[..., :1]) * [-1, 1]


def move_channels_last(array: np.ndarray, channel_axis: int | str, name: str) -> np.ndarray:
    axis = check_int(channel_axis, "channel_axis", -array.ndim, array.ndim - 1)
    if array.ndim < 3:
        raise ValueError(f"{name} of shape {array.shape} has no channel axis; omit channel_axis")
    if axis % array.ndim == array.ndim - 1:
        return array
    return (np if is_dask(array) else namespace(array)).moveaxis(array, axis, -1)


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
    mask: ArrayLike | None, shape: tuple[int, ...], hidden: np.ndarray | None = None
) -> np.ndarray:
    inside = None if hidden is None else ~hidden
    if mask is not None:
        given = check_array(mask, "mask")
        if given.shape != shape:
            raise ValueError(f"mask must have the image's spatial shape {shape}, not {given.shape}")
        # Not astype(bool): a bool array from Pillow holds 255 for True.
        given = (given.view(np.uint8) if given.dtype == bool else given) != 0
        inside = given if inside is None else given & inside
    if inside is None or inside.all():
        return NO_MASK
    return as_readonly_contiguous(inside).view(np.uint8).reshape(check_raster_shape(shape, "mask"))


def check_raster(
    shape: tuple[int, ...], options: ImageOptions, hidden: np.ndarray | None
) -> Raster:
    """Check a spatial shape, with its mask and spacing. `hidden` adds to the mask."""
    return Raster(
        check_raster_shape(shape, "image"),
        check_mask(asnumpy(options.mask), shape, hidden),
        check_spacing(options.spacing, len(shape)),
        options.spacing is not None,
    )


def split_channels(
    image: ArrayLike, array: Array, channel_axis: ChannelAxis
) -> tuple[Array, np.ndarray | None]:
    """The `array` of a caller's `image` with its channels last, and what a masked array hides."""
    pixels = channels_last(array, channel_axis)
    if type(image) is not np.ndarray and isinstance(image, np.ma.MaskedArray):
        return pixels, np.asarray(
            channels_last(np.ma.getmaskarray(image), channel_axis).any(axis=-1)
        )
    return pixels, None


def check_images(
    loader: ImageLoader,
    images: Array,
    options: ImageOptions,
    hidden: np.ndarray | None = None,
    first: int | None = None,
) -> CheckedImages:
    """Check (images, ..., channels) pixels that are on the device. `hidden` adds to the mask."""
    shape = images.shape[1:-1]
    raster = check_raster(shape, options, hidden)
    source, channels = loader.pixel_source(images, raster), images.shape[-1]
    given, survey = options.given_ranges(channels), Survey.empty(len(images), channels)
    if not raster.all_masked:
        is_photograph = options.is_photograph(raster.shape[0])
        may_be_ordinary = channels in (1, 3) and given is None and is_photograph is not False
        ends = source.scan(survey if may_be_ordinary else None)
        if np.count_nonzero(survey.is_photograph) < len(images):
            if (is_bad := np.isnan(ends[:, 0])).any():
                name = "image" if first is None else f"images[{first + is_bad.argmax()}]"
                raise ValueError(
                    f"{name} holds NaN or infinity; replace those values, or hide them with mask="
                )
            rest = np.flatnonzero(~survey.is_photograph)
            survey.put(rest, survey_images(source, rest, ends[rest], given, is_photograph))
    return CheckedImages(source, raster, shape, options, survey, first)


def check_one_image(
    loader: ImageLoader, image: ArrayLike, channel_axis: ChannelAxis, options: ImageOptions
) -> CheckedImages:
    """A caller's picture or volume, as a batch of one."""
    pixels, hidden = split_channels(
        image, loader.asarray(expand_palette(image), "image"), channel_axis
    )
    return check_images(loader, pixels[None], options, hidden)
