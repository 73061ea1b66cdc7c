"""The region adjacency graph of labels in tiles: sums add up, and each seam adds its pairs."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from dask.delayed import Delayed

from ....core.arrays import as_kernel_array, as_readonly_contiguous
from ....kernels.labels.cpu.adjacency import count_touching, weigh_pairs, weighted_offsets
from ....kernels.labels.cpu.column_sums import suits_column_sums
from ....kernels.labels.cpu.pair_counts import add_duplicates
from ....kernels.labels.cpu.rag import scan_regions, suits_one_pass
from ....kernels.labels.cpu.regions import list_members, measure_regions, sum_regions
from ...graph import RegionGraph
from ...inputs.cells import cells_along
from ...inputs.labels import CheckedLabels, check_label_range, check_unmasked
from ..cpu.graphs import overlap_matrix
from ..cpu.labeling import relabel_values
from .arrays import Box, TiledArray, replaced, starts_of, within
from .running import compute, task

Offsets = list[list[tuple[int, ...]]]  # for each weight of `weighted_offsets`
PairCounts = list[tuple[np.ndarray, np.ndarray]]  # the keys and the counts, likewise
Cells = list[np.ndarray]  # along each axis, the cell of each of a tile's pixels

_PIXELS_PER_REGION = 16  # in a slab: a guess, which only sizes a table
_MAX_ROWS_PER_LABEL = 16


class _Sums(NamedTuple):
    ids: np.ndarray
    area: np.ndarray
    positions: np.ndarray
    values: np.ndarray
    pairs: PairCounts


def compact(block: np.ndarray) -> tuple[CheckedLabels, np.ndarray]:
    """A block's labels numbered from 0, with -1 for negative ones, and the labels that occur."""
    numbers, ids = relabel_values(block, None, 0, 1)
    return CheckedLabels(as_readonly_contiguous(numbers), block.shape, len(ids)), ids


def values_under(labels: CheckedLabels, pixels: np.ndarray) -> np.ndarray:
    """A block's (pixels, channels) values, of which none in a region is masked."""
    check_unmasked(labels.raster, pixels)
    return as_kernel_array(np.ma.getdata(pixels)).reshape(labels.raster.size, -1)


def cells_under(
    pixels: TiledArray, box: Box, shape: tuple[int, ...]
) -> tuple[Cells | None, Delayed]:
    """The window of `pixels` under a box of a raster of `shape`, and its cells if it is coarser."""
    if pixels.shape == shape:
        return None, pixels.window(box)
    spans = zip(shape, pixels.shape, box, strict=True)
    cells = [cells_along(size, count, part) for size, count, part in spans]
    window = pixels.window(tuple(slice(int(own[0]), int(own[-1]) + 1) for own in cells))
    return [own - own[0] for own in cells], window


def _sum_cells(labels: CheckedLabels, cells: Cells, pixels: np.ndarray) -> np.ndarray:
    count = math.prod(pixels.shape[:3])
    numbers = np.arange(count, dtype=np.int32).reshape(pixels.shape[:3])
    return overlap_matrix(labels, numbers[np.ix_(*cells)], count) @ pixels.reshape(count, -1)


def _sum_tile(
    box: Box, offsets: Offsets, cells: Cells | None, block: np.ndarray, pixels: np.ndarray | None
) -> _Sums:
    labels, ids = compact(block)
    ids = ids.astype(np.int64)
    rows = None if pixels is None or cells is not None else values_under(labels, pixels)
    members = values = None
    has_faces_only = len(offsets) == 1 and all(sum(map(abs, step)) == 1 for step in offsets[0])
    if has_faces_only and suits_one_pass(block.size, len(ids)):
        summed = rows if rows is not None and suits_column_sums(rows) else None
        area, positions, edges, lengths, totals = scan_regions(labels.raster, len(ids), 1, summed)
        values = None if summed is None else totals
        counted = [(edges[:, 0].astype(np.int64) << 32 | edges[:, 1], lengths)]
    else:
        members = list_members(labels.raster, len(ids), 1)
        area, positions = measure_regions(members, block.shape, 1)
        counted = [count_touching(labels.raster, len(ids), own, 1) for own in offsets]
    if pixels is None:
        values = np.empty((len(ids), 0))
    elif cells is not None:
        values = _sum_cells(labels, cells, pixels)
    elif values is None:
        assert rows is not None
        values = sum_regions(rows, members or list_members(labels.raster, len(ids), 1), 1)
    pairs = [(ids[keys >> 32] << 32 | ids[keys & 0xFFFFFFFF], counts) for keys, counts in counted]
    return _Sums(ids, area, positions + area[:, None] * starts_of(box), values, pairs)


