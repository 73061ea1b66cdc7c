"""A checked image in tiles, with the value ranges that it would get in memory."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, cast

import dask.array as da
import numpy as np
from dask.delayed import Delayed

from ...core.arrays import as_kernel_array, check_array, is_dask
from ...core.checks import check_spacing
from ...kernels.image.cpu.extremes import extremes_of_part, join_extremes
from ...kernels.image.spec import NO_MASK
from ..backends.cpu.images import CheckedImage, some_bands
from ..inputs.images import Raster, channels_last
from ..inputs.value_range import Survey, survey_images
from ..options import ChannelAxis, ImageOptions
from .arrays import Box, TiledArray, replaced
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


def _kernel_pixels(is_declared_masked: bool, block: np.ndarray) -> np.ndarray:
    if not is_declared_masked and np.ma.is_masked(block):
        raise ValueError(
            "image has masked chunks, but its meta says that they are plain arrays; "
            "pass image.map_blocks(np.ma.asarray) to leave the masked pixels out"
        )
    return as_kernel_array(np.ma.getdata(block))


def _is_true(block: np.ndarray) -> np.ndarray:
    block = np.ma.filled(block, 0)  # a masked entry is not inside
    return np.asarray((block.view(np.uint8) if block.dtype == bool else block) != 0)


def _call_on_patch(
    function: Callable[[CheckedImage], Any],
    template: CheckedImage,
    pixels: np.ndarray,
    inside: np.ndarray | None,
) -> Any:
    mask = as_kernel_mask(inside)
    pixels, raster = as_kernel_array(pixels), template.raster._replace(shape=pixels.shape[:3])
    patch = template._replace(pixels=pixels, all_channels=pixels, raster=raster._replace(mask=mask))
    return function(patch)


def _extremes(
    bands: slice, fences: np.ndarray | None, pixels: np.ndarray, inside: np.ndarray | None
) -> np.ndarray:
    mask = as_kernel_mask(inside)
    return extremes_of_part(some_bands(pixels, bands), mask, fences)


class _TiledSource:
    """A `PixelSource` of one image."""

    def __init__(self, tiles: TiledArray, channels: int, mask: TiledMask | None) -> None:
        self._tiles, self._mask = tiles, mask
        self.pixels = np.broadcast_to(np.uint8(0), (1, *tiles.shape, channels))  # only its shape
        self.mask = cast(np.ndarray, mask or NO_MASK)

    def take(self, images: np.ndarray, pixels: np.ndarray) -> np.ndarray:
        return self._tiles.take(pixels)[None]

    def extremes(self, images: np.ndarray, bands: slice, fences: np.ndarray | None) -> np.ndarray:
        scan, tasks = task(_extremes, bands, fences), []
        for box in self._tiles.tiling.boxes:  # with one more column, for the pairs across a seam
            box = replaced(box, 2, box[2].start, min(box[2].stop + 1, self._tiles.shape[2]))
            tasks.append(scan(self._tiles.window(box), self._mask and self._mask.tiles.window(box)))
        return join_extremes(np.array(compute(*checkpoint(tasks))))

    def scan(self, survey: Survey | None) -> np.ndarray:
        return self.extremes(np.zeros(1, int), slice(None), None)


class TiledImage(NamedTuple):
    """What `CheckedImage` holds, for pixels that are never all in memory."""

    tiles: TiledArray  # without an opaque alpha
    all_channels: TiledArray
    mask: TiledMask | None
    template: CheckedImage  # with no pixels and no mask

    @property
    def raster(self) -> Raster:
        return self.template.raster._replace(mask=self.mask or NO_MASK)  # type: ignore[arg-type]

    def apply(self, function: Callable[[CheckedImage], Any], box: Box) -> Delayed:
        """`function` of the part of the image that lies in `box`."""
        inside = self.mask and self.mask.tiles.window(box)
        return task(_call_on_patch, function, self.template)(self.tiles.window(box), inside)


def _check_mask(given: Any, pixels: Any, tiles: TiledArray) -> TiledMask | None:
    shape, inside = pixels.shape[:-1], None
    if isinstance(pixels._meta, np.ma.MaskedArray):
        inside = ~da.ma.getmaskarray(pixels).any(axis=-1)
    if given is not None:
        if (given := check_lazy(given, "mask")).shape != shape:
            raise ValueError(f"mask must have the image's spatial shape {shape}, not {given.shape}")
        given = given.map_blocks(_is_true, dtype=bool) if is_dask(given) else _is_true(given)
        inside = given if inside is None else inside & given
    if inside is None:
        return None
    mask = TiledMask(TiledArray.of(inside, len(shape), "mask", tiles.tiling))
    return mask if mask.count < mask.size else None


def check_tiled_image(image: Any, channel_axis: ChannelAxis, options: ImageOptions) -> TiledImage:
    """Check a Dask array, and find its value ranges."""
    pixels = channels_last(check_lazy(image, "image"), channel_axis)
    tiles = TiledArray.of(pixels, pixels.ndim - 1, "image").map(
        partial(_kernel_pixels, isinstance(pixels._meta, np.ma.MaskedArray))
    )
    mask = _check_mask(options.mask, pixels, tiles)
    return survey_tiles(tiles, mask, pixels.shape[:-1], pixels.shape[-1], options)


def survey_tiles(
    tiles: TiledArray,
    mask: TiledMask | None,
    shape: tuple[int, ...],
    channels: int,
    options: ImageOptions,
) -> TiledImage:
    """Apply the value-range rule. `shape` is the caller's spatial axes."""
    spacing, given = check_spacing(options.spacing, len(shape)), options.given_ranges(channels)
    whole, survey = tiles, Survey.empty(1, channels)
    if mask is None or mask.any():
        source = _TiledSource(tiles, channels, mask)
        if np.isnan((ends := source.scan(None))[0, 0]):
            raise ValueError(
                "image holds NaN or infinity; replace those values, or hide them with mask="
            )
        is_photograph = options.is_photograph(tiles.shape[0])
        survey = survey_images(source, np.zeros(1, int), ends, given, is_photograph)
    ranges, is_photograph = survey.ranges[0], bool(survey.is_photograph[0])
    if survey.is_opaque[0]:
        tiles, ranges = tiles.map(partial(some_bands, bands=slice(-1))), ranges[:-1]
    raster = Raster(tiles.shape, NO_MASK, spacing, options.spacing is not None)
    kind = options.works_in_lab(len(ranges), is_photograph), is_photograph
    empty = np.empty((0, 0, 0, len(ranges)))
    template = CheckedImage(empty, raster, shape, ranges, *kind, survey.has_outliers[0], empty)
    return TiledImage(tiles, whole, mask, template)
