"""What is typical of an image's objects, clutter and noise, from medians of a sample of bins."""

import math
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from ....kernels.morphology.cpu.filters import gaussian_weights
from .contrast import FINE, Layers
from .grid import BinGrid

_MAX_SAMPLE = 2**21
_ROUNDING = 2e-6  # of a float32 after a few filters
_MAD = 1.4826  # a Gaussian's standard deviation over its median absolute value
_SHARES = np.array([0.02, 0.1, 0.3, 0.5, 0.7, 0.9, 0.98])
_GAUSSIAN_QUANTILES = np.array([NormalDist().inv_cdf(share) for share in _SHARES])
_ALIKE = 0.15  # standard deviations between quantiles that count as the same
_SIGNIFICANT = 4  # standard deviations
_ABOVE_CLUTTER = 2
_ROUNDS = 3


def sample_steps(grid: BinGrid) -> tuple[slice, ...]:
    """Every few bins, so that each object is met, unless the image is huge."""
    steps = np.maximum(grid.radii(0.3), 1)
    while np.ceil(grid.shape / steps).prod() > _MAX_SAMPLE:
        steps[np.argmax(grid.shape / steps)] += 1
    return tuple(slice(0, None, step) for step in steps.tolist())


class Levels(NamedTuple):
    """`typical` is the contrast of a typical object, and the others are shares of it."""

    typical: float
    clutter: float  # the contrast of what lies between objects
    noise: float  # the standard deviation of a bin, before any blur
    doubt: float  # how far correlated noise, or what is left of the shading, may lift a patch


def _median(values: np.ndarray) -> float:
    middle = len(values) // 2
    return float(np.partition(values, middle)[middle]) if len(values) else 0.0


def _is_gaussian(values: np.ndarray, deviation: float) -> bool:
    quantiles = np.sort(values)[(_SHARES * len(values)).astype(int)]
    errors = quantiles - deviation * _GAUSSIAN_QUANTILES
    return bool(np.abs(errors - errors.mean()).max() < _ALIKE * deviation)


def _noise(sample: Layers, gain: float) -> tuple[float, float]:
    """The standard deviation of the noise in the contrast, and that of its white part.

    The roughness misses noise that is correlated. The detail has it, but crowded objects too, so
    it is trusted only if it is Gaussian. `gain` is what the fine blur leaves of white noise.
    """
    # Padding is flat, and says nothing of the noise.
    varies = np.abs(sample.detail) > _ROUNDING * np.abs(sample.contrast + sample.light)
    if not varies.any():
        return 0.0, 0.0
    detail, roughness = sample.detail[varies], sample.roughness[varies]
    white = _MAD * gain * _median(np.abs(roughness[~np.isnan(roughness)]))
    spread = _MAD * _median(np.abs(detail))
    return max(spread, white) if _is_gaussian(detail, spread) else white, white


def _shading(grid: BinGrid, light: np.ndarray) -> float:
    """How much uneven light may be left in the contrast. In a small field it curves more."""
    low, high = np.sort(light)[[len(light) // 10, -1 - len(light) // 10]]
    share = np.clip(3 * (max(grid.diameters) / max(grid.shape)) ** 2, 0.02, 0.2)
    return float(share * (high - low) + _ROUNDING * max(abs(low), abs(high)))


def _clutter(sample: Layers, typical: float) -> float:
    """The median size of the contrast between objects, and so not on a slide's empty glass."""
    near = np.abs(sample.contrast.compress(sample.nearby > typical / 2))
    return _median(near.compress(near < typical / 2))


def find_levels(grid: BinGrid, sample: Layers) -> Levels | None:
    """The levels of an image, or None if nothing in its sample stands out."""
    inside = ~np.isnan(sample.contrast)
    if not inside.any():
        return None
    if grid.is_masked:
        sample = Layers._make(layer[inside] for layer in sample)
    gain = math.prod(float(np.linalg.norm(gaussian_weights(each))) for each in grid.sigmas(FINE))
    noise, white = _noise(sample, gain)
    shading = _shading(grid, sample.light)
    # Correlated noise comes in patches, which no object's size makes less likely.
    doubt = 2 * (noise - white) + shading
    prominence = np.minimum(sample.detail, sample.contrast)
    significant = _SIGNIFICANT * noise + doubt
    typical = _median(sample.contrast.compress(prominence > significant))
    if typical == 0:
        return None
    # Where the noise is low, the texture of tissue is significant too. Objects stand out from it.
    clutter = _clutter(sample, typical)
    for _ in range(_ROUNDS):
        if _ABOVE_CLUTTER * clutter <= significant:
            break
        typical = (
            _median(sample.contrast.compress(prominence > _ABOVE_CLUTTER * clutter)) or typical
        )
        clutter = _clutter(sample, typical)
    return Levels(typical, clutter / typical, white / gain / typical, doubt / typical)
