"""Images in which most pixels lie in fragments of SLIC's clusters."""

import numpy as np

NOISES = "speckle", "poisson", "pure"


def noisy_scene(kind, side):
    """Single-look radar speckle, a few photons a pixel, or uniform noise."""
    rng = np.random.default_rng(0)
    if kind == "pure":
        return rng.integers(0, 256, (side, side), np.uint8)
    angles = np.linspace(0, 12, side, dtype=np.float32)
    brightness = 1.5 + np.sin(angles)[:, None] * np.cos(angles)
    if kind == "speckle":
        return brightness * rng.standard_exponential((side, side), np.float32)
    return rng.poisson(2 * brightness).astype(np.uint16)
