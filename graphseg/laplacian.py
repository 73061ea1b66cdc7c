"""The normalized Laplacian, and the basis of its lowest eigenvectors."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import cast, overload

import numpy as np
from scipy.sparse import csr_array

from ..core.arrays import check_no_gradient, needs_gradient, on_gpu
from ..core.checks import check_int
from ..core.devices import asarray_like, device_of
from ..core.typing import Array, ArrayLike, SupportsDLPack
from .backends import get_memory_backend
from .graph import RegionGraph
from .inputs.graphs import Graph, SparseMatrix, array_of


@dataclass(frozen=True, eq=False, repr=False)
class Basis:
    """The lowest eigenpairs of a graph's normalized Laplacian.

    Attributes
    ----------
    values : (k,) float64
        Rising, from 0.
    vectors : (n, k) float64
        Orthonormal columns. The largest entry of each is positive.
    """

    values: Array
    vectors: Array

    def __repr__(self) -> str:
        return "<Basis of {1} vectors on {0} nodes>".format(*self.vectors.shape)

    def project(self, functions: ArrayLike) -> Array:
        """Express (n,) or (n, m) functions on the nodes in the basis.

        Returns
        -------
        coefficients : (k,) or (k, m) array
        """
        return self._apply(functions, "functions", transpose=True)

    def reconstruct(self, coefficients: ArrayLike) -> Array:
        """The functions on the nodes that (k,) or (k, m) coefficients stand for.

        Returns
        -------
        functions : (n,) or (n, m) array
        """
        return self._apply(coefficients, "coefficients", transpose=False)

    def _apply(self, given: ArrayLike, name: str, transpose: bool) -> Array:
        """Multiply by the vectors or their transpose, with gradients if `given` needs them."""
        check_no_gradient(self.vectors, "vectors")
        if not needs_gradient(given):
            return self._multiply(given, name, transpose)
        from .regions.gradients import linear_map

        return linear_map(
            lambda values: self._multiply(values, name, transpose),
            lambda gradient: self._multiply(gradient, name, not transpose),
            given,
        )

    def _multiply(self, given: ArrayLike, name: str, transpose: bool) -> Array:
        with get_memory_backend(self.vectors) as backend:
            vectors, array = backend.asarray(self.vectors, "vectors"), backend.asarray(given, name)
            matrix = vectors.T if transpose else vectors
            if array.ndim not in (1, 2) or len(array) != matrix.shape[1]:
                raise ValueError(
                    f"{name} must have {matrix.shape[1]} rows, not shape {array.shape}"
                )
            return asarray_like(matrix @ array, given)


def _check_constant(graph: object) -> None:
    check_no_gradient(graph.boundary_length if isinstance(graph, RegionGraph) else graph, "graph")


def normalized_laplacian(graph: Graph) -> csr_array:
    """`I − D^-½ A D^-½`, for a `RegionGraph` or a symmetric adjacency matrix.

    A region graph's weights are its boundary lengths. An isolated node has a row of zeros, so that
    the eigenvalue 0 comes once for each connected component.

    Returns
    -------
    (n, n) scipy.sparse.csr_array
        Or CuPy's `csr_matrix`, for a graph on a GPU.

    Raises
    ------
    ValueError
        If a matrix is not square and symmetric, or has a weight that is negative or not finite.

    References
    ----------
    Shi and Malik, "Normalized cuts and image segmentation", IEEE TPAMI 22, 2000.

    Examples
    --------
    >>> import smalti
    >>> smalti.normalized_laplacian(smalti.region_graph([[0, 1]])).toarray()
    array([[ 1., -1.],
           [-1.,  1.]])
    """
    _check_constant(graph)
    with get_memory_backend(array_of(graph)) as backend:
        return backend.laplacian(graph)


_OneGraph = RegionGraph | SparseMatrix | np.ndarray | SupportsDLPack


@overload
def laplacian_basis(graph: _OneGraph, k: int = 32, *, workers: int | None = None) -> Basis: ...
@overload
def laplacian_basis(
    graph: Sequence[_OneGraph], k: int = 32, *, workers: int | None = None
) -> list[Basis]: ...
@overload
def laplacian_basis(
    graph: Sequence[Sequence[float]], k: int = 32, *, workers: int | None = None
) -> Basis: ...
def laplacian_basis(
    graph: Graph | Sequence[Graph], k: int = 32, *, workers: int | None = None
) -> Basis | list[Basis]:
    """The `k` lowest eigenpairs of a graph's `normalized_laplacian`, with residuals checked.

    Parameters
    ----------
    graph : RegionGraph, adjacency matrix, or a list of them
        A matrix is dense or sparse, symmetric, and has no negative weight. Graphs on a GPU are
        solved there, a whole list at once.
    k : int
        At most the number of nodes.
    workers : int, optional
        Threads, which share out the graphs of a list, or the rows of a large 3-D graph.

    Returns
    -------
    Basis, or a list of them

    Raises
    ------
    ValueError
        If a matrix is not square and symmetric, or has a weight that is negative or not finite.
        Also if `k` exceeds the number of nodes.
    numpy.linalg.LinAlgError
        If an eigenpair's residual is too large.

    See Also
    --------
    normalized_laplacian : The matrix itself.

    Examples
    --------
    >>> import smalti
    >>> smalti.laplacian_basis(smalti.region_graph([[0, 1, 2]]), k=3).values.round(6)
    array([0., 1., 2.])
    """
    k = check_int(k, "k", 1)
    is_list = isinstance(graph, list | tuple) and all(
        isinstance(one, RegionGraph) or on_gpu(array_of(one)) or np.ndim(one) == 2 for one in graph
    )
    graphs = cast(Sequence[Graph], graph if is_list else [graph])
    if not graphs:
        return []
    kinds = [array_of(one) for one in graphs]
    for one in graphs:
        _check_constant(one)
    if len(devices := sorted(set(map(device_of, kinds)))) > 1:
        raise ValueError(f"the graphs must be on one device, not on {' and '.join(devices)}")
    with get_memory_backend(kinds[0], workers) as backend:
        found = zip(backend.eigenpairs(graphs, k), kinds, strict=True)
        bases = [Basis(*(asarray_like(array, kind) for array in pairs)) for pairs, kind in found]
    return bases if is_list else bases[0]
