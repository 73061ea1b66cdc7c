"""Checks what a hierarchy may take besides its image: superpixels, features and a boundary map."""

from typing import Any, Protocol

import numpy as np

from ...core.arrays import expand_palette, is_dask, on_gpu, shape_of
from ...core.checks import check_axes
from ...core.typing import Array, ArrayLike
from ..options import ChannelAxis, HierarchyOptions, SideInputs
from ..weights import find_weight
from .boundaries import boundary_range, check_boundary, check_one_channel
from .cells import check_coarser
from .images import ImageLoader, channels_last, load_pixels, move_channels_last
from .side_arrays import Features, GivenArrays
from .side_arrays import MergeInputs as MergeInputs

_MAX_ASPECT_CHANGE = 2  # from an image to its features; a larger one is a misplaced channel axis


class MergeLoader(ImageLoader, Protocol):
    """The part of a `Backend` that `check_merge_inputs` needs."""

    def load_merge_inputs(self, given: GivenArrays, options: HierarchyOptions) -> MergeInputs: ...


def home_of(image: Any, side: SideInputs) -> Any:
    """The array whose kind and device the labels take: the image, or else the boundary values."""
    if image is not None:
        return image
    return side.affinities if side.boundary is None else side.boundary


def first_lazy(home: Any, *arrays: Any) -> Any:
    """A Dask array among `arrays`, which takes the work to tiles, unless `home` is on a GPU."""
    return None if on_gpu(home) else next(filter(is_dask, arrays), None)


def reads_pixels(options: HierarchyOptions) -> bool:
    """False if the weight reads only a boundary map, which by default is the image."""
    return options.weight is None or find_weight(options.weight).reads_pixels


def asks_for_slic(options: HierarchyOptions) -> bool:
    """Whether the options set a grid of superpixels, which then replaces any watershed."""
    return options.n_segments is not None or options.region_size is not None


def check_weight_inputs(options: HierarchyOptions, side: SideInputs) -> None:
    """Refuse the inputs that the options leave unread."""
    if side.superpixels is not None and asks_for_slic(options):
        raise ValueError("superpixels takes the place of n_segments and region_size; omit them")
    if side.superpixels is not None and options.refine:
        raise ValueError("refine applies to SLIC's superpixels, not to given ones; omit either")
    if options.weight is None:
        return
    weight = find_weight(options.weight)
    if side.has_boundary and not weight.reads_boundary:
        raise ValueError(
            f'weight={options.weight!r} reads no boundary map; use "boundary" or a function'
        )
    if side.features is not None and not weight.reads_pixels:
        raise ValueError(f'weight="{options.weight}" reads no features; omit them')


def _shape_without_image(side: SideInputs) -> tuple[int, ...]:
    """The spatial shape that the boundary values imply."""
    if side.superpixels is not None:
        return shape_of(side.superpixels)
    if side.affinities is not None:
        return shape_of(side.affinities)[1:]
    shape = shape_of(side.boundary)
    if len(shape) > 2 and shape[-1] == 1:
        return shape[:-1]
    if len(shape) == 3 and shape[0] == 2:
        raise ValueError(
            f"boundary of shape {shape} is ambiguous without an image: if it is a volume, pass it "
            "as the image with channel_axis=None, and else pass affinities=1 - boundary"
        )
    return shape[-3:]


def _channel_axis(image: ArrayLike, side: SideInputs, options: HierarchyOptions) -> ChannelAxis:
    if side.superpixels is None or options.channel_axis != "auto":
        return options.channel_axis
    has_channels = len(shape_of(expand_palette(image))) > len(shape_of(side.superpixels))
    return -1 if has_channels else None


def _check_superpixels(loader: ImageLoader, given: ArrayLike, shape: tuple[int, ...]) -> Array:
    labels = loader.asarray(given, "superpixels")
    if labels.shape != shape:
        raise ValueError(
            f"superpixels must have the image's spatial shape {shape}, not {labels.shape}; "
            "check channel_axis"
        )
    return labels


