"""Features in tiles. Coarser ones have a tile of cells for each tile of the image."""

import numpy as np

from .....core.arrays import as_kernel_array
from ....inputs.cells import any_in_cells, first_pixels
from ....inputs.images import check_images, make_raster
from ....inputs.side_arrays import Features, check_features_unmasked
from ....raster import ImageGroup, Raster
from ..arrays import TiledArray, Tiling
from ..graphs import Cells, cells_under
from ..images import TiledSource, join_masks
from ..running import task


def _tiling_of_cells(tiling: Tiling, firsts: list[np.ndarray]) -> Tiling:
    """Each cell goes with the tile that holds its first pixel."""
    spans = zip(firsts, tiling.edges, strict=True)
    cuts = (np.unique(own.searchsorted(edges)) for own, edges in spans)
    return Tiling([np.diff(own).tolist() for own in cuts], "features")


def _downsample_mask(inside: TiledArray, cells: Tiling, firsts: list[np.ndarray]) -> TiledArray:
    """Which cells hold a pixel that is inside."""
    blocks = []
    for box in cells.boxes:
        cuts = [own[part.start : part.stop + 1] for own, part in zip(firsts, box, strict=True)]
        window = inside.window(tuple(slice(int(own[0]), int(own[-1])) for own in cuts))
        blocks.append(task(any_in_cells, [own - own[0] for own in cuts])(window))
    return TiledArray(cells, blocks)


def _kernel_features(block: np.ndarray, inside: np.ndarray | None = None) -> np.ndarray:
    if np.ma.is_masked(block):
        check_features_unmasked(np.asarray(np.ma.getmaskarray(block).any(axis=-1)), inside)
    return as_kernel_array(np.ma.getdata(block))


def load_tiled_features(features: Features, raster: Raster, tiling: Tiling) -> ImageGroup:
    """Check features that lie over an image with this raster and these tiles."""
    pixels, _, options = features
    shape, mask = (1, *pixels.shape[:-1])[-3:], raster.mask
    if shape != raster.shape:
        firsts = list(map(first_pixels, raster.shape, shape))
        tiling = _tiling_of_cells(tiling, firsts)
        mask = join_masks([_downsample_mask(mask.tiles, tiling, firsts)] if mask.size else [])
    tiles = TiledArray.of(pixels, raster.axes, "features", tiling)
    tiles = tiles.map(_kernel_features, mask.tiles) if mask.size else tiles.map(_kernel_features)
    own = make_raster(pixels.shape[:-1], mask, options.spacing)
    source = TiledSource(tiles, pixels.shape[-1], mask)
    return check_images(source, own, options, name="features").group()


def _repeat_cells(cells: Cells | None, window: np.ndarray) -> np.ndarray:
    return window if cells is None else as_kernel_array(window[np.ix_(*cells)])


def upsample_tiles(image: ImageGroup, raster: Raster) -> ImageGroup:
    """Features at the resolution of `raster`, in tiles that each cover one of theirs."""
    firsts = map(first_pixels, raster.shape, image.pixels.shape)
    spans = zip(firsts, image.pixels.tiling.edges, strict=True)
    tiling = Tiling([np.diff(own[edges]).tolist() for own, edges in spans], "features")
    windows = (cells_under(image.pixels, box, raster.shape) for box in tiling.boxes)
    pixels = TiledArray(tiling, [task(_repeat_cells, cells)(window) for cells, window in windows])
    return image._replace(pixels=pixels, all_channels=pixels, raster=raster)
