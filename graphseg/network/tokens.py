"""A photograph's patch tokens in several layers of DINOv2, and their means over regions."""

import math
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ...core.arrays import as_readonly_contiguous
from ...kernels.coseg.pooling import pooling_weights
from ..raster import ImageGroup
from .backbone import Backbone, resized
from .models import Remedies, load_backbone, torch_threads

if TYPE_CHECKING:
    import torch

MODEL = "facebook/dinov2-small"  # the learned weight is fitted to this one
LAYERS = 4, 12
_PATCHES = 790  # at any resolution, since the weight is fitted at this one
_BACKGROUND = 128  # stands in for what is masked
_REMEDIES = Remedies(
    other_model="set HF_HOME to a copy of a Hugging Face cache that holds it",
    no_model="omit features (--features)",
)


class Tokens(NamedTuple):
    """Unit vectors on a grid of patches, which spans the `box` of a picture."""

    layers: np.ndarray  # (layers, rows, columns, width) float32
    box: tuple[slice, ...]

    def pooling(self, labels: np.ndarray, regions: int) -> np.ndarray:
        """The (regions, patches) matrix that averages the tokens over (height, width) labels."""
        inside = as_readonly_contiguous(labels[self.box])
        return pooling_weights(inside, regions, self.layers.shape[1:3])

    def last_means(self, labels: np.ndarray, regions: int) -> np.ndarray:
        """Each region's mean token in the last layer."""
        return self.pooling(labels, regions) @ self.layers[-1].reshape(-1, self.layers.shape[3])


def normalized(rows: np.ndarray) -> np.ndarray:
    """The rows as unit vectors. A row of zeros stays as it is."""
    return rows / np.sqrt(np.einsum("...i,...i", rows, rows) + 1e-20)[..., None]


def backbone() -> Backbone:
    return load_backbone(MODEL, "cpu", _REMEDIES)


def unit_tokens(network: Backbone, pixels: "torch.Tensor") -> "torch.Tensor":
    """The (layers, patches, width) tokens of one standardized image. Gradients pass."""
    import torch

    states = network.model(pixels, output_hidden_states=True).hidden_states
    patches = torch.cat([states[layer][:, 1:] for layer in LAYERS])
    return torch.nn.functional.normalize(network.model.layernorm(patches), dim=-1)


def _shown(image: ImageGroup) -> tuple[np.ndarray, tuple[slice, ...]]:
    """The box around the mask as 8-bit RGB, and that box."""
    pixels, inside = image.pixels[0], None
    box: tuple[slice, ...] = np.s_[:, :]
    if image.raster.mask.size:
        inside = image.raster.mask[0] != 0
        spans = (np.flatnonzero(inside.any(axis=axis)) for axis in (1, 0))
        box = tuple(slice(span[0], span[-1] + 1) for span in spans)
        pixels, inside = pixels[box], inside[box]
    low, high = image.ranges[0].T
    if pixels.dtype != np.uint8 or low.any() or (high != 255).any():
        stretched = (pixels.clip(low, high) - low) * (255 / np.where(high > low, high - low, 1))
        pixels = np.nan_to_num(stretched, copy=False).round().astype(np.uint8)
    if inside is not None:
        pixels = np.where(inside[..., None], pixels, np.uint8(_BACKGROUND))
    return np.broadcast_to(pixels, (*pixels.shape[:2], 3)), box


def patch_grid(height: float, width: float) -> list[int]:
    """The rows and columns of about `_PATCHES` square patches."""
    side = math.sqrt(height * width / _PATCHES)
    return [min(max(round(length / side), 1), _PATCHES) for length in (height, width)]


def find_tokens(image: ImageGroup, workers: int) -> Tokens:
    """One pass of the network over a checked picture on the CPU."""
    if image.raster.is_volume or image.channels not in (1, 3):
        shape = (*image.raster.image_shape, image.channels)
        raise ValueError(
            f'features="dinov2" takes a 2-D gray or RGB picture, not one of shape {shape}; '
            "choose three bands or one slice, or omit features"
        )
    network = backbone()
    import torch

    rgb, box = _shown(image)
    grid = patch_grid(*np.multiply(rgb.shape[:2], image.raster.spacing[1:]))
    small = resized(rgb, [network.patch_size * patches for patches in grid], 1)
    with torch_threads(workers), torch.inference_mode():
        layers = unit_tokens(network, network.standardized(small[None])).numpy()
    return Tokens(layers.reshape(len(layers), *grid, -1), box)
