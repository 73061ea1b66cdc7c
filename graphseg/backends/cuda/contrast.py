"""The sums behind the contrast weight, for a padded batch on a GPU."""

from typing import NamedTuple

import numpy as np

from ....core.arrays import namespace
from ....core.typing import DeviceArray
from ....kernels.ghs.cuda.contraction import ContractedGraphs, initial_graphs
from ....kernels.ghs.cuda.cues import BY_CUES, Weigher, make_weigher
from ....kernels.ghs.cuda.luminance import Luminance, boundary_steps, labels_of, texture_counts
from ....kernels.ghs.spec import COLOR_BINS, COLOR_REACH, CUE, EDGE, TEXTURE_BINS, EdgeSums
from ...ghs.contrast import (
    CHROMA_GAIN,
    EDGE_COEFFICIENTS,
    FAINT_GAP,
    FAINT_STEP,
    IMAGE_COEFFICIENTS,
    PRIOR_PAIRS,
)
from .graphs import Graphs, ends_of, in_use
from .images import ImageGroup


class Oversegmentations(NamedTuple):
    """The finest level of each image's hierarchy."""

    group: ImageGroup
    superpixels: DeviceArray
    graphs: Graphs
    sizes: DeviceArray  # in pixels
    luminance: Luminance | None
    noise: np.ndarray

    def colors(self) -> DeviceArray:
        """The superpixels' means, in working colours from 0 to 100."""
        return self.group.colors(self.graphs.mean)


def color_histograms(colors: DeviceArray, counts: np.ndarray) -> DeviceArray:
    """Each region's shares of the bins along its image's three principal axes of colour."""
    xp, is_region = namespace(colors), in_use(counts, colors)[..., None]
    middles = (colors * is_region).sum(axis=1) / xp.asarray(counts)[:, None]
    centered = (colors - middles[:, None]) * is_region
    # An axis may point either way: the bins are symmetric, so no distance depends on it.
    principal = centered @ xp.linalg.eigh(centered.swapaxes(1, 2) @ centered)[1][..., -3:]
    shares = xp.ones((*colors.shape[:2], 1))
    for axis, (bins, reach) in enumerate(zip(COLOR_BINS, COLOR_REACH, strict=True)):
        along = principal[..., -1 - axis, None] if axis < colors.shape[2] else xp.zeros((1, 1, 1))
        place = ((along / reach + 1) * ((bins - 1) / 2)).clip(0, bins - 1)
        tents = xp.maximum(1 - abs(place - xp.arange(bins)), 0)
        shares = (shares[..., None] * tents[:, :, None]).reshape(*colors.shape[:2], -1)
    return shares


def by_contrast(bases: Oversegmentations) -> tuple[ContractedGraphs, Weigher]:
    group, graphs, edges = bases.group, bases.graphs, bases.graphs.edges
    assert bases.luminance is not None
    xp, (images, regions) = namespace(graphs.area), graphs.area.shape
    gain = xp.asarray(CHROMA_GAIN) if group.lab else 1 / group.channel_norm
    colors, labels = bases.colors() * gain, labels_of(bases.luminance, bases.superpixels)
    totals = graphs.area.sum(axis=1, keepdims=True)

    counts = texture_counts(bases.luminance, labels, regions) + PRIOR_PAIRS / TEXTURE_BINS
    texture = counts / counts.sum(axis=2, keepdims=True)
    means = color_histograms(colors, graphs.counts), texture, xp.ones((images, regions, 1))
    region_sums = xp.concatenate([*means, colors], axis=2) * (graphs.area / totals)[..., None]

    ends = xp.arange(images)[:, None, None], ends_of(edges.keys)
    pairs = colors[ends]
    gaps = xp.sqrt(xp.square(pairs[:, :, 0] - pairs[:, :, 1]).sum(axis=2))
    steps = boundary_steps(bases.luminance, labels, edges)
    prior, pairs = PRIOR_PAIRS * gaps, steps[..., EDGE.length] + PRIOR_PAIRS
    along = EdgeSums(
        length=xp.ones(gaps.shape),
        sharp_step=(steps[..., EDGE.sharp_step] + prior) / pairs + FAINT_STEP,
        wide_step=(steps[..., EDGE.wide_step] + prior) / pairs + FAINT_STEP,
        superpixel_step=gaps + FAINT_GAP,
        roughness=(texture * xp.arange(1, TEXTURE_BINS + 1)).sum(axis=2)[ends].max(axis=2),
    )
    edge_sums = xp.stack(list(along), axis=2)
    axes = 3 if min(group.raster.shape) > 1 else 2
    edge_sums *= (edges.lengths / totals.astype(float) ** (1 - 1 / axes))[..., None]

    by = IMAGE_COEFFICIENTS
    logarithms = (xp.log(along.superpixel_step) * in_use(edges.counts, gaps)).sum(axis=1)
    offsets = logarithms * xp.asarray(by.image_contrast / edges.counts.clip(1))
    offsets += xp.asarray(by.constant + by.image_noise * np.log1p(bases.noise))
    powers = np.ones(len(CUE))  # turn the sizes in a volume into those of a like picture
    powers[[CUE.joint_area, CUE.larger_area]] = 2 / axes
    powers[[CUE.boundary_length, CUE.shorter_perimeter]] = 1 / (axes - 1)
    levels = initial_graphs(edges, region_sums, edge_sums)
    return levels, make_weigher(levels, BY_CUES, powers * EDGE_COEFFICIENTS, offsets)
