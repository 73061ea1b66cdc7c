"""A fixed, evenly spread sample of an image's pixels."""

import numpy as np

POSITIONS = np.sort(np.arange(2048) * (5**0.5 - 1) / 2 % 1)


def sample_pixels(pixels: int, mask: np.ndarray) -> np.ndarray:
    """Flat indices, with repeats, inside `mask`, which has a pixel inside or is an empty array."""
    chosen = (POSITIONS * pixels).astype(np.intp)
    if mask.size:
        chosen = chosen[mask.reshape(-1)[chosen] != 0]
        if len(chosen) < len(POSITIONS) // 4:
            inside = np.flatnonzero(mask.view(bool))
            chosen = inside[(POSITIONS * len(inside)).astype(np.intp)]
    return chosen
