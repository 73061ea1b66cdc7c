"""Simplifies the arcs that two regions share, without changing how any regions touch.

Each arc is simplified once, by Douglas and Peucker's method. A shortcut is taken only if no other
vertex of the exact outlines lies on it, or between it and the stretch that it replaces. Then no two
shortcuts cross, and none jumps over a region (de Berg, van Kreveld and Schirra 1998; Saalfeld
1999). No arc depends on what becomes of another, so any order gives the same result.

An arc runs between pinned vertices: where boundaries meet, on the image's frame, and where it
leaves a cell of a fixed grid. So a tile of whole cells needs only a margin above and to its left.
"""

import functools
from typing import NamedTuple

import numpy as np

from ..runtime.jit import helper, kernel, signed, unsigned
from ..runtime.pool import map_ranges
from ..simd.vectors import prefetch
from .vertices import (
    EAST,
    LOOKAHEAD,
    NORTH,
    SOUTH,
    WEST,
    VertexIndex,
    Vertices,
    find_vertices,
    has_edge,
    link_columns,
    neighbor,
    vertices_between,
)

_CELL_SHIFT = 8
CELL = 1 << _CELL_SHIFT
_REACH = 16  # of an arc beyond its cell; a longer edge into the cell is pinned at both ends
MARGIN = _REACH + 1
_MAX_ARC = CELL**2 + 2  # vertices, with both ends


class _Outlines(NamedTuple):
    points: np.ndarray
    labels: np.ndarray
    is_kept: np.ndarray
    links: np.ndarray
    is_pinned: np.ndarray
    places: np.ndarray  # a number that counts along each arc; -1 until its arc is traced
    # From the corner of the first cell to that of the image.
    shift_x: int
    shift_y: int


@helper
def _point(outlines: _Outlines, vertex: int) -> tuple[int, int]:
    at = unsigned(vertex)
    return signed(outlines.points[at, 0]), signed(outlines.points[at, 1])


@helper
def _cell(outlines: _Outlines, vertex: int) -> tuple[int, int]:
    x, y = _point(outlines, vertex)
    return (x + outlines.shift_x) >> _CELL_SHIFT, (y + outlines.shift_y) >> _CELL_SHIFT


@helper
def _corner_edges(outlines: _Outlines, vertex: int) -> tuple[int, int]:
    """The directions of a corner's horizontal and vertical edges."""
    across = EAST if has_edge(outlines.labels, vertex, EAST) else WEST
    along = SOUTH if has_edge(outlines.labels, vertex, SOUTH) else NORTH
    return across, along


@helper
def _is_cut(position: int, other: int) -> bool:
    """Whether an edge's end is pinned by the grid, given the places of both ends along it."""
    is_near = (position - _REACH <= other) & (other < position)
    return (position >> _CELL_SHIFT != other >> _CELL_SHIFT) & (not is_near)


@kernel
def _pin(outlines: _Outlines, width: int, height: int, start: int, stop: int) -> None:
    for vertex in range(start, stop):
        x, y = _point(outlines, vertex)
        edges = 0
        for direction in range(4):
            edges += has_edge(outlines.labels, vertex, direction)
        is_pinned = edges != 2 or x == 0 or y == 0 or x == width or y == height
        if not is_pinned:
            across, along = _corner_edges(outlines, vertex)
            other_x, _ = _point(outlines, neighbor(outlines.links, vertex, across))
            _, other_y = _point(outlines, neighbor(outlines.links, vertex, along))
            is_pinned = _is_cut(x + outlines.shift_x, other_x + outlines.shift_x)
            is_pinned |= _is_cut(y + outlines.shift_y, other_y + outlines.shift_y)
        outlines.is_pinned[unsigned(vertex)] = is_pinned
        outlines.is_kept[unsigned(vertex)] = is_pinned


@helper
def _walk(outlines: _Outlines, start: int, heading: int, arc: np.ndarray) -> int:
    """List the vertices up to a pinned one, or back to `start`, and return their count."""
    arc[0] = start
    vertex, direction, count = start, heading, 1
    while True:
        vertex = neighbor(outlines.links, vertex, direction)
        arc[unsigned(count)] = vertex
        count += 1
        if outlines.is_pinned[unsigned(vertex)] or vertex == start:
            return count
        across, along = _corner_edges(outlines, vertex)
        direction = across if direction & 1 else along


