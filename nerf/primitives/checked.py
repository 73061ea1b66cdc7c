"""Differentiable building blocks for radiance fields, on CPU or CUDA tensors.

Shapes use R for rays, S for samples along a ray, and N for the packed samples of all rays. A
distance along a ray is `t`.

References
----------
Mildenhall, Srinivasan, Tancik, Barron, Ramamoorthi and Ng, "NeRF: Representing Scenes as Neural
Radiance Fields for View Synthesis", ECCV 2020.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from ...core.checks import check_float, check_int
from . import functional, operators
from ._compile import Tensor, torch


class Rendering(NamedTuple):
    """The result of volume rendering, under nerfacc's names."""

    colors: Tensor  #: (R, channels)
    opacities: Tensor  #: (R, 1)
    depths: Tensor  #: (R, 1): the mean t of the weights; 0 for an empty ray
    weights: Tensor  #: (R, S), or (N,) if the samples are packed
    trans: Tensor  #: the same: the transmittance at each interval's start


def check_tensor(name: str, tensor: object, *shapes: tuple[int | None, ...]) -> None:
    """Check that a float tensor has one of the shapes, in which None stands for any length."""
    if not isinstance(tensor, Tensor) or not tensor.is_floating_point():
        given = getattr(tensor, "dtype", "")
        raise TypeError(f"{name} must be a float tensor, not {type(tensor).__name__} {given}")
    for shape in shapes:
        if len(shape) == tensor.ndim and all(
            wanted is None or wanted == size
            for wanted, size in zip(shape, tensor.shape, strict=True)
        ):
            return
    allowed = " or ".join(str(shape).replace("None", "any") for shape in shapes)
    raise ValueError(f"{name} must have shape {allowed}, not {tuple(tensor.shape)}")


def _check_intervals(t_starts: Tensor, **others: Tensor) -> None:
    """Check that `t_starts` is (R, S), and that the others have its shape."""
    check_tensor("t_starts", t_starts, (None, None))
    if not t_starts.shape[1]:
        raise ValueError("t_starts must have at least one sample a ray")
    for name, tensor in others.items():
        check_tensor(name, tensor, tuple(t_starts.shape))


def _check_packing(ray_indices: object, n_rays: object, t_starts: Tensor) -> tuple[Tensor, Tensor]:
    """The samples' rays as int64, and where each ray's samples begin."""
    if not isinstance(ray_indices, Tensor) or ray_indices.dtype not in (torch.int32, torch.int64):
        raise TypeError("ray_indices must be an int32 or int64 tensor, and goes with n_rays")
    if ray_indices.shape != t_starts.shape or ray_indices.device != t_starts.device:
        raise ValueError(
            f"ray_indices must have the shape and device of t_starts, {tuple(t_starts.shape)} on "
            f"{t_starts.device}, not {tuple(ray_indices.shape)} on {ray_indices.device}"
        )
    indices = ray_indices.long()
    return indices, operators.ray_firsts(indices, check_int(n_rays, "n_rays", 0))


def _offsets(
    like: Tensor, n_samples: int, jitter: bool, generator: torch.Generator | None
) -> Tensor:
    """Where in its bin each sample falls, from 0 to 1."""
    shape = len(like), check_int(n_samples, "n_samples", 1)
    if jitter:
        return torch.rand(shape, dtype=like.dtype, device=like.device, generator=generator)
    return like.new_full(shape, 0.5)


