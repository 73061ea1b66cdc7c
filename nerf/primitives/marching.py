"""Lists the steps along rays whose middles lie in the occupied cells of a grid.

A CPU runs the kernels, and any other device their twin in torch. `kernels.rendering.spec` has the
layout of a ray.
"""

import numpy as np

from ...kernels.rendering.cpu import marching
from ...kernels.rendering.spec import DIRECTION, EVEN_STEPS, FIRST_T, ORIGIN
from ._compile import Tensor, fused, torch
from .operators import as_array
from .threads import over_ranges

Packed = tuple[Tensor, Tensor, Tensor]  # ray_indices, t_starts and t_ends

_NANOSECONDS_A_STEP, _NANOSECONDS_A_SAMPLE = 1, 3
_STEPS_AT_ONCE = 1 << 26  # bounds the memory of the torch twin
_ROW_STEPS = 64


def by_kernels(
    rays: Tensor, steps: Tensor, binaries: Tensor, stride: tuple[float, float]
) -> Packed:
    """March `steps` along each of `rays`. `stride` is the step size and the cone angle."""
    table, lengths = as_array(rays), as_array(steps)
    cells = as_array(binaries).view(np.uint8)
    word_firsts, firsts = np.zeros((2, len(table) + 1), np.int64)
    np.cumsum((lengths + 15) >> 4, out=word_firsts[1:])
    words, counts = np.empty(word_firsts[-1], np.uint16), firsts[1:]

    def mark(start: int, stop: int) -> None:
        marching.mark(table, lengths, cells, stride, word_firsts, start, stop, words, counts)

    over_ranges(mark, len(table), 16 * len(words) * _NANOSECONDS_A_STEP)
    total = int(np.cumsum(firsts, out=firsts)[-1])
    packed = steps.new_empty(total), rays.new_empty(total), rays.new_empty(total)
    out = tuple(map(as_array, packed))

    def pack(start: int, stop: int) -> None:
        marching.pack(table, stride, word_firsts, words, firsts, start, stop, out)

    over_ranges(pack, len(table), len(words) + total * _NANOSECONDS_A_SAMPLE)
    return packed


@fused
def _intervals(rays: Tensor, numbers: Tensor, stride: Tensor) -> tuple[Tensor, Tensor]:
    """The starts and ends of the steps with these (rays, any) numbers."""

    def edge(number: Tensor) -> Tensor:
        even = torch.minimum(number, rays[:, EVEN_STEPS, None])
        growth = ((number - even) * stride[1].log1p()).exp()
        return (rays[:, FIRST_T, None] + even * stride[0]) * growth

    return edge(numbers), edge(numbers + 1)


@fused
def _is_occupied(
    rows: Tensor, rays: Tensor, steps: Tensor, binaries: Tensor, stride: Tensor
) -> Tensor:
    """Test `_ROW_STEPS` steps for each of `rows`, which has a ray's index and a first step."""
    numbers = rows[:, 1:] + torch.arange(_ROW_STEPS, device=rows.device)
    rays = rays[rows[:, 0]]
    t_starts, t_ends = _intervals.eager(rays, numbers.float(), stride)
    middles = (t_starts + t_ends) / 2
    axes = [rays[:, ORIGIN + a, None] + middles * rays[:, DIRECTION + a, None] for a in range(3)]
    reach = torch.maximum(torch.maximum(axes[0].abs(), axes[1].abs()), axes[2].abs())
    level = reach.nan_to_num(1).clamp(min=1).log2().ceil().clamp(max=binaries.shape[0] - 1)
    cell = level.long()
    for coordinate, size in zip(axes, binaries.shape[1:], strict=True):
        place = (coordinate * (-level).exp2() + 1) * (size / 2)
        cell = cell * size + place.nan_to_num(0).clamp(0, size - 1).long()
    return binaries.flatten()[cell] & (numbers < steps[rows[:, :1]])


def by_torch(rays: Tensor, steps: Tensor, binaries: Tensor, stride: tuple[float, float]) -> Packed:
    """The same in torch. Rays are cut into rows of steps, so a long one pads no other."""
    sizes, counts = rays.new_tensor(stride), (steps + _ROW_STEPS - 1) // _ROW_STEPS
    owners = torch.repeat_interleave(counts)
    places = torch.arange(len(owners), device=rays.device) - (counts.cumsum(0) - counts)[owners]
    found = []
    for rows in torch.stack([owners, places * _ROW_STEPS], 1).split(_STEPS_AT_ONCE // _ROW_STEPS):
        row, column = _is_occupied(rows, rays, steps, binaries, sizes).nonzero(as_tuple=True)
        found.append((rows[row, 0], rows[row, 1] + column))
    ray_indices, numbers = (torch.cat(parts) for parts in zip(*found, strict=True))
    t_starts, t_ends = _intervals(rays[ray_indices], numbers[:, None].float(), sizes)
    return ray_indices, t_starts[:, 0], t_ends[:, 0]
