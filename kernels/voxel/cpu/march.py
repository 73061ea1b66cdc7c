"""Ray marching through a sparse voxel grid, with empty-space skipping and early termination.

`spec` has the notation and the layouts.

One ray alone would wait for memory at every step. So a group of rays goes together, in rounds of a
few samples each, and each stage of a round is one short loop whose loads overlap.
"""

from typing import Any, NamedTuple

import numpy as np

from ...runtime.jit import aligned_zeros, helper, kernel, signed, unsigned
from ...simd.elementary import exp
from ...simd.vectors import (
    convert,
    lane_numbers,
    load,
    maximum,
    minimum,
    prefetch,
    reinterpret,
    splat,
    store,
    where,
)
from ..spec import (
    DENSITY_LANE,
    DIRECTION,
    JITTER,
    LINEAR_RANGE,
    MAX_OPTICAL_DEPTH,
    MEAN_S,
    MIN_TRANSMITTANCE,
    OPACITY,
    ORIGIN,
    RESULT_COLUMNS,
    S_END,
    S_START,
    VIEW,
    Placement,
    VoxelGrid,
)
from .basis import basis_at, raw_sample
from .bitmaps import bits_at, list_bits, rank_of

GROUP = 32  # rays
_LANES = 32  # steps located at once
_BURST = 8  # a ray's samples in a round; those past its end are wasted
_AHEAD = 8  # samples between asking for values and using them

S_ROW = 3  # of `offsets`
FIRST, NEXT, END = range(3)  # the rows of `spans`
TRANSMITTANCE, WEIGHTED_S = 4, 5  # the columns of `sums`, after the color
_ALIVE, _SAMPLES, _SAMPLE_RAYS = range(3)  # the rows of `queue`


class MarchBuffers(NamedTuple):
    """The steps and samples of one group of rays, which the backward pass reads too."""

    offsets: np.ndarray  # (4, steps): x, y and z within the cell, and s
    nodes: np.ndarray  # the lowest corner of each step's cell
    steps: np.ndarray  # of each sample
    raw: np.ndarray  # four a sample: what was interpolated; the last becomes its optical depth
    activated: np.ndarray  # four a sample: its color, and 1 - alpha
    weights: np.ndarray  # two a sample: its weight, and the transmittance after it
    spans: np.ndarray  # (3, rays): the first sample, the first not yet taken, and the end
    sums: np.ndarray  # (rays, 8): color (4), the transmittance, and the sum of weight × s
    basis: np.ndarray  # 48 a ray: the color basis in its direction
    queue: np.ndarray  # the rays still alive; then for a round, its samples and their rays
    corners: np.ndarray  # for each of a round's samples, the rows of its four lowest along x


