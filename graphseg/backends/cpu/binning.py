"""The stages on a coarse grid of bins, for an image in memory."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ....core.arrays import as_kernel_array
from ....kernels.labels.cpu.boundaries import BoundaryStatistics, boundary_statistics
from ....kernels.morphology.cpu.basins import find_basins
from ....kernels.morphology.cpu.resampling import between_bins, outline_labels
from ...raster import ImageGroup, Labeling
from .measures import HostMeasures

Binning = Callable[[int, ImageGroup], np.ndarray]  # from the workers and an image to its bins
LocalFunction = Callable[..., Any]  # from the workers and some rasters to other rasters


def outline_box(
    pixels: tuple[slice, ...],
    bins: tuple[slice, ...],
    factors: Sequence[int],
    workers: int,
    labels: np.ndarray,
    margins: np.ndarray,
    inside: np.ndarray | None,
) -> np.ndarray:
    """The labels of a box of `pixels`, from a box of `bins` that reaches one beyond it."""
    axes = [between_bins(*each) for each in zip(pixels, factors, bins, strict=True)]
    outlined = outline_labels(labels, margins, axes, workers)
    if inside is not None:
        np.putmask(outlined, inside == 0, -1)
    return outlined


class BinStages:
    """Its rasters are (depth, height, width) arrays, and a bin has `factors` pixels along those."""

    def __init__(self, image: ImageGroup, factors: tuple[int, ...], workers: int) -> None:
        self.image = image
        self.factors = factors
        self.workers = workers

    def bin(self, function: Binning) -> Any:
        """The image's bins. `function` may be given any box of whole bins."""
        return function(self.workers, self.image)

    def map(self, function: LocalFunction, halo: Sequence[int], kind: Any, *rasters: Any) -> Any:
        """`function` of the rasters, whose reach is `halo`. It gives a `kind` of named tuple."""
        return function(self.workers, *rasters)

    def subsample(self, rasters: Sequence[Any], steps: tuple[slice, ...]) -> list[np.ndarray]:
        """The values at these steps of each raster, in any one order."""
        return [raster[steps].ravel() for raster in rasters]

    def find_basins(self, heights: Any, inside: Any) -> Labeling:
        labels, marks = find_basins(as_kernel_array(heights), inside, None, "image", self.workers)
        return Labeling(labels, [len(marks)])

    def measure_boundaries(self, labeling: Labeling, heights: Any) -> BoundaryStatistics:
        labels, values = as_kernel_array(labeling.labels), as_kernel_array(heights[None])
        return boundary_statistics(labels, values, labeling.counts[0], 1, None, self.workers)

    def measure_regions(self, labeling: Labeling, values: Any) -> Any:
        """The `Measures` of labels of bins or of pixels. `values` has channels, or is None."""
        return HostMeasures(labeling.labels, values, self.workers, None)

    def outline(self, labeling: Labeling, margins: Any) -> Any:
        """Labels of bins as labels of the image's pixels, as `outline_labels` draws them."""
        raster = self.image.raster
        pixels = tuple(slice(0, size) for size in raster.shape)
        bins = tuple(slice(0, size) for size in margins.shape)
        inside = raster.mask if raster.mask.size else None
        return outline_box(
            pixels, bins, self.factors, self.workers, labeling.labels, margins, inside
        )

    def nothing(self) -> Labeling:
        """Labels of the image's pixels that are all outside."""
        return Labeling(np.full(self.image.raster.shape, -1, np.int32), [0])
