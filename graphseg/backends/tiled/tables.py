"""The shapes and intensities of regions, joined from their parts in each tile."""

import math
from collections.abc import Callable, Iterator
from functools import cached_property, partial

import dask
import numpy as np

from ....kernels.measures.euler import euler_numbers
from ....kernels.measures.extents import Extents
from ....kernels.measures.hulls import Outlines
from ....kernels.measures.intensities import Intensities
from ....kernels.measures.shapes import STEP_LENGTHS, Moments, perimeter_steps
from ...inputs.labels import check_unmasked
from ..cpu.measures import HostMeasures
from ..cpu.statistics import number_densely
from .arrays import Box, TiledArray, box_shape, replaced, starts_of, within
from .reductions.joining import Columns, Groups, concatenated
from .reductions.quantiles import Tiles, tiled_quantiles
from .running import compute, task

_REACH = 2  # of the neighborhood that decides a pixel's share of a perimeter or an Euler number

Measure = Callable[[HostMeasures, Box], Columns]


def _measure_tile(
    background: int | None, box: Box, measure: Measure, block: np.ndarray, pixels: np.ndarray | None
) -> Columns:
    """The tile's labels, as uint64 in every tile, and then the columns of `measure`."""
    tile = HostMeasures(block, pixels, 1, background)
    if pixels is not None:
        check_unmasked(tile.raster, pixels)
    return tile.label.astype(np.uint64), *measure(tile, box)


def _moments(has_pixels: bool, tile: HostMeasures, box: Box) -> Columns:
    area, boxes, centroid, covariance = tile.moments
    values = tile.intensities if has_pixels else ()
    return area, boxes + starts_of(box), centroid - boxes[:, 0], covariance, *values


def _third_moments(ids: np.ndarray, centroids: np.ndarray, tile: HostMeasures, box: Box) -> Columns:
    centers = centroids[ids.searchsorted(tile.label.astype(np.uint64))] - starts_of(box)
    return (tile.third_moments_about(centers[:, 1:]),)


def _outlines(tile: HostMeasures, box: Box) -> Columns:
    runs, offsets = tile.outlines
    z, y, x = starts_of(box)
    return np.diff(offsets), runs + np.array([z, y, x, x], np.int32)


def _weighted_sums(tile: HostMeasures, box: Box) -> Columns:
    sums = tile.weighted_sums
    with np.errstate(invalid="ignore"):
        sums[:, 1:] += sums[:, :1] * np.array(starts_of(box))[:, None]
    return (sums,)


def _filled(unused: int, block: np.ndarray) -> np.ndarray:
    """A block with an `unused` label for masked entries, in one type for every block."""
    dtype = block.dtype if block.itemsize == 8 else np.promote_types(block.dtype, np.int32)
    return np.ma.filled(block.astype(dtype, copy=False), unused)


def _perimeter_steps(core: Box, window: np.ndarray) -> Columns:
    labels, ids = number_densely(window, None)
    return ids.astype(np.uint64), perimeter_steps(labels.raster[0], len(ids), core[1:])


def _euler_numbers(core: Box, window: np.ndarray) -> Columns:
    labels, ids = number_densely(window, None)
    return ids.astype(np.uint64), euler_numbers(labels.raster, len(ids), core)


def _middle_and_rim(box: Box, shape: tuple[int, ...]) -> Iterator[Box]:
    """A tile in parts, so that only thin windows wait for its neighbors."""
    for axis, (own, size) in enumerate(zip(box, shape, strict=True)):
        low = min(own.start + _REACH, own.stop) if own.start else 0
        high = max(own.stop - _REACH, low) if own.stop < size else size
        for start, stop in ((own.start, low), (high, own.stop)):
            if math.prod(box_shape(part := replaced(box, axis, start, stop))):
                yield part
        box = replaced(box, axis, low, high)
    if math.prod(box_shape(box)):
        yield box


