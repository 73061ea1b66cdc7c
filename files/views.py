"""The files of a camera's view: its photograph, oriented as it expects, and its depth map."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import tifffile
from PIL import ExifTags, Image

from smalti.files.encoding import SOFTWARE
from smalti.files.picture import MAX_PIXELS, check_size
from smalti.files.reading import formats_for
from smalti.files.writing import replacing

_TURNS = {3: 2, 6: 3, 8: 1}  # EXIF orientations, as anticlockwise quarter turns


@dataclass(frozen=True, eq=False)
class Shot:
    pixels: np.ndarray  # 8-bit RGB or RGBA
    full_size: tuple[int, int]  # the width and height before shrinking
    turns: int  # the quarter turns that would show `pixels` upright


def _is_rescaled(size: tuple[int, int], stated: tuple[float, float]) -> bool:
    """Whether one factor takes one size to the other, give or take rounding."""
    (width, height), (stated_width, stated_height) = size, stated
    if width != height and (width - height) * (stated_width - stated_height) < 0:
        return False
    slack = max(width + height, stated_width + stated_height)
    return abs(width * stated_height - height * stated_width) <= slack


def _read(image: Image.Image, stated: tuple[float, float] | None, max_size: int) -> Shot:
    check_size(image.size, MAX_PIXELS)
    turns, size = _TURNS.get(image.getexif().get(ExifTags.Base.Orientation, 1), 0), image.size
    # Structure-from-motion tools read pixels as stored, so the tag counts only if it must.
    must_turn = stated is not None and not _is_rescaled(size, stated)
    if stated and must_turn and not (turns % 2 and _is_rescaled(size[::-1], stated)):
        raise ValueError(
            f"it is {size[0]}×{size[1]}, but its camera is for {stated[0]:g}×{stated[1]:g}; "
            "was it turned or cropped after the cameras were found?"
        )
    factor = min(1, max_size / max(size))
    small = max(1, round(size[0] * factor)), max(1, round(size[1] * factor))
    box = (image.draft(None, small) or (None, None))[1]
    if image.mode.startswith("I;16"):
        image = image.convert("I").point(lambda value: value / 257)
    elif image.mode in ("I", "F"):
        raise ValueError("it has 32-bit values; save it with 8 or 16 bits")
    image = image.convert("RGBA" if image.has_transparency_data else "RGB")
    image = image.resize(small, Image.Resampling.LANCZOS, box)
    if must_turn:
        return Shot(np.ascontiguousarray(np.rot90(np.asarray(image), turns)), size[::-1], 0)
    return Shot(np.asarray(image), size, turns)


def read_shot(path: Path, stated: tuple[float, float] | None, max_size: int) -> Shot:
    """Shrinks while decoding. `stated` is the width and height of the camera, if known."""
    try:
        with Image.open(path, formats=formats_for(path)) as image:
            return _read(image, stated, max_size)
    except Exception as error:  # each codec has errors of its own for a damaged file
        raise ValueError(f"cannot use {path}: {error}") from error


def write_depth(path: Path, depth: np.ndarray) -> None:
    with replacing(path) as stream:
        tifffile.imwrite(stream, depth, photometric="minisblack", software=SOFTWARE)
