"""Follows the edges between vertices around each region, and sorts the rings into polygons.

A polygon is a 4-connected piece of a label. Its rings keep the label on their right as an image is
shown, so that in (x, y) a shell has a positive area, and a hole a negative one.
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
    SOUTHEAST,
    SOUTHWEST,
    Vertices,
    check_vertex_count,
    link_columns,
    neighbor,
)

_WEST_SIDE, _EAST_SIDE = SOUTH >> 1, NORTH >> 1  # of an edge that is followed in that direction
_POINTS, _RINGS, _POLYGONS = range(3)  # what is counted
_POLYGON, _IS_HOLE, _END = range(3)  # what is known of a ring


class Rings(NamedTuple):
    """Polygons in the order of their labels, and then of their first pixels."""

    members: np.ndarray  # the vertices of all rings, in no order of rings
    starts: np.ndarray  # each ring's first place in `members`
    ring_offsets: np.ndarray  # the points before each ring, when rings are closed; then the total
    polygon_offsets: np.ndarray  # the rings before each polygon, whose first ring is its shell
    labels: np.ndarray  # of the polygons


class _Sweep(NamedTuple):
    """The state of a sweep over the vertices in raster order."""

    sides: np.ndarray  # the polygons west and east of the edge below each vertex; -1 until followed
    open_edges: np.ndarray  # for each column, the top of the edge that crosses this row, or -1
    # The ring that is being followed.
    path: np.ndarray
    places: np.ndarray  # in `path`, of vertices where a label touches itself; else arbitrary
    # The results.
    members: np.ndarray
    rings: np.ndarray
    labels: np.ndarray
    counts: np.ndarray


@helper
def _add_ring(sweep: _Sweep, start: int, stop: int, polygon: int, is_hole: bool) -> None:
    """Make a ring of a part of the path."""
    count = sweep.counts[_POINTS]
    for place in range(start, stop):
        sweep.members[unsigned(count + place - start)] = sweep.path[unsigned(place)]
    sweep.counts[_POINTS] = count + stop - start
    ring = sweep.rings[sweep.counts[_RINGS]]
    ring[_POLYGON] = polygon
    ring[_IS_HOLE] = is_hole
    ring[_END] = sweep.counts[_POINTS]
    sweep.counts[_RINGS] += 1


@helper
def _follow(
    vertices: Vertices, links: np.ndarray, sweep: _Sweep, first: int, heading: int, polygon: int
) -> None:
    """Follow a shell eastward, or a hole southward, from its first vertex in raster order.

    A valid ring may not touch itself, so where the path does, the loop becomes a hole.
    """
    label = vertices.labels[first, heading]
    vertex, direction, length = first, heading, 0
    while True:
        sweep.path[unsigned(length)] = vertex
        length += vertices.is_kept[unsigned(vertex)]
        previous, vertex = vertex, neighbor(links, vertex, direction)
        if direction & 1:
            sweep.sides[unsigned(min(previous, vertex)), unsigned(direction >> 1)] = polygon
        if vertex == first:
            break
        at = unsigned(vertex)
        is_ahead_left = vertices.labels[at, unsigned((direction - 1) & 3)] == label
        is_ahead_right = vertices.labels[at, unsigned(direction)] == label
        turn = -1 if is_ahead_left else 0
        direction = (direction + (turn if is_ahead_right else 1)) & 3
        if is_ahead_left & (not is_ahead_right):  # the label touches itself at this corner
            place = signed(sweep.places[at])
            if 0 <= place < length and sweep.path[place] == vertex:
                _add_ring(sweep, place, length, polygon, True)
                length = place
            sweep.places[at] = length
    _add_ring(sweep, 0, length, polygon, heading == SOUTH)


@kernel
def _sweep(vertices: Vertices, links: np.ndarray, sweep: _Sweep, start: int, stop: int) -> None:
    for vertex in range(start, stop):
        ahead = min(vertex + LOOKAHEAD, len(links) - 1)
        prefetch(vertices.labels, 4 * ahead)
        prefetch(links, 2 * ahead)
        prefetch(sweep.sides, 2 * ahead)
        at = unsigned(vertex)
        x = signed(vertices.points[at, 0])
        east, west = vertices.labels[at, SOUTHEAST], vertices.labels[at, SOUTHWEST]
        sweep.open_edges[unsigned(x)] = vertex if east != west else -1
        starts_shell = (east != west) & (east >= 0) & (sweep.sides[at, _EAST_SIDE] < 0)
        starts_hole = (east != west) & (west >= 0) & (sweep.sides[at, _WEST_SIDE] < 0)
        if starts_shell:
            polygon = sweep.counts[_POLYGONS]
            sweep.labels[polygon] = east
            sweep.counts[_POLYGONS] += 1
            _follow(vertices, links, sweep, vertex, signed(EAST), polygon)
        if starts_hole:
            # The nearest edge to the west bounds the same polygon, and has been followed.
            x -= 1
            while sweep.open_edges[unsigned(x)] < 0:
                x -= 1
            polygon = signed(sweep.sides[sweep.open_edges[x], _EAST_SIDE])
            _follow(vertices, links, sweep, vertex, signed(SOUTH), polygon)


@kernel
def _fill_rings(
    points: np.ndarray,
    members: np.ndarray,
    starts: np.ndarray,
    offsets: np.ndarray,
    coordinates: np.ndarray,
) -> None:
    for ring in range(len(starts)):
        first, last = offsets[ring], offsets[ring + 1] - 1
        for place in range(first, last):
            vertex = unsigned(members[unsigned(starts[ring] + place - first)])
            coordinates[unsigned(place), 0] = points[vertex, 0]
            coordinates[unsigned(place), 1] = points[vertex, 1]
        coordinates[last, 0] = coordinates[first, 0]
        coordinates[last, 1] = coordinates[first, 1]


def find_rings(vertices: Vertices) -> Rings:
    """The polygons of all labels from 0 on. Every vertex that touches one must be given."""
    count = len(vertices.points)
    check_vertex_count(count)
    # Up to four rings pass through a vertex, and a ring has at least four corners.
    sweep = _Sweep(
        sides=np.full((count, 2), -1, np.int32),
        open_edges=np.full(vertices.points[:, 0].max(initial=0) + 1, -1, np.int32),
        path=np.empty(count + 1, np.int32),
        places=np.empty(count, np.int32),
        members=np.empty(4 * count, np.int32),
        rings=np.empty((count, 3), np.int64),
        labels=np.empty(count, np.int32),
        counts=np.zeros(3, np.int64),
    )
    links = link_columns(vertices.points)
    map_ranges(functools.partial(_sweep, vertices, links, sweep), count, 30 * count)

    labels = sweep.labels[: sweep.counts[_POLYGONS]]
    polygons, is_hole, ends = sweep.rings[: sweep.counts[_RINGS]].T
    lengths = np.diff(ends, prepend=0)
    order = np.lexsort((is_hole, polygons, labels[polygons]))
    shells = np.flatnonzero(is_hole[order] == 0)
    return Rings(
        members=sweep.members,
        starts=(ends - lengths)[order],
        ring_offsets=np.append(0, np.cumsum(lengths[order] + 1)),
        polygon_offsets=np.append(shells, len(order)),
        labels=labels[polygons[order[shells]]],
    )


def ragged_polygons(
    points: np.ndarray, rings: Rings, start: int, stop: int
) -> tuple[np.ndarray, tuple[np.ndarray, np.ndarray]]:
    """The coordinates and offsets of a range of polygons, in GeoArrow's layout."""
    polygon_offsets = rings.polygon_offsets[start : stop + 1]
    first, last = polygon_offsets[[0, -1]]
    ring_offsets = rings.ring_offsets[first : last + 1] - rings.ring_offsets[first]
    coordinates = np.empty((ring_offsets[-1], 2))
    _fill_rings(points, rings.members, rings.starts[first:last], ring_offsets, coordinates)
    return coordinates, (ring_offsets, polygon_offsets - first)
