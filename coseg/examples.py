"""The user's examples: masks, strokes and clicks, for or against, on some of the images."""

import hashlib
import os
import zlib
from collections.abc import Mapping
from typing import NamedTuple, TypeAlias

import numpy as np
from PIL import Image

from ..core.arrays import check_array
from ..core.devices import asnumpy
from ..core.typing import ArrayLike
from ..files.picture import Picture
from ..files.read.images import read_image

Marking: TypeAlias = ArrayLike | str | os.PathLike[str]
Example: TypeAlias = Marking | Mapping[str, Marking]

_SIGNS = {"for": 1, "against": -1}


class Marks(NamedTuple):
    """An example at its image's full size: 1 on the object, -1 off it, and 0 where unknown."""

    compressed: bytes
    shape: tuple[int, ...]
    has_object: bool
    has_background: bool
    is_complete: bool  # whether every pixel is known

    @property
    def signs(self) -> np.ndarray:
        """The (height, width) int8 marks, decompressed on each access."""
        return np.frombuffer(zlib.decompress(self.compressed), np.int8).reshape(self.shape)

    @property
    def digest(self) -> str:
        """A hash of the marks."""
        return hashlib.sha256(self.signs.data).hexdigest()

    def votes(self, labels: np.ndarray) -> np.ndarray:
        """The mean mark in each superpixel of a resized copy. A single click is not lost."""
        resized = Image.fromarray(self.signs.astype(np.float32)).resize(
            labels.shape[::-1], Image.Resampling.BOX
        )
        return np.bincount(labels.ravel(), np.asarray(resized).ravel()) / np.bincount(
            labels.ravel()
        )


def marked_pixels(picture: Picture) -> np.ndarray:
    """What a mask file marks: its opaque pixels if it has transparency, or else the bright ones."""
    if picture.mask is not None:
        return picture.mask if picture.alpha is None else picture.alpha > picture.alpha.max() // 2
    levels = picture.pixels.max(axis=-1)
    return levels > levels.max() / 8  # above a JPEG's ringing, and below a palette's darkest color


def _marked(given: Marking, shape: tuple[int, ...], name: str) -> tuple[np.ndarray, bool]:
    """The pixels that a mask or some clicks mark, and whether it was a mask."""
    is_file = isinstance(given, str | os.PathLike)
    if isinstance(given, str | os.PathLike):
        array = marked_pixels(read_image(given))
    else:
        try:
            array = check_array(asnumpy(given), name)
        except ValueError:
            raise ValueError(f"{name} must be a mask, or a list of (row, column) clicks") from None
    if not np.isfinite(array).all():
        raise ValueError(f"{name} holds NaN or infinity")
    if array.shape in (shape, (*shape, 1)):
        if array.min() < 0:
            raise ValueError(f'{name} has negative values; pass {{"for": ..., "against": ...}}')
        return array.reshape(shape) > (0.5 if array.dtype.kind == "f" else 0), True
    points = np.atleast_2d(array) if array.size else np.empty((0, 2))
    if is_file or array.dtype == bool or points.shape[1:] != (2,):
        raise ValueError(
            f"{name} has shape {array.shape}; give a mask of its image's shape, {shape}, "
            "or (row, column) clicks"
        )
    if not np.all((points >= 0) & (points < shape)):
        raise ValueError(f"{name} has a click outside its image's shape, {shape}, as (row, column)")
    marked = np.zeros(shape, bool)
    marked[tuple(points.astype(int).T)] = True
    return marked, False


def check_example(given: Example, shape: tuple[int, ...], name: str) -> Marks:
    """Check one image's example. A bare mask also marks the rest of the image as background."""
    if isinstance(given, Mapping):
        if given.keys() - _SIGNS.keys():
            raise ValueError(f'{name} may have the keys "for" and "against", not {list(given)}')
        signs = np.zeros(shape, np.int8)
        for side, marking in given.items():
            marked = _marked(marking, shape, f"{name}[{side!r}]")[0]
            if signs[marked].any():
                raise ValueError(f"{name} marks a pixel both for and against; keep one of them")
            signs[marked] = _SIGNS[side]
    else:
        marked, is_mask = _marked(given, shape, name)
        signs = np.where(marked, np.int8(1), np.int8(-is_mask))
    if not signs.any():
        raise ValueError(f"{name} marks nothing; give a mask or a click, or leave it out")
    flags = map(bool, (signs.max() > 0, signs.min() < 0, signs.all()))
    return Marks(zlib.compress(signs.tobytes(), 1), shape, *flags)
