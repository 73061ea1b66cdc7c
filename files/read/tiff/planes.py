"""Decodes windows of a TIFF's planes: the pages of a stack, or the main image of a slide."""

import contextlib
import math
from collections.abc import Iterable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
from tifffile import TiffFile, TiffFrame, TiffPage, TiffPageSeries

from ...picture import Window
from ..display import Decoded


def _page_at(file: TiffFile, offset: int) -> TiffPage:
    """The page whose tags lie there. Finding it by its number would walk through all before it."""
    file.filehandle.seek(offset)
    return TiffPage(file, 0)


def _read_plane(page: TiffPage, sample: int, rows: slice, columns: slice, out: np.ndarray) -> None:
    """Decode some rows and columns of a page, or of one of its samples that lie apart."""
    (high, wide), file = _segment_shape(page), page.parent.filehandle
    down, across = -(-page.imagelength // high), -(-page.imagewidth // wide)
    for top in range(rows.start // high * high, rows.stop, high):
        for left in range(columns.start // wide * wide, columns.stop, wide):
            index = (sample * down + top // high) * across + left // wide
            file.seek(page.dataoffsets[index])
            if len(content := file.read(page.databytecounts[index])) < page.databytecounts[index]:
                raise ValueError("it is cut short")
            tile = page.decode(
                content or None, index, jpegtables=page.jpegtables, jpegheader=page.jpegheader
            )[0]
            y, x = top - rows.start, left - columns.start
            target = out[max(y, 0) : y + high, max(x, 0) : x + wide]
            if tile is None:
                target[...] = 0
            else:
                target[...] = tile[0, max(-y, 0) :, max(-x, 0) :][: len(target), : target.shape[1]]


def _segment_shape(page: TiffPage) -> tuple[int, int]:
    if page.is_tiled:
        return page.tilelength, page.tilewidth
    return min(page.rowsperstrip, page.imagelength), page.imagewidth


def _stored_tiles(page: TiffPage | TiffFrame) -> np.ndarray:
    """Whether each tile is in the file, by plane, row and column. Scanners skip empty glass."""
    key = page.keyframe
    assert key is not None
    is_stored = np.logical_and(page.dataoffsets, page.databytecounts)
    down, across = -(-key.imagelength // key.tilelength), -(-key.imagewidth // key.tilewidth)
    return is_stored.reshape(-1, down, across)


def lacks_tiles(parts: list[TiffPageSeries]) -> bool:
    """Whether some tile of the series was never stored."""
    if not parts[0].keyframe.is_tiled:
        return False
    pages = (page for series in parts for page in series if page is not None)
    return any(0 in page.dataoffsets or 0 in page.databytecounts for page in pages)


class TiffPlanes(NamedTuple):
    """Where a TIFF's planes lie. A plane is a page, or one of a page's samples that lie apart."""

    numbers: np.ndarray  # of the planes, by the picture's time points and slices, then channels
    shape: tuple[int, int, int]  # a plane's rows, columns and samples
    dtype: np.dtype  # as stored
    block: tuple[int, int]  # what is decoded at once
    paths: tuple[str, ...]
    pages: np.ndarray  # rows of a place in `paths` and an offset; none if `start` is given
    start: int | None  # of the planes' bytes, if they are raw and follow one another
    stored: np.ndarray | None = None  # if some tiles are absent, where any channel has one

    def read_mask(self, window: Window, band: int = 0) -> np.ndarray:
        """Where the window has stored pixels, which is the same for every band."""
        assert self.stored is not None
        rows, columns = (np.arange(part.start, part.stop) for part in window[-2:])
        tiles = self.stored[window[:-2]]
        return tiles.take(rows // self.block[0], axis=-2).take(columns // self.block[1], axis=-1)

    def _decode_raw(self, start: int, window: Window, numbers: np.ndarray, out: np.ndarray) -> None:
        (rows, columns), row_bytes = window, math.prod(self.shape[1:]) * self.dtype.itemsize
        shape = rows.stop - rows.start, *self.shape[1:]
        for place, number in np.ndenumerate(numbers):
            offset = start + (int(number) * self.shape[0] + rows.start) * row_bytes
            out[place] = np.memmap(self.paths[0], self.dtype, "r", offset, shape)[:, columns]

    def _decode_pages(self, window: Window, numbers: np.ndarray, out: np.ndarray) -> None:
        in_page = self.numbers.size // len(self.pages)
        holders, offsets = np.moveaxis(self.pages[numbers // in_page], -1, 0)
        for holder in np.unique(holders).tolist():
            with TiffFile(self.paths[holder], is_mmstack=False) as file:
                for place in map(tuple, np.argwhere(holders == holder)):
                    page, sample = _page_at(file, int(offsets[place])), numbers[place] % in_page
                    _read_plane(page, int(sample), window[0], window[1], out[place])

    def decode(self, windows: Iterable[Window]) -> Iterator[Decoded]:
        for window in windows:
            numbers, plane = self.numbers[window[:-2]], window[-2:]
            sizes = [part.stop - part.start for part in window]
            shape = *sizes, numbers.shape[-1], self.shape[2]
            pixels = np.empty(shape, self.dtype.newbyteorder("="))
            by_plane = np.moveaxis(pixels, -2, len(sizes) - 2)
            if self.start is None:
                self._decode_pages(plane, numbers, by_plane)
            else:
                self._decode_raw(self.start, plane, numbers, by_plane)
            read_mask = None if self.stored is None else partial(self.read_mask, window)
            yield Decoded(pixels.reshape(*sizes, -1), read_mask)


def find_planes(
    parts: list[TiffPageSeries], shape: tuple[int, ...], kept: list[int]
) -> TiffPlanes | None:
    """The planes of stacked series, whose axes `kept` are not channels. None for an odd layout."""
    main, key = parts[0], parts[0].keyframe
    *outer, rows, columns = kept
    plane = shape[rows], shape[columns], math.prod(shape[columns + 1 :])
    if columns != rows + 1 or max(kept) > columns or (1, *plane) != key.shaped[1:] or not key.dtype:
        return None
    numbers = np.arange(math.prod(shape[:rows])).reshape(shape[:rows])
    numbers = np.moveaxis(numbers, outer, range(len(outer)))
    numbers = numbers.reshape(*numbers.shape[: len(outer)], -1)
    dtype = key.dtype.newbyteorder(key.parent.byteorder)
    if not parts[1:] and not main.is_multifile and main.dataoffset is not None:
        paths, block = (key.parent.filehandle.path,), (1, 1)
        return TiffPlanes(numbers, plane, dtype, block, paths, np.empty(0), main.dataoffset)
    pages = [page for series in parts for page in series if page is not None]
    if len(pages) * key.shaped[0] != numbers.size or not all(page.offset for page in pages):
        return None
    holders: dict[str, int] = {}
    places = [(holders.setdefault(p.parent.filehandle.path, len(holders)), p.offset) for p in pages]
    # tifffile mends the offsets of some formats, which a page that is read alone would lack.
    with contextlib.closing(TiffFile(pages[-1].parent.filehandle.path, is_mmstack=False)) as file:
        last = _page_at(file, pages[-1].offset)
    if (last.dataoffsets, last.databytecounts) != (pages[-1].dataoffsets, pages[-1].databytecounts):
        return None
    block, stored = _segment_shape(key), None
    if lacks_tiles(parts):
        by_plane = np.concatenate([_stored_tiles(page) for page in pages])
        stored = np.asarray(by_plane[numbers].any(axis=-3))
    return TiffPlanes(numbers, plane, dtype, block, tuple(holders), np.array(places), None, stored)
