"""The files of a camera's view: its photograph and mask, oriented as it expects, and renders."""

import contextlib
import io
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import tifffile
from PIL import ExifTags, Image

from ...files.ledger.edits import STAMP, write_stamped
from ...files.marks import SOFTWARE
from ...files.picture import MAX_PIXELS, Picture, upright
from ...files.read.image_file import ImageFile
from ...files.read.images import open_image, reading
from ...files.read.photographs import formats_for, open_header
from ...files.read.profiles import apply_profile, changes_colors, cmyk_to_rgb
from ...files.write.encoding import encode_picture
from ...files.write.saving import to_bytes
from .bit_depths import BitDepth, peaks_of, to_full_scale

_QUARTER_TURNS = {3: 2, 6: 3, 8: 1}  # counterclockwise, by EXIF orientation; the others mirror


@dataclass(frozen=True, eq=False)
class LoadedImage:
    """A decoded, downsampled image, and what its camera needs to know of the file."""

    pixels: np.ndarray  # 8-bit RGB or RGBA
    full_size: tuple[int, int]  # the width and height before shrinking
    turns: int  # the quarter turns that would show `pixels` upright
    peaks: tuple[int, int] | None  # for `bit_depth`, of a 16-bit file that was given no depth
    converted: bool  # by a color profile, or from fewer than 16 bits
    orientation: int  # the EXIF value that would show `pixels` upright, mirrored or not


class Lens(NamedTuple):
    """What a photograph's EXIF says of its lens. It is equal for equal intrinsics."""

    settings: str = ""  # the camera, lens and zoom
    focal_35mm: float = 0.0  # the equivalent focal length on 35 mm film, or 0
    is_stated: bool = False  # whether there is a focal length, so that a zoom would show


def _is_rescaled(size: tuple[int, int], stated: tuple[float, float]) -> bool:
    """Whether one factor takes one size to the other, give or take rounding."""
    (width, height), (stated_width, stated_height) = size, stated
    if width != height and (width - height) * (stated_width - stated_height) < 0:
        return False
    slack = max(width + height, stated_width + stated_height)
    return abs(width * stated_height - height * stated_width) <= slack


class _OpenView:
    """An open image, with the size to shrink it to and the turn that its camera calls for."""

    def __init__(self, image: ImageFile, stated: tuple[float, float] | None, max_size: int):
        if len(image.shape) != 2:
            raise ValueError("it is a stack, not one picture")
        self.image = image
        size = image.shape[1], image.shape[0]
        turns = _QUARTER_TURNS.get(image.orientation, 0)
        # Structure-from-motion tools read pixels as stored, so the tag counts only if it must.
        must_turn = stated is not None and not _is_rescaled(size, stated)
        if stated and must_turn and not (turns % 2 and _is_rescaled(size[::-1], stated)):
            raise ValueError(
                f"it is {size[0]}×{size[1]}, but its camera is for {stated[0]:g}×{stated[1]:g}; "
                "was it turned or cropped after the cameras were found?"
            )
        self.turns_now = turns if must_turn else 0
        self.turns_left = 0 if must_turn else turns
        self.orientation_left = 1 if must_turn else image.orientation
        self.full_size = (size[1], size[0]) if must_turn else size
        factor = min(1, max_size / max(size))
        self._small = max(1, round(size[0] * factor)), max(1, round(size[1] * factor))
        self._box: tuple[float, float, float, float] | None = None

    def samples(self) -> tuple[np.ndarray, np.ndarray | None]:
        """The stored colors, and any alpha. A JPEG is reduced while it is decoded."""
        if reduced := self.image.decode_reduced(self._small):
            pixels, self._box = reduced
        else:
            pixels = self.image.decode().pixels
        display = self.image.display
        band = display.alpha_band(pixels.shape[2])
        alpha = None if band is None else pixels[..., band : band + 1]
        colors = pixels if band is None else np.delete(pixels, band, axis=2)
        colors = display.without_coding(Picture(colors)).pixels
        if display.palette is not None and colors.dtype == np.uint16:
            colors = (colors >> 8).astype(np.uint8)
        if self.image.format == "PPM" and colors.dtype == np.int32:  # Pillow's type for 16 bits
            colors = colors.astype(np.uint16)
        if colors.dtype == bool:
            colors = colors * np.uint8(255)
        return colors[..., : 4 if display.is_cmyk else 3], alpha

    def shrunk(self, pixels: np.ndarray) -> np.ndarray:
        """8-bit pixels downsampled, and rotated if their camera calls for that."""
        small = Image.fromarray(pixels).resize(self._small, Image.Resampling.LANCZOS, self._box)
        return np.ascontiguousarray(np.rot90(np.asarray(small), self.turns_now))


@contextlib.contextmanager
def _opened(path: Path, stated: tuple[float, float] | None, max_size: int) -> Iterator[_OpenView]:
    """Open an image, and report any failure to use it as a ValueError."""
    try:
        with open_image(path, MAX_PIXELS) as image:
            yield _OpenView(image, stated, max_size)
    except Exception as error:  # each codec has errors of its own for a damaged file
        reason = str(error).removeprefix(f"cannot read {path}: ")
        raise ValueError(f"cannot use {path}: {reason}") from error


def _rounded_bytes(values: np.ndarray) -> np.ndarray:
    return values if values.dtype == np.uint8 else np.rint(values / 257).astype(np.uint8)


