"""The volume rendering sum in plain torch, for CUDA, float64 and higher derivatives."""

from ...kernels.rendering.spec import DENSITY_HEADROOM, MIN_OPACITY, OPAQUE
from ._compile import Tensor, fused, torch

Composited = tuple[Tensor, Tensor, Tensor, Tensor, Tensor]  # the members of a `Rendering`

_DARK = 100  # optical depth; bounds the running sum over all rays, which keeps it precise


def _optical_depth(t_starts: Tensor, t_ends: Tensor, sigmas: Tensor) -> Tensor:
    most = torch.finfo(sigmas.dtype).max ** DENSITY_HEADROOM
    return (sigmas.clamp(max=most) * (t_ends - t_starts)).clamp(0, OPAQUE)


def _render_weights(t_starts: Tensor, t_ends: Tensor, sigmas: Tensor) -> tuple[Tensor, Tensor]:
    """Each (R, S) interval's rendering weight, and the transmittance at its start."""
    optical_depth = _optical_depth(t_starts, t_ends, sigmas)
    before = torch.nn.functional.pad(optical_depth[:, :-1], (1, 0)).cumsum(-1)
    transmittance = (-before).exp()
    return transmittance * -(-optical_depth).expm1(), transmittance


@fused
def dense(t_starts: Tensor, t_ends: Tensor, sigmas: Tensor, rgbs: Tensor) -> Composited:
    """Composite (R, S) samples."""
    weights, transmittance = _render_weights(t_starts, t_ends, sigmas)
    opacities = weights.sum(-1, keepdim=True)
    colors = torch.stack([(weights * channel).sum(-1) for channel in rgbs.unbind(-1)], -1)
    moments = (weights * (t_starts + t_ends)).sum(-1, keepdim=True)
    depths = moments / (2 * opacities.clamp(min=MIN_OPACITY))
    return colors, opacities, depths, weights, transmittance


@fused
def packed(
    t_starts: Tensor,
    t_ends: Tensor,
    sigmas: Tensor,
    rgbs: Tensor,
    ray_indices: Tensor,
    firsts: Tensor,
) -> Composited:
    """Composite (N,) samples. One float64 running sum serves all rays, less its value at each."""
    optical_depth = _optical_depth(t_starts, t_ends, sigmas)
    bounded = optical_depth.nan_to_num(0).clamp(max=_DARK).double()  # a NaN stays in its own ray
    running = torch.nn.functional.pad(bounded.cumsum(0), (1, 0))
    transmittance = (running[firsts[ray_indices]] - running[:-1]).to(optical_depth.dtype).exp()
    weights = transmittance * -(-optical_depth).expm1()

    def summed(values: Tensor) -> Tensor:
        wide = values.to(torch.promote_types(values.dtype, torch.float32))
        sums = wide.new_zeros(firsts.shape[0] - 1, values.shape[1])
        return sums.index_add(0, ray_indices, wide).to(values.dtype)

    opacities, moments = summed(weights[:, None]), summed((weights * (t_starts + t_ends))[:, None])
    depths = moments / (2 * opacities.clamp(min=MIN_OPACITY))
    return summed(weights[:, None] * rgbs), opacities, depths, weights, transmittance
