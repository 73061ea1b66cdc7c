"""The `Backend` of a CPU, which takes a batch's images one by one unless they are small."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from ....core.arrays import as_kernel_array, as_readonly_contiguous, check_array
from ....core.typing import Array, ArrayLike, Labels
from ....kernels.ghs.cpu.luminance import downsample_luminance
from ....kernels.image.cpu.layouts import is_planar
from ....kernels.image.cpu.noise import estimate_noise
from ....kernels.image.cpu.smoothing import smooth
from ....kernels.image.spec import NO_MASK
from ....kernels.labels.cpu.batch_graphs import MAX_REGIONS, batch_graphs
from ....kernels.labels.cpu.boundaries import boundary_statistics
from ....kernels.labels.cpu.planar import paint_planes
from ....kernels.labels.cpu.regions import list_members, measure_regions, paint_regions
from ....kernels.linkage.reciprocal import reducible_linkage
from ....kernels.morphology.cpu.basins import find_basins
from ....kernels.outlines.simplification import trace_outlines
from ....kernels.outlines.vertices import Vertices
from ....kernels.runtime.blas import map_items
from ....kernels.slic.cpu.clustering import cluster
from ....kernels.slic.cpu.connectivity import enforce_connectivity
from ....kernels.slic.cpu.moments import sum_moments
from ....kernels.slic.cpu.sweeps import RegionModels, centers_of, move_boundaries
from ....kernels.slic.spec import Clustering, Grid
from ...cuts import Dendrogram
from ...graph import RegionGraph, concatenate_graphs, offsets_of
from ...inputs.cells import cell_image, upsample
from ...inputs.graphs import Graph, SparseMatrix
from ...inputs.images import CheckedImages, check_image
from ...inputs.labels import CheckedLabels, as_labels
from ...inputs.value_range import PixelSource
from ...network.tokens import Tokens, find_tokens
from ...options import ImageOptions, SlicOptions
from ...raster import ImageGroup, Labeling, Raster
from ...weights.base import BoundaryRange, Linkage, Regions, Schedule
from ...weights.learned_odds import PERCEPTRON
from ..base import Backend, GroupWork
from ..grids import lay_grid
from ..measures import Measures
from ..reduction import Reduction
from ..streaks import inpaint_streaks
from .basins import find_heights, sum_map
from .binning import BinStages
from .contrast import gather_cues, linkage_of_cues
from .graphs import build_graph, measure_boundaries, overlap_matrix
from .images import HostSource, clipped_pixels, working_colors, working_planes
from .labeling import find_components, find_distances, relabel_values
from .learned import gather_learned_cues, learned_linkage
from .lockstep import are_small_and_plain, slic_in_lockstep
from .measures import HostMeasures
from .merging import merge_in_rounds
from .statistics import reduce_values, sum_labels

Result = TypeVar("Result")

_MAX_COPIED_BYTES = 2**28  # of a batch that is not contiguous with its channels last


def _for_kernels(labeling: Labeling, raster: Raster) -> CheckedLabels:
    labels = as_readonly_contiguous(labeling.labels)
    return CheckedLabels(labels, raster.image_shape, int(labeling.counts[0]))


class CpuBackend(Backend):
    """Numba kernels on `workers` threads. Its labels are one image's (depth, height, width)."""

    def __init__(self, workers: int) -> None:
        self.workers = workers

    def asarray(self, array: ArrayLike, name: str) -> Array:
        return check_array(array, name)

    def pixel_source(self, pixels: Array, raster: Raster) -> PixelSource:
        stacked = as_kernel_array(pixels).reshape(-1, *raster.shape, pixels.shape[-1])
        return HostSource(stacked, raster.mask, self.workers)

    def color_source(self, pixels: Array, raster: Raster) -> PixelSource:
        if not isinstance(pixels, np.ndarray) or pixels.flags.c_contiguous:
            return self.pixel_source(pixels, raster)
        images = pixels.reshape(1, *raster.shape, -1)
        if not is_planar(images):
            return self.pixel_source(pixels, raster)
        planes = as_kernel_array(images.transpose(0, 4, 1, 2, 3))
        return HostSource(planes.transpose(0, 2, 3, 4, 1), raster.mask, self.workers)

    def batch_size(self, images: Array, superpixels: int) -> int:
        if images.flags.c_contiguous:
            return len(images)
        return max(_MAX_COPIED_BYTES // images[0].nbytes, self.workers)

    def _map_images(
        self, images: CheckedImages, work: Callable[["CpuBackend", int], Result]
    ) -> list[Result]:
        """`work(backend, number)` for each image. The threads share out the images, if several."""
        backend = self if images.n_images == 1 else CpuBackend(1)

        def task(number: int) -> Result:
            try:
                return work(backend, number)
            except ValueError as error:
                if images.first is None:
                    raise
                raise ValueError(f"images[{images.first + number}]: {error}") from None

        if images.n_images == 1:
            return [task(0)]
        return map_items(task, range(images.n_images), self.workers)

    def map_groups(self, images: CheckedImages, work: GroupWork, count: int) -> Sequence[Labels]:
        if images.n_images == 1:
            (found,) = self._map_images(images, lambda backend, _: work(backend, images.group()))
            return [labeling.labels[None] for labeling in found]
        results = [np.empty(images.source.pixels.shape[:4], np.int32) for _ in range(count)]

        def store(backend: Backend, number: int) -> None:
            found = work(backend, images.group(slice(number, number + 1)))
            for result, labeling in zip(results, found, strict=True):
                result[number] = labeling.labels

        self._map_images(images, store)
        return results

    def no_labels(self, raster: Raster, images: int) -> Labeling:
        return Labeling(np.full(raster.shape, -1, np.int32), [0])

    def lay_grid(self, image: ImageGroup, options: SlicOptions) -> Grid:
        return lay_grid(image.raster, options, self.workers)

    def working_colors(self, image: ImageGroup, passes: int) -> Any:
        return working_planes(image, passes, self.workers)

    def smooth(self, image: ImageGroup, colors: Any, passes: Sequence[int]) -> Any:
        planes, spare = colors
        return smooth(planes, spare, passes[0], image.raster.spacing, self.workers), None

    def cluster(self, image: ImageGroup, colors: Any, grid: Grid, clustering: Clustering) -> Any:
        return cluster(colors[0], grid, image.raster.spacing, clustering, self.workers)

    def connect(self, clusters: Any) -> Labeling:
        labels, centers = clusters
        return Labeling(labels, [enforce_connectivity(labels, centers, self.workers)])

    def slic_in_lockstep(self, images: CheckedImages, options: SlicOptions) -> Labels | None:
        return slic_in_lockstep(images, options, self.workers)

    def check_refinement(self) -> None:
        return None

    def sum_moments(self, image: ImageGroup, colors: Any, labeling: Labeling) -> np.ndarray:
        return sum_moments(colors[0], labeling.labels, int(labeling.counts[0]), self.workers)

    def move_boundaries(
        self, image: ImageGroup, colors: Any, labeling: Labeling, models: RegionModels
    ) -> Any:
        moved = move_boundaries(colors[0], labeling.labels, models, 0, self.workers)
        return moved, centers_of(models)

    def inpaint_streaks(self, image: ImageGroup) -> ImageGroup:
        filled = inpaint_streaks(image.pixels[0], image.ranges[0], image.raster.mask)
        return image._replace(pixels=as_readonly_contiguous(filled[None]))

    def estimate_noise(self, image: ImageGroup, colors: Any) -> np.ndarray:
        return estimate_noise(colors[0], image.raster.mask)[None]

    def downsample_luminance(self, image: ImageGroup, colors: Any, block: tuple[int, ...]) -> Any:
        return downsample_luminance(colors[0], image.luminance_channels, block, self.workers)

    def upsample(self, image: ImageGroup, raster: Raster) -> ImageGroup:
        pixels = as_readonly_contiguous(upsample(image.pixels, raster.shape))
        return image._replace(pixels=pixels, all_channels=pixels, raster=raster)

    def clip_outliers(self, image: ImageGroup) -> Any:
        return clipped_pixels(image)

    def label_components(self, labels: Array, raster: Raster) -> Labeling:
        found, count = find_components(labels, NO_MASK, 1, None, 0, self.workers)
        return Labeling(found, [count])

    def build_graph(self, labeling: Labeling, raster: Raster, pixels: Any) -> RegionGraph:
        labels = _for_kernels(labeling, raster)
        if pixels is None or pixels.shape[:3] == raster.shape:
            return build_graph(labels, pixels, 1, raster.units, self.workers)
        graph = build_graph(labels, None, 1, raster.units, self.workers)
        overlaps = overlap_matrix(labels, cell_image(raster.shape, pixels.shape[:3]))
        sums = overlaps @ pixels.reshape(math.prod(pixels.shape[:3]), -1)
        return replace(graph, mean=sums / overlaps.sum(axis=1)[:, None])

    def mean_colors(self, image: ImageGroup, means: Array) -> Array:
        return working_colors(means, image.ranges[0], image.lab)

    def measure_boundaries(
        self, labeling: Labeling, raster: Raster, values: Any, takes_greater: bool = False
    ) -> Any:
        labels = _for_kernels(labeling, raster)
        if not takes_greater:
            return measure_boundaries(labels, values, 1, raster.units, self.workers)
        rows = as_kernel_array(values)  # the watershed has found them finite
        return boundary_statistics(
            labels.raster, rows, labels.n_regions, 1, raster.units, self.workers, takes_greater
        )

    def boundary_heights(self, values: Any, raster: Raster, value_range: BoundaryRange) -> Any:
        return find_heights(values[0], self.inside(raster), raster, value_range, self.workers)[None]

    def find_basins(
        self, values: Any, raster: Raster, markers: Array | None, name: str
    ) -> tuple[Labeling, np.ndarray]:
        seeds = None if markers is None else markers.reshape(raster.shape)
        heights = as_kernel_array(values[0])
        labels, marks = find_basins(heights, self.inside(raster), seeds, name, self.workers)
        return Labeling(labels, [len(marks)]), marks

    def sum_boundary(self, labeling: Labeling, values: Any) -> tuple[np.ndarray, np.ndarray]:
        labels = as_readonly_contiguous(labeling.labels)
        return sum_map(labels, int(labeling.counts[0]), values, self.workers)

    def merge_in_rounds(
        self, regions: Regions, linkage: Linkage, schedule: Schedule
    ) -> Sequence[Dendrogram]:
        return [merge_in_rounds(regions.graph.edges, linkage, schedule, self.workers)]

    def contrast_linkage(self, regions: Regions) -> Linkage:
        return linkage_of_cues(gather_cues(regions, self.workers))

    def find_tokens(self, image: ImageGroup) -> Tokens:
        return find_tokens(image, self.workers)

    def learned_linkage(self, regions: Regions) -> Linkage:
        return learned_linkage(gather_learned_cues(regions, self.workers), PERCEPTRON)

    def bin_stages(self, image: ImageGroup, factors: tuple[int, ...]) -> BinStages:
        return BinStages(image, factors, self.workers)

    def renumber(self, labeling: Labeling, numbers: Sequence[np.ndarray]) -> Labeling:
        table = np.concatenate([[-1], numbers[0]], dtype=np.int32)
        labels = paint_regions(labeling.labels, table, labeling.labels, self.workers)
        return Labeling(labels, [int(table.max()) + 1])

    def connected_components(
        self, values: Array, raster: Raster, connectivity: int, background: int | None, start: int
    ) -> Labels:
        options = connectivity, background, start, self.workers
        return find_components(values, raster.mask, *options)[0]

    def distance_transform(self, values: Array, raster: Raster) -> Array:
        return find_distances(values, raster, self.workers)

    def relabel(self, labels: Array, background: int | None, start: int) -> tuple[Labels, Array]:
        return relabel_values(labels, background, start, self.workers)

    def region_graph(
        self,
        labels: Array,
        pixels: Array | None,
        connectivity: int,
        spacing: tuple[float, ...] | None,
        boundary: Array | None,
    ) -> RegionGraph:
        checked = as_labels(labels, workers=self.workers)
        values = None if pixels is None else as_kernel_array(pixels)
        return build_graph(checked, values, connectivity, spacing, self.workers, boundary)

    def region_measures(
        self, labels: Array, pixels: Array | None, background: int | None
    ) -> Measures:
        return HostMeasures(labels, pixels, self.workers, background)

    def trace_outlines(self, labels: Array, tolerance: float) -> Vertices:
        raster = as_labels(labels, workers=self.workers).raster
        return trace_outlines(raster[0], tolerance, self.workers)

    def batch_graphs(self, labels: Labels, images: CheckedImages) -> RegionGraph:
        counts = labels.reshape(len(labels), -1).max(axis=1).astype(np.int64) + 1
        pixels = images.source.pixels
        if are_small_and_plain(images) and counts.max() <= MAX_REGIONS:
            offsets = offsets_of(counts)
            arrays, edge_counts = batch_graphs(labels[:, 0], pixels[:, 0], offsets, self.workers)
            graph = RegionGraph(*arrays)
            return replace(graph, node_offsets=offsets, edge_offsets=offsets_of(edge_counts))

        def graph_of(backend: Backend, number: int) -> RegionGraph:
            labeling = Labeling(labels[number], [counts[number]])
            return backend.build_graph(labeling, images.raster, pixels[number])

        return concatenate_graphs(self._map_images(images, graph_of))

    def reduce_regions(self, labels: CheckedLabels, values: Array, reduction: Reduction) -> Array:
        return reduce_values(labels, values, reduction, self.workers)

    def sum_by_label(self, labels: CheckedLabels, values: Array) -> Array:
        return sum_labels(labels, values, self.workers)

    def region_areas(self, labels: CheckedLabels) -> Array:
        members = list_members(labels.raster, labels.n_regions, self.workers)
        return measure_regions(members, labels.raster.shape, self.workers)[0]

    def pool_cells(
        self, labels: CheckedLabels, cells: Labels, values: Array, count: int, to_cells: bool
    ) -> Array:
        matrix = overlap_matrix(labels, cells, count)
        return (matrix.T if to_cells else matrix) @ values

    def paint_planes(self, labels: CheckedLabels, table: Array, out: Array) -> None:
        paint_planes(labels.raster, table, out, self.workers)

    def paint(self, labels: Array, table: Array) -> Array:
        out = np.empty(labels.shape + table.shape[1:], table.dtype)
        return paint_regions(labels, np.ascontiguousarray(table), out, self.workers)

    def reducible_linkage(
        self, nodes: int, ends: Array, weights: Array, sizes: Array | float, is_complete: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        return reducible_linkage(nodes, ends, weights, sizes, is_complete)

    def laplacian(self, graph: Graph) -> SparseMatrix:
        from .spectra import sparse_laplacian  # SciPy is slow to import

        return sparse_laplacian(graph)

    def eigenpairs(self, graphs: Sequence[Graph], k: int) -> list[tuple[Array, Array]]:
        from .spectra import lowest_eigenpairs

        each = max(self.workers // max(len(graphs), 1), 1)
        return map_items(lambda graph: lowest_eigenpairs(graph, k, each), graphs, self.workers)


def check_host_image(image: ArrayLike, mask: Any = None, **options: Any) -> ImageGroup:
    """An image checked on one thread, for code that needs only its ranges or a few stages."""
    return check_image(CpuBackend(1), image, ImageOptions(**options), mask)
