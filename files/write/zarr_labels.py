"""OME-Zarr label images: one with the axes and levels of its input, written a window at a time."""

import functools
import gzip
import itertools
import os
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from ..marks import IMAGE_TYPE_KEY, LABELS_KEY, LABELS_VERSIONS
from ..picture import Window
from ..read.zarr.arrays import open_array
from ..read.zarr.images import Level, ZarrImage
from ..stamps import NO_CHECKSUM, Stamp, read_stamp
from ..stores import METADATA_FILES, read_node, store_files

CHUNKS = {2: (512, 512), 3: (16, 128, 128)}  # by the number of spatial axes
_NGFF_VERSIONS = {2: "0.4", 3: "0.5"}  # by the Zarr format
_ROOTS = ("zarr.json", ".zattrs")  # the file that holds the stamp


def _layout(image: ZarrImage, folder: str) -> ZarrImage:
    """The labels of an image. NGFF asks for its axes and levels, with 1 for the channels."""
    if not image.is_ome:
        types = ["space"] * len(image.kept)
        if image.is_time_series:
            types[0] = "time"
        names = [image.axes[at]["name"] for at in image.kept]
        image = image._replace(
            axes=[{"name": name, "type": own} for name, own in zip(names, types, strict=True)],
            coordinates=[image.coordinates[at] for at in image.kept],
            levels=[Level("0", image.shape, [])],
            kept=tuple(range(len(names))),
        )
    levels: list[Level] = []
    for number, (_, stored, transforms) in enumerate(image.levels):
        shape = tuple(size if at in image.kept else 1 for at, size in enumerate(stored))
        scale = np.divide(levels[0].shape if levels else shape, shape).tolist()
        levels.append(Level(str(number), shape, transforms or [{"type": "scale", "scale": scale}]))
    return image._replace(folder=folder, levels=levels)


def _attributes(
    labels: ZarrImage, stamp: str, image_type: str | None, start_label: int
) -> dict[str, Any]:
    datasets = [
        {"path": level.path, "coordinateTransformations": level.transforms}
        for level in labels.levels
    ]
    multiscale: dict[str, Any] = {"name": "smalti", "axes": labels.axes, "datasets": datasets}
    if labels.transforms:
        multiscale["coordinateTransformations"] = labels.transforms
    own = {
        LABELS_KEY: LABELS_VERSIONS[start_label],
        "start_label": start_label,
        IMAGE_TYPE_KEY: image_type,
        "smalti_stamp": stamp,
    }
    version = {"version": _NGFF_VERSIONS[labels.zarr_format]}
    if labels.zarr_format == 2:
        return own | {"multiscales": [version | multiscale], "image-label": version}
    return own | {"ome": version | {"multiscales": [multiscale], "image-label": version}}


def _chunks(labels: ZarrImage, level: Level) -> tuple[int, ...]:
    space = labels.kept[labels.is_time_series :]
    sides = dict(zip(space, CHUNKS[len(space)], strict=True))
    return tuple(min(sides.get(at, 1), size) for at, size in enumerate(level.shape))


@functools.cache
def _repeatable_gzip() -> Any:
    """Zarr v2's gzip codec, less the time in its header: equal labels must be equal files."""
    from numcodecs import GZip

    class RepeatableGZip(GZip):
        def encode(self, buf: Any) -> bytes:
            return gzip.compress(np.ravel(buf).data, self.level, mtime=0)

    return RepeatableGZip(1)


def _open_level(labels: ZarrImage, level: int) -> Any:
    """A level's array, for writing."""
    overrides = {"compressor": _repeatable_gzip()} if labels.zarr_format == 2 else {}
    folder = os.path.join(labels.folder, labels.levels[level].path)
    return open_array(folder, writable=True, **overrides)


def _copy_coordinates(labels: ZarrImage, group: Any) -> dict[str, Any]:
    """Copy the input's coordinates and CRS, and return the attributes that tie labels to them."""
    for variable in filter(None, [*labels.coordinates, labels.grid_mapping]):
        source = open_array(variable.folder)
        is_coordinate = variable is not labels.grid_mapping
        values = np.asarray(source[...]) if is_coordinate else np.array(0)
        group.create_array(
            variable.name,
            data=values,
            attributes=variable.node.attributes,
            fill_value=source.fill_value if is_coordinate else None,
            compressors=None,
            dimension_names=[variable.name] if is_coordinate and labels.zarr_format == 3 else None,
        )
    attributes: dict[str, Any] = {}
    if labels.zarr_format == 2:
        attributes["_ARRAY_DIMENSIONS"] = [axis["name"] for axis in labels.axes]
    if labels.grid_mapping:
        name = labels.grid_mapping.name
        attributes |= {"grid_mapping": name, "coordinates": name}
    if labels.geotags and labels.geotags.crs:
        attributes["_CRS"] = {"wkt": labels.geotags.crs}  # GDAL's
    return attributes


