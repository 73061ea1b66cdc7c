"""A local threshold of contrast, and the cues by which the objects above it are judged."""

from typing import NamedTuple

import numpy as np

from ....core.arrays import as_readonly_contiguous
from ...runtime.jit import helper, kernel, unsigned
from ...runtime.pool import map_ranges

STEPS = 1024  # of a cue, in a typical contrast. Sums of whole numbers are the same in any order.
_MOST = 30  # typical contrasts, which int16 holds


class Planes(NamedTuple):
    """Rasters of float32, which are NaN where they are masked."""

    contrast: np.ndarray
    clipped: np.ndarray  # in typical contrasts
    local: np.ndarray  # the local mean of that
    peaks: np.ndarray  # the greatest contrast close by
    roughness: np.ndarray


class Threshold(NamedTuple):
    """It is `floor + share * local` typical contrasts, and at least `edge_share` of the peak."""

    scale: float  # from contrast to typical contrasts
    floor: float
    share: float
    edge_share: float
    brightest: float  # where the contrast is clipped


@helper
def _or_zero(value: np.float32) -> np.float32:
    return value if value == value else np.float32(0)


@helper
def _as_cue(value: np.float32) -> np.int16:
    return np.int16(np.int32(np.float32(STEPS) * min(_or_zero(value), np.float32(_MOST))))


@kernel
def _measure(planes: Planes, threshold: Threshold, margins: np.ndarray, cues: np.ndarray) -> None:
    contrast, clipped, local, peaks, roughness = planes
    scale, floor, share, edge_share, brightest = threshold
    for at in range(unsigned(len(margins))):
        peak = scale * peaks[at]
        level = max(floor + share * local[at], edge_share * peak)
        margins[at] = _or_zero(scale * contrast[at] - level)
    for at in range(unsigned(len(margins))):
        rough = scale * roughness[at] * brightest / max(scale * peaks[at], brightest)
        first = unsigned(4) * at
        cues[first] = 0
        cues[first + unsigned(1)] = _as_cue(clipped[at])
        cues[first + unsigned(2)] = _as_cue(clipped[at] - local[at])
        cues[first + unsigned(3)] = _as_cue(rough * rough)


def measure_margins(
    planes: Planes, threshold: Threshold, workers: int
) -> tuple[np.ndarray, np.ndarray]:
    """How far each pixel is above the threshold, and its int16 cues. A masked pixel has zeros.

    After a spare channel, the cues are the clipped contrast, its excess over the local mean, and
    the square of the roughness, which is scaled down where the contrast is clipped.
    """
    shape = planes.contrast.shape
    flat = [as_readonly_contiguous(plane).reshape(-1) for plane in planes]
    threshold = Threshold._make(map(np.float32, threshold))
    margins = np.empty(len(flat[0]), np.float32)
    cues = np.empty(4 * len(margins), np.int16)

    def task(start: int, stop: int) -> None:
        own = Planes._make(plane[start:stop] for plane in flat)
        _measure(own, threshold, margins[start:stop], cues[4 * start : 4 * stop])

    map_ranges(task, len(margins), 2 * len(margins), workers)
    return margins.reshape(shape), cues.reshape(*shape, 4)
