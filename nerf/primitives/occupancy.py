"""An occupancy grid that skips a field's empty space, with nerfacc's interface.

References
----------
Müller, Evans, Schied and Keller, "Instant Neural Graphics Primitives with a Multiresolution Hash
Encoding", SIGGRAPH 2022, appendix E.
"""

import math
from collections.abc import Callable, Sequence

from ...core.checks import check_float, check_int
from . import functional, marching, operators
from ._compile import Tensor, torch
from .checked import check_tensor, quadrature

MAX_CELLS = 2**30
MAX_STEPS = 2**20  # along one ray
_MAX_SIDE, _MAX_LEVELS = 4096, 16
_POINTS_AT_ONCE = 1 << 17
_REVISITED = 0.25  # after the warm-up: of all cells at random, and at most as many occupied ones


def _check_box(roi_aabb: object) -> Tensor:
    try:
        box = torch.as_tensor(roi_aabb, dtype=torch.float32).detach()
    except (TypeError, ValueError, RuntimeError):
        box = torch.empty(0)
    if box.shape != (6,) or not (box.isfinite().all() and (box[:3] < box[3:]).all()):
        raise ValueError(
            f"roi_aabb must be six finite numbers, the lowest corner and then the highest, "
            f"not {roi_aabb!r}"
        )
    return box


def _count_steps(
    first: Tensor, last: Tensor, step_size: float, cone_angle: float
) -> tuple[Tensor, Tensor]:
    """How many steps from `first` have their middles before `last`, and how many are even."""
    steps = ((last - first) / step_size - 0.5).ceil().clamp(min=0)
    if not cone_angle:
        return steps, torch.full_like(steps, 2 * MAX_STEPS)
    even = ((step_size / cone_angle - first) / step_size).ceil().clamp(0, 2 * MAX_STEPS)
    middle = (first + even * step_size) * (1 + cone_angle / 2)
    grown = ((last / middle).clamp(min=1).log() / math.log1p(cone_angle)).ceil()
    return torch.minimum(steps, even) + grown, even


