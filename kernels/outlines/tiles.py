"""Traces outlines tile by tile, to the vertices that the whole image would give.

Tiles come in raster order, and are made of whole cells. Each owns the top left corners of its
pixels, and the last ones also own the image's frame.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np

from ...core.arrays import as_readonly_contiguous
from ..labels.cpu.runs import find_runs
from .simplification import MARGIN, trace_outlines
from .vertices import Vertices

Tile = Sequence[np.ndarray]  # its top, left, bottom and right; its runs' lengths; their labels


def encode_tile(window: Sequence[slice], block: np.ndarray) -> Tile:
    """The run-length encoding of a (1, height, width) block of labels."""
    rows, columns = window[-2:]
    labels = as_readonly_contiguous(block, np.int32)
    starts = find_runs(labels, False, 1).starts
    box = np.array([rows.start, columns.start, rows.stop, columns.stop])
    return [box, np.diff(starts), labels.ravel()[starts[:-1]]]


def _select(vertices: Vertices, places: np.ndarray) -> Vertices:
    return Vertices(*(array.take(places, axis=0) for array in vertices))


def join_vertices(parts: Iterable[Vertices]) -> Vertices:
    """Those of several tiles, in raster order."""
    joined = Vertices(*map(np.concatenate, zip(*parts, strict=True)))
    return _select(joined, np.argsort(joined.points[:, 1], kind="stable"))


def _with_margins(tiles: Iterable[Tile], width: int) -> Iterator[tuple[list[int], np.ndarray]]:
    """Each tile's box, and its labels with those that lie just above and to the left."""
    above = np.empty((MARGIN, width), np.int32)
    beside = above[:, :0]
    for box, lengths, labels in tiles:
        top, left, bottom, right = box.tolist()
        rows, columns = min(top, MARGIN), min(left, MARGIN)
        block = np.empty((rows + bottom - top, columns + right - left), np.int32)
        block[rows:, columns:] = labels.repeat(lengths).reshape(bottom - top, -1)
        block[:rows, columns:] = above[:rows, left:right]
        if columns:
            block[:, :columns] = beside
        if bottom - top >= MARGIN:  # else no tile lies below
            above[:, left:right] = block[-MARGIN:, columns:]
        beside = block[:, -MARGIN:].copy()
        yield box.tolist(), block


def trace_tiles(
    tiles: Iterable[Tile], shape: Sequence[int], tolerance: float, workers: int
) -> Iterator[Vertices]:
    """The vertices that each tile owns. Several images of this shape may follow one another."""
    height, width = shape
    for (top, left, bottom, right), block in _with_margins(tiles, width):
        corner_y, corner_x = bottom - block.shape[0], right - block.shape[1]
        labels = as_readonly_contiguous(block)
        vertices = trace_outlines(labels, tolerance, workers, corner_y, corner_x)
        x, y = vertices.points.T
        x += corner_x
        y += corner_y
        is_owned = (x >= left) & (y >= top)
        is_owned &= (x < right) | (right == width)
        is_owned &= (y < bottom) | (bottom == height)
        yield _select(vertices, np.flatnonzero(is_owned))


def complete_outlines(
    read_tiles: Callable[[], Iterable[Tile]], count: int, tolerance: float
) -> Iterator[Vertices]:
    """All the vertices of some of `count` labels at a time, as soon as their last tile has come.

    The tiles are read three times, so that only the vertices of unfinished labels are held.
    """
    shape = np.max([box[2:] for box, _, _ in read_tiles()], axis=0).tolist()
    last_tiles = np.empty(count + 1, np.int32)
    for number, vertices in enumerate(trace_tiles(read_tiles(), shape, 0, 1)):
        last_tiles[vertices.labels] = number
    last_tiles[-1] = -1  # of the outside

    waiting = defaultdict(list)
    for number, vertices in enumerate(trace_tiles(read_tiles(), shape, tolerance, 1)):
        due = last_tiles[vertices.labels]
        for tile in np.flatnonzero(np.bincount(due[due >= 0])).tolist():
            places = np.flatnonzero((due == tile).any(axis=1))
            part = _select(vertices, places)
            part.labels[due[places] != tile] = -1
            waiting[tile].append(part)
        if number in waiting:
            yield join_vertices(waiting.pop(number))
