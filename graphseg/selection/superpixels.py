"""A picture as small superpixels, with their appearance and the cues to their boundaries."""

import math
from typing import NamedTuple

import numpy as np
from PIL import Image
from scipy.cluster.hierarchy import leaves_list
from scipy.sparse import csr_array

from ...kernels.coseg.upsampling import nearest_superpixels
from ...kernels.matting.histograms import color_bins
from ..backends.cpu.images import working_colors
from ..hierarchy import Hierarchy
from ..network.tokens import normalized
from ..regions.adjacency import region_graph
from ..segmentation import hierarchy
from ..superpixels import slic

WORKING_AREA = 321 * 481  # every picture is resized to so many pixels, as the rule was fitted on
N_SUPERPIXELS = 6000
_MIN_SIDE, _MAX_SIDE = 32, 4800
_COMPACTNESS = 7
_TREE_SIZES = 150, 350, 1500  # hierarchies from unlike superpixels err in unlike places
_CELL = 56  # pixels, within which a local histogram counts
_N_COMPONENTS = 48


def lab_of(rgb: np.ndarray) -> np.ndarray:
    """Rows of RGB from 0 to 255, as Lab."""
    return working_colors(rgb.astype(float), (0.0, 255.0), lab=True).astype(np.float32)


def lengths(rows: np.ndarray) -> np.ndarray:
    return np.sqrt(np.einsum("...i,...i", rows, rows))


def averaging(rows: np.ndarray, columns: np.ndarray, weights: np.ndarray) -> csr_array:
    """The matrix with these entries, each row scaled to sum to 1."""
    shares = weights / np.bincount(rows, weights)[rows]
    return csr_array((shares.astype(np.float32), (rows.astype(np.int32), columns.astype(np.int32))))


def pooling(labels: np.ndarray, bins: np.ndarray) -> tuple[csr_array, csr_array]:
    """The averages from superpixels to the bins of their pixels, and from those bins back."""
    used = np.cumsum(np.bincount(bins.ravel()) > 0) - 1
    counts = csr_array((np.ones(bins.size, np.float32), (labels.ravel(), used[bins.ravel()])))
    entries = counts.tocoo()
    return (
        averaging(entries.col, entries.row, entries.data),
        averaging(entries.row, entries.col, entries.data),
    )


def joining_heights(tree: Hierarchy, pairs: np.ndarray) -> np.ndarray:
    """The height at which each pair of leaves joins: 0 for one leaf twice, and 1 across islands."""
    ranks = tree.merge_order(pairs).clip(max=len(tree.merges)) + 1
    return np.concatenate([[0], tree.heights, [1]], dtype=np.float32)[ranks]


class Branches:
    """A hierarchy over the superpixels, which may lie several to one of its `leaves`."""

    def __init__(self, tree: Hierarchy, leaves: np.ndarray) -> None:
        # In a dendrogram's order, two leaves join at the last of the merges that lie between them.
        order = leaves_list(tree.to_linkage()) if tree.n_superpixels > 1 else np.zeros(1, int)
        neighbors = np.column_stack([order[:-1], order[1:]])
        self._ranks = tree.merge_order(neighbors).clip(max=len(tree.merges)) + 1
        self._heights = np.concatenate([[0], tree.heights, [1]], dtype=np.float32)
        self._places = order.argsort()[leaves]

    def from_superpixel(self, start: int) -> tuple[np.ndarray, np.ndarray]:
        """The height at which each superpixel joins one, and the log of that branch's size."""
        place = self._places[start]
        before = np.maximum.accumulate(self._ranks[:place][::-1])[::-1]
        after = np.maximum.accumulate(self._ranks[place:])
        ranks = np.concatenate([before, [0], after])[self._places]
        shares = np.bincount(ranks).cumsum()[ranks] / len(ranks)
        return self._heights[ranks], np.log(shares, dtype=np.float32)


class Tokens(NamedTuple):
    """A network's features for the leaves of a hierarchy, in the picture's principal components."""

    raw: np.ndarray
    centered: np.ndarray
    whitened: np.ndarray

    @classmethod
    def of(cls, features: np.ndarray) -> "Tokens":
        raw = normalized(np.asarray(features, np.float32))
        centered = raw - raw.mean(axis=0)
        variances, axes = np.linalg.eigh(centered.T @ centered / len(raw))
        components = centered @ axes[:, -_N_COMPONENTS:]
        whitened = components / np.sqrt(variances[-_N_COMPONENTS:] + 0.002)
        return cls(raw, normalized(components), normalized(whitened))


