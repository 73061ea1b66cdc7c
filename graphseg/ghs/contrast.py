"""The default weight: the odds that two regions lie on either side of an object's boundary.

Their logarithm is a weighted sum of the cues in `COEFFICIENTS`.
"""

from typing import NamedTuple

import numpy as np

from smalti.graphseg.arguments import Array
from smalti.graphseg.ghs.base import Base
from smalti.graphseg.ghs.weights import Weighing
from smalti.graphseg.graph import squared_gaps
from smalti.kernels.cpu.cues import AREA, CueWeigher, spread_colours
from smalti.kernels.cpu.sketch import labels_of
from smalti.kernels.cpu.texture import TEXTURE_BINS, boundary_steps, texture_counts

# Printed by `python -m benchmarks.fit_weight`, which fits them on BSDS500's training images.
COEFFICIENTS = {
    "colour histograms": 0.97,
    "texture histograms": 2.22,
    "mean colours": 0.3,
    "joint area": 0.66,
    "larger area": 0.16,
    "boundary length": -0.32,
    "shorter perimeter": -0.07,
    "sharp step": 0.6,
    "wide step": 0.28,
    "superpixel step": 0.67,
    "boundary roughness": 1.17,
    "constant": -3.11,
    "image contrast": -1.26,
    "image noise": 0.29,
}
_FAINT_STEP, _FAINT_GAP = 3, 8  # added before the logarithm, so that faint contrasts count alike
_GEOMETRY = slice(3, 7)
CHROMA_GAIN = (1, 2, 2)  # a step in a or b is likelier to be a boundary than the same step in L
PRIOR_PAIRS = 0.01  # stands in where the sketch has no pixels on an edge


class Cues(NamedTuple):
    region_sums: np.ndarray
    edge_sums: np.ndarray
    of_image: np.ndarray  # the cues that are the same for every edge
    powers: np.ndarray  # turn the sizes in a volume into those of a like picture


def _principal_colours(colours: np.ndarray) -> np.ndarray:
    centred = colours - colours.sum(axis=0) / len(colours)
    left, lengths, _ = np.linalg.svd(centred, full_matrices=False)
    principal = np.zeros((len(colours), 3))
    principal[:, : len(lengths)] = left[:, :3] * lengths[:3]
    return principal


def step_contrasts(gaps: Array, pairs: Array, sharp: Array, wide: Array) -> list[Array]:
    """The sharp, wide and superpixel steps, from the colour gaps and the sketch's sums."""
    prior, pairs = PRIOR_PAIRS * gaps, pairs + PRIOR_PAIRS
    return [
        (sharp + prior) / pairs + _FAINT_STEP,
        (wide + prior) / pairs + _FAINT_STEP,
        gaps + _FAINT_GAP,
    ]


def gather_cues(base: Base) -> Cues:
    """Sizes are relative to the whole image's, so that resolution does not matter."""
    graph, image, sketch = base.graph, base.image, base.sketch
    colours = base.colours * (CHROMA_GAIN if image.lab else 1 / image.channel_norm)
    labels, total = labels_of(sketch, base.superpixels), graph.area.sum()
    areas = graph.area / total

    counts = texture_counts(sketch, labels, graph.n_regions) + PRIOR_PAIRS / TEXTURE_BINS
    texture = counts / (counts @ np.ones(TEXTURE_BINS))[:, None]
    region_sums = np.zeros((graph.n_regions, AREA + 1 + colours.shape[1]))
    spread_colours(_principal_colours(colours), areas, region_sums)
    region_sums[:, AREA - TEXTURE_BINS : AREA] = texture * areas[:, None]
    region_sums[:, AREA], region_sums[:, AREA + 1 :] = areas, colours * areas[:, None]

    one, other = graph.edges.T
    gaps = np.sqrt(squared_gaps(colours, graph.edges))
    pairs, sharp, wide = boundary_steps(sketch, labels, graph.n_regions, graph.edges).T
    roughness = texture @ np.arange(1.0, TEXTURE_BINS + 1)
    contrasts = [
        *step_contrasts(gaps, pairs, sharp, wide),
        np.maximum(roughness.take(one), roughness.take(other)),
    ]
    axes = 3 if min(base.superpixels.shape) > 1 else 2
    lengths = graph.boundary_length / total ** (1 - 1 / axes)
    edge_sums = np.column_stack([lengths, *(lengths * contrast for contrast in contrasts)])

    contrast = np.log(contrasts[2]).sum() / max(len(gaps), 1)
    powers = np.ones(len(COEFFICIENTS))
    powers[_GEOMETRY] = 2 / axes, 2 / axes, 1 / (axes - 1), 1 / (axes - 1)
    return Cues(
        region_sums,
        edge_sums,
        np.array([1, contrast, np.log1p(base.noise)]),
        powers,
    )


def by_contrast(cues: Cues, coefficients: np.ndarray | None = None) -> Weighing:
    if coefficients is None:
        coefficients = np.fromiter(COEFFICIENTS.values(), float)
    scaled, per_edge = coefficients * cues.powers, len(coefficients) - len(cues.of_image)
    offset = float(scaled[per_edge:] @ cues.of_image)
    weigh = CueWeigher(len(cues.region_sums), len(cues.edge_sums), scaled[:per_edge], offset)
    return Weighing(cues.region_sums, cues.edge_sums, weigh)
