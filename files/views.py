"""The files of a camera's view: its photograph and mask, oriented as it expects, and renders."""

import contextlib
import functools
import io
import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import tifffile
from PIL import ExifTags, Image

from .edits import STAMP, write_stamped
from .encoding import SOFTWARE, encode_picture
from .picture import MAX_PIXELS, Picture, check_size, upright
from .profiles import apply_profile, changes_colors
from .reading import formats_for
from .samples import BitDepth, is_16_bit, needs_own_decoder, peaks_of, read_samples, to_full_scale
from .writing import to_bytes

_MODES = {1: "L", 3: "RGB", 4: "CMYK"}
# The three steps of an orientation, in the order of `_swap_and_flips`.
_TRANSPOSES = (
    Image.Transpose.TRANSPOSE,
    Image.Transpose.FLIP_TOP_BOTTOM,
    Image.Transpose.FLIP_LEFT_RIGHT,
)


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


def _is_rescaled(size: tuple[int, int], stated: tuple[float, float]) -> bool:
    """Whether one factor takes one size to the other, give or take rounding."""
    (width, height), (stated_width, stated_height) = size, stated
    if width != height and (width - height) * (stated_width - stated_height) < 0:
        return False
    slack = max(width + height, stated_width + stated_height)
    return abs(width * stated_height - height * stated_width) <= slack


def _swap_and_flips(orientation: int) -> tuple[bool, bool, bool]:
    """Whether `upright` swaps the axes, then flips the rows, then the columns, for an EXIF tag."""
    corners = upright(Picture(np.arange(4).reshape(2, 2, 1)), orientation).pixels
    first, right, below, _ = corners.ravel().tolist()
    return abs(right - first) == 2, below < first, right < first


class _OpenImage:
    """An open image, with the size to shrink it to and the turn that its camera calls for."""

    def __init__(self, image: Image.Image, stated: tuple[float, float] | None, max_size: int):
        check_size(image.size, MAX_PIXELS)
        self.image, self.is_16_bit = image, is_16_bit(image)
        orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
        swap, flip_rows, flip_columns = steps = _swap_and_flips(orientation)
        # Pillow applies a TIFF's orientation while it loads, and `stored` undoes that.
        applied = steps if image.format == "TIFF" else ()
        self.to_stored = list(itertools.compress(_TRANSPOSES, applied))[::-1]
        size = image.size[::-1] if self.to_stored and swap else image.size
        is_mirrored = swap ^ flip_rows ^ flip_columns
        turns = 0 if is_mirrored else swap + 2 * flip_columns  # anticlockwise quarter turns
        # Structure-from-motion tools read pixels as stored, so the tag counts only if it must.
        must_turn = stated is not None and not _is_rescaled(size, stated)
        if stated and must_turn and not (turns % 2 and _is_rescaled(size[::-1], stated)):
            raise ValueError(
                f"it is {size[0]}×{size[1]}, but its camera is for {stated[0]:g}×{stated[1]:g}; "
                "was it turned or cropped after the cameras were found?"
            )
        self.turns_now, self.turns_left = (turns, 0) if must_turn else (0, turns)
        self.orientation_left = 1 if must_turn else orientation
        self.full_size = (size[1], size[0]) if must_turn else size
        factor = min(1, max_size / max(size))
        self.small = max(1, round(size[0] * factor)), max(1, round(size[1] * factor))
        self.box = (image.draft(None, self.small) or (None, None))[1]

    def stored(self) -> Image.Image:
        """The image in its stored orientation."""
        return functools.reduce(
            lambda image, step: image.transpose(step), self.to_stored, self.image
        )

    def shrunk(self, image: Image.Image) -> np.ndarray:
        """The image downsampled, and rotated if its camera calls for that."""
        small = image.resize(self.small, Image.Resampling.LANCZOS, self.box)
        return np.ascontiguousarray(np.rot90(np.asarray(small), self.turns_now))


@contextlib.contextmanager
def _opened(path: Path, stated: tuple[float, float] | None, max_size: int) -> Iterator[_OpenImage]:
    """Open an image, and report any failure to decode it as a ValueError."""
    try:
        # From a stream: Pillow maps an uncompressed file, and then mixes up a turned TIFF's sides.
        with path.open("rb") as stream, Image.open(stream, formats=formats_for(path)) as image:
            yield _OpenImage(image, stated, max_size)
    except Image.UnidentifiedImageError as error:
        raise ValueError(f"cannot use {path}: it is not an image in a known format") from error
    except Exception as error:  # each codec has errors of its own for a damaged file
        raise ValueError(f"cannot use {path}: {error}") from error


def _rgb(source: _OpenImage) -> Image.Image:
    """8-bit RGB or RGBA, with no regard to a profile or to the bits in use."""
    image = source.stored()
    if source.is_16_bit and image.mode.startswith("I"):
        image = image.convert("I").point(lambda value: value / 257)
    elif image.mode in ("I", "F"):
        raise ValueError("it has 32-bit values; save it with 8 or 16 bits")
    return image.convert("RGBA" if image.has_transparency_data else "RGB")


