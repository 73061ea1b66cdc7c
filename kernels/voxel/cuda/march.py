"""Ray marching with empty-space skipping and early termination, a block to each group of rays.

A thread to each ray would leave most of a GPU idle, and scatter its loads. So a block's threads
share each stage: a thread tests 32 steps of one ray against the bitmap, and then the samples that
were found go in rounds, in which 16 threads read each row as one cache line.

Sample j of the group's ray r is at place `j * GROUP + r`. Its slot is its place within its round.
"""

import math
from typing import NamedTuple

from numba import cuda

from ....core.typing import DeviceArray
from ...runtime.launch import helper, i32, kernel, lane_indices, u32
from ..spec import (
    DENSITY_LANE,
    JITTER,
    MAX_OPTICAL_DEPTH,
    MEAN_S,
    MIN_TRANSMITTANCE,
    OPACITY,
    S_END,
    S_START,
)
from .cells import ONE, ZERO, Grid, basis_corner, cell_at, clamp, edge_row, edge_share, f32

GROUP = 16  # rays
BURST = 16  # a ray's samples in a round; those after it terminates are wasted
ROUND = BURST * GROUP
TRANSMITTANCE, WEIGHTED_S, SUM_COLUMNS = 3, 4, 5  # a ray's sums, after its color
# The rows of a block's records. Only training keeps more than the first.
S_ROW, COLOR_ROW, DEPTH_ROW, WEIGHT_ROW, AFTER_ROW, RECORD_ROWS = 0, 1, 4, 5, 6, 7

# Odd strides keep neighboring threads on different banks of shared memory.
BASIS_STRIDE, STRIDE = 49, 17
X_SHARE = 4  # within a sample's `shares`
_PASSED, _S = 4, 16  # within its `mixed`
SUMS_SIZE, BASIS_SIZE, ROWS_SIZE = SUM_COLUMNS * GROUP, BASIS_STRIDE * GROUP, 4 * ROUND
SHARES_SIZE, MIXED_SIZE = 5 * ROUND, STRIDE * ROUND


class Scratch(NamedTuple):
    """Global memory, with a part for each block."""

    words: DeviceArray  # (blocks, GROUP × words) uint32: a bit for each step in an occupied cell
    records: DeviceArray  # (blocks, 1 or RECORD_ROWS, GROUP × 32 × words) float32


class Shared(NamedTuple):
    """A block's shared memory. Each kernel allocates it: run on a CPU, it is on the stack."""

    counts: DeviceArray  # each ray's samples, cut short where it terminates
    sums: DeviceArray
    basis: DeviceArray  # the color basis in each ray's direction
    rows: DeviceArray  # for a round's samples: the lower rows of their cells' four edges
    shares: DeviceArray  # those edges' weights, and then x
    mixed: DeviceArray  # their 16 values, later their color, optical depth and 1 - alpha; and s


@helper
def own_groups(rays: DeviceArray, scratch: Scratch) -> range:
    """The first ray of each of this block's groups. A block with no part of `scratch` has none."""
    block, blocks = i32(cuda.blockIdx.x), min(cuda.gridDim.x, len(scratch.words))
    return range(i32(block * GROUP), i32(len(rays) if block < blocks else 0), i32(blocks * GROUP))


@helper
def _s_of(grid: Grid, ray: DeviceArray, step: int) -> float:
    return (f32(i32(step)) + ray[JITTER]) * grid.step_size + ray[S_START]


@helper
def _mark(grid: Grid, rays: DeviceArray, first: int, size: int, words: DeviceArray) -> None:
    """Test every step. Neighboring threads take neighboring rays, which are close in a view."""
    for item in lane_indices(len(words)):
        word, number, step = 0, item % GROUP, item // GROUP * 32
        ray = rays[first + min(number, size - 1)]
        if number < size and _s_of(grid, ray, step) < ray[S_END]:
            for bit in range(32):  # with no early exit, so that its loads can overlap
                s = _s_of(grid, ray, step + bit)
                node = cell_at(grid, ray, s)[0]
                is_occupied = int(grid.occupied[u32(node >> 5)]) >> int(node & 31) & 1
                word |= (is_occupied if s < ray[S_END] else 0) << bit
        words[item] = word


