"""The cues by which a perceptron refines an outline, on superpixels a sixth of the size.

No cue says what the object is, or what it looks like: each compares a superpixel with the coarse
answer, by the network's tokens or by color. So one set of weights serves every class.
"""

import numpy as np
import scipy.linalg
from PIL import Image
from scipy.ndimage import map_coordinates
from scipy.sparse import csr_array

from ...graphseg.graph import RegionGraph, squared_distances
from ...graphseg.regions.adjacency import region_graph
from .node import ImageNode
from .propagation import likeness

_RIDGES = 0.002, 0.02
_COLOR_VARIANCE, _COLOR_BIN = 30.0, 7.0  # in Lab


def _diffusion(graph: RegionGraph, weights: np.ndarray, own: float) -> csr_array:
    """One step of a random walk along weighted edges, which stays put with the weight `own`."""
    ends, stays = graph.edges.T, np.arange(graph.n_regions, dtype=graph.edges.dtype)
    rows, columns = np.hstack([ends, ends[::-1], [stays, stays]])
    values = np.concatenate([weights, weights, np.full(len(stays), own)])
    return csr_array(
        ((values / np.bincount(rows, values)[rows]).astype(np.float32), (rows, columns))
    )


def _diffused(step: csr_array, values: np.ndarray, steps: int) -> np.ndarray:
    for _ in range(steps):
        values = step @ values
    return values


def _color_cues(graph: RegionGraph, colors: np.ndarray, start: np.ndarray) -> list[np.ndarray]:
    """The probabilities `start`, spread by distance and by color, and two color models."""
    blur = _diffusion(graph, graph.boundary_length, 5.0)
    alike = 1 / (1 + squared_distances(colors, graph.edges) / _COLOR_VARIANCE) ** 2
    flow = _diffusion(graph, graph.boundary_length * alike, 0.5)
    flowed = [start]
    for steps in (2, 8, 30):
        flowed.append(_diffused(flow, flowed[-1], steps))
    sums = _diffused(blur, np.column_stack([start, start[:, None] * colors, colors]), 6)
    near, inner, both = sums[:, :1], sums[:, 1:4], sums[:, 4:]
    to_object = np.linalg.norm(colors - inner / (near + 1e-4), axis=1)
    to_rest = np.linalg.norm(colors - (both - inner) / (1 - near + 1e-4), axis=1)
    near = near[:, 0]
    local = 4 * near * (1 - near) * (to_rest - to_object) / (to_rest + to_object + 5)
    cells = ((colors - colors.min(axis=0)) / _COLOR_BIN).astype(int) @ (1, 1 << 10, 1 << 20)
    bins = np.unique(cells, return_inverse=True)[1]
    overall = (np.bincount(bins, start * graph.area) / np.bincount(bins, graph.area))[bins]
    spread = [blur @ start, near, _diffused(blur, near, 14)]
    return [*flowed, *spread, local, blur @ local, overall, blur @ overall]


def _token_fits(tokens: np.ndarray, target: np.ndarray) -> list[np.ndarray]:
    """Ridge regressions of a value for each patch on the image's own tokens."""
    centered = tokens - tokens.mean(axis=0)
    gram, moments = centered.T @ centered / len(tokens), target @ centered / len(tokens)
    unit = np.eye(len(gram), dtype=np.float32)
    factors = (scipy.linalg.cho_factor(gram + ridge * unit) for ridge in _RIDGES)
    return [centered @ scipy.linalg.cho_solve(one, moments) + target.mean() for one in factors]


def outline_cues(
    node: ImageNode, probability: np.ndarray, direction: np.ndarray, message: np.ndarray | None
) -> np.ndarray:
    """A row of cues for each fine superpixel.

    `direction` is the group's `object_direction`, and `message` is what the image received.
    """
    assert node.fine is not None and node.tokens is not None
    labels, painted = node.fine.labels, probability[node.image.labels]
    graph, tokens = region_graph(labels.astype(np.int32), workers=1), node.features().rows
    start = (np.bincount(labels.ravel(), painted.ravel()) / graph.area).astype(np.float32)
    grid = node.tokens.codes.shape[:2]
    coverage = np.asarray(Image.fromarray(painted).resize(grid[::-1], Image.Resampling.BOX)).ravel()
    fits = _token_fits(tokens, coverage)
    received = fits[1] if message is None else tokens @ message
    inside, outside = (w @ received / max(w.sum(), 1e-9) for w in (coverage, 1 - coverage))
    received = ((received - outside) / max(inside - outside, 0.1)).clip(-2, 3)
    places = ((node.fine.centroid + 0.5) * grid / labels.shape - 0.5).T
    semantic = [
        map_coordinates(values.reshape(grid), places, order=1, mode="nearest")
        for values in (*fits, received, likeness(tokens @ direction, 1 - coverage).clip(-1))
    ]
    colors = node.fine.colors.astype(np.float32)
    return np.array([*semantic, *_color_cues(graph, colors, start)], np.float32).T
