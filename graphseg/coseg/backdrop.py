"""Spots a fixed scene across which something moves. Its props are shared too, but are no object."""

from collections.abc import Sequence

import numpy as np
import scipy.ndimage
from PIL import Image

from smalti.graphseg.coseg.consensus import Member

_SIDE = 112
_SAME, _CHANGED = 8, 20  # 8-bit levels
_LEAST_IMAGES, _MEDIAN_OF = 3, 31
_LEAST_CHANGE = 0.003  # of the area; with less, an image is a copy of the scene
_PLAIN = 20  # a scene whose values vary less has no props
_MOST_OVERLAP = 0.4


def _changes(images: Sequence[np.ndarray]) -> dict[int, np.ndarray]:
    """For the images of a fixed scene, small masks of where each departs from it."""
    thumbnails = np.array(
        [Image.fromarray(rgb).resize((_SIDE, _SIDE), Image.Resampling.BOX) for rgb in images]
    )
    sample = thumbnails[:: -(-len(images) // _MEDIAN_OF)]
    scene, changes = np.sort(sample.astype(np.int16), axis=0)[len(sample) // 2], {}
    for number, thumbnail in enumerate(thumbnails):
        gaps = np.maximum.reduce(np.moveaxis(abs(thumbnail - scene), 2, 0).copy())
        same, changed = gaps < _SAME, gaps > _CHANGED
        if (
            same.mean() > 0.5
            and changed.mean() > _LEAST_CHANGE
            and scene[same].std(axis=0).max() > _PLAIN
        ):
            changes[number] = scipy.ndimage.binary_fill_holes(
                scipy.ndimage.binary_closing(changed) | changed
            )
    if len(changes) < max(_LEAST_IMAGES, len(images) / 2):
        return {}
    # An object that turns on the spot changes the same place each time, and only in part.
    counts = np.sum(
        [scipy.ndimage.maximum_filter(changed, 9) for changed in changes.values()], axis=0
    )
    overlap = (counts * (counts - 1)).sum() / (counts.sum() * (len(changes) - 1))
    return changes if overlap < _MOST_OVERLAP else {}


def with_moving_priors(members: Sequence[Member], images: Sequence[np.ndarray]) -> list[Member]:
    """In a fixed scene, make what has changed each image's prior."""
    updated = list(members)
    for number, changed in _changes(images).items():
        layout = members[number].layout
        enlarged = Image.fromarray(changed.astype(np.float32)).resize(
            layout.labels.shape[::-1], Image.Resampling.BILINEAR
        )
        shares = (
            np.bincount(layout.labels.ravel(), np.asarray(enlarged).ravel()) / layout.graph.area
        )
        updated[number] = members[number]._replace(prior=layout.levelled(shares))
    return updated
