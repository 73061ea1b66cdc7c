"""The moments, intensities and perimeters of regions in memory."""

import functools

import numpy as np

from ....core.arrays import as_kernel_array
from ....kernels.labels.cpu.intensities import Intensities, describe_regions
from ....kernels.labels.cpu.regions import Members, list_members
from ....kernels.labels.cpu.shapes import Moments, region_moments, region_perimeters
from ...inputs.labels import CheckedLabels, extremes_of, labels_of_count


def _group_pixels(given: np.ndarray, workers: int) -> tuple[CheckedLabels, np.ndarray, Members]:
    """The labels as the kernels take them, those that occur, and the runs of each of these."""
    least, most = extremes_of(given)
    ids = None
    if least < -1 or most >= given.size:
        ids = np.unique(given)
        ids = ids[ids >= 0]
        labels = labels_of_count(np.where(given < 0, -1, ids.searchsorted(given)), len(ids))
    else:
        labels = labels_of_count(given, most + 1)
    spans, offsets = list_members(labels.raster, labels.n_regions, workers)
    used = np.flatnonzero(offsets[1:] > offsets[:-1])
    members = Members(spans, np.append(offsets[used], offsets[-1]))
    return labels, used if ids is None else ids, members


class HostMeasures:
    """`Measures`, each computed when it is asked for."""

    def __init__(self, given: np.ndarray, pixels: np.ndarray | None, workers: int) -> None:
        self._pixels, self._workers = pixels, workers
        self.labels, self.label, self._members = _group_pixels(given, workers)

    @functools.cached_property
    def moments(self) -> Moments:
        return region_moments(self._members, self.labels.raster.shape, self._workers)

    @functools.cached_property
    def intensities(self) -> Intensities:
        assert self._pixels is not None
        values = as_kernel_array(self._pixels).reshape(self.labels.raster.size, -1)
        return describe_regions(values, self._members, self._workers)

    @property
    def perimeters(self) -> np.ndarray:
        lengths = region_perimeters(self.labels.raster[0], self.labels.n_regions)
        return lengths if len(lengths) == len(self.label) else lengths[self.label]