@helper
def _count_before(words: DeviceArray, number: int, stop: int) -> int:
    """The samples of a ray in its words before `stop`."""
    count = 0
    for item in range(number, stop, GROUP):
        count += cuda.popc(words[u32(item)])
    return count


@helper
def _list_samples(
    grid: Grid, rays: DeviceArray, first: int, words: DeviceArray, records: DeviceArray
) -> None:
    for item in lane_indices(len(words)):
        word = words[item]
        if word:
            number, step = item % GROUP, item // GROUP * 32
            place = _count_before(words, number, item) * GROUP + number
            for bit in range(32):
                if word >> bit & 1:
                    records[S_ROW, u32(place)] = _s_of(grid, rays[first + number], step + bit)
                    place += GROUP


@helper
def largest(counts: DeviceArray) -> int:
    most = 0
    for number in range(GROUP):
        most = max(most, counts[number])
    return most


@helper
def _look_up_basis(grid: Grid, rays: DeviceArray, first: int, shared: Shared) -> None:
    for item in lane_indices(48 * GROUP):
        number, term, total = item // 48, item % 48, ZERO
        if shared.counts[number]:
            for corner in range(8):
                entry, share = basis_corner(rays[first + number], corner)
                total += grid.basis[u32(entry + term)] * share
        shared.basis[number * BASIS_STRIDE + term] = total


@helper
def is_sample(counts: DeviceArray, done: int, slot: int) -> bool:
    """Whether a slot is in use, in the round that follows `done` samples of each ray."""
    return done + slot // GROUP < counts[slot % GROUP]


@helper
def own_slots(counts: DeviceArray, done: int, number: int) -> range:
    """One ray's slots in that round."""
    return range(i32(number), i32(min(counts[number] - done, BURST) * GROUP), i32(GROUP))


@helper
def find_corners(grid: Grid, ray: DeviceArray, s: float, shared: Shared, slot: int) -> None:
    """Fill a sample's `rows` and `shares`."""
    node, x, y, z = cell_at(grid, ray, s)
    shared.shares[5 * slot + X_SHARE] = x
    for edge in range(4):
        shared.rows[4 * slot + edge] = edge_row(grid, node, edge)
        shared.shares[5 * slot + edge] = edge_share(edge, y, z)


@helper
def interpolate(grid: Grid, shared: Shared, slot: int, lane: int) -> float:
    """One lane of a sample's values."""
    total, x = ZERO, shared.shares[u32(5 * slot + X_SHARE)]
    for edge in range(4):
        row = shared.rows[u32(4 * slot + edge)]
        low, high = grid.values[row, lane], grid.values[u32(row + 1), lane]
        total += (low + (high - low) * x) * shared.shares[u32(5 * slot + edge)]
    return total


@helper
def _shade(grid: Grid, shared: Shared, slot: int) -> None:
    """Apply the ray's color basis to a sample's values, and activate them."""
    red = green = blue = ZERO
    at, basis = slot * STRIDE, slot % GROUP * BASIS_STRIDE
    for lane in range(16):
        value = shared.mixed[at + lane]
        red += value * shared.basis[basis + lane]
        green += value * shared.basis[basis + 16 + lane]
        blue += value * shared.basis[basis + 32 + lane]
    depth = min(_exp(shared.mixed[at + DENSITY_LANE]) * grid.step_size, f32(MAX_OPTICAL_DEPTH))
    shared.mixed[at] = ONE / (ONE + _exp(-red))
    shared.mixed[at + 1] = ONE / (ONE + _exp(-green))
    shared.mixed[at + 2] = ONE / (ONE + _exp(-blue))
    shared.mixed[at + DENSITY_LANE], shared.mixed[at + _PASSED] = depth, _exp(-depth)


@helper
def _exp(power: float) -> float:
    return f32(math.exp(clamp(power, f32(-80), f32(80))))


