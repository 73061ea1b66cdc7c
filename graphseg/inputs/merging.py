"""Checks what a hierarchy may take besides its image: superpixels, features and a boundary map."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from ...core.arrays import check_no_gradient, expand_palette, namespace, shape_of
from ...core.devices import asnumpy
from ...core.typing import Array, ArrayLike, Labels
from ..options import ChannelAxis, GhsOptions, ImageOptions
from .cells import check_coarser, downsample_mask
from .images import (
    CheckedImages,
    ImageLoader,
    Raster,
    check_images,
    check_raster,
    move_channels_last,
    split_channels,
)
from .labels import extremes_of

_MAX_ASPECT_CHANGE = 2  # from an image to its features; a larger one is a misplaced channel axis
_RESCALE = "divide it by the value that stands for 1"


class MergeInputs(NamedTuple):
    """The checked arrays, on the backend's device."""

    raster: Raster
    shape: tuple[int, ...]
    image: CheckedImages | None  # None if nothing reads it
    superpixels: Labels | None  # (depth, height, width): any int32, and -1 outside the mask
    features: CheckedImages | None  # at their own resolution
    boundary: Array | None  # see `check_boundary`
    is_range_given: bool
    boundary_range: np.ndarray | None  # the values of probabilities 0 and 1, if a scale needs them

    def boundary_heights(self, means: np.ndarray, *_: float) -> np.ndarray:
        """The scales, from 0 to 1, of merges at these `means` of the boundary map."""
        if self.boundary_range is None:
            return np.zeros_like(means)
        low, high = self.boundary_range
        heights = (means / 2 - low / 2) / (high / 2 - low / 2)
        if not self.is_range_given and ((heights < -1) | (heights > 2)).any():
            raise ValueError(
                f"the boundary map runs from {means.min():g} to {means.max():g}, but a scale is a "
                f"probability from {low:g} to {high:g}; {_RESCALE}"
            )
        return heights.clip(0, 1)


def check_boundary(
    loader: ImageLoader,
    shape: tuple[int, ...],
    boundary: ArrayLike | None,
    affinities: ArrayLike | None,
) -> Array | None:
    """(1, pixels) values of a boundary map, or (axes, pixels) values for the pairs along each."""
    if boundary is not None and affinities is not None:
        raise ValueError("give boundary or affinities, not both")
    name, given = ("boundary", boundary) if affinities is None else ("affinities", affinities)
    if given is None:
        return None
    check_no_gradient(given, name)
    if isinstance(given, np.ma.MaskedArray):
        given = np.ma.filled(given.astype(float), np.nan)
    values, per_axis = loader.asarray(given, name), (len(shape), *shape)
    if values.shape not in (per_axis, *[shape, (*shape, 1)] * (affinities is None)):
        allowed = f"the shape {shape}, or " * (affinities is None)
        raise ValueError(
            f"{name} must have {allowed}an array for each axis, {per_axis}, not {values.shape}"
        )
    if affinities is not None:
        values = 1 - values / np.float32(probability_scale(values, name))
    return values.reshape(-1, math.prod(shape))


def probability_scale(values: Array, name: str) -> int:
    """The value that stands for 1, by the dtype alone, so that it is the same in every crop."""
    if values.dtype.kind not in "iu":
        return 1
    peak = int(values.max())
    if values.dtype.itemsize > 2:
        if peak > 1:
            raise ValueError(f"{name} is {values.dtype}, which has no usual full scale; {_RESCALE}")
        return 1
    full_scale = np.iinfo(values.dtype).max
    if peak == 1:
        raise ValueError(
            f"{name} holds only 0 and 1, but in {values.dtype} it is {full_scale} that stands for "
            f"1; convert it to bool, or {_RESCALE}"
        )
    return full_scale


def _check_superpixels(loader: ImageLoader, given: ArrayLike, shape: tuple[int, ...]) -> Labels:
    """The labels as int32, of which only equality and sign matter."""
    labels = loader.asarray(given, "superpixels")
    xp = namespace(labels)
    if labels.shape != shape:
        raise ValueError(
            f"superpixels must have the image's spatial shape {shape}, not {labels.shape}; "
            "check channel_axis"
        )
    if labels.dtype.kind == "f" and not (xp.isfinite(labels).all() and (labels % 1 == 0).all()):
        raise ValueError("superpixels must be whole numbers")
    if (
        not np.can_cast(labels.dtype, np.int32)
        and max(-int(labels.min()), int(labels.max())) >= 2**31
    ):
        labels = xp.where(labels < 0, -1, xp.searchsorted(xp.unique(labels), labels))
    labels = labels.astype(np.int32, copy=False)
    if isinstance(given, np.ma.MaskedArray) and np.ma.is_masked(given):
        return np.where(given.mask, -1, labels)
    return labels


