"""The finest level of a hierarchy: superpixels, smoothed as far as the image's noise asks."""

import math
from dataclasses import dataclass
from statistics import fmean

import numpy as np

from smalti.graphseg.graph import RegionGraph, build_graph
from smalti.graphseg.images import NO_MASK, CheckedImage
from smalti.graphseg.regions import CheckedLabels
from smalti.graphseg.superpixels import Settings, cluster_pixels, grid_for
from smalti.kernels.cpu.fragments import connect
from smalti.kernels.cpu.noise import estimate_noise
from smalti.kernels.cpu.planes import UNIT, empty_planes, fill_planes
from smalti.kernels.cpu.sketch import Sketch, make_sketch
from smalti.kernels.jit import frozen

_SKETCH_PIXELS_PER_STEP = 5.5
_NOISE_PER_PASS = 2.0
_MOST_PASSES = 8


@dataclass(frozen=True)
class Base:
    image: CheckedImage
    superpixels: np.ndarray  # (depth, height, width)
    graph: RegionGraph
    colours: np.ndarray  # the superpixels' means, in working colours from 0 to 100
    sketch: Sketch
    noise: float  # the deviation of brightness in a pixel of the sketch


def working_colours(means: np.ndarray, value_range: tuple[float, float], lab: bool) -> np.ndarray:
    """Rows of colours in Lab, or stretched from 0 to 100."""
    (working,) = empty_planes((1, 1, *means.shape))
    fill_planes(working, frozen(means[None, None]), NO_MASK, value_range, lab, 1)
    return working.as_array()[0, 0] / UNIT


def sketch_block(
    step: float, spacing: tuple[float, ...], shape: tuple[int, ...]
) -> tuple[int, ...]:
    """The image's pixels to one of the sketch's, along each axis, for a grid of this `step`."""
    return tuple(
        min(max(round(step / _SKETCH_PIXELS_PER_STEP / length), 1), size)
        for length, size in zip(spacing, shape, strict=True)
    )


def smoothing_passes(variance: float) -> int:
    return min(1 + int(variance**0.5 / _NOISE_PER_PASS), _MOST_PASSES)


def make_base(image: CheckedImage, settings: Settings, in_units: bool, workers: int) -> Base:
    """`image` has a pixel inside its mask. With `in_units`, the graph uses its spacing."""
    grid, planes = grid_for(image, settings, workers), image.planes(workers)
    shape, channels = image.pixels.shape[:3], 1 if image.lab else image.pixels.shape[3]
    block = sketch_block(grid.step, image.spacing, shape)
    sketch = make_sketch(planes[0], channels, block, workers)
    variances = (estimate_noise(planes[0], image.mask) ** 2).tolist()
    passes = smoothing_passes(fmean(variances))
    labels, centres = cluster_pixels(
        image, planes, grid, settings._replace(smoothing=passes), workers
    )
    del planes
    count = connect(labels, centres, workers)

    checked = CheckedLabels(frozen(labels), image.shape, count)
    graph = build_graph(checked, image.pixels, 1, image.spacing if in_units else None, workers)
    noise = math.sqrt(fmean(variances[:channels]) / (channels * math.prod(block)))
    return Base(
        image,
        labels,
        graph,
        working_colours(graph.mean, image.value_range, image.lab),
        sketch,
        noise,
    )
