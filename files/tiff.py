"""Reads TIFF files, whose tags say what their axes and values mean."""

from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from tifffile import EXTRASAMPLE, PHOTOMETRIC

from smalti.files.picture import Picture, check_size, masked, upright

# Pixel scale, tie points, transformation, the three GeoKey tables, and RPC coefficients.
_GEOTAGS = (33550, 33922, 34264, 34735, 34736, 34737, 50844)
_NODATA = 42113
_ALPHAS = (EXTRASAMPLE.ASSOCALPHA, EXTRASAMPLE.UNASSALPHA)
_CHANNEL_AXES = "CS"


def _read_stack(file: Any, max_pixels: int) -> tuple[np.ndarray, Any]:
    """The main image as ([depth,] height, width, channels), and the page that has its tags."""
    if not file.series:
        raise ValueError("it holds no image; it may be cut short")
    first = file.series[0]
    parts = [first]
    parts += [s for s in file.series[1:] if not (s.keyframe.is_reduced or s.keyframe.is_mask)]
    if any((s.shape, s.axes, s.dtype) != (first.shape, first.axes, first.dtype) for s in parts):
        raise ValueError("it holds images of different sizes or types; save each in its own file")
    # Pages that were saved one at a time form separate series, but are one stack.
    axes, shape = "I" + first.axes, (len(parts), *first.shape)
    spatial = [
        at
        for at, axis in enumerate(axes)
        if axis in "YX" or (axis not in _CHANNEL_AXES and shape[at] > 1)
    ]
    if len(spatial) > 3:
        raise ValueError(
            f"its axes are {first.axes}, more than a volume's; save each volume in its own file"
        )
    sizes = tuple(shape[at] for at in spatial)
    check_size(sizes, max_pixels)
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
    if page.photometric == PHOTOMETRIC.CIELAB:
        raise ValueError("its colours are CIELAB; save it as RGB")
    return pixels


def _has_data(pixels: np.ndarray, nodata_tag: str | None) -> np.ndarray:
    has_data = np.ones(pixels.shape[:-1], bool)
    if pixels.dtype.kind == "f":
        has_data &= ~np.isnan(pixels).any(axis=-1)
    if nodata_tag is not None:
        nodata = float(nodata_tag.replace(",", "."))
        if pixels.dtype.kind == "f":  # the tag often holds the lowest float, rounded past it
            limit = float(np.finfo(pixels.dtype).max)
            nodata = nodata if np.isinf(nodata) else min(max(nodata, -limit), limit)
        matches = pixels == nodata
        # Zero, and any 8-bit value, also occurs in single bands of real pixels.
        is_ordinary = nodata == 0 or pixels.itemsize == 1
        has_data &= ~(matches.all(axis=-1) if is_ordinary else matches.any(axis=-1))
    return has_data


def read_tiff(path: Path, max_pixels: int) -> Picture:
    with tifffile.TiffFile(path) as file:
        pixels, page = _read_stack(file, max_pixels)
        inside = np.ones(pixels.shape[:-1], bool)
        for series in file.series[1:]:
            if series.keyframe.is_mask and series.shape == inside.shape:
                inside &= series.asarray() != 0
        extras = enumerate(page.extrasamples, pixels.shape[-1] - len(page.extrasamples))
        if alphas := [channel for channel, meaning in extras if meaning in _ALPHAS]:
            inside &= pixels[..., alphas[0]] != 0
            pixels = np.delete(pixels, alphas[0], axis=-1)
        inside &= _has_data(pixels, page.tags.valueof(_NODATA))
        geotags = tuple(page.tags[code].astuple() for code in _GEOTAGS if code in page.tags)
        picture = Picture(_as_shown(pixels, page), geotags=geotags)
        return upright(masked(picture, inside), page.tags.valueof("Orientation"))
