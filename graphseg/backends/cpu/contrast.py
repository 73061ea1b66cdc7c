"""The sums behind the contrast weight, on a CPU."""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from ....kernels.ghs.cpu.cues import CueWeigher, first_edge_sums, first_region_sums
from ....kernels.ghs.cpu.luminance import labels_of
from ....kernels.ghs.cpu.texture import measure_luminance
from ....kernels.ghs.spec import AREA, CUE, EDGE
from ....kernels.runtime.pool import map_ranges
from ...ghs.contrast import (
    CHROMA_GAIN,
    EDGE_COEFFICIENTS,
    FAINT_GAP,
    FAINT_STEP,
    IMAGE_COEFFICIENTS,
    PRIOR_PAIRS,
    ImageCues,
)
from .linkages import Linkage
from .oversegmentation import Oversegmentation


class Cues(NamedTuple):
    region_sums: np.ndarray
    edge_sums: np.ndarray
    of_image: np.ndarray  # the cues that are the same for every edge
    powers: np.ndarray  # turn the sizes in a volume into those of a like picture


def _principal_colors(colors: np.ndarray) -> np.ndarray:
    centered = colors - np.einsum("ij->j", colors) / len(colors)
    axes = np.zeros((colors.shape[1], 3))
    axes[:, : colors.shape[1]] = np.linalg.eigh(centered.T @ centered)[1][:, :-4:-1]
    return centered @ axes


def gather_cues(base: Oversegmentation, workers: int = 1) -> Cues:
    """The superpixels' sums. Sizes are relative to the image's, whatever its resolution."""
    graph, image, luminance = base.graph, base.image, base.luminance
    assert luminance is not None
    gain = CHROMA_GAIN if image.lab else 1 / image.channel_norm
    colors, edges = np.multiply(base.colors, gain, order="C"), graph.edges
    labels, total = labels_of(luminance, base.superpixels, workers), graph.area.sum()
    axes = 3 if min(base.superpixels.shape) > 1 else 2
    textures, steps = measure_luminance(luminance, labels, graph.n_regions, edges, workers)

    region_sums = np.empty((graph.n_regions, AREA + 1 + colors.shape[1]))
    regions = _principal_colors(colors), colors, graph.area / total, textures
    roughness = np.empty(graph.n_regions)
    fill = partial(first_region_sums, regions, PRIOR_PAIRS, roughness, region_sums)
    map_ranges(fill, len(region_sums), region_sums.size, workers)

    edge_sums, gaps = np.empty((len(edges), len(EDGE))), np.empty(len(edges))
    measured = edges, graph.boundary_length / total ** (1 - 1 / axes), steps, (colors, roughness)
    floors = PRIOR_PAIRS, FAINT_STEP, FAINT_GAP
    fill = partial(first_edge_sums, *measured, floors, edge_sums, gaps)
    map_ranges(fill, len(edges), 10 * len(edges), workers)
    contrast = np.log(gaps, out=gaps).sum() / max(len(edges), 1)
    powers = np.ones(len(CUE) + len(IMAGE_COEFFICIENTS))
    powers[[CUE.joint_area, CUE.larger_area]] = 2 / axes
    powers[[CUE.boundary_length, CUE.shorter_perimeter]] = 1 / (axes - 1)
    return Cues(
        region_sums,
        edge_sums,
        np.array(
            ImageCues(constant=1, image_contrast=contrast, image_noise=math.log1p(base.noise))
        ),
        powers,
    )


def by_contrast(cues: Cues, coefficients: np.ndarray | None = None) -> Linkage:
    """The contrast weight. `coefficients` are the edges' and then the image's."""
    if coefficients is None:
        coefficients = np.array(EDGE_COEFFICIENTS + IMAGE_COEFFICIENTS)
    scaled, per_edge = coefficients * cues.powers, len(coefficients) - len(cues.of_image)
    offset = float(scaled[per_edge:] @ cues.of_image)
    weigh = CueWeigher(len(cues.region_sums), scaled[:per_edge], offset)
    return Linkage(cues.region_sums, cues.edge_sums, weigh)
