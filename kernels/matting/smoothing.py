"""Smooths a matte by the matting Laplacian, in overlapping tiles along the unknown region.

Each tile minimizes aᵀLa + Σ w (a - estimate)² by conjugate gradients. L is never formed: a product
fits alpha as an affine function of color in each 3×3 window, and sums what the fits leave over. The
estimate carries everything that is far away, so a tile needs only a narrow margin.
"""

from typing import Any, NamedTuple

import numpy as np

from ..runtime.jit import aligned_zeros, helper, kernel, unsigned
from ..runtime.pool import map_ranges
from ..simd.vectors import load, splat, store, total

SIDE, MARGIN = 32, 4
CORE = SIDE - 2 * MARGIN
_LANES, _AREA = 16, SIDE * SIDE
_DIAGONAL = 6  # of L, roughly: each of nine windows adds up to 8/9
_PLANE = _AREA + 3 * _LANES  # the zeros between planes stand for what is beyond a tile
# Where each plane of the scratch starts. Some names stand for several planes in a row.
(_RGB, _MEAN, _INVERSE, _FIT, _VALID, _WEIGHT, _SCALE, _ALPHA, _REST, _STEP, _PRODUCT, _END) = (
    3 * _LANES + _PLANE * plane for plane in (0, 3, 6, 12, 16, 17, 18, 19, 20, 21, 22, 23)
)


class Smoothing(NamedTuple):
    """The terms of the energy, and how long it is minimized."""

    epsilon: float  # added to the variance of a window's colors, in squared 8-bit levels
    weight: float  # of an estimate with no deviation
    tolerance: float  # the deviation, in 8-bit levels, that halves the weight
    steps: int


@helper
def _at(planes: np.ndarray, index: int) -> Any:
    return load(planes, index, _LANES)


@helper
def _three(planes: np.ndarray, index: int) -> tuple[Any, Any, Any]:
    return _at(planes, index), _at(planes, index + _PLANE), _at(planes, index + 2 * _PLANE)


@helper
def _window_sum(planes: np.ndarray, index: int) -> Any:
    summed = splat(np.float32(0), _LANES)
    for row in range(index - SIDE, index + 2 * SIDE, SIDE):
        summed = summed + (_at(planes, row - 1) + _at(planes, row) + _at(planes, row + 1))
    return summed


@helper
def _centered(planes: np.ndarray, pixel: int, mean: tuple[Any, ...]) -> tuple[Any, Any, Any]:
    red, green, blue = _three(planes, _RGB + pixel)
    return red - mean[0], green - mean[1], blue - mean[2]


@helper
def _factor_windows(planes: np.ndarray, epsilon: float) -> None:
    """Each window's mean color, and its scatter matrix as LDLᵀ, which float32 inverts safely."""
    for at in range(0, _AREA, _LANES):
        for channel in range(0, 3 * _PLANE, _PLANE):
            store(planes, _MEAN + channel + at, _window_sum(planes, _RGB + channel + at) * (1 / 9))
        mean = _three(planes, _MEAN + at)
        rr = gg = bb = splat(np.float32(9 * epsilon), _LANES)
        rg = rb = gb = splat(np.float32(0), _LANES)
        for row in range(at - SIDE, at + 2 * SIDE, SIDE):
            for pixel in range(row - 1, row + 2):
                r, g, b = _centered(planes, pixel, mean)
                rr, gg, bb = rr + r * r, gg + g * g, bb + b * b
                rg, rb, gb = rg + r * g, rb + r * b, gb + g * b
        green_on_red, blue_on_red = rg / rr, rb / rr
        gg, gb = gg - green_on_red * rg, gb - green_on_red * rb
        blue_on_green, valid = gb / gg, _at(planes, _VALID + at)
        store(planes, _INVERSE + at, green_on_red)
        store(planes, _INVERSE + _PLANE + at, blue_on_red)
        store(planes, _INVERSE + 2 * _PLANE + at, blue_on_green)
        store(planes, _INVERSE + 3 * _PLANE + at, valid / rr)
        store(planes, _INVERSE + 4 * _PLANE + at, valid / gg)
        store(
            planes, _INVERSE + 5 * _PLANE + at, valid / (bb - blue_on_red * rb - blue_on_green * gb)
        )


@helper
def _multiply(planes: np.ndarray, source: int) -> None:
    """Put L times the plane `source` in `_PRODUCT`."""
    for at in range(0, _AREA, _LANES):
        mean = _three(planes, _MEAN + at)
        summed = red = green = blue = splat(np.float32(0), _LANES)
        for row in range(at - SIDE, at + 2 * SIDE, SIDE):
            for pixel in range(row - 1, row + 2):
                value, (r, g, b) = _at(planes, source + pixel), _centered(planes, pixel, mean)
                summed = summed + value
                red, green, blue = red + r * value, green + g * value, blue + b * value
        lower, pivots = _three(planes, _INVERSE + at), _three(planes, _INVERSE + 3 * _PLANE + at)
        green = green - lower[0] * red
        blue = (blue - lower[1] * red - lower[2] * green) * pivots[2]
        green = green * pivots[1] - lower[2] * blue
        red = red * pivots[0] - lower[0] * green - lower[1] * blue
        offset = summed * _at(planes, _VALID + at) * (1 / 9)
        store(planes, _FIT + at, red)
        store(planes, _FIT + _PLANE + at, green)
        store(planes, _FIT + 2 * _PLANE + at, blue)
        store(
            planes,
            _FIT + 3 * _PLANE + at,
            offset - red * mean[0] - green * mean[1] - blue * mean[2],
        )
    for at in range(0, _AREA, _LANES):
        left = _at(planes, source + at) * _window_sum(planes, _VALID + at)
        left = left - _window_sum(planes, _FIT + 3 * _PLANE + at)
        for channel in range(0, 3 * _PLANE, _PLANE):
            left = left - _at(planes, _RGB + channel + at) * _window_sum(
                planes, _FIT + channel + at
            )
        store(planes, _PRODUCT + at, left)


