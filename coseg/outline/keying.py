"""Keys an object out of a plain backdrop. A rough mask says which silhouettes are meant."""

import numpy as np

from ...kernels.matting.bands import outline_depths
from ...kernels.matting.keying import compare_with_backdrop, where_dipping, where_smooth
from .backdrop import Backdrop
from .reflections import find_reflection
from .shapes import Pieces, band_trimap, enlarged, grown, opened, sides_of

# Distances are between colors, in 8-bit levels.
_STRONG = 45  # no ringing goes further, and a true hole's edge rises by this much
_RINGING = 2.5  # its reach, over its upper quartile
_BLOCK = 6  # pixels that it spreads over
_MAX_EYE = 0.05  # of the object's area
_HIGHLIGHT = 0.65  # the sharp share of its rim, over that of the whole outline
_MAX_GLINT = 0.01  # of the picture's side
_LATTICE = 28  # pixels around thin struts, in which a dip toward the backdrop may be a gap
_DIP, _DIP_GRAY = 0.7, 170  # its share of the distance around it, and its gray in the trimap
_SHADOW_TINT = 0.15  # how far a shadow's hue may stray, per level that it is darker
_SHADOW_BEND = 4.0  # a shadow's largest second difference, in a picture of 400 pixels or more
_EDGE_RISE = 1.06  # an edge has ended where a step inward gains less than this factor
_MIN_KEPT, _MAX_LOST = 0.3, 0.15  # shares of the rough mask, beyond which the key is not believed


def _stand_out(
    distances: np.ndarray, rough: np.ndarray, tolerance: float, workers: int
) -> tuple[np.ndarray, float]:
    """The pixels that are not the backdrop, and the distance that takes near an edge.

    JPEG rings within a block of an edge. A pale part of the object is told from that by its width.
    """
    differs, strong = distances > tolerance, distances > _STRONG
    pale = grown(~grown(~differs, _BLOCK, workers) & ~strong, _BLOCK, workers)
    depths = outline_depths(strong, _BLOCK, workers)
    ring = distances[(depths > 2) & (depths <= _BLOCK) & ~(strong | rough | pale)]
    ringing = _RINGING * float(np.percentile(ring, 75)) if ring.size else 0
    threshold = max(tolerance, min(ringing, _STRONG))
    return (distances > threshold) | (differs & pale), threshold


def _shadows(
    smooth: np.ndarray, solid: np.ndarray, rough: np.ndarray, step: int, workers: int
) -> np.ndarray:
    """The pieces of `smooth` that fade into the backdrop, where an object would have an edge."""
    if not smooth.any():
        return smooth
    pieces, depths = Pieces(smooth, workers), outline_depths(solid, 2 * step + 3, workers)
    contact = pieces.count(depths == 1)
    fades = (contact > 4 * step) & (contact > 0.6 * pieces.count(depths == 2 * step + 3))
    fades &= pieces.areas > 2 * contact  # the very middle of an edge has no bend either
    return pieces.where(fades & (2 * pieces.count(rough) < np.count_nonzero(solid & rough)))


