"""Opens georeferenced rasters through GDAL. Importing this module imports rasterio."""

import contextlib
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from rasterio.enums import ColorInterp, MaskFlags
from rasterio.io import DatasetReader

from ..gdal.access import CheckedRaster, check_raster, explaining_damage
from ..picture import Georeference, Picture, Window, with_band_names
from .display import Decoded, Display
from .image_file import ImageFile, empty_pixels, whole_window, with_masks

_WINDOWED_DRIVERS = "GTiff", "VRT", "JP2OpenJPEG"  # the others decode from the start every time


def georeference_of_dataset(dataset: DatasetReader) -> Georeference | tuple[()]:
    """The dataset's CRS, transform, control points and RPCs; empty if it has none."""
    points, points_crs = dataset.gcps
    transform = None if dataset.transform.is_identity else dataset.transform.to_gdal()
    if transform:  # a GeoTIFF holds one or the other, and GDAL prefers this
        points = []
    crs, rpcs = points_crs if points else dataset.crs, dataset.tags(ns="RPC")
    if not (crs or transform or points or rpcs):
        return ()
    return Georeference(
        crs.to_wkt(version="WKT2_2019") if crs else None,
        transform,
        tuple((point.row, point.col, point.x, point.y, point.z) for point in points),
        tuple(rpcs.items()),
        dataset.tags().get("AREA_OR_POINT") == "Point",
    )


def _display_of(dataset: DatasetReader, is_placed: bool) -> Display:
    """The dataset's alpha band, palette and masks."""
    meanings, flags = dataset.colorinterp, dataset.mask_flag_enums
    display = Display()
    if ColorInterp.alpha in meanings[1:]:
        display = Display(alpha=meanings.index(ColorInterp.alpha, 1))
    if dataset.driver == "PNG":
        display = display._replace(alpha_evidence="certain")
    elif is_placed:
        display = display._replace(alpha_evidence="doubtful")
    if meanings[0] == ColorInterp.palette:
        entries = dataset.colormap(1)
        palette = np.array([entries[index] for index in range(len(entries))], np.uint8)
        display = display._replace(palette=palette)

    is_shared = MaskFlags.per_dataset in flags[0]
    if not is_shared and any(MaskFlags.nodata in own for own in flags):
        # Zero masks fewer pixels than other values do, so it counts only if every band has it.
        values = [value for value in dataset.nodatavals if value is not None]
        return display._replace(nodata=next((value for value in values if value != 0), 0))
    if MaskFlags.all_valid in flags[0] or MaskFlags.alpha in flags[0]:
        return display
    return display._replace(mask_bands=tuple(range(1 if is_shared else dataset.count)))


def _band_names(dataset: DatasetReader) -> tuple[str | None, ...]:
    try:
        return dataset.descriptions
    except UnicodeDecodeError:  # rasterio takes only UTF-8
        return ()


def _dtype_of(dataset: DatasetReader) -> np.dtype:
    """The type that holds the values of every band. Those of a VRT may differ."""
    if any(name.startswith("complex") for name in dataset.dtypes):
        raise ValueError(
            "its values are complex numbers; take their amplitude first, as in "
            "`gdal_translate DERIVED_SUBDATASET:AMPLITUDE:in.tif out.tif`"
        )
    return np.result_type(*set(dataset.dtypes))


def _decode(dataset: DatasetReader, window: Window) -> Decoded:
    bounds = tuple((part.start, part.stop) for part in window)
    pixels = np.empty(
        (*(stop - start for start, stop in bounds), dataset.count), _dtype_of(dataset)
    )
    if len(set(dataset.dtypes)) == 1:
        dataset.read(out=np.moveaxis(pixels, -1, 0), window=bounds)
    else:  # rasterio reads one type at a time
        for band in range(dataset.count):
            pixels[..., band] = dataset.read(band + 1, window=bounds)
    return Decoded(pixels, lambda band: dataset.read_masks(band + 1, window=bounds) != 0)


class GdalDecoder(NamedTuple):
    """Decodes windows of a file. The masks of each can be read until the next is asked for."""

    raster: CheckedRaster
    block: tuple[int, ...]

    def decode(self, windows: Iterable[Window]) -> Iterator[Decoded]:
        with self.raster.open() as dataset:
            yield from (_decode(dataset, window) for window in windows)


def open_raster(stack: contextlib.ExitStack, path: Path, driver: str) -> ImageFile:
    """The bands, masks and georeferencing as GDAL reads them. `stack` closes the file."""
    raster = check_raster(path, driver)
    dataset = stack.enter_context(raster.open())
    geotags = georeference_of_dataset(dataset)
    # A read clears GDAL's last error, such as a refused CRS, which `colorinterp` would raise.
    dataset.read(1, window=((0, 0), (0, 0)))
    empty = empty_pixels(2, dataset.count, _dtype_of(dataset))
    header = Picture(empty, geotags=geotags, is_measurement=bool(geotags))
    decoder = GdalDecoder(raster, dataset.block_shapes[0]) if driver in _WINDOWED_DRIVERS else None

    def decode() -> Decoded:
        with explaining_damage():
            return _decode(dataset, whole_window(dataset.shape))

    return ImageFile(
        format=driver,
        header=with_band_names(header, _band_names(dataset)),
        shape=dataset.shape,
        display=_display_of(dataset, bool(geotags)),
        decode=decode,
        find_decoder=lambda: decoder,
        files=raster.files,
    )


def _has_value(nodata: float, pixels: np.ndarray, window: Window, band: int) -> np.ndarray:
    """The tag is decimal text, often the lowest float rounded to six digits."""
    tolerance = 1e-7 if pixels.dtype.kind == "f" else 0
    return ~np.isclose(pixels[..., band], nodata, 1e-5 if abs(nodata) > 1e30 else tolerance, 0)


def _read_shared_mask(
    raster: CheckedRaster, pixels: np.ndarray, window: Window, band: int
) -> np.ndarray:
    with raster.open() as dataset:
        inside = dataset.read_masks(1, window=[(part.start, part.stop) for part in window[-2:]])
    return np.broadcast_to(inside != 0, pixels.shape[:-1])


def place_stack(image: ImageFile, path: Path, page: int) -> ImageFile:
    """A TIFF's pages, with the georeferencing, nodata value and mask of this one of them."""
    raster = check_raster(path, "GTiff", page)
    with raster.open() as dataset:
        is_aligned = dataset.shape == image.shape[-2:]
        if is_aligned and (geotags := georeference_of_dataset(dataset)):
            header = replace(image.header, geotags=geotags, is_measurement=True)
            image = image._replace(header=header)
        if is_aligned and any(name.lower().endswith(".msk") for name in dataset.files):
            return with_masks(image, partial(_read_shared_mask, raster), mask_bands=(0,))
        if dataset.nodata is not None:
            return with_masks(image, partial(_has_value, dataset.nodata), nodata=dataset.nodata)
    return image
