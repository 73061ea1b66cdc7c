"""A record of every merge, from which any segmentation is cut."""

from dataclasses import dataclass

import numpy as np

from ..core.arrays import as_readonly_contiguous, check_array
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
from .disjoint_set import component_labels
from .ghs.cuts import check_cut
from .inputs.labels import check_labels
from .regions import paint
from .types import MergeTree


@dataclass(frozen=True, eq=False, repr=False)
class Hierarchy:
    """Nested segmentations of one image. Made by `hierarchy`.

    Attributes
    ----------
    superpixels : int32 array
        The finest segmentation.
    n_superpixels : int
    merges : (M, 2) int32 NumPy array
        In order, a superpixel from each of the two regions that merged.
    heights : (M,) float64 NumPy array
        The scale above which each merge applies. From 0 to 1, and never decreasing.
    """

    superpixels: Array
    n_superpixels: int
    merges: np.ndarray
    heights: np.ndarray

    def __repr__(self) -> str:
        return f"<Hierarchy of {self.n_superpixels} superpixels>"

    def cut(
        self,
        *,
        n_regions: int | None = None,
        scale: float | None = None,
        workers: int | None = None,
    ) -> Array:
        """The segmentation with exactly `n_regions` regions, or at `scale` (by default 0.5).

        Scale 0 gives the superpixels, and 1 gives one region for each island of the mask.

        Returns
        -------
        labels : int32 array
        """
        groups = self.groups(n_regions=n_regions, scale=scale)
        return paint(self.superpixels, groups, fill=-1, batched=False, workers=workers)

    def groups(self, *, n_regions: int | None = None, scale: float | None = None) -> np.ndarray:
        """Each superpixel's region in that `cut`.

        Returns
        -------
        (n_superpixels,) int32 NumPy array
        """
        tree = MergeTree(self.superpixels, self.n_superpixels, self.merges, self.heights)
        return check_cut(n_regions, scale).groups(tree)

    def boundary_strength(self, *, workers: int | None = None) -> Array:
        """The ultrametric contour map: the scale up to which each boundary lasts, and else 0.

        A pixel holds the greatest height at which it joins the next pixel along any axis, so the
        pixels of at least `scale` are the boundaries of `cut(scale=scale)`.

        Returns
        -------
        float64 array
        """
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
        bridges, top = np.column_stack([islands[:-1], islands[1:]]), heights.max(initial=0)
        heights = np.append(heights, np.full(len(bridges), max(2 * top, top + 1)))
        return linkage_matrix(np.vstack([merges, bridges]), heights, self.n_superpixels)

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