def new_buffers(max_steps: int) -> MarchBuffers:
    """Allocate the buffers for a group of rays of up to `max_steps` steps."""
    size = GROUP * -(-max_steps // _LANES) * _LANES + 16  # `list_bits` writes past its end
    in_round = GROUP * _BURST + _AHEAD
    return MarchBuffers(
        aligned_zeros(4 * size, np.float32).reshape(4, size),
        aligned_zeros(size, np.int32),
        aligned_zeros(size, np.uint32),
        aligned_zeros(4 * size, np.float32),
        aligned_zeros(4 * size, np.float32),
        np.zeros(2 * size, np.float32),
        np.zeros((3, GROUP), np.int64),
        np.zeros((GROUP, 8), np.float32),
        aligned_zeros(48 * GROUP, np.float32),
        np.zeros((3, in_round), np.uint32),
        np.zeros(4 * in_round, np.uint32),
    )


@helper
def _absolute(values: Any) -> Any:
    return reinterpret(reinterpret(values, np.int32) & 0x7FFFFFFF, np.float32)


@helper
def _positions(
    origin: tuple[float, ...], direction: tuple[float, ...], s: Any, placement: Placement
) -> tuple[Any, Any, Any]:
    """A ray's points at s, after any contraction, in cells from the grid's lowest corner."""
    low, scale, contraction = placement.low, placement.scale, placement.contraction
    if contraction > 0:
        # A point is (x, y, z) / below, so one division both stretches s and contracts the point.
        below = minimum(maximum(LINEAR_RANGE + 1 - _absolute(s), 1e-4), 1)
        s = minimum(maximum(s, -LINEAR_RANGE), LINEAR_RANGE)
        x = s * direction[0] + below * origin[0]
        y = s * direction[1] + below * origin[1]
        z = s * direction[2] + below * origin[2]
        inverse = 1 / maximum(maximum(_absolute(x), _absolute(y)), maximum(_absolute(z), below))
        factor = (scale + scale * contraction - below * (scale * contraction) * inverse) * inverse
    else:
        x = s * direction[0] + origin[0]
        y = s * direction[1] + origin[1]
        z = s * direction[2] + origin[2]
        factor = splat(scale, _LANES)
    return (
        x * factor - low[0] * scale,
        y * factor - low[1] * scale,
        z * factor - low[2] * scale,
    )


@helper
def _split(buffers: MarchBuffers, axis: int, step: int, position: Any, side: int) -> Any:
    """Store the offsets within the cells along one axis, and return the cells' indices."""
    position = minimum(maximum(position, 0), side - 1)
    cell = convert(position, np.int32)
    store(buffers.offsets, axis * len(buffers.nodes) + step, position - convert(cell, np.float32))
    return cell


@helper
def _place_steps(grid: VoxelGrid, ray: np.ndarray, buffers: MarchBuffers, step: int) -> int:
    """Store a ray's steps from number `step` on, and return the next free number."""
    (planes, lines, columns), placement = grid.shape, grid.placement
    origin = ray[ORIGIN], ray[ORIGIN + 1], ray[ORIGIN + 2]
    direction = ray[DIRECTION], ray[DIRECTION + 1], ray[DIRECTION + 2]
    start, end, jitter, step_size = ray[S_START], ray[S_END], ray[JITTER], placement.step_size
    room = len(buffers.nodes) // (GROUP * _LANES) * _LANES  # rounding can lengthen a distant ray
    for first in range(0, min(int(np.ceil((end - start) / step_size)), room), _LANES):
        s = (convert(lane_numbers(_LANES) + first, np.float32) + jitter) * step_size + start
        x, y, z = _positions(origin, direction, s, placement)
        node = _split(buffers, 0, step, x, columns) + _split(buffers, 1, step, y, lines) * columns
        node = node + _split(buffers, 2, step, z, planes) * (lines * columns)
        store(buffers.offsets, S_ROW * len(buffers.nodes) + step, s)
        store(buffers.nodes, step, where(s < end, node, 0))
        step += _LANES
    return step


@helper
def _find_samples(
    occupied: np.ndarray, buffers: MarchBuffers, start: int, stop: int, sample: int
) -> int:
    """List those of the steps that are in occupied cells, and return the next free `sample`."""
    for step in range(start, stop, _LANES):
        live = bits_at(occupied, load(buffers.nodes, step, _LANES))
        sample = list_bits(live, _LANES, step, buffers.steps, sample)
    return sample


@helper
def _sample_rays(grid: VoxelGrid, rays: np.ndarray, buffers: MarchBuffers) -> int:
    """Find every ray's samples, and return how many rays have any."""
    step = sample = n_alive = 0
    for ray in range(len(rays)):
        stop = _place_steps(grid, rays[ray], buffers, step)
        end = _find_samples(grid.occupied, buffers, step, stop, sample)
        buffers.spans[FIRST, ray] = buffers.spans[NEXT, ray] = sample
        buffers.spans[END, ray] = end
        store(
            buffers.sums,
            8 * ray,
            where(lane_numbers(8) == TRANSMITTANCE, 1, splat(np.float32(0), 8)),
        )
        if end > sample:
            x, y, z = rays[ray, VIEW], rays[ray, VIEW + 1], rays[ray, VIEW + 2]
            red, green, blue = basis_at(grid.basis, x, y, z)
            store(buffers.basis, 48 * ray, red)
            store(buffers.basis, 48 * ray + 16, green)
            store(buffers.basis, 48 * ray + 32, blue)
        buffers.queue[_ALIVE, unsigned(n_alive)] = ray
        n_alive += end > sample
        step, sample = stop if end > sample else step, (end + _BURST - 1) & -_BURST
    return n_alive


@helper
def _enqueue(grid: VoxelGrid, buffers: MarchBuffers, n_alive: int) -> int:
    """List the round's samples and their corners, and return their number."""
    (_, lines, columns), ranks = grid.shape, grid.ranks
    queue, width, count = buffers.queue, buffers.queue.shape[1], 0
    for at in range(n_alive):
        ray = queue[_ALIVE, at]
        first = buffers.spans[NEXT, ray]
        store(queue, _SAMPLES * width + count, convert(lane_numbers(_BURST) + first, np.uint32))
        store(queue, _SAMPLE_RAYS * width + count, splat(ray, _BURST))
        count += min(buffers.spans[END, ray] - first, _BURST)
    for at in range(count):
        node = signed(buffers.nodes[buffers.steps[queue[_SAMPLES, at]]])
        for edge in range(4):
            corner = node + ((edge >> 1) * lines + (edge & 1)) * columns
            buffers.corners[unsigned(4 * at + edge)] = rank_of(ranks, corner)
    return count


@helper
def _along_x(values: np.ndarray, corners: np.ndarray, at: int, fraction: float) -> Any:
    """Interpolate a cell's edge along x, and prefetch that of a later sample."""
    first = 16 * signed(corners[unsigned(at)])
    later = 16 * signed(corners[unsigned(at + 4 * _AHEAD)])
    prefetch(values, later)
    prefetch(values, later + 16)
    low = load(values, first, 16)
    return low + (load(values, first + 16, 16) - low) * fraction


@helper
def basis_of(buffers: MarchBuffers, ray: int) -> tuple[Any, Any, Any]:
    """The color basis of a ray that has samples."""
    basis, first = buffers.basis, 48 * ray
    return load(basis, first, 16), load(basis, first + 16, 16), load(basis, first + 32, 16)


@helper
def _interpolate(values: np.ndarray, buffers: MarchBuffers, count: int) -> None:
    """Interpolate the round's samples trilinearly, and apply their rays' color basis."""
    corners, offsets = buffers.corners, buffers.offsets
    for at in range(count):
        sample = buffers.queue[_SAMPLES, at]
        step = buffers.steps[sample]
        x, y, z = offsets[0, step], offsets[1, step], offsets[2, step]
        low = _along_x(values, corners, 4 * at, x)
        low = low + (_along_x(values, corners, 4 * at + 1, x) - low) * y
        high = _along_x(values, corners, 4 * at + 2, x)
        high = high + (_along_x(values, corners, 4 * at + 3, x) - high) * y
        red, green, blue = basis_of(buffers, signed(buffers.queue[_SAMPLE_RAYS, at]))
        store(buffers.raw, 4 * signed(sample), raw_sample(low + (high - low) * z, red, green, blue))


@helper
def _activate(buffers: MarchBuffers, n_alive: int, step_size: float) -> None:
    """Turn raw values into sigmoid colors, optical depths and 1 - alpha."""
    is_density = (lane_numbers(16) & 3) == DENSITY_LANE
    for at in range(n_alive):
        first = 4 * buffers.spans[NEXT, buffers.queue[_ALIVE, at]]
        for offset in range(0, 4 * _BURST, 16):
            raw = load(buffers.raw, first + offset, 16)
            exponentials = exp(where(is_density, raw, 0 - raw))
            optical_depth = minimum(exponentials * step_size, MAX_OPTICAL_DEPTH)
            activated = where(is_density, exp(0 - optical_depth), 1 / (exponentials + 1))
            store(buffers.raw, first + offset, optical_depth)
            store(buffers.activated, first + offset, activated)


@helper
def _composite(buffers: MarchBuffers, n_alive: int) -> int:
    """Alpha-composite the round's samples into their rays, and return how many stay alive."""
    sums, weights, left = buffers.sums, buffers.weights, 0
    for at in range(n_alive):
        ray = buffers.queue[_ALIVE, at]
        sample, end = buffers.spans[NEXT, ray], buffers.spans[END, ray]
        color = load(sums, 8 * signed(ray), 4)
        transmittance, weighted_s = sums[ray, TRANSMITTANCE], sums[ray, WEIGHTED_S]
        stop = min(sample + _BURST, end)
        while sample < stop and transmittance >= MIN_TRANSMITTANCE:
            after = transmittance * buffers.activated[unsigned(4 * sample + 3)]
            weight, transmittance = transmittance - after, after
            color = color + load(buffers.activated, 4 * sample, 4) * weight
            weighted_s += weight * buffers.offsets[S_ROW, buffers.steps[unsigned(sample)]]
            weights[unsigned(2 * sample)], weights[unsigned(2 * sample + 1)] = weight, transmittance
            sample += 1
        store(sums, 8 * signed(ray), color)
        sums[ray, TRANSMITTANCE], sums[ray, WEIGHTED_S] = transmittance, weighted_s
        buffers.spans[NEXT, ray] = sample
        buffers.queue[_ALIVE, unsigned(left)] = ray
        left += (sample < end) & (transmittance >= MIN_TRANSMITTANCE)
    return left


@kernel
def march_group(grid: VoxelGrid, rays: np.ndarray, buffers: MarchBuffers) -> None:
    """March up to `GROUP` rays to their end, and leave their samples in `buffers`."""
    n_alive = _sample_rays(grid, rays, buffers)
    while n_alive:
        _interpolate(grid.values, buffers, _enqueue(grid, buffers, n_alive))
        _activate(buffers, n_alive, grid.placement.step_size)
        n_alive = _composite(buffers, n_alive)


@kernel
def render_rays(
    grid: VoxelGrid,
    rays: np.ndarray,
    tone: np.ndarray,
    buffers: MarchBuffers,
    results: np.ndarray,
) -> None:
    """Volume-render each ray into a row of `results`.

    `tone` is (3, 4): the RGB of the exposure's gain, of its offset, and of the background.
    """
    for at in range(len(rays)):
        ray = at % GROUP
        if not ray:
            march_group(grid, rays[at : at + GROUP], buffers)
        transmittance, weighted_s = buffers.sums[ray, TRANSMITTANCE], buffers.sums[ray, WEIGHTED_S]
        color = load(buffers.sums, 8 * ray, 4) * load(tone, 0, 4)
        color = color + load(tone, 4, 4) * (1 - transmittance) + load(tone, 8, 4) * transmittance
        store(results, RESULT_COLUMNS * at, color)
        results[at, OPACITY] = 1 - transmittance
        results[at, MEAN_S] = weighted_s / max(1 - transmittance, 1e-6)
