"""Any picture as 8-bit RGB, the way that it would be shown."""

import itertools

import numpy as np

from ...core.arrays import check_image_array
from ...core.checks import check_raster_shape
from ...core.typing import ArrayLike
from ...files.picture import Picture
from ...files.read.alpha import full_scale
from ..backends.cpu.backend import check_host_image
from ..inputs.pictures import pixels_of

_MAX_SAMPLED_ROWS = 64
_VALUES_PER_STRIP = 1 << 16  # which stay in the cache
_MIN_AUTOCORRELATION = 0.2  # between neighbors; noise has none


def _has_signal(band: np.ndarray, inside: np.ndarray | None) -> bool:
    """Whether the band is neither blank nor mere noise."""
    step = -(-len(band) // _MAX_SAMPLED_ROWS)
    values = (
        (band[::step] if inside is None else band[::step][inside[::step]]).ravel().astype(float)
    )
    values = values[np.isfinite(values)]
    if values.size < 2:
        return False
    return np.mean(np.diff(values) ** 2) < 2 * (1 - _MIN_AUTOCORRELATION) * values.var()


def _shown_bands(array: np.ndarray, inside: np.ndarray | None) -> np.ndarray:
    """Three bands, or one for gray: the first ones, unless later ones hold the picture."""
    bands = array.shape[2]
    count = 3 if bands >= 3 else 1
    if bands == count:
        return array
    with_signal = (band for band in range(bands) if _has_signal(array[..., band], inside))
    chosen = list(itertools.islice(with_signal, count))
    # A last band that only adds to the colors of a picture may be its alpha.
    if not chosen or chosen[-1] < count or (bands == 4 and chosen[0] < count):
        return array[..., :count]
    return array[..., chosen[:1] if len(chosen) == 1 else (*chosen, chosen[-1])[:3]]


def _stretch(
    pixels: np.ndarray, low: np.ndarray, high: np.ndarray, inside: np.ndarray | None
) -> np.ndarray:
    """Each channel's range as 0 to 255, a strip at a time. Pixels that are not `inside` are 0."""
    out = np.empty(pixels.shape, np.uint8)
    height = max(_VALUES_PER_STRIP // pixels[0].size, 1)
    # As whole rows, since NumPy is slow to broadcast over three channels.
    offsets, gains = (
        np.full(pixels.shape[1:], each, float)
        for each in (low, 255 / np.where(high > low, high - low, 1))
    )
    for top in range(0, len(pixels), height):
        rows = slice(top, top + height)
        stretched = np.subtract(pixels[rows], offsets, dtype=float)
        if inside is not None and not inside[rows].all():
            stretched[~inside[rows]] = 0
        stretched *= gains
        out[rows] = np.rint(stretched.clip(0, 255, out=stretched), out=stretched)
    return out


def as_rgb(
    image: ArrayLike | Picture, inside: np.ndarray | None = None, *, faithful: bool = False
) -> np.ndarray:
    """The first three channels that hold a picture, or one as gray. It may be a view.

    8-bit values are kept. Others are stretched over the value range of the pixels `inside`;
    with `faithful`, over the full scale of the bit depth that they fit, if there is one.
    """
    array = check_image_array(pixels_of(image), "image")
    if inside is None and isinstance(image, Picture):
        inside = image.mask
    if array.ndim not in (2, 3) or array.size == 0:
        raise ValueError(
            f"image must be a picture, with any channels last, not shape {array.shape}"
        )
    check_raster_shape(array.shape[:2], "image")
    array = np.atleast_3d(array)
    shown = _shown_bands(array, inside)
    if shown.dtype != np.uint8:
        as_one = faithful and shown.shape[2] == 3  # one range, so that hues are kept
        low, high = check_host_image(shown, inside, convert2lab=as_one).ranges[0].T
        if faithful and low.min() >= 0 and high.max() <= 65535:
            low, high = 0 * low, full_scale(high.max().astype(shown.dtype))
        shown = _stretch(shown, low, high, inside)
    return np.broadcast_to(shown, (*array.shape[:2], 3))
