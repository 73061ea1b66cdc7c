"""Enforces the connectivity of clusters across tiles, with the result of `enforce_connectivity`.

Each tile joins the fragments that no seam bears on, and hands on a small graph of the rest.
Neighboring graphs are merged in a tree, and each merge settles the seams inside it in the same way.
So the fragments along all the seams are never held together.
"""

import itertools
import math
from collections.abc import Iterator
from operator import attrgetter
from typing import NamedTuple

import numpy as np
from dask.delayed import Delayed

from ....kernels.labels.cpu.runs import paint_runs
from ....kernels.slic.cpu.fragments import LOOSE, Components
from ....kernels.slic.cpu.tile_fragments import find_contacts, price_contacts
from ....kernels.slic.cpu.tile_rounds import ContactGraph, settle_groups
from .arrays import TiledArray, Tiling, box_shape
from .clustering import TileClusters
from .components import (
    Corrections,
    TileComponents,
    find_components,
    join_components,
    least_of_groups,
)
from .running import keep, one_by_one, persist, task

_SETTLED_BYTES_PER_PIXEL = 0.6  # of a photograph, about


class _Face(NamedTuple):
    """One side of a seam."""

    seam: np.ndarray  # the tile before it, and the axis
    names: np.ndarray  # of each pixel's component, or -1 outside the mask
    clusters: np.ndarray  # each pixel's row in `centers`
    centers: np.ndarray


class _Block(NamedTuple):
    """The groups of components that are left in a box of tiles."""

    names: np.ndarray  # of their roots, in rising order
    firsts: np.ndarray  # the least name among the members
    graph: ContactGraph
    faces: list[_Face]  # toward the tiles outside the box


class _Settled(NamedTuple):
    block: _Block
    # The group of each run of a tile, or of each group of the merged blocks. It is -1 if masked.
    groups: list[np.ndarray]


def _settle(block: _Block, members: list[np.ndarray]) -> _Settled:
    """Make the joins that the block decides. `members` are arrays of its groups' numbers."""
    on_seam = np.zeros(len(block.names), bool)
    for face in block.faces:
        on_seam[block.names.searchsorted(face.names[face.names >= 0])] = True
    graph, sources, of_group = settle_groups(block.graph, on_seam)
    firsts = least_of_groups(of_group, block.firsts, len(sources) + 1)[:-1]
    left = _Block(block.names[sources], firsts, graph, block.faces)
    return _Settled(left, [of_group[each] for each in members])


def _renamed(
    shape: tuple[int, ...], corrections: Corrections, tile: TileComponents
) -> tuple[np.ndarray, Components]:
    """The names in rising order, by which ties are broken, and the components in that order."""
    names, kinds = tile.names(shape, slice(None)), tile.parts.kinds.copy()
    corrected = names.searchsorted(corrections.names_in_tile)
    names[corrected] = corrections.names
    kinds[corrected] = corrections.kinds
    order = names.argsort(stable=True)
    names = names[order]
    is_first = np.append(True, names[1:] != names[:-1])  # others are joined to it in another tile
    ranks = np.empty(len(order), np.int32)
    ranks[order] = is_first.cumsum(dtype=np.int32) - 1
    order = order[is_first]
    parts = Components(ranks[tile.parts.of_run], tile.parts.clusters[order], kinds[order])
    return names[is_first], parts


def _settle_tile(
    shape: tuple[int, ...],
    seams: list[tuple[int, int, int]],
    corrections: Corrections,
    centers: np.ndarray,
    tile: TileComponents,
) -> _Settled:
    names, parts = _renamed(shape, corrections, tile)
    faces = []
    for before, axis, side in seams:
        components = tile._replace(parts=parts).on_face(shape, axis, side)
        clusters = parts.clusters[components]
        used, rows = np.unique(clusters, return_inverse=True)
        own_names = np.where(clusters < 0, -1, names[components])
        own_centers = centers[used] if len(centers) else centers  # a tile may be all masked
        faces.append(_Face(np.array([before, axis]), own_names, rows.astype(np.int32), own_centers))
    contacts = find_contacts(tile.runs, shape, parts, centers)
    graph = ContactGraph(parts.kinds, np.zeros(len(names), np.uint8), contacts)
    return _settle(_Block(names, names, graph, faces), [parts.of_run])


def _contacts_across(one: _Face, other: _Face, names: np.ndarray, kinds: np.ndarray) -> np.ndarray:
    pixels = np.flatnonzero((one.names != other.names) & (one.names >= 0) & (other.names >= 0))
    ends = names.searchsorted(np.column_stack([one.names[pixels], other.names[pixels]]))
    _, distinct = np.unique(ends[:, 0] << 32 | ends[:, 1], return_index=True)
    distinct = distinct[(kinds[ends[distinct]] == LOOSE).any(axis=1)]
    pixels = pixels[distinct]
    clusters = np.column_stack([one.clusters[pixels], other.clusters[pixels] + len(one.centers)])
    costs = price_contacts(clusters, np.concatenate([one.centers, other.centers]))
    return np.column_stack([ends[distinct], costs]).astype(np.int32)


