"""Shi and Malik's normalized cuts: a graph is split in two, again and again."""

import heapq
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from ...core.arrays import on_gpu
from ...core.checks import check_int
from ...core.devices import asarray_like
from ...core.typing import Array, ArrayLike
from ..backends import get_memory_backend
from ..backends.base import Backend
from ..disjoint_set import component_labels
from ..graph import RegionGraph
from ..inputs.graphs import Graph, array_of
from ..numbering import check_start_label, numbered_from, without_nodes
from ..spectral.direct import dense_limit
from ..spectral.eigenpairs import Matrix
from .topology import Topology, check_graph, check_rows, empty_nodes

# The default affinity's constants were chosen on the training photographs of BSDS500.
_FALLOFF = 0.12  # the share of the mean distance over which it falls by a factor of e
_LEAST_DEFAULT = 1e-6  # so that the shortest of several strong boundaries is the cheapest
_RIDGE = 0.02  # a share of the total variance, which keeps noise from being magnified
_LEAST_SHARE = 1e-12  # of the greatest affinity. An edge of 0 still makes its ends neighbors


class _Part(NamedTuple):
    """A connected subgraph."""

    nodes: np.ndarray  # their rising numbers in the whole graph
    ends: np.ndarray  # (edges, 2) places in `nodes`
    weights: np.ndarray

    def degrees(self) -> np.ndarray:
        return np.bincount(self.ends.ravel(), self.weights.repeat(2), len(self.nodes))

    def adjacency(self) -> Matrix:
        """Dense where the eigensolver would make it so."""
        count, weights = len(self.nodes), self.weights.repeat(2)
        rows, columns = self.ends.ravel(), self.ends[:, ::-1].ravel()
        if count < dense_limit(2):
            return np.bincount(rows * count + columns, weights, count**2).reshape(count, count)
        return csr_array((weights, (rows, columns)), shape=(count, count))

    def subgraph(self, is_kept: np.ndarray) -> "_Part":
        is_inner = is_kept[self.ends[:, 0]] & is_kept[self.ends[:, 1]]
        places = is_kept.cumsum() - 1
        return _Part(self.nodes[is_kept], places[self.ends[is_inner]], self.weights[is_inner])


def _best_threshold(part: _Part, vectors: np.ndarray) -> tuple[float, np.ndarray]:
    """The least Ncut among all thresholds on the second eigenvector, and the nodes below it."""
    degrees, count = part.degrees(), len(part.nodes)
    roots = np.sqrt(degrees)
    # Two eigenvalues near 0 may come with any mixture of their vectors. The first's is known.
    first, second = roots @ vectors
    order = np.argsort(vectors @ [-second, first] / roots, kind="stable")
    ranks = np.empty(count, np.intp)
    ranks[order] = np.arange(count)
    one, other = ranks[part.ends].T
    opened = np.bincount(np.minimum(one, other), part.weights, count)
    closed = np.bincount(np.maximum(one, other), part.weights, count)
    cuts = (opened - closed).cumsum()[:-1]
    below, above = degrees[order].cumsum()[:-1], degrees[order[::-1]].cumsum()[-2::-1]
    costs = cuts / below + cuts / above
    return float(costs.min()), ranks <= costs.argmin()


def _heaviest_piece(part: _Part, is_member: np.ndarray) -> np.ndarray:
    """Of some nodes, the connected piece with the greatest sum of degrees."""
    is_inner = is_member[part.ends[:, 0]] & is_member[part.ends[:, 1]]
    pieces = component_labels(len(part.nodes), part.ends[is_inner])
    return np.asarray(pieces == np.bincount(pieces, part.degrees() * is_member).argmax())


def _split(part: _Part, is_below: np.ndarray) -> list[_Part]:
    """Two connected halves. A side's lesser pieces go over to the other side."""
    is_above = _heaviest_piece(part, ~_heaviest_piece(part, is_below))
    return [part.subgraph(~is_above), part.subgraph(is_above)]


def _cut_recursively(backend: Backend, whole: _Part, pieces: np.ndarray, cuts: int) -> np.ndarray:
    """Make so many cuts in the connected `pieces`, always the one with the least Ncut."""
    _, firsts, sizes = np.unique(pieces, return_index=True, return_counts=True)
    leaders = firsts[pieces]  # the first node of each node's cluster
    divisible = np.flatnonzero(sizes > 1)
    parts: Sequence[_Part] = [whole.subgraph(pieces == piece) for piece in divisible if cuts]
    waiting: list[tuple[float, int, _Part, np.ndarray]] = []
    for _ in range(cuts):
        parts = [part for part in parts if len(part.nodes) > 1]
        solved = backend.eigenpairs([part.adjacency() for part in parts], 2)
        for part, (_, vectors) in zip(parts, solved, strict=True):
            cost, is_below = _best_threshold(part, vectors)
            heapq.heappush(waiting, (cost, int(part.nodes[0]), part, is_below))
        parts = _split(*heapq.heappop(waiting)[2:])
        for part in parts:
            leaders[part.nodes] = part.nodes[0]
    return np.unique(leaders, return_inverse=True)[1].astype(np.int32)


def _mahalanobis_lengths(rows: np.ndarray) -> np.ndarray:
    """Each row's length under their own covariance, so that related bands count only once."""
    rows = rows[:, rows.any(axis=0)]
    if not rows.size:
        return np.zeros(len(rows))
    rows = rows / abs(rows).max(axis=0)  # squares then neither overflow nor vanish
    rows /= np.linalg.norm(rows, axis=0)
    bands = rows.shape[1]
    factor = np.linalg.cholesky(rows.T @ rows + _RIDGE * bands * np.eye(bands))
    return np.asarray(np.linalg.norm(rows @ np.linalg.inv(factor).T, axis=1))