def generate_rays(
    pixels: Tensor, intrinsics: Tensor, poses: Tensor, *, distortion: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """Cast rays through `pixels`, (R, 2) as x and y.

    The other arguments are those of `Camera`, for all rays or with a row for each: `intrinsics`
    (4,), `poses` (3 or 4, 4) and `distortion` (8 or 9,).

    Returns
    -------
    rays_o, rays_d : (R, 3) tensors
        Origins and unit directions.

    Raises
    ------
    TypeError
        If an argument is not a float tensor.
    ValueError
        If the tensors' shapes disagree.

    Examples
    --------
    >>> import torch
    >>> from smalti import nerf
    >>> pixels, intrinsics = torch.tensor([[50.0, 50]]), torch.tensor([100.0, 100, 50, 50])
    >>> rays_o, rays_d = nerf.generate_rays(pixels, intrinsics, torch.eye(4))
    >>> rays_d[0, 2]
    tensor(-1.)
    """
    check_tensor("pixels", pixels, (None, 2))
    count = len(pixels)
    check_tensor("intrinsics", intrinsics, (4,), (count, 4))
    check_tensor("poses", poses, (3, 4), (4, 4), (count, 3, 4), (count, 4, 4))
    if distortion is not None:
        check_tensor("distortion", distortion, (8,), (9,), (count, 8), (count, 9))
    return functional.rays(pixels, intrinsics, poses, distortion)


def ray_aabb_intersect(
    rays_o: Tensor,
    rays_d: Tensor,
    aabb: Tensor,
    *,
    near_plane: float = 0.0,
    far_plane: float = math.inf,
) -> tuple[Tensor, Tensor, Tensor]:
    """Intersect rays with an axis-aligned box.

    `aabb` is (6,): the lowest corner, then the highest.

    Returns
    -------
    t_mins, t_maxs : (R,) tensors
        Where each ray enters and leaves. A miss gets 0 for both, and so renders as transparent.
    hits : (R,) bool tensor

    Raises
    ------
    TypeError
        If an argument is not a float tensor.
    ValueError
        If the tensors' shapes disagree.

    Examples
    --------
    >>> import torch
    >>> from smalti import nerf
    >>> rays_o, rays_d = torch.tensor([[0.0, 0, 4]]), torch.tensor([[0.0, 0, -1]])
    >>> nerf.ray_aabb_intersect(rays_o, rays_d, torch.tensor([-1.0, -1, -1, 1, 1, 1]))
    (tensor([3.]), tensor([5.]), tensor([True]))
    """
    check_tensor("rays_o", rays_o, (None, 3))
    check_tensor("rays_d", rays_d, (len(rays_o), 3))
    check_tensor("aabb", aabb, (6,))
    near = check_float(near_plane, "near_plane", -math.inf, math.inf)
    far = check_float(far_plane, "far_plane", near, math.inf)
    planes = torch.stack([rays_o.new_full((), near), rays_o.new_full((), far)])
    return functional.ray_aabb_intersect(rays_o, rays_d, aabb, planes)


def stratified_sampling(
    t_mins: Tensor,
    t_maxs: Tensor,
    n_samples: int,
    *,
    jitter: bool = True,
    generator: torch.Generator | None = None,
) -> tuple[Tensor, Tensor]:
    """Take one sample from each of `n_samples` equal bins: at random, or else at its middle.

    Returns
    -------
    t_starts, t_ends : (R, S) tensors
        Each interval runs from a sample to the next, and the last to `t_maxs`.

    Raises
    ------
    TypeError
        If an argument is not a float tensor.
    ValueError
        If the tensors' shapes disagree.

    Examples
    --------
    >>> import torch
    >>> from smalti import nerf
    >>> nerf.stratified_sampling(torch.zeros(1), torch.ones(1), 2, jitter=False)
    (tensor([[0.2500, 0.7500]]), tensor([[0.7500, 1.0000]]))
    """
    check_tensor("t_mins", t_mins, (None,))
    check_tensor("t_maxs", t_maxs, (len(t_mins),))
    return functional.stratified_intervals(
        t_mins, t_maxs, _offsets(t_mins, n_samples, jitter, generator)
    )


def importance_sampling(
    t_starts: Tensor,
    t_ends: Tensor,
    weights: Tensor,
    n_samples: int,
    *,
    jitter: bool = True,
    generator: torch.Generator | None = None,
) -> Tensor:
    """Draw samples from the intervals in proportion to `weights`, by inverting their CDF.

    Returns
    -------
    (R, n_samples) tensor
        Sorted distances.

    Raises
    ------
    TypeError
        If an argument is not a float tensor.
    ValueError
        If the tensors' shapes disagree.

    Examples
    --------
    >>> import torch
    >>> from smalti import nerf
    >>> t_starts, weights = torch.tensor([[0.0, 1]]), torch.tensor([[0.0, 1]])
    >>> nerf.importance_sampling(t_starts, t_starts + 1, weights, 3, jitter=False).floor()
    tensor([[1., 1., 1.]])
    """
    _check_intervals(t_starts, t_ends=t_ends, weights=weights)
    offsets = _offsets(t_starts, n_samples, jitter, generator)
    return functional.inverse_distribution(t_starts, t_ends, weights, offsets)


def positional_encoding(points: Tensor, n_frequencies: int = 6) -> Tensor:
    """Encode points p as p, sin(πp), cos(πp), sin(2πp), cos(2πp), ...

    Returns
    -------
    (..., axes × (1 + 2 × n_frequencies)) tensor
        Each term for all of p's last axis in turn.

    Raises
    ------
    TypeError
        If `points` is not a float tensor.

    Examples
    --------
    >>> import torch
    >>> from smalti import nerf
    >>> nerf.positional_encoding(torch.zeros(5, 3)).shape
    torch.Size([5, 39])
    """
    check_tensor("points", points, (None,) * max(getattr(points, "ndim", 1), 1))
    n_frequencies = check_int(n_frequencies, "n_frequencies", 0, 30)
    encoded = functional.encoding(points.reshape(-1, points.shape[-1]), n_frequencies)
    return encoded.reshape(*points.shape[:-1], encoded.shape[1])


def quadrature(
    t_starts: Tensor,
    t_ends: Tensor,
    sigmas: Tensor,
    rgbs: Tensor,
    *,
    ray_indices: Tensor | None = None,
    n_rays: int | None = None,
    render_bkgd: Tensor | None = None,
) -> Rendering:
    """Composite intervals of density `sigmas` and color `rgbs` along their rays.

    Parameters
    ----------
    t_starts, t_ends, sigmas : (R, S) tensors, or (N,) if packed
        Nearest first along each ray. Negative densities count as zero.
    rgbs : (R, S, channels) tensor, or (N, channels)
    ray_indices : (N,) integer tensor, optional
        The ray of each packed sample, in ascending order, as from `OccGridEstimator.sampling`.
    n_rays : int, optional
        Goes with `ray_indices`, since a ray may have no sample.
    render_bkgd : (channels,) or (R, channels) tensor, optional

    Returns
    -------
    Rendering
        Each ray's color, opacity and depth, and each sample's weight and transmittance.

    Raises
    ------
    TypeError
        If the samples are not float tensors, or `ray_indices` are not integers.
    ValueError
        If the tensors' shapes disagree.

    Examples
    --------
    >>> import torch
    >>> from smalti import nerf
    >>> t_starts, sigmas = torch.tensor([[0.0, 1]]), torch.tensor([[0.0, 1]])
    >>> nerf.quadrature(t_starts, t_starts + 1, sigmas, torch.ones(1, 2, 3)).weights
    tensor([[0.0000, 0.6321]])
    """
    packing = None
    if ray_indices is None and n_rays is None:
        _check_intervals(t_starts, t_ends=t_ends, sigmas=sigmas)
        n_rays = t_starts.shape[0]
    else:
        check_tensor("t_starts", t_starts, (None,))
        check_tensor("t_ends", t_ends, tuple(t_starts.shape))
        check_tensor("sigmas", sigmas, tuple(t_starts.shape))
        packing = _check_packing(ray_indices, n_rays, t_starts)
    check_tensor("rgbs", rgbs, (*t_starts.shape, None))
    if render_bkgd is not None:
        check_tensor("render_bkgd", render_bkgd, (rgbs.shape[-1],), (n_rays, rgbs.shape[-1]))
    return Rendering(*functional.composite(t_starts, t_ends, sigmas, rgbs, render_bkgd, packing))


def render_rays(
    rgb_sigma_fn: Callable[[Tensor, Tensor], tuple[Tensor, Tensor]],
    rays_o: Tensor,
    rays_d: Tensor,
    t_mins: Tensor,
    t_maxs: Tensor,
    *,
    n_samples: int = 64,
    n_importance: int = 0,
    jitter: bool = True,
    generator: torch.Generator | None = None,
    render_bkgd: Tensor | None = None,
) -> Rendering:
    """Sample, query and composite a field of your own.

    `rgb_sigma_fn(points, directions)` takes two (R, S, 3) tensors, and returns colors
    (R, S, channels) and densities (R, S). With `n_importance`, a first pass without gradients
    places that many more samples where the weights are.

    Returns
    -------
    Rendering
        As from `quadrature`, over all the samples.

    Raises
    ------
    TypeError
        If an argument is not a float tensor.
    ValueError
        If the tensors' shapes disagree.

    Examples
    --------
    >>> import torch
    >>> from smalti import nerf
    >>> def red_fog(points, directions):
    ...     return torch.tensor([1.0, 0, 0]).expand_as(points), torch.full(points.shape[:2], 99.0)
    >>> rays_o, rays_d = torch.zeros(1, 3), torch.tensor([[0.0, 0, -1]])
    >>> nerf.render_rays(red_fog, rays_o, rays_d, torch.zeros(1), torch.ones(1)).colors.round()
    tensor([[1., 0., 0.]])
    """
    check_tensor("rays_o", rays_o, (None, 3))
    check_tensor("rays_d", rays_d, (len(rays_o), 3))
    check_tensor("t_mins", t_mins, (len(rays_o),))
    drawing: dict[str, Any] = {"jitter": jitter, "generator": generator}

    def render(t_starts: Tensor, t_ends: Tensor) -> Rendering:
        points = functional.points_along(t_starts, rays_o, rays_d)
        rgbs, sigmas = rgb_sigma_fn(points, rays_d[:, None].expand_as(points))
        return quadrature(t_starts, t_ends, sigmas, rgbs, render_bkgd=render_bkgd)

    t_starts, t_ends = stratified_sampling(t_mins, t_maxs, n_samples, **drawing)
    if check_int(n_importance, "n_importance", 0):
        with torch.no_grad():
            weights = render(t_starts, t_ends).weights
            # What a sample finds may begin anywhere after the sample before it.
            weights = weights + torch.nn.functional.pad(weights[:, 1:], (0, 1))
            more = importance_sampling(t_starts, t_ends, weights, n_importance, **drawing)
        more = more.detach()  # forward mode ignores no_grad
        t_starts = torch.cat([t_starts, more], 1).sort(1).values
        t_ends = torch.cat([t_starts[:, 1:], t_ends[:, -1:]], 1)
    return render(t_starts, t_ends)
