"""Checks what a hierarchy may take besides its image: superpixels, features and a boundary map."""

import math
from typing import Any, NamedTuple

import numpy as np

from ...core.arrays import check_no_gradient, expand_palette, namespace, shape_of
from ...core.devices import asnumpy
from ...core.typing import Array, ArrayLike, Labels
from ..options import HierarchyOptions, SideInputs
from ..raster import ImageGroup, Raster
from ..weights import find_weight
from ..weights.base import BoundaryRange
from ..weights.boundary import RESCALE
from .cells import check_coarser, downsample_mask
from .images import (
    ImageLoader,
    check_image,
    check_images,
    check_raster,
    load_pixels,
    move_channels_last,
)
from .labels import extremes_of

_MAX_ASPECT_CHANGE = 2  # from an image to its features; a larger one is a misplaced channel axis


class MergeInputs(NamedTuple):
    """The checked arrays of a hierarchy, on the backend's device."""

    raster: Raster
    image: ImageGroup | None  # None if nothing reads it
    superpixels: Any = None  # (depth, height, width): any int32, and -1 outside the mask
    features: ImageGroup | None = None  # at their own resolution
    boundary: Array | None = None  # see `check_boundary`
    boundary_range: BoundaryRange | None = None

    @property
    def measured(self) -> ImageGroup | None:
        """What the weight measures."""
        return self.features or self.image

    @property
    def is_photograph(self) -> bool:
        return self.measured is not None and self.measured.is_photograph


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
    values = loader.asarray(given, name)
    per_axis = (len(shape), *shape)
    is_map = affinities is None and values.shape in (shape, (*shape, 1))
    if not is_map and values.shape != per_axis:
        allowed = f"the shape {shape}, or " if affinities is None else ""
        raise ValueError(
            f"{name} must have {allowed}an array for each axis, {per_axis}, not {values.shape}"
        )
    if affinities is not None:
        values = 1 - values / np.float32(probability_scale(values, name))
    return values.reshape(-1, math.prod(shape))


def check_boundary_means(means: Array) -> None:
    if not namespace(means).isfinite(means).all():
        raise ValueError(
            "the boundary map holds NaN or infinity between two regions; mask those pixels"
        )


def probability_scale(values: Array, name: str) -> int:
    """The value that stands for 1, by the dtype alone, so that it is the same in every crop."""
    if values.dtype.kind not in "iu":
        return 1
    peak = int(values.max())
    if values.dtype.itemsize > 2:
        if peak > 1:
            raise ValueError(f"{name} is {values.dtype}, which has no usual full scale; {RESCALE}")
        return 1
    full_scale = np.iinfo(values.dtype).max
    if peak == 1:
        raise ValueError(
            f"{name} holds only 0 and 1, but in {values.dtype} it is {full_scale} that stands for "
            f"1; convert it to bool, or {RESCALE}"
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
    loader: ImageLoader, given: ArrayLike, raster: Raster, options: HierarchyOptions
) -> ImageGroup:
    array = loader.asarray(expand_palette(given), "features")
    shape = raster.image_shape
    if array.ndim == raster.axes:
        array = array[..., None]
    elif array.ndim == raster.axes + 1:
        axis = -1 if options.channel_axis in (None, "auto") else options.channel_axis
        array = move_channels_last(array, axis, "features")
    coarse = array.shape[:-1]
    check_coarser(shape, coarse, "features")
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
    is_coarser = coarse != shape
    own_options = HierarchyOptions(
        channel_axis=-1,
        spacing=None if is_coarser else options.spacing,
        weight=options.weight,
        image_type="measurement" if is_coarser and options.weight is None else None,
    )
    return check_image(loader, array, own_options, mask)


def _check_weight_inputs(options: HierarchyOptions, side: SideInputs) -> None:
    """Refuse the inputs that the options leave unread."""
    has_grid = options.n_segments is not None or options.region_size is not None
    if side.superpixels is not None and has_grid:
        raise ValueError("superpixels takes the place of n_segments and region_size; omit them")
    if options.weight is None:
        return
    weight = find_weight(options.weight)
    if side.has_boundary and not weight.reads_boundary:
        raise ValueError(
            f'weight={options.weight!r} reads no boundary map; use "boundary" or a function'
        )
    if side.features is not None and not weight.reads_pixels:
        raise ValueError(f'weight="{options.weight}" reads no features; omit them')


def _image_as_boundary(pixels: Array, options: HierarchyOptions) -> Array:
    if pixels.shape[-1] != 1:
        raise ValueError(
            f'weight="{options.weight}" needs one channel, not {pixels.shape[-1]}; pass the map '
            "as boundary=, or channel_axis=None if it is a volume"
        )
    return pixels.reshape(1, -1)


def _boundary_range(
    boundary: Array, options: HierarchyOptions, is_image: bool
) -> BoundaryRange | None:
    if is_image and (given := options.given_ranges(1)) is not None:
        return BoundaryRange(given[0, 0], given[0, 1], is_given=True)
    if options.wanted_regions is not None:
        return None
    return BoundaryRange(0, probability_scale(boundary, "the boundary map"), is_given=False)


def check_merge_inputs(
    loader: ImageLoader, image: ArrayLike, side: SideInputs, options: HierarchyOptions
) -> MergeInputs:
    """Check a caller's image and the arrays beside it."""
    _check_weight_inputs(options, side)
    channel_axis = options.channel_axis
    if side.superpixels is not None and channel_axis == "auto":
        has_channels = len(shape_of(expand_palette(image))) > len(shape_of(side.superpixels))
        channel_axis = -1 if has_channels else None
    pixels, hidden = load_pixels(loader, image, channel_axis)
    shape = pixels.shape[:-1]

    labels = None
    if side.superpixels is not None:
        labels = _check_superpixels(loader, side.superpixels, shape)
        if extremes_of(labels)[0] < 0:
            is_negative = asnumpy(labels < 0)
            hidden = is_negative if hidden is None else hidden | is_negative
    raster = check_raster(loader, pixels, options, side.mask, hidden)
    if labels is not None:
        labels = labels.reshape(raster.shape)
        if raster.mask.size:
            xp = namespace(labels)
            labels = xp.where(xp.asarray(raster.mask), labels, -1)

    reads_pixels = options.weight is None or find_weight(options.weight).reads_pixels
    boundary = check_boundary(loader, shape, side.boundary, side.affinities)
    boundary_range = features = checked = None
    if not reads_pixels:
        boundary = _image_as_boundary(pixels, options) if boundary is None else boundary
        boundary_range = _boundary_range(boundary, options, is_image=not side.has_boundary)
    if side.features is not None:
        features = _check_features(loader, side.features, raster, options)
    if labels is None or (reads_pixels and features is None):
        checked = check_images(loader.pixel_source(pixels, raster), raster, options).group()
    return MergeInputs(raster, checked, labels, features, boundary, boundary_range)
