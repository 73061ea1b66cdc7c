"""Finds the plain bars around a video's picture."""

import numpy as np

_TOLERANCE = 20  # gray levels of compression noise
_MIN_BAR, _BLUR = 4, 2  # pixels: the thinnest bar, and what its edge smears
_MAX_ASYMMETRY = 0.02  # of the frame's side


def _span(is_picture: np.ndarray) -> slice:
    """The rows between two bars, which are of one width and end in straight edges; else all."""
    shares, whole = is_picture.mean(axis=1), slice(0, len(is_picture))
    rows = np.flatnonzero(shares > 0.6 * shares.max())  # a subtitle in a bar fills less
    if len(rows) <= 4 * _BLUR:
        return whole
    first, last = int(rows[0]), int(rows[-1])
    widths = first, len(shares) - 1 - last
    if min(widths) < _MIN_BAR or np.ptp(widths) > max(_MAX_ASYMMETRY * len(shares), _BLUR):
        return whole
    # An object on a plain backdrop tapers instead.
    if shares[[first - _BLUR - 1, last + _BLUR + 1]].max() > 0.2 * shares.max():
        return whole
    return slice(first + _BLUR, last + 1 - _BLUR)


def picture_box(darkest: np.ndarray, brightest: np.ndarray) -> tuple[int, int, int, int]:
    """The left, top, right and bottom of the picture, from each pixel's range of gray over time."""
    bar = np.median(darkest[[0, 0, -1, -1], [0, -1, 0, -1]])
    is_picture = (brightest > bar + _TOLERANCE) | (darkest < bar - _TOLERANCE)
    rows, columns = _span(is_picture), _span(is_picture.T)
    return columns.start, rows.start, columns.stop, rows.stop
