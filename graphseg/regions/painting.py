"""Gives each pixel a value of its region."""

import math
from functools import partial
from typing import Any, TypedDict, Unpack, overload

import numpy as np

from ...core.arrays import needs_gradient, shape_of
from ...core.checks import check_int
from ...core.devices import asarray_like
from ...core.typing import ArrayLike, HostArrayLike, TensorT
from ..backends import get_backend, get_memory_backend
from ..inputs.batch_labels import may_be_batch
from ..inputs.dataarray_calls import painting, takes_dataarrays
from ..inputs.labels import without_background
from . import scatter
from .layouts import check_batch_axes, is_compiling, is_float_tensor


def _paints_batch(labels: Any, rows: int) -> bool:
    """Whether `rows` are one for each region of a batch, where the caller did not say."""
    if not may_be_batch(labels):
        return False
    counts = [int(image.max()) + 1 for image in labels]
    if rows not in (sum(counts), max(counts)):
        raise ValueError(
            f"values has {rows} rows, but labels has {sum(counts)} regions as a batch, and "
            f"{max(counts)} as a volume; for a palette that the images share, pass batched=False"
        )
    return rows > max(counts)


class _PaintKeywords(TypedDict, total=False):
    fill: ArrayLike | float
    background: int | None
    channel_axis: int | None
    batched: bool | None
    workers: int | None


@overload
def paint(
    labels: HostArrayLike, values: HostArrayLike, **options: Unpack[_PaintKeywords]
) -> np.ndarray: ...
@overload
def paint(labels: TensorT, values: HostArrayLike, **options: Unpack[_PaintKeywords]) -> TensorT: ...
@overload
def paint(labels: ArrayLike, values: TensorT, **options: Unpack[_PaintKeywords]) -> TensorT: ...
@takes_dataarrays(painting)
def paint(
    labels: Any,
    values: Any,
    *,
    fill: ArrayLike | float = 0,
    background: int | None = None,
    channel_axis: int | None = None,
    batched: bool | None = None,
    workers: int | None = None,
) -> ArrayLike:
    """Give each pixel its region's row of `values`, and `fill` where the label is -1 or masked.

    A float tensor gets its gradients, also inside `torch.compile`.

    Parameters
    ----------
    labels : integer array
    values : (n, ...) array
        Row k is for label k.
    fill : number or array
        It must fit the dtype of `values`.
    background : int, optional
        A label that gets `fill` too.
    channel_axis : int, optional
        Where the result has the one further axis of `values`; by default last.
    batched : bool, optional
        Whether the first axis of `labels` runs over images, whose rows follow one another. By
        default it does for the labels of a `Batch`, if `values` has a row for each of its regions.
    workers : int, optional
        Threads to use.

    Returns
    -------
    array
        The shape of `labels` and the further axes of `values`, in the dtype of `values`.

    Raises
    ------
    TypeError
        If `labels` are not integers.
    ValueError
        If `values` lacks a row for some label, or `fill` does not fit its dtype.

    See Also
    --------
    reduce_regions : Go the other way, from pixels to regions.

    Examples
    --------
    >>> import smalti
    >>> smalti.paint([[0, 1], [1, -1]], [0.5, 2.0], fill=float("nan"))
    array([[0.5, 2. ],
           [2. , nan]])
    """
    given = shape_of(values)
    if not given:
        raise ValueError("values must have one row per label, not be a scalar")
    check_batch_axes(labels, batched, channel_axis)
    labels = without_background(labels, background)
    axis = len(shape_of(labels))
    if channel_axis is not None:
        if len(given) != 2:
            raise ValueError(f"with channel_axis, values must be (n, channels), not shape {given}")
        axis = check_int(channel_axis, "channel_axis", -axis - 1, axis) % (axis + 1)
    if is_compiling():  # the operators check the labels when they run
        return _paint(labels, values, fill, axis, batched, workers)
    is_batch = _paints_batch(labels, given[0]) if batched is None else bool(batched)
    work = partial(_paint, values=values, fill=fill, axis=axis, batched=is_batch, workers=workers)
    return get_backend(labels).map_chunks(work, labels, axis, is_batch)


def _paint(
    labels: Any, values: Any, fill: Any, axis: int, batched: bool | None, workers: int | None
) -> Any:
    """`paint` in memory, with the further axes of `values` at `axis`."""
    is_planar = axis == (1 if batched else 0)
    if is_float_tensor(values) or needs_gradient(fill):
        from . import pooling  # it imports torch

        rows = values if is_float_tensor(values) else fill.new_tensor(values)
        out = pooling.paint_tensor(labels, rows, fill, batched, is_planar, workers)
    else:
        with get_memory_backend(labels, workers) as backend:
            array = backend.asarray(labels, "labels")
            stacked = array if batched else array[None]
            rows = backend.asarray(values, "values")
            offsets = scatter.paint_offsets(stacked, len(rows), bool(batched))
            table = scatter.fill_table(backend, rows, fill)
            flat = table.reshape(len(table), math.prod(rows.shape[1:]))
            out = scatter.spread_rows(backend, stacked, offsets, flat, stacked.shape[1:], is_planar)
            if not is_planar:
                out = out.reshape(*stacked.shape, *rows.shape[1:])
            out = asarray_like(out, labels)
    if not batched:
        out = out[0]
    if not is_planar:
        for place in range(len(shape_of(labels)), axis, -1):
            out = out.swapaxes(place, place - 1)
    return out
