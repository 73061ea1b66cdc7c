"""Stamps, by which a result tells what it came from and whether it has changed since.

A stamp is `v2-KEY-INPUT-CHECKSUM`: a hash of the input, the options and smalti's version; the start
of the input's own hash; and the CRC-32 of the whole file when that last field is zeros. Since the
file vouches for itself, neither a kill nor a lost manifest makes an edit look like smalti's work.
A CSV has no place for one, so its stamp is detached. Version 0.1.0 wrote KEY alone, as
0.2.0 did in contact sheets.
"""

import collections
import io
import itertools
import mmap
import re
import struct
import zipfile
import zlib
from typing import BinaryIO, NamedTuple
from xml.etree import ElementTree

import tifffile
from PIL import PngImagePlugin

from .geopackage import SQLITE, is_truncated, without_volatile_fields
from .marks import HEAD

_STAMP = re.compile(rb"v2-([0-9a-f]{32})-([0-9a-f]{16})-[0-9a-f]{8}")
_BARE_STAMP = re.compile(rb'(?:smalti_stamp\0|"smalti_stamp": "|\} *\n)([0-9a-f]{32})')
# It ends with zlib's mark of a fast compression level, which is no editor's default.
_BARE_PNG_START = re.compile(
    rb".{37}tEXtSoftware\0smalti.{8}tEXtsmalti_stamp\0.{40}IDAT\x78\x5e", re.DOTALL
)
NO_CHECKSUM = b"00000000"
_PNG_SIGNATURE_BYTES = 8
_PNG, _ZIP, _TIFF = b"\x89PNG", b"PK\3\4", (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_STREAMED = SQLITE, *_TIFF, b"{"  # the formats whose checksum is filled in place


class Stamp(NamedTuple):
    """The provenance that a result embeds: the hashes of its settings and of its input."""

    key: str
    input: str | None  # the start of its SHA-256; None in a stamp of version 0.1.0

    @classmethod
    def of(cls, key: str, sha256: str) -> "Stamp":
        return cls(key, sha256[:16])

    @property
    def text(self) -> str:
        """What an encoder embeds, and `add_checksum` completes."""
        return f"v2-{self.key}-{self.input}-{NO_CHECKSUM.decode()}"


def read_stamp(content: bytes) -> Stamp | None:
    """The stamp in a file's bytes, in either version; None if there is none."""
    if found := _STAMP.search(content):
        return Stamp(found[1].decode(), found[2].decode())
    found = _BARE_STAMP.search(content, 0, HEAD)
    return Stamp(found[1].decode(), None) if found else None


def _set_checksum(content: bytearray, end: int, digits: bytes) -> None:
    """Write the field that ends at `end`, and renew the CRC of the chunk or member that it ends."""
    content[end - len(digits) : end] = digits
    if content.startswith(_PNG):
        chunk = content[content.rindex(b"tEXt", 0, end) : end]
        struct.pack_into(">I", content, end, zlib.crc32(chunk))
    elif content.startswith(_ZIP):
        crc = zlib.crc32(content[content.rindex(b"\x93NUMPY", 0, end) : end])
        # The name follows the CRC by 16 bytes in the member's header, and by 30 in the directory.
        struct.pack_into("<I", content, content.rindex(b"stamp.npy", 0, end) - 16, crc)
        struct.pack_into("<I", content, content.rindex(b"stamp.npy", end) - 30, crc)


def add_checksum(content: bytes) -> bytes:
    """The content of a file that holds a `Stamp.text`, with the checksum filled in."""
    if (found := _STAMP.search(content)) is None:
        raise ValueError("the result holds no stamp")
    patched = bytearray(content)
    _set_checksum(patched, found.end(), NO_CHECKSUM)
    covered = without_volatile_fields(patched) if content.startswith(SQLITE) else patched
    _set_checksum(patched, found.end(), b"%08x" % zlib.crc32(covered))
    return bytes(patched)


def _checksum_of(file: BinaryIO) -> tuple[bytes, int, bytes] | None:
    """A streamed file's stamp, the place of its checksum, and what that should be."""
    with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        found = _STAMP.search(content) if content[:16].startswith(_STREAMED) else None
        stamp, place = (found[0], found.end() - len(NO_CHECKSUM)) if found else (b"", 0)
    if not stamp:
        return None
    head = file.read(place)
    crc = zlib.crc32(without_volatile_fields(head) if head.startswith(SQLITE) else head)
    crc = zlib.crc32(NO_CHECKSUM, crc)
    file.read(len(NO_CHECKSUM))
    while piece := file.read(1 << 20):
        crc = zlib.crc32(piece, crc)
    return stamp, place, b"%08x" % crc


def add_checksum_in_place(path: str) -> None:
    """`add_checksum` for a TIFF, a GeoPackage or GeoJSON of any size."""
    with open(path, "r+b") as file:
        if (found := _checksum_of(file)) is None:
            raise ValueError("the result holds no stamp")
        file.seek(found[1])
        file.write(found[2])


def read_intact_stamp(path: str) -> Stamp | None:
    """The stamp of such a file, which is not empty, if it is as smalti wrote it."""
    with open(path, "rb") as file:
        found = _checksum_of(file)
    return read_stamp(found[0]) if found and found[0].endswith(found[2]) else None


def detach_stamp(content: bytes, stamp: str) -> str:
    """The stamp for a file that cannot hold it, with that file's CRC-32 as its checksum."""
    return f"{stamp[: -len(NO_CHECKSUM)]}{zlib.crc32(content):08x}"


def has_valid_checksum(content: bytes) -> bool:
    """Whether the file is byte for byte as smalti wrote it."""
    try:
        return add_checksum(content) == content
    except (ValueError, struct.error):
        return False


def has_original_layout(content: bytes) -> bool:
    """Whether a readable file with no checksum is laid out as version 0.1.0 wrote it."""
    if content.startswith(_PNG):
        return bool(_BARE_PNG_START.match(content))
    if content.startswith(_ZIP):
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            return all(member.compress_type == zipfile.ZIP_STORED for member in archive.filelist)
    if not content.startswith(_TIFF):
        return False
    with tifffile.TiffFile(io.BytesIO(content)) as file:
        end = 0
        for page in file.pages:  # a strip that is rewritten in place moves, or leaves a gap
            *starts, end = itertools.accumulate(page.databytecounts, initial=page.dataoffsets[0])
            if tuple(starts) != page.dataoffsets or page.compression != 8:
                return False
        return end == len(content) and file.pages.first.software == "smalti"


def _decodes_as_tiff(content: bytes) -> bool:
    """Whether every page of a TIFF is present and can be decompressed."""
    with tifffile.TiffFile(io.BytesIO(content)) as file:
        for page in file.pages:
            strips = zip(page.dataoffsets, page.databytecounts, strict=True)
            if not page.size or max(map(sum, strips)) > len(content):
                return False
            if page.compression in tifffile.TIFF.DECOMPRESSORS:
                collections.deque(page.segments(maxworkers=1), maxlen=0)
        # tifffile stops in silence at a page that is cut off. The last one links to no other.
        link, size = file.pages.next_page_offset or 0, file.tiff.offsetsize
        return len(file.pages) > 0 and content[link : link + size] == bytes(size)


def is_damaged(content: bytes) -> bool:
    """Whether the file is cut short or corrupt, which an edited one is not."""
    try:
        if content.startswith(_PNG):
            # Only the chunks' checksums: Pillow refuses to parse an editor's largest metadata.
            PngImagePlugin.ChunkStream(io.BytesIO(content[_PNG_SIGNATURE_BYTES:])).verify()
            return b"IEND\xaeB`\x82" not in content
        if content.startswith(_ZIP):
            with zipfile.ZipFile(io.BytesIO(content)) as archive:
                return archive.testzip() is not None
        if content.startswith(_TIFF):
            return not _decodes_as_tiff(content)
        if content.startswith(SQLITE):
            return is_truncated(content)
        if content.startswith(b"<PAMDataset"):
            ElementTree.fromstring(content)
    except MemoryError:
        raise
    except NotImplementedError:  # an editor has used a feature that the decoder lacks
        return False
    except Exception:  # each decoder has errors of its own
        return True
    return len(content) < len(_PNG) or content.startswith(bytes(8))  # else in some other format
