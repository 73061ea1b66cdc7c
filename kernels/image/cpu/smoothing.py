"""Smoothing that keeps edges: a neighbour's pull on a pixel is capped."""

from functools import lru_cache
from typing import Any

import numpy as np

from ...runtime.jit import helper, kernel, signed
from ...runtime.pool import map_ranges
from ...simd.registers import store_up_to
from ...simd.vectors import load, maximum, minimum, where
from ..spec import CAP, OUTSIDE, PICTURE_PULLS
from .planes import Planes, line_start

_LANES = 32


@helper
def _pull(values: np.ndarray, neighbor: int, own: Any) -> Any:
    other = load(values, neighbor, _LANES)
    return where(other != OUTSIDE, minimum(maximum(other - own, -CAP), CAP), 0)


@helper
def smooth_row(
    planes: Planes,
    first: int,
    around: tuple[int, int, int, int],
    sixteenths: tuple[int, int, int],
    out: np.ndarray,
    to: int,
) -> None:
    """Write the row that starts at `first` from `out[to]` on.

    The rows above, below, before and behind it start at `around`.
    """
    values, size = planes.values, planes.channels * (planes.width + 1)
    above, below, front, back = around
    for x in range(0, size, _LANES):
        at = first + x
        own = load(values, at, _LANES)
        pull = (_pull(values, at - 1, own) + _pull(values, at + 1, own)) * sixteenths[2]
        across = _pull(values, above + x, own) + _pull(values, below + x, own)
        pull = pull + across * sixteenths[1]
        if planes.depth > 1:
            across = _pull(values, front + x, own) + _pull(values, back + x, own)
            pull = pull + across * sixteenths[0]
        smoothed = where(own != OUTSIDE, own + ((pull + 8) >> 4), own)
        store_up_to(out, to + x, smoothed, size - x, _LANES)


@kernel
def smooth_rows(
    planes: Planes, sixteenths: tuple[int, int, int], out: np.ndarray, start: int, stop: int
) -> None:
    row_step = planes.channels * (planes.width + 1)
    for row in range(start, stop):
        z, y, own = row // planes.height, row % planes.height, line_start(planes, row, signed(0))
        around = (
            own - row_step * (y > 0),
            own + row_step * (y < planes.height - 1),
            own - row_step * planes.height * (z > 0),
            own + row_step * planes.height * (z < planes.depth - 1),
        )
        smooth_row(planes, own, around, sixteenths, out, own)


@lru_cache(16)
def pulls_for(spacing: tuple[float, ...], is_volume: bool) -> tuple[int, int, int]:
    """The sixteenths that a neighbor along z, y and x pulls with."""
    finest = min(spacing if is_volume else spacing[1:])
    strength = 2 if is_volume else PICTURE_PULLS
    deep, high, wide = (round(strength * min(finest / step, 1) ** 2) for step in spacing)
    return deep, high, wide


def smooth(
    planes: Planes, spare: Planes, passes: int, spacing: tuple[float, ...], workers: int
) -> Planes:
    """Apply `passes` passes, back and forth between two images. Returns the last one written."""
    sixteenths = pulls_for(spacing, planes.depth > 1)
    source, target = planes, spare

    def task(start: int, stop: int) -> None:
        smooth_rows(source, sixteenths, target.values, start, stop)

    for _ in range(passes):
        map_ranges(task, planes.depth * planes.height, 0.25 * planes.values.size, workers)
        source, target = target, source
    return source
