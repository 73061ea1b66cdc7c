"""`reduce_regions` and `paint` of float tensors, as torch operators. Import it on use.

Summing over regions and painting them are adjoint, so each is the other's backward pass, and has
derivatives of any order. `torch.compile` keeps the operators whole. `scatter` describes the layout.
"""

import math
from functools import partial
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import FunctionCtx

from ...core.arrays import check_array, in_torch_transform, is_tensor, needs_gradient, on_gpu
from ...core.checks import check_int
from ...core.devices import asarray_like
from ...core.typing import ArrayLike
from ..backends import get_memory_backend
from ..backends.reduction import Reduction
from ..inputs.batch_labels import check_not_batch
from . import scatter
from .gradients import linear_map, map_over_batch


def _as_tensor(array: Any, like: Tensor) -> Tensor:
    if not is_tensor(array):
        array = (
            torch.from_dlpack(array)
            if on_gpu(array)
            else torch.from_numpy(check_array(array, "labels").copy())
        )
    return array.to(like.device)


def _as_argument(workers: int | None) -> int:
    """An operator takes 0 for the default."""
    return 0 if workers is None else check_int(workers, "workers", 1)


@torch.library.custom_op("smalti::number_regions", mutates_args=())
def _number_regions(
    labels: Tensor, rows: int, is_batch: bool | None, workers: int
) -> tuple[Tensor, Tensor, Tensor]:
    """A checked copy of the labels, their offsets, and their areas; or with `rows`, no areas.

    The offsets stay on the host, so that no later operator waits for a GPU.
    """
    if is_batch is None:
        check_not_batch(labels[0], is_batch, "batched=True")
    with get_memory_backend(labels, workers or None) as backend:
        array, area = backend.asarray(labels, "labels"), backend.xp.zeros(0)
        if rows < 0:
            offsets = scatter.region_offsets(array)
            area = scatter.region_areas(backend, array, offsets)
        else:
            offsets = scatter.paint_offsets(array, rows, bool(is_batch))
        checked, areas = (
            cast(Tensor, asarray_like(each, labels))
            for each in (array.astype(np.int32, order="C"), area.astype(float))
        )
        return checked, torch.from_numpy(offsets), areas


@_number_regions.register_fake
def _(
    labels: Tensor, rows: int, is_batch: bool | None, workers: int
) -> tuple[Tensor, Tensor, Tensor]:
    is_counted = isinstance(rows, int) and rows < 0
    area = labels.new_empty(
        torch.library.get_ctx().new_dynamic_size() if is_counted else 0, dtype=torch.float64
    )
    offsets = labels.new_empty(labels.shape[0] + 1, dtype=torch.int64, device="cpu")
    return labels.new_empty(labels.shape, dtype=torch.int32), offsets, area


@torch.library.custom_op("smalti::sum_regions", mutates_args=())
def _sum_op(labels: Tensor, offsets: Tensor, values: Tensor, rows: int, workers: int) -> Tensor:
    with get_memory_backend(labels, workers or None) as backend:
        array, pixels = backend.asarray(labels, "labels"), backend.asarray(values, "values")
        return asarray_like(scatter.sum_values(backend, array, offsets.numpy(), pixels), labels)


@_sum_op.register_fake
def _(labels: Tensor, offsets: Tensor, values: Tensor, rows: int, workers: int) -> Tensor:
    return values.new_empty((rows, values.shape[-1]), dtype=torch.float64)


@torch.library.custom_op("smalti::paint_regions", mutates_args=())
def _spread_op(
    labels: Tensor, offsets: Tensor, rows: Tensor, shape: list[int], is_planar: bool, workers: int
) -> Tensor:
    with get_memory_backend(labels, workers or None) as backend:
        array, table = (
            backend.asarray(labels, "labels"),
            scatter.fill_table(backend, backend.asarray(rows, "values"), 0),
        )
        out = scatter.spread_rows(backend, array, offsets.numpy(), table, tuple(shape), is_planar)
        return _as_tensor(asarray_like(out, labels), rows).to(rows.dtype)


@_spread_op.register_fake
def _(
    labels: Tensor, offsets: Tensor, rows: Tensor, shape: list[int], is_planar: bool, workers: int
) -> Tensor:
    axes = (rows.shape[1], *shape) if is_planar else (*shape, rows.shape[1])
    return rows.new_empty((labels.shape[0], *axes))


