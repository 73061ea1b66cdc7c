"""Measures the downsampled luminance: how rough each region is, and how strong each boundary."""

from collections.abc import Callable

import numpy as np

from ...labels.cpu.runs import WORD, differences
from ...runtime.jit import helper, kernel, signed, unsigned
from ...runtime.pool import is_one_call, map_ranges
from ...simd.vectors import (
    bits,
    convert,
    load_clipped,
    lowest_bit,
    maximum,
    minimum,
    reinterpret,
    splat,
    store,
)
from ..spec import BINS_PER_OCTAVE, ONE_AS_BITS, TEXTURE_BINS
from .luminance import Luminance, blurred

_LANES = 32
_MAX_SCANNED_EDGES = 32  # a longer list, as a background has, is bisected first


@kernel
def _count_roughness(
    values: np.ndarray,
    labels: np.ndarray,
    steps: np.ndarray,
    owned: tuple[int, int],
    counts: np.ndarray,
    bins: np.ndarray,
    start: int,
    stop: int,
) -> None:
    for at in range(start, stop, _LANES):
        own, roughness = load_clipped(values, at, _LANES), splat(np.float32(0), _LANES)
        for step in steps:
            change = load_clipped(values, at + step, _LANES) - own
            roughness = roughness + maximum(maximum(change, 0 - change), 0)  # NaN counts as 0
        # A float's bits, read as an integer, are a piecewise linear logarithm.
        octaves = convert(
            reinterpret(roughness * (4 / len(steps)) + 1, np.int32) - ONE_AS_BITS, np.float32
        )
        store(
            bins,
            0,
            convert(minimum(octaves * (BINS_PER_OCTAVE / 2**23), TEXTURE_BINS - 1), np.int32),
        )
        for lane in range(min(_LANES, stop - at)):
            label = labels[unsigned(at + lane)]
            if unsigned(label - owned[0]) < unsigned(owned[1] - owned[0]):
                counts[unsigned(label), unsigned(bins[lane])] += 1


@kernel
def _find_edge_starts(edges: np.ndarray, starts: np.ndarray) -> None:
    for region in range(len(starts)):
        starts[region] = len(edges)
    for edge in range(len(edges) - 1, -1, -1):
        starts[unsigned(edges[unsigned(edge), 0])] = edge
    for region in range(len(starts) - 2, -1, -1):
        starts[unsigned(region)] = min(starts[unsigned(region)], starts[unsigned(region + 1)])


@helper
def _find_edge(edges: np.ndarray, edge: int, end: int, other: int) -> int:
    """The edge to `other` among one region's sorted edges. With none, it is `end` or more."""
    stop = end
    while stop - edge > _MAX_SCANNED_EDGES:
        middle = (edge + stop) >> 1
        if edges[unsigned(middle), 1] <= other:
            edge = middle
        else:
            stop = middle
    while edge < stop:
        # The upper ends of eight edges are the odd lanes.
        matches = bits(load_clipped(edges, 2 * edge, 16) == other) & 0xAAAA
        if matches:
            return edge + (lowest_bit(matches) >> 1)
        edge += 8
    return end


@kernel
def _add_steps(
    values: np.ndarray,
    smooth: np.ndarray,
    labels: np.ndarray,
    step: int,
    owned: tuple[int, int],
    edge_starts: np.ndarray,
    edges: np.ndarray,
    sums: np.ndarray,
    start: int,
    stop: int,
) -> None:
    for word in range(start, stop, WORD):
        found = differences(labels, word, word + step, stop - word)
        while found:
            near = word + lowest_bit(found)
            found &= found - 1
            far = near + step
            one, other = labels[unsigned(near)], labels[unsigned(far)]
            one, other = min(one, other), max(one, other)
            if unsigned(one - owned[0]) >= unsigned(owned[1] - owned[0]):
                continue
            end = signed(edge_starts[unsigned(one + 1)])
            edge = _find_edge(edges, signed(edge_starts[unsigned(one)]), end, other)
            if edge >= end:
                continue  # a third region lies between the two blocks' middles
            before, after = smooth[unsigned(near - step)], smooth[unsigned(far + step)]
            before = before if before == before else smooth[unsigned(near)]
            after = after if after == after else smooth[unsigned(far)]
            sums[unsigned(edge), 0] += 1
            sums[unsigned(edge), 1] += abs(values[unsigned(far)] - values[unsigned(near)])
            sums[unsigned(edge), 2] += abs(after - before)


def _pixels_of(labels: np.ndarray, workers: int) -> Callable[[int, int], tuple[int, int]]:
    """A function from a range of regions to a flat range that holds all of their pixels."""
    rows = labels.reshape(-1, labels.shape[2])

    def extremes(start: int, stop: int) -> np.ndarray:
        # As unsigned numbers, the -1 of the padding is never the least.
        return np.stack(
            [rows[start:stop].view(np.uint32).min(axis=1), rows[start:stop].max(axis=1)]
        )

    least, greatest = np.hstack(map_ranges(extremes, len(rows), labels.size / 4, workers))

    def find(start: int, stop: int) -> tuple[int, int]:
        held = np.flatnonzero((least < stop) & (greatest >= start)) * labels.shape[2]
        return (int(held[0]), int(held[-1]) + labels.shape[2]) if len(held) else (0, 0)

    return find


def measure_luminance(
    luminance: Luminance, labels: np.ndarray, regions: int, edges: np.ndarray, workers: int
) -> tuple[np.ndarray, np.ndarray]:
    """Each region's histogram of roughness, and three sums for each edge.

    Roughness is the change from a pixel to its next neighbours. The sums are of the pairs of pixels
    across the edge, of the sharp steps between the two, and of the wide steps between their blurred
    outer neighbours. A thread owns a range of regions, and the edges to their later neighbours.
    """
    values, flat, steps = luminance.values.reshape(-1), labels.reshape(-1), luminance.steps
    diagonals = [steps[-2] - steps[-1], steps[-2] + steps[-1]] if len(steps) > 1 else []
    around, smooth = np.array(steps + diagonals or [0]), blurred(luminance, workers)
    counts, sums = np.zeros((regions, TEXTURE_BINS), np.int32), np.zeros((len(edges), 3))
    edge_starts, work = np.empty(regions + 1, np.intp), 6 * len(flat)
    _find_edge_starts(edges, edge_starts)
    pixels_of = None if is_one_call(work, workers) else _pixels_of(labels, workers)

    def task(*owned: int) -> None:
        start, stop = pixels_of(*owned) if pixels_of else (0, len(flat))
        _count_roughness(
            values, flat, around, owned, counts, np.empty(_LANES, np.int32), start, stop
        )
        for step in steps:
            pairs = max(start - step, 0), min(stop, len(flat) - step)
            _add_steps(values, smooth, flat, step, owned, edge_starts, edges, sums, *pairs)

    map_ranges(task, regions, work, workers)
    return counts, sums
