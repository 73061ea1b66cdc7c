"""The forms in which a caller may pass a graph."""

import sys
from typing import Any, Protocol, TypeAlias, TypeGuard

from ...core.typing import Array, ArrayLike
from ..graph import RegionGraph


class SparseMatrix(Protocol):
    """A sparse matrix, SciPy's or CuPy's."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def data(self) -> Array: ...

    def tocoo(self) -> Any: ...


Graph: TypeAlias = RegionGraph | SparseMatrix | ArrayLike


def is_device_sparse(graph: object) -> TypeGuard[SparseMatrix]:
    """Whether `graph` is one of CuPy's sparse matrices."""
    sparse = sys.modules.get("cupyx.scipy.sparse")
    return sparse is not None and sparse.issparse(graph)


def array_of(graph: object) -> object:
    """An array that lies where the graph does, and is of the kind that its results should be."""
    if isinstance(graph, RegionGraph):
        return graph.edges
    return graph.data if is_device_sparse(graph) else graph
