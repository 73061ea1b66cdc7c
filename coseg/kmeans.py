"""k-means by Lloyd's algorithm, for visual words and for the neighbor search's inverted file."""

from collections.abc import Callable

import numpy as np
import scipy.sparse


def membership_matrix(clusters: np.ndarray, n_clusters: int) -> scipy.sparse.csc_array:
    """The (clusters, points) matrix of ones, from the (points, m) clusters that each is in."""
    starts = np.arange(0, clusters.size + 1, clusters.shape[1])
    ones = np.ones(clusters.size, np.float32)
    return scipy.sparse.csc_array((ones, clusters.ravel(), starts), (n_clusters, len(clusters)))


def kmeans(
    points: np.ndarray,
    centers: np.ndarray,
    assign: Callable[[np.ndarray], np.ndarray],
    iterations: int,
    *,
    keep_empty: bool,
) -> np.ndarray:
    """Refine the float32 `centers` of float32 `points`.

    `assign(centers)` gives each point's nearest center. A center with no points stays where it is
    if `keep_empty`, and is otherwise dropped.
    """
    for _ in range(iterations):
        nearest = assign(centers)
        sums = membership_matrix(nearest[:, None], len(centers)) @ points
        sizes = np.bincount(nearest, minlength=len(centers)).astype(np.float32)
        means = sums / sizes.clip(1)[:, None]
        centers = np.where(sizes[:, None] > 0, means, centers) if keep_empty else means[sizes > 0]
    return centers
