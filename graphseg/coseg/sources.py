"""The images of a collection, which are read again when they are needed at full size."""

import os
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image

from smalti.graphseg.arguments import as_numpy, is_tensor
from smalti.graphseg.display import as_rgb
from smalti.kernels.jit import frozen

LONG_SIDE = 448
_LEAST_SIDE = 56  # a thin strip is stretched to this, so that it has room for its superpixels
_BACKDROP = 128  # shows through transparent pixels


@dataclass(frozen=True)
class Source:
    """An array, or the path of an image file."""

    given: Any
    number: int

    def read(self) -> tuple[np.ndarray, np.ndarray | None]:
        """8-bit RGB, and which pixels are not transparent; None if all are."""
        if isinstance(self.given, str | os.PathLike):
            from smalti.files.reading import read_image

            picture = read_image(self.given)
            name, pixels, inside = str(self.given), picture.pixels, picture.mask
            if pixels.ndim == 4:
                raise ValueError(f"{name} is a stack; co-segmentation takes single pictures")
        else:
            name = f"images[{self.number}]"
            pixels, inside = as_numpy(self.given, name), None
            if pixels.ndim == 3 and pixels.shape[2] > 4:
                raise ValueError(f"{name} has shape {pixels.shape}; put its 1 to 4 channels last")
            if pixels.ndim == 3 and pixels.shape[2] in (2, 4):
                inside = pixels[..., -1] != 0
        try:
            return frozen(as_rgb(pixels, inside)), inside
        except ValueError as error:
            raise ValueError(f"{name}: {error}") from None

    def small(self, multiple: int) -> np.ndarray:
        """A copy whose longer side is about `LONG_SIDE`, with sides that `multiple` divides."""
        rgb, inside = self.read()
        if inside is not None:
            rgb = np.where(inside[..., None], rgb, np.uint8(_BACKDROP))
        height, width = (
            multiple * round(max(side * LONG_SIDE / max(rgb.shape[:2]), _LEAST_SIDE) / multiple)
            for side in rgb.shape[:2]
        )
        return np.asarray(
            Image.fromarray(rgb).resize((width, height), Image.Resampling.BICUBIC, reducing_gap=2)
        )


def as_sources(images: Any) -> list[Source]:
    is_array = isinstance(images, np.ndarray) or is_tensor(images)
    if isinstance(images, str | os.PathLike) or (
        is_array and (images.ndim < 3 or (images.ndim == 3 and images.shape[2] <= 4))
    ):
        raise TypeError("images must be a list of arrays or of file paths, not a single one")
    sources = [Source(given, number) for number, given in enumerate(images)]
    if not sources:
        raise ValueError("images is empty")
    return sources
