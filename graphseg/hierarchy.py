"""A record of every merge, from which any segmentation is cut."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from ..core.arrays import as_readonly_contiguous, check_array, is_dataarray
from ..core.checks import check_float
from ..core.devices import asarray_like, asnumpy
from ..core.threads import check_workers
from ..core.typing import Array, ArrayLike
from ..kernels.ghs.cpu.ancestors import (
    MergeForest,
    contour_map,
    lowest_common_ancestors,
    merge_forest,
)
from ..kernels.linkage.matrix import linkage_matrix
from .cuts import Cut, Dendrogram
from .disjoint_set import component_labels
from .inputs.labels import check_labels
from .numbering import check_start_label, numbered_from, without_nodes
from .options import ImageType
from .regions.painting import paint
from .regions.time_series import stack_labels


@dataclass(frozen=True, eq=False, repr=False)
class Hierarchy:
    """Nested segmentations of one image, or nested clusters of a graph's nodes.

    Made by `hierarchy` and `agglomerate`.

    Attributes
    ----------
    superpixels : int32 array
        The finest segmentation; for a graph, its nodes' numbers, with -1 for an empty row.
    n_superpixels : int
    merges : (M, 2) int32 NumPy array
        In order, a superpixel from each of the two regions that merged.
    heights : (M,) float64 NumPy array
        The scale above which each merge applies. They never decrease. An image's run from 0 to 1,
        and a graph's are in the units of its linkage.
    image_type : {"photograph", "measurement"} or None
        What the image was taken for. None for a graph.
    is_time_series : bool
        Whether the first axis of `superpixels` is time. No region spans two time points, and
        `n_regions` counts the regions of them all.
    features : (n_superpixels, 384) float32 NumPy array or None
        With `features="dinov2"`, each superpixel's mean token in the network's last layer. The
        tokens are unit vectors, so a row is shorter where they disagree.
    picture : (height, width, channels) array or None
        The pixels on which `foreground` finds outlines. Up to 32 MB they are a copy; leave a larger
        image as it is. None for a volume, a Dask array, a boundary map or an array of features.
    """

    superpixels: Array
    n_superpixels: int
    merges: np.ndarray
    heights: np.ndarray
    image_type: ImageType | None = None
    is_time_series: bool = False
    features: np.ndarray | None = None
    picture: Array | None = None

    def __repr__(self) -> str:
        return f"<Hierarchy of {self.n_superpixels} superpixels>"

    def cut(
        self,
        *,
        n_regions: int | None = None,
        scale: float | None = None,
        start_label: int = 0,
        workers: int | None = None,
    ) -> Array:
        """The segmentation with exactly `n_regions` regions, or at `scale` (by default 0.5).

        Scale 0 gives the superpixels, and 1 gives one region for each island of the mask. A graph
        has no default scale, and its cut is each node's cluster. With `start_label=1`, the labels
        count from 1, and 0 is outside the mask.

        Returns
        -------
        labels : int32 array

        Raises
        ------
        ValueError
            If both `n_regions` and `scale` are given, or there is no cut with `n_regions` regions.

        Examples
        --------
        >>> import skimage.data, smalti
        >>> tree = smalti.hierarchy(skimage.data.coffee())
        >>> int(tree.cut(n_regions=8, start_label=1).max())
        8
        """
        start_label = check_start_label(start_label)
        groups = numbered_from(self.groups(n_regions=n_regions, scale=scale), start_label)
        if self._is_graph:
            return asarray_like(groups, self.superpixels)
        painted = partial(
            paint, values=groups, fill=start_label - 1, batched=False, workers=workers
        )
        if not self.is_time_series:
            return painted(self.superpixels)
        return asarray_like(np.stack([painted(each) for each in self._stills()]), self.superpixels)

    def groups(self, *, n_regions: int | None = None, scale: float | None = None) -> np.ndarray:
        """Each superpixel's region in that `cut`.

        Returns
        -------
        (n_superpixels,) int32 NumPy array
        """
        is_empty = np.asarray(asnumpy(self.superpixels) if self._is_graph else []) < 0
        if not self._is_graph or n_regions is not None:
            leaves = self.n_superpixels - int(is_empty.sum())
            dendrogram = Dendrogram(leaves, self.merges, self.heights)
            applied = Cut(n_regions=n_regions, scale=scale).applied_merges(dendrogram)
        elif scale is not None:
            threshold = check_float(scale, "scale", -math.inf, math.inf)
            applied = self.merges[: self.heights.searchsorted(threshold)]
        else:
            raise ValueError(
                "a graph's merges are in the units of its weights, so there is no default cut; "
                "pass scale or n_regions"
            )
        return without_nodes(component_labels(self.n_superpixels, applied), is_empty)

    def boundary_strength(self, *, workers: int | None = None) -> Array:
        """The ultrametric contour map: the scale up to which each boundary lasts, and else 0.

        A pixel holds the greatest height at which it joins the next pixel along any axis, so the
        pixels of at least `scale` are the boundaries of `cut(scale=scale)`.

        Returns
        -------
        float64 array
        """
        if self.is_time_series:
            stills = (replace(self, superpixels=s, is_time_series=False) for s in self._stills())
            strengths = [still.boundary_strength(workers=workers) for still in stills]
            return asarray_like(np.stack(strengths), self.superpixels)
        labels = check_labels(asnumpy(self.superpixels), self.n_superpixels)
        strength = contour_map(labels.raster, self._forest(), self.heights, check_workers(workers))
        return asarray_like(strength.reshape(labels.shape), self.superpixels)

    def merge_order(self, pairs: ArrayLike) -> np.ndarray:
        """For (N, 2) superpixels, the index of the merge that joins each pair.

        It is -1 for a superpixel and itself, and 2³¹ − 1 for two on separate islands.

        Returns
        -------
        (N,) int32 NumPy array
        """
        return lowest_common_ancestors(self._forest(), self._superpixel_pairs(pairs, "pairs"))

    def to_linkage(self) -> np.ndarray:
        """The merges as SciPy's linkage matrix, whose observations are the superpixels.

        SciPy needs one tree, so islands that never merge are joined last, at twice the greatest
        height, or at 1 more if that is greater.

        Returns
        -------
        (n_superpixels - 1, 4) float64 array
        """
        merges, heights = self._superpixel_pairs(self.merges, "merges"), self.heights
        components = component_labels(self.n_superpixels, merges)
        islands = np.unique(components, return_index=True)[1].astype(np.int32)
        if len(heights) != len(merges) or len(islands) + len(merges) != self.n_superpixels:
            raise ValueError("a Hierarchy needs one height for each merge, and no merge twice")
        bridges = np.column_stack([islands[:-1], islands[1:]])
        top = heights.max(initial=0)
        heights = np.append(heights, np.full(len(bridges), max(2 * top, top + 1)))
        return linkage_matrix(np.vstack([merges, bridges]), heights, self.n_superpixels)

    @property
    def _is_graph(self) -> bool:
        return getattr(self.superpixels, "ndim", None) == 1

    def _stills(self) -> Array:
        """The superpixels of a time series, as a plain array."""
        superpixels: Any = self.superpixels
        return superpixels.data if is_dataarray(superpixels) else superpixels

    def _forest(self) -> MergeForest:
        merges = self._superpixel_pairs(self.merges, "merges")
        if len(self.heights) != len(merges):
            raise ValueError("a Hierarchy needs one height for each merge")
        return merge_forest(merges, self.n_superpixels)

    def _superpixel_pairs(self, given: ArrayLike, name: str) -> np.ndarray:
        pairs = check_array(asnumpy(given), name)
        if (
            pairs.shape[1:] != (2,)
            or pairs.dtype.kind not in "iu"
            or np.any((pairs < 0) | (pairs >= self.n_superpixels))
        ):
            raise ValueError(f"{name} must be (N, 2) integers from 0 to {self.n_superpixels - 1}")
        return as_readonly_contiguous(pairs, np.int32)


def stack_hierarchies(trees: Sequence[Hierarchy]) -> Hierarchy:
    """One hierarchy for the time points of a series, whose merges are sorted by their heights."""
    starts = np.cumsum([0, *(tree.n_superpixels for tree in trees)]).tolist()
    merges = np.concatenate([tree.merges + at for tree, at in zip(trees, starts, strict=False)])
    heights = np.concatenate([tree.heights for tree in trees])
    order = heights.argsort(stable=True)
    features = [tree.features for tree in trees if tree.features is not None]
    return Hierarchy(
        superpixels=stack_labels([tree.superpixels for tree in trees]),
        n_superpixels=starts[-1],
        merges=merges[order],
        heights=heights[order],
        image_type=trees[0].image_type,
        is_time_series=True,
        features=np.concatenate(features) if features else None,
    )


def check_image_tree(tree: object) -> np.ndarray:
    """The superpixels, on the host, of the hierarchy of one picture or volume."""
    if not isinstance(tree, Hierarchy) or tree._is_graph:
        raise TypeError("tree must be the Hierarchy of an image: pass smalti.hierarchy(image)")
    if tree.is_time_series:
        raise ValueError("tree is a time series'; pass the hierarchy of one time point")
    return check_array(asnumpy(tree.superpixels), "superpixels")
