"""What co-segmentation asks of a feature extractor."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol, TypeVar

import numpy as np

from ..superpixel_image import Mosaic, SuperpixelImage
from .tokens import TokenGrid

N_SEGMENTS = 500

Extracted = TypeVar("Extracted")


class ImageFeatures(NamedTuple):
    """An image's superpixels, with their features and their objectness prior."""

    image: SuperpixelImage
    features: np.ndarray  # one row for each superpixel
    dissimilarity: np.ndarray  # across each edge, in any unit
    prior: np.ndarray  # higher on what seems to be an object, in any unit
    descriptor: np.ndarray  # of the whole image, to find its neighbors by
    tokens: TokenGrid | None = None
    fine: Mosaic | None = None  # smaller superpixels, on which the outline is refined


class FeatureExtractor(Protocol[Extracted]):
    """Describes 8-bit RGB images at working size: first a batch at once, and then each alone."""

    def extract(self, images: Sequence[np.ndarray]) -> list[Extracted]:
        """For each image, whatever does not depend on its superpixels."""

    def describe(self, rgb: np.ndarray, extracted: Extracted) -> ImageFeatures:
        """Cut an image into about `N_SEGMENTS` superpixels, and describe them."""

    def recipe_features(
        self, rgb: np.ndarray, labels: np.ndarray, extracted: Extracted
    ) -> tuple[np.ndarray, np.ndarray]:
        """For `method="recipe"`: the features of given superpixels, and the image's descriptor."""
