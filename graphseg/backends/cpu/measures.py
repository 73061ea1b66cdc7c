"""The shapes and intensities of regions in memory."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from ....core.arrays import as_kernel_array
from ....kernels.labels.cpu.regions import Members, list_members
from ....kernels.measures.euler import euler_numbers
from ....kernels.measures.extents import Extents, label_extents
from ....kernels.measures.hulls import Outlines, region_outlines
from ....kernels.measures.intensities import Intensities, describe_regions, weighted_sums
from ....kernels.measures.shapes import (
    STEP_LENGTHS,
    Moments,
    perimeter_steps,
    region_moments,
    third_moments,
)
from ...inputs.labels import (
    CheckedLabels,
    extremes_of,
    labels_of_count,
    without_background,
)
from ..reduction import Reduction
from .statistics import number_densely, reduce_members, used_members


class _Grouped(NamedTuple):
    labels: CheckedLabels  # as the kernels take them
    is_used: np.ndarray  # for each of those
    ids: np.ndarray  # the caller's labels that occur
    members: Members  # the runs of each of these


class HostMeasures:
    """The `Measures` of labels in memory, or of one tile. The labels may be a masked array."""

    def __init__(
        self, given: np.ndarray, pixels: np.ndarray | None, workers: int, background: int | None
    ) -> None:
        self._given = given
        self._pixels = pixels
        self._workers = workers
        self._background = background
        self._shape = (1, *given.shape)[-3:]

    @cached_property
    def _grouped(self) -> _Grouped:
        least, most = extremes_of(np.ma.getdata(self._given))
        ids = None
        if least < -1 or most >= self._given.size:
            labels, ids = number_densely(self._given, self._background)
        else:
            labels = labels_of_count(without_background(self._given, self._background), most + 1)
        members, is_used = used_members(
            list_members(labels.raster, labels.n_regions, self._workers)
        )
        used = np.flatnonzero(is_used)
        return _Grouped(labels, is_used, used if ids is None else ids[used], members)

    @cached_property
    def _values(self) -> np.ndarray:
        assert self._pixels is not None
        return as_kernel_array(self._pixels).reshape(self._given.size, -1)

    @property
    def label(self) -> np.ndarray:
        return self._grouped.ids

    @property
    def raster(self) -> np.ndarray:
        """Negative outside the regions."""
        return self._grouped.labels.raster

    @cached_property
    def extents(self) -> Extents:
        found = label_extents(self._given.reshape(self._shape), self._background, self._workers)
        return found or Extents(self.label, *self.moments[:3])

    @cached_property
    def moments(self) -> Moments:
        return region_moments(self._grouped.members, self._shape, self._workers)

    def third_moments_about(self, centers: np.ndarray) -> np.ndarray:
        return third_moments(self._grouped.members, self._shape, centers, self._workers)

    @property
    def third_moments(self) -> np.ndarray:
        return self.third_moments_about(self.moments.centroid[:, 1:])

    @property
    def outlines(self) -> Outlines:
        return region_outlines(self._grouped.members, self._shape, self._workers)

    @property
    def perimeters(self) -> np.ndarray:
        labels, is_used = self._grouped[:2]
        return perimeter_steps(labels.raster[0], labels.n_regions)[is_used] @ STEP_LENGTHS

    @property
    def euler_numbers(self) -> np.ndarray:
        labels, is_used = self._grouped[:2]
        return euler_numbers(labels.raster, labels.n_regions)[is_used]

    @cached_property
    def intensities(self) -> Intensities:
        return describe_regions(self._values, self._grouped.members, self._workers)

    @property
    def weighted_sums(self) -> np.ndarray:
        return weighted_sums(self._values, self._grouped.members, self._shape, self._workers)

    @property
    def medians(self) -> np.ndarray:
        members, median = self._grouped.members, Reduction("quantile", (0.5,))
        return reduce_members(members, self._shape, self._values, median, self._workers)[:, 0]
