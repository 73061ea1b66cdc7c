"""Derivatives of a linear map that the kernels compute. It imports torch, so import it on use."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ...core.arrays import is_tensor
from ...core.typing import Array

Map = Callable[..., Array]


def map_over_batch(
    function: Callable[..., Tensor], info: Any, axes: tuple[Any, ...], *arguments: Any
) -> tuple[Tensor, int]:
    """A rule for `torch.vmap` that calls `function` on each item of the batch in turn."""
    results = []
    for item in range(info.batch_size):
        pairs = zip(arguments, axes, strict=True)
        own = [given if axis is None else given.select(axis, item) for given, axis in pairs]
        results.append(function(*own))
    return torch.stack(results), 0


class _LinearMap(torch.autograd.Function):
    """Each derivative is again a linear map, so modes can be mixed and nested to any order."""

    @staticmethod
    def forward(function: Map, adjoint: Map, values: Tensor, *constants: Tensor) -> Tensor:
        return _as_tensor(function(values, *constants)).detach()  # a view could not be changed

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        ctx.function, ctx.adjoint, values, *constants = inputs
        ctx.device = values.device
        ctx.save_for_backward(*constants)
        ctx.save_for_forward(*constants)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        constants = ctx.saved_tensors
        pulled_back = linear_map(ctx.adjoint, ctx.function, gradient, *constants)
        return None, None, pulled_back.to(ctx.device), *(None for _ in constants)

    @staticmethod
    def jvp(ctx: Any, _function: None, _adjoint: None, tangent: Tensor, *_: object) -> Tensor:
        return linear_map(ctx.function, ctx.adjoint, tangent, *ctx.saved_tensors)

    @staticmethod
    def vmap(info: Any, axes: tuple[Any, ...], *arguments: Any) -> tuple[Tensor, int]:
        return map_over_batch(linear_map, info, axes, *arguments)


def _as_tensor(array: Array) -> Tensor:
    return array if is_tensor(array) else torch.from_dlpack(array)


def linear_map(function: Map, adjoint: Map, values: Tensor, *constants: Tensor) -> Tensor:
    """`function(values, *constants)`, which is linear in `values`, with all its derivatives.

    Both functions get plain tensors, also under `torch.func`. So they must take every tensor that
    they need as an argument, and not from a closure.
    """
    return _LinearMap.apply(function, adjoint, values, *constants)
