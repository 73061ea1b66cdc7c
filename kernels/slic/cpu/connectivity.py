"""Enforces the connectivity of SLIC's clusters, by the rule in `fragments`.

One kernel does it all, on a team of threads that each take bands of rows.
"""

from bisect import bisect_left
from functools import partial
from typing import NamedTuple

import numpy as np

from ....core.arrays import as_readonly_contiguous
from ...labels.cpu.components import BandComponents, join_seam, label_band
from ...labels.cpu.runs import Runs, count_borders, fill_runs, list_runs, overlap_buffer
from ...runtime.atomics import atomic_max
from ...runtime.jit import helper, kernel, signed, unsigned
from ...runtime.team import END, STEP, Member, advance, claim, finish, plan_team, run_team
from .fragments import (
    KEPT,
    LOOSE,
    MASKED,
    NO_CHOICE,
    Components,
    Groups,
    choose,
    contacts_before,
    find_root,
    flatten,
    join_choices,
    list_contacts,
    price,
    regroup,
)
from .nearest import ROW_LANES

_LABEL, _RANK, _LIST, _JOIN, _FLATTEN, _REGROUP, _RESOLVE, _PAINT = range(8)
# The columns of a band's row: its first row, the end of its components, and two lengths of lists.
_ROW, _LAST, _FRAGMENTS, _CONTACTS = range(4)
_MAX_NUMBER = 2**31 - 1


class Workspace(NamedTuple):
    runs: Runs
    per_run: np.ndarray  # the four arrays of `BandComponents`
    kinds: np.ndarray
    choices: np.ndarray
    largest: np.ndarray  # for each cluster, the size and the number of its largest component
    contacts: np.ndarray
    bands: np.ndarray  # a last row holds the end of the rows, and the count of regions


def make_workspace(runs: Runs, depth: int, clusters: int, first_rows: list[int]) -> Workspace:
    """Room for bands that start at `first_rows`. Most of it is never touched."""
    count = len(runs.starts)
    bands = np.array([(row, 0, 0, 0) for row in (*first_rows, len(runs.borders))], np.intp)
    return Workspace(
        runs,
        np.empty((4, count), np.int32),
        np.empty(count, np.uint8),
        np.empty(2 * count, np.int64),
        np.empty(clusters, np.int64),
        np.empty(3 * (count * (5 if depth > 1 else 3) + len(bands)), np.int32),
        bands,
    )


@helper
def rank_components(
    labels: np.ndarray,
    found: BandComponents,
    kinds: np.ndarray,
    largest: np.ndarray,
    owned: tuple[int, int],
) -> None:
    """Give each component its cluster, in place of its first pixel, and note the largest ones."""
    for component in range(owned[0], owned[1]):
        at = unsigned(component)
        found.firsts[at] = labels[unsigned(found.firsts[at])]
    for component in range(owned[0], owned[1]):
        at = unsigned(component)
        cluster = found.firsts[at]
        is_inside = (cluster >= 0) & (found.parents[at] == component)
        kinds[at] = LOOSE if is_inside else MASKED
        key = np.int64(found.sizes[at]) << 32 | _MAX_NUMBER - component
        if is_inside and key > largest[unsigned(cluster)]:
            atomic_max(largest, cluster, key)


@helper
def keep_largest(largest: np.ndarray, kinds: np.ndarray) -> None:
    for key in largest:
        if key:
            kinds[unsigned(_MAX_NUMBER - (key & _MAX_NUMBER))] = KEPT


@helper
def _number_regions(groups: Groups, numbers: np.ndarray, count: int, start: int, stop: int) -> int:
    """Number the groups in raster order. `numbers` starts as -1, and stays so outside the mask."""
    for component in range(unsigned(start), unsigned(stop)):
        group = unsigned(groups.parents[component])
        if numbers[group] < 0 and groups.kinds[group] != MASKED:
            numbers[group] = count
            count += 1
        numbers[component] = numbers[group]
    return count