@helper
def _list_arc(outlines: _Outlines, vertex: int, arc: np.ndarray) -> int:
    """List the arc through a vertex that is not pinned, and return its count of vertices."""
    across, along = _corner_edges(outlines, vertex)
    count = _walk(outlines, vertex, across, arc)
    if arc[count - 1] == vertex:  # a ring with no pin
        return count
    for place in range(count // 2):
        arc[place], arc[count - 1 - place] = arc[count - 1 - place], arc[place]
    return count - 1 + _walk(outlines, vertex, along, arc[count - 1 :])


@helper
def _may_have_twin(outlines: _Outlines, arc: np.ndarray, count: int, spare: np.ndarray) -> bool:
    """Whether another arc may join the same two vertices, so that a region lies between the two.

    Arcs of other cells are not looked at. If one is a twin, then either it or this arc has both
    ends in one cell that is not its own, and that one stays bent.
    """
    start, end = signed(arc[0]), signed(arc[count - 1])
    home = _cell(outlines, arc[1])
    if _cell(outlines, start) == _cell(outlines, end) != home:
        return True
    for direction in range(4):
        if not has_edge(outlines.labels, start, direction):
            continue
        second = neighbor(outlines.links, start, direction)
        if second == end:
            return True
        if second != arc[1] and _cell(outlines, second) == home:
            length = _walk(outlines, start, direction, spare)
            if spare[length - 1] == end:
                return True
    return False


@helper
def _farthest(outlines: _Outlines, arc: np.ndarray, first: int, last: int) -> tuple[int, float]:
    """The place of the vertex that is farthest from a shortcut, and its squared distance."""
    x0, y0 = _point(outlines, arc[first])
    x1, y1 = _point(outlines, arc[last])
    dx, dy = x1 - x0, y1 - y0
    norm = dx * dx + dy * dy
    farthest, greatest = first, -1
    for place in range(first + 1, last):
        x, y = _point(outlines, arc[unsigned(place)])
        x, y = x - x0, y - y0
        across, along = dx * y - dy * x, dx * x + dy * y
        beyond = max(-along, along - norm, 0)
        scaled = across * across + beyond * beyond if norm else x * x + y * y
        farthest = place if scaled > greatest else farthest
        greatest = max(greatest, scaled)
    return farthest, greatest / max(norm, 1)


@helper
def _is_swept(outlines: _Outlines, arc: np.ndarray, first: int, last: int, vertex: int) -> bool:
    """Whether a vertex lies on a shortcut, or the loop of it and its stretch winds around that."""
    x, y = _point(outlines, vertex)
    x0, y0 = _point(outlines, arc[last])
    x0, y0 = x0 - x, y0 - y
    winding = 0
    for place in range(first, last + 1):
        x1, y1 = _point(outlines, arc[unsigned(place)])
        x1, y1 = x1 - x, y1 - y
        cross = x0 * y1 - x1 * y0
        if cross == 0 and x0 * x1 + y0 * y1 < 0:
            return True
        winding += (y0 <= 0) & (y1 > 0) & (cross > 0)
        winding -= (y0 > 0) & (y1 <= 0) & (cross < 0)
        x0, y0 = x1, y1
    return winding != 0


@helper
def _is_blocked(
    outlines: _Outlines, index: VertexIndex, arc: np.ndarray, first: int, last: int, base: int
) -> bool:
    """Whether a shortcut sweeps over another vertex. The arc's `places` count from `base`."""
    x0, y0 = _point(outlines, arc[first])
    x1, y1 = _point(outlines, arc[last])
    dx, dy = x1 - x0, y1 - y0

    # Only what lies in the stretch's bounding box, and in its strip along the shortcut, can be.
    left, right, top, bottom = x0, x0, y0, y0
    least, greatest = 0, 0
    for place in range(first + 1, last + 1):
        x, y = _point(outlines, arc[unsigned(place)])
        left, right = min(left, x), max(right, x)
        top, bottom = min(top, y), max(bottom, y)
        across = dx * (y - y0) - dy * (x - x0)
        least, greatest = min(least, across), max(greatest, across)
    if max(-least, greatest) < max(abs(dx), abs(dy)):
        return False  # it strays by less than a row or a column, so no pixel corner lies between

    for y in range(top, bottom + 1):
        start, stop = vertices_between(index, left, right, y)
        for vertex in range(start, stop):
            if base + first < outlines.places[unsigned(vertex)] < base + last:
                continue
            if vertex == arc[first] or vertex == arc[last]:
                continue
            x, _ = _point(outlines, vertex)
            is_in_strip = least <= dx * (y - y0) - dy * (x - x0) <= greatest
            if is_in_strip and _is_swept(outlines, arc, first, last, vertex):
                return True
    return False


@kernel
def _simplify_arcs(
    outlines: _Outlines,
    index: VertexIndex,
    squared_tolerance: float,
    buffers: np.ndarray,
    start: int,
    stop: int,
) -> None:
    """Simplify the arcs in some rows of cells, whose vertices are `start` to `stop`."""
    arc, ends = buffers[0], buffers[1]
    base = start - 1
    for vertex in range(start, stop):
        ahead = min(vertex + LOOKAHEAD, stop - 1)
        prefetch(outlines.labels, 4 * ahead)
        prefetch(outlines.links, 2 * ahead)
        prefetch(outlines.points, 2 * ahead)
        prefetch(outlines.places, ahead)
        if outlines.is_pinned[unsigned(vertex)] or outlines.places[unsigned(vertex)] >= 0:
            continue
        count = _list_arc(outlines, vertex, arc)
        for place in range(1, count - 1):
            outlines.places[unsigned(arc[place])] = base + place

        # An arc with a twin may not become straight, nor may the two halves of a ring.
        is_ring = arc[0] == arc[count - 1]
        must_bend = is_ring or _may_have_twin(outlines, arc, count, ends)
        bend = count - 1
        if is_ring:
            outlines.is_kept[arc[0]] = True
            bend, _ = _farthest(outlines, arc, signed(0), count - 1)

        first, depth = 0, 0
        ends[0] = count - 1
        while depth >= 0:
            last = signed(ends[depth])
            if last > first + 1:
                farthest, distance = _farthest(outlines, arc, first, last)
                is_whole = first in (0, bend) and last in (bend, count - 1)
                if (
                    distance > squared_tolerance
                    or (must_bend and is_whole)
                    or _is_blocked(outlines, index, arc, first, last, base)
                ):
                    outlines.is_kept[arc[farthest]] = True
                    depth += 1
                    ends[depth] = farthest
                    continue
            first = last
            depth -= 1
        base += count - 2


def trace_outlines(
    labels: np.ndarray, tolerance: float, workers: int, top: int = 0, left: int = 0
) -> Vertices:
    """`find_vertices`, with `is_kept` set. `top` and `left` place a tile's labels on the grid."""
    vertices, index = find_vertices(labels, workers)
    if not tolerance:
        return vertices
    height, width = labels.shape
    count = len(vertices.points)
    outlines = _Outlines(
        *vertices,
        links=link_columns(vertices.points),
        is_pinned=np.empty(count, bool),
        places=np.full(count, -1, np.int32),
        shift_x=left % CELL,
        shift_y=top % CELL,
    )
    map_ranges(functools.partial(_pin, outlines, width, height), count, 10 * count, workers)

    rows = np.arange(-outlines.shift_y, height + 1, CELL).clip(0)
    bands = [*index.ranks[rows, 0].tolist(), count]
    squared = tolerance * tolerance

    def simplify_bands(start: int, stop: int) -> None:
        buffers = np.empty((2, min(_MAX_ARC, count + 1)), np.int32)
        _simplify_arcs(outlines, index, squared, buffers, bands[start], bands[stop])

    map_ranges(simplify_bands, len(rows), 80 * count, workers)
    return vertices
