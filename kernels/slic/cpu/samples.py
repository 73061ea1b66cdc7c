"""The few pixels of each cell on which SLIC iterates.

A cell has one line of `capacity` integers for each feature: the channels' levels, then the offsets
from its corner along x, y and, in a volume, z.
"""

from typing import NamedTuple

import numpy as np

from ...image.cpu.planes import MARGIN, Planes, line_start
from ...image.spec import OUTSIDE
from ...runtime.jit import helper, kernel, signed, unsigned
from ...runtime.pool import map_ranges
from ...simd.vectors import (
    bits,
    convert,
    count_bits,
    first_lanes,
    load,
    load_clipped,
    prefetch,
    rounded_product,
    store,
)
from ..spec import GOLDEN, MAX_SAMPLES, Grid, sample_capacity
from .nearest import LANES, Block

_PIECE = 16
_MAX_SHORT_SIDE = 2**15
_CACHED_VALUES = 2**20
# The rows of a pattern: the samples' offsets along z, y and x, and from the corner in the planes.
_SOURCES = 3


class Samples(NamedTuple):
    values: np.ndarray  # (cells, features, capacity)
    sizes: np.ndarray  # these two as in Grid
    boxes: np.ndarray
    scales: tuple[float, float, float]  # of positions, along z, y and x


@helper
def _count_inside(values: np.ndarray, first: int, count: int) -> int:
    inside = 0
    for x in range(0, count, _PIECE):
        found = (load(values, first + x, _PIECE) != OUTSIDE) & first_lanes(count - x, _PIECE)
        inside += count_bits(bits(found))
    return inside


@helper
def _nth_inside(values: np.ndarray, first: int, n: int) -> int:
    x = -1
    while n >= 0:
        x += 1
        n -= values[first + x] != OUTSIDE
    return x


@helper
def _rank(sample: int, stretch: float) -> float:
    """Where a sample lies among its cell's pixels. The golden ratio's jitter favors no column."""
    jitter = (sample + 0.5) * GOLDEN
    return np.floor((sample + jitter - np.floor(jitter)) * stretch)


@helper
def _locate_in_box(sides: tuple[int, ...], stretch: float, pattern: np.ndarray, count: int) -> None:
    """Write the samples' offsets in a box that has no masked pixel."""
    _, height, width = sides
    per_height, per_width = 1 / height, 1 / width
    for sample in range(count):
        rank = _rank(sample, stretch)
        row = np.floor((rank + 0.5) * per_width)
        z = np.floor((row + 0.5) * per_height)
        pattern[0, sample], pattern[1, sample] = z, row - z * height
        pattern[2, sample] = rank - row * width


@helper
def _locate_in_mask(
    planes: Planes, box: np.ndarray, stretch: float, pattern: np.ndarray, count: int
) -> None:
    """The same, among the box's pixels that are inside the mask."""
    sample, passed, width = signed(0), 0, box[2, 1] - box[2, 0]
    for z in range(box[0, 0], box[0, 1]):
        for y in range(box[1, 0], box[1, 1]):
            first = line_start(planes, z * planes.height + y, signed(0)) + box[2, 0]
            inside = _count_inside(planes.values, first, width)
            while sample < count and _rank(sample, stretch) < passed + inside:
                x = int(_rank(sample, stretch)) - passed
                pattern[0, sample], pattern[1, sample] = z - box[0, 0], y - box[1, 0]
                pattern[2, sample] = x if inside == width else _nth_inside(planes.values, first, x)
                sample += 1
            passed += inside


@kernel
def _sample_cells(
    planes: Planes,
    boxes: np.ndarray,
    sizes: np.ndarray,
    samples: np.ndarray,
    patterns: np.ndarray,
    start: int,
    stop: int,
) -> None:
    """A row of cells has two widths, so the last patterns of an even and an odd one are kept."""
    (_, features, capacity), channels = samples.shape, planes.channels
    line, no_box = planes.width + 1, (signed(0), signed(0), signed(0))
    even = odd = no_box
    is_large = planes.values.size > _CACHED_VALUES
    for cell in range(unsigned(start), unsigned(stop)):
        box, size, own = boxes[cell], sizes[cell], samples[cell]
        sides = box[0, 1] - box[0, 0], box[1, 1] - box[1, 0], box[2, 1] - box[2, 0]
        count, is_odd = min(size, capacity), sides[2] & 1
        pattern, is_whole = patterns[is_odd], size == sides[0] * sides[1] * sides[2]
        if not is_whole or sides != (odd if is_odd else even):
            if is_whole:
                _locate_in_box(sides, size / count, pattern, count)
            else:
                _locate_in_mask(planes, box, size / count, pattern, count)
            for sample in range(count):
                row = pattern[0, sample] * planes.height + pattern[1, sample]
                pattern[_SOURCES, sample] = row * channels * line + pattern[2, sample]
            held = sides if is_whole else no_box
            even, odd = (even, held) if is_odd else (held, odd)
        corner = line_start(planes, box[0, 0] * planes.height + box[1, 0], signed(0)) + box[2, 0]
        for channel in range(channels):
            levels = planes.values[corner + channel * line :]
            for sample in range(count):
                source = pattern[_SOURCES, sample]
                own[channel, sample] = levels[unsigned(source)]
                if is_large:  # the processor cannot follow so many lines at once
                    prefetch(levels, source + MARGIN - 1)
        for axis in range(features - channels):
            offsets, out = pattern[2 - axis], own[channels + axis]
            for sample in range(count):
                out[sample] = offsets[sample]


def sample_cells(planes: Planes, grid: Grid, workers: int) -> np.ndarray:
    """The `values` of `Samples`: one from each of as many equal stretches of a cell's pixels."""
    features = planes.channels + (3 if planes.depth > 1 else 2)
    is_short = max(planes.depth, planes.height, planes.width) <= _MAX_SHORT_SIDE
    is_short = is_short or np.diff(grid.boxes).max() <= _MAX_SHORT_SIDE
    shape = len(grid.sizes), features, sample_capacity(grid)
    samples = np.empty(shape, np.int16 if is_short else np.int32)

    def task(start: int, stop: int) -> None:
        patterns = np.empty((2, _SOURCES + 1, MAX_SAMPLES), np.intp)
        _sample_cells(planes, grid.boxes, grid.sizes, samples, patterns, start, stop)

    map_ranges(task, len(samples), samples.size, workers)
    return samples


@helper
def unpack(samples: Samples, cell: int, channels: int, features: int, block: Block) -> None:
    """Write a cell's samples as the points of `block`. Spare lanes get other numbers."""
    capacity = samples.values.shape[2]
    for point in range(0, block.points, LANES):
        source, at = cell * features * capacity + point, block.first + point
        for feature in range(features):
            values = load_clipped(samples.values, source + feature * capacity, LANES)
            if feature < channels:
                found = convert(values, np.float32)
            else:
                axis = 2 - (feature - channels)
                places = (
                    convert(values, np.int32) + samples.boxes[unsigned(cell), unsigned(axis), 0]
                )
                found = rounded_product(convert(places, np.float32), samples.scales[axis])
            store(block.values, at + feature * block.capacity, found)


@helper
def prefetch_cell(samples: Samples, cell: int, features: int) -> None:
    """Start to fetch the samples of a cell, or of the last."""
    cells, _, capacity = samples.values.shape
    first = min(cell, cells - 1) * features * capacity
    for at in range(first, first + features * capacity, LANES):
        prefetch(samples.values, at)
