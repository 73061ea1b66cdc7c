"""Runs each late stage of `segment` alone on a tiny input, so that other cores can compile it."""

from collections.abc import Callable
from functools import partial

import numpy as np

from ....kernels.ghs.cpu.boruvka import merge_all
from ....kernels.ghs.cpu.contraction import initial_graph
from ....kernels.ghs.cpu.cues import CueWeigher, first_edge_sums, first_region_sums
from ....kernels.ghs.cpu.luminance import empty_luminance, labels_of
from ....kernels.ghs.cpu.texture import measure_luminance
from ....kernels.ghs.spec import AREA, CUE, EDGE
from ....kernels.slic.cpu.connectivity import enforce_connectivity
from ...disjoint_set import component_labels
from ...raster import Labeling
from ...weights.base import Schedule
from ...weights.contrast import FAINT_GAP, FAINT_STEP, PRIOR_PAIRS
from .backend import CpuBackend


def _two_regions() -> tuple[np.ndarray, np.ndarray]:
    return np.array([[[0, 1], [0, 1]]], np.int32), np.array([[0, 1]], np.int32)


def _connect() -> None:
    enforce_connectivity(_two_regions()[0], np.zeros((2, 8), np.float32), 1)


def _merge(is_ward: bool) -> None:
    graph = initial_graph(_two_regions()[1], np.ones((2, AREA + 2)), np.ones((1, len(EDGE))))
    weigher = CueWeigher(2, np.ones(len(CUE)), 0.0)
    merge_all(graph, "ward" if is_ward else weigher, *Schedule(0.5))


def _cut() -> None:
    labels, edges = _two_regions()
    CpuBackend(1).renumber(Labeling(labels, [2]), [component_labels(2, edges)])


def _measure() -> None:
    (labels, edges), luminance = _two_regions(), empty_luminance((1, 2, 2), (1, 1, 1))
    textures, steps = measure_luminance(luminance, labels_of(luminance, labels, 1), 2, edges, 1)
    colors, ones, sums = np.ones((2, 3)), np.ones(2), np.empty((2, AREA + 4))
    first_region_sums((colors, colors, ones, textures), PRIOR_PAIRS, np.empty(2), sums, 0, 0)
    floors = PRIOR_PAIRS, FAINT_STEP, FAINT_GAP
    first_edge_sums(edges, ones, steps, (colors, ones), floors, sums, ones, 0, 0)


def late_stages(merges: bool, is_ward: bool) -> list[Callable[[], None]]:
    """Those of `slic`, or with `merges` of `segment`: the slowest to compile, then the last."""
    return [_connect, partial(_merge, is_ward), _cut, _measure] if merges else [_connect]
