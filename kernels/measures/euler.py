"""Each region's Euler number, where pixels that share a corner are connected.

Pixels are added in raster order. What one adds to its region's number depends only on which of its
13 earlier neighbors have its label, so the sum can be taken in any tiles.
"""

import functools
import itertools

import numpy as np

from ..runtime.jit import kernel, unsigned
from ..runtime.pool import map_ranges
from ..simd.vectors import bits, first_lanes, load_clipped, lowest_bit, splat, store, where

_LANES = 32
_OFFSETS = np.array(list(itertools.product((-1, 0, 1), repeat=3)))
_EARLIER = _OFFSETS[12::-1]  # the four in the pixel's own plane come first


@functools.cache
def _increments() -> np.ndarray:
    """For each set of alike earlier neighbors, the alternating count of a cube's new cells."""
    codes = np.arange(2 ** len(_EARLIER))
    table = np.zeros(len(codes), np.int32)
    for cell in _OFFSETS:  # the cube's interior, faces, edges and corners, by their directions
        shares_it = ((cell == _EARLIER) | (_EARLIER == 0)).all(axis=1)
        is_new = codes & np.sum(1 << np.flatnonzero(shares_it)) == 0
        dimension = np.count_nonzero(cell == 0)
        table[is_new] += (-1) ** dimension
    return table


@kernel
def _add_increments(
    padded: np.ndarray,
    steps: np.ndarray,
    increments: np.ndarray,
    row_starts: np.ndarray,
    width: int,
    codes: np.ndarray,
    out: np.ndarray,
    start: int,
    stop: int,
) -> None:
    interior = (1 << len(steps)) - 1  # such a pixel adds nothing
    for row in range(start, stop):
        for x in range(0, width, _LANES):
            at = row_starts[row] + x
            own = load_clipped(padded, at, _LANES)
            code = splat(np.int32(0), _LANES)
            for bit in range(len(steps)):
                is_alike = load_clipped(padded, at + steps[bit], _LANES) == own
                code = where(is_alike, code + (1 << bit), code)
            store(codes, 0, code)
            found = bits((own >= 0) & (code != interior) & first_lanes(width - x, _LANES))
            while found:
                lane = lowest_bit(found)
                found &= found - 1
                label = padded[unsigned(at + lane)]
                out[unsigned(label)] += increments[unsigned(codes[unsigned(lane)])]


def euler_numbers(
    labels: np.ndarray, count: int, box: tuple[slice, ...] | None = None
) -> np.ndarray:
    """For a 3-D int32 raster that holds -1 to `count - 1`. With a `box`, only its pixels count."""
    planes = int(len(labels) > 1)  # of padding
    padded = np.pad(labels, ((planes, 0), (1, 1), (1, 1)), constant_values=-1)
    strides = np.array([padded[0].size, padded.shape[2], 1])
    steps = _EARLIER[: 13 if planes else 4] @ strides
    z, y, x = box or (slice(0, size) for size in labels.shape)
    plane_starts = (np.arange(z.start, z.stop) + planes) * strides[0]
    row_starts = plane_starts[:, None] + (np.arange(y.start, y.stop) + 1) * strides[1] + x.start + 1
    out = np.zeros(count, np.int64)
    add = functools.partial(
        _add_increments,
        padded.reshape(-1),
        steps,
        _increments(),
        row_starts.reshape(-1),
        x.stop - x.start,
        np.empty(_LANES, np.int32),
        out,
    )
    map_ranges(add, row_starts.size, labels.size)
    return out
