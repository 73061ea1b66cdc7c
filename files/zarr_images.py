"""Reads OME-Zarr images up to NGFF 0.5, and plain Zarr arrays, whole or a window at a time."""

import contextlib
import itertools
import json
import math
import os
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

import numpy as np

from .masking import Decoded
from .microscopy import in_one_unit
from .picture import (
    Admit,
    Extent,
    Pages,
    Picture,
    Window,
    check_size,
    mask_nan,
    with_band_names,
    with_channels_last,
)
from .stores import METADATA_FILES, Node, find_store_images, read_node, store_files

_TYPES = {"t": "time", "time": "time"} | dict.fromkeys(
    ("c", "s", "channel", "channels", "band", "bands", "rgb"), "channel"
)
_MAX_COLORS, _FEW_BANDS = 4, 32
_BLOSC_HEADER = 16  # bytes, of which the last four count those of the chunk


class Level(NamedTuple):
    """One resolution of an image."""

    path: str  # below the image's folder
    shape: tuple[int, ...]
    transforms: list[dict[str, Any]]  # NGFF's


class ZarrImage(NamedTuple):
    """What a store's metadata says of its image."""

    folder: str
    zarr_format: int
    is_ome: bool
    axes: list[dict[str, Any]]  # NGFF's
    levels: list[Level]  # the finest first
    transforms: list[dict[str, Any]]  # of all the levels
    kept: tuple[int, ...]  # the places of the picture's time points, slices, rows and columns
    is_time_series: bool
    band_names: tuple[str, ...]

    @property
    def shape(self) -> tuple[int, ...]:
        """That of the picture, less its channels."""
        return tuple(self.levels[0].shape[at] for at in self.kept)

    def open(self) -> Any:
        """The array of the finest level."""
        return open_array(os.path.join(self.folder, self.levels[0].path))

    def stored(self, window: Window) -> Window:
        """The stored axes' slices for a window of the picture."""
        own = dict(zip(self.kept, window, strict=True))
        return tuple(own.get(at, slice(None)) for at in range(len(self.axes)))

    def decode(self, windows: Iterable[Window]) -> Iterator[Decoded]:
        array, folder = self.open(), os.path.join(self.folder, self.levels[0].path)
        for window in windows:
            _check_blosc_chunks(array, folder, self.stored(window))
            try:
                stored = array[self.stored(window)]
            except (MemoryError, OSError):
                raise
            except Exception as error:  # each codec has errors of its own
                raise ValueError(f"a chunk is damaged: {error}") from error
            yield Decoded(with_channels_last(stored, self.kept))

    def header(self) -> Picture:
        """The picture with no pixels, but their axes, dtype and channels."""
        dtype, stored = self.open().dtype, self.levels[0].shape
        if dtype.kind not in "biuf":
            raise ValueError(f"its values are {dtype}, not real numbers")
        channels = math.prod(size for at, size in enumerate(stored) if at not in self.kept)
        transforms = self.levels[0].transforms + self.transforms
        scales = [each["scale"] for each in transforms if "scale" in each]
        spacing, unit = in_one_unit(
            [
                (math.prod(scale[at] for scale in scales), self.axes[at].get("unit") or "")
                for at in self.kept[self.is_time_series :]
            ]
        )
        picture = Picture(
            np.empty((*[0] * len(self.kept), channels), dtype.newbyteorder("=")),
            spacing=spacing,
            unit=unit,
            is_time_series=self.is_time_series,
            is_measurement=self.is_ome,
        )
        return with_band_names(picture, self.band_names)

    def files(self) -> list[str]:
        """The paths of the metadata and the chunks that the picture and its labels depend on."""
        folders = [self.folder, *(os.path.join(self.folder, each.path) for each in self.levels)]
        metadata = (os.path.join(folder, name) for folder in folders for name in METADATA_FILES)
        chunks = (os.path.join(folders[1], name) for name in store_files(folders[1]))
        return sorted(set(map(os.path.normpath, [*filter(os.path.isfile, metadata), *chunks])))


def open_array(folder: str, mode: Any = "r") -> Any:
    """The Zarr array in a local folder."""
    import zarr  # on use: photographs must not wait for it

    if not (node := read_node(folder)) or not node.array:
        raise ValueError(f"{folder} is not a Zarr array")
    if "pickle" in json.dumps([node.array.get(key) for key in ("compressor", "filters", "codecs")]):
        raise ValueError("its chunks are pickles, which can run any code; save it without them")
    return zarr.open_array(Path(folder), mode=mode, zarr_format=3 if node.zarr_format == 3 else 2)


