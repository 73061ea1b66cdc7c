"""The sums behind the learned weight, on a CPU."""

import numpy as np

from ....kernels.ghs.cpu.cues import CueWeigher
from ....kernels.ghs.cpu.learned import LearnedTerms
from ....kernels.ghs.spec import AREA, EDGE, TOKEN_FLOOR
from ....kernels.runtime.blas import single_threaded_blas
from ...graph import squared_distances
from ...weights.base import Linkage, Regions
from ...weights.learned import TOKEN_WIDTH, embed
from .contrast import Cues, gather_cues


def gather_learned_cues(regions: Regions, workers: int = 1) -> Cues:
    """The contrast weight's sums, then each layer's tokens and its steps across the edges."""
    cues, graph = gather_cues(regions, workers), regions.graph
    with single_threaded_blas():
        pooling = regions.tokens.pooling(regions.labeling.labels[0], graph.n_regions)
        means = [pooling @ layer for layer in embed(regions.tokens.layers)]
    steps = np.column_stack([squared_distances(layer, graph.edges) for layer in means])
    areas, lengths = cues.region_sums[:, [AREA]], cues.edge_sums[:, [EDGE.length]]
    return cues._replace(
        region_sums=np.hstack([cues.region_sums, *(areas * layer for layer in means)]),
        edge_sums=np.hstack([cues.edge_sums, lengths * (np.sqrt(steps) + TOKEN_FLOOR)]),
    )


def learned_linkage(cues: Cues, perceptron: np.ndarray) -> Linkage:
    """The learned weight. `perceptron` is laid out as in `weights/learned_odds.py`."""
    per_edge, per_image, outputs = np.split(perceptron, [-1 - len(cues.of_image), -1], axis=1)
    biases = per_image @ cues.of_image
    units = np.column_stack([per_edge, biases, outputs])[1:].astype(np.float32, order="C")
    terms = LearnedTerms(cues.edge_sums.shape[1] - len(EDGE), TOKEN_WIDTH, units)
    weigher = CueWeigher(len(cues.region_sums), per_edge[0], float(biases[0]), terms)
    return Linkage(cues.region_sums, kernel=weigher, edge_sums=cues.edge_sums)