@torch.library.custom_op("smalti::select_values", mutates_args=())
def _select(
    labels: Tensor, values: Tensor, statistic: str, q: float, skipna: bool, rows: int, workers: int
) -> Tensor:
    reduction = Reduction(statistic, (q,) if statistic in ("lower", "upper") else (), skipna)
    with get_memory_backend(labels, workers or None) as backend:
        array, pixels = backend.asarray(labels, "labels"), backend.asarray(values, "values")
        found = scatter.reduce_pixels(backend, array, pixels, reduction)
        found = asarray_like(found.reshape(rows, values.shape[-1]), labels)
        return _as_tensor(found, values).to(values.dtype)


@_select.register_fake
def _(
    labels: Tensor, values: Tensor, statistic: str, q: float, skipna: bool, rows: int, workers: int
) -> Tensor:
    return values.new_empty((rows, values.shape[-1]))


def _save_for_sum(
    ctx: FunctionCtx, inputs: tuple[Tensor, Tensor, Tensor, int, int], output: Tensor
) -> None:
    labels, offsets, values, _, ctx.workers = inputs
    ctx.save_for_backward(labels, offsets)
    ctx.shape, ctx.dtype = list(values.shape[1:-1]), values.dtype
    ctx.is_planar = bool(values.stride(-1) != 1)


def _sum_backward(ctx: FunctionCtx, gradient: Tensor) -> tuple[Tensor | None, ...]:
    labels, offsets = ctx.saved_tensors
    out = _spread(labels, offsets, gradient.to(ctx.dtype), ctx.shape, ctx.is_planar, ctx.workers)
    return None, None, out.movedim(1, -1) if ctx.is_planar else out, None, None


def _save_for_spread(
    ctx: FunctionCtx, inputs: tuple[Tensor, Tensor, Tensor, list[int], bool, int], output: Tensor
) -> None:
    labels, offsets, rows, _, ctx.is_planar, ctx.workers = inputs
    ctx.save_for_backward(labels, offsets)
    ctx.rows = rows.shape[0]


def _spread_backward(ctx: FunctionCtx, gradient: Tensor) -> tuple[Tensor | None, ...]:
    values = gradient.movedim(1, -1) if ctx.is_planar else gradient
    labels, offsets = ctx.saved_tensors
    sums = _sum(labels, offsets, values, ctx.rows, ctx.workers)
    return None, None, sums.to(gradient.dtype), None, None, None


_sum_op.register_autograd(_sum_backward, setup_context=_save_for_sum)
_spread_op.register_autograd(_spread_backward, setup_context=_save_for_spread)
_select.register_vmap(partial(map_over_batch, _select))


# An operator has no forward mode and no `torch.func`, and `torch.compile` cannot trace what has.


def _sum(labels: Tensor, offsets: Tensor, values: Tensor, rows: int, workers: int) -> Tensor:
    """The float64 sums of the values in each region."""
    if not in_torch_transform():
        return _sum_op(labels, offsets, values, rows, workers)
    shape, dtype = list(values.shape[1:-1]), values.dtype

    def add_up(pixels: Tensor, labels: Tensor, offsets: Tensor) -> Tensor:
        return _sum_op(labels, offsets, pixels, rows, workers)

    def spread(sums: Tensor, labels: Tensor, offsets: Tensor) -> Tensor:
        return _spread_op(labels, offsets, sums.to(dtype), shape, False, workers)

    return linear_map(add_up, spread, values, labels, offsets)


def _spread(
    labels: Tensor, offsets: Tensor, rows: Tensor, shape: list[int], is_planar: bool, workers: int
) -> Tensor:
    """Each region's row, painted on its pixels."""
    if not in_torch_transform():
        return _spread_op(labels, offsets, rows, shape, is_planar, workers)
    count = rows.shape[0]

    def spread(table: Tensor, labels: Tensor, offsets: Tensor) -> Tensor:
        return _spread_op(labels, offsets, table, shape, is_planar, workers)

    def add_up(painted: Tensor, labels: Tensor, offsets: Tensor) -> Tensor:
        pixels = painted.movedim(1, -1) if is_planar else painted
        return _sum_op(labels, offsets, pixels, count, workers).to(painted.dtype)

    return linear_map(spread, add_up, rows, labels, offsets)


