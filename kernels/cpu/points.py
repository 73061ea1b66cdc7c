"""Copies a cell's pixels into blocks of points, the form in which SLIC measures distances.

A block holds one line of float32 per feature: the channels, then x, y and, in a volume, z.
Positions are multiplied by `scales`, so that SLIC's distance is a plain one between points.
"""

import numpy as np

from smalti.kernels.cpu.grid import Grid
from smalti.kernels.cpu.planes import OUTSIDE, Planes, line_start
from smalti.kernels.cpu.simd import (
    bits,
    convert,
    count_bits,
    first_lanes,
    lane_numbers,
    load,
    splat,
    store,
)
from smalti.kernels.jit import helper, kernel

PIECE = 16  # pixels copied at once
_GOLDEN = (5**0.5 - 1) / 2


@helper
def _count_inside(values: np.ndarray, first: int, count: int) -> int:
    inside = 0
    for x in range(0, count, PIECE):
        found = (load(values, first + x, PIECE) != OUTSIDE) & first_lanes(count - x, PIECE)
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
def _sample_rank(sample: int, samples: int, size: int) -> int:
    """One pixel from each of `samples` equal stretches, jittered so that no column is favoured."""
    first, stop = sample * size // samples, (sample + 1) * size // samples
    return first + int((sample * _GOLDEN % 1) * (stop - first))


@kernel
def sample_cells(
    planes: Planes,
    grid: Grid,
    scales: tuple[float, float, float],
    blocks: np.ndarray,
    features: int,
    capacity: int,
    ranks: np.ndarray,
    start: int,
    stop: int,
) -> None:
    """Fill each cell's block with up to `capacity` of its pixels, spread over the cell."""
    values, channels = planes.values, planes.channels
    ranked_size = 0
    for cell in range(start, stop):
        box, size = grid.boxes[cell], grid.sizes[cell]
        samples = min(size, capacity)
        if size != ranked_size:
            for sample in range(samples):
                ranks[sample] = _sample_rank(sample, samples, size)
            ranks[samples], ranked_size = size, size
        width = box[2, 1] - box[2, 0]
        whole = size == width * (box[1, 1] - box[1, 0]) * (box[0, 1] - box[0, 0])
        sample, passed = 0, 0
        for z in range(box[0, 0], box[0, 1]):
            for y in range(box[1, 0], box[1, 1]):
                first = line_start(planes, z * planes.height + y, 0) + box[2, 0]
                inside = width if whole else _count_inside(values, first, width)
                while ranks[sample] < passed + inside:
                    x = ranks[sample] - passed
                    if inside < width:
                        x = _nth_inside(values, first, x)
                    at, source = cell * features * capacity + sample, first + x
                    for _ in range(channels):
                        blocks[np.uintp(at)] = values[np.uintp(source)]
                        at += capacity
                        source += planes.width + 1
                    blocks[np.uintp(at)] = (box[2, 0] + x) * scales[2]
                    blocks[np.uintp(at + capacity)] = y * scales[1]
                    if planes.depth > 1:
                        blocks[np.uintp(at + 2 * capacity)] = z * scales[0]
                    sample += 1
                passed += inside


@helper
def copy_piece(
    planes: Planes,
    scales: tuple[float, float, float],
    z: int,
    y: int,
    x: int,
    block: np.ndarray,
    at: int,
    capacity: int,
) -> None:
    """Write `PIECE` pixels, from (z, y, x) along the row, as points from `at` on."""
    source = line_start(planes, z * planes.height + y, 0) + x
    for _ in range(planes.channels):
        store(block, at, convert(load(planes.values, source, PIECE), np.float32))
        at += capacity
        source += planes.width + 1
    store(block, at, convert(lane_numbers(PIECE) + x, np.float32) * scales[2])
    store(block, at + capacity, splat(np.float32(y * scales[1]), PIECE))
    if planes.depth > 1:
        store(block, at + 2 * capacity, splat(np.float32(z * scales[0]), PIECE))
