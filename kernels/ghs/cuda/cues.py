"""The built-in GHS weights, for a thread's share of the items. Rows of sums are the CPU's."""

import math
from typing import Any, NamedTuple

import numpy as np
from numba import cuda

from ....core.arrays import namespace
from ....core.typing import DeviceArray
from ...labels.cuda.adjacency import LOW_HALF
from ...runtime.launch import helper
from ..spec import AREA, COLOR_COLUMNS, CUE, EDGE, MEAN_COLOR_FLOOR
from .contraction import ContractedGraphs

GIVEN, BY_COLOR, BY_CUES, BY_WARD = 0, 1, 2, 3


class Weigher(NamedTuple):
    kind: int
    coefficients: DeviceArray
    offsets: DeviceArray
    roots: DeviceArray  # of the histograms, by bin and then region, so that loads coalesce
    rooted_areas: DeviceArray  # each region's area when its roots were taken
    perimeters: DeviceArray


def make_weigher(
    graphs: ContractedGraphs, kind: int, coefficients: Any = (0,), offsets: Any = (0,)
) -> Weigher:
    xp = namespace(graphs.keys)
    images, regions = graphs.parents.shape if kind == BY_CUES else (1, 1)
    return Weigher(
        kind,
        xp.asarray(coefficients, np.float32),
        xp.asarray(offsets, np.float32),
        xp.empty((images, AREA, regions), np.float32),
        xp.zeros((images, regions)),
        xp.empty((images, regions)),
    )


@helper
def _color_distance(sums: DeviceArray, one: int, other: int, area: int) -> float:
    """Between the means of the columns that follow the `area` column."""
    squares = 0.0
    for column in range(area + 1, sums.shape[1]):
        gap = sums[one, column] / sums[one, area] - sums[other, column] / sums[other, area]
        squares += gap * gap
    return math.sqrt(squares)


@helper
def _ward_cost(sums: DeviceArray, one: int, other: int) -> float:
    area, other_area, squares = sums[one, 0], sums[other, 0], 0.0
    for column in range(1, sums.shape[1]):
        gap = sums[one, column] * other_area - sums[other, column] * area
        squares += gap * gap
    return squares / (area * other_area * (area + other_area))


@helper
def _hellinger(roots: DeviceArray, one: int, other: int, first: int, stop: int) -> Any:
    squares = np.float32(0)
    for column in range(first, stop):
        gap = roots[column, one] - roots[column, other]
        squares += gap * gap
    return np.float32(math.sqrt(squares))


@helper
def _log(value: float) -> Any:
    """Finite even where float32 underflows, so that no weight is NaN."""
    return np.float32(math.log(min(np.float32(1e38), max(np.float32(1e-37), np.float32(value)))))


@helper
def take_roots(graphs: ContractedGraphs, weigher: Weigher, image: int, regions: range) -> None:
    """Of the histograms that have changed. The perimeters are cleared."""
    sums, perimeters = graphs.region_sums[image], weigher.perimeters[image]
    for region in regions:
        area, perimeters[region] = sums[region, AREA], 0
        if area > weigher.rooted_areas[image, region]:
            weigher.rooted_areas[image, region], share = area, 1 / area
            for column in range(AREA):
                part = np.float32(sums[region, column] * share)
                weigher.roots[image, column, region] = math.sqrt(part)


@helper
def add_perimeters(graphs: ContractedGraphs, weigher: Weigher, image: int, edges: range) -> None:
    perimeters = weigher.perimeters[image]
    for edge in edges:
        # Rounded to float32, lengths add up exactly, so their order does not matter.
        key, length = (
            graphs.keys[image, edge],
            np.float32(graphs.edge_sums[image, edge, EDGE.length]),
        )
        cuda.atomic.add(perimeters, key >> 32, np.float64(length))
        cuda.atomic.add(perimeters, key & LOW_HALF, np.float64(length))


@helper
def _odds(graphs: ContractedGraphs, weigher: Weigher, image: int, edge: int) -> Any:
    sums, along = graphs.region_sums[image], graphs.edge_sums[image, edge]
    one, other = graphs.keys[image, edge] >> 32, graphs.keys[image, edge] & LOW_HALF
    roots, perimeters, by = weigher.roots[image], weigher.perimeters[image], weigher.coefficients
    area, other_area = sums[one, AREA], sums[other, AREA]
    total = weigher.offsets[image]
    total += by[CUE.color_histograms] * _hellinger(roots, one, other, 0, COLOR_COLUMNS)
    total += by[CUE.texture_histograms] * _hellinger(roots, one, other, COLOR_COLUMNS, AREA)
    total += by[CUE.mean_colors] * _log(_color_distance(sums, one, other, AREA) + MEAN_COLOR_FLOOR)
    total += by[CUE.joint_area] * _log(area * other_area / (area + other_area))
    total += by[CUE.larger_area] * _log(max(area, other_area))
    total += by[CUE.boundary_length] * _log(along[EDGE.length])
    total += by[CUE.shorter_perimeter] * _log(min(perimeters[one], perimeters[other]))
    for column in range(EDGE.sharp_step, len(along)):
        cue = CUE.sharp_step + column - EDGE.sharp_step
        total += by[cue] * _log(along[column] / along[EDGE.length])
    return np.float32(math.exp(min(np.float32(80), max(np.float32(-80), total))))


@helper
def weigh(graphs: ContractedGraphs, weigher: Weigher, image: int, edges: range) -> None:
    for edge in edges:
        if weigher.kind == BY_CUES:
            graphs.weights[image, edge] = _odds(graphs, weigher, image, edge)
        elif weigher.kind == BY_COLOR:
            key, sums = graphs.keys[image, edge], graphs.region_sums[image]
            graphs.weights[image, edge] = _color_distance(sums, key >> 32, key & LOW_HALF, 0)
        elif weigher.kind == BY_WARD:
            key, sums = graphs.keys[image, edge], graphs.region_sums[image]
            graphs.weights[image, edge] = _ward_cost(sums, key >> 32, key & LOW_HALF)
