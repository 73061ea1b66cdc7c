"""Adds what a batch's rays showed to the tiles' errors, and to the sums that the host reads."""

from typing import Any

import numpy as np

from ...runtime.jit import helper, kernel, signed
from ...simd.lanes import part, repeated
from ...simd.vectors import load, prefetch, store, where
from ..spec import ERROR_RATE, EXPOSURE_SUMS, SATURATED, VIEW, Tallies
from .backward import ERROR, OUTCOME_COLUMNS, WANTED
from .basis import basis_corner
from .draw import TILE_NUMBER, VIEW_NUMBER

_AHEAD = 16  # rays between asking for a tile and using it


@helper
def _add(sums: np.ndarray, at: int, vector: Any) -> None:
    store(sums, at, load(sums, at, 4) + vector)


@kernel
def tally_rays(
    drawn: np.ndarray,
    rays: np.ndarray,
    outcomes: np.ndarray,
    basis_gradients: np.ndarray,
    errors: np.ndarray,
    tallies: Tallies,
) -> None:
    """Go through a batch's rays in order. The first few have `basis_gradients`."""
    for at in range(len(drawn)):
        prefetch(errors, max(drawn[min(at + _AHEAD, len(drawn) - 1), TILE_NUMBER], 0))
        tile = drawn[at, TILE_NUMBER]
        if tile < 0:
            continue
        errors[tile] += np.float32(ERROR_RATE) * (outcomes[at, ERROR] - errors[tile])
        color = load(outcomes, OUTCOME_COLUMNS * at, 4)
        wanted = load(outcomes, OUTCOME_COLUMNS * at + WANTED, 4)
        opacity = repeated(part(color, 3, 4), 4)
        weight = where(wanted < SATURATED, repeated(part(wanted, 3, 4), 4), 0)
        sums, first = tallies.exposures, 4 * EXPOSURE_SUMS * signed(drawn[at, VIEW_NUMBER])
        _add(sums, first, weight * color * color)
        _add(sums, first + 4, weight * color * opacity)
        _add(sums, first + 8, weight * opacity * opacity)
        _add(sums, first + 12, weight * color * wanted)
        _add(sums, first + 16, weight * opacity * wanted)
    for at in range(len(basis_gradients)):
        for corner in range(8):
            first, share = basis_corner(
                rays[at, VIEW], rays[at, VIEW + 1], rays[at, VIEW + 2], corner
            )
            for lane in range(0, 48, 16):
                gradient = load(basis_gradients, 48 * at + lane, 16) * share
                store(tallies.basis, first + lane, load(tallies.basis, first + lane, 16) + gradient)
