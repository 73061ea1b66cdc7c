"""The arithmetic of the primitives, unchecked, as functions that compile to one graph each.

Shapes use R for rays and S for samples along a ray.
"""

import math

from ...kernels.voxel.spec import UNDISTORTION_ITERATIONS
from . import compositing, operators
from ._compile import Tensor, fused, fused_from, torch
from .compositing import Composited

# sin(2πu) / u in powers of u², interpolated at Chebyshev points for |u| up to a half.
_SINE_SERIES = 6.2831853, -41.3417, 81.605131, -76.703006, 42.025851, -14.899578, 3.2377801


def _undistorted(
    distorted_x: Tensor, distorted_y: Tensor, distortion: Tensor
) -> tuple[Tensor, Tensor]:
    """Invert OpenCV's lens distortion at points in normalized image coordinates.

    Newton's method on the radius, with the small tangential part held at each iteration.
    """
    k1, k2, p1, p2, k3, k4, k5, k6, *ninth = distortion.unbind(-1)
    r8 = ninth[0] if ninth else 0
    x, y = distorted_x, distorted_y
    for _ in range(UNDISTORTION_ITERATIONS):
        r2 = x * x + y * y
        denominator = 1 + r2 * (k4 + r2 * (k5 + r2 * k6))
        radial = (1 + r2 * (k1 + r2 * (k2 + r2 * (k3 + r2 * r8)))) / denominator
        d_radial = k1 + r2 * (2 * k2 + r2 * 3 * (k3 + r2 * (4 / 3) * r8))
        d_radial = (d_radial - radial * (k4 + r2 * (2 * k5 + r2 * 3 * k6))) / denominator
        residual_x = x * radial + 2 * p1 * x * y + p2 * (r2 + 2 * x * x) - distorted_x
        residual_y = y * radial + 2 * p2 * x * y + p1 * (r2 + 2 * y * y) - distorted_y
        slope = (radial + 2 * d_radial * r2).clamp(min=0.1)
        outward = 2 * d_radial * (x * residual_x + y * residual_y) / slope
        radial = radial.clamp(min=0.1)
        x, y = x - (residual_x - outward * x) / radial, y - (residual_y - outward * y) / radial
    return x, y


@fused
def rays(
    pixels: Tensor, intrinsics: Tensor, poses: Tensor, distortion: Tensor | None
) -> tuple[Tensor, Tensor]:
    """The origins and unit directions of the rays through pixels."""
    fx, fy, cx, cy = intrinsics.unbind(-1)
    x, y = (pixels[:, 0] - cx) / fx, (pixels[:, 1] - cy) / fy
    if distortion is not None:
        x, y = _undistorted(x, y, distortion)
    x, y = x[:, None], y[:, None]
    directions = poses[..., :3, 0] * x - poses[..., :3, 1] * y - poses[..., :3, 2]
    directions = directions * directions.square().sum(-1, keepdim=True).rsqrt()
    return poses[..., :3, 3].expand_as(directions).clone(), directions


