"""Turns a file's stored values into the picture that a viewer shows, a window at a time."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Literal, NamedTuple

import numpy as np

from ..picture import Picture, mask_nan, masked, with_band_names
from .alpha import is_alpha, split_alpha
from .profiles import cmyk_to_rgb, to_srgb

ReadMask = Callable[[int], np.ndarray]  # from a band, numbered from 0, to where it is valid
LAST_OF_TWO_OR_FOUR = -1  # an alpha channel, in a format whose channels are not known beforehand


class Decoded(NamedTuple):
    """A window's stored values, with channels last, and the way to its bands' masks."""

    pixels: np.ndarray
    read_mask: ReadMask | None = None


def _mask_nodata(
    picture: Picture,
    valid_bands: Iterable[np.ndarray],
    nodata: float,
    has_data: Sequence[bool] = (),
) -> Picture:
    """Mask the pixels that lack a value. A band with no value at all is left blank.

    For a window, `has_data` says which bands have a value anywhere in the raster.
    """
    pixels = picture.pixels
    # Zero, and any 8-bit value, also occurs in single bands of real pixels.
    is_ordinary = nodata == 0 or pixels.itemsize == 1
    in_any = np.zeros(pixels.shape[:-1], bool)
    in_all = np.ones(pixels.shape[:-1], bool)
    for channel, valid in enumerate(valid_bands):
        if has_data[channel] if has_data else valid.any():
            in_any |= valid
            in_all &= valid
        elif not is_ordinary:
            pixels[..., channel] = 0
    return masked(picture, in_any if is_ordinary else in_any & in_all)


class Display(NamedTuple):
    """What a file's header says of its colors and transparency. Bands are numbered from 0."""

    alpha: int | None = None  # the band that is tagged so
    # Writers tag any fourth band, so only a "certain" alpha is taken without a look at its values.
    alpha_evidence: Literal["certain", "expected", "doubtful"] = "expected"
    is_associated: bool = False  # the colors are multiplied by the alpha
    nodata: float | None = None  # if that is how it is masked
    mask_bands: tuple[int, ...] = ()  # if the masks of these are
    palette: np.ndarray | None = None  # rows of RGB or RGBA
    is_inverted: bool = False
    is_cmyk: bool = False
    profile: bytes | None = None
    # For each band, whether the whole image has a value other than nodata, and other than NaN.
    # Where these are empty, a window is taken for the whole image.
    has_data: tuple[bool, ...] = ()
    has_number: tuple[bool, ...] = ()

    def alpha_band(self, channels: int) -> int | None:
        """The tagged alpha among so many stored channels."""
        if self.alpha != LAST_OF_TWO_OR_FOUR:
            return self.alpha
        return channels - 1 if channels in (2, 4) and not self.is_cmyk else None

    def may_mask(self, dtype: np.dtype) -> bool:
        is_tagged = self.alpha is not None or self.nodata is not None or bool(self.mask_bands)
        return is_tagged or dtype.kind == "f" or self.palette is not None

    def show(self, header: Picture, decoded: Decoded) -> Picture:
        """The window with the header's metadata, its masks, no alpha, and its colors in sRGB."""
        pixels, read_mask = decoded
        bands = list(range(pixels.shape[-1]))
        picture = replace(header, pixels=pixels)
        alpha = self.alpha_band(len(bands))
        if alpha is not None and self._is_alpha(pixels[..., alpha]):
            picture = split_alpha(picture, alpha, associated=self.is_associated)
            bands.remove(alpha)
        if read_mask is not None:
            picture = self._masked(picture, read_mask, bands)
        picture = self.without_coding(picture)
        if self.palette is not None and picture.pixels.shape[-1] == 4:
            picture = split_alpha(picture)
        picture = mask_nan(self.in_srgb(picture), self.has_number)
        if not header.band_names:
            return picture
        return with_band_names(picture, (header.band_names[band] for band in bands))

    def _is_alpha(self, band: np.ndarray) -> bool:
        if self.alpha_evidence == "certain" or self.is_associated:
            return True
        return is_alpha(band, expected=self.alpha_evidence == "expected")

    def _masked(self, picture: Picture, read_mask: ReadMask, bands: list[int]) -> Picture:
        if self.nodata is not None:
            return _mask_nodata(picture, map(read_mask, bands), self.nodata, self.has_data)
        if own := [read_mask(band) for band in self.mask_bands if band in bands]:
            return masked(picture, np.logical_or.reduce(own))
        return picture

    def without_coding(self, picture: Picture) -> Picture:
        """The picture with a palette or inverted grays undone."""
        pixels = picture.pixels
        if self.palette is not None and pixels.shape[-1] == 1:
            return replace(picture, pixels=self.palette.take(pixels[..., 0], axis=0, mode="clip"))
        if self.is_inverted:
            return replace(picture, pixels=-pixels if pixels.dtype.kind == "f" else ~pixels)
        return picture

    def in_srgb(self, picture: Picture) -> Picture:
        """The picture in sRGB, if it has an ICC profile or is CMYK."""
        if self.is_cmyk or picture.pixels.shape[-1] < 4:
            picture = to_srgb(picture, self.profile)
        if self.is_cmyk and picture.pixels.shape[-1] == 4:
            return cmyk_to_rgb(picture)
        return picture
