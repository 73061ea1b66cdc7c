"""Takes the background's color out of the pixels that a matte makes translucent."""

from functools import partial

import numpy as np

from ..runtime.jit import kernel, unsigned
from ..runtime.pool import map_ranges

BACK_VARIANCE = 0.25  # of the guess at the background, over that at the foreground


@kernel
def _unmix(
    rgb: np.ndarray, alpha: np.ndarray, colors: np.ndarray, out: np.ndarray, start: int, stop: int
) -> None:
    for y in range(start, stop):
        for x in range(unsigned(alpha.shape[1])):
            level = alpha[y, x]
            if level == 255:
                for channel in range(3):
                    out[y, x, channel] = rgb[y, x, channel]
                out[y, x, 3] = level
            elif level:
                share = level / 255
                gain = share / (share**2 + BACK_VARIANCE * (1 - share) ** 2)
                for channel in range(3):
                    fore, back = colors[y, x, channel], colors[y, x, 3 + channel]
                    missed = rgb[y, x, channel] - share * fore - (1 - share) * back
                    out[y, x, channel] = min(max(fore + gain * missed, 0), 255) + 0.5
                out[y, x, 3] = level


def unmix(rgb: np.ndarray, alpha: np.ndarray, colors: np.ndarray, workers: int) -> np.ndarray:
    """Straight RGBA. Opaque pixels keep their color, and transparent ones are blank.

    `colors` has a guess at each pixel's foreground and background. Both move as little as they
    must for their mixture to be the pixel.
    """
    out = np.zeros((*alpha.shape, 4), np.uint8)
    map_ranges(partial(_unmix, rgb, alpha, colors, out), len(out), alpha.size, workers)
    return out
