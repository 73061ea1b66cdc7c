"""Enforces the connectivity of clusters across tiles, with the result of `enforce_connectivity`.

A component is named by its first pixel. A first pass finds each cluster's largest component. In a
second, the fragments that are linked to no seam by contacts that they could choose join their
neighbors within the tile, since nothing outside it bears on them. The rest join in one graph of the
whole image.
"""

from collections.abc import Sequence
from operator import attrgetter
from typing import NamedTuple

import numpy as np
from dask.delayed import Delayed

from ...core.arrays import as_readonly_contiguous
from ...kernels.labels.cpu.runs import Runs, find_runs, paint_runs
from ...kernels.slic.cpu.fragments import KEPT, LOOSE, MASKED, Components
from ...kernels.slic.cpu.tile_fragments import (
    classify,
    find_contacts,
    group_fragments,
    price_contacts,
)
from ..disjoint_set import component_labels
from .arrays import Box, TiledArray, Tiling, replaced, shape_of, starts_of
from .clustering import TileClusters
from .running import checkpoint, compute, task

_NO_NAME = np.iinfo(np.int64).max
_PATH_STEPS = 3  # of `_choosable`. Any number is exact; more leave few fewer contacts.


class _Candidates(NamedTuple):
    """A tile's components that lie on a seam, or are its largest of their cluster."""

    components: np.ndarray
    names: np.ndarray
    sizes: np.ndarray
    clusters: np.ndarray
    on_seam: np.ndarray


class _Tile(NamedTuple):
    runs: Runs
    parts: Components
    names: np.ndarray
    candidates: _Candidates
    faces: list[np.ndarray]  # two for each axis: the candidate of each pixel on that seam


class _Pieces(NamedTuple):
    """A tile's components, after the fragments that it can settle have joined them."""

    names: np.ndarray
    firsts: np.ndarray  # the least name among the members
    kinds: np.ndarray
    contacts: np.ndarray  # rows of two pieces and a cost, for the other fragments


class _Grouped(NamedTuple):
    of_run: np.ndarray  # each run's piece plus 1, or 0 outside the mask
    pieces: _Pieces


def _find_components(shape: tuple[int, ...], box: Box, clusters: int, labels: np.ndarray) -> _Tile:
    runs = find_runs(as_readonly_contiguous(labels), True, 1)
    parts, sizes = classify(np.require(labels, requirements="W"), runs, clusters)
    firsts = runs.starts[:-1][np.diff(np.maximum.accumulate(parts.of_run), prepend=-1) > 0]
    points = np.add(np.unravel_index(firsts, labels.shape), np.array(starts_of(box))[:, None])
    names = np.asarray(np.ravel_multi_index(tuple(points), shape))
    on_seam, faces = np.zeros(len(sizes), bool), [parts.of_run[:0]] * 6
    whole = tuple(slice(0, size) for size in labels.shape)
    for axis, (part, size) in enumerate(zip(box, labels.shape, strict=True)):
        for side in [0] * (part.start > 0) + [1] * (part.stop < shape[axis]):
            face = replaced(whole, axis, side * (size - 1), side * (size - 1) + 1)
            pixels = np.ravel_multi_index(tuple(np.mgrid[face]), labels.shape).ravel()
            faces[2 * axis + side] = parts.of_run[runs.starts.searchsorted(pixels, "right") - 1]
            on_seam[faces[2 * axis + side]] = True
    chosen = np.flatnonzero(on_seam | (parts.kinds == KEPT))
    candidates = _Candidates(
        chosen, names[chosen], sizes[chosen], parts.clusters[chosen], on_seam[chosen]
    )
    faces = [chosen.searchsorted(each) for each in faces]
    return _Tile(runs, parts, names, candidates, faces)


def _face(axis: int, side: int, tile: _Tile) -> np.ndarray:
    return tile.faces[2 * axis + side]


def _distinct_pairs(ones: np.ndarray, others: np.ndarray) -> np.ndarray:
    keys = np.unique(ones.astype(np.int64) << 32 | others)
    return np.column_stack([keys >> 32, keys & 0xFFFFFFFF])


