"""Reads TIFF files, whose tags say what their axes and values mean."""

import logging
import math
import re
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tifffile
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, TiffFile, TiffPage, TiffPageSeries

from .alpha import is_alpha, split_alpha
from .microscopy import read_channel_names, read_voxel_size
from .ome import open_tiff
from .picture import (
    Admit,
    Extent,
    Pages,
    Picture,
    check_size,
    mask_nan,
    masked,
    upright,
    with_band_names,
    with_channels_last,
)
from .profiles import cmyk_to_rgb, to_srgb
from .sidecars import find_sidecars
from .slides import slide_pixel_size
from .tiff_windows import TiffPlanes, find_planes, lacks_tiles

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
        if not has_more and max(end, promised * is_raw) <= handle.size:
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


def _as_shown(picture: Picture, page: TiffPage, photometric: int) -> Picture:
    """Separate alpha, and undo palettes, inks and inverted greys."""
    if (channel := _tagged_alpha(page, channels := picture.pixels.shape[-1])) is not None:
        associated = page.extrasamples[channel - channels] == EXTRASAMPLE.ASSOCALPHA
        if associated or is_alpha(picture.pixels[..., channel], expected=True):
            picture = split_alpha(picture, channel, associated=associated)
    pixels = picture.pixels
    if photometric == PHOTOMETRIC.PALETTE and page.colormap is not None:
        return replace(picture, pixels=page.colormap.T.take(pixels[..., 0], axis=0))
    if photometric == PHOTOMETRIC.MINISWHITE:
        return replace(picture, pixels=-pixels if pixels.dtype.kind == "f" else ~pixels)
    is_decoded = page.compression in (COMPRESSION.JPEG, COMPRESSION.OJPEG)
    if page.photometric in (PHOTOMETRIC.CIELAB, PHOTOMETRIC.YCBCR) and not is_decoded:
        raise ValueError(f"its colours are {PHOTOMETRIC(page.photometric).name}; save it as RGB")
    return picture


def _in_srgb(picture: Picture, page: TiffPage) -> Picture:
    """The picture in sRGB, if the page has an ICC profile or is CMYK."""
    is_cmyk = page.photometric == PHOTOMETRIC.SEPARATED
    if is_cmyk or (picture.pixels.shape[-1] < 4 and not picture.geotags):
        picture = to_srgb(picture, page.tags.valueof("InterColorProfile"))
    return cmyk_to_rgb(picture) if is_cmyk and picture.pixels.shape[-1] == 4 else picture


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
        spacing, unit = read_voxel_size(file, main, len(self.kept) - self.is_time_series)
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


class TiffFacts(NamedTuple):
    """What it takes to read a TIFF a window at a time."""

    header: Picture  # with no pixels
    shape: tuple[int, ...]
    planes: TiffPlanes | None  # unless `read_tiff` uses GDAL, or tifffile must read it whole
    siblings: tuple[str, ...]
    profile: bytes | None
    alpha: int | None  # the channel that is tagged so
    suits_gdal: bool  # GDAL's decoder gives the same values


def describe_tiff(path: Path, pages: Pages | None) -> TiffFacts | None:
    """None unless the main image is shown as it is stored."""
    file, siblings = open_tiff(path)
    with file:
        _check_not_truncated(file)
        image = _MainImage.of(file, pages)
        page = image.parts[0].keyframe
        is_jpeg = page.compression == COMPRESSION.JPEG
        is_ycbcr = page.photometric == PHOTOMETRIC.YCBCR and is_jpeg
        if not (is_ycbcr or image.photometric in (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.RGB)):
            return None
        if EXTRASAMPLE.ASSOCALPHA in page.extrasamples or page.tags.valueof("Orientation", 1) != 1:
            return None
        needs_gdal = _needs_gdal(file, page, path)
        decodes_alike = needs_gdal or not (is_jpeg or lacks_tiles(image.parts))
        empty = np.empty((*[0] * len(image.kept), image.channels), page.dtype)
        return TiffFacts(
            image.described(Picture(empty)),
            image.sizes,
            None if needs_gdal else find_planes(image.parts, image.shape, image.kept),
            siblings,
            page.tags.valueof("InterColorProfile"),
            _tagged_alpha(page, image.channels),
            image.suits_gdal and pages != "rows" and decodes_alike,
        )


def read_tiff(path: Path, max_pixels: int, pages: Pages | None, admit: Admit) -> Picture | None:
    """The main image; None if `admit` turns it down."""
    file, siblings = open_tiff(path)
    with file:
        _check_not_truncated(file)
        image = _MainImage.of(file, pages)
        parts, sizes, kept = image.parts, image.sizes, image.kept
        main, page = parts[0], parts[0].keyframe
        needs_gdal = _needs_gdal(file, page, path)
        if needs_gdal and image.suits_gdal and page.photometric != PHOTOMETRIC.SEPARATED:
            from .rasters import read_raster

            associated = EXTRASAMPLE.ASSOCALPHA in page.extrasamples
            if (picture := read_raster(path, "GTiff", max_pixels, admit, associated)) is None:
                return None
        else:
            check_size(sizes, max_pixels, image.channels)
            if not admit(Extent(math.prod(sizes), image.channels, main.dtype.itemsize, siblings)):
                return None
            array = np.stack([s.asarray() for s in parts]) if len(parts) > 1 else main.asarray()
            picture = Picture(with_channels_last(array.reshape(image.shape), kept))
            if needs_gdal:
                from .rasters import annotate_stack

                picture = annotate_stack(picture, path, page.index)
            elif lacks_tiles(parts) and (planes := find_planes(parts, image.shape, kept)):
                picture = masked(picture, planes.read_mask(tuple(slice(0, n) for n in sizes)))
            for series in file.series:
                if series.keyframe.is_mask and series.shape == sizes:
                    picture = masked(picture, series.asarray() != 0)
            picture = _as_shown(picture, page, image.photometric)
        picture = image.described(mask_nan(_in_srgb(picture, page)))
        # A GIS ignores the tag, and the labels must lie on the input there.
        return upright(picture, None if picture.geotags else page.tags.valueof("Orientation"))
