"""Each stage of the pipeline as a call with its inputs made ready, on the CPU and on a GPU."""

from functools import partial

import numpy as np

import smalti
from smalti.core.threads import default_workers
from smalti.graphseg.backends import get_backend
from smalti.graphseg.backends.cpu.backend import check_image
from smalti.graphseg.backends.cpu.contrast import by_contrast, gather_cues
from smalti.graphseg.backends.cpu.hierarchies import merge_in_rounds
from smalti.graphseg.backends.cpu.oversegmentation import oversegment
from smalti.graphseg.backends.cpu.superpixels import cluster_pixels
from smalti.graphseg.backends.grids import lay_grid
from smalti.graphseg.ghs.defaults import DEFAULT_SCHEDULE
from smalti.graphseg.inputs.images import check_images
from smalti.graphseg.options import ImageOptions, SlicOptions, check_schedule
from smalti.kernels.image.cpu.smoothing import smooth
from smalti.kernels.slic.cpu.connectivity import enforce_connectivity

STAGES = (
    "value range",
    "colour conversion",
    "smoothing",
    "clustering",
    "connectivity",
    "union-find",
    "region graph",
    "GHS cues and rounds",
)
_SCHEDULE = check_schedule(DEFAULT_SCHEDULE)


def _random_pairs(images):
    """As many unions as an image has pixels, among as many items."""
    pixels = images[0, ..., 0].size
    return np.random.default_rng(0).integers(0, pixels, (pixels, 2), np.int32)


def on_cpu(images, n_segments):
    """A call for each stage, that takes the images one by one."""
    workers, settings, pairs = (
        default_workers(),
        SlicOptions(n_segments, 10.0),
        _random_pairs(images),
    )

    def unite():
        sets = smalti.DisjointSet(len(pairs))
        sets.union(*pairs.T)
        return sets.labels()

    def stages_of(image):
        checked = check_image(image, workers=workers)
        grid, planes = lay_grid(checked.raster, settings, workers), checked.planes(workers)
        unsmoothed = settings._replace(smoothing=0)
        cluster = partial(cluster_pixels, checked, planes, grid, unsmoothed, workers)
        (clusters, centers), base = cluster(), oversegment(checked, settings, "contrast", workers)
        return [
            partial(check_image, image, workers=workers),
            partial(checked.planes, workers),
            partial(smooth, *planes, 1, checked.raster.spacing, workers),
            cluster,
            lambda: enforce_connectivity(clusters.copy(), centers, workers),
            unite,
            partial(smalti.region_graph, base.superpixels[0], image),
            lambda: merge_in_rounds(base.graph.edges, by_contrast(gather_cues(base)), _SCHEDULE),
        ]

    by_stage = zip(STAGES, zip(*map(stages_of, images), strict=True), strict=True)
    return {name: lambda calls=calls: [call() for call in calls] for name, calls in by_stage}


def on_gpu(cupy, images, n_segments):
    """A call for each stage, that takes the batch at once."""
    from smalti.graphseg.backends.cuda import contrast
    from smalti.graphseg.backends.cuda.graphs import build_graphs
    from smalti.graphseg.backends.cuda.hierarchies import oversegment
    from smalti.graphseg.backends.cuda.images import ImageGroup
    from smalti.graphseg.backends.cuda.superpixels import layout_of
    from smalti.kernels.ghs.cuda import boruvka as merging
    from smalti.kernels.image.cuda import levels as colors
    from smalti.kernels.labels.cuda import union_find as forest
    from smalti.kernels.slic.cuda import clustering
    from smalti.kernels.slic.cuda import connectivity as fragments

    pixels, settings = cupy.asarray(images), SlicOptions(n_segments, 10.0)
    pairs = cupy.tile(cupy.asarray(_random_pairs(images)), (len(images), 1, 1))
    check = partial(check_images, get_backend(pixels), pixels)
    pictures = ImageGroup.of_all(check(ImageOptions(convert2lab=True)))
    levels, spacing = pictures.levels(), pictures.raster.spacing
    layout = layout_of(pictures, settings)
    options = settings.for_clustering(pictures.channel_norm)
    cluster = partial(clustering.cluster, levels, pictures.inside, layout, spacing, options)
    bases = oversegment(pictures, settings, "contrast")
    calls = [
        partial(check, ImageOptions()),
        pictures.levels,
        partial(colors.smooth, levels, np.ones(len(images), int), spacing),
        cluster,
        partial(fragments.enforce_connectivity, *cluster()),
        partial(forest.number_sets, pairs, pairs.shape[1]),
        partial(build_graphs, bases.superpixels, bases.graphs.counts, pixels, 2),
        lambda: merging.merge_all(*contrast.by_contrast(bases), *_SCHEDULE),
    ]
    return dict(zip(STAGES, calls, strict=True))
