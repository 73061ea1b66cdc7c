"""The watershed's basins, tile by tile.

A pixel's direction depends only on its neighbors, except on a plateau. So the tiles first pass on
the distances along their faces until those are settled, and then join the basins across the seams.
"""

import math
from typing import NamedTuple

import numpy as np
from dask.delayed import Delayed

from .....core.arrays import as_kernel_array, as_readonly_contiguous
from .....kernels.labels.cpu.runs import Runs, find_runs, paint_runs
from .....kernels.morphology.cpu.basins import Pieces, find_flow, follow_flow
from .....kernels.morphology.cpu.descent import Inlets, descend, drain_plateaus
from .....kernels.morphology.spec import FLAT, OUTSIDE, sink_numbers
from ..arrays import Box, TiledArray, Tiling, box_shape, replaced, starts_of, within
from ..running import compute, keep, task
from .heights import LazyHeights
from .seams import join_pieces, names_in_image

_HALO = 2  # whether a neighbor is an outlet depends on its own neighbors
_BYTES_PER_PIXEL = 2  # of a tile's pieces, about
_NO_DISTANCES = np.empty((0, 4), np.int32)  # rows of z, y and x in the image, and a distance


class _Face(NamedTuple):
    """A tile's first or last layer along an axis."""

    names: np.ndarray  # of the pixels' pieces
    leaves: np.ndarray  # whether a pixel drains across the seam
    sinks: np.ndarray  # as `sink_numbers` gives them


class _Tile(NamedTuple):
    """The pieces of basins in a tile."""

    names: np.ndarray
    marks: np.ndarray
    faces: list[_Face]  # those of `_seams`
    runs: Runs
    of_run: np.ndarray  # one more than each run's piece


def _layer(box: Box, axis: int, side: int) -> Box:
    start = box[axis].stop - 1 if side else box[axis].start
    return replaced(box, axis, start, start + 1)


def _seams(box: Box, shape: tuple[int, ...]) -> list[tuple[int, int]]:
    """The axis and side of each face of a tile that meets another tile."""
    faces = []
    for axis, (part, size) in enumerate(zip(box, shape, strict=True)):
        if part.start > 0:
            faces.append((axis, 0))
        if part.stop < size:
            faces.append((axis, 1))
    return faces


def _neighbors(tiling: Tiling) -> list[tuple[int, int, int]]:
    """Each seam's tile before it, tile after it, and axis."""
    places = ((tile, axis) for tile in range(len(tiling.boxes)) for axis in range(3))
    following = ((tile, tiling.next_along(tile, axis), axis) for tile, axis in places)
    return [(tile, other, axis) for tile, other, axis in following if other is not None]


def _start_flow(
    own: Box, name: str, heights: np.ndarray, inside: np.ndarray | None, markers: np.ndarray | None
) -> np.ndarray:
    """A window's flow, up to the first pixels of the plateaus in its part `own`."""
    heights = as_kernel_array(heights).reshape(heights.shape[:3])
    slopes, flow = find_flow(heights, inside, markers, name, 1)
    kept = slopes[own].copy()
    slopes[slopes == FLAT] = OUTSIDE  # the tile that owns them will say how far their outlets are
    slopes[own] = kept
    descend(heights, slopes, flow, True, 1)
    return flow


def _drain(
    window: Box, inlets: np.ndarray, started: np.ndarray, distances: np.ndarray
) -> np.ndarray:
    inlets = inlets[inlets[:, 3].argsort()]
    points = (inlets[:, :3] - starts_of(window)).T
    pixels = np.ravel_multi_index(tuple(points), started.shape).astype(np.int32)
    flow = started.copy()
    drain_plateaus(flow, Inlets(pixels, inlets[:, 3].copy()), distances)
    return flow


def _face_distances(
    box: Box, window: Box, inlets: np.ndarray, started: np.ndarray
) -> dict[tuple[int, int], np.ndarray]:
    """The plateaus' pixels on each face at a seam, by its axis and side."""
    distances = np.zeros(started.shape, np.int32)
    _drain(window, inlets, started, distances)
    found = {}
    for axis, side in _seams(within(box, window), started.shape):
        layer = _layer(box, axis, side)
        own = distances[within(layer, window)]
        points = np.argwhere(own) + starts_of(layer)
        found[axis, side] = np.column_stack([points, own[own > 0]]).astype(np.int32)
    return found


def _settle_plateaus(tiling: Tiling, started: list[Delayed]) -> list[np.ndarray]:
    """For each tile, the distances of the plateaus' pixels around it."""
    around: list[dict[int, np.ndarray]] = [{} for _ in tiling.boxes]
    facing: list[list[tuple[int, int, int]]] = [[] for _ in tiling.boxes]
    for before, after, axis in _neighbors(tiling):
        facing[before].append((after, axis, 1))
        facing[after].append((before, axis, 0))

    def inlets(tile: int) -> np.ndarray:
        return np.concatenate([_NO_DISTANCES, *around[tile].values()])

    changed = [tile for tile, others in enumerate(facing) if others]
    while changed:
        boxes = (tiling.boxes[tile] for tile in changed)
        tasks = [
            task(_face_distances, box, tiling.grown(box, _HALO), inlets(tile))(started[tile])
            for tile, box in zip(changed, boxes, strict=True)
        ]
        affected = set()
        for tile, faces in zip(changed, compute(*tasks), strict=True):
            for other, axis, side in facing[tile]:
                if not np.array_equal(faces[axis, side], around[other].get(tile, _NO_DISTANCES)):
                    around[other][tile] = faces[axis, side]
                    affected.add(other)
        changed = sorted(affected)
    return [inlets(tile) for tile in range(len(around))]


