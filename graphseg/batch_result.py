"""The packed labels and region graphs of a batch of images."""

import dataclasses
from collections.abc import Sequence
from typing import Any, cast

from ..core.typing import Array, ArrayLike
from .graph import RegionGraph
from .regions.painting import paint
from .regions.reducing import Statistic, reduce_regions


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Batch:
    """The labels and region graphs of N images. Made by `process_batch`.

    Attributes
    ----------
    labels : (N, height, width) int32
        Each image's run from `start_label`.
    graph : RegionGraph or None
        The images' rows, one image after another. `edges` holds each image's own labels, and
        `global_edges` the rows. Its exports and its Laplacian have one block for each image.
    node_offsets, edge_offsets : (N + 1,) int64 or None
        Image i has the rows from `offsets[i]` to `offsets[i + 1]`.
    start_label : int
        The label of each image's first row.
    """

    labels: Array
    graph: RegionGraph | None = None
    node_offsets: Array | None = None
    edge_offsets: Array | None = None
    start_label: int = 0

    def __post_init__(self) -> None:
        if self.graph is not None:
            graph, nodes, edges = self._graphs()
            whole = dataclasses.replace(graph, node_offsets=nodes, edge_offsets=edges)
            object.__setattr__(self, "graph", whole)

    def __len__(self) -> int:
        return len(self.labels)

    def __repr__(self) -> str:
        return f"<Batch of {len(self)} images>"

    def _graphs(self) -> tuple[RegionGraph, Array, Array]:
        if self.graph is None or self.node_offsets is None or self.edge_offsets is None:
            raise ValueError("this batch has no graphs; make it with graphs=True")
        return self.graph, self.node_offsets, self.edge_offsets

    def _rows(self) -> Array:
        """Each pixel's row among its image's."""
        return self.labels - self.start_label if self.start_label else self.labels

    def graph_of(self, index: int) -> RegionGraph:
        """One image's graph, as views.

        Returns
        -------
        RegionGraph
        """
        graph, *offsets = self._graphs()
        at = range(len(self))[index]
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
        q: float | Sequence[float] | None = None,
        skipna: bool = False,
        channel_axis: int | None = None,
        workers: int | None = None,
    ) -> Array:
        """`smalti.reduce_regions` of each image, packed as the rows of `graph` are.

        Returns
        -------
        rows : (regions, ...) array
        """
        return reduce_regions(
            self._rows(),
            cast(Array, values),
            statistic=statistic,
            q=q,
            skipna=skipna,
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
            self._rows(),
            cast(Array, values),
            fill=fill,
            channel_axis=channel_axis,
            batched=True,
            workers=workers,
        )
