"""Functional maps between images, and the network that they form.

Image i has a basis of k vectors with the eigenvalues D_i, and features F_i, (k, m), in that basis.
The map X_ij, (k, k), takes the coefficients of a function on image i to those of one on image j.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse

from smalti.graphseg.arguments import Array, as_numpy
from smalti.graphseg.spectral.eigen import lowest_pairs
from smalti.kernels.blas import map_items, single_threaded_blas
from smalti.kernels.options import real_number, whole_number, worker_count

_LEAST_RIDGE = 1e-11  # of the features' mean energy; picks the least solution where there are many


def _finite(given: Array, name: str, shape: tuple[int | None, ...]) -> np.ndarray:
    try:
        array = as_numpy(given, name).astype(float, copy=False)
    except ValueError:
        raise ValueError(f"{name} must have one shape for every image; use one k") from None
    if array.ndim != len(shape) or any(
        wanted not in (None, size) for wanted, size in zip(shape, array.shape, strict=True)
    ):
        wanted = ", ".join("any" if size is None else str(size) for size in shape)
        raise ValueError(f"{name} must have shape ({wanted}), not {array.shape}")
    if not np.isfinite(array).all():
        raise ValueError(f"{name} holds NaN or infinity")
    return array


@dataclass(frozen=True, eq=False, repr=False)
class MapNetwork:
    """Functional maps along the edges of a graph of images. Made by `functional_maps`.

    Attributes
    ----------
    edges : (E, 2)
        Sorted (source, target) pairs, each of them both ways.
    maps : (E, k, k)
        `maps[e] @ y` carries coefficients from the source of edge e to its target.
    eigenvalues : (N, k)
    """

    edges: np.ndarray
    maps: np.ndarray
    eigenvalues: np.ndarray

    def __repr__(self) -> str:
        return f"<MapNetwork of {len(self.eigenvalues)} images and {len(self.edges)} maps>"

    def energy(self, functions: Array) -> float:
        """The sum over the edges of ‖X_ij y_i − y_j‖², for (N, k) or (N, k, m) coefficients."""
        shape = (*self.eigenvalues.shape, *[None] * (np.ndim(functions) == 3))
        latent = np.atleast_3d(_finite(functions, "functions", shape))
        source, target = self.edges.T
        return float(np.square(self.maps @ latent[source] - latent[target]).sum())

    def carry(self, functions: Array) -> np.ndarray:
        """For (N, k) coefficients, the (E, k) that each edge delivers to its target."""
        held = _finite(functions, "functions", self.eigenvalues.shape)
        return (self.maps @ held[self.edges[:, 0], :, None])[..., 0]

    def agreement(self, functions: Array) -> np.ndarray:
        """For each image, the mean cosine between what it sends and what its neighbours hold.

        The first coefficient, a function's mean, is left out. The result is held from 0 to 1, and
        is 1 for an image with no neighbours.
        """
        (source, target), count = self.edges.T, len(self.eigenvalues)
        pairs = self.carry(functions)[:, 1:], np.asarray(functions)[target, 1:]
        cosines = np.einsum("ek,ek->e", *pairs) / (
            np.linalg.norm(pairs, axis=2).prod(axis=0) + 1e-300
        )
        degrees = np.bincount(source, minlength=count)
        return np.where(degrees > 0, np.bincount(source, cosines, count) / degrees.clip(1), 1).clip(
            0, 1
        )

    def matrix(self, *, smoothness: float = 0.0) -> Any:
        """The sparse (N·k, N·k) W for which yᵀWy is the `energy`.

        `smoothness` times the eigenvalues is added to its diagonal: 0.1 gives the matrix Z.
        """
        (count, k), (source, target) = self.eigenvalues.shape, self.edges.T
        # Each edge is one block row of a matrix B, with X_ij and −I; W is BᵀB.
        blocks = np.stack(
            [self.maps, np.broadcast_to(-np.eye(k), self.maps.shape)], axis=1
        ).reshape(-1, k, k)
        columns, rows = np.column_stack([source, target]).ravel(), 2 * np.arange(len(source) + 1)
        residual = scipy.sparse.bsr_array(
            (blocks, columns, rows), shape=(len(source) * k, count * k)
        )
        diagonal = real_number(smoothness, "smoothness", 0, 1e100) * self.eigenvalues.ravel()
        return (residual.T @ residual).tocsr() + scipy.sparse.diags_array(diagonal)

    def latent_functions(
        self, n: int = 1, *, smoothness: float = 0.0
    ) -> tuple[np.ndarray, np.ndarray]:
        """The `n` lowest eigenvalues of the `matrix`, and its vectors, shaped (N, k, n)."""
        n = whole_number(n, "n", 1, self.eigenvalues.size)
        with single_threaded_blas():
            values, vectors = lowest_pairs(self.matrix(smoothness=smoothness), n)
        return values, vectors.reshape(*self.eigenvalues.shape, n)


def functional_maps(
    coefficients: Array,
    eigenvalues: Array,
    edges: Array,
    *,
    mu: float = 20.0,
    ridge: float = 0.0,
    workers: int | None = None,
) -> MapNetwork:
    """Minimise ‖X F_i − F_j‖² + mu·‖X D_i − D_j X‖², both ways along every edge.

    Each row of X is a small ridge regression, so this is exact, and needs no convex solver.

    Parameters
    ----------
    coefficients : (N, k, m)
        Each image's `basis.project(features)`.
    eigenvalues : (N, k)
        Each image's `basis.values`.
    edges : (E, 2) integers
        Pairs of images, such as a `neighbor_graph`.
    mu : float
        Its meaning depends on the features' scale. With 0, the least of the solutions is given.
    ridge : float
        Adds ridge·‖X‖², which damps the maps where the features say little.
    """
    features = _finite(coefficients, "coefficients", (None, None, None))
    if features.size == 0:
        raise ValueError(f"coefficients is empty: its shape is {features.shape}")
    count, k, _ = features.shape
    values, mu = _finite(eigenvalues, "eigenvalues", (count, k)), real_number(mu, "mu", 0, 1e100)
    pairs = as_numpy(edges, "edges")
    pairs = pairs if pairs.size else np.empty((0, 2), np.intp)
    if (
        pairs.shape[1:] != (2,)
        or pairs.dtype.kind not in "iu"
        or np.any((pairs < 0) | (pairs >= count))
    ):
        raise ValueError(f"edges must be (E, 2) integers from 0 to {count - 1}")
    pairs = np.unique(np.vstack([pairs, pairs[:, ::-1]]).astype(np.intp), axis=0)
    maps, diagonal = np.empty((len(pairs), k, k)), np.arange(k)
    ridge = real_number(ridge, "ridge", 0, 1e100)
    firsts = pairs[:, 0].searchsorted(np.arange(count + 1))

    def solve_from(source: int) -> None:
        own, outgoing = features[source], range(firsts[source], firsts[source + 1])
        gram = own @ own.T
        gram[diagonal, diagonal] += ridge + max(_LEAST_RIDGE * gram.trace() / k, 1e-300)
        if mu == 0:  # then every row, toward every target, has the same system
            maps[outgoing] = features[pairs[outgoing, 1]] @ np.linalg.solve(gram, own).T
            return
        for edge in outgoing:
            target, systems = pairs[edge, 1], gram[None].repeat(k, axis=0)
            systems[:, diagonal, diagonal] += mu * (values[source] - values[target, :, None]) ** 2
            maps[edge] = np.linalg.solve(systems, (features[target] @ own.T)[..., None])[..., 0]

    map_items(solve_from, range(count), worker_count(workers))
    return MapNetwork(pairs, maps, values)
