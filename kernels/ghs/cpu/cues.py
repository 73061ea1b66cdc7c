"""The measurements that the contrast weight takes of each edge, in every round.

`spec` lays out the rows of sums. They are multiplied by the area or length, so merging adds them.
"""

from typing import NamedTuple

import numpy as np

from ...runtime.jit import aligned_zeros, helper, kernel, signed, unsigned
from ...simd.elementary import exp, log
from ...simd.vectors import convert, load, prefetch, splat, sqrt, store, total
from ..spec import (
    AREA,
    COLOR_BINS,
    COLOR_COLUMNS,
    COLOR_REACH,
    CUE,
    EDGE,
    MEAN_COLOR_FLOOR,
    TEXTURE_BINS,
)
from .contraction import ContractedGraph
from .learned import NO_LEARNED_TERMS, LearnedTerms, add_hidden_units, compare_tokens

_LANES = 16
_ROOT_COLUMNS = 64  # a whole number of cache lines
_EDGES_AT_ONCE = 200  # their cues stay in the first-level cache
_MAX_CACHED_REGIONS = 2000


@helper
def _spread_color(shares: np.ndarray, area: float, sums: np.ndarray) -> None:
    """Share an area among the eight bins around a color, by nearness. The color is used up."""
    first = 0
    for column in range(COLOR_COLUMNS):
        sums[column] = 0
    for axis in range(3):
        top = COLOR_BINS[axis] - 1
        place = min(max((shares[axis] / COLOR_REACH[axis] + 1) * (top / 2), 0.0), top * (1 - 1e-9))
        first, shares[axis] = first * (top + 1) + int(place), place - int(place)
    for corner in range(8):
        i, j, k = corner >> 2, (corner >> 1) & 1, corner & 1
        share = abs(1 - i - shares[0]) * abs(1 - j - shares[1]) * abs(1 - k - shares[2])
        sums[unsigned(first + (i * COLOR_BINS[1] + j) * COLOR_BINS[2] + k)] = share * area


@kernel
def first_region_sums(
    regions: tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray],
    prior: float,
    roughness: np.ndarray,
    region_sums: np.ndarray,
    start: int,
    stop: int,
) -> None:
    """Fill in the superpixels' sums, and their mean roughness."""
    principal, colors, areas, textures = regions
    for region in range(unsigned(start), unsigned(stop)):
        sums, area, pixels = region_sums[region], areas[region], 0.0
        _spread_color(principal[region], area, sums)
        for octave in range(TEXTURE_BINS):
            pixels += textures[region, octave] + prior / TEXTURE_BINS
        roughness[region], sums[AREA] = 0, area
        for octave in range(TEXTURE_BINS):
            share = (textures[region, octave] + prior / TEXTURE_BINS) / pixels
            sums[COLOR_COLUMNS + octave] = share * area
            roughness[region] += share * (octave + 1)
        for channel in range(colors.shape[1]):
            sums[AREA + 1 + channel] = colors[region, channel] * area


@kernel
def first_edge_sums(
    edges: np.ndarray,
    lengths: np.ndarray,
    steps: np.ndarray,
    regions: tuple[np.ndarray, np.ndarray],
    floors: tuple[float, float, float],
    edge_sums: np.ndarray,
    gaps: np.ndarray,
    start: int,
    stop: int,
) -> None:
    """Fill in the edges' sums, and their superpixel steps. `steps` is from `measure_luminance`."""
    (colors, roughness), (prior, faint_step, faint_gap) = regions, floors
    for edge in range(unsigned(start), unsigned(stop)):
        one, other, squares = unsigned(edges[edge, 0]), unsigned(edges[edge, 1]), 0.0
        for channel in range(colors.shape[1]):
            squares += (colors[one, channel] - colors[other, channel]) ** 2
        sums, length, gap = edge_sums[edge], lengths[edge], np.sqrt(squares)
        for kind in (EDGE.sharp_step, EDGE.wide_step):  # `steps` has pixel pairs for a length
            step = (steps[edge, kind] + prior * gap) / (steps[edge, EDGE.length] + prior)
            sums[kind] = length * (step + faint_step)
        sums[EDGE.length], sums[EDGE.superpixel_step] = length, length * (gap + faint_gap)
        sums[EDGE.roughness] = length * max(roughness[one], roughness[other])
        gaps[edge] = gap + faint_gap


