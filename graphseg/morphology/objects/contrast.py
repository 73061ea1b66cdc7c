"""How far each bin stands above the background."""

import math
from typing import Any, NamedTuple

import numpy as np

from ....kernels.morphology.cpu.filters import maximum_filter, minimum_filter
from ....kernels.morphology.cpu.resampling import bin_means
from ...raster import ImageGroup
from .grid import BinGrid
from .options import Stain

# Lengths in diameters.
FINE = 0.05  # the blur against noise
_FILLING = 0.15  # the blur of the background
_BROAD = 0.25  # the blur that objects stand out from
_WIDE = 2.0  # the radius of a box that no cluster of objects fills
_NARROW = 0.6  # and of one that no single object fills
_NEAR = 1.0

_DARKEST = 1 / 64  # of white: it is added before the logarithm, which would magnify noise in black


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
    black = low if weights is None else 0.0
    unit = high - black if high > black else 1.0
    origin = black if weights is None else -_DARKEST * unit
    planes = bin_means(image.pixels, image.raster.mask, grid.factors, origin, unit, workers)
    if weights is not None:
        if image.pixels.dtype.kind != "u":
            np.maximum(planes, _DARKEST, out=planes)
        np.log(planes, out=planes)
        planes *= -weights[:, None, None, None]
    return sum(planes[1:], planes[0])


def _background(
    grid: BinGrid, signal: np.ndarray, fine: np.ndarray, workers: int
) -> tuple[np.ndarray, np.ndarray]:
    """A wide opening; and a narrow one, which holds it under the objects at the frame."""
    # The blur fills the dips of the noise, but must not round off the rim of a bright plateau.
    filled = np.maximum(fine, grid.blur(signal, _FILLING, workers))
    wide, narrow = (_opening(grid, filled, radius, workers) for radius in (_WIDE, _NARROW))
    np.minimum(narrow, filled, out=narrow)
    return np.minimum(narrow, wide, out=filled), narrow


def _opening(grid: BinGrid, values: np.ndarray, radius: float, workers: int) -> np.ndarray:
    """A morphological opening. Past the image's frame, a slope is taken to go on."""
    opened = minimum_filter(values, grid.radii(radius), workers)
    if grid.is_masked:
        opened = np.where(np.isnan(values), np.nan, opened)
    for axis, reach in enumerate(grid.radii(radius)):
        if reach:
            opened = _dilate_past_frame(opened, axis, reach, workers)
    return opened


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
            differences = np.empty_like(signal)
            lines, out = signal.swapaxes(0, axis), differences.swapaxes(0, axis)
            np.subtract(lines[1:], lines[:-1], out=out[1:])
            out[0] = out[1]
            differences *= np.float32(math.sqrt(0.5))
            signal = differences
    return signal


class Layers(NamedTuple):
    """Rasters of bins, or samples of them."""

    contrast: Any  # above the background
    light: Any  # the signal without the objects
    detail: Any  # the fine blur less the broad one
    roughness: Any
    nearby: Any  # the greatest contrast within a diameter


def layers_halo(grid: BinGrid) -> list[int]:
    reaches = grid.blur_radii(_BROAD), grid.radii(_WIDE), grid.radii(_WIDE), (1, 1, 1)
    return [sum(own) for own in zip(*reaches, strict=True)]


def find_layers(grid: BinGrid, workers: int, signal: np.ndarray) -> Layers:
    fine = grid.blur(signal, FINE, workers)
    background, light = _background(grid, signal, fine, workers)
    broad = grid.blur(signal, _BROAD, workers)
    nearby = maximum_filter(broad, grid.radii(_NEAR), workers) - background
    return Layers(fine - background, light, fine - broad, _roughness(signal), nearby)
