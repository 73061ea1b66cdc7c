"""The textbook recipe: thresholds the second latent function of the network of maps."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from ...graphseg.laplacian import Basis, laplacian_basis
from ..maps.neighbors import neighbor_graph
from ..maps.network import functional_maps
from ..superpixel_image import SuperpixelImage

N_SEGMENTS, N_NEIGHBORS = 160, 5
_BASIS_SIZE, _MU, _SMOOTHNESS = 32, 20, 0.1


class RecipeNode(NamedTuple):
    """An image as a node of the network, with its features in its Laplacian basis."""

    image: SuperpixelImage
    descriptor: np.ndarray
    basis: Basis
    coefficients: np.ndarray


def build_basis(image: SuperpixelImage, features: np.ndarray, descriptor: np.ndarray) -> RecipeNode:
    """The basis of the plain superpixel graph, and the features in it."""
    basis = laplacian_basis(image.graph, _BASIS_SIZE, workers=1)
    return RecipeNode(image, descriptor, basis, basis.project(features))


def solve(
    nodes: Sequence[RecipeNode], n_neighbors: int, workers: int, device: str = "cpu"
) -> tuple[list[np.ndarray], np.ndarray]:
    """Each superpixel's score, which passes 0.5 at Otsu's threshold, and each image's agreement."""
    network = functional_maps(
        [node.coefficients for node in nodes],
        [node.basis.values for node in nodes],
        neighbor_graph([node.descriptor for node in nodes], n_neighbors),
        mu=_MU,
        device=device,
        workers=workers,
    )
    latent = network.latent_functions(2, smoothness=_SMOOTHNESS)[1][..., 1]
    scores = []
    for node, row in zip(nodes, latent, strict=True):
        margins = node.image.otsu_normalize(node.basis.reconstruct(row)) - 0.5
        # An eigenvector has no sign, so the side that holds most of the border is the background.
        is_inverted = np.average(margins > 0, weights=node.image.border) > 0.5
        scores.append(expit(8 * (-margins if is_inverted else margins)))
    return scores, network.agreement(latent)
