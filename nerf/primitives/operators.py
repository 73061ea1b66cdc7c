"""The CPU kernels of the quadrature as torch operators, which `torch.compile` keeps whole.

torch's compiler leaves a running sum unfused on a CPU, and is then slower than eager torch.
"""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from ...core.arrays import in_torch_transform
from ...kernels.rendering.cpu import quadrature
from ...kernels.rendering.cpu.quadrature import Samples, Sums
from . import compositing
from ._compile import Tensor, torch
from .compositing import Composited
from .threads import over_ranges

_NANOSECONDS_A_VALUE = 0.25
_ABSENT = np.empty((0, 0), np.float32)


def kernels_take(*tensors: Tensor) -> bool:
    """Whether these are CPU tensors that float32 holds, outside `torch.func` and forward mode."""
    fit = all(tensor.is_cpu and tensor.dtype != torch.float64 for tensor in tensors)
    return fit and not in_torch_transform()


def as_array(tensor: Tensor) -> np.ndarray:
    """A CPU tensor as a kernel takes it."""
    return np.ascontiguousarray(tensor.numpy(force=True))


@torch.library.custom_op("smalti::ray_firsts", mutates_args=())
def ray_firsts(ray_indices: Tensor, n_rays: int) -> Tensor:
    """Where each ray's packed samples begin, and then their number. It checks the indices."""
    if len(ray_indices):
        is_wrong = (ray_indices[1:] < ray_indices[:-1]).any()
        if is_wrong | (ray_indices[0] < 0) | (ray_indices[-1] >= n_rays):
            raise ValueError(f"ray_indices must be sorted, and from 0 to n_rays - 1 = {n_rays - 1}")
    rays = torch.arange(n_rays + 1, device=ray_indices.device)
    return torch.searchsorted(ray_indices.contiguous(), rays)


@ray_firsts.register_fake
def _(ray_indices: Tensor, n_rays: int) -> Tensor:
    return ray_indices.new_empty(n_rays + 1)


def _as_samples(arrays: Iterable[np.ndarray]) -> Samples:
    t_starts, t_ends, sigmas, rgbs = arrays
    rows = rgbs.reshape(math.prod(rgbs.shape[:-1]), rgbs.shape[-1])
    return Samples(t_starts.ravel(), t_ends.ravel(), sigmas.ravel(), rows)


def _as_sums(arrays: Iterable[np.ndarray]) -> Sums:
    colors, *others = arrays
    return Sums(colors, *(array.ravel() for array in others))


def _over_rays(kernel: Any, firsts: Tensor, samples: Samples, *given: Sums, out: Any) -> None:
    places, (count, channels) = as_array(firsts), samples.rgbs.shape
    over_ranges(
        lambda start, stop: kernel(places, samples, *given, start, stop, out),
        len(places) - 1,
        _NANOSECONDS_A_VALUE * count * (channels + 3),
    )


def _sum_shapes(samples: list[Tensor], firsts: Tensor) -> list[tuple[int, ...]]:
    rays, (*shape, channels) = firsts.shape[0] - 1, samples[3].shape
    return [(rays, channels), (rays, 1), (rays, 1), tuple(shape), tuple(shape)]


def _gradient_shapes(samples: list[Tensor], wanted: list[bool]) -> list[tuple[int, ...]]:
    pairs = zip(samples, wanted, strict=True)
    return [like.shape if is_wanted else (0, *like.shape[1:]) for like, is_wanted in pairs]


# NumPy allocates the results. It asks for huge pages, where torch would take a fault every 4 kB.


def _forward(samples: list[Tensor], firsts: Tensor) -> list[Tensor]:
    """The sums of `t_starts`, `t_ends`, `sigmas` and `rgbs`, which are dense or packed."""
    sums = [np.empty(shape, np.float32) for shape in _sum_shapes(samples, firsts)]
    given = _as_samples(map(as_array, samples))
    _over_rays(quadrature.composite, firsts, given, out=_as_sums(sums))
    return [torch.from_numpy(array) for array in sums]


