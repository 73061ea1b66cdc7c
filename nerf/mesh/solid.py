"""Completes the signed distances around an open surface, into one solid on a flat base."""

from collections.abc import Sequence

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree
from skimage.morphology import convex_hull_image

from ..scene.layout import normalize
from .depth_maps import DepthMap
from .fusion import TRUNCATION, zero_surface
from .surface import Surface, decimate, watertight

_REACH = 3  # voxels from the surface, within which its distances are kept
_COARSE_SIDE = 96  # of the grid on which the unseen part is guessed
_DIFFUSION_ROUNDS = 30
_CLEAR_SHARE = 0.5  # of the views that frame a point; if so many see through it, it is outside
_MIN_PIECE = 0.02  # of the largest piece's volume
_BASE_THICKNESS, _PILLAR_RADIUS = 0.02, 0.025  # of the longest side
_FACING_DOWN = 0.9  # a cosine
_BLENDING_ROUNDS = 5
_MIN_BASE = 2  # voxels of its thickness
_SUNK = 2  # voxels of the subject that lie within the base
_FOOT = 0.15  # the share of the height whose outline the base takes in
_STANCE = 0.2  # of the height: the least distance from below the center of mass to the base's edge


def _clear_shares(points: np.ndarray, maps: Sequence[DepthMap], voxel: float) -> np.ndarray:
    """Of the views that frame each point, the share that see through it."""
    framed, clear = np.zeros((2, len(points)), np.float32)
    for depth_map in maps:
        seen, pixels, ahead = depth_map.look_up(points)
        framed[seen] += 1
        clear[seen] += (ahead > TRUNCATION * voxel) | depth_map.is_backdrop[pixels]
    return clear / np.maximum(framed, 1)


