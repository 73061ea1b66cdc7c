"""Each stage of the pipeline as a call with its inputs made ready, on the CPU and on a GPU."""

from functools import partial

import numpy as np

import smalti
from smalti.core.threads import default_workers
from smalti.graphseg.backends import get_memory_backend
from smalti.graphseg.ghs import finest_regions
from smalti.graphseg.inputs.images import check_images, check_raster
from smalti.graphseg.inputs.side_arrays import MergeInputs
from smalti.graphseg.options import HierarchyOptions, ImageOptions
from smalti.graphseg.weights import WEIGHTS

STAGES = (
    "value range",
    "color conversion",
    "smoothing",
    "clustering",
    "connectivity",
    "union-find",
    "region graph",
    "GHS cues and rounds",
)


def _random_pairs(images):
    """As many unions as an image has pixels, among as many items."""
    pixels = images[0, ..., 0].size
    return np.random.default_rng(0).integers(0, pixels, (pixels, 2), np.int32)


def _stages(backend, pixels, n_segments):
    """A call for each stage but the union-find, on a backend's batch of photographs."""
    options, weight = HierarchyOptions(n_segments=n_segments, convert2lab=True), WEIGHTS["contrast"]
    raster = check_raster(backend, pixels[0], options, None)
    source = backend.pixel_source(pixels, raster)
    image = check_images(source, raster, options).group(slice(None))
    slic = options.slic_for(raster, weight)
    colors = backend.working_colors(image, 0)
    grid, clustering = backend.lay_grid(image, slic), slic.clustering(image.channel_norm)
    cluster = partial(backend.cluster, image, colors, grid, clustering)
    clusters, centers = cluster()
    regions = finest_regions(backend, MergeInputs(raster, image), options, weight)
    return {
        "value range": partial(check_images, source, raster, ImageOptions()),
        "color conversion": partial(backend.working_colors, image, 0),
        "smoothing": partial(backend.smooth, image, colors, [1] * len(pixels)),
        "clustering": cluster,
        "connectivity": lambda: backend.connect((clusters.copy(), centers)),
        "region graph": partial(backend.build_graph, regions.labeling, raster, image.pixels),
        "GHS cues and rounds": partial(weight.merge, backend, regions, None),
    }


def on_cpu(images, n_segments):
    """A call for each stage, that takes the images one by one."""
    backend, pairs = get_memory_backend(images, default_workers()), _random_pairs(images)

    def unite():
        sets = smalti.DisjointSet(len(pairs))
        sets.union(*pairs.T)
        return sets.labels()

    each = [_stages(backend, image[None], n_segments) | {"union-find": unite} for image in images]
    return {name: lambda name=name: [calls[name]() for calls in each] for name in STAGES}


def on_gpu(cupy, images, n_segments):
    """A call for each stage, that takes the batch at once."""
    from smalti.kernels.labels.cuda.union_find import number_sets

    pixels = cupy.asarray(images)
    pairs = cupy.tile(cupy.asarray(_random_pairs(images)), (len(images), 1, 1))
    calls = _stages(get_memory_backend(pixels), pixels, n_segments)
    calls["union-find"] = partial(number_sets, pairs, pairs.shape[1])
    return {name: calls[name] for name in STAGES}