def _backward(
    samples: list[Tensor],
    firsts: Tensor,
    sums: list[Tensor],
    slopes: list[Tensor | None],
    wanted: list[bool],
) -> list[Tensor]:
    """The `wanted` gradients of the samples. `sums` has all but the colors."""
    gradients = [np.empty(shape, np.float32) for shape in _gradient_shapes(samples, wanted)]
    _over_rays(
        quadrature.backpropagate,
        firsts,
        _as_samples(map(as_array, samples)),
        _as_sums([_ABSENT, *map(as_array, sums)]),
        _as_sums(_ABSENT if slope is None else as_array(slope) for slope in slopes),
        out=_as_samples(gradients),
    )
    return [torch.from_numpy(array) for array in gradients]


_forward_op = torch.library.custom_op("smalti::composite", _forward, mutates_args=())
_backward_op = torch.library.custom_op("smalti::composite_backward", _backward, mutates_args=())


@_forward_op.register_fake
def _(samples: list[Tensor], firsts: Tensor) -> list[Tensor]:
    return [samples[0].new_empty(shape) for shape in _sum_shapes(samples, firsts)]


@_backward_op.register_fake
def _(samples: list[Tensor], firsts: Any, sums: Any, slopes: Any, wanted: Any) -> list[Tensor]:
    return [samples[0].new_empty(shape) for shape in _gradient_shapes(samples, wanted)]


def _differentiable_backward(
    samples: list[Tensor], firsts: Tensor, slopes: list[Tensor | None]
) -> tuple[Tensor, ...]:
    """The samples' gradients by the plain formula, which autograd can differentiate again."""

    def formula(*given: Tensor) -> Composited:
        if given[0].ndim == 2:
            return compositing.dense.eager(*given)
        return compositing.packed.eager(*given, torch.repeat_interleave(firsts.diff()), firsts)

    sums, pull_back = torch.func.vjp(formula, *samples)
    pairs = zip(sums, slopes, strict=True)
    return pull_back(tuple(torch.zeros_like(s) if slope is None else slope for s, slope in pairs))


def _is_batched(slope: Tensor | None) -> bool:
    return slope is not None and not torch._C._has_storage(slope)


class Composite(torch.autograd.Function):
    """`compositing.dense` or `.packed` of float32 samples. `firsts` is each ray's flat index.

    Outside a compiled graph it calls the kernels directly, which saves a small batch half its time.
    """

    @staticmethod
    def forward(ctx: Any, firsts: Tensor, *samples: Tensor) -> tuple[Tensor, ...]:
        ctx.is_traced = torch.compiler.is_compiling()
        sums = (_forward_op if ctx.is_traced else _forward)(list(samples), firsts)
        ctx.save_for_backward(firsts, *samples, *sums[1:])
        if not ctx.is_traced:
            ctx.set_materialize_grads(False)
        return tuple(sums)

    @staticmethod
    def backward(ctx: Any, *given: Tensor | None) -> tuple[Tensor | None, ...]:
        (firsts, *saved), slopes, needs = ctx.saved_tensors, list(given), ctx.needs_input_grad[1:]
        samples, needs_t = saved[:4], needs[0] or needs[1]
        if slopes[0] is None:
            slopes[0] = samples[0].new_zeros(_sum_shapes(samples, firsts)[0])
        arguments = samples, firsts, saved[4:], slopes, [needs_t, needs_t, *needs[2:]]
        gradients: Sequence[Tensor]
        if ctx.is_traced or torch.compiler.is_compiling():
            gradients = _backward_op(*arguments)
        elif torch.is_grad_enabled() or in_torch_transform() or any(map(_is_batched, slopes)):
            gradients = _differentiable_backward(samples, firsts, slopes)
        else:
            gradients = _backward(*arguments)
        return None, *(one if need else None for one, need in zip(gradients, needs, strict=True))
