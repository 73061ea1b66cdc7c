"""Opens TIFF files, whose tags say what their axes and values mean."""

import contextlib
import logging
import math
import re
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tifffile
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, TiffFile, TiffPage, TiffPageSeries

from ...gdal.sidecars import find_sidecars
from ...picture import Pages, Picture, with_band_names, with_channels_last
from ..display import Decoded, Display
from ..image_file import MAX_BLOCK_PIXELS, Decoder, ImageFile, empty_pixels, whole_window
from .microscopy import read_channel_names, read_voxel_size
from .ome import open_tiff
from .planes import find_planes, lacks_tiles
from .slides import slide_pixel_size

# Pixel scale, tie points, transformation, GeoKeys, GDAL's metadata and nodata, and RPCs.
_GDAL_TAGS = (33550, 33922, 34264, 34735, 42112, 42113, 50844)
_ALPHAS = (EXTRASAMPLE.ASSOCALPHA, EXTRASAMPLE.UNASSALPHA)
# tifffile's codes. Wavelengths and lifetimes are channels, and pages with no meaning are slices.
_CHANNEL_AXES, _SLICE_AXES = "CSEH", "ZIQ"
_PLAIN_KINDS = ("generic", "shaped", "uniform")  # of series: no instrument's metadata
_ASSOCIATED_IMAGE = re.compile(r"\b(thumbnail|label|macro|overview|preview|map)\b", re.IGNORECASE)
_MIN_THUMBNAIL_REDUCTION = 4
_FEW_BANDS = 32

# GDAL reads that tag. tifffile would complain of the usual value for floats, their lowest.
logging.getLogger("tifffile").addFilter(lambda record: "GDAL_NODATA" not in record.getMessage())


def _check_not_truncated(file: Any) -> None:
    """Raise `ValueError` if the file is cut short, which tifffile only logs."""
    handle, last = file.filehandle, file.pages[-1] if len(file.pages) else None
    if last is not None:
        handle.seek(file.pages.next_page_offset)
        has_more = any(handle.read(file.tiff.offsetsize))
        end = max(map(sum, zip(last.dataoffsets, last.databytecounts, strict=False)), default=0)
        promised = (file.imagej_metadata or {}).get("images", 1) * file.pages.first.nbytes
        is_raw = file.pages.first.compression == COMPRESSION.NONE and file.is_imagej
        if not has_more and max(end, promised if is_raw else 0) <= handle.size:
            return
    raise ValueError("it is cut short")


def _axes_of(series: TiffPageSeries, count: int, pages: Pages | None) -> str:
    """The axes of `count` such series, stacked."""
    axes, shape = "I" + series.axes, (count, *series.shape)
    if pages is None:
        # tifffile saves a (height, width, bands) array as a page for each row, and notes no axes.
        if axes == "IQYX" and shape[3] <= _FEW_BANDS and shape[3] < min(shape[1:3]):
            raise ValueError(
                f"its shape is {series.shape}, with no axes named; say whether its pages are "
                "the rows of a multi-band picture or slices, with pages= (--pages)"
            )
        return axes
    if pages == "rows" and series.ndim == 3 and count == 1 and "S" not in axes:
        return "IYXC"
    meaning = "C" if pages == "bands" else "Z"
    return "".join(axis if axis in "YXS" else meaning for axis in axes)


def _is_associated(series: TiffPageSeries, main: TiffPageSeries) -> bool:
    """Whether it is a slide's label or overview, or a small copy of the main image."""
    page, whole = series.keyframe, main.keyframe
    if page.imagewidth * page.imagelength >= whole.imagewidth * whole.imagelength:
        return False
    reduction = whole.imagewidth / page.imagewidth
    is_similar = abs(whole.imagelength / reduction - page.imagelength) <= 2
    is_thumbnail = is_similar and len(series) == 1 and round(reduction) >= _MIN_THUMBNAIL_REDUCTION
    # Not every writer of pyramids marks the levels as reduced.
    is_level = is_similar and (page.is_subifd or (page.is_tiled and whole.is_tiled))
    return is_thumbnail or is_level or bool(_ASSOCIATED_IMAGE.search(series.name))


