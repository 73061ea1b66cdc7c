"""Images whose channels come first in memory, as torch has them, are read where they lie."""

import numpy as np


def _channels_first(images: np.ndarray) -> np.ndarray:
    last = images.ndim - 1
    return images.transpose(*range(last - 3), last, last - 3, last - 2, last - 1)


def is_planar(images: np.ndarray) -> bool:
    """Whether (..., depth, height, width, channels) images view contiguous planes."""
    return not images.flags.c_contiguous and _channels_first(images).flags.c_contiguous


def as_stored(images: np.ndarray) -> tuple[np.ndarray, bool]:
    """A contiguous view of contiguous or planar images, and whether they are planar.

    Planar ones become gray volumes, in which each channel follows the last.
    """
    if images.flags.c_contiguous:
        return images, False
    assert is_planar(images)
    return _channels_first(images).reshape(*images.shape[:-4], -1, *images.shape[-3:-1], 1), True
