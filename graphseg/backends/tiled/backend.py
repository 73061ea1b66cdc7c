"""The `Backend` of images in tiles. Only the samples and the region graph are held whole.

So the stages on graphs are the CPU's, and those on pixels run the CPU's kernels tile by tile.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import dask
import numpy as np

from ....core.arrays import check_no_gradient, is_dask
from ....core.typing import Array, ArrayLike, Labels
from ....kernels.labels.cpu.regions import paint_regions
from ....kernels.outlines.vertices import Vertices
from ....kernels.slic.cpu.sweeps import RegionModels, centers_of
from ....kernels.slic.spec import Clustering, Grid
from ...graph import RegionGraph
from ...inputs.labels import check_integers
from ...inputs.side_arrays import GivenArrays, MergeInputs
from ...inputs.value_range import PixelSource
from ...options import HierarchyOptions, SlicOptions
from ...raster import ImageGroup, Labeling, Raster
from ...weights.base import BoundaryRange
from ..base import Backend
from ..cpu.backend import CpuBackend
from ..cpu.images import clipped_pixels
from ..grids import lay_grid
from ..measures import Measures
from ..reduction import Reduction
from .arrays import TiledArray, box_shape
from .clustering import cluster_tiles
from .connectivity import connect_tiles
from .contrast import estimate_tiled_noise, tiled_luminance, without_streaks
from .graphs import build_tiled_graph
from .images import TiledSource, apply_to_window, check_lazy, check_tiled_mask, tiles_of_pixels
from .memory import check_room
from .morphology.basins import find_tiled_basins
from .morphology.binning import TiledBinStages
from .morphology.components import tiled_components
from .morphology.distances import tiled_distances
from .morphology.heights import LazyHeights, sum_tiled_map, tiled_map
from .morphology.relabeling import relabel_tiles
from .outlines import tiled_outlines
from .reductions.statistics import reduce_tiles
from .refinement import move_tiled_boundaries, sum_tiled_moments
from .running import task
from .side_inputs.boundaries import graph_in_tiles, measure_tiled_boundaries
from .side_inputs.features import upsample_tiles
from .side_inputs.loading import load_in_tiles
from .tables import TiledMeasures


def _look_up(table: np.ndarray, block: np.ndarray) -> np.ndarray:
    return paint_regions(block, table, np.empty(block.shape, np.int32), 1)


def _apply_to_chunk(labels: np.ndarray, function: Callable[..., Any], like: np.ndarray) -> Any:
    """`like` is a result with no pixels."""
    if not labels.size:
        return np.empty(labels.shape + like.shape[labels.ndim :], like.dtype)
    return np.asarray(function(labels, workers=1))


def _in_tiles(labels: Any, pixels: Any) -> tuple[TiledArray, TiledArray | None]:
    """Both in the chunks of the labels, or of the pixels if only those have any."""
    check_integers(labels, "labels")
    tiling = TiledArray.of(labels if is_dask(labels) else pixels, labels.ndim, "labels").tiling
    tiles = TiledArray.of(labels, labels.ndim, "labels", tiling)
    return tiles, None if pixels is None else TiledArray.of(pixels, labels.ndim, "image", tiling)


class TiledBackend(CpuBackend):
    """Its pixels and labels are `TiledArray`s. Its working colors are the passes of smoothing."""

    def asarray(self, array: ArrayLike, name: str) -> Array:
        return check_lazy(array, name)

    def check_mask(self, mask: ArrayLike | None, hidden: Any, pixels: Array) -> Any:
        return check_tiled_mask(mask, pixels)

    def pixel_source(self, pixels: Array, raster: Raster) -> PixelSource:
        return TiledSource(tiles_of_pixels(pixels), pixels.shape[-1], raster.mask)

    def load_merge_inputs(self, given: GivenArrays, options: HierarchyOptions) -> MergeInputs:
        return load_in_tiles(given, options)

    def export(self, labeling: Labeling, raster: Raster) -> Labels:
        return labeling.labels.to_labels(raster.axes)

    def no_labels(self, raster: Raster, images: int) -> Labeling:
        tiling = raster.mask.tiles.tiling
        blocks = [task(np.full, box_shape(box), -1, np.int32)() for box in tiling.boxes]
        return Labeling(TiledArray(tiling, blocks), [0])

    def lay_grid(self, image: ImageGroup, options: SlicOptions) -> Grid:
        check_room(image.raster, options, image.channels)
        return lay_grid(image.raster, options, 1)

    def working_colors(self, image: ImageGroup, passes: int) -> int:
        return passes

    def smooth(self, image: ImageGroup, colors: int, passes: Sequence[int]) -> int:
        return passes[0]

    def cluster(self, image: ImageGroup, colors: int, grid: Grid, clustering: Clustering) -> Any:
        return image.pixels.tiling, *cluster_tiles(image, grid, colors, clustering, self.workers)

    def connect(self, clusters: Any) -> Labeling:
        labels, count = connect_tiles(*clusters)
        return Labeling(labels, [count])

    def sum_moments(self, image: ImageGroup, colors: int, labeling: Labeling) -> np.ndarray:
        return sum_tiled_moments(image, colors, labeling.labels, int(labeling.counts[0]))

    def move_boundaries(
        self, image: ImageGroup, colors: int, labeling: Labeling, models: RegionModels
    ) -> Any:
        tiles = move_tiled_boundaries(image, colors, labeling.labels, models)
        return labeling.labels.tiling, tiles, centers_of(models)

    def inpaint_streaks(self, image: ImageGroup) -> ImageGroup:
        return without_streaks(image)

    def estimate_noise(self, image: ImageGroup, colors: int) -> np.ndarray:
        return estimate_tiled_noise(image)[None]

    def downsample_luminance(self, image: ImageGroup, colors: int, block: tuple[int, ...]) -> Any:
        return tiled_luminance(image, block)

    def upsample(self, image: ImageGroup, raster: Raster) -> ImageGroup:
        return upsample_tiles(image, raster)

    def clip_outliers(self, image: ImageGroup) -> TiledArray:
        tiling = image.pixels.tiling
        return TiledArray(tiling, [apply_to_window(image, clipped_pixels, b) for b in tiling.boxes])

    def label_components(self, labels: Any, raster: Raster) -> Labeling:
        found, count = tiled_components(labels, raster.mask, 1, None, 0)
        return Labeling(found, [count])

    def build_graph(self, labeling: Labeling, raster: Raster, pixels: Any) -> RegionGraph:
        return build_tiled_graph(labeling.labels, pixels, raster.axes, 1, raster.units)

    def measure_boundaries(
        self, labeling: Labeling, raster: Raster, values: Any, takes_greater: bool = False
    ) -> Any:
        labels, count = labeling.labels, int(labeling.counts[0])
        return measure_tiled_boundaries(labels, values, count, 1, raster.units, takes_greater)

    def inside(self, raster: Raster) -> TiledArray | None:
        return raster.mask.tiles if raster.mask.size else None

    def boundary_map(self, values: Any, raster: Raster) -> Any:
        return tiled_map(values, self.inside(raster))

    def boundary_heights(self, values: Any, raster: Raster, value_range: BoundaryRange) -> Any:
        return LazyHeights.of(values, self.inside(raster), raster, value_range)

    def find_basins(
        self, values: Any, raster: Raster, markers: Any, name: str
    ) -> tuple[Labeling, np.ndarray]:
        if not (markers is None or isinstance(markers, TiledArray)):
            markers = TiledArray.of(markers, raster.axes, "markers", values.tiling)
        labels, marks = find_tiled_basins(values, self.inside(raster), markers, name)
        return Labeling(labels, [len(marks)]), marks

    def sum_boundary(self, labeling: Labeling, values: Any) -> tuple[np.ndarray, np.ndarray]:
        return sum_tiled_map(labeling.labels, int(labeling.counts[0]), values)

    find_tokens = Backend.find_tokens  # which refuses: the network sees a whole picture

    def bin_stages(self, image: ImageGroup, factors: tuple[int, ...]) -> TiledBinStages:
        return TiledBinStages(image, factors, self.workers)

    def renumber(self, labeling: Labeling, numbers: Sequence[np.ndarray]) -> Labeling:
        table = np.concatenate([[-1], numbers[0]], dtype=np.int32)
        return Labeling(labeling.labels.map(partial(_look_up, table)), [int(table.max()) + 1])

    def copy(self, labeling: Labeling) -> Labeling:
        return labeling

    def connected_components(
        self, values: Array, raster: Raster, connectivity: int, background: int | None, start: int
    ) -> Labels:
        tiles = TiledArray.of(values, raster.axes, "image")
        found, _ = tiled_components(tiles, raster.mask, connectivity, background, start)
        return found.to_labels(raster.axes)

    def distance_transform(self, values: Array, raster: Raster) -> Array:
        return tiled_distances(values, raster)

    def relabel(self, labels: Array, background: int | None, start: int) -> tuple[Labels, Array]:
        return relabel_tiles(labels, background, start)

    def region_graph(
        self,
        labels: Array,
        pixels: Array | None,
        connectivity: int,
        spacing: tuple[float, ...] | None,
        boundary: Array | None,
    ) -> RegionGraph:
        return graph_in_tiles(labels, pixels, boundary, connectivity, spacing)

    def region_measures(
        self, labels: Array, pixels: Array | None, background: int | None
    ) -> Measures:
        return TiledMeasures(*_in_tiles(labels, pixels), background)

    def reduce_chunks(
        self, function: Callable[..., Array], labels: Array, values: Array, reduction: Reduction
    ) -> Array:
        images = zip(labels, values, strict=True)
        return np.concatenate([reduce_tiles(function, *image, reduction) for image in images])

    def trace_outlines(self, labels: Array, tolerance: float) -> Vertices:
        return tiled_outlines(labels, tolerance, self.workers)

    def map_chunks(
        self, function: Callable[..., Any], labels: Any, new_axis: int, batched: bool
    ) -> Any:
        """An error in a chunk is raised when that chunk is computed."""
        if batched:
            raise TypeError("a batch must be in memory; compute() the labels")
        one_pixel = function(np.full((1,) * labels.ndim, -1), workers=1)
        check_no_gradient(one_pixel, "values")
        one_pixel = np.asarray(one_pixel)
        added = range(new_axis, new_axis + one_pixel.ndim - labels.ndim)
        last = range(labels.ndim, one_pixel.ndim)
        like = np.moveaxis(one_pixel, added, last)[:0]

        def with_added_axes_last(chunk: np.ndarray, workers: int) -> np.ndarray:
            return np.moveaxis(np.asarray(function(chunk, workers=workers)), added, last)

        result = labels.map_blocks(
            _apply_to_chunk,
            dask.delayed(with_added_axes_last, pure=False, traverse=False),
            like,
            new_axis=last,
            chunks=labels.chunks + like.shape[labels.ndim :],
            meta=np.empty((0,) * like.ndim, like.dtype),
        )
        return np.moveaxis(result, last, added)
