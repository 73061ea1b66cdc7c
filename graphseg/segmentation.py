"""From an image to its hierarchy, or to one segmentation."""

from collections.abc import Mapping, Sequence
from typing import Any, Unpack, overload

from ..core.arrays import is_dask, on_gpu
from ..core.devices import asarray_like
from ..core.threads import check_workers
from ..core.typing import ArrayLike, HostArrayLike, Labels, TensorT
from .backends import get_backend
from .backends.cpu.superpixels import renumber
from .ghs.cuts import check_cut
from .hierarchy import Hierarchy
from .inputs.images import check_one_image
from .inputs.merging import check_merge_inputs
from .options import (
    ARRAY_KEYWORDS,
    ChannelAxis,
    HierarchyKeywords,
    ValueRange,
    Weight,
    check_ghs_options,
)
from .regions import paint
from .types import MergeTree


def hierarchy(
    image: ArrayLike,
    *,
    n_segments: int | None = None,
    region_size: float | None = None,
    min_size: int = 0,
    superpixels: ArrayLike | None = None,
    features: ArrayLike | None = None,
    boundary: ArrayLike | None = None,
    affinities: ArrayLike | None = None,
    weight: Weight | None = None,
    schedule: float | Sequence[float] | None = None,
    compactness: float = 10.0,
    mask: ArrayLike | None = None,
    spacing: Sequence[float] | None = None,
    channel_axis: ChannelAxis = "auto",
    convert2lab: bool | None = None,
    value_range: ValueRange | None = None,
    workers: int | None = None,
) -> Hierarchy:
    """Merge an image's superpixels in rounds, and keep every merge.

    This is GHS, graph-based hierarchical segmentation. Each round is a Borůvka step: every region
    picks its minimum incident edge, and those that weigh no more than the round's threshold merge.
    Then the regions are measured and weighed again.

    Parameters
    ----------
    image, compactness, mask, spacing, channel_axis, convert2lab, value_range, workers
        As for `slic`, which makes the finest level.
    n_segments, region_size : optional
        As for `slic`. By default `region_size` is 8 for "ward", and else `n_segments` is 600.
    min_size : int
        No region at any scale has fewer pixels, except a whole island of the mask.
    superpixels : integer array, optional
        Any tool's labels as the finest level, in place of SLIC's. Negative ones are masked, and a
        label in several pieces gives a superpixel for each.
    features : array, optional
        What the weight measures, in place of `image`. It may be coarser, as a network's feature map
        is. Its channels are where the image's are, or last.
    boundary, affinities : array, optional
        As for `region_graph`. They are for the weight "boundary", then the default, or a function.
    weight : "contrast", "ward", "color", "boundary" or callable, optional
        By default "contrast" for a 2-D photograph, and "ward" for any other image.
        "contrast" combines boundary contrast, colour and texture histograms, size and noise.
        "ward" is the squared error that a merge adds, whatever the image's extent.
        "boundary" is exact average linkage on a boundary map, by default `image` itself, and
        `scale` is the mean boundary probability.
        "color" is the distance between mean colours. A function is called once a round with the
        current `RegionGraph`, and returns a weight, finite and not negative, for each edge.
        An edge of weight w merges at scale w / (1 + w).
    schedule : float or sequence of float, optional
        A share: in each round the threshold rises until that share of the candidates pass. Or
        rising thresholds: each holds until no edge passes it, and after the last all pass.
        By default local mutual best fitting for "ward", and else 0.08.

    Returns
    -------
    Hierarchy

    References
    ----------
    H. Goli, B. Dibaeinia, S. Rahimi, M. GhaemPanah and A. Ansari, "GHS algorithm", in a project
    report, Sharif University of Technology.

    Examples
    --------
    >>> import skimage.data, smalti
    >>> tree = smalti.hierarchy(skimage.data.astronaut())
    >>> int(tree.cut(n_regions=8).max())
    7
    """
    given = dict(locals())
    tree = _merge_tree(image, given, None)
    return Hierarchy(asarray_like(tree.superpixels, image), *tree[1:])


def _has_more_inputs(given: Mapping[str, Any]) -> bool:
    return given["weight"] == "boundary" or any(given[name] is not None for name in ARRAY_KEYWORDS)


def _merge_tree(image: ArrayLike, given: Mapping[str, Any], n_regions: int | None) -> MergeTree:
    """For every keyword of `hierarchy`. Its superpixels have the caller's spatial shape."""
    reading, options = check_ghs_options(given, n_regions)
    if is_dask(image):
        from .tiled import api

        if _has_more_inputs(given):
            raise TypeError(
                "superpixels, features and boundary maps need the image in memory; compute() it"
            )
        return api.hierarchy(image, given["channel_axis"], reading, options, given["workers"])
    with get_backend(image, given["workers"]) as backend:
        if _has_more_inputs(given):
            inputs = check_merge_inputs(backend, image, given, reading, options)
            shape, tree = inputs.shape, backend.merge_regions(inputs, options)
        else:
            images = check_one_image(backend, image, given["channel_axis"], reading)
            shape, tree = images.shape, backend.hierarchy(images, options)
        return tree._replace(superpixels=tree.superpixels.reshape(shape))


@overload
def segment(
    image: HostArrayLike,
    *,
    n_regions: int | None = None,
    scale: float | None = None,
    **options: Unpack[HierarchyKeywords],
) -> Labels: ...
@overload
def segment(
    image: TensorT,
    *,
    n_regions: int | None = None,
    scale: float | None = None,
    **options: Unpack[HierarchyKeywords],
) -> TensorT: ...
def segment(
    image: ArrayLike,
    *,
    n_regions: int | None = None,
    scale: float | None = None,
    **options: Unpack[HierarchyKeywords],
) -> ArrayLike:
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
    cut, defaults = check_cut(n_regions, scale), hierarchy.__kwdefaults__ or {}
    if unknown := options.keys() - defaults.keys():
        raise TypeError(f"segment got an unexpected keyword argument {min(unknown)!r}")
    given = {**defaults, **options}
    if is_dask(image) or (on_gpu(image) and _has_more_inputs(given)):
        tree = _merge_tree(image, given, n_regions)
        labels = tree.superpixels if is_dask(image) else asarray_like(tree.superpixels, image)
        return paint(labels, cut.groups(tree), fill=-1)
    if _has_more_inputs(given):
        tree = _merge_tree(image, given, n_regions)
        labels = renumber(tree.superpixels, cut.groups(tree), check_workers(given["workers"]))
        return asarray_like(labels, image)
    reading, checked = check_ghs_options(given, n_regions)
    with get_backend(image, given["workers"]) as backend:
        images = check_one_image(backend, image, given["channel_axis"], reading)
        return asarray_like(
            backend.segment(images, checked, cut).labels.reshape(images.shape), image
        )
