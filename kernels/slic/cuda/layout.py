"""SLIC's grid on a GPU: its cells, and the pixels that stand for each."""

import math
from typing import NamedTuple

import numpy as np

from ....core.arrays import namespace
from ....core.typing import DeviceArray
from ...image.cuda.levels import is_inside
from ...runtime.launch import divide32, kernel, launch_indices, thread_indices
from ..spec import GOLDEN, Grid, sample_capacity


class Finder(NamedTuple):
    """`numbers[layers[z], rows[y], columns[x]]` is the cell of a pixel inside the mask."""

    layers: DeviceArray
    rows: DeviceArray
    columns: DeviceArray
    numbers: DeviceArray  # -1 where there is no cell


class Samples(NamedTuple):
    """A row for each cell, of which the first `min(size, capacity)` are in use."""

    places: DeviceArray  # (cells, capacity, 3): x, y and z
    pixels: DeviceArray  # (cells, capacity) flat indices


class Layout(NamedTuple):
    grid: Grid
    sizes: DeviceArray
    neighbors: DeviceArray
    finder: Finder
    samples: Samples


@kernel
def _place_samples(
    boxes: DeviceArray,
    sizes: DeviceArray,
    inside: DeviceArray,
    height: int,
    width: int,
    out: Samples,
) -> None:
    """One pixel from each of equal stretches of each cell, in raster order."""
    for cell in thread_indices(len(sizes)):
        box, size = boxes[cell], np.int64(sizes[cell])
        deep, high, wide = box[0, 1] - box[0, 0], box[1, 1] - box[1, 0], box[2, 1] - box[2, 0]
        count, at, passed = min(size, out.pixels.shape[1]), np.int64(0), np.int64(0)
        for sample in range(count):
            jitter = (sample + 0.5) * GOLDEN
            rank = min(np.int64((sample + jitter - math.floor(jitter)) * (size / count)), size - 1)
            if size == deep * high * wide:
                at = passed = rank
            while True:  # `passed` counts the pixels inside that lie before `at`
                line, column = divide32(at, wide)
                layer, row = divide32(line, high)
                z, y, x = box[0, 0] + layer, box[1, 0] + row, box[2, 0] + column
                pixel = (z * height + y) * width + x
                if is_inside(inside, 0, pixel):
                    if passed == rank:
                        break
                    passed += 1
                at += 1
            place, out.pixels[cell, sample] = out.places[cell, sample], pixel
            place[0], place[1], place[2] = x, y, z


def place_samples(
    grid: Grid, shape: tuple[int, ...], inside: DeviceArray, capacity: int
) -> Samples:
    """Up to `capacity` of each cell of a (depth, height, width) raster."""
    xp, rows = namespace(inside), (len(grid.sizes), capacity)
    out = Samples(xp.zeros((*rows, 3), np.int32), xp.zeros(rows, np.int32))
    tables = map(xp.asarray, (grid.boxes, grid.sizes))
    launch_indices(_place_samples, len(grid.sizes), *tables, inside, *shape[1:], out)
    return out


def lay_out(grid: Grid, shape: tuple[int, ...], inside: DeviceArray) -> Layout:
    """Put the grid of a (depth, height, width) raster on the GPU that holds `inside`."""
    xp = namespace(inside)
    starts, places = zip(
        *(np.unique(firsts, return_inverse=True) for firsts in grid.boxes[..., 0].T), strict=True
    )
    numbers = np.full(list(map(len, starts)), -1)
    numbers[places] = np.arange(len(grid.sizes))
    along = (
        (firsts.searchsorted(np.arange(size), "right") - 1).clip(0)
        for firsts, size in zip(starts, shape, strict=True)
    )
    finder = Finder(*(xp.asarray(table.astype(np.int32)) for table in (*along, numbers)))
    samples = place_samples(grid, shape, inside, sample_capacity(grid))
    return Layout(grid, xp.asarray(grid.sizes), xp.asarray(grid.neighbors), finder, samples)
