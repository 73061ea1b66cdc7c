"""From an image to its hierarchy, or to one segmentation."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from smalti.graphseg.arguments import Array, like, on_gpu
from smalti.graphseg.ghs import weights
from smalti.graphseg.ghs.base import make_base
from smalti.graphseg.ghs.contrast import by_contrast, gather_cues
from smalti.graphseg.ghs.rounds import check_schedule, merge_in_rounds
from smalti.graphseg.ghs.tree import Hierarchy, check_cut, cut_unchecked
from smalti.graphseg.images import ChannelAxis, Reading, check_image
from smalti.graphseg.superpixels import Settings
from smalti.kernels.options import worker_count

DEFAULT_SEGMENTS = 600
DEFAULT_SCHEDULE = 0.08


def segments_for(n_regions: int | None) -> int:
    """Enough superpixels to cut `n_regions` regions from."""
    return max(DEFAULT_SEGMENTS, 2 * int(n_regions or 0))


def hierarchy(
    image: Array,
    *,
    n_segments: int = DEFAULT_SEGMENTS,
    weight: Literal["contrast", "color"] | weights.WeightFunction = "contrast",
    schedule: float | Sequence[float] = DEFAULT_SCHEDULE,
    compactness: float = 10.0,
    mask: Array | None = None,
    spacing: Sequence[float] | None = None,
    channel_axis: ChannelAxis = "auto",
    convert2lab: bool | None = None,
    value_range: tuple[float, float] | None = None,
    workers: int | None = None,
) -> Hierarchy:
    """Merge an image's superpixels in rounds, and keep every merge.

    In a round, each region nominates its lightest edge, and the nominees that weigh no more than
    the round's threshold merge. Then the regions are measured and weighed again.

    Parameters
    ----------
    image, n_segments, compactness, mask, spacing, channel_axis, convert2lab, value_range, workers
        As for `slic`, which makes the finest level.
    weight : "contrast", "color" or callable
        "contrast" combines boundary contrast, colour and texture histograms, size and noise.
        "color" is the distance between mean colours. A function is called once a round with the
        current `RegionGraph`, and returns a weight, finite and not negative, for each edge.
        An edge of weight w merges at scale w / (1 + w).
    schedule : float or sequence of float
        A share: in each round the threshold rises until that share of the nominees pass. Or
        rising thresholds: each holds until no edge passes it, and after the last all pass.

    Examples
    --------
    >>> import skimage.data, smalti
    >>> tree = smalti.hierarchy(skimage.data.astronaut())
    >>> int(tree.cut(n_regions=8).max())
    7
    """
    workers, checked_schedule = worker_count(workers), check_schedule(schedule)
    settings = Settings(n_segments, compactness).checked()
    weights.check_weight(weight)
    reading = Reading(mask, spacing, convert2lab, value_range)
    if on_gpu(image):
        from smalti.graphseg.gpu import calls

        return calls.hierarchy(image, channel_axis, reading, settings, weight, checked_schedule)
    checked = check_image(image, channel_axis=channel_axis, workers=workers, **reading._asdict())
    if checked.all_masked:
        nothing = like(np.full(checked.shape, -1, np.int32), image)
        return Hierarchy(nothing, 0, np.empty((0, 2), np.int32), np.empty(0))
    base = make_base(checked, settings, spacing is not None, workers)
    if callable(weight):
        weighing = weights.by_function(base.graph, weight)
    elif weight == "color":
        weighing = weights.by_colour(base)
    else:
        weighing = by_contrast(gather_cues(base))
    merges, heights = merge_in_rounds(base.graph.edges, weighing, checked_schedule)
    superpixels = like(base.superpixels.reshape(checked.shape), image)
    return Hierarchy(superpixels, base.graph.n_regions, merges, heights)


def segment(
    image: Array, *, n_regions: int | None = None, scale: float | None = None, **options: Any
) -> Array:
    """Segment a picture or a volume: `hierarchy(image, **options)`, cut once.

    Parameters
    ----------
    n_regions : int, optional
        The exact number of regions.
    scale : float, optional
        From 0, the superpixels, to 1, the coarsest. With neither option it is 0.5.
    **options
        Those of `hierarchy`, such as `mask`, `spacing`, `channel_axis` and `workers`.

    Returns
    -------
    labels : int32 array
        `0..n-1` in raster order, each connected; -1 outside the mask.

    Examples
    --------
    >>> import numpy as np, smalti
    >>> smalti.segment(np.array([[0, 0, 0, 9], [0, 0, 9, 9]]), n_regions=2)
    array([[0, 0, 0, 1],
           [0, 0, 1, 1]], dtype=int32)
    """
    check_cut(n_regions, scale)
    options.setdefault("n_segments", segments_for(n_regions))
    tree, workers = hierarchy(image, **options), worker_count(options.get("workers"))
    if isinstance(tree.superpixels, np.ndarray):
        return cut_unchecked(tree, tree.superpixels, workers, n_regions, scale)
    return tree.cut(n_regions=n_regions, scale=scale, workers=workers)
