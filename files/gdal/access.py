"""Opens a raster so that GDAL reaches only files that were checked. This module imports rasterio.

Left alone, GDAL opens a raster's sidecars and a VRT's sources with any of its drivers, and some of
those read any file as pixels, or fetch an address. So it is never given a real path. Each raster
gets a folder of its own in GDAL's memory, which holds:

- a link to the raster, which is opened by one named driver; or, for a VRT, a rebuilt copy;
- links to the sidecars that this driver parses itself, such as a world file;
- a rebuilt `.aux.xml`, in place of the original or of an `.aux`;
- in place of a `.msk` or `.ovr`, a VRT that opens it as a TIFF, in a folder of its own.
"""

import contextlib
import functools
import os
import re
import struct
import threading
import uuid
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple
from xml.sax.saxutils import escape

import rasterio
import rasterio.shutil
import tifffile
from rasterio.errors import NotGeoreferencedWarning, RasterioIOError
from rasterio.io import DatasetReader, MemoryFile

from . import erdas
from .sidecars import find_companions
from .virtual import Source, add_overviews, rebuild_aux_xml, rebuild_vrt

# The formats of a VRT's sources. Others that GDAL opens can describe a web service.
_SIGNATURES = {
    "GTiff": (b"II*\0", b"II+\0", b"MM\0*", b"MM\0+"),
    "PNG": (b"\x89PNG",),
    "JPEG": (b"\xff\xd8",),
    "JP2OpenJPEG": (b"\0\0\0\x0cjP",),
    "HFA": (erdas.SIGNATURE,),
}
_OF_FIRST_PAGE = (".msk", ".aux", ".aux.xml")
# Stands for the folder in memory, which has another name of this length each time it is made.
_ROOT = f"/vsimem/smalti-{uuid.UUID(int=0).hex}/"
# A file under this prefix is XML that says where its bytes lie. So are the files beside it.
_LINKED = "/vsisparse/"
_INNER_FOLDER = re.compile(rf"(vrt://)?({_LINKED})?/vsimem/smalti-\w+/\d+/|\?if=[\w&=]+")
_warning_filters = threading.Lock()  # they belong to the whole process


@contextlib.contextmanager
def ignoring(category: type[Warning]) -> Iterator[None]:
    """Silence one kind of rasterio's warnings, in one thread at a time."""
    with _warning_filters, warnings.catch_warnings():
        warnings.simplefilter("ignore", category)
        yield


def open_quietly(name: str, mode: str = "r", **options: Any) -> DatasetReader:
    """`rasterio.open` of a name that smalti made, with no warning that it lacks georeferencing."""
    with ignoring(NotGeoreferencedWarning):
        return rasterio.open(name, mode, **options)


def _message(error: BaseException) -> str:
    return _INNER_FOLDER.sub("", str(error.__cause__ or error))


def _as_vrt(name: str, driver: str) -> bytes:
    """GDAL's description of a raster, as a VRT."""
    with MemoryFile(ext=".vrt") as copy:
        rasterio.shutil.copy(_with_driver(name, driver), copy.name, driver="VRT")
        return bytes(copy.read())


def _with_driver(name: str, driver: str, overview: str | None = None) -> str:
    """A name that only this driver may open, wherever GDAL meets it."""
    return f"vrt://{name}?if={driver}" + (f"&oo=OVERVIEW_LEVEL={overview}" if overview else "")


@contextlib.contextmanager
def _mounted(contents: Mapping[str, bytes], name: str) -> Iterator[str]:
    """Put the files in a new folder in GDAL's memory, and give `name` as it is there."""
    folder = f"smalti-{uuid.uuid4().hex}"
    root = f"/vsimem/{folder}/"
    with contextlib.ExitStack() as stack:
        for filename, content in contents.items():
            moved = content.replace(_ROOT.encode(), root.encode())
            stack.enter_context(MemoryFile(moved, dirname=folder, filename=filename))
        yield name.replace(_ROOT, root)


class CheckedRaster(NamedTuple):
    """All that GDAL may see of a raster. It can be pickled."""

    name: str
    driver: str
    contents: dict[str, bytes]  # the files in memory, by their names under `_ROOT`
    files: tuple[str, ...]  # the other real files that it is read from

    @contextlib.contextmanager
    def open(self, **options: str) -> Iterator[DatasetReader]:
        """Raises `OSError` if GDAL cannot open it, and `ValueError` if a later read fails."""
        with contextlib.ExitStack() as stack:
            stack.enter_context(rasterio.Env(GDAL_ERROR_ON_LIBJPEG_WARNING=True))
            name = stack.enter_context(_mounted(self.contents, self.name))
            try:
                dataset = open_quietly(name, driver=self.driver, **options)
            except UnicodeDecodeError:  # rasterio takes only UTF-8, and older CRS names are Latin-1
                source = _with_driver(name, self.driver)
                text = rebuild_vrt(_as_vrt(name, self.driver), lambda _: source)
                copy = stack.enter_context(MemoryFile(text, ext=".vrt"))
                dataset = open_quietly(copy.name, driver="VRT")
            except RasterioIOError as error:
                raise OSError(_message(error)) from error
            with dataset, explaining_damage():
                yield dataset


