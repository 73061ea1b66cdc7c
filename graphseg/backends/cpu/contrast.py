"""The sums behind the contrast weight, on a CPU."""

import contextlib
import math
from functools import partial
from typing import NamedTuple

import numpy as np

from ....kernels.ghs.cpu.cues import CueWeigher, first_edge_sums, first_region_sums
from ....kernels.ghs.cpu.luminance import labels_of
from ....kernels.ghs.cpu.texture import measure_luminance
from ....kernels.ghs.spec import AREA, CUE, EDGE
from ....kernels.runtime.blas import single_threaded_blas
from ....kernels.runtime.pool import map_ranges
from ...weights.base import Linkage, Regions
from ...weights.contrast import (
    CHROMA_GAIN,
    EDGE_COEFFICIENTS,
    FAINT_GAP,
    FAINT_STEP,
    IMAGE_COEFFICIENTS,
    PRIOR_PAIRS,
    ImageCues,
    cue_powers,
    size_axes,
)

_MAX_SERIAL_PRODUCT = 2**17  # multiplications; OpenBLAS starts threads at twice as many


class Cues(NamedTuple):
    region_sums: np.ndarray
    edge_sums: np.ndarray
    of_image: np.ndarray  # the cues that are the same for every edge
    powers: np.ndarray  # of the edge cues


def _principal_colors(colors: np.ndarray) -> np.ndarray:
    centered = colors - np.einsum("ij->j", colors) / len(colors)
    axes = np.zeros((colors.shape[1], 3))
    # BLAS's threads would go on spinning, and take the cores from the stages that follow.
    is_large = colors.size * max(axes.shape) > _MAX_SERIAL_PRODUCT
    with single_threaded_blas() if is_large else contextlib.nullcontext():
        axes[:, : colors.shape[1]] = np.linalg.eigh(centered.T @ centered)[1][:, :-4:-1]
        return centered @ axes


def gather_cues(regions: Regions, workers: int = 1) -> Cues:
    """The superpixels' sums. Sizes are relative to the image's, whatever its resolution."""
    graph, image = regions.graph, regions.image
    assert image is not None
    gain = CHROMA_GAIN if image.lab else 1 / image.channel_norm
    colors = np.multiply(regions.colors, gain, order="C")
    edges = graph.edges
    total = graph.area.sum()
    labels = labels_of(regions.luminance, regions.labeling.labels, workers)
    textures, gradients = measure_luminance(
        regions.luminance, labels, graph.n_regions, edges, workers
    )

    region_sums = np.empty((graph.n_regions, AREA + 1 + colors.shape[1]))
    roughness = np.empty(graph.n_regions)
    per_region = _principal_colors(colors), colors, graph.area / total, textures
    fill = partial(first_region_sums, per_region, PRIOR_PAIRS, roughness, region_sums)
    map_ranges(fill, len(region_sums), region_sums.size, workers)

    edge_sums = np.empty((len(edges), len(EDGE)))
    distances = np.empty(len(edges))
    lengths = graph.boundary_length / total ** (1 - 1 / size_axes(regions.raster))
    per_edge = edges, lengths, gradients, (colors, roughness)
    floors = PRIOR_PAIRS, FAINT_STEP, FAINT_GAP
    fill = partial(first_edge_sums, *per_edge, floors, edge_sums, distances)
    map_ranges(fill, len(edges), 10 * len(edges), workers)

    of_image = ImageCues(
        constant=1,
        image_contrast=np.log(distances, out=distances).sum() / max(len(edges), 1),
        image_noise=math.log1p(regions.noise[0]),
    )
    return Cues(region_sums, edge_sums, np.array(of_image), cue_powers(regions.raster))


def linkage_of_cues(cues: Cues, coefficients: np.ndarray | None = None) -> Linkage:
    """The contrast weight. `coefficients` are the edges' and then the image's."""
    if coefficients is None:
        coefficients = np.array(EDGE_COEFFICIENTS + IMAGE_COEFFICIENTS)
    per_edge, per_image = coefficients[: len(CUE)], coefficients[len(CUE) :]
    offset = float(per_image @ cues.of_image)
    weigher = CueWeigher(len(cues.region_sums), per_edge * cues.powers, offset)
    return Linkage(cues.region_sums, kernel=weigher, edge_sums=cues.edge_sums)
