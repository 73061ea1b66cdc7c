"""Laplacians and their lowest eigenpairs, on a CPU."""

from typing import Any

import numpy as np
import scipy.sparse
from scipy.sparse.csgraph import connected_components

from ....core.arrays import check_array
from ...graph import RegionGraph
from ...inputs.graphs import Graph
from ...spectral.block_diagonal import degree_scales, scale_weights
from ...spectral.direct import dense_limit, direct_eigenpairs
from ...spectral.eigenpairs import Eigenpairs, Matrix, check_eigenpairs
from ...spectral.factorization import diagonal_matrix
from ...spectral.subspace import fills_in, iterative_eigenpairs


def _adjacency(graph: Graph, dense_below: int) -> Matrix:
    """The checked adjacency matrix, as a float64 copy.

    It is dense for a small graph, where sparse arrays cost more than the solve.
    """
    is_symmetric = isinstance(graph, RegionGraph)
    if isinstance(graph, RegionGraph) and graph.n_regions < dense_below:
        one, other = np.asarray(graph.global_edges).T
        lengths = check_array(graph.boundary_length, "boundary_length")
        graph = np.zeros((graph.n_regions,) * 2)
        graph[one, other] = graph[other, one] = lengths
    elif isinstance(graph, RegionGraph):
        graph = graph.to_scipy()
    given: Any = graph if scipy.sparse.issparse(graph) else check_array(graph, "graph")
    if given.ndim != 2 or given.shape[0] != given.shape[1] or given.dtype.kind == "c":
        raise ValueError(
            f"graph must be a RegionGraph or a square real matrix, not shape {given.shape}"
        )
    if given.shape[0] < dense_below:
        matrix = weights = (given.toarray() if scipy.sparse.issparse(given) else given).astype(
            float
        )
    else:
        matrix = scipy.sparse.csr_array(given.astype(float))
        weights = matrix.data
    largest = weights.max(initial=0)
    if not (weights.min(initial=0) >= 0 and largest < np.inf):
        raise ValueError("graph must have finite weights that are not negative")
    if largest and not is_symmetric and (asymmetry := (matrix - matrix.T).max()):
        if asymmetry > 1e-6 * largest:
            raise ValueError("graph must be symmetric; pass graph + graph.T")
        least = (
            matrix.minimum(matrix.T)
            if scipy.sparse.issparse(matrix)
            else np.minimum(matrix, matrix.T)
        )
        matrix = least + abs(matrix - matrix.T) / 2  # their sum can overflow
    return matrix


def _laplacian(adjacency: Matrix) -> tuple[Matrix, np.ndarray]:
    """The normalized Laplacian, and D^-½."""
    scales = degree_scales(lambda factor: adjacency @ np.full(adjacency.shape[0], factor))
    diagonal = 1.0 * (scales > 0)
    if isinstance(adjacency, np.ndarray):
        adjacency *= -scales
        adjacency *= scales[:, None]
        adjacency.flat[:: len(scales) + 1] += diagonal
        return adjacency, scales
    ends = scales.repeat(np.diff(adjacency.indptr)), scales[adjacency.indices]
    adjacency.data = scale_weights(adjacency.data, *ends)
    return diagonal_matrix(diagonal) - adjacency, scales


def _connected_pairs(
    laplacian: scipy.sparse.csr_array, scales: np.ndarray, k: int, workers: int
) -> Eigenpairs:
    """A connected graph's lowest eigenpairs, by the solver that suits it."""
    if fills_in(laplacian, k):
        return check_eigenpairs(laplacian, *iterative_eigenpairs(laplacian, 1 / scales, k, workers))
    return direct_eigenpairs(laplacian, k)


def _pairs_by_component(laplacian: Matrix, scales: np.ndarray, k: int, workers: int) -> Eigenpairs:
    """A graph's lowest eigenpairs, from those of its connected components."""
    if not scipy.sparse.issparse(laplacian):
        return direct_eigenpairs(laplacian, k)
    count, component_of = connected_components(laplacian, connection="strong")
    if count == 1:
        return _connected_pairs(laplacian, scales, k, workers)
    # Each component brings an eigenvalue 0, so no more than k of them matter.
    found = []
    for component in range(min(count, k)):
        nodes = np.flatnonzero(component_of == component)
        values, vectors = _connected_pairs(
            laplacian[nodes][:, nodes],
            scales[nodes],
            min(len(nodes), max(k - count + 1, 1)),
            workers,
        )
        found += [(value, nodes, vector) for value, vector in zip(values, vectors.T, strict=True)]
    found = sorted(found, key=lambda pair: pair[0])[:k]
    vectors = np.zeros((laplacian.shape[0], k))
    for column, (_, nodes, vector) in enumerate(found):
        vectors[nodes, column] = vector
    return np.array([value for value, _, _ in found]), vectors


def sparse_laplacian(graph: Graph) -> scipy.sparse.csr_array:
    """The normalized Laplacian, sparse at any size."""
    return _laplacian(_adjacency(graph, dense_below=0))[0]


def lowest_eigenpairs(graph: Graph, k: int, workers: int) -> Eigenpairs:
    """The `k` lowest eigenpairs of the normalized Laplacian."""
    laplacian, scales = _laplacian(_adjacency(graph, dense_limit(k)))
    if k > laplacian.shape[0]:
        raise ValueError(f"k is {k}, but the graph has only {laplacian.shape[0]} nodes; lower k")
    return _pairs_by_component(laplacian, scales, k, workers)
