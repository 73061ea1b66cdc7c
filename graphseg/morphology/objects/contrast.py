"""How far each bin stands above the background, and what is typical of objects and of the rest."""

import math
from typing import Any, NamedTuple

import numpy as np

from ....kernels.morphology.cpu.filters import gaussian_weights, maximum_filter, minimum_filter
from ....kernels.morphology.cpu.resampling import bin_means
from ...raster import ImageGroup
from .grid import BinGrid
from .options import Stain

# Lengths in diameters.
_FINE = 0.05  # the blur against noise
_BROAD = 0.25  # the blur that objects stand out from
_OPENING = 2.0  # the radius of a box that no cluster of objects fills
_NEAR = 1.0

_DARKEST = 1 / 64  # of white: it is added before the logarithm, which would magnify noise in black
_SIGNIFICANT = 4  # standard deviations of the noise
_SHADING = 0.01  # of the background's range, which may be left after subtracting it
_MAX_SAMPLE = 2**21
_MAD = 1.4826  # a Gaussian's standard deviation over its median absolute value


def stain_weights(stain: Stain) -> np.ndarray:
    """The weights of the red, green and blue optical densities in the amount of a stain."""
    from skimage.color import hdx_from_rgb, hed_from_rgb

    columns = {"hematoxylin": hed_from_rgb[:, 0], "eosin": hed_from_rgb[:, 1]}
    return np.asarray(hdx_from_rgb[:, 1] if stain == "dab" else columns[stain], np.float32)


def bin_signal(
    grid: BinGrid, weights: np.ndarray | None, workers: int, image: ImageGroup
) -> np.ndarray:
    """Each bin's brightness, or with `weights` its amount of stain. A masked bin is NaN."""
    low, high = float(image.ranges[..., 0].min()), float(image.ranges[..., 1].max())
    origin = low if weights is None else 0.0
    unit = high - origin if high > origin else 1.0
    planes = bin_means(image.pixels, image.raster.mask, grid.factors, origin, unit, workers)
    if weights is not None:
        np.maximum(planes, 0, out=planes)
        planes += _DARKEST
        np.log(planes, out=planes)
        planes *= -weights[:, None, None, None]
    return sum(planes[1:], planes[0])


def _background(grid: BinGrid, broad: np.ndarray, workers: int) -> np.ndarray:
    """A morphological opening. Past the image's frame, a slope is taken to go on."""
    radii = grid.radii(_OPENING)
    eroded = minimum_filter(broad, radii, workers)
    if grid.is_masked:
        eroded = np.where(np.isnan(broad), np.nan, eroded)
    for axis, radius in enumerate(radii):
        if radius:
            eroded = _dilate_past_frame(eroded, axis, radius, workers)
    return np.asarray(np.minimum(eroded, broad))


def _dilate_past_frame(values: np.ndarray, axis: int, radius: int, workers: int) -> np.ndarray:
    radii = [radius if each == axis else 0 for each in range(3)]
    dilated = maximum_filter(values, radii, workers)
    lines, out = np.moveaxis(values, axis, 0), np.moveaxis(dilated, axis, 0)
    if len(lines) > radius:
        with np.errstate(invalid="ignore"):  # a line that is all masked is infinite
            for own, result in ((lines, out), (lines[::-1], out[::-1])):
                beyond = 2 * own[0] - own[radius:0:-1]
                np.fmax(result[:radius], beyond, out=result[:radius], where=np.isfinite(beyond))
    return dilated


def _roughness(signal: np.ndarray) -> np.ndarray:
    """Differences in which white noise keeps its variance, and little else is left."""
    for axis in (1, 2):
        if signal.shape[axis] > 1:
            signal = np.diff(signal, axis=axis, prepend=signal.take([1], axis))
            signal *= np.float32(math.sqrt(0.5))
    return signal


class Layers(NamedTuple):
    """Rasters of bins, or samples of them."""

    contrast: Any  # above the background
    background: Any
    detail: Any  # the fine blur less the broad one
    roughness: Any
    nearby: Any  # the greatest contrast within a diameter


def layers_halo(grid: BinGrid) -> list[int]:
    reaches = grid.blur_radii(_BROAD), grid.radii(_OPENING), grid.radii(_OPENING), (1, 1, 1)
    return [sum(own) for own in zip(*reaches, strict=True)]


def find_layers(grid: BinGrid, signal: np.ndarray, workers: int) -> Layers:
    fine = grid.blur(signal, _FINE, workers)
    broad = grid.blur(signal, _BROAD, workers)
    background = _background(grid, broad, workers)
    nearby = maximum_filter(broad, grid.radii(_NEAR), workers) - background
    return Layers(fine - background, background, fine - broad, _roughness(signal), nearby)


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
    doubt: float  # how far noise and shading may lift a patch above its surroundings


def _median(values: np.ndarray) -> float:
    middle = len(values) // 2
    return float(np.partition(values, middle)[middle]) if len(values) else 0.0


def _noise(grid: BinGrid, sample: Layers) -> float:
    """The standard deviation of the noise in the contrast.

    Crowded objects inflate the estimate from the detail, and that from the roughness misses noise
    that is correlated. So the first is taken, up to a few times the second.
    """
    varies = np.abs(sample.detail) > 1e-6 * np.abs(sample.contrast + sample.background)
    roughness = sample.roughness[varies]  # which leaves out any padding
    gain = math.prod(np.linalg.norm(gaussian_weights(sigma)) for sigma in grid.sigmas(_FINE))
    white = gain * _median(np.abs(roughness[~np.isnan(roughness)]))
    return _MAD * min(_median(np.abs(sample.detail[varies])), 3 * float(white))


def find_levels(grid: BinGrid, sample: Layers) -> Levels | None:
    """The levels of an image, from medians of its sample. None if nothing stands out."""
    inside = ~np.isnan(sample.contrast)
    if not inside.any():
        return None
    sample = Layers._make(layer[inside] for layer in sample)
    noise = _noise(grid, sample)
    low, high = np.percentile(sample.background, [10, 90], method="nearest")
    rounding = 1e-5 * max(abs(low), abs(high))
    shading = float(_SHADING * (high - low) + rounding)
    typical = _median(sample.contrast[sample.detail > _SIGNIFICANT * noise + shading])
    if typical <= 0:
        return None
    between = np.abs(sample.contrast[sample.nearby > typical / 2])
    clutter = _median(between[between < typical / 2])
    return Levels(typical, clutter / typical, (2 * noise + shading) / typical)
