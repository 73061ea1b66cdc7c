"""The bit depth of a scene's 16-bit images, of which a camera may use only some bits."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

_MAX_SATURATED_SHARE = 0.01
_MIN_14_BIT_PEAK = 60  # of 63; under that, a dim 16-bit scene is as likely


class BitDepth(NamedTuple):
    """How many of a 16-bit file's bits are in use."""

    color: int = 16
    alpha: int = 16


def peaks_of(colors: np.ndarray, alpha: np.ndarray | None) -> tuple[int, int]:
    """The largest high bytes of color and alpha, less transparent and a few saturated pixels."""
    opacity = None if alpha is None else alpha[..., 0] >> 8
    shown = colors[opacity > 0] if opacity is not None and opacity.any() else colors
    counts = np.bincount((shown >> 8).ravel(), minlength=256)
    if counts[255] <= _MAX_SATURATED_SHARE * counts.sum():
        counts[255] = 0
    return int(np.flatnonzero(counts).max(initial=0)), 0 if opacity is None else int(opacity.max())


def bit_depth(peaks: Iterable[tuple[int, int]]) -> BitDepth:
    """The least of 8, 10, 12, 14 and 16 bits that hold images with these high bytes."""

    def bits(peak: int) -> int:
        even = 8 + peak.bit_length() + peak.bit_length() % 2
        return 16 if even == 14 and peak < _MIN_14_BIT_PEAK else even

    return BitDepth(*(bits(max(column)) for column in zip(*peaks, strict=True)))


def to_full_scale(
    colors: np.ndarray, alpha: np.ndarray | None, depth: BitDepth, is_associated: bool
) -> tuple[np.ndarray, np.ndarray | None]:
    """Both scaled to fill 16 bits, with straight colors."""

    def as_16_bit(fractions: np.ndarray) -> np.ndarray:
        return np.rint(fractions.clip(0, 1) * 65535).astype(np.uint16)

    values = colors.astype(np.float32) / (2**depth.color - 1)
    if alpha is None:
        return as_16_bit(values), None
    opacity = alpha.astype(np.float32) / (2**depth.alpha - 1)
    if is_associated:
        values /= np.maximum(opacity, 1e-6)
    return as_16_bit(values), as_16_bit(opacity)
