"""Exact quantiles and modes of regions in tiles.

A first pass finds the quantiles of the regions that one tile holds whole. Any other lies in a
window of values, at first its region's range. Each further pass counts the values in the window's
bins, and narrows it to the least and the greatest in one bin.
"""

import operator
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import dask
import numpy as np
from dask.delayed import Delayed

from .....kernels.labels.cpu.regions import list_members, measure_regions, paint_regions
from ....inputs.labels import labels_of_count
from ...cpu.statistics import number_densely, reduce_members, used_members
from ...reduction import Reduction, interpolate, quantile_ranks
from ..running import task
from .joining import Columns, Groups, concatenated, fold

_TOTAL_BINS = 2**20  # that the windows of a pass share
_MIN_BINS = 16
_MAX_BINS = 4096
_MAX_PAIRS = 2**22  # of a region and a value, that modes may need; and some more for each row
_PAIRS_PER_ROW = 64


class Tiles(NamedTuple):
    """Blocks of labels, and of the values under them."""

    labels: Sequence[Delayed]
    values: Sequence[Delayed]
    ids: np.ndarray  # the labels that occur, one for each row
    background: int | None = None


class _Channel(NamedTuple):
    """One channel of a tile."""

    number: int
    rows: np.ndarray  # of the tile's regions
    labels: np.ndarray  # a raster of indices into `rows`; -1 also where a value is masked or NaN
    values: np.ndarray  # flat

    def within(self, is_wanted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The values of some of the tile's regions, after each one's index into `rows`."""
        is_kept = np.empty(self.labels.shape, bool)
        paint_regions(self.labels, np.append(False, is_wanted), is_kept, 1)
        return self.labels[is_kept], self.values[is_kept.reshape(-1)]


def _channels(
    ids: np.ndarray, background: int | None, block: np.ndarray, pixels: np.ndarray
) -> Iterator[_Channel]:
    checked, own = number_densely(block, background)
    rows = ids.searchsorted(own.astype(ids.dtype))
    for number, column in enumerate(pixels.reshape(block.size, -1).T):
        labels, values = checked.raster, np.ma.getdata(column)
        is_missing = (values != values) | np.ma.getmask(column)
        if is_missing.any():
            labels = np.where(is_missing.reshape(labels.shape), -1, labels)
        yield _Channel(number, rows, labels, values)


def _over_channels(work: tuple[Any, ...], block: np.ndarray, pixels: np.ndarray) -> Columns:
    count, ids, background = work
    return concatenated([count(each) for each in _channels(ids, background, block, pixels)])


def _count_tiles(
    tiles: Tiles, count: Callable[[_Channel], Columns], merge: Callable[..., Columns]
) -> Columns:
    work = partial(_over_channels, (count, tiles.ids, tiles.background))
    shared = dask.delayed(work, pure=False, traverse=False)  # a cluster is sent it once
    blocks = zip(tiles.labels, tiles.values, strict=True)
    return fold([task(operator.call)(shared, *pair) for pair in blocks], merge)


def _of_whole_regions(area: np.ndarray, quantiles: tuple[float, ...], channel: _Channel) -> Columns:
    """The rows that have all their values in this tile, the channel, and their quantiles."""
    raster = labels_of_count(channel.labels, len(channel.rows)).raster
    members, is_used = used_members(list_members(raster, len(channel.rows), 1))
    rows, reduction = channel.rows[is_used], Reduction("quantile", quantiles)
    is_whole = measure_regions(members, raster.shape, 1)[0] == area[rows, channel.number]
    rows, found = rows[is_whole], np.empty((0, len(quantiles)))
    if len(rows):
        every = reduce_members(members, raster.shape, channel.values[:, None], reduction, 1)
        found = every[is_whole, :, 0]
    return rows, np.full(len(rows), channel.number), found


def _ordinals(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Unsigned integers whose differences order float64 values, which came from `dtype`."""
    if dtype.kind != "f" and dtype.itemsize < 8:
        return values.astype(np.int64).view(np.uint64)
    bits = abs(values).view(np.int64)
    return np.where(values < 0, -bits, bits).view(np.uint64)


def _count_bins(lows: np.ndarray, highs: np.ndarray, bins: int, channel: _Channel) -> Columns:
    """The bins that are not empty: their keys, counts, and least and greatest values."""
    has_window = ~np.isnan(lows[channel.rows, :, channel.number]).all(axis=1)
    regions, values = channel.within(has_window)
    values, dtype, parts = values.astype(float), values.dtype, []
    for quantile in range(lows.shape[1]):
        place = channel.rows, quantile, channel.number
        low, high = lows[place], highs[place]
        is_open = ~np.isnan(low)
        is_inside = (values >= low.take(regions)) & (values <= high.take(regions))
        inside = values[is_inside]
        slots = (is_open.cumsum() - 1).take(regions[is_inside])
        origins = _ordinals(low[is_open], dtype)
        widths = (_ordinals(high[is_open], dtype) - origins) // bins + 1
        offsets = (_ordinals(inside, dtype) - origins.take(slots)) // widths.take(slots)
        cells = slots * bins + offsets.view(np.int64)
        counts = np.bincount(cells)
        least, most = np.full(len(counts), np.inf), np.full(len(counts), -np.inf)
        np.minimum.at(least, cells, inside)
        np.maximum.at(most, cells, inside)
        used = np.flatnonzero(counts)
        windows = np.ravel_multi_index(place, lows.shape)[is_open]
        keys = windows[used // bins] * bins + used % bins
        parts.append((keys, counts[used], least[used], most[used]))
    return concatenated(parts)


def _merge_bins(
    keys: np.ndarray, counts: np.ndarray, least: np.ndarray, most: np.ndarray
) -> Columns:
    groups = Groups(keys)
    extremes = groups.join(least, np.minimum), groups.join(most, np.maximum)
    return *groups.keys, groups.join(counts), *extremes


def tiled_quantiles(
    tiles: Tiles, area: np.ndarray, least: np.ndarray, most: np.ndarray, quantiles: Sequence[float]
) -> np.ndarray:
    """The (rows, quantiles, channels) quantiles, from (rows, channels) counts and extremes."""
    rank, upper_rank, fraction = quantile_ranks(area[:, None], np.array(quantiles)[:, None])
    step = (upper_rank - rank).reshape(-1)
    rank = rank.reshape(-1)  # among the values of its window
    low, high = (
        np.broadcast_to(end[:, None], fraction.shape).astype(float).flatten()
        for end in (least, most)
    )
    of_whole = partial(_of_whole_regions, np.where(least < most, area, 0), tuple(quantiles))
    rows, channels, found = _count_tiles(tiles, of_whole, lambda *columns: columns)
    for end in (low, high):
        end.reshape(fraction.shape)[rows, :, channels] = found
    is_open = low < high
    while len(windows := np.flatnonzero(is_open)):
        bins = min(max(_TOTAL_BINS // len(windows), _MIN_BINS), _MAX_BINS)
        lows = np.where(is_open, low, np.nan).reshape(fraction.shape)
        count = partial(_count_bins, lows, high.reshape(fraction.shape), bins)
        keys, counts, bin_least, bin_most = _count_tiles(tiles, count, _merge_bins)
        ends = counts.cumsum()
        starts = ends - counts
        position = starts[keys.searchsorted(windows * bins)] + rank[windows]
        lower = ends.searchsorted(position, "right")
        upper = ends.searchsorted(position + step[windows], "right")
        is_parted = lower != upper  # then one value ends a bin, and the other begins the next
        low[windows] = np.where(is_parted, bin_most[lower], bin_least[lower])
        high[windows] = np.where(is_parted, bin_least[upper], bin_most[lower])
        rank[windows] = position - starts[lower]
        is_open[windows] = ~is_parted & (low[windows] < high[windows])
    return interpolate(low.reshape(fraction.shape), high.reshape(fraction.shape), fraction)


def _count_values(channels: int, channel: _Channel) -> Columns:
    regions, values = channel.within(np.ones(len(channel.rows), bool))
    levels, numbers = np.unique(values, return_inverse=True)
    pairs = regions.astype(np.int64) * len(levels) + numbers
    pairs, counts = np.unique(pairs, return_counts=True)
    regions, numbers = np.divmod(pairs, max(len(levels), 1))
    return channel.rows[regions] * channels + channel.number, levels[numbers], counts


def _merge_values(limit: int, cells: np.ndarray, values: np.ndarray, counts: np.ndarray) -> Columns:
    groups = Groups(cells, values)
    if len(groups.keys[0]) > limit:
        raise ValueError(
            'values has too many distinct values for statistic="mode" of a Dask array; '
            "round them, or compute() the arrays"
        )
    return *groups.keys, groups.join(counts)


def tiled_modes(tiles: Tiles, least: np.ndarray) -> np.ndarray:
    """The (rows, channels) modes. They are NaN where the `least` value is."""
    merge = partial(_merge_values, _MAX_PAIRS + _PAIRS_PER_ROW * least.size)
    cells, values, counts = _count_tiles(tiles, partial(_count_values, least.shape[1]), merge)
    commonest_first = np.lexsort((-counts, cells))
    used, firsts = np.unique(cells, return_index=True)
    modes = least.copy()
    modes.flat[used] = values[commonest_first[firsts]]
    return np.where(least != least, least, modes)
