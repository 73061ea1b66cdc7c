"""The `Backend` of a CUDA device, which takes a batch of images through each kernel at once."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np

from ....core.checks import MAX_PIXELS
from ....core.devices import MAX_MATRICES, asnumpy, check_device_array, device_context, import_cupy
from ....core.typing import Array, ArrayLike, DeviceArray, Labels
from ....kernels.ghs.cuda.luminance import downsample_luminance, estimate_noise
from ....kernels.image.cuda.levels import smooth, working_levels
from ....kernels.labels.cuda.components import label_components
from ....kernels.labels.cuda.regions import measure_regions, renumber, sum_across
from ....kernels.linkage.cuda.reciprocal import reducible_linkage
from ....kernels.morphology.cuda.basins import find_basins
from ....kernels.slic.cuda.clustering import cluster
from ....kernels.slic.cuda.connectivity import enforce_connectivity
from ....kernels.slic.spec import Clustering
from ...cuts import Cut, Dendrogram
from ...graph import RegionGraph, offsets_of, with_boundary
from ...inputs.cells import cell_image, upsample
from ...inputs.graphs import Graph, SparseMatrix
from ...inputs.images import CheckedImages
from ...inputs.labels import CheckedLabels, as_labels
from ...options import SlicOptions
from ...raster import ImageGroup, Labeling, Raster
from ...weights.base import BoundaryRange, Linkage, Regions, Schedule
from ..base import Backend, GroupWork, HostGraph
from ..measures import Measures
from ..reduction import Reduction
from ..streaks import inpaint_streaks
from .contrast import contrast_linkage
from .graphs import Graphs, build_graphs, ends_of, measure_boundaries, with_empty_rows
from .heights import find_heights, greater_of_pairs
from .images import DeviceSource, clipped_pixels, device_mask, for_cuda_kernels, mean_colors
from .labeling import find_components, relabel_values
from .layouts import DeviceGrid, lay_device_grid
from .merging import DeviceDendrograms, merge_in_rounds
from .spectra import device_eigenpairs, device_laplacian
from .statistics import reduce_values, sum_labels

_MAX_CHANNELS = 1024  # the contrast weight takes the eigenvectors of their covariance
_SHARE_OF_MEMORY = 1 / 8  # for one piece of a batch; the rest is left to the caller
_BYTES_PER_PIXEL = 28
_BYTES_PER_SUPERPIXEL = 2500
_BYTES_PER_CHANNEL = 12


class CudaBackend(Backend):
    """CUDA kernels on `device`, and on the stream that `given` is ordered by.

    Its pixels and labels have a first axis of images, and its rows are padded to one length.
    """

    def __init__(self, given: object, device: str) -> None:
        self.xp = import_cupy()
        self._context = device_context(given, device)

    def __enter__(self) -> Self:
        self._context.__enter__()
        return self

    def __exit__(self, *_: object) -> None:
        self._context.__exit__(None, None, None)

    def asarray(self, array: ArrayLike, name: str) -> DeviceArray:
        return check_device_array(array, name)

    def pixel_source(self, pixels: DeviceArray, raster: Raster) -> DeviceSource:
        if (channels := pixels.shape[-1]) > _MAX_CHANNELS:
            raise ValueError(
                f"image has {channels} channels, and the GPU takes {_MAX_CHANNELS}; use the CPU"
            )
        stacked = for_cuda_kernels(pixels).reshape(-1, *raster.shape, channels)
        return DeviceSource(stacked, raster.mask, device_mask(self.xp, raster.mask))

    def batch_size(self, images: Array, superpixels: int) -> int:
        pixels, channels = math.prod(images.shape[1:-1]), images.shape[-1]
        regions = min(superpixels, pixels)
        size = pixels * _BYTES_PER_PIXEL + regions * _BYTES_PER_SUPERPIXEL
        size += (pixels + 10 * regions) * channels * _BYTES_PER_CHANNEL
        memory = int(self.xp.cuda.Device().mem_info[1] * _SHARE_OF_MEMORY)
        return max(min(memory // size, MAX_PIXELS // pixels, MAX_MATRICES), 1)

    def map_groups(self, images: CheckedImages, work: GroupWork, count: int) -> Sequence[Labels]:
        return images.map_types(
            lambda chosen: [labeling.labels for labeling in work(self, images.group(chosen))]
        )

    def no_labels(self, raster: Raster, images: int) -> Labeling:
        return Labeling(self.xp.full((images, *raster.shape), -1, np.int32), np.zeros(images, int))

    def lay_grid(self, image: ImageGroup, options: SlicOptions) -> DeviceGrid:
        return lay_device_grid(image, options)

    def working_colors(self, image: ImageGroup, passes: int) -> DeviceArray:
        return working_levels(
            image.pixels, image.device_mask, image.ranges, image.lab, passes, image.raster.spacing
        )

    def smooth(self, image: ImageGroup, colors: DeviceArray, passes: Sequence[int]) -> DeviceArray:
        return smooth(colors, np.array(passes), image.raster.spacing)

    def cluster(
        self, image: ImageGroup, colors: DeviceArray, grid: DeviceGrid, clustering: Clustering
    ) -> Any:
        return cluster(colors, image.device_mask, grid.layout, image.raster.spacing, clustering)

    def connect(self, clusters: Any) -> Labeling:
        return Labeling(*enforce_connectivity(*clusters))

    def inpaint_streaks(self, image: ImageGroup) -> ImageGroup:
        pixels = image.pixels.copy()
        for number in np.flatnonzero(image.has_outliers).tolist():
            ranges = image.ranges[number]
            pixels[number, 0] = inpaint_streaks(pixels[number, 0], ranges, image.raster.mask)
        return image._replace(pixels=pixels)

    def estimate_noise(self, image: ImageGroup, colors: DeviceArray) -> np.ndarray:
        return estimate_noise(colors, image.raster.mask)

    def downsample_luminance(self, image: ImageGroup, colors: Any, block: tuple[int, ...]) -> Any:
        return downsample_luminance(colors, image.luminance_channels, block)

    def upsample(self, image: ImageGroup, raster: Raster) -> ImageGroup:
        pixels = upsample(image.pixels, raster.shape, 1)
        mask = device_mask(self.xp, raster.mask)
        return image._replace(pixels=pixels, all_channels=pixels, device_mask=mask, raster=raster)

    def clip_outliers(self, image: ImageGroup) -> DeviceArray:
        return clipped_pixels(image)

    def label_components(self, labels: DeviceArray, raster: Raster) -> Labeling:
        found, counts = label_components(self.xp.ascontiguousarray(labels)[None])
        return Labeling(found, asnumpy(counts))

    def build_graph(self, labeling: Labeling, raster: Raster, pixels: Any) -> Graphs:
        labels, counts = labeling.labels, asnumpy(labeling.counts)
        if pixels is None or pixels.shape[1:4] == raster.shape:
            return build_graphs(labels, counts, pixels, raster.axes, raster.units)
        graphs = build_graphs(labels, counts, None, raster.axes, raster.units)
        cells = cell_image(raster.shape, pixels.shape[1:4], self.xp)
        rows = for_cuda_kernels(pixels).reshape(-1, pixels.shape[4])
        sums = sum_across(labels, int(counts[0]), cells, rows)
        return graphs._replace(mean=sums / raster.in_pixels(graphs.area)[..., None])

    def mean_colors(self, image: ImageGroup, means: DeviceArray) -> DeviceArray:
        return mean_colors(image, means)

    def measure_boundaries(
        self, labeling: Labeling, raster: Raster, values: Any, takes_greater: bool = False
    ) -> Any:
        edges = self.build_graph(labeling, raster, None).edges
        if takes_greater:
            values = greater_of_pairs(values[0], raster.axes)
        return measure_boundaries(labeling.labels, edges, values, raster.units)

    def boundary_heights(self, values: Any, raster: Raster, value_range: BoundaryRange) -> Any:
        return find_heights(values[0], self.inside(raster), raster, value_range)[None]

    def find_basins(
        self, values: Any, raster: Raster, markers: Array | None, name: str
    ) -> tuple[Labeling, np.ndarray]:
        seeds = None if markers is None else markers.reshape(raster.shape)
        heights = for_cuda_kernels(values[0])
        labels, marks = find_basins(heights, self.inside(raster), seeds, name)
        return Labeling(labels[None], np.array([len(marks)])), asnumpy(marks)

    def sum_boundary(self, labeling: Labeling, values: Any) -> tuple[np.ndarray, np.ndarray]:
        pixels = for_cuda_kernels(values[..., None])
        measures, sums = measure_regions(labeling.labels, int(labeling.counts[0]), pixels)
        return asnumpy(measures[0, :, 0]), asnumpy(sums[0, :, 0])

    def host_graphs(self, graph: Graphs, sizes: Array, colors: Array) -> Sequence[HostGraph]:
        ends, sizes, colors = map(asnumpy, (ends_of(graph.edges.keys), sizes, colors))
        counts = zip(graph.edges.counts, graph.counts, strict=True)
        return [
            HostGraph(ends[image, :edges], sizes[image, :nodes], colors[image, :nodes])
            for image, (edges, nodes) in enumerate(counts)
        ]

    def merge_in_rounds(
        self, regions: Regions, linkage: Linkage, schedule: Schedule
    ) -> Sequence[Dendrogram]:
        return merge_in_rounds(regions.graph, linkage, schedule)

    def contrast_linkage(self, regions: Regions) -> Linkage:
        return contrast_linkage(regions)

    def renumber(self, labeling: Labeling, numbers: Sequence[np.ndarray]) -> Labeling:
        padded = np.zeros((len(numbers), max(map(len, numbers))), np.int32)
        for row, own in zip(padded, numbers, strict=True):
            row[: len(own)] = own
        renumber(labeling.labels, self.xp.asarray(padded))
        return Labeling(labeling.labels, padded.max(axis=1) + 1)

    def cut(self, labeling: Labeling, dendrograms: Sequence[Dendrogram], cut: Cut) -> Labeling:
        if not isinstance(dendrograms, DeviceDendrograms):
            return super().cut(labeling, dendrograms, cut)
        renumber(labeling.labels, dendrograms.groups(cut))
        return Labeling(labeling.labels, None)

    def connected_components(
        self, values: Array, raster: Raster, connectivity: int, background: int | None, start: int
    ) -> Labels:
        return find_components(values, raster, connectivity, background, start)

    def distance_transform(self, values: Array, raster: Raster) -> Array:
        raise TypeError(
            "mask is on a GPU, but distance_transform runs on the CPU; copy it to the host"
        )

    def relabel(self, labels: Array, background: int | None, start: int) -> tuple[Labels, Array]:
        return relabel_values(labels, background, start)

    def region_graph(
        self,
        labels: DeviceArray,
        pixels: DeviceArray | None,
        connectivity: int,
        spacing: tuple[float, ...] | None,
        boundary: DeviceArray | None,
    ) -> RegionGraph:
        checked = as_labels(labels)
        stacked, counts = checked.raster[None], np.array([checked.n_regions])
        values = None if pixels is None else for_cuda_kernels(pixels)
        graphs = build_graphs(stacked, counts, values, labels.ndim, spacing, connectivity)
        graph = with_empty_rows(graphs.packed())
        if boundary is None:
            return graph
        found = measure_boundaries(stacked, graphs.edges, boundary, spacing, connectivity)
        return with_boundary(graph, found.mean, found.least, found.greatest)

    def region_measures(
        self, labels: DeviceArray, pixels: DeviceArray | None, background: int | None
    ) -> Measures:
        raise TypeError("labels is on a GPU, but region_table runs on the CPU; copy it to the host")

    def batch_graphs(self, labels: Labels, images: CheckedImages) -> RegionGraph:
        counts = asnumpy(labels.reshape(len(labels), -1).max(axis=1)) + 1
        graphs = self.build_graph(Labeling(labels, counts), images.raster, images.source.pixels)
        return replace(
            graphs.packed(),
            node_offsets=offsets_of(counts),
            edge_offsets=offsets_of(graphs.edges.counts),
        )

    def reduce_regions(
        self, labels: CheckedLabels, values: DeviceArray, reduction: Reduction
    ) -> DeviceArray:
        return reduce_values(labels, values, reduction)

    def sum_by_label(self, labels: CheckedLabels, values: DeviceArray) -> DeviceArray:
        return sum_labels(labels, values)

    def region_areas(self, labels: CheckedLabels) -> DeviceArray:
        count = labels.n_regions
        return measure_regions(labels.raster[None], max(count, 1))[0][0, :count, 0]

    def pool_cells(
        self, labels: CheckedLabels, cells: Labels, values: DeviceArray, count: int, to_cells: bool
    ) -> DeviceArray:
        regions, rows = labels.raster[None], for_cuda_kernels(values)
        if not to_cells:
            return sum_across(regions, labels.n_regions, cells, rows)
        if labels.n_regions == 0:
            return self.xp.zeros((count, rows.shape[1]))
        return sum_across(cells.reshape(regions.shape), count, regions, rows)

    def paint_planes(self, labels: CheckedLabels, table: DeviceArray, out: DeviceArray) -> None:
        out[...] = table.T.take(labels.raster + 1, axis=1).reshape(out.shape)

    def paint(self, labels: DeviceArray, table: DeviceArray) -> DeviceArray:
        return table.take(labels.astype(np.int32, copy=False) + 1, axis=0)

    def reducible_linkage(
        self, nodes: int, ends: Array, weights: Array, sizes: Array | float, is_complete: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        return reducible_linkage(nodes, ends, weights, sizes, is_complete)

    def laplacian(self, graph: Graph) -> SparseMatrix:
        return device_laplacian(graph)

    def eigenpairs(self, graphs: Sequence[Graph], k: int) -> list[tuple[Array, Array]]:
        return device_eigenpairs(graphs, k)
