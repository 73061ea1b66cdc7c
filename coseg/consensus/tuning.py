"""The constants of the consensus that differ between kinds of features.

`python -m benchmarks.tools.fit_cosegmentation DATA` chooses those of the network's features, and
scores each choice on classes that it left out.
"""

from typing import NamedTuple

from .perceptron import OUTLINE_PERCEPTRON, Perceptron


class Tuning(NamedTuple):
    """A set of those constants. A threshold runs from the background, 0, to the object, 1."""

    prior_threshold: float
    propagated_threshold: float
    prior_weight: float
    appearance_weight: float  # of the CRF's term between nearby superpixels of a similar color
    rounds: int
    n_neighbors: int
    smoothness_weight: float = 6.0  # of its term between adjacent ones that no color edge parts
    likeness_weight: float = 0.0  # of the likeness to the group's object; 0 also sends everything
    likeness_threshold: float = 0.0  # what is less like that object is not sent

    steered_prior_weight: float = 0.55  # `prior_weight`, when the priors come from examples
    objectness_share: float = 0.4  # of such a prior, where the examples allow the object
    example_threshold: float = 0.45  # of what the examples send

    # Two clusters are one kind if the cosine of their means passes the least of these, plus the
    # slope times the mean cosine within the looser cluster, or passes the greatest.
    kind_cosines: tuple[float, float] = (0.35, 0.6)
    kind_slope: float = 0.45
    scene_weight: float = 0.35  # of the whole image's descriptor in those cosines

    stray_peak: float = 0.3  # of the usual best match: less is surely a stray. 0 keeps all images
    max_shortfall: float = 0.48  # of an image's best match, from the usual one
    shortfall_scene_weight: float = 0.4  # in that, of its descriptor's relative shortfall
    same_scene: float = 0.35  # an image whose descriptor is this like its group's is kept
    doubts_matches: bool = False  # for features that a turn or another color leaves with no match

    outline: Perceptron = OUTLINE_PERCEPTRON  # for images that have fine superpixels


CLASSIC_TUNING = Tuning(
    prior_threshold=0.45,
    propagated_threshold=0.5,
    prior_weight=0.55,
    appearance_weight=1.0,
    rounds=2,
    n_neighbors=20,
    kind_cosines=(0.4, 0.4),
    kind_slope=0.0,
    scene_weight=0.0,
    stray_peak=0.6,
    max_shortfall=0.22,
    shortfall_scene_weight=0.0,
    same_scene=2.0,
    doubts_matches=True,
)
DEEP_TUNING = Tuning(
    prior_threshold=0.62,
    propagated_threshold=0.41,
    prior_weight=0.08,
    appearance_weight=4.0,
    rounds=3,
    n_neighbors=10,
    likeness_weight=0.28,
    likeness_threshold=0.47,
    steered_prior_weight=0.2,
)
