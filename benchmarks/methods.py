"""The segmentation methods that are compared, each a function from an image to labels."""

import itertools
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np
import skimage.color
import skimage.feature
import skimage.filters
import skimage.graph
import skimage.segmentation
from rich.console import Console
from rich.progress import track
from scipy import ndimage

import smalti


def _gap(graph, _, one, other):
    return {"weight": np.linalg.norm(graph.nodes[one]["mean"] - graph.nodes[other]["mean"])}


def _absorb(graph, source, target):
    gone, kept = graph.nodes[source], graph.nodes[target]
    area = gone["area"] + kept["area"]
    kept.update(mean=(gone["mean"] * gone["area"] + kept["mean"] * kept["area"]) / area, area=area)


def slic_and_merge(image, n_segments, sigma, threshold):
    """scikit-image's SLIC and `merge_hierarchical`, on the distance between mean Lab colors."""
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


def similarity_graph(regions):
    """The graph of `rag_mean_color` with `mode="similarity"`, without its slow loop over pixels."""
    graph = skimage.graph.RAG()
    graph.add_nodes_from((node, {"labels": [node]}) for node in range(regions.n_regions))
    for one, other in regions.edges.tolist():
        distance = np.linalg.norm(regions.mean[one] - regions.mean[other])
        graph.add_edge(one, other, weight=np.exp(-(distance**2) / 255))
    return graph


cut_normalized = partial(skimage.graph.cut_normalized, in_place=False, rng=0)

# The settings of all but the first are those that `python -m benchmarks.tune_peers` prints.
METHODS = {
    "smalti": partial(smalti.segment, workers=1),
    "smalti, color weight": partial(smalti.segment, weight="color", scale=0.5, workers=1),
    "felzenszwalb": partial(skimage.segmentation.felzenszwalb, scale=300, sigma=1.8, min_size=1500),
    "SLIC + merge_hierarchical": partial(slic_and_merge, n_segments=400, sigma=2, threshold=20),
}


def nuclei_recipe(image, diameter, stain=None):
    """The usual way to find nuclei with SciPy and scikit-image."""
    signal = skimage.color.rgb2hed(image)[..., 0] if stain else image
    smooth = ndimage.gaussian_filter(signal.astype(np.float32), 2)
    threshold = skimage.filters.threshold_otsu(np.minimum(smooth, np.percentile(smooth, 97)))
    inside = ndimage.binary_fill_holes(smooth > threshold)
    distances = ndimage.distance_transform_edt(inside)
    peaks = skimage.feature.peak_local_max(
        distances, min_distance=int(0.35 * diameter), exclude_border=False
    )
    markers = np.zeros(inside.shape, np.int32)
    markers[tuple(peaks.T)] = np.arange(1, len(peaks) + 1)
    labels = skimage.segmentation.watershed(-distances, markers, mask=inside)
    labels[(np.bincount(labels.ravel()) < 0.1 * diameter**2)[labels]] = 0
    return labels


def gdal_polygons(labels):
    """A polygon for each piece. Ragged arrays are faster than `shapely.geometry.shape`."""
    import rasterio.features
    import shapely

    shapes = [shape["coordinates"] for shape, _ in rasterio.features.shapes(labels)]
    rings = [ring for shape in shapes for ring in shape]
    offsets = np.cumsum([0, *map(len, rings)]), np.cumsum([0, *map(len, shapes)])
    numbers = itertools.chain.from_iterable(itertools.chain.from_iterable(rings))
    points = np.fromiter(numbers, float).reshape(-1, 2)
    return shapely.from_ragged_array(shapely.GeometryType.POLYGON, points, offsets)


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
