"""Finds which regions touch, by counting pairs of pixels in a lock-free hash table.

An edge is one int64 key: its lesser region in the high half, and its greater in the low half.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numba import cuda

from ....core.arrays import namespace
from ....core.devices import asnumpy
from ....core.typing import DeviceArray
from ...runtime.launch import (
    Tile,
    Tiles,
    divide32,
    helper,
    i32,
    kernel,
    launch_indices,
    launch_tiles,
    locate,
    this_tile,
    thread_indices,
    tile_places,
    u32,
)

LOW_HALF = 2**32 - 1
LAST_KEY = 2**63 - 1  # no edge
_MAX_PROBES = 64
_SLOTS_PER_REGION = 4  # for each offset; a superpixel has about as many edges as there are offsets

# The (z, y, x) steps to a pixel's later neighbors, by what a pair along each one weighs.
Offsets: TypeAlias = Mapping[float, Sequence[tuple[int, ...]]]


class Edges(NamedTuple):
    """A sorted row for each image, padded with zeros."""

    keys: DeviceArray
    lengths: DeviceArray
    counts: np.ndarray


class _Table(NamedTuple):
    keys: DeviceArray  # with the lesser region numbered through the whole batch
    pairs: DeviceArray  # a column for each weight
    counts: DeviceArray  # each image's keys; then 1 if one found no room


@helper
def edge_key(one: Any, other: Any) -> Any:
    return (np.int64(min(one, other)) << 32) | np.int64(max(one, other))


@helper
def count_below(keys: DeviceArray, count: int, key: int) -> int:
    """How many of the first `count` sorted keys are less than `key`."""
    low, high = 0, count
    while low < high:
        middle = (low + high) >> 1
        if keys[middle] < key:
            low = middle + 1
        else:
            high = middle
    return low


def offset_rows(offsets: Offsets) -> np.ndarray:
    """Each step, and then the number of its weight."""
    rows = [(*step, kind) for kind, steps in enumerate(offsets.values()) for step in steps]
    return np.array(rows, np.int32)


@helper
def across_edge(
    labels: DeviceArray, tiles: Tiles, tile: Tile, place: int, offset: DeviceArray
) -> tuple[Any, Any, Any]:
    """A place's pixel, the one at `offset`, and the key of the edge between them or `LAST_KEY`."""
    row, column, pixel = locate(tiles, tile, place)
    z, y, x = tile.z + offset[0], tile.top + row + offset[1], tile.left + column + offset[2]
    if column < tile.columns and z < tiles.depth and 0 <= y < tiles.height and 0 <= x < tiles.width:
        far = u32(pixel + (offset[0] * tiles.height + offset[1]) * tiles.width + offset[2])
        if labels[pixel] != labels[far] and min(labels[pixel], labels[far]) >= 0:
            return pixel, far, edge_key(labels[pixel], labels[far])
    return pixel, pixel, np.int64(LAST_KEY)


@helper
def _count(table: _Table, image: int, key: int, kind: int) -> None:
    mixed = (key >> 32) * 1_640_531_527 + (key & LOW_HALF) * 1_013_904_223
    mixed = ((mixed ^ (mixed >> 29)) & LOW_HALF) * 1_540_483_477
    for probe in range(_MAX_PROBES):
        slot = ((mixed ^ (mixed >> 31)) + probe) & (len(table.keys) - 1)
        held = table.keys[slot]
        if held == LAST_KEY:  # a key never changes, so only this reading can be stale
            held = cuda.atomic.cas(table.keys, slot, np.int64(LAST_KEY), key)
            if held == LAST_KEY:
                cuda.atomic.add(table.counts, image, i32(1))
        if held in (LAST_KEY, key):
            cuda.atomic.add(table.pairs, (slot, kind), np.int64(1))
            return
    table.counts[len(table.counts) - 1] = 1


@kernel
def _count_touching(
    labels: DeviceArray, regions: int, offsets: DeviceArray, table: _Table, tiles: Tiles
) -> None:
    tile = this_tile(tiles)
    for step in range(len(offsets)):
        for place in tile_places(tile):
            key = across_edge(labels, tiles, tile, place, offsets[step])[2]
            if key != LAST_KEY:
                _count(
                    table,
                    tile.image,
                    key + (np.int64(tile.image) * regions << 32),
                    offsets[step, 3],
                )


@kernel
def _list_edges(
    slots: DeviceArray,
    table: _Table,
    regions: int,
    starts: DeviceArray,
    weights: DeviceArray,
    keys: DeviceArray,
    lengths: DeviceArray,
) -> None:
    for edge in thread_indices(starts[len(keys)]):
        key, length = table.keys[slots[edge]], 0.0
        for kind in range(len(weights)):
            length += weights[kind] * table.pairs[slots[edge], kind]
        image = divide32(key >> 32, regions)[0]
        keys[image, edge - starts[image]] = key - (image * np.int64(regions) << 32)
        lengths[image, edge - starts[image]] = length


def find_edges(labels: DeviceArray, regions: int, offsets: Offsets) -> Edges:
    """The edges and their float64 lengths, of (images, depth, height, width) labels."""
    xp, images, steps = namespace(labels), len(labels), offset_rows(offsets)
    size = 1 << (_SLOTS_PER_REGION * len(steps) * images * regions).bit_length()
    while True:
        table = _Table(
            xp.full(size, LAST_KEY, np.int64),
            xp.zeros((size, len(offsets)), np.int64),
            xp.zeros(images + 1, np.int32),
        )
        arguments = labels.reshape(-1), regions, xp.asarray(steps), table
        launch_tiles(_count_touching, labels.shape, *arguments)
        if not (found := asnumpy(table.counts).astype(np.int64))[-1]:
            break
        size *= 4
    shape, starts = (images, max(int(found.max()), 1)), found.cumsum() - found
    edges = Edges(xp.zeros(shape, np.int64), xp.zeros(shape), found[:-1])
    tables = map(xp.asarray, (starts, np.array(list(offsets), float)))
    slots = xp.argsort(table.keys)
    launch_indices(_list_edges, int(starts[-1]), slots, table, regions, *tables, *edges[:2])
    return edges
