"""The lowest eigenpairs of one large normalized Laplacian, in memory linear in its nodes.

The factors of a planar graph stay sparse, but those of a 3-D mesh fill in. There, subspace
iteration with a Chebyshev filter takes the place of shift-invert Lanczos. It needs only products
with the matrix, and its block finds every copy of a repeated eigenvalue. A block that ends inside
a cluster of eigenvalues is widened. Where the eigenvalues are too small for a polynomial to part
them, LOBPCG takes over the block.

References
----------
Zhou, Saad, Tiago and Chelikowsky, "Self-consistent-field calculations using Chebyshev-filtered
    subspace iteration", Journal of Computational Physics 219, 2006.
"""

import math

import numpy as np
import scipy.linalg
from scipy.sparse import csr_array, eye_array
from scipy.sparse.csgraph import connected_components, dijkstra, reverse_cuthill_mckee

from ...kernels.runtime.jit import aligned_zeros
from ...kernels.spectral.chebyshev import PANEL, CompressedRows, chebyshev_step
from .batched import block_size
from .eigenpairs import Eigenpairs
from .factorization import find_hubs
from .lobpcg import lobpcg

MIN_NODES, MIN_NODES_PER_VECTOR = 2500, 10
MIN_SEPARATOR = 150
MAX_PLANAR_SEPARATOR = 4  # times the root of the nodes; a planar mesh has about half of that
# For each node. A planar graph has under 3 edges, and a bipartite one under 2; corners add a few.
MAX_PLANAR_EDGES, MAX_PLANAR_BIPARTITE_EDGES = 4.5, 2.5
MAX_FILTER_STEPS = 1500  # as costly as a whole run of LOBPCG
TOLERANCE = 1e-9  # of the largest diagonal entry, which heavy loops make small
MIN_TOLERANCE = 1e-15
# In a cluster, Ritz values cannot see a residual below the square root of the rounding error.
LOBPCG_TOLERANCE_RATIO = 30
MAX_LOG_GAIN = math.acosh(1e7)  # of one filter; Cholesky squares the condition number
MAX_EIGENVALUE = 2.0
CLUSTER_RATIO = 1.1  # a filter hardly parts eigenvalues that are closer than this
MAX_WIDENING = 2
MAX_MEAN_SPAN = 0.1  # of an edge, as a fraction of the nodes; in a random order it is a third


