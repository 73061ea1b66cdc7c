"""GHS for a batch of images on a GPU."""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from ....core.arrays import namespace
from ....core.devices import asnumpy, check_device_array
from ....core.typing import DeviceArray
from ....kernels.ghs.cuda.boruvka import merge_all
from ....kernels.ghs.cuda.contraction import ContractedGraphs, initial_graphs
from ....kernels.ghs.cuda.cues import BY_COLOR, BY_WARD, GIVEN, make_weigher
from ....kernels.ghs.cuda.luminance import downsample_luminance, estimate_noise
from ....kernels.image.cuda.levels import smooth
from ....kernels.labels.cuda.boundaries import BoundaryStatistics
from ....kernels.labels.cuda.regions import renumber
from ....kernels.labels.cuda.union_find import number_sets
from ...ghs.area_filter import filter_hierarchy
from ...ghs.contrast import luminance_block, smoothing_passes
from ...ghs.custom import check_weights, graph_of_sums
from ...ghs.cuts import DEFAULT_SCALE, Cut, merges_to_leave
from ...ghs.defaults import COLOR_DISTANCE_AT_HALF_SCALE, GhsPlan, plan_ghs
from ...ghs.streaks import inpaint_streaks
from ...ghs.ward import ward_unit
from ...inputs.images import Raster
from ...options import GhsOptions, SlicOptions, Weight, WeightFunction
from ...types import MergeTree, squared_gaps
from ..grids import mean_side
from .contrast import Oversegmentations, by_contrast
from .graphs import Graphs, build_graphs, ends_of, in_use
from .images import ImageGroup
from .superpixels import cut_levels, host_graphs, layout_of


class MergeTrees(NamedTuple):
    """The arrays of `Hierarchy` with a row for each image, padded with zeros."""

    superpixels: DeviceArray
    n_superpixels: np.ndarray
    n_merges: np.ndarray
    merges: DeviceArray
    heights: DeviceArray

    def first(self) -> MergeTree:
        merges, heights = (asnumpy(rows[0, : self.n_merges[0]]) for rows in self[3:])
        return MergeTree(self.superpixels, int(self.n_superpixels[0]), merges, heights)

    def cut(self, cut: Cut) -> DeviceArray:
        """Each image's labels. `superpixels` is used up."""
        (n_regions, scale), counts = cut, self.n_merges
        if n_regions is not None:
            sizes = zip(self.n_superpixels.tolist(), counts.tolist(), strict=True)
            counts = np.array([merges_to_leave(n_regions, *size) for size in sizes])
        applies = in_use(counts, self.heights)
        if n_regions is None and scale != 1:
            applies &= self.heights < float(DEFAULT_SCALE if scale is None else scale)
        # The other merges become (0, 0), which joins nothing.
        renumber(self.superpixels, number_sets(self.merges * applies[..., None], applies.shape[1]))
        return self.superpixels


def sizes_of(graphs: Graphs, raster: Raster) -> DeviceArray:
    """In pixels."""
    return (graphs.area / math.prod(raster.spacing) + 0.5) // 1 if raster.has_units else graphs.area


def _without_streaks(group: ImageGroup) -> ImageGroup:
    pixels = group.pixels.copy()
    for image in np.flatnonzero(group.has_outliers).tolist():
        pixels[image, 0] = inpaint_streaks(pixels[image, 0], group.ranges[image], group.raster.mask)
    return group._replace(pixels=pixels)


def oversegment(
    group: ImageGroup,
    slic: SlicOptions,
    weight: Weight,
    given: tuple[DeviceArray, np.ndarray] | None = None,
) -> Oversegmentations:
    """SLIC, or the `given` superpixels and their counts, measured for `weight`."""
    raster, images = group.raster, len(group.pixels)
    if weight == "contrast" and group.has_outliers.any() and raster.shape[0] == 1:
        group = _without_streaks(group)
    luminance, noise, channels = None, np.zeros(images), 1 if group.lab else group.pixels.shape[4]
    if given is None:
        step = (layout := layout_of(group, slic)).grid.step
    else:
        step = mean_side(raster, int(given[1][0]))
    if given is None or weight == "contrast":
        levels = group.levels(slic.smoothing if weight == "ward" else 0)
        block = luminance_block(step, raster.spacing, raster.shape)
        if weight == "contrast":
            luminance = downsample_luminance(levels, channels, block)
        if weight != "ward":
            variances = estimate_noise(levels, raster.mask) ** 2
            noise = np.sqrt(variances[:, :channels].mean(axis=1) / (channels * np.prod(block)))
    if given is None:
        if weight != "ward":
            passes = np.array(list(map(smoothing_passes, variances.mean(axis=1).tolist())))
            levels = smooth(levels, passes, raster.spacing)
        labels, counts = cut_levels(group, levels, layout, slic)
        given = labels, asnumpy(counts)
    graphs = build_graphs(*given, group.clipped(), group.axes, raster.units)
    return Oversegmentations(group, given[0], graphs, sizes_of(graphs, raster), luminance, noise)