def _least(groups: np.ndarray, values: np.ndarray, count: int) -> np.ndarray:
    least = np.full(count, _NO_NAME)
    np.minimum.at(least, groups, values)
    return least


def _join_seams(
    tiling: Tiling, tiles: list[Delayed], clusters: list[TileClusters], centers: np.ndarray
) -> tuple[list[_Candidates], list[np.ndarray], np.ndarray]:
    """The candidates under their whole components' names, their kinds, and the seams' contacts."""
    seams = [
        (tile, other, axis)
        for tile in range(len(tiles))
        for axis in range(3)
        if (other := tiling.next_along(tile, axis)) is not None
    ]
    pair_up = task(_distinct_pairs)
    results = compute(
        *map(task(attrgetter("candidates")), tiles),
        *(pair_up(task(_face, a, 1)(tiles[i]), task(_face, a, 0)(tiles[j])) for i, j, a in seams),
    )
    found, touching = results[: len(tiles)], results[len(tiles) :]
    offsets = np.cumsum([0, *(len(own.names) for own in found)])
    shifted = (own + offsets[[i, j]] for own, (i, j, _) in zip(touching, seams, strict=True))
    pairs = np.concatenate([np.empty((0, 2), np.int64), *shifted])
    of_cluster = np.concatenate(
        [np.append(c.numbers, -1)[own.clusters] for c, own in zip(clusters, found, strict=True)]
    )
    is_alike = of_cluster[pairs[:, 0]] == of_cluster[pairs[:, 1]]
    wholes = component_labels(offsets[-1], pairs[is_alike])
    names = _least(wholes, np.concatenate([own.names for own in found]), len(wholes))[wholes]
    sizes = np.bincount(wholes, np.concatenate([own.sizes for own in found]))[wholes]

    order = np.lexsort((names, -sizes, of_cluster))
    is_kept = np.zeros(len(wholes), bool)
    is_kept[wholes[order[np.diff(of_cluster[order], prepend=-2) > 0]]] = True
    kinds = np.where(of_cluster < 0, MASKED, np.where(is_kept[wholes], KEPT, LOOSE))

    pairs = pairs[~is_alike & (kinds[pairs[:, 0]] | kinds[pairs[:, 1]] == LOOSE)]
    contacts = np.column_stack([names[pairs], price_contacts(of_cluster[pairs], centers)])
    shares = zip(found, np.split(names, offsets[1:-1]), strict=True)
    renamed = [own._replace(names=share) for own, share in shares]
    return renamed, np.split(kinds.astype(np.uint8), offsets[1:-1]), contacts


def _choosable(contacts: np.ndarray, kinds: np.ndarray) -> np.ndarray:
    """The contacts, less many that no group will ever choose, whatever lies beyond the tile.

    A group chooses its cheapest contact. If one of its fragments has a path to a kept component,
    that is no dearer than the dearest contact on the path.
    """
    bounds = np.where(kinds == LOOSE, np.iinfo(np.int32).max, -1).astype(np.int32)
    for _ in range(_PATH_STEPS):
        one, other, cost = np.ascontiguousarray(contacts.T)
        np.minimum.at(bounds, one, np.maximum(cost, bounds.take(other)))
        np.minimum.at(bounds, other, np.maximum(cost, bounds.take(one)))
        contacts = contacts.compress(cost <= np.maximum(bounds.take(one), bounds.take(other)), 0)
    return contacts


