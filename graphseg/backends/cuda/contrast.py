"""The sums behind the contrast weight, for a padded batch on a GPU."""

from functools import partial

import numpy as np

from ....core.arrays import namespace
from ....core.typing import DeviceArray
from ....kernels.ghs.cuda.cues import BY_CUES, make_weigher
from ....kernels.ghs.cuda.luminance import boundary_steps, labels_of, texture_counts
from ....kernels.ghs.spec import COLOR_BINS, COLOR_REACH, EDGE, TEXTURE_BINS, EdgeSums
from ...weights.base import Linkage, Regions
from ...weights.contrast import (
    CHROMA_GAIN,
    EDGE_COEFFICIENTS,
    FAINT_GAP,
    FAINT_STEP,
    IMAGE_COEFFICIENTS,
    PRIOR_PAIRS,
    cue_powers,
    size_axes,
)
from .graphs import ends_of, in_use


def color_histograms(colors: DeviceArray, counts: np.ndarray) -> DeviceArray:
    """Each region's shares of the bins along its image's three principal axes of color."""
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


def contrast_linkage(regions: Regions) -> Linkage:
    """The sums of the cues. The kernel is a function from the contracted graphs to a weigher."""
    image, graphs = regions.image, regions.graph
    assert image is not None
    xp = namespace(graphs.area)
    edges = graphs.edges
    images, rows = graphs.area.shape
    gain = xp.asarray(CHROMA_GAIN) if image.lab else 1 / image.channel_norm
    colors = regions.colors * gain
    labels = labels_of(regions.luminance, regions.labeling.labels)
    totals = graphs.area.sum(axis=1, keepdims=True)

    counts = texture_counts(regions.luminance, labels, rows) + PRIOR_PAIRS / TEXTURE_BINS
    texture = counts / counts.sum(axis=2, keepdims=True)
    means = color_histograms(colors, graphs.counts), texture, xp.ones((images, rows, 1)), colors
    region_sums = xp.concatenate(means, axis=2) * (graphs.area / totals)[..., None]

    ends = xp.arange(images)[:, None, None], ends_of(edges.keys)
    end_colors = colors[ends]
    distances = xp.sqrt(xp.square(end_colors[:, :, 0] - end_colors[:, :, 1]).sum(axis=2))
    gradients = boundary_steps(regions.luminance, labels, edges)
    prior = PRIOR_PAIRS * distances
    pairs = gradients[..., EDGE.length] + PRIOR_PAIRS
    along = EdgeSums(
        length=xp.ones(distances.shape),
        sharp_step=(gradients[..., EDGE.sharp_step] + prior) / pairs + FAINT_STEP,
        wide_step=(gradients[..., EDGE.wide_step] + prior) / pairs + FAINT_STEP,
        superpixel_step=distances + FAINT_GAP,
        roughness=(texture * xp.arange(1, TEXTURE_BINS + 1)).sum(axis=2)[ends].max(axis=2),
    )
    edge_sums = xp.stack(list(along), axis=2)
    length_unit = totals.astype(float) ** (1 - 1 / size_axes(regions.raster))
    edge_sums *= (edges.lengths / length_unit)[..., None]

    by = IMAGE_COEFFICIENTS
    logarithms = (xp.log(along.superpixel_step) * in_use(edges.counts, distances)).sum(axis=1)
    offsets = logarithms * xp.asarray(by.image_contrast / edges.counts.clip(1))
    offsets += xp.asarray(by.constant + by.image_noise * np.log1p(regions.noise))
    coefficients = cue_powers(regions.raster) * EDGE_COEFFICIENTS
    weigher = partial(make_weigher, kind=BY_CUES, coefficients=coefficients, offsets=offsets)
    return Linkage(region_sums, kernel=weigher, edge_sums=edge_sums)
