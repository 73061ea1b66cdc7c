"""The convex areas and Feret diameters of 2-D regions, as scikit-image defines them.

The hull is that of the middles of the pixels' edges, and its area is the count of the pixels whose
centers it holds. Its two sides are found by Andrew's monotone chain, in whole half pixels.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from ..labels.cpu.regions import Members
from ..runtime.jit import helper, kernel
from ..runtime.pool import map_ranges
from .shapes import locate_run

_SIGNS = (1, -1)  # the right side is the left side of the mirror image


class Outlines(NamedTuple):
    """Runs that have the convex hull of their region, ordered by their planes and rows."""

    runs: np.ndarray  # (runs, 4) int32: z, y, the first x and the last
    offsets: np.ndarray  # int64: region r has runs[offsets[r]:offsets[r + 1]]


class Hulls(NamedTuple):
    area: np.ndarray  # in pixels
    diameter: np.ndarray  # in the units of the spacing


@helper
def _extend(chain: np.ndarray, size: int, y: int, x: int, tag: int) -> int:
    """Add a point that is not above the last to a hull's left side. Returns the side's new size."""
    if size and chain[size - 1, 0] == y:
        if chain[size - 1, 1] <= x:
            return size
        size -= 1
    while size > 1:
        y0, x0 = chain[size - 2, 0], chain[size - 2, 1]
        y1, x1 = chain[size - 1, 0], chain[size - 1, 1]
        if (x1 - x0) * (y - y0) < (x - x0) * (y1 - y0):
            break
        size -= 1
    chain[size, 0] = y
    chain[size, 1] = x
    chain[size, 2] = tag
    return size + 1


@kernel
def _locate(
    members: Members, height: int, width: int, runs: np.ndarray, start: int, stop: int
) -> None:
    for member in range(start, stop):
        z, y, left, right = locate_run(members, member, height, width)
        runs[member, 0] = z
        runs[member, 1] = y
        runs[member, 2] = left
        runs[member, 3] = right - 1


@kernel
def _mark_corners(
    outlines: Outlines, chain: np.ndarray, is_corner: np.ndarray, start: int, stop: int
) -> None:
    runs = outlines.runs
    for region in range(start, stop):
        end = outlines.offsets[region + 1]
        for side in range(2):
            size = 0
            for at in range(outlines.offsets[region], end):
                size = _extend(chain, size, runs[at, 1], _SIGNS[side] * runs[at, 2 + side], at)
                if at + 1 == end or runs[at + 1, 0] != runs[at, 0]:
                    for corner in range(size):
                        is_corner[chain[corner, 2]] = True
                    size = 0


def corner_runs(outlines: Outlines, workers: int) -> Outlines:
    """Only the runs that hold a corner of their region's hull in their plane."""
    runs, offsets = outlines
    is_corner = np.zeros(len(runs), bool)
    rows = int(np.ptp(runs[:, 1])) + 1 if len(runs) else 0

    def task(start: int, stop: int) -> None:
        _mark_corners(outlines, np.empty((rows, 3), np.int64), is_corner, start, stop)

    map_ranges(task, len(offsets) - 1, 20 * len(runs), workers)
    kept = np.flatnonzero(is_corner)
    return Outlines(runs.take(kept, axis=0), kept.searchsorted(offsets))


def region_outlines(members: Members, shape: tuple[int, ...], workers: int) -> Outlines:
    """The `corner_runs` of the regions of a raster of `shape`."""
    own = Members(members.spans[members.offsets[0] :], members.offsets - members.offsets[0])
    runs = np.empty((len(own.spans), 4), np.int32)
    map_ranges(partial(_locate, own, shape[1], shape[2], runs), len(runs), 3 * len(runs), workers)
    return corner_runs(Outlines(runs, own.offsets.astype(np.int64)), workers)


@helper
def _trace_side(
    runs: np.ndarray, side: int, chain: np.ndarray, filled: np.ndarray
) -> tuple[int, int]:
    """Fill the hull up to one side. `filled` gets that side of the hull of the filled pixels.

    Returns its size, and the sum over the rows of the outermost filled column.
    """
    size = 0
    at = 0
    while at < len(runs):
        y = runs[at, 1]
        x = _SIGNS[side] * runs[at, 2 + side]
        while at < len(runs) and runs[at, 1] == y:
            x = min(x, _SIGNS[side] * runs[at, 2 + side])
            at += 1
        size = _extend(chain, size, 2 * y - 1, 2 * x, 0)
        size = _extend(chain, size, 2 * y, 2 * x - 1, 0)
        size = _extend(chain, size, 2 * y + 1, 2 * x, 0)
    corners = 0
    total = 0
    for edge in range(size - 1):
        y0, x0 = chain[edge, 0], chain[edge, 1]
        dy, dx = chain[edge + 1, 0] - y0, chain[edge + 1, 1] - x0
        for y in range(y0 // 2 + 1, (y0 + dy) // 2 + 1):
            x = -(-(x0 * dy + dx * (2 * y - y0)) // (2 * dy))  # rounded up
            total += x
            corners = _extend(filled, corners, y, x, 0)
    return corners, total


@kernel
def _measure(
    outlines: Outlines,
    step_y: float,
    step_x: float,
    chains: np.ndarray,
    out: Hulls,
    start: int,
    stop: int,
) -> None:
    lefts, rights = chains[1], chains[2]
    for region in range(start, stop):
        runs = outlines.runs[outlines.offsets[region] : outlines.offsets[region + 1]]
        left_corners, left_total = _trace_side(runs, 0, chains[0], lefts)
        right_corners, right_total = _trace_side(runs, 1, chains[0], rights)
        rows = runs[len(runs) - 1, 1] - runs[0, 1] + 1
        out.area[region] = rows - right_total - left_total
        longest = 0.0
        for left in range(left_corners):
            for right in range(right_corners):
                dy = abs(lefts[left, 0] - rights[right, 0]) * step_y
                dx = abs(lefts[left, 1] + rights[right, 1]) * step_x
                # The outline lies half a pixel beyond each center, along either axis.
                longest = max(longest, (dy + step_y) ** 2 + dx**2, dy**2 + (dx + step_x) ** 2)
        out.diameter[region] = np.sqrt(longest)


def polygon_hulls(outlines: Outlines, spacing: tuple[float, ...], workers: int) -> Hulls:
    """For 2-D regions of which none is empty, with the (y, x) `spacing`."""
    runs, offsets = outlines
    heights = runs[offsets[1:] - 1, 1] - runs[offsets[:-1], 1] + 1
    out = Hulls(np.empty(len(heights)), np.empty(len(heights)))

    def task(start: int, stop: int) -> None:
        chains = np.empty((3, 2 * int(heights[start:stop].max()) + 1, 3), np.int64)
        _measure(outlines, *spacing, chains, out, start, stop)

    map_ranges(task, len(heights), 50 * int(heights.sum()), workers)
    return out
