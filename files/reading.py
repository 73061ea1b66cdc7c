"""Reads an image file as a viewer shows it."""

import struct
from os import PathLike
from pathlib import Path
from typing import Any, get_args

import imagecodecs
import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from smalti.files.picture import MAX_PIXELS, Pages, Picture, check_size, masked, upright
from smalti.files.tiff import read_tiff

TIFF_SUFFIXES = frozenset({".tif", ".tiff", ".btf"})
_HEIF_SUFFIXES = frozenset({".heic", ".heif", ".hif"})
IMAGE_SUFFIXES = (
    TIFF_SUFFIXES
    | _HEIF_SUFFIXES
    | {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".avif", ".bmp", ".gif", ".jp2", ".tga"}
    | {".pbm", ".pgm", ".ppm", ".pnm"}
)
# Named, so that no file reaches a decoder that runs another program, as PostScript's does.
_PILLOW_FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "BMP", "GIF", "JPEG2000", "PPM", "TIFF", "TGA")
# Pillow would cut these formats' 16-bit colour to 8 bits.
_DEEP_DECODERS: dict[str | None, Any] = {
    "PNG": imagecodecs.png_decode,
    "JPEG2000": imagecodecs.jpeg2k_decode,
}
_PLAIN_MODES = ("L", "LA", "RGB", "RGBA", "I", "I;16", "I;16B", "F")


def _formats_for(path: Path) -> tuple[str, ...]:
    if path.suffix.lower() not in _HEIF_SUFFIXES:
        return _PILLOW_FORMATS
    try:
        import pillow_heif
    except ImportError:
        raise ValueError(
            "HEIC needs the heif extra: run pip install '.[heif]' in smalti's folder"
        ) from None
    pillow_heif.register_heif_opener()
    return ("HEIF", *_PILLOW_FORMATS)


def _read_photograph(path: Path, max_pixels: int, pages: Pages | None) -> Picture:
    with Image.open(path, formats=_formats_for(path)) as image:
        check_size(image.size, max_pixels)
        if image.format == "TIFF":
            return read_tiff(path, max_pixels, pages)
        if image.format in _DEEP_DECODERS:
            pixels = _DEEP_DECODERS[image.format](path.read_bytes())
        elif image.mode in _PLAIN_MODES and "transparency" not in image.info:
            pixels = np.asarray(image)
        else:
            pixels = np.asarray(image.convert("RGBA" if image.has_transparency_data else "RGB"))
        try:
            orientation = image.getexif().get(ExifTags.Base.Orientation)
        except (SyntaxError, ValueError, struct.error):  # viewers ignore damaged EXIF too
            orientation = None
    picture = Picture(np.atleast_3d(pixels))
    if picture.pixels.shape[2] in (2, 4):
        picture = masked(Picture(pixels[..., :-1]), pixels[..., -1] != 0)
    return upright(picture, orientation)


def read_image(
    path: str | PathLike[str], *, max_pixels: int = MAX_PIXELS, pages: Pages | None = None
) -> Picture:
    """Read a picture or a TIFF stack: upright, in its own bit depth, with transparency as a mask.

    A TIFF's tags say what its pages are. `pages` overrides them: the "slices" of a volume, the
    "bands" of a picture, or the "rows" of a picture with its bands last.

    Raises `OSError` if the file cannot be opened, and `ValueError` if it cannot be decoded or its
    header gives more than `max_pixels` pixels. `PIL.Image.MAX_IMAGE_PIXELS` limits other formats
    than TIFF as well.
    """
    if pages not in (None, *get_args(Pages)):
        raise ValueError(f"pages must be one of {get_args(Pages)}, not {pages!r}")
    path = Path(path)
    path.open("rb").close()
    try:
        reader = read_tiff if path.suffix.lower() in TIFF_SUFFIXES else _read_photograph
        return reader(path, max_pixels, pages)
    except UnidentifiedImageError as error:
        raise ValueError(f"cannot read {path}: it is not an image in a known format") from error
    except Exception as error:  # each codec has errors of its own for a damaged file
        raise ValueError(f"cannot read {path}: {error}") from error