def _block_width(k: int) -> int:
    """The `block_size`, rounded up to whole panels."""
    return -(-block_size(k) // PANEL) * PANEL


def _contract(graph: csr_array, rng: np.random.Generator) -> csr_array:
    """A minor of a graph with a loop at each node: every node joins its neighbor of least degree.

    So no node of high degree takes in all the others.
    """
    size, starts = graph.shape[0], graph.indptr
    degrees = np.diff(starts)
    rows = np.arange(size).repeat(degrees)
    by_degree = np.argsort(degrees + rng.random(size))
    ranks = np.empty(size, int)
    ranks[by_degree] = np.arange(size)
    choices = np.where(graph.indices == rows, size, ranks[graph.indices])
    chosen = np.minimum.reduceat(choices, starts[:-1])
    nodes = np.flatnonzero(chosen < size)  # the others have no neighbor, and are dropped
    joins = csr_array((np.ones(len(nodes)), (nodes, by_degree[chosen[nodes]])), graph.shape)
    _, components = connected_components(joins, directed=False)
    _, groups = np.unique(components[nodes], return_inverse=True)
    shape = size, groups.max(initial=-1) + 1
    members = csr_array((np.ones(len(nodes), bool), (nodes, groups)), shape)
    return csr_array(members.T @ (graph @ members))


def _has_dense_minor(matrix: csr_array) -> bool:
    """Whether a matrix's graph, or a contraction of it, is far from planar.

    A planar graph stays planar as it contracts. Any other gains edges for each node that is left.
    """
    graph = matrix.astype(bool) + eye_array(matrix.shape[0], dtype=bool, format="csr")
    smallest, rng = math.sqrt(graph.shape[0]), np.random.default_rng(0)
    while (size := graph.shape[0]) > smallest:
        if (graph.nnz - size) / 2 >= MAX_PLANAR_EDGES * size:
            return True
        graph = _contract(graph, rng)
    return False


def fills_in(laplacian: csr_array, k: int) -> bool:
    """Whether a connected graph is large, wide and far from planar, so that its factors are dense.

    Each level of a breadth-first search is a separator, and the edges between levels are bipartite.
    Hubs are left out, since each adds only one row to the factors.
    """
    size = laplacian.shape[0]
    if size < max(MIN_NODES, MIN_NODES_PER_VECTOR * _block_width(k)):
        return False
    levels = dijkstra(abs(laplacian), indices=0, unweighted=True).astype(np.int32)
    separator = np.bincount(levels).max()
    if separator < MIN_SEPARATOR:
        return False
    if (is_hub := find_hubs(laplacian)).any():
        return _has_dense_minor(laplacian[~is_hub][:, ~is_hub])
    between = np.count_nonzero(levels.repeat(np.diff(laplacian.indptr)) < levels[laplacian.indices])
    edges = (laplacian.nnz - size) / 2
    if edges >= MAX_PLANAR_EDGES * size or between >= MAX_PLANAR_BIPARTITE_EDGES * size:
        return True
    return separator > MAX_PLANAR_SEPARATOR * math.sqrt(size) and _has_dense_minor(laplacian)


def _chebyshev_filter(
    matrix: CompressedRows, vectors: np.ndarray, cutoff: float, degree: int, workers: int
) -> None:
    """Apply, in place, the Chebyshev polynomial that stays within ±1 above `cutoff`."""
    middle, radius = (MAX_EIGENVALUE + cutoff) / 2, (MAX_EIGENVALUE - cutoff) / 2
    current, previous = aligned_zeros(2 * len(vectors) * PANEL, float).reshape(2, -1, PANEL)
    for first in range(0, vectors.shape[1], PANEL):  # a panel stays in the cache for all its steps
        current[:], previous[:] = vectors[:, first : first + PANEL], 0
        for step in range(degree):
            chebyshev_step(matrix, current, previous, (2 if step else 1) / radius, middle, workers)
            current, previous = previous, current
        vectors[:, first : first + PANEL] = current


def _rayleigh_ritz(
    laplacian: csr_array, vectors: np.ndarray, k: int
) -> tuple[np.ndarray, np.ndarray, float]:
    """The Ritz values and vectors of a block, and the largest residual of the first `k`."""
    gram = vectors.T @ vectors
    # One shifted Cholesky QR leaves the block conditioned well enough for the generalized problem.
    lower = np.linalg.cholesky(gram + np.diag(1e-13 * len(gram) * gram.diagonal()))
    vectors = np.matmul(vectors, scipy.linalg.lapack.dtrtri(lower, lower=1)[0].T, out=vectors)
    products = laplacian @ vectors
    values, rotation = scipy.linalg.eigh(vectors.T @ products, vectors.T @ vectors)
    products = products @ rotation[:, :k]
    vectors = np.matmul(vectors, rotation, out=vectors)
    products -= vectors[:, :k] * values[:k]
    return values, vectors, math.sqrt(np.einsum("ij,ij->j", products, products).max())


def _iterate(laplacian: csr_array, roots: np.ndarray, k: int, workers: int) -> Eigenpairs:
    size = laplacian.shape[0]
    matrix = CompressedRows(laplacian.indptr, laplacian.indices, laplacian.data)
    tolerance = max(TOLERANCE * laplacian.diagonal().max(), MIN_TOLERANCE)
    rng = np.random.default_rng(0)
    vectors = rng.random((size, _block_width(k)))
    vectors -= 0.5
    steps_left, cutoff, degree = MAX_FILTER_STEPS, 0.1, 16
    while True:
        _chebyshev_filter(matrix, vectors, cutoff, degree, workers)
        steps_left -= degree + PANEL  # a projection costs about as much as that many steps
        values, vectors, residual = _rayleigh_ritz(laplacian, vectors, k)
        if residual <= tolerance:
            return values[:k], vectors[:, :k]
        # Above the k-th value by a margin, in case that value is repeated beyond the block.
        cutoff = min(max(values[-1], CLUSTER_RATIO * values[k - 1], 1e-9), 0.95 * MAX_EIGENVALUE)
        fastest, slowest = (
            math.acosh(1 + 2 * max(cutoff - value, 1e-12) / (MAX_EIGENVALUE - cutoff))
            for value in (0, values[k - 1])
        )
        needed = math.log(4 * residual / tolerance) / slowest
        if needed > steps_left:
            return lobpcg(
                laplacian, roots, (values, vectors), k, LOBPCG_TOLERANCE_RATIO * tolerance
            )
        degree = math.ceil(min(MAX_LOG_GAIN / fastest, needed))
        ends_in_cluster = values[-1] < CLUSTER_RATIO * values[k - 1]
        if ends_in_cluster and degree < needed and len(values) < MAX_WIDENING * _block_width(k):
            vectors = np.hstack([vectors, rng.random((size, PANEL)) - 0.5])


def iterative_eigenpairs(
    laplacian: csr_array, roots: np.ndarray, k: int, workers: int
) -> Eigenpairs:
    """The `k` lowest eigenpairs. `roots` holds the square roots of the degrees.

    Nodes in no spatial order are renumbered, so that a product finds its rows in the cache.
    """
    size = laplacian.shape[0]
    mean_span = abs(np.arange(size).repeat(np.diff(laplacian.indptr)) - laplacian.indices).mean()
    if mean_span <= MAX_MEAN_SPAN * size:
        return _iterate(laplacian, roots, k, workers)
    order = reverse_cuthill_mckee(laplacian, symmetric_mode=True)
    values, vectors = _iterate(laplacian[order][:, order], roots[order], k, workers)
    return values, vectors[order.argsort()]
