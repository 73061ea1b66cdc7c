"""The bytes of smalti's formats.

A stamp names the input and options that a result came from. Every format keeps it within the first
`HEAD` bytes, so one small read tells whether a result is current.
"""

import io
import json
import struct
from typing import Any, BinaryIO

import numpy as np
import tifffile
from PIL import Image, PngImagePlugin

SOFTWARE = "smalti"
FORMAT_KEY = "smalti_format"
LABELS_VERSION = 1
HEAD = 4096

_MOST_PIXELS_IN_A_STRIP = 1 << 22
_ASCII, _SHORT, _LONG = 2, 3, 4


def _description(labels: np.ndarray, stamp: str) -> dict[str, Any]:
    notes = {"axes": "ZYX"[-labels.ndim :], "smalti_labels": LABELS_VERSION}
    return notes | {"smalti_stamp": stamp} if stamp else notes


def dump_labels(
    stream: BinaryIO, labels: np.ndarray, geotags: tuple[Any, ...], stamp: str = ""
) -> None:
    tifffile.imwrite(
        stream,
        labels,
        photometric="minisblack",
        compression="zlib",
        compressionargs={"level": 1},
        software=SOFTWARE,
        metadata=_description(labels, stamp),
        extratags=geotags,
    )


def _one_strip_tiff(labels: np.ndarray, stamp: str) -> bytes:
    """What `dump_labels` writes, without tifffile's millisecond under the GIL."""
    import imagecodecs

    height, width = labels.shape
    values: Any = np.ascontiguousarray(labels, "<i4")
    strip = imagecodecs.zlibng_encode(values, level=2)
    notes = json.dumps({"shape": labels.shape, **_description(labels, stamp)}).encode()
    notes += bytes(2 - len(notes) % 2)  # ends the text, and keeps offsets even
    software = SOFTWARE.encode() + bytes(2)
    notes_at = 8 + 2 + 13 * 12 + 4
    software_at = notes_at + len(notes)
    tags = (
        (256, _LONG, 1, width),
        (257, _LONG, 1, height),
        (258, _SHORT, 1, 32),  # bits
        (259, _SHORT, 1, 8),  # Deflate
        (262, _SHORT, 1, 1),  # black is zero
        (270, _ASCII, notes.index(0) + 1, notes_at),
        (273, _LONG, 1, software_at + len(software)),  # where the strip is
        (277, _SHORT, 1, 1),  # samples in a pixel
        (278, _LONG, 1, height),  # rows in a strip
        (279, _LONG, 1, len(strip)),
        (284, _SHORT, 1, 1),  # samples are interleaved
        (305, _ASCII, len(SOFTWARE) + 1, software_at),
        (339, _SHORT, 1, 2),  # signed integers
    )
    entries = [struct.pack("<HHII", *tag) for tag in tags]
    start = struct.pack("<2sHIH", b"II", 42, 8, len(tags))
    return b"".join([start, *entries, bytes(4), notes, software, strip])


def encode_labels(labels: np.ndarray, geotags: tuple[Any, ...], stamp: str) -> bytes:
    if labels.ndim == 2 and labels.size <= _MOST_PIXELS_IN_A_STRIP and not geotags:
        return _one_strip_tiff(labels, stamp)
    dump_labels(stream := io.BytesIO(), labels, geotags, stamp)
    return stream.getvalue()


def dump_picture(stream: BinaryIO, pixels: np.ndarray, stamp: str = "") -> None:
    notes = PngImagePlugin.PngInfo()
    notes.add_text("Software", SOFTWARE)
    if stamp:
        notes.add_text("smalti_stamp", stamp)
    Image.fromarray(pixels).save(stream, "PNG", pnginfo=notes, compress_level=3)


def encode_picture(pixels: np.ndarray, stamp: str) -> bytes:
    dump_picture(stream := io.BytesIO(), pixels, stamp)
    return stream.getvalue()


def dump_arrays(stream: BinaryIO, kind: str, version: int, arrays: dict[str, Any]) -> None:
    members: dict[str, Any] = {FORMAT_KEY: kind, "version": version, **arrays}
    np.savez(stream, **members)


def encode_arrays(kind: str, version: int, arrays: dict[str, Any], stamp: str) -> bytes:
    dump_arrays(stream := io.BytesIO(), kind, version, {"stamp": stamp.encode(), **arrays})
    return stream.getvalue()


def encode_json(kind: str, version: int, content: dict[str, Any]) -> bytes:
    return json.dumps({FORMAT_KEY: kind, "version": version, **content}, indent=2).encode()
