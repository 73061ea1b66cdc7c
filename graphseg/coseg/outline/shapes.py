"""Morphology on masks: growing, connected pieces, and trimaps."""

import numpy as np

from ....core.arrays import as_readonly_contiguous
from ....kernels.labels.cpu.components import label_components
from ....kernels.matting.bands import MAX_LIMIT, outline_depths

_MAX_RAMP = 126  # pixels, each of which needs a gray of its own
_MIN_CORE = 0.1  # the share of an object that a trimap leaves known


def grown(mask: np.ndarray, radius: int, workers: int) -> np.ndarray:
    """The mask, and every pixel within `radius` of it."""
    depths = outline_depths(mask, radius, workers)
    return mask | (depths <= min(radius, MAX_LIMIT))


def opened(mask: np.ndarray, radius: int, workers: int) -> np.ndarray:
    """The mask without its parts that are thinner than twice `radius`."""
    return mask & grown(~grown(~mask, radius, workers), radius + 1, workers)


class Pieces:
    """The connected pieces of a mask, and their `areas`."""

    def __init__(self, mask: np.ndarray, workers: int) -> None:
        raster = as_readonly_contiguous(np.subtract(mask, 1, dtype=np.int32)[None])
        labels, self._count = label_components(raster, True, workers)
        self._mask, self._of_pixel = mask, labels[0][mask]
        self.areas = np.bincount(self._of_pixel, minlength=self._count)

    def count(self, flags: np.ndarray) -> np.ndarray:
        """How many pixels of each piece have their flag set."""
        return np.bincount(self._of_pixel[flags[self._mask]], minlength=self._count)

    def enclosed(self) -> np.ndarray:
        """Whether each piece stays clear of the picture's frame."""
        frame = np.ones(self._mask.shape, bool)
        frame[1:-1, 1:-1] = False
        return self.count(frame) == 0

    def where(self, chosen: np.ndarray) -> np.ndarray:
        """The mask of the chosen pieces."""
        out = np.zeros(self._mask.shape, bool)
        out[self._mask] = chosen[self._of_pixel]
        return out


def sides_of(mask: np.ndarray, inside: np.ndarray | None) -> np.ndarray:
    """1 on the mask and 0 off it; but 2 where the picture is transparent, which is no outline."""
    sides = mask.astype(np.uint8)
    if inside is not None:
        sides[~inside] = 2
    return sides


def band_trimap(sides: np.ndarray, inward: int, outward: int, workers: int) -> np.ndarray:
    """255 on the 1s of `sides` and 0 on the rest, but for a ramp of grays across the outline.

    The ramp stops short of `inward` if it would leave too little of the object to sample.
    """
    mask, inward = sides == 1, min(inward, _MAX_RAMP)
    depths = outline_depths(sides, max(inward, outward := min(outward, _MAX_RAMP)), workers)
    least = _MIN_CORE * np.count_nonzero(mask)
    while inward and np.count_nonzero(mask & (depths > inward)) < least:
        inward -= 1
    trimap = mask * np.uint8(255)
    band = np.flatnonzero(depths <= max(inward, outward))
    is_in = mask.take(band)
    reach = np.where(is_in, inward, outward) + 1
    steps = 127 * np.minimum(depths.take(band), reach) // reach
    trimap.put(band, np.where(is_in, 128 + steps, 127 - steps))
    return trimap
