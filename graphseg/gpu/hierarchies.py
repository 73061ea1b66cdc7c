"""GHS for a batch of pictures on a GPU."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from smalti.graphseg.ghs import weights
from smalti.graphseg.ghs.base import sketch_block, smoothing_passes
from smalti.graphseg.ghs.rounds import Schedule
from smalti.graphseg.ghs.tree import DEFAULT_SCALE, merges_to_leave
from smalti.graphseg.gpu.contrast import Bases, by_contrast
from smalti.graphseg.gpu.devices import upload
from smalti.graphseg.gpu.graphs import build_graphs, ends_of, in_use
from smalti.graphseg.gpu.pictures import Pictures, cut_levels
from smalti.graphseg.superpixels import Settings
from smalti.kernels.cuda.arrays import DeviceArray, fetch, namespace
from smalti.kernels.cuda.colours import smooth
from smalti.kernels.cuda.cues import BY_COLOUR, GIVEN, make_weigher
from smalti.kernels.cuda.forest import number_sets
from smalti.kernels.cuda.level import Levels, first_levels
from smalti.kernels.cuda.merging import merge_all
from smalti.kernels.cuda.regions import renumber
from smalti.kernels.cuda.sketch import estimate_noise, make_sketches


class Hierarchies(NamedTuple):
    """The arrays of `Hierarchy` with a row for each image, padded with zeros."""

    superpixels: DeviceArray
    n_superpixels: np.ndarray
    n_merges: np.ndarray
    merges: DeviceArray
    heights: DeviceArray

    def cut(self, n_regions: int | None, scale: float | None) -> DeviceArray:
        """Each image's labels. `superpixels` is used up."""
        counts = self.n_merges
        if n_regions is not None:
            sizes = zip(self.n_superpixels.tolist(), counts.tolist(), strict=True)
            counts = np.array([merges_to_leave(n_regions, *size) for size in sizes])
        applies = in_use(counts, self.heights)
        if n_regions is None and scale != 1:
            applies &= self.heights < float(DEFAULT_SCALE if scale is None else scale)
        # The other merges become (0, 0), which joins nothing.
        renumber(self.superpixels, number_sets(self.merges * applies[..., None], applies.shape[1]))
        return self.superpixels


def make_bases(pictures: Pictures, settings: Settings, in_units: bool) -> Bases:
    grid, levels = pictures.grid(settings.n_segments), pictures.levels()
    channels = 1 if pictures.lab else levels.shape[3]
    block = sketch_block(grid.step, pictures.spacing, pictures.inside.shape)
    sketches = make_sketches(levels, channels, block)
    variances = estimate_noise(levels, pictures.mask) ** 2
    passes = np.array([smoothing_passes(variance) for variance in variances.mean(axis=1).tolist()])
    levels = smooth(levels, passes, pictures.spacing)
    labels, counts = cut_levels(pictures, levels, grid, settings)
    graphs = build_graphs(
        labels, counts, pictures.pixels, 1, pictures.spacing if in_units else None
    )
    noise = np.sqrt(variances[:, :channels].mean(axis=1) / (channels * np.prod(block)))
    return Bases(pictures, labels, graphs, sketches, noise)


def _area_weighted(bases: Bases, *means: DeviceArray) -> Levels:
    area, edges = bases.graphs.area[..., None], bases.graphs.edges
    xp = namespace(area)
    sums = xp.concatenate([xp.ones(area.shape), *means], axis=2) * area
    return first_levels(edges, sums, edges.lengths[..., None].astype(float))


def _ask(function: weights.WeightFunction, levels: Levels) -> None:
    """Call a user's function with the graph of each image that still has edges."""
    for image, left in enumerate(fetch(levels.left).tolist()):
        if left:
            is_region = levels.region_sums[image, :, 0] > 0
            edges = (is_region.cumsum(dtype=np.int32) - 1).take(ends_of(levels.keys[image, :left]))
            sums, lengths = levels.region_sums[image][is_region], levels.edge_sums[image, :left]
            given = function(weights.graph_of_sums(sums, edges, lengths, axes=2))
            checked = weights.checked_weights(upload(given, "the result of weight"), left)
            levels.weights[image, :left] = abs(checked)  # the rounds would take -0.0 for a least


def grow_hierarchies(
    pictures: Pictures, settings: Settings, weight: Any, schedule: Schedule, in_units: bool
) -> Hierarchies:
    if pictures.all_masked:
        xp, zeros = namespace(pictures.pixels), np.zeros(len(pictures.pixels), int)
        rows = xp.zeros((len(zeros), 1, 2), np.int32), xp.zeros((len(zeros), 1))
        return Hierarchies(pictures.no_labels(), zeros, zeros, *rows)
    bases = make_bases(pictures, settings, in_units)
    if callable(weight):
        levels = _area_weighted(bases, bases.graphs.centroid, bases.graphs.mean)
        merge_all(levels, make_weigher(levels, GIVEN), *schedule, partial(_ask, weight))
    elif weight == "color":
        unit = pictures.channel_norm * weights.COLOUR_DISTANCE_AT_HALF_SCALE
        levels = _area_weighted(bases, bases.colours() / unit)
        merge_all(levels, make_weigher(levels, BY_COLOUR), *schedule)
    else:
        levels, weigher = by_contrast(bases)
        merge_all(levels, weigher, *schedule)
    return Hierarchies(
        bases.superpixels, bases.graphs.counts, fetch(levels.done), levels.merges, levels.heights
    )
