"""Exact agglomerative clustering of any graph."""

import sys
from typing import Literal, NamedTuple, cast

import numpy as np

from ..core.arrays import on_gpu
from ..core.checks import MAX_PIXELS, check_choice, check_int
from ..core.devices import asarray_like, asnumpy
from ..core.typing import Array, ArrayLike
from ..kernels.linkage.edges import Dendrogram
from ..kernels.linkage.single import single_linkage
from ..kernels.linkage.ward import ward_linkage
from .backends import get_memory_backend
from .backends.base import Backend
from .graph import RegionGraph, squared_distances
from .hierarchy import Hierarchy
from .inputs.graphs import Graph, SparseMatrix, array_of, is_device_sparse

LinkageName = Literal["single", "complete", "average", "ward"]


class _Topology(NamedTuple):
    nodes: int
    ends: Array  # (edges, 2)
    weights: ArrayLike | None  # those that the graph brings


def _check_graph(backend: Backend, graph: Graph, n_nodes: int | None) -> _Topology:
    sparse, weights = sys.modules.get("scipy.sparse"), None
    if isinstance(graph, RegionGraph):
        nodes = graph.n_regions
        ends = backend.asarray(graph.global_edges, "graph")
        weights = graph.boundary_mean
    elif is_device_sparse(graph) or (sparse and sparse.issparse(graph)):
        listed = cast(SparseMatrix, graph).tocoo()
        if listed.shape != (listed.shape[0],) * 2:
            raise ValueError(f"graph must be a square matrix, not of shape {listed.shape}")
        nodes = listed.shape[0]
        ends = backend.xp.stack([listed.row, listed.col], axis=1)
        weights = listed.data
    else:
        nodes, ends = None, backend.asarray(cast(ArrayLike, array_of(graph)), "graph")
        ends = ends if ends.size else backend.xp.empty((0, 2), int)
    if ends.shape[1:] != (2,) or ends.dtype.kind not in "iu":
        raise ValueError(
            "graph must be a RegionGraph, a SciPy sparse matrix, or (E, 2) integer edges, "
            f"not {ends.dtype} of shape {ends.shape}"
        )
    least, most = (int(ends.min()), int(ends.max())) if ends.size else (0, -1)
    if nodes is None and n_nodes is None and most >= max(4 * ends.size, 2**20):
        raise ValueError(
            f"graph has a node {most} but few edges; renumber its nodes, or pass n_nodes"
        )
    if n_nodes is not None and nodes not in (None, n_nodes):
        raise ValueError(f"n_nodes is {n_nodes}, but graph has {nodes}; omit it")
    nodes = check_int(nodes or n_nodes or most + 1, "the number of nodes", 1, MAX_PIXELS)
    if least < 0 or most >= nodes:
        raise ValueError(f"graph's edges must join nodes from 0 to {nodes - 1}")
    if 2 * len(ends) > MAX_PIXELS:
        raise ValueError(f"graph has {len(ends):,} edges, and the limit is {MAX_PIXELS // 2:,}")
    return _Topology(nodes, ends, weights)


def _check_rows(
    backend: Backend, given: ArrayLike, name: str, count: int, per: str, axes: int = 1
) -> Array:
    rows = backend.asarray(given, name)
    if rows.shape[:1] != (count,) or rows.ndim > axes:
        raise ValueError(
            f"{name} must have one entry for each of the {count} {per}, not shape {rows.shape}"
        )
    if not backend.xp.isfinite(rows).all():
        raise ValueError(f"{name} holds NaN or infinity; replace those values")
    return rows


def _check_sizes(backend: Backend, given: ArrayLike, count: int, per: str) -> Array:
    sizes = _check_rows(backend, given, "sizes", count, per)
    if len(sizes) and not 1e-100 < float(sizes.min()) <= float(sizes.max()) < 1e100:
        raise ValueError("sizes must be positive, from 1e-100 to 1e100")
    return sizes


