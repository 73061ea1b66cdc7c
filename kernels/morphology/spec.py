"""The flow of the watershed: a byte for each pixel, which says where it drains.

Values below `FLAT` are the directions -x, +x, -y, +y, -z and +z, and ties go to the first. With
the two of an axis side by side, a plateau between two diagonal outlets is shared equally.
"""

from typing import Any

import numpy as np

DIRECTIONS = 6
FLAT = 6  # it has no direction yet. Those that are left at the end are the regional minima
MARKED = 7  # it is a marker's
OUTSIDE = 8

NOT_FINITE = "holds NaN or infinity; replace those values, or hide them with mask="


def initial_flow(xp: Any, shape: tuple[int, ...], inside: Any, markers: Any) -> Any:
    """The flow before any pixel has a direction. `inside` and `markers` may be None."""
    flow = xp.full(shape, FLAT, np.uint8)
    if markers is not None:
        flow += (markers > 0).astype(np.uint8) * np.uint8(MARKED - FLAT)
    if inside is not None:
        xp.maximum(flow, (inside == 0).astype(np.uint8) * np.uint8(OUTSIDE), out=flow)
    return flow


def sink_numbers(xp: Any, flow: Any, markers: Any) -> Any:
    """0 in a regional minimum, a marker's number in that marker, and -1 elsewhere."""
    minima = (flow == FLAT).astype(np.int8) - np.int8(1)
    return minima if markers is None else xp.where(flow == MARKED, markers, minima)
