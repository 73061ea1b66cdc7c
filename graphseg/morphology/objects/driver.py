"""The driver of `segment_objects`, for images in memory and in tiles."""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from ....core.limits import keep_freed_memory
from ....kernels.morphology.cpu.margins import STEPS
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
from .relief import Relief, find_relief, relief_halo

_STANDARD_ERRORS = 6
_PLAIN = 0.5  # typical contrasts: this is enough among any clutter
_SPECK = 0.4  # of the diameter: what is narrower is dropped


class Constants(NamedTuple):
    """What `python -m benchmarks.tools.fit_objects` chooses."""

    faintest: float = 0.15  # an object's least contrast on a clean background, in typical contrasts
    clutter: float = 3.0  # how much the background's clutter adds to that
    local: float = 0.55  # the share of the local mean contrast in the threshold
    neck: float = 0.9  # a pass that is shallower than this share of a basin parts it from another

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
    # Against its own roughness, a clump of noise is not significant, whatever its distribution.
    error = np.sqrt(np.maximum(variance, levels.noise**2) / sizes)
    is_real = np.minimum(contrast, excess) > np.maximum(_STANDARD_ERRORS * error, levels.doubt)
    return _numbers_of(is_bright & is_real)[objects]


def _drop_specks(backend: Backend, stages: BinStages, grid: BinGrid, pieces: Labeling) -> Labeling:
    """An object that the frame cuts is taken to be twice as large as what shows of it."""
    _, areas, boxes, _ = stages.measure_regions(pieces, None).extents
    shape = np.array(stages.image.raster.shape)
    is_cut = (((boxes[:, 0] == 0) | (boxes[:, 1] == shape)) & (np.array(grid.diameters) > 1)).any(
        axis=1
    )
    smallest = _SPECK**grid.spanned_axes * grid.object_size * math.prod(grid.factors)
    return backend.renumber(pieces, [_numbers_of(np.where(is_cut, 2 * areas, areas) >= smallest)])


def _check_stain(image: ImageGroup, stain: Stain | None) -> np.ndarray | None:
    if stain is None:
        return None
    if image.channels != 3:
        raise ValueError(
            f"stain needs the 3 channels of an RGB image, not {image.channels}; "
            "omit it, and give an image whose objects are bright"
        )
    return stain_weights(stain)


def _find_relief(
    stages: BinStages, grid: BinGrid, weights: np.ndarray | None, constants: Constants
) -> tuple[Relief, Levels] | None:
    """None for an empty field."""
    signal = stages.bin(partial(bin_signal, grid, weights))
    layers = stages.map(partial(find_layers, grid), layers_halo(grid), Layers, signal)
    levels = find_levels(grid, Layers._make(stages.subsample(layers, sample_steps(grid))))
    if levels is None:
        return None
    rasters = layers.contrast, layers.roughness
    del signal, layers  # so that their memory is used again
    floor = constants.least_contrast(levels) / 2
    threshold = partial(find_relief, grid, levels.typical, floor, constants.local)
    return stages.map(threshold, relief_halo(grid), Relief, *rasters), levels


def find_objects(
    backend: Backend, image: ImageGroup, options: ObjectOptions, constants: Constants = CONSTANTS
) -> Labeling:
    """What `segment_objects` gives for a checked image."""
    assert options.diameter is not None
    keep_freed_memory()
    grid = BinGrid.of(image.raster, options.diameter)
    stages = backend.bin_stages(image, grid.factors)
    if image.raster.all_masked:
        return stages.nothing()
    found = _find_relief(stages, grid, _check_stain(image, options.stain), constants)
    if found is None:
        return stages.nothing()
    relief, levels = found
    basins = stages.find_basins(relief.heights, relief.inside)
    if not basins.counts[0]:
        return stages.nothing()
    numbers = _objects_of_basins(stages, grid, basins, relief, levels, constants)
    outlined = stages.outline(backend.renumber(basins, [numbers]), relief.margins)
    del found, relief, basins
    pieces = backend.label_components(outlined, image.raster)
    return _drop_specks(backend, stages, grid, pieces) if pieces.counts[0] else pieces
