"""The arrays of a hierarchy before and after their values are checked, and that check in memory."""

from typing import Any, NamedTuple

import numpy as np

from ...core.arrays import namespace
from ...core.devices import asnumpy
from ...core.typing import Array, Labels
from ..options import HierarchyOptions
from ..raster import ImageGroup, Raster
from ..weights.base import BoundaryRange
from .cells import downsample_mask
from .images import ImageLoader, check_images, check_raster
from .labels import extremes_of


class Features(NamedTuple):
    """A caller's features, which may be coarser than the image."""

    pixels: Array  # (..., channels)
    hidden: np.ndarray | None  # what a masked array in memory hides
    options: HierarchyOptions  # how to read them


class GivenArrays(NamedTuple):
    """A caller's arrays, on a backend's device or lazy, of which only the shapes are checked."""

    pixels: Array  # (..., channels): the image, or without one the boundary values
    reads_image: bool  # False if `pixels` only gives the shape, and what is masked
    hidden: np.ndarray | None  # what masked arrays in memory hide
    mask: Any
    superpixels: Array | None
    features: Features | None
    boundary: Array | None  # (1 or axes, ...)


class MergeInputs(NamedTuple):
    """The checked arrays of a hierarchy, on the backend's device.

    `boundary` has one row for a map, and else one for each axis, of any real type and strides. In
    memory it is (rows, depth, height, width). In tiles its blocks are (depth, height, width, rows).
    `superpixels` are int32 in memory, with -1 outside the mask. In tiles they are as given.
    """

    raster: Raster
    image: ImageGroup | None  # None if nothing reads it
    superpixels: Any = None  # (depth, height, width)
    features: ImageGroup | None = None  # at their own resolution
    boundary: Any = None
    boundary_range: BoundaryRange | None = None
    has_pairs: bool = False  # whether `boundary` has a row for each axis

    @property
    def measured(self) -> ImageGroup | None:
        """What the weight measures."""
        return self.features or self.image

    @property
    def is_photograph(self) -> bool:
        return self.measured is not None and self.measured.is_photograph


def check_whole_numbers(labels: Array) -> None:
    if labels.dtype.kind != "f":
        return
    if not (namespace(labels).isfinite(labels).all() and (labels % 1 == 0).all()):
        raise ValueError("superpixels must be whole numbers")


def check_features_unmasked(hidden: np.ndarray, inside: np.ndarray | None) -> None:
    if (hidden if inside is None else hidden & inside).any():
        raise ValueError("features has masked values; fill them, or hide those pixels with mask=")


def _as_int32(labels: Array) -> Labels:
    """Superpixels, of which only equality and sign matter."""
    check_whole_numbers(labels)
    if (
        not np.can_cast(labels.dtype, np.int32)
        and max(-int(labels.min()), int(labels.max())) >= 2**31
    ):
        xp = namespace(labels)
        labels = xp.where(labels < 0, -1, xp.searchsorted(xp.unique(labels), labels))
    return labels.astype(np.int32, copy=False)


def _load_features(loader: ImageLoader, features: Features, raster: Raster) -> ImageGroup:
    pixels, hidden, options = features
    inside = None
    if raster.mask.size:
        inside = downsample_mask(raster.mask.reshape(raster.image_shape) != 0, pixels.shape[:-1])
    if hidden is not None:
        check_features_unmasked(hidden, inside)
    own = check_raster(loader, pixels, options, inside)
    return check_images(loader.pixel_source(pixels, own), own, options, name="features").group()


def load_in_memory(
    loader: ImageLoader, given: GivenArrays, options: HierarchyOptions
) -> MergeInputs:
    """Check the values of arrays that a device holds whole."""
    hidden = given.hidden
    image = labels = features = boundary = None
    if given.superpixels is not None:
        labels = _as_int32(given.superpixels)
        if extremes_of(labels)[0] < 0:
            is_negative = asnumpy(labels < 0)
            hidden = is_negative if hidden is None else hidden | is_negative
    raster = check_raster(loader, given.pixels, options, given.mask, hidden)
    if labels is not None:
        labels = labels.reshape(raster.shape)
        if raster.mask.size:
            xp = namespace(labels)
            labels = xp.where(xp.asarray(raster.mask), labels, -1)
    if given.boundary is not None:
        boundary = given.boundary.reshape(-1, *raster.shape)
    if given.features is not None:
        features = _load_features(loader, given.features, raster)
    if given.reads_image:
        image = check_images(loader.pixel_source(given.pixels, raster), raster, options).group()
    return MergeInputs(raster, image, labels, features, boundary)
