"""Writes a label file from tiles that were compressed elsewhere."""

import io
import math
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

import imagecodecs
import numpy as np
import tifffile

from ..picture import Picture, Window
from .encoding import dump_pages, encode_labels, label_metadata

TILE = 256
_MAX_CLASSIC_BYTES = 2**32 - 2**28
_FIRST_PRIVATE_TAG = 2**15


def compress_tiles(labels: np.ndarray) -> list[np.ndarray]:
    """The bytes of the TIFF tiles of (z, y, x) labels, in raster order, and the length of each."""
    tiles = []
    for plane in labels:
        padded = np.pad(plane, [(0, -size % TILE) for size in plane.shape])
        for row in padded.reshape(-1, TILE, padded.shape[1] // TILE, TILE).swapaxes(1, 2):
            tiles += [imagecodecs.zlibng_encode(t.astype("<i4", "C").data, level=2) for t in row]
    return [np.frombuffer(b"".join(tiles), np.uint8), np.array(list(map(len, tiles)))]


def _in_page_order(
    shape: tuple[int, ...], blocks: Iterable[tuple[Window, list[np.ndarray]]], folder: Path
) -> Iterator[bytes]:
    """The tiles of all the blocks. They wait on disk, since a page has some of many blocks."""
    counts = *shape[:-2], *(-(-size // TILE) for size in shape[-2:])
    starts, lengths = np.zeros(counts, np.int64), np.zeros(counts, np.int64)
    with tempfile.TemporaryFile(dir=folder) as spool:
        for window, (content, own) in blocks:
            place = *window[:-2], *(slice(p.start // TILE, -(-p.stop // TILE)) for p in window[-2:])
            lengths[place].flat[:], starts[place].flat[:] = own, spool.tell() + own.cumsum() - own
            spool.write(content.data)
        for start, length in zip(map(int, starts.flat), map(int, lengths.flat), strict=True):
            spool.seek(start)
            yield spool.read(length)


def write_tiled_labels(
    path: str,
    shape: tuple[int, ...],
    blocks: Iterable[tuple[Window, list[np.ndarray]]],
    header: Picture,
    stamp: str,
    image_type: str | None,
    start_label: int,
) -> None:
    """A new tiled TIFF with the tags that `encode_labels` gives a picture like `header`.

    `blocks` are windows that start at whole tiles, with what `compress_tiles` gives for each.
    """
    tags = []
    if header.geotags:
        model = encode_labels(np.zeros((2, 2), np.int32), header.geotags, stamp)
        with tifffile.TiffFile(io.BytesIO(model)) as file:
            tags = [t.astuple() for t in file.pages.first.tags if t.code >= _FIRST_PRIVATE_TAG]
    metadata = label_metadata(
        shape, stamp, header.spacing, header.unit, header.is_time_series, image_type, start_label
    )
    with open(path, "x+b") as stream:
        dump_pages(
            stream,
            _in_page_order(shape, blocks, Path(path).parent),
            metadata,
            start_label - 1,
            tags,
            shape=shape,
            dtype=np.int32,
            byteorder="<",
            bigtiff=4 * math.prod(shape) > _MAX_CLASSIC_BYTES,
            tile=(TILE, TILE),
        )
