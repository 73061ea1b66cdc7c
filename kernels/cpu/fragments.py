"""Makes SLIC's clusters connected.

Each cluster keeps its largest component. Every other component is a fragment, and joins the
neighbour whose cluster's centre is nearest to that of its own. Fragments that chose one another
choose again as a group, so their number at least halves in each round. A group with no
neighbour is an island of the mask, and becomes a region.
"""

import functools
from typing import NamedTuple

import numpy as np

from smalti.kernels.cpu.components import find_components, root_of
from smalti.kernels.cpu.runs import find_runs, paint_runs
from smalti.kernels.jit import frozen, helper, kernel
from smalti.kernels.pool import map_ranges, split

_SETTLED, _UNDECIDED = -2, -1


class _Components(NamedTuple):
    of_run: np.ndarray
    clusters: np.ndarray
    parents: np.ndarray
    choices: np.ndarray  # for a root: _SETTLED, _UNDECIDED, or the component that it will join
    costs: np.ndarray


@kernel
def _measure(
    labels: np.ndarray, starts: np.ndarray, parts: _Components, sizes: np.ndarray, start: int, stop: int
) -> None:
    for run in range(start, stop):
        component, first = np.uintp(parts.of_run[np.uintp(run)]), starts[np.uintp(run)]
        parts.clusters[component] = labels[np.uintp(first)]
        sizes[component] += starts[np.uintp(run + 1)] - first


@kernel
def _find_largest(clusters: np.ndarray, sizes: np.ndarray, largest: np.ndarray, start: int, stop: int) -> None:
    for component in range(start, stop):
        cluster = clusters[component]
        if cluster >= 0 and (largest[cluster] < 0 or sizes[component] > sizes[largest[cluster]]):
            largest[cluster] = component


@kernel
def _keep_unsettled(parts: _Components, pending: np.ndarray, kept: int, start: int, stop: int) -> int:
    for at in range(start, stop):
        run = pending[np.uintp(at)]
        pending[np.uintp(kept)] = run
        group = root_of(parts.parents, np.intp(parts.of_run[np.uintp(run)]))
        kept += parts.choices[np.uintp(group)] != _SETTLED
    return kept


@helper
def _consider(parts: _Components, centres: np.ndarray, group: int, cluster: int, other: int) -> None:
    other_cluster = parts.clusters[np.uintp(other)]
    if other_cluster < 0 or root_of(parts.parents, other) == group:
        return
    cost = np.float32(0)
    for feature in range(centres.shape[1]):
        gap = centres[np.uintp(cluster), feature] - centres[np.uintp(other_cluster), feature]
        cost += gap * gap
    at = np.uintp(group)
    better = (parts.choices[at] == _UNDECIDED) | (cost < parts.costs[at])
    parts.choices[at] = other if better else parts.choices[at]
    parts.costs[at] = cost if better else parts.costs[at]


@kernel
def _choose(
    painted: np.ndarray,
    height: int,
    width: int,
    starts: np.ndarray,
    parts: _Components,
    centres: np.ndarray,
    pending: np.ndarray,
    start: int,
    stop: int,
) -> None:
    """Let each group of fragments see its neighbours. `painted` holds each pixel's component."""
    area = height * width
    steps = (-1, 1, -width, width, -area, area)
    for at in range(start, stop):
        run = pending[at]
        first, end, own = starts[run], starts[run + 1], np.intp(parts.of_run[run])
        group, cluster = root_of(parts.parents, own), parts.clusters[own]
        row = np.uint32(first) // np.uint32(width)
        y, x = np.intp(np.uint32(row) % np.uint32(height)), first - np.intp(row) * width
        has_side = (
            x > 0,
            x + end - first < width,
            y > 0,
            y < height - 1,
            first >= area,
            first + area < len(painted),
        )
        for side in range(6 if len(painted) > area else 4):
            if has_side[side]:
                seen = own
                for pixel in range(end - 1 if side == 1 else first, first + 1 if side == 0 else end):
                    other = np.intp(painted[np.uintp(pixel + steps[side])])
                    if other != seen and other != own:
                        _consider(parts, centres, group, cluster, other)
                        seen = other


@kernel
def _join_choices(parts: _Components, start: int, stop: int) -> None:
    for group in range(start, stop):
        choice = parts.choices[group]
        if choice >= 0:
            parts.parents[group] = root_of(parts.parents, np.intp(choice))
        parts.choices[group] = _UNDECIDED if choice >= 0 else _SETTLED


@kernel
def _number_regions(parts: _Components, count: int, start: int, stop: int) -> int:
    """Replace the `choices`, all settled by now, by region numbers in raster order."""
    numbers = parts.choices
    for component in range(start, stop):
        root = root_of(parts.parents, component)
        if parts.clusters[root] < 0:
            numbers[root] = -1
        elif numbers[root] == _SETTLED:
            numbers[root] = count
            count += 1
        numbers[component] = numbers[root]
    return count


def connect(labels: np.ndarray, centres: np.ndarray, workers: int) -> None:
    """Turn cluster numbers, in place, into connected regions numbered in raster order."""
    _, height, width = labels.shape
    view = frozen(labels)
    flat = view.reshape(-1)
    runs = find_runs(view, workers)
    of_run, count = find_components(view, runs, workers)
    sizes = np.zeros(count, np.int32)
    # The choices take over the sizes' memory: a noisy image has nearly a component per pixel.
    parts = _Components(
        of_run, np.empty(count, np.int32), np.arange(count, dtype=np.int32), sizes, np.empty(count, np.float32)
    )
    map_ranges(functools.partial(_measure, flat, runs.starts, parts, sizes), len(of_run), 3 * len(of_run))
    largest = np.full(len(centres), -1, np.int32)
    map_ranges(functools.partial(_find_largest, parts.clusters, sizes, largest), count, 5 * count)
    parts.choices.fill(_UNDECIDED)
    parts.choices[largest[largest >= 0]] = parts.choices[parts.clusters < 0] = _SETTLED
    paint_runs(runs, of_run, labels, workers)

    pending = np.arange(len(of_run), dtype=np.int32)
    while True:
        kept = 0
        for piece in split(len(pending), 5 * len(pending)):
            kept = _keep_unsettled(parts, pending, kept, *piece)
        if kept == 0:
            break
        pending = pending[:kept]
        choose = functools.partial(_choose, flat, height, width, runs.starts, parts, centres, pending)
        map_ranges(choose, kept, 100 * kept)
        map_ranges(functools.partial(_join_choices, parts), count, 5 * count)

    regions = 0
    for piece in split(count, 5 * count):
        regions = _number_regions(parts, regions, *piece)
    paint_runs(runs, parts.choices[of_run], labels, workers)
