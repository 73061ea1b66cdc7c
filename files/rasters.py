"""Reads and writes georeferenced rasters through GDAL. Importing this module imports rasterio."""

import functools
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple, cast
from xml.etree import ElementTree

import numpy as np
import rasterio
import rasterio.shutil
from rasterio.control import GroundControlPoint
from rasterio.enums import ColorInterp, MaskFlags
from rasterio.io import DatasetReader, MemoryFile

from .alpha import is_alpha, split_alpha
from .gdal_access import CheckedRaster, check_raster, open_quietly
from .masking import Decoded, Masking, ReadMask, mask_nodata
from .picture import (
    Admit,
    Extent,
    Georeference,
    Picture,
    Window,
    check_size,
    masked,
    with_band_names,
)

_LAYOUT_KEY = b"GDAL_STRUCTURAL_METADATA_SIZE"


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


def masking_of(dataset: DatasetReader) -> Masking:
    """How the dataset says that it is masked. Its alpha band is yet to be confirmed."""
    meanings, flags = dataset.colorinterp, dataset.mask_flag_enums
    alpha = meanings.index(ColorInterp.alpha, 1) if ColorInterp.alpha in meanings[1:] else None
    is_shared = MaskFlags.per_dataset in flags[0]
    if not is_shared and any(MaskFlags.nodata in own for own in flags):
        # Zero masks fewer pixels than other values do, so it counts only if every band has it.
        values = [value for value in dataset.nodatavals if value is not None]
        return Masking(alpha, next((value for value in values if value != 0), 0))
    if MaskFlags.all_valid in flags[0] or MaskFlags.alpha in flags[0]:
        return Masking(alpha)
    return Masking(alpha, None, tuple(range(1 if is_shared else dataset.count)))


def has_palette(dataset: DatasetReader) -> bool:
    return bool(dataset.colorinterp[0] == ColorInterp.palette)


def band_names(dataset: DatasetReader) -> tuple[str | None, ...]:
    try:
        return dataset.descriptions
    except UnicodeDecodeError:  # rasterio takes only UTF-8
        return ()


def dtype_of(dataset: DatasetReader) -> np.dtype:
    """The type that holds the values of every band. Those of a VRT may differ."""
    if any(name.startswith("complex") for name in dataset.dtypes):
        raise ValueError(
            "its values are complex numbers; take their amplitude first, as in "
            "`gdal_translate DERIVED_SUBDATASET:AMPLITUDE:in.tif out.tif`"
        )
    return np.result_type(*set(dataset.dtypes))


def _decode(dataset: DatasetReader, window: Window) -> Decoded:
    bounds = tuple((part.start, part.stop) for part in window)
    pixels = np.empty((*(stop - start for start, stop in bounds), dataset.count), dtype_of(dataset))
    if len(set(dataset.dtypes)) == 1:
        dataset.read(out=np.moveaxis(pixels, -1, 0), window=bounds)
    else:  # rasterio reads one type at a time
        for band in range(dataset.count):
            pixels[..., band] = dataset.read(band + 1, window=bounds)
    return Decoded(pixels, lambda band: dataset.read_masks(band + 1, window=bounds) != 0)


class GdalDecoder(NamedTuple):
    """Decodes windows of a file. The masks of each can be read until the next is asked for."""

    raster: CheckedRaster

    def decode(self, windows: Iterable[Window]) -> Iterator[Decoded]:
        with self.raster.open() as dataset:
            yield from (_decode(dataset, window) for window in windows)


def _as_shown(dataset: DatasetReader, associated: bool) -> Picture:
    """Decode, separate alpha, apply GDAL's other masks, undo a palette, and name the bands."""
    pixels, read_mask = _decode(dataset, tuple(slice(0, size) for size in dataset.shape))
    geotags, masking = georeference_of_dataset(dataset), masking_of(dataset)
    picture = Picture(pixels, geotags=geotags, is_measurement=bool(geotags))
    if masking.alpha is not None:
        band = pixels[..., masking.alpha]
        if associated or dataset.driver == "PNG" or is_alpha(band, expected=not geotags):
            picture = split_alpha(picture, masking.alpha, associated=associated)
        else:
            masking = masking._replace(alpha=None)
    picture = masking.apply(picture, cast(ReadMask, read_mask))
    if has_palette(dataset) and picture.pixels.shape[-1] == 1:
        entries = dataset.colormap(1)
        table = np.array([entries[index] for index in range(len(entries))], np.uint8)
        colors = table.take(picture.pixels[..., 0], axis=0, mode="clip")
        picture = split_alpha(replace(picture, pixels=colors))
    names = enumerate(band_names(dataset))
    return with_band_names(picture, (name for band, name in names if band != masking.alpha))


