"""A record of every merge, from which any segmentation is cut."""

from dataclasses import dataclass

import numpy as np

from smalti.graphseg.arguments import Array, real_number, whole_number
from smalti.graphseg.disjoint_set import DisjointSet
from smalti.graphseg.regions import paint

DEFAULT_SCALE = 0.5


def check_cut(n_regions: int | None, scale: float | None) -> None:
    if n_regions is not None and scale is not None:
        raise ValueError("give n_regions or scale, not both")
    if n_regions is not None:
        whole_number(n_regions, "n_regions", 1)
    if scale is not None:
        real_number(scale, "scale", 0, 1)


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
        """
        check_cut(n_regions, scale)
        if n_regions is not None:
            applied = self._merges_to_leave(int(n_regions))
        elif scale == 1:
            applied = len(self.merges)
        else:
            applied = int(self.heights.searchsorted(DEFAULT_SCALE if scale is None else scale))
        sets = DisjointSet(self.n_superpixels)
        sets.union(*self.merges[:applied].T)
        return paint(self.superpixels, sets.labels(), fill=-1, workers=workers)

    def _merges_to_leave(self, n_regions: int) -> int:
        islands = self.n_superpixels - len(self.merges)
        if n_regions < islands:
            raise ValueError(
                f"n_regions is {n_regions}, but the mask has {islands} separate islands; "
                f"ask for at least {islands}"
            )
        if n_regions > self.n_superpixels:
            raise ValueError(
                f"n_regions is {n_regions}, but there are only {self.n_superpixels} superpixels; "
                "ask for fewer, or raise n_segments"
            )
        return self.n_superpixels - n_regions
