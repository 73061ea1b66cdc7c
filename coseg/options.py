"""The checked options of a co-segmentation, and the feature extractor that they stand for."""

import os
from typing import Any, NamedTuple

from ..core.checks import check_choice, check_int
from ..graphseg.network.models import load_backbone, model_fingerprint
from .consensus import recipe
from .consensus.tuning import CLASSIC_TUNING, DEEP_TUNING, Tuning
from .features.classic import ClassicExtractor
from .features.deep import DEFAULT_MODEL, REMEDIES, DeepExtractor
from .features.dictionary import Dictionary
from .features.protocol import FeatureExtractor


class CosegmentOptions(NamedTuple):
    """The checked options of `cosegment`. `model` is None for classic features."""

    model: str | None
    dictionary: Dictionary | None
    by_recipe: bool
    tuning: Tuning
    device: str
    keep_all: bool = False

    @property
    def needs_dictionary(self) -> bool:
        """Whether visual words must be trained before any image is described."""
        return self.model is None and self.dictionary is None

    def extractor(self) -> FeatureExtractor[Any] | None:
        """The feature extractor, with its model loaded. None until classic features have words."""
        if self.model is None:
            return None if self.dictionary is None else ClassicExtractor(self.dictionary)
        return DeepExtractor(self.model, self.device)

    def fingerprint(self) -> str | None:
        """A hash of the model that this process has under the name. None for classic features."""
        if self.model is None:
            return None
        return model_fingerprint(load_backbone(self.model, self.device, REMEDIES).model)


def check_options(
    features: str,
    model: str | os.PathLike[str] | None,
    dictionary: Dictionary | None,
    method: str,
    n_neighbors: int | None,
    device: str,
    keep_all: bool = False,
    has_examples: bool = False,
) -> CosegmentOptions:
    """Check the arguments of `cosegment`, and fill in their defaults."""
    by_recipe = check_choice(method, "method", ("consensus", "recipe")) == "recipe"
    name, tuning = None, CLASSIC_TUNING
    if check_choice(features, "features", ("dinov2", "classic")) == "dinov2":
        if dictionary is not None:
            raise ValueError('dictionary is for features="classic"')
        name, tuning = os.fspath(model or DEFAULT_MODEL), DEEP_TUNING
        name = os.path.abspath(name) if os.path.isdir(name) else name
    elif model is not None:
        raise ValueError('model is for features="dinov2" (--model is for --features dinov2)')
    if not isinstance(dictionary, Dictionary | None):
        raise TypeError("dictionary must be a Dictionary: use Dictionary.train or Dictionary.load")
    if n_neighbors is None:
        n_neighbors = recipe.N_NEIGHBORS if by_recipe else tuning.n_neighbors
    tuning = tuning._replace(n_neighbors=check_int(n_neighbors, "n_neighbors", 0))
    if has_examples and (by_recipe or not tuning.n_neighbors):
        raise ValueError(
            'examples travel along the maps: use method="consensus" and n_neighbors > 0'
        )
    if keep_all:
        tuning = tuning._replace(stray_peak=0.0)
    return CosegmentOptions(name, dictionary, by_recipe, tuning, device, bool(keep_all))