def _main_series(file: TiffFile) -> list[TiffPageSeries]:
    """The main image. Pages that were saved one at a time form several series, but one stack."""
    parts = [s for s in file.series if not (s.keyframe.is_reduced or s.keyframe.is_mask)]
    parts = parts or file.series[:1]
    main = max(parts, key=lambda s: s.keyframe.imagewidth * s.keyframe.imagelength)
    parts = [series for series in parts if not _is_associated(series, main)]
    if any((s.shape, s.axes, s.dtype) != (main.shape, main.axes, main.dtype) for s in parts):
        raise ValueError("it holds images of different sizes or types; save each in its own file")
    if len(parts) > 1 and main.kind not in _PLAIN_KINDS:
        raise ValueError(
            f"it holds {len(parts)} separate images, such as wells or positions; "
            "save each in its own file"
        )
    if main.kind == "ome" and (missing := sum(page is None for page in main)):
        raise ValueError(f"{missing} of the {len(main)} planes that its metadata lists are missing")
    return parts


def _raster_axes(axes: str, shape: tuple[int, ...]) -> list[int]:
    """The places of the axes that are not channels, in the order time, depth, rows, columns."""
    long = [
        at for at, axis in enumerate(axes) if axis not in "YX" + _CHANNEL_AXES and shape[at] > 1
    ]
    times = [at for at in long if axes[at] == "T"]
    slices = [at for at in long if axes[at] in _SLICE_AXES]
    if len(slices) > 1 or len(times) + len(slices) < len(long):
        names = " × ".join(f"{shape[at]} {tifffile.TIFF.AXES_NAMES[axes[at]]}" for at in long)
        raise ValueError(f"it holds separate images, as {names}; save each in its own file")
    return [*times, *sorted([*slices, axes.index("Y"), axes.index("X")])]


def _tagged_alpha(page: TiffPage, channels: int) -> int | None:
    extras = enumerate(page.extrasamples, channels - len(page.extrasamples))
    return next((channel for channel, meaning in extras if meaning in _ALPHAS), None)


def _is_from_microscope(series: TiffPageSeries) -> bool:
    file = series.keyframe.parent
    if series.kind not in _PLAIN_KINDS or file.is_ome or file.is_imagej:
        return True
    return bool(slide_pixel_size(file, series))


def _photometric(series: TiffPageSeries) -> int:
    """How the values are to be read. A microscope's palette or inversion is only for display."""
    given = series.keyframe.photometric
    is_display = given in (PHOTOMETRIC.PALETTE, PHOTOMETRIC.MINISWHITE)
    return PHOTOMETRIC.MINISBLACK if is_display and _is_from_microscope(series) else given


def _display_of(page: TiffPage, photometric: int, channels: int) -> Display:
    """The page's alpha, palette and inks."""
    is_decoded = page.compression in (COMPRESSION.JPEG, COMPRESSION.OJPEG)
    if page.photometric in (PHOTOMETRIC.CIELAB, PHOTOMETRIC.YCBCR) and not is_decoded:
        raise ValueError(f"its colors are {PHOTOMETRIC(page.photometric).name}; save it as RGB")
    colormap = page.colormap if photometric == PHOTOMETRIC.PALETTE else None
    return Display(
        alpha=_tagged_alpha(page, channels),
        palette=None if colormap is None else colormap.T,
        is_inverted=photometric == PHOTOMETRIC.MINISWHITE,
        is_cmyk=page.photometric == PHOTOMETRIC.SEPARATED,
    )


def _needs_gdal(file: TiffFile, page: TiffPage, path: Path) -> bool:
    """Whether the file has georeferencing, a mask, or a layout that only GDAL writes."""
    return bool(
        any(code in page.tags for code in _GDAL_TAGS)
        or any(series.keyframe.is_mask for series in file.series)
        or page.compression == COMPRESSION.LERC
        or (page.compression == COMPRESSION.JPEG and page.axes == "SYX")
        or find_sidecars(path)
    )


