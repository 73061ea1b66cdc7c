"""The steps of `refine=True`: merge finer superpixels down, and then move their boundaries.

Both steps model a region as a Gaussian in the working colors, with a variance for each channel.
The constants were chosen on the training photographs of BSDS500.
"""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from ..kernels.image.spec import UNIT
from ..kernels.linkage.gaussian import Gaussians, merge_gaussians
from ..kernels.slic.cpu.sweeps import RegionModels
from .backends.base import Backend
from .disjoint_set import component_labels
from .graph import RegionGraph
from .options import FINER, SlicOptions
from .raster import ImageGroup, Labeling

_LEAST_AREA = 16  # in pixels, of the finer superpixels; fewer give no useful variance
_LEAST_SWEPT_AREA = 12  # sweeps would wipe out many regions of a lesser mean area
_SWEEPS = 3
_MERGE_FLOOR = (2 * UNIT) ** 2  # is added to each variance
_SWEEP_FLOOR = (1.4 * UNIT) ** 2
# Costs for each channel, at a compactness of 10.
_STEP_COST = 0.025  # of a pixel that lies one grid step from its region's centroid
_NEIGHBOR_REWARD = 0.1  # for a pixel's neighbor in the same region


def refined_superpixels(
    backend: Backend, image: ImageGroup, colors: Any, grid: Any, options: SlicOptions
) -> Labeling:
    """About one region for each cell of the `grid` that `options` ask for."""
    finer = backend.lay_grid(image, _finer_options(image, options, len(grid.sizes)))
    clustering = options.clustering(image.channel_norm)
    labeling = backend.connect(backend.cluster(image, colors, finer, clustering))
    labeling, moments = _merge_down(backend, image, colors, labeling, grid, options.compactness)
    return _sweep(backend, image, colors, labeling, moments, options.compactness)


def refine_boundaries(
    backend: Backend, image: ImageGroup, colors: Any, labeling: Labeling, compactness: float
) -> Labeling:
    """The second step alone. It is local, and leaves the regions about as even as they were."""
    moments = backend.sum_moments(image, colors, labeling)
    return _sweep(backend, image, colors, labeling, moments, compactness)


def _sweep(
    backend: Backend,
    image: ImageGroup,
    colors: Any,
    labeling: Labeling,
    moments: np.ndarray,
    compactness: float,
) -> Labeling:
    if moments[:, 0].sum() < _LEAST_SWEPT_AREA * len(moments):
        return labeling
    models = _fit_models(image, moments, compactness)
    return backend.connect(backend.move_boundaries(image, colors, labeling, models))


def _finer_options(image: ImageGroup, options: SlicOptions, count: int) -> SlicOptions:
    """The options of the superpixels that are merged down to `count`."""
    factor = min(max(image.raster.pixels_inside() / count / _LEAST_AREA, 1), FINER)
    if options.region_size is None:
        return replace(options, n_segments=round(count * factor))
    axes = max(sum(size > 1 for size in image.raster.shape), 1)
    return replace(options, region_size=max(options.region_size / factor ** (1 / axes), 1))


def _merge_down(
    backend: Backend,
    image: ImageGroup,
    colors: Any,
    labeling: Labeling,
    grid: Any,
    compactness: float,
) -> tuple[Labeling, np.ndarray]:
    """About one region for each cell of `grid`, and their moments. The labels are used up."""
    moments = backend.sum_moments(image, colors, labeling)
    raster = image.raster
    graph = backend.build_graph(labeling, raster._replace(has_units=False), None)
    centroids = np.zeros((graph.n_regions, 3))
    centroids[:, -raster.axes :] = graph.centroid
    step_cost = _STEP_COST * _prior_weight(image, compactness)
    centroids *= np.multiply(raster.spacing, math.sqrt(step_cost) / grid.step)
    count = _count_with_islands(graph, len(grid.sizes)) if raster.mask.size else len(grid.sizes)
    regions = Gaussians(moments.astype(float), centroids, _MERGE_FLOOR)
    numbers, merged = merge_gaussians(regions, graph.edges, count)
    return backend.renumber(labeling, [numbers]), merged


def _count_with_islands(graph: RegionGraph, count: int) -> int:
    """An island of the mask keeps a region however small it is, and not at the others' cost."""
    areas = np.bincount(component_labels(graph.n_regions, graph.edges), graph.area)
    return round(float(np.maximum(areas * (count / areas.sum()), 1).sum()))


def _prior_weight(image: ImageGroup, compactness: float) -> float:
    """The factor on the costs of shape, so that they keep their share for any number of bands."""
    return image.channels * (compactness / 10) ** 2


def _fit_models(image: ImageGroup, moments: np.ndarray, compactness: float) -> RegionModels:
    averages = moments[:, 1:] / moments[:, :1]
    means, squares = averages[:, : image.channels], averages[:, image.channels :]
    variances = squares - means**2 + _SWEEP_FLOOR
    reward, raster = _NEIGHBOR_REWARD * _prior_weight(image, compactness), image.raster
    z, y, x = (reward * min(raster.finest_spacing / step, 1) for step in raster.spacing)
    return RegionModels(
        means=means.astype(np.float32),
        scales=(1 / np.sqrt(variances)).astype(np.float32),
        offsets=np.log(variances / _SWEEP_FLOOR).sum(axis=1).astype(np.float32),
        rewards=(z, y, x),
        sweeps=_SWEEPS,
    )
