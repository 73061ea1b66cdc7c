"""Functional maps between images, and the network that they form.

Image i has a basis of k vectors with the eigenvalues D_i, and features F_i, (k, m), in that basis.
The map X_ij, (k, k), takes the coefficients of a function on image i to those of one on image j.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse

from ...core.arrays import check_array, check_no_gradient, namespace, on_gpu
from ...core.checks import check_float, check_int
from ...core.devices import asarray_like, asnumpy
from ...core.threads import check_workers
from ...core.typing import Array, ArrayLike
from ...graphseg.backends import get_memory_backend
from ...graphseg.spectral.batched import batched_eigenpairs
from ...graphseg.spectral.direct import direct_eigenpairs
from ...kernels.runtime.blas import single_threaded_blas
from .solvers import consistency_matrix, solve_batched, solve_by_source


def _first_array(given: Any) -> Any:
    """An array that lies where `given` does, which may be a list of arrays."""
    return given[0] if isinstance(given, list | tuple) and given else given


def _result_like(result: Array, given: object) -> Array:
    """`result` on the device that holds `given`."""
    return (
        asarray_like(result, _first_array(given))
        if on_gpu(_first_array(given))
        else asnumpy(result)
    )


def _check_finite(
    given: ArrayLike,
    name: str,
    shape: tuple[int | None, ...],
    asarray: Callable[[ArrayLike, str], Array],
) -> Array:
    """A finite float64 array of `shape`, in which None is any size, from an array or a list."""
    check_no_gradient(given, name)
    rows = (
        [asarray(row, name) for row in given]
        if isinstance(given, list | tuple) and on_gpu(_first_array(given))
        else None
    )
    try:
        array = namespace(rows[0]).stack(rows) if rows else given
        array = array if on_gpu(array) else check_array(array, name)
    except ValueError:
        raise ValueError(f"{name} must have one shape for every image; use one k") from None
    array = asarray(array, name).astype(float, copy=False)
    if array.ndim != len(shape) or any(
        wanted not in (None, size) for wanted, size in zip(shape, array.shape, strict=True)
    ):
        wanted = ", ".join("any" if size is None else str(size) for size in shape)
        raise ValueError(f"{name} must have shape ({wanted}), not {array.shape}")
    if not namespace(array).isfinite(array).all():
        raise ValueError(f"{name} holds NaN or infinity")
    return array


@dataclass(frozen=True, eq=False, repr=False)
class MapNetwork:
    """Functional maps along the edges of a graph of images. Made by `functional_maps`.

    Attributes
    ----------
    edges : (E, 2)
        Sorted (source, target) pairs, each of them both ways. Always on the host.
    maps : (E, k, k)
        `maps[e] @ y` carries coefficients from the source of edge e to its target. They stay
        on the device that solved them.
    eigenvalues : (N, k)
    """

    edges: np.ndarray
    maps: Array
    eigenvalues: Array

    def __repr__(self) -> str:
        return f"<MapNetwork of {len(self.eigenvalues)} images and {len(self.edges)} maps>"

    def energy(self, functions: ArrayLike) -> float:
        """The consistency energy of (N, k) or (N, k, m) coefficients.

        Returns
        -------
        float
            The sum over the edges of ‖X_ij y_i − y_j‖².
        """
        check_no_gradient(functions, "functions")
        first, (source, target) = _first_array(functions), self.edges.T
        axes = (first.ndim if on_gpu(first) else np.ndim(first)) + (first is not functions)
        shape = (*self.eigenvalues.shape, *[None] * (axes == 3))
        with get_memory_backend(self.maps) as backend:
            xp, asarray = backend.xp, backend.asarray
            latent = xp.atleast_3d(_check_finite(functions, "functions", shape, asarray))
            return float(
                xp.square(asarray(self.maps, "maps") @ latent[source] - latent[target]).sum()
            )

    def _check_and_carry(
        self, functions: ArrayLike, asarray: Callable[[ArrayLike, str], Array]
    ) -> tuple[Array, Array]:
        """The checked (N, k) coefficients, and their (E, k) images under the maps."""
        held = _check_finite(functions, "functions", tuple(self.eigenvalues.shape), asarray)
        return held, (asarray(self.maps, "maps") @ held[self.edges[:, 0]][..., None])[..., 0]

    def carry(self, functions: ArrayLike) -> Array:
        """Map (N, k) coefficients along every edge.

        Returns
        -------
        coefficients : (E, k) float64 array
            `X_ij y_i`, in the basis of each edge's target.
        """
        with get_memory_backend(self.maps) as backend:
            return _result_like(self._check_and_carry(functions, backend.asarray)[1], functions)

    def agreement(self, functions: ArrayLike) -> Array:
        """For each image, the mean cosine between what it sends and what its neighbors hold.

        The first coefficient, a function's mean, is left out. The result is held from 0 to 1, and
        is 1 for an image with no neighbors.

        Returns
        -------
        agreement : (N,) float64 array
        """
        (source, target), count = self.edges.T, len(self.eigenvalues)
        with get_memory_backend(self.maps) as backend:
            held, sent = map(asnumpy, self._check_and_carry(functions, backend.asarray))
            pairs = sent[:, 1:], held[target, 1:]
            lengths = np.linalg.norm(pairs, axis=2).prod(axis=0)
            cosines = np.einsum("ek,ek->e", *pairs) / (lengths + 1e-300)
            degrees = np.bincount(source, minlength=count)
            means = np.where(degrees > 0, np.bincount(source, cosines, count) / degrees.clip(1), 1)
            return _result_like(means.clip(0, 1), functions)

    def matrix(self, *, smoothness: float = 0.0) -> scipy.sparse.csr_array:
        """The matrix W for which yᵀWy is the `energy`.

        `smoothness` times the eigenvalues is added to its diagonal: 0.1 gives the matrix Z.

        Returns
        -------
        (N·k, N·k) scipy.sparse.csr_array
            Always on the host.
        """
        (count, k), (source, target) = self.eigenvalues.shape, self.edges.T
        # Each edge is one block row of a matrix B, with X_ij and −I; W is BᵀB.
        maps, values = asnumpy(self.maps), asnumpy(self.eigenvalues)
        blocks = np.stack([maps, np.broadcast_to(-np.eye(k), maps.shape)], axis=1).reshape(-1, k, k)
        columns, rows = np.column_stack([source, target]).ravel(), 2 * np.arange(len(source) + 1)
        residual = scipy.sparse.bsr_array(
            (blocks, columns, rows), shape=(len(source) * k, count * k)
        )
        diagonal = check_float(smoothness, "smoothness", 0, 1e100) * values.ravel()
        return (residual.T @ residual).tocsr() + scipy.sparse.diags_array(diagonal)

    def latent_functions(self, n: int = 1, *, smoothness: float = 0.0) -> tuple[Array, Array]:
        """The `n` most consistent functions: the lowest eigenpairs of the `matrix`.

        Returns
        -------
        values : (n,) float64 array
        vectors : (N, k, n) float64 array
            Each function's coefficients in each image's basis.
        """
        count, k = self.eigenvalues.shape
        n = check_int(n, "n", 1, count * k)
        if not on_gpu(self.maps):
            with single_threaded_blas():
                values, vectors = direct_eigenpairs(self.matrix(smoothness=smoothness), n)
            return values, vectors.reshape(count, k, n)
        with get_memory_backend(self.maps) as backend:
            asarray = backend.asarray
            diagonal = asarray(self.eigenvalues, "eigenvalues")
            diagonal = check_float(smoothness, "smoothness", 0, 1e100) * diagonal
            matrix = consistency_matrix(asarray(self.maps, "maps"), self.edges, diagonal)
            values, vectors = batched_eigenpairs(matrix, n)
            vectors = vectors.reshape(count, k, n)
            return _result_like(values[0], self.eigenvalues), _result_like(
                vectors, self.eigenvalues
            )


def _check_edges(edges: ArrayLike, count: int) -> np.ndarray:
    """Sorted, unique pairs of images, each of them both ways."""
    pairs = check_array(asnumpy(edges), "edges")
    pairs = pairs if pairs.size else np.empty((0, 2), np.intp)
    if (
        pairs.shape[1:] != (2,)
        or pairs.dtype.kind not in "iu"
        or np.any((pairs < 0) | (pairs >= count))
    ):
        raise ValueError(f"edges must be (E, 2) integers from 0 to {count - 1}")
    return np.unique(np.vstack([pairs, pairs[:, ::-1]]).astype(np.intp), axis=0)


def functional_maps(
    coefficients: ArrayLike,
    eigenvalues: ArrayLike,
    edges: ArrayLike,
    *,
    mu: float = 20.0,
    ridge: float = 0.0,
    device: str | None = None,
    workers: int | None = None,
) -> MapNetwork:
    """Minimize ‖X F_i − F_j‖² + mu·‖X D_i − D_j X‖², both ways along every edge.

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
    device : {"cpu", "cuda", "cuda:N"}, optional
        Where to solve and keep the maps. By default, where `coefficients` are.

    Returns
    -------
    MapNetwork

    Raises
    ------
    ValueError
        If the arrays' shapes disagree, or an edge names an image that is not there.

    References
    ----------
    Ovsjanikov, Ben-Chen, Solomon, Butscher and Guibas, "Functional maps: A flexible representation
    of maps between shapes", SIGGRAPH 2012.

    Wang, Huang and Guibas, "Image co-segmentation via consistent functional maps", ICCV 2013.

    Examples
    --------
    The second image's features are twice the first's, so the map doubles coefficients.

    >>> import numpy as np, smalti
    >>> coefficients, eigenvalues = [np.eye(2), 2 * np.eye(2)], [[0, 1], [0, 1]]
    >>> network = smalti.coseg.functional_maps(coefficients, eigenvalues, [(0, 1)])
    >>> network.maps[0].diagonal().round(3)
    array([2., 2.])
    """
    mu, ridge = check_float(mu, "mu", 0, 1e100), check_float(ridge, "ridge", 0, 1e100)
    given, workers = _first_array(coefficients), check_workers(workers)
    with get_memory_backend(given, device=device) as backend:
        xp, asarray = backend.xp, backend.asarray
        features = _check_finite(coefficients, "coefficients", (None, None, None), asarray)
        if features.size == 0:
            raise ValueError(f"coefficients is empty: its shape is {features.shape}")
        count, k, _ = features.shape
        values = _check_finite(eigenvalues, "eigenvalues", (count, k), asarray)
        pairs = _check_edges(edges, count)
        if xp is np:
            return MapNetwork(
                pairs, solve_by_source(features, values, pairs, mu, ridge, workers), values
            )
        maps = solve_batched(features, values, pairs, mu, ridge)
        return MapNetwork(
            pairs, asarray_like(maps, given) if on_gpu(given) else maps, _result_like(values, given)
        )
