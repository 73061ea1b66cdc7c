"""Separates an alpha channel from the colors, and tells it from a band that is tagged as one."""

from dataclasses import replace

import numpy as np

from ..picture import Picture, masked

_MAX_SAMPLED_ROWS = 256


def full_scale(values: np.ndarray) -> float:
    """The value that stands for white or opaque: 1, or the top of the bit depth that fits."""
    if values.dtype.kind == "b":
        return 1
    high = np.nanmax(values)
    if values.dtype.kind == "f":
        return next((scale for scale in (1, 255, 65535) if high <= scale), high)
    return 2 ** next(bits for bits in (8, 10, 12, 14, 16, 32, 64) if high < 2**bits) - 1


def _opaque(alpha: np.ndarray) -> float:
    """The alpha value that means opaque.

    A lesser bit depth than the type's counts only if some pixel reaches its top.
    """
    scale = full_scale(alpha)
    return 65535 if alpha.dtype.name == "uint16" and alpha.max() != scale else scale


def is_alpha(band: np.ndarray, *, expected: bool) -> bool:
    """Whether a band that may be transparency looks like it.

    Writers tag any fourth band as alpha, near-infrared too. Alpha is mostly opaque where it is not
    zero. Where the file gives reason to have `expected` it, it may also be any smooth matte.
    """
    rows = band.reshape(-1, band.shape[-1])
    return looks_like_alpha(rows[:: sampled_row_step(len(rows))], band, expected=expected)


def sampled_row_step(rows: int) -> int:
    return -(-rows // _MAX_SAMPLED_ROWS)


def looks_like_alpha(rows: np.ndarray, band: np.ndarray, *, expected: bool) -> bool:
    """`is_alpha`, from the sampled `rows`. Of `band`, only the greatest value matters."""
    visible, opaque = np.count_nonzero(rows), full_scale(band)
    if 2 * np.count_nonzero(rows == opaque) >= visible > 0:
        return True
    if not visible:
        return bool(band.max() == opaque) or (expected and not band.any())
    curvature = abs(np.diff(rows.astype(np.float32), 2))
    return expected and bool(4 * np.count_nonzero(curvature > 2 * opaque / 255) < visible)


def split_alpha(picture: Picture, channel: int = -1, *, associated: bool = False) -> Picture:
    """The picture with that channel as its mask and `alpha`, and with straight colors."""
    pixels, alpha = picture.pixels, picture.pixels[..., channel]
    is_last = channel in (-1, pixels.shape[-1] - 1)
    colors = pixels[..., :-1] if is_last else np.delete(pixels, channel, axis=-1)
    inside, opaque, levels = alpha != 0, _opaque(alpha), None
    if (inside & (alpha != opaque)).any():
        opacity = alpha / np.float32(opaque)
        levels = (opacity * 255 + 1e-3).clip(0, 255).astype(np.uint8)  # rounded down
        if associated:
            straight = colors / np.where(inside, opacity, 1)[..., None]
            if colors.dtype.kind != "f":
                straight = straight.round().clip(max=np.iinfo(colors.dtype).max)
            colors = straight.astype(colors.dtype)
    return masked(replace(picture, pixels=colors, alpha=levels), inside)
