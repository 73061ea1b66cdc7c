"""Ray generation on tensors: the torch twin of `kernels.voxel.cpu.rays`."""

import math

import numpy as np

from ...kernels.voxel.spec import DISTORTION, INTRINSICS, LINEAR_RANGE, POSE, R8, WIDTH
from ..primitives import functional
from ..primitives._compile import Tensor, fused, torch
from ..scene.space import Space


@fused
def _contracted_rays(origins: Tensor, directions: Tensor, planes: Tensor) -> tuple[Tensor, ...]:
    """Origins, directions and ranges of s for a contracted scene."""
    closest = -(origins * directions).sum(-1, keepdim=True)
    origins = origins + closest * directions
    speed = (origins.norm(dim=-1, keepdim=True) / LINEAR_RANGE).clamp(min=1)
    first = ((planes[0] - closest) / speed)[:, 0]
    contracted = first.sign() * (LINEAR_RANGE + 1 - LINEAR_RANGE / first.abs())
    first = torch.where(first.abs() > LINEAR_RANGE, contracted, first)
    return origins, directions * speed, first, torch.full_like(first, LINEAR_RANGE + 1)


@fused
def _ndc_rays(
    origins: Tensor, directions: Tensor, planes: Tensor, ndc_depth: Tensor, box: Tensor
) -> tuple[Tensor, ...]:
    """Origins, directions and ranges of s in normalized device coordinates."""
    ahead = (-directions[:, 2:]).clamp(min=1e-6)
    start = torch.maximum(planes[0], (1 + origins[:, 2:]) / ahead)
    inverse = 1 / (start * ahead - origins[:, 2:])
    origins = torch.cat(
        [(origins + start * directions)[:, :2] * inverse, ndc_depth * (1 - inverse)], 1
    )
    to_end = torch.cat([directions[:, :2] / ahead, ndc_depth.expand_as(ahead)], 1) - origins
    length = to_end.norm(dim=-1, keepdim=True)
    forever = torch.stack([torch.zeros_like(ndc_depth), torch.full_like(ndc_depth, math.inf)])
    first, last, _ = functional.ray_aabb_intersect(origins, to_end / length, box, forever)
    last = torch.minimum(last, length[:, 0])
    hits = (directions[:, 2] < -1e-6) & (first < last)
    return origins, to_end / length, first * hits, last * hits


class RayCaster:
    """Casts rays into a `Space`, whose constants it keeps on the device."""

    def __init__(self, space: Space, box: np.ndarray, device: torch.device) -> None:
        self.space, self.device = space, device
        self.box = self.upload(box).flatten()
        self.planes = self.upload([space.near, math.inf])
        self.ndc_depth = self.upload(space.ndc_depth)

    def upload(self, values: object) -> Tensor:
        return torch.tensor(values, dtype=torch.float32, device=self.device)

    def cast(self, cameras: Tensor, pixels: Tensor) -> tuple[Tensor, ...]:
        """The origins, directions, first and last s, and viewing directions of pixels' rays.

        `cameras` has a row for each pixel index.
        """
        width = cameras[:, WIDTH].long()
        places = torch.stack([pixels % width, pixels // width], -1) + 0.5
        intrinsics, poses = cameras[:, INTRINSICS:DISTORTION], cameras[:, POSE:R8]
        distortion = torch.cat([cameras[:, DISTORTION:POSE], cameras[:, R8:]], 1)
        lens = None if distortion.is_cpu and not distortion.any() else distortion
        origins, views = functional.rays(places, intrinsics, poses.unflatten(1, (3, 4)), lens)
        if self.space.contraction:
            return *_contracted_rays(origins, views, self.planes), views
        if self.space.ndc_depth:
            return *_ndc_rays(origins, views, self.planes, self.ndc_depth, self.box), views
        first, last, _ = functional.ray_aabb_intersect(origins, views, self.box, self.planes)
        return origins, views, first, last, views