def read_raster(
    path: Path, driver: str, max_pixels: int, admit: Admit, associated: bool = False
) -> Picture | None:
    """The bands, mask and georeferencing as GDAL reads them; None if `admit` turns it down."""
    raster = check_raster(path, driver)
    with raster.open() as dataset:
        check_size(dataset.shape, max_pixels, dataset.count)
        itemsize = dtype_of(dataset).itemsize
        extent = Extent(dataset.height * dataset.width, dataset.count, itemsize, raster.files)
        return _as_shown(dataset, associated) if admit(extent) else None


def annotate_stack(picture: Picture, path: Path, page: int) -> Picture:
    """Give a TIFF's pages the georeferencing, nodata value and `.msk` of this one of them."""
    with check_raster(path, "GTiff", page).open() as dataset:
        pixels, nodata = picture.pixels, dataset.nodata
        is_aligned = dataset.shape == pixels.shape[-3:-1]
        if is_aligned and (geotags := georeference_of_dataset(dataset)):
            picture = replace(picture, geotags=geotags, is_measurement=True)
        if is_aligned and any(name.lower().endswith(".msk") for name in dataset.files):
            return masked(picture, np.broadcast_to(dataset.read_masks(1) != 0, pixels.shape[:-1]))
    if nodata is None:
        return picture
    # The tag is decimal text, often the lowest float rounded to six digits.
    tolerance = 1e-5 if abs(nodata) > 1e30 else 1e-7 * (pixels.dtype.kind == "f")
    bands = np.moveaxis(pixels, -1, 0)
    return mask_nodata(picture, (~np.isclose(b, nodata, tolerance, 0) for b in bands), nodata)


def encode_geotiff(labels: np.ndarray, georeference: Georeference, **tags: str) -> bytes:
    """Labels as a tiled GeoTIFF with a band for each plane, and -1 as nodata."""
    bands = labels.reshape(-1, *labels.shape[-2:])
    count, height, width = bands.shape
    profile = {"width": width, "height": height, "count": count, "dtype": "int32", "nodata": -1}
    with (
        rasterio.Env(),
        open_quietly("labels", "w+", driver="MEM", **profile) as dataset,
        MemoryFile() as file,
    ):
        dataset.write(bands)
        crs = rasterio.CRS.from_wkt(georeference.crs) if georeference.crs else rasterio.CRS()
        if georeference.gcps:
            dataset.gcps = [GroundControlPoint(*point) for point in georeference.gcps], crs
        elif georeference.crs:
            dataset.crs = crs
        if georeference.transform:
            dataset.transform = rasterio.Affine.from_gdal(*georeference.transform)
        dataset.update_tags(ns="RPC", **dict(georeference.rpcs))
        dataset.update_tags(**tags, **({"AREA_OR_POINT": "Point"} if georeference.is_point else {}))
        rasterio.shutil.copy(
            dataset,
            file.name,
            driver="GTiff",
            tiled=True,
            interleave="band",
            photometric="minisblack",
            compress="deflate",
            zlevel=1,
            bigtiff="if_safer",
            copy_src_overviews=True,  # puts the tags, and so the stamp, before the tiles' offsets
        )
        # GDAL refuses to edit a file in place whose header announces that layout.
        return file.read().replace(_LAYOUT_KEY, bytes(len(_LAYOUT_KEY)), 1)


@functools.lru_cache(16)
def _fits_geotiff(crs: str) -> bool:
    """Whether GeoTIFF's keys can express the CRS."""
    content = encode_geotiff(np.zeros((1, 1), np.int32), Georeference(crs))
    with MemoryFile(content) as file, open_quietly(file.name) as dataset:
        return bool(dataset.crs)


def encode_crs_sidecar(georeference: Georeference, **tags: str) -> bytes | None:
    """The `.aux.xml` for a CRS that GeoTIFF's keys cannot express, such as a rotated pole's."""
    if not georeference.crs or _fits_geotiff(georeference.crs):
        return None
    root = ElementTree.Element("PAMDataset")
    metadata = ElementTree.SubElement(root, "Metadata")
    for key, value in tags.items():
        ElementTree.SubElement(metadata, "MDI", key=key).text = value
    ElementTree.SubElement(root, "SRS").text = georeference.crs
    return ElementTree.tostring(root, "utf-8")
