"""From an image to its hierarchy, or to one segmentation."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Unpack, overload

import numpy as np

from ..core.arrays import on_gpu
from ..core.devices import asarray_like
from ..core.typing import Array, ArrayLike, HostArrayLike, Labels, TensorT
from ..files.picture import Picture
from .backends import get_backend
from .backends.base import Backend
from .ghs import cut_regions, merge_regions
from .hierarchy import Hierarchy, stack_hierarchies
from .inputs.dataarray_calls import giving_pixels, takes_dataarrays
from .inputs.merging import check_merge_inputs, first_lazy, home_of
from .inputs.pictures import OptionsT, frames_of, is_time_series, options_for, pixels_of
from .inputs.side_arrays import MergeInputs
from .numbering import check_start_label, numbered_from
from .options import (
    ChannelAxis,
    HierarchyKeywords,
    HierarchyOptions,
    ImageType,
    LabelOptions,
    Network,
    SegmentOptions,
    SideInputs,
    SlicOptions,
    ValueRange,
    image_type_of,
)
from .raster import ImageGroup, Labeling
from .regions.time_series import stack_labels
from .superpixels import find_superpixels
from .weights.function import WeightFunction

_MAX_COPIED_BYTES = 32 << 20


@takes_dataarrays(giving_pixels)
def hierarchy(
    image: ArrayLike | Picture | None = None,
    *,
    n_segments: int | None = None,
    region_size: float | None = None,
    min_size: int = HierarchyOptions.min_size,
    superpixels: ArrayLike | None = None,
    features: ArrayLike | Picture | Network | None = None,
    boundary: ArrayLike | None = None,
    affinities: ArrayLike | None = None,
    weight: str | WeightFunction | None = None,
    schedule: float | Sequence[float] | None = None,
    compactness: float = HierarchyOptions.compactness,
    refine: bool = HierarchyOptions.refine,
    mask: ArrayLike | None = None,
    spacing: Sequence[float] | None = None,
    channel_axis: ChannelAxis = "auto",
    image_type: ImageType | None = None,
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
    image, compactness, mask, spacing, channel_axis, image_type, convert2lab, value_range, workers
        As for `slic`, which makes the finest level. A boundary map or affinities need no image.
    n_segments, region_size : optional
        As for `slic`. By default `region_size` is 8 for "ward", and else `n_segments` is 600.
    min_size : int
        No region at any scale has fewer pixels, except a whole island of the mask.
    refine : bool
        Move the superpixels' boundaries, pixel by pixel, to where their colors put them. The
        outlines at every scale then follow edges more closely. It runs on a CPU.
    superpixels : integer array, optional
        Any tool's labels as the finest level, in place of SLIC's. Negative ones are masked, and a
        label in several pieces gives a superpixel for each.
    features : "dinov2" or array, optional
        "dinov2" merges a 2-D picture by a learned weight on that network's tokens, which gives
        whole objects. It needs the `deep` extra, and starts from 1,200 superpixels.
        An array is what the weight measures, in place of `image`. It may be coarser, as a network's
        feature map is. Its channels are where the image's are, or last.
    boundary, affinities : array, optional
        As for `region_graph`. They are for the weight "boundary", then the default, or a function.
    weight : "contrast", "ward", "color", "boundary" or callable, optional
        By default "contrast" for a 2-D photograph, and "ward" for any other image.
        "contrast" combines boundary contrast, color and texture histograms, size and noise.
        "ward" is the squared error that a merge adds, whatever the image's extent.
        "boundary" is exact average linkage on a boundary map, by default `image` itself. It starts
        from the map's watershed, and `scale` is how far an edge rises above its regions' insides.
        With `superpixels`, `n_segments` or `region_size`, it is the mean boundary probability.
        "color" is the distance between mean colors. A function is called once a round with the
        current `RegionGraph`, and returns a weight, finite and not negative, for each edge.
        An edge of weight w merges at scale w / (1 + w).
    schedule : float or sequence of float, optional
        A share: in each round the threshold rises until that share of the candidates pass. Or
        rising thresholds: each holds until no edge passes it, and after the last all pass.
        By default local mutual best fitting for "ward", and else 0.08.

    Returns
    -------
    Hierarchy

    Raises
    ------
    TypeError
        If `image` is not an array of real numbers, or is missing with no boundary map.
    ValueError
        If `slic` would refuse the image, another array does not match its shape, or two options
        contradict each other.

    See Also
    --------
    segment : Compute one cut directly.
    foreground : Select an object in the hierarchy.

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
    side = SideInputs(
        mask=mask,
        superpixels=superpixels,
        features=pixels_of(features),
        boundary=boundary,
        affinities=affinities,
    )
    options = HierarchyOptions(
        n_segments=n_segments,
        region_size=region_size,
        min_size=min_size,
        weight=weight,
        schedule=schedule,
        compactness=compactness,
        refine=refine,
        spacing=spacing,
        channel_axis=channel_axis,
        image_type=image_type,
        convert2lab=convert2lab,
        value_range=value_range,
    )
    side, options = _resolve_inputs(image, side, options)
    trees = []
    for frame in frames_of(image, side):
        home = home_of(frame.image, frame.side)
        with get_backend(home, workers, beside=first_lazy(home, *frame.side)) as backend:
            inputs = check_merge_inputs(backend, frame.image, frame.side, options)
            labeling, (dendrogram,), tokens = merge_regions(backend, inputs, options)
            labels = backend.export(labeling, inputs.raster)
        trees.append(
            Hierarchy(
                superpixels=asarray_like(labels, home),
                n_superpixels=dendrogram.n_leaves,
                merges=dendrogram.merges,
                heights=dendrogram.heights,
                image_type=image_type_of(inputs.is_photograph),
                features=tokens.last_means(labels, dendrogram.n_leaves) if tokens else None,
                picture=None if is_time_series(image) else _kept_picture(inputs),
            )
        )
    return stack_hierarchies(trees) if is_time_series(image) else trees[0]


def _kept_picture(inputs: MergeInputs) -> Array | None:
    """The pixels of a picture in memory, if they are all that was merged on."""
    has_other_input = inputs.boundary is not None or inputs.features is not None
    if inputs.image is None or inputs.raster.axes != 2 or has_other_input:
        return None
    pixels = inputs.image.pixels
    if not (isinstance(pixels, np.ndarray) or on_gpu(pixels)):
        return None
    pixels = pixels.reshape(*inputs.raster.image_shape, -1)
    return pixels.copy() if pixels.size * pixels.dtype.itemsize <= _MAX_COPIED_BYTES else pixels


def _resolve_inputs(
    image: object, side: SideInputs, options: OptionsT
) -> tuple[SideInputs, OptionsT]:
    """A network's name is an option. A boundary map and a `Picture` set their own defaults."""
    if isinstance(side.features, str) and isinstance(options, HierarchyOptions):
        network: Any = side.features
        side, options = side._replace(features=None), replace(options, features=network)
    if side.has_boundary and isinstance(options, HierarchyOptions) and options.weight is None:
        options = replace(options, weight="boundary")
    return side, options_for(image, options)


