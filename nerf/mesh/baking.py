"""Colors points on a mesh by blending the photographs that show them.

Near and square views count most. Weights change smoothly over the surface, and each photograph is
first matched to the consensus of all, so no seam shows where one takes over from another.
"""

from collections.abc import Sequence

import numpy as np
from PIL import Image
from scipy.ndimage import distance_transform_edt, gaussian_filter
from scipy.spatial import KDTree

from ...files.write.saving import to_bytes
from ...kernels.mesh.raster import project
from ...kernels.mesh.sampling import WEIGHT, Sight, add_colors
from ...kernels.voxel.spec import SATURATED
from ..models.voxel.exposure import NEUTRAL, solve_exposures
from .atlas import cover, unwrap
from .photographs import Photograph, take_sights, typical_pixel
from .surface import Surface

_MAX_PROBES = 50_000  # the points at which photographs are compared
_ROUNDS = 2
_UNSEEN = 100  # sorts after every color
_OUTLIER = 0.1  # a color this far from the consensus has a quarter of the weight
_CELLS = 100  # along the longest side of a photograph's map of corrections
_LEVELING, _REJECTION = 3.0, 1.0  # the blur of that map's two parts, in cells
_FAINT = 1e-5  # the weight of a guess at a color that no photograph shows
_NORMAL_ROUNDS, _GUESS_ROUNDS = 3, 30  # of smoothing
_GUESS_REACH = 0.03  # of the longest side
_TEXELS_PER_PIXEL = 1.5  # along each side
_MIN_TEXELS, _MAX_TEXELS = 50_000, 4_000_000  # on the surface
_MAX_TEXTURE_SIDE = 4096  # which every phone can show


def _padded(colors: np.ndarray) -> np.ndarray:
    image = np.zeros((*colors.shape[:2], 4), np.float32)
    image[..., :3] = colors
    return image


def _inlier_weights(residuals: np.ndarray) -> np.ndarray:
    """Geman and McClure's weights, for RGB on the last axis."""
    return 1 / (1 + np.einsum("...c,...c", residuals, residuals) / (3 * _OUTLIER**2)) ** 2


