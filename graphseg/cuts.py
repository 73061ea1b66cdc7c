"""An image's merges, and where to cut them: at a scale, or into a number of regions."""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from ..core.checks import check_float, check_int
from ..core.options import Flag, Options, option

DEFAULT_SCALE = 0.5


class Dendrogram(NamedTuple):
    """The merges of one image's superpixels, on the host."""

    n_leaves: int
    merges: np.ndarray  # (merges, 2): a superpixel of each of the two regions
    heights: np.ndarray  # never decreasing


@dataclass(frozen=True, kw_only=True)
class Cut(Options):
    """Where to cut: into `n_regions`, or at `scale`, or with neither at `DEFAULT_SCALE`."""

    n_regions: int | None = option(
        None, partial(check_int, least=1), Flag("The exact number of regions.")
    )
    scale: float | None = option(
        None,
        partial(check_float, least=0, most=1),
        Flag("0 is the superpixels, 1 the coarsest.", shown_default=str(DEFAULT_SCALE)),
    )

    def check(self) -> None:
        super().check()
        if self.n_regions is not None and self.scale is not None:
            raise ValueError("give n_regions or scale, not both")

    @property
    def threshold(self) -> float:
        """Without `n_regions`, the merges below this height apply."""
        if self.scale is None:
            return DEFAULT_SCALE
        return np.inf if self.scale == 1 else self.scale

    def merges_for_count(self, superpixels: int, merges: int) -> int:
        """How many of an image's `merges` to apply, so that `n_regions` regions are left."""
        assert self.n_regions is not None
        islands = superpixels - merges
        if self.n_regions < islands:
            raise ValueError(
                f"n_regions is {self.n_regions}, but the mask has {islands} separate islands; "
                f"ask for at least {islands}"
            )
        if self.n_regions > superpixels:
            raise ValueError(
                f"n_regions is {self.n_regions}, but there are only {superpixels} superpixels; "
                "ask for fewer, or raise n_segments, or lower region_size or min_size"
            )
        return superpixels - self.n_regions

    def applied_merges(self, dendrogram: Dendrogram) -> np.ndarray:
        """The merges that lie below the cut."""
        if self.n_regions is None:
            count = int(dendrogram.heights.searchsorted(self.threshold))
        else:
            count = self.merges_for_count(dendrogram.n_leaves, len(dendrogram.merges))
        return dendrogram.merges[:count]