def _check_blosc_chunks(array: Any, folder: str, index: Window) -> None:
    """Raise `ValueError` if a chunk is shorter than its header says, which Blosc overlooks."""
    if array.shards or not any("Blosc" in type(each).__name__ for each in array.compressors[-1:]):
        return
    spans = (range(size)[part] for size, part in zip(array.shape, index, strict=True))
    grid = (range(s[0] // n, s[-1] // n + 1) for s, n in zip(spans, array.chunks, strict=True))
    for place in itertools.product(*grid):
        path = os.path.join(folder, array.metadata.encode_chunk_key(place))
        with contextlib.suppress(FileNotFoundError), open(path, "rb", buffering=0) as file:
            promised = int.from_bytes(file.read(_BLOSC_HEADER)[-4:], "little")
            if os.fstat(file.fileno()).st_size < max(promised, _BLOSC_HEADER):
                raise ValueError(f"a chunk is damaged: {path} is cut short")


def _as_axis(given: str | dict[str, Any]) -> dict[str, Any]:
    axis = {"name": given} if isinstance(given, str) else given
    return {"name": axis["name"], "type": _TYPES.get(axis["name"].lower(), "space")} | axis


def _names_of_array(node: Node, shape: tuple[int, ...], pages: Pages | None) -> Iterable[str]:
    """The axes of an array that is not OME's: as Zarr or xarray names them, or by its shape."""
    names = (node.array or {}).get("dimension_names") or node.attributes.get("_ARRAY_DIMENSIONS")
    if pages == "rows" and len(shape) == 3:
        return "yxc"
    if names and all(names):
        return names
    if len(shape) == 2 or (len(shape) == 3 and pages):
        return "zyx"[-len(shape) :]
    if len(shape) in (3, 4) and shape[-1] <= _MAX_COLORS:
        return "zyxc"[-len(shape) :]
    if len(shape) == 3 and (shape[2] > _FEW_BANDS or shape[2] >= min(shape[:2])):
        return "zyx"
    remedy = "say what its first axis is with pages= (--pages), or " * (len(shape) == 3)
    raise ValueError(f"its shape is {shape}, with no axes named; {remedy}save it as OME-Zarr")


def _kept_axes(
    axes: list[dict[str, Any]], shape: tuple[int, ...], pages: Pages | None
) -> tuple[list[int], list[int]]:
    """The places of the time axis, if it has several points, and of the spatial ones."""
    space = [at for at, axis in enumerate(axes) if axis["type"] == "space"]
    if len(space) not in (2, 3) or len(axes) != len(shape):
        names = ", ".join(axis["name"] for axis in axes)
        raise ValueError(f"its shape is {shape} and its axes are {names}; 2 or 3 must be spatial")
    depth = [at for at in space if axes[at]["name"].lower() == "z"] or space[:1]
    plane = space if len(space) == 2 else [at for at in space if at != depth[0]]
    others = [at for at in range(len(shape)) if at not in plane and shape[at] > 1]
    if pages == "bands":
        return [], plane
    if pages == "slices":
        if others[1:]:
            raise ValueError("it has several axes that could be slices; omit pages= (--pages)")
        return [], sorted(others + plane)
    times = [at for at in others if axes[at]["type"] == "time"]
    return times[:1], [at for at in space if at in plane + others]


def _levels(folder: str, datasets: list[dict[str, Any]]) -> Iterator[Level]:
    """The finest level, and those of the others that were written."""
    for number, dataset in enumerate(datasets):
        if (path := PurePosixPath(dataset["path"])).anchor or ".." in path.parts:
            raise ValueError(f"its level {path} lies outside it")
        if (node := read_node(os.path.join(folder, path))) and node.array:
            transforms = dataset.get("coordinateTransformations") or []
            yield Level(str(path), tuple(map(int, node.array["shape"])), transforms)
        elif not number:
            raise ValueError(f"its level {path} is missing")


def _describe(folder: str, node: Node, pages: Pages | None) -> ZarrImage:
    if node.array:
        multiscale, levels = {}, list(_levels(folder, [{"path": "."}]))
        names = _names_of_array(node, levels[0].shape, pages)
    else:
        if "coordinateSystems" in (multiscale := node.ome["multiscales"][0]):
            raise ValueError(f"it is NGFF {node.ome.get('version')}; save it as 0.4 or 0.5")
        levels = list(_levels(folder, multiscale["datasets"]))
        names = multiscale.get("axes", "tczyx")  # as they always were before 0.3
    axes, shape = list(map(_as_axis, names)), levels[0].shape
    if min(shape) < 1:
        raise ValueError(f"it is empty: its shape is {shape}")
    if any(len(each.shape) != len(shape) or np.greater(each.shape, shape).any() for each in levels):
        raise ValueError("its levels do not start with the largest, or differ in their axes")
    times, space = _kept_axes(axes, shape, pages)
    channels = (node.ome.get("omero") or {}).get("channels") or []
    return ZarrImage(
        folder,
        node.zarr_format,
        not node.array,
        axes,
        levels,
        multiscale.get("coordinateTransformations") or [],
        (*times, *space),
        bool(times),
        tuple(str(channel.get("label") or "") for channel in channels),
    )


def describe_store(path: str | os.PathLike[str], pages: Pages | None) -> ZarrImage:
    """The one image of a store. Raises `ValueError` if it has none or several."""
    images = find_store_images(os.fspath(path))
    if len(images) > 1:
        raise ValueError(f"it holds {len(images)} images; name one, such as {images[0]}")
    if not images or (node := read_node(images[0])) is None:
        raise ValueError("it is a folder with no OME-Zarr image or Zarr array of pixels")
    try:
        return _describe(images[0], node, pages)
    except (AttributeError, LookupError, TypeError) as error:
        raise ValueError(f"its metadata is not valid OME-Zarr ({error!r})") from error


def read_store(path: Path, max_pixels: int, pages: Pages | None, admit: Admit) -> Picture | None:
    """The finest level; None if `admit` turns it down."""
    image = describe_store(path, pages)
    empty = (header := image.header()).pixels
    check_size(image.shape, max_pixels, empty.shape[-1])
    if not admit(Extent(math.prod(image.shape), empty.shape[-1], empty.itemsize)):
        return None
    (whole,) = image.decode([tuple(map(slice, image.shape))])
    return mask_nan(replace(header, pixels=whole.pixels))