class _MainImage(NamedTuple):
    """A TIFF's main image, as series that are stacked along a first axis."""

    file: TiffFile
    parts: list[TiffPageSeries]
    shape: tuple[int, ...]
    kept: list[int]  # the axes that are not channels
    is_time_series: bool
    pages: Pages | None

    @classmethod
    def of(cls, file: TiffFile, pages: Pages | None) -> "_MainImage":
        parts = _main_series(file)
        axes, shape = _axes_of(parts[0], len(parts), pages), (len(parts), *parts[0].shape)
        kept = _raster_axes(axes, shape)
        return cls(file, parts, shape, kept, axes[kept[0]] == "T", pages)

    @property
    def sizes(self) -> tuple[int, ...]:
        return tuple(self.shape[at] for at in self.kept)

    @property
    def channels(self) -> int:
        return math.prod(self.shape) // max(math.prod(self.sizes), 1)

    @property
    def photometric(self) -> int:
        return _photometric(self.parts[0])

    @property
    def suits_gdal(self) -> bool:
        """Whether it is a picture, all on the page that GDAL reads, with no display table."""
        page = self.parts[0].keyframe
        if page.parent is not self.file or page.photometric != self.photometric:
            return False
        return math.prod(self.shape) == page.size and page.index == 0 and len(self.kept) == 2

    def described(self, picture: Picture) -> Picture:
        """The picture with what a microscope's metadata says of it."""
        file, main, names = self.file, self.parts[0], picture.band_names
        axes = len(self.kept) - 1 if self.is_time_series else len(self.kept)
        spacing, unit = read_voxel_size(file, main, axes)
        # With `pages`, the bands may be other planes than the channels that the metadata names.
        has_only_channels = main.kind != "ome" or set(main.axes) <= set("CSYX")
        if not names and (self.pages is None or (self.pages == "bands" and has_only_channels)):
            names = tuple(read_channel_names(file, main, picture.pixels.shape[-1]))
        return replace(
            with_band_names(picture, names),
            spacing=spacing,
            unit=unit,
            is_time_series=self.is_time_series,
            is_measurement=picture.is_measurement or _is_from_microscope(main),
        )


def _find_decoder(image: _MainImage, path: Path) -> Decoder | None:
    """tifffile's planes; or GDAL, which can take a long strip a row at a time."""
    page = image.parts[0].keyframe
    planes = find_planes(image.parts, image.shape, image.kept)
    if planes and math.prod(planes.block) <= MAX_BLOCK_PIXELS:
        return planes
    is_converted = page.compression == COMPRESSION.JPEG or page.dtype == bool
    is_converted |= page.photometric == PHOTOMETRIC.SEPARATED
    if is_converted or not image.suits_gdal or image.pages == "rows" or lacks_tiles(image.parts):
        return None
    from ..rasters import open_raster  # on use: it imports rasterio

    with contextlib.ExitStack() as stack, contextlib.suppress(OSError):  # a codec that GDAL lacks
        return open_raster(stack, path, "GTiff").find_decoder()
    return None


def _open_with_tifffile(image: _MainImage, path: Path, siblings: tuple[str, ...]) -> ImageFile:
    parts, page = image.parts, image.parts[0].keyframe
    if parts[0].dtype.kind == "c":
        raise ValueError("its values are complex numbers; take their amplitude first")
    planes = find_planes(parts, image.shape, image.kept) if lacks_tiles(parts) else None
    masks = [s for s in image.file.series if s.keyframe.is_mask and s.shape == image.sizes]

    def read_mask(band: int) -> np.ndarray:
        return masks[0].asarray() != 0 if planes is None else planes.read_mask(window)

    def decode() -> Decoded:
        array = np.stack([s.asarray() for s in parts]) if parts[1:] else parts[0].asarray()
        return Decoded(with_channels_last(array.reshape(image.shape), image.kept), read_mask)

    window = whole_window(image.sizes)
    display = _display_of(page, image.photometric, image.channels)
    return ImageFile(
        format="TIFF",
        header=Picture(empty_pixels(len(image.kept), image.channels, parts[0].dtype)),
        shape=image.sizes,
        display=display._replace(mask_bands=(0,)) if planes or masks else display,
        decode=decode,
        find_decoder=lambda: None if masks else _find_decoder(image, path),
        files=siblings,
    )


def open_tiff_image(stack: contextlib.ExitStack, path: Path, pages: Pages | None) -> ImageFile:
    """The file's main image. `stack` closes the file."""
    file, siblings = open_tiff(path)
    stack.enter_context(file)
    _check_not_truncated(file)
    main = _MainImage.of(file, pages)
    page = main.parts[0].keyframe
    if not _needs_gdal(file, page, path):
        image = _open_with_tifffile(main, path, siblings)
    else:
        from ..rasters import open_raster, place_stack  # on use: they import rasterio

        if main.suits_gdal and page.photometric != PHOTOMETRIC.SEPARATED:
            image = open_raster(stack, path, "GTiff")
        else:
            image = place_stack(_open_with_tifffile(main, path, siblings), path, page.index)

    # A GIS ignores the profile and the orientation, and the labels must lie on the input there.
    is_placed = bool(image.header.geotags)
    has_profile = not is_placed or image.display.is_cmyk
    display = image.display._replace(
        is_associated=EXTRASAMPLE.ASSOCALPHA in page.extrasamples,
        profile=page.tags.valueof("InterColorProfile") if has_profile else None,
    )
    return image._replace(
        header=main.described(image.header),
        display=display,
        orientation=1 if is_placed else int(page.tags.valueof("Orientation", 1)),
    )
