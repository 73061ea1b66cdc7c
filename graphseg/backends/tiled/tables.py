"""The moments, intensities and perimeters of regions, joined from their parts in each tile."""

import math
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np

from ....kernels.labels.cpu.intensities import Intensities, describe_regions
from ....kernels.labels.cpu.regions import list_members
from ....kernels.labels.cpu.shapes import Moments, region_moments, region_perimeters
from .arrays import Box, TiledArray, box_shape, starts_of, within
from .graphs import compact, values_under
from .running import compute, task

_PERIMETER_REACH = 2


def _measure_tile(box: Box, block: np.ndarray, pixels: np.ndarray | None) -> tuple[np.ndarray, ...]:
    labels, ids = compact(block)
    members, corner = list_members(labels.raster, len(ids), 1), np.array(starts_of(box))
    area, boxes, centroid, covariance = region_moments(members, block.shape, 1)
    values = () if pixels is None else describe_regions(values_under(labels, pixels), members, 1)
    return ids, area, boxes + corner, centroid - boxes[:, 0], covariance, *values


def _perimeters(core: Box, window: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    labels, ids = compact(window)
    return ids, region_perimeters(labels.raster[0], len(ids), core[1:])


def _middle_and_rim(box: Box) -> Iterator[Box]:
    """A tile in five parts, so that only thin windows wait for its neighbors."""
    z, y, x = box
    top, left = (min(part.start + _PERIMETER_REACH, part.stop) for part in (y, x))
    bottom, right = max(y.stop - _PERIMETER_REACH, top), max(x.stop - _PERIMETER_REACH, left)
    parts = [(z, slice(y.start, top), x), (z, slice(bottom, y.stop), x)]
    for start, stop in ((x.start, left), (left, right), (right, x.stop)):
        parts.append((z, slice(top, bottom), slice(start, stop)))
    return (part for part in parts if math.prod(box_shape(part)))


class TiledMeasures:
    """The `Measures` of labels in tiles."""

    def __init__(self, labels: TiledArray, pixels: TiledArray | None) -> None:
        self._labels = labels
        tasks = (
            task(_measure_tile, box)(labels.blocks[tile], pixels and pixels.blocks[tile])
            for tile, box in enumerate(labels.tiling.boxes)
        )
        ids, *parts = map(np.concatenate, zip(*compute(*tasks), strict=True))
        order = ids.argsort(stable=True)
        self._parts = [rows[order] for rows in parts]
        self._ids, self._firsts, self._owners = np.unique(
            ids[order], return_index=True, return_inverse=True
        )
        is_sparse = int(self._ids.max(initial=0)) >= math.prod(labels.shape)
        is_wide = is_sparse and labels.dtype == np.uint64  # as in memory, these keep their type
        self.label = self._ids if is_wide else self._ids.astype(np.int64)

    def _join(self, rows: np.ndarray, operation: Any = np.add) -> np.ndarray:
        return operation.reduceat(rows, self._firsts)

    @cached_property
    def moments(self) -> Moments:
        """From whole-number sums about each box's corner, so that a square stays symmetric."""
        counts, boxes, centroids, covariances = self._parts[:4]
        starts, stops = self._join(boxes[:, 0], np.minimum), self._join(boxes[:, 1], np.maximum)
        means = centroids + (boxes[:, 0] - starts[self._owners])
        products = covariances + means[:, :, None] * means[:, None]
        area, first = self._join(counts), self._join(np.rint(means * counts[:, None]))
        second, n = self._join(np.rint(products * counts[:, None, None])), area[:, None, None]
        covariance = (n * second - first[:, :, None] * first[:, None]) * (1 / (n * n))
        centroid = starts + first / area[:, None]
        return Moments(area, np.stack([starts, stops], axis=1), centroid, covariance)

    @cached_property
    def intensities(self) -> Intensities:
        counts, (means, deviations, least, most) = self._parts[0][:, None], self._parts[4:]
        area, origin = self._join(counts), np.nan_to_num(means[self._firsts], posinf=0, neginf=0)
        with np.errstate(invalid="ignore"):
            mean = origin + self._join(counts * (means - origin[self._owners])) / area
            squares = self._join(counts * (deviations**2 + (means - mean[self._owners]) ** 2))
            extremes = self._join(least, np.minimum), self._join(most, np.maximum)
        return Intensities(mean, np.sqrt(squares / area), *extremes)

    @property
    def perimeters(self) -> np.ndarray:
        tiling, tasks, lengths = self._labels.tiling, [], np.zeros(len(self.label))
        for part in (part for box in tiling.boxes for part in _middle_and_rim(box)):
            window = tiling.grown(part, _PERIMETER_REACH)
            tasks.append(task(_perimeters, within(part, window))(self._labels.window(window)))
        for ids, own in compute(*tasks):
            lengths[self._ids.searchsorted(ids)] += own
        return lengths
