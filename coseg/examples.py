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
Clicks: TypeAlias = list[list[int]]

_SIGNS = {"for": 1, "against": -1}
_MAX_STROKE_CLICKS, _STROKE_CLICK_GAP = 24, 0.04  # the gap is a share of the longer side


class Marks(NamedTuple):
    """An example at its image's full size: 1 on the object, -1 off it, and 0 where unknown."""

    compressed: bytes
    shape: tuple[int, ...]
    has_object: bool
    has_background: bool
    is_complete: bool  # whether every pixel is known
    clicks: tuple[Clicks, Clicks]  # for and against, in their order; of strokes, a few points
    compressed_regions: bytes | None = None  # the same marks, once the clicks have grown

    def _decompressed(self, compressed: bytes) -> np.ndarray:
        return np.frombuffer(zlib.decompress(compressed), np.int8).reshape(self.shape)

    @property
    def signs(self) -> np.ndarray:
        """The (height, width) int8 marks with any regions, decompressed on each access."""
        return self._decompressed(self.compressed_regions or self.compressed)

    @property
    def digest(self) -> str:
        """A hash of the marks as they were given."""
        given = self._decompressed(self.compressed).tobytes() + repr(self.clicks).encode()
        return hashlib.sha256(given).hexdigest()

    def check_shape(self, shape: tuple[int, ...]) -> None:
        if shape != self.shape:
            raise ValueError("an image with an example has changed its size; run it again")

    def with_regions(self, regions: np.ndarray) -> "Marks":
        """These marks, and under them the signs `regions`."""
        signs = self.signs
        return self._replace(compressed_regions=_compressed(np.where(signs, signs, regions)))

    def votes(self, labels: np.ndarray) -> np.ndarray:
        """The mean mark in each superpixel of a resized copy. A single click is not lost."""
        given = _means(self._decompressed(self.compressed), labels)
        if self.compressed_regions is None:
            return given
        grown = _means(self.signs, labels)
        return np.where(abs(grown) > 0.5, grown, given)


def _compressed(signs: np.ndarray) -> bytes:
    return zlib.compress(signs.tobytes(), 1)


def _means(signs: np.ndarray, labels: np.ndarray) -> np.ndarray:
    resized = Image.fromarray(signs.astype(np.float32)).resize(
        labels.shape[::-1], Image.Resampling.BOX
    )
    return np.bincount(labels.ravel(), np.asarray(resized).ravel()) / np.bincount(labels.ravel())


def _clicks_along(strokes: np.ndarray) -> Clicks:
    """A few points of some strokes: the most central, and then each farthest from the others."""
    flat = np.flatnonzero(strokes)
    if not flat.size:
        return []
    points = np.column_stack(np.unravel_index(flat[:: flat.size // 5000 + 1], strokes.shape))
    clicks = [points[np.linalg.norm(points - points.mean(axis=0), axis=1).argmin()]]
    gaps = np.full(len(points), np.inf)
    while len(clicks) < _MAX_STROKE_CLICKS:
        gaps = np.minimum(gaps, np.linalg.norm(points - clicks[-1], axis=1))
        if gaps.max() < _STROKE_CLICK_GAP * max(strokes.shape):
            break
        clicks.append(points[gaps.argmax()])
    return np.array(clicks).tolist()


def marked_pixels(picture: Picture) -> np.ndarray:
    """What a mask file marks: its opaque pixels if it has transparency, or else the bright ones."""
    if picture.mask is not None:
        return picture.mask if picture.alpha is None else picture.alpha > picture.alpha.max() // 2
    levels = picture.pixels.max(axis=-1)
    return levels > levels.max() / 8  # above a JPEG's ringing, and below a palette's darkest color


def _marked(given: Marking, shape: tuple[int, ...], name: str) -> tuple[np.ndarray, Clicks | None]:
    """The pixels that a mask or some clicks mark, and any such clicks."""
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
        return array.reshape(shape) > (0.5 if array.dtype.kind == "f" else 0), None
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
    return marked, points.astype(int).tolist()


def check_example(given: Example, shape: tuple[int, ...], name: str) -> Marks:
    """Check one image's example. A bare mask also marks the rest of the image as background."""
    clicks: dict[str, Clicks] = {"for": [], "against": []}
    if isinstance(given, Mapping):
        if given.keys() - _SIGNS.keys():
            raise ValueError(f'{name} may have the keys "for" and "against", not {list(given)}')
        signs = np.zeros(shape, np.int8)
        for side, marking in given.items():
            marked, points = _marked(marking, shape, f"{name}[{side!r}]")
            clicks[side] = _clicks_along(marked) if points is None else points
            if signs[marked].any():
                raise ValueError(f"{name} marks a pixel both for and against; keep one of them")
            signs[marked] = _SIGNS[side]
    else:
        marked, points = _marked(given, shape, name)
        signs = np.where(marked, np.int8(1), np.int8(-1 if points is None else 0))
        clicks["for"] = points or []
    if not signs.any():
        raise ValueError(f"{name} marks nothing; give a mask or a click, or leave it out")
    return Marks(
        _compressed(signs),
        shape,
        has_object=bool(signs.max() > 0),
        has_background=bool(signs.min() < 0),
        is_complete=bool(signs.all()),
        clicks=(clicks["for"], clicks["against"]),
    )
