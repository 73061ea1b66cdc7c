"""A call of every public function, for `python -m benchmarks.everything`. A new one takes a row."""

import itertools
from collections.abc import Callable
from functools import cached_property
from importlib import import_module as peer
from typing import NamedTuple

import numpy as np
import scipy.ndimage
import scipy.sparse
import skimage.metrics
from PIL import Image

import smalti
from benchmarks.methods import gdal_polygons, nuclei_recipe
from smalti import metrics

_PIXELS_PER_SUPERPIXEL = 400
_SUMMARY = "area", "bbox", "centroid"


class Inputs:
    """What the calls take, each made from one picture when it is first asked for."""

    def __init__(self, image, folder):
        self.image, self._folder, self._numbers = image, folder, itertools.count()
        self.count = image[..., 0].size // _PIXELS_PER_SUPERPIXEL

    def new_path(self, suffix=""):
        return self._folder / f"{next(self._numbers)}{suffix}"

    def _saved(self, write, content, suffix):
        write(path := self.new_path(suffix), content)
        return path

    def _graph_file(self):
        smalti.process_collection(self.jpeg, out := self.new_path(), job="superpixels", graphs=True)
        return next(out.glob("*.npz"))

    def _spots(self):
        """Bright objects on a noisy background, about 20 pixels across."""
        noise = np.random.default_rng(0).standard_normal(self.gray.shape, np.float32)
        blobs = scipy.ndimage.gaussian_filter(noise, 7)
        return np.uint8((40 + 150 * (blobs > blobs.std()) + 8 * noise).clip(0, 255))

    def _markers(self):
        markers = np.zeros(self.gray.shape, np.int32)
        markers[50::100, 50::100].flat = np.arange(1, markers[50::100, 50::100].size + 1)
        return markers

    gray = cached_property(lambda s: s.image[..., 1].copy())
    floats = cached_property(lambda s: s.image / np.float32(255))
    mask = cached_property(lambda s: s.gray > 127)
    other_mask = cached_property(lambda s: s.gray > 100)
    heights = cached_property(lambda s: scipy.ndimage.gaussian_filter(s.floats[..., 1], 2))
    spots = cached_property(_spots)
    markers = cached_property(_markers)
    clicks = cached_property(lambda s: np.array(s.gray.shape) // [[2], [3], [5]])
    labels = cached_property(lambda s: smalti.slic(s.image, s.count))
    unsigned = cached_property(lambda s: s.labels.astype(np.uint32))
    tree = cached_property(lambda s: smalti.hierarchy(s.image, n_segments=s.count))
    truth = cached_property(lambda s: s.tree.cut(n_regions=s.count // 20))
    graph = cached_property(lambda s: smalti.region_graph(s.labels, s.image))
    colors = cached_property(lambda s: s.graph.mean.astype(np.uint8))
    gaps = cached_property(
        lambda s: np.linalg.norm(np.subtract(*s.graph.mean[s.graph.edges.T]), axis=1)
    )
    costs = cached_property(lambda s: np.median(s.gaps) - s.gaps)
    laplacian = cached_property(lambda s: smalti.normalized_laplacian(s.graph))
    batch = cached_property(lambda s: np.stack(np.split(s.image[: len(s.image) // 4 * 4], 4)))
    jpeg = cached_property(
        lambda s: s._saved(lambda p, a: Image.fromarray(a).save(p), s.image, ".jpg")
    )
    png = cached_property(lambda s: s._saved(smalti.write_picture, s.image, ".png"))
    spots_file = cached_property(lambda s: s._saved(smalti.write_picture, s.spots, ".png"))
    labels_file = cached_property(lambda s: s._saved(smalti.write_labels, s.labels, ".tif"))
    graph_file = cached_property(_graph_file)


class Row(NamedTuple):
    """Functions of the `Inputs`. With no peer, or a missing one, a call is held to its floor."""

    call: Callable
    peer_name: str = ""
    peer: Callable | None = None
    command: Callable | None = None  # the words after `smalti` that make the same call


def _fast_slic(image, count):
    return peer("fast_slic.avx2").SlicAvx2(num_components=count, num_threads=1).iterate(image)


def _bioimage_graph(labels):
    return peer("bioimage_cpp").graph.region_adjacency_graph(labels, number_of_threads=1)


def _bioimage_boundaries(s):
    features = peer("bioimage_cpp").graph.features.edge_map_features
    return features(_bioimage_graph(s.unsigned), s.unsigned, s.heights, number_of_threads=1)


def _bioimage_multicut(s):
    module = peer("bioimage_cpp").graph
    graph = module.UndirectedGraph(s.graph.n_regions)
    graph.insert_edges(s.graph.edges.astype(np.uint64))
    objective = module.multicut.MulticutObjective(graph, s.costs)
    module.multicut.GreedyAdditiveMulticut().optimize(objective)
    return module.multicut.KernighanLinMulticut().optimize(objective)


def _bioimage_sets(s):
    sets = peer("bioimage_cpp").utils.UnionFind(s.graph.n_regions)
    sets.merge(s.graph.edges.astype(np.uint64))
    return sets.element_labeling()


def _sets(s):
    sets = smalti.DisjointSet(s.graph.n_regions)
    sets.union(*s.graph.edges.T)
    return sets.labels()


def _higra_linkage(s):
    graph = peer("higra").UndirectedGraph(s.graph.n_regions)
    graph.add_edges(*s.graph.edges.T)
    return peer("higra").binary_partition_tree_average_linkage(graph, s.gaps)


def _numpy_jaccard(s):
    return np.count_nonzero(s.mask & s.other_mask) / np.count_nonzero(s.mask | s.other_mask)


def _score(metric, *peer_name_and_call):
    return Row(lambda s: metric(s.labels, s.truth), *peer_name_and_call)


# A row's name starts with that of its function.
ROWS = {
    "slic": Row(
        lambda s: smalti.slic(s.image, s.count),
        "fast-slic",
        lambda s: _fast_slic(s.image, s.count),
        lambda s: ["superpixels", s.jpeg, "--n-segments", s.count],
    ),
    "slic with refine": Row(lambda s: smalti.slic(s.image, s.count, refine=True)),
    "segment": Row(
        lambda s: smalti.segment(s.image),
        command=lambda s: ["segment", s.jpeg],
    ),
    "segment by Ward": Row(
        lambda s: smalti.segment(s.image, weight="ward"),
        command=lambda s: ["segment", s.jpeg, "--weight", "ward"],
    ),
    "hierarchy": Row(lambda s: smalti.hierarchy(s.image, n_segments=s.count).superpixels),
    "Hierarchy.cut": Row(lambda s: s.tree.cut(n_regions=20)),
    "Hierarchy.boundary_strength": Row(lambda s: s.tree.boundary_strength()),
    "foreground": Row(lambda s: smalti.foreground(s.tree, s.clicks[:2], background=s.clicks[2:])),
    "seeded_watershed": Row(lambda s: smalti.seeded_watershed(s.tree, s.markers)),
    "process_batch": Row(lambda s: smalti.process_batch(s.batch).labels),
    "process_collection": Row(lambda s: smalti.process_collection(s.jpeg, s.new_path())),
    "cosegment": Row(
        lambda s: list(smalti.cosegment([s.image] * 2, features="classic").masks),
        command=lambda s: ["cosegment", s.jpeg, s.png, "--features", "classic"],
    ),
    "segment_objects": Row(
        lambda s: smalti.segment_objects(s.spots, 20),
        "SciPy",
        lambda s: nuclei_recipe(s.spots, 20),
        lambda s: ["objects", s.spots_file, "--diameter", 20],
    ),
    "connected_components": Row(
        lambda s: smalti.connected_components(s.mask),
        "cc3d",
        lambda s: peer("cc3d").connected_components(s.mask, connectivity=4),
    ),
    "distance_transform": Row(
        lambda s: smalti.distance_transform(s.mask),
        "OpenCV",
        lambda s: peer("cv2").distanceTransform(s.mask.view(np.uint8), peer("cv2").DIST_L2, 0),
    ),
    "watershed": Row(
        lambda s: smalti.watershed(s.heights, s.markers),
        "bioimage-cpp",
        lambda s: peer("bioimage_cpp").segmentation.watershed(s.heights, s.markers.view(np.uint32)),
    ),
    "relabel": Row(
        lambda s: smalti.relabel(s.labels),
        "fastremap",
        lambda s: peer("fastremap").renumber(s.labels),
    ),
    "region_graph": Row(
        lambda s: smalti.region_graph(s.labels),
        "bioimage-cpp",
        lambda s: _bioimage_graph(s.unsigned),
    ),
    "region_graph with spacing": Row(
        lambda s: smalti.region_graph(s.labels, spacing=(2, 1)),
        "bioimage-cpp",
        lambda s: _bioimage_graph(s.unsigned),
    ),
    "region_graph with a boundary map": Row(
        lambda s: smalti.region_graph(s.labels, boundary=s.heights),
        "bioimage-cpp",
        _bioimage_boundaries,
    ),
    "region_graph with floats": Row(lambda s: smalti.region_graph(s.labels, s.floats)),
    "region_table": Row(
        lambda s: smalti.region_table(s.labels, s.image),
        command=lambda s: ["measure", s.labels_file, s.jpeg],
    ),
    "region_table of area, box and centroid": Row(
        lambda s: smalti.region_table(s.labels, properties=_SUMMARY),
        "cc3d",
        lambda s: peer("cc3d").statistics(s.unsigned, no_slice_conversion=True),
    ),
    "reduce_regions": Row(
        lambda s: smalti.reduce_regions(s.labels, s.heights, statistic="sum"),
        "NumPy",
        lambda s: np.bincount(s.labels.ravel(), s.heights.ravel()),
    ),
    "reduce_regions to maxima": Row(
        lambda s: smalti.reduce_regions(s.labels, s.heights, statistic="max"),
        "NumPy",
        lambda s: np.maximum.at(
            np.zeros(len(s.colors), np.float32), s.labels.ravel(), s.heights.ravel()
        ),
    ),
    "reduce_regions to medians": Row(
        lambda s: smalti.reduce_regions(s.labels, s.heights, statistic="median")
    ),
    "paint": Row(
        lambda s: smalti.paint(s.labels, s.colors),
        "NumPy",
        lambda s: s.colors.take(s.labels, axis=0),
    ),
    "polygons": Row(
        lambda s: smalti.polygons(s.labels), "rasterio", lambda s: gdal_polygons(s.labels)
    ),
    "draw_mosaic": Row(lambda s: smalti.draw_mosaic(s.image, s.labels)),
    "draw_boundaries": Row(lambda s: smalti.draw_boundaries(s.image, s.labels)),
    "draw_boundaries of floats": Row(lambda s: smalti.draw_boundaries(s.floats, s.labels)),
    "draw_graph": Row(lambda s: smalti.draw_graph(s.image, s.labels)),
    "draw_segmentation": Row(lambda s: smalti.draw_segmentation(s.image, s.truth)),
    "agglomerate": Row(lambda s: smalti.agglomerate(s.graph, s.gaps), "Higra", _higra_linkage),
    "multicut": Row(
        lambda s: smalti.multicut(s.graph, s.costs), "bioimage-cpp", _bioimage_multicut
    ),
    "normalized_cut": Row(lambda s: smalti.normalized_cut(s.graph, n_regions=8)),
    "DisjointSet": Row(_sets, "bioimage-cpp", _bioimage_sets),
    "normalized_laplacian": Row(
        lambda s: smalti.normalized_laplacian(s.graph),
        "SciPy",
        lambda s: scipy.sparse.csgraph.laplacian(s.graph.to_scipy(), normed=True),
    ),
    "laplacian_basis": Row(
        lambda s: smalti.laplacian_basis(s.graph, 32),
        "SciPy",
        lambda s: scipy.sparse.linalg.eigsh(s.laplacian, 32, sigma=-1e-4, tol=1e-9),
    ),
    "read_image of a JPEG": Row(
        lambda s: smalti.read_image(s.jpeg), "OpenCV", lambda s: peer("cv2").imread(s.jpeg)
    ),
    "read_image of a PNG": Row(
        lambda s: smalti.read_image(s.png), "OpenCV", lambda s: peer("cv2").imread(s.png)
    ),
    "read_labels": Row(
        lambda s: smalti.read_labels(s.labels_file),
        "tifffile",
        lambda s: peer("tifffile").imread(s.labels_file, maxworkers=1),
    ),
    "read_graph": Row(
        lambda s: smalti.read_graph(s.graph_file), "NumPy", lambda s: dict(np.load(s.graph_file))
    ),
    "write_labels": Row(
        lambda s: smalti.write_labels(s.new_path(".tif"), s.labels),
        "tifffile",
        lambda s: peer("tifffile").imwrite(
            s.new_path(".tif"),
            s.labels,
            compression="zlib",
            compressionargs={"level": 1},
            maxworkers=1,
        ),
    ),
    "write_picture": Row(
        lambda s: smalti.write_picture(s.new_path(".png"), s.image),
        "OpenCV",
        lambda s: peer("cv2").imwrite(s.new_path(".png"), s.image),
    ),
    "metrics.achievable_accuracy": _score(metrics.achievable_accuracy),
    "metrics.adapted_rand_error": _score(
        metrics.adapted_rand_error,
        "scikit-image",
        lambda s: skimage.metrics.adapted_rand_error(s.truth, s.labels),
    ),
    "metrics.boundary_f_measure": _score(metrics.boundary_f_measure),
    "metrics.boundary_precision": _score(metrics.boundary_precision),
    "metrics.boundary_recall": _score(metrics.boundary_recall),
    "metrics.covering": _score(metrics.covering),
    "metrics.evaluate": Row(lambda s: metrics.evaluate([s.tree], [s.truth])),
    "metrics.instance_f1": _score(metrics.instance_f1),
    "metrics.jaccard": Row(
        lambda s: metrics.jaccard(s.mask, s.other_mask), "NumPy", _numpy_jaccard
    ),
    "metrics.match_boundaries of a crop": Row(  # all of 12 megapixels would take minutes
        lambda s: metrics.match_boundaries(s.labels[:600, :600], s.truth[:600, :600])
    ),
    "metrics.pixel_accuracy": Row(
        lambda s: metrics.pixel_accuracy(s.mask, s.other_mask),
        "NumPy",
        lambda s: np.count_nonzero(s.mask == s.other_mask) / s.mask.size,
    ),
    "metrics.rand_index": _score(metrics.rand_index),
    "metrics.split_and_merge": _score(
        metrics.split_and_merge,
        "scikit-image",
        lambda s: skimage.metrics.variation_of_information(s.truth, s.labels),
    ),
    "metrics.undersegmentation_error": _score(metrics.undersegmentation_error),
    "metrics.variation_of_information": _score(metrics.variation_of_information),
}
