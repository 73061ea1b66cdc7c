"""Runs each late stage of `segment` alone on a tiny input, so that other cores can compile it."""

from collections.abc import Callable
from functools import partial

import numpy as np

from ....core.arrays import as_readonly_contiguous
from ....kernels.ghs.cpu.boruvka import merge_all
from ....kernels.ghs.cpu.contraction import initial_graph
from ....kernels.ghs.cpu.cues import CueWeigher
from ....kernels.ghs.cpu.luminance import empty_luminance, labels_of
from ....kernels.ghs.cpu.texture import measure_luminance
from ....kernels.ghs.spec import AREA, CUE, EDGE
from ....kernels.slic.cpu.connectivity import enforce_connectivity
from ...disjoint_set import component_labels
from ...ghs.defaults import DEFAULT_SCHEDULE
from ...options import check_schedule
from .images import working_colors
from .superpixels import renumber


def _two_regions() -> tuple[np.ndarray, np.ndarray]:
    return np.array([[[0, 1], [0, 1]]], np.int32), np.array([[0, 1]], np.int32)


def _connect() -> None:
    enforce_connectivity(_two_regions()[0], np.zeros((2, 8), np.float32), 1)


def _merge(is_ward: bool) -> None:
    graph = initial_graph(_two_regions()[1], np.ones((2, AREA + 2)), np.ones((1, len(EDGE))))
    weigher = CueWeigher(2, np.ones(len(CUE)), 0.0)
    merge_all(graph, "ward" if is_ward else weigher, *check_schedule(DEFAULT_SCHEDULE))


def _cut() -> None:
    labels, edges = _two_regions()
    renumber(labels, component_labels(2, edges), 1)


def _measure() -> None:
    (labels, edges), luminance = _two_regions(), empty_luminance((1, 2, 2), (1, 1, 1))
    measure_luminance(luminance, labels_of(luminance, labels, 1), 2, edges, 1)
    working_colors(as_readonly_contiguous(np.zeros((2, 3))), (0, 1), True)


def late_stages(merges: bool, is_ward: bool) -> list[Callable[[], None]]:
    """Those of `slic`, or with `merges` of `segment`: the slowest to compile, then the last."""
    return [_connect, partial(_merge, is_ward), _cut, _measure] if merges else [_connect]
