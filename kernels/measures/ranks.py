"""The order statistics of each region's values. A NaN spoils those of its region."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from ..labels.cpu.regions import Members
from ..runtime.jit import kernel, unsigned
from ..runtime.pool import map_ranges
from .intensities import prefetch_run

_MAX_INSERTION_SORT = 48  # NumPy sorts longer rows faster, in spite of a call for each


@kernel
def _gather(
    values: np.ndarray,
    channel: int,
    members: Members,
    starts: np.ndarray,
    out: np.ndarray,
    start: int,
    stop: int,
) -> None:
    """Copy each region's values together, and sort those of the small ones, with NaN last."""
    for region in range(start, stop):
        first = to = starts[region]
        for member in range(members.offsets[region], members.offsets[region + 1]):
            prefetch_run(values, members, member)
            for pixel in range(members.spans[member, 0], members.spans[member, 1]):
                out[unsigned(to)] = values[unsigned(pixel), unsigned(channel)]
                to += 1
        if to - first <= _MAX_INSERTION_SORT:
            for at in range(first + 1, to):
                value, place = out[at], at
                while place > first and value == value and not out[place - 1] <= value:
                    out[place], place = out[place - 1], place - 1
                out[place] = value


def _sorted_channels(
    values: np.ndarray, members: Members, starts: np.ndarray, workers: int
) -> Iterator[np.ndarray]:
    """For each channel, in one buffer, each region's values in rising order from its start on."""
    ordered = np.empty(starts[-1], values.dtype)
    is_large = np.diff(starts) > _MAX_INSERTION_SORT
    is_bytes = values.itemsize == 1  # whose stable sort is a radix sort

    def task(channel: int, start: int, stop: int) -> None:
        _gather(values, channel, members, starts, ordered, start, stop)
        large = start + np.flatnonzero(is_large[start:stop])
        for first, end in zip(starts[large].tolist(), starts[large + 1].tolist(), strict=True):
            ordered[first:end].sort(stable=is_bytes)

    for channel in range(values.shape[1]):
        map_ranges(partial(task, channel), len(is_large), 8 * len(ordered), workers)
        yield ordered


@kernel
def _select_bytes(
    values: np.ndarray,
    members: Members,
    ranks: np.ndarray,
    counts: np.ndarray,
    out: np.ndarray,
    start: int,
    stop: int,
) -> None:
    """The value of a rank is the number of levels whose cumulative count does not exceed it."""
    for region in range(start, stop):
        for channel in range(values.shape[1]):
            for level in range(256):
                counts[level] = 0
            for member in range(members.offsets[region], members.offsets[region + 1]):
                prefetch_run(values, members, member)
                for pixel in range(members.spans[member, 0], members.spans[member, 1]):
                    counts[values[unsigned(pixel), unsigned(channel)]] += 1
            so_far = 0
            for level in range(256):
                so_far += counts[level]
                counts[level] = so_far
            for column in range(ranks.shape[1]):
                rank = np.int32(ranks[region, column])
                below = 0
                for level in range(256):
                    below += counts[level] <= rank
                out[region, column, channel] = below


def select_ranks(
    values: np.ndarray, members: Members, area: np.ndarray, ranks: np.ndarray, workers: int
) -> np.ndarray:
    """The (regions, k, channels) values at (regions, k) `ranks`, each below its region's area."""
    out = np.empty((*ranks.shape, values.shape[1]), values.dtype)
    if values.dtype == np.uint8 and area.sum() > 16 * len(area):  # tiny regions sort faster

        def task(start: int, stop: int) -> None:
            _select_bytes(values, members, ranks, np.empty(256, np.int32), out, start, stop)

        map_ranges(task, len(out), values.size + 200 * out.size, workers)
        return out
    starts = np.concatenate([[0], area.cumsum()])
    for channel, ordered in enumerate(_sorted_channels(values, members, starts, workers)):
        last = ordered[starts[1:, None] - 1]
        out[..., channel] = np.where(last != last, last, ordered[starts[:-1, None] + ranks])
    return out


@kernel
def _find_modes(
    ordered: np.ndarray, starts: np.ndarray, out: np.ndarray, start: int, stop: int
) -> None:
    for region in range(start, stop):
        first, end = starts[region], starts[region + 1]
        mode, longest, run = ordered[first], 0, 0
        for at in range(first, end):
            run = run + 1 if at > first and ordered[at] == ordered[at - 1] else 1
            if run > longest:
                mode, longest = ordered[at], run
        last = ordered[end - 1]
        out[region] = mode if last == last else last


def region_modes(
    values: np.ndarray, members: Members, area: np.ndarray, workers: int
) -> np.ndarray:
    """The least of the commonest values of each region, of which none is empty."""
    starts = np.concatenate([[0], area.cumsum()])
    out = np.empty((values.shape[1], len(area)), values.dtype)
    for modes, ordered in zip(out, _sorted_channels(values, members, starts, workers), strict=True):
        map_ranges(partial(_find_modes, ordered, starts, modes), len(area), len(ordered), workers)
    return np.ascontiguousarray(out.T)