def _check_features(
    loader: ImageLoader,
    given: ArrayLike,
    channel_axis: ChannelAxis,
    raster: Raster,
    axes: int,
    for_ward: bool | None,
) -> CheckedImages:
    array, shape = loader.asarray(expand_palette(given), "features"), raster.shape[-axes:]
    if array.ndim == axes:
        array = array[..., None]
    elif array.ndim == axes + 1:
        array = move_channels_last(
            array, -1 if channel_axis in (None, "auto") else channel_axis, "features"
        )
    check_coarser(shape, coarse := array.shape[:-1], "features")
    factors = np.divide(shape, coarse)[-2:]
    if factors.max() > _MAX_ASPECT_CHANGE * factors.min() and min(coarse[-2:]) > 1:
        raise ValueError(
            f"features has the spatial shape {coarse}, unlike the image's {shape}; "
            "put its channels where the image has them"
        )
    mask = downsample_mask(raster.mask.reshape(shape) != 0, coarse) if raster.mask.size else None
    xp = namespace(array)
    if not xp.isfinite(array if mask is None else array[xp.asarray(mask)]).all():
        raise ValueError("features holds NaN or infinity; replace those values, or use mask=")
    is_same = coarse == shape
    spacing = raster.spacing[-axes:] if raster.has_units and is_same else None
    for_ward = True if for_ward is None and not is_same else for_ward
    return check_images(loader, array[None], ImageOptions(mask, spacing, for_ward=for_ward))


def check_merge_inputs(
    loader: ImageLoader,
    image: ArrayLike,
    given: Mapping[str, Any],
    reading: ImageOptions,
    options: GhsOptions,
) -> MergeInputs:
    """`given` holds every keyword of `hierarchy`."""
    channel_axis, labels = given["channel_axis"], None
    array = loader.asarray(expand_palette(image), "image")
    xp = namespace(array)
    if given["superpixels"] is not None:
        if options.slic.n_segments is not None or options.slic.region_size is not None:
            raise ValueError("superpixels takes the place of n_segments and region_size; omit them")
        if channel_axis == "auto":
            channel_axis = None if array.ndim <= len(shape_of(given["superpixels"])) else -1
    pixels, hidden = split_channels(image, array, channel_axis)
    shape = pixels.shape[:-1]
    if given["superpixels"] is not None:
        labels = _check_superpixels(loader, given["superpixels"], shape)
        if extremes_of(labels)[0] < 0:
            hidden = asnumpy(labels < 0) | (False if hidden is None else hidden)
    raster = check_raster(shape, reading, hidden)
    if labels is not None:
        labels = labels.reshape(raster.shape)
        labels = xp.where(xp.asarray(raster.mask), labels, -1) if raster.mask.size else labels

    boundary = check_boundary(loader, shape, given["boundary"], given["affinities"])
    is_by_boundary, ranges = options.weight == "boundary", None
    if boundary is not None and not (is_by_boundary or callable(options.weight)):
        raise ValueError(
            f'weight={options.weight!r} reads no boundary map; use "boundary" or a function'
        )
    if is_by_boundary and boundary is None:
        if pixels.shape[-1] != 1:
            raise ValueError(
                f'weight="boundary" needs one channel, not {pixels.shape[-1]}; pass the map as '
                "boundary=, or channel_axis=None if it is a volume"
            )
        boundary, ranges = pixels.reshape(1, -1), reading.given_ranges(1)
    features = images = None
    if given["features"] is not None:
        if is_by_boundary:
            raise ValueError('weight="boundary" reads no features; omit them')
        features = _check_features(
            loader, given["features"], channel_axis, raster, len(shape), reading.for_ward
        )
    if labels is None or not (is_by_boundary or features):
        images = check_images(loader, pixels[None], reading, hidden)
    boundary_range = None if ranges is None else ranges[0]
    if boundary_range is None and is_by_boundary and options.n_regions is None:
        assert boundary is not None
        boundary_range = np.array([0, probability_scale(boundary, "the boundary map")])
    return MergeInputs(
        raster, shape, images, labels, features, boundary, ranges is not None, boundary_range
    )
