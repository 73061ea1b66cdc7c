"""The weight of `features="dinov2"`: the odds that two regions are different objects.

A perceptron gives their logarithm, from the contrast weight's cues and a network's tokens.
"""

import numpy as np

from ..network.tokens import normalized
from .base import Linkage, MergeStages, Regions, Schedule, Weight

TOKEN_WIDTH = 64
_TEMPERATURE = 0.3  # of the cosines by which a token is averaged with those like it


def _reduced(tokens: np.ndarray) -> np.ndarray:
    """Unit vectors in about the tokens' leading singular subspace, by subspace iteration."""
    gram = tokens.T @ tokens
    axes = np.linalg.qr(gram[:, :TOKEN_WIDTH])[0]
    return normalized(tokens @ np.linalg.qr(gram @ axes)[0])


def _diffused(tokens: np.ndarray) -> np.ndarray:
    """Two steps of a random walk among alike tokens, which draws an object's parts together."""
    centered = _reduced(tokens - tokens.mean(axis=0))
    walk = np.exp(centered @ centered.T / _TEMPERATURE)
    walk /= walk.sum(axis=1, keepdims=True)
    return normalized(walk @ (walk @ centered))


def embed(layers: np.ndarray) -> list[np.ndarray]:
    """The (patches, `TOKEN_WIDTH`) unit vectors that are compared: texture, parts and objects."""
    early, last = layers.reshape(len(layers), -1, layers.shape[-1])
    return [_reduced(early), _reduced(last), _diffused(last)]


class Learned(Weight):
    n_segments = 1200
    schedule = Schedule(0.03)
    reads_luminance = True
    reads_tokens = True

    def linkage(self, stages: MergeStages, regions: Regions) -> Linkage:
        return stages.learned_linkage(regions)
