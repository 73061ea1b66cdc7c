"""Makes SLIC's clusters connected.

Each cluster keeps its largest component. Every other component is a fragment, and joins the
neighbour whose cluster's centre is nearest to that of its own. Fragments that chose one another
choose again as a group, so their number at least halves in each round. A group with no
neighbour is an island of the mask, and becomes a region.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from smalti.kernels.cpu.components import find_components, number_components, root_of
from smalti.kernels.cpu.nearest import ROW_LANES
from smalti.kernels.cpu.runs import (
    Runs,
    count_runs,
    fill_runs,
    find_runs,
    list_counted_runs,
    list_overlaps,
    overlap_buffer,
    paint_runs,
    row_behind,
)
from smalti.kernels.cpu.simd import load, splat, total
from smalti.kernels.jit import frozen, helper, kernel, signed, unsigned
from smalti.kernels.pool import is_one_call, map_ranges, split

# What a component is. Two that touch matter if their kinds, or-ed together, make _LOOSE.
_KEPT, _LOOSE, _MASKED = 0, 1, 2
_NO_CHOICE = 2**63 - 1
_CONTACTS_AT_ONCE = 1 << 15


class _Components(NamedTuple):
    of_run: np.ndarray
    clusters: np.ndarray
    kinds: np.ndarray


@kernel
def _measure(
    labels: np.ndarray,
    starts: np.ndarray,
    parts: _Components,
    sizes: np.ndarray,
    start: int,
    stop: int,
) -> None:
    for run in range(start, stop):
        component, first = unsigned(parts.of_run[unsigned(run)]), starts[unsigned(run)]
        parts.clusters[component] = labels[unsigned(first)]
        sizes[component] += starts[unsigned(run + 1)] - first


@kernel
def _keep_largest(
    parts: _Components, sizes: np.ndarray, largest: np.ndarray, start: int, stop: int
) -> None:
    for component in range(start, stop):
        cluster = parts.clusters[component]
        parts.kinds[component] = _LOOSE if cluster >= 0 else _MASKED
        if cluster >= 0 and (largest[cluster] < 0 or sizes[component] > sizes[largest[cluster]]):
            if largest[cluster] >= 0:
                parts.kinds[largest[cluster]] = _LOOSE
            largest[cluster], parts.kinds[component] = component, _KEPT


@helper
def _note_contact(
    parts: _Components, run: int, other_run: int, contacts: np.ndarray, count: int
) -> int:
    one, other = parts.of_run[unsigned(run)], parts.of_run[unsigned(other_run)]
    contacts[unsigned(count), 0], contacts[unsigned(count), 1] = one, other
    kinds = parts.kinds[unsigned(one)] | parts.kinds[unsigned(other)]
    return count + ((kinds == _LOOSE) & (one != other))


@kernel
def _list_contacts(
    labels: np.ndarray,
    runs: Runs,
    parts: _Components,
    centres: np.ndarray,
    pairs: np.ndarray,
    contacts: np.ndarray,
    start: int,
    stop: int,
) -> tuple[int, int]:
    """List (component, component, cost) where a fragment touches another component.

    Stops when `contacts` might not hold another row. Returns the next row and the count.
    """
    (_, height, width), row, count = labels.shape, start, signed(0)
    flat, alike = labels.reshape(labels.size), np.bool_(False)
    while row < stop and count + 3 * len(pairs) <= len(contacts):
        for run in range(runs.row_starts[row] + 1, runs.row_starts[row + 1]):
            count = _note_contact(parts, run - 1, run, contacts, count)
        for axis in range(2):
            upper = row_behind(row, height, axis)
            if upper >= 0:
                for pair in range(list_overlaps(flat, runs, width, upper, row, alike, pairs)):
                    above, below = signed(pairs[pair, 0]), signed(pairs[pair, 1])
                    count = _note_contact(parts, above, below, contacts, count)
        row += 1
    columns = centres.shape[1]
    for contact in range(count):
        one = parts.clusters[unsigned(contacts[contact, 0])] * columns
        other = parts.clusters[unsigned(contacts[contact, 1])] * columns
        squares, column = splat(np.float32(0), ROW_LANES), 0
        while column < columns:
            gap = load(centres, one + column, ROW_LANES) - load(centres, other + column, ROW_LANES)
            squares, column = squares + gap * gap, column + ROW_LANES
        # The bits of floats that are not negative sort as the floats do.
        contacts[contact, 2] = np.float32(total(squares)).view(np.int32)
    return row, count


@kernel
def _choose(
    contacts: np.ndarray, groups: np.ndarray, kinds: np.ndarray, choices: np.ndarray
) -> int:
    """Drop contacts that no longer matter, and let each group note its cheapest neighbour."""
    kept = 0
    for contact in range(len(contacts)):
        one, other = groups[unsigned(contacts[contact, 0])], groups[unsigned(contacts[contact, 1])]
        at = unsigned(kept)
        contacts[at, 0], contacts[at, 1], contacts[at, 2] = one, other, contacts[contact, 2]
        kept += (one != other) & (kinds[unsigned(one)] | kinds[unsigned(other)] == _LOOSE)
    for contact in range(kept):
        one, other = contacts[contact, 0], contacts[contact, 1]
        cost = np.int64(contacts[contact, 2]) << 32
        choices[unsigned(one)] = min(choices[unsigned(one)], cost | other)
        choices[unsigned(other)] = min(choices[unsigned(other)], cost | one)
    return kept


@kernel
def _join_choices(
    groups: np.ndarray, kinds: np.ndarray, choices: np.ndarray, start: int, stop: int
) -> None:
    for group in range(unsigned(start), unsigned(stop)):
        if (choices[group] != _NO_CHOICE) & (kinds[group] == _LOOSE):
            groups[group] = root_of(groups, choices[group] & 0xFFFFFFFF)
        choices[group] = _NO_CHOICE


@kernel
def _flatten(groups: np.ndarray, start: int, stop: int) -> None:
    for component in range(unsigned(start), unsigned(stop)):
        groups[component] = root_of(groups, signed(groups[component]))


@kernel
def _number_regions(
    groups: np.ndarray, kinds: np.ndarray, numbers: np.ndarray, count: int, start: int, stop: int
) -> int:
    """Number the groups in raster order. `numbers` starts as -1, and stays so outside the mask."""
    for component in range(unsigned(start), unsigned(stop)):
        group = unsigned(groups[component])
        if numbers[group] < 0 and kinds[group] != _MASKED:
            numbers[group] = count
            count += 1
        numbers[component] = numbers[group]
    return count


class Scratch(NamedTuple):
    row_starts: np.ndarray
    per_run: np.ndarray
    kinds: np.ndarray
    choices: np.ndarray
    largest: np.ndarray
    pairs: np.ndarray
    contacts: np.ndarray


def make_scratch(row_starts: np.ndarray, width: int, runs: int, clusters: int) -> Scratch:
    """Room for `connect_whole` on up to so many runs. A run begins at most five contacts."""
    return Scratch(
        row_starts,
        np.empty((6, runs + 1), np.int32),
        np.empty(runs, np.uint8),
        np.empty(runs, np.int64),
        np.empty(clusters, np.int32),
        np.empty((width, 2), np.uint32),
        np.empty((5 * runs + 3 * width, 3), np.int32),
    )


@kernel
def connect_whole(labels: np.ndarray, centres: np.ndarray, room: Scratch, out: np.ndarray) -> int:
    """The steps of `connect` after `count_runs`. `out` may be `labels`. Counts the regions."""
    (depth, height, _), first = labels.shape, signed(0)
    runs = Runs(room.per_run[0], room.row_starts)
    of_run = room.per_run[1][: list_counted_runs(labels, runs)]
    count = number_components(labels, runs, of_run, room.pairs)
    parts = _Components(of_run, room.per_run[2], room.kinds)
    sizes, groups, numbers = room.per_run[3], room.per_run[4], room.per_run[5]
    for part in range(count):
        sizes[part], groups[part], numbers[part], room.choices[part] = 0, part, -1, _NO_CHOICE
    for cluster in range(len(room.largest)):
        room.largest[cluster] = -1
    _measure(labels.reshape(labels.size), runs.starts, parts, sizes, first, len(of_run))
    _keep_largest(parts, sizes, room.largest, first, count)
    _, left = _list_contacts(
        labels, runs, parts, centres, room.pairs, room.contacts, first, depth * height
    )
    while left:
        left = _choose(room.contacts[:left], groups, parts.kinds, room.choices)
        _join_choices(groups, parts.kinds, room.choices, first, count)
        _flatten(groups, first, count)
    regions = _number_regions(groups, parts.kinds, numbers, first, first, count)
    fill_runs(runs.starts, of_run, numbers, out, first, len(of_run))
    return regions


def _classify(labels: np.ndarray, runs: Runs, clusters: int, workers: int) -> _Components:
    of_run, count = find_components(labels, runs, workers)
    parts = _Components(of_run, np.empty(count, np.int32), np.empty(count, np.uint8))
    sizes, largest = np.zeros(count, np.int32), np.full(clusters, -1, np.int32)
    measure = partial(_measure, labels.reshape(-1), runs.starts, parts, sizes)
    map_ranges(measure, len(of_run), 3 * len(of_run))
    map_ranges(partial(_keep_largest, parts, sizes, largest), count, 5 * count)
    return parts


def _group(contact_lists: list[np.ndarray], kinds: np.ndarray) -> np.ndarray:
    """Each component's group, named by one of its members."""
    count = len(kinds)
    groups, choices = np.arange(count, dtype=np.int32), np.full(count, _NO_CHOICE)
    while True:
        chosen = (found[: _choose(found, groups, kinds, choices)] for found in contact_lists)
        contact_lists = [found for found in chosen if len(found)]
        if not contact_lists:
            return groups
        map_ranges(partial(_join_choices, groups, kinds, choices), count, 5 * count)
        map_ranges(partial(_flatten, groups), count, 5 * count)


