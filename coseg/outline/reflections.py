"""Finds an object's reflection in a glossy floor: its mirror image, which fades with depth.

Each column is mirrored about its own row, since the foot of a solid object is no straight line.
"""

from typing import NamedTuple

import numpy as np
import scipy.ndimage
from PIL import Image

from .backdrop import Backdrop

_SMALL_SIDE = 160  # pixels of the copy that is searched
_MAX_GAIN = 0.8  # of a reflection's contrast, over its object's
# How far its color may stray from a dimmed copy, per level of its contrast: with the pixel's own
# gain, and with that of its depth.
_HUE_SLACK, _SLACK = 0.15, 0.35
_MISMATCH, _BEND = (
    1.5,
    4.0,
)  # the costs of a pixel that is no copy, and of a bend by one row
_FAINT_END, _MIN_FAINT_COLUMNS = 0.45, 0.15  # of a column's contrast; and the share that end so
_MIN_MATCH = 0.75  # the share of the pixels below the line that one fading gain must explain
_FADE = 0.85  # the gain in the deepest third, over that in the first
_MIN_DEPTH = 6  # pixels of the small copy


class _Mirrored(NamedTuple):
    """(depths, columns, 3) contrasts with the backdrop, at equal distances from a line."""

    above: np.ndarray
    below: np.ndarray

    def gains(self) -> np.ndarray:
        return _dot(self.above, self.below) / (_dot(self.above, self.above) + 1)

    def matches(self, gains: np.ndarray, tolerance: float, slack: float) -> np.ndarray:
        """Whether each pixel below is the one above, times its gain."""
        errors = self.below - gains[..., None] * self.above
        return _length(errors) < tolerance / 2 + slack * _length(self.below)


def _dot(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    return np.einsum("...i,...i", one, other)


def _length(colors: np.ndarray) -> np.ndarray:
    return np.sqrt(_dot(colors, colors))


def _contrasts(rgb: np.ndarray, backdrop: Backdrop, stride: int) -> np.ndarray:
    """A small copy of the picture, less its backdrop."""
    small = np.asarray(Image.fromarray(rgb).reduce(stride), np.float32)
    rows, columns = (
        np.minimum(np.arange(0, side, stride) + stride // 2, side - 1) for side in rgb.shape[:2]
    )
    behind = backdrop.by_row[rows] @ backdrop.by_column[:, columns]
    return small - behind.swapaxes(1, 2).clip(0, 255)


def _fades_out(strengths: np.ndarray, is_solid: np.ndarray) -> bool:
    """Whether many columns end faintly or at the frame, where an object would have an edge."""
    columns = np.flatnonzero(is_solid.any(axis=0))
    from_bottom = is_solid[::-1, columns].argmax(axis=0)
    ends = strengths[(len(strengths) - 3 - from_bottom).clip(0), columns]
    is_faint = (ends < _FAINT_END * strengths[:, columns].max(axis=0)) | (from_bottom == 0)
    return bool(is_faint.sum() > _MIN_FAINT_COLUMNS * len(columns))


def _line_scores(contrasts: np.ndarray, is_solid: np.ndarray, tolerance: float) -> np.ndarray:
    """(rows + 1, columns): how well what lies from each row down mirrors what lies above it."""
    height, width = is_solid.shape
    padded = np.concatenate([np.zeros_like(contrasts), contrasts])
    scores = np.zeros((height + 1, width))
    for line in range(height):
        pair = _Mirrored(padded[2 * line : height + line][::-1], contrasts[line:])
        gains = pair.gains()
        is_copy = (gains > 0) & (gains < _MAX_GAIN) & pair.matches(gains, tolerance, _HUE_SLACK)
        scores[line] = (np.where(is_copy, 1, -_MISMATCH) * is_solid[line:]).sum(axis=0)
    return scores


def _best_line(scores: np.ndarray) -> np.ndarray:
    """The row in each column of the path with the highest score, by dynamic programming."""
    rows = np.arange(len(scores))
    bends = _BEND * abs(rows[:, None] - rows)
    totals = scores.T.copy()
    for column in range(1, len(totals)):
        totals[column] += (totals[column - 1] - bends).max(axis=1)
    line = [totals[-1].argmax()]
    for total in totals[-2::-1]:
        line.append((total - bends[line[-1]]).argmax())
    return np.array(line[::-1])


def _is_reflection(
    contrasts: np.ndarray, is_solid: np.ndarray, line: np.ndarray, tolerance: float
) -> bool:
    """Whether one gain for each depth explains what lies below the line, and falls."""
    height, width = is_solid.shape
    depths, columns = np.ogrid[:height, :width]
    over, under = line - 1 - depths, line + depths
    is_below = (under < height) & is_solid[under.clip(max=height - 1), columns]
    pair = _Mirrored(
        contrasts[over.clip(0), columns] * (over >= 0)[..., None],
        contrasts[under.clip(max=height - 1), columns] * (under < height)[..., None],
    )
    pair = _Mirrored(*scipy.ndimage.gaussian_filter(pair, (0, 1, 1, 0)))  # as the floor may blur
    counts = is_below.sum(axis=1)
    deepest = int(counts.cumsum().searchsorted(0.95 * counts.sum())) + 1
    if deepest < _MIN_DEPTH:
        return False
    powers = (_dot(pair.above, pair.above) * is_below).sum(axis=1) + 1
    gains = (_dot(pair.above, pair.below) * is_below).sum(axis=1) / powers
    first, _, last = (
        np.average(gains[third], weights=powers[third])
        for third in np.array_split(np.arange(deepest), 3)
    )
    is_due = (gains[:, None] * _length(pair.above) > 2 * tolerance) & (under < height)
    matched = pair.matches(gains[:, None], tolerance, _SLACK)[is_below | is_due].mean()
    return bool(matched > _MIN_MATCH and last < _FADE * first)


def _snapped(line: np.ndarray, distances: np.ndarray, reach: int) -> np.ndarray:
    """The line, moved to the steepest fall in contrast that lies within `reach` rows."""
    rows = (line + np.arange(-reach - 1, reach + 1)[:, None]).clip(0, len(distances) - 1)
    near = np.take_along_axis(distances, rows, axis=0).astype(np.int16)
    return line - reach + np.diff(near, axis=0).argmin(axis=0)


def find_reflection(
    rgb: np.ndarray, backdrop: Backdrop, solid: np.ndarray, distances: np.ndarray
) -> np.ndarray | None:
    """Every pixel below the feet of what is `solid`, if its lower part is a reflection."""
    stride = -(-max(solid.shape) // _SMALL_SIDE)
    is_solid = np.asarray(Image.fromarray(solid * np.uint8(255)).reduce(stride)) > 127
    if not _fades_out(distances[::stride, ::stride], is_solid):
        return None
    spans = (np.flatnonzero(is_solid.any(axis=axis)) for axis in (1, 0))
    rows, columns = (slice(span[0], span[-1] + 1) for span in spans)
    contrasts, is_solid = _contrasts(rgb, backdrop, stride)[rows, columns], is_solid[rows, columns]
    line = _best_line(_line_scores(contrasts, is_solid, backdrop.tolerance))
    if not _is_reflection(contrasts, is_solid, line, backdrop.tolerance):
        return None
    middles = (np.arange(columns.start, columns.stop) + 0.5) * stride - 0.5
    feet = np.interp(np.arange(solid.shape[1]), middles, (rows.start + line) * stride)
    feet = _snapped(feet.round().astype(int), distances, 2 * stride)
    return np.arange(len(solid))[:, None] >= feet