def _slab(axis: int, place: Box, fill: int, before: np.ndarray, after: np.ndarray) -> np.ndarray:
    padded = np.full(after.shape, fill, before.dtype)
    padded[place] = before
    return np.concatenate([padded, after], axis)


def seam_slabs(tiles: TiledArray, connectivity: int, fill: int) -> Iterator[tuple[int, Delayed]]:
    """For each seam its axis, and two layers: a tile's last, and all that touches it in the next.

    A pair of pixels belongs to the first axis along which they lie in different tiles. With
    diagonal pairs the next layer is the wider, and the tile's own is padded with `fill`.
    """
    tiling = tiles.tiling
    tiles = TiledArray(tiling, tiles.blocks)  # a file's own windows would decode it again
    for tile, box in enumerate(tiling.boxes):
        for axis in (a for a in range(3) if tiling.next_along(tile, a) is not None):
            seam = box[axis].stop
            opposite = replaced(box, axis, seam, seam + 1)
            after = opposite[: axis + 1] + tiling.grown(box, int(connectivity > 1))[axis + 1 :]
            layers = tiles.window(replaced(box, axis, seam - 1, seam)), tiles.window(after)
            yield axis, task(_slab, axis, within(opposite, after), fill)(*layers)


def offsets_across(offsets: Offsets, axis: int) -> Offsets:
    """Those that lead from one layer of a slab to the other."""
    return [[offset for offset in own if offset[axis]] for own in offsets]


def _count_across(offsets: Offsets, slab: np.ndarray) -> PairCounts:
    labels, nothing = as_readonly_contiguous(slab), np.empty(0, np.int64)
    return [
        count_touching(labels, labels.size // _PIXELS_PER_REGION, own, 1) if own else (nothing,) * 2
        for own in offsets
    ]


def _as_int32(block: np.ndarray) -> np.ndarray:
    check_label_range(int(block.min()), int(block.max()), math.inf)
    return block.astype(np.int32, copy=False)


def int32_labels(labels: TiledArray) -> TiledArray:
    """A caller's labels as kernels take them. One that is out of range is refused with its tile."""
    return labels.map(_as_int32)


def build_tiled_graph(
    labels: TiledArray,
    pixels: TiledArray | None,
    axes: int,
    connectivity: int,
    spacing: tuple[float, ...] | None,
) -> RegionGraph:
    """What `build_graph` gives for the whole of int32 labels. The pixels may be coarser."""
    tiling, by_weight = labels.tiling, weighted_offsets(labels.shape[0], connectivity, spacing)
    offsets, inner = list(by_weight.values()), []
    for box, block in zip(tiling.boxes, labels.blocks, strict=True):
        cells, values = (None, None) if pixels is None else cells_under(pixels, box, tiling.shape)
        inner.append(task(_sum_tile, box, offsets, cells)(block, values))
    across = [
        task(_count_across, offsets_across(offsets, axis))(slab)
        for axis, slab in seam_slabs(labels, connectivity, -1)
    ]
    results = compute(*inner, *across)
    parts, seams = results[: len(inner)], results[len(inner) :]

    count = max(int(part.ids.max(initial=-1)) for part in parts) + 1
    rows_seen = sum(len(part.ids) for part in parts)
    check_label_range(-1, count - 1, _MAX_ROWS_PER_LABEL * rows_seen)
    area: np.ndarray = np.zeros(count, np.int64)
    positions = np.zeros((count, 3), np.int64)
    sums = np.zeros((count, parts[0].values.shape[1]))
    for part in parts:
        area[part.ids] += part.area
        positions[part.ids] += part.positions
        sums[part.ids] += part.values
    counted = (
        add_duplicates(*map(np.concatenate, zip(*own, strict=True)), stable=True)
        for own in zip(*(part.pairs for part in parts), *seams, strict=True)
    )
    edges, lengths = weigh_pairs(list(by_weight), counted)
    with np.errstate(invalid="ignore"):  # a label with no pixel has NaN
        centroid, mean = positions / area[:, None], sums / area[:, None]
    if spacing:
        area, centroid = area * math.prod(spacing), centroid * spacing
    return RegionGraph(edges, lengths, area, centroid[:, -axes:].copy(), mean)
