"""Checks a caller's images: their axes, mask, spacing and value ranges."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from ...core.arrays import as_readonly_contiguous, check_array, expand_palette, is_dask, namespace
from ...core.checks import check_axes, check_int, check_raster_shape, check_spacing
from ...core.typing import Array, ArrayLike
from ...kernels.image.spec import NO_MASK
from ..options import ChannelAxis, ImageOptions
from ..raster import ImageGroup, Raster
from .value_range import ImageStatistics, PixelSource, find_statistics


class CheckedImages(NamedTuple):
    """A batch of images on a backend's device, and what the value-range rule finds of each."""

    source: PixelSource
    raster: Raster
    options: ImageOptions
    statistics: ImageStatistics
    first: int | None = None  # its number in the caller's batch, for errors

    @property
    def n_images(self) -> int:
        return len(self.statistics.ranges)

    def group(self, chosen: slice | np.ndarray = slice(1)) -> ImageGroup:
        """Some images of one type; by default the first."""
        ranges, is_photograph, is_opaque, has_outliers = self.statistics
        channels = ranges.shape[1] - 1 if is_opaque[chosen][0] else ranges.shape[1]
        are_photographs = bool(is_photograph[chosen][0])
        pixels, all_channels, device_mask = self.source.select(chosen, channels)
        return ImageGroup(
            pixels,
            all_channels,
            device_mask,
            self.raster,
            ranges[chosen, :channels],
            self.options.works_in_lab(channels, are_photographs),
            are_photographs,
            has_outliers[chosen],
        )

    def map_types(self, work: Callable[[slice | np.ndarray], Sequence[Array]]) -> Sequence[Array]:
        """Call `work` with the images of each type, and put its rows in the batch's order."""
        types = np.where(self.statistics.is_opaque, 2, 0) + self.statistics.is_photograph
        if (types == types[0]).all():
            return work(slice(None))
        results: list[Array] = []
        for chosen in (np.flatnonzero(types == each) for each in np.unique(types)):
            parts = work(chosen)
            results = results or [
                namespace(part).empty((len(types), *part.shape[1:]), part.dtype) for part in parts
            ]
            for whole, part in zip(results, parts, strict=True):
                whole[chosen] = part
        return results


class ImageLoader(Protocol):
    """The part of a `Backend` that these checks need."""

    def asarray(self, array: ArrayLike, name: str) -> Array: ...

    def check_mask(self, mask: ArrayLike | None, hidden: Any, pixels: Array) -> Any: ...

    def pixel_source(self, pixels: Array, raster: Raster) -> PixelSource: ...

    def color_source(self, pixels: Array, raster: Raster) -> PixelSource: ...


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
    """The mask that kernels take, for an image in memory. `hidden` pixels are outside it too."""
    raster_shape = check_raster_shape(shape, "image")
    inside = None if hidden is None else ~hidden
    if mask is not None:
        given = check_array(mask.filled(0) if isinstance(mask, np.ma.MaskedArray) else mask, "mask")
        if given.shape != shape:
            raise ValueError(f"mask must have the image's spatial shape {shape}, not {given.shape}")
        # Not astype(bool): a bool array from Pillow holds 255 for True.
        given = (given.view(np.uint8) if given.dtype == bool else given) != 0
        inside = given if inside is None else given & inside
    if inside is None or inside.all():
        return NO_MASK
    return as_readonly_contiguous(inside).view(np.uint8).reshape(raster_shape)


def make_raster(shape: tuple[int, ...], mask: Any, spacing: Sequence[float] | None) -> Raster:
    """The `Raster` of an image's spatial `shape` and a checked mask."""
    check_axes(shape, "image")
    steps = check_spacing(spacing, len(shape))
    return Raster((1, *shape)[-3:], len(shape), mask, steps, spacing is not None)


def check_raster(
    loader: ImageLoader, pixels: Array, options: ImageOptions, mask: Any, hidden: Any = None
) -> Raster:
    """Check the spatial shape, mask and spacing of one image's (..., channels) pixels."""
    inside = loader.check_mask(mask, hidden, pixels)
    return make_raster(pixels.shape[:-1], inside, options.spacing)


def load_pixels(
    loader: ImageLoader, image: ArrayLike, channel_axis: ChannelAxis
) -> tuple[Array, np.ndarray | None]:
    """A caller's image on the device with its channels last, and what a masked array hides."""
    pixels = channels_last(loader.asarray(expand_palette(image), "image"), channel_axis)
    if not isinstance(image, np.ma.MaskedArray):
        return pixels, None
    return pixels, np.asarray(channels_last(np.ma.getmaskarray(image), channel_axis).any(axis=-1))


def check_images(
    source: PixelSource,
    raster: Raster,
    options: ImageOptions,
    first: int | None = None,
    name: str = "image",
) -> CheckedImages:
    """Find the value ranges and the type of each image, and refuse NaN inside the mask."""
    images, *_, channels = source.pixels.shape
    given = options.given_ranges(channels)
    statistics = ImageStatistics.empty(images, channels)
    checked = CheckedImages(source, raster, options, statistics, first)
    if raster.all_masked:
        return checked
    is_photograph = options.is_photograph(raster)
    may_be_ordinary = channels in (1, 3) and given is None and is_photograph is not False
    extremes = source.scan(statistics if may_be_ordinary else None)
    if np.count_nonzero(statistics.is_photograph) == images:
        return checked
    if (is_bad := np.isnan(extremes[:, 0])).any():
        name = name if first is None else f"images[{first + is_bad.argmax()}]"
        raise ValueError(
            f"{name} holds NaN or infinity; replace those values, or hide them with mask="
        )
    rest = np.flatnonzero(~statistics.is_photograph)
    statistics.put(rest, find_statistics(source, rest, extremes[rest], given, is_photograph))
    return checked


def check_image(
    loader: ImageLoader,
    image: ArrayLike,
    options: ImageOptions,
    mask: Any = None,
    *,
    for_slic: bool = False,
) -> ImageGroup:
    """A caller's picture or volume, ready for the stages, or for SLIC's alone."""
    pixels, hidden = load_pixels(loader, image, options.channel_axis)
    raster = check_raster(loader, pixels, options, mask, hidden)
    source = (loader.color_source if for_slic else loader.pixel_source)(pixels, raster)
    return check_images(source, raster, options).group()
