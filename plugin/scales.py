"""Cuts a hierarchy at one scale after another, and keeps the corrections that are made between."""

from typing import TYPE_CHECKING

import numpy as np

from ..graphseg.disjoint_set import component_labels
from ..graphseg.hierarchy import Hierarchy
from ..graphseg.morphology.components import connected_components
from ..graphseg.regions.adjacency import region_graph
from ..graphseg.regions.painting import paint
from ..graphseg.selection.watershed import seeded_watershed

if TYPE_CHECKING:
    from napari.layers import Labels


class CorrectedHierarchy:
    """A hierarchy whose cuts count from 1, with 0 for no region.

    Corrections are found by comparing the last cut with what the caller made of it, so any tool may
    make them. A region that gained pixels is pinned, as are erased pixels: they keep their outline
    at every scale. The other regions are the connected pieces of the cut around them.
    """

    def __init__(self, tree: Hierarchy) -> None:
        self.tree = tree
        # No region spans two time points, so a series can be stacked as one volume.
        self._superpixels = tree.superpixels.reshape(-1, *tree.superpixels.shape[-2:])
        self._last_cut = np.zeros_like(self._superpixels)
        # An atom is never divided: a pinned region, or after those, a free piece of a superpixel.
        self._atoms = self._superpixels
        self._n_pinned = 0
        self._parents = np.arange(tree.n_superpixels)  # each free piece's superpixel
        self._edges: np.ndarray | None = None  # between free pieces, once there is a correction

    def cut(self, scale: float, corrected: np.ndarray | None = None) -> np.ndarray:
        """New labels at `scale`, with no gaps. `corrected` is the last cut as it is now."""
        groups = self.tree.groups(scale=scale)
        if corrected is not None:
            self._pin_changes(corrected)
        if self._edges is not None:
            groups = groups[self._parents]
            is_joined = groups[self._edges[:, 0]] == groups[self._edges[:, 1]]
            groups = component_labels(len(groups), self._edges.compress(is_joined, axis=0))
        pinned = np.arange(self._n_pinned, dtype=np.int32)
        numbers = np.concatenate([pinned, self._n_pinned + groups]) + 1
        labels = paint(self._atoms, numbers, fill=0, batched=False)
        np.copyto(self._last_cut, labels)
        return labels.reshape(self.tree.superpixels.shape)

    def grow(self, scribbles: np.ndarray) -> np.ndarray:
        """Each pixel's class among the positive scribbles, and 0 where none reaches."""
        if self.tree.is_time_series:
            raise ValueError("scribbles cannot grow in a time series; segment one time point")
        return np.maximum(seeded_watershed(self.tree, scribbles), 0)

    def _pin_changes(self, corrected: np.ndarray) -> None:
        if corrected.shape != self.tree.superpixels.shape:
            raise ValueError("the labels no longer have their image's shape; segment it again")
        labels = corrected.reshape(self._last_cut.shape)
        is_changed = labels != self._last_cut
        if not is_changed.any():
            return
        # Pinned regions have the first numbers of a cut.
        kept = np.union1d(labels[is_changed], np.arange(1, self._n_pinned + 1))
        is_pinned = np.isin(labels, kept) & (labels > 0)
        numbers, pins = np.unique(labels[is_pinned], return_inverse=True)

        is_free = (labels > 0) & ~is_pinned
        pieces = connected_components(np.where(is_free, self._superpixels + 1, 0))
        self._parents = np.zeros(pieces.max() + 1, np.int32)
        self._parents[pieces[is_free]] = self._superpixels[is_free]
        self._edges = region_graph(pieces, batched=False).edges
        self._n_pinned = len(numbers)
        self._atoms = np.where(is_free, pieces + self._n_pinned, pieces)
        self._atoms[is_pinned] = pins


def show_cut(layer: "Labels", cuts: CorrectedHierarchy, scale: float) -> None:
    """Give the layer the regions at another scale, with the corrections that it holds."""
    labels = cuts.cut(scale, layer.data)
    layer.editable = False  # clears the undo history, whose numbers mean other regions now
    layer.data = labels
    layer.editable = True