def create_label_store(
    folder: str, image: ZarrImage, stamp: str, image_type: str | None, start_label: int
) -> ZarrImage:
    """Write the metadata of the image's labels in a new folder, and describe them."""
    import zarr

    labels = _layout(image, folder)
    # Both codecs have a checksum, which tells damage from an edit.
    layout: dict[str, Any] = {
        "compressors": {"id": "gzip", "level": 1},
        "chunk_key_encoding": {"name": "v2", "separator": "/"},
    }
    if labels.zarr_format == 3:
        layout = {
            "compressors": {"name": "zstd", "configuration": {"level": 1, "checksum": True}},
            "dimension_names": [axis["name"] for axis in labels.axes],
        }
    os.mkdir(folder)
    group = zarr.create_group(
        Path(folder),
        zarr_format=3 if labels.zarr_format == 3 else 2,
        attributes=_attributes(labels, stamp, image_type, start_label),
    )
    if not image.is_ome:
        layout["attributes"] = _copy_coordinates(labels, group)
    layout |= {"dtype": "<i4", "fill_value": start_label - 1}
    for level in labels.levels:
        group.create_array(level.path, shape=level.shape, chunks=_chunks(labels, level), **layout)
    return labels


def write_window(labels: ZarrImage, window: Window, values: np.ndarray) -> None:
    """Write part of the finest level. Windows that are written at once must share no chunk."""
    sizes = [part.stop - part.start for part in window]
    values = values.reshape(*sizes, *[1] * (len(labels.axes) - len(sizes)))
    stored = np.moveaxis(values, range(len(sizes)), labels.kept)
    _open_level(labels, 0)[labels.stored(window)] = stored


def _windows(shape: tuple[int, ...], steps: Iterable[int]) -> Iterator[Window]:
    spans = (
        [slice(start, min(start + step, size)) for start in range(0, size, step)]
        for size, step in zip(shape, steps, strict=True)
    )
    return itertools.product(*spans)


def reduced_windows(labels: ZarrImage, level: int) -> Iterator[Window]:
    """Windows of whole chunks that cover a level, in its stored axes."""
    *others, rows, columns = _chunks(labels, labels.levels[level])
    return _windows(labels.levels[level].shape, (*others, 2 * rows, 2 * columns))


def reduce_window(labels: ZarrImage, level: int, window: Window) -> None:
    """Fill a window of a level with the nearest labels of the level before it."""
    finer, own = _open_level(labels, level - 1), _open_level(labels, level)
    nearest = tuple(
        (2 * np.arange(part.start, part.stop) + 1) * before // (2 * size)
        for part, before, size in zip(window, finer.shape, own.shape, strict=True)
    )
    own[window] = finer.oindex[nearest]


def _root(folder: str) -> tuple[str, bytes]:
    """The name and the content of the file that holds a store's attributes."""
    for name in _ROOTS:
        if (path := Path(folder, name)).is_file():
            return name, path.read_bytes()
    return "", b""


def _checksummed(folder: str, stamp: Stamp) -> bytes:
    """The root's metadata as it should be, with the CRC-32 of every file's name and content."""
    (root, content), blank, crc = _root(folder), stamp.text.encode(), 0
    head, start, rest = content.partition(blank.removesuffix(NO_CHECKSUM))
    for name in store_files(folder):
        own = head + blank + rest[len(NO_CHECKSUM) :]
        own = own if name == root else Path(folder, name).read_bytes()
        crc = zlib.crc32(own, zlib.crc32(os.fsencode(f"{name}\0{len(own)}\0"), crc))
    return head + start + b"%08x" % crc + rest[len(NO_CHECKSUM) :]


def add_store_checksum(folder: str) -> None:
    """Complete the stamp of a store that is finished."""
    root, content = _root(folder)
    if (stamp := read_stamp(content)) is None:
        raise ValueError("the result holds no stamp")
    Path(folder, root).write_bytes(_checksummed(folder, stamp))


def read_store_stamp(folder: str) -> tuple[Stamp | None, bool]:
    """A store's stamp, and whether the store is file for file as smalti wrote it."""
    stamp = read_stamp(content := _root(folder)[1])
    return stamp, stamp is not None and _checksummed(folder, stamp) == content


def is_store_damaged(folder: str) -> bool:
    """Whether it is empty, or has metadata or a chunk that is corrupt.

    A missing chunk is no damage: an editor removes one that it has erased.
    """
    try:
        names = (name for name in store_files(folder) if os.path.basename(name) in METADATA_FILES)
        paths = {os.path.join(folder, os.path.dirname(name)) for name in names}
        arrays = [path for path in paths if (node := read_node(path)) and node.array]
    except ValueError:
        return True
    return not os.listdir(folder) or any(map(_has_corrupt_chunk, arrays))


def _has_corrupt_chunk(folder: str) -> bool:
    try:
        array = open_array(folder)
    except Exception:  # an editor has used a feature that zarr lacks
        return False
    try:
        for window in _windows(array.shape, array.chunks):
            array[window]
    except (MemoryError, OSError):
        raise
    except Exception:  # each codec has errors of its own
        return True
    return False
