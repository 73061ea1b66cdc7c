"""Joins the pieces of regions across the seams between tiles, and numbers the regions.

A piece is the part of a region that one tile finds. Its name is its first pixel's flat index in the
whole image.
"""

from collections.abc import Sequence

import numpy as np

from ....disjoint_set import component_labels
from ..arrays import Box, box_shape, starts_of

_MAX_PIECES = 2**31 - 2


def names_in_image(pixels: np.ndarray, box: Box, shape: tuple[int, ...]) -> np.ndarray:
    """The int64 flat indices in an image of `shape`, of flat indices in its tile `box`."""
    points = np.unravel_index(pixels, box_shape(box))
    moved = [along + start for along, start in zip(points, starts_of(box), strict=True)]
    return np.asarray(np.ravel_multi_index(moved, shape))


def join_pieces(
    firsts: Sequence[np.ndarray], pairs: Sequence[np.ndarray]
) -> tuple[list[np.ndarray], int]:
    """For each tile an int32 table of its pieces' regions, in raster order; and their count.

    `firsts` has the names of each tile's pieces, in any order. `pairs` has (N, 2) arrays of the
    names of pieces that are joined, in which a pair may repeat.
    """
    ends = np.cumsum([len(own) for own in firsts])
    if ends[-1] > _MAX_PIECES:
        raise ValueError(
            f"the chunks hold {ends[-1]:,} regions, and int32 labels allow {_MAX_PIECES:,}; "
            "label the image in parts"
        )
    names = np.concatenate(firsts)
    order = names.argsort(stable=True)  # a merge sort, which is fast on the tiles' sorted lists
    edges = names[order].searchsorted(np.concatenate([np.empty((0, 2), np.int64), *pairs]))
    numbers = np.empty(len(names), np.int32)
    if len(names):
        numbers[order] = component_labels(len(names), edges)
    return np.split(numbers, ends[:-1]), int(numbers.max(initial=-1)) + 1
