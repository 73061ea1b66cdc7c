"""The `Backend` of a CUDA device, which takes a batch of images through each kernel at once."""

import math
from collections.abc import Sequence

import numpy as np

from ....core.checks import MAX_PIXELS
from ....core.devices import MAX_MATRICES, asnumpy, check_device_array, device_context, import_cupy
from ....core.typing import Array, ArrayLike, DeviceArray, Labels
from ....kernels.labels.cuda.regions import measure_regions, sum_across
from ...ghs.cuts import Cut
from ...inputs.graphs import Graph, SparseMatrix
from ...inputs.images import CheckedImages, Raster
from ...inputs.labels import CheckedLabels, check_no_gaps
from ...inputs.merging import MergeInputs
from ...options import GhsOptions, SlicOptions
from ...types import BoundaryGraph, MergeTree, PackedGraphs, RegionGraph, Segmentations
from .graphs import build_graphs, measure_boundaries
from .hierarchies import grow_hierarchies
from .images import DeviceSource, ImageGroup, device_mask, for_cuda_kernels
from .merging import merge_inputs
from .spectra import device_eigenpairs, device_laplacian
from .statistics import reduce_values, sum_labels
from .superpixels import superpixels_of

_MAX_CHANNELS = 1024  # the contrast weight takes the eigenvectors of their covariance
_SHARE_OF_MEMORY = 1 / 8  # for one piece of a batch; the rest is left to the caller
_BYTES_PER_PIXEL, _BYTES_PER_SUPERPIXEL, _BYTES_PER_CHANNEL = 28, 2500, 12


class CudaBackend:
    """CUDA kernels on `device`, and on the stream that `given` is ordered by."""

    def __init__(self, given: object, device: str) -> None:
        self.xp, self._context = import_cupy(), device_context(given, device)

    def __enter__(self) -> "CudaBackend":
        self._context.__enter__()
        return self

    def __exit__(self, *_: object) -> None:
        self._context.__exit__(None, None, None)

    def asarray(self, array: ArrayLike, name: str) -> DeviceArray:
        return check_device_array(array, name)

    def pixel_source(self, images: DeviceArray, raster: Raster) -> DeviceSource:
        if (channels := images.shape[-1]) > _MAX_CHANNELS:
            raise ValueError(
                f"image has {channels} channels, and the GPU takes {_MAX_CHANNELS}; use the CPU"
            )
        pixels = for_cuda_kernels(images).reshape(len(images), *raster.shape, channels)
        return DeviceSource(pixels, raster.mask, device_mask(self.xp, raster.mask))

    def batch_size(self, images: Array, superpixels: int) -> int:
        pixels, channels = math.prod(images.shape[1:-1]), images.shape[-1]
        regions = min(superpixels, pixels)
        size = pixels * _BYTES_PER_PIXEL + regions * _BYTES_PER_SUPERPIXEL
        size += (pixels + 10 * regions) * channels * _BYTES_PER_CHANNEL
        memory = int(self.xp.cuda.Device().mem_info[1] * _SHARE_OF_MEMORY)
        return max(min(memory // size, MAX_PIXELS // pixels, MAX_MATRICES), 1)

    def slic(self, images: CheckedImages, options: SlicOptions) -> Labels:
        (labels,) = images.survey.by_kind(
            lambda *kind: [superpixels_of(ImageGroup.of(images, *kind), options)]
        )
        return labels

    def hierarchy(self, image: CheckedImages, options: GhsOptions) -> MergeTree:
        return grow_hierarchies(ImageGroup.of_all(image), options).first()

    def merge_regions(self, inputs: MergeInputs, options: GhsOptions) -> MergeTree:
        return merge_inputs(self.xp, inputs, options)

    def segment(
        self, images: CheckedImages, options: GhsOptions, cut: Cut, keep_superpixels: bool = False
    ) -> Segmentations:
        def work(chosen: slice | np.ndarray, channels: int, is_photograph: bool) -> list[Array]:
            trees = grow_hierarchies(
                ImageGroup.of(images, chosen, channels, is_photograph), options
            )
            kept = [trees.superpixels.copy()] if keep_superpixels else []
            return [trees.cut(cut), *kept]

        labels, *kept = images.survey.by_kind(work)
        return Segmentations(labels, kept[0] if kept else None)

    def region_graph(
        self,
        labels: CheckedLabels,
        pixels: DeviceArray | None,
        connectivity: int,
        spacing: tuple[float, ...] | None,
        boundary: DeviceArray | None = None,
    ) -> RegionGraph:
        raster, counts = labels.raster[None], np.array([labels.n_regions])
        values = None if pixels is None else for_cuda_kernels(pixels)
        graphs = build_graphs(raster, counts, values, len(labels.shape), spacing, connectivity)
        graph = graphs.packed()
        check_no_gaps(graph.area > 0)
        if boundary is None:
            return graph
        mean, least, most = measure_boundaries(
            raster, graphs.edges, boundary, spacing, connectivity
        )
        return BoundaryGraph(
            **vars(graph), boundary_mean=mean, boundary_min=least, boundary_max=most
        )

    def batch_graphs(self, labels: Labels, images: CheckedImages) -> PackedGraphs:
        counts = asnumpy(labels.reshape(len(labels), -1).max(axis=1)) + 1
        axes, pixels = len(images.shape), images.source.pixels
        graphs = build_graphs(labels, counts, pixels, axes, images.raster.units)
        return PackedGraphs(graphs.packed(), counts, graphs.edges.counts)

    def reduce_regions(
        self, labels: CheckedLabels, values: DeviceArray, statistic: str
    ) -> DeviceArray:
        return reduce_values(labels, values, statistic)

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

    def laplacian(self, graph: Graph) -> SparseMatrix:
        return device_laplacian(graph)

    def eigenpairs(self, graphs: Sequence[Graph], k: int) -> list[tuple[Array, Array]]:
        return device_eigenpairs(graphs, k)