class OccGridEstimator(torch.nn.Module):
    """A grid of the cells in which a field has density, which samples rays only there.

    It is a torch module: `.to(device)` moves it, and `state_dict` saves it. Until its first update,
    every cell is occupied.

    Parameters
    ----------
    roi_aabb : six numbers
        The box that holds the subject: its lowest corner, then its highest.
    resolution : int, or three
        Cells along x, y and z.
    levels : int
        For an unbounded scene: each further level covers a box of twice the size.

    Attributes
    ----------
    aabbs : (levels, 6) tensor
    occs : (levels × cells,) tensor
        Each cell's decaying maximum of `occ_eval_fn`.
    binaries : (levels, x, y, z) bool tensor
        The cells that are sampled.
    """

    aabbs: Tensor
    occs: Tensor
    binaries: Tensor

    def __init__(
        self,
        roi_aabb: Sequence[float] | Tensor,
        resolution: int | Sequence[int] = 128,
        levels: int = 1,
    ) -> None:
        super().__init__()
        box, levels = _check_box(roi_aabb), check_int(levels, "levels", 1, _MAX_LEVELS)
        given = resolution.tolist() if hasattr(resolution, "tolist") else resolution
        sides = given if isinstance(given, Sequence) else [given] * 3
        shape = levels, *(check_int(side, "resolution", 1, _MAX_SIDE) for side in sides)
        if len(shape) != 4 or math.prod(shape) > MAX_CELLS:
            raise ValueError(
                f"resolution must be one number or three, and give at most {MAX_CELLS:,} cells "
                f"over all levels, not {resolution!r}"
            )
        half = (box[3:] - box[:3]) / 2
        boxes = [box + torch.cat([-half, half]) * (2**level - 1) for level in range(levels)]
        self.register_buffer("aabbs", torch.stack(boxes))
        self.register_buffer("occs", box.new_zeros(math.prod(shape)))
        self.register_buffer("binaries", box.new_ones(shape, dtype=torch.bool))

    def _check_state(self) -> None:
        """Users may set `binaries`, whose shape the kernels trust."""
        cells = self.binaries
        if cells.dtype != torch.bool or cells.ndim != 4 or len(cells) != len(self.aabbs):
            raise ValueError(
                f"binaries must be a bool tensor of shape ({len(self.aabbs)}, x, y, z), "
                f"not {cells.dtype} of shape {tuple(cells.shape)}"
            )
        if not 0 < cells.numel() <= MAX_CELLS or max(cells.shape) > _MAX_SIDE:
            raise ValueError(f"binaries must have 1 to {MAX_CELLS:,} cells, and {_MAX_SIDE} a side")

    @torch.compiler.disable  # the number of samples depends on the data
    @torch.no_grad()
    def sampling(
        self,
        rays_o: Tensor,
        rays_d: Tensor,
        *,
        sigma_fn: Callable[[Tensor, Tensor, Tensor], Tensor] | None = None,
        near_plane: float = 0.0,
        far_plane: float = math.inf,
        t_min: Tensor | None = None,
        t_max: Tensor | None = None,
        render_step_size: float = 1e-3,
        early_stop_eps: float = 1e-4,
        alpha_thre: float = 0.0,
        stratified: bool = False,
        cone_angle: float = 0.0,
        generator: torch.Generator | None = None,
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Step along rays, and keep the steps whose middles lie in occupied cells.

        Parameters
        ----------
        rays_o, rays_d : (R, 3) tensors
        sigma_fn : function, optional
            `sigma_fn(t_starts, t_ends, ray_indices)` gives (N,) densities. With it, a sample is
            dropped if its transmittance is below `early_stop_eps`, or its alpha below both
            `alpha_thre` and the mean of `occs`.
        near_plane, far_plane, t_min, t_max
            Bounds on t: numbers for all rays, and (R,) tensors for each.
        render_step_size, cone_angle : float
            A step that starts at t is `max(render_step_size, cone_angle * t)` long.
        stratified : bool
            Whether to delay each ray's steps by a random part of one, drawn from `generator`.

        Returns
        -------
        ray_indices, t_starts, t_ends : (N,) tensors
            Packed samples for `quadrature`, as int64 and float32. They have no gradients.
        """
        self._check_state()
        check_tensor("rays_o", rays_o, (None, 3))
        check_tensor("rays_d", rays_d, (len(rays_o), 3))
        if not rays_o.device == rays_d.device == self.binaries.device:
            raise ValueError(
                f"rays_o and rays_d must be on the grid's device, {self.binaries.device}; "
                "move them, or the grid, with .to()"
            )
        near = check_float(near_plane, "near_plane", -math.inf, math.inf)
        planes = near, check_float(far_plane, "far_plane", near, math.inf)
        step_size = check_float(render_step_size, "render_step_size", 1e-30, 1e30)
        cone_angle = check_float(cone_angle, "cone_angle", 0, 1)
        early_stop_eps = check_float(early_stop_eps, "early_stop_eps", 0, 1)
        alpha_thre = check_float(alpha_thre, "alpha_thre", 0, 1)

        origins, directions, boxes = rays_o.float(), rays_d.float(), self.aabbs.float()
        first, last, hits = functional.ray_aabb_intersect(
            origins, directions, boxes[-1], origins.new_tensor(planes)
        )
        if t_min is not None:
            check_tensor("t_min", t_min, (len(rays_o),))
            first = torch.maximum(first, t_min.float())
        if t_max is not None:
            check_tensor("t_max", t_max, (len(rays_o),))
            last = torch.minimum(last, t_max.float())
        if stratified:
            delays = torch.rand(
                len(first), dtype=first.dtype, device=first.device, generator=generator
            )
            first = first + delays * (cone_angle * first).clamp(min=step_size)
        steps, even = _count_steps(first, last, step_size, cone_angle)
        steps = torch.where(hits & (first < last), steps, 0)
        if not (steps <= MAX_STEPS).all():
            raise ValueError(
                f"render_step_size is {step_size}, so a ray would take over {MAX_STEPS:,} steps; "
                "raise it, or cone_angle, and give rays_d unit length"
            )
        center, half = (boxes[0, 3:] + boxes[0, :3]) / 2, (boxes[0, 3:] - boxes[0, :3]) / 2
        rays = torch.column_stack([(origins - center) / half, directions / half, first, even])
        rays = rays.detach()  # forward mode ignores no_grad
        march = marching.by_kernels if operators.kernels_take(rays) else marching.by_torch
        ray_indices, t_starts, t_ends = march(
            rays, steps.long(), self.binaries, (step_size, cone_angle)
        )
        if sigma_fn is None or not len(ray_indices) or not (early_stop_eps or alpha_thre):
            return ray_indices, t_starts, t_ends

        sigmas = sigma_fn(t_starts, t_ends, ray_indices)
        check_tensor("the result of sigma_fn", sigmas, tuple(t_starts.shape))
        seen = quadrature(
            t_starts,
            t_ends,
            sigmas,
            sigmas.new_empty(len(sigmas), 0),
            ray_indices=ray_indices,
            n_rays=len(rays),
        )
        is_hidden = seen.trans < early_stop_eps
        if alpha_thre:
            is_hidden |= seen.weights < self.occs.mean().clamp(max=alpha_thre) * seen.trans
        kept = (~is_hidden).nonzero()[:, 0]
        return ray_indices[kept], t_starts[kept], t_ends[kept]

    def _random_points(self, cells: Tensor, generator: torch.Generator | None) -> Tensor:
        """A point in each of the cells with these flat indices."""
        level, *places = torch.unravel_index(cells, self.binaries.shape)
        boxes = self.aabbs[level]
        within = torch.rand(
            len(cells), 3, dtype=boxes.dtype, device=cells.device, generator=generator
        )
        shares = (torch.stack(places, 1) + within) / boxes.new_tensor(self.binaries.shape[1:])
        return torch.lerp(boxes[:, :3], boxes[:, 3:], shares)

    @torch.compiler.disable
    @torch.no_grad()
    def update_every_n_steps(
        self,
        step: int,
        occ_eval_fn: Callable[[Tensor], Tensor],
        *,
        occ_thre: float = 1e-2,
        ema_decay: float = 0.95,
        warmup_steps: int = 256,
        n: int = 16,
        generator: torch.Generator | None = None,
    ) -> None:
        """Measure the field at a random point in each of some cells, if `step` is a multiple of n.

        Parameters
        ----------
        step : int
            The training step, from 0.
        occ_eval_fn : function
            From (N, 3) points to (N,) or (N, 1) opacities of one step: density × step size.
        occ_thre : float
            A cell is occupied if its value reaches this, or the mean of all cells.
        ema_decay : float
            A measured cell keeps the larger of the new value, and this share of its old one.
        warmup_steps : int
            Until then every cell is measured. Later, a quarter of them and the occupied ones.
        """
        occ_thre = check_float(occ_thre, "occ_thre", 0, math.inf)
        ema_decay = check_float(ema_decay, "ema_decay", 0, 1)
        is_warm = check_int(step, "step", 0) >= check_int(warmup_steps, "warmup_steps", 0)
        if step % check_int(n, "n", 1):
            return
        self._check_state()
        occs, is_occupied = self.occs, self.binaries.flatten()
        if len(is_occupied) != len(occs):
            raise ValueError(f"binaries must have the grid's {len(occs):,} cells to be updated")
        is_chosen = torch.ones_like(is_occupied)
        if is_warm:
            draws = torch.rand(len(occs), device=occs.device, generator=generator)
            chance = _REVISITED + _REVISITED * is_occupied / is_occupied.float().mean().clamp(
                min=1e-9
            )
            is_chosen = (draws < chance) | (is_occupied & (occs == 0))  # or never measured
        for cells in is_chosen.nonzero()[:, 0].split(_POINTS_AT_ONCE):
            values = occ_eval_fn(self._random_points(cells, generator))
            check_tensor("the result of occ_eval_fn", values, (len(cells),), (len(cells), 1))
            # A NaN or an infinity would never decay.
            occs[cells] = torch.maximum(
                occs[cells] * ema_decay, values.detach().flatten().to(occs).nan_to_num(0, 1)
            )
        # The mean of equal values can round to above them all.
        threshold = torch.minimum(occs.mean(), occs.max()).clamp(max=occ_thre)
        self.binaries = (occs >= threshold).view(self.binaries.shape)
