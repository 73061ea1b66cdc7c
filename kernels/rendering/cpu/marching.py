"""Finds the steps along rays whose middles lie in occupied cells, 16 steps at a time.

`mark` sets a bit for each such step, and `pack` lists them once their number is known. Ray r has
the 16-bit words from `word_firsts[r]` on. `spec` has the layout of a ray.
"""

import math
from typing import Any

import numpy as np

from ...runtime.jit import helper, kernel
from ...simd.elementary import exp
from ...simd.lanes import gather
from ...simd.vectors import (
    bits,
    convert,
    count_bits,
    first_lanes,
    lane_numbers,
    lowest_bit,
    maximum,
    minimum,
    splat,
    where,
)
from ..spec import DIRECTION, EVEN_STEPS, FIRST_T, ORIGIN


@helper
def _cell(coordinate: Any, size: int) -> Any:
    """The cell along one axis of coordinates from -1 to 1. Any other, and NaN, is held in range."""
    return convert(minimum(maximum((coordinate + 1) * (0.5 * size), 0), size - 1), np.int32)


@kernel
def mark(
    rays: np.ndarray,
    steps: np.ndarray,
    binaries: np.ndarray,
    stride: tuple[float, float],
    word_firsts: np.ndarray,
    start: int,
    stop: int,
    words: np.ndarray,
    counts: np.ndarray,
) -> None:
    """Test each ray's `steps` against (levels, x, y, z) bytes. `stride` is the step and cone."""
    levels, size_x, size_y, size_z = binaries.shape
    step_size, cone_angle = stride
    growth = math.log1p(cone_angle)
    for at in range(start, stop):
        ray, count = rays[at], 0
        for step in range(0, steps[at], 16):
            numbers = convert(lane_numbers(16) + step, np.float32)
            t = ray[FIRST_T] + (numbers + 0.5) * step_size
            if step + 16 > ray[EVEN_STEPS]:
                knee = (ray[FIRST_T] + ray[EVEN_STEPS] * step_size) * (1 + 0.5 * cone_angle)
                grown = knee * exp((numbers - ray[EVEN_STEPS]) * growth)
                t = where(numbers < ray[EVEN_STEPS], t, grown)
            x = ray[ORIGIN] + t * ray[DIRECTION]
            y = ray[ORIGIN + 1] + t * ray[DIRECTION + 1]
            z = ray[ORIGIN + 2] + t * ray[DIRECTION + 2]
            level = splat(np.int32(0), 16)
            for _ in range(levels - 1):
                is_beyond = maximum(maximum(x * x, y * y), z * z) > 1
                shrink = where(is_beyond, splat(np.float32(0.5), 16), 1)
                x, y, z, level = (
                    x * shrink,
                    y * shrink,
                    z * shrink,
                    where(is_beyond, level + 1, level),
                )
            row = (level * size_x + _cell(x, size_x)) * size_y + _cell(y, size_y)
            is_occupied = gather(binaries, row * size_z + _cell(z, size_z)) != 0
            word = bits(is_occupied & first_lanes(steps[at] - step, 16))
            words[word_firsts[at] + (step >> 4)] = word
            count += count_bits(word)
        counts[at] = count


@helper
def _edge(ray: np.ndarray, step: int, stride: tuple[float, float]) -> float:
    """The t at which a step starts."""
    even = min(step, ray[EVEN_STEPS])
    t = ray[FIRST_T] + even * stride[0]
    return t * (1 + stride[1]) ** (step - even) if step > even else t


@kernel
def pack(
    rays: np.ndarray,
    stride: tuple[float, float],
    word_firsts: np.ndarray,
    words: np.ndarray,
    firsts: np.ndarray,
    start: int,
    stop: int,
    out: tuple[np.ndarray, np.ndarray, np.ndarray],
) -> None:
    """Write the ray, start and end of each marked step, from its ray's place in `firsts` on."""
    ray_indices, t_starts, t_ends = out
    for at in range(start, stop):
        ray, sample = rays[at], firsts[at]
        for number in range(word_firsts[at + 1] - word_firsts[at]):
            word = np.int64(words[word_firsts[at] + number])
            while word:
                step = 16 * number + lowest_bit(word)
                ray_indices[sample], t_starts[sample] = at, _edge(ray, step, stride)
                t_ends[sample] = _edge(ray, step + 1, stride)
                word, sample = word & (word - 1), sample + 1
