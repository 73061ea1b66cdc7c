"""Fills the gaps in a rendering, where no training view saw anything, from the colors around them.

References
----------
[1] Gortler, Grzeszczuk, Szeliski and Cohen, "The Lumigraph", SIGGRAPH 1996: pull and push.
"""

import numpy as np
from PIL import Image

_FINEST_SIDE = 128
_SPREAD = 2  # a coarser pixel that is half covered counts as known


def _resized(planes: np.ndarray, width: int, height: int) -> np.ndarray:
    images = (Image.fromarray(plane) for plane in planes)
    return np.array([image.resize((width, height), Image.Resampling.BILINEAR) for image in images])


def _pull_push(planes: np.ndarray, background: np.ndarray) -> np.ndarray:
    """Premultiplied (4, height, width) RGBA, composited over its own ever coarser copies [1]."""
    height, width = planes.shape[1:]
    planes = planes * (_SPREAD / np.maximum(_SPREAD * planes[3], 1))
    if height == width == 1:
        behind = background[:, None, None]
    else:
        coarser = _pull_push(_resized(planes, (width + 1) // 2, (height + 1) // 2), background)
        behind = _resized(coarser, width, height)
    return planes[:3] + (1 - planes[3]) * behind


def fill_gaps(image: np.ndarray, opacity: np.ndarray, background: np.ndarray) -> None:
    """Replace the background that shows through a float32 RGB image, in place.

    All of it goes, even behind a nearly opaque surface: any that stayed would outline each gap.
    """
    background, (height, width) = background.astype(np.float32), opacity.shape
    clear, factor = 1 - opacity, min(0.5, _FINEST_SIDE / max(height, width))
    planes = np.array([*(image[..., at] - clear * background[at] for at in range(3)), opacity])
    small = _resized(planes, int(np.ceil(width * factor)), int(np.ceil(height * factor)))
    fill = _resized(_pull_push(small, background), width, height)
    for channel in range(3):
        image[..., channel] = (planes[channel] + clear * fill[channel]).clip(0, 1)
