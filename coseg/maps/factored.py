"""The functional maps of a large collection, which are applied without being formed.

Image i has features F_i, (k, m), in its basis, and C is the metric that whitens them. The ridge
solution of X F_i = F_j is X_ij = F_j · C F_iᵀ (F_i C F_iᵀ + ridge)⁻¹. The right part does not
depend on j: an image sends one vector of m numbers, and each neighbor multiplies it by its F_j.
"""

from collections.abc import Callable

import numpy as np
import scipy.sparse

from ...kernels.runtime.blas import map_items, single_threaded_blas
from .neighbors import neighbor_graph

RIDGE = 0.003  # a share of the features' energy, as is the floor
_WHITENING_FLOOR = 0.03
_WHITENING_IMAGES = 512
_MAX_EXACT_SEARCH = 4096


class FeatureSpace:
    """The mean and the metric of a collection's features, in which messages are written.

    `features_of(i)` is F_i. It is called again in every pass, and nothing of it is kept.
    """

    def __init__(self, features_of: Callable[[int], np.ndarray], count: int) -> None:
        self._features_of = features_of
        sample = range(0, count, -(-count // _WHITENING_IMAGES))
        self.mean = np.mean([features_of(number)[0].copy() for number in sample], axis=0)
        with single_threaded_blas():
            self.metric = self._whitening(sample)

    def centered(self, features: np.ndarray) -> np.ndarray:
        """The features less the collection's mean, which lies along the constant function."""
        features = features.copy()
        features[0] -= self.mean
        return features

    def _whitening(self, sample: range) -> np.ndarray:
        """The metric C: a floored inverse covariance, under which backgrounds count little."""
        scatter = np.zeros((len(self.mean),) * 2)
        for start in range(0, len(sample), 32):
            rows = np.vstack([self.centered(self._features_of(n)) for n in sample[start:][:32]])
            scatter += rows.T @ rows
        energies, axes = np.linalg.eigh(scatter)
        floored = energies + _WHITENING_FLOOR * energies.sum() + 1e-12
        weights = len(sample) / floored / max((energies / floored).sum(), 1e-12)
        return ((axes * weights) @ axes.T).astype(np.float32)

    def receive(self, features: np.ndarray, messages: np.ndarray) -> np.ndarray:
        """The coefficients of (..., m) messages, in the basis of the image with these features."""
        return messages @ self.centered(features).T

    def send_jointly(self, functions: dict[int, np.ndarray]) -> np.ndarray:
        """The one message that best gives some images their functions, from those coefficients."""
        gram, moments = np.zeros(self.metric.shape), np.zeros(len(self.metric))
        level = np.mean([function[0] for function in functions.values()])
        for number, function in functions.items():
            own = self.centered(self._features_of(number))
            gram += own.T @ own
            moments += function @ own - level * own[0]
        ridge = RIDGE * np.eye(len(gram))
        with single_threaded_blas():
            return np.linalg.solve(self.metric @ gram + ridge, self.metric @ moments)


class FactoredMaps(FeatureSpace):
    """The maps along a collection's neighbor graph, applied as messages of m numbers."""

    def __init__(
        self,
        features_of: Callable[[int], np.ndarray],
        descriptors: np.ndarray,
        n_neighbors: int,
        workers: int,
    ) -> None:
        super().__init__(features_of, len(descriptors))
        self._count, self._workers = len(descriptors), workers
        is_small = self._count <= _MAX_EXACT_SEARCH
        self.edges = neighbor_graph(descriptors, n_neighbors, exact=is_small, workers=workers)
        self.degrees = np.bincount(self.edges[:, 0])
        self._indptr = np.concatenate([[0], self.degrees.cumsum()])

    def send(self, functions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For (N, k) coefficients, the images' (N, m) messages, and their agreement.

        That is the mean cosine between what an image delivers and what its neighbors hold, with
        the constant function left out, and held from 0 to 1.
        """
        held = functions.copy()
        held[:, 0] -= held[:, 0].mean()
        messages = np.empty((self._count, len(self.metric)), np.float32)
        cosines, senders = np.empty(len(self.edges)), self.edges[:, 1]

        def send_from(number: int) -> None:
            own = self.centered(self._features_of(number))
            whitened = own @ self.metric
            gram = whitened @ own.T + RIDGE * np.eye(len(own))
            messages[number] = np.linalg.solve(gram, held[number]).astype(np.float32) @ whitened

        def match_at(number: int) -> None:
            incoming = slice(*self._indptr[number : number + 2])
            arrived = (messages[senders[incoming]] @ self._features_of(number)[1:].T).astype(float)
            lengths = np.linalg.norm(arrived, axis=1) * np.linalg.norm(held[number, 1:])
            cosines[incoming] = arrived @ held[number, 1:] / (lengths + 1e-300)

        map_items(send_from, range(self._count), self._workers)
        map_items(match_at, range(self._count), self._workers)
        return messages, (np.bincount(senders, cosines) / self.degrees).clip(0, 1)

    def average_neighbors(self, messages: np.ndarray, confidence: np.ndarray) -> np.ndarray:
        """For each image, the mean of its neighbors' messages, weighted by their `confidence`."""
        receivers, senders = self.edges.T
        weights = confidence[senders] / np.bincount(receivers, confidence[senders])[receivers]
        return (
            scipy.sparse.csr_array((weights.astype(np.float32), senders, self._indptr)) @ messages
        )
