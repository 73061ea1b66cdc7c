"""The grid of cells that SLIC starts from: one cluster for each cell that holds a pixel."""

import functools
import itertools
import math
from typing import NamedTuple

import numpy as np

from smalti.kernels.cpu.simd import bits, count_bits, first_lanes, load_clipped
from smalti.kernels.jit import kernel
from smalti.kernels.pool import map_ranges

_LANES = 32
_COUNT_TOLERANCE = 0.04
_MOST_ATTEMPTS = 8


class Grid(NamedTuple):
    boxes: np.ndarray  # (cells, 3, 2): start and stop along each axis
    sizes: np.ndarray  # pixels of each cell that are inside the mask
    neighbours: np.ndarray  # (cells, 9 or 27): the cell itself, those around it, then -1
    step: float  # a cell's side, in the units of `spacing`


@functools.lru_cache(maxsize=256)
def _divide(
    shape: tuple[int, ...], spacing: tuple[float, ...], cells: int
) -> tuple[tuple[int, ...], float]:
    """Cells along each axis, near to cubes and near to `cells` in all, and their ideal side."""
    lengths = [size * step for size, step in zip(shape, spacing, strict=True)]

    def ideal(side: float) -> list[float]:
        return [min(max(length / side, 1), n) for length, n in zip(lengths, shape, strict=True)]

    small, large = min(spacing), max(lengths)
    for _ in range(30):
        side = math.sqrt(small) * math.sqrt(large)
        small, large = (side, large) if math.prod(ideal(side)) > cells else (small, side)
    wanted = ideal(side)

    def misfit(counts: tuple[int, ...]) -> float:
        stretch = max(abs(math.log(n / best)) for n, best in zip(counts, wanted, strict=True))
        return 4 * abs(math.log(math.prod(counts) / cells)) + stretch

    # Try whole numbers near the ideal on the two lesser axes; the third makes up the count.
    first, second, last = sorted(range(3), key=wanted.__getitem__)
    options = []
    for one, two in itertools.product(
        *(range(int(wanted[a]) - 1, int(wanted[a]) + 3) for a in (first, second))
    ):
        if 1 <= one <= shape[first] and 1 <= two <= shape[second]:
            rest = min(max(round(cells / (one * two)), 1), shape[last])
            counts = {first: one, second: two, last: rest}
            options.append((counts[0], counts[1], counts[2]))
    return min(options, key=misfit), side


@kernel
def _count_inside(
    mask: np.ndarray, cuts: tuple[np.ndarray, ...], sizes: np.ndarray, start: int, stop: int
) -> None:
    height, width = mask.shape[1], mask.shape[2]
    for band in range(start, stop):
        i, j = band // sizes.shape[1], band % sizes.shape[1]
        for z in range(cuts[0][i], cuts[0][i + 1]):
            for y in range(cuts[1][j], cuts[1][j + 1]):
                for k in range(sizes.shape[2]):
                    for x in range(cuts[2][k], cuts[2][k + 1], _LANES):
                        inside = load_clipped(mask, (z * height + y) * width + x, _LANES) != 0
                        within = first_lanes(cuts[2][k + 1] - x, _LANES)
                        sizes[i, j, k] += count_bits(bits(inside & within))


@kernel
def _describe_cells(
    cuts: tuple[np.ndarray, ...],
    numbers: np.ndarray,
    places: np.ndarray,
    boxes: np.ndarray,
    neighbours: np.ndarray,
    start: int,
    stop: int,
) -> None:
    layers, rows, columns = numbers.shape
    for cell in range(start, stop):
        band = places[cell] // columns
        place = (band // rows, band % rows, places[cell] % columns)
        for axis in range(3):
            boxes[cell, axis, 0] = cuts[axis][place[axis]]
            boxes[cell, axis, 1] = cuts[axis][place[axis] + 1]
        neighbours[cell, 0] = cell
        found = 1
        for i in range(max(place[0] - 1, 0), min(place[0] + 2, layers)):
            for j in range(max(place[1] - 1, 0), min(place[1] + 2, rows)):
                for k in range(max(place[2] - 1, 0), min(place[2] + 2, columns)):
                    if numbers[i, j, k] >= 0 and numbers[i, j, k] != cell:
                        neighbours[cell, found] = numbers[i, j, k]
                        found += 1


def _cut(
    origin: tuple[int, ...], shape: tuple[int, ...], counts: tuple[int, ...]
) -> tuple[np.ndarray, ...]:
    axes = zip(origin, shape, counts, strict=True)
    return tuple(first + np.arange(count + 1) * size // count for first, size, count in axes)


def _fit_to_mask(
    mask: np.ndarray, spacing: tuple[float, ...], cells: int, workers: int
) -> tuple[tuple[np.ndarray, ...], np.ndarray, float]:
    """Search for the grid over the mask's bounding box in which `cells` cells hold a pixel."""
    inside = mask.view(bool)
    rows = np.asarray(inside.any(axis=2))
    spans = [np.flatnonzero(seen) for seen in (rows.any(1), rows.any(0), inside.any(axis=(0, 1)))]
    origin = tuple(int(span[0]) for span in spans)
    shape = tuple(int(span[-1] - span[0]) + 1 for span in spans)
    pixels, room = int(np.count_nonzero(inside)), math.prod(shape)
    cells = min(cells, pixels)

    def attempt(total: float) -> tuple[tuple[np.ndarray, ...], np.ndarray, float]:
        counts, step = _divide(shape, spacing, min(max(round(total), 1), room))
        cuts, sizes = _cut(origin, shape, counts), np.zeros(counts, np.int32)
        count = functools.partial(_count_inside, mask, cuts, sizes)
        map_ranges(count, counts[0] * counts[1], 0.3 * room, workers)
        return cuts, sizes, step

    total, too_few, too_many = cells * room / pixels, 0.0, math.inf
    best_error = math.inf
    for _ in range(_MOST_ATTEMPTS):
        grid = attempt(total)
        excess = np.count_nonzero(grid[1]) / cells
        if abs(excess - 1) < best_error:
            best, best_error = grid, abs(excess - 1)
        if best_error <= _COUNT_TOLERANCE:
            break
        too_few, too_many = (too_few, total) if excess > 1 else (total, too_many)
        # A thin mask fills fewer cells than a finer grid adds, so overshoot, then bisect.
        total /= excess**1.5
        if not too_few < total < too_many:
            total = math.sqrt(too_few * too_many)
    return best


def make_grid(
    shape: tuple[int, ...], mask: np.ndarray, spacing: tuple[float, ...], cells: int, workers: int
) -> Grid:
    """About `cells` cells over a raster. `mask` has a pixel inside, or is an empty array."""
    if mask.size:
        cuts, sizes, step = _fit_to_mask(mask, spacing, cells, workers)
    else:
        counts, step = _divide(shape, spacing, min(cells, math.prod(shape)))
        cuts = _cut((0, 0, 0), shape, counts)
        deep, high, wide = (edges[1:] - edges[:-1] for edges in cuts)
        sizes = deep[:, None, None] * high[:, None] * wide
    places = np.flatnonzero(sizes)
    numbers = np.full(sizes.shape, -1, np.int32)
    numbers.put(places, np.arange(len(places)))
    boxes = np.empty((len(places), 3, 2), np.int32)
    neighbours = np.full((len(places), 27 if len(sizes) > 1 else 9), -1, np.int32)
    describe = functools.partial(_describe_cells, cuts, numbers, places, boxes, neighbours)
    map_ranges(describe, len(places), 5 * neighbours.size, workers)
    return Grid(boxes, sizes.take(places).astype(np.int32), neighbours, step)
