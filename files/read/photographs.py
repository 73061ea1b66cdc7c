"""Opens the formats of cameras and the web: JPEG, PNG, WebP and the like."""

import contextlib
import re
import struct
from functools import partial
from pathlib import Path
from typing import BinaryIO, cast

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError
from PIL import ImageFile as PillowFile

from ...core.optional import import_optional
from ..picture import Picture
from .display import LAST_OF_TWO_OR_FOUR, Decoded, Display
from .image_file import Box, ImageFile, empty_pixels

HEIF_SUFFIXES = frozenset({".heic", ".heif", ".hif"})
# Named, so that no file reaches a decoder that runs another program, as PostScript's does.
_PILLOW_FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "BMP", "GIF", "JPEG2000", "PPM", "TIFF", "TGA")
# Pillow would cut these formats' 16-bit color to 8 bits.
_16_BIT_DECODERS = {"PNG": "png_decode", "JPEG2000": "jpeg2k_decode"}
_PLAIN_MODES = ("L", "LA", "RGB", "RGBA", "I", "I;16", "I;16B", "F")
_JPEG_SPACES = {"L": "GRAY", "RGB": "RGB", "CMYK": "CMYK"}
# Those of libjpeg's warnings that mean lost pixels. Many cameras' files draw the others.
_JPEG_DAMAGE = re.compile("premature end|bad \\w+ code|instead of RST|progression", re.IGNORECASE)
_JP2_HEADER_BYTES = 1 << 16
_JP2_SIGNATURE = b"\0\0\0\x0cjP  "
_JP2_GEO_BOXES = (b"uuid\xb1\x4b\xf8\xbd", b"uuid\x96\xa9\xf1\xf1", b"asoc")  # GeoJP2, MSIG, GML
_PNG_ORIENTATION_MARKS = (b"eXIf", b"exif", b"XML:com.adobe.xmp")  # a chunk, and keys of text


def formats_for(path: Path) -> tuple[str, ...]:
    """The Pillow formats that a file of this name may be decoded as."""
    if path.suffix.lower() not in HEIF_SUFFIXES:
        return _PILLOW_FORMATS
    try:
        pillow_heif = import_optional("pillow_heif", "heif", "HEIC")
    except ModuleNotFoundError as error:  # only this file fails, as one in an unknown format does
        raise ValueError(str(error)) from None
    pillow_heif.register_heif_opener()
    return ("HEIF", *_PILLOW_FORMATS)


def open_header(stream: BinaryIO, formats: tuple[str, ...]) -> Image.Image:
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
    raise UnidentifiedImageError("it is not an image in a known format")


def _decode_jpeg(content: bytes, mode: str) -> np.ndarray | None:
    """A JPEG's pixels, or None if the file is unusual and left to Pillow.

    Unlike Pillow, this decoder reports missing data.
    """
    import simplejpeg

    try:
        return simplejpeg.decode_jpeg(content, _JPEG_SPACES[mode], strict=True)
    except ValueError as error:
        if _JPEG_DAMAGE.search(str(error)):
            raise ValueError(f"it is damaged or truncated: {error}") from error
        return None


def _decode_16_bit_ppm(image: Image.Image, stream: BinaryIO) -> np.ndarray | None:
    """The samples of a color PPM of more than 8 bits, which Pillow would cut to 8."""
    codec, _, offset, arguments = cast(PillowFile.ImageFile, image).tile[0]
    if image.mode != "RGB" or not isinstance(arguments, tuple) or arguments[-1] < 256:
        return None
    stream.seek(offset)
    count = image.height * image.width * 3
    if codec == "ppm_plain":
        samples = np.fromstring(stream.read(), np.uint16, sep=" ")[:count]
    else:
        samples = np.frombuffer(stream.read(2 * count), ">u2").astype(np.uint16)
    if samples.size < count:
        raise ValueError("it is cut short")
    return samples.reshape(image.height, image.width, 3)


