"""Exact agglomerative clustering of any graph."""

from typing import Literal

import numpy as np

from ...core.arrays import on_gpu
from ...core.checks import check_choice
from ...core.devices import asarray_like, asnumpy
from ...core.typing import Array, ArrayLike
from ...kernels.linkage.edges import Dendrogram
from ...kernels.linkage.single import single_linkage
from ...kernels.linkage.ward import ward_linkage
from ..backends import get_memory_backend
from ..backends.base import Backend
from ..graph import RegionGraph, squared_distances
from ..hierarchy import Hierarchy
from ..inputs.graphs import Graph, array_of
from .topology import Topology, check_graph, check_rows, empty_nodes

LinkageName = Literal["single", "complete", "average", "ward"]


def _check_sizes(backend: Backend, given: ArrayLike, count: int, per: str) -> Array:
    sizes = check_rows(backend, given, "sizes", count, per)
    if len(sizes) and not 1e-100 < float(sizes.min()) <= float(sizes.max()) < 1e100:
        raise ValueError("sizes must be positive, from 1e-100 to 1e100")
    return sizes


def _fill_empty(backend: Backend, given: ArrayLike, name: str, is_empty: np.ndarray) -> Array:
    """The nodes' rows with 1 in the empty ones, which have no edge and so are never merged."""
    rows = backend.asarray(given, name)
    if rows.shape[:1] == is_empty.shape and is_empty.any():
        rows = rows.copy()
        rows[backend.xp.asarray(is_empty)] = 1
    return rows


def _ward(
    backend: Backend,
    graph: Graph,
    topology: Topology,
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
    nodes, is_empty = topology.nodes, empty_nodes(graph, topology)
    features = _fill_empty(backend, features, "weights", is_empty)
    sizes = None if sizes is None else _fill_empty(backend, sizes, "sizes", is_empty)
    points = check_rows(
        backend, features, "weights", nodes, "nodes, as Ward's features", 2
    ).reshape(nodes, -1)
    if points.size and max(-float(points.min()), float(points.max())) > 1e100:
        raise ValueError("weights has features beyond ±1e100, whose squares overflow; rescale them")
    counts = np.ones(nodes) if sizes is None else _check_sizes(backend, sizes, nodes, "nodes")
    return ward_linkage(asnumpy(topology.ends), asnumpy(points), asnumpy(counts))


def _by_edges(
    backend: Backend,
    graph: Graph,
    topology: Topology,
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
    values = check_rows(backend, weights, "weights", len(ends), "edges")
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
        `scale` or `n_regions`. The empty rows of a `RegionGraph` get -1, and are not counted.

    Raises
    ------
    ValueError
        If `graph` is not a graph, or `weights` are missing, not finite or of the wrong length.

    See Also
    --------
    hierarchy : Merge the superpixels of an image.
    multicut : Cluster by costs that attract or repel.

    Examples
    --------
    >>> import smalti
    >>> tree = smalti.agglomerate([(0, 1), (1, 2), (0, 2), (2, 3)], [1, 2, 4, 9])
    >>> tree.heights.tolist(), tree.cut(scale=5).tolist()
    ([1.0, 3.0, 9.0], [0, 0, 0, 1])
    """
    check_choice(linkage, "linkage", ("single", "complete", "average", "ward"))
    with get_memory_backend(home := array_of(graph)) as backend:
        topology = check_graph(backend, graph, n_nodes)
        if linkage == "ward":
            found = _ward(backend, graph, topology, weights, sizes)
        else:
            found = _by_edges(backend, graph, topology, linkage, weights, sizes)
        nodes = np.arange(topology.nodes, dtype=np.int32)
        nodes[empty_nodes(graph, topology)] = -1
        return Hierarchy(asarray_like(nodes, home) if on_gpu(home) else nodes, len(nodes), *found)
