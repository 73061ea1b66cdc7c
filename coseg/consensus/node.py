"""An image as a node of the network: its basis, its features, and a CRF on its superpixels.

References
----------
Krähenbühl and Koltun, "Efficient inference in fully connected CRFs with Gaussian edge
    potentials", NIPS 2011.
"""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array
from scipy.special import expit

from ...graphseg.graph import squared_distances
from ...graphseg.laplacian import laplacian_basis
from ..features.protocol import ImageFeatures
from ..features.tokens import PooledFeatures, TokenGrid
from ..superpixel_image import Mosaic, SuperpixelImage
from .tuning import Tuning

BASIS_SIZE = 64
_MIN_AFFINITY = 0.01  # keeps each image's graph connected
_UNARY_WEIGHT, _MEAN_FIELD_STEPS = 8.0, 5
_COLOR_SIGMA, _SPATIAL_SIGMA = 6.0, 0.35
_FOCUS = 2.0  # how much more the surest parts of an object count in its mean features


class ImageNode(NamedTuple):
    """An image as a node of the network. Its basis is orthonormal under `mass`, which sums to 1."""

    image: SuperpixelImage
    prior: np.ndarray
    descriptor: np.ndarray
    smoothness: tuple[np.ndarray, ...]  # the CRF's smoothness weights: CSR data, indices and indptr
    mass: np.ndarray
    basis: np.ndarray  # its first function is the constant 1
    eigenvalues: np.ndarray
    coefficients: np.ndarray
    tokens: TokenGrid | None = None
    fine: Mosaic | None = None

    @property
    def is_blank(self) -> bool:
        """Whether the image is of one color."""
        return not self.prior.any()

    def features(self) -> PooledFeatures:
        """The pooled tokens or, without any, the part of the features that the basis holds."""
        if self.tokens is not None:
            return self.tokens.features()
        smooth = self.basis @ (self.coefficients @ self.coefficients.T)
        lengths = np.sqrt((smooth * self.basis).sum(axis=1, keepdims=True).clip(1e-20))
        return PooledFeatures(self.basis / lengths, self.coefficients)

    def project(self, function: np.ndarray) -> np.ndarray:
        """The coefficients of a function on the superpixels."""
        return (self.mass * function) @ self.basis

    def salience(self, tuning: Tuning) -> np.ndarray:
        """Each superpixel's probability of being the object, by the prior alone."""
        return expit(12 * (self.prior - tuning.prior_threshold))

    def object_weights(self, probability: np.ndarray) -> np.ndarray:
        """Each superpixel's weight in the object's mean features."""
        return probability * self.image.area_fractions * np.exp(_FOCUS * self.prior.clip(max=3))


def _relative(values: np.ndarray, typical: float) -> np.ndarray:
    return values / max(typical, 1e-9)


def build_basis(described: ImageFeatures) -> ImageNode:
    """An image's Laplacian basis, smooth within objects, and its features in that basis."""
    image, graph = described.image, described.image.graph
    color_gaps = squared_distances(image.colors, graph.edges)
    distances = _relative(described.dissimilarity, described.dissimilarity.mean())
    distances = distances + 1.5 * _relative(color_gaps, color_gaps.mean())
    adjacency = graph.to_scipy(graph.boundary_length * (np.exp(-distances) + _MIN_AFFINITY))
    spectrum, degrees = laplacian_basis(adjacency, BASIS_SIZE, workers=1), adjacency.sum(axis=1)
    mass = (degrees / degrees.sum()).astype(np.float32)
    basis = spectrum.vectors.astype(np.float32) / np.sqrt(mass)[:, None]
    similarity = np.exp(-_relative(color_gaps, 8 * np.median(color_gaps)))
    smoothness = graph.to_scipy(graph.boundary_length * similarity)
    perimeters = np.bincount(graph.edges.ravel(), graph.boundary_length.repeat(2))
    smoothness.data /= perimeters.repeat(np.diff(smoothness.indptr))
    coefficients = (basis.T * mass) @ described.features.astype(np.float32, copy=False)
    is_blank = np.ptp(graph.mean, axis=0).max() < 1
    prior = np.zeros(len(mass)) if is_blank else image.otsu_normalize(described.prior)
    parts = smoothness.data, smoothness.indices, smoothness.indptr
    spectral = mass, basis, spectrum.values, coefficients
    return ImageNode(
        image, prior, described.descriptor, parts, *spectral, described.tokens, described.fine
    )


def mean_field(tuning: Tuning, node: ImageNode, margins: np.ndarray) -> np.ndarray:
    """Probabilities by CRF mean field, from each superpixel's margin above the threshold."""
    if node.is_blank:
        return np.zeros(len(margins))
    affinity = (
        node.image.affinity(_COLOR_SIGMA, _SPATIAL_SIGMA) if tuning.appearance_weight else None
    )
    smoothness = csr_array(node.smoothness, (len(margins),) * 2)
    unary = log_odds = _UNARY_WEIGHT * margins
    for _ in range(_MEAN_FIELD_STEPS):
        spins = np.tanh(log_odds / 2)
        log_odds = unary + tuning.smoothness_weight * (smoothness @ spins)
        if affinity is not None:
            log_odds += tuning.appearance_weight * (affinity @ spins.astype(np.float32))
    return expit(log_odds)