@helper
def take_roots(sums: np.ndarray, region: int, roots: np.ndarray) -> None:
    share, source, target = 1 / sums[region, AREA], region * sums.shape[1], region * _ROOT_COLUMNS
    for column in range(0, COLOR_COLUMNS, _LANES):
        counts = convert(load(sums, source + column, _LANES), np.float32)
        store(roots, target + column, sqrt(counts * share))
    counts = convert(load(sums, source + COLOR_COLUMNS, TEXTURE_BINS), np.float32)
    store(roots, target + COLOR_COLUMNS, sqrt(counts * share))


class Cues(NamedTuple):
    """What the weight needs besides the graph."""

    coefficients: np.ndarray
    offset: float
    learned: LearnedTerms
    roots: np.ndarray  # of each region's histograms
    perimeters: np.ndarray
    values: np.ndarray  # scratch: a row for each cue, and a column for each edge weighed at once
    weights: np.ndarray

    def with_own_scratch(self, edges: int = _EDGES_AT_ONCE) -> "Cues":
        columns = (edges // _LANES + 1) * _LANES
        values = aligned_zeros(len(self.coefficients) * columns, np.float32).reshape(-1, columns)
        return Cues(*self[:5], values, np.empty(columns))


@helper
def measure_grown(graph: ContractedGraph, grew: np.ndarray, chosen: np.ndarray, cues: Cues) -> None:
    """Renew the roots and perimeters of the regions that `grew`. `chosen` is all their edges."""
    edges, firsts, perimeters = graph.edges, graph.firsts, cues.perimeters
    for region in range(graph.sizes[0]):
        if grew[region]:
            take_roots(graph.region_sums, firsts[region], cues.roots)
            perimeters[unsigned(firsts[region])] = 0
    for edge in chosen:
        length = graph.edge_sums[unsigned(graph.rows[unsigned(edge)]), EDGE.length]
        for side in range(2):
            end = unsigned(edges[unsigned(edge), side])
            perimeters[unsigned(firsts[end])] += length * grew[end]


@helper
def _measure(graph: ContractedGraph, chosen: np.ndarray, cues: Cues) -> None:
    sums, edges, firsts = graph.region_sums, graph.edges, graph.firsts
    roots, perimeters, out = cues.roots, cues.perimeters, cues.values
    colors_end = sums.shape[1] - cues.learned.layers * cues.learned.width
    for at in range(len(chosen)):
        ends, row = edges[unsigned(chosen[at])], unsigned(graph.rows[unsigned(chosen[at])])
        one, other = unsigned(firsts[unsigned(ends[0])]), unsigned(firsts[unsigned(ends[1])])
        left, right = signed(one) * _ROOT_COLUMNS, signed(other) * _ROOT_COLUMNS
        squares = splat(np.float32(0), _LANES)
        for column in range(0, COLOR_COLUMNS, _LANES):
            gaps = load(roots, left + column, _LANES) - load(roots, right + column, _LANES)
            squares = squares + gaps * gaps
        out[CUE.color_histograms, at] = total(squares)
        left, right = left + COLOR_COLUMNS, right + COLOR_COLUMNS
        roughness = load(roots, left, TEXTURE_BINS) - load(roots, right, TEXTURE_BINS)
        out[CUE.texture_histograms, at] = total(roughness * roughness)

        length, area, other_area = (
            graph.edge_sums[row, EDGE.length],
            sums[one, AREA],
            sums[other, AREA],
        )
        distance = 0.0
        for column in range(AREA + 1, colors_end):
            gap = sums[one, unsigned(column)] * other_area - sums[other, unsigned(column)] * area
            distance += gap * gap
        root = np.sqrt(np.float32(distance / (area * other_area) ** 2))
        out[CUE.mean_colors, at] = root + MEAN_COLOR_FLOOR
        out[CUE.joint_area, at] = area * other_area / (area + other_area)
        out[CUE.larger_area, at] = max(area, other_area)
        out[CUE.boundary_length, at] = length
        out[CUE.shorter_perimeter, at] = min(perimeters[one], perimeters[other])
        per_length = 1 / length
        for column in range(EDGE.sharp_step, graph.edge_sums.shape[1]):
            cue = CUE.sharp_step + column - EDGE.sharp_step
            out[cue, at] = graph.edge_sums[row, column] * per_length
        if cues.learned.layers:
            compare_tokens(sums, one, other, cues.learned, out, at)


@helper
def _prefetch_rows(graph: ContractedGraph, chosen: np.ndarray, cues: Cues) -> None:
    for edge in chosen:
        prefetch(graph.edge_sums, graph.rows[unsigned(edge)] * graph.edge_sums.shape[1])
        for end in graph.edges[unsigned(edge)]:
            region = signed(graph.firsts[unsigned(end)])
            prefetch(graph.region_sums, region * graph.region_sums.shape[1] + AREA)
            for column in range(0, _ROOT_COLUMNS, _LANES):
                prefetch(cues.roots, region * _ROOT_COLUMNS + column)


@helper
def weigh_edges(graph: ContractedGraph, chosen: np.ndarray, cues: Cues, out: np.ndarray) -> None:
    """Write the weights of the `chosen` edges to their places in `out`."""
    values, columns = cues.values, len(cues.weights)
    for first in range(0, len(chosen), columns):
        some = chosen[first : first + columns]
        if len(graph.region_sums) > _MAX_CACHED_REGIONS:
            _prefetch_rows(graph, some, cues)
        _measure(graph, some, cues)
        for edge in range(0, len(some), _LANES):
            log_odds = splat(np.float32(cues.offset), _LANES)
            for cue in range(len(values)):
                raw = load(values, cue * columns + edge, _LANES)
                taken = sqrt(raw) if cue <= CUE.texture_histograms else log(raw)
                store(values, cue * columns + edge, taken)
                log_odds = log_odds + taken * cues.coefficients[cue]
            log_odds = add_hidden_units(log_odds, cues.learned.units, values, edge)
            store(cues.weights, edge, convert(exp(log_odds), np.float64))
        for at in range(len(some)):
            out[unsigned(some[at])] = cues.weights[at]


@kernel
def _weigh(
    graph: ContractedGraph, grew: np.ndarray, chosen: np.ndarray, cues: Cues, out: np.ndarray
) -> None:
    measure_grown(graph, grew, chosen, cues)
    weigh_edges(graph, chosen, cues, out)


class CueWeigher:
    """Weighs each edge as `exp(coefficients @ cues + offset)`, times any hidden units' odds."""

    def __init__(
        self,
        regions: int,
        coefficients: np.ndarray,
        offset: float,
        learned: LearnedTerms = NO_LEARNED_TERMS,
    ) -> None:
        roots, perimeters = aligned_zeros(regions * _ROOT_COLUMNS, np.float32), np.empty(regions)
        linear = coefficients.astype(np.float32)
        shared = Cues(linear, offset, learned, roots, perimeters, roots, roots)
        self.cues = shared.with_own_scratch()

    def measure(self, graph: ContractedGraph) -> tuple[np.ndarray, np.ndarray]:
        """Every edge's weight, and the (cues, edges) values behind it."""
        regions, edges = graph.sizes
        cues, weights = self.cues.with_own_scratch(edges), np.empty(edges)
        _weigh(graph, np.ones(regions, np.int32), np.arange(edges, dtype=np.int32), cues, weights)
        return weights, cues.values[:, :edges]

    def __call__(self, graph: ContractedGraph) -> np.ndarray:
        return self.measure(graph)[0]
