"""Connected components, in two passes over the pixels.

The first finds each tile's pieces by a union-find in shared memory, and lists their contacts. All
joining is then done on those lists, and the second pass writes the numbers. The order of the lists
differs from run to run, so whatever needs an order takes that of the pieces' first pixels.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numba import cuda

from ....core.arrays import namespace
from ....core.devices import asnumpy
from ....core.typing import DeviceArray
from ...runtime.launch import (
    TILE,
    Tile,
    Tiles,
    divide32,
    helper,
    i32,
    kernel,
    lane_indices,
    launch_indices,
    launch_tiles,
    locate,
    this_tile,
    thread_indices,
    tile_places,
    u32,
)
from .regions import renumber
from .union_find import root_of, unite

FIRST, SIZE, LABEL, IMAGE = range(4)  # the columns of a piece; its first pixel is a flat index
ONE, OTHER, COST = range(3)  # those of a contact; the last is free for the caller

_PLACES = TILE * TILE
_UNSEEN = -1
_LEFT, _ABOVE, _BEHIND = range(3)
_PIXELS_PER_PIECE, _PIXELS_PER_CONTACT = 8, 2  # first guesses, which only noise exceeds


class Pieces(NamedTuple):
    """The components of each tile. The pieces of a region are a set of `parents`."""

    rows: DeviceArray
    parents: DeviceArray
    contacts: DeviceArray  # pairs that share a face; a pair may repeat


@helper
def _find_local_roots(tile: Tile, own: DeviceArray, roots: DeviceArray, sizes: DeviceArray) -> None:
    """Each place's root, which is its piece's first place, and each root's size."""
    parents = cuda.shared.array(_PLACES, i32)
    for at in tile_places(tile):
        start = at
        while start & (TILE - 1) and own[u32(start - 1)] == own[at]:
            start = i32(start - 1)
        parents[at], roots[at], sizes[at] = start, start, 0
    cuda.syncthreads()
    for at in tile_places(tile):
        is_linked = at >= TILE and own[at] >= 0 and own[u32(at - TILE)] == own[at]
        if is_linked and (roots[at] == at or own[u32(at - TILE - 1)] != own[at]):
            unite(parents, at, at - TILE)
    cuda.syncthreads()
    for at in tile_places(tile):
        root = root_of(parents, at)
        if (at + 1) & (TILE - 1) == 0 or own[at + 1] != own[at]:  # the end of a run counts it all
            cuda.atomic.add(sizes, root, i32(at + 1 - roots[at]))
        roots[at] = root
    cuda.syncthreads()


@helper
def _reach(tiles: Tiles, tile: Tile, row: int, column: int, side: int) -> tuple[Any, Any]:
    """How far back a neighbor lies: in the tile, or 0; and in the batch, or 0 if there is none."""
    if side == _LEFT:
        return i32(1 if column else 0), i32(1 if tile.left + column else 0)
    if side == _ABOVE:
        return i32(TILE if row else 0), i32(tiles.width if tile.top + row else 0)
    return i32(0), i32(tiles.height * tiles.width if tile.z else 0)


@helper
def _is_new_pair(seen: DeviceArray, one: Any, other: Any) -> bool:
    """True once for each pair of roots; or more often, if another pair holds its slot."""
    low, high = np.int64(min(one, other)), np.int64(max(one, other))
    key, slot = i32(low * _PLACES + high), (low * 37 + high * 101 + (high >> 5)) & (TILE * TILE - 1)
    return one != other and cuda.atomic.cas(seen, slot, i32(_UNSEEN), key) != key


@helper
def _is_new_seam(
    labels: DeviceArray, own: DeviceArray, at: int, far: int, width: int, side: int
) -> bool:
    """A pair beside one with the same labels is connected to it in both tiles, and adds nothing."""
    label, other = own[at], labels[u32(far)]
    if side != _LEFT and at & (TILE - 1) and own[at - 1] == label and labels[far - 1] == other:
        return False
    if side != _ABOVE and at >= TILE and own[at - TILE] == label and labels[far - width] == other:
        return False
    return other >= 0


