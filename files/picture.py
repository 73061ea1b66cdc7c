"""An image as it was read from a file."""

import itertools
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

import numpy as np

MAX_PIXELS = 500_000_000
_BANDS_PER_PIXEL = 4  # a pixel with more counts as several against the limit

Pages = Literal["slices", "bands", "rows"]
Window = tuple[slice, ...]

# EXIF and TIFF orientations: swap the axes, then flip the rows, then flip the columns.
_ORIENTATIONS = {
    2: (False, False, True),
    3: (False, True, True),
    4: (False, True, False),
    5: (True, False, False),
    6: (True, False, True),
    7: (True, True, True),
    8: (True, True, False),
}
_UPRIGHT = False, False, False


class Georeference(NamedTuple):
    """Where a raster lies, in plain values that can be pickled and compared."""

    crs: str | None = None  # as WKT
    transform: tuple[float, ...] | None = None  # in GDAL's order
    gcps: tuple[tuple[float, ...], ...] = ()  # ground control points: row, column, x, y, z
    rpcs: tuple[tuple[str, str], ...] = ()  # rational polynomial coefficients, by GDAL's keys
    is_point: bool = False  # whether a value is a sample at a point, not the mean of an area


@dataclass(frozen=True, eq=False)
class Picture:
    """An image as it was read from a file, with its mask and metadata.

    Every function that takes an image takes a `Picture`, as in `smalti.segment(picture)`, and then
    gives the result that the commands give for its file.

    Attributes
    ----------
    pixels : array
        (height, width, channels), or (depth, height, width, channels) for a stack. No alpha.
    mask : bool array or None
        False where a pixel is fully transparent or holds no data. None if there is no such pixel.
    geotags : tuple
        The georeferencing, for `write_labels`. Empty if there is none.
    spacing : tuple of float or None
        The voxel size along each spatial axis, from ImageJ, OME or a slide's metadata.
    unit : str or None
        The unit of `spacing`.
    alpha : uint8 array or None
        Each pixel's opacity. None unless some pixel is partly transparent.
    is_time_series : bool
        Whether `pixels`, `mask` and `alpha` have a first axis of time points, before those above.
    is_measurement : bool
        Whether the file is georeferenced or from a microscope, and so is not a photograph.
    band_names : tuple of str
        Each channel's name, or "", from GDAL, OME or ImageJ metadata. Empty if none has a name.
    """

    pixels: np.ndarray
    mask: np.ndarray | None = None
    geotags: Georeference | tuple[()] = ()
    spacing: tuple[float, ...] | None = None
    unit: str | None = None
    alpha: np.ndarray | None = None
    is_time_series: bool = False
    is_measurement: bool = False
    band_names: tuple[str, ...] = ()


class Extent(NamedTuple):
    """What a file's header says of its size once decoded, and of the other files that it needs."""

    pixels: int
    channels: int
    itemsize: int
    files: tuple[str, ...] = ()


def masked(picture: Picture, inside: np.ndarray) -> Picture:
    """The picture with the pixels that are not `inside` masked too."""
    if inside.all():
        return picture
    return replace(picture, mask=inside & (True if picture.mask is None else picture.mask))


def with_band_names(picture: Picture, names: Iterable[str | None]) -> Picture:
    """The picture with these band names; or with none, unless there is one for each channel."""
    texts = tuple(name or "" for name in names)
    is_named = any(texts) and len(texts) == picture.pixels.shape[-1]
    return replace(picture, band_names=texts if is_named else ())


def with_channels_last(stored: np.ndarray, kept: Sequence[int]) -> np.ndarray:
    """A contiguous array of the axes `kept`, and then of all the others as one."""
    moved = np.moveaxis(stored, kept, range(len(kept)))
    pixels = np.ascontiguousarray(moved, stored.dtype.newbyteorder("="))
    return pixels.reshape(*pixels.shape[: len(kept)], -1)


def mask_nan(picture: Picture, has_number: Sequence[bool] = ()) -> Picture:
    """Mask the pixels with a NaN. A band of nothing else is zeroed, unless every band is so.

    For a window, `has_number` says which bands have another value anywhere in the raster.
    """
    if picture.pixels.dtype.kind != "f" or not (is_nan := np.isnan(picture.pixels)).any():
        return picture
    by_band = is_nan.reshape(-1, is_nan.shape[-1])
    is_empty = np.logical_not(has_number) if has_number else by_band.all(axis=0)
    if is_empty.any() and not is_empty.all():
        picture.pixels[..., is_empty] = is_nan[..., is_empty] = False
    return masked(picture, ~is_nan.any(axis=-1))


def spatial_axes(picture: Picture) -> int:
    """2 for a picture and 3 for a volume, with or without a time axis."""
    return picture.pixels.ndim - (2 if picture.is_time_series else 1)


def upright_sizes(sizes: tuple[Any, ...], orientation: int) -> tuple[Any, ...]:
    """Values for the stored axes, in the order of the upright picture's; or the reverse."""
    swap, _, _ = _ORIENTATIONS.get(orientation, _UPRIGHT)
    return (*sizes[:-2], sizes[-1], sizes[-2]) if swap else sizes


def stored_window(window: Window, shape: tuple[int, ...], orientation: int) -> Window:
    """Where a window of an upright picture of this shape is stored."""
    _, *flips = _ORIENTATIONS.get(orientation, _UPRIGHT)
    plane = (
        slice(size - part.stop, size - part.start) if is_flipped else part
        for part, size, is_flipped in zip(window[-2:], shape[-2:], flips, strict=True)
    )
    return upright_sizes((*window[:-2], *plane), orientation)


def upright(picture: Picture, orientation: int) -> Picture:
    """The picture, rotated and flipped as a viewer would for an EXIF or TIFF orientation."""
    swap, flip_rows, flip_columns = _ORIENTATIONS.get(orientation, _UPRIGHT)
    if not (swap or flip_rows or flip_columns) and picture.pixels.flags.c_contiguous:
        return picture
    rows = picture.pixels.ndim - 3
    flipped = tuple(itertools.compress((rows, rows + 1), (flip_rows, flip_columns)))

    def orient(array: np.ndarray) -> np.ndarray:
        swapped = array.swapaxes(rows, rows + 1) if swap else array
        return np.ascontiguousarray(np.flip(swapped, flipped))

    spacing = picture.spacing
    return replace(
        picture,
        pixels=orient(picture.pixels),
        mask=None if picture.mask is None else orient(picture.mask),
        alpha=None if picture.alpha is None else orient(picture.alpha),
        spacing=spacing and upright_sizes(spacing, orientation),
    )


class TooManyPixels(ValueError):
    """An image is over the limit for decoding it whole."""


def check_size(shape: tuple[int, ...], max_pixels: int, bands: int = 1) -> None:
    """Raise `TooManyPixels` if an image has over `max_pixels`. Four bands count as one."""
    pixels = math.prod(shape)
    counted = pixels * max(bands, _BANDS_PER_PIXEL) // _BANDS_PER_PIXEL
    if counted > max_pixels:
        of_bands = f" of {bands} bands, which count as {counted:,}" if counted > pixels else ""
        raise TooManyPixels(
            f"it has {pixels:,} pixels{of_bands}, and the limit is {max_pixels:,}; "
            "raise max_pixels (--max-pixels) if that is intended"
        )
