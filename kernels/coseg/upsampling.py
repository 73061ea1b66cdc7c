"""Joint bilateral upsampling of per-superpixel scores to the pixels of an image of any size.

Each pixel takes a weighted mean over the superpixels near it, in which those of a similar color
count more. So an edge follows the full picture's pixels, not the small one's superpixels.
"""

from functools import partial

import numpy as np
from scipy.spatial import KDTree

from ..runtime.jit import kernel, unsigned
from ..runtime.pool import map_ranges
from ..simd.vectors import load, total

N_NEIGHBORS = 16


@kernel
def _upsample(
    rgb: np.ndarray,
    labels: np.ndarray,
    neighbors: np.ndarray,
    scales: tuple[float, ...],
    out: np.ndarray,
    start: int,
    stop: int,
) -> None:
    """Fill a range of rows of `out`.

    `neighbors` is (labels, 7, N_NEIGHBORS): RGB, y, x, score, and whether all the scores are equal.
    """
    height, width, _ = rgb.shape
    color_scale, row_scale, column_scale = scales
    to_small = labels.shape[1] / width
    for y in range(start, stop):
        line = labels[int((y + 0.5) * labels.shape[0] / height)]
        row = (y + 0.5) / height * row_scale
        for x in range(width):
            label = line[unsigned((x + 0.5) * to_small)]
            if neighbors[label, 6, 0]:
                out[y, x] = neighbors[label, 5, 0]
                continue
            at = label * 7 * N_NEIGHBORS
            red = load(neighbors, at, N_NEIGHBORS) - rgb[y, x, 0] * color_scale
            green = load(neighbors, at + N_NEIGHBORS, N_NEIGHBORS) - rgb[y, x, 1] * color_scale
            blue = load(neighbors, at + 2 * N_NEIGHBORS, N_NEIGHBORS) - rgb[y, x, 2] * color_scale
            down = load(neighbors, at + 3 * N_NEIGHBORS, N_NEIGHBORS) - row
            across = load(neighbors, at + 4 * N_NEIGHBORS, N_NEIGHBORS) - (x + 0.5) * (
                column_scale / width
            )
            distance = (red * red + green * green + blue * blue + 1) * (
                down * down + across * across + 1
            )
            weights = 1 / (distance * distance)
            out[y, x] = total(weights * load(neighbors, at + 5 * N_NEIGHBORS, N_NEIGHBORS)) / total(
                weights
            )


def nearest_superpixels(centroids: np.ndarray) -> np.ndarray:
    """For each superpixel, the `N_NEIGHBORS` whose scores its pixels mix."""
    return KDTree(centroids).query(centroids, N_NEIGHBORS)[1]


def joint_bilateral_upsample(
    rgb: np.ndarray,
    labels: np.ndarray,
    colors: np.ndarray,
    centroids: np.ndarray,
    scores: np.ndarray,
    sigmas: tuple[float, float],
    workers: int,
    nearest: np.ndarray | None = None,
) -> np.ndarray:
    """Float32 scores for an 8-bit image, from the superpixels `labels` of a resized copy.

    A superpixel weighs 1 / ((1 + c²)(1 + s²))², where c and s are the distances in color and in
    space over their `sigmas`: 8-bit levels, and pixels of the copy. There are at least
    `N_NEIGHBORS` labels. `nearest` is their `nearest_superpixels`, if known.

    References
    ----------
    Kopf, Cohen, Lischinski and Uyttendaele, "Joint bilateral upsampling", SIGGRAPH 2007.
    """
    places = (centroids + 0.5) / sigmas[1]
    if nearest is None:
        nearest = nearest_superpixels(places)
    is_even = np.all(scores[nearest] == scores[:, None], axis=1)
    rows = np.column_stack([colors / sigmas[0], places, scores, is_even]).astype(np.float32)
    neighbors = np.ascontiguousarray(rows.take(nearest, axis=0).swapaxes(1, 2))
    scales = 1 / sigmas[0], labels.shape[0] / sigmas[1], labels.shape[1] / sigmas[1]
    out = np.empty(rgb.shape[:2], np.float32)
    map_ranges(
        partial(_upsample, rgb, labels, neighbors, scales, out), len(out), 12 * out.size, workers
    )
    return out
