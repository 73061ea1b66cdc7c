"""Laplacians and their bases, for graphs that are on a GPU."""

from collections.abc import Sequence
from typing import cast

import numpy as np

from ....core.arrays import namespace
from ....core.devices import check_device_array
from ....core.typing import ArrayLike, DeviceArray
from ...graph import RegionGraph
from ...inputs.graphs import Graph, SparseMatrix, is_device_sparse
from ...spectral.batched import batched_eigenpairs, batches_of
from ...spectral.block_diagonal import Entries, laplacians


def _size(graph: Graph) -> int:
    """The number of nodes, checked."""
    shape = (
        (graph.n_regions,) * 2
        if isinstance(graph, RegionGraph)
        else tuple(cast(SparseMatrix, graph).shape)
    )
    if len(shape) != 2 or shape[0] != shape[1] or shape[0] == 0:
        raise ValueError(f"graph must be a RegionGraph or a square real matrix, not shape {shape}")
    return shape[0]


def _entries(graph: Graph) -> Entries:
    """The adjacency matrix in coordinate form."""
    if isinstance(graph, RegionGraph):
        edges = check_device_array(graph.global_edges, "edges")
        lengths = check_device_array(graph.boundary_length, "lengths")
        twice = namespace(lengths).concatenate([lengths, lengths])
        return Entries(edges.T.ravel(), edges.T[::-1].ravel(), twice)
    if is_device_sparse(graph):
        listed = graph.tocoo()
        return Entries(listed.row, listed.col, check_device_array(listed.data, "graph"))
    dense = check_device_array(cast(ArrayLike, graph), "graph")
    rows, columns = dense.nonzero()
    return Entries(rows, columns, dense[rows, columns])


def device_laplacian(graph: Graph) -> SparseMatrix:
    """The normalized Laplacian."""
    return laplacians([_entries(graph)], np.array([_size(graph)])).matrix()


def device_eigenpairs(graphs: Sequence[Graph], k: int) -> list[tuple[DeviceArray, DeviceArray]]:
    """Each graph's `k` lowest eigenvalues and their vectors."""
    sizes, found = np.array([_size(graph) for graph in graphs]), {}
    if k > sizes.min():
        raise ValueError(f"k is {k}, but the graph has only {sizes.min()} nodes; lower k")
    for batch in batches_of(sizes, k):
        blocks = laplacians([_entries(graphs[number]) for number in batch], sizes[batch])
        values, vectors = batched_eigenpairs(blocks, k)
        for at, number in enumerate(batch.tolist()):
            found[number] = values[at], vectors[at, : int(sizes[number])]
    return [found[number] for number in range(len(graphs))]