@fused
def ray_aabb_intersect(
    origins: Tensor, directions: Tensor, box: Tensor, planes: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """Where rays enter and leave a box within the near and far `planes`, by the slab test."""
    is_parallel = directions.abs() < 1e-12
    slopes = torch.where(is_parallel, 1, directions)
    one, other = (box[:3] - origins) / slopes, (box[3:] - origins) / slopes
    is_beside = is_parallel & ((origins < box[:3]) | (origins > box[3:]))
    enter = torch.where(is_parallel, -math.inf, torch.minimum(one, other)).amax(-1)
    leave = torch.where(is_parallel, math.inf, torch.maximum(one, other)).amin(-1)
    enter, leave = torch.maximum(enter, planes[0]), torch.minimum(leave, planes[1])
    hits = (enter < leave) & (leave < math.inf) & ~is_beside.any(-1)
    return torch.where(hits, enter, 0), torch.where(hits, leave, 0), hits


@fused_from(2**18)
def stratified_intervals(t_mins: Tensor, t_maxs: Tensor, offsets: Tensor) -> tuple[Tensor, Tensor]:
    """The intervals between samples that lie at (R, S) `offsets`, 0 to 1, in equal bins."""
    count = offsets.shape[1]
    shares = (torch.arange(count, device=offsets.device) + offsets) / count
    following = torch.nn.functional.pad(shares[:, 1:], (0, 1), value=1.0)
    start, length = t_mins[:, None], (t_maxs - t_mins)[:, None]
    return start + shares * length, start + following * length


@fused_from(2**16)
def points_along(distances: Tensor, origins: Tensor, directions: Tensor) -> Tensor:
    """The (R, S, 3) points at these distances along the rays."""
    axes = [origins[:, axis, None] + distances * directions[:, axis, None] for axis in range(3)]
    return torch.stack(axes, -1)


@fused
def inverse_distribution(
    t_starts: Tensor, t_ends: Tensor, weights: Tensor, offsets: Tensor
) -> Tensor:
    """Inverse transform sampling of the piecewise-constant density that `weights` gives."""
    count = offsets.shape[1]
    weights = weights.clamp(min=0)
    # The floor spreads the samples evenly along a ray that has no weight.
    weights = weights + (1e-5 * weights.mean(-1, keepdim=True) + 1e-12)
    totals = weights.cumsum(-1)
    targets = (torch.arange(count, device=offsets.device) + offsets) / count * totals[:, -1:]
    bins = torch.searchsorted(totals, targets, right=True).clamp(max=weights.shape[1] - 1)
    left = ((totals.gather(1, bins) - targets) / weights.gather(1, bins)).clamp(0, 1)
    return torch.lerp(t_ends.gather(1, bins), t_starts.gather(1, bins), left)


def _sine_of_turns(turns: Tensor) -> Tensor:
    """sin(2π turns), as a polynomial where float32 allows: it costs a fraction of a CPU's sine."""
    turns = turns - turns.detach().round()
    if turns.dtype != torch.float32:
        return (2 * math.pi * turns).sin()
    square, series = turns * turns, _SINE_SERIES[-1]
    for coefficient in _SINE_SERIES[-2::-1]:
        series = series * square + coefficient
    return series * turns


def encoding(points: Tensor, n_frequencies: int) -> Tensor:
    """The positional encoding of (points, axes) coordinates."""
    # On a CPU the graph wins only by its polynomial, over rows that fill its vectors.
    gains = points.dtype == torch.float32 and 2 <= points.shape[1] <= 3 and n_frequencies >= 4
    return (_encoding if gains or not points.is_cpu else _encoding.eager)(points, n_frequencies)


@fused_from(2**13)
def _encoding(points: Tensor, n_frequencies: int) -> Tensor:
    axes, halves = points.shape[1], [2.0 ** (k - 1) for k in range(n_frequencies)]
    if not torch.compiler.is_compiling():
        angles = [2 * math.pi * half * points for half in halves]
        return torch.cat([points, *(wave for a in angles for wave in (a.sin(), a.cos()))], 1)
    # Compiled, one expression for every column lets a row be computed as whole vectors.
    waves = [(0, 0), *((half, phase) for half in halves for phase in (0, 0.25))]
    table = [(*wave, axis) for wave in waves for axis in range(axes)]
    frequencies, phases, sources = (points.new_tensor(row) for row in zip(*table, strict=True))
    values = sum(torch.where(sources == axis, points[:, axis, None], 0) for axis in range(axes))
    turns = values * frequencies
    sines = _sine_of_turns(turns - turns.detach().round() + phases)
    return torch.where(frequencies == 0, values, sines)


def composite(
    t_starts: Tensor,
    t_ends: Tensor,
    sigmas: Tensor,
    rgbs: Tensor,
    background: Tensor | None,
    packing: tuple[Tensor, Tensor] | None = None,
) -> Composited:
    """Alpha compositing: colors, opacities, depths, weights and transmittance.

    Samples are (R, S); or (N,), and `packing` has their rays' indices and `ray_firsts`.
    """
    samples = t_starts, t_ends, sigmas, rgbs
    if not operators.kernels_take(*samples):
        results = compositing.packed(*samples, *packing) if packing else compositing.dense(*samples)
    elif packing:
        results = _composite_by_kernel(*samples, packing[1])
    else:
        firsts = torch.arange(sigmas.shape[0] + 1, device=sigmas.device) * sigmas.shape[1]
        results = _composite_by_kernel(*samples, firsts)
    if background is None:
        return results
    return torch.addcmul(results[0], 1 - results[1], background), *results[1:]


def _composite_by_kernel(
    t_starts: Tensor, t_ends: Tensor, sigmas: Tensor, rgbs: Tensor, firsts: Tensor
) -> tuple[Tensor, ...]:
    """The kernel works in float32. Its results get the types that torch's arithmetic would give."""
    if t_starts.dtype == t_ends.dtype == sigmas.dtype == rgbs.dtype == torch.float32:
        return operators.Composite.apply(firsts, t_starts, t_ends, sigmas, rgbs)
    dtype = torch.promote_types(torch.promote_types(t_starts.dtype, t_ends.dtype), sigmas.dtype)
    samples = (values.float() for values in (t_starts, t_ends, sigmas, rgbs))
    colors, *others = operators.Composite.apply(firsts, *samples)
    return colors.to(torch.promote_types(dtype, rgbs.dtype)), *(one.to(dtype) for one in others)