@kernel
def _label_tiles(
    labels: DeviceArray, totals: DeviceArray, out: Pieces, of_pixel: DeviceArray, tiles: Tiles
) -> None:
    """Add the pieces and contacts to `totals`, and write them if there is room.

    A contact's `OTHER` in another tile is the complement of a pixel's index.
    """
    tile = this_tile(tiles)
    own = cuda.shared.array(_PLACES, i32)
    sizes = cuda.shared.array(_PLACES, i32)
    seen = cuda.shared.array(_PLACES, i32)
    roots = cuda.shared.array(_PLACES, np.int16)
    numbers = cuda.shared.array(_PLACES, np.int16)
    sides = cuda.shared.array(_PLACES, np.int8)  # a bit for each that has a contact to list
    counts = cuda.shared.array(3, i32)  # pieces, contacts, and contacts written
    firsts = cuda.shared.array(2, np.int64)
    for at in tile_places(tile):
        _, column, pixel = locate(tiles, tile, at)
        own[at] = max(labels[pixel], -1) if column < tile.columns else -1
    for at in lane_indices(TILE * TILE):
        seen[at] = _UNSEEN
    for at in lane_indices(3):
        counts[at] = 0
    cuda.syncthreads()
    _find_local_roots(tile, own, roots, sizes)

    for at in tile_places(tile):
        (row, column, pixel), bits = locate(tiles, tile, at), 0
        for side in range(3 if own[at] >= 0 else 0):
            near, far = _reach(tiles, tile, row, column, side)
            if near:
                is_new = own[at - near] >= 0 and _is_new_pair(seen, roots[at], roots[at - near])
            else:
                is_new = far > 0 and _is_new_seam(labels, own, at, pixel - far, tiles.width, side)
            if is_new:
                bits |= 1 << side
                cuda.atomic.add(counts, 1, i32(1))
        sides[at] = bits
        if own[at] >= 0 and roots[at] == at:
            numbers[at] = cuda.atomic.add(counts, 0, i32(1))
    cuda.syncthreads()
    for at in lane_indices(2):
        firsts[at] = cuda.atomic.add(totals, at, np.int64(counts[at]))
    cuda.syncthreads()
    if firsts[0] + counts[0] > len(out.rows) or firsts[1] + counts[1] > len(out.contacts):
        return

    for at in tile_places(tile):
        row, column, pixel = locate(tiles, tile, at)
        if column >= tile.columns:
            continue
        piece = firsts[0] + numbers[roots[at]] if own[at] >= 0 else -1
        of_pixel[pixel] = piece
        if piece >= 0 and roots[at] == at:
            record, out.parents[piece] = out.rows[piece], piece
            record[FIRST], record[SIZE] = pixel, sizes[at]
            record[LABEL], record[IMAGE] = own[at], tile.image
        for side in range(3 if sides[at] else 0):
            if sides[at] >> side & 1:
                near, far = _reach(tiles, tile, row, column, side)
                contact = out.contacts[firsts[1] + cuda.atomic.add(counts, 2, i32(1))]
                contact[ONE] = piece
                contact[OTHER] = firsts[0] + numbers[roots[at - near]] if near else ~(pixel - far)


@kernel
def _join_seams(of_pixel: DeviceArray, pieces: Pieces, count: int) -> None:
    for contact in thread_indices(count):
        one, other = pieces.contacts[contact, ONE], pieces.contacts[contact, OTHER]
        if other < 0:
            other = pieces.contacts[contact, OTHER] = of_pixel[~other]
            if pieces.rows[one, LABEL] == pieces.rows[other, LABEL]:
                unite(pieces.parents, one, other)