def _completed(
    volume: np.ndarray, corner: np.ndarray, voxel: float, maps: Sequence[DepthMap]
) -> np.ndarray:
    """Fill the NaNs with the nearest known sign, and smooth that by diffusion."""
    step = -(-max(volume.shape) // _COARSE_SIDE)
    coarse = volume[::step, ::step, ::step]
    points = np.indices(coarse.shape).reshape(3, -1).T * (step * voxel) + corner
    shares = _clear_shares(points.astype(np.float32), maps, voxel).reshape(coarse.shape)
    coarse = np.where(np.isnan(coarse) & (shares > _CLEAR_SHARE), 1, coarse)
    is_unknown = np.isnan(coarse)
    nearest = ndimage.distance_transform_edt(is_unknown, return_indices=True)[1]
    known = np.sign(np.nan_to_num(coarse[*nearest], nan=1))
    # What lies unseen under the subject holds it up.
    is_covered = np.minimum.accumulate(known[:, ::-1], axis=1)[:, ::-1] < 0
    guess = np.where(is_unknown & is_covered & (shares == 0), -1, known)
    for _ in range(_DIFFUSION_ROUNDS):
        guess = np.where(is_unknown, ndimage.uniform_filter(guess, 3), known)
    for axis, size in enumerate(volume.shape):
        guess = guess.take(np.rint(np.arange(size) / step).astype(int), axis, mode="clip")
    is_guessed = np.isnan(volume)
    filled = np.where(is_guessed, ndimage.uniform_filter(guess, 2 * step + 1), volume)
    return np.where(is_guessed, ndimage.uniform_filter(filled, 3), volume)


def _standing(volume: np.ndarray, thickness: int) -> np.ndarray:
    """Join the large pieces to a base, with a pillar under each that floats, and drop the rest.

    The volume's second axis points up, and its first `thickness` layers are the base's.
    """
    pieces, _ = ndimage.label(volume < 0)
    sizes = np.bincount(pieces.ravel())
    sizes[0] = 0
    is_large = sizes >= _MIN_PIECE * sizes.max()
    is_solid = is_large[pieces]
    volume = np.where((pieces > 0) & ~is_solid, 1, volume)
    x, z = np.indices(volume[:, 0].shape)
    height, (center_x, _, center_z) = volume.shape[1], ndimage.center_of_mass(is_solid)
    outline = is_solid[:, : thickness + round(_FOOT * height)].any(axis=1)
    outline |= np.hypot(x - center_x, z - center_z) <= max(_STANCE * height, 1)
    radius = max(_PILLAR_RADIUS * max(volume.shape), 1.5)
    for number, bounds in enumerate(ndimage.find_objects(pieces), 1):
        if is_large[number] and bounds[1].start >= thickness:
            top = bounds[1].start + _SUNK
            lowest = np.argwhere((pieces[:, :top] == number).any(axis=1))
            foot = lowest[np.linalg.norm(lowest - lowest.mean(axis=0), axis=1).argmin()]
            pillar = (np.hypot(x - foot[0], z - foot[1]) - radius) / TRUNCATION
            volume[:, :top] = np.minimum(volume[:, :top], pillar[:, None])
            outline |= pillar < 0
    outside = ndimage.distance_transform_edt(~convex_hull_image(outline))
    base = ndimage.gaussian_filter(outside - radius, 1.5) / TRUNCATION
    volume[:, :thickness] = np.minimum(volume[:, :thickness], base[:, None])
    return volume


def solidify(
    surface: Surface, volume: np.ndarray, corner: np.ndarray, voxel: float, maps: Sequence[DepthMap]
) -> Surface:
    """A closed mesh around a part of the volume's `zero_surface`, within that part's box."""
    cells = np.rint((surface.vertices - corner) / voxel).astype(int)
    is_near = np.zeros(volume.shape, bool)
    is_near[*cells.T] = True
    low, high = (cells.min(axis=0) - 1).clip(0), cells.max(axis=0) + 2
    window = tuple(map(slice, low, high))
    is_near = ndimage.maximum_filter(is_near[window], 2 * _REACH + 1)
    corner = corner + low * voxel
    volume = _completed(np.where(is_near, volume[window], np.nan), corner, voxel, maps)
    if not (volume < 0).any():
        return surface.only(np.zeros(len(surface.faces), bool))
    below = max(round(_BASE_THICKNESS * max(volume.shape)), _MIN_BASE)
    margin = round(max(_STANCE * volume.shape[1] - min(volume.shape) / 2, 0)) + 3 * below
    volume = np.pad(volume, ((margin, margin), (below, 0), (margin, margin)), constant_values=1)
    volume = _standing(volume, below + _SUNK)
    # Within a voxel of the surface the distances stay, and so the sides that the box cuts are flat.
    volume = np.pad(volume.clip(-1 / TRUNCATION, 1 / TRUNCATION), 1, constant_values=1 / TRUNCATION)
    corner = corner - np.add((margin, below, margin), 1) * voxel
    return watertight(zero_surface(volume, corner, voxel))


def freedom_to_move(solid: Surface, seen: Surface, voxel: float) -> np.ndarray:
    """For each of a solid's vertices, 1 near the surface that was seen, and 0 elsewhere."""
    distances, _ = KDTree(seen.vertices).query(solid.vertices, distance_upper_bound=voxel)
    is_seen = np.isfinite(distances).astype(np.float32)
    above_floor = (solid.vertices[:, 1] - solid.vertices[:, 1].min()) / voxel
    return solid.smooth(is_seen, _BLENDING_ROUNDS) * (above_floor - _MIN_BASE).clip(0, 1)


def decimate_solid(solid: Surface, count: int) -> Surface:
    """Decimate a solid, and keep it watertight and its base flat."""
    floor = solid.vertices[:, 1].min()
    thickness = _BASE_THICKNESS * np.ptp(solid.vertices, axis=0).max()
    for share in (1, 0.95, 0.8, 0.5):  # mending may add triangles
        fewer = decimate(solid, int(share * count))
        heights = fewer.vertices[:, 1]
        is_underside = normalize(fewer.area_vectors())[:, 1] < -_FACING_DOWN
        is_underside &= heights[fewer.faces].max(axis=1) < floor + thickness
        heights[heights < floor] = heights[fewer.faces[is_underside]] = floor
        if len((fewer := watertight(fewer)).faces) <= count:
            break
    return fewer