@overload
def segment(
    image: HostArrayLike | Picture | None = None,
    *,
    n_regions: int | None = None,
    scale: float | None = None,
    start_label: int = 0,
    **options: Unpack[HierarchyKeywords],
) -> Labels: ...
@overload
def segment(
    image: TensorT,
    *,
    n_regions: int | None = None,
    scale: float | None = None,
    start_label: int = 0,
    **options: Unpack[HierarchyKeywords],
) -> TensorT: ...
@takes_dataarrays(giving_pixels)
def segment(
    image: ArrayLike | Picture | None = None,
    *,
    n_regions: int | None = None,
    scale: float | None = None,
    start_label: int = 0,
    **options: Any,
) -> ArrayLike:
    """Segment a picture or a volume: `hierarchy(image, **options)`, cut once.

    Parameters
    ----------
    n_regions : int, optional
        The exact number of regions.
    scale : float, optional
        From 0, the superpixels, to 1, the coarsest. With neither option it is 0.5.
    start_label : {0, 1}
        With 1, the labels are `1..n`, and 0 is outside the mask, as in scikit-image.
    **options
        Those of `hierarchy`, such as `mask`, `spacing`, `channel_axis` and `workers`.

    Returns
    -------
    labels : int32 array
        `0..n-1` in raster order, each connected; -1 outside the mask.

    Raises
    ------
    TypeError
        If `hierarchy` has no such option, or refuses the image's type.
    ValueError
        If `hierarchy` refuses an argument, both `n_regions` and `scale` are given, or there are
        fewer superpixels than `n_regions`.

    See Also
    --------
    hierarchy : Keep every level, and see all the options.
    segment_objects : Label only the objects on a background.

    Examples
    --------
    >>> import numpy as np, smalti
    >>> smalti.segment(np.array([[0, 0, 0, 9], [0, 0, 9, 9]]), n_regions=2)
    array([[0, 0, 0, 1],
           [0, 0, 1, 1]], dtype=int32)
    """
    start_label = check_start_label(start_label)
    workers = options.pop("workers", None)
    side = SideInputs(**{name: pixels_of(options.pop(name, None)) for name in SideInputs._fields})
    keywords = options | {"n_regions": n_regions, "scale": scale}
    side, checked = _resolve_inputs(image, side, SegmentOptions.from_keywords("segment", keywords))
    results = []
    for frame in frames_of(image, side):
        home = home_of(frame.image, frame.side)
        with get_backend(home, workers, beside=first_lazy(home, *frame.side)) as backend:
            inputs = check_merge_inputs(backend, frame.image, frame.side, checked)
            merged = merge_regions(backend, inputs, checked)
            labeling = cut_regions(backend, merged, checked, inputs.raster)
            results.append(asarray_like(backend.export(labeling, inputs.raster), home))
    return numbered_from(
        stack_labels(results) if is_time_series(image) else results[0], start_label
    )


def label_group(
    backend: Backend, image: ImageGroup, options: LabelOptions, keep_superpixels: bool = False
) -> list[Labeling]:
    """What `slic` or `segment` gives for checked images, and then any superpixels."""
    if isinstance(options, SlicOptions):
        labeling = find_superpixels(backend, image, options)
        return [labeling, labeling] if keep_superpixels else [labeling]
    return merge_and_cut(backend, MergeInputs(image.raster, image), options, keep_superpixels)


def merge_and_cut(
    backend: Backend, inputs: MergeInputs, options: SegmentOptions, keep_superpixels: bool = False
) -> list[Labeling]:
    """What `segment` gives for checked inputs, and then any superpixels."""
    merged = merge_regions(backend, inputs, options)
    kept = [backend.copy(merged.labeling)] if keep_superpixels else []
    return [cut_regions(backend, merged, options, inputs.raster), *kept]
