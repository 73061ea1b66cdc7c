"""Fuses depth maps into a truncated signed distance function (TSDF) [1], and meshes its zeros.

References
----------
[1] Curless and Levoy, "A Volumetric Method for Building Complex Models from Range Images",
    SIGGRAPH 1996.
"""

from collections.abc import Sequence

import numpy as np
from scipy.ndimage import gaussian_filter, maximum_filter
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from skimage.measure import marching_cubes

from ...kernels.runtime.blas import map_items
from .depth_maps import DepthMap

_TRUNCATION = 4  # in voxels
_BAND = 3  # voxels on each side of a depth map's point
_FREE_WEIGHT = 0.2  # of a ray that passes a voxel by; one that ends squarely near it weighs 1
_MIN_COSINE = 0.3
_MIN_VIEWS = 2
_SMOOTHING, _MIN_KNOWN_SHARE = 0.7, 0.4
_POINTS_AT_ONCE = 1 << 16


def _pieces(points: np.ndarray) -> list[np.ndarray]:
    return np.array_split(points, len(points) // _POINTS_AT_ONCE + 1)


def _signed_distances(points: np.ndarray, maps: Sequence[DepthMap], reach: float) -> np.ndarray:
    """The TSDF, from -1 inside to 1 outside; NaN where too few views tell."""
    sums, weights, views = np.zeros((3, len(points)), np.float32)
    for depth_map in maps:
        seen, pixels, ahead = depth_map.look_up(points)
        cosines = depth_map.cosines[pixels]
        ahead *= np.maximum(cosines, _MIN_COSINE)  # along the normal, and not the ray
        is_known = ahead > -reach
        seen, cosines, ahead = seen[is_known], cosines[is_known], ahead[is_known]
        is_near = ahead < reach
        weight = np.where(is_near, cosines, np.float32(_FREE_WEIGHT))
        sums[seen] += weight * np.minimum(ahead / reach, 1)
        weights[seen] += weight
        views[seen] += 1
    is_known = (views >= min(_MIN_VIEWS, len(maps))) & (weights > 0)
    return np.divide(sums, weights, out=np.full_like(sums, np.nan), where=is_known)


def _smooth(volume: np.ndarray) -> np.ndarray:
    """Smooth in place by normalized convolution, which fills pinholes. Flags the known voxels."""
    weights = np.isfinite(volume).astype(np.float32)
    for array in (np.nan_to_num(volume, copy=False), weights):
        gaussian_filter(array, _SMOOTHING, output=array, radius=1)
    np.divide(volume, weights, out=volume, where=(is_known := weights > _MIN_KNOWN_SHARE))
    volume[~is_known] = 1
    return is_known


def fuse(
    maps: Sequence[DepthMap], box: np.ndarray, voxel: float, workers: int
) -> tuple[np.ndarray, np.ndarray]:
    """The vertices and triangles of the surface in the box. What no view saw is left open."""
    shape = np.maximum(np.ceil(np.ptp(box, axis=0) / voxel).astype(int) + 1, 2)
    band = np.zeros(shape, bool)
    for depth_map in maps:
        cells = np.rint((depth_map.points - box[0]) / voxel)
        band[*cells[((cells >= 0) & (cells < shape)).all(axis=1)].astype(np.intp).T] = True
    band = maximum_filter(band, 2 * _BAND + 1)

    def of_piece(cells: np.ndarray) -> np.ndarray:
        points = np.column_stack(np.unravel_index(cells, band.shape)) * voxel + box[0]
        return _signed_distances(points.astype(np.float32), maps, _TRUNCATION * voxel)

    volume = np.full(shape, np.nan, np.float32)
    volume[band] = np.concatenate(map_items(of_piece, _pieces(np.flatnonzero(band)), workers))
    is_known = _smooth(volume)
    if not volume.min() < 0 < volume.max():
        return np.empty((0, 3), np.float32), np.empty((0, 3), np.int32)
    cells, faces, *_ = marching_cubes(volume, 0, allow_degenerate=False)
    ends = (is_known[*rounded(cells).astype(np.intp).T] for rounded in (np.floor, np.ceil))
    is_seen = np.logical_and(*ends)
    return (cells * voxel + box[0]).astype(np.float32), faces[is_seen[faces].all(axis=1)]


def without_floaters(
    vertices: np.ndarray, faces: np.ndarray, min_share: float
) -> tuple[np.ndarray, np.ndarray]:
    """The connected components that have at least this share of the largest one's triangles."""
    edges = faces[:, :2].ravel(), faces[:, 1:].ravel()
    graph = coo_array((np.ones(len(edges[0]), bool), edges), (len(vertices),) * 2)
    components = connected_components(graph, directed=False)[1][faces[:, 0]]
    sizes = np.bincount(components)
    used, kept = np.unique(faces[sizes[components] >= min_share * sizes.max()], return_inverse=True)
    return vertices[used], kept.reshape(-1, 3).astype(np.int32)


def vertex_colors(
    vertices: np.ndarray, maps: Sequence[DepthMap], voxel: float, workers: int
) -> np.ndarray:
    """Blend the views' colors, preferring those that see a vertex squarely and unhidden."""

    def of_piece(points: np.ndarray) -> np.ndarray:
        sums, weights = np.zeros((len(points), 3)), np.full(len(points), 1e-30)
        for depth_map in maps:
            seen, pixels, ahead = depth_map.look_up(points)
            is_unhidden = 1 / (1 + (ahead.astype(float) / (2 * voxel)) ** 2)
            weight = (depth_map.cosines[pixels] + 0.01) ** 4 * is_unhidden**3
            sums[seen] += weight[:, None] * depth_map.colors[pixels]
            weights[seen] += weight
        return sums / weights[:, None]

    return np.concatenate(map_items(of_piece, _pieces(vertices), workers), dtype=np.float32)
