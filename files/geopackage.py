"""What a GeoPackage's SQLite header and journal say of its state. No GIS library is needed."""

import os
import struct
from collections.abc import Mapping

import numpy as np

POLYGONS_SUFFIX = ".gpkg"
SQLITE = b"SQLite format 3\0"
MAX_FIELDS = 1998  # SQLite's 2,000 columns, less the feature's id and geometry
# The journal mode, the change counters and SQLite's version. QGIS changes them by opening a file.
_VOLATILE_FIELDS = (18, 20), (24, 28), (92, 100)

Features = tuple[np.ndarray, Mapping[str, np.ndarray]]  # geometries, and their rows of a table


def without_volatile_fields(content: bytes | bytearray) -> bytearray:
    """A copy of a database, with zeros in the header's fields that change without an edit."""
    copy = bytearray(content)
    for start, end in _VOLATILE_FIELDS:
        copy[start:end] = bytes(end - start)
    return copy


def is_truncated(content: bytes) -> bool:
    """Whether a database has fewer pages than its header counts."""
    page_size, pages = struct.unpack_from(">H10xI", content, len(SQLITE))
    return len(content) < pages * (1 << 16 if page_size == 1 else page_size)


def find_journals(path: str | os.PathLike[str]) -> list[str]:
    """The journals of a GeoPackage that is open in a program. Saved edits may lie only there."""
    if not (name := os.fspath(path)).endswith(POLYGONS_SUFFIX):
        return []
    return [name + ending for ending in ("-wal", "-journal") if os.path.exists(name + ending)]


def check_not_open(path: str | os.PathLike[str]) -> None:
    """Raise `FileExistsError` if there is a journal, which SQLite would apply to a new file."""
    if journals := find_journals(path):
        raise FileExistsError(
            f"{path} is open in another program, and is kept; close it there, "
            f"or remove {os.path.basename(journals[0])} if that program has crashed"
        )
