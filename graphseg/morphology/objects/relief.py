"""Which bins are in objects, and a relief that has a hollow for each object."""

from typing import Any, NamedTuple

import numpy as np

from ....kernels.image.spec import NO_MASK
from ....kernels.morphology.cpu.filters import gaussian_filter, maximum_filter
from ...backends.cpu.labeling import find_components, find_distances
from ...backends.cpu.measures import HostMeasures
from .grid import BinGrid

# Lengths in diameters.
_LOCAL = 0.5  # the blur that gives the local mean
_EDGE = 0.15  # the reach of an edge
_WIDEST_HOLE = 1.0
_WALL = 0.5  # how far from a hole's middle its wall is measured
_THICKEST_WALL = 0.4
_DEEPEST = 1.0
_SMOOTHING = 0.09

_BRIGHTEST = 1.5  # typical contrasts: a brighter object counts as no more, so that it hides none
_DARKEST = -0.25  # nor does a dark patch make its rim stand out
_EDGE_SHARE = 0.3  # of the brightest bin in reach, below which a bin is only its glow
_FAINTEST = 0.05
STEPS = 1024  # in a typical contrast. Sums of whole numbers are the same in any order.


class Relief(NamedTuple):
    """Rasters of bins."""

    inside: Any
    margins: Any  # from the threshold
    heights: Any  # negative in objects, and lowest at their middles
    # Four channels: the height, the contrast, its excess over the local mean, and its roughness².
    cues: Any


def relief_halo(grid: BinGrid) -> list[int]:
    holes = grid.radii(_WIDEST_HOLE), grid.radii(_WALL), grid.radii(_THICKEST_WALL), (3, 3, 3)
    reaches = grid.blur_radii(_LOCAL), *holes, grid.radii(_DEEPEST), grid.blur_radii(_SMOOTHING)
    return [sum(own) for own in zip(*reaches, strict=True)]


def _depths(grid: BinGrid, inside: np.ndarray, most: float, workers: int) -> np.ndarray:
    """The distance to the background in diameters, up to `most`."""
    widest = max(*grid.diameters, 1.0)
    # Eighths keep the squared distances exact, and so the same in any window.
    sides = tuple(round(8 * widest / max(own or widest, 0.25)) / 8 for own in grid.diameters)
    raster = grid.raster._replace(shape=inside.shape, spacing=sides)
    depths = find_distances(inside, raster, workers)
    depths *= np.float32(1 / widest)
    return np.minimum(depths, most, out=depths)


def _holes(grid: BinGrid, inside: np.ndarray, workers: int) -> np.ndarray:
    """The bins in the hollows of objects. A gap between whole objects has thicker walls."""
    gaps, count = find_components(~inside, NO_MASK, 1, 0, 0, workers)
    if count == 0:
        return np.zeros_like(inside)
    starts, stops = HostMeasures(gaps, None, workers, None).extents.boxes.transpose(1, 0, 2)
    is_enclosed = (starts > 0) & (stops < inside.shape)
    is_narrow = stops - starts <= grid.radii(_WIDEST_HOLE)
    is_flat = np.array(grid.shape) == 1
    is_hole = (is_enclosed & is_narrow | is_flat).all(axis=1)
    walls = maximum_filter(
        _depths(grid, inside, _THICKEST_WALL, workers), grid.radii(_WALL), workers
    )
    is_hole &= walls[tuple((starts + stops).T // 2)] < np.float32(_THICKEST_WALL)
    return np.append(is_hole, False).take(gaps)


def find_relief(
    grid: BinGrid,
    typical: float,
    floor: float,
    share: float,
    workers: int,
    contrast: np.ndarray,
    roughness: np.ndarray,
) -> Relief:
    """Threshold the contrast at `floor` typical contrasts, and a `share` of its local mean."""
    contrast = contrast * np.float32(1 / typical)
    clipped = contrast.clip(_DARKEST, _BRIGHTEST)
    local = grid.blur(clipped, _LOCAL, workers)
    peaks = maximum_filter(contrast, grid.radii(_EDGE), workers)
    margins = contrast - np.maximum(floor + share * local, _EDGE_SHARE * peaks)
    roughness = roughness * np.float32(_BRIGHTEST / typical) / np.maximum(peaks, _BRIGHTEST)
    inside = margins > 0
    inside |= _holes(grid, inside, workers)
    if grid.is_masked:
        is_shown = ~np.isnan(contrast)
        inside &= is_shown
        roughness = np.nan_to_num(roughness)
        margins, clipped, local = (np.where(is_shown, own, 0) for own in (margins, clipped, local))
    # A dark line between two objects raises the pass, as a narrow neck does.
    depths = _depths(grid, inside, _DEEPEST, workers)
    depths *= np.sqrt(np.maximum(clipped, _FAINTEST))
    heights = np.floor(-STEPS * gaussian_filter(depths, grid.sigmas(_SMOOTHING), workers))
    cues = np.empty((*inside.shape, 4), np.int16)
    cues[..., 0] = heights
    cues[..., 1] = STEPS * clipped
    cues[..., 2] = STEPS * (clipped - local)
    cues[..., 3] = STEPS * np.minimum(roughness**2, 30)
    return Relief(inside, margins, heights, cues)
