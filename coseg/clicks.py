"""Grows an example's clicks and strokes into regions, by `smalti.foreground`."""

from dataclasses import replace

import numpy as np

from ..core.arrays import as_readonly_contiguous
from ..graphseg.regions.display import as_rgb
from ..graphseg.segmentation import hierarchy
from ..graphseg.selection.foreground import foreground
from ..kernels.coseg.pooling import pooling_weights
from .examples import Marks
from .features.tokens import TokenGrid
from .sources import ImageSource

_N_SEGMENTS = 1200  # about one for each token
_BACKGROUND = np.uint8(128)  # shows through transparent pixels


def grow_marks(marks: Marks, source: ImageSource, tokens: TokenGrid | None) -> Marks:
    """The marks, with what the clicks for the object select, and what those against it select."""
    if marks.is_complete:
        return marks
    pixels, opacity = source.read()
    marks.check_shape(pixels.shape[:2])
    inside = None if opacity is None else opacity != 0
    rgb = as_rgb(pixels, inside)
    if inside is not None:
        rgb = np.where(inside[..., None], rgb, _BACKGROUND)
    tree = hierarchy(rgb, n_segments=_N_SEGMENTS, channel_axis=-1, image_type="photograph")
    if tokens is not None:
        labels = as_readonly_contiguous(tree.superpixels)
        pooling = pooling_weights(labels, tree.n_superpixels, tokens.codes.shape[:2])
        tree = replace(tree, features=pooling @ tokens.features().rows)

    regions = np.zeros(marks.shape, np.int8)
    pro, con = marks.clicks
    if con:
        regions[foreground(tree, con, background=pro)] = -1
    if pro:
        regions[foreground(tree, pro, background=con)] = 1
    return marks.with_regions(regions)
