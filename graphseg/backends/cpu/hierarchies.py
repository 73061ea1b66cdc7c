"""GHS on a CPU: from one image to its merge tree."""

from dataclasses import replace

import numpy as np

from ....core.arrays import as_readonly_contiguous
from ....kernels.ghs.cpu.boruvka import merge_all
from ....kernels.ghs.cpu.contraction import initial_graph
from ....kernels.labels.cpu.boundaries import BoundaryStatistics
from ...ghs.area_filter import filter_hierarchy
from ...ghs.defaults import GhsPlan, plan_ghs
from ...inputs.labels import CheckedLabels
from ...options import GhsOptions, Schedule, Weight
from ...types import MergeTree, squared_gaps
from .contrast import by_contrast, gather_cues
from .graphs import build_graph
from .images import CheckedImage
from .linkages import Linkage, by_color, by_function, by_ward
from .oversegmentation import Oversegmentation, oversegment
from .superpixels import renumber


def merge_in_rounds(
    edges: np.ndarray, linkage: Linkage, schedule: Schedule, workers: int = 1
) -> tuple[np.ndarray, np.ndarray]:
    """Merge until no edge is left. Returns the merges, as pairs of superpixels, and heights.

    The linkage's sums are used up.
    """
    graph = initial_graph(edges, linkage.region_sums, linkage.edge_sums, linkage.maxima)
    merges, weights = merge_all(graph, linkage.weigh, *schedule, workers)
    return merges, np.maximum.accumulate(weights / (1 + weights))


def _linkage(
    base: Oversegmentation, weight: Weight, boundary: BoundaryStatistics | None, workers: int
) -> Linkage:
    if not callable(weight):
        if weight == "contrast":
            return by_contrast(gather_cues(base, workers))
        return by_ward(base) if weight == "ward" else by_color(base)
    graph, image = base.graph, base.image
    if image.has_outliers or image.all_channels is not image.pixels:  # it sees the image as given
        labels = CheckedLabels(
            as_readonly_contiguous(base.superpixels), image.shape, graph.n_regions
        )
        graph = replace(graph, mean=build_graph(labels, image.all_channels, 1, None, workers).mean)
    return by_function(graph, weight, boundary)


def empty_tree(shape: tuple[int, ...]) -> MergeTree:
    """The tree of a raster whose every pixel is masked."""
    return MergeTree(np.full(shape, -1, np.int32), 0, np.empty((0, 2), np.int32), np.empty(0))


def apply_min_size(
    tree: MergeTree,
    edges: np.ndarray,
    sizes: np.ndarray,
    gaps: np.ndarray,
    min_size: int,
    workers: int,
) -> MergeTree:
    """The tree after `filter_hierarchy`."""
    numbers, left = filter_hierarchy(edges, sizes, gaps, tree.merges, min_size)
    superpixels = renumber(tree.superpixels, numbers, workers, np.empty_like(tree.superpixels))
    return MergeTree(
        superpixels, int(numbers.max()) + 1, numbers[tree.merges[left]], tree.heights[left]
    )


def merge_superpixels(
    base: Oversegmentation, plan: GhsPlan, workers: int, boundary: BoundaryStatistics | None = None
) -> MergeTree:
    """Every merge of the superpixels. A weight function sees the `boundary` statistics."""
    edges, linkage = base.graph.edges, _linkage(base, plan.weight, boundary, workers)
    tree = MergeTree(
        base.superpixels,
        base.graph.n_regions,
        *merge_in_rounds(edges, linkage, plan.schedule, workers),
    )
    if (min_size := plan.slic.min_size) <= 1:
        return tree
    return apply_min_size(
        tree, edges, base.sizes, squared_gaps(base.colors, edges), min_size, workers
    )


def grow_tree(image: CheckedImage, options: GhsOptions, workers: int) -> MergeTree:
    """Superpixels, and every merge of them."""
    if image.raster.all_masked:
        return empty_tree(image.raster.shape)
    plan = plan_ghs(options, image.raster, image.is_photograph)
    return merge_superpixels(oversegment(image, plan.slic, plan.weight, workers), plan, workers)
