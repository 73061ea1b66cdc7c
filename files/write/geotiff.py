"""Encodes labels as a GeoTIFF. Importing this module imports rasterio."""

import functools
from xml.etree import ElementTree

import numpy as np
import rasterio
import rasterio.shutil
from rasterio.control import GroundControlPoint
from rasterio.io import MemoryFile

from ..gdal.access import open_quietly
from ..picture import Georeference

_LAYOUT_KEY = b"GDAL_STRUCTURAL_METADATA_SIZE"


def encode_geotiff(
    labels: np.ndarray, georeference: Georeference, nodata: int, **tags: str
) -> bytes:
    """Labels as a tiled GeoTIFF with a band for each plane."""
    bands = labels.reshape(-1, *labels.shape[-2:])
    count, height, width = bands.shape
    profile = {"width": width, "height": height, "count": count, "dtype": "int32"}
    with (
        rasterio.Env(),
        open_quietly("labels", "w+", driver="MEM", nodata=nodata, **profile) as dataset,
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
    content = encode_geotiff(np.zeros((1, 1), np.int32), Georeference(crs), -1)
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
