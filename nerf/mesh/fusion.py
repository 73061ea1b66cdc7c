"""Fuses depth maps into a truncated signed distance function (TSDF) [1], and meshes its zeros.

References
----------
[1] Curless and Levoy, "A Volumetric Method for Building Complex Models from Range Images",
    SIGGRAPH 1996.
"""

from collections.abc import Sequence

import numpy as np
from scipy.ndimage import gaussian_filter, maximum_filter
from skimage.measure import marching_cubes

from ...kernels.runtime.blas import map_items
from ..scene.layout import normalize
from .depth_maps import DepthMap
from .surface import Surface, reaching_rim

TRUNCATION = 4  # in voxels
_BAND = 3  # voxels on each side of a depth map's point
_FREE_WEIGHT = 0.2  # of a ray that passes a voxel by; one that ends squarely near it weighs 1
_MIN_COSINE = 0.3
_MIN_VIEWS = 2
_MIN_WITNESSES, _MIN_UNMATCHED_WITNESSES, _WITNESSES_PER_BACKDROP = 2, 6, 0.5
_AGREEMENT, _MIN_FACING = 2, 0.2  # voxels from a view's depth, and a cosine
_TRIM_ROUNDS = 30  # of smoothing, which closes slits and rounds the rim off
_SMOOTHING, _MIN_KNOWN_SHARE = 0.7, 0.4
_MIN_DISTANCE = 2e-3  # a smaller one would put several vertices in one place
_POINTS_AT_ONCE = 1 << 16


def _pieces(points: np.ndarray) -> list[np.ndarray]:
    return np.array_split(points, len(points) // _POINTS_AT_ONCE + 1)


def _signed_distances(points: np.ndarray, maps: Sequence[DepthMap], reach: float) -> np.ndarray:
    """The TSDF, from -1 inside to 1 outside; NaN where too few views tell.

    A backdrop's rays pass through everything. But part of a plain subject may be taken for one,
    so they are ignored wherever enough views have a surface that is not backdrop.
    """
    sums, weights, views, witnesses, backdrops = np.zeros((5, len(points)), np.float32)
    for depth_map in maps:
        seen, pixels, ahead = depth_map.look_up(points)
        cosines, is_backdrop = depth_map.cosines[pixels], depth_map.is_backdrop[pixels]
        ahead *= np.maximum(cosines, _MIN_COSINE)  # along the normal, and not the ray
        backdrops[seen[is_backdrop]] += 1
        is_known = (ahead > -reach) & ~is_backdrop
        seen, cosines, ahead = seen[is_known], cosines[is_known], ahead[is_known]
        is_near = ahead < reach
        weight = np.where(is_near, cosines, np.float32(_FREE_WEIGHT))
        sums[seen] += weight * np.minimum(ahead / reach, 1)
        weights[seen] += weight
        views[seen] += 1
        witnesses[seen] += is_near
    backdrops[witnesses >= np.maximum(_MIN_WITNESSES, _WITNESSES_PER_BACKDROP * backdrops)] = 0
    sums += _FREE_WEIGHT * backdrops
    weights += _FREE_WEIGHT * backdrops
    is_known = (views + backdrops >= min(_MIN_VIEWS, len(maps))) & (weights > 0)
    return np.divide(sums, weights, out=np.full_like(sums, np.nan), where=is_known)


def _smooth(volume: np.ndarray) -> None:
    """Smooth in place by normalized convolution, which fills pinholes."""
    weights = np.isfinite(volume).astype(np.float32)
    for array in (np.nan_to_num(volume, copy=False), weights):
        gaussian_filter(array, _SMOOTHING, output=array, radius=1)
    np.divide(volume, weights, out=volume, where=(is_known := weights > _MIN_KNOWN_SHARE))
    volume[~is_known] = np.nan


def fuse(maps: Sequence[DepthMap], box: np.ndarray, voxel: float, workers: int) -> np.ndarray:
    """The TSDF on a grid from the box's lowest corner; NaN away from what was seen."""
    shape = np.maximum(np.ceil(np.ptp(box, axis=0) / voxel).astype(int) + 1, 2)
    band = np.zeros(shape, bool)
    for depth_map in maps:
        cells = np.rint((depth_map.points - box[0]) / voxel)
        band[*cells[((cells >= 0) & (cells < shape)).all(axis=1)].astype(np.intp).T] = True
    band = maximum_filter(band, 2 * _BAND + 1)

    def of_piece(cells: np.ndarray) -> np.ndarray:
        points = np.column_stack(np.unravel_index(cells, band.shape)) * voxel + box[0]
        return _signed_distances(points.astype(np.float32), maps, TRUNCATION * voxel)

    volume = np.full(shape, np.nan, np.float32)
    volume[band] = np.concatenate(map_items(of_piece, _pieces(np.flatnonzero(band)), workers))
    _smooth(volume)
    return volume


def zero_surface(volume: np.ndarray, corner: np.ndarray, voxel: float) -> Surface:
    """Mesh the zeros of a volume by marching cubes. It is left open where the volume is NaN."""
    is_known, filled = np.isfinite(volume), np.nan_to_num(volume, nan=1)
    filled[abs(filled) < _MIN_DISTANCE] = _MIN_DISTANCE
    if not filled.min() < 0 < filled.max():
        return Surface(np.empty((0, 3), np.float32), np.empty((0, 3), np.int32))
    cells, faces, *_ = marching_cubes(filled, 0)
    ends = (is_known[*rounded(cells).astype(np.intp).T] for rounded in (np.floor, np.ceil))
    surface = Surface((cells * voxel + corner).astype(np.float32), faces)
    return surface.only(np.logical_and(*ends)[faces].all(axis=1))


def agreed_part(
    surface: Surface, maps: Sequence[DepthMap], is_matched: np.ndarray, voxel: float
) -> Surface:
    """Trim a surface from its outer rim, as far as too few views' depths agree on it.

    More are needed where the photographs' detail is not matched, or is missing.
    """
    points, normals = surface.vertices, surface.normals(rounds=5)
    witnesses, backdrops = np.zeros((2, len(points)), np.float32)
    for depth_map in maps:
        seen, pixels, ahead = depth_map.look_up(points)
        facing = (normalize(depth_map.camera.position - points[seen]) * normals[seen]).sum(axis=1)
        is_near = abs(ahead) * np.maximum(facing, _MIN_COSINE) < _AGREEMENT * voxel
        is_backdrop = depth_map.is_backdrop[pixels]
        witnesses[seen] += is_near & (facing > _MIN_FACING) & ~is_backdrop
        backdrops[seen] += is_backdrop
    least = np.where(is_matched, _MIN_WITNESSES, _MIN_UNMATCHED_WITNESSES)
    least = least.clip(max=max(2 * len(maps) // 3, 1))
    is_doubtful = witnesses < np.maximum(least, _WITNESSES_PER_BACKDROP * backdrops)
    trimmed = surface.smooth(reaching_rim(surface, is_doubtful).astype(np.float32), _TRIM_ROUNDS)
    return surface.only(trimmed[surface.faces].max(axis=1) < 0.5)
