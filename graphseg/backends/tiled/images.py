"""An image in tiles. Its `ImageGroup` holds `TiledArray`s, and a `TiledMask` if it has a mask."""

import math
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np
from dask.delayed import Delayed

from ....core.arrays import as_kernel_array, check_array, is_dask
from ....kernels.image.cpu.extremes import extremes_of_part, join_extremes
from ....kernels.image.spec import NO_MASK
from ...inputs.boundaries import is_masked_array
from ...inputs.value_range import ImageStatistics
from ...raster import ImageGroup
from ..cpu.images import some_bands
from .arrays import Box, TiledArray, Tiling, replaced, tiling_of
from .masks import TiledMask, as_kernel_mask
from .running import checkpoint, compute, task


def check_lazy(array: Any, name: str) -> Any:
    """A Dask array of real numbers and known chunks, or anything else as a NumPy array."""
    if not is_dask(array):
        return array if isinstance(array, np.ma.MaskedArray) else check_array(array, name)
    if array.dtype.kind not in "biuf" or not isinstance(array._meta, np.ndarray):
        raise TypeError(f"{name} must have NumPy chunks of real numbers, not {array._meta!r}")
    if math.isnan(array.size):
        raise ValueError(f"{name} has chunks of unknown size; call its compute_chunk_sizes()")
    return array


def _data_of(name: str, is_declared_masked: bool, block: np.ndarray) -> np.ndarray:
    if not is_declared_masked and np.ma.is_masked(block):
        raise ValueError(
            f"{name} has masked chunks, but its meta says that they are plain arrays; "
            f"pass {name}.map_blocks(np.ma.asarray) to leave the masked pixels out"
        )
    return np.ma.getdata(block)


def _is_true(block: np.ndarray) -> np.ndarray:
    block = np.ma.filled(block, 0)  # a masked entry is not inside
    return np.asarray((block.view(np.uint8) if block.dtype == bool else block) != 0)


def _is_unmasked(block: np.ndarray) -> np.ndarray:
    return np.asarray(~np.ma.getmaskarray(block).any(axis=-1))


def unmasked_tiles(pixels: Any, name: str, tiling: Tiling | None = None) -> TiledArray:
    """The values of an array whose channels are last, whatever its declared mask hides."""
    tiles = TiledArray.of(pixels, pixels.ndim - 1, name, tiling)
    return tiles.map(partial(_data_of, name, is_masked_array(pixels)))


class _KernelPixels(TiledArray):
    """Blocks as kernels take them. A window is cut from the given ones, and so is copied once."""

    def __init__(self, given: TiledArray) -> None:
        super().__init__(given.tiling, given.map(as_kernel_array).blocks)
        self._given = given

    def window(self, box: Box) -> Delayed:
        return task(as_kernel_array)(self._given.window(box))

    def take_in(self, tile: int, points: tuple[np.ndarray, ...]) -> Delayed:
        return task(as_kernel_array)(self._given.take_in(tile, points))


def tiles_of_pixels(pixels: Any, tiling: Tiling | None = None) -> TiledArray:
    """An image whose channels are last, as kernels take it; by default in its own chunks."""
    return _KernelPixels(unmasked_tiles(pixels, "image", tiling))


def masks_of(given: Any, pixels: Any, tiling: Tiling) -> list[TiledArray]:
    """What lies inside an image's own mask and inside a caller's, for those that there are."""
    shape, masks = pixels.shape[:-1], []
    if is_masked_array(pixels):
        masks.append(TiledArray.of(pixels, len(shape), "image", tiling).map(_is_unmasked))
    if given is not None:
        if (given := check_lazy(given, "mask")).shape != shape:
            raise ValueError(f"mask must have the image's spatial shape {shape}, not {given.shape}")
        masks.append(TiledArray.of(given, len(shape), "mask", tiling).map(_is_true))
    return masks


def join_masks(masks: list[TiledArray]) -> Any:
    """The `TiledMask` of what lies inside them all; NO_MASK if they hide nothing."""
    if not masks:
        return NO_MASK
    mask = TiledMask(reduce(lambda one, other: one.map(np.logical_and, other), masks))
    return mask if mask.count < mask.size else NO_MASK


def check_tiled_mask(given: Any, pixels: Any) -> Any:
    """The `Raster.mask` of a Dask array's own mask and a caller's."""
    return join_masks(masks_of(given, pixels, tiling_of([pixels], pixels.ndim - 1, "image")))


def _mask_window(mask: Any, box: Box) -> Delayed | None:
    return mask.tiles.window(box) if mask.size else None


def _call_on_patch(
    function: Callable[[ImageGroup], Any],
    template: ImageGroup,
    pixels: np.ndarray,
    inside: np.ndarray | None,
) -> Any:
    pixels = as_kernel_array(pixels)
    raster = template.raster._replace(shape=pixels.shape[:3], mask=as_kernel_mask(inside))
    return function(template._replace(pixels=pixels, all_channels=pixels, raster=raster))


def apply_to_window(image: ImageGroup, function: Callable[[ImageGroup], Any], box: Box) -> Delayed:
    """`function` of the part of the image that lies in `box`, as the CPU's stages take it."""
    template = image._replace(
        pixels=None, all_channels=None, raster=image.raster._replace(mask=None)
    )
    inside = _mask_window(image.raster.mask, box)
    return task(_call_on_patch, function, template)(image.pixels.window(box), inside)


def _extremes(
    bands: slice, fences: np.ndarray | None, pixels: np.ndarray, inside: np.ndarray | None
) -> np.ndarray:
    mask = as_kernel_mask(inside)
    return extremes_of_part(some_bands(pixels, bands), mask, fences)


class TiledSource:
    """A `PixelSource` of one image."""

    def __init__(self, tiles: TiledArray, channels: int, mask: Any) -> None:
        self._tiles = tiles
        self.pixels = np.broadcast_to(np.uint8(0), (1, *tiles.shape, channels))  # only its shape
        self.mask = mask

    def take(self, images: np.ndarray, pixels: np.ndarray) -> np.ndarray:
        return self._tiles.take(pixels)[None]

    def extremes(self, images: np.ndarray, bands: slice, fences: np.ndarray | None) -> np.ndarray:
        scan = task(_extremes, bands, fences)
        tasks = []
        for box in self._tiles.tiling.boxes:  # with one more column, for the pairs across a seam
            box = replaced(box, 2, box[2].start, min(box[2].stop + 1, self._tiles.shape[2]))
            tasks.append(scan(self._tiles.window(box), _mask_window(self.mask, box)))
        return join_extremes(np.array(compute(*checkpoint(tasks))))

    def scan(self, statistics: ImageStatistics | None) -> np.ndarray:
        return self.extremes(np.zeros(1, int), slice(None), None)

    def select(
        self, images: slice | np.ndarray, channels: int
    ) -> tuple[TiledArray, TiledArray, None]:
        if channels == self.pixels.shape[4]:
            return self._tiles, self._tiles, None
        return self._tiles.map(partial(some_bands, bands=slice(channels))), self._tiles, None
