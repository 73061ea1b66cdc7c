"""What a weight is given, and what it must say.

A weight is written once for every device. On a GPU its arrays have a first axis over the images of
a batch, so it indexes them from the end, and takes its functions from `namespace(array)`.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from ...core.arrays import namespace
from ...core.typing import Array, ArrayLike
from ..cuts import Dendrogram
from ..raster import ImageGroup, Labeling, Raster


class Schedule(NamedTuple):
    """How the threshold rises: until `quantile` of the candidates pass, or through `steps`."""

    quantile: float
    steps: np.ndarray = np.empty(0)
    mutual: bool = False  # for Ward: only mutual best fits merge, and each round takes a step


class BoundaryRange(NamedTuple):
    """The values of a boundary map that stand for probabilities of 0 and 1."""

    low: float
    high: float
    is_given: bool  # by the caller, not by the dtype


class Regions(NamedTuple):
    """The superpixels to merge, with the measurements that their weight asks for."""

    labeling: Labeling
    raster: Raster
    # These four are None unless the weight has `reads_pixels`.
    image: ImageGroup | None = None  # the features, if there are any
    graph: Any = None  # with `RegionGraph`'s area, centroid, mean and boundary_length
    sizes: Any = None  # (..., regions), in pixels
    colors: Any = None  # (..., regions, channels) means, in working colors from 0 to 100
    # These two are None unless it has `reads_luminance`.
    luminance: Any = None
    noise: Any = None  # for each image, the standard deviation of a pixel of the luminance
    tokens: Any = None  # the network's `Tokens`, if it has `reads_tokens`
    boundary: Any = None  # the `BoundaryStatistics` of a boundary map, if there is one
    boundary_range: BoundaryRange | None = None
    boundary_sums: Any = None  # of basins: their counts of pixels, and the map's sums over them


class Linkage(NamedTuple):
    """Sums that merging keeps up to date, and the formula that turns them into edge weights.

    An edge of weight w merges at scale w / (1 + w), so a weight of 1 merges at the default scale.
    """

    region_sums: Array  # (..., regions, columns). The first column is the area
    # From one image's region sums, (edges, 2) regions and edge sums, to a weight for each edge.
    formula: Callable[[Array, Array, Array], Array] | None = None
    kernel: Any = None  # a compiled twin of the formula, which a backend uses if it has it
    edge_sums: Array | None = None  # (..., edges, columns)
    maxima: int = 0  # so many last columns of `edge_sums` keep their greatest, not their sum


class MergeStages(Protocol):
    """The stages of a backend that weights call."""

    def asarray(self, array: ArrayLike, name: str) -> Array:
        """Real numbers as an array on this device, or an error that calls them `name`."""

    def merge_in_rounds(
        self, regions: Regions, linkage: Linkage, schedule: Schedule
    ) -> Sequence[Dendrogram]:
        """Each image's Borůvka rounds, until no edge is left. The linkage's sums are used up."""

    def contrast_linkage(self, regions: Regions) -> Linkage:
        """The sums of the contrast weight's cues, and its kernel."""

    def learned_linkage(self, regions: Regions) -> Linkage:
        """The same for the learned weight."""

    def reducible_linkage(
        self, nodes: int, ends: Array, weights: Array, sizes: Array | float, is_complete: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        """The merges and heights of exact average or complete linkage, on the host."""


class Weight:
    """A rule for merging. A subclass writes `linkage`, and changes the defaults that it needs."""

    n_segments = 600  # the default number of superpixels; with `region_size`, the least
    region_size: float | None = None  # the default grid step
    smoothing: int | None = None  # passes before SLIC; None follows the image's noise
    schedule: Schedule | None = Schedule(0.08)  # the default; None if there are no rounds
    takes_measurements = False  # True reads a photograph's channels as bands too
    reads_pixels = True  # False needs a boundary map, and measures nothing else
    reads_luminance = False
    reads_tokens = False
    reads_boundary = False
    reads_given_means = False  # True has means of every channel, with outliers left in

    def linkage(self, stages: MergeStages, regions: Regions) -> Linkage:
        """The superpixels' sums, and the formula."""
        raise NotImplementedError

    def merge(
        self, stages: MergeStages, regions: Regions, schedule: Schedule | None
    ) -> Sequence[Dendrogram]:
        """Every merge of each image. `schedule` is the caller's, if there is one."""
        schedule = schedule or self.schedule
        assert schedule is not None
        return stages.merge_in_rounds(regions, self.linkage(stages, regions), schedule)


def weighted_sums(areas: Array, *means: Array) -> Array:
    """Each region's area, and then its area times each column of `means`."""
    xp = namespace(areas)
    ones = xp.ones((*areas.shape, 1))
    return xp.concatenate([ones, *means], axis=-1) * areas[..., None]
