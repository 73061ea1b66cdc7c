"""The GHS driver: from checked inputs to superpixels and every merge of them, on any backend."""

import math
from collections.abc import Sequence
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np

from ..core.devices import asnumpy
from .area_filter import filter_dendrogram
from .backends.base import Backend
from .cuts import Cut, Dendrogram
from .graph import squared_distances
from .inputs.side_arrays import MergeInputs
from .network.tokens import Tokens
from .options import HierarchyOptions
from .raster import ImageGroup, Labeling, Raster
from .refinement import refine_boundaries
from .weights.base import Regions, Weight
from .weights.contrast import luminance_block

_NOISE_PER_PASS = 2.0
_MAX_PASSES = 8


class Merged(NamedTuple):
    """The finest level of each image's hierarchy, and its merges."""

    labeling: Labeling
    dendrograms: Sequence[Dendrogram]
    tokens: Tokens | None = None  # if the weight read them


class _Texture(NamedTuple):
    """The fields of `Regions` for a weight that has `reads_luminance`."""

    luminance: Any = None
    noise: np.ndarray | None = None


def merge_regions(backend: Backend, inputs: MergeInputs, options: HierarchyOptions) -> Merged:
    """Find and measure the superpixels, merge them all, and apply `min_size`."""
    raster = inputs.raster
    if raster.all_masked:
        images = 1 if inputs.image is None else len(inputs.image.ranges)
        nothing = Dendrogram(0, np.empty((0, 2), np.int32), np.empty(0))
        return Merged(backend.no_labels(raster, images), [nothing] * images)
    weight = options.weight_for(raster, inputs.is_photograph)
    tokens = backend.find_tokens(inputs.image) if inputs.image and weight.reads_tokens else None
    regions = finest_regions(backend, inputs, options, weight)._replace(tokens=tokens)
    dendrograms = weight.merge(backend, regions, options.given_schedule())
    if options.min_size <= 1:
        return Merged(regions.labeling, dendrograms, tokens)
    return _absorb_small_regions(backend, regions, dendrograms, options.min_size)


def cut_regions(backend: Backend, merged: Merged, cut: Cut, raster: Raster) -> Labeling:
    """The regions at a cut. The superpixels are used up."""
    if raster.all_masked:
        return merged.labeling
    return backend.cut(merged.labeling, merged.dendrograms, cut)


def finest_regions(
    backend: Backend, inputs: MergeInputs, options: HierarchyOptions, weight: Weight
) -> Regions:
    """The caller's superpixels, SLIC's or a watershed's, with what `weight` needs of them."""
    raster, image, texture = inputs.raster, inputs.measured, None
    if inputs.superpixels is None and inputs.image is None:
        return _basins(backend, inputs)
    if inputs.superpixels is not None:
        labeling = backend.label_components(inputs.superpixels, raster)
    else:
        assert inputs.image is not None
        source = _without_streaks(backend, inputs.image, weight)
        labeling, source_texture = _superpixels(backend, source, options, weight)
        if inputs.features is None:
            image, texture = source, source_texture

    regions = Regions(labeling, raster, boundary_range=inputs.boundary_range)
    if inputs.boundary is not None:
        boundary = backend.measure_boundaries(labeling, raster, inputs.boundary)
        regions = regions._replace(boundary=boundary)
    if not weight.reads_pixels:
        return regions

    assert image is not None
    if texture is None and weight.reads_luminance:
        image = _without_streaks(backend, backend.upsample(image, raster), weight)
        step = raster.mean_side(int(labeling.counts[0]))
        texture, _ = _measure_texture(backend, image, backend.working_colors(image, 0), step)
    return _measure(backend, regions, image, texture or _Texture(), weight)


def _basins(backend: Backend, inputs: MergeInputs) -> Regions:
    """The watershed of a boundary map. A crest lies in one basin, so a pair has its greater."""
    raster, values, value_range = inputs.raster, inputs.boundary, inputs.boundary_range
    assert value_range is not None
    if inputs.has_pairs:
        values = backend.boundary_map(values, raster)
    heights = backend.boundary_heights(values, raster, value_range)
    labeling, _ = backend.find_basins(heights, raster, None, "the boundary map")
    del heights
    return Regions(
        labeling,
        raster,
        boundary=backend.measure_boundaries(labeling, raster, values, takes_greater=True),
        boundary_range=value_range,
        boundary_sums=backend.sum_boundary(labeling, values),
    )


