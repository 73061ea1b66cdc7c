"""An image file in tiles. Each task opens the file, and decodes only its own window."""

import math
from typing import Any

import numpy as np
from dask.delayed import Delayed

from ....core.arrays import as_kernel_array
from ....files.read.windows import BandStatistics, WindowedImage
from ....kernels.image.spec import NO_MASK
from .arrays import Box, TiledArray, Tiling, box_shape
from .masks import TiledMask
from .running import checkpoint, compute, task

_MIN_READ = (1, 256, 256)  # a read of fewer pixels costs about as much


def _along_zyx(image: WindowedImage, sizes: tuple[int, ...]) -> np.ndarray:
    return np.array((1, 1, *sizes[-len(image.space) :])[-3:])


def choose_tiling(image: WindowedImage, unit: tuple[int, ...], pixels: int) -> Tiling:
    """Tiles of up to so many pixels, or of one `unit`, which are as near to cubes as can be.

    Their sides are whole units, and whole blocks of the file, such as its strips, if one fits.
    """
    shape, units = _along_zyx(image, image.shape), _along_zyx(image, unit)
    steps = -(-np.minimum(_along_zyx(image, image.block), shape) // units) * units

    def fits(sides: np.ndarray) -> bool:
        return math.prod(np.minimum(sides, shape).tolist()) <= pixels

    while not fits(steps) and (steps > units).any():
        axis = int(np.argmax(steps * (steps > units)))
        steps[axis] = -(-steps[axis] // units[axis] // 2) * units[axis]
    sides, growing = steps.copy(), [0, 1, 2]
    while growing:
        longer, axis = sides.copy(), min(growing, key=sides.__getitem__)
        longer[axis] += steps[axis]
        if sides[axis] < shape[axis] and fits(longer):
            sides = longer
        else:
            growing.remove(axis)
    spans = zip(shape.tolist(), sides.tolist(), strict=True)
    return Tiling([np.diff([*range(0, size, side), size]).tolist() for size, side in spans], "it")


def _read(image: WindowedImage, time: int, box: Box) -> np.ndarray:
    (picture,) = image.read(time, [box])
    return as_kernel_array(picture.pixels.reshape(*box_shape(box), -1))


def _read_mask(image: WindowedImage, time: int, box: Box) -> np.ndarray:
    (picture,) = image.read(time, [box])
    return np.packbits(np.ones(box_shape(box), bool) if picture.mask is None else picture.mask)


def _unpack(shape: tuple[int, ...], bits: np.ndarray) -> np.ndarray:
    return np.unpackbits(bits, count=math.prod(shape)).view(bool).reshape(shape)


def _read_points(image: WindowedImage, time: int, points: np.ndarray) -> np.ndarray:
    """The values at rows of z, y and x. Those in one block of the file are read together."""
    block = np.maximum(_along_zyx(image, image.block), _MIN_READ)
    blocks, owners = np.unique(points // block, axis=0, return_inverse=True)
    shares = [np.flatnonzero(owners.ravel() == number) for number in range(len(blocks))]
    boxes = [
        tuple(slice(int(along.min()), int(along.max()) + 1) for along in points[own].T)
        for own in shares
    ]
    values = np.empty((len(points), image.header.pixels.shape[-1]), image.header.pixels.dtype)
    for picture, box, own in zip(image.read(time, boxes), boxes, shares, strict=True):
        pixels = picture.pixels.reshape(*box_shape(box), -1)
        values[own] = pixels[tuple((points[own] - points[own].min(axis=0)).T)]
    return as_kernel_array(values)


class FilePixels(TiledArray):
    """One time point of a resolved image."""

    def __init__(self, image: WindowedImage, time: int, tiling: Tiling) -> None:
        self._frame = image, time
        super().__init__(tiling, [self.window(box) for box in tiling.boxes])

    def window(self, box: Box) -> Delayed:
        return task(_read, *self._frame, box)()

    def take_in(self, tile: int, points: tuple[np.ndarray, ...]) -> Delayed:
        return task(_read_points, *self._frame, np.column_stack(points))()


def resolve_masks(image: WindowedImage, tiling: Tiling) -> WindowedImage:
    """The image, with what only all its pixels tell of its mask."""
    if not image.may_mask:
        return image.resolved([])
    tasks = [
        task(image.band_statistics, t, box)() for t in range(image.times) for box in tiling.boxes
    ]
    return image.resolved(compute(*checkpoint(tasks, BandStatistics)))


def tiles_of_file(image: WindowedImage, time: int, tiling: Tiling) -> tuple[TiledArray, Any]:
    """The pixels and the mask of one time point of a resolved image."""
    pixels = FilePixels(image, time, tiling)
    if not image.may_mask:
        return pixels, NO_MASK
    packed = checkpoint([task(_read_mask, image, time, box)() for box in tiling.boxes])
    blocks = [
        task(_unpack, box_shape(box))(bits) for box, bits in zip(tiling.boxes, packed, strict=True)
    ]
    mask = TiledMask(TiledArray(tiling, blocks))
    return pixels, mask if mask.count < mask.size else NO_MASK