def _affinities_of_means(backend: Backend, graph: RegionGraph, ends: np.ndarray) -> np.ndarray:
    means = backend.asarray(graph.mean, "graph.mean").astype(float)
    if not means.shape[1]:
        raise ValueError("graph has no means; give region_graph the image, or pass affinities")
    one, other = means[ends.T]
    if not (np.isfinite(one).all() and np.isfinite(other).all()):
        raise ValueError("graph.mean holds NaN or infinity; mask those pixels, or pass affinities")
    distances = _mahalanobis_lengths(one / 2 - other / 2)
    unit = _FALLOFF * distances.mean() if distances.any() else 1.0
    lengths = backend.asarray(graph.boundary_length, "graph.boundary_length")
    return np.asarray(lengths * (np.exp(-distances / unit) + _LEAST_DEFAULT))


def _weighted_graph(
    backend: Backend, graph: Graph, topology: Topology, affinities: ArrayLike | None
) -> _Part:
    """The whole graph without its loops, with weights up to 1."""
    ends = topology.ends.astype(np.intp)
    if affinities is None and isinstance(graph, RegionGraph):
        affinities = _affinities_of_means(backend, graph, ends)
    elif affinities is None and (affinities := topology.weights) is None:
        raise ValueError("affinities is missing; give one for each edge, high for alike nodes")
    weights = check_rows(backend, affinities, "affinities", len(ends), "edges").astype(float)
    if weights.min(initial=0) < 0:
        raise ValueError("affinities must not be negative; for signed costs, use multicut")
    is_edge = ends[:, 0] != ends[:, 1]
    weights = weights[is_edge]
    weights = np.maximum(weights / (weights.max(initial=0) or 1), _LEAST_SHARE)
    return _Part(np.arange(topology.nodes), ends[is_edge], weights)


def _count_cuts(n_regions: int, components: int, nodes: int) -> int:
    if n_regions < components:
        raise ValueError(
            f"n_regions is {n_regions}, but graph has {components} separate components; "
            f"ask for at least {components}"
        )
    if n_regions > nodes:
        raise ValueError(f"n_regions is {n_regions}, but graph has {nodes} nodes; ask for fewer")
    return n_regions - components


def normalized_cut(
    graph: Graph,
    n_regions: int = 8,
    *,
    affinities: ArrayLike | None = None,
    n_nodes: int | None = None,
    start_label: int = 0,
) -> Array:
    """Divide a graph's nodes into connected clusters, by Shi and Malik's recursive two-way cuts.

    A cut of a cluster into A and B costs ``cut(A, B) / assoc(A) + cut(A, B) / assoc(B)``: the
    affinity between the halves, as a share of each half's total. Each cluster's cheapest cut is
    sought along the second eigenvector of its normalized Laplacian, and the cheapest of all is
    made, until there are `n_regions`. It runs on the CPU, and is the same on every call.

    Parameters
    ----------
    graph : RegionGraph, sparse matrix, or (E, 2) integer edges
        A matrix has an edge for each stored entry, in the order of `tocoo`. The affinities of
        repeated edges add up, and loops count for nothing.
    n_regions : int
        The exact number of clusters.
    affinities : (E,) array, optional
        How alike each edge's ends are, from 0 up. By default a matrix's entries. For a
        `RegionGraph` it is the boundary's length, times a factor that falls exponentially with the
        distance between the two means. That distance is measured against the differences across
        all the graph's edges, so the bands' units do not matter.
    n_nodes : int, optional
        For an array of edges; by default one more than the greatest.
    start_label : {0, 1}
        The first cluster's label.

    Returns
    -------
    labels : (n,) int32 array
        Each node's cluster, numbered in the order of their first nodes. A region with no pixel is
        in none, and has ``start_label - 1``.

    Raises
    ------
    ValueError
        If the graph has fewer nodes than `n_regions`, or more connected components.
    TypeError
        If the graph is on a GPU.

    References
    ----------
    Shi and Malik, "Normalized cuts and image segmentation", IEEE TPAMI 22, 2000.

    Examples
    --------
    >>> import smalti
    >>> graph = smalti.region_graph([[0, 1, 2, 3, 4]], [[10, 12, 11, 50, 52]])
    >>> smalti.normalized_cut(graph, n_regions=2).tolist()
    [0, 0, 0, 1, 1]
    """
    n_regions, start_label = check_int(n_regions, "n_regions", 1), check_start_label(start_label)
    home = array_of(graph)
    if on_gpu(home):
        raise TypeError("graph is on a GPU, but normalized_cut needs a CPU; copy it to the host")
    if isinstance(graph, RegionGraph) and graph.node_offsets is not None:
        raise ValueError("graph is that of a batch; cut each image's, from Batch.graph_of")
    with get_memory_backend(home, 1) as backend:
        topology = check_graph(backend, graph, n_nodes)
        whole = _weighted_graph(backend, graph, topology, affinities)
        is_empty = empty_nodes(graph, topology)
        pieces, empty = component_labels(topology.nodes, whole.ends), int(is_empty.sum())
        cuts = _count_cuts(n_regions, int(pieces.max()) + 1 - empty, topology.nodes - empty)
        labels = without_nodes(_cut_recursively(backend, whole, pieces, cuts), is_empty)
    return asarray_like(numbered_from(labels, start_label), home)
