"""Features that need no network: color, visual words and position, with a prior from GHS."""

from collections.abc import Sequence

import numpy as np
from scipy.sparse.csgraph import dijkstra
from scipy.special import expit

from ...core.arrays import as_readonly_contiguous
from ...graphseg.backends.cpu.backend import CpuBackend
from ...graphseg.ghs import finest_regions
from ...graphseg.hierarchy import Hierarchy
from ...graphseg.inputs.images import check_image
from ...graphseg.inputs.side_arrays import MergeInputs
from ...graphseg.options import HierarchyOptions
from ...graphseg.weights import WEIGHTS
from ..superpixel_image import SuperpixelImage, superpixel_image
from .dictionary import Dictionary
from .gist import gist
from .histograms import histograms, superpixel_features
from .protocol import N_SEGMENTS, ImageFeatures

_SCALES = (0.4, 0.5, 0.6, 0.7, 0.8, 0.9)
_LAB_BINS = ((10, 90, 5), (-30, 45, 6), (-40, 60, 6))
_POSITION_BINS = ((-1, 1, 6), (-1, 1, 6))
_OPTIONS = HierarchyOptions(n_segments=N_SEGMENTS, convert2lab=True)


def _soft_bins(points: np.ndarray, axes: Sequence[tuple[int, int, int]]) -> np.ndarray:
    """Multilinear soft histograms: each point's weights in a grid of (low, high, bins) axes."""
    weights = np.ones((1, len(points)), np.float32)
    for values, (low, high, bins) in zip(points.T, axes, strict=True):
        indices = ((values - low) / (high - low)).clip(0, 1) * (bins - 1)
        tents = (1 - abs(indices - np.arange(bins)[:, None])).clip(0).astype(np.float32)
        weights = (weights[:, None] * tents).reshape(-1, len(points))
    return weights.T


def _hierarchy_and_image(rgb: np.ndarray) -> tuple[Hierarchy, SuperpixelImage]:
    """The steps of `hierarchy`, taken apart so that its region graph is built only once."""
    backend, weight = CpuBackend(1), WEIGHTS["contrast"]
    image = check_image(backend, rgb, _OPTIONS)
    regions = finest_regions(backend, MergeInputs(image.raster, image), _OPTIONS, weight)
    (dendrogram,) = weight.merge(backend, regions, None)
    labels = backend.export(regions.labeling, image.raster)
    tree = Hierarchy(labels, dendrogram.n_leaves, dendrogram.merges, dendrogram.heights)
    return tree, superpixel_image(rgb, labels, regions.graph)


def _objectness_prior(image: SuperpixelImage, tree: Hierarchy, heights: np.ndarray) -> np.ndarray:
    """Each superpixel's objectness, from 0 to 1.

    An object has little boundary connectivity, lies geodesically far from the border, is central,
    and has a color that is found mostly near the center.
    """
    enclosed = []
    for scale in _SCALES:
        groups = tree.groups(scale=scale)
        contact = np.bincount(groups, image.border) ** 2 / np.bincount(groups, image.graph.area)
        enclosed.append(np.exp(-contact / 2)[groups])
    barriers = image.graph.to_scipy(heights**2 + 1e-4)
    geodesic = dijkstra(barriers, indices=image.border.nonzero()[0], min_only=True)
    geodesic /= np.sqrt(image.area_fractions @ geodesic**2) + 1e-9
    off_center = np.square(image.positions).sum(axis=1)
    color_spread = np.sqrt(image.affinity(8) @ off_center.astype(np.float32))
    return expit(
        2.6 * np.mean(enclosed, axis=0)
        + 0.4 * geodesic
        + 1.7 * np.exp(-off_center / 0.6)
        - 4.4 * color_spread
    )


class ClassicExtractor:
    """The `FeatureExtractor` of `features="classic"`."""

    def __init__(self, dictionary: Dictionary) -> None:
        self._dictionary = dictionary

    def extract(self, images: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Each image's GIST descriptor."""
        return [gist(rgb) for rgb in images]

    def recipe_features(
        self, rgb: np.ndarray, labels: np.ndarray, descriptor: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The `superpixel_features` in their box encoding, and the GIST descriptor."""
        return superpixel_features(rgb, labels, self._dictionary, encoding="box"), descriptor

    def describe(self, rgb: np.ndarray, descriptor: np.ndarray) -> ImageFeatures:
        """Square roots of color and word histograms, and positions, with GHS's merge heights."""
        tree, image = _hierarchy_and_image(rgb)
        heights = tree.heights[tree.merge_order(image.graph.edges)]
        labels = as_readonly_contiguous(tree.superpixels)
        colors, words = histograms(
            as_readonly_contiguous(rgb),
            labels,
            tree.n_superpixels,
            self._dictionary,
            dtype=np.float32,
        )
        features = np.hstack(
            [
                0.7 * np.sqrt(_soft_bins(image.lab, _LAB_BINS)),
                0.5 * np.sqrt(colors),
                2 * np.sqrt(words),
                0.5 * _soft_bins(image.positions, _POSITION_BINS),
            ]
        )
        return ImageFeatures(
            image, features, heights, _objectness_prior(image, tree, heights), descriptor
        )
