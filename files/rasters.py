"""Reads and writes georeferenced rasters through GDAL. Importing this module imports rasterio."""

import contextlib
import functools
import threading
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, cast
from xml.etree import ElementTree

import numpy as np
import rasterio
import rasterio.shutil
from rasterio.control import GroundControlPoint
from rasterio.enums import ColorInterp, MaskFlags
from rasterio.errors import NotGeoreferencedWarning, RasterioIOError
from rasterio.io import DatasetReader, MemoryFile

from .alpha import is_alpha, split_alpha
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
from .virtual import find_sources

_LAYOUT_KEY = b"GDAL_STRUCTURAL_METADATA_SIZE"
_warning_filters = threading.Lock()  # they belong to the whole process


@contextlib.contextmanager
def ignoring(category: type[Warning]) -> Iterator[None]:
    """Silence one kind of rasterio's warnings, in one thread at a time."""
    with _warning_filters, warnings.catch_warnings():
        warnings.simplefilter("ignore", category)
        yield


def _open(path: Path | str, mode: str = "r", **options: Any) -> DatasetReader:
    with ignoring(NotGeoreferencedWarning):
        return rasterio.open(path, mode, **options)


@contextlib.contextmanager
def open_dataset(path: Path, driver: str, page: int = 0) -> Iterator[DatasetReader]:
    """Open a raster, or one page of a TIFF, with GDAL.

    The driver is named, so that no file is taken for one that refers to other places.
    """
    name = f"GTIFF_DIR:{page + 1}:{path.absolute()}" if page else path.absolute()
    with rasterio.Env(GDAL_ERROR_ON_LIBJPEG_WARNING=True), contextlib.ExitStack() as stack:
        try:
            dataset = _open(name, driver=driver)
        except UnicodeDecodeError:  # rasterio takes only UTF-8, and older CRS names are Latin-1
            copy = stack.enter_context(MemoryFile(ext=".vrt"))
            rasterio.shutil.copy(name, copy.name, driver="VRT")
            text = copy.read().decode(errors="replace").encode()
            dataset = _open(stack.enter_context(MemoryFile(text, ext=".vrt")).name, driver="VRT")
        try:
            yield stack.enter_context(dataset)
        except RasterioIOError as error:
            raise ValueError(f"it is damaged: {error.__cause__ or error}") from error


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
        return Masking(alpha, next(each for each in dataset.nodatavals if each is not None))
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


def other_files(dataset: DatasetReader, path: Path) -> tuple[str, ...]:
    """The files besides `path` that GDAL reads the dataset from."""
    return tuple(name for name in dataset.files[1:] if Path(name) != path.absolute())


def _decode(dataset: DatasetReader, window: Window) -> Decoded:
    bounds = tuple((part.start, part.stop) for part in window)
    pixels = np.empty((*(stop - start for start, stop in bounds), dataset.count), dataset.dtypes[0])
    dataset.read(out=np.moveaxis(pixels, -1, 0), window=bounds)
    return Decoded(pixels, lambda band: dataset.read_masks(band + 1, window=bounds) != 0)


class GdalDecoder(NamedTuple):
    """Decodes windows of a file. The masks of each can be read until the next is asked for."""

    path: Path
    driver: str

    def decode(self, windows: Iterable[Window]) -> Iterator[Decoded]:
        with open_dataset(self.path, self.driver) as dataset:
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
    sources = find_sources(path) if driver == "VRT" else ()
    with open_dataset(path, driver) as dataset:
        check_size(dataset.shape, max_pixels, dataset.count)
        itemsize, files = np.dtype(dataset.dtypes[0]).itemsize, other_files(dataset, path)
        extent = Extent(dataset.height * dataset.width, dataset.count, itemsize, sources or files)
        return _as_shown(dataset, associated) if admit(extent) else None


def annotate_stack(picture: Picture, path: Path, page: int) -> Picture:
    """Give a TIFF's pages the georeferencing, nodata value and `.msk` of this one of them."""
    with open_dataset(path, "GTiff", page) as dataset:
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
        rasterio.Env(GDAL_PAM_ENABLED=False),
        _open("labels", "w+", driver="MEM", **profile) as dataset,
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
    with MemoryFile(content) as file, _open(file.name) as dataset:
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
