"""Reads an image file as a viewer shows it."""

import contextlib
import io
import os
import re
import struct
import warnings
from os import PathLike
from pathlib import Path
from typing import BinaryIO, cast, get_args

import numpy as np
from PIL import ExifTags, Image, ImageFile, UnidentifiedImageError
from tifffile import TiffFileError

from ..core.optional import import_optional
from .alpha import is_alpha, split_alpha
from .other_formats import explain_format, is_other_format
from .picture import (
    MAX_PIXELS,
    Admit,
    Extent,
    Pages,
    Picture,
    check_size,
    mask_nan,
    masked,
    upright,
)
from .profiles import changes_colors, cmyk_to_rgb, to_srgb
from .sidecars import find_sidecars
from .stores import is_store
from .tiff import read_tiff
from .virtual import VRT_SUFFIX
from .zarr_images import read_store

ALL_MASKED = "every pixel is transparent or holds no data"
TIFF_SUFFIXES = frozenset({".tif", ".tiff", ".btf", ".svs"})
_HEIF_SUFFIXES = frozenset({".heic", ".heif", ".hif"})
IMAGE_SUFFIXES = (
    TIFF_SUFFIXES
    | _HEIF_SUFFIXES
    | {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".avif", ".bmp", ".gif", ".jp2", ".tga"}
    | {".pbm", ".pgm", ".ppm", ".pnm", VRT_SUFFIX}
)
# Named, so that no file reaches a decoder that runs another program, as PostScript's does.
_PILLOW_FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "BMP", "GIF", "JPEG2000", "PPM", "TIFF", "TGA")
# Pillow would cut these formats' 16-bit colour to 8 bits.
_16_BIT_DECODERS = {"PNG": "png_decode", "JPEG2000": "jpeg2k_decode"}
_PLAIN_MODES = ("L", "LA", "RGB", "RGBA", "I", "I;16", "I;16B", "F")
_GDAL_DRIVERS = {"JPEG2000": "JP2OpenJPEG", "MPO": "JPEG", "PPM": "PNM"} | {
    name: name for name in ("JPEG", "PNG", "WEBP", "BMP", "GIF", "VRT")
}
_JPEG_SPACES = {"L": "GRAY", "RGB": "RGB", "CMYK": "CMYK"}
# Those of libjpeg's warnings that mean lost pixels. Many cameras' files draw the others.
_JPEG_DAMAGE = re.compile("premature end|bad \\w+ code|instead of RST|progression", re.IGNORECASE)
_JP2_HEADER_BYTES = 1 << 16
_JP2_SIGNATURE = b"\0\0\0\x0cjP  "
_JP2_GEO_BOXES = (b"uuid\xb1\x4b\xf8\xbd", b"uuid\x96\xa9\xf1\xf1", b"asoc")  # GeoJP2, MSIG, GML
_PNG_ORIENTATION_MARKS = (b"eXIf", b"exif", b"XML:com.adobe.xmp")  # a chunk, and keys of text


def is_image_file(path: str) -> bool:
    """Whether a file in a folder is an input. A refused format then fails by name."""
    return os.path.splitext(path)[1].lower() in IMAGE_SUFFIXES or is_other_format(path)


def formats_for(path: Path) -> tuple[str, ...]:
    """The Pillow formats that a file of this name may be decoded as."""
    if path.suffix.lower() not in _HEIF_SUFFIXES:
        return _PILLOW_FORMATS
    try:
        pillow_heif = import_optional("pillow_heif", "heif", "HEIC")
    except ModuleNotFoundError as error:  # only this file fails, as one in an unknown format does
        raise ValueError(str(error)) from None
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
    """The samples of a colour PPM of more than 8 bits, which Pillow would cut to 8."""
    codec, _, offset, arguments = cast(ImageFile.ImageFile, image).tile[0]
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
    """The pixels as grey, RGB or CMYK, or as one of the first two with alpha."""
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


def _as_shown(pixels: np.ndarray, image: Image.Image, stream: BinaryIO) -> Picture:
    """Separate alpha, and convert to sRGB."""
    picture, profile = Picture(pixels), image.info.get("icc_profile")
    if image.mode == "CMYK" and pixels.shape[2] == 4:
        return to_srgb(picture, profile) if changes_colors(profile, 4) else cmyk_to_rgb(picture)
    if pixels.shape[2] in (2, 4):
        stream.seek(0)
        # In JPEG 2000 a box of channel definitions declares alpha; any band may come last.
        if image.format == "JPEG2000" and not is_alpha(
            pixels[..., -1], expected=b"cdef" in stream.read(_JP2_HEADER_BYTES)
        ):
            return picture
        picture = split_alpha(picture)
    return to_srgb(picture, profile)


