"""The driver of `segment_objects`, for images in memory and in tiles."""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from ...backends.base import Backend
from ...backends.cpu.binning import BinStages
from ...raster import ImageGroup, Labeling
from .contrast import (
    Layers,
    bin_signal,
    find_layers,
    find_levels,
    layers_halo,
    sample_steps,
    stain_weights,
)
from .grid import BinGrid
from .merging import merge_basins
from .options import ObjectOptions, Stain
from .relief import STEPS, Relief, find_relief, relief_halo

_SPECK = 1 / 3  # of the diameter: what is narrower is dropped


class Constants(NamedTuple):
    """What `python -m benchmarks.fit_objects` chooses."""

    faintest: float = 0.2  # an object's least contrast on a clean background, in typical contrasts
    clutter: float = 3.0  # how much the background's clutter adds to that
    local: float = 0.65  # the share of the local mean contrast in the threshold
    neck: float = 0.87  # a pass that is shallower than this share of a basin parts it from another


CONSTANTS = Constants()


class _Bars(NamedTuple):
    """What an object must pass."""

    contrast: float
    excess: float  # of its contrast over the local mean
    neck: float


def _numbers_of(is_kept: np.ndarray) -> np.ndarray:
    return np.where(is_kept, is_kept.cumsum() - 1, -1)


def _objects_of_basins(
    stages: BinStages, grid: BinGrid, basins: Labeling, relief: Relief, bars: _Bars
) -> np.ndarray:
    """Merge the basins, and number the objects that stand out. The other basins have -1."""
    measures = stages.measure_regions(basins, relief.cues)
    boundaries = stages.measure_boundaries(basins, relief.heights)
    depths = -measures.intensities.min[:, 0]
    objects = merge_basins(depths, boundaries.edges, -boundaries.least, bars.neck)

    areas = measures.extents.area
    sizes = np.bincount(objects, areas)
    sums = np.rint(measures.intensities.mean[:, 1:] * areas[:, None])
    contrast, excess = (np.bincount(objects, own) / (sizes * STEPS) for own in sums.T)
    width = (sizes / grid.object_size) ** (1 / grid.spanned_axes)
    # A small object is weaker evidence, so it must be brighter.
    is_bright = contrast * np.sqrt(np.minimum(width, 1)) > bars.contrast
    return _numbers_of(is_bright & (excess > bars.excess))[objects]


def _check_stain(image: ImageGroup, stain: Stain | None) -> np.ndarray | None:
    if stain is None:
        return None
    if image.channels != 3:
        raise ValueError(
            f"stain needs the 3 channels of an RGB image, not {image.channels}; "
            "omit it, and give an image whose objects are bright"
        )
    return stain_weights(stain)


def find_objects(
    backend: Backend, image: ImageGroup, options: ObjectOptions, constants: Constants = CONSTANTS
) -> Labeling:
    """What `segment_objects` gives for a checked image."""
    assert options.diameter is not None
    grid = BinGrid.of(image.raster, options.diameter)
    stages = backend.bin_stages(image, grid.factors)
    if image.raster.all_masked:
        return stages.nothing()
    signal = stages.bin(partial(bin_signal, grid, _check_stain(image, options.stain)))
    layers = stages.map(partial(find_layers, grid), signal, layers_halo(grid), Layers)
    levels = find_levels(grid, Layers._make(stages.subsample(layers, sample_steps(grid))))
    if levels is None:
        return stages.nothing()

    least = constants.faintest + constants.clutter * levels.clutter
    threshold = partial(find_relief, grid, levels.typical, least / 2, constants.local)
    relief = stages.map(threshold, layers.contrast, relief_halo(grid), Relief)
    del signal, layers
    basins = stages.find_basins(relief.heights, relief.inside)
    if not basins.counts[0]:
        return stages.nothing()
    bars = _Bars(least, levels.doubt, constants.neck)
    objects = backend.renumber(basins, [_objects_of_basins(stages, grid, basins, relief, bars)])

    pieces = backend.label_components(stages.outline(objects, relief.margins), image.raster)
    if not pieces.counts[0]:
        return pieces
    smallest = _SPECK**grid.spanned_axes * grid.object_size * math.prod(grid.factors)
    areas = stages.measure_regions(pieces, None).extents.area
    return backend.renumber(pieces, [_numbers_of(areas >= smallest)])
