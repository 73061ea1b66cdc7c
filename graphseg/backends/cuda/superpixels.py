"""SLIC for a batch of images on a GPU."""

import functools
import math
from types import ModuleType

import numpy as np

from ....core.arrays import namespace
from ....core.devices import asnumpy
from ....core.typing import DeviceArray
from ....kernels.image.spec import NO_MASK
from ....kernels.labels.cuda.regions import renumber
from ....kernels.slic.cuda.clustering import cluster
from ....kernels.slic.cuda.connectivity import enforce_connectivity
from ....kernels.slic.cuda.layout import Layout, lay_out
from ...ghs.area_filter import absorb_superpixels
from ...inputs.images import Raster
from ...options import SlicOptions
from ..grids import lay_grid
from .graphs import Graphs, build_graphs, ends_of
from .images import ImageGroup, device_mask

_MAX_REMEMBERED_PIXELS = 2**23  # of a raster; its layout takes up to 60 bytes for each


@functools.lru_cache(4)
def _remembered_layout(
    xp: ModuleType,
    device: int,
    shape: tuple[int, ...],
    spacing: tuple[float, ...],
    options: SlicOptions,
) -> Layout:
    grid = lay_grid(Raster(shape, NO_MASK, spacing, False), options, 1)
    layout = lay_out(grid, shape, device_mask(xp, NO_MASK))
    xp.cuda.get_current_stream().synchronize()  # so that any stream may read it
    return layout


def layout_of(group: ImageGroup, options: SlicOptions) -> Layout:
    """The grid on the device. A video's frames share one, which spares each its uploads."""
    shape, mask, spacing, _ = group.raster
    if mask.size or math.prod(shape) > _MAX_REMEMBERED_PIXELS:
        return lay_out(lay_grid(group.raster, options, 1), shape, group.inside)
    xp = namespace(group.pixels)
    return _remembered_layout(xp, xp.cuda.runtime.getDevice(), shape, spacing, options)


def cut_levels(
    group: ImageGroup, levels: DeviceArray, layout: Layout, options: SlicOptions
) -> tuple[DeviceArray, DeviceArray]:
    """The superpixels of levels that are already smoothed, and how many each image has."""
    clustering = options.for_clustering(group.channel_norm)
    return enforce_connectivity(
        *cluster(levels, group.inside, layout, group.raster.spacing, clustering)
    )


def superpixels_of(group: ImageGroup, options: SlicOptions) -> DeviceArray:
    if group.raster.all_masked:
        return group.no_labels()
    levels = group.levels(options.smoothing)
    labels, counts = cut_levels(group, levels, layout_of(group, options), options)
    if options.min_size > 1:
        graphs = build_graphs(labels, asnumpy(counts), group.clipped(), group.axes)
        numbers = np.zeros(graphs.area.shape, np.int32)
        for row, graph in zip(numbers, host_graphs(group, graphs, graphs.area), strict=True):
            row[: len(graph[1])] = absorb_superpixels(*graph, options.min_size)
        renumber(labels, namespace(labels).asarray(numbers))
    return labels


def host_graphs(
    group: ImageGroup, graphs: Graphs, sizes: DeviceArray
) -> list[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Each image's edges, sizes and colours, for `min_size`, whose merges are sequential."""
    arrays = ends_of(graphs.edges.keys), sizes, group.colors(graphs.mean)
    rows = zip(*map(asnumpy, arrays), graphs.edges.counts, graphs.counts, strict=True)
    return [(ends[:edges], size[:nodes], mean[:nodes]) for ends, size, mean, edges, nodes in rows]
