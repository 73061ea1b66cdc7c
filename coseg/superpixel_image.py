"""An image at working size as superpixels, with area-weighted statistics over them."""

import zlib
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..core.arrays import as_readonly_contiguous
from ..graphseg.backends.cpu.images import working_colors
from ..graphseg.disjoint_set import component_labels
from ..graphseg.graph import RegionGraph
from ..graphseg.regions.adjacency import region_graph
from ..kernels.coseg.affinity import gaussian_weights

_LAB_GAIN = (0.7, 1.4, 1.4)  # shading changes L within one object
_PLAIN = 3.0  # in Lab, so scaled


def _compressed(labels: np.ndarray) -> np.ndarray:
    return np.frombuffer(zlib.compress(labels.astype("<u2").tobytes(), 1), np.uint8)


def decompressed(compressed_labels: np.ndarray, shape: np.ndarray) -> np.ndarray:
    """The (height, width) uint16 labels of a `Mosaic`."""
    flat = np.frombuffer(zlib.decompress(compressed_labels.data), "<u2")
    return as_readonly_contiguous(flat.reshape(shape), np.uint16)


def lab_of(mean: np.ndarray) -> np.ndarray:
    """Rows of RGB from 0 to 255, as Lab."""
    return working_colors(mean, (0.0, 255.0), lab=True)


class Mosaic(NamedTuple):
    """Superpixels in few bytes: only what it takes to upsample their scores."""

    compressed_labels: np.ndarray
    shape: np.ndarray
    mean: np.ndarray  # RGB, from 0 to 255
    centroid: np.ndarray

    @classmethod
    def of(cls, rgb: np.ndarray, labels: np.ndarray) -> "Mosaic":
        """Measure the superpixels `labels` of an image."""
        graph = region_graph(labels, rgb, workers=1)
        mean, centroid = graph.mean.astype(np.float32), graph.centroid.astype(np.float32)
        return cls(_compressed(labels), np.array(labels.shape), mean, centroid)

    @property
    def labels(self) -> np.ndarray:
        """The (height, width) uint16 labels, decompressed on each access."""
        return decompressed(self.compressed_labels, self.shape)

    @property
    def colors(self) -> np.ndarray:
        """Lab, scaled for comparing."""
        return lab_of(self.mean.astype(float)) * _LAB_GAIN


@dataclass(frozen=True)
class SuperpixelImage:
    """An image's superpixels: their labels, graph, colors and positions."""

    compressed_labels: np.ndarray  # only the last step needs them
    shape: np.ndarray
    graph: RegionGraph
    area_fractions: np.ndarray
    lab: np.ndarray
    positions: np.ndarray  # centroids, from -1 to 1
    border: np.ndarray  # pixels on the image's border

    @property
    def mosaic(self) -> Mosaic:
        """These superpixels without their graph."""
        return Mosaic(self.compressed_labels, self.shape, self.graph.mean, self.graph.centroid)

    @property
    def labels(self) -> np.ndarray:
        """The (height, width) uint16 labels, decompressed on each access."""
        return self.mosaic.labels

    @property
    def colors(self) -> np.ndarray:
        """Lab, scaled for comparing."""
        return self.lab * _LAB_GAIN

    @property
    def has_plain_border(self) -> bool:
        """Whether most of the border is of about one color, as a studio's backdrop is."""
        colors = self.colors.repeat(self.border, axis=0)
        gaps = np.linalg.norm(colors - np.median(colors, axis=0), axis=1)
        return bool(np.quantile(gaps, 0.75) < _PLAIN)

    def parts(self, is_inside: np.ndarray) -> np.ndarray:
        """The connected components of some superpixels. Each of the others is one of its own."""
        edges = self.graph.edges[is_inside[self.graph.edges].all(axis=1)]
        return component_labels(len(is_inside), edges)

    def affinity(self, color_sigma: float, spatial_sigma: float = np.inf) -> np.ndarray:
        """For each superpixel, a row of Gaussian weights on the area of all, that sums to 1."""
        points = np.hstack([self.colors / color_sigma, self.positions / spatial_sigma])
        return gaussian_weights(points, self.area_fractions)

    def standardize(self, values: np.ndarray) -> np.ndarray:
        """`values` with zero mean and unit variance over the area."""
        centered = values - self.area_fractions @ values
        return centered / np.sqrt(self.area_fractions @ centered**2 + 1e-12)

    def otsu_means(self, values: np.ndarray) -> tuple[float, float]:
        """The means of the values below and above Otsu's threshold."""
        order = values.argsort()
        below = self.area_fractions[order].cumsum()[:-1]
        sums = (self.area_fractions * values)[order].cumsum()
        split = ((sums[-1] * below - sums[:-1]) ** 2 / (below * (1 - below))).argmax()
        return sums[split] / below[split], (sums[-1] - sums[split]) / (1 - below[split])

    def otsu_normalize(self, values: np.ndarray) -> np.ndarray:
        """`values`, scaled so that their `otsu_means` are 0 and 1."""
        low, high = self.otsu_means(values)
        return (values - low) / max(high - low, 1e-9)


def superpixel_image(
    rgb: np.ndarray, labels: np.ndarray, graph: RegionGraph | None = None
) -> SuperpixelImage:
    """Measure the superpixels `labels` of an image. `graph` is their region graph, if known."""
    graph = graph or region_graph(labels, rgb, workers=1)
    on_border = np.concatenate([labels[0], labels[-1], labels[:, 0], labels[:, -1]])
    return SuperpixelImage(
        _compressed(labels),
        np.array(labels.shape),
        graph,
        graph.area / labels.size,
        lab_of(graph.mean),
        (2 * graph.centroid + 1) / labels.shape - 1,
        np.bincount(on_border, minlength=graph.n_regions),
    )
