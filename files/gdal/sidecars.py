"""Finds the files beside an image from which GDAL takes its georeferencing or its mask."""

import os
import re

# MapInfo and ERDAS georeferencing, and three spellings of rational polynomial coefficients.
_SATELLITE_ENDINGS = (".tab", ".aux", ".rpb", ".rpc", "_rpc.txt", "_RPC.txt")
_SATELLITE_FORMATS = (".tif", ".tiff", ".btf", ".jp2")
# ArcGIS and Maxar metadata, and the files that hold a large ERDAS image's pixels and overviews.
_COMPANION_ENDINGS = (".aux", ".xml", ".imd", ".ige", ".rrd", ".rde")
_DIMAP_TILE = re.compile(r"IMG_(?P<product>.+?)(?P<tile>_R\d+C\d+|)")  # Pleiades and SPOT


def find_sidecars(path: str | os.PathLike[str]) -> list[str]:
    """The paths of the image's sidecar files, sorted.

    Names are tried one by one: listing the folder for each image would take quadratic time.
    """
    stem, suffix = os.path.splitext(path)
    world_files = (f"{suffix[:2]}{suffix[-1:]}w".lower(), f"{suffix}w".lower(), ".wld")
    endings = world_files + (_SATELLITE_ENDINGS if suffix.lower() in _SATELLITE_FORMATS else ())
    names = {stem + cased for ending in endings for cased in (ending, ending.upper())}
    names |= {stem + suffix + ending for ending in (".aux.xml", ".msk", ".MSK")}
    return sorted(name for name in names if os.access(name, os.F_OK))


def find_companions(path: str) -> list[str]:
    """`find_sidecars`, with the files that matter only once GDAL is known to read the image."""
    folder, name = os.path.split(path)
    stem = os.path.splitext(name)[0]
    endings = [(name, ".aux"), (name, ".ovr"), *((stem, ending) for ending in _COMPANION_ENDINGS)]
    names = {start + cased for start, ending in endings for cased in (ending, ending.upper())}
    if tile := _DIMAP_TILE.fullmatch(stem):
        products = tile["product"], tile["product"] + tile["tile"]
        names |= {f"{kind}_{product}.XML" for kind in ("DIM", "RPC") for product in products}
    paths = (os.path.join(folder, name) for name in names)
    return sorted({*find_sidecars(path), *filter(os.path.isfile, paths)} - {path})
