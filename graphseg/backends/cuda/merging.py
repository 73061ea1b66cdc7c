"""GHS on a GPU from a caller's superpixels, features or boundary map."""

import math
from types import ModuleType

import numpy as np

from ....core.arrays import namespace
from ....core.devices import asnumpy
from ....core.typing import DeviceArray
from ....kernels.labels.cuda.boundaries import BoundaryStatistics
from ....kernels.labels.cuda.components import label_components
from ....kernels.labels.cuda.regions import renumber, sum_across
from ....kernels.linkage.cuda.reciprocal import reducible_linkage
from ...ghs.area_filter import filter_hierarchy
from ...ghs.defaults import GhsPlan, plan_ghs
from ...inputs.cells import cell_image, upsample
from ...inputs.merging import MergeInputs
from ...options import GhsOptions
from ...types import MergeTree
from .contrast import Oversegmentations
from .graphs import Graphs, build_graphs, ends_of, measure_boundaries
from .hierarchies import merge_superpixels, oversegment, sizes_of
from .images import ImageGroup, device_mask, for_cuda_kernels


def _merge_by_boundary(
    labels: DeviceArray,
    graphs: Graphs,
    found: BoundaryStatistics,
    inputs: MergeInputs,
    min_size: int,
) -> MergeTree:
    """Average linkage. `labels` is used up."""
    count, edges = int(graphs.counts[0]), len(found.mean)
    ends, lengths = ends_of(graphs.edges.keys[0, :edges]), graphs.edges.lengths[0, :edges]
    merges, means = reducible_linkage(count, ends, found.mean, lengths, False)
    extremes = (float(found.least.min()), float(found.greatest.max())) if edges else (0, 0)
    heights = inputs.boundary_heights(means, *extremes)
    if min_size <= 1:
        return MergeTree(labels, count, merges, heights)
    ends, sizes, gaps = map(asnumpy, (ends, sizes_of(graphs, inputs.raster)[0], found.mean))
    numbers, left = filter_hierarchy(ends, sizes, gaps, merges, min_size)
    renumber(labels, namespace(labels).asarray(numbers[None]))
    return MergeTree(labels, int(numbers.max()) + 1, numbers[merges[left]], heights[left])


def _pooled(
    features: ImageGroup,
    labels: DeviceArray,
    counts: np.ndarray,
    inputs: MergeInputs,
    plan: GhsPlan,
) -> Oversegmentations:
    """The superpixels, measured on features that may be coarser than they are."""
    xp, raster, coarse = namespace(labels), inputs.raster, features.raster.shape
    group = features._replace(raster=raster, inside=device_mask(xp, raster.mask))
    if coarse == raster.shape or plan.weight == "contrast":  # its cues are measured on pixels
        pixels, whole = (
            upsample(each, raster.shape, 1) for each in (group.pixels, group.all_channels)
        )
        group = group._replace(pixels=pixels, all_channels=whole)
        return oversegment(group, plan.slic, plan.weight, (labels, counts))
    graphs = build_graphs(labels, counts, None, group.axes, raster.units)
    values = group.all_channels if callable(plan.weight) else group.clipped()
    rows, sizes = for_cuda_kernels(values).reshape(math.prod(coarse), -1), sizes_of(graphs, raster)
    sums = sum_across(labels, int(counts[0]), cell_image(raster.shape, coarse, xp), rows)
    group = group._replace(has_outliers=np.zeros(1, bool), all_channels=group.pixels)
    graphs = graphs._replace(mean=sums / sizes[..., None])
    return Oversegmentations(group, labels, graphs, sizes, None, np.zeros(1))


def merge_inputs(xp: ModuleType, inputs: MergeInputs, options: GhsOptions) -> MergeTree:
    """The merge tree of checked inputs."""
    raster, bases, found = inputs.raster, None, None
    if raster.all_masked:
        hidden = xp.full(raster.shape, -1, np.int32)
        return MergeTree(hidden, 0, np.empty((0, 2), np.int32), np.empty(0))
    image, features = (each and ImageGroup.of_all(each) for each in (inputs.image, inputs.features))
    measured = features or image
    plan = plan_ghs(options, raster, measured is not None and measured.is_photograph)
    if inputs.superpixels is None:
        assert image is not None
        bases = oversegment(image, plan.slic, plan.weight)
        labels, counts = bases.superpixels, bases.graphs.counts
    else:
        labels, numbers = label_components(xp.ascontiguousarray(inputs.superpixels)[None])
        counts = asnumpy(numbers)
    if plan.weight == "boundary":
        assert inputs.boundary is not None
        graphs = bases.graphs if bases else build_graphs(labels, counts, None, 2, raster.units)
        found = measure_boundaries(labels, graphs.edges, inputs.boundary, raster.units)
        return _merge_by_boundary(labels, graphs, found, inputs, plan.slic.min_size)
    if bases is None or features is not None:
        assert measured is not None
        bases = _pooled(measured, labels, counts, inputs, plan)
    if inputs.boundary is not None:
        found = measure_boundaries(labels, bases.graphs.edges, inputs.boundary, raster.units)
    return merge_superpixels(bases, plan, found).first()