def connect(labels: np.ndarray, centres: np.ndarray, workers: int) -> int:
    """Turn cluster numbers, in place, into connected regions in raster order, and count those."""
    depth, height, width = labels.shape
    given = frozen(labels)
    if is_one_call(20 * labels.size, workers):
        row_starts = np.empty(depth * height + 1, np.int32)
        count = count_runs(given, row_starts, 0, depth * height)
        room = make_scratch(row_starts, width, count, len(centres))
        return connect_whole(given, centres, room, labels)
    runs = find_runs(given, workers)
    parts = _classify(given, runs, len(centres), workers)

    def list_contacts(start: int, stop: int) -> list[np.ndarray]:
        pairs, found = overlap_buffer(runs, width), []
        buffer = np.empty((3 * len(pairs) + _CONTACTS_AT_ONCE, 3), np.int32)
        while start < stop:
            start, count = _list_contacts(given, runs, parts, centres, pairs, buffer, start, stop)
            found.append(buffer[:count].copy())
        return found

    bands = map_ranges(list_contacts, depth * height, 20 * len(parts.of_run), workers)
    groups = _group([found for band in bands for found in band], parts.kinds)
    del bands
    numbers, regions = np.full(len(groups), -1, np.int32), 0
    for piece in split(len(groups), 5 * len(groups)):
        regions = _number_regions(groups, parts.kinds, numbers, regions, *piece)
    paint_runs(runs, parts.of_run, numbers, labels, workers)
    return regions
