"""Cuts a hierarchy at one scale after another, and keeps the corrections that are made between."""

from typing import TYPE_CHECKING

import numpy as np

from ..graphseg.disjoint_set import component_labels
from ..graphseg.hierarchy import Hierarchy
from ..graphseg.morphology.components import connected_components
from ..graphseg.regions.adjacency import region_graph
from ..graphseg.regions.painting import paint
from ..graphseg.selection.watershed import seeded_watershed
from ..kernels.morphology.cpu.components import component_starts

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
        # An atom is a part of a superpixel that no brush has divided. At first, atom 0 is the mask.
        self._atoms = self._superpixels + 1
        self._edges = region_graph(self._atoms, batched=False).edges
        self._parents = np.arange(-1, tree.n_superpixels)  # each atom's superpixel
        self._numbers = np.zeros(len(self._parents), np.int32)  # and its label
        self._n_pinned = 0  # the pinned regions have the first labels
        self._pin(self._parents < 0)

    def cut(self, scale: float, corrected: np.ndarray | None = None) -> np.ndarray:
        """New labels at `scale`, with no gaps. `corrected` is the last cut as it is now."""
        groups = self.tree.groups(scale=scale)
        if corrected is not None:
            self._pin_changes(corrected)
        groups = groups[self._parents[self._free]]
        is_joined = groups[self._free_edges[:, 0]] == groups[self._free_edges[:, 1]]
        pieces = component_labels(len(groups), self._free_edges.compress(is_joined, axis=0))
        self._numbers[self._free] = self._n_pinned + 1 + pieces
        labels = paint(self._atoms, self._numbers, batched=False)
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
        changed = np.flatnonzero(labels != self._last_cut)
        if not changed.size:
            return
        new_labels = labels.flat[changed]
        if new_labels.min() < 0:
            raise ValueError(
                "some labels are negative; erase them, or paint them with another label"
            )
        self._numbers[self._atoms.flat[changed]] = new_labels
        if not np.array_equal(paint(self._atoms, self._numbers, batched=False), labels):
            self._divide_atoms(labels, changed)
        self._pin((self._numbers <= self._n_pinned) | np.isin(self._numbers, new_labels))

    def _divide_atoms(self, labels: np.ndarray, changed: np.ndarray) -> None:
        """Make each atom connected, and of one label."""
        pairs = self._atoms.flat[changed].astype(np.int64) << 32 | labels.flat[changed]
        self._atoms.flat[changed] = len(self._numbers) + np.unique(pairs, return_inverse=True)[1]
        self._atoms = connected_components(self._atoms, background=None)
        self._edges = region_graph(self._atoms, batched=False).edges
        firsts = component_starts(self._atoms, self._atoms.max() + 1)
        self._parents = self._superpixels.flat[firsts]
        self._numbers = labels.flat[firsts].astype(np.int32)

    def _pin(self, is_pinned: np.ndarray) -> None:
        """Number the regions of these atoms first, and find the graph of the other atoms."""
        is_kept = is_pinned & (self._numbers > 0)
        kept, numbers = np.unique(self._numbers[is_kept], return_inverse=True)
        self._numbers[is_kept] = numbers + 1
        self._n_pinned = len(kept)
        self._free = np.flatnonzero(~is_pinned)
        places = np.where(is_pinned, -1, np.cumsum(~is_pinned) - 1)
        ends = places[self._edges]
        self._free_edges = ends.compress((ends[:, 0] >= 0) & (ends[:, 1] >= 0), axis=0)


def show_cut(layer: "Labels", cuts: CorrectedHierarchy, scale: float) -> None:
    """Give the layer the regions at another scale, with the corrections that it holds."""
    labels = cuts.cut(scale, layer.data)
    layer.editable = False  # clears the undo history, whose numbers mean other regions now
    layer.data = labels
    layer.editable = True
