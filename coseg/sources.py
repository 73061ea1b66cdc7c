"""The images of a collection, which are read again when they are needed at full size."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from ..core.arrays import check_image_array
from ..core.devices import asnumpy
from ..core.typing import ArrayLike
from ..files.picture import Picture
from ..files.read.alpha import split_alpha
from ..files.read.images import read_image
from ..graphseg.network.backbone import resized
from ..graphseg.regions.display import as_rgb
from ..jobs.inputs import Item, check_not_one_image

ImageInput: TypeAlias = ArrayLike | Picture | str | os.PathLike[str]

_LONG_SIDE, _PATCH = 448, 14  # DINOv2 takes this size as it is
_MIN_SIDE = 56  # a thin strip is stretched to this, so that it has room for its superpixels
_BACKGROUND = 128  # shows through transparent pixels


def _opacity(picture: Picture) -> np.ndarray | None:
    """A picture's alpha channel, with 0 outside its mask."""
    if picture.mask is None:
        return picture.alpha
    return np.where(picture.mask, np.uint8(255) if picture.alpha is None else picture.alpha, 0)


@dataclass(frozen=True, eq=False)
class ImageSource:
    """An array, a `Picture`, or the path of an image file."""

    given: ImageInput
    name: str

    def read(self) -> tuple[np.ndarray, np.ndarray | None]:
        """The colors, and their 8-bit opacity; None if all are opaque."""
        given = read_image(self.given) if isinstance(self.given, str) else self.given
        if isinstance(given, Picture):
            if given.pixels.ndim > 3:
                raise ValueError(f"{self.name} is a stack; co-segmentation takes single pictures")
            return given.pixels, _opacity(given)
        pixels = check_image_array(asnumpy(given), self.name)
        if pixels.ndim == 3 and pixels.shape[2] > 4:
            raise ValueError(
                f"{self.name} has shape {pixels.shape}; pass 1 to 4 channels, on the last axis"
            )
        if pixels.ndim != 3 or pixels.shape[2] not in (2, 4) or not pixels.size:
            return pixels, None
        picture = split_alpha(Picture(pixels))
        return picture.pixels, _opacity(picture)

    @property
    def working_copy(self) -> np.ndarray:
        """The 8-bit RGB copy, at most 448 pixels on a side, that is described."""
        pixels, opacity = self.read()
        inside = None if opacity is None else opacity != 0
        try:
            rgb = as_rgb(pixels, inside)
        except ValueError as error:
            raise ValueError(f"{self.name}: {error}") from None
        if inside is not None:
            rgb = np.where(inside[..., None], rgb, np.uint8(_BACKGROUND))
        scale = _LONG_SIDE / max(rgb.shape[:2])
        return resized(rgb, [max(side * scale, _MIN_SIDE) for side in rgb.shape[:2]], _PATCH)


def source_of(item: Item, picture: Picture) -> ImageSource:
    """The source of an image that a worker has opened.

    A bare array's last channel may be alpha.
    """
    is_bare = item.path is None and not isinstance(item.array, Picture)
    return ImageSource(picture.pixels if is_bare else picture, item.label)


def _as_source(given: ImageInput, number: int) -> ImageSource:
    if isinstance(given, str | os.PathLike):  # it is read again later, perhaps from another folder
        return ImageSource(os.path.abspath(given), str(given))
    return ImageSource(given, f"images[{number}]")


def as_sources(images: Iterable[ImageInput]) -> list[ImageSource]:
    """Check the `images` of `cosegment`, and name each for error messages."""
    if isinstance(images, str | os.PathLike):
        raise TypeError("images must be a list of arrays or of file paths, not a single path")
    check_not_one_image(images)
    sources = [_as_source(given, number) for number, given in enumerate(images)]
    if not sources:
        raise ValueError("images is empty")
    return sources
