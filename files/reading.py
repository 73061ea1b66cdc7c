"""Reads an image file as a viewer shows it."""

import contextlib
import struct
from os import PathLike
from pathlib import Path
from typing import BinaryIO, cast, get_args

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from smalti.files.picture import (
    MAX_PIXELS,
    Admit,
    Extent,
    Pages,
    Picture,
    check_size,
    masked,
    upright,
)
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
_DEEP_DECODERS = {"PNG": "png_decode", "JPEG2000": "jpeg2k_decode"}
_PLAIN_MODES = ("L", "LA", "RGB", "RGBA", "I", "I;16", "I;16B", "F")
_JPEG_SPACES = {"L": "GRAY", "RGB": "RGB"}
_JPEG_END = b"\xff\xd9"
_PNG_ORIENTATION_MARKS = (b"eXIf", b"exif", b"XML:com.adobe.xmp")  # a chunk, and keys of text


def formats_for(path: Path) -> tuple[str, ...]:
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


def _open_header(stream: BinaryIO, formats: tuple[str, ...]) -> Image.Image:
    """`Image.open`, less its pixel limit: that is the whole process's, and `max_pixels` is ours."""
    prefix = stream.read(16)
    Image.preinit()
    for name in formats:
        if name not in Image.OPEN:
            Image.init()
        factory, accepts = Image.OPEN.get(name, (None, None))
        if factory and (accepts is None or accepts(prefix) is True):
            stream.seek(0)
            with contextlib.suppress(SyntaxError, IndexError, TypeError, struct.error):
                return factory(stream, "")
    raise UnidentifiedImageError


def _decode(image: Image.Image, stream: BinaryIO) -> np.ndarray:
    import imagecodecs  # on use: work on arrays must not need it

    if image.format in _DEEP_DECODERS:
        stream.seek(0)
        return getattr(imagecodecs, _DEEP_DECODERS[image.format])(stream.read())
    if image.format == "JPEG" and image.mode in _JPEG_SPACES:
        stream.seek(0)
        # This decoder makes no copies under the GIL, but would pad a file that is cut short.
        if (content := stream.read()).endswith(_JPEG_END):
            with contextlib.suppress(imagecodecs.Jpeg8Error):
                return imagecodecs.jpeg8_decode(content, outcolorspace=_JPEG_SPACES[image.mode])
    if image.mode in _PLAIN_MODES and "transparency" not in image.info:
        return np.asarray(image)
    return np.asarray(image.convert("RGBA" if image.has_transparency_data else "RGB"))


def _exif(image: Image.Image, stream: BinaryIO) -> Image.Exif:
    """Pillow would decode a PNG once more, to look for notes after its pixels. Few have any."""
    if image.format == "PNG":
        stream.seek(0)
        tail = (content := stream.read())[content.rfind(b"IDAT") :]
        if not any(mark in tail for mark in _PNG_ORIENTATION_MARKS):
            return Image.Image.getexif(image)
    return image.getexif()


def _read_photograph(
    path: Path, stream: BinaryIO, max_pixels: int, pages: Pages | None, admit: Admit
) -> Picture | None:
    with _open_header(stream, formats_for(path)) as image:
        if image.format == "TIFF":
            return read_tiff(path, max_pixels, pages, admit)
        check_size(image.size, max_pixels)
        channels = len(image.getbands()) if image.mode in _PLAIN_MODES else 4
        itemsize = 2 if image.format in _DEEP_DECODERS else 1
        if not admit(Extent(image.width * image.height, channels, itemsize)):
            return None
        pixels = _decode(image, stream)
        try:
            orientation = _exif(image, stream).get(ExifTags.Base.Orientation)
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
    header gives more than `max_pixels` pixels. Pillow's own limit applies to WebP and GIF too.
    """
    check_pages(pages)
    with Path(path).open("rb") as stream:
        return cast(Picture, read_admitted(Path(path), stream, max_pixels, pages, lambda _: True))


def check_pages(pages: Pages | None) -> None:
    if pages not in (None, *get_args(Pages)):
        raise ValueError(f"pages must be one of {get_args(Pages)}, not {pages!r}")


def read_admitted(
    path: Path, stream: BinaryIO, max_pixels: int, pages: Pages | None, admit: Admit
) -> Picture | None:
    """`read_image` of an open file; None if `admit` turns its header down."""
    try:
        if path.suffix.lower() in TIFF_SUFFIXES:
            return read_tiff(path, max_pixels, pages, admit)
        return _read_photograph(path, stream, max_pixels, pages, admit)
    except UnidentifiedImageError as error:
        raise ValueError(f"cannot read {path}: it is not an image in a known format") from error
    except Exception as error:  # each codec has errors of its own for a damaged file
        raise ValueError(f"cannot read {path}: {error}") from error