class TiledMeasures:
    """The `Measures` of labels in tiles. All but the moments and intensities take another pass."""

    def __init__(
        self, labels: TiledArray, pixels: TiledArray | None, background: int | None = None
    ) -> None:
        self._labels = labels
        self._pixels = pixels
        self._background = background
        ids, *self._parts = self._of_tiles(partial(_moments, pixels is not None), pixels)
        self._groups = Groups(ids)
        (self._ids,) = self._groups.keys
        is_sparse = int(self._ids.max(initial=0)) >= math.prod(labels.shape)
        is_wide = is_sparse and labels.dtype == np.uint64  # as in memory, these keep their type
        self.label = self._ids if is_wide else self._ids.astype(np.int64)

    def _of_tiles(self, measure: Measure, pixels: TiledArray | None = None) -> Columns:
        shared = dask.delayed(measure, pure=False, traverse=False)  # a cluster is sent it once
        tasks = (
            task(_measure_tile, self._background, box)(
                shared, block, pixels and pixels.blocks[tile]
            )
            for tile, (box, block) in enumerate(
                zip(self._labels.tiling.boxes, self._labels.blocks, strict=True)
            )
        )
        return concatenated(compute(*tasks))

    def _sum_of_windows(self, measure: Callable[[Box, np.ndarray], Columns]) -> np.ndarray:
        """The sum of a measure to which each pixel adds by its neighborhood."""
        unused = int(np.count_nonzero(self._ids == np.arange(len(self._ids), dtype=np.uint64)))
        labels = self._labels.map(partial(_filled, unused))
        tiling, tasks = labels.tiling, []
        for part in (part for box in tiling.boxes for part in _middle_and_rim(box, tiling.shape)):
            window = tiling.grown(part, _REACH)
            tasks.append(task(measure, within(part, window))(labels.window(window)))
        ids, rows = concatenated(compute(*tasks))
        groups = Groups(ids)
        return groups.join(rows)[groups.keys[0].searchsorted(self._ids)]

    @property
    def extents(self) -> Extents:
        return Extents(self.label, *self.moments[:3])

    @cached_property
    def moments(self) -> Moments:
        """From whole-number sums about each box's corner, so that a square stays symmetric."""
        counts, boxes, centroids, covariances = self._parts[:4]
        join = self._groups.join
        starts, stops = join(boxes[:, 0], np.minimum), join(boxes[:, 1], np.maximum)
        means = centroids + (boxes[:, 0] - starts[self._groups.of_row])
        products = covariances + means[:, :, None] * means[:, None]
        area, first = join(counts), join(np.rint(means * counts[:, None]))
        second, n = join(np.rint(products * counts[:, None, None])), area[:, None, None]
        covariance = (n * second - first[:, :, None] * first[:, None]) * (1 / (n * n))
        centroid = starts + first / area[:, None]
        return Moments(area, np.stack([starts, stops], axis=1), centroid, covariance)

    @property
    def third_moments(self) -> np.ndarray:
        _, sums = self._of_tiles(partial(_third_moments, self._ids, self.moments.centroid))
        return self._groups.join(sums)

    @property
    def outlines(self) -> Outlines:
        _, counts, runs = self._of_tiles(_outlines)
        order = np.lexsort((runs[:, 1], runs[:, 0], self._groups.of_row.repeat(counts)))
        return Outlines(runs[order], np.concatenate([[0], self._groups.join(counts).cumsum()]))

    @property
    def perimeters(self) -> np.ndarray:
        return self._sum_of_windows(_perimeter_steps) @ STEP_LENGTHS

    @property
    def euler_numbers(self) -> np.ndarray:
        return self._sum_of_windows(_euler_numbers)

    @cached_property
    def intensities(self) -> Intensities:
        counts, (means, deviations, least, most) = self._parts[0][:, None], self._parts[4:]
        extremes = self._groups.join(least, np.minimum), self._groups.join(most, np.maximum)
        return Intensities(*self._groups.join_spreads(counts, means, deviations), *extremes)

    @property
    def weighted_sums(self) -> np.ndarray:
        return self._groups.join(self._of_tiles(_weighted_sums, self._pixels)[1])

    @property
    def medians(self) -> np.ndarray:
        assert self._pixels is not None
        tiles = Tiles(self._labels.blocks, self._pixels.blocks, self._ids, self._background)
        _, _, least, most = self.intensities
        area = np.broadcast_to(self.moments.area[:, None], least.shape)
        return tiled_quantiles(tiles, area, least, most, [0.5])[:, 0]
