"""Checks an image of one band, such as a mask or labels, which has no axis of channels."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ...core.checks import check_axes
from ...core.typing import Array, ArrayLike
from ...files.picture import Picture
from ..options import SideInputs
from ..raster import Raster
from .images import ImageLoader, make_raster
from .pictures import frames_of


def band_frames(image: ArrayLike | Picture, name: str, mask: Any = None) -> list[tuple[Any, Any]]:
    """The values and the mask of each time point. A `Picture`'s mask is joined with `mask`."""
    if not isinstance(image, Picture):
        return [(image, mask)]
    if (channels := image.pixels.shape[-1]) != 1:
        raise ValueError(f"{name} has {channels} channels; pass one, as picture.pixels[..., 0]")
    frames = frames_of(image, SideInputs(mask=mask))
    return [(frame.image[..., 0], frame.side.mask) for frame in frames]


def load_band(
    loader: ImageLoader, band: Any, name: str, mask: Any, spacing: Sequence[float] | None = None
) -> tuple[Array, Raster]:
    """A picture or volume on the device. What a masked array hides is outside the raster's mask."""
    values = loader.asarray(band, name)
    check_axes(values.shape, name)
    hidden = np.ma.getmaskarray(band) if np.ma.isMaskedArray(band) else None
    inside = loader.check_mask(mask, hidden, values[..., None])
    return values, make_raster(values.shape, inside, spacing)
