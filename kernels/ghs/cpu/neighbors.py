"""Each region's neighbors, as a chain of small blocks. Two chains become one without a copy.

A region's first block has its number. Entries go out of date as regions merge, and are mended when
the chain is next read.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from ...labels.cpu.components import root_of
from ...runtime.jit import aligned_zeros, helper, kernel, signed, unsigned
from ...runtime.pool import map_ranges
from ...simd.vectors import prefetch, splat, store

BLOCK = 8
_NONE = -1


class NeighborLists(NamedTuple):
    blocks: np.ndarray  # flat; a spare entry holds the region itself
    links: np.ndarray  # each block's next


@kernel
def _fill(
    edges: np.ndarray, lists: NeighborLists, cursors: np.ndarray, start: int, stop: int
) -> None:
    """`cursors` has each region's next entry, and then the next unused block."""
    blocks, links = lists
    for region in range(len(cursors) - 1 if start == 0 else 0):
        store(blocks, region * BLOCK, splat(np.int32(region), BLOCK))
    for edge in range(unsigned(start), unsigned(stop)):
        for side in range(2):
            region = unsigned(edges[edge, side])
            at = cursors[region]
            if at < 0:
                block, at = cursors[-1], cursors[-1] * BLOCK
                store(blocks, at, splat(np.int32(region), BLOCK))
                links[block], links[region], cursors[-1] = links[region], block, block + 1
            blocks[unsigned(at)] = edges[edge, 1 - side]
            cursors[region] = at + 1 if (at + 1) % BLOCK else _NONE


def make_lists(edges: np.ndarray, regions: int) -> NeighborLists:
    """The lists of a graph in which nothing has merged."""
    count = regions + 2 * len(edges) // BLOCK
    lists = NeighborLists(aligned_zeros(count * BLOCK, np.int32), np.full(count, _NONE, np.int32))
    cursors = np.arange(0, (regions + 1) * BLOCK, BLOCK)
    cursors[-1] = regions
    map_ranges(partial(_fill, edges, lists, cursors), len(edges), 5 * len(edges))
    return lists


@helper
def prefetch_list(lists: NeighborLists, block: int) -> None:
    prefetch(lists.blocks, block * BLOCK)
    prefetch(lists.links, block)


@helper
def take_over(lists: NeighborLists, region: int, absorbed: int) -> None:
    """Put the chain of `absorbed` into that of `region`."""
    links, last = lists.links, signed(absorbed)
    while links[unsigned(last)] != _NONE:
        last = signed(links[unsigned(last)])
    links[unsigned(last)], links[unsigned(region)] = links[unsigned(region)], absorbed


@helper
def list_neighbors(
    lists: NeighborLists, parents: np.ndarray, region: int, found: np.ndarray
) -> int:
    """Write the roots of a region's neighbors to `found`, and count them. Some may repeat."""
    (blocks, links), block, count = lists, signed(region), 0
    while block != _NONE:
        for entry in range(BLOCK):
            at = unsigned(block * BLOCK + entry)
            other = parents[unsigned(parents[unsigned(blocks[at])])]
            if parents[unsigned(other)] != other:
                other = root_of(parents, signed(other))
            found[unsigned(count)] = blocks[at] = other
            count += other != region
        block = signed(links[unsigned(block)])
    return count


@helper
def shorten(
    lists: NeighborLists, region: int, found: np.ndarray, count: int, is_seen: np.ndarray
) -> int:
    """Drop the repeats from what `list_neighbors` found, and from the chain. Counts the rest."""
    (blocks, links), block, kept = lists, signed(region), 0
    for other in found[:count]:
        found[unsigned(kept)] = other
        kept += not is_seen[unsigned(other)]
        is_seen[unsigned(other)] = True
    store(found, kept, splat(np.int32(region), BLOCK))
    for first in range(0, max(kept, 1), BLOCK):
        block = signed(links[unsigned(block)]) if first else block
        for entry in range(BLOCK):
            other = blocks[unsigned(block * BLOCK + entry)] = found[unsigned(first + entry)]
            is_seen[unsigned(other)] = False
    links[unsigned(block)] = _NONE
    return kept
