"""The backward pass of volume rendering: a gradient record for each sample that `march` took.

`update` scatters the records to the grid's nodes.
"""

from typing import Any

import numpy as np

from ...runtime.jit import helper, kernel, unsigned
from ...simd.lanes import part, repeated
from ...simd.vectors import (
    lane_numbers,
    load,
    prefetch,
    splat,
    store,
    total,
    where,
)
from ..spec import (
    BACKGROUND,
    COUNT_LANE,
    DENSITY_LANE,
    DEPTH_WEIGHT,
    GAIN,
    MIN_WEIGHT,
    OFFSET,
    RAY_WEIGHT,
    S_END,
    SATURATED,
    SQUARED_WEIGHT_LANE,
    TARGET_S,
    WEIGHT_LANE,
    LossWeights,
    VoxelGrid,
)
from .march import (
    FIRST,
    GROUP,
    NEXT,
    S_ROW,
    TRANSMITTANCE,
    WEIGHTED_S,
    MarchBuffers,
    basis_of,
    march_group,
)
from .nodes import mix_corners

# A record is the gradient of a sample's interpolated values, on one cache line. The free lanes hold
# its weight, and as bits its cell's node and its x, y and z within the cell.
RECORD_NODE, RECORD_OFFSETS, RECORD_COLUMNS = COUNT_LANE, SQUARED_WEIGHT_LANE, 16
_OFFSET_BITS = 10
_OFFSET_STEPS = 1 << _OFFSET_BITS
# A ray's outcome: its color before exposure, and its opacity; what the exposed color should have
# been, and the ray's weight; and its error.
WANTED, ERROR, OUTCOME_COLUMNS = 4, 8, 9
CHUNK = 512  # rays whose records are sorted together


@helper
def _color_gradient(sums: np.ndarray, target: np.ndarray, outcome: np.ndarray) -> Any:
    """The gradient of a ray's loss with respect to its exposed color. It fills the `outcome`."""
    is_last, transmittance = lane_numbers(4) == 3, sums[TRANSMITTANCE]
    color, seen, opacity = load(sums, 0, 4), load(target, 0, 4), np.float32(1) - transmittance
    wanted = seen - load(target, BACKGROUND, 4) * transmittance
    error = color * load(target, GAIN, 4) + load(target, OFFSET, 4) * opacity - wanted
    error = where(is_last | (seen >= SATURATED) & (seen + error > 1), 0, error)
    store(outcome, 0, where(is_last, opacity, color))
    store(outcome, WANTED, where(is_last, target[RAY_WEIGHT], wanted))
    outcome[ERROR] = np.sqrt(total(error * error)) * (target[RAY_WEIGHT] > 0)
    return error * target[RAY_WEIGHT]


@helper
def _record(
    buffers: MarchBuffers, step: int, weight: float, gradient: Any, records: np.ndarray, at: int
) -> None:
    store(records, at, gradient)
    packed = 0
    for axis in range(3):
        packed |= (
            int(buffers.offsets[axis, step] * np.float32(_OFFSET_STEPS)) << _OFFSET_BITS * axis
        )
    records[unsigned(at + WEIGHT_LANE)] = weight
    records[unsigned(at + RECORD_NODE)] = np.int32(buffers.nodes[step]).view(np.float32)
    records[unsigned(at + RECORD_OFFSETS)] = np.int32(packed).view(np.float32)


@helper
def node_of(records: np.ndarray, record: int) -> np.int32:
    """The lowest node of a record's cell."""
    return np.float32(records[unsigned(RECORD_COLUMNS * record + RECORD_NODE)]).view(np.int32)


@helper
def offsets_of(records: np.ndarray, record: int) -> tuple[np.float32, np.float32, np.float32]:
    """A record's x, y and z within its cell."""
    packed = np.float32(records[unsigned(RECORD_COLUMNS * record + RECORD_OFFSETS)]).view(np.int32)
    last, unit, half = _OFFSET_STEPS - 1, np.float32(1 / _OFFSET_STEPS), np.float32(0.5)
    return (
        (np.float32(packed & last) + half) * unit,
        (np.float32(packed >> _OFFSET_BITS & last) + half) * unit,
        (np.float32(packed >> 2 * _OFFSET_BITS) + half) * unit,
    )