def _finish_flow(box: Box, window: Box, inlets: np.ndarray, started: np.ndarray) -> np.ndarray:
    flow = _drain(window, inlets, started, np.empty(0, np.int32))
    return np.ascontiguousarray(flow[within(box, window)])


def _leaves(flow: np.ndarray, axis: int, side: int) -> tuple[Box, np.ndarray]:
    """A face of a tile, and which of its pixels drain out of it."""
    layer = _layer(tuple(map(slice, (0, 0, 0), flow.shape)), axis, side)
    return layer, flow[layer] == 2 * (2 - axis) + side


def _find_pieces(
    seams: list[tuple[int, int]], flow: np.ndarray, markers: np.ndarray | None
) -> Pieces:
    leaving = [np.empty(0, np.intp)]
    for axis, side in seams:
        layer, leaves = _leaves(flow, axis, side)
        points = np.argwhere(leaves) + starts_of(layer)
        leaving.append(np.ravel_multi_index(tuple(points.T), flow.shape))
    return follow_flow(flow, markers, np.concatenate(leaving), 1)


def _label_tile(
    box: Box, shape: tuple[int, ...], flow: np.ndarray, markers: np.ndarray | None
) -> _Tile:
    seams = _seams(box, shape)
    labels, firsts, marks = _find_pieces(seams, flow, markers)
    names = names_in_image(firsts, box, shape)
    faces = []
    for axis, side in seams:
        layer, leaves = _leaves(flow, axis, side)
        sinks = sink_numbers(np, flow[layer], None if markers is None else markers[layer])
        faces.append(_Face(np.append(names, -1)[labels[layer]], leaves, sinks))
    runs = find_runs(as_readonly_contiguous(labels), False, 1)
    return _Tile(names, marks, faces, runs, labels.take(runs.starts[:-1]) + 1)


def _names_and_marks(tile: _Tile) -> tuple[np.ndarray, np.ndarray]:
    return tile.names, tile.marks


def _face(at: int, tile: _Tile) -> _Face:
    return tile.faces[at]


def _pairs(before: _Face, after: _Face) -> np.ndarray:
    """The names of the pieces that are joined across a seam."""
    is_one_sink = (before.sinks == after.sinks) & (before.sinks >= 0)
    is_joined = before.leaves | after.leaves | is_one_sink
    pairs = np.column_stack([before.names[is_joined], after.names[is_joined]])
    return np.asarray(pairs[np.diff(pairs, axis=0, prepend=-1).any(axis=1)])


def _paint(shape: tuple[int, ...], numbers: np.ndarray, tile: _Tile) -> np.ndarray:
    out = np.empty(shape, np.int32)
    paint_runs(tile.runs, tile.of_run, np.insert(numbers, 0, -1), out, 1)
    return out


def find_tiled_basins(
    heights: TiledArray | LazyHeights,
    inside: TiledArray | None,
    markers: TiledArray | None,
    name: str,
) -> tuple[TiledArray, np.ndarray]:
    """What `find_basins` gives for the whole. All the arrays have one tiling."""
    tiling = heights.tiling
    windows = [tiling.grown(box, _HALO) for box in tiling.boxes]
    started = keep(
        [
            task(_start_flow, within(box, window), name)(
                *(each and each.window(window) for each in (heights, inside, markers))
            )
            for box, window in zip(tiling.boxes, windows, strict=True)
        ],
        math.prod(tiling.shape),
    )
    inlets = _settle_plateaus(tiling, started)
    flows = [
        task(_finish_flow, *known)(own)
        for *known, own in zip(tiling.boxes, windows, inlets, started, strict=True)
    ]
    seeds = markers.blocks if markers else [None] * len(flows)
    labeled = [
        task(_label_tile, box, tiling.shape)(*arrays)
        for box, *arrays in zip(tiling.boxes, flows, seeds, strict=True)
    ]
    tiles = keep(labeled, _BYTES_PER_PIXEL * math.prod(tiling.shape), _Tile, _Face, Runs)

    def face(tile: int, axis: int, side: int) -> Delayed:
        at = _seams(tiling.boxes[tile], tiling.shape).index((axis, side))
        return task(_face, at)(tiles[tile])

    pairs = [
        task(_pairs)(face(before, axis, 1), face(after, axis, 0))
        for before, after, axis in _neighbors(tiling)
    ]
    results = compute(*map(task(_names_and_marks), tiles), *pairs)
    names, own_marks = zip(*results[: len(tiles)], strict=True)
    tables, count = join_pieces(names, results[len(tiles) :])
    marks = np.zeros(count, np.int32)
    np.maximum.at(marks, np.concatenate(tables), np.concatenate(own_marks))
    blocks = [
        task(_paint, box_shape(box), table)(tile)
        for box, table, tile in zip(tiling.boxes, tables, tiles, strict=True)
    ]
    return TiledArray(tiling, blocks), marks
