"""Keys an object out of a plain backdrop. A rough mask says which silhouettes are meant."""

import numpy as np

from ....kernels.matting.bands import outline_depths
from ....kernels.matting.keying import compare_with_backdrop, where_smooth
from .backdrop import Backdrop
from .shapes import Pieces, band_trimap, grown, opened, sides_of

# Distances are between colors, in 8-bit levels.
_STRONG = 45  # no ringing goes further, and a true hole's edge rises by this much
_RINGING = 2.5  # its reach, over its upper quartile
_SHADOW_TINT = 0.15  # how far a shadow's hue may stray, per level that it is darker
_SHADOW_BEND = 4.0  # a shadow's largest second difference, in a picture of 400 pixels or more
_EDGE_RISE = 1.04  # an edge has ended where a step inward gains less than this factor
_MIN_KEPT, _MAX_LOST = 0.3, 0.15  # shares of the rough mask, beyond which the key is not believed


def _threshold(distances: np.ndarray, rough: np.ndarray, tolerance: float, workers: int) -> float:
    """The distance beyond which a pixel is not the backdrop. JPEG rings, but only near edges."""
    strong = distances > _STRONG
    depths = outline_depths(strong, 6, workers)
    ring = distances[(depths > 2) & (depths <= 6) & ~strong & ~rough]
    ringing = _RINGING * float(np.percentile(ring, 75)) if ring.size else 0
    return max(tolerance, min(ringing, _STRONG))


def _shadows(
    smooth: np.ndarray, solid: np.ndarray, rough: np.ndarray, step: int, workers: int
) -> np.ndarray:
    """The pieces of `smooth` that fade into the backdrop, where an object would have an edge."""
    if not smooth.any():
        return smooth
    pieces, depths = Pieces(smooth, workers), outline_depths(solid, 2 * step + 3, workers)
    contact = pieces.count(depths == 1)
    fades = (contact > 4 * step) & (contact > 0.6 * pieces.count(depths == 2 * step + 3))
    return pieces.where(fades & (2 * pieces.count(rough) < np.count_nonzero(solid & rough)))


def _false_holes(
    solid: np.ndarray,
    distances: np.ndarray,
    rough: np.ndarray,
    threshold: float,
    step: int,
    workers: int,
) -> np.ndarray:
    """The gaps within the rough mask that are off the backdrop's color, or fade like highlights."""
    holes, shore = Pieces(~solid, workers), grown(solid, 1, workers)
    is_tinted = holes.count(distances <= threshold / 2) < 0.15 * holes.areas
    is_tinted &= holes.areas > 4 * step**2  # a pinhole is all edge
    by_edge = grown(distances > threshold + _STRONG, step + 1, workers)
    is_soft = 2 * holes.count(shore & by_edge) <= holes.count(shore)
    return holes.where((holes.count(rough) > 0.9 * holes.areas) & (is_tinted | is_soft))


def choose_silhouettes(
    solid: np.ndarray, rough: np.ndarray, min_cover: float, workers: int
) -> np.ndarray:
    """The pieces of `solid` of which `rough` covers more than `min_cover`.

    Of a piece that it covers less, the thick parts that it leaves out are other things.
    """
    pieces = Pieces(grown(solid, 1, workers), workers)  # a faint hair comes in dashes
    covered = pieces.count(solid & rough)
    is_whole = covered > min_cover * pieces.count(solid)
    chosen = solid & pieces.where(is_whole)
    if (in_part := ~is_whole & (covered > 0.02 * covered.sum())).any():
        rest = solid & pieces.where(in_part)
        rest &= ~opened(rest & ~rough, max(max(solid.shape) // 60, 2), workers)
        pieces = Pieces(rest, workers)
        chosen |= pieces.where(pieces.count(rough) > 0.3 * pieces.areas)
    return chosen


def _edge_width(distances: np.ndarray, sides: np.ndarray, limit: int, workers: int) -> int:
    """The depth at which the object has, on average, stopped drawing away from the backdrop."""
    depths = outline_depths(sides, limit, workers)
    near = (sides == 1) & (depths <= limit)
    counts = np.bincount(depths[near], minlength=limit + 2)[1:]
    means = np.bincount(depths[near], distances[near], limit + 2)[1:] / np.maximum(counts, 1)
    return int(np.argmax(means[1:] < _EDGE_RISE * means[:-1])) + 1


def key_trimap(
    rgb: np.ndarray,
    backdrop: Backdrop,
    rough: np.ndarray,
    inside: np.ndarray | None,
    min_cover: float,
    workers: int,
) -> np.ndarray | None:
    """The trimap of what stands out from the backdrop, less its shadows.

    None if the object in `rough` is too like the backdrop to be told from it.
    """
    side, tolerance = max(rough.shape), backdrop.tolerance
    step = min(max(round(side / 500), 2), 30)  # pixels, about the width of a sharp edge
    distances, is_dimmed = compare_with_backdrop(
        rgb, backdrop.by_row, backdrop.by_column, (tolerance, _SHADOW_TINT), workers
    )
    if inside is not None:
        distances *= inside
    threshold = _threshold(distances, rough, tolerance, workers)
    solid = distances > threshold
    bend = _SHADOW_BEND * min(max(400 / side, 1), 2) ** 2 + tolerance / 2
    smooth = where_smooth(distances, solid & is_dimmed, step, bend, workers)
    shadows = _shadows(smooth, solid, rough, step, workers)
    solid &= ~shadows
    solid |= _false_holes(solid, distances, rough, threshold, step, workers)
    chosen = choose_silhouettes(solid, rough, min_cover, workers)

    area, lost = np.count_nonzero(rough), rough & ~chosen & ~shadows & (distances > tolerance)
    if (
        np.count_nonzero(rough & chosen) < _MIN_KEPT * area
        or np.count_nonzero(lost) > _MAX_LOST * area
    ):
        return None
    sides = sides_of(chosen, inside)
    trimap = band_trimap(sides, _edge_width(distances, sides, 4 * step, workers), 1, workers)
    # Where hairs cross, the backdrop shows through far from any pixel that is all backdrop.
    by_hair = grown(chosen & ~opened(chosen, step, workers), 3 * step, workers)
    np.minimum(trimap, band_trimap(sides, 5 * step // 2, 1, workers), out=trimap, where=by_hair)
    if shadows.any():  # their last pixels before the object were not smooth
        np.minimum(trimap, band_trimap(~shadows, 2 * step + 2, 0, workers), out=trimap)
    return trimap
