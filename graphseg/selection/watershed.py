"""The seeded watershed on a hierarchy: markers grow in the order of its merges."""

import numpy as np

from ...core.arrays import check_array
from ...core.devices import asarray_like, asnumpy
from ...core.typing import Array, ArrayLike
from ..hierarchy import Hierarchy, check_image_tree
from ..numbering import check_start_label
from ..regions.adjacency import region_graph
from ..regions.painting import paint


def catchment_basins(tree: Hierarchy, labels: np.ndarray, seeds: np.ndarray) -> np.ndarray:
    """Each superpixel's basin: they join in the hierarchy's order, but no two `seeds` do."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components, minimum_spanning_tree

    graph, root = region_graph(labels, batched=False), tree.n_superpixels
    ranks = np.lexsort((-graph.boundary_length, tree.merge_order(graph.edges))).argsort()
    # Every seed hangs from one extra node, so a spanning tree never links two of them.
    edges = np.vstack([graph.edges, np.column_stack([seeds, np.full_like(seeds, root)])])
    weights = np.concatenate([ranks + 2.0, np.ones(len(seeds))])
    forest = minimum_spanning_tree(
        coo_array((weights, edges.T.astype(np.int32)), shape=(root + 1,) * 2)
    )
    return connected_components(forest[:root, :root], directed=False)[1]


def _split_contested(
    out: np.ndarray, labels: np.ndarray, markers: np.ndarray, contested: np.ndarray
) -> None:
    """In superpixels with markers of several classes, give each pixel its nearest marker's."""
    from scipy.spatial import KDTree

    is_contested = np.zeros(labels.max() + 2, bool)
    is_contested[contested] = True
    pixels = np.nonzero(is_contested[labels])
    # A further coordinate keeps the superpixels apart, so that one search serves them all.
    points, classes = (
        np.column_stack([*pixels, labels[pixels] * float(sum(labels.shape))]),
        markers[pixels],
    )
    is_marked = classes > 0
    out[pixels] = classes[is_marked][KDTree(points[is_marked]).query(points)[1]]


def seeded_watershed(tree: Hierarchy, markers: ArrayLike, *, start_label: int = 0) -> Array:
    """Grow markers of any number of classes through a hierarchy, until they meet.

    Parameters
    ----------
    tree : Hierarchy
    markers : integer array
        Of the shape of `tree.superpixels`, such as scribbles. Positive values are classes, and the
        rest is unmarked. A marked pixel keeps its class.
    start_label : {0, 1}
        With 1, pixels outside the mask get 0.

    Returns
    -------
    classes : int32 array
        Each pixel's class; -1 outside the mask, and 0 on an island of it that has no marker.

    Raises
    ------
    TypeError
        If `tree` is not the hierarchy of an image.
    ValueError
        If `markers` are not integers of the image's shape, or none inside the mask is positive.

    See Also
    --------
    foreground : Select one object by clicks.
    watershed : Flood a height map.

    Examples
    --------
    >>> import numpy as np, smalti
    >>> tree = smalti.hierarchy(np.array([[0, 0, 5, 5, 9, 9]]))
    >>> smalti.seeded_watershed(tree, [[7, 0, 0, 2, 0, 7]])
    array([[7, 7, 2, 2, 7, 7]], dtype=int32)
    """
    outside = check_start_label(start_label) - 1
    labels = check_image_tree(tree)
    given = check_array(asnumpy(markers), "markers")
    if given.shape != labels.shape or given.dtype.kind == "f" or int(given.max()) >= 2**31:
        raise ValueError(
            f"markers must be integers under 2³¹, of the image's spatial shape {labels.shape}, "
            f"not {given.dtype} of shape {given.shape}"
        )
    is_marked = (given > 0) & (labels >= 0)
    if not is_marked.any():
        raise ValueError("markers has no positive value inside the mask; mark each class with one")
    keys, votes = np.unique(
        labels[is_marked].astype(np.int64) << 32 | given[is_marked].astype(np.int64),
        return_counts=True,
    )
    keys = keys[np.lexsort((-votes, keys >> 32))]  # each superpixel's commonest class first
    seeds, firsts, kinds = np.unique(keys >> 32, return_index=True, return_counts=True)
    basins = catchment_basins(tree, labels, seeds)
    classes = np.zeros(basins.max() + 1, np.int32)
    classes[basins[seeds]] = keys[firsts] & 0xFFFFFFFF
    out = paint(labels, classes[basins], fill=outside, batched=False)
    if (kinds > 1).any():
        _split_contested(out, labels, given, seeds[kinds > 1])
    return asarray_like(out, tree.superpixels)