def _match_exposures(colors: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each view's exposure, and its colors' residuals from the views' median once that is undone.

    `colors` is (views, points, 3), and `weights` (views, points).
    """
    exposures = np.tile(NEUTRAL, (len(colors), 1, 1))
    neutral, counts = colors, np.count_nonzero(weights, axis=0)
    middle = np.stack([(counts - 1).clip(0) // 2, counts // 2])[..., None]
    for _ in range(_ROUNDS):
        ranked = np.sort(np.where(weights[..., None] > 0, neutral, np.float32(_UNSEEN)), axis=0)
        consensus = np.take_along_axis(ranked, middle, axis=0).mean(axis=0)
        inliers = _inlier_weights(neutral - consensus)
        sums = []
        for own, share in zip(colors, inliers * (weights > 0) * (counts > 1), strict=True):
            counted = share[:, None] * (own < SATURATED)
            terms = consensus**2, consensus, 1, consensus * own, own
            sums.append([(counted * term).sum(axis=0) for term in terms])
        exposures = solve_exposures(np.array(sums))
        neutral = (colors - exposures[:, 1:]) / exposures[:, :1]
    return exposures, neutral - consensus


def _corrections(
    sight: Sight, probes: np.ndarray, residuals: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Two smooth maps over a photograph: its difference from the consensus, and its inliers."""
    height, width = sight.depths.shape
    rows, columns = (max(round(_CELLS * n / max(height, width)), 1) for n in (height, width))
    x, y, _ = project(sight.camera, probes, 1).T
    cells = np.ravel_multi_index(
        ((y * rows / height).astype(int), (x * columns / width).astype(int)),
        (rows, columns),
        "clip",
    )

    def local_sum(values: np.ndarray, blur: float) -> np.ndarray:
        sums = np.bincount(cells, values, rows * columns).astype(np.float32)
        return gaussian_filter(sums.reshape(rows, columns), blur)

    def enlarged(values: np.ndarray) -> np.ndarray:
        return np.asarray(
            Image.fromarray(values).resize((width, height), Image.Resampling.BILINEAR)
        )

    inliers = _inlier_weights(residuals)
    total = local_sum(inliers, _LEVELING) + 0.01
    levels = [enlarged(local_sum(inliers * part, _LEVELING) / total) for part in residuals.T]
    counts = local_sum(np.ones(len(cells)), _REJECTION) + 1e-3
    means = np.dstack([local_sum(part, _REJECTION) / counts for part in residuals.T])
    return np.dstack(levels), enlarged(_inlier_weights(means) ** 2)


def _blend(
    surface: Surface,
    points: np.ndarray,
    normals: np.ndarray,
    photographs: Sequence[Photograph],
    voxel: float,
    workers: int,
) -> np.ndarray:
    """For each point on the surface, the sum of its weighted colors, and then of their weights."""
    sights = take_sights(surface, photographs, voxel, workers)
    every = len(points) // _MAX_PROBES + 1
    probes, probe_normals = points[::every].copy(), normals[::every].copy()
    samples = np.zeros((len(photographs), len(probes), 4), np.float32)
    for photograph, sight, own in zip(photographs, sights, samples, strict=True):
        image = _padded(photograph.pixels / np.float32(255))
        add_colors(sight, image, probes, probe_normals, own, workers)
    weights = samples[..., WEIGHT]
    colors = samples[..., :WEIGHT] / np.maximum(weights, 1e-30)[..., None]
    exposures, residuals = _match_exposures(colors, weights)
    sums = np.zeros((len(points), 4), np.float32)
    for at, (photograph, sight) in enumerate(zip(photographs, sights, strict=True)):
        is_seen, (gain, offset) = weights[at] > 0, exposures[at]
        level, inliers = _corrections(sight, probes[is_seen], residuals[at, is_seen])
        image = _padded((photograph.pixels / np.float32(255) - offset) / gain - level)
        sight = sight._replace(confidence=sight.confidence * inliers)
        add_colors(sight, image, points, normals, sums, workers)
    return sums


def _vertex_colors(surface: Surface, sums: np.ndarray) -> np.ndarray:
    """The means. A vertex that no photograph shows fades from the nearest to the median."""
    is_seen = sums[:, WEIGHT] > _FAINT
    if not is_seen.any():
        return np.full((len(sums), 3), 0.5, np.float32)
    shown = sums[is_seen, :WEIGHT] / sums[is_seen, WEIGHT:]
    distances, nearest = KDTree(surface.vertices[is_seen]).query(surface.vertices, eps=0.5)
    likeness = np.exp(-distances / (_GUESS_REACH * np.ptp(surface.vertices, axis=0).max()))
    typical = np.median(shown, axis=0)
    guesses = typical + (shown[nearest] - typical) * likeness.astype(np.float32)[:, None]
    return _means(sums, surface.smooth(guesses, _GUESS_ROUNDS))


def _means(sums: np.ndarray, guesses: np.ndarray) -> np.ndarray:
    return ((sums[:, :WEIGHT] + _FAINT * guesses) / (sums[:, WEIGHT:] + _FAINT)).clip(0, 1)


def bake_colors(
    surface: Surface, photographs: Sequence[Photograph], voxel: float, workers: int
) -> np.ndarray:
    """Each vertex's RGB, from 0 to 1."""
    normals = surface.normals(_NORMAL_ROUNDS)
    sums = _blend(surface, surface.vertices, normals, photographs, voxel, workers)
    return _vertex_colors(surface, sums)


def bake_texture(
    surface: Surface, photographs: Sequence[Photograph], voxel: float, workers: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The `colors`, `uv` and `texture` of a `Mesh`, about as fine as the photographs."""
    area = np.linalg.norm(surface.area_vectors(), axis=1).sum()
    texels = area * (_TEXELS_PER_PIXEL / typical_pixel(photographs)) ** 2
    uv, shape = unwrap(surface, np.sqrt(area / np.clip(texels, _MIN_TEXELS, _MAX_TEXELS)))
    shape = min(shape[0], _MAX_TEXTURE_SIDE), min(shape[1], _MAX_TEXTURE_SIDE)
    raster, normals = cover(uv, shape, workers), surface.normals(_NORMAL_ROUNDS)
    sums = _blend(
        surface,
        np.concatenate([surface.vertices, raster.interpolate(surface.vertices[surface.faces])]),
        np.concatenate([normals, raster.interpolate(normals[surface.faces])]),
        photographs,
        voxel,
        workers,
    )
    of_vertices, of_texels = np.split(sums, [len(normals)])
    colors = _vertex_colors(surface, of_vertices)
    texture, is_covered = np.zeros((*shape, 3), np.uint8), raster.faces >= 0
    texture[is_covered] = to_bytes(_means(of_texels, raster.interpolate(colors[surface.faces])))
    # Filtering reads past a chart's edge, so the gaps repeat the nearest texel.
    nearest = distance_transform_edt(~is_covered, return_distances=False, return_indices=True)
    return colors, uv, texture[*nearest[:, ::-1]]
