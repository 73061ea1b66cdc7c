"""What the learned weight adds to the contrast weight: cues from tokens, and hidden units."""

from typing import Any, NamedTuple

import numpy as np

from ...runtime.jit import helper, signed
from ...simd.vectors import load, maximum, splat, total
from ..spec import AREA, TOKEN_CUE, TOKEN_FLOOR

TOKEN_LANES = 8


class LearnedTerms(NamedTuple):
    """A region's row of sums ends with its area times its mean token in each of `layers`."""

    layers: int
    width: int  # of a token, which is a unit vector; a multiple of `TOKEN_LANES`
    units: np.ndarray  # float32, a row for each: the cues' weights, a bias, and its own weight


NO_LEARNED_TERMS = LearnedTerms(0, 0, np.empty((0, 2), np.float32))


@helper
def compare_tokens(
    sums: np.ndarray, one: int, other: int, terms: LearnedTerms, out: np.ndarray, at: int
) -> None:
    """Write two regions' `TokenCues` of each layer to the last rows of column `at` of `out`."""
    if sums[one, AREA] > sums[other, AREA]:
        one, other = other, one
    small_area, large_area = sums[one, AREA], sums[other, AREA]
    for layer in range(terms.layers):
        first = sums.shape[1] - (terms.layers - layer) * terms.width
        left, right = signed(one) * sums.shape[1] + first, signed(other) * sums.shape[1] + first
        lefts = rights = products = splat(0.0, TOKEN_LANES)
        for column in range(0, terms.width, TOKEN_LANES):
            a, b = load(sums, left + column, TOKEN_LANES), load(sums, right + column, TOKEN_LANES)
            lefts, rights, products = lefts + a * a, rights + b * b, products + a * b
        small = total(lefts) / small_area**2  # the squared length of the mean
        large = total(rights) / large_area**2
        product = total(products) / (small_area * large_area)
        cosine = product / np.sqrt(small * large + 1e-12)
        row = len(out) - (terms.layers - layer) * len(TOKEN_CUE)
        out[row + TOKEN_CUE.squared_distance, at] = small + large - 2 * product + TOKEN_FLOOR
        out[row + TOKEN_CUE.cosine_distance, at] = 1 - cosine + TOKEN_FLOOR
        out[row + TOKEN_CUE.smaller_variance, at] = 1 - small + TOKEN_FLOOR
        out[row + TOKEN_CUE.larger_variance, at] = 1 - large + TOKEN_FLOOR


@helper
def add_hidden_units(log_odds: Any, units: np.ndarray, values: np.ndarray, edge: int) -> Any:
    """Add the rectifiers' outputs for the 16 columns of `values` from `edge` on."""
    cues, columns = values.shape
    for unit in range(len(units)):
        activation = splat(units[unit, cues], 16)
        for cue in range(cues):
            activation = activation + load(values, cue * columns + edge, 16) * units[unit, cue]
        log_odds = log_odds + maximum(activation, np.float32(0)) * units[unit, cues + 1]
    return log_odds
