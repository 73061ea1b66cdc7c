"""The k-nearest-neighbor graph of image descriptors."""

import math

import numpy as np

from ...core.arrays import check_array
from ...core.checks import check_int
from ...core.threads import check_workers
from ...core.typing import ArrayLike
from ...kernels.runtime.blas import map_items
from ..kmeans import kmeans, membership_matrix

_DISTANCES_AT_ONCE = 1 << 21
_CELLS_SEARCHED, _SAMPLES_PER_CELL, _ITERATIONS = 12, 32, 4


def _nearest(queries: np.ndarray, rows: np.ndarray, count: int, workers: int) -> np.ndarray:
    """For each query, the `count` nearest rows, nearest first."""
    half_norms = np.einsum("ij,ij->i", rows, rows) / 2
    step = max(_DISTANCES_AT_ONCE // len(rows), 64)

    def search(start: int) -> np.ndarray:
        distances = queries[start : start + step] @ rows.T
        np.subtract(half_norms, distances, out=distances)
        chosen = distances.argpartition(count - 1, axis=1)[:, :count]
        order = np.take_along_axis(distances, chosen, 1).argsort(axis=1, kind="stable")
        return np.take_along_axis(chosen, order, 1)

    return np.concatenate(map_items(search, range(0, len(queries), step), workers))


def _nearest_by_cells(rows: np.ndarray, count: int, workers: int) -> np.ndarray:
    """Approximate neighbors by an inverted file: each row searches in and near its k-means cell."""
    size = math.isqrt(_CELLS_SEARCHED * len(rows))
    rng = np.random.default_rng(0)
    sample = rows[rng.permutation(len(rows))[: _SAMPLES_PER_CELL * size]]
    centers = kmeans(
        sample,
        sample[:size],
        lambda centers: _nearest(sample, centers, 1, workers)[:, 0],
        _ITERATIONS,
        keep_empty=False,
    )
    cells = _nearest(rows, centers, min(_CELLS_SEARCHED, len(centers)), workers)
    inside, near = (
        membership_matrix(chosen, len(centers)).tocsr() for chosen in (cells[:, :1], cells)
    )
    nearest = np.empty((len(rows), count), np.intp)

    def search(cell: int) -> None:
        queries, others = (m.indices[m.indptr[cell] : m.indptr[cell + 1]] for m in (inside, near))
        if len(others) < count:
            others = np.arange(len(rows))
        if len(queries):
            nearest[queries] = others[_nearest(rows[queries], rows[others], count, 1)]

    map_items(search, range(len(centers)), workers)
    return nearest


def neighbor_graph(
    descriptors: ArrayLike, n_neighbors: int = 5, *, exact: bool = True, workers: int | None = None
) -> np.ndarray:
    """Link each of (N, d) descriptors to its nearest others, by Euclidean distance.

    With few images, all are linked. Memory grows as N. Time grows as N²; or, without `exact`, as
    N^1.5, and a few links then go to images that are a little less near.

    Returns
    -------
    edges : (E, 2) integer array
        Sorted pairs (i, j), each of them both ways.

    Raises
    ------
    ValueError
        If `descriptors` is not a 2-D array of finite numbers.

    Examples
    --------
    >>> from smalti import coseg
    >>> coseg.neighbor_graph([[0], [1], [5]], 1).tolist()
    [[0, 1], [1, 0], [1, 2], [2, 1]]
    """
    rows = check_array(descriptors, "descriptors")
    if rows.ndim != 2 or not np.isfinite(rows).all():
        raise ValueError(f"descriptors must be (N, d) finite numbers, not shape {rows.shape}")
    count, size = min(check_int(n_neighbors, "n_neighbors", 0), len(rows) - 1), len(rows)
    if count <= 0:
        return np.empty((0, 2), np.intp)
    if exact:
        rows = rows.astype(float)
        nearest = _nearest(rows, rows, count + 1, check_workers(workers))
    else:
        rows = (rows - rows.mean(axis=0)).astype(np.float32, copy=False)
        nearest = _nearest_by_cells(rows, count + 1, check_workers(workers))
    # Each row drops itself or, among so many copies that it was left out, its farthest.
    own = np.arange(size)[:, None]
    others = np.take_along_axis(nearest, (nearest == own).argsort(axis=1, kind="stable"), 1)[:, :-1]
    keys = np.unique(np.concatenate([own * size + others, others * size + own]))
    return np.column_stack(np.divmod(keys, size))