def _truncated_bytes(values: np.ndarray, is_gray: bool) -> np.ndarray:
    """Saved fits know their scene by a hash of its pixels, so these two rules must stay."""
    if values.dtype == np.uint8:
        return values
    return (values // 257 if is_gray else values >> 8).astype(np.uint8)


def load_image(
    path: Path, stated: tuple[float, float] | None, max_size: int, depth: BitDepth | None = None
) -> LoadedImage:
    """An image in sRGB with straight alpha, shrunk while decoding.

    `stated` is the width and height of the camera, if known. `depth` is for a 16-bit file that
    uses fewer bits.
    """
    with _opened(path, stated, max_size) as view:
        colors, alpha = view.samples()
        display = view.image.display
        if colors.dtype not in (np.uint8, np.uint16):
            raise ValueError(f"it has {8 * colors.itemsize}-bit values; save it with 8 or 16 bits")
        is_16_bit = colors.dtype == np.uint16
        peaks = peaks_of(colors, alpha) if is_16_bit and depth is None else None
        profile = display.profile if changes_colors(display.profile, colors.shape[2]) else None
        is_converted = bool(profile or (is_16_bit and depth))
        if display.is_associated or (is_16_bit and is_converted):
            whole = BitDepth() if is_16_bit else BitDepth(8, 8)
            colors, alpha = to_full_scale(colors, alpha, depth or whole, display.is_associated)
            to_8_bits: Callable[[np.ndarray], np.ndarray] = _rounded_bytes
        else:
            to_8_bits = partial(_truncated_bytes, is_gray=colors.shape[2] == 1 and alpha is None)
        rgb = apply_profile(colors, profile, np.uint8) if profile else to_8_bits(colors)
        if rgb.shape[2] == 4:
            rgb = cmyk_to_rgb(Picture(rgb)).pixels
        elif rgb.shape[2] < 3:
            rgb = rgb[..., [0, 0, 0]]
        pixels = rgb if alpha is None else np.dstack([rgb, to_8_bits(alpha)])
        return LoadedImage(
            pixels=view.shrunk(pixels),
            full_size=view.full_size,
            turns=view.turns_left,
            peaks=peaks,
            converted=is_converted,
            orientation=view.orientation_left,
        )


def read_lens(path: Path) -> Lens:
    """The lens in a photograph's EXIF."""
    with reading(path), path.open("rb") as stream, open_header(stream, formats_for(path)) as image:
        exif = image.getexif()
        values = {**exif, **exif.get_ifd(ExifTags.IFD.Exif)}
    tags = ExifTags.Base
    focal = values.get(tags.FocalLengthIn35mmFilm)
    keys = tags.Make, tags.Model, tags.LensModel, tags.FocalLength, tags.DigitalZoomRatio
    on_film = focal if isinstance(focal, int) and 8 <= focal <= 2000 else 0
    return Lens(
        str([values.get(key) for key in keys]),
        on_film,
        bool(on_film or values.get(tags.FocalLength)),
    )


def _mask_samples(view: _OpenView) -> tuple[np.ndarray, np.ndarray | None]:
    """A mask's values as stored; and its alpha, if any pixel is transparent."""
    colors, alpha = view.samples()
    return colors.max(axis=2), None if alpha is None or alpha.all() else alpha[..., 0]


def read_mask(path: Path, loaded: LoadedImage, max_size: int) -> np.ndarray:
    """For each pixel of `loaded`, whether the mask is neither zero nor transparent there."""
    with _opened(path, loaded.full_size, max_size) as view:
        values, alpha = _mask_samples(view)
        # JPEG leaves ripples beside every edge.
        is_set = values > values.max() // 2 if view.image.format == "JPEG" else values != 0
        if alpha is not None:
            is_set = (alpha != 0) & is_set if is_set.any() else alpha != 0
        gray = Image.fromarray(view.shrunk(is_set * np.uint8(255)))
    return np.asarray(gray.resize((loaded.pixels.shape[1], loaded.pixels.shape[0]))) > 127


def read_object_mask(path: Path, size: tuple[int, int], orientation: int) -> np.ndarray:
    """The share of each pixel that the object covers, from 0 to 255, in a picture of this size.

    The mask lies as a viewer shows the picture, whose EXIF `orientation` is undone here. One whose
    shape fits only the stored pixels is taken as it is.
    """
    with _opened(path, None, max(size)) as view:
        values, alpha = _mask_samples(view)
        values = values if alpha is None else alpha
        is_object = (values > values.max() / 2)[..., None] * np.uint8(255)
        shown = upright(Picture(is_object), view.orientation_left)
        stored = upright(shown, {6: 8, 8: 6}.get(orientation, orientation))
        for pixels in (stored.pixels[..., 0], shown.pixels[..., 0]):
            if _is_rescaled((pixels.shape[1], pixels.shape[0]), size):
                return np.asarray(Image.fromarray(pixels).resize(size, Image.Resampling.BOX))
        height, width, _ = shown.pixels.shape
        raise ValueError(f"it is {width}×{height}, which is not the shape of its picture")


def write_render(path: Path, image: np.ndarray) -> None:
    """Write an image of floats from 0 to 1 as a PNG."""
    write_stamped(path, encode_picture(to_bytes(image), STAMP))


def write_depth(path: Path, depth: np.ndarray) -> None:
    """Write a depth map as a float TIFF."""
    stream, notes = io.BytesIO(), {"smalti_stamp": STAMP}
    tifffile.imwrite(stream, depth, photometric="minisblack", software=SOFTWARE, metadata=notes)
    write_stamped(path, stream.getvalue())