def _area_weighted(
    graphs: Graphs,
    areas: DeviceArray,
    *means: DeviceArray,
    boundary: BoundaryStatistics | None = None,
) -> ContractedGraphs:
    area, lengths = areas[..., None], graphs.edges.lengths.astype(float)
    xp = namespace(area)
    sums = xp.concatenate([xp.ones(area.shape), *means], axis=2) * area
    if boundary is None or not len(boundary.mean):
        return initial_graphs(graphs.edges, sums, lengths[..., None])
    columns = lengths[0], lengths[0] * boundary.mean, -boundary.least, boundary.greatest
    return initial_graphs(graphs.edges, sums, xp.stack(columns, axis=1)[None], maxima=2)


def _ask(function: WeightFunction, axes: int, levels: ContractedGraphs) -> None:
    """Call a user's function with the graph of each image that still has edges."""
    for image, left in enumerate(asnumpy(levels.left).tolist()):
        if left:
            is_region = levels.region_sums[image, :, 0] > 0
            edges = (is_region.cumsum(dtype=np.int32) - 1).take(ends_of(levels.keys[image, :left]))
            sums, lengths = levels.region_sums[image][is_region], levels.edge_sums[image, :left]
            given = function(graph_of_sums(sums, edges, lengths, axes))
            checked = check_weights(check_device_array(given, "the result of weight"), left)
            levels.weights[image, :left] = abs(checked)  # the rounds would take -0.0 for a least


def _filtered(bases: Oversegmentations, trees: MergeTrees, min_size: int) -> MergeTrees:
    """`filter_hierarchy` of each image, on the host."""
    merges, heights = asnumpy(trees.merges), asnumpy(trees.heights)
    numbers, n_merges = np.zeros(heights.shape, np.int32), trees.n_merges.copy()
    graphs = host_graphs(bases.group, bases.graphs, bases.sizes)
    for image, (edges, sizes, colors) in enumerate(graphs):
        own = merges[image, : n_merges[image]]
        groups, left = filter_hierarchy(edges, sizes, squared_gaps(colors, edges), own, min_size)
        numbers[image, : len(groups)], n_merges[image] = groups, np.count_nonzero(left)
        for rows, kept in (
            (merges, groups[own[left]]),
            (heights, heights[image, : len(own)][left]),
        ):
            rows[image] = 0
            rows[image, : len(kept)] = kept
    xp = namespace(trees.merges)
    renumber(trees.superpixels, xp.asarray(numbers))
    filtered = xp.asarray(merges), xp.asarray(heights)
    return MergeTrees(trees.superpixels, numbers.max(axis=1) + 1, n_merges, *filtered)


def merge_superpixels(
    bases: Oversegmentations, plan: GhsPlan, boundary: BoundaryStatistics | None = None
) -> MergeTrees:
    """Every merge of the superpixels. A weight function sees the `boundary` of a batch of one."""
    (slic, weight, schedule), (group, labels, graphs, *_) = plan, bases
    if callable(weight):
        means = graphs.mean
        if group.has_outliers.any() or group.all_channels.shape != group.pixels.shape:
            means = build_graphs(labels, graphs.counts, group.all_channels, group.axes).mean
        levels = _area_weighted(graphs, graphs.area, graphs.centroid, means, boundary=boundary)
        merge_all(levels, make_weigher(levels, GIVEN), *schedule, partial(_ask, weight, group.axes))
    elif weight == "color":
        unit = group.channel_norm * COLOR_DISTANCE_AT_HALF_SCALE
        levels = _area_weighted(graphs, graphs.area, bases.colors() / unit)
        merge_all(levels, make_weigher(levels, BY_COLOR), *schedule)
    elif weight == "ward":
        unit = group.channel_norm * ward_unit(group.raster.shape[0], group.raster.spacing) ** 0.5
        levels = _area_weighted(graphs, bases.sizes, bases.colors() / unit)
        merge_all(levels, make_weigher(levels, BY_WARD), *schedule)
    else:
        levels, weigher = by_contrast(bases)
        merge_all(levels, weigher, *schedule)
    trees = MergeTrees(labels, graphs.counts, asnumpy(levels.done), levels.merges, levels.heights)
    return _filtered(bases, trees, slic.min_size) if slic.min_size > 1 else trees


def grow_hierarchies(group: ImageGroup, options: GhsOptions) -> MergeTrees:
    if group.raster.all_masked:
        xp, zeros = namespace(group.pixels), np.zeros(len(group.pixels), int)
        rows = xp.zeros((len(zeros), 1, 2), np.int32), xp.zeros((len(zeros), 1))
        return MergeTrees(group.no_labels(), zeros, zeros, *rows)
    plan = plan_ghs(options, group.raster, group.is_photograph)
    return merge_superpixels(oversegment(group, plan.slic, plan.weight), plan)
