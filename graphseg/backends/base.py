"""The stages that a device supplies. The drivers decide which run, and with what settings.

Stages take checked arguments. What they return as `Any` is in the backend's own form, and only goes
to its other stages. A sequence or a first axis runs over the images of an `ImageGroup`.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any, NamedTuple, Self

import numpy as np

from ...core.devices import asnumpy
from ...core.typing import Array, ArrayLike, Labels
from ...kernels.outlines.vertices import Vertices
from ...kernels.slic.cpu.sweeps import RegionModels
from ...kernels.slic.spec import Clustering
from ..cuts import Cut, Dendrogram
from ..disjoint_set import component_labels
from ..graph import RegionGraph
from ..inputs.graphs import Graph, SparseMatrix
from ..inputs.images import CheckedImages, check_mask
from ..inputs.labels import CheckedLabels
from ..inputs.side_arrays import GivenArrays, MergeInputs, load_in_memory
from ..inputs.value_range import PixelSource
from ..network.tokens import Tokens
from ..options import HierarchyOptions, SlicOptions
from ..raster import ImageGroup, Labeling, Raster
from ..weights.base import BoundaryRange, Linkage, Regions, Schedule
from .heights import map_of_pairs
from .measures import Measures
from .reduction import Reduction

_TOKENS_NEED_A_CPU = (
    'features="dinov2" takes a picture in the memory of the CPU, not a Dask or GPU array; '
    'pass a NumPy array with device="cpu", or omit features'
)

GroupWork = Callable[["Backend", ImageGroup], Sequence[Labeling]]


class HostGraph(NamedTuple):
    """What the area filter needs of one image's graph."""

    edges: np.ndarray
    sizes: np.ndarray
    colors: np.ndarray


