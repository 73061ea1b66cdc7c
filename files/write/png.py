"""A fast PNG encoder: Paeth's filter in NumPy, and ISA-L or zlib-ng for Deflate.

libpng, in Pillow, OpenCV and imagecodecs, takes several times as long at its fastest setting.
"""

import itertools
import struct
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from isal import isal_zlib

from ...core.threads import check_stop
from ..marks import SOFTWARE

_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_COLOR_TYPES = {1: 0, 2: 4, 3: 2, 4: 6}  # by the number of channels
_PAETH = 4
_STRIP_BYTES = 1 << 16  # the filter's temporary arrays stay in the cache
# In a filtered photograph a distant match is chance, and takes more bits than it saves.
_WINDOW_BITS = 9
_ZLIB_HEADER = b"\x18\x19"  # Deflate, with that window
_LAST_BLOCK = b"\x03\x00"  # an empty one
_STRIPS_PER_BAND = 8
_SAMPLED_ROWS = 32
_MIN_FLAT_FRACTION = 0.85


def _chunk(kind: bytes, content: bytes) -> bytes:
    checksum = isal_zlib.crc32(content, isal_zlib.crc32(kind))
    return struct.pack(">I4s", len(content), kind) + content + struct.pack(">I", checksum)


def _paeth(left: np.ndarray, above: np.ndarray, corner: np.ndarray) -> np.ndarray:
    """Whichever of the three is nearest to `left + above - corner`, in 8-bit arithmetic."""
    low, high = np.minimum(left, above), np.maximum(left, above)
    nearest = np.minimum(np.maximum(corner, low), high)
    rise, fall = high - nearest, nearest - low
    # The corner itself wins only in the middle third of the way from `low` to `high`.
    nearest += rise * (fall <= rise // 2).view(np.uint8)
    nearest -= fall * (rise <= fall // 2).view(np.uint8)
    return nearest


def _stored_rows(pixels: np.ndarray) -> np.ndarray:
    """Each row's bytes, as PNG lays them out."""
    rows = pixels.reshape(len(pixels), -1)
    if rows.dtype == bool:
        return np.packbits(rows, axis=1)
    return np.ascontiguousarray(rows, rows.dtype.newbyteorder(">")).view(np.uint8)


def _filtered_strips(pixels: np.ndarray) -> Iterator[bytes]:
    """Scanlines, each of a filter's number and then the errors of its prediction."""
    step, height = pixels[0, 0].nbytes, max(_STRIP_BYTES // pixels[0].nbytes, 1)
    length = _stored_rows(pixels[:1]).size
    # The row above the strip, and a pixel of zeros before each row.
    padded = np.zeros((height + 1, step + length), np.uint8)
    for top in range(0, len(pixels), height):
        check_stop()
        rows = _stored_rows(pixels[top : top + height])
        padded[0] = padded[-1]
        own, before = padded[1 : len(rows) + 1], padded[: len(rows)]
        own[:, step:] = rows
        lines = np.full((len(rows), 1 + length), _PAETH, np.uint8)
        predicted = _paeth(own[:, :-step], before[:, step:], before[:, :-step])
        np.subtract(rows, predicted, out=lines[:, 1:])
        yield lines.tobytes()


def _is_flat(pixels: np.ndarray) -> bool:
    """Whether nearly every value repeats the one above, as in a mask or a mosaic."""
    step = len(pixels) // _SAMPLED_ROWS + 1
    repeats = pixels[1::step] == pixels[:-1:step]
    return np.count_nonzero(repeats) > _MIN_FLAT_FRACTION * repeats.size


def _deflate(strips: list[bytes]) -> bytes:
    """Deflate blocks that end on a whole byte, so that others can follow them."""
    compressor = isal_zlib.compressobj(level=2, wbits=-_WINDOW_BITS)
    return compressor.compress(b"".join(strips)) + compressor.flush(isal_zlib.Z_SYNC_FLUSH)


def _compressed_in_bands(pixels: np.ndarray, workers: int) -> Iterator[bytes]:
    """The pieces of one zlib stream, whose bands are compressed apart, as pigz does."""
    checksum = isal_zlib.adler32(b"")

    def bands() -> Iterator[list[bytes]]:
        nonlocal checksum
        strips = _filtered_strips(pixels)
        while band := list(itertools.islice(strips, _STRIPS_PER_BAND)):
            for strip in band:
                checksum = isal_zlib.adler32(strip, checksum)
            yield band

    yield _ZLIB_HEADER
    if workers == 1 or pixels.nbytes <= _STRIPS_PER_BAND * _STRIP_BYTES:
        yield from map(_deflate, bands())
    else:
        with ThreadPoolExecutor(workers) as pool:
            yield from pool.map(_deflate, bands())
    yield _LAST_BLOCK + struct.pack(">I", checksum)


def _compressed(pixels: np.ndarray, workers: int) -> Iterator[bytes]:
    """The pieces of one zlib stream. ISA-L is faster on grain, and zlib-ng packs runs better."""
    if _is_flat(pixels):
        import imagecodecs

        yield bytes(imagecodecs.zlibng_encode(b"".join(_filtered_strips(pixels)), level=2))
    else:
        yield from _compressed_in_bands(pixels, workers)


def png_chunks(pixels: np.ndarray, stamp: str = "", workers: int = 1) -> Iterator[bytes]:
    """The pieces of a PNG with smalti's Software tag, and the stamp if there is one.

    `pixels` is bool, uint8 or uint16, with any channels last. The bytes do not depend on `workers`.
    """
    height, width, channels = np.atleast_3d(pixels).shape
    depth = 1 if pixels.dtype == bool else 8 * pixels.itemsize
    yield _SIGNATURE
    yield _chunk(b"IHDR", struct.pack(">IIBB3x", width, height, depth, _COLOR_TYPES[channels]))
    yield _chunk(b"tEXt", b"Software\0" + SOFTWARE.encode())
    if stamp:
        yield _chunk(b"tEXt", b"smalti_stamp\0" + stamp.encode())
    yield from (_chunk(b"IDAT", piece) for piece in _compressed(pixels, workers))
    yield _chunk(b"IEND", b"")
