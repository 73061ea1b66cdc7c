"""Each region's bounding box, moments and perimeter."""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from ..labels.cpu.regions import Members
from ..runtime.jit import helper, kernel, signed, unsigned
from ..runtime.pool import map_ranges
from ..simd.vectors import bits, first_lanes, load, load_clipped, lowest_bit, splat, store, where

_LANES = 32


class Moments(NamedTuple):
    """In pixels, along (z, y, x)."""

    area: np.ndarray
    boxes: np.ndarray  # (regions, 2, 3): the starts, then the stops
    centroid: np.ndarray
    covariance: np.ndarray  # (regions, 3, 3)


@helper
def locate_run(members: Members, member: int, height: int, width: int) -> tuple[int, int, int, int]:
    """A run's plane and row, its first column, and the column after its last."""
    begin = members.spans[unsigned(member), 0]
    row = signed(np.uint32(begin) // np.uint32(width))
    z = signed(np.uint32(row) // np.uint32(height)) if row >= height else 0
    return (
        z,
        row - z * height,
        begin - row * width,
        members.spans[unsigned(member), 1] - row * width,
    )


@kernel
def _measure(
    members: Members, height: int, width: int, out: Moments, start: int, stop: int
) -> None:
    """Sums are taken about the region's first pixel, so they are small, and exact."""
    for region in range(start, stop):
        first = signed(members.spans[members.offsets[region], 0])
        z0, y0, x0 = first // width // height, first // width % height, first % width
        top, bottom, left, right, back = y0, y0, x0, x0, z0
        n = sz = sy = sx = zz = yy = xx = zy = zx = yx = 0.0
        for at in range(members.offsets[region], members.offsets[region + 1]):
            back, down, across, end = locate_run(members, at, height, width)
            pixels = end - across
            top, bottom = min(top, down), max(bottom, down)
            left, right = min(left, across), max(right, end)
            z, y, length = float(back - z0), float(down - y0), float(pixels)
            x = across - x0 + (length - 1) / 2  # the middle of the run
            n, sz, sy, sx = n + length, sz + length * z, sy + length * y, sx + length * x
            zz, yy, zy = zz + length * z * z, yy + length * y * y, zy + length * z * y
            zx, yx = zx + length * z * x, yx + length * y * x
            xx += length * x * x + length * (length * length - 1) / 12
        box, centroid, spread = out.boxes[region], out.centroid[region], out.covariance[region]
        out.area[region], scale = n, 1 / (n * n)
        box[0, 0], box[0, 1], box[0, 2] = z0, top, left
        box[1, 0], box[1, 1], box[1, 2] = back + 1, bottom + 1, right
        centroid[0], centroid[1], centroid[2] = z0 + sz / n, y0 + sy / n, x0 + sx / n
        spread[0, 0], spread[1, 1] = (n * zz - sz * sz) * scale, (n * yy - sy * sy) * scale
        spread[2, 2] = (n * xx - sx * sx) * scale
        spread[0, 1] = spread[1, 0] = (n * zy - sz * sy) * scale
        spread[0, 2] = spread[2, 0] = (n * zx - sz * sx) * scale
        spread[1, 2] = spread[2, 1] = (n * yx - sy * sx) * scale


def region_moments(members: Members, shape: tuple[int, ...], workers: int) -> Moments:
    """The moments of regions of which none is empty, in a raster of `shape`."""
    count = len(members.offsets) - 1
    out = Moments(
        np.empty(count),
        np.empty((count, 2, 3), np.int64),
        np.empty((count, 3)),
        np.empty((count, 3, 3)),
    )
    map_ranges(
        partial(_measure, members, shape[1], shape[2], out), count, 6 * len(members.spans), workers
    )
    return out


@kernel
def _sum_cubes(
    members: Members,
    height: int,
    width: int,
    centers: np.ndarray,
    out: np.ndarray,
    start: int,
    stop: int,
) -> None:
    for region in range(start, stop):
        for member in range(members.offsets[region], members.offsets[region + 1]):
            _, row, left, right = locate_run(members, member, height, width)
            length = float(right - left)
            y = row - centers[region, 0]
            x = (left + right - 1) / 2 - centers[region, 1]  # the middle of the run
            variance = (length * length - 1) / 12
            out[region, 0] += length * y * y * y
            out[region, 1] += length * y * y * x
            out[region, 2] += length * y * (x * x + variance)
            out[region, 3] += length * x * (x * x + 3 * variance)


def third_moments(
    members: Members, shape: tuple[int, ...], centers: np.ndarray, workers: int
) -> np.ndarray:
    """The sums of y³, y²x, yx² and x³ over 2-D regions, about their (y, x) `centers`."""
    out = np.zeros((len(members.offsets) - 1, 4))
    add_up = partial(_sum_cubes, members, shape[1], shape[2], np.ascontiguousarray(centers), out)
    map_ranges(add_up, len(out), 6 * len(members.spans), workers)
    return out


def _step_kinds() -> np.ndarray:
    """A border pixel's kind of step, by 5 × its face neighbors on the border + corners."""
    kinds = np.zeros((5, 5), np.uint8)
    kinds[2:4, :3] = 1  # straight
    kinds[0, 2] = kinds[1, 3] = 2  # diagonal
    kinds[1, 1] = kinds[1, 2] = 3  # half of each
    return kinds.reshape(-1)


_STEP_KINDS = _step_kinds()
STEP_LENGTHS = np.array([0, 1, math.sqrt(2), (1 + math.sqrt(2)) / 2])


@helper
def _mark_border(labels: np.ndarray, y: int, out: np.ndarray) -> None:
    """Write row `y` from `out[1]` on, with -1 for pixels that are not on their region's border."""
    height, width = labels.shape
    for x in range(0, width, _LANES):
        marked = splat(np.int32(-1), _LANES)
        if 0 <= y < height:
            at = y * width + x
            marked = own = load_clipped(labels, at, _LANES)
            if 0 < y < height - 1:
                across = (load_clipped(labels, at - 1, _LANES) == own) & (
                    load_clipped(labels, at + 1, _LANES) == own
                )
                down = (load_clipped(labels, at - width, _LANES) == own) & (
                    load_clipped(labels, at + width, _LANES) == own
                )
                marked = where(across & down, -1, own)
        store(out, x + 1, marked)
    if 0 <= y < height:
        out[1], out[width] = labels[y, 0], labels[y, width - 1]
    out[0] = out[width + 1] = -1


@kernel
def _count_steps(
    labels: np.ndarray,
    kinds: np.ndarray,
    rows: np.ndarray,
    codes: np.ndarray,
    counts: np.ndarray,
    left: int,
    right: int,
    start: int,
    stop: int,
) -> None:
    for y in range(start - 1, start + 1):
        _mark_border(labels, y, rows[(y + 3) % 3])
    for y in range(start, stop):
        above, middle, below = rows[(y + 2) % 3], rows[y % 3], rows[(y + 1) % 3]
        _mark_border(labels, y + 1, below)
        for x in range(left, right, _LANES):
            own, code = load(middle, x + 1, _LANES), splat(np.int32(0), _LANES)
            for side in (x, x + 2):
                code = where(load(middle, side, _LANES) == own, code + 5, code)
                code = where(load(above, side, _LANES) == own, code + 1, code)
                code = where(load(below, side, _LANES) == own, code + 1, code)
            code = where(load(above, x + 1, _LANES) == own, code + 5, code)
            store(codes, 0, where(load(below, x + 1, _LANES) == own, code + 5, code))
            found = bits((own >= 0) & first_lanes(right - x, _LANES))
            while found:
                lane, found = lowest_bit(found), found & (found - 1)
                counts[
                    unsigned(middle[unsigned(x + 1 + lane)]), kinds[unsigned(codes[unsigned(lane)])]
                ] += 1


def perimeter_steps(
    labels: np.ndarray, count: int, box: tuple[slice, ...] | None = None
) -> np.ndarray:
    """How many of each of `STEP_LENGTHS` make up the perimeters of 2-D regions, as scikit-image's.

    With a `box`, only its pixels count.
    """
    counts, rows = (
        np.zeros((count, 4), np.int32),
        np.empty((3, labels.shape[1] + _LANES + 2), np.int32),
    )
    scratch = rows, np.empty(_LANES, np.int32)
    down, across = box or (slice(0, len(labels)), slice(0, labels.shape[1]))

    def task(start: int, stop: int) -> None:
        part = across.start, across.stop, down.start + start, down.start + stop
        _count_steps(labels, _STEP_KINDS, *scratch, counts, *part)

    map_ranges(task, down.stop - down.start, labels.size)
    return counts
