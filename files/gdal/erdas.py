"""Checks where an ERDAS Imagine file says that its pixels and overviews lie."""

import mmap
import re
import struct

SIGNATURE = b"EHFA_HEADER_TAG"
_HEADER_POINTER = 16
_ROOT_POINTER = 8  # within the header
_NODE = struct.Struct("<I8x3I")  # the next node, the first child, and the data's offset and size
# GDAL joins each name to the raster's folder. One step up stays among the files that were checked.
_TWO_FOLDERS_UP = re.compile(rb"\.\.[/\\][./\\]*\.\.")


def check_names_stay_near(path: str) -> None:
    """Raise `ValueError` if it is an ERDAS file, and a node holds a path two folders up."""
    with open(path, "rb") as file:
        if file.read(len(SIGNATURE)).upper() != SIGNATURE:
            return
        content = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)

    def pointer_at(offset: int) -> int:
        return int.from_bytes(content[offset : offset + 4], "little")

    with content:
        waiting, seen = [pointer_at(pointer_at(_HEADER_POINTER) + _ROOT_POINTER)], {0}
        for node in waiting:
            if node in seen or node + _NODE.size > len(content):
                continue
            seen.add(node)
            following, child, start, size = _NODE.unpack_from(content, node)
            if _TWO_FOLDERS_UP.search(content, start, start + size):
                raise ValueError(
                    "it names a file in another folder; "
                    "if you trust it, convert it to a GeoTIFF with gdal_translate"
                )
            waiting += [following, child]
