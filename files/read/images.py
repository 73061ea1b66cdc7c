"""Opens an image file of any format, and reads it as a viewer shows it."""

import contextlib
import os
import warnings
from collections.abc import Iterator
from os import PathLike
from pathlib import Path
from typing import BinaryIO, get_args

from PIL import Image, UnidentifiedImageError
from tifffile import TiffFileError

from ..gdal.sidecars import find_sidecars
from ..gdal.virtual import VRT_SUFFIX
from ..picture import MAX_PIXELS, Pages, Picture, check_size
from ..stores import is_store
from .display import Decoded
from .image_file import ImageFile
from .other_formats import explain_format, is_other_format
from .photographs import HEIF_SUFFIXES, formats_for, is_jp2_raster, open_header, open_photograph
from .tiff.images import open_tiff_image
from .zarr.images import open_store

ALL_MASKED = "every pixel is transparent or holds no data"
_TIFF_SUFFIXES = frozenset({".tif", ".tiff", ".btf", ".svs"})
IMAGE_SUFFIXES = (
    _TIFF_SUFFIXES
    | HEIF_SUFFIXES
    | {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".avif", ".bmp", ".gif", ".jp2", ".tga"}
    | {".pbm", ".pgm", ".ppm", ".pnm", VRT_SUFFIX}
)
_GDAL_DRIVERS = {"JPEG2000": "JP2OpenJPEG", "MPO": "JPEG", "PPM": "PNM"} | {
    name: name for name in ("JPEG", "PNG", "WEBP", "BMP", "GIF", "VRT")
}


def is_image_file(path: str) -> bool:
    """Whether a file in a folder is an input. A refused format then fails by name."""
    return os.path.splitext(path)[1].lower() in IMAGE_SUFFIXES or is_other_format(path)


def check_pages(pages: Pages | None) -> None:
    """Raise `ValueError` unless `pages` is None or one of `Pages`."""
    if pages not in (None, *get_args(Pages)):
        raise ValueError(f"pages must be one of {get_args(Pages)}, not {pages!r}")


@contextlib.contextmanager
def reading(path: Path) -> Iterator[None]:
    """Raise any failure to decode as a `ValueError` that names the file."""
    try:
        yield
    except (UnidentifiedImageError, TiffFileError) as error:
        reason = explain_format(os.fspath(path)) or error
        raise ValueError(f"cannot read {path}: {reason}") from error
    except Image.DecompressionBombError as error:
        advice = "raise PIL.Image.MAX_IMAGE_PIXELS, or set it to None"
        raise ValueError(f"cannot read {path}: it is over Pillow's own limit; {advice}") from error
    except Exception as error:  # each codec has errors of its own for a damaged file
        raise ValueError(f"cannot read {path}: {error}") from error


def _open_with_gdal(stack: contextlib.ExitStack, path: Path, kind: str) -> ImageFile:
    from .rasters import open_raster  # on use: photographs must not wait for GDAL

    return open_raster(stack, path, _GDAL_DRIVERS[kind])


def _with_mask_of(raster: ImageFile, photograph: ImageFile) -> ImageFile:
    """The photograph, masked by a sidecar that does not place it."""

    def decode() -> Decoded:
        inside = raster.read().mask
        return Decoded(photograph.decode().pixels, None if inside is None else lambda _: inside)

    display = photograph.display._replace(mask_bands=(0,))
    return photograph._replace(decode=decode, display=display, files=raster.files)


def _open(
    stack: contextlib.ExitStack, path: Path, stream: BinaryIO | None, pages: Pages | None
) -> ImageFile:
    if stream is None:
        return open_store(path, pages)
    if path.suffix.lower() in _TIFF_SUFFIXES:
        return open_tiff_image(stack, path, pages)
    if path.suffix.lower() == VRT_SUFFIX:
        return _open_with_gdal(stack, path, "VRT")
    if is_jp2_raster(stream):
        return _open_with_gdal(stack, path, "JPEG2000")
    stream.seek(0)
    image = stack.enter_context(open_header(stream, formats_for(path)))
    if image.format == "TIFF":
        return open_tiff_image(stack, path, pages)
    if image.format not in _GDAL_DRIVERS or not find_sidecars(path):
        return open_photograph(image, stream)
    raster = _open_with_gdal(stack, path, image.format)
    if raster.header.geotags:
        return raster
    return _with_mask_of(raster, open_photograph(image, stream))


@contextlib.contextmanager
def open_image(
    path: Path, max_pixels: int, pages: Pages | None = None, stream: BinaryIO | None = None
) -> Iterator[ImageFile]:
    """A file or a Zarr store, with its header read and its size checked.

    `stream` is the file's content, if the caller has it open. Decode it inside `reading`.
    """
    with contextlib.ExitStack() as stack:
        if stream is None and not is_store(os.fspath(path)):
            stream = stack.enter_context(path.open("rb"))
        with reading(path):
            image = _open(stack, path, stream, pages)
            check_size(image.shape, max_pixels, image.extent.channels)
        yield image


def read_image(
    path: str | PathLike[str], *, max_pixels: int = MAX_PIXELS, pages: Pages | None = None
) -> Picture:
    """Read a picture, a TIFF stack or an OME-Zarr image: upright, and in its own bit depth.

    Transparency becomes a mask, and colors with an ICC profile become sRGB. A georeferenced raster
    is read as GDAL reads it, with its sidecar files. A file whose every pixel is masked draws a
    warning.

    Parameters
    ----------
    path : path
        An image file, or a Zarr store's folder.
    max_pixels : int
        The largest image to accept, where every four bands count as a pixel. Pillow's own limit
        applies to WebP and GIF too.
    pages : {"slices", "bands", "rows"}, optional
        What a TIFF's pages are, if its tags are wrong: the slices of a volume, the bands of a
        picture, or the rows of a picture with its bands last.

    Returns
    -------
    Picture
        The pixels with channels last, the mask, and the file's metadata.

    Raises
    ------
    OSError
        If the file cannot be opened.
    ValueError
        If the file cannot be decoded, or its header gives more than `max_pixels` pixels.

    See Also
    --------
    read_labels : Read a label image.

    Examples
    --------
    >>> import skimage.data, smalti
    >>> smalti.write_picture("coffee.png", skimage.data.coffee())
    >>> smalti.read_image("coffee.png").pixels.shape
    (400, 600, 3)
    """
    check_pages(pages)
    with open_image(Path(path), max_pixels, pages) as image, reading(Path(path)):
        picture = image.read()
    if picture.mask is not None and not picture.mask.any():
        warnings.warn(f"{path}: {ALL_MASKED}", stacklevel=2)
    return picture
