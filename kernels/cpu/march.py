"""Marches rays through a sparse grid, forward and backward.

A grid is the tuple (rows, occupied, values, place):

- `rows`, (z, y, x), numbers the stored nodes in scan order, from 1. It is 0 for the others.
- `occupied` has a bit for each node, set if the cell above it is to be sampled. All eight corners
  of such a cell are stored, and no node on the grid's faces is.
- `values` has one cache line a node: (red, green, blue, density) for each of the terms 1, x, y and
  z of the direction of view. Colours are logits. Density is a logarithm, and has only the first.
- `place` is the lowest corner (3), the nodes to a unit, the step in s, and the shell's thickness.

The backward pass leaves a record for each sample: the gradient of its interpolated (red, green,
blue, density); its x, y, z and weight; and the four terms. `voxel_update` takes them from there.
"""

from typing import Any

import numpy as np

from smalti.kernels.cpu.lanes import gather, part, repeated
from smalti.kernels.cpu.rays import STRAIGHT
from smalti.kernels.cpu.simd import (
    bits,
    convert,
    lane_numbers,
    load,
    lowest_bit,
    maximum,
    minimum,
    prefetch,
    splat,
    store,
    total,
    where,
)
from smalti.kernels.cpu.vector_math import exp
from smalti.kernels.jit import helper, kernel, signed, unsigned

RECORD_WIDTH = 12
LEAST_TRANSMITTANCE = 2e-3  # a ray ends here
MOST_THICKNESS = 20  # of one sample; beyond it, products would turn subnormal and slow

# Rows of the scratch array. Each has four floats a sample, but the last two hold a block's
# positions, and the terms.
_RAW, _ACTIVE, _PLACE, _SHARES, _BLOCK, _TERMS, SCRATCH_ROWS = range(7)
f32: Any = np.float32


@helper
def _positions(ray: Any, s: Any, shell: Any) -> tuple[Any, Any, Any]:
    if shell > 0:
        beyond = STRAIGHT / maximum(STRAIGHT + 1 - maximum(s, 0 - s), 1e-4)
        s = where(s > STRAIGHT, beyond, where(s < -STRAIGHT, 0 - beyond, s))
    x, y, z = s * ray[3] + ray[0], s * ray[4] + ray[1], s * ray[5] + ray[2]
    if shell > 0:
        inverse = 1 / maximum(
            maximum(maximum(x, 0 - x), maximum(y, 0 - y)), maximum(maximum(z, 0 - z), 1)
        )
        squeeze = ((1 - inverse) * shell + 1) * inverse
        x, y, z = x * squeeze, y * squeeze, z * squeeze
    return x, y, z


@helper
def _along_x(values: Any, row: Any, share: Any) -> Any:
    low = load(values, 16 * signed(row), 16)
    return low + (load(values, 16 * signed(row) + 16, 16) - low) * share


@helper
def _interpolate(values: Any, corners: Any, lane: Any, x: Any, y: Any, z: Any) -> Any:
    x, y, z = x - f32(np.int32(x)), y - f32(np.int32(y)), z - f32(np.int32(z))
    low = _along_x(values, corners[0, lane], x)
    low = low + (_along_x(values, corners[1, lane], x) - low) * y
    high = _along_x(values, corners[2, lane], x)
    high = high + (_along_x(values, corners[3, lane], x) - high) * y
    return low + (high - low) * z


@helper
def _find_corners(rows: Any, values: Any, nodes: Any, live: int, corners: Any) -> None:
    """Look up the rows of a block's cells, and start all their loads at once."""
    line, plane = rows.shape[2], rows.shape[1] * rows.shape[2]
    store(corners, 0, gather(rows, nodes))
    store(corners, 16, gather(rows, nodes + line))
    store(corners, 32, gather(rows, nodes + plane))
    store(corners, 48, gather(rows, nodes + (plane + line)))
    while live:
        lane, live = unsigned(lowest_bit(live)), live & (live - 1)
        for edge in range(4):
            prefetch(values, 16 * signed(corners[edge, lane]))
            prefetch(values, 16 * signed(corners[edge, lane]) + 16)


@helper
def _activate(scratch: Any, first: int, stop: int, step: Any) -> None:
    """From raw values to colours and the share of light let through; the thickness stays."""
    is_density, width = (lane_numbers(16) & 3) == 3, scratch.shape[1]
    for at in range(4 * first, 4 * stop, 16):
        raw = load(scratch, _RAW * width + at, 16)
        grown = exp(where(is_density, raw, 0 - raw))
        thickness = minimum(grown * step, MOST_THICKNESS)
        store(scratch, _RAW * width + at, thickness)
        store(scratch, _ACTIVE * width + at, where(is_density, exp(0 - thickness), 1 / (grown + 1)))


