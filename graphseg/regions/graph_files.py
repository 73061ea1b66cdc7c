"""Region graphs on disk."""

from os import PathLike

from ...files.write.encoding import encode_arrays
from ...files.write.saving import read_arrays
from ..graph import GRAPH_ARRAYS, RegionGraph

_FORMAT = "graph", 1


def read_graph(path: str | PathLike[str]) -> RegionGraph:
    """Load a `.graph.npz` file that `process_collection` or a command wrote.

    Returns
    -------
    RegionGraph
        The saved graph, in NumPy arrays.

    Raises
    ------
    OSError
        If the file cannot be opened.
    ValueError
        If it is not one of smalti's graph files, or is damaged.

    Examples
    --------
    >>> import skimage.data, smalti
    >>> _ = smalti.process_collection([skimage.data.coffee()], "out", n_regions=5, graphs=True)
    >>> smalti.read_graph("out/000000.segments.graph.npz").n_regions
    5
    """
    arrays = read_arrays(path, *_FORMAT)
    return RegionGraph(*(arrays[key] for key in GRAPH_ARRAYS))


def encode_graph(graph: RegionGraph, stamp: str) -> bytes:
    """The bytes of a `.graph.npz` file."""
    return encode_arrays(*_FORMAT, {name: getattr(graph, name) for name in GRAPH_ARRAYS}, stamp)
