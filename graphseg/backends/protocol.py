"""The seam between the public functions and the devices.

A backend does whole operations on checked arguments, and returns plain arrays on its device.
"""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from types import ModuleType
from typing import Literal, Protocol

from ...core.typing import Array, Labels
from ..ghs.cuts import Cut
from ..inputs.graphs import Graph, SparseMatrix
from ..inputs.images import CheckedImages, ImageLoader
from ..inputs.labels import CheckedLabels
from ..inputs.merging import MergeInputs
from ..options import GhsOptions, SlicOptions
from ..types import MergeTree, PackedGraphs, RegionGraph, Segmentations

Statistic = Literal["mean", "sum", "min", "max", "std", "median", "mode"]


class Backend(ImageLoader, AbstractContextManager["Backend", None], Protocol):
    """A device. Its operations run inside its `with` block, which selects a GPU and its stream."""

    @property
    def xp(self) -> ModuleType:
        """NumPy or CuPy."""

    def batch_size(self, images: Array, superpixels: int) -> int:
        """How many of (images, ..., channels) pixels to work on at once."""

    def slic(self, images: CheckedImages, options: SlicOptions) -> Labels:
        """The (images, depth, height, width) superpixels."""

    def hierarchy(self, image: CheckedImages, options: GhsOptions) -> MergeTree:
        """The merge tree of a batch of one."""

    def merge_regions(self, inputs: MergeInputs, options: GhsOptions) -> MergeTree:
        """The merge tree from a caller's superpixels, features or boundary map."""

    def segment(
        self, images: CheckedImages, options: GhsOptions, cut: Cut, keep_superpixels: bool = False
    ) -> Segmentations:
        """One cut of each image's merge tree."""

    def region_graph(
        self,
        labels: CheckedLabels,
        pixels: Array | None,
        connectivity: int,
        spacing: tuple[float, ...] | None,
        boundary: Array | None = None,
    ) -> RegionGraph:
        """The graph of one label image. `pixels` has its channels last; `spacing` is (z, y, x)."""

    def batch_graphs(self, labels: Labels, images: CheckedImages) -> PackedGraphs:
        """The graphs of labels that `slic` or `segment` made of `images`."""

    def reduce_regions(self, labels: CheckedLabels, values: Array, statistic: str) -> Array:
        """A row for each region, from (pixels, channels) values. An empty region is an error."""

    def sum_by_label(self, labels: CheckedLabels, values: Array) -> Array:
        """The float64 sums of (pixels, channels) values, for labels that may have gaps.

        A GPU also takes (images, ..., channels), so that planes need no copy.
        """

    def region_areas(self, labels: CheckedLabels) -> Array:
        """Each label's count of pixels, which may be 0."""

    def pool_cells(
        self, labels: CheckedLabels, cells: Labels, values: Array, count: int, to_cells: bool
    ) -> Array:
        """Over each region, the sum of its pixels' rows of `count` cells; or the transpose."""

    def paint_planes(self, labels: CheckedLabels, table: Array, out: Array) -> None:
        """`out[channel] = table[labels + 1, channel]`."""

    def paint(self, labels: Array, table: Array) -> Array:
        """`table[labels + 1]`."""

    def laplacian(self, graph: Graph) -> SparseMatrix:
        """The normalized Laplacian."""

    def eigenpairs(self, graphs: Sequence[Graph], k: int) -> list[tuple[Array, Array]]:
        """The `k` lowest eigenvalues of each graph's Laplacian, and their vectors."""
