"""Features from a vision transformer: its patch tokens, and its class token's attention.

References
----------
Oquab et al., "DINOv2: Learning robust visual features without supervision", TMLR 2024.
"""

import os
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from ...core.arrays import as_readonly_contiguous
from ...graphseg.graph import squared_distances
from ...graphseg.network.backbone import resized
from ...graphseg.network.models import Remedies, load_backbone, torch_threads
from ...graphseg.superpixels import slic
from ...kernels.coseg.pooling import pooling_weights
from ..superpixel_image import Mosaic, superpixel_image
from .protocol import N_SEGMENTS, ImageFeatures
from .tokens import TokenGrid, normalized

DEFAULT_MODEL = "facebook/dinov2-with-registers-small"
_N_FINE_SEGMENTS = 3000
REMEDIES = Remedies(
    other_model="name a folder that holds a complete checkpoint with model= (--model)",
    no_model='use features="classic" (--features classic)',
)


class Tokens(NamedTuple):
    """What the network gives for one image."""

    patches: np.ndarray  # (rows, columns, width) unit vectors
    attention: np.ndarray  # (rows, columns) logits, summed over the heads
    class_token: np.ndarray  # a unit vector


class DeepExtractor:
    """The `FeatureExtractor` of `features="dinov2"`."""

    def __init__(self, name: str | os.PathLike[str], device: str = "cpu") -> None:
        self._backbone = load_backbone(os.fspath(name), device, REMEDIES)
        self._patch = self._backbone.patch_size

    def extract(self, images: Sequence[np.ndarray]) -> list[Tokens]:
        """Each image's tokens. Images of one shape go through the network together."""
        tokens: dict[int, Tokens] = {}
        for shape in {rgb.shape for rgb in images}:
            numbers = [number for number, rgb in enumerate(images) if rgb.shape == shape]
            batch = np.stack([resized(images[n], shape[:2], self._patch) for n in numbers])
            with torch_threads(1):  # a pass for each worker beats one on all their cores
                tokens.update(zip(numbers, self._forward(batch), strict=True))
        return [tokens[number] for number in range(len(images))]

    def _forward(self, batch: np.ndarray) -> list[Tokens]:
        """One pass over (images, height, width, 3) 8-bit pixels."""
        patches, attention, class_tokens = self._backbone(self._backbone.standardized(batch))
        return list(map(Tokens, normalized(patches), attention, normalized(class_tokens)))

    @staticmethod
    def _pooled(labels: np.ndarray, tokens: Tokens) -> tuple[np.ndarray, np.ndarray, csr_array]:
        """Each superpixel's mean token as a unit vector, its mean attention, and the pooling."""
        count, grid = int(labels.max()) + 1, tokens.attention.shape
        pooling = csr_array(pooling_weights(as_readonly_contiguous(labels), count, grid))
        means = pooling @ tokens.patches.reshape(pooling.shape[1], -1)
        attention = pooling @ tokens.attention.ravel()
        lengths = np.linalg.norm(means, axis=1).clip(1e-10)
        pooling.data /= lengths.repeat(np.diff(pooling.indptr))
        return means / lengths[:, None], attention, pooling

    def recipe_features(
        self, rgb: np.ndarray, labels: np.ndarray, tokens: Tokens
    ) -> tuple[np.ndarray, np.ndarray]:
        """The pooled patch tokens, and the class token."""
        return self._pooled(labels, tokens)[0], tokens.class_token

    def describe(self, rgb: np.ndarray, tokens: Tokens) -> ImageFeatures:
        """Pooled patch tokens. The prior is the attention, less the similarity to the border."""
        labels = slic(rgb, N_SEGMENTS, convert2lab=True, workers=1)
        image = superpixel_image(rgb, labels)
        features, attention, pooling = self._pooled(labels, tokens)
        border_similarity = features @ (
            image.border.astype(np.float32) @ features / image.border.sum().item()
        )
        prior = image.standardize(attention) - image.standardize(border_similarity)
        return ImageFeatures(
            image,
            features,
            squared_distances(features, image.graph.edges),
            prior,
            tokens.class_token,
            TokenGrid.of(tokens.patches, pooling),
            Mosaic.of(rgb, slic(rgb, _N_FINE_SEGMENTS, convert2lab=True, workers=1)),
        )
