"""The region adjacency graph, and its exports."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from types import ModuleType
from typing import TYPE_CHECKING

import numpy as np

from ..core.arrays import check_array, check_no_gradient, is_tensor, namespace, on_gpu
from ..core.devices import asarray_like, asnumpy, device_of
from ..core.optional import import_optional
from ..core.typing import Array, ArrayLike

if TYPE_CHECKING:
    from networkx import Graph
    from scipy.sparse import csr_array
    from torch_geometric.data import Data

GRAPH_ARRAYS = "edges", "boundary_length", "area", "centroid", "mean"  # every graph has these


def _import_extra(module: str) -> ModuleType:
    return import_optional(module, "graphs", "this export")


def _on_host(rows: Array | None) -> np.ndarray:
    return check_array(asnumpy(rows), "graph")


@dataclass(frozen=True, eq=False, repr=False)
class RegionGraph:
    """One node for each region, and one edge for each pair of regions that touch.

    Attributes
    ----------
    edges : (E, 2) int32
        Sorted, with i < j.
    boundary_length : (E,)
        How many pairs of neighboring pixels lie across the edge.
    area : (n,)
        Pixel counts.
    centroid : (n, 2 or 3) float64
        In array order: (row, column), or (plane, row, column).
    mean : (n, channels) float64
        In the image's own units. It has no columns if no image was given. If the image needs
        gradients, this is a tensor that passes them on.
    boundary_mean, boundary_min, boundary_max : (E,) float64, or None
        Of the boundary map across each edge, if one was given.
    node_offsets, edge_offsets : (N + 1,) int64, or None
        In the graph of a batch, image i has the rows from `offsets[i]` to `offsets[i + 1]`, and
        `edges` holds each image's own labels.

    Row k belongs to label k. A label with no pixel has an empty row: an area of 0, NaN for its
    centroid and means, and no edge.

    With `spacing`, the lengths, areas and centroids are float64 in its units.
    """

    edges: Array
    boundary_length: Array
    area: Array
    centroid: Array
    mean: Array
    boundary_mean: Array | None = None
    boundary_min: Array | None = None
    boundary_max: Array | None = None
    node_offsets: Array | None = None
    edge_offsets: Array | None = None

    def __post_init__(self) -> None:
        for name in [name for name, rows in vars(self).items() if rows is None]:
            del vars(self)[name]  # the class has that None, and `vars` then gives only arrays

    @property
    def n_regions(self) -> int:
        return len(self.area)

    @property
    def global_edges(self) -> Array:
        """The edges as rows of `area`, `centroid` and `mean`. Outside a batch, it is `edges`."""
        if self.node_offsets is None:
            return self.edges
        firsts = _on_host(self.node_offsets)[:-1].repeat(np.diff(_on_host(self.edge_offsets)))
        return asarray_like(_on_host(self.edges) + firsts[:, None], self.edges)

    def __repr__(self) -> str:
        return f"<RegionGraph of {self.n_regions} regions and {len(self.edges)} edges>"

    def to_scipy(self, weights: ArrayLike | None = None) -> "csr_array":
        """A symmetric `csr_array` of one weight per edge; by default the boundary lengths.

        Returns
        -------
        scipy.sparse.csr_array
        """
        from scipy.sparse import csr_array

        check_no_gradient(weights, "weights")
        both_ways, values = self._both_ways(self.boundary_length if weights is None else weights)
        return csr_array((values.astype(float), tuple(both_ways)), shape=(self.n_regions,) * 2)

    def to_networkx(self) -> "Graph":
        """A `networkx.Graph` with `area`, `centroid`, `mean` and `boundary_length` attributes.

        Returns
        -------
        networkx.Graph
        """
        graph = _import_extra("networkx").Graph()
        nodes = zip(self.area.tolist(), self.centroid.tolist(), self.mean.tolist(), strict=True)
        for node, (area, centroid, mean) in enumerate(nodes):
            graph.add_node(node, area=area, centroid=tuple(centroid), mean=tuple(mean))
        edges = zip(*self.global_edges.T.tolist(), self.boundary_length.tolist(), strict=True)
        graph.add_weighted_edges_from(edges, weight="boundary_length")
        return graph

    def to_pyg(self) -> "Data":
        """A PyTorch Geometric `Data`, with every edge both ways.

        `x` is the means, `pos` the centroids, `edge_attr` the boundary lengths as a column, and
        `area` the areas, all float32. They lie on the graph's device, and `x` keeps its gradients.
        An empty row holds 0 in place of NaN, which would spread through a network's weights.
        The graph of a batch gives the `Batch` that a loader would make of its images' graphs.

        Returns
        -------
        torch_geometric.data.Data
        """
        data, torch = _import_extra("torch_geometric.data"), _import_extra("torch")
        both_ways, lengths = self._both_ways(self.boundary_length)
        order = np.lexsort(both_ways[::-1])
        given = {
            "x": self.mean,
            "pos": self.centroid,
            "area": self.area,
            "edge_attr": lengths[order, None],
        }
        floats = {
            name: torch.as_tensor(rows if is_tensor(rows) else asnumpy(rows)).float()
            for name, rows in given.items()
        }
        if (is_empty := floats["area"][:, None] == 0).any():
            for name in ("x", "pos"):
                floats[name] = floats[name].masked_fill(is_empty.to(floats[name].device), 0)
        graph = data.Data(
            edge_index=torch.from_numpy(np.ascontiguousarray(both_ways[:, order], np.int64)),
            num_nodes=self.n_regions,
            **floats,
        )
        if on_gpu(self.edges):
            graph = graph.to(device_of(self.edges))
        return graph if self.node_offsets is None else self._as_pyg_batch(graph)

    def _as_pyg_batch(self, graph: "Data") -> "Data":
        torch = _import_extra("torch")
        nodes = torch.tensor(_on_host(self.node_offsets))
        edges = torch.tensor(_on_host(self.edge_offsets))
        batch = _import_extra("torch_geometric.data").Batch(**graph.to_dict())
        batch.ptr = nodes.to(graph.x.device)
        batch.batch = torch.repeat_interleave(batch.ptr.diff())
        # What `from_data_list` records to part the graphs again. It would loop over the images.
        batch._slice_dict = dict.fromkeys(["x", "pos", "area"], nodes)
        batch._slice_dict |= dict.fromkeys(["edge_index", "edge_attr"], 2 * edges)
        batch._inc_dict = dict.fromkeys(batch._slice_dict) | {"edge_index": nodes[:-1]}
        batch._num_nodes = nodes.diff().tolist()
        return batch

    def _both_ways(self, weights: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
        edges = check_array(asnumpy(self.global_edges), "edges")
        values = check_array(asnumpy(weights), "weights")
        if values.shape != (len(edges),):
            raise ValueError(f"weights must have shape ({len(edges)},), not {values.shape}")
        return np.concatenate([edges, edges[:, ::-1]]).T, np.concatenate([values, values])


def map_graph(function: Callable[[Array], Array], graph: RegionGraph) -> RegionGraph:
    """The graph with `function` applied to each of its arrays."""
    return RegionGraph(**{name: function(rows) for name, rows in vars(graph).items()})


def with_boundary(graph: RegionGraph, mean: Array, least: Array, greatest: Array) -> RegionGraph:
    return replace(graph, boundary_mean=mean, boundary_min=least, boundary_max=greatest)


def squared_distances(rows: Array, edges: Array) -> Array:
    """The squared distance between the rows at each edge's ends."""
    differences = rows.take(edges[:, 0], axis=0) - rows.take(edges[:, 1], axis=0)
    if on_gpu(differences):
        return (differences * differences).sum(axis=1)
    return np.einsum("ij,ij->i", differences, differences)


def offsets_of(counts: np.ndarray) -> np.ndarray:
    """Where each of these runs starts, and then their total."""
    return np.append(0, counts).cumsum()


def concatenate_graphs(graphs: Sequence[RegionGraph]) -> RegionGraph:
    """The graphs' rows one after another, with the edges as they are. Offsets are on the host."""
    xp = namespace(graphs[0].edges)
    fields = {name: [getattr(graph, name) for graph in graphs] for name in GRAPH_ARRAYS}
    arrays = {name: xp.concatenate(rows) if rows[1:] else rows[0] for name, rows in fields.items()}
    nodes, edges = [], []
    for graph in graphs:
        if graph.node_offsets is None or graph.edge_offsets is None:
            nodes.append([graph.n_regions])
            edges.append([len(graph.edges)])
        else:
            nodes.append(np.diff(graph.node_offsets).tolist())
            edges.append(np.diff(graph.edge_offsets).tolist())
    return RegionGraph(
        **arrays,
        node_offsets=offsets_of(np.concatenate(nodes)),
        edge_offsets=offsets_of(np.concatenate(edges)),
    )
