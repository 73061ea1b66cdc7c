"""A first alpha matte, from pairs of known colors near each unknown pixel.

A pixel is one of 16 foreground samples, one of 16 background samples, or a mixture of a pair. Its
alpha and its two colors are the posterior means over those 288 hypotheses.
"""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy.spatial import KDTree

from ..runtime.jit import aligned_zeros, helper, kernel
from ..runtime.pool import map_ranges
from ..simd.vectors import bits, load, maximum, minimum, splat, sqrt, store, total

N_SAMPLES = 16
_COLUMNS = 5  # of a sample: red, green, blue, row, column
_SIDE = _COLUMNS * N_SAMPLES
_PAIR = 6 * N_SAMPLES  # one foreground sample less each background one: RGB, |d|², 1/|d|², 1/|d|


class Model(NamedTuple):
    """How well samples explain a pixel."""

    sigma: float  # a color's distance from its explanation, in 8-bit levels
    reach: float  # pixels within which samples count alike
    mixing: float  # the weight of a mixture against a pure color
    lean: float  # how strongly a trimap's gray level favors a pure color


class Estimate(NamedTuple):
    """uint8 rasters. Beyond the unknown pixels, `alpha` is the trimap and the others are 0."""

    alpha: np.ndarray
    deviation: np.ndarray  # of alpha
    colors: np.ndarray  # (height, width, 6): the foreground's, then the background's


