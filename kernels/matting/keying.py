"""Compares a picture with a smooth backdrop: each pixel's distance, and how that varies."""

from functools import partial

import numpy as np

from ..runtime.jit import helper, kernel
from ..runtime.pool import map_ranges


@kernel
def _compare(
    rgb: np.ndarray,
    by_row: np.ndarray,
    by_column: np.ndarray,
    tolerances: tuple[float, float],
    line: np.ndarray,
    out: tuple[np.ndarray, np.ndarray],
    start: int,
    stop: int,
) -> None:
    distances, is_dimmed = out
    noise, tint = np.float32(tolerances[0]), np.float32(tolerances[1])
    for y in range(start, stop):
        for channel in range(3):
            levels = line[channel]
            levels[:] = 0
            for term in range(len(by_column)):
                factor, values = by_row[y, channel, term], by_column[term]
                for x in range(len(levels)):
                    levels[x] += factor * values[x]
        for x in range(rgb.shape[1]):
            squared = along = length = np.float32(0)
            for channel in range(3):
                back = min(max(line[channel, x], np.float32(0)), np.float32(255))
                step = np.float32(rgb[y, x, channel]) - back
                squared, along, length = (
                    squared + step * step,
                    along + step * back,
                    length + back * back,
                )
            distance = np.sqrt(squared)
            distances[y, x] = min(distance + np.float32(0.5), np.float32(255))
            allowed = noise + tint * distance
            is_dimmed[y, x] = (along < 0) & ((squared - allowed * allowed) * length < along * along)


def compare_with_backdrop(
    rgb: np.ndarray,
    by_row: np.ndarray,
    by_column: np.ndarray,
    tolerances: tuple[float, float],
    workers: int,
) -> tuple[np.ndarray, np.ndarray]:
    """Each pixel's uint8 distance from the backdrop, and whether it is the backdrop in less light.

    The backdrop is the float32 product of `by_row`, which is (height, 3, terms), and `by_column`,
    which is (terms, width). A dimmed color may stray from the backdrop's hue by the first of the
    `tolerances`, plus the second times its distance.
    """
    out = np.empty(rgb.shape[:2], np.uint8), np.empty(rgb.shape[:2], bool)

    def compare(start: int, stop: int) -> None:
        line = np.empty((3, rgb.shape[1]), np.float32)
        _compare(rgb, by_row, by_column, tolerances, line, out, start, stop)

    map_ranges(compare, len(rgb), 2 * rgb.size, workers)
    return out


@helper
def _window_sum(values: np.ndarray, y: int, x: int) -> int:
    height, width = values.shape
    summed = 0
    for row in range(y - 1, y + 2):
        for column in range(x - 1, x + 2):
            summed += values[min(max(row, 0), height - 1), min(max(column, 0), width - 1)]
    return summed


@kernel
def _keep_smooth(
    values: np.ndarray, step: int, limit: float, flags: np.ndarray, start: int, stop: int
) -> None:
    for y in range(start, stop):
        for x in range(values.shape[1]):
            if flags[y, x]:
                twice = 2 * _window_sum(values, y, x)
                down = _window_sum(values, y - step, x) + _window_sum(values, y + step, x)
                across = _window_sum(values, y, x - step) + _window_sum(values, y, x + step)
                flags[y, x] = max(abs(down - twice), abs(across - twice)) <= 9 * limit


def where_smooth(
    values: np.ndarray, among: np.ndarray, step: int, limit: float, workers: int
) -> np.ndarray:
    """The pixels `among` some where 3×3 means, `step` apart, bend by at most `limit`."""
    flags = among.copy()
    work = flags.size + 50 * int(np.count_nonzero(flags))
    map_ranges(partial(_keep_smooth, values, step, float(limit), flags), len(flags), work, workers)
    return flags


@helper
def _window_peak(values: np.ndarray, y: int, x: int) -> int:
    height, width = values.shape
    peak = 0
    for row in range(max(y - 1, 0), min(y + 2, height)):
        for column in range(max(x - 1, 0), min(x + 2, width)):
            peak = max(peak, values[row, column])
    return peak


@kernel
def _keep_dips(values: np.ndarray, share: float, flags: np.ndarray, start: int, stop: int) -> None:
    height, width = values.shape
    for y in range(start, stop):
        for x in range(width):
            if flags[y, x]:
                is_dip = True
                for row in range(max(y - 1, 0), min(y + 2, height)):
                    for column in range(max(x - 1, 0), min(x + 2, width)):
                        is_dip = is_dip and values[y, x] < share * _window_peak(values, row, column)
                flags[y, x] = is_dip


def where_dipping(values: np.ndarray, among: np.ndarray, share: float, workers: int) -> np.ndarray:
    """The pixels `among` some that are below a `share` of the values' 3×3 closing."""
    flags = among.copy()
    work = flags.size + 20 * int(np.count_nonzero(flags))
    map_ranges(partial(_keep_dips, values, float(share), flags), len(flags), work, workers)
    return flags