@kernel
def connect(
    labels: np.ndarray, centers: np.ndarray, workspace: Workspace, pairs: np.ndarray, member: Member
) -> None:
    """The steps of `enforce_connectivity` after the runs are counted."""
    (runs, per_run, kinds, choices, largest, _, bands), height = workspace, labels.shape[1]
    found = BandComponents(per_run[0], per_run[1], per_run[2], per_run[3])
    # Once they are used up, the clusters' room takes the regions, and the sizes' the fragments.
    (of_run, clusters, _, parents), numbers = found, found.firsts
    groups, pieces = Groups(parents, kinds, choices), len(bands) - 1
    for _ in range(member.quota):
        piece = claim(member)
        if piece < 0:
            return
        step, band = member.state[STEP], bands[piece]
        start, stop = band[_ROW], bands[piece + 1, _ROW]
        first, end = signed(runs.row_starts[start]), signed(runs.row_starts[stop])
        owned, fragments = (first, band[_LAST]), found.sizes[first:]
        contacts = workspace.contacts[3 * (contacts_before(runs, height, start) + piece) :]
        if step == _LABEL:
            list_runs(runs, labels.shape[2], start, stop)
            band[_LAST] = label_band(runs, height, found, pairs, start, stop)
            for cluster in range(
                len(largest) * piece // pieces, len(largest) * (piece + 1) // pieces
            ):
                largest[unsigned(cluster)] = 0
        elif step == _RANK:
            rank_components(labels.reshape(labels.size), found, kinds, largest, owned)
            for at in range(unsigned(2 * first), unsigned(2 * band[_LAST])):
                choices[at] = NO_CHOICE
        elif step == _LIST:
            count = 0
            for component in range(first, band[_LAST]):
                fragments[unsigned(count)] = component
                count += kinds[unsigned(component)] == LOOSE
            parts = Components(of_run, clusters, kinds)
            length = list_contacts(runs, height, parts, pairs, contacts, start, stop)
            if centers.shape[1] == ROW_LANES:
                price(clusters, centers, signed(ROW_LANES), contacts[:length])
            else:
                price(clusters, centers, centers.shape[1], contacts[:length])
            band[_FRAGMENTS], band[_CONTACTS] = count, length
        elif step == _JOIN:
            join_choices(groups, fragments[: band[_FRAGMENTS]])
        elif step == _FLATTEN:
            band[_FRAGMENTS] = flatten(groups, owned, fragments[: band[_FRAGMENTS]])
        elif step == _REGROUP:
            band[_CONTACTS] = regroup(groups, contacts[: band[_CONTACTS]])
        elif step == _PAINT:
            fill_runs(runs, of_run, numbers, labels, pairs, start, stop)
        if (step == _LIST) | (step == _REGROUP):
            choose(
                groups,
                owned if pieces > 1 else (signed(0), len(kinds)),
                contacts[: band[_CONTACTS]],
            )
        if (step == _RESOLVE) | ((step == _RANK) & (pieces > 1)):
            for component in range(first, band[_LAST]):
                parents[unsigned(component)] = find_root(parents, owned, component)
            if step == _RANK:  # components that a seam joined take one number
                for run in range(unsigned(first), unsigned(end)):
                    of_run[run] = parents[unsigned(of_run[run])]
            else:
                for component in range(unsigned(first), unsigned(band[_LAST])):
                    numbers[component] = -1
        if not finish(member):
            continue

        regions, left = signed(0), 0
        for other in range(pieces):
            start, stop = bands[other, _ROW], bands[other + 1, _ROW]
            if (step == _LABEL) & (other > 0):
                join_seam(runs, height, found, pairs, start, stop)
            elif step == _RESOLVE:
                first = signed(runs.row_starts[start])
                regions = _number_regions(groups, numbers, regions, first, bands[other, _LAST])
                bands[pieces, _LAST] = regions
            left |= bands[other, _CONTACTS]
        if step == _RANK:
            keep_largest(largest, kinds)
        if (step == _LIST) | (step == _REGROUP):
            advance(member, signed(_JOIN if left else _RESOLVE))
        else:
            advance(member, signed(END) if step == _PAINT else step + 1)


@helper
def region_count(workspace: Workspace) -> int:
    """How many regions `connect` left."""
    return workspace.bands[-1, _LAST]


def enforce_connectivity(labels: np.ndarray, centers: np.ndarray, workers: int) -> int:
    """Turn cluster numbers, in place, into connected regions in raster order, and count those."""
    runs = count_borders(as_readonly_contiguous(labels), True, workers)
    count = len(runs.starts) - 1
    plan = plan_team(len(runs.borders), 0.2 * labels.size + 20 * count, 4, workers)
    # The bands have equal shares of the runs.
    first_rows = [
        bisect_left(runs.row_starts, count * piece // plan.pieces) if piece else 0
        for piece in range(plan.pieces)
    ]
    workspace = make_workspace(runs, len(labels), len(centers), first_rows)
    steps = partial(connect, labels, centers, workspace)
    run_team(lambda member: steps(overlap_buffer(runs, labels.shape[2]), member), plan)
    return int(workspace.bands[-1, _LAST])
