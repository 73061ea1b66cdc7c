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
    layers_halo,
    stain_weights,
)
from .grid import BinGrid
from .levels import Levels, find_levels, sample_steps
from .merging import merge_basins
from .options import ObjectOptions, Stain
from .relief import STEPS, Relief, find_relief, relief_halo

_STANDARD_ERRORS = 6
_PLAIN = 0.5  # typical contrasts: this is enough among any clutter
_SPECK = 1 / 3  # of the diameter: what is narrower is dropped


class Constants(NamedTuple):
    """What `python -m benchmarks.tools.fit_objects` chooses."""

    faintest: float = 0.2  # an object's least contrast on a clean background, in typical contrasts
    clutter: float = 3.0  # how much the background's clutter adds to that
    local: float = 0.65  # the share of the local mean contrast in the threshold
    neck: float = 0.87  # a pass that is shallower than this share of a basin parts it from another

    def least_contrast(self, levels: Levels) -> float:
        return min(self.faintest + self.clutter * levels.clutter, _PLAIN)


CONSTANTS = Constants()


def _numbers_of(is_kept: np.ndarray) -> np.ndarray:
    return np.where(is_kept, is_kept.cumsum() - 1, -1)


def _objects_of_basins(
    stages: BinStages,
    grid: BinGrid,
    basins: Labeling,
    relief: Relief,
    levels: Levels,
    constants: Constants,
) -> np.ndarray:
    """Merge the basins, and number the objects that stand out. The other basins have -1."""
    measures = stages.measure_regions(basins, relief.cues)
    boundaries = stages.measure_boundaries(basins, relief.heights)
    depths = -measures.intensities.min[:, 0]
    objects = merge_basins(depths, boundaries.edges, -boundaries.least, constants.neck)

    areas = measures.extents.area
    sizes = np.bincount(objects, areas)
    sums = np.rint(measures.intensities.mean[:, 1:] * areas[:, None])
    contrast, excess, variance = (np.bincount(objects, own) / (sizes * STEPS) for own in sums.T)
    width = (sizes / grid.object_size) ** (1 / grid.spanned_axes)
    # A small object is weaker evidence, so it must be brighter.
    is_bright = contrast * np.sqrt(np.minimum(width, 1)) > constants.least_contrast(levels)
    # Against its own roughness, a clump of noise is not significant, however heavy the noise's tail.
    error = np.sqrt(np.maximum(variance, levels.noise**2) / sizes)
    is_real = np.minimum(contrast, excess) > np.maximum(_STANDARD_ERRORS * error, levels.doubt)
    return _numbers_of(is_bright & is_real)[objects]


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
    layers = stages.map(partial(find_layers, grid), layers_halo(grid), Layers, signal)
    levels = find_levels(grid, Layers._make(stages.subsample(layers, sample_steps(grid))))
    if levels is None:
        return stages.nothing()

    floor = constants.least_contrast(levels) / 2
    threshold = partial(find_relief, grid, levels.typical, floor, constants.local)
    relief = stages.map(threshold, relief_halo(grid), Relief, layers.contrast, layers.roughness)
    del signal, layers
    basins = stages.find_basins(relief.heights, relief.inside)
    if not basins.counts[0]:
        return stages.nothing()
    numbers = _objects_of_basins(stages, grid, basins, relief, levels, constants)
    objects = backend.renumber(basins, [numbers])

    pieces = backend.label_components(stages.outline(objects, relief.margins), image.raster)
    if not pieces.counts[0]:
        return pieces
    smallest = _SPECK**grid.spanned_axes * grid.object_size * math.prod(grid.factors)
    areas = stages.measure_regions(pieces, None).extents.area
    return backend.renumber(pieces, [_numbers_of(areas >= smallest)])