class _Regions:
    """A batch of checked labels, and the differentiable statistics of values over them."""

    def __init__(
        self, labels: Tensor, values: Tensor, skipna: bool, is_batch: bool | None, workers: int
    ) -> None:
        self.labels, self.offsets, area = _number_regions(labels, -1, is_batch, workers)
        self.values = values
        self.skipna = skipna
        self.workers = workers
        self.rows = area.shape[0]
        self.count = self._sum((~values.isnan()).float()) if skipna else area[:, None]

    def _sum(self, values: Tensor) -> Tensor:
        return _sum(self.labels, self.offsets, values, self.rows, self.workers)

    def _kept(self) -> Tensor:
        return self.values.where(~self.values.isnan(), 0) if self.skipna else self.values

    def _blank(self, rows: Tensor) -> Tensor:
        """NaN in the rows with no value, which pass on no gradient."""
        return rows.where(self.count > 0, math.nan)

    def _paint(self, rows: Tensor) -> Tensor:
        return _spread(
            self.labels, self.offsets, rows, list(self.labels.shape[1:]), False, self.workers
        )

    def _upsample(self, values: Tensor) -> Tensor:
        for axis, size in enumerate(self.labels.shape[1:], 1):
            if values.shape[axis] != size:
                centers = 2 * torch.arange(size, device=values.device) + 1
                values = values.index_select(axis, centers * values.shape[axis] // (2 * size))
        return values

    def sum(self) -> Tensor:
        return self._sum(self._kept())

    def mean(self) -> Tensor:
        return self._blank(self.sum() / self.count.clamp(min=1))

    def std(self) -> Tensor:
        pixels = self._upsample(self._kept())
        pixels = pixels.to(torch.promote_types(pixels.dtype, torch.float32))
        count = self.count.clamp(min=1)
        deviations = pixels - self._paint((self._sum(pixels) / count).to(pixels.dtype))
        is_kept = self.labels[..., None] >= 0
        if self.skipna:
            is_kept = is_kept & ~self._upsample(self.values).isnan()
        variance = self._sum(deviations.where(is_kept, 0).square()) / count
        is_flat = variance == 0  # where the root has no derivative
        return self._blank(variance.where(~is_flat, 1).sqrt().where(~is_flat, 0))

    def select(self, statistic: str, q: float = 0.0) -> Tensor:
        """A value that some pixels hold. They share its gradient, as in `torch.amax`."""
        values = self.values
        options = statistic, q, self.skipna, self.rows, self.workers
        rows = _select(self.labels, values.detach(), *options)
        if not needs_gradient(values):
            return rows
        pixels = self._upsample(values)
        plain = pixels.detach()
        holds = (plain == self._paint(rows)) & plain.isfinite()
        zeros = self._sum((pixels - plain).where(holds, 0))
        return rows + zeros / self._sum(holds.to(values.dtype)).clamp(min=1)

    def quantile(self, q: float) -> Tensor:
        lower, upper = self.select("lower", q).double(), self.select("upper", q).double()
        fraction = ((self.count - 1).clamp(min=0) * q).frac()
        return lower.where(lower == upper, lower * (1 - fraction) + upper * fraction)


def reduce_tensor(
    labels: ArrayLike,
    values: Tensor,
    reduction: Reduction,
    is_batch: bool | None,
    workers: int | None,
) -> Tensor:
    """The rows of (images, ..., channels) values, in float64 or in their dtype."""
    given = _as_tensor(labels, values)
    regions = _Regions(
        given if is_batch else given[None],
        values,
        reduction.skipna,
        is_batch,
        _as_argument(workers),
    )
    statistic = reduction.statistic
    if statistic == "count":
        return regions.count.expand(-1, values.shape[-1])
    if statistic == "quantile":
        return torch.stack([regions.quantile(q) for q in reduction.quantiles], dim=1)
    if statistic in ("sum", "mean", "std"):
        return getattr(regions, statistic)()
    return regions.select(statistic)


def paint_tensor(
    labels: ArrayLike,
    rows: Tensor,
    fill: ArrayLike | float,
    is_batch: bool | None,
    is_planar: bool,
    workers: int | None,
) -> Tensor:
    """(images, ..., further axes), or with `is_planar` (images, channels, ...)."""
    given = _as_tensor(labels, rows)
    checked, offsets, _ = _number_regions(
        given if is_batch else given[None], rows.shape[0], is_batch, _as_argument(workers)
    )
    flat = rows.reshape(rows.shape[0], math.prod(rows.shape[1:]))
    out = _spread(checked, offsets, flat, list(checked.shape[1:]), is_planar, _as_argument(workers))
    pixels = out.movedim(1, -1) if is_planar else out.reshape(*checked.shape, *rows.shape[1:])
    if not (isinstance(fill, int | float) and fill == 0):
        is_inside = (checked >= 0).reshape(*checked.shape, *[1] * (rows.ndim - 1))
        pixels = pixels.where(
            is_inside, torch.as_tensor(fill, dtype=rows.dtype, device=rows.device)
        )
    return pixels.movedim(-1, 1) if is_planar else pixels
