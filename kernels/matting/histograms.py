"""Local color histograms of an object and its background, and what they say about each pixel."""

from functools import partial

import numpy as np

from ..runtime.jit import helper, kernel, signed, unsigned
from ..runtime.pool import map_ranges

LEVELS = 12  # of brightness, and of each of two color differences
N_BINS = LEVELS**3
_FLOOR = 0.02  # keeps a score of 0 or 1 open to evidence
_TAPS = (1 / 16, 4 / 16, 6 / 16, 4 / 16, 1 / 16)


@helper
def _bin(red: int, green: int, blue: int) -> int:
    luma = (77 * signed(red) + 151 * signed(green) + 28 * signed(blue)) >> 8
    first = min(max(128 + 2 * (signed(red) - luma), 0), 255)
    second = min(max(128 + 2 * (signed(blue) - luma), 0), 255)
    return ((luma * LEVELS >> 8) * LEVELS + (first * LEVELS >> 8)) * LEVELS + (second * LEVELS >> 8)


@kernel
def _fill_bins(rgb: np.ndarray, out: np.ndarray) -> None:
    for y in range(rgb.shape[0]):
        for x in range(rgb.shape[1]):
            out[y, x] = _bin(rgb[y, x, 0], rgb[y, x, 1], rgb[y, x, 2])


def color_bins(rgb: np.ndarray) -> np.ndarray:
    """Each pixel's bin, below `N_BINS`, in a small 8-bit picture."""
    out = np.empty(rgb.shape[:2], np.intp)
    _fill_bins(rgb, out)
    return out


@helper
def _between(position: float, count: int) -> tuple[int, int, float]:
    """The two cells whose middles are around a position in cells, and the second one's share."""
    position = min(max(position - 0.5, 0), count - 1)
    return unsigned(position), unsigned(min(position + 1, count - 1)), position - int(position)


@kernel
def _weigh(
    rgb: np.ndarray,
    band: tuple[np.ndarray, int],
    model: tuple[np.ndarray, np.ndarray, int],
    scores: np.ndarray,
    start: int,
    stop: int,
) -> None:
    (in_band, stride), (favors, slots, cell) = band, model
    for y in range(start, stop):
        top, bottom, down = _between((y + 0.5) / cell, favors.shape[0])
        for block in range(in_band.shape[1]):
            if not in_band[y // stride, block]:
                continue
            for x in range(block * stride, min((block + 1) * stride, rgb.shape[1])):
                left, right, across = _between((x + 0.5) / cell, favors.shape[1])
                slot = slots[_bin(rgb[y, x, 0], rgb[y, x, 1], rgb[y, x, 2])]
                above = favors[top, left, slot] * (1 - across) + favors[top, right, slot] * across
                below = (
                    favors[bottom, left, slot] * (1 - across) + favors[bottom, right, slot] * across
                )
                favor = above * (1 - down) + below * down
                pro, con = (
                    (scores[y, x] + _FLOOR) * favor,
                    (1 + _FLOOR - scores[y, x]) * (1 - favor),
                )
                scores[y, x] = pro / (pro + con)


@kernel
def _blur(
    scores: np.ndarray,
    band: tuple[np.ndarray, int],
    line: np.ndarray,
    out: np.ndarray,
    start: int,
    stop: int,
) -> None:
    (in_band, stride), (height, width) = band, scores.shape
    middle = line[2:-2]
    for y in range(start, stop):
        middle[:] = 0
        for tap in range(5):
            row, weight = scores[min(max(y + tap - 2, 0), height - 1)], np.float32(_TAPS[tap])
            for x in range(width):
                middle[x] += weight * row[x]
        line[0] = line[1] = middle[0]
        line[-1] = line[-2] = middle[-1]
        for block in range(in_band.shape[1]):
            if in_band[y // stride, block]:
                for x in range(block * stride, min((block + 1) * stride, width)):
                    summed = 0.0
                    for tap in range(5):
                        summed += _TAPS[tap] * line[unsigned(x + tap)]
                    out[y, x] = min(summed, 1)


def weigh_by_color(
    rgb: np.ndarray,
    scores: np.ndarray,
    band: tuple[np.ndarray, int],
    model: tuple[np.ndarray, np.ndarray, int],
    workers: int,
) -> np.ndarray:
    """The float32 `scores`, updated by Bayes' rule within a band, and slightly blurred there.

    `band` is a mask of square blocks that covers the picture, and their side. `model` is a table
    (rows, columns, slots) of the object's probability given a color, strictly between 0 and 1; the
    slot of each bin; and the side of the table's cells, between which it is interpolated.
    """
    weighed, out = scores.copy(), scores.copy()
    work = scores.size * (1 + 10 * band[0].mean())
    map_ranges(partial(_weigh, rgb, band, model, weighed), len(out), work, workers)

    def blur(start: int, stop: int) -> None:
        _blur(weighed, band, np.empty(out.shape[1] + 4, np.float32), out, start, stop)

    map_ranges(blur, len(out), work / 2, workers)
    return out
