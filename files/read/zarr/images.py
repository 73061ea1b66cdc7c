"""Reads OME-Zarr images up to NGFF 0.5, and plain Zarr arrays, whole or a window at a time."""

import math
import os
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple, cast

import numpy as np

from ...picture import (
    Georeference,
    Pages,
    Picture,
    Window,
    with_band_names,
    with_channels_last,
)
from ...stores import METADATA_FILES, Node, find_store_images, read_node, store_files
from ..cf import AXIS_TYPES, axis_type, direction_of, read_georeference
from ..display import Decoded, Display
from ..image_file import ImageFile, empty_pixels, whole_window
from ..tiff.microscopy import in_one_unit
from . import cf
from .arrays import open_array, read_window

_MAX_COLORS, _FEW_BANDS = 4, 32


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
    encoding: cf.Encoding
    geotags: Georeference | tuple[()]
    coordinates: list[cf.Variable | None]  # by axis
    grid_mapping: cf.Variable | None

    @property
    def block(self) -> tuple[int, ...]:
        chunks = self.open().chunks
        return tuple(chunks[at] for at in self.kept)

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
        array = self.open()
        for window in windows:
            stored = with_channels_last(read_window(array, self.stored(window)), self.kept)
            read_mask = partial(self._read_mask, stored) if self.encoding.missing else None
            yield Decoded(self.encoding.unpack(stored), read_mask)

    def _read_mask(self, stored: np.ndarray, band: int) -> np.ndarray:
        return self.encoding.is_valid(stored[..., band])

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
                for at in (self.kept[1:] if self.is_time_series else self.kept)
            ]
        )
        empty = empty_pixels(len(self.kept), channels, dtype)
        picture = Picture(
            self.encoding.unpack(empty),
            geotags=self.geotags,
            spacing=spacing,
            unit=unit,
            is_time_series=self.is_time_series,
            is_measurement=self.is_ome or bool(self.geotags),
        )
        return with_band_names(picture, self.band_names)

    def files(self) -> list[str]:
        """The paths of the metadata and the chunks that the picture and its labels depend on."""
        folders = [self.folder, *(os.path.join(self.folder, each.path) for each in self.levels)]
        metadata = (os.path.join(folder, name) for folder in folders for name in METADATA_FILES)
        chunks = (os.path.join(folders[1], name) for name in store_files(folders[1]))
        return sorted(set(map(os.path.normpath, [*filter(os.path.isfile, metadata), *chunks])))

    def other_files(self) -> tuple[str, ...]:
        """The paths of the files of its coordinates and its grid mapping, which lie beside it."""
        folders = [each.folder for each in (*self.coordinates, self.grid_mapping) if each]
        return tuple(os.path.join(each, name) for each in folders for name in store_files(each))


def _ome_axes(given: Iterable[str | dict[str, Any]]) -> list[dict[str, Any]]:
    """NGFF's axes, each with a type. One with none is not spatial, if two others are."""
    axes = [{"name": each} if isinstance(each, str) else each for each in given]
    types = [axis.get("type") or AXIS_TYPES.get(axis["name"].lower()) for axis in axes]
    default = "channel" if types.count("space") >= 2 else "space"
    return [axis | {"type": own or default} for axis, own in zip(axes, types, strict=True)]


def _text_labels(coordinate: cf.Variable | None) -> tuple[str, ...]:
    """A coordinate's values if they are text, as the names of bands are."""
    if coordinate is None or open_array(coordinate.folder).dtype.kind not in "OSTU":
        return ()
    values = coordinate.values().tolist()
    return tuple(v.decode(errors="replace") if isinstance(v, bytes) else str(v) for v in values)


def _array_axis(name: str, coordinate: cf.Variable | None) -> dict[str, Any]:
    """An axis of an array that is not OME's, in NGFF's form."""
    return {"name": name, "type": axis_type(name, coordinate, bool(_text_labels(coordinate)))}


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
    remedy = "say what its first axis is with pages= (--pages), or " if len(shape) == 3 else ""
    raise ValueError(f"its shape is {shape}, with no axes named; {remedy}save it as OME-Zarr")