@kernel
def _survey(trimap: np.ndarray, spacing: int, found: np.ndarray, start: int, stop: int) -> None:
    """Fill rows of `found`, which is (3, rows, columns) of squares with the side `spacing`.

    Each gets its last foreground and background pixels that touch another level, and its last
    unknown pixel.
    """
    height, width = trimap.shape
    for y in range(start * spacing, min(stop * spacing, height)):
        above, line, below = trimap[max(y - 1, 0)], trimap[y], trimap[min(y + 1, height - 1)]
        for first in range(0, width, 32):
            at = y * width + first
            if 0 < y < height - 1 and 0 < first < width - 32 and _is_settled(trimap, at, width):
                continue
            for x in range(first, min(first + 32, width)):
                level = line[x]
                if 0 < level < 255:
                    found[2, y // spacing, x // spacing] = y * width + x
                elif not (
                    level == above[x] == below[x]
                    and level == line[max(x - 1, 0)] == line[min(x + 1, width - 1)]
                ):
                    found[0 if level else 1, y // spacing, x // spacing] = y * width + x


@helper
def _is_settled(trimap: np.ndarray, at: int, width: int) -> bool:
    """Whether 32 pixels and their neighbors are all foreground, or all background."""
    level = 255 if trimap.flat[at] else 0
    return not bits(
        (load(trimap, at - 1, 32) != level)
        | (load(trimap, at + 1, 32) != level)
        | (load(trimap, at - width, 32) != level)
        | (load(trimap, at + width, 32) != level)
    )


@helper
def _fit(squared: Any, scale: float) -> Any:
    """The likelihood of a squared distance in color: Student's, since samples can all be wrong."""
    inverse = 1 / (squared * scale + 1)
    return inverse * inverse * inverse


@helper
def _nearness(palette: np.ndarray, side: int, y: int, x: int, scale: float) -> Any:
    """Weights for one side's samples, which sum to 1."""
    down = load(palette, side + 3 * N_SAMPLES, N_SAMPLES) - y
    across = load(palette, side + 4 * N_SAMPLES, N_SAMPLES) - x
    weights = 1 / ((down * down + across * across) * scale + 1)
    weights = weights * weights
    return weights * (np.float32(1) / total(weights))


@helper
def _colors(palette: np.ndarray, at: int) -> tuple[Any, Any, Any]:
    return (
        load(palette, at, N_SAMPLES),
        load(palette, at + N_SAMPLES, N_SAMPLES),
        load(palette, at + 2 * N_SAMPLES, N_SAMPLES),
    )


@helper
def _pair_up(palette: np.ndarray, pairs: np.ndarray, sigma: float) -> None:
    red, green, blue = _colors(palette, _SIDE)
    for sample in range(N_SAMPLES):
        r = palette[sample] - red
        g = palette[N_SAMPLES + sample] - green
        b = palette[2 * N_SAMPLES + sample] - blue
        squared, at = r * r + g * g + b * b, sample * _PAIR
        store(pairs, at, r)
        store(pairs, at + N_SAMPLES, g)
        store(pairs, at + 2 * N_SAMPLES, b)
        store(pairs, at + 3 * N_SAMPLES, squared)
        store(pairs, at + 4 * N_SAMPLES, 1 / (squared + 1))
        store(pairs, at + 5 * N_SAMPLES, sigma / sqrt(squared + sigma * sigma))


@helper
def _explain(
    rgb: np.ndarray, y: int, x: int, model: Model, scratch: tuple[np.ndarray, ...], out: Estimate
) -> None:
    """Replace one pixel's gray level by its estimates."""
    palette, pairs, odds, shares = scratch
    scale, nearness_scale = 1 / model.sigma**2, 1 / model.reach**2
    near_fore = _nearness(palette, 0, y, x, nearness_scale)
    near_back = _nearness(palette, _SIDE, y, x, nearness_scale)
    fore, back = _colors(palette, 0), _colors(palette, _SIDE)
    r, g, b = rgb[y, x, 0] - fore[0], rgb[y, x, 1] - fore[1], rgb[y, x, 2] - fore[2]
    opaque = near_fore * _fit(r * r + g * g + b * b, scale) * odds[out.alpha[y, x]]
    r, g, b = rgb[y, x, 0] - back[0], rgb[y, x, 1] - back[1], rgb[y, x, 2] - back[2]
    from_back = r * r + g * g + b * b
    clear = near_back * _fit(from_back, scale) * (np.float32(1) / odds[out.alpha[y, x]])
    store(shares, 0, near_fore * model.mixing)
    mixed = first = second = red = green = blue = splat(np.float32(0), N_SAMPLES)
    for sample in range(N_SAMPLES):
        at = sample * _PAIR
        step = _colors(pairs, at)
        along = r * step[0] + g * step[1] + b * step[2]
        alpha = minimum(maximum(along * load(pairs, at + 4 * N_SAMPLES, N_SAMPLES), 0), 1)
        missed = from_back + alpha * (
            alpha * load(pairs, at + 3 * N_SAMPLES, N_SAMPLES) - 2 * along
        )
        weight = _fit(missed, scale) * load(pairs, at + 5 * N_SAMPLES, N_SAMPLES) * shares[sample]
        mixed = mixed + weight
        first, second = first + weight * alpha, second + weight * alpha * alpha
        red = red + weight * palette[sample]
        green = green + weight * palette[N_SAMPLES + sample]
        blue = blue + weight * palette[2 * N_SAMPLES + sample]
    mixed = mixed * near_back
    share = np.float32(1) / total(opaque + clear + mixed)
    mean = total(opaque + first * near_back) * share
    variance = total(opaque + second * near_back) * share - mean * mean
    out.alpha[y, x] = mean * 255 + 0.5
    out.deviation[y, x] = np.sqrt(max(variance, 0)) * 255 + 0.5
    # A pure pixel says nothing about the other side, whose samples then count by nearness alone.
    of_fore, of_back = opaque + near_fore * total(clear), clear + mixed + near_back * total(opaque)
    out.colors[y, x, 0] = total(of_fore * fore[0] + red * near_back) * share + 0.5
    out.colors[y, x, 1] = total(of_fore * fore[1] + green * near_back) * share + 0.5
    out.colors[y, x, 2] = total(of_fore * fore[2] + blue * near_back) * share + 0.5
    out.colors[y, x, 3] = total(of_back * back[0]) * share + 0.5
    out.colors[y, x, 4] = total(of_back * back[1]) * share + 0.5
    out.colors[y, x, 5] = total(of_back * back[2]) * share + 0.5


@kernel
def _estimate(
    rgb: np.ndarray,
    corners: np.ndarray,
    side: int,
    samples: np.ndarray,
    chosen: np.ndarray,
    model: Model,
    scratch: tuple[np.ndarray, ...],
    out: Estimate,
) -> None:
    """Fill the unknown pixels of some cells. Each has a row of `chosen` rows of `samples`."""
    palette = scratch[0]
    for cell in range(len(corners)):
        for slot in range(2 * N_SAMPLES):
            at = slot // N_SAMPLES * _SIDE + slot % N_SAMPLES
            for column in range(_COLUMNS):
                palette[at + column * N_SAMPLES] = samples[chosen[cell, slot], column]
        _pair_up(palette, scratch[1], model.sigma)
        top, left = corners[cell, 0], corners[cell, 1]
        for y in range(top, min(top + side, rgb.shape[0])):
            for x in range(left, min(left + side, rgb.shape[1])):
                if 0 < out.alpha[y, x] < 255:
                    _explain(rgb, y, x, model, scratch, out)


def sample_alpha(
    rgb: np.ndarray, trimap: np.ndarray, spacing: int, model: Model, workers: int
) -> Estimate | None:
    """Estimate the pixels of an 8-bit picture whose `trimap` is neither 0 nor 255.

    Samples are taken along the unknown region's rim, one in each square of `spacing` pixels. Cells
    of two squares by two share their samples. None if any of the three regions is empty.

    References
    ----------
    Wang and Cohen, "Optimized color sampling for robust matting", CVPR 2007.
    """
    height, width = trimap.shape
    side = 2 * spacing
    shape = 2 * -(-height // side), 2 * -(-width // side)
    found = np.full((3, *shape), -1, np.int32 if trimap.size < 2**31 else np.int64)
    map_ranges(partial(_survey, trimap, spacing, found), shape[0], trimap.size / 4, workers)
    fore, back, unknown = (plane[plane >= 0] for plane in found)
    if not (fore.size and back.size and unknown.size):
        return None
    cells = np.unique(unknown // width // side * shape[1] + unknown % width // side)
    corners = side * np.column_stack(np.divmod(cells, shape[1])).astype(np.intp)
    known = np.concatenate([fore, back])
    places = np.column_stack(np.divmod(known, width))
    samples = np.hstack([rgb.reshape(-1, 3)[known], places]).astype(np.float32)
    trees = [
        KDTree(part, balanced_tree=False, compact_nodes=False)
        for part in np.split(places, [len(fore)])
    ]
    odds = np.exp(model.lean * (np.arange(256, dtype=np.float32) - 128) / 128)
    out = Estimate(
        trimap.copy(), np.zeros(trimap.shape, np.uint8), np.zeros((height, width, 6), np.uint8)
    )

    def estimate(start: int, stop: int) -> None:
        middles = corners[start:stop] + (side - 1) / 2
        ranks = [np.arange(N_SAMPLES) % tree.n + 1 for tree in trees]  # too few are repeated
        near = [tree.query(middles, k)[1] for tree, k in zip(trees, ranks, strict=True)]
        chosen = np.hstack([near[0], near[1] + len(fore)])
        palette, pairs, shares = (
            aligned_zeros(size, np.float32) for size in (2 * _SIDE, N_SAMPLES * _PAIR, N_SAMPLES)
        )
        scratch = palette, pairs, odds, shares
        _estimate(rgb, corners[start:stop], side, samples, chosen, model, scratch, out)

    map_ranges(estimate, len(corners), len(corners) * (6000 + 80 * side * side), workers)
    return out