def _is_jp2_raster(stream: BinaryIO) -> bool:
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


def _read_raster(path: Path, kind: str, max_pixels: int, admit: Admit) -> Picture | None:
    from .rasters import read_raster  # on use: photographs must not wait for GDAL

    raster = read_raster(path, _GDAL_DRIVERS[kind], max_pixels, admit)
    return raster and upright(raster, None)


def _read_photograph(
    path: Path, stream: BinaryIO, max_pixels: int, pages: Pages | None, admit: Admit
) -> Picture | None:
    """Read a file that is not named as a TIFF; None if `admit` rejects its header."""
    if _is_jp2_raster(stream):
        return _read_raster(path, "JPEG2000", max_pixels, admit)
    stream.seek(0)
    with _open_header(stream, formats_for(path)) as image:
        if image.format == "TIFF":
            return read_tiff(path, max_pixels, pages, admit)
        check_size(image.size, max_pixels)
        raster = None
        if image.format in _GDAL_DRIVERS and find_sidecars(path):
            raster = _read_raster(path, image.format, max_pixels, admit)
            if raster is None or raster.geotags:
                return raster
        channels = len(image.getbands()) if image.mode in _PLAIN_MODES else 4
        itemsize = 2 if image.format in (*_16_BIT_DECODERS, "PPM") else 1
        if not admit(Extent(image.width * image.height, channels, itemsize)):
            return None
        picture = _as_shown(np.atleast_3d(_decode(image, stream)), image, stream)
        try:
            orientation = _exif(image, stream).get(ExifTags.Base.Orientation)
        except (SyntaxError, ValueError, struct.error):  # viewers ignore damaged EXIF too
            orientation = None
    if raster and raster.mask is not None:  # its sidecar holds a mask, but does not place it
        picture = masked(picture, raster.mask)
    return upright(picture, orientation)


def read_image(
    path: str | PathLike[str], *, max_pixels: int = MAX_PIXELS, pages: Pages | None = None
) -> Picture:
    """Read a picture, a TIFF stack or an OME-Zarr image: upright, and in its own bit depth.

    Transparency becomes a mask, and colours with an ICC profile become sRGB. A georeferenced raster
    is read as GDAL reads it, with its sidecar files. A file whose every pixel is masked draws a
    warning.

    A TIFF's tags say what its pages are. `pages` overrides them: the "slices" of a volume, the
    "bands" of a picture, or the "rows" of a picture with its bands last.

    Raises `OSError` if the file cannot be opened, and `ValueError` if it cannot be decoded or its
    header gives more than `max_pixels` pixels, where every four bands count as a pixel. Pillow's
    own limit applies to WebP and GIF too.

    Returns
    -------
    Picture
        The pixels with channels last, the mask, and the file's metadata.
    """
    check_pages(pages)
    with io.BytesIO() if is_store(os.fspath(path)) else Path(path).open("rb") as stream:
        picture = cast(
            Picture, read_admitted(Path(path), stream, max_pixels, pages, lambda _: True)
        )
    if picture.mask is not None and not picture.mask.any():
        warnings.warn(f"{path}: {ALL_MASKED}", stacklevel=2)
    return picture


def check_pages(pages: Pages | None) -> None:
    """Raise `ValueError` unless `pages` is None or one of `Pages`."""
    if pages not in (None, *get_args(Pages)):
        raise ValueError(f"pages must be one of {get_args(Pages)}, not {pages!r}")


def read_admitted(
    path: Path, stream: BinaryIO, max_pixels: int, pages: Pages | None, admit: Admit
) -> Picture | None:
    """`read_image` of an open file; None if `admit` turns its header down.

    A Zarr store is a folder, and its `stream` is not read.
    """
    try:
        if path.is_dir():
            return read_store(path, max_pixels, pages, admit)
        if path.suffix.lower() in TIFF_SUFFIXES:
            return read_tiff(path, max_pixels, pages, admit)
        if path.suffix.lower() == VRT_SUFFIX:
            raster = _read_raster(path, "VRT", max_pixels, admit)
            return raster and mask_nan(raster)
        return _read_photograph(path, stream, max_pixels, pages, admit)
    except (UnidentifiedImageError, TiffFileError) as error:
        reason = explain_format(os.fspath(path)) or error
        raise ValueError(f"cannot read {path}: {reason}") from error
    except Exception as error:  # each codec has errors of its own for a damaged file
        raise ValueError(f"cannot read {path}: {error}") from error