@contextlib.contextmanager
def explaining_damage() -> Iterator[None]:
    """Raise a failed read as a `ValueError` with GDAL's reason."""
    try:
        yield
    except RasterioIOError as error:
        raise ValueError(f"it is damaged: {_message(error)}") from error


def _link(*parts: tuple[str, int, int]) -> bytes:
    """A file that is made of these parts: each is a file's name, and a range of its bytes."""
    regions = "".join(
        f'<SubfileRegion><Filename relative="0">{escape(name)}</Filename>'
        f"<SourceOffset>{start}</SourceOffset><DestinationOffset>{start}</DestinationOffset>"
        f"<RegionLength>{stop - start}</RegionLength></SubfileRegion>"
        for name, start, stop in parts
    )
    return os.fsencode(f"<VSISparseFile>{regions}</VSISparseFile>")


def _header_for_page(path: str, page: int) -> bytes:
    """The TIFF's header, if this page were its first."""
    with tifffile.TiffFile(path) as file:
        offset = struct.pack(file.tiff.offsetformat, file.pages[page].offset)
        file.filehandle.seek(0)
        return file.filehandle.read(len(offset)) + offset


def _driver_of(path: str) -> str | None:
    with open(path, "rb") as file:
        head = file.read(1024)
    for driver, signatures in _SIGNATURES.items():
        if head.startswith(signatures):
            return driver
    return "VRT" if b"<VRTDataset" in head else None


def _absolute(path: str | Path) -> str:
    """The path with links to folders resolved. A link to a file has sidecars of its own."""
    folder, name = os.path.split(path)
    return os.path.join(os.path.realpath(folder), name)


@contextlib.contextmanager
def _blaming(role: str, path: str) -> Iterator[None]:
    try:
        yield
    except (ValueError, OSError) as error:
        raise ValueError(f"its {role} {path}: {error}") from error


class _Folder:
    """One raster's files in GDAL's memory."""

    def __init__(self, number: int, path: str) -> None:
        self._number = number
        self.contents: dict[str, bytes] = {}
        self.shape: tuple[int, ...] = ()  # bands, rows and columns; empty for a VRT
        self.name = _LINKED + _ROOT + self._filename(path)

    def _filename(self, path: str) -> str:
        """GDAL pairs files by their names. Those may be in any encoding, or hold its syntax."""
        return f"{self._number}/" + re.sub(r"[^A-Za-z0-9.-]", "_", os.path.basename(path))

    def link(self, path: str, head: bytes = b"") -> None:
        """Put in a file as it is, or with `head` in place of its first bytes."""
        parts = [self._store(path, head)] if head else []
        parts.append((path, len(head), os.path.getsize(path)))
        self.contents[self._filename(path)] = _link(*parts)

    def write(self, path: str, content: bytes) -> None:
        """Put `content` in place of a file."""
        self.contents[self._filename(path)] = _link(self._store(path, content))

    def _store(self, path: str, content: bytes) -> tuple[str, int, int]:
        filename = f"content/{self._filename(path)}"
        self.contents[filename] = content
        return _ROOT + filename, 0, len(content)


