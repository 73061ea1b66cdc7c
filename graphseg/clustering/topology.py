"""Checks a caller's graph, and the values on its edges or nodes."""

import sys
from typing import NamedTuple, cast

import numpy as np

from ...core.arrays import check_array
from ...core.checks import MAX_PIXELS, check_int
from ...core.devices import asnumpy
from ...core.typing import Array, ArrayLike
from ..backends.base import Backend
from ..graph import RegionGraph
from ..inputs.graphs import Graph, SparseMatrix, array_of, is_device_sparse


class Topology(NamedTuple):
    nodes: int
    ends: Array  # (edges, 2)
    weights: ArrayLike | None  # those that the graph brings


def check_graph(backend: Backend, graph: Graph, n_nodes: int | None) -> Topology:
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
    return Topology(nodes, ends, weights)


def empty_nodes(graph: Graph, topology: Topology) -> np.ndarray:
    """On the host, which nodes have neither a pixel nor an edge: the gaps in a graph's labels."""
    if not isinstance(graph, RegionGraph):
        return np.zeros(topology.nodes, bool)
    is_empty = check_array(asnumpy(graph.area), "graph") == 0
    if is_empty.any():
        is_empty[asnumpy(topology.ends)] = False
    return is_empty


def check_rows(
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
