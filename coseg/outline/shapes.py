"""Morphology on masks: growing, connected pieces, and trimaps."""

import numpy as np

from ...core.arrays import as_readonly_contiguous
from ...kernels.labels.cpu.components import find_components
from ...kernels.labels.cpu.runs import find_runs
from ...kernels.matting.bands import MAX_LIMIT, outline_depths

_MAX_RAMP = 126  # pixels, each of which needs a gray of its own
_MIN_CORE = 0.1  # the share of an object that a trimap leaves known


def grown(mask: np.ndarray, radius: int, workers: int) -> np.ndarray:
    """The mask, and every pixel within `radius` of it."""
    depths = outline_depths(mask, radius, workers)
    return mask | (depths <= min(radius, MAX_LIMIT))


def opened(mask: np.ndarray, radius: int, workers: int) -> np.ndarray:
    """The mask without its parts that are thinner than twice `radius`."""
    return mask & grown(~grown(~mask, radius, workers), radius + 1, workers)


def enlarged(small: np.ndarray, stride: int, shape: tuple[int, ...]) -> np.ndarray:
    """A mask that was sampled at every `stride` pixels, at its full `shape` again."""
    return small.repeat(stride, 1)[:, : shape[1]].repeat(stride, 0)[: shape[0]]


class Pieces:
    """The connected pieces of a mask, and their `areas`. They are held as runs along the rows."""

    def __init__(self, mask: np.ndarray, workers: int) -> None:
        raster = as_readonly_contiguous(mask[None], np.int32)
        runs = find_runs(raster, True, workers)
        self._shape, self._starts, self._lengths = (
            mask.shape,
            runs.starts[:-1],
            np.diff(runs.starts),
        )
        self._is_set = mask.take(self._starts)
        numbers = find_components(runs, raster.shape, workers)
        self._of_run = np.unique(numbers[self._is_set], return_inverse=True)[1]
        self.areas = self._sum(self._lengths)

    def _sum(self, by_run: np.ndarray) -> np.ndarray:
        return np.bincount(self._of_run, by_run[self._is_set])

    def count(self, flags: np.ndarray) -> np.ndarray:
        """How many pixels of each piece have their flag set."""
        narrowest = np.min_scalar_type(self._shape[1])
        return self._sum(np.add.reduceat(flags.ravel(), self._starts, dtype=narrowest))

    def enclosed(self) -> np.ndarray:
        """Whether each piece stays clear of the picture's frame."""
        (height, width), (rows, columns) = self._shape, np.divmod(self._starts, self._shape[1])
        at_side = (columns == 0) | (columns + self._lengths == width)
        return self._sum(at_side | (rows == 0) | (rows == height - 1)) == 0

    def where(self, chosen: np.ndarray) -> np.ndarray:
        """The mask of the chosen pieces."""
        by_run = self._is_set.copy()
        by_run[self._is_set] = chosen[self._of_run]
        return by_run.repeat(self._lengths).reshape(self._shape)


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
