"""How a raster's nodata value or mask bands hide its pixels, in the whole of it or in a window."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from .picture import Picture, masked

ReadMask = Callable[[int], np.ndarray]  # from a band, numbered from 0, to where it is valid


class Decoded(NamedTuple):
    """A window's stored values, with channels last, and the way to GDAL's masks of it."""

    pixels: np.ndarray
    read_mask: ReadMask | None = None


def mask_nodata(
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
    in_any, in_all = np.zeros(pixels.shape[:-1], bool), np.ones(pixels.shape[:-1], bool)
    for channel, valid in enumerate(valid_bands):
        if has_data[channel] if has_data else valid.any():
            in_any |= valid
            in_all &= valid
        elif not is_ordinary:
            pixels[..., channel] = 0
    return masked(picture, in_any if is_ordinary else in_any & in_all)


class Masking(NamedTuple):
    """What a file's header says of its transparency. Bands are numbered from 0."""

    alpha: int | None = None  # the band that is tagged so
    nodata: float | None = None  # if that is how it is masked
    mask_bands: tuple[int, ...] = ()  # if GDAL's masks of these are

    def apply(
        self, picture: Picture, read_mask: ReadMask, has_data: Sequence[bool] = ()
    ) -> Picture:
        """Mask a picture whose `alpha` band, if there is one, has been split off."""
        bands = range(picture.pixels.shape[-1] + (self.alpha is not None))
        if self.nodata is not None:
            valid_bands = (read_mask(band) for band in bands if band != self.alpha)
            return mask_nodata(picture, valid_bands, self.nodata, has_data)
        if own := [read_mask(band) for band in self.mask_bands if band != self.alpha]:
            return masked(picture, np.logical_or.reduce(own))
        return picture