def _decode(image: Image.Image, stream: BinaryIO) -> np.ndarray:
    """The pixels as gray, RGB or CMYK, or as one of the first two with alpha."""
    import imagecodecs  # on use: work on arrays must not need it

    stream.seek(0)
    if image.format in _16_BIT_DECODERS:
        return getattr(imagecodecs, _16_BIT_DECODERS[image.format])(stream.read())
    if image.format in ("JPEG", "MPO"):
        pixels = _decode_jpeg(stream.read(), image.mode)
        return np.asarray(image) if pixels is None or image.mode == "CMYK" else pixels
    if image.format == "PPM" and (pixels := _decode_16_bit_ppm(image, stream)) is not None:
        return pixels
    if image.format == "TGA" and image.mode == "RGBA" and not stream.read(18)[17] & 0x0F:
        return np.asarray(image.convert("RGB"))  # the header counts no alpha bits
    if image.mode in _PLAIN_MODES and "transparency" not in image.info:
        return np.asarray(image)
    return np.asarray(image.convert("RGBA" if image.has_transparency_data else "RGB"))


def is_jp2_raster(stream: BinaryIO) -> bool:
    """Whether it is a JPEG 2000 file with georeferencing, or with more bands than Pillow opens."""
    stream.seek(0)
    if stream.read(8) != _JP2_SIGNATURE:
        return False
    place = 0
    while stream.seek(place) == place and len(box := stream.read(26)) == 26:
        length, long_length = struct.unpack_from(">I4xQ", box)
        bands = int.from_bytes(box[24:]) if box[4:8] == b"jp2h" else 0
        if box[4:].startswith(_JP2_GEO_BOXES) or bands > 4:
            return True
        if (length := long_length if length == 1 else length) < 8:  # it runs to the end
            break
        place += length
    return False


def _exif(image: Image.Image, stream: BinaryIO) -> Image.Exif:
    """The image's EXIF tags.

    Pillow would decode a PNG once more, to look for tags after its pixels. Few have any.
    """
    if image.format == "PNG":
        stream.seek(0)
        tail = (content := stream.read())[content.rfind(b"IDAT") :]
        if not any(mark in tail for mark in _PNG_ORIENTATION_MARKS):
            return Image.Image.getexif(image)
    return image.getexif()


def _orientation(image: Image.Image, stream: BinaryIO) -> int:
    try:
        return _exif(image, stream).get(ExifTags.Base.Orientation, 1)
    except (SyntaxError, ValueError, struct.error):  # viewers ignore damaged EXIF too
        return 1


def _decode_reduced(image: Image.Image, size: tuple[int, int]) -> tuple[np.ndarray, Box] | None:
    """A JPEG at a half, a quarter or an eighth of its size, and the box that holds the image."""
    whole = image.size
    found = image.draft(None, size)
    if found is None or image.size == whole:
        return None
    return np.atleast_3d(np.asarray(image)), found[1]


def open_photograph(image: Image.Image, stream: BinaryIO) -> ImageFile:
    """The file in `stream`, whose header Pillow has read. It can only be decoded whole."""
    channels = len(image.getbands()) if image.mode in _PLAIN_MODES else 4
    dtype = np.uint16 if image.format in (*_16_BIT_DECODERS, "PPM") else np.uint8
    display = Display(
        alpha=LAST_OF_TWO_OR_FOUR,
        alpha_evidence="certain",
        is_cmyk=image.mode == "CMYK" and image.format in ("JPEG", "MPO", "JPEG2000"),
        profile=image.info.get("icc_profile"),
    )
    if image.format == "JPEG2000":  # a box of channel definitions declares alpha
        stream.seek(0)
        is_declared = b"cdef" in stream.read(_JP2_HEADER_BYTES)
        display = display._replace(alpha_evidence="expected" if is_declared else "doubtful")

    def decode_indices() -> Decoded:
        return Decoded(np.atleast_3d(np.asarray(image)))

    return ImageFile(
        format=str(image.format),
        header=Picture(empty_pixels(2, channels, np.dtype(dtype))),
        shape=(image.height, image.width),
        display=display,
        decode=lambda: Decoded(np.atleast_3d(_decode(image, stream))),
        decode_reduced=partial(_decode_reduced, image),
        decode_indices=decode_indices if len(image.getbands()) == 1 else None,
        orientation=_orientation(image, stream),
    )