@helper
def _backward(
    buffers: MarchBuffers,
    number: int,
    ray: np.ndarray,
    target: np.ndarray,
    error: Any,
    losses: LossWeights,
    unsorted: np.ndarray,
    written: int,
) -> int:
    """Backpropagate one ray's loss into records from `written` on, and return the new count."""
    red, green, blue = basis_of(buffers, number)
    transmittance, min_weight = buffers.sums[number, TRANSMITTANCE], target[MIN_WEIGHT]
    distortion = losses.distortion * target[RAY_WEIGHT]
    near_camera, end = losses.near_camera * target[RAY_WEIGHT], ray[S_END]
    pull, width = losses.depth * target[DEPTH_WEIGHT] * losses.depth_width, losses.depth_width
    d_color, d_opacity = error * load(target, GAIN, 4), total(error * load(target, OFFSET, 4))
    behind = total(error * load(target, BACKGROUND, 4)) * transmittance
    # The weights, and weights × s, of the samples in front less those of the ones behind.
    weight_balance, s_balance = np.float32(1) - transmittance, buffers.sums[number, WEIGHTED_S]
    for sample in range(buffers.spans[NEXT, number] - 1, buffers.spans[FIRST, number] - 1, -1):
        step, activated = buffers.steps[unsigned(sample)], load(buffers.activated, 4 * sample, 4)
        weight, after = (
            buffers.weights[unsigned(2 * sample)],
            buffers.weights[unsigned(2 * sample + 1)],
        )
        s = buffers.offsets[S_ROW, step]
        d_weight = (
            total(d_color * activated)
            + d_opacity
            + distortion * (s * weight_balance - s_balance)
            + near_camera * (end - s)
            - pull / (abs(s - target[TARGET_S]) + width)
        )
        d_density = (after * d_weight - behind) * buffers.raw[unsigned(4 * sample + 3)]
        behind += weight * d_weight
        weight_balance, s_balance = (
            weight_balance - (weight + weight),
            s_balance - (weight + weight) * s,
        )
        d_logits = d_color * weight * activated * (1 - activated)
        gradient = red * repeated(part(d_logits, 0, 1), 16)
        gradient = gradient + green * repeated(part(d_logits, 1, 2), 16)
        gradient = gradient + blue * repeated(part(d_logits, 2, 3), 16)
        gradient = where(lane_numbers(16) == DENSITY_LANE, d_density, gradient)
        _record(buffers, step, weight, gradient, unsorted, RECORD_COLUMNS * written)
        written += weight > min_weight
    return written


@helper
def _basis_gradient(
    grid: VoxelGrid, records: np.ndarray, first: int, stop: int, gradient: np.ndarray
) -> None:
    """The gradient of a ray's color basis, from its records. Their first lanes are the logits'."""
    red = green = blue = splat(np.float32(0), 16)
    for record in range(first, stop):
        rest, column = divmod(np.uint32(node_of(records, record)), np.uint32(grid.shape[2]))
        plane, line = divmod(rest, np.uint32(grid.shape[1]))
        x, y, z = offsets_of(records, record)
        values = mix_corners(
            (grid.shape, grid.ranks, grid.values), plane + z, line + y, column + x
        )[0]
        red = red + values * records[RECORD_COLUMNS * record]
        green = green + values * records[RECORD_COLUMNS * record + 1]
        blue = blue + values * records[RECORD_COLUMNS * record + 2]
    store(gradient, 0, red)
    store(gradient, 16, green)
    store(gradient, 32, blue)


@helper
def _sort_by_plane(
    unsorted: np.ndarray, count: int, area: int, records: np.ndarray, first: int, starts: np.ndarray
) -> None:
    """Counting-sort a chunk's records by z into `records`, and note where each plane `starts`."""
    per_area = 1 / area
    starts[:] = 0
    for at in range(count):
        starts[unsigned(int((node_of(unsorted, at) + 0.5) * per_area) + 2)] += 1
    starts[0] = starts[1] = first
    for plane in range(2, len(starts)):
        starts[plane] += starts[plane - 1]
    for at in range(count):
        slot = unsigned(int((node_of(unsorted, at) + 0.5) * per_area) + 1)
        target, starts[slot] = RECORD_COLUMNS * starts[slot], starts[slot] + 1
        store(records, target, load(unsorted, RECORD_COLUMNS * at, 16))


@kernel
def trace_gradients(
    grid: VoxelGrid,
    rays: np.ndarray,
    targets: np.ndarray,
    loss_weights: LossWeights,
    buffers: MarchBuffers,
    unsorted: np.ndarray,
    records: np.ndarray,
    first: int,
    starts: np.ndarray,
    outcomes: np.ndarray,
    basis_gradients: np.ndarray,
) -> int:
    """Record the gradients of each ray's loss, and return the number of samples marched.

    Each `CHUNK` of rays has a row of `starts`, which says where its records for each plane begin.
    `unsorted` has room for one chunk's records, and `records` for all from number `first` on.
    Each ray gets a row of `outcomes`, and the first few one of `basis_gradients`.
    """
    marched, area = 0, grid.shape[1] * grid.shape[2]
    for chunk in range(len(starts)):
        written = 0
        for at in range(chunk * CHUNK, min((chunk + 1) * CHUNK, len(rays))):
            number, before = at % GROUP, written
            if not number:
                march_group(grid, rays[at : at + GROUP], buffers)
            marched += buffers.spans[NEXT, number] - buffers.spans[FIRST, number]
            error = _color_gradient(buffers.sums[number], targets[at], outcomes[at])
            written = _backward(
                buffers, number, rays[at], targets[at], error, loss_weights, unsorted, written
            )
            if at < len(basis_gradients):
                _basis_gradient(grid, unsorted, before, written, basis_gradients[at])
            for record in range(first + before, first + written):
                prefetch(records, RECORD_COLUMNS * record)
        _sort_by_plane(unsorted, written, area, records, first, starts[chunk])
        first += written
    return marched
