"""The training views as kernels take them, and the batch of rays that a step takes from them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from ....kernels.voxel.cpu.rays import cast_rays
from ....kernels.voxel.spec import (
    BASIS_SHAPE,
    EXPOSURE_SUMS,
    RAY_COLUMNS,
    S_END,
    S_START,
    TILE,
    Draw,
    LossWeights,
    Tallies,
    TrainingSet,
)
from ...scene.geometry import SceneGeometry
from ...scene.space import Space
from ...scene.views import View
from .exposure import NEUTRAL
from .stereo import stereo_points

_MAX_PIXELS = 2**31 - 1
_BACKGROUND_NOISE = 0.6
# Russian roulette: a sample under this weight gets a gradient with a chance in proportion to it.
_ROULETTE_WEIGHT = 0.01
_FIRST_ERROR, _ERROR_FLOOR = 0.03, 0.004


def _anchors(space: Space, view: View, found: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The column and row of each opaque, unmasked pixel that shows a point, and the point's s."""
    points = found if view.points is None else np.concatenate([view.points, found])
    places = view.camera.project(points)[0]
    is_shown = np.isfinite(places[:, 0])
    points, places = points[is_shown], places[is_shown].astype(np.int32)
    pixels = places[:, 1] * view.camera.width + places[:, 0]
    rays = np.empty((len(pixels), RAY_COLUMNS), np.float32)
    cast_rays(space.table([view.camera])[0], pixels, space.for_rays(space.box), rays)
    s = space.s_of(rays, points)
    is_usable = (rays[:, S_START] < s) & (s < rays[:, S_END])
    if len(pixels):
        is_usable &= view.to_fit()[pixels, 3] == 255
    return places[is_usable], s[is_usable]


def training_set(geometry: SceneGeometry, views: Sequence[View], workers: int) -> TrainingSet:
    """Every training pixel as four bytes. Rays are made only for those that a step takes."""
    sizes = np.array([(view.camera.width, view.camera.height) for view in views], np.int64)
    firsts, first_tiles = (
        np.append(0, n.prod(axis=1).cumsum()) for n in (sizes, -(-sizes // TILE))
    )
    if firsts[-1] > _MAX_PIXELS:
        raise ValueError(
            f"the scene has {firsts[-1]:,} pixels, and the limit is {_MAX_PIXELS:,}; "
            "load it with a smaller max_size"
        )
    rgba = np.empty((firsts[-1], 4), np.uint8)
    for view, first, stop in zip(views, firsts, firsts[1:], strict=False):
        rgba[first:stop] = view.to_fit()
    if geometry.background.is_plain:  # silhouettes place a lone object
        found = [np.empty((0, 3))] * len(views)
    else:
        found = stereo_points(geometry, views, workers)
    places, anchor_s = zip(*map(partial(_anchors, geometry.space), views, found), strict=True)
    owners = np.repeat(np.arange(len(views)), [len(own) for own in places])
    # A background that changes from ray to ray can only be matched by the right opacity.
    noise = 0 if geometry.background.is_painted else _BACKGROUND_NOISE
    ranges = [*(1 - noise) * geometry.background.color, 0], [noise, noise, noise, _ROULETTE_WEIGHT]
    return TrainingSet(
        geometry.space.table([view.camera for view in views]),
        rgba,
        firsts,
        first_tiles,
        np.full(first_tiles[-1], _FIRST_ERROR, np.float32),
        np.tile(NEUTRAL, (len(views), 1, 1)),
        np.column_stack([owners, np.concatenate(places)]).astype(np.int32),
        np.concatenate(anchor_s).astype(np.float32),
        np.array(ranges, np.float32),
    )


def new_draw(tiles: int, seed: int) -> Draw:
    """A random walk over the tiles, whose stride is coprime to their count."""
    # The low bits of the seed give the start, and the high ones the stride.
    stride = int(tiles * (0.2 + 0.6 * seed / 2**32))
    while math.gcd(stride, tiles) > 1:
        stride += 1
    first = (seed * 2654435761 % 2**32) * tiles >> 32
    return Draw(first, stride % tiles, seed, np.float32(_ERROR_FLOOR))


def new_tallies(views: int) -> Tallies:
    """Zeroed sums."""
    shapes = (views, EXPOSURE_SUMS, 4), BASIS_SHAPE
    return Tallies(*(np.zeros(shape, np.float32) for shape in shapes))


@dataclass(frozen=True, eq=False)
class RayBatch:
    """One step's rays and hyperparameters."""

    count: int
    draw: Draw
    settings: np.ndarray  # (2, 16): each lane's learning rate, and its total variation weight
    loss_weights: LossWeights


def per_lane(color: float, view: float, density: float) -> list[float]:
    """A setting for each of a node's 16 values; `view` is for the view-dependent coefficients."""
    return [color] * 3 + [density] + ([view] * 3 + [0]) * 3
