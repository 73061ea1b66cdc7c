"""The bytes of smalti's formats."""

import io
import json
import struct
from collections.abc import Iterable, Iterator
from typing import Any, BinaryIO

import numpy as np
import tifffile

from ..marks import FORMAT_KEY, IMAGE_TYPE_KEY, LABELS_KEY, LABELS_VERSIONS, SOFTWARE
from ..picture import Georeference
from ..read.tiff.microscopy import imagej_description

_MAX_PIXELS_IN_A_STRIP = 1 << 22
_ASCII, _SHORT, _LONG = 2, 3, 4
_DESCRIPTION, _NODATA = 270, 42113


def _describe_for_imagej(stream: BinaryIO, text: str) -> None:
    """Overwrite a TIFF's second description: tifffile finds either, and ImageJ takes the last."""
    stream.seek(0)
    with tifffile.TiffFile(stream) as file:
        [tag for tag in file.pages.first.tags if tag.code == _DESCRIPTION][-1].overwrite(text)


def dump_pages(
    stream: BinaryIO,
    labels: np.ndarray | Iterator[bytes],
    metadata: dict[str, Any],
    nodata: int,
    tags: Iterable[tuple[Any, ...]] = (),
    **layout: Any,
) -> None:
    """A page for each plane. A voxel size or a time axis is noted for ImageJ too.

    The labels may be compressed tiles, whose `layout` is given in tifffile's terms.
    """
    spacing, axes = metadata.get("spacing"), metadata["axes"]
    is_for_imagej = spacing or "T" in axes
    tifffile.imwrite(
        stream,
        labels,
        photometric="minisblack",
        compression="zlib",
        compressionargs={"level": 1},
        software=SOFTWARE,
        description=json.dumps(metadata) if is_for_imagej else None,
        metadata={key: value for key, value in metadata.items() if key != "shape"},
        resolution=spacing and _resolution(spacing),
        resolutionunit="NONE",
        extratags=[(_NODATA, "s", 0, str(nodata), True), *(t for t in tags if t[0] != _NODATA)],
        **layout,
    )
    if is_for_imagej:
        sizes = dict(zip(axes, metadata["shape"], strict=True))
        _describe_for_imagej(stream, imagej_description(sizes, spacing, metadata.get("unit")))


def _resolution(spacing: tuple[float, ...]) -> tuple[float, float] | None:
    """Pixels per unit along x and y, if TIFF's ratios of 32-bit integers can hold them."""
    across, down = 1 / spacing[-1], 1 / spacing[-2]
    return (across, down) if max(across, down, *spacing[-2:]) < 2**32 - 1 else None


def _one_strip_tiff(labels: np.ndarray, description: dict[str, Any], nodata: int) -> bytes:
    """A 2-D label image as a TIFF of one Deflate strip.

    A timed twin of `dump_pages`, which spends a millisecond in tifffile under the GIL.
    """
    import imagecodecs

    height, width = labels.shape
    values: Any = np.ascontiguousarray(labels, "<i4")
    strip = imagecodecs.zlibng_encode(values, level=2)
    metadata = json.dumps(description).encode()
    metadata += bytes(2 - len(metadata) % 2)  # ends the text, and keeps offsets even
    software = SOFTWARE.encode() + bytes(2)
    notes_at = 8 + 2 + 14 * 12 + 4
    software_at = notes_at + len(metadata)
    tags = (
        (256, _LONG, 1, width),
        (257, _LONG, 1, height),
        (258, _SHORT, 1, 32),  # bits
        (259, _SHORT, 1, 8),  # Deflate
        (262, _SHORT, 1, 1),  # black is zero
        (270, _ASCII, metadata.index(0) + 1, notes_at),
        (273, _LONG, 1, software_at + len(software)),  # where the strip is
        (277, _SHORT, 1, 1),  # samples in a pixel
        (278, _LONG, 1, height),  # rows in a strip
        (279, _LONG, 1, len(strip)),
        (284, _SHORT, 1, 1),  # samples are interleaved
        (305, _ASCII, len(SOFTWARE) + 1, software_at),
        (339, _SHORT, 1, 2),  # signed integers
        (_NODATA, _ASCII, len(str(nodata)) + 1, int.from_bytes(b"%d" % nodata, "little")),
    )
    entries = [struct.pack("<HHII", *tag) for tag in tags]
    start = struct.pack("<2sHIH", b"II", 42, 8, len(tags))
    return b"".join([start, *entries, bytes(4), metadata, software, strip])