def _converted(samples: np.ndarray, channels: int, profile: bytes | None) -> Image.Image:
    """8-bit RGB or RGBA, from `channels` of color and any alpha after them."""

    def as_bytes(values: np.ndarray) -> np.ndarray:
        return values if values.dtype == np.uint8 else np.rint(values / 257).astype(np.uint8)

    colors, alpha = samples[..., :channels], as_bytes(samples[..., channels:])
    if profile:
        rgb = apply_profile(colors, profile, np.uint8)
        rgb = rgb.repeat(3 // rgb.shape[2], axis=2)
    else:
        plain = Image.frombytes(_MODES[channels], colors.shape[1::-1], as_bytes(colors).tobytes())
        rgb = np.asarray(plain.convert("RGB"))
    return Image.fromarray(np.dstack([rgb, alpha]))


def load_image(
    path: Path, stated: tuple[float, float] | None, max_size: int, depth: BitDepth | None = None
) -> LoadedImage:
    """An image in sRGB with straight alpha, shrunk while decoding.

    `stated` is the width and height of the camera, if known. `depth` is for a 16-bit file that
    uses fewer bits.
    """
    with _opened(path, stated, max_size) as source:
        image, found = source.image, None
        profile = image.info.get("icc_profile") or b""
        channels = 4 if image.mode == "CMYK" else 1 if Image.getmodebase(image.mode) == "L" else 3
        if not (profile and changes_colors(profile, channels)):
            profile = None
        if needs_own_decoder(image) or (source.is_16_bit and (depth or profile)):
            samples = read_samples(image, path)
            channels = 1 if samples.shape[2] < 3 else max(channels, 3)
            whole = BitDepth() if source.is_16_bit else BitDepth(8, 8)
            shown = _converted(to_full_scale(samples, image, depth or whole), channels, profile)
            if source.is_16_bit and not depth:
                found = peaks_of(_converted((samples >> 8).astype(np.uint8), channels, None))
        elif profile:
            mode = _MODES[channels] + "A" * image.has_transparency_data
            shown = _converted(
                np.atleast_3d(np.array(source.stored().convert(mode))), channels, profile
            )
        else:
            shown = _rgb(source)
            found = peaks_of(shown) if source.is_16_bit else None
        is_converted = bool(profile or (source.is_16_bit and depth))
        return LoadedImage(
            source.shrunk(shown),
            source.full_size,
            source.turns_left,
            found,
            is_converted,
            source.orientation_left,
        )


def read_lens(path: Path) -> Lens:
    """The lens in a photograph's EXIF."""
    with _opened(path, None, 1) as source:
        exif, tags = source.image.getexif(), ExifTags.Base
        values = {**exif, **exif.get_ifd(ExifTags.IFD.Exif)}
    focal = values.get(tags.FocalLengthIn35mmFilm)
    keys = tags.Make, tags.Model, tags.LensModel, tags.FocalLength, tags.DigitalZoomRatio
    on_film = focal if isinstance(focal, int) and 8 <= focal <= 2000 else 0
    return Lens(str([values.get(key) for key in keys]), on_film)


def _mask_samples(source: _OpenImage, path: Path) -> tuple[np.ndarray, np.ndarray | None]:
    """A mask's values as stored; and its alpha, if any pixel is transparent."""
    if source.is_16_bit:
        samples = read_samples(source.image, path)
    else:
        image = source.stored()
        if image.mode not in ("L", "I", "F") or image.has_transparency_data:
            image = image.convert("RGBA" if image.has_transparency_data else "RGB")
        samples = np.atleast_3d(np.asarray(image))
    has_alpha = samples.shape[2] in (2, 4)
    values = samples[..., : samples.shape[2] - has_alpha].max(axis=2)
    return values, samples[..., -1] if has_alpha and not samples[..., -1].all() else None


def read_mask(path: Path, loaded: LoadedImage, max_size: int) -> np.ndarray:
    """For each pixel of `loaded`, whether the mask is neither zero nor transparent there."""
    with _opened(path, loaded.full_size, max_size) as source:
        values, alpha = _mask_samples(source, path)
        # JPEG leaves ripples beside every edge.
        is_set = values > values.max() // 2 if source.image.format == "JPEG" else values != 0
        if alpha is not None:
            is_set = (alpha != 0) & is_set if is_set.any() else alpha != 0
        gray = Image.fromarray(source.shrunk(Image.fromarray(is_set * np.uint8(255))))
    return np.asarray(gray.resize((loaded.pixels.shape[1], loaded.pixels.shape[0]))) > 127


def read_object_mask(path: Path, size: tuple[int, int], orientation: int) -> np.ndarray:
    """The share of each pixel that the object covers, from 0 to 255, in a picture of this size.

    The mask lies as a viewer shows the picture, whose EXIF `orientation` is undone here. One whose
    shape fits only the stored pixels is taken as it is.
    """
    with _opened(path, None, max(size)) as source:
        values, alpha = _mask_samples(source, path)
        values = values if alpha is None else alpha
        is_object = (values > values.max() / 2)[..., None] * np.uint8(255)
        shown = upright(Picture(is_object), source.orientation_left)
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