def _group_in_tile(
    shape: tuple[int, ...],
    candidates: _Candidates,
    candidate_kinds: np.ndarray,
    centers: np.ndarray,
    tile: _Tile,
) -> _Grouped:
    names, kinds = tile.names.copy(), tile.parts.kinds.copy()
    names[candidates.components], kinds[candidates.components] = candidates.names, candidate_kinds
    order = names.argsort(stable=True)  # ties between contacts go by the names
    ranks = np.empty(len(order), np.int32)
    ranks[order] = np.arange(len(order))
    names, kinds, of_run = names[order], kinds[order], ranks[tile.parts.of_run]
    parts = Components(of_run, tile.parts.clusters[order], kinds)
    contacts = _choosable(find_contacts(tile.runs, shape, parts, centers), kinds)

    is_loose = kinds == LOOSE
    clumps = component_labels(
        len(kinds), contacts[is_loose[contacts[:, 0]] & is_loose[contacts[:, 1]], :2]
    )
    is_open = np.zeros(len(kinds), bool)
    is_open[clumps[ranks[candidates.components[candidates.on_seam]]]] = True
    is_open = is_open[clumps] & is_loose
    waits = is_open[contacts[:, 0]] | is_open[contacts[:, 1]]
    groups = group_fragments(contacts[~waits], kinds)

    waiting = contacts[waits]
    keys = waiting[:, :2].min(axis=1).astype(np.int64) << 32 | waiting[:, :2].max(axis=1)
    waiting = waiting[np.unique(keys, return_index=True)[1]]
    is_root = (groups == np.arange(len(groups))) & (kinds != MASKED)
    pieces = (is_root.cumsum(dtype=np.int32) * is_root)[groups]
    firsts = _least(pieces, names, int(is_root.sum()) + 1)[1:]
    waiting[:, :2] = pieces[waiting[:, :2]] - 1
    return _Grouped(pieces[of_run], _Pieces(names[is_root], firsts, kinds[is_root], waiting))


def _paint(shape: tuple[int, ...], table: np.ndarray, tile: _Tile, grouped: _Grouped) -> np.ndarray:
    labels = np.empty(shape, np.int32)
    paint_runs(tile.runs, grouped.of_run, table, labels, 1)
    return labels


def _number_pieces(found: Sequence[_Pieces], across: np.ndarray) -> tuple[list[np.ndarray], int]:
    """The region of each tile's pieces, and the count. `across` is the seams' contacts, by name."""
    names = np.unique(np.concatenate([own.names for own in found]))
    nodes = [names.searchsorted(own.names).astype(np.int32) for own in found]
    across[:, :2] = names.searchsorted(across[:, :2])
    kinds, contacts = np.empty(len(names), np.uint8), [across.astype(np.int32)]
    del names
    for own, numbers in zip(found, nodes, strict=True):
        kinds[numbers] = own.kinds
        contacts.append(np.column_stack([numbers[own.contacts[:, :2]], own.contacts[:, 2]]))
    groups = group_fragments(np.concatenate(contacts, dtype=np.int32), kinds)
    firsts = np.full(len(groups), _NO_NAME)
    for own, numbers in zip(found, nodes, strict=True):
        np.minimum.at(firsts, groups[numbers], own.firsts)
    in_order = np.sort(firsts[firsts != _NO_NAME])
    return [in_order.searchsorted(firsts[groups[numbers]]) for numbers in nodes], len(in_order)


def connect_tiles(
    tiling: Tiling, clusters: list[TileClusters], centers: np.ndarray
) -> tuple[TiledArray, int]:
    """Connected regions in raster order, and their count."""
    tiles = [
        task(_find_components, tiling.shape, box, len(own.numbers))(own.labels)
        for box, own in zip(tiling.boxes, clusters, strict=True)
    ]
    tiles = checkpoint(tiles, _Tile, _Candidates, Runs, Components)
    candidates, candidate_kinds, across = _join_seams(tiling, tiles, clusters, centers)
    shapes = list(map(shape_of, tiling.boxes))
    grouped = [
        task(_group_in_tile, *known, centers[own.numbers])(tile)
        for *known, own, tile in zip(
            shapes, candidates, candidate_kinds, clusters, tiles, strict=True
        )
    ]
    grouped = checkpoint(grouped, _Grouped, _Pieces)
    tables, count = _number_pieces(compute(*map(task(attrgetter("pieces")), grouped)), across)
    blocks = [
        task(_paint, shape, np.append(-1, table).astype(np.int32))(tile, own)
        for shape, table, tile, own in zip(shapes, tables, tiles, grouped, strict=True)
    ]
    return TiledArray(tiling, blocks), count
