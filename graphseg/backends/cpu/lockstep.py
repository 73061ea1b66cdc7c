"""The CPU's kernels for a batch of small images, which run with no Python between the images."""

import numpy as np

from ....core.typing import Array, Labels
from ....kernels.labels.cpu.batch_graphs import MAX_REGIONS
from ....kernels.slic.cpu.batch import slic_batch
from ....kernels.slic.cpu.lockstep import make_plan
from ...inputs.images import CheckedImages
from ...options import SlicOptions
from ..grids import lay_grid
from .images import some_bands

_MAX_PIXELS = 256 * 256
_MAX_CHANNELS = 16


def are_small_and_plain(images: CheckedImages) -> bool:
    """Whether they are pictures for the batch kernels: several, small, unmasked and unscaled."""
    count, depth, height, width, channels = images.source.pixels.shape
    is_small = height * width <= _MAX_PIXELS and channels <= _MAX_CHANNELS
    is_plain = not (images.raster.mask.size or images.raster.has_units)
    return count > 1 and depth == 1 and is_small and is_plain


def slic_in_lockstep(images: CheckedImages, options: SlicOptions, workers: int) -> Labels | None:
    """The superpixels of a batch; None if it does not qualify."""
    is_plain = options.distance == "euclidean" and not options.every_pixel and options.min_size <= 1
    if options.refine or not (is_plain and are_small_and_plain(images)):
        return None
    grid = lay_grid(images.raster, options, 1)
    if len(grid.sizes) > MAX_REGIONS:
        return None

    def label_type(chosen: slice | np.ndarray) -> list[Array]:
        first = images.group(np.arange(images.n_images)[chosen][:1])
        step_cost = options.clustering(first.channel_norm).step_cost
        plan = make_plan(
            grid, first.pixels.shape, step_cost, options.max_num_iter, options.tolerance
        )
        ranges = np.ascontiguousarray(images.statistics.ranges[chosen, : first.channels])
        pixels = some_bands(images.source.pixels[chosen], slice(first.channels))
        return [slic_batch(pixels, ranges, first.lab, options.smoothing, plan, workers)[0]]

    return images.map_types(label_type)[0]
