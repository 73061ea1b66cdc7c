"""The region adjacency graph of labels in tiles: sums add up, and each seam adds its pairs."""

import math
from typing import NamedTuple

import numpy as np

from ....core.arrays import as_kernel_array, as_readonly_contiguous
from ....kernels.labels.cpu.adjacency import count_touching, weigh_pairs, weighted_offsets
from ....kernels.labels.cpu.pair_counts import add_duplicates
from ....kernels.labels.cpu.regions import list_members, measure_regions, sum_regions
from ....kernels.labels.cpu.runs import find_runs, paint_runs
from ...graph import RegionGraph
from ...inputs.labels import CheckedLabels, check_label_range, check_no_gaps, check_unmasked
from .arrays import Box, TiledArray, replaced, starts_of, within
from .running import compute, task

Offsets = list[list[tuple[int, ...]]]  # for each weight of `weighted_offsets`
PairCounts = list[tuple[np.ndarray, np.ndarray]]  # the keys and the counts, likewise


class _Sums(NamedTuple):
    ids: np.ndarray
    area: np.ndarray
    positions: np.ndarray
    values: np.ndarray
    pairs: PairCounts


def compact(block: np.ndarray) -> tuple[CheckedLabels, np.ndarray]:
    """A block's labels numbered from 0, with -1 for negative ones, and the labels that occur.

    The latter are uint64 for every block, since NumPy joins signed and unsigned ones as floats.
    """
    if np.ma.is_masked(block):
        raise ValueError(
            "labels has masked values; give those pixels -1, in a signed type, "
            "with dask.array.ma.filled(labels, -1)"
        )
    block = np.ma.getdata(block)
    if not np.can_cast(block.dtype, np.int32) and max(-int(block.min()), int(block.max())) >= 2**31:
        wide, block = np.unique(block, return_inverse=True)
        labels, ids = compact(block - np.count_nonzero(wide < 0))
        return labels, wide[wide >= 0][ids].astype(np.uint64)
    block = as_readonly_contiguous(block, np.int32)
    runs, out = find_runs(block, False, 1), np.empty(block.shape, np.int32)
    ids, of_run = np.unique(block.take(runs.starts[:-1]), return_inverse=True)
    numbers = (np.arange(len(ids)) - np.count_nonzero(ids < 0)).clip(-1).astype(np.int32)
    paint_runs(runs, of_run.astype(np.int32), numbers, out, 1)
    ids = ids[ids >= 0].astype(np.uint64)
    return CheckedLabels(as_readonly_contiguous(out), out.shape, len(ids)), ids


def values_under(labels: CheckedLabels, pixels: np.ndarray) -> np.ndarray:
    """A block's (pixels, channels) values, of which none in a region is masked."""
    check_unmasked(labels.raster, pixels)
    return as_kernel_array(np.ma.getdata(pixels)).reshape(labels.raster.size, -1)


def _sum_tile(box: Box, offsets: Offsets, block: np.ndarray, pixels: np.ndarray | None) -> _Sums:
    labels, ids = compact(block)
    check_label_range(int(block.min()), int(block.max()), 2**31 - 1)
    ids = ids.astype(np.int64)
    members = list_members(labels.raster, len(ids), 1)
    area, positions = measure_regions(members, block.shape, 1)
    values = np.empty((len(ids), 0))
    if pixels is not None:
        values = sum_regions(values_under(labels, pixels), members, 1)
    counted = (count_touching(labels.raster, len(ids), own, 1) for own in offsets)
    pairs = [(ids[keys >> 32] << 32 | ids[keys & 0xFFFFFFFF], counts) for keys, counts in counted]
    return _Sums(ids, area, positions + area[:, None] * starts_of(box), values, pairs)


def _count_across(
    axis: int, offsets: Offsets, place: Box, before: np.ndarray, after: np.ndarray
) -> PairCounts:
    """The pairs between a tile's last layer and the next, in which `place` lies opposite."""
    padded, found = np.pad(after.astype(np.int64), 1, constant_values=-1), []
    for own in offsets:
        keys = [np.empty(0, np.int64)]
        for offset in (np.multiply(each, each[axis]) for each in own if each[axis]):
            offset[axis] = 0
            other = padded[
                tuple(
                    slice(p.start + 1 + d, p.stop + 1 + d)
                    for p, d in zip(place, offset, strict=True)
                )
            ]
            low, high = (
                np.minimum(before.astype(np.int64), other),
                np.maximum(before.astype(np.int64), other),
            )
            keys.append((low << 32 | high)[(low >= 0) & (low != high)])
        found.append(np.unique(np.concatenate(keys), return_counts=True))
    return found


def build_tiled_graph(
    labels: TiledArray,
    pixels: TiledArray | None,
    axes: int,
    connectivity: int,
    spacing: tuple[float, ...] | None,
) -> RegionGraph:
    """What `build_graph` gives for the whole."""
    tiling, by_weight = labels.tiling, weighted_offsets(labels.shape[0], connectivity, spacing)
    offsets, inner, across = list(by_weight.values()), [], []
    for tile, (box, block) in enumerate(zip(tiling.boxes, labels.blocks, strict=True)):
        inner.append(task(_sum_tile, box, offsets)(block, pixels and pixels.blocks[tile]))
        # A pair belongs to the first axis along which its pixels lie in different tiles.
        for axis in (a for a in range(3) if tiling.next_along(tile, a) is not None):
            seam = box[axis].stop
            opposite = replaced(box, axis, seam, seam + 1)
            after = opposite[: axis + 1] + tiling.grown(box, int(connectivity > 1))[axis + 1 :]
            windows = labels.window(replaced(box, axis, seam - 1, seam)), labels.window(after)
            across.append(task(_count_across, axis, offsets, within(opposite, after))(*windows))
    results = compute(*inner, *across)
    parts, seams = results[: len(inner)], results[len(inner) :]

    count = max(int(part.ids.max(initial=-1)) for part in parts) + 1
    check_label_range(-1, count - 1, sum(len(part.ids) for part in parts))
    area: np.ndarray = np.zeros(count, np.int64)
    positions = np.zeros((count, 3), np.int64)
    sums = np.zeros((count, parts[0].values.shape[1]))
    for part in parts:
        area[part.ids] += part.area
        positions[part.ids] += part.positions
        sums[part.ids] += part.values
    check_no_gaps(area > 0)
    counted = (
        add_duplicates(*map(np.concatenate, zip(*own, strict=True)), stable=True)
        for own in zip(*(part.pairs for part in parts), *seams, strict=True)
    )
    edges, lengths = weigh_pairs(list(by_weight), counted)
    centroid, mean = positions / area[:, None], sums / area[:, None]
    if spacing:
        area, centroid = area * math.prod(spacing), centroid * spacing
    return RegionGraph(edges, lengths, area, centroid[:, -axes:].copy(), mean)