def find_pieces(labels: DeviceArray) -> tuple[DeviceArray, Pieces, int]:
    """Each pixel's piece; the pieces, with those of each component united; and the contacts' count.

    `labels` is (images, depth, height, width) int32. Negative ones, but not all, are masked.
    """
    xp, flat = namespace(labels), labels.reshape(-1)
    of_pixel = xp.empty(len(flat), np.int32)
    room = len(flat) // np.array([_PIXELS_PER_PIECE, _PIXELS_PER_CONTACT]) + 1
    while True:
        shapes = (room[0], 4), room[0], (room[1], 3)
        out, totals = (
            Pieces(*(xp.empty(shape, np.int32) for shape in shapes)),
            xp.zeros(2, np.int64),
        )
        launch_tiles(_label_tiles, labels.shape, flat, totals, out, of_pixel)
        if ((needed := asnumpy(totals)) <= room).all():
            break
        room = np.maximum(room, needed + needed // 8)  # the repeats differ from run to run
    count, contacts = needed.tolist()
    pieces = Pieces(out.rows[:count], out.parents[:count], out.contacts)
    launch_indices(_join_seams, contacts, of_pixel, pieces, contacts)
    return of_pixel.reshape(labels.shape), pieces, contacts


@kernel
def _find_firsts(rows: DeviceArray, parents: DeviceArray) -> None:
    for piece in thread_indices(len(rows)):
        root = root_of(parents, piece)
        if root != piece:
            cuda.atomic.min(rows, (root, FIRST), rows[piece, FIRST])


@kernel
def _mark_firsts(rows: DeviceArray, parents: DeviceArray, marks: DeviceArray) -> None:
    """Set a bit for the first pixel of each set, and count the bits of each word."""
    for piece in thread_indices(len(rows)):
        if parents[piece] == piece:
            word, bit = divide32(rows[piece, FIRST], 32)
            cuda.atomic.add(marks, (0, word), u32(np.int64(1) << bit))
            cuda.atomic.add(marks, (1, word), u32(1))


@helper
def _marks_before(words: DeviceArray, so_far: DeviceArray, pixel: int) -> Any:
    word, bit = divide32(pixel, 32)
    return so_far[word] - i32(cuda.popc(u32(words[word] >> bit)))


@kernel
def _number_pieces(
    rows: DeviceArray,
    parents: DeviceArray,
    words: DeviceArray,
    so_far: DeviceArray,
    pixels: int,
    numbers: DeviceArray,
    counts: DeviceArray,
) -> None:
    for piece in thread_indices(len(rows)):
        rank = _marks_before(words, so_far, rows[root_of(parents, piece), FIRST])
        numbers[piece] = rank - _marks_before(words, so_far, rows[piece, IMAGE] * pixels)
    for image in thread_indices(len(counts)):
        stop = _marks_before(words, so_far, (image + 1) * pixels)
        counts[image] = stop - _marks_before(words, so_far, image * pixels)


def number_regions(of_pixel: DeviceArray, pieces: Pieces) -> DeviceArray:
    """Turn `of_pixel` into each image's sets in raster order. Returns how many each image has."""
    xp, (images, *shape), count = namespace(of_pixel), of_pixel.shape, len(pieces.rows)
    forest, marks = pieces[:2], xp.zeros((2, of_pixel.size // 32 + 1), np.uint32)
    launch_indices(_find_firsts, count, *forest)
    launch_indices(_mark_firsts, count, *forest, marks)
    numbers, counts = xp.empty(count, np.int32), xp.empty(images, np.int64)
    ranks = marks[0], marks[1].cumsum(dtype=np.int32), math.prod(shape)
    launch_indices(_number_pieces, count, *forest, *ranks, numbers, counts)
    renumber(of_pixel.reshape(1, -1, *shape[1:]), numbers[None])
    return counts


def label_components(labels: DeviceArray) -> tuple[DeviceArray, DeviceArray]:
    """The components of each image in raster order, and how many it has. See `find_pieces`."""
    of_pixel, pieces, _ = find_pieces(labels)
    return of_pixel, number_regions(of_pixel, pieces)
