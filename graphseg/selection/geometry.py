"""Distances between superpixels that grow with the boundaries on the way."""

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import dijkstra

from ..clustering.agglomeration import agglomerate
from .superpixels import Branches, FineSuperpixels, averaging, lengths

_N_REGIONS = 400  # few enough for a dense inverse
_DIFFUSION_TIMES = 30.0, 1000.0
_FREE_COST = 0.3  # of a path across the picture that meets no boundary


class Geometry:
    """Geodesic, tree and diffusion distances, from each edge's probability of being a boundary."""

    def __init__(self, superpixels: FineSuperpixels, strengths: np.ndarray) -> None:
        graph, nodes = superpixels.graph, np.arange(len(superpixels.lab))
        spans = lengths(np.subtract(*superpixels.positions[graph.edges.T]))
        self._costs = graph.to_scipy(strengths**1.5 + _FREE_COST * spans + 1e-6)
        self._single = Branches(agglomerate(graph, strengths, linkage="single"), nodes)
        tree = agglomerate(graph, strengths)
        self._average = Branches(tree, nodes)
        conductances = np.exp(-8 * strengths)
        self.step = superpixels.walk(conductances, 0.5)

        self.regions = tree.groups(n_regions=_N_REGIONS).astype(np.intp)
        self.to_regions = averaging(self.regions, nodes, graph.area)
        self.from_regions = averaging(nodes, self.regions, graph.area)
        ends = tuple(self.regions[graph.edges.T])
        links = csr_array((conductances * graph.boundary_length, ends), (_N_REGIONS,) * 2).toarray()
        links += links.T
        laplacian = np.diag(links.sum(axis=1)) - links
        mass = np.bincount(self.regions, graph.area) / 25
        # Row i is where a walk from region i ends, if it stops at a constant rate.
        self.diffusions = [
            (np.linalg.inv(np.diag(mass) + time * laplacian) * mass).clip(0).astype(np.float32)
            for time in _DIFFUSION_TIMES
        ]
        self._counts = np.bincount(self.regions).astype(np.float32)

    def geodesic(self, starts: np.ndarray | int) -> np.ndarray:
        """The log of the distance from the nearest of some superpixels."""
        return np.log(dijkstra(self._costs, indices=starts, min_only=True) + 0.02)

    def reach(self, start: int) -> list[np.ndarray]:
        """For each diffusion, how much of a walk from `start` ends on each superpixel."""
        own = self.regions[start]
        densities = (diffusion[own] / self._counts for diffusion in self.diffusions)
        return [(density / density[own]).take(self.regions) for density in densities]

    def from_superpixel(self, start: int) -> list[np.ndarray]:
        """Each kind of distance from one superpixel to them all."""
        height, size = self._average.from_superpixel(start)
        barrier = self._single.from_superpixel(start)[0]
        walks = [np.log(reach + 1e-4) / 2 for reach in self.reach(start)]
        return [self.geodesic(start), np.log(barrier + 0.02), np.log(height + 0.02), size, *walks]

    def from_area(self, is_start: np.ndarray) -> list[np.ndarray]:
        """The geodesic and diffusion distances from many superpixels."""
        shares = self.to_regions @ is_start.astype(np.float32)
        walks = [np.log(each @ shares + 1e-3)[self.regions] for each in self.diffusions]
        return [self.geodesic(np.flatnonzero(is_start)), *walks]
