"""Clustering of any graph by signed costs."""

from ...core.arrays import on_gpu
from ...core.devices import asarray_like
from ...core.typing import Array, ArrayLike
from ...kernels.linkage.multicut import solve_multicut
from ..backends import get_memory_backend
from ..graph import RegionGraph
from ..inputs.graphs import Graph, array_of
from ..numbering import check_start_label, numbered_from, without_nodes
from .topology import check_graph, check_rows, empty_nodes


def multicut(
    graph: Graph,
    costs: ArrayLike | None = None,
    *,
    n_nodes: int | None = None,
    start_label: int = 0,
) -> Array:
    """Cluster a graph's nodes, seeking the least sum of the costs of the edges between clusters.

    The costs decide the number of clusters. The problem, also called correlation clustering, is
    NP-hard, so the result is a local optimum: that of greedy additive edge contraction, improved
    by moves of nodes and of groups. It runs on the CPU, and is the same on every call.

    Parameters
    ----------
    graph : RegionGraph, sparse matrix, or (E, 2) integer edges
        A matrix has an edge for each stored entry, in the order of `tocoo`. The costs of repeated
        edges add up, and loops count for nothing.
    costs : (E,) array
        A positive cost attracts, and a negative one repels. Where an edge is a boundary with
        probability p, use ``log((1 - p) / p)``. By default, a matrix's entries.
    n_nodes : int, optional
        For an array of edges; by default one more than the greatest.
    start_label : {0, 1}
        The first cluster's label.

    Returns
    -------
    labels : (n,) int32 array
        Each node's cluster, numbered in the order of their first nodes. Each is connected.
        A region with no pixel is in none, and has ``start_label - 1``.

    Raises
    ------
    ValueError
        If `graph` is not a graph, or `costs` are missing, not finite or of the wrong length.

    See Also
    --------
    agglomerate : Cluster by distances, at any scale.

    References
    ----------
    Keuper, Levinkov, Bonneel, Lavoué, Brox and Andres, "Efficient decomposition of image and mesh
    graphs by lifted multicuts", ICCV 2015.

    Examples
    --------
    >>> import smalti
    >>> smalti.multicut([(0, 1), (1, 2), (0, 2), (2, 3)], [5, 1, -3, 2]).tolist()
    [0, 0, 1, 1]
    """
    start_label = check_start_label(start_label)
    home = array_of(graph)
    if on_gpu(home):
        raise TypeError("graph is on a GPU, but multicut runs on the CPU; copy it to the host")
    with get_memory_backend(home) as backend:
        topology = check_graph(backend, graph, n_nodes)
        if costs is None and not isinstance(graph, RegionGraph):
            costs = topology.weights
        if costs is None:
            raise ValueError("costs is missing; give one for each edge, positive where it attracts")
        values = check_rows(backend, costs, "costs", len(topology.ends), "edges")
    if len(values) and max(-float(values.min()), float(values.max())) > 1e100:
        raise ValueError("costs has values beyond ±1e100, whose sums may overflow; clip them")
    labels = solve_multicut(topology.nodes, topology.ends, values)
    labels = without_nodes(labels, empty_nodes(graph, topology))
    return asarray_like(numbered_from(labels, start_label), home)
