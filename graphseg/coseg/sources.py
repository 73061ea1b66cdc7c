"""The images of a collection, which are read again when they are needed at full size."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image

from smalti.files.picture import MAX_PIXELS
from smalti.files.reading import read_image
from smalti.graphseg.arguments import image_array, is_tensor
from smalti.graphseg.display import as_rgb

_LONG_SIDE, _PATCH = 448, 14  # DINOv2 takes this size as it is
_LEAST_SIDE = 56  # a thin strip is stretched to this, so that it has room for its superpixels
_BACKDROP = 128  # shows through transparent pixels


@dataclass(eq=False)
class Source:
    """An array, or the path of an image file."""

    given: Any
    name: str
    max_pixels: int = MAX_PIXELS
    _small: np.ndarray | None = None

    def read(self) -> tuple[np.ndarray, np.ndarray | None]:
        """The pixels, and which are not transparent; None if all are."""
        if isinstance(self.given, str | os.PathLike):
            picture = read_image(self.given, max_pixels=self.max_pixels)
            pixels, inside = picture.pixels, picture.mask
            if pixels.ndim == 4:
                raise ValueError(f"{self.name} is a stack; co-segmentation takes single pictures")
        else:
            pixels, inside = image_array(self.given, self.name), None
            if pixels.ndim == 3 and pixels.shape[2] > 4:
                raise ValueError(
                    f"{self.name} has shape {pixels.shape}; pass 1 to 4 channels, on the last axis"
                )
            if pixels.ndim == 3 and pixels.shape[2] in (2, 4):
                inside = pixels[..., -1] != 0
        return pixels, inside

    @property
    def small(self) -> np.ndarray:
        """The copy that is worked on, whatever the image's own size."""
        if self._small is None:
            pixels, inside = self.read()
            try:
                rgb = as_rgb(pixels, inside)
            except ValueError as error:
                raise ValueError(f"{self.name}: {error}") from None
            if inside is not None:
                rgb = np.where(inside[..., None], rgb, np.uint8(_BACKDROP))
            scale = _LONG_SIDE / max(rgb.shape[:2])
            self._small = resized(
                rgb, [max(side * scale, _LEAST_SIDE) for side in rgb.shape[:2]], _PATCH
            )
        return self._small


def resized(rgb: np.ndarray, shape: Sequence[float], multiple: int) -> np.ndarray:
    """`rgb` at about `shape`, with sides that `multiple` divides."""
    height, width = (multiple * max(round(side / multiple), 1) for side in shape)
    return np.asarray(
        Image.fromarray(rgb).resize((width, height), Image.Resampling.BICUBIC, reducing_gap=2)
    )


def _as_source(given: Any, number: int) -> Source:
    if isinstance(given, Source):
        return given
    if isinstance(given, str | os.PathLike):  # it is read again later, perhaps from another folder
        return Source(os.path.abspath(given), str(given))
    return Source(given, f"images[{number}]")


def as_sources(images: Any) -> list[Source]:
    is_array = isinstance(images, np.ndarray) or is_tensor(images)
    if isinstance(images, str | os.PathLike) or (
        is_array and (images.ndim < 3 or (images.ndim == 3 and images.shape[2] <= 4))
    ):
        raise TypeError("images must be a list of arrays or of file paths, not a single one")
    sources = [_as_source(given, number) for number, given in enumerate(images)]
    if not sources:
        raise ValueError("images is empty")
    return sources
