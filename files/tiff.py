"""Reads TIFF files, whose tags say what their axes and values mean."""

import math
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC

from smalti.files.picture import Admit, Extent, Pages, Picture, check_size, masked, upright

# Pixel scale, tie points, transformation, the three GeoKey tables, and RPC coefficients.
_GEOTAGS = (33550, 33922, 34264, 34735, 34736, 34737, 50844)
_NODATA = 42113
_ALPHAS = (EXTRASAMPLE.ASSOCALPHA, EXTRASAMPLE.UNASSALPHA)
_CHANNEL_AXES = "CS"
_FEW_BANDS = 32


def _check_whole(file: Any) -> None:
    """tifffile only logs that a file is cut short, and reads what there is."""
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


def _axes_of(series: Any, count: int, pages: Pages | None) -> str:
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


def _read_stack(
    file: Any, max_pixels: int, pages: Pages | None, admit: Admit
) -> tuple[np.ndarray, Any] | None:
    """The main image as ([depth,] height, width, channels), and the page that has its tags."""
    parts = [s for s in file.series if not (s.keyframe.is_reduced or s.keyframe.is_mask)]
    first = (parts := parts or file.series[:1])[0]
    if any((s.shape, s.axes, s.dtype) != (first.shape, first.axes, first.dtype) for s in parts):
        raise ValueError("it holds images of different sizes or types; save each in its own file")
    # Pages that were saved one at a time form separate series, but are one stack.
    axes, shape = _axes_of(first, len(parts), pages), (len(parts), *first.shape)
    spatial = [
        at
        for at, axis in enumerate(axes)
        if axis in "YX" or (axis not in _CHANNEL_AXES and shape[at] > 1)
    ]
    if len(spatial) > 3:
        raise ValueError(
            f"it holds several volumes, as {len(parts)} × {first.axes}; save each in its own file"
        )
    sizes = tuple(shape[at] for at in spatial)
    check_size(sizes, max_pixels)
    count = math.prod(sizes)
    if not admit(Extent(count, math.prod(shape) // max(count, 1), first.dtype.itemsize)):
        return None
    array = np.stack([s.asarray() for s in parts]) if len(parts) > 1 else first.asarray()
    array = np.moveaxis(array.reshape(shape), spatial, range(len(spatial)))
    return array.reshape(*sizes, -1), first.keyframe


def _as_shown(pixels: np.ndarray, page: Any) -> np.ndarray:
    """Undo palettes, inks and inverted greys."""
    if page.photometric == PHOTOMETRIC.PALETTE:
        return page.colormap.T.take(pixels[..., 0], axis=0)
    if page.photometric == PHOTOMETRIC.MINISWHITE:
        return -pixels if pixels.dtype.kind == "f" else ~pixels
    if page.photometric == PHOTOMETRIC.SEPARATED and pixels.shape[-1] == 4:
        paper = ~pixels
        black = paper[..., 3:] / np.float32(np.iinfo(pixels.dtype).max)
        return (paper[..., :3] * black).round().astype(pixels.dtype)
    is_decoded = page.compression in (COMPRESSION.JPEG, COMPRESSION.OJPEG)
    if page.photometric in (PHOTOMETRIC.CIELAB, PHOTOMETRIC.YCBCR) and not is_decoded:
        raise ValueError(f"its colours are {page.photometric.name}; save it as RGB")
    return pixels


def _has_data(pixels: np.ndarray, nodata_tag: str | None) -> np.ndarray:
    has_data = np.ones(pixels.shape[:-1], bool)
    if pixels.dtype.kind == "f":
        has_data &= ~np.isnan(pixels).any(axis=-1)
    if nodata_tag and nodata_tag != "None":
        nodata = float(nodata_tag.replace(",", "."))
        matches = pixels == np.float64(nodata)
        if pixels.dtype.kind == "f" and np.isfinite(nodata):
            # The tag is decimal text, often the lowest float rounded to six digits.
            matches = abs(pixels - np.float64(nodata)) <= abs(nodata) * (
                1e-5 if abs(nodata) > 1e30 else 1e-7
            )
        # Zero, and any 8-bit value, also occurs in single bands of real pixels.
        is_ordinary = nodata == 0 or pixels.itemsize == 1
        has_data &= ~(matches.all(axis=-1) if is_ordinary else matches.any(axis=-1))
    return has_data


def read_tiff(path: Path, max_pixels: int, pages: Pages | None, admit: Admit) -> Picture | None:
    with tifffile.TiffFile(path) as file:
        _check_whole(file)
        if (stack := _read_stack(file, max_pixels, pages, admit)) is None:
            return None
        pixels, page = stack
        inside = np.ones(pixels.shape[:-1], bool)
        for series in file.series[1:]:
            if series.keyframe.is_mask and series.shape == inside.shape:
                inside &= series.asarray() != 0
        extras = enumerate(page.extrasamples, pixels.shape[-1] - len(page.extrasamples))
        if alphas := [channel for channel, meaning in extras if meaning in _ALPHAS]:
            inside &= pixels[..., alphas[0]] != 0
            pixels = np.delete(pixels, alphas[0], axis=-1)
        inside &= _has_data(pixels, page.tags.valueof(_NODATA))
        tags = [page.tags[code] for code in _GEOTAGS if code in page.tags]
        geotags = tuple((tag.code, tag.dtype, tag.count, tag.value, True) for tag in tags)
        picture = Picture(_as_shown(pixels, page), geotags=geotags)
        return upright(masked(picture, inside), page.tags.valueof("Orientation"))