class _Checker:
    """Checks a raster and all that it refers to, and gathers their folders."""

    def __init__(self) -> None:
        self.folders: list[_Folder] = []
        self.files: set[str] = set()
        self._sources: dict[str, str | None] = {}  # None while one is being checked

    def add(self, path: str, driver: str, page: int = 0) -> _Folder:
        """Check a raster and its sidecars."""
        folder = self._add_alone(path, driver, page)
        for sidecar in find_companions(path):
            if page and sidecar.lower().endswith(_OF_FIRST_PAGE):
                continue
            with _blaming("sidecar", sidecar):
                self._add_sidecar(folder, path, sidecar)
        return folder

    def _add_alone(self, path: str, driver: str, page: int = 0) -> _Folder:
        folder = _Folder(len(self.folders), path)
        self.folders.append(folder)
        self.files.add(path)
        if driver == "VRT":
            home = os.path.dirname(os.path.realpath(path))
            resolve = functools.partial(self._add_source, home)
            folder.write(path, rebuild_vrt(Path(path).read_bytes(), resolve))
            return folder
        erdas.check_names_stay_near(path)
        folder.link(path, _header_for_page(path, page) if page else b"")
        alone = CheckedRaster(folder.name, driver, folder.contents, ())
        # The CRS is slow to read, and rasterio may fail on its name.
        options = {"GEOREF_SOURCES": "NONE"} if driver in ("GTiff", "JP2OpenJPEG") else {}
        with alone.open(**options) as dataset:
            folder.shape = dataset.count, *dataset.shape
            if dataset.get_tag_item("OVERVIEW_FILE", "OVERVIEWS") is not None:
                raise ValueError(
                    "its metadata names another file as its overviews (OVERVIEW_FILE); "
                    "if you trust the file, copy it with gdal_translate"
                )
        return folder

    def _add_source(self, home: str, source: Source) -> str:
        """Check a source of a VRT that lies in `home`, and give the name to open it by."""
        path = os.path.join(home, source.name) if source.is_relative else source.name
        if not os.path.isfile(path):
            raise ValueError(f"its source {path} is not a file on this machine")
        path = _absolute(path)
        if (driver := _driver_of(path)) is None:
            raise ValueError(f"its source {path} is not TIFF, PNG, JPEG, JPEG 2000, ERDAS or VRT")
        if path not in self._sources:
            self._sources[path] = None
            with _blaming("source", path):
                self._sources[path] = self.add(path, driver).name
        if (name := self._sources[path]) is None:
            raise ValueError(f"{path} is a source of itself; build the VRT again without it")
        return _with_driver(name, driver, source.overview)

    def _add_sidecar(self, folder: _Folder, path: str, sidecar: str) -> None:
        if not os.path.isfile(sidecar) or not os.path.getsize(sidecar):
            return
        ending = os.path.splitext(sidecar)[1].lower()
        if ending == ".ovr" and folder is self.folders[0]:  # only a VRT reads at a smaller size
            return
        if ending in (".msk", ".ovr"):
            folder.write(sidecar, self._add_tiff_sidecar(sidecar))
        elif ending == ".aux":
            self._add_erdas_aux(folder, path, sidecar)
        elif sidecar == f"{path}.aux.xml":
            folder.write(sidecar, rebuild_aux_xml(Path(sidecar).read_bytes()))
        else:
            erdas.check_names_stay_near(sidecar)  # an .rrd may name further files
            folder.link(sidecar)
        self.files.add(sidecar)

    def _add_tiff_sidecar(self, path: str) -> bytes:
        """Check a mask or overviews, and give the VRT that stands in for the file."""
        if _driver_of(path) != "GTiff":
            raise ValueError("it is not a TIFF; remove it, or convert it with gdal_translate")
        inner = self.add(path, "GTiff")
        with _mounted(inner.contents, inner.name) as name:
            content = rebuild_vrt(
                _as_vrt(name, "GTiff"), lambda _: _with_driver(inner.name, "GTiff")
            )
            with open_quietly(name, driver="GTiff") as dataset:
                levels = range(len(dataset.overviews(1)))
        return add_overviews(content, [_with_driver(inner.name, "GTiff", str(n)) for n in levels])

    def _add_erdas_aux(self, folder: _Folder, path: str, sidecar: str) -> None:
        """As in GDAL, it counts unless there is an `.aux.xml`, or it belongs to another raster."""
        if os.path.isfile(f"{path}.aux.xml") or _driver_of(sidecar) != "HFA":
            return
        inner = self._add_alone(sidecar, "HFA")
        with _mounted(inner.contents, inner.name) as name:
            with open_quietly(name, driver="HFA") as dataset:
                owner = dataset.get_tag_item("HFA_DEPENDENT_FILE", "HFA")
            if owner is None or inner.shape != folder.shape:
                return
            is_ours = owner.lower() == os.path.basename(path).lower()
            if is_ours or not os.path.exists(os.path.join(os.path.dirname(path), owner)):
                folder.write(f"{path}.aux.xml", rebuild_aux_xml(_as_vrt(name, "HFA")))


def check_raster(path: Path, driver: str, page: int = 0) -> CheckedRaster:
    """A raster, or one page of a TIFF, with its sidecars and sources.

    Raises `ValueError` if one of those could lead GDAL elsewhere, and `OSError` if GDAL cannot open
    the raster.
    """
    checker, absolute = _Checker(), _absolute(path)
    name = checker.add(absolute, driver, page).name
    contents = {key: value for each in checker.folders for key, value in each.contents.items()}
    return CheckedRaster(name, driver, contents, tuple(sorted(checker.files - {absolute})))
