"""Median background subtraction, for a fixed scene across which something moves.

Such a scene's props are shared too, but are no object.
"""

from collections.abc import Callable

import numpy as np
import scipy.ndimage
from PIL import Image

from ..superpixel_image import SuperpixelImage

_SIDE = 112
_MAX_SAME, _MIN_CHANGED = 8, 20  # 8-bit levels
_MIN_IMAGES, _MEDIAN_SAMPLES = 3, 31
_MIN_CHANGED_AREA = 0.003  # of the area; with less, an image is a copy of the scene
_MIN_SCENE_STD = 20  # a scene whose values vary less has no props
_MAX_OVERLAP = 0.4


def downsample(rgb: np.ndarray) -> np.ndarray:
    """The small square copy in which images are compared."""
    return np.asarray(Image.fromarray(rgb).resize((_SIDE, _SIDE), Image.Resampling.BOX))


def find_changes(thumbnail: Callable[[int], np.ndarray], count: int) -> dict[int, np.ndarray]:
    """Bit-packed masks of where each image departs from a fixed scene. Empty if there is none."""
    sample = np.array(
        [thumbnail(n) for n in range(0, count, -(-count // _MEDIAN_SAMPLES))], np.int16
    )
    background, needed = np.sort(sample, axis=0)[len(sample) // 2], max(_MIN_IMAGES, count / 2)
    changes: dict[int, np.ndarray] = {}
    counts = np.zeros((_SIDE, _SIDE), np.int64)
    for number in range(count):
        if len(changes) + count - number < needed:
            return {}
        gaps = np.maximum.reduce(np.moveaxis(abs(thumbnail(number) - background), 2, 0).copy())
        same, changed = gaps < _MAX_SAME, gaps > _MIN_CHANGED
        if (
            same.mean() > 0.5
            and changed.mean() > _MIN_CHANGED_AREA
            and background[same].std(axis=0).max() > _MIN_SCENE_STD
        ):
            filled = scipy.ndimage.binary_fill_holes(
                scipy.ndimage.binary_closing(changed) | changed
            )
            changes[number] = np.packbits(filled)
            counts += scipy.ndimage.maximum_filter(filled, 9)
    if len(changes) < needed:
        return {}
    # An object that turns on the spot changes the same place each time, and only in part.
    overlap = (counts * (counts - 1)).sum() / (counts.sum() * (len(changes) - 1))
    return changes if overlap < _MAX_OVERLAP else {}


def motion_prior(image: SuperpixelImage, change: np.ndarray) -> np.ndarray:
    """The prior of an image of a fixed scene: how much of each superpixel has changed."""
    labels, changed = image.labels, np.unpackbits(change).reshape(_SIDE, _SIDE)
    enlarged = Image.fromarray(changed.astype(np.float32)).resize(
        labels.shape[::-1], Image.Resampling.BILINEAR
    )
    area_fractions = np.bincount(labels.ravel(), np.asarray(enlarged).ravel()) / image.graph.area
    return image.otsu_normalize(area_fractions)