def _check_features(
    loader: ImageLoader, given: ArrayLike, shape: tuple[int, ...], options: HierarchyOptions
) -> Features:
    def with_channels_last(array: Array) -> Array:
        if array.ndim != len(shape) + 1:
            return array[..., None] if array.ndim == len(shape) else array
        axis = -1 if options.channel_axis in (None, "auto") else options.channel_axis
        return move_channels_last(array, axis, "features")

    pixels = with_channels_last(loader.asarray(expand_palette(given), "features"))
    coarse = pixels.shape[:-1]
    check_coarser(shape, coarse, "features")
    if pixels.size == 0:
        raise ValueError(f"features is empty: its shape is {pixels.shape}")
    factors = np.divide(shape, coarse)[-2:]
    if factors.max() > _MAX_ASPECT_CHANGE * factors.min() and min(coarse[-2:]) > 1:
        raise ValueError(
            f"features has the spatial shape {coarse}, unlike the image's {shape}; "
            "put its channels where the image has them"
        )
    hidden = None
    if isinstance(given, np.ma.MaskedArray):
        hidden = np.asarray(with_channels_last(np.ma.getmaskarray(given)).any(axis=-1))
    is_coarser = coarse != shape
    own_options = HierarchyOptions(
        channel_axis=-1,
        spacing=None if is_coarser else options.spacing,
        weight=options.weight,
        image_type="measurement" if is_coarser and options.weight is None else None,
    )
    return Features(pixels, hidden, own_options)


def _load_image_and_boundary(
    loader: ImageLoader, image: ArrayLike | None, side: SideInputs, options: HierarchyOptions
) -> tuple[Array, np.ndarray | None, Array | None]:
    """What `load_pixels` and `check_boundary` give. A missing image is made of the boundary."""
    if image is not None:
        pixels, hidden = load_pixels(loader, image, _channel_axis(image, side, options))
        boundary = check_boundary(loader, pixels.shape[:-1], side.boundary, side.affinities)
        return pixels, hidden, boundary
    if not side.has_boundary or reads_pixels(options):
        raise TypeError(
            'image is None, which only weight="boundary" allows, with boundary or affinities'
        )
    if asks_for_slic(options):
        raise ValueError("n_segments and region_size need an image; omit them, or pass one")
    shape = _shape_without_image(side)
    check_axes(shape, "boundary" if side.affinities is None else "each array of affinities")
    if side.affinities is None and shape_of(side.boundary) in (shape, (*shape, 1)):
        channel_axis = None if shape_of(side.boundary) == shape else -1
        return *load_pixels(loader, side.boundary, channel_axis), None
    boundary = check_boundary(loader, shape, side.boundary, side.affinities)
    assert boundary is not None
    return channels_last(boundary, 0), None, boundary


def check_merge_inputs(
    loader: MergeLoader, image: ArrayLike | None, side: SideInputs, options: HierarchyOptions
) -> MergeInputs:
    """Check a caller's image and the arrays beside it. Boundary values need no image."""
    check_weight_inputs(options, side)
    pixels, hidden, boundary = _load_image_and_boundary(loader, image, side, options)
    shape = pixels.shape[:-1]
    labels = features = value_range = None
    if side.superpixels is not None:
        labels = _check_superpixels(loader, side.superpixels, shape)
        if isinstance(side.superpixels, np.ma.MaskedArray):
            is_masked = np.ma.getmaskarray(side.superpixels)
            hidden = is_masked if hidden is None else hidden | is_masked
    if side.features is not None:
        features = _check_features(loader, side.features, shape, options)
    if not reads_pixels(options):
        is_image = boundary is None
        if is_image:
            check_one_channel(pixels.shape[-1], options)
            boundary = pixels[None, ..., 0]
        value_range = boundary_range(boundary, options, is_image)
    measures_image = reads_pixels(options) and (labels is None or features is None)
    reads_image = measures_image or asks_for_slic(options)
    given = GivenArrays(pixels, reads_image, hidden, side.mask, labels, features, boundary)
    inputs = loader.load_merge_inputs(given, options)
    has_pairs = boundary is not None and len(boundary) > 1
    return inputs._replace(boundary_range=value_range, has_pairs=has_pairs)