class Backend(ABC):
    """A device. Its stages run inside its `with` block, which selects a GPU and its stream."""

    xp: ModuleType = np

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        return None

    # Taking and returning arrays.

    @abstractmethod
    def asarray(self, array: ArrayLike, name: str) -> Array:
        """Real numbers as an array on this device, or an error that calls them `name`."""

    def check_mask(self, mask: ArrayLike | None, hidden: Any, pixels: Array) -> Any:
        """The `Raster.mask` of one image's (..., channels) pixels, less those `hidden`."""
        return check_mask(asnumpy(mask), pixels.shape[:-1], hidden)

    @abstractmethod
    def pixel_source(self, pixels: Array, raster: Raster) -> PixelSource:
        """Take the (..., channels) pixels of an image or of a batch, or refuse them."""

    def color_source(self, pixels: Array, raster: Raster) -> PixelSource:
        """The same for one image that only `working_colors` and `clip_outliers` will read."""
        return self.pixel_source(pixels, raster)

    def load_merge_inputs(self, given: GivenArrays, options: HierarchyOptions) -> MergeInputs:
        """Check the values of a hierarchy's arrays, and put them in this backend's form."""
        return load_in_memory(self, given, options)

    @abstractmethod
    def batch_size(self, images: Array, superpixels: int) -> int:
        """How many of (images, ..., channels) pixels to work on at once."""

    @abstractmethod
    def map_groups(self, images: CheckedImages, work: GroupWork, count: int) -> Sequence[Labels]:
        """The `count` results of `work` on each group, as (images, depth, height, width) arrays."""

    def export(self, labeling: Labeling, raster: Raster) -> Labels:
        """One image's labels as an array of the caller's shape."""
        return labeling.labels.reshape(raster.image_shape)

    # SLIC.

    @abstractmethod
    def no_labels(self, raster: Raster, images: int) -> Labeling:
        """The labels of images whose every pixel is masked."""

    @abstractmethod
    def lay_grid(self, image: ImageGroup, options: SlicOptions) -> Any:
        """The starting grid. It has a `step`, the side of a cell."""

    @abstractmethod
    def working_colors(self, image: ImageGroup, passes: int) -> Any:
        """The pixels in Lab or stretched over their ranges, after so many passes of smoothing."""

    @abstractmethod
    def smooth(self, image: ImageGroup, colors: Any, passes: Sequence[int]) -> Any:
        """Unsmoothed working colors, which are used up, after each image's number of passes."""

    @abstractmethod
    def cluster(self, image: ImageGroup, colors: Any, grid: Any, clustering: Clustering) -> Any:
        """The local k-means. Its clusters are not yet connected."""

    @abstractmethod
    def connect(self, clusters: Any) -> Labeling:
        """Connected superpixels: each fragment of a cluster joins its most alike neighbor."""

    def slic_in_lockstep(self, images: CheckedImages, options: SlicOptions) -> Labels | None:
        """All of the above for a batch of small images at once; None if that does not apply."""
        return None

    # Refinement. `colors` are the working colors that `cluster` was given.

    def check_refinement(self) -> None:
        """Refuse `refine`, unless the backend has the two stages below."""
        raise TypeError("refine=True runs on the CPU, not on a GPU; omit it, or use the CPU")

    def sum_moments(self, image: ImageGroup, colors: Any, labeling: Labeling) -> np.ndarray:
        """A row for each region: its area, its sums of colors, and its sums of their squares."""
        raise NotImplementedError

    def move_boundaries(
        self, image: ImageGroup, colors: Any, labeling: Labeling, models: RegionModels
    ) -> Any:
        """Clusters for `connect`, after sweeps that give boundary pixels to the best models."""
        raise NotImplementedError

    # Measuring images and superpixels.

    @abstractmethod
    def inpaint_streaks(self, image: ImageGroup) -> ImageGroup:
        """The pictures with their thin streaks of outliers filled in."""

    @abstractmethod
    def estimate_noise(self, image: ImageGroup, colors: Any) -> np.ndarray:
        """The (images, channels) standard deviations of the noise in the working colors."""

    @abstractmethod
    def downsample_luminance(self, image: ImageGroup, colors: Any, block: tuple[int, ...]) -> Any:
        """The mean luminance of each block of pixels."""

    @abstractmethod
    def upsample(self, image: ImageGroup, raster: Raster) -> ImageGroup:
        """One coarser image at the resolution of `raster`."""

    @abstractmethod
    def clip_outliers(self, image: ImageGroup) -> Any:
        """The pixels, with outliers clipped as in the working colors, so that they sway no mean."""

    @abstractmethod
    def label_components(self, labels: Array, raster: Raster) -> Labeling:
        """The connected components of a caller's checked labels."""

    @abstractmethod
    def build_graph(self, labeling: Labeling, raster: Raster, pixels: Any) -> Any:
        """The region graphs, with the means of `pixels`, which may be coarser, or None."""

    @abstractmethod
    def mean_colors(self, image: ImageGroup, means: Array) -> Array:
        """A graph's means in working colors, from 0 to 100."""

    @abstractmethod
    def measure_boundaries(
        self, labeling: Labeling, raster: Raster, values: Any, takes_greater: bool = False
    ) -> Any:
        """The `BoundaryStatistics` of one image's boundary map.

        A pair of its pixels has their mean, or with `takes_greater` the greater of the two.
        """

    def host_graphs(self, graph: Any, sizes: Array, colors: Array) -> Sequence[HostGraph]:
        """Each image's edges, with those of its rows, on the host."""
        return [HostGraph(graph.edges, sizes, colors)]

    # The watershed of one image. `values` are in the form of `MergeInputs.boundary`.

    def inside(self, raster: Raster) -> Any:
        """The mask on this device, or None."""
        return self.xp.asarray(raster.mask) if raster.mask.size else None

    def boundary_map(self, values: Any, raster: Raster) -> Any:
        """Values with a row for each axis as a map, which has each pixel's greatest pair."""
        return map_of_pairs(values, self.inside(raster))[None]

    @abstractmethod
    def boundary_heights(self, values: Any, raster: Raster, value_range: BoundaryRange) -> Any:
        """A boundary map as heights for `find_basins`: smoothed, and flat where it is near 0."""

    @abstractmethod
    def find_basins(
        self, values: Any, raster: Raster, markers: Array | None, name: str
    ) -> tuple[Labeling, np.ndarray]:
        """The basins of the minima and of int32 markers, and each one's marker or 0.

        Errors call the values `name`.
        """

    @abstractmethod
    def sum_boundary(self, labeling: Labeling, values: Any) -> tuple[np.ndarray, np.ndarray]:
        """Each region's count of pixels, and the sum of a map over them."""

    def bin_stages(self, image: ImageGroup, factors: tuple[int, ...]) -> Any:
        """The `BinStages` of one image, on bins of so many pixels."""
        raise TypeError("image is on a GPU, but segment_objects needs a CPU; copy it to the host")

    # Merging, as `MergeStages` describes it.

    @abstractmethod
    def merge_in_rounds(
        self, regions: Regions, linkage: Linkage, schedule: Schedule
    ) -> Sequence[Dendrogram]: ...

    @abstractmethod
    def contrast_linkage(self, regions: Regions) -> Linkage: ...

    def find_tokens(self, image: ImageGroup) -> Tokens:
        """The network's tokens for one picture."""
        raise ValueError(_TOKENS_NEED_A_CPU)

    def learned_linkage(self, regions: Regions) -> Linkage:
        raise ValueError(_TOKENS_NEED_A_CPU)

    @abstractmethod
    def renumber(self, labeling: Labeling, numbers: Sequence[np.ndarray]) -> Labeling:
        """The labels, which are used up, with each replaced by its entry in `numbers`."""

    def copy(self, labeling: Labeling) -> Labeling:
        return labeling._replace(labels=labeling.labels.copy())

    def cut(self, labeling: Labeling, dendrograms: Sequence[Dendrogram], cut: Cut) -> Labeling:
        """The regions at a cut. The superpixels are used up."""
        groups = [component_labels(tree.n_leaves, cut.applied_merges(tree)) for tree in dendrograms]
        return self.renumber(labeling, groups)

    # A caller's labels.

    @abstractmethod
    def connected_components(
        self, values: Array, raster: Raster, connectivity: int, background: int | None, start: int
    ) -> Labels:
        """The components of equal values in the caller's shape, numbered from `start`."""

    @abstractmethod
    def distance_transform(self, values: Array, raster: Raster) -> Array:
        """The distance to the nearest zero or masked pixel, in the caller's shape."""

    @abstractmethod
    def relabel(self, labels: Array, background: int | None, start: int) -> tuple[Labels, Array]:
        """Labels, which may be masked, numbered in order from `start`; and the old numbers."""

    @abstractmethod
    def region_graph(
        self,
        labels: Array,
        pixels: Array | None,
        connectivity: int,
        spacing: tuple[float, ...] | None,
        boundary: Array | None,
    ) -> RegionGraph:
        """The graph of one label image. `pixels` has its channels last; `spacing` is (z, y, x)."""

    @abstractmethod
    def region_measures(
        self, labels: Array, pixels: Array | None, background: int | None
    ) -> Measures:
        """What `region_table` is made from."""

    def trace_outlines(self, labels: Array, tolerance: float) -> Vertices:
        """The vertices of the boundaries in 2-D labels, with those that simplification keeps."""
        raise TypeError("labels is on a GPU, but polygons runs on the CPU; copy it to the host")

    @abstractmethod
    def batch_graphs(self, labels: Labels, images: CheckedImages) -> RegionGraph:
        """The graphs of the labels of a batch, with their offsets on the host."""

    @abstractmethod
    def reduce_regions(self, labels: CheckedLabels, values: Array, reduction: Reduction) -> Array:
        """A row for each label, from (pixels, channels) values. An empty one is NaN or 0."""

    def reduce_chunks(
        self, function: Callable[..., Array], labels: Array, values: Array, reduction: Reduction
    ) -> Array:
        """`function(backend, labels, values, reduction)`, which reduces images in memory."""
        return function(self, labels, values, reduction)

    @abstractmethod
    def sum_by_label(self, labels: CheckedLabels, values: Array) -> Array:
        """The float64 sums of (pixels, channels) values, for labels that may have gaps.

        A GPU also takes (images, ..., channels), so that planes need no copy.
        """

    @abstractmethod
    def region_areas(self, labels: CheckedLabels) -> Array:
        """Each label's count of pixels, which may be 0."""

    @abstractmethod
    def pool_cells(
        self, labels: CheckedLabels, cells: Labels, values: Array, count: int, to_cells: bool
    ) -> Array:
        """Over each region, the sum of its pixels' rows of `count` cells; or the transpose."""

    @abstractmethod
    def paint_planes(self, labels: CheckedLabels, table: Array, out: Array) -> None:
        """`out[channel] = table[labels + 1, channel]`."""

    @abstractmethod
    def paint(self, labels: Array, table: Array) -> Array:
        """`table[labels + 1]`."""

    def map_chunks(
        self, function: Callable[..., Any], labels: Any, new_axis: int, batched: bool
    ) -> Any:
        """`function(labels)`, where it works pixel by pixel and may add axes at `new_axis`."""
        return function(labels)

    # A caller's graphs.

    @abstractmethod
    def reducible_linkage(
        self, nodes: int, ends: Array, weights: Array, sizes: Array | float, is_complete: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        """The merges and heights of average or complete linkage."""

    @abstractmethod
    def laplacian(self, graph: Graph) -> SparseMatrix:
        """The normalized Laplacian."""

    @abstractmethod
    def eigenpairs(self, graphs: Sequence[Graph], k: int) -> list[tuple[Array, Array]]:
        """The `k` lowest eigenvalues of each graph's Laplacian, and their vectors."""