def _ward(
    backend: Backend,
    graph: Graph,
    topology: _Topology,
    features: ArrayLike | None,
    sizes: ArrayLike | None,
) -> Dendrogram:
    if isinstance(graph, RegionGraph):
        sizes = graph.area if sizes is None else sizes
        features = graph.mean if features is None and graph.mean.shape[1] else features
    if features is None:
        raise ValueError(
            'linkage="ward" needs the nodes\' features as weights, or a graph with means'
        )
    nodes = topology.nodes
    points = _check_rows(
        backend, features, "weights", nodes, "nodes, as Ward's features", 2
    ).reshape(nodes, -1)
    if points.size and max(-float(points.min()), float(points.max())) > 1e100:
        raise ValueError("weights has features beyond ±1e100, whose squares overflow; rescale them")
    counts = np.ones(nodes) if sizes is None else _check_sizes(backend, sizes, nodes, "nodes")
    return ward_linkage(asnumpy(topology.ends), asnumpy(points), asnumpy(counts))


def _by_edges(
    backend: Backend,
    graph: Graph,
    topology: _Topology,
    linkage: LinkageName,
    weights: ArrayLike | None,
    sizes: ArrayLike | None,
) -> Dendrogram:
    nodes, ends, own = topology
    weights = own if weights is None else weights
    if isinstance(graph, RegionGraph):
        if weights is None and graph.mean.shape[1]:
            means = backend.asarray(graph.mean, "graph")
            weights = backend.xp.sqrt(squared_distances(means, ends))
        sizes = graph.boundary_length if sizes is None and linkage == "average" else sizes
    if weights is None:
        raise ValueError("weights is missing; give one for each edge")
    if sizes is not None and linkage != "average":
        raise ValueError(f"sizes has no effect on {linkage} linkage; omit it")
    values = _check_rows(backend, weights, "weights", len(ends), "edges")
    if linkage == "single":
        return single_linkage(nodes, asnumpy(ends), asnumpy(values))
    counts = 1.0 if sizes is None else _check_sizes(backend, sizes, len(ends), "edges")
    return Dendrogram(
        *backend.reducible_linkage(nodes, ends, values, counts, linkage == "complete")
    )


def agglomerate(
    graph: Graph,
    weights: ArrayLike | None = None,
    *,
    linkage: LinkageName = "average",
    sizes: ArrayLike | None = None,
    n_nodes: int | None = None,
) -> Hierarchy:
    """The greedy dendrogram of a graph: always merge the two nearest clusters that share an edge.

    Parameters
    ----------
    graph : RegionGraph, sparse matrix, or (E, 2) integer edges
        A matrix has an edge for each stored entry, zeros too. It may be on a GPU.
    weights : (E,) array, optional
        Each edge's dissimilarity: by default a matrix's entries, or a `RegionGraph`'s
        `boundary_mean`, or else the distance between its means. For "ward", the nodes' features as
        (n,) or (n, features); by default a `RegionGraph`'s means.
    linkage : {"single", "complete", "average", "ward"}
        The distance between two clusters: the least, the greatest or the mean weight of the edges
        between them; or the squared error that their merge adds.
    sizes : array, optional
        For "average", what each edge counts for: by default `boundary_length`, or 1. For "ward",
        each node's size: by default `area`, or 1.
    n_nodes : int, optional
        For an array of edges; by default one more than the greatest.

    Returns
    -------
    Hierarchy
        Its superpixels are the nodes, so `cut` gives each node's cluster. Its heights, and the
        `scale` of a cut, are in the units of the linkage, so a cut needs
        `scale` or `n_regions`.

    Examples
    --------
    >>> import smalti
    >>> tree = smalti.agglomerate([(0, 1), (1, 2), (0, 2), (2, 3)], [1, 2, 4, 9])
    >>> tree.heights.tolist(), tree.cut(scale=5).tolist()
    ([1.0, 3.0, 9.0], [0, 0, 0, 1])
    """
    check_choice(linkage, "linkage", ("single", "complete", "average", "ward"))
    with get_memory_backend(home := array_of(graph)) as backend:
        topology = _check_graph(backend, graph, n_nodes)
        if linkage == "ward":
            found = _ward(backend, graph, topology, weights, sizes)
        else:
            found = _by_edges(backend, graph, topology, linkage, weights, sizes)
        nodes = backend.xp.arange(topology.nodes, dtype=np.int32)
        return Hierarchy(asarray_like(nodes, home) if on_gpu(home) else nodes, len(nodes), *found)
