"""The packed labels and region graphs of a batch of images."""

import dataclasses
import importlib
from typing import Any, cast

import numpy as np

from ...core.arrays import check_array, needs_gradient
from ...core.devices import asarray_like, asnumpy
from ...core.typing import Array, ArrayLike
from ..backends.protocol import Statistic
from ..regions import differentiable_means, paint, reduce_regions
from ..types import RegionGraph


def _on_host(rows: Array) -> np.ndarray:
    return check_array(asnumpy(rows), "batch")


def _as_constructor_call(instance: "Batch | BatchGraph") -> tuple[type, tuple[Array, ...]]:
    fields = dataclasses.fields(instance)
    return type(instance), tuple(getattr(instance, field.name) for field in fields)


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class BatchGraph(RegionGraph):
    """The disjoint union of a batch's graphs. `edges` holds each image's own labels."""

    __slots__ = ("edge_offsets", "node_offsets")  # so `vars` gives the arrays of any RegionGraph
    node_offsets: Array
    edge_offsets: Array

    __reduce__ = _as_constructor_call

    @property
    def global_edges(self) -> Array:
        firsts = _on_host(self.node_offsets)[:-1].repeat(np.diff(_on_host(self.edge_offsets)))
        return asarray_like(_on_host(self.edges) + firsts[:, None], self.edges)

    def to_pyg(self) -> Any:
        """The PyTorch Geometric `Batch` that a loader would make of the images' graphs."""
        data, torch = super().to_pyg(), importlib.import_module("torch")
        batch = importlib.import_module("torch_geometric.data").Batch(**data.to_dict())
        nodes, edges = (torch.tensor(_on_host(at)) for at in (self.node_offsets, self.edge_offsets))
        batch.ptr = nodes.to(data.x.device)
        batch.batch = torch.repeat_interleave(batch.ptr.diff())
        # What `from_data_list` records to part the graphs again. It would loop over the images.
        batch._slice_dict = dict.fromkeys(["x", "pos", "area"], nodes)
        batch._slice_dict |= dict.fromkeys(["edge_index", "edge_attr"], 2 * edges)
        batch._inc_dict = dict.fromkeys(batch._slice_dict) | {"edge_index": nodes[:-1]}
        batch._num_nodes = nodes.diff().tolist()
        return batch


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Batch:
    """The labels and region graphs of N images. Made by `process_batch`.

    Attributes
    ----------
    labels : (N, height, width) int32
        Each image's run from 0.
    graph : RegionGraph or None
        The images' rows, one image after another. `edges` holds each image's own labels, and
        `global_edges` the rows. Its exports and its Laplacian have one block for each image.
    node_offsets, edge_offsets : (N + 1,) int64 or None
        Image i has the rows from `offsets[i]` to `offsets[i + 1]`.
    """

    labels: Array
    graph: RegionGraph | None = None
    node_offsets: Array | None = None
    edge_offsets: Array | None = None

    def __post_init__(self) -> None:
        if self.graph is not None:
            graph, nodes, edges = self._graphs()
            whole = BatchGraph(**vars(graph), node_offsets=nodes, edge_offsets=edges)
            object.__setattr__(self, "graph", whole)

    def __len__(self) -> int:
        return len(self.labels)

    def __repr__(self) -> str:
        return f"<Batch of {len(self)} images>"

    def _graphs(self) -> tuple[RegionGraph, Array, Array]:
        if self.graph is None or self.node_offsets is None or self.edge_offsets is None:
            raise ValueError("this batch has no graphs; make it with graphs=True")
        return self.graph, self.node_offsets, self.edge_offsets

    def graph_of(self, index: int) -> RegionGraph:
        """One image's graph, as views.

        Returns
        -------
        RegionGraph
        """
        (graph, *offsets), at = self._graphs(), range(len(self))[index]
        nodes, edges = (slice(int(each[at]), int(each[at + 1])) for each in offsets)
        per_node = graph.area[nodes], graph.centroid[nodes], graph.mean[nodes]
        return RegionGraph(graph.edges[edges], graph.boundary_length[edges], *per_node)

    def to_pyg(self) -> Any:
        """A PyTorch Geometric `Batch`, as a loader would make of the images' graphs.

        Returns
        -------
        torch_geometric.data.Batch
        """
        return self._graphs()[0].to_pyg()

    def reduce_regions(
        self,
        values: ArrayLike,
        *,
        statistic: Statistic = "mean",
        channel_axis: int | None = None,
        workers: int | None = None,
    ) -> Array:
        """`smalti.reduce_regions` of each image, packed as the rows of `graph` are.

        Returns
        -------
        rows : (regions, ...) array
        """
        return reduce_regions(
            self.labels,
            cast(Array, values),
            statistic=statistic,
            channel_axis=channel_axis,
            batched=True,
            workers=workers,
        )

    def paint(
        self,
        values: ArrayLike,
        *,
        fill: ArrayLike | float = 0,
        channel_axis: int | None = None,
        workers: int | None = None,
    ) -> Array:
        """`smalti.paint` of each image, from one row of `values` for each region of the batch.

        Returns
        -------
        (N, height, width, ...) array
        """
        return paint(
            self.labels,
            cast(Array, values),
            fill=fill,
            channel_axis=channel_axis,
            batched=True,
            workers=workers,
        )


def with_gradients(batch: Batch, images: ArrayLike, channel_axis: int) -> Batch:
    """`batch`, with means that pass their gradients on to `images` if those need them."""
    if batch.graph is None or not needs_gradient(images):
        return batch
    mean = differentiable_means(batch.labels, images, 3, channel_axis, True, 1)
    return dataclasses.replace(batch, graph=dataclasses.replace(batch.graph, mean=mean))
