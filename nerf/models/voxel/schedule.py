"""When the grid grows, and the batch size, learning rates and regularizers of a step.

The constants were chosen on views that were held out of the benchmark scenes' training sets.
"""

import math
from typing import NamedTuple

import numpy as np

from ....kernels.voxel.spec import LossWeights
from .batches import per_lane

_MIN_RAYS, _MIN_RAYS_PER_NODE = 150_000, 2  # in a level
_CAPTURE_RAYS_PER_NODE, _LONE_RAYS_PER_NODE = 4, 60  # enough for a level, whatever the budget
_PACE, _LAST_GROWTH = 0.4, 0.5  # shares of the budget
_MIN_BATCH, _MAX_BATCH, _NODES_PER_BATCH = 4, 16, 20_000  # in 1,024 rays
_FIRST_COLOR_RATE, _LEAST_COLOR_RATE, _COLOR_RAYS = 0.15, 0.04, 2_000_000
_VIEW_RATE, _DENSITY_RATE = 0.04, 0.6
_BASIS_RATE, _BASIS_FROM = 0.06, 0.05
_DECAY_FROM, _FINAL_DECAY = 0.3, 0.06
_DEPTH_CELLS, _MIN_DEPTH_WIDTH = 2, 0.1  # a wide pull clears floaters, but hardly moves a surface
_ROUGH_RAYS, _EXPOSURE_LEAK = 300_000, 0.05
_FINISHED_RAYS = 1_000_000  # before these, the depth is too rough to place residuals
_MAX_FINISHING_SHARE = 0.5  # so that a short fit spends most of its time on the grid
_CAPTURE_PIXEL_COST, _LONE_PIXEL_COST = 0.6, 0.17  # of a residual, in training rays


class _Regularizers(NamedTuple):
    """The total variation weights of a node's three parts, then those of a ray's other losses."""

    color: float
    view: float
    density: float
    distortion: float
    near_camera: float
    depth: float


# A capture starts with a smooth density, kept off the cameras and held to its points, so that no
# floaters form. All three fade, since they would blur fine surfaces or move them.
_FIRST = _Regularizers(1e-5, 3e-4, 5e-4, 1e-2, 5e-3, 0.1)
_LAST = _Regularizers(1e-5, 3e-4, 3e-5, 1e-2, 1.5e-3, 0.02)
_FADED_SHARE, _FADED_RAYS = 0.5, 1_000_000  # whichever comes first
# On a lone object, silhouettes do much of their work.
_LONE = _Regularizers(6e-7, 6e-6, 1.8e-6, 1.2e-3, 4.8e-4, 0.003)


def _regularizers(share: float, rays: int, is_lone: bool) -> _Regularizers:
    if is_lone:
        return _LONE
    faded = min(max(share / _FADED_SHARE, rays / _FADED_RAYS), 1)
    return _Regularizers(*(a * (b / a) ** faded for a, b in zip(_FIRST, _LAST, strict=True)))


def _decay(share: float) -> float:
    return float(_FINAL_DECAY ** (max(0, share - _DECAY_FROM) / (1 - _DECAY_FROM)))


def is_level_over(share: float, rays: int, is_lone: bool, nodes: int, max_nodes: int) -> bool:
    """Whether to prune and upsample a grid that has had these rays.

    A surface can hardly move once its surroundings are pruned, so a long budget lingers on the
    coarse levels, where hollows are carved.
    """
    if share >= _LAST_GROWTH or rays <= max(_MIN_RAYS, _MIN_RAYS_PER_NODE * nodes):
        return False
    enough = _LONE_RAYS_PER_NODE if is_lone else _CAPTURE_RAYS_PER_NODE
    return rays > enough * nodes or (share / _PACE) ** 2 > min(nodes / max_nodes, 1)


def batch_size(nodes: int) -> int:
    """The rays in a step. A larger grid costs more to update, so more rays share each update."""
    return 1024 * min(max(nodes // _NODES_PER_BATCH, _MIN_BATCH), _MAX_BATCH)


def lane_settings(share: float, rays: int, is_lone: bool) -> np.ndarray:
    """The (2, 16) learning rates and total variation weights."""
    tv_weights = per_lane(*_regularizers(share, rays, is_lone)[:3])
    # Colors settle long before the shape does, and a high rate then only adds noise.
    color_rate = max(_FIRST_COLOR_RATE / (1 + rays / _COLOR_RAYS) ** 0.5, _LEAST_COLOR_RATE)
    rates = _decay(share) * np.array(per_lane(color_rate, _VIEW_RATE, _DENSITY_RATE))
    return np.array([rates, tv_weights], np.float32)


def loss_weights(share: float, rays: int, is_lone: bool, spacing: float) -> LossWeights:
    """The weights of a ray's regularizers, on a grid of this spacing."""
    weights = (
        *_regularizers(share, rays, is_lone)[3:],
        max(_DEPTH_CELLS * spacing, _MIN_DEPTH_WIDTH),
    )
    return LossWeights(*np.array(weights, np.float32))


def residual_plan(rays: int, views: int, pixels: int, is_lone: bool) -> tuple[int, float]:
    """How many of the views get residuals after these rays, and their time over the rays'."""
    if rays < _FINISHED_RAYS:
        return 0, 0
    each = (_LONE_PIXEL_COST if is_lone else _CAPTURE_PIXEL_COST) * pixels / views / rays
    count = min(views, math.ceil(_MAX_FINISHING_SHARE / each))
    return count, min(count * each, _MAX_FINISHING_SHARE)


def exposure_leak(rays: int) -> float:
    """The share of the exposures' smooth part that an update leaves to the field.

    Until the field has a rough shape, that part is mostly what the views show, so it gets all.
    """
    return 1 if rays < _ROUGH_RAYS else _EXPOSURE_LEAK


def basis_rate(share: float) -> float:
    """The color basis's learning rate: none until the coefficients mean something."""
    return _BASIS_RATE * _decay(share) * (share > _BASIS_FROM)