@helper
def _composite(shared: Shared, records: DeviceArray, done: int, number: int) -> None:
    """Add the round's samples to one ray's sums."""
    sums = number * SUM_COLUMNS
    for sample in range(done, min(done + BURST, shared.counts[number])):
        at, place = ((sample - done) * GROUP + number) * STRIDE, u32(sample * GROUP + number)
        after = shared.sums[sums + TRANSMITTANCE] * shared.mixed[at + _PASSED]
        weight = shared.sums[sums + TRANSMITTANCE] - after
        for channel in range(3):
            shared.sums[sums + channel] += weight * shared.mixed[at + channel]
        shared.sums[sums + TRANSMITTANCE] = after
        shared.sums[sums + WEIGHTED_S] += weight * shared.mixed[at + _S]
        if len(records) == RECORD_ROWS:
            for lane in range(4):
                records[COLOR_ROW + lane, place] = shared.mixed[at + lane]
            records[WEIGHT_ROW, place], records[AFTER_ROW, place] = weight, after
        if after < f32(MIN_TRANSMITTANCE):
            shared.counts[number] = sample + 1
            break


@helper
def march_group(grid: Grid, rays: DeviceArray, first: int, scratch: Scratch, shared: Shared) -> int:
    """March the rays from `first` on, and return how many there are. All threads must call it."""
    words, records = scratch.words[cuda.blockIdx.x], scratch.records[cuda.blockIdx.x]
    size = i32(min(GROUP, len(rays) - first))
    _mark(grid, rays, first, size, words)
    cuda.syncthreads()  # also between the last group's use of shared memory, and this one's
    _list_samples(grid, rays, first, words, records)
    for number in lane_indices(GROUP):
        shared.counts[number] = _count_before(words, number, len(words))
        for column in range(SUM_COLUMNS):
            shared.sums[number * SUM_COLUMNS + column] = ONE if column == TRANSMITTANCE else ZERO
    cuda.syncthreads()
    _look_up_basis(grid, rays, first, shared)
    done = 0
    while done < largest(shared.counts):
        for slot in lane_indices(ROUND):
            if is_sample(shared.counts, done, slot):
                s = shared.mixed[slot * STRIDE + _S] = records[S_ROW, u32(done * GROUP + slot)]
                find_corners(grid, rays[first + slot % GROUP], s, shared, slot)
        cuda.syncthreads()
        for item in lane_indices(16 * GROUP):
            lane = u32(item & 15)
            for slot in own_slots(shared.counts, done, item >> 4):
                shared.mixed[u32(slot * STRIDE + lane)] = interpolate(grid, shared, slot, lane)
        cuda.syncthreads()
        for slot in lane_indices(ROUND):
            if is_sample(shared.counts, done, slot):
                _shade(grid, shared, slot)
        cuda.syncthreads()
        for number in lane_indices(GROUP):
            _composite(shared, records, done, number)
        cuda.syncthreads()
        done += BURST
    return size


@kernel
def render_rays(
    results: DeviceArray, rays: DeviceArray, tone: DeviceArray, grid: Grid, scratch: Scratch
) -> None:
    """Volume-render each ray into a row of `results`. With three columns, it is a clipped color."""
    shared = Shared(
        cuda.shared.array(GROUP, i32),
        cuda.shared.array(SUMS_SIZE, f32),
        cuda.shared.array(BASIS_SIZE, f32),
        cuda.shared.array(ROWS_SIZE, u32),
        cuda.shared.array(SHARES_SIZE, f32),
        cuda.shared.array(MIXED_SIZE, f32),
    )
    is_image = results.shape[1] == 3
    for first in own_groups(rays, scratch):
        for number in lane_indices(march_group(grid, rays, first, scratch, shared)):
            result, sums = results[first + number], number * SUM_COLUMNS
            left = shared.sums[sums + TRANSMITTANCE]
            for channel in range(3):
                color = shared.sums[sums + channel] * tone[0, channel]
                color += tone[1, channel] * (ONE - left) + tone[2, channel] * left
                result[channel] = clamp(color, ZERO, ONE) if is_image else color
            if not is_image:
                result[OPACITY] = ONE - left
                result[MEAN_S] = shared.sums[sums + WEIGHTED_S] / max(ONE - left, f32(1e-6))
