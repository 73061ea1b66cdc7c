"""Catchment basins: each pixel takes the number of the sink that its flow leads to."""

from functools import partial
from typing import NamedTuple

import numpy as np

from ....core.arrays import as_readonly_contiguous
from ...image.spec import NO_MASK
from ...labels.cpu.regions import paint_regions
from ...runtime.atomics import atomic_min
from ...runtime.jit import kernel, signed, unsigned
from ...runtime.pool import map_ranges
from ..spec import FLAT, MARKED, NOT_FINITE, initial_flow, sink_numbers
from .components import label_objects
from .descent import descend, drain_plateaus
from .object_runs import as_objects

_LANES = 16
# A pixel that has no number yet holds `_POINTER - p`, where p is a pixel on its way down.
_POINTER = -2


class Pieces(NamedTuple):
    labels: np.ndarray  # in no set order
    firsts: np.ndarray  # each piece's first pixel
    marks: np.ndarray  # the number of each one's marker, or 0


@kernel
def _point(flow: np.ndarray, steps: np.ndarray, out: np.ndarray, start: int, stop: int) -> None:
    """Point each pixel that has no number at the next one down."""
    for pixel in range(start, stop):
        own = out[unsigned(pixel)]
        pointer = _POINTER - pixel - steps[flow[unsigned(pixel)]]
        out[unsigned(pixel)] = pointer if (flow[unsigned(pixel)] < FLAT) & (own < 0) else own


@kernel
def _jump(out: np.ndarray, start: int, stop: int) -> None:
    """Shorten the paths, up the range and then down it.

    Other threads do the same meanwhile. Whatever they have written lies on the same path.
    """
    for pixel in range(start, stop):
        own = signed(out[unsigned(pixel)])
        out[unsigned(pixel)] = out[unsigned(_POINTER - own if own < -1 else pixel)]
    for pixel in range(stop - 1, start - 1, -1):
        own = signed(out[unsigned(pixel)])
        out[unsigned(pixel)] = out[unsigned(_POINTER - own if own < -1 else pixel)]


@kernel
def _finish(out: np.ndarray, firsts: np.ndarray, start: int, stop: int) -> None:
    """Follow each path to its end, and find each basin's first pixel."""
    for pixel in range(start, stop):
        own = signed(out[unsigned(pixel)])
        label = signed(out[unsigned(_POINTER - own if own < -1 else pixel)])
        if label < -1:
            while label < -1:
                label = signed(out[unsigned(_POINTER - label)])
            at = pixel
            while at >= 0:  # so that no long path is followed twice
                following = _POINTER - signed(out[unsigned(at)])
                out[unsigned(at)] = label
                at = following
        out[unsigned(pixel)] = label
        if pixel < firsts[unsigned(label + 1)]:
            atomic_min(firsts, label + 1, pixel)


def find_flow(
    heights: np.ndarray,
    inside: np.ndarray | None,
    markers: np.ndarray | None,
    name: str,
    workers: int,
) -> tuple[np.ndarray, np.ndarray]:
    """The flow off the plateaus, and a spare array like it."""
    spare = initial_flow(np, heights.shape, inside, markers)
    flow = np.empty_like(spare)
    if not descend(heights, spare, flow, False, workers):
        raise ValueError(f"{name} {NOT_FINITE}")
    return flow, spare


def follow_flow(
    flow: np.ndarray, markers: np.ndarray | None, leaving: np.ndarray, workers: int
) -> Pieces:
    """The pixels that drain to each sink. Those `leaving` a tile are sinks too."""
    _, height, width = flow.shape
    sinks = as_readonly_contiguous(sink_numbers(np, flow, markers))
    out, count = label_objects(as_objects(sinks, NO_MASK, None), flow.shape, 1, 0, workers)
    flat = out.reshape(-1)
    flat[leaving] = np.arange(count, count + len(leaving))
    count += len(leaving)
    marks = np.zeros(count, np.int32)
    if markers is not None:
        marked = np.flatnonzero(flow == MARKED)
        marks[flat[marked]] = sinks.take(marked)

    steps = np.array([-1, 1, -width, width, -height * width, height * width, 0, 0, 0])
    firsts = np.full(count + 1, flat.size)
    map_ranges(partial(_point, flow.reshape(-1), steps, flat), flat.size, 0.3 * flat.size, workers)
    map_ranges(partial(_jump, flat), flat.size, 1.5 * flat.size, workers)
    map_ranges(partial(_finish, flat, firsts), flat.size, 1.5 * flat.size, workers)
    return Pieces(out, firsts[1:], marks)


def find_basins(
    heights: np.ndarray,
    inside: np.ndarray | None,
    markers: np.ndarray | None,
    name: str,
    workers: int,
) -> tuple[np.ndarray, np.ndarray]:
    """The basins of the minima and the markers in raster order, and each one's marker or 0.

    `heights` is read-only and (depth, height, width), and errors call it `name`.
    """
    slopes, flow = find_flow(heights, inside, markers, name, workers)
    descend(heights, slopes, flow, True, workers)
    del slopes
    drain_plateaus(flow)
    labels, firsts, marks = follow_flow(flow, markers, np.empty(0, int), workers)
    order = firsts.argsort()
    numbers = np.full(len(order) + 1, -1, np.int32)
    numbers[order + 1] = np.arange(len(order))
    return paint_regions(labels, numbers, labels, workers), marks[order]
