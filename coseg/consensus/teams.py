"""Tells the examples' object from others of its kind by color, as one team from another.

A network's tokens hardly differ between a red shirt and a blue one. Only some parts of a player
have a telling color, so their evidence is spread over the rest of the body.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import scipy.ndimage
import scipy.sparse
from scipy.sparse.linalg import spsolve

from ...graphseg.graph import RegionGraph, squared_distances
from ...graphseg.regions.adjacency import region_graph
from ..examples import Marks
from .node import ImageNode

_BIN, _BINS = 8.0, (11, 44, 44)  # in scaled Lab
_ORIGIN = -8.0, -176.0, -176.0
_WIDTHS = 1.0, 2.5  # bins: a color's own spread, and what another light adds
_UNSEEN = 1e-4  # the density below which a color is foreign to the examples' object
_FOREIGN = 0.6  # such a color's evidence, over that of a rival's color
# A color's lead on one side, and the evidence that it gives. A small lead may be chance.
_TELLING = (0, 0.3, 0.65, 0.9), (0, 0.15, 0.2, 1)
_COLOR_VARIANCE, _LEAK, _SPREAD = 200.0, 0.15, 0.02
_MAX_EXAMPLES = 32
_MIN_KEPT, _MIN_REMOVED = 0.85, 0.6  # of the examples' objects and rivals, for colors to be used


class _Cells(NamedTuple):
    """An image's finest superpixels."""

    labels: np.ndarray
    graph: RegionGraph
    colors: np.ndarray

    @classmethod
    def of(cls, node: ImageNode) -> "_Cells":
        mosaic = node.fine or node.image.mosaic
        labels = mosaic.labels.astype(np.int32)
        return cls(labels, region_graph(labels, workers=1), mosaic.colors)

    def bins(self) -> np.ndarray:
        places = ((self.colors - _ORIGIN) / _BIN).astype(int)
        return np.ravel_multi_index(tuple(places.T), _BINS, mode="clip")

    def histogram(self, is_inside: np.ndarray) -> np.ndarray:
        return np.bincount(self.bins(), self.graph.area * is_inside, int(np.prod(_BINS)))

    def spread(self, evidence: np.ndarray, is_inside: np.ndarray) -> np.ndarray:
        """Each color's evidence, interpolated within the mask. It is 0 outside."""
        graph, own = self.graph, evidence[self.bins()] * is_inside
        alike = np.exp(-squared_distances(self.colors, graph.edges) / _COLOR_VARIANCE)
        links = graph.boundary_length / graph.boundary_length.mean() * (alike + _LEAK)
        adjacency = graph.to_scipy(links * is_inside[graph.edges].all(axis=1))
        adjacency.eliminate_zeros()
        pulls = _SPREAD * abs(own)
        system = scipy.sparse.diags_array(adjacency.sum(axis=1) + pulls + 1e-6) - adjacency
        return spsolve(system.tocsc(), _SPREAD * own)


def _density(counts: np.ndarray) -> np.ndarray:
    shares = counts.reshape(_BINS) / max(counts.sum(), 1)
    return np.mean([scipy.ndimage.gaussian_filter(shares, width) for width in _WIDTHS], 0).ravel()


class Team(NamedTuple):
    """How each color speaks for the examples' object, up to 1, or for its rivals, down to -1."""

    evidence: np.ndarray

    @classmethod
    def of(
        cls, nodes: Sequence[ImageNode], marks: Mapping[int, Marks], salient: Sequence[np.ndarray]
    ) -> "Team | None":
        """From masks, and what is `salient` beside them. None if colors do not part the two."""
        complete = [number for number, one in marks.items() if one.is_complete]
        if len(complete) < 2:  # any two things in one picture differ in color
            return None
        shown = []
        for number in complete[:: -(-len(complete) // _MAX_EXAMPLES)]:
            cells, node = _Cells.of(nodes[number]), nodes[number]
            votes, painted = marks[number].votes(cells.labels), salient[number][node.image.labels]
            is_salient = np.bincount(cells.labels.ravel(), painted.ravel()) > cells.graph.area / 2
            is_out = votes < -0.9
            shown.append((cells, votes > 0.5, is_out & is_salient, is_out & ~is_salient))
        counts = sum(np.array([cells.histogram(part) for part in parts]) for cells, *parts in shown)
        own, rival, ground = map(_density, np.asarray(counts))
        lead = (own - rival - _FOREIGN * _UNSEEN) / (own + rival + ground + _UNSEEN)
        team = cls(np.sign(lead) * np.interp(abs(lead), *_TELLING))
        kept, totals = np.zeros((2, 2))
        for cells, is_own, is_rival, _ in shown:
            areas = cells.graph.area * np.array([is_own, is_rival])
            kept += areas @ (cells.spread(team.evidence, is_own | is_rival) >= 0)
            totals += areas.sum(axis=1)
        is_telling = kept[0] > _MIN_KEPT * totals[0] and kept[1] < (1 - _MIN_REMOVED) * totals[1]
        return team if is_telling else None

    def without_rivals(self, node: ImageNode, probability: np.ndarray) -> np.ndarray:
        """The probabilities of the finest superpixels, with 0 on what wears other colors."""
        is_rival = _Cells.of(node).spread(self.evidence, probability > 0.3) < 0
        return np.where(is_rival, np.float32(0), probability)
