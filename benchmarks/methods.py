"""The segmentation methods that are compared, each a function from an image to labels."""

from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np
import skimage.color
import skimage.graph
import skimage.segmentation
from rich.console import Console
from rich.progress import track

import smalti


def _gap(graph, _, one, other):
    return {"weight": np.linalg.norm(graph.nodes[one]["mean"] - graph.nodes[other]["mean"])}


def _absorb(graph, source, target):
    gone, kept = graph.nodes[source], graph.nodes[target]
    area = gone["area"] + kept["area"]
    kept.update(mean=(gone["mean"] * gone["area"] + kept["mean"] * kept["area"]) / area, area=area)


def slic_and_merge(image, n_segments, sigma, threshold):
    """scikit-image's SLIC and `merge_hierarchical`, on the distance between mean Lab colours."""
    labels = skimage.segmentation.slic(image, n_segments, sigma=sigma, start_label=0)
    # The graph of `rag_mean_color`, without its loop over pixels: only quality is compared.
    regions, graph = (
        smalti.region_graph(labels, skimage.color.rgb2lab(image), workers=1),
        skimage.graph.RAG(),
    )
    for node, (mean, area) in enumerate(zip(regions.mean, regions.area, strict=True)):
        graph.add_node(node, labels=[node], mean=mean, area=area)
    for one, other in regions.edges.tolist():
        graph.add_edge(one, other, _gap(graph, None, one, other))
    return skimage.graph.merge_hierarchical(labels, graph, threshold, False, True, _absorb, _gap)


# The settings of all but the first are those that `python -m benchmarks.tune_peers` prints.
METHODS = {
    "smalti": partial(smalti.segment, workers=1),
    "smalti, colour weight": partial(smalti.segment, weight="color", scale=0.5, workers=1),
    "felzenszwalb": partial(skimage.segmentation.felzenszwalb, scale=300, sigma=1.8, min_size=1500),
    "SLIC + merge_hierarchical": partial(slic_and_merge, n_segments=400, sigma=2, threshold=20),
}


def over_images(function, items, description):
    """`function` of each item, on every core."""
    with ProcessPoolExecutor() as processes:
        return list(
            track(
                processes.map(function, items),
                description,
                len(items),
                console=Console(stderr=True),
                transient=True,
            )
        )


def pooled(coverings, pairs):
    """The BSDS500 benchmark's mean: an image counts once for each person who segmented it."""
    return np.average(coverings, axis=0, weights=[len(truths) for _, truths in pairs])
