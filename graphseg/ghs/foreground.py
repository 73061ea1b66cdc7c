"""Foreground from background, by a hierarchy."""

import numpy as np

from smalti.graphseg.arguments import Array, as_numpy
from smalti.graphseg.ghs.tree import Hierarchy
from smalti.graphseg.gpu.devices import send_like, to_host
from smalti.graphseg.graph import region_graph
from smalti.graphseg.regions import paint


def _border_pixels(labels: np.ndarray, count: int) -> np.ndarray:
    """How many of each superpixel's faces lie on the image's frame or on the mask's edge."""
    faces = np.zeros(count, int)
    for axis in np.flatnonzero(np.array(labels.shape) > 1):
        lines = labels.swapaxes(0, axis)
        exposed = lines[0], lines[-1], lines[1:][lines[:-1] < 0], lines[:-1][lines[1:] < 0]
        for side in exposed:
            faces += np.bincount(side[side >= 0], minlength=count)
    return faces


def _superpixels_at(labels: np.ndarray, given: Array, name: str) -> np.ndarray:
    points = np.atleast_2d(as_numpy(to_host(given), name)).round()
    if points.shape[1:] != (labels.ndim,) or not np.all((points >= 0) & (points < labels.shape)):
        raise ValueError(f"{name} must be points inside shape {labels.shape}, as (row, column)")
    found = labels[tuple(points.astype(int).T)]
    if np.any(found < 0):
        raise ValueError(f"{name} has a point outside the mask")
    return found


def _flood(
    tree: Hierarchy, labels: np.ndarray, inside: np.ndarray, outside: np.ndarray
) -> np.ndarray:
    """Join superpixels in the hierarchy's order, except where that would join the two kinds."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components, minimum_spanning_tree

    graph, root = region_graph(labels), tree.n_superpixels
    ranks = np.lexsort((-graph.boundary_length, tree.merge_order(graph.edges))).argsort()
    # Every marker hangs from one extra node, so a spanning tree never links two of them.
    markers = np.union1d(inside, outside)
    edges = np.vstack([graph.edges, np.column_stack([markers, np.full_like(markers, root)])])
    weights = np.concatenate([ranks + 2.0, np.ones(len(markers))])
    forest = minimum_spanning_tree(
        coo_array((weights, edges.T.astype(np.int32)), shape=(root + 1,) * 2)
    )
    basins = connected_components(forest[:root, :root], directed=False)[1]
    return np.isin(basins, basins[inside])


def foreground(
    tree: Hierarchy, seeds: Array | None = None, *, background: Array | None = None
) -> Array:
    """A bool mask of the foreground.

    Parameters
    ----------
    tree : Hierarchy
    seeds : (N, 2 or 3) array, optional
        Points on the foreground, as (row, column). They grow through the hierarchy until they meet
        the background. Without them, the foreground is whatever at scale 0.5 is not background.
    background : (N, 2 or 3) array, optional
        Points on the background. Without them it is the regions, at scale 0.5, that have no seed
        and whose contact with the border is longer than the side of a square of their area.

    Examples
    --------
    >>> import numpy as np, smalti
    >>> image = np.pad(np.ones((20, 30)), 20)
    >>> int(smalti.foreground(smalti.hierarchy(image)).sum())
    600
    """
    if not isinstance(tree, Hierarchy):
        raise TypeError("tree must be a Hierarchy: pass smalti.hierarchy(image)")
    labels, groups = as_numpy(to_host(tree.superpixels), "superpixels"), tree.groups()
    inside = None if seeds is None else _superpixels_at(labels, seeds, "seeds")
    if background is not None:
        outside = _superpixels_at(labels, background, "background")
        if inside is not None and np.isin(inside, outside).any():
            raise ValueError(
                "a seed and a background point share a superpixel; move one, or raise n_segments"
            )
    else:
        border = _border_pixels(labels, tree.n_superpixels)
        area = np.bincount(groups, np.bincount(labels[labels >= 0]))
        is_backdrop = np.bincount(groups, border) > area ** (1 - 1 / labels.ndim)
        if inside is not None:
            is_backdrop[groups[inside]] = False
        outside = np.flatnonzero(is_backdrop[groups] if is_backdrop.any() else border)
    if inside is None:
        chosen = ~np.isin(groups, groups[outside])
    else:
        chosen = _flood(tree, labels, inside, outside)
    return send_like(paint(labels, chosen), tree.superpixels)
