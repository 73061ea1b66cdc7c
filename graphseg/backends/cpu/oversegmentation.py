"""The finest level of a hierarchy: superpixels, smoothed as far as the image's noise asks."""

import math
from statistics import fmean
from typing import NamedTuple

import numpy as np

from ....core.arrays import as_readonly_contiguous
from ....core.typing import Labels
from ....kernels.ghs.cpu.luminance import Luminance, downsample_luminance
from ....kernels.image.cpu.noise import estimate_noise
from ....kernels.slic.cpu.connectivity import enforce_connectivity
from ...ghs.contrast import luminance_block, smoothing_passes
from ...ghs.streaks import inpaint_streaks
from ...inputs.labels import CheckedLabels
from ...options import SlicOptions, Weight
from ...types import RegionGraph
from ..grids import lay_grid, mean_side
from .graphs import build_graph
from .images import CheckedImage, working_colors
from .superpixels import cluster_pixels


class Oversegmentation(NamedTuple):
    """An image's superpixels, and what the weights measure of them."""

    image: CheckedImage
    superpixels: Labels  # (depth, height, width)
    graph: RegionGraph  # in the units of the spacing, if the caller gave one
    sizes: np.ndarray  # in pixels
    colors: np.ndarray  # the superpixels' means, in working colours from 0 to 100
    luminance: Luminance | None  # only the contrast weight needs it
    noise: float  # the standard deviation of a pixel of the downsampled luminance


def adapt_to_noise(
    deviations: np.ndarray, channels: int, block: tuple[int, ...], options: SlicOptions
) -> tuple[float, SlicOptions]:
    """The noise of the luminance of the first `channels`, and the smoothing that all ask for."""
    variances = (deviations**2).tolist()
    noise = math.sqrt(fmean(variances[:channels]) / (channels * math.prod(block)))
    return noise, options._replace(smoothing=smoothing_passes(fmean(variances)))


def oversegment(
    image: CheckedImage,
    options: SlicOptions,
    weight: Weight,
    workers: int,
    given: CheckedLabels | None = None,
) -> Oversegmentation:
    """SLIC, or the `given` superpixels, measured for `weight`. A pixel is inside the mask."""
    shape, mask, spacing, has_units = image.raster
    if weight == "contrast" and image.has_outliers and shape[0] == 1:
        filled = inpaint_streaks(image.pixels[0], image.ranges, mask)
        image = image._replace(pixels=as_readonly_contiguous(filled[None]))
    if given is None:
        grid = lay_grid(image.raster, options, workers)
    step = grid.step if given is None else mean_side(image.raster, given.n_regions)
    planes = image.planes(workers) if given is None or weight == "contrast" else []
    channels = 1 if image.lab else image.pixels.shape[3]
    block, luminance, noise = luminance_block(step, spacing, shape), None, 0.0
    if weight == "contrast":
        luminance = downsample_luminance(planes[0], channels, block, workers)
    if planes and weight != "ward":
        noise, options = adapt_to_noise(estimate_noise(planes[0], mask), channels, block, options)
    if given is None:
        labels, centers = cluster_pixels(image, planes, grid, options, workers)
        planes.clear()
        count = enforce_connectivity(labels, centers, workers)
        given = CheckedLabels(as_readonly_contiguous(labels), image.shape, count)
    else:
        labels = given.raster

    graph = build_graph(given, image.clipped(), 1, spacing if has_units else None, workers)
    sizes = np.rint(graph.area / math.prod(spacing)) if has_units else graph.area
    colors = working_colors(graph.mean, image.ranges, image.lab)
    return Oversegmentation(image, labels, graph, sizes, colors, luminance, noise)