def _false_holes(
    solid: np.ndarray,
    distances: np.ndarray,
    rough: np.ndarray,
    threshold: float,
    step: int,
    workers: int,
) -> np.ndarray:
    """The gaps in `solid` that are not the backdrop showing through."""
    holes, shore, side = Pieces(~solid, workers), grown(solid, 1, workers), max(solid.shape)
    is_small = holes.enclosed() & (holes.areas < _MAX_EYE * np.count_nonzero(solid))
    is_within = holes.count(rough) > 0.9 * holes.areas
    if not (is_small | is_within).any():
        return np.zeros_like(solid)
    strong = distances > threshold + _STRONG
    is_tinted = holes.count(distances <= threshold / 2) < 0.15 * holes.areas
    is_tinted &= holes.areas > 4 * step**2  # a pinhole is all edge
    # A true hole's edge is about as sharp as the rest of the outline, however blurred that is.
    sharp, rims = holes.count(shore & grown(strong, step + 1, workers)), holes.count(shore)
    is_highlight = sharp * rims.sum() < _HIGHLIGHT * sharp.sum() * rims
    # A glint is a speck far from any real gap.
    is_glint = holes.areas <= (_MAX_GLINT * side) ** 2
    if (is_glint & is_within).any():
        gaps = holes.where(~is_glint)[::step, ::step]
        by_gap = enlarged(grown(gaps, side // (16 * step), workers), step, solid.shape)
        is_glint &= holes.count(by_gap) == 0
    # Nothing floats in a true hole, as a pupil does in the white of an eye.
    pieces = Pieces(shore, workers)
    is_adrift = (pieces.count(holes.where(~is_small)) == 0) & (pieces.count(strong) > 2 * step**2)
    is_adrift &= pieces.enclosed()
    is_eye = is_small & (holes.count(pieces.where(is_adrift)) > 0)
    return holes.where(is_eye | (is_within & (is_tinted | is_highlight | is_glint)))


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


def _trimap(
    distances: np.ndarray, sides: np.ndarray, shadows: np.ndarray, step: int, workers: int
) -> np.ndarray:
    """A band as wide as the edges are, and wider where the backdrop may show further in."""
    chosen = sides == 1
    trimap = band_trimap(sides, _edge_width(distances, sides, 4 * step, workers), 1, workers)
    # Where hairs cross, no pixel is all backdrop.
    by_hair = grown(chosen & ~opened(chosen, step, workers), 3 * step, workers)
    np.minimum(trimap, band_trimap(sides, 5 * step // 2, 1, workers), out=trimap, where=by_hair)
    # Nor is any in a lattice whose gaps are finer than a pixel.
    by_struts = grown(chosen & ~opened(chosen, 3, workers), _LATTICE, workers)
    dips = where_dipping(distances, chosen & by_struts, _DIP, workers)
    np.minimum(trimap, _DIP_GRAY, out=trimap, where=dips)
    if shadows.any():  # their last pixels before the object were not smooth
        np.minimum(trimap, band_trimap(~shadows, 2 * step + 2, 0, workers), out=trimap)
    return trimap


def key_trimap(
    rgb: np.ndarray,
    backdrop: Backdrop,
    rough: np.ndarray,
    inside: np.ndarray | None,
    min_cover: float,
    workers: int,
) -> np.ndarray | None:
    """The trimap of what stands out from the backdrop, less its shadows and its reflection.

    None if the object in `rough` is too like the backdrop to be told from it.
    """
    side, tolerance = max(rough.shape), backdrop.tolerance
    step = min(max(round(side / 500), 2), 30)  # pixels, about the width of a sharp edge
    distances, is_dimmed = compare_with_backdrop(
        rgb, backdrop.by_row, backdrop.by_column, (tolerance, _SHADOW_TINT), workers
    )
    if inside is not None:
        distances *= inside
    solid, threshold = _stand_out(distances, rough, tolerance, workers)
    if (floor := find_reflection(rgb, backdrop, solid, distances)) is not None:
        solid, rough = solid & ~floor, rough & ~floor
    bend = _SHADOW_BEND * min(max(400 / side, 1), 2) ** 2 + tolerance / 2
    smooth = where_smooth(distances, solid & is_dimmed, step, bend, workers)
    shadows = _shadows(smooth, solid, rough, step, workers)
    solid &= ~shadows
    solid |= _false_holes(solid, distances, rough, threshold, step, workers)
    shadows &= ~solid  # a highlight's rim fades as a shadow does
    chosen = choose_silhouettes(solid, rough, min_cover, workers)

    area, kept = np.count_nonzero(rough), np.count_nonzero(rough & chosen)
    lost = np.count_nonzero(rough & ~chosen & ~shadows & (distances > tolerance))
    if kept < min(_MIN_KEPT, min_cover) * area or lost > _MAX_LOST * area:
        return None
    return _trimap(distances, sides_of(chosen, inside), shadows, step, workers)
