"""Converts colors from an embedded ICC profile to sRGB, as a viewer does."""

import functools
from dataclasses import replace

import numpy as np

from ..picture import Picture

_SPACES = {1: "gray", 3: "rgb", 4: "cmyk"}


def apply_profile(pixels: np.ndarray, profile: bytes, dtype: type | None = None) -> np.ndarray:
    """Gray, RGB or CMYK samples in sRGB, with gray kept to one channel."""
    import imagecodecs

    channels = pixels.shape[-1]
    rows = np.ascontiguousarray(pixels, pixels.dtype.newbyteorder("=")).reshape(
        -1, pixels.shape[-2], channels
    )
    rgb = imagecodecs.cms_transform(
        rows[..., 0] if channels == 1 else rows,
        profile,
        imagecodecs.cms_profile("srgb"),
        colorspace=_SPACES[channels],
        outcolorspace="rgb",
        outdtype=dtype,
        # The table that lcms makes for gray is too coarse in the shadows.
        flags=imagecodecs.CMS.FLAGS.NOOPTIMIZE if channels == 1 else None,
    ).reshape(*pixels.shape[:-1], 3)
    return rgb[..., 1:2] if channels == 1 else rgb


@functools.lru_cache(16)
def changes_colors(profile: bytes | None, channels: int) -> bool:
    """Whether converting from an ICC profile to sRGB would change any color.

    False for sRGB, and for a profile that is damaged or unfit, which viewers ignore too.
    """
    if not profile or channels not in _SPACES:
        return False
    import imagecodecs

    lattice = np.indices((6,) * channels, np.uint8).reshape(channels, 6, -1).transpose(1, 2, 0) * 51
    try:
        shown = apply_profile(lattice, profile)
    except imagecodecs.CmsError:
        return False
    return channels == 4 or bool(abs(shown.astype(int) - lattice).max() > 2)


def to_srgb(picture: Picture, profile: bytes | None) -> Picture:
    """The picture in sRGB, in its own bit depth. Four channels are inks."""
    pixels = picture.pixels
    # A gray float image holds measurements, whatever profile an editor left in it.
    types = ("uint8", "uint16", "float32") if pixels.shape[-1] == 3 else ("uint8", "uint16")
    if profile and pixels.dtype.name in types and changes_colors(profile, pixels.shape[-1]):
        if pixels.shape[-1] > 1:
            return replace(picture, pixels=apply_profile(pixels, profile))
        grays = np.arange(256**pixels.itemsize).astype(pixels.dtype).reshape(1, -1, 1)
        return replace(picture, pixels=apply_profile(grays, profile).ravel()[pixels])
    return picture


def cmyk_to_rgb(picture: Picture) -> Picture:
    """CMYK as RGB, where no profile says how."""
    paper = ~picture.pixels
    black = paper[..., 3:] / np.float32(np.iinfo(paper.dtype).max)
    return replace(picture, pixels=(paper[..., :3] * black).round().astype(paper.dtype))