def _kept_axes(
    axes: list[dict[str, Any]],
    directions: list[str | None],
    shape: tuple[int, ...],
    pages: Pages | None,
) -> tuple[list[int], list[int]]:
    """The places of the time axis, if it has several points, and of the spatial ones."""
    space = [at for at, axis in enumerate(axes) if axis["type"] == "space"]
    if len(space) not in (2, 3):
        names = ", ".join(axis["name"] for axis in axes)
        raise ValueError(f"its shape is {shape} and its axes are {names}; 2 or 3 must be spatial")
    depth = [at for at in space if axes[at]["name"].lower() == "z"]
    depth = depth or [at for at in space if directions[at] not in ("x", "y")] or space
    plane = space if len(space) == 2 else [at for at in space if at != depth[0]]
    others = [at for at in range(len(shape)) if at not in plane and shape[at] > 1]
    if pages == "bands":
        return [], plane
    if pages == "slices":
        if others[1:]:
            raise ValueError("it has several axes that could be slices; omit pages= (--pages)")
        return [], sorted(others + plane)
    times = [at for at in others if axes[at]["type"] == "time"]
    if len(times) > 1:
        names = " and ".join(axes[at]["name"] for at in times)
        raise ValueError(f"it has several time axes, {names}; select along all but one of them")
    return times, [at for at in space if at in plane + others]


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
        names = list(_names_of_array(node, levels[0].shape, pages))
    else:
        if "coordinateSystems" in (multiscale := node.ome["multiscales"][0]):
            raise ValueError(f"it is NGFF {node.ome.get('version')}; save it as 0.4 or 0.5")
        levels = list(_levels(folder, multiscale["datasets"]))
        axes = _ome_axes(multiscale.get("axes", "tczyx"))  # as they always were before 0.3
        names = [axis["name"] for axis in axes]
    shape, finest = levels[0].shape, os.path.normpath(os.path.join(folder, levels[0].path))
    if len(names) != len(shape):
        raise ValueError(
            f"its shape is {shape} and its axes are {', '.join(names)}; each needs a name, "
            "and 2 or 3 must be spatial"
        )
    coordinates = [cf.find_coordinate(finest, *pair) for pair in zip(names, shape, strict=True)]
    directions = list(map(direction_of, names, coordinates))
    if node.array:
        axes = list(map(_array_axis, names, coordinates))
    if min(shape) < 1:
        raise ValueError(f"it is empty: its shape is {shape}")
    if any(len(each.shape) != len(shape) or np.greater(each.shape, shape).any() for each in levels):
        raise ValueError("its levels do not start with the largest, or differ in their axes")
    times, space = _kept_axes(axes, directions, shape, pages)
    array = cast(Node, read_node(finest))
    mapping = cf.find_grid_mapping(finest, array)
    # A map's rows and columns come last.
    ordered = sorted(space, key=lambda at: directions[at] in ("x", "y"))
    plane = [coordinates[at] for at in ordered[-2:]]
    geotags = read_georeference(array.attributes, mapping, plane, directions[ordered[-2]] == "x")
    kept = (*times, *(ordered if geotags else space))
    channels = (node.ome.get("omero") or {}).get("channels") or []
    band_names = [str(channel.get("label") or "") for channel in channels] or [
        label
        for at, each in enumerate(coordinates)
        if at not in kept
        for label in _text_labels(each)
    ]
    return ZarrImage(
        folder,
        node.zarr_format,
        not node.array,
        axes,
        levels,
        multiscale.get("coordinateTransformations") or [],
        kept,
        bool(times),
        tuple(band_names),
        cf.read_encoding(finest, array) if node.array else cf.Encoding(),
        geotags,
        coordinates,
        mapping,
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


def open_store(path: Path, pages: Pages | None) -> ImageFile:
    """The finest level of the one image of a store."""
    image = describe_store(path, pages)
    return ImageFile(
        format="Zarr",
        header=image.header(),
        shape=image.shape,
        display=Display(nodata=image.encoding.missing[0] if image.encoding.missing else None),
        decode=lambda: next(image.decode([whole_window(image.shape)])),
        find_decoder=lambda: image,
        files=image.other_files(),
    )
