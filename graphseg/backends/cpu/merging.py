"""GHS on a CPU from a caller's superpixels, features or boundary map."""

import math
from dataclasses import replace

import numpy as np

from ....core.arrays import as_readonly_contiguous
from ....kernels.labels.cpu.boundaries import BoundaryStatistics
from ....kernels.labels.cpu.components import label_components
from ....kernels.labels.cpu.regions import measure_regions
from ....kernels.linkage.reciprocal import reducible_linkage
from ...ghs.defaults import GhsPlan, plan_ghs
from ...inputs.cells import cell_image, upsample
from ...inputs.images import Raster
from ...inputs.labels import CheckedLabels
from ...inputs.merging import MergeInputs
from ...options import GhsOptions
from ...types import MergeTree
from .graphs import build_graph, measure_boundaries, overlap_matrix, region_members
from .hierarchies import apply_min_size, empty_tree, merge_superpixels
from .images import CheckedImage, working_colors
from .oversegmentation import Oversegmentation, oversegment


def _merge_by_boundary(
    labels: CheckedLabels,
    found: BoundaryStatistics,
    inputs: MergeInputs,
    min_size: int,
    workers: int,
) -> MergeTree:
    """Average linkage. `labels` is used up."""
    merges, means = reducible_linkage(
        labels.n_regions, found.edges, found.mean, found.length, False
    )
    heights = inputs.boundary_heights(
        means, found.least.min(initial=0), found.greatest.max(initial=0)
    )
    tree = MergeTree(labels.raster, labels.n_regions, merges, heights)
    if min_size <= 1:
        return tree
    sizes = measure_regions(region_members(labels, workers), labels.raster.shape, workers)[0]
    return apply_min_size(tree, found.edges, sizes, found.mean, min_size, workers)


def _pooled(
    features: CheckedImage, labels: CheckedLabels, raster: Raster, plan: GhsPlan, workers: int
) -> Oversegmentation:
    """The superpixels, measured on features that may be coarser than they are."""
    coarse = features.raster.shape
    if coarse == raster.shape or plan.weight == "contrast":  # its cues are measured on pixels
        pixels, whole = (
            as_readonly_contiguous(upsample(each, raster.shape))
            for each in (features.pixels, features.all_channels)
        )
        image = features._replace(
            pixels=pixels, all_channels=whole, raster=raster, shape=labels.shape
        )
        return oversegment(image, plan.slic, plan.weight, workers, labels)
    graph = build_graph(labels, None, 1, raster.spacing if raster.has_units else None, workers)
    sizes = np.rint(graph.area / math.prod(raster.spacing)) if raster.has_units else graph.area
    values = features.all_channels if callable(plan.weight) else features.clipped()
    sums = overlap_matrix(labels, cell_image(raster.shape, coarse)) @ values.reshape(
        math.prod(coarse), -1
    )
    graph = replace(graph, mean=sums / sizes[:, None])
    colors = working_colors(graph.mean[:, : len(features.ranges)], features.ranges, features.lab)
    image = features._replace(raster=raster, has_outliers=False, all_channels=features.pixels)
    return Oversegmentation(image, labels.raster, graph, sizes, colors, None, 0.0)


def merge_inputs(inputs: MergeInputs, options: GhsOptions, workers: int) -> MergeTree:
    """The merge tree of checked inputs."""
    raster = inputs.raster
    if raster.all_masked:
        return empty_tree(raster.shape)
    image, features = (
        each and CheckedImage.of(each, 0) for each in (inputs.image, inputs.features)
    )
    measured = features or image
    plan = plan_ghs(options, raster, measured is not None and measured.is_photograph)
    base = None
    if inputs.superpixels is not None:
        superpixels, count = label_components(
            as_readonly_contiguous(inputs.superpixels), raster.mask.size > 0, workers
        )
    else:
        assert image is not None
        base = oversegment(image, plan.slic, plan.weight, workers)
        superpixels, count = base.superpixels, base.graph.n_regions
    labels, found = CheckedLabels(as_readonly_contiguous(superpixels), inputs.shape, count), None
    if inputs.boundary is not None:
        found = measure_boundaries(
            labels, inputs.boundary, 1, raster.spacing if raster.has_units else None, workers
        )
    if plan.weight == "boundary":
        assert found is not None
        tree = _merge_by_boundary(labels, found, inputs, plan.slic.min_size, workers)
    else:
        assert measured is not None
        if base is None or features is not None:
            base = _pooled(measured, labels, raster, plan, workers)
        tree = merge_superpixels(base, plan, workers, found)
    return tree if tree.superpixels.flags.writeable else tree._replace(superpixels=superpixels)
