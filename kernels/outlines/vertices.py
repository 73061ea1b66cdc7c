"""Finds the vertices of a label image: the pixel corners where boundaries turn or meet.

The vertex (x, y) is the top left corner of the pixel in column x and row y. In raster order, an
edge along a row joins two consecutive vertices, and an edge along a column joins two that follow
one another in that column. So the vertices and the labels around them tell every outline.
"""

import functools
from typing import NamedTuple

import numpy as np

from ..labels.cpu.runs import WORD, count_borders
from ..runtime.jit import helper, kernel, signed, unsigned
from ..runtime.pool import map_ranges
from ..simd.vectors import count_bits, lowest_bit

# Both go clockwise as an image is shown: a direction's number is that of the quadrant on its right.
EAST, SOUTH, WEST, NORTH = range(4)
SOUTHEAST, SOUTHWEST, NORTHWEST, NORTHEAST = range(4)
# Paths run ahead of a sweep, and each step waits for the last, so the sweep prefetches for them.
LOOKAHEAD = 1 << 14
_WORD_SHIFT = WORD.bit_length() - 1


class Vertices(NamedTuple):
    """Vertices in raster order."""

    points: np.ndarray  # (n, 2) int32 x and y
    labels: np.ndarray  # (n, 4) int32 of the quadrants; -1 beyond the image
    is_kept: np.ndarray  # false for those that simplification has dropped


class VertexIndex(NamedTuple):
    """Tells in constant time which vertices lie in a stretch of a row."""

    bitmap: np.ndarray  # (height + 1, words) int64, with a bit for each pixel corner
    ranks: np.ndarray  # the count of vertices before each word


@helper
def vertices_between(index: VertexIndex, left: int, right: int, y: int) -> tuple[int, int]:
    """The start and the stop of the vertices in a row from `left` to `right`, both included."""
    row = unsigned(y)
    first, last = unsigned(left >> _WORD_SHIFT), unsigned(right >> _WORD_SHIFT)
    before = count_bits(index.bitmap[row, first] & ((1 << (left & (WORD - 1))) - 1))
    through = count_bits(index.bitmap[row, last] & ((2 << (right & (WORD - 1))) - 1))
    return index.ranks[row, first] + before, index.ranks[row, last] + through


@helper
def has_edge(labels: np.ndarray, vertex: int, direction: int) -> bool:
    at = unsigned(vertex)
    return labels[at, unsigned(direction)] != labels[at, unsigned((direction - 1) & 3)]


@helper
def neighbor(links: np.ndarray, vertex: int, direction: int) -> int:
    """The vertex at the other end of an edge."""
    if direction & 1:  # a path alternates between the axes, so this branch is predictable
        return signed(links[unsigned(vertex), unsigned(direction >> 1)])
    return vertex + (1 if direction == EAST else -1)


@helper
def _label_at(labels: np.ndarray, x: int, y: int) -> int:
    height, width = labels.shape
    return labels[unsigned(y), unsigned(x)] if 0 <= x < width and 0 <= y < height else -1


@kernel
def _list_vertices(
    labels: np.ndarray, index: VertexIndex, vertices: Vertices, start: int, stop: int
) -> None:
    for y in range(start, stop):
        vertex = signed(index.ranks[y, 0])
        for word in range(index.bitmap.shape[1]):
            found = index.bitmap[unsigned(y), word]
            while found:
                x = word * WORD + lowest_bit(found)
                at = unsigned(vertex)
                vertices.points[at, 0] = x
                vertices.points[at, 1] = y
                vertices.labels[at, SOUTHEAST] = _label_at(labels, x, y)
                vertices.labels[at, SOUTHWEST] = _label_at(labels, x - 1, y)
                vertices.labels[at, NORTHWEST] = _label_at(labels, x - 1, y - 1)
                vertices.labels[at, NORTHEAST] = _label_at(labels, x, y - 1)
                vertex += 1
                found &= found - 1


@kernel
def _link_columns(
    points: np.ndarray, latest: np.ndarray, links: np.ndarray, start: int, stop: int
) -> None:
    for vertex in range(start, stop):
        x = unsigned(points[unsigned(vertex), 0])
        above = latest[x]
        links[unsigned(vertex), 1] = above
        if above >= 0:
            links[unsigned(above), 0] = vertex
        latest[x] = vertex


def _vertex_bitmap(labels: np.ndarray, workers: int) -> np.ndarray:
    """A bit for each corner with both a vertical and a horizontal edge. The frame has edges too."""
    height, width = labels.shape
    borders = count_borders(labels[None], True, workers).borders.view(np.uint64)
    words, end = width // WORD + 1, np.uint64(1 << width % WORD)

    vertical = np.zeros((height + 2, words), np.uint64)
    vertical[1:-1, : borders.shape[2]] = borders[:, 0]
    vertical[1:-1, -1] |= end

    eastward = np.full((height + 1, words), ~np.uint64(0))
    eastward[1:-1, : borders.shape[2]] = borders[1:, 1]
    eastward[:, -1] &= end - 1
    horizontal = eastward | eastward << 1
    horizontal[:, 1:] |= eastward[:, :-1] >> (WORD - 1)
    return (horizontal & (vertical[:-1] | vertical[1:])).view(np.int64)


def find_vertices(labels: np.ndarray, workers: int) -> tuple[Vertices, VertexIndex]:
    """The vertices of a read-only (height, width) int32 array."""
    bitmap = _vertex_bitmap(labels, workers)
    counts = np.bitwise_count(bitmap.view(np.uint64))
    ranks = counts.cumsum(dtype=np.int64).reshape(bitmap.shape)
    total = int(ranks[-1, -1])
    check_vertex_count(total)
    ranks -= counts
    index = VertexIndex(bitmap, ranks)
    points, around = np.empty((total, 2), np.int32), np.empty((total, 4), np.int32)
    vertices = Vertices(points, around, np.ones(total, bool))
    listing = functools.partial(_list_vertices, labels, index, vertices)
    map_ranges(listing, len(bitmap), bitmap.size + 15 * total, workers)
    return vertices, index


def check_vertex_count(count: int) -> None:
    if count >= 2**31:
        raise ValueError(f"the outlines have {count:,} vertices, and the limit is 2³¹; crop labels")


def link_columns(points: np.ndarray) -> np.ndarray:
    """The (n, 2) vertices below and above each, for `neighbor`. Only those along edges are set."""
    links = np.empty((len(points), 2), np.int32)
    latest = np.full(points[:, 0].max(initial=0) + 1, -1, np.int32)
    map_ranges(
        functools.partial(_link_columns, points, latest, links), len(points), 4 * len(points)
    )
    return links
