"""Imports torch for the modules that need it, and compiles their functions."""

import functools
import math
import warnings
from collections.abc import Callable
from itertools import compress
from typing import TYPE_CHECKING, Any

from ...core.arrays import in_torch_transform, needs_gradient
from ...core.optional import import_optional

if TYPE_CHECKING:
    import torch
    from torch import Tensor
else:
    torch = import_optional("torch", "nerf", "running NeRF on torch")
    Tensor = torch.Tensor

_MAX_VARIANTS = 256  # dtypes, devices, and which inputs need gradients, each make one
_eager_devices: set[str] = set()


def _with_any_length(argument: Any, length: int) -> Any:
    """Detach a tensor, and mark its first axis as dynamic if that has this length."""
    if not isinstance(argument, Tensor):
        return argument
    # Detached, or the graph would depend on what it is a view of.
    leaf = argument.detach().requires_grad_(needs_gradient(argument))
    if leaf.shape[:1] == (length,):
        torch._dynamo.maybe_mark_dynamic(leaf, 0)
    return leaf


def _as_tuple(results: Tensor | tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    return results if isinstance(results, tuple) else (results,)


class _Compiled(torch.autograd.Function):
    """A compiled call, whose backward pass runs eagerly when it is to be kept or differentiated.

    The compiled backward pass can run only once, and its own derivative is an error or zero.
    """

    @staticmethod
    def forward(ctx: Any, graph: Any, function: Any, leaves: list[Any], *arguments: Any) -> Any:
        with torch.enable_grad():
            results = graph(*leaves)
        ctx.function, ctx.leaves, ctx.results = function, leaves, results
        ctx.save_for_backward(
            *(given if isinstance(given, Tensor) else None for given in arguments)
        )
        outputs = tuple(result.detach() for result in _as_tuple(results))
        pairs = zip(outputs, _as_tuple(results), strict=True)
        ctx.mark_non_differentiable(*(out for out, result in pairs if not result.requires_grad))
        return outputs if isinstance(results, tuple) else outputs[0]

    @staticmethod
    def backward(ctx: Any, *slopes: Tensor) -> tuple[Tensor | None, ...]:
        saved, inputs, results = ctx.saved_tensors, ctx.leaves, ctx.results
        is_kept = torch._C._autograd._get_current_graph_task_keep_graph()
        if is_kept or torch.is_grad_enabled() or in_torch_transform():
            with torch.enable_grad():
                # Views, so that an argument gets no gradient by way of another.
                pairs = zip(saved, inputs, strict=True)
                inputs = [leaf if given is None else given.view_as(given) for given, leaf in pairs]
                results = ctx.function(*inputs)
        if not is_kept:
            del ctx.leaves, ctx.results
        needs = ctx.needs_input_grad[3:]
        is_used = [result.requires_grad for result in _as_tuple(results)]
        gradients = torch.autograd.grad(
            list(compress(_as_tuple(results), is_used)),
            list(compress(inputs, needs)),
            list(compress(slopes, is_used)),
            create_graph=torch.is_grad_enabled(),
            allow_unused=True,
        )
        found = iter(gradients)
        return None, None, None, *(next(found) if is_needed else None for is_needed in needs)


def _gains(arguments: tuple[Any, ...], cpu_size: float) -> bool:
    """Whether a compiled call, which takes about 60 µs to start, will beat the plain one."""
    tensors = [argument for argument in arguments if isinstance(argument, Tensor)]
    if torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors):
        cpu_size *= 4  # its backward graph starts slowly too
    return not tensors[0].is_cpu or max(tensor.numel() for tensor in tensors) >= cpu_size


def fused(function: Callable[..., Any], cpu_size: float = math.inf) -> Any:
    """Compile `function` as one graph, for any length of its first argument's first axis.

    On a CPU that takes an argument of `cpu_size` elements or more, from which size it is the
    faster. The plain function stays at hand as `.eager`.
    """
    compiled = functools.cache(lambda: torch.compile(function, fullgraph=True))

    @functools.wraps(function)
    def run(*arguments: Any) -> Any:
        first = arguments[0]
        if torch.compiler.is_compiling() or first.device.type in _eager_devices or len(first) < 2:
            return function(*arguments)
        if in_torch_transform():  # a compiled graph would drop the tangents
            return function(*arguments)
        if not _gains(arguments, cpu_size):
            return function(*arguments)
        if torch._dynamo.config.disable:  # under TORCH_COMPILE_DISABLE, a full graph would raise
            return function(*arguments)
        graph = compiled()
        leaves = [_with_any_length(argument, len(first)) for argument in arguments]
        try:
            with torch._dynamo.config.patch(recompile_limit=_MAX_VARIANTS):
                if any(map(needs_gradient, arguments)):
                    return _Compiled.apply(graph, function, leaves, *arguments)
                return graph(*leaves)
        except torch._dynamo.exc.ShortenTraceback as error:  # also for no Triton, or an old GPU
            _eager_devices.add(first.device.type)
            warnings.warn(
                "torch.compile cannot build here, so smalti's NeRF primitives run eagerly, "
                "which is slower. It needs a C++ compiler, and Triton for CUDA. "
                f"({str(error).splitlines()[0]})",
                stacklevel=3,
            )
            return function(*arguments)

    run.eager = function  # type: ignore[attr-defined]
    return run


def fused_from(cpu_size: int) -> Callable[[Callable[..., Any]], Any]:
    """`fused`, for a function that gains on a CPU too."""
    return functools.partial(fused, cpu_size=cpu_size)


def torch_device(name: str) -> torch.device:
    """The named device, or a ValueError if there is no such GPU."""
    device = torch.device(name)
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise ValueError(f"device is {name!r}, but torch finds no such CUDA device")
    return device
