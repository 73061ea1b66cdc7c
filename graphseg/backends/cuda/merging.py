"""The rounds of GHS for a batch of images on a GPU, and their cuts."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ....core.devices import asnumpy
from ....core.typing import Array, DeviceArray
from ....kernels.ghs.cuda.boruvka import merge_all
from ....kernels.ghs.cuda.contraction import ContractedGraphs, initial_graphs
from ....kernels.ghs.cuda.cues import BY_COLOR, BY_WARD, GIVEN, make_weigher
from ....kernels.labels.cuda.union_find import number_sets
from ...cuts import Cut, Dendrogram
from ...weights.base import Linkage, Schedule
from .graphs import Graphs, ends_of, in_use

_KERNELS = {"color": BY_COLOR, "ward": BY_WARD}


class DeviceDendrograms(Sequence[Dendrogram]):
    """Each image's merges, in padded rows that are copied to the host only if they are read."""

    def __init__(self, n_leaves: np.ndarray, levels: ContractedGraphs) -> None:
        self._n_leaves = n_leaves
        self._n_merges = asnumpy(levels.done)
        self._merges = levels.merges
        self._heights = levels.heights

    @functools.cached_property
    def _on_host(self) -> tuple[np.ndarray, np.ndarray]:
        return asnumpy(self._merges), asnumpy(self._heights)

    def __len__(self) -> int:
        return len(self._n_leaves)

    def __getitem__(self, image: Any) -> Any:
        count = self._n_merges[image]
        merges, heights = self._on_host
        return Dendrogram(int(self._n_leaves[image]), merges[image, :count], heights[image, :count])

    def groups(self, cut: Cut) -> DeviceArray:
        """A padded row for each image, of each superpixel's region at the cut."""
        if cut.n_regions is None:
            applies = in_use(self._n_merges, self._heights) & (self._heights < cut.threshold)
        else:
            sizes = zip(self._n_leaves.tolist(), self._n_merges.tolist(), strict=True)
            counts = np.array([cut.merges_for_count(leaves, merges) for leaves, merges in sizes])
            applies = in_use(counts, self._heights)
        # The other merges become (0, 0), which joins nothing.
        return number_sets(self._merges * applies[..., None], applies.shape[1])


def _apply(formula: Callable[[Array, Array, Array], Array], levels: ContractedGraphs) -> None:
    """Write the weights of each image that still has edges."""
    for image, left in enumerate(asnumpy(levels.left).tolist()):
        if left:
            is_region = levels.region_sums[image, :, 0] > 0
            edges = (is_region.cumsum(dtype=np.int32) - 1).take(ends_of(levels.keys[image, :left]))
            sums = levels.region_sums[image][is_region]
            weights = formula(sums, edges, levels.edge_sums[image, :left])
            levels.weights[image, :left] = abs(weights)  # the rounds would take -0.0 for a least


def merge_in_rounds(graphs: Graphs, linkage: Linkage, schedule: Schedule) -> DeviceDendrograms:
    """Merge until no edge is left. The linkage's sums are used up."""
    edges = graphs.edges
    if linkage.edge_sums is None or not linkage.edge_sums.size:  # a kernel takes no empty array
        levels = initial_graphs(edges, linkage.region_sums, edges.lengths.astype(float)[..., None])
    else:
        edge_sums = linkage.edge_sums.reshape(*edges.keys.shape, -1)
        levels = initial_graphs(edges, linkage.region_sums, edge_sums, linkage.maxima)
    if callable(linkage.kernel):
        merge_all(levels, linkage.kernel(levels), *schedule)
    elif linkage.kernel in _KERNELS:
        merge_all(levels, make_weigher(levels, _KERNELS[linkage.kernel]), *schedule)
    else:
        assert linkage.formula is not None
        weigh = functools.partial(_apply, linkage.formula)
        merge_all(levels, make_weigher(levels, GIVEN), *schedule, weigh)
    return DeviceDendrograms(graphs.counts, levels)