def label_metadata(
    shape: tuple[int, ...],
    stamp: str,
    spacing: tuple[float, ...] | None,
    unit: str | None,
    is_time_series: bool,
    image_type: str | None,
    start_label: int,
) -> dict[str, Any]:
    """The JSON that describes a label file."""
    axes = "T" + "ZYX"[1 - len(shape) :] if is_time_series else "ZYX"[-len(shape) :]
    optional = {
        "start_label": start_label,
        IMAGE_TYPE_KEY: image_type,
        "smalti_stamp": stamp,
        "spacing": spacing,
        "unit": spacing and unit,
    }
    known = {key: value for key, value in optional.items() if value}
    return {"shape": shape, "axes": axes, LABELS_KEY: LABELS_VERSIONS[start_label]} | known


def encode_labels(
    labels: np.ndarray,
    geotags: Georeference | tuple[()],
    stamp: str,
    *,
    spacing: tuple[float, ...] | None = None,
    unit: str | None = None,
    is_time_series: bool = False,
    image_type: str | None = None,
    start_label: int = 0,
) -> bytes:
    """The bytes of labels that count from `start_label`: a TIFF, or with `geotags` a GeoTIFF."""
    metadata = label_metadata(
        labels.shape, stamp, spacing, unit, is_time_series, image_type, start_label
    )
    nodata = start_label - 1
    if geotags:
        from .geotiff import encode_geotiff

        text = json.dumps(metadata)
        return encode_geotiff(
            labels, geotags, nodata, TIFFTAG_SOFTWARE=SOFTWARE, TIFFTAG_IMAGEDESCRIPTION=text
        )
    if labels.ndim == 2 and labels.size <= _MAX_PIXELS_IN_A_STRIP and not spacing:
        return _one_strip_tiff(labels, metadata, nodata)
    dump_pages(stream := io.BytesIO(), labels, metadata, nodata)
    return stream.getvalue()


def encode_sidecar(geotags: Georeference | tuple[()], stamp: str) -> bytes | None:
    """What must lie beside the labels for a GIS to know their CRS. Nearly always nothing."""
    if not geotags:
        return None
    from .geotiff import encode_crs_sidecar

    return encode_crs_sidecar(geotags, **{FORMAT_KEY: "crs", "smalti_stamp": stamp})


def encode_picture(pixels: np.ndarray, stamp: str, workers: int = 1) -> bytes:
    """The bytes of a stamped PNG."""
    from .png import png_chunks  # on use: work on arrays must not need ISA-L

    return b"".join(png_chunks(pixels, stamp, workers))


def dump_arrays(stream: BinaryIO, kind: str, version: int, arrays: dict[str, Any]) -> None:
    """Write an uncompressed NumPy archive that names its format and version."""
    members: dict[str, Any] = {FORMAT_KEY: kind, "version": version, **arrays}
    np.savez(stream, **members)


def encode_arrays(kind: str, version: int, arrays: dict[str, Any], stamp: str) -> bytes:
    """The bytes of a stamped NumPy archive."""
    dump_arrays(stream := io.BytesIO(), kind, version, {"stamp": stamp.encode(), **arrays})
    return stream.getvalue()


def encode_json(kind: str, version: int, content: dict[str, object]) -> bytes:
    """The bytes of a JSON object that names its format and version."""
    return json.dumps({FORMAT_KEY: kind, "version": version, **content}, indent=2).encode()