def _working_copy(rgb: np.ndarray) -> np.ndarray:
    zoom = math.sqrt(WORKING_AREA / math.prod(rgb.shape[:2]))
    height, width = (min(max(round(side * zoom), _MIN_SIDE), _MAX_SIDE) for side in rgb.shape[:2])
    return np.asarray(Image.fromarray(rgb).resize((width, height), Image.Resampling.BILINEAR))


def _gradients(rgb: np.ndarray) -> np.ndarray:
    """The steps in brightness to the next pixel in each of four directions."""
    gray = np.pad(np.asarray(Image.fromarray(rgb).convert("L"), np.int16), 1, mode="edge")
    others = gray[1:-1, 2:], gray[2:, 1:-1], gray[2:, 2:], gray[2:, :-2]
    return np.dstack([abs(other - gray[1:-1, 1:-1]) for other in others]).astype(np.uint8)


class FineSuperpixels:
    """About `N_SUPERPIXELS` superpixels of a working copy of a picture, whose tree is given."""

    def __init__(self, rgb: np.ndarray, tree: Hierarchy, tree_labels: np.ndarray) -> None:
        small = _working_copy(rgb)
        labels = slic(small, N_SUPERPIXELS, compactness=_COMPACTNESS, image_type="photograph")
        self.labels = labels.astype(np.uint16)
        self.graph = region_graph(labels, np.dstack([small, _gradients(small)]), batched=False)
        self.rgb = self.graph.mean[:, :3].astype(np.float32)
        self.lab = lab_of(self.rgb)
        self.texture = np.log(self.graph.mean[:, 3:] + 1).astype(np.float32)
        self.positions = (self.graph.centroid / math.sqrt(WORKING_AREA)).astype(np.float32)
        self.nearest = nearest_superpixels(self.graph.centroid)

        bins = color_bins(small)
        self.by_color = pooling(labels, bins)
        rows, columns = (np.arange(side) // _CELL for side in labels.shape)
        cells = rows[:, None] * (columns[-1] + 1) + columns
        self.by_local_color = pooling(labels, cells * (bins.max() + 1) + bins)

        self.is_masked = self.sample(tree_labels) < 0
        self.leaves = self.sample(tree_labels).clip(0)
        self.tokens = None if tree.features is None else Tokens.of(tree.features)
        others = [hierarchy(small, superpixels=labels, image_type="photograph")]
        others += [hierarchy(small, n_segments=n, image_type="photograph") for n in _TREE_SIZES]
        trees = [(tree, self.leaves), *((each, self.sample(each.superpixels)) for each in others)]
        self.branches = [Branches(*each) for each in trees[:2]]
        self._heights = [joining_heights(each, leaves[self.graph.edges]) for each, leaves in trees]

    def sample(self, values: np.ndarray) -> np.ndarray:
        """The values at the centroids, from an array of any size that spans the picture."""
        places = (self.graph.centroid + 0.5) * values.shape / self.labels.shape
        return values[tuple(places.astype(int).T)]

    def walk(self, weights: np.ndarray, own: float) -> csr_array:
        """A step of a random walk along weighted edges, which stays put with the weight `own`."""
        ends, stays = self.graph.edges.T, np.arange(len(self.lab))
        rows, columns = np.hstack([ends, ends[::-1], [stays, stays]])
        weights = weights * self.graph.boundary_length
        return averaging(rows, columns, np.r_[weights, weights, np.full(len(stays), own)])

    def edge_cues(self, with_tokens: bool) -> np.ndarray:
        """A row for each edge, from which a perceptron tells whether it is an object's boundary."""
        ones, others = self.graph.edges.T
        gaps = lengths(self.lab[ones] - self.lab[others])
        cues = [np.log(self.graph.boundary_length), *self._heights]

        step = self.walk(1 / (1 + (gaps / 8) ** 2), 1.0)
        values = np.hstack([self.lab, self.texture])
        for steps in (0, 2, 8):
            for _ in range(steps):
                values = step @ values
            change = values[ones] - values[others]
            cues += [np.log1p(lengths(part)) for part in np.split(change, [1, 3], axis=1)]
        roughness = self.texture.mean(axis=1)[self.graph.edges]
        cues += [roughness.min(axis=1), roughness.max(axis=1), self.lab[ones, 0] / 50]

        blur = self.walk(np.ones(len(ones)), 1.0)
        clutter = np.bincount(self.graph.edges.ravel(), gaps.repeat(2)) / 6
        for _ in range(4):
            clutter = blur @ clutter
        cues.append(np.log1p(clutter[ones] + clutter[others]))

        if with_tokens and self.tokens:
            for tokens in self.tokens.centered, self.tokens.whitened:
                values = tokens[self.leaves]
                for steps in (1, 4):
                    for _ in range(steps):
                        values = step @ values
                    cues.append(np.log(lengths(values[ones] - values[others]) + 0.02))
        return np.array(cues, np.float32).T