@helper
def _minimize(planes: np.ndarray, steps: int) -> None:
    """Preconditioned conjugate gradients. `_SCALE` is 0 at known pixels, which holds them still."""
    before = np.float32(1)
    for step in range(steps + 1):
        _multiply(planes, _STEP if step else _ALPHA)
        summed = splat(np.float32(0), _LANES)
        for at in range(0, _AREA, _LANES):
            direction = _at(planes, _STEP + at)
            product = _at(planes, _PRODUCT + at) + _at(planes, _WEIGHT + at) * direction
            store(planes, _PRODUCT + at, product)
            summed = summed + product * direction
        length = before / max(total(summed), np.float32(1e-12)) if step else np.float32(1)
        summed = splat(np.float32(0), _LANES)
        for at in range(0, _AREA, _LANES):
            store(planes, _ALPHA + at, _at(planes, _ALPHA + at) + _at(planes, _STEP + at) * length)
            rest = _at(planes, _REST + at) - _at(planes, _PRODUCT + at) * length
            store(planes, _REST + at, rest)
            summed = summed + rest * rest * _at(planes, _SCALE + at)
        now = total(summed)
        if now < 1e-6:
            return
        for at in range(0, _AREA, _LANES):
            steepest = _at(planes, _REST + at) * _at(planes, _SCALE + at)
            store(planes, _STEP + at, steepest + _at(planes, _STEP + at) * (now / before))
        before = now


@helper
def _has_unknown(trimap: np.ndarray, top: int, left: int) -> bool:
    found = False
    for y in range(top, min(top + CORE, len(trimap))):
        for level in trimap[y, left : left + CORE]:
            found |= (level != 0) & (level != 255)
    return found


@kernel
def _smooth(
    rgb: np.ndarray,
    trimap: np.ndarray,
    estimate: tuple[np.ndarray, np.ndarray],
    terms: Smoothing,
    planes: np.ndarray,
    out: np.ndarray,
    start: int,
    stop: int,
) -> None:
    """Fill the unknown pixels in a range of tiles. The picture's rim repeats beyond it."""
    height, width = trimap.shape
    alpha, deviation = estimate
    columns = -(-width // CORE)
    for tile in range(start, stop):
        top, left = tile // columns * CORE, tile % columns * CORE
        if not _has_unknown(trimap, top, left):
            continue
        for row in range(SIDE):
            y = unsigned(min(max(top - MARGIN + row, 0), height - 1))
            for column in range(SIDE):
                x = unsigned(min(max(left - MARGIN + column, 0), width - 1))
                at = row * SIDE + column
                for channel in range(3):
                    planes[unsigned(_RGB + channel * _PLANE + at)] = rgb[y, x, channel]
                planes[unsigned(_ALPHA + at)] = alpha[y, x] * (1 / 255)
                planes[unsigned(_WEIGHT + at)] = deviation[y, x]
                planes[unsigned(_SCALE + at)] = (trimap[y, x] != 0) & (trimap[y, x] != 255)
        for at in range(0, _AREA, _LANES):
            spread = _at(planes, _WEIGHT + at) * (1 / terms.tolerance)
            weight = terms.weight / (spread * spread + 1)
            store(planes, _WEIGHT + at, weight)
            store(planes, _SCALE + at, _at(planes, _SCALE + at) / (weight + _DIAGONAL))
            store(planes, _REST + at, splat(np.float32(0), _LANES))
            store(planes, _STEP + at, splat(np.float32(0), _LANES))
        _factor_windows(planes, terms.epsilon)
        _minimize(planes, terms.steps)
        for y in range(top, min(top + CORE, height)):
            for x in range(left, min(left + CORE, width)):
                solved = planes[_ALPHA + (y - top + MARGIN) * SIDE + x - left + MARGIN]
                out[y, x] = min(max(solved, 0), 1) * 255 + 0.5


def smooth_alpha(
    rgb: np.ndarray,
    trimap: np.ndarray,
    alpha: np.ndarray,
    deviation: np.ndarray,
    terms: Smoothing,
    workers: int,
) -> np.ndarray:
    """The uint8 matte near `alpha` that is locally affine in color, and keeps the known pixels.

    References
    ----------
    Levin, Lischinski and Weiss, "A closed-form solution to natural image matting", PAMI 2008.
    He, Sun and Tang, "Fast matting using large kernel matting Laplacian matrices", CVPR 2010.
    """
    out = alpha.copy()

    def smooth(start: int, stop: int) -> None:
        planes = aligned_zeros(_END, np.float32)
        planes[_VALID : _VALID + _AREA].reshape(SIDE, SIDE)[1:-1, 1:-1] = 1
        _smooth(rgb, trimap, (alpha, deviation), terms, planes, out, start, stop)

    count = -(-trimap.shape[0] // CORE) * -(-trimap.shape[1] // CORE)
    map_ranges(smooth, count, count * 500 * terms.steps, workers)
    return out
