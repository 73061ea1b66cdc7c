"""An image as it was read from a file."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

import numpy as np

MAX_PIXELS = 500_000_000

Pages = Literal["slices", "bands", "rows"]

# EXIF and TIFF orientations: swap the axes, then flip the rows, then flip the columns.
_TURNS = {
    2: (False, False, True),
    3: (False, True, True),
    4: (False, True, False),
    5: (True, False, False),
    6: (True, False, True),
    7: (True, True, True),
    8: (True, True, False),
}


@dataclass(frozen=True, eq=False)
class Picture:
    """Pass it on as `smalti.slic(picture.pixels, mask=picture.mask, channel_axis=-1)`.

    Attributes
    ----------
    pixels : array
        (height, width, channels), or (depth, height, width, channels) for a stack. No alpha.
    mask : bool array or None
        False where a pixel is fully transparent or holds no data. None if there is no such pixel.
    geotags : tuple
        A GeoTIFF's georeferencing, for `write_labels`.
    """

    pixels: np.ndarray
    mask: np.ndarray | None = None
    geotags: tuple[Any, ...] = ()


class Extent(NamedTuple):
    """What a file's header says of its size once decoded."""

    pixels: int
    channels: int
    itemsize: int


# Sees the header, and says whether to decode.
Admit = Callable[[Extent], bool]


def masked(picture: Picture, inside: np.ndarray) -> Picture:
    return picture if inside.all() else replace(picture, mask=inside)


def upright(picture: Picture, orientation: Any) -> Picture:
    """Turn the picture as a viewer would for this orientation tag."""
    swap, flip_rows, flip_columns = _TURNS.get(orientation, (False, False, False))
    if not (swap or flip_rows or flip_columns) and picture.pixels.flags.c_contiguous:
        return picture
    rows = picture.pixels.ndim - 3
    flipped = (rows,) * flip_rows + (rows + 1,) * flip_columns

    def turn(array: np.ndarray) -> np.ndarray:
        return np.ascontiguousarray(np.flip(array.swapaxes(rows, rows + swap), flipped))

    return replace(
        picture,
        pixels=turn(picture.pixels),
        mask=None if picture.mask is None else turn(picture.mask),
    )


def check_size(shape: tuple[int, ...], max_pixels: int) -> None:
    if math.prod(shape) > max_pixels:
        raise ValueError(
            f"it has {math.prod(shape):,} pixels, and the limit is {max_pixels:,}; "
            "raise max_pixels (--max-pixels) if that is intended"
        )
