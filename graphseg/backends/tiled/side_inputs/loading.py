"""The `MergeInputs` of arrays in tiles: a caller's, of which some may be in memory, or a file's."""

import numpy as np

from ....inputs.boundaries import boundary_range, check_one_channel
from ....inputs.images import check_images, make_raster
from ....inputs.merging import asks_for_slic, check_weight_inputs, reads_pixels
from ....inputs.side_arrays import GivenArrays, MergeInputs, check_whole_numbers
from ....options import HierarchyOptions, SideInputs
from ....raster import ImageGroup, Raster
from ..arrays import TiledArray, Tiling, tiling_of
from ..images import TiledSource, check_lazy, join_masks, masks_of, tiles_of_pixels
from .boundaries import boundary_tiles
from .features import load_tiled_features


def _is_labeled(block: np.ndarray) -> np.ndarray:
    check_whole_numbers(np.ma.getdata(block))
    return np.asarray(np.ma.filled(block >= 0, False))


def _check_image(
    pixels: TiledArray, channels: int, raster: Raster, options: HierarchyOptions
) -> ImageGroup:
    return check_images(TiledSource(pixels, channels, raster.mask), raster, options).group()


def _shared_tiling(given: GivenArrays) -> Tiling:
    """The chunks of the image; or if it is in memory, of the first lazy array of its shape."""
    shape = given.pixels.shape[:-1]
    arrays = [given.pixels, given.superpixels]
    if given.boundary is not None:
        arrays.append(given.boundary[0])
    if given.features is not None:
        arrays.append(given.features.pixels)
    if given.mask is not None:
        arrays.append(check_lazy(given.mask, "mask"))
    alike = [each for each in arrays if each is not None and each.shape[: len(shape)] == shape]
    return tiling_of(alike, len(shape), "image")


def load_in_tiles(given: GivenArrays, options: HierarchyOptions) -> MergeInputs:
    """What `load_in_memory` does, for arrays of which at least one is lazy."""
    *shape, channels = given.pixels.shape
    image = labels = features = boundary = None
    tiling = _shared_tiling(given)
    masks = masks_of(given.mask, given.pixels, tiling)
    if given.superpixels is not None:
        labels = TiledArray.of(given.superpixels, len(shape), "superpixels", tiling)
        masks.append(labels.map(_is_labeled))
        labels = labels.map(np.ma.getdata)
    raster = make_raster(tuple(shape), join_masks(masks), options.spacing)
    if given.boundary is not None:
        boundary = boundary_tiles(given.boundary, tiling)
    if given.features is not None:
        features = load_tiled_features(given.features, raster, tiling)
    if given.reads_image:
        image = _check_image(tiles_of_pixels(given.pixels, tiling), channels, raster, options)
    return MergeInputs(raster, image, labels, features, boundary)


def merge_inputs_of_file(
    pixels: TiledArray,
    like: np.ndarray,
    raster: Raster,
    options: HierarchyOptions,
    superpixels: TiledArray | None = None,
) -> MergeInputs:
    """The inputs of a file's tiles, whose dtype and last axis are those of `like`.

    The `superpixels` are in the same tiles, with no axis of channels. The raster of the result
    leaves out their negative pixels too.
    """
    check_weight_inputs(options, SideInputs(superpixels=superpixels))
    if superpixels is not None:
        masks = [raster.mask.tiles] if raster.mask.size else []
        raster = raster._replace(mask=join_masks([*masks, superpixels.map(_is_labeled)]))
        superpixels = superpixels.map(np.ma.getdata)
    image = None
    if reads_pixels(options) or asks_for_slic(options):
        image = _check_image(pixels, like.shape[-1], raster, options)
    if reads_pixels(options):
        return MergeInputs(raster, image, superpixels)
    check_one_channel(like.shape[-1], options)
    typed = TiledArray(pixels.tiling, pixels.blocks, like.dtype)
    value_range = boundary_range(typed, options, is_image=True)
    return MergeInputs(raster, image, superpixels, None, pixels, value_range)