@helper
def _march(grid: Any, ray: Any, scratch: Any, corners: Any) -> tuple[int, Any, Any, Any]:
    """The number of samples, and their colour, the light left, and the sum of weight × s."""
    rows, occupied, values, place = grid
    planes, lines, columns = rows.shape
    step, width, one = place[4], scratch.shape[1], unsigned(1)
    terms = scratch[_TERMS]
    terms[0], terms[1], terms[2], terms[3] = 1, ray[8], ray[9], ray[10]
    basis = repeated(load(terms, 0, 4), 4)
    block, places, shares = scratch[_BLOCK], scratch[_PLACE], scratch[_SHARES]
    count, colour, light, moment = 0, splat(f32(0), 4), f32(1), f32(0)
    for first in range(0, min(int((ray[7] - ray[6]) / step) + 1, width // 4 - 32), 16):
        s = (convert(lane_numbers(16) + first, np.float32) + ray[11]) * step + ray[6]
        x, y, z = _positions(ray, s, place[5])
        x = minimum(maximum((x - place[0]) * place[3], 0), columns - 1)
        y = minimum(maximum((y - place[1]) * place[3], 0), lines - 1)
        z = minimum(maximum((z - place[2]) * place[3], 0), planes - 1)
        node = (convert(z, np.int32) * lines + convert(y, np.int32)) * columns + convert(
            x, np.int32
        )
        is_live = (((gather(occupied, node >> 5) >> (node & 31)) & 1) == 1) & (s < ray[7])
        live = bits(is_live)
        if not live:
            continue
        _find_corners(rows, values, where(is_live, node, 0), live, corners)
        store(block, 0, x)
        store(block, 16, y)
        store(block, 32, z)
        store(block, 48, s)
        stop = count
        while live:
            lane, live, at = unsigned(lowest_bit(live)), live & (live - 1), unsigned(4 * stop)
            gx, gy, gz = block[lane], block[lane + unsigned(16)], block[lane + unsigned(32)]
            terms_of = _interpolate(values, corners, lane, gx, gy, gz) * basis
            halves = part(terms_of, 0, 8) + part(terms_of, 8, 16)
            store(scratch, _RAW * width + 4 * stop, part(halves, 0, 4) + part(halves, 4, 8))
            places[at], places[at + one], places[at + unsigned(2)] = gx, gy, gz
            shares[at] = block[lane + unsigned(48)]
            stop += 1
        _activate(scratch, count, stop, step)
        while count < stop:
            at = unsigned(4 * count)
            after = light * scratch[_ACTIVE, at + unsigned(3)]
            weight, light = light - after, after
            colour = colour + load(scratch, _ACTIVE * width + 4 * count, 4) * weight
            moment += weight * shares[at]
            places[at + unsigned(3)], shares[at + one] = weight, light
            count += 1
            if light < LEAST_TRANSMITTANCE:
                return count, colour, light, moment
    return count, colour, light, moment


@kernel
def render_rays(
    grid: Any, rays: Any, background: Any, scratch: Any, corners: Any, results: Any
) -> None:
    """Rows of RGB, opacity and mean s. `background` has four floats."""
    for at in range(len(rays)):
        _, colour, light, moment = _march(grid, rays[at], scratch, corners)
        store(results, 5 * at, colour + load(background, 0, 4) * light)
        results[at, 3], results[at, 4] = 1 - light, moment / max(1 - light, 1e-6)


@helper
def _sort_by_plane(loose: Any, count: int, records: Any, first: int, starts: Any) -> None:
    starts[:] = 0
    for at in range(count):
        starts[unsigned(np.int32(loose[RECORD_WIDTH * at + 6]) + 2)] += 1
    starts[0] = starts[1] = first
    for plane in range(2, len(starts)):
        starts[plane] += starts[plane - 1]
    for at in range(0, RECORD_WIDTH * count, RECORD_WIDTH):
        slot = unsigned(np.int32(loose[at + 6]) + 1)
        store(records, RECORD_WIDTH * starts[slot], load(loose, at, 8))
        store(records, RECORD_WIDTH * starts[slot] + 8, load(loose, at + 8, 4))
        starts[slot] += 1


@kernel
def trace_gradients(
    grid: Any,
    rays: Any,
    targets: Any,
    costs: Any,
    scratch: Any,
    corners: Any,
    loose: Any,
    records: Any,
    first: int,
    starts: Any,
) -> None:
    """Record the gradients of each ray's loss, which with weights w is

        squared error / 2 + costs[0] Σᵢⱼ wᵢwⱼ|sᵢ - sⱼ| / 2 + costs[1] Σᵢ wᵢ(last s - sᵢ).

    `targets` has a row of the wanted colour (4) and the background (4). The records go in order of
    their cell's plane from number `first` on, and `starts` says where each plane's begin.
    """
    is_density, width, written = lane_numbers(4) == 3, scratch.shape[1], 0
    shares, spread_cost, near_cost = scratch[_SHARES], f32(costs[0]), f32(costs[1])
    for number in range(len(rays)):
        if targets[number, 3]:  # masked
            continue
        count, colour, light, moment = _march(grid, rays[number], scratch, corners)
        background = load(targets, 8 * number + 4, 4)
        error = where(is_density, 0, colour + background * light - load(targets, 8 * number, 4))
        behind, terms = total(error * background) * light, load(scratch, _TERMS * width, 4)
        # The weights, and weights × s, of the samples in front less those of the ones behind.
        balance, lever = f32(1) - light, moment
        for sample in range(count - 1, -1, -1):
            at = unsigned(4 * sample)
            s, after = shares[at], shares[at + unsigned(1)]
            weight = scratch[_PLACE, at + unsigned(3)]
            active = load(scratch, _ACTIVE * width + 4 * sample, 4)
            gain = total(error * active) + spread_cost * (s * balance - lever)
            gain += near_cost * (rays[number, 7] - s)
            by_density = (after * gain - behind) * scratch[_RAW, at + unsigned(3)]
            behind += weight * gain
            balance, lever = balance - (weight + weight), lever - (weight + weight) * s
            by_colour = error * weight * active * (1 - active)
            store(loose, RECORD_WIDTH * written, where(is_density, by_density, by_colour))
            store(loose, RECORD_WIDTH * written + 4, load(scratch, _PLACE * width + 4 * sample, 4))
            store(loose, RECORD_WIDTH * written + 8, terms)
            written += 1
    _sort_by_plane(loose, written, records, first, starts)
