"""What the contrast weight needs of an image in tiles: its luminance, its noise, and no streaks."""

from functools import partial

import numpy as np

from ....core.arrays import as_readonly_contiguous
from ....kernels.ghs.cpu.luminance import Luminance, downsample_luminance, empty_luminance
from ....kernels.image.cpu.conversion import fill_planes
from ....kernels.image.cpu.noise import noise_at
from ....kernels.image.cpu.planes import empty_planes
from ....kernels.image.sampling import sample_pixels
from ....kernels.image.spec import NO_MASK
from ...raster import ImageGroup
from ..cpu.images import working_planes
from ..streaks import inpaint_streaks, widest_streak
from .arrays import Box, TiledArray, box_shape, within
from .images import apply_to_window
from .running import checkpoint, compute


def _inpaint(widest: int, core: Box, patch: ImageGroup) -> np.ndarray:
    filled = inpaint_streaks(patch.pixels[0], patch.ranges[0], patch.raster.mask, widest)
    return as_readonly_contiguous(filled[None][core])


def without_streaks(image: ImageGroup) -> ImageGroup:
    tiling, blocks = image.pixels.tiling, []
    widest = widest_streak(tiling.shape)
    for box in tiling.boxes:
        window = tiling.grown(box, widest + 1)
        blocks.append(
            apply_to_window(image, partial(_inpaint, widest, within(box, window)), window)
        )
    return image._replace(pixels=TiledArray(tiling, blocks))


def estimate_tiled_noise(image: ImageGroup) -> np.ndarray:
    """`estimate_noise`, from a stack of just the sampled squares."""
    depth, height, width = image.raster.shape
    pixels = sample_pixels(depth * height * width, image.raster.mask)
    pixels = pixels[(pixels // width % height < height - 1) & (pixels % width < width - 1)]
    squares = pixels[:, None, None] + np.array([[0, 1], [width, width + 1]])
    if image.raster.mask.size and len(squares):
        squares = squares[image.raster.mask.take(squares).all(axis=(1, 2))]
    if not len(squares):
        return np.zeros(image.channels)
    values = as_readonly_contiguous(image.pixels.take(squares))
    (planes,) = empty_planes(values.shape)
    fill_planes(planes, values, NO_MASK, image.ranges[0], image.lab, 1)
    return noise_at(planes, as_readonly_contiguous(4 * np.arange(len(squares))))


def _interior(luminance: Luminance) -> np.ndarray:
    return luminance.values[tuple(slice(pad, -pad or None) for pad in luminance.padding)]


def _shrink(block: tuple[int, ...], patch: ImageGroup) -> np.ndarray:
    planes, _ = working_planes(patch, 0, 1)
    return _interior(downsample_luminance(planes, patch.luminance_channels, block, 1))


def tiled_luminance(image: ImageGroup, block: tuple[int, ...]) -> Luminance:
    """`downsample_luminance`. Each block is averaged whole, with the tile that holds its corner."""
    tiling, tasks, places = image.pixels.tiling, [], []
    for box in tiling.boxes:
        spans = zip(box, block, strict=True)
        place = tuple(slice(-(-part.start // side), -(-part.stop // side)) for part, side in spans)
        if all(box_shape(place)):
            spans = zip(place, block, strict=True)
            window = tiling.grown(tuple(slice(p.start * s, p.stop * s) for p, s in spans), 0)
            tasks.append(apply_to_window(image, partial(_shrink, block), window))
            places.append(place)
    luminance = empty_luminance(tiling.shape, block)
    for place, values in zip(places, compute(*checkpoint(tasks)), strict=True):
        _interior(luminance)[place] = values
    return luminance