def _without_streaks(backend: Backend, image: ImageGroup, weight: Weight) -> ImageGroup:
    """Left in, a streak of outliers would cut every object that it crosses in two."""
    if weight.reads_luminance and not image.raster.is_volume and image.has_outliers.any():
        return backend.inpaint_streaks(image)
    return image


def _superpixels(
    backend: Backend, image: ImageGroup, options: HierarchyOptions, weight: Weight
) -> tuple[Labeling, _Texture]:
    """SLIC's regions, smoothed as the weight or the noise asks, and the unsmoothed texture."""
    if options.refine:
        backend.check_refinement()
    slic = options.slic_for(image.raster, weight)
    grid = backend.lay_grid(image, slic)
    texture = _Texture()
    if weight.smoothing is not None and not weight.reads_luminance:
        colors = backend.working_colors(image, weight.smoothing)
    else:
        colors = backend.working_colors(image, 0)
        if weight.reads_luminance:
            texture, variances = _measure_texture(backend, image, colors, grid.step)
        else:
            variances = _noise_variances(backend, image, colors)
        passes = [_smoothing_passes(each, weight) for each in variances]
        colors = backend.smooth(image, colors, passes)
    clusters = backend.cluster(image, colors, grid, slic.clustering(image.channel_norm))
    if options.refine:
        labeling = backend.connect(clusters)
        return refine_boundaries(backend, image, colors, labeling, options.compactness), texture
    del colors  # before the next stage takes its memory
    return backend.connect(clusters), texture


def _noise_variances(backend: Backend, image: ImageGroup, colors: Any) -> list[list[float]]:
    return (backend.estimate_noise(image, colors) ** 2).tolist()


def _smoothing_passes(variances: list[float], weight: Weight) -> int:
    if weight.smoothing is not None:
        return weight.smoothing
    return min(1 + int(fmean(variances) ** 0.5 / _NOISE_PER_PASS), _MAX_PASSES)


def _measure_texture(
    backend: Backend, image: ImageGroup, colors: Any, step: float
) -> tuple[_Texture, list[list[float]]]:
    """The luminance at a resolution that suits the superpixels, and the noise's variances."""
    block = luminance_block(step, image.raster)
    luminance = backend.downsample_luminance(image, colors, block)
    variances = _noise_variances(backend, image, colors)
    channels = image.luminance_channels
    averaged = channels * math.prod(block)
    noise = np.array([math.sqrt(fmean(each[:channels]) / averaged) for each in variances])
    return _Texture(luminance, noise), variances


def _measure(
    backend: Backend, regions: Regions, image: ImageGroup, texture: _Texture, weight: Weight
) -> Regions:
    """The regions with their graph and their means in `image`."""
    labeling, raster = regions.labeling, regions.raster
    graph = backend.build_graph(labeling, raster, backend.clip_outliers(image))
    colors = backend.mean_colors(image, graph.mean)
    is_altered = image.all_channels is not image.pixels or image.has_outliers.any()
    if weight.reads_given_means and is_altered:
        graph = backend.build_graph(labeling, raster, image.all_channels)
    return regions._replace(
        image=image,
        graph=graph,
        sizes=raster.in_pixels(graph.area),
        colors=colors,
        luminance=texture.luminance,
        noise=texture.noise,
    )


def _absorb_small_regions(
    backend: Backend, regions: Regions, dendrograms: Sequence[Dendrogram], min_size: int
) -> Merged:
    """A small region joins across its edge of the most alike colors, or of the weakest boundary."""
    if regions.graph is None:
        graph = backend.build_graph(regions.labeling, regions.raster, None)
        sizes = asnumpy(regions.raster.in_pixels(graph.area)).reshape(-1)
        graphs = [(asnumpy(regions.boundary.edges), sizes, asnumpy(regions.boundary.mean))]
    else:
        on_host = backend.host_graphs(regions.graph, regions.sizes, regions.colors)
        graphs = [(edges, sizes, squared_distances(rows, edges)) for edges, sizes, rows in on_host]
    filtered = [
        filter_dendrogram(dendrogram, edges, sizes, distances, min_size)
        for dendrogram, (edges, sizes, distances) in zip(dendrograms, graphs, strict=True)
    ]
    numbers, remaining = zip(*filtered, strict=True)
    return Merged(backend.renumber(regions.labeling, numbers), remaining, regions.tokens)
