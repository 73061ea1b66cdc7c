"""Which bins are in objects, and a relief that has a hollow for each object."""

from typing import Any, NamedTuple

import numpy as np

from ....kernels.image.spec import NO_MASK
from ....kernels.labels.cpu.regions import paint_regions
from ....kernels.morphology.cpu.filters import gaussian_filter, maximum_filter
from ....kernels.morphology.cpu.margins import STEPS, Planes, Threshold, measure_margins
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
_HOLLOW = 0.3  # the least contrast that a filled hole counts as, so that a ring stays whole


class Relief(NamedTuple):
    """Rasters of bins."""

    inside: Any
    margins: Any  # from the threshold
    heights: Any  # negative in objects, and lowest at their middles
    cues: Any  # as `measure_margins` gives them, with the height in the first channel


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
    return depths.clip(0, most, out=depths)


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
    return paint_regions(gaps, np.append(False, is_hole), np.empty_like(inside), workers)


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
    clipped = contrast * np.float32(1 / typical)
    clipped.clip(_DARKEST, _BRIGHTEST, out=clipped)
    margins, cues = measure_margins(
        Planes(
            contrast,
            clipped,
            grid.blur(clipped, _LOCAL, workers),
            maximum_filter(contrast, grid.radii(_EDGE), workers),
            roughness,
        ),
        Threshold(1 / typical, floor, share, _EDGE_SHARE, _BRIGHTEST),
        workers,
    )
    inside = margins > 0
    holes = _holes(grid, inside, workers)
    inside |= holes
    clipped[holes] = np.maximum(clipped[holes], _HOLLOW)
    if grid.is_masked:
        inside &= ~np.isnan(contrast)
    depths = _depths(grid, inside, _DEEPEST, workers)
    # A dark line between two objects raises the pass, as a narrow neck does.
    depths *= np.sqrt(np.fmax(clipped, _FAINTEST, out=clipped), out=clipped)
    heights = gaussian_filter(depths, grid.sigmas(_SMOOTHING), workers)
    heights *= -STEPS
    cues[..., 0] = np.floor(heights, out=heights)
    return Relief(inside, margins, heights, cues)
