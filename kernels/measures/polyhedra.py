"""The convex volumes and Feret diameters of 3-D regions, as scikit-image defines them.

Qhull gets only the corners of each plane, and the hull is filled row by row. Import it on use.
"""

import numpy as np
from scipy.spatial import ConvexHull
from scipy.spatial.distance import cdist

from ..runtime.pool import map_ranges, split
from .hulls import Hulls, Outlines, corner_runs

_FACE_CENTERS = np.concatenate([np.eye(3), -np.eye(3)]) / 2
_TOLERANCE = 1e-10  # scikit-image's, for a voxel's center on a facet
_LEAST_SLOPE = 1e-30  # stands for that of a facet along the rows
_COST_OF_PAIR = 30  # `split` then makes blocks of a million pairs


def _hull_of(runs: np.ndarray) -> ConvexHull:
    """The hull of the centers of the voxels' faces, which is never flat."""
    ends = np.concatenate([runs[:, :3], runs[:, [0, 1, 3]]])
    return ConvexHull((ends[:, None] + _FACE_CENTERS).reshape(-1, 3))


def _fill(runs: np.ndarray) -> np.ndarray:
    """The runs of the voxels whose centers are in the hull of some runs that start at 0."""
    facets = _hull_of(runs).equations
    is_right = facets[:, 2] >= 0
    slopes = np.maximum(abs(facets[:, 2]), _LEAST_SLOPE)
    rows = np.indices(runs[:, :2].max(axis=0) + 1).reshape(2, -1).T
    filled = []
    for start, stop in split(len(rows), _COST_OF_PAIR * len(rows) * len(facets)):
        z, y = rows[start:stop, :1], rows[start:stop, 1:]
        reach = (_TOLERANCE - facets[:, 3] - z * facets[:, 0] - y * facets[:, 1]) / slopes
        first = -np.floor(reach[:, ~is_right].min(axis=1))
        last = np.floor(reach[:, is_right].min(axis=1))
        filled.append(np.column_stack([z, y, first, last])[first <= last])
    return np.concatenate(filled).astype(np.int32)


def _diameter(runs: np.ndarray, spacing: tuple[float, ...]) -> float:
    hull = _hull_of(corner_runs(Outlines(runs, np.array([0, len(runs)])), 1).runs)
    points = hull.points[hull.vertices] * spacing
    blocks = split(len(points), _COST_OF_PAIR * len(points) ** 2)
    return max(cdist(points[start:stop], points[start:]).max() for start, stop in blocks)


def polyhedron_hulls(outlines: Outlines, spacing: tuple[float, ...], workers: int) -> Hulls:
    """For 3-D regions of which none is empty, with the (z, y, x) `spacing`."""
    runs, offsets = outlines
    count = len(offsets) - 1
    out = Hulls(np.empty(count), np.empty(count))

    def task(start: int, stop: int) -> None:
        for region in range(start, stop):
            own = runs[offsets[region] : offsets[region + 1]]
            filled = _fill(own - own.min(axis=0)[[0, 1, 2, 2]])
            out.area[region] = np.sum(filled[:, 3] - filled[:, 2] + 1)
            out.diameter[region] = _diameter(filled, spacing)

    map_ranges(task, count, 300_000 * count + 20_000 * len(runs), workers)
    return out