def _merge(*blocks: _Block) -> _Settled:
    """Join neighboring blocks along the seams between them."""
    names = np.sort(np.concatenate([block.names for block in blocks]), stable=True)
    names = names[
        np.diff(names, prepend=-1) > 0
    ]  # `np.unique` would hash them, ten times as slowly
    members = [names.searchsorted(block.names).astype(np.int32) for block in blocks]
    firsts = np.concatenate([block.firsts for block in blocks])
    firsts = least_of_groups(np.concatenate(members), firsts, len(names))
    kinds, first_rounds = np.empty((2, len(names)), np.uint8)
    contacts = []
    for (_, _, graph, _), numbers in zip(blocks, members, strict=True):
        kinds[numbers] = graph.kinds
        first_rounds[numbers] = graph.first_rounds
        contacts.append(np.column_stack([numbers[graph.contacts[:, :2]], graph.contacts[:, 2]]))

    unpaired: dict[bytes, _Face] = {}
    for face in (face for block in blocks for face in block.faces):
        if (opposite := unpaired.pop(face.seam.tobytes(), None)) is None:
            unpaired[face.seam.tobytes()] = face
        else:
            contacts.append(_contacts_across(opposite, face, names, kinds))
    graph = ContactGraph(kinds, first_rounds, np.concatenate(contacts))
    del contacts
    return _settle(_Block(names, firsts, graph, list(unpaired.values())), members)


def _seams_of_tiles(tiling: Tiling) -> list[list[tuple[int, int, int]]]:
    """For each face of a tile that meets another: the earlier tile, the axis, and the side."""
    seams: list[list[tuple[int, int, int]]] = [[] for _ in tiling.boxes]
    for tile, axis in itertools.product(range(len(seams)), range(3)):
        if (other := tiling.next_along(tile, axis)) is not None:
            seams[tile].append((tile, axis, 1))
            seams[other].append((tile, axis, 0))
    return seams


def _halves(tiles: np.ndarray, shape: tuple[int, ...]) -> list[np.ndarray]:
    """A box of the numbers of tiles of this shape, cut across its longest side."""
    lengths = np.where(np.array(tiles.shape) > 1, np.multiply(tiles.shape, shape), 0)
    return np.array_split(tiles, 2, int(lengths.argmax()))


def _merge_tree(
    tiles: np.ndarray, shape: tuple[int, ...], settled: list[Delayed], merges: list[Delayed]
) -> Delayed:
    """The `_Block` of a box of tiles. Its merges are added to `merges`, each after its parts'."""
    if tiles.size == 1:
        return task(attrgetter("block"))(settled[tiles.item()])
    halves = [_merge_tree(half, shape, settled, merges) for half in _halves(tiles, shape)]
    merged = task(_merge)(*halves)
    merges.append(task(attrgetter("groups"))(merged))
    return task(attrgetter("block"))(merged)


def _in_raster_order(whole: _Block) -> np.ndarray:
    return whole.firsts.argsort().argsort().astype(np.int32)


def _regions_of_half(half: int, regions: np.ndarray, groups: list[np.ndarray]) -> np.ndarray:
    return np.asarray(regions[groups[half]])


def _hand_down(
    tiles: np.ndarray, shape: tuple[int, ...], regions: Delayed, merges: list[Delayed]
) -> Iterator[tuple[int, Delayed]]:
    """Each tile with its groups' regions, from those of the box. `merges` are used up."""
    if tiles.size == 1:
        yield tiles.item(), regions
        return
    groups, halves = merges.pop(), _halves(tiles, shape)
    for half in (1, 0):
        own = task(_regions_of_half, half)(regions, groups)
        yield from _hand_down(halves[half], shape, own, merges)


def _number_regions(tiling: Tiling, settled: list[Delayed]) -> tuple[list[Delayed], int]:
    """The region of each tile's groups, and the count of regions."""
    tiles, shape = np.arange(len(settled)).reshape(tiling.counts), box_shape(tiling.boxes[0])
    merges: list[Delayed] = []
    whole = _merge_tree(tiles, shape, settled, merges)
    regions, *merges = persist([task(_in_raster_order)(whole), *merges])
    of_tile = dict(_hand_down(tiles, shape, regions, merges))
    (numbers,) = one_by_one([regions])
    return persist([of_tile[tile] for tile in range(len(settled))]), len(numbers)


def _paint(
    shape: tuple[int, ...], regions: np.ndarray, tile: TileComponents, settled: _Settled
) -> np.ndarray:
    labels = np.empty(shape, np.int32)
    paint_runs(tile.runs, settled.groups[0] + 1, np.insert(regions, 0, -1), labels, 1)
    return labels


def connect_tiles(
    tiling: Tiling, clusters: list[TileClusters], centers: np.ndarray
) -> tuple[TiledArray, int]:
    """Connected regions in raster order, and their count."""
    tiles, shapes = find_components(tiling, clusters), list(map(box_shape, tiling.boxes))
    known = zip(
        shapes, _seams_of_tiles(tiling), join_components(tiling, tiles, clusters), strict=True
    )
    settled = [
        task(_settle_tile, *own, centers[around.numbers])(tile)
        for own, around, tile in zip(known, clusters, tiles, strict=True)
    ]
    settled = keep(
        settled,
        _SETTLED_BYTES_PER_PIXEL * math.prod(tiling.shape),
        _Settled,
        _Block,
        _Face,
        ContactGraph,
    )
    regions, count = _number_regions(tiling, settled)
    blocks = [
        task(_paint, shape)(regions[tile], tiles[tile], settled[tile])
        for tile, shape in enumerate(shapes)
    ]
    return TiledArray(tiling, blocks), count
